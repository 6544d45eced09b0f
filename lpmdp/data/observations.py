"""What has been seen of each pair's cost."""

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from lpmdp._base.arrays import Floats, Ints, first, read_only
from lpmdp._base.display import html_card
from lpmdp._base.errors import ModelError, Option, as_finite, as_floats, warn
from lpmdp.model.mdp import MDP, check_model, signed
from lpmdp.model.space import Space

if TYPE_CHECKING:
    import pandas as pd

# Learners square the values and add the squares up, and floats reach only 1e±308.
LARGEST_VALUE = 1e120
_FEW = 16  # a batch with fewer than one sample for this many pairs touches only its own pairs
_PERIODS = 256


class Tally(NamedTuple):
    """Per-pair statistics, in costs. An unseen pair has mean 0."""

    count: Ints  # type: ignore[assignment]
    mean: Floats
    squares: Floats  # Σ (cost - mean)²
    lowest: Floats
    highest: Floats


class Dated(NamedTuple):
    """Samples whose dates are known, in costs: an entry for each pair and period that has any."""

    pairs: Ints
    count: Ints  # type: ignore[assignment]
    time: Floats  # their mean date
    mean: Floats
    squares: Floats  # Σ (cost - mean)²


class Observations:
    """The count, mean and variance of what was observed for each of `mdp.pairs`.

    This is the one mutable object in lpmdp. `learn(..., observations=...)` adds each batch to it as
    the batch finishes, so nothing is lost to an error or Ctrl-C. Its size does not grow with the
    number of samples. If they have dates, it also tallies each of up to 256 periods.

    Parameters
    ----------
    mdp : MDP

    Examples
    --------
    >>> seen = lpmdp.Observations(lpmdp.envs.ring())
    >>> seen.add([1, 1], ["clockwise", "clockwise"], [0.5, 1.5])
    >>> seen.count, seen.mean[:2], seen.variance[:2]
    (array([0, 2, 0, 0, 0, 0]), array([nan,  1.]), array([nan, 0.5]))
    """

    def __init__(self, mdp: MDP):
        check_model(mdp)
        self.mdp = mdp.without_costs()
        self.dated: Dated | None = None
        size = mdp.space.n_pairs
        self.tally = Tally(
            count=np.zeros(size, dtype=np.int64),
            mean=np.zeros(size),
            squares=np.zeros(size),
            lowest=np.full(size, np.inf),
            highest=np.full(size, -np.inf),
        )

    def add(
        self, states: Iterable[Any], actions: Iterable[Any], values: ArrayLike, *, dates: Any = None
    ) -> None:
        """Record one value for each state and action, in the model's sign.

        `dates` says when, as datetimes or as numbers such as weeks: one for each value, or one for
        all. `fit` and `certify` then check that the values have no trend.

        Raises
        ------
        ModelError
            If a label is unknown or a value is no finite number. Nothing is then recorded.
        """
        numbers = as_values("values", values)
        if numbers.ndim == 0:
            states = [states]
            actions = [actions]
            numbers = numbers[None]
        pairs = _labelled_pairs(self.mdp.space, states, actions)
        costs = checked_costs(self.mdp, pairs, numbers, "values")
        record_given(self, pairs, costs, None if dates is None else as_times(dates, len(pairs)))

    @property
    def count(self) -> Ints:
        """How often each pair was observed."""
        return read_only(self.tally.count.copy())

    @property
    def mean(self) -> Floats:
        """Each pair's sample mean; NaN if it was never seen."""
        return np.where(self.tally.count > 0, signed(self.mdp, self.tally.mean), np.nan)

    @property
    def variance(self) -> Floats:
        """Each pair's unbiased sample variance; NaN with fewer than two samples."""
        count = self.tally.count
        return np.where(count > 1, self.tally.squares / np.maximum(count - 1, 1), np.nan)

    @property
    def unseen(self) -> tuple[tuple[Any, Any], ...]:
        """The (state, action) pairs never observed. A terminal state's need no observing."""
        return tuple(map(self.mdp.space.pair_labels, unseen_pairs(self)))

    def to_frame(self) -> "pd.DataFrame":
        """Columns state, action, count, mean and variance."""
        frame = self.mdp.space.to_frame()
        return frame.assign(count=self.tally.count.copy(), mean=self.mean, variance=self.variance)

    def __repr__(self) -> str:
        count = self.tally.count
        unseen = len(unseen_pairs(self))
        return f"Observations({count.sum():,} samples, {unseen:,} of {len(count):,} pairs unseen)"

    def _repr_html_(self) -> str:
        space = self.mdp.space
        count = self.count
        mean = self.mean
        variance = self.variance

        def row(pair: int) -> tuple[object, ...]:
            return (*space.pair_labels(pair), count[pair], mean[pair], variance[pair])

        facts = {"samples": f"{count.sum():,}", "pairs unseen": len(unseen_pairs(self))}
        header = ("state", "action", "count", "mean", "variance")
        return html_card("Observations", facts, header, map(row, range(len(count))), len(count))


def observations_from(mdp: MDP, tally: Tally, dated: Dated | None = None) -> Observations:
    """Observations that hold a copy of this tally. Unchecked."""
    observations = Observations(mdp)
    _write(observations.tally, slice(None), tally)
    observations.dated = dated
    return observations


def unseen_pairs(observations: Observations) -> Ints:
    live = observations.mdp.dynamics.live_pairs
    return np.extract(observations.tally.count[live] == 0, live)


def mean_costs(observations: Observations, unseen: float | None = None) -> Floats:
    """A fresh array of estimates. Unseen pairs get `unseen`, or else the mean of all samples."""
    count = observations.tally.count
    mean = observations.tally.mean
    if count.all():
        costs = mean.copy()
    else:
        if unseen is None:
            unseen = float(np.sum(count * mean) / max(count.sum(), 1))
        costs = np.where(count > 0, mean, unseen)
    return observations.mdp.dynamics.with_terminal_costs(costs)


def record_given(
    observations: Observations, pairs: Ints, costs: Floats, times: Floats | None = None
) -> None:
    """Record a user's own samples, unless the model would lose some.

    `times` are in any one unit, and NaN where they are not known.
    """
    mdp = observations.mdp
    dynamics = mdp.dynamics
    states = dynamics.pair_states[pairs]
    overruled = dynamics.overrules(pairs, costs)
    lost = np.unique(pairs[overruled & dynamics.over[states]])
    if len(lost):
        raise ModelError(
            f"A terminal state is worth 0, so the {mdp.sense}s given for "
            f"{mdp.space.name_pairs(lost, 3)} would be lost. Put them on the actions that lead "
            f"there, give the state its value with ",
            Option("terminal"),
            ", or leave those rows out.",
        )
    if overruled.any():
        warn(
            f"A terminal state is worth what the model says, so the {mdp.sense}s given for "
            f"{mdp.space.name_pairs(np.unique(pairs[overruled]), 3)} play no part."
        )
    record(observations, pairs, costs)
    if times is None:
        return
    known = np.isfinite(times) & ~dynamics.terminal[states]
    if known.any():
        rows = slice(None) if known.all() else known
        observations.dated = by_period(pairs[rows], times[rows], costs[rows], observations.dated)


def by_period(pairs: Ints, times: Floats, costs: Floats, earlier: Dated | None = None) -> Dated:
    """Tally samples, and any earlier tallies, in equal periods from the first date to the last."""
    import pandas as pd

    ones = np.broadcast_to(1, len(pairs))
    rows = Dated(pairs, ones, times, costs, np.broadcast_to(0.0, len(pairs)))
    if earlier is not None:
        rows = Dated._make(map(np.concatenate, zip(earlier, rows, strict=True)))
    length = (np.ptp(rows.time) or 1.0) / (_PERIODS - 1)
    keys = ((rows.time - rows.time.min()) / length).round().astype(np.int64)
    entry, keys = pd.factorize(keys + np.int64(_PERIODS) * rows.pairs)
    count = np.bincount(entry, rows.count)
    time = np.bincount(entry, rows.count * rows.time) / count
    mean = np.bincount(entry, rows.count * rows.mean) / count
    squares = np.bincount(entry, rows.squares + rows.count * (rows.mean - mean[entry]) ** 2)
    return Dated(keys // _PERIODS, count.astype(np.int64), time, mean, squares.astype(float))


def record(observations: Observations, pairs: Ints, costs: Floats) -> None:
    """Add checked costs, in a time that does not depend on the size of the model."""
    tally = observations.tally
    if _FEW * len(pairs) >= len(tally.count):
        _write(tally, slice(None), _merged(tally, pairs, costs))
        return
    touched, places = np.unique(pairs, return_inverse=True)
    before = Tally._make(column[touched] for column in tally)
    _write(tally, touched, _merged(before, places, costs))


def record_one(observations: Observations, pair: int, cost: float) -> None:
    """Add one checked cost, by Welford's update."""
    tally = observations.tally
    count = tally.count.item(pair) + 1
    deviation = cost - tally.mean.item(pair)
    mean = tally.mean.item(pair) + deviation / count
    squares = tally.squares.item(pair) + deviation * (cost - mean)
    lowest = min(tally.lowest.item(pair), cost)
    highest = max(tally.highest.item(pair), cost)
    _write(tally, pair, (count, mean, squares, lowest, highest))


def _merged(old: Tally, pairs: Ints, costs: Floats) -> Tally:
    size = len(old.count)
    # Deviations from a value near each pair's mean keep their digits whatever the offset.
    centre = old.mean.copy()
    if not old.count.all():
        new = old.count[pairs] == 0
        centre[pairs[new]] = costs[new]
    deviation = costs - centre[pairs]
    count = old.count + np.bincount(pairs, minlength=size)
    total = np.bincount(pairs, deviation, size)
    shift = total / np.maximum(count, 1)
    squares = old.squares + np.bincount(pairs, deviation * deviation, size) - total * shift
    lowest = old.lowest.copy()
    highest = old.highest.copy()
    np.minimum.at(lowest, pairs, costs)
    np.maximum.at(highest, pairs, costs)
    return Tally(count, centre + shift, np.maximum(squares, 0.0), lowest, highest)


def _write(tally: Tally, places: Any, new: tuple[Any, ...]) -> None:
    try:
        for column, entries in zip(tally, new, strict=True):
            column[places] = entries
    except KeyboardInterrupt:
        _write(tally, places, new)  # Ctrl-C must not leave counts without their means
        raise


def _labelled_pairs(space: Space, states: Iterable[Any], actions: Iterable[Any]) -> Ints:
    state = space.state_labels.positions(states)
    action = space.action_labels.positions(actions)
    if len(state) != len(action):
        raise ModelError(f"There are {len(state)} states and {len(action)} actions; give as many.")
    return space.require_pairs(state, action)


def as_values(source: str, values: Any) -> Floats:
    """As `as_floats`, with NaN for the masked entries of a list too."""
    if isinstance(values, list | tuple):
        values = [np.nan if value is np.ma.masked else value for value in values]
    return as_floats(source, values)


def as_times(dates: Any, size: int) -> Floats:
    """Numbers as they are, and datetimes as days since 1970. NaN stands for a missing one."""
    import pandas as pd

    given = pd.Series(dates if np.ndim(dates) else [dates] * size).infer_objects()
    if pd.api.types.infer_dtype(given) in ("date", "datetime", "datetime64"):
        given = (pd.to_datetime(given, utc=True) - pd.Timestamp(0, tz="UTC")) / pd.Timedelta(days=1)
    if len(given) != size or (size and given.dtype.kind not in "iuf"):
        raise ModelError(
            f"dates must be datetimes or numbers: one for each of the {size:,} values, or one for "
            f"all. Turn text into datetimes with pandas.to_datetime."
        )
    return np.asarray(given.to_numpy(float, na_value=np.nan))


def checked_costs(mdp: MDP, pairs: Ints, values: object, source: str) -> Floats:
    """One finite value a pair, turned into costs."""
    numbers = as_values(source, values)
    if numbers.shape != pairs.shape:
        raise ModelError(
            f"{source} has shape {numbers.shape} for {len(pairs)} pairs; give one {mdp.sense} for "
            f"each. Wrap a sampler that handles one pair at a time in lpmdp.per_sample."
        )
    bad = first(~np.isfinite(numbers))
    if bad is not None:
        raise ModelError(
            f"{source} has {numbers[bad]} for {mdp.space.name_pairs([int(pairs[bad])])}; "
            f"give a finite {mdp.sense}."
        )
    if np.abs(numbers).max(initial=0.0) > LARGEST_VALUE:
        raise out_of_range(float(np.abs(numbers).max()))
    return signed(mdp, numbers)


def out_of_range(size: float) -> ModelError:
    return ModelError(
        f"The largest sampled value has size {size:.3g}. It must be in the range "
        f"{1 / LARGEST_VALUE:g} to {LARGEST_VALUE:g}, so that squares fit in a float. "
        f"Use other units."
    )


def check_observations(mdp: MDP, observations: object) -> None:
    check_model(mdp)
    if not isinstance(observations, Observations):
        raise ModelError(
            f"Expected Observations, not {type(observations).__name__}. Use learned.observations, "
            f"or read_observations for a table."
        )
    if mdp.space != observations.mdp.space or mdp.sense != observations.mdp.sense:
        raise ModelError(
            "These observations belong to a model with other pairs or the other sense. "
            "Collect or read them for this model."
        )


def as_range(value_range: object) -> tuple[float, float]:
    if isinstance(value_range, Mapping):
        raise ModelError(
            "value_range is one (lowest, highest) for all pairs; noise_sd can differ by pair."
        )
    low, high = as_finite("value_range", value_range, (2,)).tolist()
    if not low < high:
        raise ModelError(f"value_range is {value_range}; give (lowest, highest).")
    return low, high
