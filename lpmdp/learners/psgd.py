"""Projected stochastic gradient descent on the occupancy LP.

Each step samples some pairs, estimates the costs, which are the gradient, chooses a step size, and
projects back onto the flow constraints. `Descent` projects, `BatchDescent` estimates and chooses
the size, and `_Run` samples. The other PSGD learners keep the first, or the first two.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from lpmdp._base.arrays import Floats, Ints, first
from lpmdp._base.errors import ModelError, as_count, check_choice
from lpmdp._base.tolerances import is_zero
from lpmdp.data.experience import Batch
from lpmdp.data.observations import mean_costs
from lpmdp.exact.chain import Chain
from lpmdp.exact.optimise import exact_optimum
from lpmdp.learners.protocol import Run, batch_size
from lpmdp.learners.task import Task
from lpmdp.model.graph import require_bounded
from lpmdp.model.inputs import per_pair
from lpmdp.model.lp import PerState
from lpmdp.model.mdp import MDP, signed
from lpmdp.model.policy import Policy, policy_of
from lpmdp.projection.polytope import FlowPolytope
from lpmdp.sa.schedules import Schedule, check_schedule, step_size

_GRADIENTS = ("control-variate", "importance", "running-mean")
_ROUNDINGS = 1000  # what a projection or a running mean may have gathered
_LEAST_NOISE = 1e-3  # as a share of the costs' spread; with none, the step would be infinite


@dataclass(frozen=True)
class PSGD:
    """x ← Π(x - αₜg), where g estimates the costs from a batch of B pairs drawn from p.

    Parameters
    ----------
    step : schedule or float
        αₜ. By default it scales itself to the model, the costs' units and the budget.
    batch_size : int
        B. By default a thousandth of the budget, and up to five times that on large models.
    gradient : str
        "control-variate": b + (1/B) Σ (ĉ - b)/p · 1[pair], where b is each pair's mean over earlier
        batches. It is unbiased, and a cost common to all pairs does it no harm.
        "importance": (1/B) Σ ĉ/p · 1[pair], as in Law, Walton and Yang.
        "running-mean": each pair's mean so far.
    sampling : array, mapping or function
        p, up to a factor: a positive number for each of `mdp.pairs`, in their order or by label,
        or `sampling(state, action)`. Uniform by default.
    weights : array or mapping
        ξ, as in `FlowPolytope`. With constraints, the limits then hold from ξ, not `mdp.start`.

    Examples
    --------
    >>> paper = lpmdp.PSGD(step=sa.PowerSteps(10), batch_size=200, gradient="importance")
    >>> lpmdp.learn(lpmdp.envs.ring(), paper, samples=20_000, rng=0).policy(3)
    'clockwise'
    """

    step: Schedule | None = None
    batch_size: int | None = None
    gradient: str = "control-variate"
    sampling: ArrayLike | Callable[[Any, Any], float] | None = None
    weights: PerState | None = None

    def __post_init__(self) -> None:
        check_schedule("step", self.step)
        check_choice("gradient", self.gradient, _GRADIENTS)
        if self.batch_size is not None:
            as_count("batch_size", self.batch_size)

    def start(self, task: Task) -> Run:
        """Begin a run; see `Learner`."""
        return _Run(self, task)


def norm(vector: Floats) -> float:
    # Not BLAS, whose threads cost more than they save here and whose sums vary with their number.
    return float(np.sqrt(np.einsum("i,i", vector, vector)))


class Descent:
    """What every PSGD run shares: a point x of the flow polytope, its step and its policy.

    x starts as the uniform policy's occupancy.
    """

    def __init__(self, task: Task, weights: PerState | None):
        mdp = task.mdp
        require_bounded(mdp, "A learner on the occupancy LP")
        self._task = task
        self._dynamics = mdp.dynamics
        self._constrained = bool(task.constraints)
        self._polytope = FlowPolytope(mdp, weights, constraints=task.constraints)
        self._paying = np.flatnonzero(~self._dynamics.spread(self._dynamics.over))
        self.weights = self._polytope.weights
        self.x = Chain(self._dynamics, self._dynamics.uniform()).occupancy(self.weights)
        if self._constrained:
            self.x = self._polytope.project(self.x)
        self._origin = self.x
        self.radius = norm(self.x)
        self.reach = self.radius  # the distance to cover, as far as the steps have shown it
        self.steps = 0
        self.figures = {"step_size": 0.0, "slow_movement": 0.0}

    def descend(self, gradient: Floats, size: float) -> None:
        """x ← Π(x - size · gradient)."""
        if not self._dynamics.can_end:
            # All occupancies then have the same total, so a common cost only wastes digits.
            gradient = gradient - gradient.mean()
        before = self.x
        self.x = self._polytope.project(before - size * gradient)
        self.steps += 1
        self.reach = max(self.reach, norm(self.x - self._origin))
        self.figures.update(step_size=size, slow_movement=norm(self.x - before) / self.radius)

    def cost_spread(self, costs: Floats) -> float:
        """The size of the part of the costs that tells policies apart."""
        paid = costs[self._paying]
        spread = norm(paid - paid.mean())
        size = norm(paid)
        if not is_zero(spread, size, _ROUNDINGS):
            return spread
        return size if self._dynamics.can_end else 0.0  # equal costs still favour some lengths

    def shares(self) -> Floats:
        """x(s, a) / Σ x(s, ·), and uniform where x never goes."""
        return self._dynamics.shares(self.x, self._dynamics.uniform())

    @property
    def stochastic_policy(self) -> Policy:
        mdp = self._task.mdp
        if not self._constrained:
            return Policy(mdp, probabilities=self.shares())
        # Only constraints, whose weights are the start's, leave states that x never visits.
        dynamics = self._dynamics
        visits = np.where(is_zero(self.x, self.x.max(), _ROUNDINGS), 0.0, self.x)
        otherwise = dynamics.uniform()
        if not dynamics.total(visits).all():
            best = exact_optimum(mdp, mean_costs(self._task.observations))
            otherwise = dynamics.indicator(best.choice)
        return Policy(mdp, probabilities=dynamics.shares(visits, otherwise))

    def policy(self) -> Policy:
        if self._constrained:
            return self.stochastic_policy
        return policy_of(self._task, self._dynamics.argmin(-self.x))

    @property
    def iterate(self) -> Floats:
        return self.x

    def details(self) -> dict[str, float]:
        return self.figures


class BatchDescent(Descent):
    """Descent by one step for each batch of samples, whose pairs had known chances p."""

    def __init__(
        self,
        task: Task,
        weights: PerState | None,
        schedule: Schedule | None,
        batch: int,
        gradient: str = "control-variate",
    ):
        super().__init__(task, weights)
        self._schedule = schedule
        self._planned_steps = -(-task.samples // batch)
        self._gradient = gradient
        self._means = mean_costs(task.observations)
        self._has_means = bool(task.observations.count.any())
        self._variance = 0.0

    def learn(self, pairs: Ints, costs: Floats, inverse_chances: Floats) -> None:
        """Estimate the gradient from one batch, and step. `inverse_chances` is 1/p by pair."""

        def weighted(values: Floats) -> Floats:
            """(1/B) Σ value/p · 1[pair]."""
            return np.bincount(pairs, values, len(inverse_chances)) * inverse_chances / len(pairs)

        baseline = self._means
        self._means = mean_costs(self._task.observations)
        if self._gradient == "importance":
            gradient = self._dynamics.with_terminal_costs(weighted(costs))
            noise = gradient - baseline
        else:
            noise = weighted(costs - baseline[pairs])
            is_first, self._has_means = not self._has_means, True
            if is_first and self._task.remaining:
                return  # with no baseline yet, a large common cost would be all noise
            is_mean = is_first or self._gradient == "running-mean"
            gradient = self._means if is_mean else baseline + noise
        self.descend(gradient, self._step_size(noise, baseline))

    def _step_size(self, noise: Floats, baseline: Floats) -> float:
        """The user's, or 10 · D/σ · (1 - t/N)² / √N at step t of N, for the reach D and noise σ."""
        if self._schedule is not None:
            return step_size(self._schedule, self.steps)
        self._variance += (norm(noise) ** 2 - self._variance) * max(0.1, 1 / (1 + self.steps))
        sigma = max(np.sqrt(self._variance), _LEAST_NOISE * self.cost_spread(baseline))
        fade = (1 - self.steps / self._planned_steps) ** 2 / np.sqrt(self._planned_steps)
        return float(10 * self.reach / sigma * fade) if sigma else 0.0


class _Run(BatchDescent):
    """Draws each pair from one fixed distribution."""

    def __init__(self, options: PSGD, task: Task):
        self._batch = batch_size(task, options.batch_size)
        super().__init__(task, options.weights, options.step, self._batch, options.gradient)
        shares = _sampling_shares(task.mdp, options.sampling)
        self._cumulative = None if options.sampling is None else np.cumsum(shares)[:-1]
        self._inverse_chances = np.zeros(self._dynamics.n_pairs)
        self._inverse_chances[self._dynamics.live_pairs] = 1 / shares

    def propose(self, n: int) -> Ints:
        live = self._dynamics.live_pairs
        count = min(self._batch, n)
        rng = self._task.rng
        if self._cumulative is None:
            return live[rng.integers(len(live), size=count)]
        return live[np.searchsorted(self._cumulative, rng.random(count), side="right")]

    def update(self, batch: Batch) -> None:
        self.learn(batch.pairs, signed(self._task, batch.values), self._inverse_chances)


def _sampling_shares(mdp: MDP, sampling: Any) -> Floats:
    """The probability of drawing each live pair."""
    space = mdp.space
    live = mdp.dynamics.live_pairs
    shares = np.ones(len(live)) if sampling is None else per_pair("sampling", sampling, space)[live]
    bad = first(~((shares > 0) & (shares < np.inf)))
    if bad is not None:
        raise ModelError(
            f"sampling is {shares[bad]:g} for {space.name_pairs([int(live[bad])])}. Make it "
            f"positive, or that pair's cost is never learned."
        )
    return np.asarray(shares / shares.sum())
