"""Advantages that keep their digits, however large the values are."""

from typing import NamedTuple

import numpy as np

from lpmdp._base.arrays import Floats
from lpmdp._base.jit import Indices, Rows, kernel, rows_of, unsigned
from lpmdp._base.tolerances import EPSILON
from lpmdp.model.dynamics import Dynamics


class Advantages(NamedTuple):
    """For each pair: c + βPv - v, and how far to trust it.

    For any v, a policy's total of `gap` is its own value less v. So the gaps, taken as costs, make
    the same problem with v subtracted from its answer.
    """

    gap: Floats
    noise: Floats  # the most that rounding can have moved the gap
    blur: Floats  # how far the gap would move if each value were off in its last digit


@kernel
def _advantages(
    rows: Rows,
    first_pair: Indices,
    ending: Floats,
    discount: float,
    costs: Floats,
    values: Floats,
    found: Advantages,
) -> None:
    for state in range(len(values)):
        here = values[state]
        for pair in range(first_pair[state], first_pair[state + 1]):
            rise = 0.0
            size = 0.0
            level = 0.0
            total = ending[pair]
            for entry in range(rows.start[pair], rows.start[pair + 1]):
                chance = rows.value[entry]
                there = values[rows.column[entry]]
                rise += chance * (there - here)
                size += chance * abs(there - here)
                total += chance
                if rows.column[entry] != state:
                    level += chance * (abs(there) + abs(here))
            lost = (1.0 - discount + discount * ending[pair]) * here
            found.gap[pair] = costs[pair] + (discount * rise - lost)
            # The row stands for itself divided by its sum, which is 1 only up to rounding.
            terms = np.int64(rows.start[pair + 1]) - np.int64(rows.start[pair])
            share = (terms + 4) * EPSILON + abs(total - 1.0)
            found.noise[pair] = share * (size + abs(lost)) + EPSILON * abs(costs[pair])
            found.blur[pair] = EPSILON * (level + abs(lost))


def advantages(dynamics: Dynamics, costs: Floats, values: Floats) -> Advantages:
    """Computed as c + β Σ P(s′)(v(s′) - v(s)) - (1 - β + β · ending) v(s).

    In that form the part that the values share never enters a sum, so it costs no digits.
    """
    found = Advantages(*np.empty((3, len(costs))))
    model = (rows_of(dynamics.transitions), unsigned(dynamics.first_pair), dynamics.ending)
    _advantages(*model, dynamics.discount, costs, values, found)
    return found
