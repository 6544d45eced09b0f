"""Comparisons of learners, the papers' experiments, and pictures."""
