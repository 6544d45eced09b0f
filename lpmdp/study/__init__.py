"""A study that runs for weeks: ask, tell, and the journal that keeps it."""
