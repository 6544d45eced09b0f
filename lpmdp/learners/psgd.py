"""Projected stochastic gradient descent on the occupancy LP.

Each step samples some pairs, estimates the costs, which are the gradient, chooses a step size, and
projects back onto the flow constraints. `Descent` projects, `BatchDescent` estimates and chooses
the size, and `_Run` samples. The other PSGD learners keep the first, or the first two.
`_OpenRun` takes the place of the last two in a `Study`, which has no budget.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from lpmdp._base.arrays import Floats, Ints, first
from lpmdp._base.errors import ModelError, as_count, check_choice
from lpmdp._base.tolerances import FEASIBLE, is_zero
from lpmdp.data.experience import Batch
from lpmdp.data.observations import mean_costs
from lpmdp.exact.chain import Chain
from lpmdp.exact.optimise import exact_optimum
from lpmdp.learners.protocol import Run, batch_size
from lpmdp.learners.task import Task
from lpmdp.model.constraint import as_limits
from lpmdp.model.inputs import per_pair
from lpmdp.model.lp import PerState, as_weights
from lpmdp.model.mdp import MDP, signed
from lpmdp.model.policy import Policy, policy_of
from lpmdp.projection.loops import without_gaining_loops
from lpmdp.projection.polytope import Occupancies
from lpmdp.sa.schedules import Schedule, check_schedule, step_size

_GRADIENTS = ("control-variate", "importance", "running-mean")
_ROUNDINGS = 1000  # what a projection or a running mean may have gathered
_LEAST_NOISE = 1e-3  # as a share of the costs' spread; with none, the step would be infinite
_FADE = 4  # with no budget, the past at step t fades by t / (t + this)
_MOST_HASTE = 16


@dataclass(frozen=True)
class PSGD:
    """x ← Π(x - αₜg), where g estimates the costs from a batch of B pairs drawn from p.

    A `Study` takes one step for each `tell`, and may be told any pairs. There g is the mean told
    for each pair, or its recent mean if none was, and ξ is `mdp.start` by default. The default step
    is D/4√C, where D is the larger of ‖x₀‖ and the farthest that x has moved, and C is a fading sum
    of the squared changes in g. It grows up to 16-fold while new costs confirm the steps. Costs
    that respond to the policy so slow the steps down, and x settles where no change of action pays.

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
        return _Run(self, task) if task.has_budget else _OpenRun(self, task)


def norm(vector: Floats) -> float:
    # Not BLAS, whose threads cost more than they save here and whose sums vary with their number.
    return float(np.sqrt(np.einsum("i,i", vector, vector)))


class Descent:
    """What every PSGD run shares: a point x of the flow polytope, its step and its policy.

    x starts as the uniform policy's occupancy. Where that policy could wander round loops, x starts
    as the polytope's smallest point. `from_start` makes `mdp.start` the default weights, as
    constraints do, and `few_steps` promises only some dozens of steps.
    """

    def __init__(
        self,
        task: Task,
        weights: PerState | None,
        *,
        from_start: bool = False,
        few_steps: bool = False,
    ):
        mdp = task.mdp
        self._task = task
        self._limits = as_limits(mdp, task.constraints)
        from_start = weights is None and (from_start or bool(self._limits))
        inflow = mdp.start if from_start else as_weights(mdp, weights)
        self._polytope = Occupancies(mdp, inflow, self._limits, few=few_steps)
        self._dynamics = mdp.dynamics
        self._paying = np.flatnonzero(~self._dynamics.spread(self._dynamics.over))
        self.weights = self._polytope.inflow
        self._origin = self._first_point()
        self.radius = norm(self._origin)
        kept = task.memory
        self.x: Floats = kept.get("x", self._origin)
        # The distance to cover, as far as the steps have shown it.
        self.reach: float = kept.get("reach", self.radius)
        self.steps: int = kept.get("steps", 0)
        self.figures = dict(kept.get("figures", {"step_size": 0.0, "slow_movement": 0.0}))

    def memory(self) -> dict[str, Any]:
        return {"x": self.x, "reach": self.reach, "steps": self.steps, "figures": self.figures}

    def _first_point(self) -> Floats:
        if self._polytope.has_loops:
            return self._polytope.project(np.zeros(self._dynamics.n_pairs))
        x = Chain(self._dynamics, self._dynamics.uniform()).occupancy(self.weights)
        return self._polytope.project(x) if self._limits else x

    def descend(self, gradient: Floats, size: float) -> None:
        """x ← Π(x - size · gradient)."""
        if not self._dynamics.can_end:
            # All occupancies then have the same total, so a common cost only wastes digits.
            gradient = gradient - gradient.mean()
        before = self.x
        self.x = self._polytope.project(before - size * gradient)
        self.steps += 1
        self.reach = max(self.reach, self._distance_covered())
        self.figures.update(step_size=size, slow_movement=norm(self.x - before) / self.radius)

    def _distance_covered(self) -> float:
        """Flow round a loop must not count, or it and the steps would feed each other's growth."""
        distance = norm(self.x - self._origin)
        if not self._polytope.has_loops:
            return distance
        if self.steps.bit_count() > 1:  # telling the two apart costs a solve, so do it ever less
            return 0.0
        direct = Chain.of(self._polytope.dynamics, self._polytope.choice(self.x))
        return min(distance, norm(direct.occupancy(self.weights) - self._origin))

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
        shares = self._completed_shares(self._polytope.attainable(self.x))
        return Policy(self._task.mdp, probabilities=shares)

    def _completed_shares(self, x: Floats) -> Floats:
        """The policy of x. Where x never goes, it is the best for the mean costs so far."""
        if self.weights.all():
            return self._polytope.shares(x, self._dynamics.uniform())
        visits = np.where(is_zero(x, x.max(), _ROUNDINGS), 0.0, x)
        shares = self._polytope.shares(visits, np.zeros(len(x)))
        if self._dynamics.total(shares).all():
            return shares
        mdp = self._task.mdp
        best = exact_optimum(mdp, without_gaining_loops(mdp, mean_costs(self._task.observations)))
        choice = self._polytope.choice(self._dynamics.indicator(best.choice))
        return self._polytope.shares(visits, self._dynamics.indicator(choice))

    def policy(self) -> Policy:
        if self._limits:
            return self.stochastic_policy
        flows = self.x
        if not self.weights.all():  # a trace of the policy decides where x never goes
            flows = flows + FEASIBLE * flows.max() * self._completed_shares(flows)
        return policy_of(self._task, self._polytope.choice(flows))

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
        self._sampling = _Sampling(task.mdp, options.sampling)

    def propose(self, n: int) -> Ints:
        return self._sampling.draw(min(self._batch, n), self._task.rng)

    def update(self, batch: Batch) -> None:
        self.learn(batch.pairs, signed(self._task, batch.values), self._sampling.inverse_chances)


class _OpenRun(Descent):
    """Steps on whatever it is told, for as long as it is told anything."""

    def __init__(self, options: PSGD, task: Task):
        super().__init__(task, options.weights, from_start=True)
        self._options = options
        self._sampling = _Sampling(task.mdp, options.sampling)
        means = mean_costs(task.observations)
        self._recent: Floats = task.memory.get("recent", means)
        self._gradient: Floats = task.memory.get("gradient", means)
        self._move: Floats = task.memory.get("move", np.zeros(len(means)))
        self._changes: float = task.memory.get("changes", 0.0)
        self._haste: float = task.memory.get("haste", 1.0)

    def memory(self) -> dict[str, Any]:
        arrays = {"recent": self._recent, "gradient": self._gradient, "move": self._move}
        return super().memory() | arrays | {"changes": self._changes, "haste": self._haste}

    def propose(self, n: int) -> Ints:
        return self._sampling.draw(n, self._task.rng)

    def update(self, batch: Batch) -> None:
        counts = np.bincount(batch.pairs, minlength=len(self.x))
        gradient = self._latest_costs(batch, counts)
        before = self.x
        self.descend(gradient, self._step_size(gradient, int(np.count_nonzero(counts))))
        self._gradient = gradient
        self._move = self.x - before

    def _latest_costs(self, batch: Batch, counts: Ints) -> Floats:
        observations = self._task.observations
        means = mean_costs(observations)
        if self._options.gradient == "running-mean":
            return means
        totals = np.bincount(batch.pairs, signed(self._task, batch.values), len(means))
        earlier = observations.count - counts
        # Each new sample counts for several old ones, so the first days are soon forgotten.
        weights = np.maximum(earlier + _FADE * counts, 1)
        faded = (earlier * self._recent + _FADE * totals) / weights
        self._recent = np.where(earlier > 0, faded, means)
        latest = np.divide(totals, counts, out=self._recent.copy(), where=counts > 0)
        return self._dynamics.with_terminal_costs(latest)

    def _step_size(self, gradient: Floats, pairs_told: int) -> float:
        """The user's, or D/4√C times the haste. Noise and the costs' response both add to C."""
        if self._options.step is not None:
            return step_size(self._options.step, self.steps)
        change = gradient - self._gradient
        # The haste doubles while new costs bear out most of the gain that the last step promised.
        promised = -float(np.sum(self._gradient * self._move))
        lost = float(np.sum(change * self._move)) * len(self._dynamics.live_pairs) / pairs_told
        is_borne_out = promised > 0 and lost < promised / 4
        self._haste = float(np.clip(self._haste * (2 if is_borne_out else 0.5), 1, _MOST_HASTE))

        spread = self.cost_spread(gradient)
        faded = self._changes * self.steps / (self.steps + _FADE)
        self._changes = faded + (norm(change) if self.steps else spread) ** 2
        scale = max(np.sqrt(self._changes), _LEAST_NOISE * spread)
        return float(self._haste * self.reach / (4 * scale)) if scale else 0.0


class _Sampling:
    """The distribution p over the live pairs."""

    def __init__(self, mdp: MDP, sampling: Any):
        self._live = live = mdp.dynamics.live_pairs
        shares = np.ones(len(live))
        if sampling is not None:
            shares = per_pair("sampling", sampling, mdp.space)[live]
        bad = first(~((shares > 0) & (shares < np.inf)))
        if bad is not None:
            raise ModelError(
                f"sampling is {shares[bad]:g} for {mdp.space.name_pairs([int(live[bad])])}. Make "
                f"it positive, or that pair's cost is never learned."
            )
        shares = shares / shares.sum()
        self._cumulative = None if sampling is None else np.cumsum(shares)[:-1]
        self.inverse_chances = np.zeros(mdp.dynamics.n_pairs)
        self.inverse_chances[live] = 1 / shares

    def draw(self, n: int, rng: np.random.Generator) -> Ints:
        if self._cumulative is None:
            return self._live[rng.integers(len(self._live), size=n)]
        return self._live[np.searchsorted(self._cumulative, rng.random(n), side="right")]
