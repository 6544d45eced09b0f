"""Backward induction, for a model in which no state comes again once it is left."""

import numpy as np

from lpmdp._base.arrays import Floats
from lpmdp._base.jit import Indices, Rows, kernel
from lpmdp._base.tolerances import EPSILON, TINY
from lpmdp.exact.bellman import Estimate, arrays_of
from lpmdp.model.graph import Graph


@kernel
def _back_up(
    rows: Rows,
    first_pair: Indices,
    ending: Floats,
    costs: Floats,
    order: Indices,
    choice: Indices,
    found: Floats,
) -> None:
    """Each state after its successors. The columns of `found` get the values and their errors."""
    start, column, chance = rows
    for state in order:
        best = np.inf
        lowest = np.inf  # that any action's true value can be
        own_error = np.inf
        for pair in range(first_pair[state], first_pair[state + 1]):
            total = costs[pair]
            size = abs(total)
            inherited = TINY
            away = ending[pair]
            stay = 0.0
            for entry in range(start[pair], start[pair + 1]):
                there = column[entry]
                if there == state:
                    stay += chance[entry]
                else:
                    total += chance[entry] * found[there, 0]
                    size += chance[entry] * abs(found[there, 0])
                    inherited += chance[entry] * found[there, 1]
                    away += chance[entry]
            # A self-loop is solved out. The row stands for itself divided by its sum.
            terms = np.int64(start[pair + 1]) - np.int64(start[pair])
            share = (2 * terms + 4) * EPSILON + abs(away + stay - 1.0)
            q_value = total / away
            error = (inherited + share * (size + inherited)) / away
            if away > 0.0 and not q_value - error >= lowest:
                lowest = q_value - error
            if away > 0.0 and q_value + 2 * EPSILON * abs(q_value) < best:  # of ties, the first
                best = q_value
                own_error = error
                choice[state] = pair
        found[state, 0] = best
        found[state, 1] = own_error if best - lowest <= own_error else best - lowest


def backward_induction(graph: Graph, costs: Floats) -> Estimate:
    """The best total, with a bound that carries each step's rounding along.

    There is no discount. A pair that only waits is passed over, so none may gain.
    """
    dynamics = graph.dynamics
    rows, first_pair, _ = arrays_of(dynamics)
    choice = first_pair[:-1].copy()
    found = np.empty((dynamics.n_states, 2))
    _back_up(rows, first_pair, dynamics.ending, costs, graph.parts.order, choice, found)
    values, errors = found.T.copy()
    return Estimate(values, choice.view(np.int32), float(errors.max()), errors)
