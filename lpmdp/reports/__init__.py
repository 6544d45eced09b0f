"""A result as one web page, for a reader who has never heard of an MDP."""
