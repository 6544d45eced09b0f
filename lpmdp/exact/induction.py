"""Backward induction at discount 1, for a model whose loops are few and soon left.

The components are taken from the last to the first. A state that never comes again needs one
backup. A larger component is swept until its values v settle, and then errors e are raised until
v - e ≤ T(v - e), and v + e is above the policy's backup of it. The first shows that no policy that
ends does better than v - e, and the second that this policy ends, at no more than v + e.
"""

import numpy as np

from lpmdp._base.arrays import Floats
from lpmdp._base.jit import Indices, Rows, kernel
from lpmdp._base.tolerances import EPSILON, TINY
from lpmdp.exact.bellman import Estimate, arrays_of
from lpmdp.model.graph import Graph

# Where a component needs more, sweeps in a better order or policy iteration are the quicker.
_MOST_STATES = 1000
_MOST_SWEEPS = 300
_MOST_WORK = 40_000  # multiply-adds
_FEWEST_SWEEPS = 25  # that a loop is likely to need


@kernel
def _back_up(
    rows: Rows,
    first_pair: Indices,
    ending: Floats,
    costs: Floats,
    order: Indices,
    cuts: Indices,
    choice: Indices,
    found: Floats,
) -> bool:
    """The columns of `found` start at 0 and get v and e. Returns whether all was proved."""
    start, column, chance = rows
    for part in range(len(cuts) - 1):
        is_alone = cuts[part + 1] - cuts[part] == 1
        is_settled = False
        work = np.int64(0)
        for sweeps in range(_MOST_SWEEPS + 1):
            if sweeps == _MOST_SWEEPS or work * (_FEWEST_SWEEPS if sweeps == 1 else 1) > _MOST_WORK:
                return False
            moved = False
            for place in range(cuts[part], cuts[part + 1]):
                state = order[place]
                best = np.inf
                lowest = np.inf  # that any action's true value can be
                own_error = own_rounding = 0.0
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
                    if away == 0.0 and total >= 0.0:
                        continue  # to wait gains nothing
                    # A self-loop is solved out. The row stands for itself divided by its sum.
                    terms = np.int64(start[pair + 1]) - np.int64(start[pair])
                    work += terms
                    share = (2 * terms + 4) * EPSILON + abs(away + stay - 1.0)
                    q_value = total / away
                    rounding = share * (size + inherited) / away
                    error = inherited / away + rounding
                    if not abs(q_value) + error < np.inf:
                        return False
                    lowest = q_value - error if q_value - error < lowest else lowest
                    if q_value + 2 * EPSILON * abs(q_value) < best:  # of ties, the first
                        best, own_error, own_rounding = q_value, error, rounding
                        choice[state] = pair
                if best == np.inf:
                    return False
                if not is_settled:
                    moved |= abs(best - found[state, 0]) > own_rounding / 2
                    found[state, 0] = best
                if is_settled or is_alone:
                    needed = own_error + abs(best - found[state, 0])
                    below = found[state, 0] - lowest
                    needed = below if below > needed else needed
                    if needed > found[state, 1]:
                        # With some to spare, the errors stop rising after a few sweeps.
                        found[state, 1] = needed + (0.0 if is_alone else 2 * own_rounding + TINY)
                        moved = True
            if is_alone or (is_settled and not moved):
                break
            is_settled |= not moved
    return True


def backward_induction(graph: Graph, costs: Floats) -> Estimate | None:
    """The best total. None if there are dead ends, or loops that are long, slow or free."""
    _, order, cuts = graph.parts
    if (cuts[1:] - cuts[:-1]).max() > _MOST_STATES:
        return None
    rows, first_pair, _ = arrays_of(graph.dynamics)
    choice = np.empty_like(order)
    found = np.zeros((len(order), 2))
    if not _back_up(rows, first_pair, graph.dynamics.ending, costs, order, cuts, choice, found):
        return None
    values, errors = found.T.copy()
    return Estimate(values, choice.view(np.int32), float(errors.max()), errors)
