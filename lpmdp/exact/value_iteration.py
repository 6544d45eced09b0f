"""Value iteration, and modified policy iteration.

Both apply the Bellman operator, (Tv)(s) = minₐ c(s, a) + β Σ P(s′ | s, a) v(s′), until a sweep
changes the values so little that MacQueen's `bounds` put the optimum within the run's target.
"""

import numpy as np

from lpmdp._base.arrays import Floats
from lpmdp.exact.bellman import spread
from lpmdp.exact.run import Run


def value_iteration(run: Run, values: Floats, most: int | None = None) -> Floats:
    """v ← Tv, until the run is over or `most` sweeps are made."""
    for _ in range(run.left if most is None else most):
        sweep = run.bellman.improve(values)
        values = sweep.values
        if run.stops_at(sweep):
            break
    return values


def modified_policy_iteration(run: Run, values: Floats, slowest: float = np.inf) -> Floats:
    """After each v ← Tv, evaluate the greedy policy roughly, by cheap sweeps of its actions alone.

    It gives up if two cheap sweeps in a row leave over `slowest` of the change each.
    """
    bellman = run.bellman
    before = None
    while True:
        sweep = bellman.improve(values)
        values = sweep.values
        if run.stops_at(sweep):
            return values
        # The fewer actions still change, the more an accurate evaluation is worth.
        moved = 1.0 if before is None else np.count_nonzero(sweep.choice != before) / len(values)
        shrink = min(0.05, moved, 100 * moved**2)
        spreads = [spread(run.dynamics, sweep.low, sweep.high)]
        enough = max(shrink * spreads[0], run.enough, sweep.rounding)
        for _ in range(50):
            values, left = bellman.follow(sweep.choice, values)
            if left <= enough:
                break
            # The first sweep is not judged: it gains little even where the rest gain fast.
            if len(spreads) > 2 and left > slowest**2 * spreads[-2]:
                return values
            spreads.append(left)
        before = sweep.choice
