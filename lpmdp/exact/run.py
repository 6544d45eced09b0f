"""What the stages of one search share: the problem, its sweeps, and the rule for stopping."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from lpmdp._base.arrays import Floats
from lpmdp._base.tolerances import SIX_DIGITS
from lpmdp.exact.bellman import Bellman, Sweep, bounds
from lpmdp.exact.ordered import OrderedSweeps
from lpmdp.model.graph import Graph, remembered

DEFAULT_CAP = 1_000_000


def cost_scale(costs: Floats) -> float:
    """The size of the costs that matter: penalties do not set it, even if most pairs have one."""
    sample = costs[:: 1 + len(costs) // 1000]
    sizes = np.abs(sample if np.count_nonzero(sample) else costs[costs != 0])
    sizes.sort()
    paid = np.count_nonzero(sizes)
    return min(sizes.item(-1), 1000 * sizes.item(paid // 10 - paid)) if paid else 0.0


@dataclass
class Run:
    """A problem that has an optimum, and the progress made on it.

    It is over at an error of `target`, or after `cap` iterations. If rounding error stops it first,
    it should at least be `acceptable`, which is by default six digits of the costs.
    """

    graph: Graph
    costs: Floats
    target: float = 0.0
    cap: int = DEFAULT_CAP
    acceptable: float | None = None
    iterates: list[Floats] | None = None  # gets the values of each sweep
    iterations: int = 0
    is_settled: bool = False  # at the target, or as near as arithmetic allows
    is_over: bool = False
    sweep: Sweep = field(init=False, repr=False)  # the latest

    def __post_init__(self) -> None:
        self.dynamics = self.graph.dynamics

    @cached_property
    def ordered(self) -> OrderedSweeps:
        return remembered(OrderedSweeps, self.graph)

    @cached_property
    def bellman(self) -> Bellman:
        return Bellman(self.dynamics, self.costs)

    @property
    def left(self) -> int:
        return self.cap - self.iterations

    @property
    def enough(self) -> float:
        """A residual that is small enough for the target, if there is a discount."""
        return self.target * (1 - self.dynamics.discount) / 2

    def stops_at(self, sweep: Sweep) -> bool:
        """Count a full sweep, and say whether it ends the run.

        At discount 1 a sweep bounds nothing, so the run ends once the values have settled.
        """
        self.sweep = sweep
        self.iterations += 1
        if self.iterates is not None:
            self.iterates.append(sweep.values)
        if self.dynamics.discount < 1:
            _, error, floor = bounds(self.dynamics, sweep)
        else:
            error, floor = sweep.residual, sweep.rounding
        self.is_settled = error <= max(self.target, 2 * floor)
        self.is_over = self.is_settled or self.left <= 0
        return self.is_over

    def accepts(self, bound: float) -> bool:
        if bound <= self.target:
            return True
        if self.acceptable is None:
            return bound <= SIX_DIGITS * cost_scale(self.costs)
        return bound <= self.acceptable
