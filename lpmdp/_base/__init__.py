"""Errors, tolerances, results, displays, compilation and threads. They know nothing of MDPs."""
