"""Dantzig-Wolfe column generation: a small LP mixes policies, and its prices find the next one.

The occupancies are the mixes of the deterministic policies' own. At prices λ ≥ 0 on the limits
Gx ≤ h, the best policy for the costs c + Gᵀλ is the one most worth adding to the mix, and its
objective less λᵀh is a lower bound on the constrained optimum.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from lpmdp._base.arrays import Floats, Ints, typical_size
from lpmdp._base.tolerances import FEASIBLE, NEGLIGIBLE, rounding_error
from lpmdp.exact.criterion import Criterion
from lpmdp.exact.head_start import Guess, head_start
from lpmdp.linalg.programs import Program
from lpmdp.linalg.simplex import Status

# An occupancy is about as accurate as a sum of this many terms.
OCCUPANCY_TERMS = 16
# A limit that leaves no room can be missed by rounding alone. It is eased by the least of these
# shares of the usage that lets some policy keep it.
_EASINGS = (0.0, rounding_error(1.0, OCCUPANCY_TERMS), NEGLIGIBLE, FEASIBLE / 2)
_ROUGHNESS = 0.1  # a policy is sought to within this share of the gap that is left
_KEPT_BYTES = 2**28  # of occupancies; any others are worked out again if the final mix needs them


class Plan(NamedTuple):
    """An occupancy that keeps the limits, and the proof of how good it is."""

    occupancy: Floats
    multipliers: Floats
    choice: Ints  # the best policy at these prices
    lower: float  # no occupancy that keeps the limits costs less
    iterations: int
    is_exact: bool = False  # then `lower` is the optimum itself


class _Column(NamedTuple):
    choice: Ints
    occupancy: Floats | None
    objective: float
    size: float  # of the objective's terms
    excess: Floats  # rows @ x - bounds
    usage_size: Floats


class Columns:
    """The policies found so far for minimising costs @ x with rows @ x ≤ bounds."""

    def __init__(self, criterion: Criterion, costs: Floats, rows: Floats, bounds: Floats):
        self._criterion = criterion
        self._costs = costs
        self._rows = rows
        self._bounds = bounds
        self._columns: list[_Column] = []
        self._easing = 0.0

    def optimise(self, tol: float, cap: int, report: Callable[[float], None]) -> Plan | None:
        """The best mix, or None if none keeps the limits. `report` is told the gap left."""
        prices = np.zeros(len(self._bounds))
        rough = self._criterion.allowed_error(tol, typical_size(self._costs)) / 4
        choice, lower = self._criterion.best(self._costs, rough)
        self._add(choice)
        guess = self._guess()
        if guess is not None and len(guess.choices) < cap:
            for each in guess.choices:
                self._add(each)
            priced, bound = self._priced(guess.prices, rough)
            if bound > lower:
                lower, prices, choice = bound, guess.prices, priced
        weights = self._feasible_mix(report)
        if weights is None:
            return None
        roughness = _ROUGHNESS
        while True:
            mix = self._best_mix()
            if mix is None:
                break
            weights, multipliers = mix
            gap = float(weights @ [column.objective for column in self._columns]) - lower
            size = float(weights @ [column.size for column in self._columns])
            enough = max(self._criterion.allowed_error(tol, size) / 2, rounding_error(size))
            report(gap)
            if gap <= enough or len(self._columns) >= cap:
                break
            known_gap = gap if np.isfinite(gap) else size  # nothing may have been proved yet
            accuracy = max(enough / 4, roughness * known_gap)
            priced, bound = self._priced(multipliers, accuracy)
            if bound > lower:
                lower, prices, choice = bound, multipliers, priced
            is_new = self._add(priced)
            if not is_new and accuracy <= enough / 4:
                break
            roughness = roughness if is_new else 0.0
        return Plan(self._mixed(weights), prices, choice, lower, len(self._columns))

    def _guess(self) -> Guess | None:
        """A head start, if the unconstrained optimum breaks a limit."""
        free, criterion = self._columns[0], self._criterion
        if free.occupancy is None or (free.excess <= 0).all():
            return None
        amounts = np.vstack([self._costs, self._rows])
        return head_start(
            criterion.dynamics, criterion.start, amounts, self._bounds, free.occupancy
        )

    def _priced(self, prices: Floats, accuracy: float) -> tuple[Ints, float]:
        """The best policy at these prices, and the lower bound that they prove."""
        choice, value = self._criterion.best(self._costs + prices @ self._rows, accuracy)
        return choice, value - float(prices @ self._bounds)

    def _add(self, choice: Ints) -> bool:
        """Add a policy, and say whether it is new."""
        if any(np.array_equal(choice, column.choice) for column in self._columns):
            return False
        occupancy = self._occupancy(choice)
        has_room = occupancy.nbytes * len(self._columns) < _KEPT_BYTES
        column = _Column(
            choice=choice,
            occupancy=occupancy if has_room else None,
            objective=float(self._costs @ occupancy),
            size=float(np.abs(self._costs) @ occupancy),
            excess=self._rows @ occupancy - self._bounds,
            usage_size=np.abs(self._rows) @ occupancy,
        )
        self._columns.append(column)
        return True

    def _occupancy(self, choice: Ints) -> Floats:
        return self._criterion.occupancy(self._criterion.dynamics.indicator(choice))

    def _mixed(self, weights: Floats) -> Floats:
        mixed = np.zeros(len(self._costs))
        for weight, column in zip(weights, self._columns, strict=False):
            if weight > 0:
                known = column.occupancy
                mixed += weight * (self._occupancy(column.choice) if known is None else known)
        return mixed

    def _master(self, costs: Floats, extra: Floats) -> Program:
        """The weights sum to 1, and leave no excess. `extra` holds any further columns."""
        excesses = [each.excess - self._easing * each.usage_size for each in self._columns]
        policies = np.vstack([np.ones(len(excesses)), np.transpose(excesses)])
        totals = np.eye(len(policies))[0]
        return Program(costs, np.hstack([policies, extra]), totals, len(self._bounds))

    def _feasible_mix(self, report: Callable[[float], None]) -> Floats | None:
        """Phase one: add policies until some mix of them has no excess, or none can."""
        count = len(self._bounds)
        overruns = -np.eye(count + 1)[:, 1:]
        for easing in _EASINGS:
            self._easing = easing
            roughness = _ROUGHNESS
            while True:
                policies = len(self._columns)
                costs = np.repeat([0.0, 1.0], [policies, count])
                answer = self._master(costs, overruns).solve_closely()
                overrun = float(costs @ answer.x)
                if overrun == 0 and answer.status is Status.SOLVED:
                    return answer.x[:policies]
                report(np.inf)
                multipliers = -answer.prices[1:]
                usage = multipliers @ (self._rows - easing * np.abs(self._rows))
                choice, least = self._criterion.best(usage, roughness * overrun)
                is_new = self._add(choice)
                if least > multipliers @ self._bounds or not (is_new or roughness):
                    break
                roughness = roughness if is_new else 0.0
        return None

    def _best_mix(self) -> tuple[Floats, Floats] | None:
        """Phase two: the weights of the cheapest mix with no excess, and its prices."""
        objectives = np.array([column.objective for column in self._columns])
        # Late policies differ in far digits, which HiGHS sees only once their common part is gone.
        common = np.clip(0.0, objectives.min(), objectives.max())
        nothing = np.empty((len(self._bounds) + 1, 0))
        answer = self._master(objectives - common, nothing).solve_closely()
        if answer.status is not Status.SOLVED:
            return None
        return answer.x / answer.x.sum(), -answer.prices[1:]
