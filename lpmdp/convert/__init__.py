"""Models from arrays, tables, functions and graphs, and saved files."""
