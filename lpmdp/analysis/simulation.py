"""Roll-outs of a policy, for the spread of what it costs."""

import math
from collections import defaultdict
from typing import TYPE_CHECKING, Annotated, Any

import numpy as np
from numpy.typing import NDArray

from lpmdp._base import drawing
from lpmdp._base.arrays import Bools, Floats, Ints, Rng, spans
from lpmdp._base.display import figure, html_card, progress_bar
from lpmdp._base.errors import ModelError, as_count, as_generator, warn
from lpmdp._base.results import Result, Share, along
from lpmdp._base.tolerances import SIX_DIGITS
from lpmdp.data.experience import Experience
from lpmdp.data.simulator import Simulator
from lpmdp.exact.horizon import Plan, PlanLike, as_plan
from lpmdp.model.mdp import MDP, check_model, known_costs, outcomes_of, signed
from lpmdp.model.outcomes import ENDS, Outcomes
from lpmdp.model.policy import Policy

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes

MOST_STEPS = 100_000_000  # each is kept, in 18 bytes
_USUAL_STEPS = 20_000_000  # shared among the episodes when no length is given
_SHORTEST_CUT = 1000
_LONGEST_WALK = 2**16  # steps between looks at the progress; their random numbers fit in the cache
_MOST_BARS = 40


class Simulation(Result, kind="simulation"):
    """The answer of `simulate`, with an entry for each episode. `len` counts the episodes.

    Attributes
    ----------
    returns : ndarray
        Each episode's discounted total of costs or rewards.
    lengths : ndarray
        Its number of steps.
    truncated : ndarray
        Whether it was cut short before it ended.
    discount : float
    measure_names : tuple of str
    measure_totals : ndarray
        A row for each of the model's measures, with each episode's discounted total.
    experience : Experience
        Every step, as `estimate` and `improve` take them.
    """

    returns: Annotated[Floats, along("episodes")]
    lengths: Annotated[Ints, along("episodes")]
    truncated: Annotated[Bools, along("episodes")]
    discount: Share
    measure_names: Annotated[tuple[str, ...], along("measures")]
    measure_totals: Annotated[Floats, along("measures", "episodes")]
    experience: Experience

    def __len__(self) -> int:
        return len(self.returns)

    @property
    def mean(self) -> float:
        """The mean of the returns, which estimates the policy's value from `mdp.start`."""
        return float(self.returns.mean())

    @property
    def standard_error(self) -> float:
        """The standard error of `mean`. It is infinite for a single episode."""
        if len(self) < 2:
            return math.inf
        return float(self.returns.std(ddof=1)) / math.sqrt(len(self))

    def to_frame(self) -> "pd.DataFrame":
        """A row for each episode: its cost or reward, each measure, `steps` and `truncated`."""
        import pandas as pd

        columns: dict[str, Any] = {self.experience.sense: self.returns}
        for name, totals in zip(self.measure_names, self.measure_totals, strict=True):
            columns[f"total_{name}" if name in ("steps", "truncated") else name] = totals
        columns["steps"] = self.lengths
        columns["truncated"] = self.truncated
        return pd.DataFrame(columns).rename_axis("episode")

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw the histogram of the returns on `ax`, or on a new figure, and return the axes.

        Lines mark the mean, and the return that only one episode in twenty is worse than.
        """
        ax = drawing.axes(ax, (7.6, 4.0))
        sense = self.experience.sense
        weights = np.full(len(self), 1 / len(self))
        edges = _bins(self.returns).tolist()
        ax.hist(self.returns, edges, weights=weights, color=drawing.colour(5))
        bad = float(np.quantile(self.returns, 0.95 if sense == "cost" else 0.05))
        lines = [
            ax.axvline(self.mean, color="black"),
            ax.axvline(bad, color=drawing.colour(1), linestyle="--"),
        ]
        drawing.side_legend(
            ax, lines, [f"mean: {figure(self.mean, 5)}", f"worst 5%: {figure(bad, 5)}"]
        )
        total = "total" if self.discount == 1 else "discounted"
        ax.set(xlabel=f"{total} {sense} of an episode", ylabel="share of episodes")
        ax.xaxis.set_major_formatter(lambda value, _: figure(value))
        ax.locator_params(axis="x", nbins=5)
        ax.set_title(self._episodes(), fontsize="medium")
        return ax

    def _episodes(self) -> str:
        cut = np.count_nonzero(self.truncated)
        if not cut:
            return f"{len(self):,} episodes"
        length = self.lengths[self.truncated].max()
        how_many = "all" if cut == len(self) else f"{cut:,}"
        return f"{len(self):,} episodes, {how_many} cut short at {length:,} steps"

    def __repr__(self) -> str:
        mean = (
            f"mean {self.experience.sense} {figure(self.mean)} ± {figure(self.standard_error, 2)}"
        )
        return f"Simulation({self._episodes()}, {mean})"

    def _repr_html_(self) -> str:
        names = (self.experience.sense, *self.measure_names, "steps")
        columns = (self.returns, *self.measure_totals, self.lengths)
        rows = [
            (name, float(column.mean()), *np.quantile(column, [0, 0.05, 0.5, 0.95, 1]))
            for name, column in zip(names, columns, strict=True)
        ]
        facts = {f"mean {names[0]}": self.mean, "standard error": figure(self.standard_error, 2)}
        header = ("", "mean", "least", "5%", "median", "95%", "most")
        return html_card("Simulation", facts, header, rows, len(rows), self._episodes())


def _bins(returns: Floats) -> Floats:
    """The histogram's edges. Returns often come in even steps, and each bar covers as many."""
    levels = np.unique(returns)
    gaps = np.diff(levels)
    gaps = gaps[gaps > SIX_DIGITS * np.abs(levels).max()]
    if not len(gaps):
        half = abs(levels[0]) / 10 or 0.5
        return np.linspace(levels[0] - half, levels[0] + half, _MOST_BARS)
    step = gaps.min()
    span = levels[-1] - levels[0] + step
    bars = min(_MOST_BARS, math.isqrt(len(returns)) + 1)
    width = step * math.ceil(span / step / bars)
    edges: Floats = levels[0] - step / 2 + width * np.arange(math.ceil(span / width) + 1)
    return edges


def simulate(
    mdp: MDP,
    policy: PlanLike,
    *,
    episodes: int = 1000,
    steps: int | None = None,
    rng: Rng = None,
    progress: bool | None = None,
) -> Simulation:
    """Follow a policy from `mdp.start` many times, to see how its returns spread.

    A step's cost, measures and next state are drawn together, with any noise of the model's. The
    mean return estimates `evaluate(mdp, policy, horizon=steps) @ mdp.start`. For plain totals, such
    as a year's cost, simulate `mdp.replace(discount=1)`.

    Parameters
    ----------
    mdp : MDP
    policy : Policy, mapping, function or sequence
        Or one that changes by period: a list of policies, or a `HorizonSolution`, whose
        `terminal_values` are added to the returns. Its periods are then the default `steps`.
    episodes : int
    steps : int, optional
        Cut each episode short after this many steps. By default that happens when the discount has
        shrunk to a millionth, or at the episode's share of 20 million steps if that comes first.
    rng : int or Generator, optional
    progress : bool, optional
        Whether to show a bar. By default a slow run shows one in a terminal or a notebook.

    Returns
    -------
    Simulation

    Raises
    ------
    ModelError
        If the costs are unknown, or the run needs more than 100 million steps in all.

    Warns
    -----
    UserWarning
        If episodes were cut short while the rest still counted, unless the model never ends and
        `steps` was given, which is then simply the horizon.

    Examples
    --------
    >>> machine = lpmdp.envs.maintenance(discount=1)
    >>> repair_early = lambda state: "run" if state == 1 else "repair"
    >>> years = lpmdp.simulate(machine, repair_early, steps=52, rng=0)
    >>> years
    Simulation(1,000 episodes, all cut short at 52 steps, mean cost 3... ± 0.4...)
    """
    check_model(mdp)
    known_costs(mdp, "simulate")
    episodes = as_count("episodes", episodes)
    steps = None if steps is None else as_count("steps", steps)
    plan = as_plan(mdp, policy, steps)
    limit = plan.horizon or _usual_limit(mdp.discount, episodes)
    can_end = mdp.dynamics.can_end
    if episodes * (1 if can_end else limit) > MOST_STEPS:
        raise _too_long(episodes, limit)

    outcomes = outcomes_of(mdp)
    by_outcome = {name: outcomes.by_name[name] for name in mdp.measures if name in outcomes.names}
    record = _Record(bool(by_outcome), episodes, limit)
    is_plan = len(plan.policies) > 1 or plan.horizon != steps or plan.terminal_values is not None
    with progress_bar(episodes, "episodes", progress) as bar:
        if is_plan:
            steps_taken = _walk_abreast(mdp, plan, outcomes, as_generator(rng), record, bar)
        else:
            steps_taken = _walk_in_turn(mdp, plan.at(0), as_generator(rng), record, bar)
    drawn = steps_taken.pop("outcomes", None)
    experience = Experience(space=mdp.space, sense=mdp.sense, **steps_taken)

    last_steps = np.flatnonzero(experience.terminated | experience.truncated)
    lengths = np.diff(last_steps, prepend=-1)
    weights = _discounts(mdp.discount, lengths)
    first_steps = last_steps - lengths + 1
    measure_totals = np.empty((len(mdp.measures), episodes))
    for row, (name, means) in enumerate(mdp.measures.items()):
        amounts = by_outcome[name][drawn] if name in by_outcome else means[experience.pairs]
        measure_totals[row] = np.add.reduceat(weights * amounts, first_steps)
    returns = np.add.reduceat(weights * experience.values, first_steps)
    if plan.terminal_values is not None:
        left = mdp.pair_states[experience.pairs[last_steps]]
        final = np.where(mdp.dynamics.over[left], left, experience.next_states[last_steps])
        worth = np.append(plan.terminal_values, 0.0)  # the last entry serves ENDS
        returns += mdp.discount**limit * worth[final]
    truncated = experience.truncated[last_steps]
    rest_counts = mdp.discount**limit > SIX_DIGITS and not is_plan
    if truncated.any() and rest_counts and (can_end or steps is None):
        warn(
            f"{np.count_nonzero(truncated):,} of {episodes:,} episodes were cut short at {limit:,} "
            f"steps, so their returns leave out what would have followed. Set steps= higher to "
            f"include more."
        )
    return Simulation(
        returns=returns,
        lengths=lengths,
        truncated=truncated,
        discount=mdp.discount,
        measure_names=tuple(mdp.measures),
        measure_totals=measure_totals,
        experience=experience,
    )


def _usual_limit(discount: float, episodes: int) -> int:
    share = max(_USUAL_STEPS // episodes, _SHORTEST_CUT)
    if discount == 1:
        return share
    if discount == 0:
        return 1
    return min(share, math.floor(math.log(SIX_DIGITS) / math.log(discount)) + 1)


def _too_long(episodes: int, limit: int) -> ModelError:
    return ModelError(
        f"{episodes:,} episodes of up to {limit:,} steps pass the limit of {MOST_STEPS:,} steps in "
        f"one simulation, which keeps them all. Lower episodes= or steps=."
    )


class _Record:
    """The steps of `episodes` episodes of up to `limit` steps, by `Experience`'s columns."""

    def __init__(self, keeps_outcomes: bool, episodes: int, limit: int):
        self.episodes = episodes
        self.limit = limit
        self.steps = 0
        self._keeps_outcomes = keeps_outcomes
        self._columns: dict[str, list[NDArray[Any]]] = defaultdict(list)

    def add(self, **columns: NDArray[Any]) -> None:
        self.steps += len(columns["pairs"])
        if self.steps > MOST_STEPS:
            raise _too_long(self.episodes, self.limit)
        for name, column in columns.items():
            if name != "outcomes" or self._keeps_outcomes:
                kind = np.int32 if column.dtype.kind == "i" else column.dtype
                self._columns[name].append(column.astype(kind, copy=False))

    def joined(self) -> dict[str, Any]:
        return {name: np.concatenate(self._columns.pop(name)) for name in [*self._columns]}


def _walk_in_turn(
    mdp: MDP, policy: Policy, rng: np.random.Generator, record: _Record, bar: Any
) -> dict[str, Any]:
    """Walk on until enough episodes have finished, and drop the steps that come after them."""
    simulator = Simulator(mdp, rng, time_limit=min(record.limit, MOST_STEPS + 1))
    probabilities = policy.probabilities
    left = record.episodes
    while left:
        # Each walk doubles the steps so far, so that a short simulation wastes few.
        length = min(max(record.steps, record.episodes), _LONGEST_WALK)
        batch = simulator.walk(probabilities, length)
        last_steps = np.flatnonzero(batch.terminated | batch.truncated)[:left]
        left -= len(last_steps)
        kept = slice(length if left else last_steps[-1] + 1)
        names = ("pairs", "values", "next_states", "terminated", "truncated")
        columns = {name: getattr(batch, name)[kept] for name in names}
        record.add(outcomes=simulator.walked[kept], **columns)
        bar.update(len(last_steps))
    return record.joined()


def _walk_abreast(
    mdp: MDP, plan: Plan, outcomes: Outcomes, rng: np.random.Generator, record: _Record, bar: Any
) -> dict[str, Any]:
    """Take all the episodes through each period together, since they share its policy."""
    dynamics = mdp.dynamics
    episodes = np.arange(record.episodes)
    states: Ints = rng.choice(dynamics.n_states, record.episodes, p=mdp.start)
    # One who arrives in a terminal state in the last period takes one more step, to pay its value.
    for period in range(record.limit + 1):
        pairs = _chosen(plan.at(min(period, record.limit - 1)), states, rng)
        drawn = outcomes.draw(pairs, rng)
        costs = outcomes.cost[drawn]
        costs = np.where(dynamics.terminal[states], costs, mdp.law.with_noise(costs, rng))
        states = outcomes.next_state[drawn]
        ends = (states == ENDS) | dynamics.over[states]
        cut = (period + 1 == record.limit) & ~ends & ~dynamics.terminal[states]
        steps = {"pairs": pairs, "values": signed(mdp, costs), "next_states": states}
        record.add(episodes=episodes, outcomes=drawn, terminated=ends, truncated=cut, **steps)
        goes_on = ~(ends | cut)
        bar.update(np.count_nonzero(~goes_on))
        episodes, states = episodes[goes_on], states[goes_on]
        if not len(episodes):
            break
    columns = record.joined()
    order = np.argsort(columns.pop("episodes"), kind="stable")
    return {name: columns.pop(name)[order] for name in [*columns]}


def _chosen(policy: Policy, states: Ints, rng: np.random.Generator) -> Ints:
    if policy.mixed is None:
        return policy.choice[states]
    space = policy.space
    return Outcomes(space.first_pair, policy.mixed, space.pair_states).draw(states, rng)


def _discounts(discount: float, lengths: Ints) -> Floats:
    """βᵗ for each step, where t counts from the start of its episode."""
    ages = spans(np.zeros_like(lengths), lengths)
    powers: Floats = discount ** np.arange(lengths.max(), dtype=float)
    return powers[ages]
