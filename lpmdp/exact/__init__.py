"""Policy evaluation, and the solvers for known costs."""
