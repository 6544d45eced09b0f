"""Sparse solves, elimination and small linear programs. They know nothing of MDPs."""
