"""Does a problem behave as sharp? The rate of its error, and the error's tail."""

import math

import numpy as np
from numpy.typing import ArrayLike

from lpmdp._base.arrays import Floats
from lpmdp._base.errors import ModelError, as_finite, as_number
from lpmdp.sa.results import Rate, Tail


def fit_rate(
    times: ArrayLike,
    errors: ArrayLike,
    *,
    window: tuple[float, float] | None = None,
    linear: bool = False,
    confidence: float = 0.95,
) -> Rate:
    """The least-squares slope of log mean error against log time.

    With steps of order 1/t, a sharp problem gives -1 and a smooth one -½.

    Parameters
    ----------
    times : array
        When the errors were measured.
    errors : array
        One for each time, or a row for each time and a column for each run. Times at which the mean
        error is exactly 0 are left out.
    window : (first, last)
        The times to fit; all by default.
    linear : bool
        Fit against t, for linear convergence.
    confidence : float
        The interval is a jackknife over the runs. Errors along one run are correlated, so with a
        single run it is a rougher jackknife over stretches of time.

    Returns
    -------
    Rate

    Raises
    ------
    ModelError
        If an error is negative, or fewer than 3 times in the window have an error above 0.

    Examples
    --------
    >>> times = np.arange(1, 100)
    >>> round(sa.fit_rate(times, 3 / times).slope, 9)
    -1.0
    """
    from scipy.special import stdtrit

    times = as_finite("times", times)
    table = as_finite("errors", errors)
    level = (1 + as_number("confidence", confidence, 0, 1)) / 2
    fits_times = times.ndim == 1 and table.ndim in (1, 2) and len(table) == len(times)
    if not fits_times or (table < 0).any():
        raise ModelError(
            f"errors must be non-negative, with a row for each of the {times.size} times."
        )
    table = table.reshape(len(times), -1)
    first, last = window or (-np.inf, np.inf)
    keep = (times >= first) & (times <= last) & table.any(axis=1) & (linear | (times > 0))
    if len(np.unique(times[keep])) < 3:
        raise ModelError("A rate needs 3 times in the window with an error above 0; widen it.")
    places = times[keep] if linear else np.log(times[keep])
    table = table[keep]

    slope, intercept = _line(places, table)
    slopes = _slopes_leaving_some_out(places, table)
    freedom = len(slopes) - 1
    margin = float(stdtrit(freedom, level) * np.sqrt(freedom * np.var(slopes)))
    if math.isnan(margin):
        margin = math.inf
    return Rate(slope, slope - margin, slope + margin, intercept)


def _line(places: Floats, table: Floats) -> tuple[float, float]:
    """The slope and intercept of the log of each row's mean, against its place."""
    means = table.mean(axis=1)
    places = places[means > 0]
    logs = np.log(means[means > 0])
    if len(np.unique(places)) < 2:
        return math.nan, math.nan
    centred = places - places.mean()
    slope = centred @ logs / (centred @ centred)
    return float(slope), float(logs.mean() - slope * places.mean())


def _slopes_leaving_some_out(places: Floats, table: Floats) -> list[float]:
    """The jackknife's slopes: each without a group of runs or, for one run, a stretch of time."""
    times, runs = table.shape
    if runs > 1:
        groups = np.array_split(np.arange(runs), min(runs, 50))
        return [_line(places, np.delete(table, group, axis=1))[0] for group in groups]
    stretches = np.array_split(np.arange(times), min(times, 6))
    return [_line(np.delete(places, one), np.delete(table, one, axis=0))[0] for one in stretches]


def fit_tail(errors: ArrayLike, step: ArrayLike, *, confidence: float = 0.95) -> Tail:
    """Fit an exponential to the largest fifth of error / step.

    On a sharp problem the rate is the same at every small step size; on a smooth one it falls like
    the square root of the step.

    Parameters
    ----------
    errors : array
        The interval takes them as independent, so pass one for each run.
    step : float or array
        The step size, or one for each error.
    confidence : float
        The chance that the interval holds the rate.

    Returns
    -------
    Tail

    Raises
    ------
    ModelError
        If an error is negative, a step is not positive, or too few errors are above 0.

    Examples
    --------
    >>> errors = np.random.default_rng(0).exponential(0.04, 100_000)
    >>> round(sa.fit_tail(errors, 0.01).rate, 2)
    0.25
    """
    from scipy.stats import gamma

    values = as_finite("errors", errors)
    steps = as_finite("step", step)
    confidence = as_number("confidence", confidence, 0, 1)
    if (values < 0).any() or (steps <= 0).any() or steps.shape not in ((), values.shape):
        raise ModelError("Give non-negative errors, and one positive step or one for each error.")
    ratios = np.sort(values / steps, axis=None)
    threshold = ratios[int(0.8 * len(ratios))] if len(ratios) else 0.0
    excess = ratios[ratios > threshold] - threshold
    if len(excess) < 5:
        raise ModelError("There are too few errors above 0 to fit a tail; give more runs.")
    # A sum of exponentials has a gamma law.
    low, high = gamma.interval(confidence, len(excess), scale=1 / excess.sum())
    levels = np.linspace(0, ratios[-5], 100)
    return Tail(
        rate=float(1 / excess.mean()),
        low=float(low),
        high=float(high),
        at_zero=float(np.mean(ratios == 0)),
        levels=levels,
        survival=1 - np.searchsorted(ratios, levels, side="right") / len(ratios),
    )
