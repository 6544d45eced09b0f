"""What the methods return: the paths of runs, and the figures worked out from them."""

import math
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple

import numpy as np

from lpmdp._base import results
from lpmdp._base.arrays import Bools, Floats, Ints
from lpmdp._base.display import html_card
from lpmdp._base.results import Share, along

if TYPE_CHECKING:
    import pandas as pd

LARGEST_COUNT = 1e300  # a count of iterations beyond this is reported as inf


class Result(results.Result, kind="sa result"):
    """The end and the path of one run or many.

    Attributes
    ----------
    x : ndarray
        The last iterate, in the shape of the start. NaN for a run that diverged.
    times : ndarray
        The numbers of steps after which the iterate was recorded.
    path : ndarray
        `path[i]` is the iterate after `times[i]` steps.
    diverged : ndarray of bool
        One flag a run. Only the unprojected recursions can diverge.
    projections : ndarray of int
        `projections[i]` counts, for each run, the first `times[i]` steps whose projection moved
        the point. If the optimum is inside the set, the count stops growing (Proposition 3 of
        Law, Walton and Yang).

    Examples
    --------
    >>> result = sa.psgd(lambda x, rng: [1.0], [2.0], over=sa.Box(0), step=1, iterations=3)
    >>> result.to_frame()
       time  run   x0  projections
    0     0    0  2.0            0
    1     1    0  1.0            0
    2     2    0  0.0            0
    3     3    0  0.0            1
    """

    x: Floats
    times: Annotated[Ints, along(None)]
    path: Floats
    diverged: Bools
    projections: Ints

    def to_frame(self) -> "pd.DataFrame":
        """The path as a table: a row for each recorded time and run, and a column a coordinate."""
        runs = self.diverged.size
        columns: dict[str, Any] = {
            "time": np.repeat(self.times, runs),
            "run": np.tile(np.arange(runs), len(self.times)),
        }
        for name, path in self._paths().items():
            for coordinate in range(path.shape[-1]):
                columns[f"{name}{coordinate}"] = path[..., coordinate].ravel()
        columns["projections"] = self.projections.ravel()
        return _frame(columns)

    def _paths(self) -> dict[str, Floats]:
        return {"x": self.path}

    def __repr__(self) -> str:
        return (
            f"{type(self).__name__}(x of shape {self.x.shape}, {self.times[-1]:,} steps, "
            f"{len(self.times)} recorded, {self.diverged.sum()} diverged)"
        )

    def _repr_html_(self) -> str:
        facts = {
            "runs": self.diverged.size,
            "steps": f"{self.times[-1]:,}",
            "recorded": len(self.times),
            "diverged": self.diverged.sum(),
        }
        paths = self._paths()
        header = ["run", *(f"last {name}" for name in paths)]
        ends = zip(*(np.atleast_2d(path[-1]) for path in paths.values()), strict=True)
        rows = ([number, *end] for number, end in enumerate(ends))
        return html_card(type(self).__name__, facts, header, rows, self.diverged.size)


class TwoTimescaleResult(Result, kind="sa two-timescale result"):
    """The result of `two_timescale`: a `Result` for the slow iterate, with the fast one beside it.

    Attributes
    ----------
    w : ndarray
        The last fast iterate.
    w_path : ndarray
        `w_path[i]` is the fast iterate after `times[i]` steps.

    Examples
    --------
    >>> result = sa.two_timescale(
    ...     lambda x, w, y, rng: -x, lambda x, w, y, rng: x - w, [1.0], [0.0],
    ...     kernel=lambda x, w, y, rng: y, y0=None,
    ...     slow_step=sa.PowerSteps(0.1), fast_step=sa.PowerSteps(0.5, gamma=0.6), iterations=1,
    ... )
    >>> result.x, result.w
    (array([0.9]), array([0.5]))
    """

    w: Floats
    w_path: Floats

    def _paths(self) -> dict[str, Floats]:
        return {"x": self.path, "w": self.w_path}


class Tail(results.Result, kind="sa tail"):
    """The result of `fit_tail`: the distribution of error / step.

    Attributes
    ----------
    rate : float
        The tail falls like exp(-rate · level).
    low, high : float
        The rate's confidence interval.
    at_zero : float
        The share of errors that are exactly 0.
    levels, survival : ndarray
        The share of ratios above each level. On a log axis, an exponential tail is a straight line.

    Examples
    --------
    >>> tail = sa.fit_tail(np.random.default_rng(0).exponential(1, 1000), 1)
    >>> tail.low < 1 < tail.high, list(tail.to_frame())
    (True, ['level', 'survival'])
    """

    rate: float
    low: float
    high: float
    at_zero: float
    levels: Annotated[Floats, along("levels")]
    survival: Annotated[Floats, along("levels")]

    def to_frame(self) -> "pd.DataFrame":
        """The tail as a table: a row for each `level`, with the share above it as `survival`."""
        return _frame({"level": self.levels, "survival": self.survival})


# The results below are a few numbers each. They are named tuples, so that they unpack.


def _frame(columns: dict[str, Any]) -> "pd.DataFrame":
    import pandas as pd

    return pd.DataFrame(columns)


def _one_row(figures: Any) -> "pd.DataFrame":
    return _frame({name: [value] for name, value in figures._asdict().items()})


class Rate(NamedTuple):
    """The result of `fit_rate`: ln(error) ≈ intercept + slope · ln t, or slope · t if linear.

    Attributes
    ----------
    slope : float
        The rate of convergence.
    low, high : float
        The slope's confidence interval.
    intercept : float
        The fitted ln(error) at t = 1, or at t = 0 if linear.

    Examples
    --------
    >>> round(sa.fit_rate([1, 4, 16], [1, 0.5, 0.25]).slope, 9)
    -0.5
    """

    slope: float
    low: float
    high: float
    intercept: float

    def to_frame(self) -> "pd.DataFrame":
        """The figures as a table of one row."""
        return _one_row(self)

    def _repr_html_(self) -> str:
        return html_card("Rate of convergence", self._asdict())


class Probability(NamedTuple):
    """The result of `lock_in_probability`: an estimated probability.

    Attributes
    ----------
    estimate : float
        The share of the runs that succeeded.
    low, high : float
        Its exact (Clopper-Pearson) confidence interval.

    Examples
    --------
    >>> estimate, low, high = sa.Probability(0.5, 0.4, 0.6)
    """

    estimate: Share
    low: Share
    high: Share

    def to_frame(self) -> "pd.DataFrame":
        """The figures as a table of one row."""
        return _one_row(self)

    def _repr_html_(self) -> str:
        return html_card("Probability", self._asdict())


class SampleComplexity(NamedTuple):
    """The result of `sample_complexity`. The counts can be astronomical, so they are logarithms.

    Attributes
    ----------
    log10_start : float
        log₁₀ of n₀, unrounded.
    log10_total : float
        log₁₀ of N, unrounded.
    tau : float
        τ, what the steps after n₀ must add up to.
    exponent : float
        The k of the steps n⁻ᵏ.

    Examples
    --------
    >>> sa.sample_complexity(0.7, M=1e-7, accuracy=0.01, failure=0.1).iterations
    347
    """

    log10_start: float
    log10_total: float
    tau: float
    exponent: float

    @property
    def iterations(self) -> float:
        """N as a count, with n₀ rounded up and 1 added; inf if it is past floating point."""
        if self.log10_total > math.log10(LARGEST_COUNT):
            return math.inf
        start = math.ceil(10**self.log10_start) + 1
        return math.ceil(math.exp(log_total(math.log(start), self.exponent, self.tau)))

    def to_frame(self) -> "pd.DataFrame":
        """The figures as a table of one row."""
        return _one_row(self)

    def _repr_html_(self) -> str:
        return html_card("Sample complexity", self._asdict())


def log_total(log_start: float, k: float, tau: float) -> float:
    """ln N from ln n₀, where N = (n₀^(1-k) + τ(1-k))^(1/(1-k))."""
    return float(np.logaddexp((1 - k) * log_start, math.log(tau * (1 - k)))) / (1 - k)


class IterationsNeeded(NamedTuple):
    """The result of `iterations_needed`. A count that is past floating point is inf.

    Attributes
    ----------
    start : int
        n₀, the time from which the steps are small enough for the noise to do no harm.
    further : int
        N₀, the iterations after n₀ that cover the distance.
    total : int
        n₀ + N₀.
    tau : float
        τ, what the steps after n₀ must add up to.

    Examples
    --------
    >>> step = sa.PowerSteps(1, gamma=0.75)
    >>> needed = sa.iterations_needed(step, accuracy=0.5, failure=0.1, C=1, c=1)
    >>> needed.start + needed.further == needed.total
    True
    """

    start: float
    further: float
    total: float
    tau: float

    def to_frame(self) -> "pd.DataFrame":
        """The figures as a table of one row."""
        return _one_row(self)

    def _repr_html_(self) -> str:
        return html_card("Iterations needed", self._asdict())
