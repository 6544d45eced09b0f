"""Karmakar and Bhatnagar's counts of the iterations that a noisy contraction needs."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from lpmdp._base.errors import ModelError, as_count, as_number
from lpmdp._base.tolerances import are_equal
from lpmdp.sa.results import LARGEST_COUNT, IterationsNeeded, SampleComplexity, log_total
from lpmdp.sa.schedules import Schedule, partial_sum, step_size, step_sizes
from lpmdp.sa.steps import check_steps, squares_from

_LATEST_START = 1e150  # beyond it the square of a step 1/n leaves the range of floating point


def iterations_needed(
    step: Schedule,
    *,
    accuracy: float,
    failure: float,
    C: float,
    c: float,
    contraction: float = 0.9,
    dimension: int = 1,
    start: int = 1,
    tau: float | None = None,
) -> IterationsNeeded:
    """The iterations that bring a noisy contraction within 2ε of its fixed point, for any schedule.

    This is Corollary VI.1 of Karmakar and Bhatnagar. With s(n) the sum of the squared steps a from
    n on, n₀ is the first time at which::

        a(n₀) < Cε²/4,    s(n₀) < Cε²/4,    s(n₀) < cε² / ln(4d/γ)

    and N₀ is the number of steps after n₀ that add up to τ. If the iterate is within 3ε/2 of the
    fixed point at n₀, it stays within 2ε from n₀ + N₀ on, but for a chance of γ. Large steps make
    n₀ late, and small ones make N₀ long. Long sums are integrated, which for a smooth schedule
    gives the counts to about six digits.

    Parameters
    ----------
    step : schedule
        It must pass `check_steps`.
    accuracy, failure : float
        ε and γ.
    C, c : float
        The corollary's constants, which depend on the problem.
    contraction : float
        The factor α by which the mean map shrinks distances.
    dimension : int
        d, the length of the iterate.
    start : int
        The earliest n₀ to allow. The paper's condition (12), which depends on the problem, sets it.
    tau : float, optional
        τ. By default it is the least (T+1) / (1 - exp(-(1-α)T)) over T.

    Returns
    -------
    IterationsNeeded

    Raises
    ------
    ModelError
        If the steps do not meet the conditions, or a number is out of its range.

    Examples
    --------
    >>> step = sa.PowerSteps(1, u=0, gamma=0.75)
    >>> needed = sa.iterations_needed(step, accuracy=0.5, failure=0.1, C=1, c=1)
    >>> needed.start, needed.further
    (1025, 6948)
    """
    problems = check_steps(step)
    if problems:
        raise ModelError(f"Corollary VI.1 does not hold for these steps. {' '.join(problems)}")
    accuracy = as_number("accuracy", accuracy, 0)
    odds = 4 * as_count("dimension", dimension) / as_number("failure", failure, 0, 1)
    largest_step = as_number("C", C, 0) * accuracy**2 / 4
    largest_squares = min(largest_step, as_number("c", c, 0) * accuracy**2 / math.log(odds))
    time_needed = _as_tau(tau, contraction)

    def is_quiet(time: int) -> bool:
        small_step = step_size(step, float(time) if time > 2**53 else time) < largest_step
        return small_step and squares_from(step, time) < largest_squares

    quiet_from = _first_time(is_quiet, as_count("start", start, 0), _LATEST_START)
    if quiet_from == math.inf:
        return IterationsNeeded(math.inf, math.inf, math.inf, time_needed)

    def has_arrived(further: int) -> bool:
        travelled = partial_sum(partial(step_sizes, step), quiet_from + 1, quiet_from + 1 + further)
        return travelled >= time_needed

    further = _first_time(has_arrived, 1, LARGEST_COUNT)
    return IterationsNeeded(quiet_from, further, quiet_from + further, time_needed)


def _first_time(holds: Callable[[int], bool], earliest: int, latest: float) -> float:
    """The first time from `earliest` on at which something holds that then goes on holding."""
    too_early = earliest - 1
    late_enough = earliest + 1
    while not holds(late_enough):
        if late_enough >= latest:
            return math.inf
        too_early = late_enough
        late_enough = min(late_enough**2 + 1, int(latest))
    while late_enough - too_early > 1 and not are_equal(float(late_enough), float(too_early)):
        if late_enough > 4 * too_early > 0:
            middle = math.isqrt(too_early * late_enough)  # find the order of magnitude first
        else:
            middle = (too_early + late_enough) // 2
        if holds(middle):
            late_enough = middle
        else:
            too_early = middle
    return late_enough


def sample_complexity(
    k: float,
    *,
    M: float,
    accuracy: float,
    failure: float,
    contraction: float = 0.9,
    tau: float | None = None,
) -> SampleComplexity:
    """The paper's closed form of `iterations_needed` for the steps n⁻ᵏ.

    With q = 2k - 1, equations (32) and (33) of Karmakar and Bhatnagar are::

        n₀ = max{(M/ε)^(1/k), (M/εq)^(1/q), (M/ε²q)^(1/q), (M/ε)^(2/k), (M ln(1/γ)/ε²q)^(1/q),
                 (2Mk/εq)^(1/q)}
        N = (n₀^(1-k) + τ(1-k))^(1/(1-k))

    Parameters
    ----------
    k : float
        The exponent, between ½ and 1.
    M : float
        One constant that stands for all of the problem's.
    accuracy, failure : float
        ε and γ: from N on the iterate is within 2ε of the fixed point, but for a chance of γ.
    contraction, tau : float
        As in `iterations_needed`.

    Returns
    -------
    SampleComplexity

    Raises
    ------
    ModelError
        If a number is out of its range.

    Examples
    --------
    >>> found = sa.sample_complexity(0.7, M=100, accuracy=0.01, failure=0.1)
    >>> round(found.log10_total, 4), round(found.tau, 6)
    (16.9004, 15.162212)
    """
    k = as_number("k", k, 0.5, 1)
    q = 2 * k - 1
    accuracy = as_number("accuracy", accuracy, 0)
    log_ratio = math.log(as_number("M", M, 0)) - math.log(accuracy)
    log_odds = -math.log(as_number("failure", failure, 0, 1))
    tau = _as_tau(tau, contraction)
    # Four of the six terms are (M/εq)^(1/q) with another factor inside.
    factor = max(1, 1 / accuracy, log_odds / accuracy, 2 * k)
    log_start = max(log_ratio / k, 2 * log_ratio / k, (log_ratio + math.log(factor / q)) / q)
    log_end = log_total(log_start, k, tau)
    return SampleComplexity(log_start / math.log(10), log_end / math.log(10), tau, k)


def best_exponent(
    *, M: float, accuracy: float, failure: float, contraction: float = 0.9, tau: float | None = None
) -> float:
    """The k for which the steps n⁻ᵏ have the least `sample_complexity`.

    Parameters
    ----------
    M, accuracy, failure, contraction, tau : float
        As in `sample_complexity`.

    Returns
    -------
    float
        An exponent between ½ and 1. The larger M is, the nearer it is to 1.

    Raises
    ------
    ModelError
        If a number is out of its range.

    Examples
    --------
    >>> round(sa.best_exponent(M=100, accuracy=0.01, failure=0.1), 3)
    0.876
    """
    tau = _as_tau(tau, contraction)

    def total(k: float) -> float:
        return sample_complexity(k, M=M, accuracy=accuracy, failure=failure, tau=tau).log10_total

    # The curve has kinks and can dip steeply near ½, so zoom in on grids.
    low = 0.5
    high = 1.0
    for _ in range(4):
        grid = np.linspace(low, high, 202)
        best = 1 + int(np.argmin([total(k) for k in grid[1:-1]]))
        low = grid[best - 1]
        high = grid[best + 1]
    return float(grid[best])


def _as_tau(tau: float | None, contraction: float) -> float:
    """τ as given, or its least value, which a zero derivative gives by Lambert's W."""
    from scipy.special import lambertw

    if tau is not None:
        return as_number("tau", tau, 0)
    rate = 1 - as_number("contraction", contraction, 0, 1, "[)")
    return float(-lambertw(-math.exp(-1 - rate), -1).real / rate)
