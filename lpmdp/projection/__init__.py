"""The exact projection onto the flow constraints, and its linear algebra."""
