"""A small constrained problem in rational arithmetic, for when floats cannot settle it.

If the usages of two policies differ only in the fifteenth digit, rounding decides which of them
keeps a limit, however much their costs differ.
"""

from fractions import Fraction

import numpy as np

from lpmdp._base.arrays import Bools, Floats
from lpmdp._base.tolerances import are_equal
from lpmdp.exact.criterion import Criterion
from lpmdp.linalg.programs import Answer, exact_answer
from lpmdp.linalg.simplex import Rationals
from lpmdp.model.constraint import Limits
from lpmdp.model.dynamics import Dynamics


def _as_fractions(numbers: Floats) -> Rationals:
    return np.asarray(np.frompyfunc(Fraction, 1, 1)(numbers))


def exact_optimum_within(
    criterion: Criterion, costs: Floats, limits: Limits, variables: Bools
) -> Answer:
    """The answer of the criterion's LP, with only these variables."""
    start = _as_fractions(criterion.start)
    if are_equal(criterion.start.sum(), 1.0, terms=len(start)):
        start /= start.sum()
    equalities, totals = criterion.flow(_balance(criterion.dynamics), start)
    extra = (0, len(variables) - len(costs))
    matrix = np.vstack([equalities, np.pad(limits.rows, ((0, 0), extra))])
    totals = np.append(totals, limits.bounds)
    return exact_answer(np.pad(costs, extra)[variables], matrix[:, variables], totals, len(limits))


def _balance(dynamics: Dynamics) -> Rationals:
    """`Criterion.balance`, where each row of the model stands for itself divided by its sum."""
    rows = _as_fractions(dynamics.transitions.toarray())
    sums = rows.sum(axis=1) + _as_fractions(dynamics.ending)
    balance: Rationals = -Fraction(dynamics.discount) * rows.T / sums
    balance[dynamics.pair_states, np.arange(dynamics.n_pairs)] += 1
    return balance
