"""Several learners on equal budgets, against the exact answer."""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from lpmdp._base import drawing
from lpmdp._base.arrays import Floats, Ints, Rng, read_only
from lpmdp._base.display import figure, html_card
from lpmdp._base.errors import ModelError, as_count, collected_warnings, listing, warn
from lpmdp._base.parallel import entropy_of, run_jobs, spawned
from lpmdp._base.results import Result, along
from lpmdp.analysis.environments import Original, mean_return
from lpmdp.data.samplers import Sampler
from lpmdp.exact.evaluation import from_start, optimum
from lpmdp.exact.solve import solve
from lpmdp.gym.spaces import check_environment, is_environment
from lpmdp.inference.features import Features, as_features
from lpmdp.learners.driver import advance
from lpmdp.learners.learn import LEARNERS, as_learner, learn
from lpmdp.learners.protocol import Learner, Run, started
from lpmdp.learners.task import Task, visits_of
from lpmdp.model.constraint import Constraint, as_constraints
from lpmdp.model.mdp import MDP, check_model, known_costs, signed
from lpmdp.sa.diagnostics import fit_rate

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes

_AVERAGED = ("optimal_share", "seconds", "cumulative_regret", "excess")

# With no model, policies are tried in the environment.
_TRIED_CHECKPOINTS = 12
_TRIAL_SHARE = 0.1  # of the budget, which a trial spends before it begins no more episodes

# What differs between two messages of one kind: lists in brackets, quoted labels and numbers.
_PARTICULARS = re.compile(r"""\(.*\)|'[^']*'|"[^"]*"|-?\d[\d,.e+-]*""")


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
            samples, scores = _curves(runs, self._score)
            last = runs.groupby("repeat").tail(1)
            mean, low, high = (band[-1] for band in _bands(scores, self._score))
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

    def plot(self, ax: "Axes | None" = None, *, cumulative: bool = False) -> "Axes":
        """Mean regret against samples on log-log axes, with 95% bands.

        Parameters
        ----------
        cumulative : bool
            Draw the cumulative regret of the learners that act instead. The axes are then linear,
            so a curve flattens as its learner stops making mistakes.

        Returns
        -------
        matplotlib.axes.Axes

        Raises
        ------
        ModelError
            If `cumulative` is true and no learner has a cumulative regret.
        """
        score = "cumulative_regret" if cumulative else self._score
        frame = self.to_frame()
        if score not in frame or frame[score].isna().all():
            raise ModelError(
                "This comparison has no cumulative regret. That needs a model with no constraints, "
                "and a learner that acts, such as 'model-based' or 'q-learning'."
            )
        learners = frame.dropna(subset=score).groupby("learner", sort=False)
        curves = {name: _curves(runs, score) for name, runs in learners}
        ax = drawing.axes(ax, (7.2, 4.0))
        floor = -np.inf
        if score == "regret":
            floor = drawing.zero_floor(ax, [scores.mean(axis=1) for _, scores in curves.values()])
        else:
            ax.set(xscale="linear" if cumulative else "log")
            ax.grid(alpha=0.25)
        names = frame["learner"].unique().tolist()  # a learner has one colour in both pictures
        lines = []
        for name, (samples, scores) in curves.items():
            mean, low, high = (np.maximum(band, floor) for band in _bands(scores, score))
            colour = drawing.colour(names.index(name))
            lines += ax.plot(samples, mean, color=colour, marker=".", markersize=3)
            ax.fill_between(samples, low, high, color=colour, alpha=0.18, linewidth=0)
        ax.set(xlabel="samples", ylabel=f"{score.replace('_', ' ')} (mean and 95% interval)")
        drawing.side_legend(ax, lines, [*map(drawing.literal, curves)])
        return ax

    def _facts(self) -> dict[str, object]:
        facts: dict[str, object] = {"optimum": self.optimum}
        if self._score == "value":
            facts = {"optimum": "unknown"}
        if self.failures:
            facts["failed repeats"] = len(self.failures)
        return facts

    def __repr__(self) -> str:
        facts = ", ".join(f"{name} {_cell(fact, 6)}" for name, fact in self._facts().items())
        table = self.summary().to_string(float_format=partial(figure, digits=3), max_rows=20)
        return f"Comparison({facts})\n{table}"

    def _repr_html_(self) -> str:
        table = self.summary().reset_index()
        rows = ([_cell(entry, 3) for entry in row] for row in table.values)
        return html_card("Comparison", self._facts(), list(table), rows, len(table))


def _cell(entry: object, digits: int) -> object:
    return figure(entry, digits) if isinstance(entry, float) else entry


def _curves(runs: "pd.DataFrame", score: str) -> tuple[Ints, Floats]:
    """The score by samples and repeat. A repeat that stopped early keeps its last score."""
    table = runs.groupby(["samples", "repeat"])[score].last().unstack().ffill().dropna()
    return table.index.to_numpy(), table.to_numpy()


def _bands(scores: Floats, score: str) -> tuple[Floats, Floats, Floats]:
    """The mean over the repeats, and the ends of its 95% interval."""
    from scipy.special import stdtrit

    mean = scores.mean(axis=1)
    repeats = scores.shape[1]
    margin = np.full(len(mean), np.nan)
    if repeats > 1:
        with np.errstate(invalid="ignore"):  # a policy that never ends has infinite regret
            error = scores.std(axis=1, ddof=1) / np.sqrt(repeats)
        margin = stdtrit(repeats - 1, 0.975) * error
    least = -np.inf if score == "value" else 0.0
    return mean, np.maximum(mean - margin, least), mean + margin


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
    features: Features = None,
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
        As in `learn`. Each repeat gets its own copy of an environment, as it is now. In one that
        cannot be copied, the repeats take turns.
    repeats : int
    features : mapping or list of str
        As in `learn`. A learner that has no use for them runs without, and can be a baseline.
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
    if isinstance(mdp, MDP):
        original = Original(env)
        known = None if features is None else as_features(mdp, features)
        run = partial(_regret_frame, mdp, original, {**options, "features": known})
    else:
        original = Original(mdp)
        run = partial(_value_frame, original, {**options, "env": env, "features": features})
    jobs = [
        partial(_repeat, partial(run, learner), name, entropy, repeat)
        for name, learner in named.items()
        for repeat in range(repeats)
    ]
    outcomes = run_jobs(jobs, 1 if original.is_shared else n_jobs, progress)
    failures = tuple(one.result for one in outcomes if isinstance(one.result, Failure))
    _report_failures(failures, len(jobs))
    _report_warnings(outcomes)
    frame = pd.concat([one.result for one in outcomes if not isinstance(one.result, Failure)])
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


class _Outcome(NamedTuple):
    learner: str
    result: "pd.DataFrame | Failure"
    warnings: list[str]


def _repeat(
    run: "Callable[[np.random.Generator], pd.DataFrame]", name: str, entropy: list[int], repeat: int
) -> _Outcome:
    with collected_warnings() as said:
        try:
            frame = run(spawned(entropy, repeat))
        except Exception as error:
            return _Outcome(name, Failure(name, repeat, f"{type(error).__name__}: {error}"), said)
    frame.insert(0, "learner", name)
    frame.insert(1, "repeat", repeat)
    return _Outcome(name, frame, said)


def _report_failures(failures: tuple[Failure, ...], total: int) -> None:
    if not failures:
        return
    reasons: dict[str, str] = {}
    for learner, repeat, error in failures:
        reasons.setdefault(_PARTICULARS.sub("", error), f"{learner}, repeat {repeat}: {error}")
    examples = listing(reasons.values(), len(reasons), 3)
    message = f"{len(failures)} of {total} repeats failed. {examples}"
    if len(failures) == total:
        raise ModelError(message)
    warn(message)


def _report_warnings(outcomes: list[_Outcome]) -> None:
    """One warning of each kind, which says how many repeats gave it."""
    kinds: dict[str, dict[int, str]] = {}
    for number, outcome in enumerate(outcomes):
        for message in outcome.warnings:
            kinds.setdefault(_PARTICULARS.sub("", message), {}).setdefault(number, message)
    for said in kinds.values():
        learners = ", ".join(dict.fromkeys(outcomes[number].learner for number in said))
        first, *others = said.values()
        lead_in = "The first said" if others else "It said"
        warn(f"{len(said)} of {len(outcomes)} repeats warned ({learners}). {lead_in}: {first}")


def _regret_frame(
    mdp: MDP, env: Original, options: dict[str, Any], learner: Learner, rng: np.random.Generator
) -> "pd.DataFrame":
    """One run's regret at each checkpoint."""
    gaps = None if options["constraints"] else _gaps(mdp)
    watched = _Watched(learner, gaps) if gaps is not None or options["features"] else learner
    learned = learn(mdp, watched, env=env.copy(), rng=rng, progress=False, **options)
    names = ["samples", "regret", "seconds", "optimal_share", "cumulative_regret"]
    names += ["excess"] if options["constraints"] else []
    return learned.history.to_frame().reindex(columns=names)


def _value_frame(
    original: Original, options: dict[str, Any], learner: Learner, rng: np.random.Generator
) -> "pd.DataFrame":
    """One run's mean discounted return at each checkpoint, from fresh episodes."""
    env = original.copy()
    run = learn(env, learner, checkpoints=_TRIED_CHECKPOINTS, rng=rng, progress=False, **options)
    steps = max(int(_TRIAL_SHARE * options["samples"]), 1)
    values = [mean_return(env, one.policy, steps, options["discount"], rng) for one in run.history]
    return run.history.to_frame().assign(value=values)[["samples", "value", "seconds"]]


def _gaps(mdp: MDP) -> Floats:
    """How much worse each pair is than its state's best."""
    dynamics = mdp.dynamics
    values = optimum(mdp).values
    q_values = dynamics.lookahead(known_costs(mdp, "compare"), values)
    with np.errstate(invalid="ignore"):  # in a dead end, every action is as bad
        gaps: Floats = np.fmax(q_values - dynamics.spread(values), 0.0)
    return gaps


@dataclass(frozen=True)
class _Watched:
    """A learner whose history also holds its cumulative regret, and which may ignore features."""

    learner: Learner
    gaps: Floats | None

    def start(self, task: Task) -> Run:
        _ = task.features  # `learn` refuses a run in which nobody has read them
        gaps = self.gaps

        def details() -> dict[str, float]:
            visits = visits_of(task)
            if visits is None or gaps is None:
                return {"cumulative_regret": np.nan}
            taken = visits > 0
            return {"cumulative_regret": float(np.sum(visits[taken] * gaps[taken]))}

        run = started(self.learner, task)
        return _Parts(lambda: advance(run, task), run.policy, details)


@dataclass
class _Parts:
    step: Callable[[], bool | None]
    policy: Callable[[], Any]
    details: Callable[[], dict[str, float]]
