"""What "zero", "equal" and "feasible" mean. No other module holds a tolerance of this kind.

Each is relative to `size`, the sum of the magnitudes of the terms that made the quantity judged.
A huge number elsewhere in a model therefore hides nothing, and the units make no difference.
"""

from typing import Any

import numpy as np

EPSILON = float(np.finfo(np.float64).eps)
# The least positive number with all its digits: a guard against dividing by 0, not a tolerance.
TINY = float(np.finfo(np.float64).tiny)

# What a few thousand roundings can leave behind, where they are too many to count.
NEGLIGIBLE = 1e-12
# A limit is kept if it is missed by at most this share of the usage that it limits.
FEASIBLE = 1e-9
# An answer whose error is at most this share of its size has converged, however large it is.
ACCURATE = 1e-9
# `solve_average` takes no tolerance. It has converged within this share of the costs that it pays.
AVERAGE_ACCURACY = 1e-7
# Numbers that people type, or that come from two methods, agree if they do so to six digits.
SIX_DIGITS = 1e-6
# A spreadsheet that saves a number again keeps 15 digits of it.
SPREADSHEET_DIGITS = 1e-14
# An inner solve whose error an outer method will mend needs only half the digits.
HALF_THE_DIGITS = 1e-8


def rounding_error(size: Any, terms: Any = 1) -> Any:
    """The most that rounding can add to a sum of `terms` products."""
    return (terms + 1) * EPSILON * size


def is_zero(value: Any, size: Any, terms: Any = 1) -> Any:
    """Whether rounding alone could have made `value` out of an exact 0."""
    return np.abs(value) <= rounding_error(size, terms)


def are_equal(one: Any, other: Any, terms: Any = 1) -> Any:
    """Whether rounding alone could have made the difference."""
    return is_zero(one - other, np.abs(one) + np.abs(other), terms)


def is_feasible(excess: Any, size: Any) -> Any:
    """Whether a limit that is exceeded by `excess` counts as kept."""
    return excess <= FEASIBLE * size


def is_accurate(bound: float, size: float, tol: float = 0.0) -> bool:
    """Whether an error bound is within `tol`, or small beside the answer's `size`."""
    return bool(np.isfinite(bound) and bound <= max(tol, ACCURATE * size))
