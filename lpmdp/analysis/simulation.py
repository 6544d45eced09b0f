"""Roll-outs of a policy, for the spread of what it costs."""

import math
from typing import TYPE_CHECKING, Annotated, Any

import numpy as np
from numpy.typing import NDArray

from lpmdp._base import drawing
from lpmdp._base.arrays import Bools, Floats, Ints, Rng, spans
from lpmdp._base.display import html_card, progress_bar
from lpmdp._base.errors import ModelError, as_count, as_generator, warn
from lpmdp._base.results import Result, Share, along
from lpmdp._base.tolerances import SIX_DIGITS
from lpmdp.data.experience import Experience
from lpmdp.data.simulator import Simulator
from lpmdp.model.mdp import MDP, check_model, known_costs
from lpmdp.model.policy import PolicyLike, as_policy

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
        drawing.side_legend(ax, lines, [f"mean: {self.mean:,.5g}", f"worst 5%: {bad:,.5g}"])
        total = "total" if self.discount == 1 else "discounted"
        ax.set(xlabel=f"{total} {sense} of an episode", ylabel="share of episodes")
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
        mean = f"mean {self.experience.sense} {self.mean:.6g} ± {self.standard_error:.2g}"
        return f"Simulation({self._episodes()}, {mean})"

    def _repr_html_(self) -> str:
        names = (self.experience.sense, *self.measure_names, "steps")
        columns = (self.returns, *self.measure_totals, self.lengths)
        rows = [
            (name, float(column.mean()), *np.quantile(column, [0, 0.05, 0.5, 0.95, 1]))
            for name, column in zip(names, columns, strict=True)
        ]
        facts = {f"mean {names[0]}": self.mean, "standard error": f"{self.standard_error:.2g}"}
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
    policy: PolicyLike,
    *,
    episodes: int = 1000,
    steps: int | None = None,
    rng: Rng = None,
    progress: bool | None = None,
) -> Simulation:
    """Follow a policy from `mdp.start` many times, to see how its returns spread.

    A step's cost and next state are drawn together, with the model's own noise if it has any. The
    mean return estimates `evaluate(mdp, policy, horizon=steps) @ mdp.start`. For plain totals, such
    as a year's cost, simulate `mdp.replace(discount=1)`.

    Parameters
    ----------
    mdp : MDP
    policy : Policy, mapping, function or sequence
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
    probabilities = as_policy(mdp, policy).probabilities
    episodes = as_count("episodes", episodes)
    limit = _usual_limit(mdp.discount, episodes) if steps is None else as_count("steps", steps)
    can_end = mdp.dynamics.can_end
    if episodes * (1 if can_end else limit) > MOST_STEPS:
        raise _too_long(episodes, limit)

    simulator = Simulator(mdp, as_generator(rng), time_limit=min(limit, MOST_STEPS + 1))
    with progress_bar(episodes, "episodes", progress) as bar:
        experience = _walk_episodes(mdp, simulator, probabilities, episodes, limit, bar)

    last_steps = np.flatnonzero(experience.terminated | experience.truncated)
    lengths = np.diff(last_steps, prepend=-1)
    weights = _discounts(mdp.discount, lengths)
    first_steps = last_steps - lengths + 1
    measure_totals = np.empty((len(mdp.measures), episodes))
    for row, amounts in enumerate(mdp.measures.values()):
        measure_totals[row] = np.add.reduceat(weights * amounts[experience.pairs], first_steps)
    simulation = Simulation(
        returns=np.add.reduceat(weights * experience.values, first_steps),
        lengths=lengths,
        truncated=experience.truncated[last_steps],
        discount=mdp.discount,
        measure_names=tuple(mdp.measures),
        measure_totals=measure_totals,
        experience=experience,
    )
    cut = np.count_nonzero(simulation.truncated)
    rest_counts = mdp.discount**limit > SIX_DIGITS
    if cut and rest_counts and (can_end or steps is None):
        warn(
            f"{cut:,} of {episodes:,} episodes were cut short at {limit:,} steps, so their returns "
            f"leave out what would have followed. Set steps= higher to include more."
        )
    return simulation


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


def _walk_episodes(
    mdp: MDP, simulator: Simulator, probabilities: Floats, episodes: int, limit: int, bar: Any
) -> Experience:
    """Walk on until enough episodes have finished, and drop the steps that come after them."""
    names = ("pairs", "values", "next_states", "terminated", "truncated")
    columns: dict[str, list[NDArray[Any]]] = {name: [] for name in names}
    finished = 0
    walked = 0
    while finished < episodes:
        if walked >= MOST_STEPS:
            raise _too_long(episodes, limit)
        # Each walk doubles the steps so far, so that a short simulation wastes few.
        length = min(max(walked, episodes), _LONGEST_WALK)
        batch = simulator.walk(probabilities, length)
        last_steps = np.flatnonzero(batch.terminated | batch.truncated)[: episodes - finished]
        finished += len(last_steps)
        walked += length
        kept = slice(last_steps[-1] + 1 if finished == episodes else length)
        columns["pairs"].append(batch.pairs[kept].astype(np.int32))
        columns["values"].append(batch.values[kept])
        columns["next_states"].append(batch.next_states[kept].astype(np.int32))
        columns["terminated"].append(batch.terminated[kept])
        columns["truncated"].append(batch.truncated[kept])
        bar.update(len(last_steps))
    joined = {name: np.concatenate(columns.pop(name)) for name in names}
    return Experience(space=mdp.space, sense=mdp.sense, **joined)


def _discounts(discount: float, lengths: Ints) -> Floats:
    """βᵗ for each step, where t counts from the start of its episode."""
    ages = spans(np.zeros_like(lengths), lengths)
    powers: Floats = discount ** np.arange(lengths.max(), dtype=float)
    return powers[ages]
