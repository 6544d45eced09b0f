"""Value iteration and its faster relatives. The caller says when to stop."""

from collections.abc import Generator, Iterator

import numpy as np

from lpmdp._base.arrays import Floats, Ints
from lpmdp._base.tolerances import SIX_DIGITS
from lpmdp.exact.bellman import Bellman, Sweep
from lpmdp.exact.relaxation import Relaxation


def value_sweeps(bellman: Bellman, values: Floats) -> Iterator[Sweep]:
    """v ← Tv."""
    while True:
        sweep = bellman.improve(values)
        yield sweep
        values = sweep.values


def policy_sweeps(
    bellman: Bellman, values: Floats, slowest: float = np.inf
) -> Generator[Sweep, None, Floats]:
    """Modified policy iteration: after each full sweep, cheap sweeps of the greedy policy.

    It returns its values if two cheap sweeps in a row leave over `slowest` of the change each.
    """
    before = None
    while True:
        sweep = bellman.improve(values)
        yield sweep
        values = sweep.values
        # The fewer actions still change, the more an accurate evaluation is worth.
        moved = 1.0 if before is None else np.count_nonzero(sweep.choice != before) / len(values)
        shrink = min(0.05, max(moved, 0.0001))
        spreads = [bellman.spread(sweep.low, sweep.high)]
        enough = max(shrink * spreads[0], sweep.rounding)
        for _ in range(50):
            values, left = bellman.follow(sweep.choice, values)
            if left <= enough:
                break
            # The first sweep is not judged: it gains little even where the rest gain fast.
            if len(spreads) > 2 and left > slowest**2 * spreads[-2]:
                return values
            spreads.append(left)
        before = sweep.choice


class RelaxedRounds:
    """Modified policy iteration whose evaluations are extrapolated Gauss-Seidel sweeps.

    Attributes
    ----------
    sweep : Sweep
        The latest full sweep.
    spent : int
        The sweeps of single policies so far.
    """

    def __init__(self, bellman: Bellman, values: Floats, enough: float):
        self._bellman = bellman
        self._enough = enough
        self._relaxation: Relaxation | None = None
        self._evaluated: Ints | None = None
        self.spent = 0
        self.restart(values)

    def restart(self, values: Floats) -> None:
        """Make a full sweep from these values."""
        self._values = values
        self.sweep = self._bellman.improve(values)

    def advance(self, most: int) -> bool:
        """Evaluate in at most `most` sweeps, and improve. Returns whether they were enough."""
        bellman = self._bellman
        choice = self.sweep.choice
        changed = len(choice)
        if self._relaxation is None:
            self._relaxation = Relaxation(bellman.rows, bellman.room, bellman.discount, choice)
        else:
            changed = int(np.count_nonzero(choice != self._evaluated))
            self._relaxation.choose(choice, changed)
        self._evaluated = choice
        # The fewer actions still change, the more an accurate evaluation is worth.
        size = self.sweep.residual
        shrink = min(0.2, max(3 * changed / len(choice), 0.001))
        if not changed:
            shrink = max(SIX_DIGITS, max(self._enough, self.sweep.rounding) / size / 10)
        residual = (self.sweep.values - self._values) / size
        correction, sweeps, reached = self._relaxation.relax(residual, shrink, most)
        self.spent += sweeps
        self.restart(self._values + size * correction)
        return reached or self.sweep.residual < size / 10
