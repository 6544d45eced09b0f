"""Several learners on equal budgets, against the exact answer."""

import sys
from collections.abc import Callable, Iterable, Mapping
from copy import deepcopy
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from lpmdp._base import drawing
from lpmdp._base.arrays import Floats, Ints, Rng, read_only
from lpmdp._base.display import html_card
from lpmdp._base.errors import ModelError, as_count, listing, warn
from lpmdp._base.parallel import entropy_of, run_jobs, spawned
from lpmdp._base.results import Result, along
from lpmdp.data.samplers import Sampler
from lpmdp.exact.evaluation import from_start, optimum
from lpmdp.exact.solve import solve
from lpmdp.gym.spaces import check_environment, is_environment
from lpmdp.learners.driver import advance
from lpmdp.learners.learn import LEARNERS, as_learner, learn, make_task
from lpmdp.learners.protocol import Learner, Run
from lpmdp.learners.task import Task, visits_of
from lpmdp.model.constraint import Constraint, as_constraints
from lpmdp.model.mdp import MDP, check_model, known_costs, signed
from lpmdp.model.policy import Policy
from lpmdp.sa.diagnostics import fit_rate

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes

_AVERAGED = ("optimal_share", "seconds", "cumulative_regret", "excess")

# With no model, policies are tried in the environment.
_TRIED_CHECKPOINTS = 12
_MOST_EPISODES = 200
_LONGEST_EPISODE = 10_000
_TRIAL_SHARE = 0.1  # of the budget, which a trial spends before it begins no more episodes
_NEGLIGIBLE_WEIGHT = 1e-3  # an episode is cut once the discount has left this much of a reward


class Failure(NamedTuple):
    """A repeat that raised an error."""

    learner: str
    repeat: int
    error: str


class Comparison(Result, kind="comparison"):
    """The result of `compare`.

    With no model there is no optimum to measure regret from. Each policy is then tried in the
    environment, and `value`, its mean discounted return, stands wherever `regret` would.

    Attributes
    ----------
    optimum : float
        The exact optimal value from `mdp.start`, within any constraints. NaN with no model.
    failures : tuple of Failure
    columns : mapping
        The columns of `to_frame()`, as arrays.
    """

    optimum: float
    failures: tuple[Failure, ...]
    columns: Mapping[str, Annotated[NDArray[Any], along("rows")]]

    @property
    def _score(self) -> str:
        return "regret" if "regret" in self.columns else "value"

    def to_frame(self) -> "pd.DataFrame":
        """A row a learner, repeat and checkpoint: samples, regret, seconds and optimal_share.

        `cumulative_regret` is what a learner that acts has lost while learning: the sum over its
        steps of how much worse the action was than the best one. It is NaN for a learner that
        draws, and under constraints. There, `excess` is the most by which a limit is passed.

        Returns
        -------
        pandas.DataFrame
        """
        import pandas as pd

        return pd.DataFrame(dict(self.columns), copy=True)

    def summary(self) -> "pd.DataFrame":
        """A row a learner: its final means over the repeats, and its rate.

        `low` and `high` are the 95% interval of the mean regret. `rate` is the slope of log regret
        against log samples over the last two decades; NaN if the regret ends at 0.

        Returns
        -------
        pandas.DataFrame
        """
        import pandas as pd

        frame = self.to_frame()
        averaged = [name for name in _AVERAGED if name in frame and frame[name].notna().any()]
        rows = {}
        for name, runs in frame.groupby("learner", sort=False):
            samples, scores = self._curves(runs)
            last = runs.groupby("repeat").tail(1)
            mean, low, high = (band[-1] for band in self._bands(scores))
            rate = {"rate": _rate(samples, scores)} if self._score == "regret" else {}
            rows[name] = {
                self._score: mean,
                "low": low,
                "high": high,
                **last[averaged].mean(),
                **rate,
                "samples": round(last["samples"].mean()),
                "repeats": len(last),
            }
        return pd.DataFrame.from_dict(rows, orient="index").rename_axis("learner")

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Mean regret against samples on log-log axes, with 95% bands.

        Returns
        -------
        matplotlib.axes.Axes
        """
        ax = drawing.axes(ax, (7.2, 4.0))
        learners = self.to_frame().groupby("learner", sort=False)
        curves = {name: self._curves(runs) for name, runs in learners}
        floor = -np.inf
        if self._score == "regret":
            floor = drawing.zero_floor(ax, [scores.mean(axis=1) for _, scores in curves.values()])
        else:
            ax.set(xscale="log")
            ax.grid(alpha=0.25)
        lines = []
        for number, (samples, scores) in enumerate(curves.values()):
            mean, low, high = (np.maximum(band, floor) for band in self._bands(scores))
            colour = drawing.colour(number)
            lines += ax.plot(samples, mean, color=colour, marker=".", markersize=3)
            ax.fill_between(samples, low, high, color=colour, alpha=0.18, linewidth=0)
        ax.set(xlabel="samples", ylabel=f"{self._score} (mean and 95% interval)")
        drawing.side_legend(ax, lines, [*map(drawing.literal, curves)])
        return ax

    def _curves(self, runs: "pd.DataFrame") -> tuple[Ints, Floats]:
        """The score by samples and repeat. A repeat that stopped early keeps its last score."""
        table = runs.groupby(["samples", "repeat"])[self._score].last().unstack().ffill().dropna()
        return table.index.to_numpy(), table.to_numpy()

    def _bands(self, scores: Floats) -> tuple[Floats, Floats, Floats]:
        from scipy.special import stdtrit

        mean = scores.mean(axis=1)
        repeats = scores.shape[1]
        margin = np.full(len(mean), np.nan)
        if repeats > 1:
            with np.errstate(invalid="ignore"):  # a policy that never ends has infinite regret
                error = scores.std(axis=1, ddof=1) / np.sqrt(repeats)
            margin = stdtrit(repeats - 1, 0.975) * error
        least = 0.0 if self._score == "regret" else -np.inf
        return mean, np.maximum(mean - margin, least), mean + margin

    def _facts(self) -> dict[str, object]:
        facts: dict[str, object] = {"optimum": self.optimum}
        if self._score == "value":
            facts = {"optimum": "unknown"}
        if self.failures:
            facts["failed repeats"] = len(self.failures)
        return facts

    def __repr__(self) -> str:
        facts = ", ".join(f"{name} {_cell(fact, 6)}" for name, fact in self._facts().items())
        return f"Comparison({facts})\n{self.summary().to_string(float_format='%.3g', max_rows=20)}"

    def _repr_html_(self) -> str:
        table = self.summary().reset_index()
        rows = ([_cell(entry, 3) for entry in row] for row in table.values)
        return html_card("Comparison", self._facts(), list(table), rows, len(table))


def _cell(entry: object, digits: int) -> object:
    return f"{entry:.{digits}g}" if isinstance(entry, float) else entry


def _rate(samples: Ints, regrets: Floats) -> float:
    if not regrets[-1].any():  # a line through the earlier regrets would hide the fall to 0
        return np.nan
    try:
        return fit_rate(samples, regrets, window=(samples[-1] / 100, np.inf)).slope
    except ModelError:
        return np.nan


def compare(
    mdp: Any,
    learners: Iterable[str | Learner] | Mapping[str, str | Learner],
    *,
    samples: int,
    repeats: int = 10,
    discount: float | None = None,
    sampler: Sampler | None = None,
    env: Any = None,
    constraints: Iterable[Constraint] = (),
    rng: Rng = None,
    n_jobs: int | None = None,
    progress: bool | None = None,
) -> Comparison:
    """Run each learner `repeats` times on the same budget, and measure its regret as it goes.

    A repeat that fails is reported, with a warning and in `failures`, and the others are kept.

    Parameters
    ----------
    mdp : MDP or gymnasium.Env
        A model, whose true means give the regret; the learners do not see them. Or an environment
        with no model, in which each checkpoint's policy is tried for a tenth of the budget.
    learners : list or mapping
        Names, options objects or learners of your own, as in `learn`. A mapping's keys name them.
    samples, discount, sampler, env, constraints, rng, progress
        As in `learn`. Each repeat gets its own copy of an environment.
    repeats : int
    n_jobs : int
        Worker processes; all cores by default. Inside `joblib.parallel_config(backend="dask")` the
        repeats go to the cluster. The regrets are the same however they are run.

    Returns
    -------
    Comparison

    Raises
    ------
    ModelError
        If the model has no costs, or every repeat fails.

    Examples
    --------
    >>> learners = {"default": "psgd", "paper": lpmdp.PSGD(gradient="importance")}
    >>> ring = lpmdp.envs.ring()
    >>> result = lpmdp.compare(ring, learners, samples=9000, repeats=2, rng=0, n_jobs=1)
    >>> result.summary()["regret"].to_dict()
    {'default': 0.0, 'paper': 0.0}
    """
    import pandas as pd

    limits = as_constraints(constraints)
    best = _optimal_value(mdp, limits)
    named = _named(learners)
    samples = as_count("samples", samples)
    repeats = as_count("repeats", repeats)
    entropy = entropy_of(rng)
    options = {"samples": samples, "discount": discount, "sampler": sampler, "constraints": limits}
    run = partial(_scores, mdp, env, options)
    jobs = [
        partial(_repeat, partial(run, learner), name, entropy, repeat)
        for name, learner in named.items()
        for repeat in range(repeats)
    ]
    results = run_jobs(jobs, n_jobs, progress)
    failures = tuple(result for result in results if isinstance(result, Failure))
    _report(failures, len(jobs))
    frame = pd.concat([result for result in results if not isinstance(result, Failure)])
    columns = {name: frame[name].to_numpy(str if name == "learner" else None) for name in frame}
    columns = {name: read_only(one) for name, one in columns.items()}
    return Comparison(optimum=best, failures=failures, columns=columns)


def _optimal_value(mdp: Any, constraints: tuple[Constraint, ...]) -> float:
    if is_environment(mdp):
        check_environment(mdp)
        return np.nan
    check_model(mdp)
    known_costs(mdp, "compare")
    if constraints:
        return solve(mdp, constraints=constraints).objective
    return from_start(mdp, signed(mdp, optimum(mdp).values))


def _report(failures: tuple[Failure, ...], total: int) -> None:
    if not failures:
        return
    reasons = (f"{one.learner}, repeat {one.repeat}: {one.error}" for one in failures)
    message = f"{len(failures)} of {total} repeats failed. {listing(reasons, len(failures), 2)}"
    if len(failures) == total:
        raise ModelError(message)
    warn(message)


def _named(learners: Any) -> dict[str, Learner]:
    if isinstance(learners, Mapping):
        named = {str(name): as_learner(learner) for name, learner in learners.items()}
    else:
        is_one = isinstance(learners, str) or not isinstance(learners, Iterable)
        built_in: dict[Any, str] = {kind: name for name, kind in LEARNERS.items()}
        named = {}
        for learner in map(as_learner, [learners] if is_one else learners):
            base = built_in.get(type(learner), type(learner).__name__)
            name = base
            for number in range(2, len(named) + 2):
                name = f"{base} {number}" if name in named else name
            named[name] = learner
    if not named:
        raise ModelError("learners is empty; give at least one, such as ['psgd'].")
    return named


def _repeat(
    run: "Callable[[np.random.Generator], pd.DataFrame]", name: str, entropy: list[int], repeat: int
) -> "pd.DataFrame | Failure":
    try:
        frame = run(spawned(entropy, repeat))
    except Exception as error:
        return Failure(name, repeat, f"{type(error).__name__}: {error}")
    frame.insert(0, "learner", name)
    frame.insert(1, "repeat", repeat)
    return frame


def _scores(
    problem: Any, env: Any, options: dict[str, Any], learner: Learner, rng: np.random.Generator
) -> "pd.DataFrame":
    # Repeats on threads would otherwise step one environment at once.
    if isinstance(problem, MDP):
        return _regret_frame(problem, learner, env=deepcopy(env), rng=rng, **options)
    return _value_frame(deepcopy(problem), learner, env=env, rng=rng, **options)


def _regret_frame(mdp: MDP, learner: Learner, **options: Any) -> "pd.DataFrame":
    """One run's regret at each checkpoint."""
    watched = learner if options["constraints"] else _Watched(learner, mdp)
    frame = learn(mdp, watched, progress=False, **options).history.to_frame()
    names = ["samples", "regret", "seconds", "optimal_share", "cumulative_regret"]
    return frame.reindex(columns=[*names, "excess"] if options["constraints"] else names)


@dataclass(frozen=True)
class _Watched:
    """A learner whose history also holds its cumulative regret."""

    learner: Learner
    mdp: MDP

    def start(self, task: Task) -> Run:
        costs = known_costs(self.mdp, "compare")
        dynamics = self.mdp.dynamics
        values = optimum(self.mdp).values
        with np.errstate(invalid="ignore"):  # in a dead end, every action is as bad
            gaps = np.fmax(dynamics.lookahead(costs, values) - dynamics.spread(values), 0.0)

        def details() -> dict[str, float]:
            visits = visits_of(task)
            if visits is None:
                return {"cumulative_regret": np.nan}
            taken = visits > 0
            return {"cumulative_regret": float(np.sum(visits[taken] * gaps[taken]))}

        run = self.learner.start(task)
        return _Parts(lambda: advance(run, task), run.policy, details)


@dataclass
class _Parts:
    step: Callable[[], bool | None]
    policy: Callable[[], Any]
    details: Callable[[], dict[str, float]]


def _value_frame(env: Any, learner: Learner, /, **options: Any) -> "pd.DataFrame":
    """One run's mean discounted return at each checkpoint, from fresh episodes."""
    learned = learn(env, learner, checkpoints=_TRIED_CHECKPOINTS, progress=False, **options)
    steps = max(int(_TRIAL_SHARE * options["samples"]), 1)
    values = [
        _mean_return(env, point.policy, steps, options["discount"], options["rng"])
        for point in learned.history
    ]
    return learned.history.to_frame().assign(value=values)[["samples", "value", "seconds"]]


def _mean_return(
    env: Any, policy: Policy, steps: int, discount: float | None, rng: np.random.Generator
) -> float:
    task = make_task(env, sys.maxsize, rng, discount=discount)
    returns: list[float] = []
    while len(returns) < _MOST_EPISODES and task.samples - task.remaining < steps:
        returns.append(_episode_return(task, policy))
    return float(np.mean(returns))


def _episode_return(task: Task, policy: Policy) -> float:
    state = task.reset()
    total = 0.0
    weight = 1.0
    for _ in range(_LONGEST_EPISODE):
        action = policy.sample(state, task.rng)
        offered = task.space.actions_in(state)
        state, reward, terminated, truncated = task.step(
            action if action in offered else offered[0]
        )
        total += weight * reward
        weight *= task.discount
        if terminated or truncated or weight < _NEGLIGIBLE_WEIGHT:
            break
    return total
