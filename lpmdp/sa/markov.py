"""Recursions driven by a Markov chain whose kernel depends on the iterate."""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from lpmdp._base.arrays import Floats, Rng
from lpmdp._base.errors import ModelError, as_count, as_generator, as_number, warn
from lpmdp.sa.loop import Record, returned, run
from lpmdp.sa.results import Probability, Result, TwoTimescaleResult
from lpmdp.sa.schedules import Schedule, step_size
from lpmdp.sa.sets import as_points
from lpmdp.sa.steps import separation_problem

# From the iterate, the chain's state and the time: the iterate's change, and the next state.
Move: TypeAlias = Callable[[Floats, Any, int], tuple[Floats, Any]]

DIVERGED_AT = 1e12  # times the size of the start, or of 1 if that is larger


def markov_noise(
    field: Callable[[Floats, Any, np.random.Generator], ArrayLike],
    x0: ArrayLike,
    *,
    kernel: Callable[[Floats, Any, np.random.Generator], Any],
    y0: Any,
    step: Schedule,
    iterations: int,
    start: int = 0,
    record: Record = 500,
    rng: Rng = None,
) -> Result:
    """A recursion whose noise y is a Markov chain that depends on the iterate x.

    This is recursion (7) of Karmakar and Bhatnagar. From n = `start` on::

        xₙ₊₁ = xₙ + step(n) · field(xₙ, yₙ, rng)
        yₙ₊₁ = kernel(xₙ, yₙ, rng)

    Nothing keeps x bounded. A run that stops being finite, or grows 10¹²-fold, is flagged in
    `diverged` and reported as NaN, with a warning. Your functions go on seeing its last sound
    value, so it cannot spoil the others.

    Parameters
    ----------
    field : function
        It returns the direction of the step, in the shape of x.
    x0 : array
        Shape (d,) for one run, or (R, d) for R independent runs.
    kernel : function
        It draws the chain's next state, which is whatever your two functions agree on.
    y0 : object
        The chain's first state.
    step : schedule or float
        `check_steps` says whether the theory covers it.
    iterations : int
        The number of steps.
    start : int
        n₀, the time of the first step.
    record, rng
        As in `psgd`. The recorded times count from `start`.

    Returns
    -------
    Result

    Raises
    ------
    ModelError
        If `field` returns the wrong shape, or a step is negative.

    Examples
    --------
    The running mean of a chain that alternates between 0 and 1:

    >>> sa.markov_noise(
    ...     lambda x, y, rng: y - x, [0.0], kernel=lambda x, y, rng: 1 - y, y0=0,
    ...     step=sa.PowerSteps(1), iterations=100,
    ... ).x.round(9)
    array([0.5])
    """
    move = _one_timescale(field, kernel, step, as_generator(rng))
    result = _recursion(move, as_points("x0", x0, None), y0, iterations, start, record)
    _warn_of_divergence(result)
    return result


def two_timescale(
    slow_field: Callable[[Floats, Floats, Any, np.random.Generator], ArrayLike],
    fast_field: Callable[[Floats, Floats, Any, np.random.Generator], ArrayLike],
    x0: ArrayLike,
    w0: ArrayLike,
    *,
    kernel: Callable[[Floats, Floats, Any, np.random.Generator], Any],
    y0: Any,
    slow_step: Schedule,
    fast_step: Schedule,
    iterations: int,
    start: int = 0,
    record: Record = 500,
    rng: Rng = None,
) -> TwoTimescaleResult:
    """`markov_noise` for a slow iterate x and a fast one w, each with its own field and step.

    If slow_step / fast_step tends to 0, w sees x as fixed and tracks the point at which its own
    field is 0 on average. These are recursions (22) and (23) of Karmakar and Bhatnagar, whose
    theory also needs that x does not depend on w. It warns if the ratio does not tend to 0, or if
    the slow steps have a finite sum.

    Parameters
    ----------
    slow_field, fast_field : function
        Each is called as f(x, w, y, rng), and returns the direction of its iterate's step.
    x0, w0 : array
        The two starts: a vector each, or a row for each run.
    kernel : function
        `kernel(x, w, y, rng)` draws the chain's next state.
    y0 : object
        The chain's first state.
    slow_step, fast_step : schedule or float
        The steps of x and of w.
    iterations, start, record, rng
        As in `markov_noise`.

    Returns
    -------
    TwoTimescaleResult

    Raises
    ------
    ModelError
        If the starts differ in their number of runs, or a field returns the wrong shape.

    Examples
    --------
    >>> result = sa.two_timescale(
    ...     lambda x, w, y, rng: 1 - x, lambda x, w, y, rng: 2 * x - w, [0.0], [0.0],
    ...     kernel=lambda x, w, y, rng: y, y0=None,
    ...     slow_step=sa.PowerSteps(1), fast_step=sa.PowerSteps(1, gamma=0.6), iterations=500,
    ... )
    >>> result.x, result.w.round(6)
    (array([1.]), array([2.]))
    """
    x0 = as_points("x0", x0, None)
    w0 = as_points("w0", w0, None)
    if x0.shape[:-1] != w0.shape[:-1]:
        raise ModelError(f"x0 has shape {x0.shape} and w0 {w0.shape}; give each a row a run.")
    problem = separation_problem(slow_step, fast_step)
    if problem:
        warn(problem)
    generator = as_generator(rng)
    # The two iterates run side by side in one array.
    slow = np.s_[..., : x0.shape[-1]]
    fast = np.s_[..., x0.shape[-1] :]

    def move(both: Floats, y: Any, n: int) -> tuple[Floats, Any]:
        x = both[slow]
        w = both[fast]
        dx = returned("slow_field", slow_field(x, w, y, generator), x.shape, n, finite=False)
        dw = returned("fast_field", fast_field(x, w, y, generator), w.shape, n, finite=False)
        changes = [step_size(slow_step, n) * dx, step_size(fast_step, n) * dw]
        return np.concatenate(changes, axis=-1), kernel(x, w, y, generator)

    joint = _recursion(move, np.concatenate([x0, w0], axis=-1), y0, iterations, start, record)
    _warn_of_divergence(joint)
    return TwoTimescaleResult(
        x=joint.x[slow],
        w=joint.x[fast],
        path=joint.path[slow],
        w_path=joint.path[fast],
        times=joint.times,
        diverged=joint.diverged,
        projections=joint.projections,
    )


def lock_in_probability(
    field: Callable[[Floats, Any, np.random.Generator], ArrayLike],
    x0: ArrayLike,
    *,
    kernel: Callable[[Floats, Any, np.random.Generator], Any],
    y0: Any,
    step: Schedule,
    start: int,
    iterations: int,
    locked: Callable[[Floats], ArrayLike],
    runs: int = 10_000,
    confidence: float = 0.95,
    rng: Rng = None,
) -> Probability:
    """The chance that `markov_noise`, begun at the point x0 at time `start`, ends up `locked`.

    This measures what `lock_in_bound` bounds.

    Parameters
    ----------
    field, kernel, step, start, iterations
        As in `markov_noise`. The functions are called on all the runs at once, a row each.
    x0 : array
        One point, from which every run starts.
    y0 : object or function
        The chain's state for all the runs, or `y0(x, rng)`, which draws it.
    locked : function
        `locked(x)` takes the last iterates, and says which are at the attractor. A run that
        diverged is not.
    runs : int
        How many runs to simulate.
    confidence : float
        The chance that the interval holds the true probability.
    rng : int or Generator, optional
        The seed.

    Returns
    -------
    Probability

    Raises
    ------
    ModelError
        If `x0` is not one point, or a function returns the wrong shape.

    Examples
    --------
    >>> coin = lambda x, y, rng: rng.choice([-1, 1], x.shape)
    >>> chance = sa.lock_in_probability(
    ...     lambda x, y, rng: y - x, [0.0], kernel=coin, y0=0, step=sa.PowerSteps(1),
    ...     start=0, iterations=10, locked=lambda x: x[:, 0] > 0, rng=0,
    ... )
    >>> chance.low < 0.5 < chance.high
    True
    """
    runs = as_count("runs", runs)
    confidence = as_number("confidence", confidence, 0, 1)
    generator = as_generator(rng)
    point = as_points("x0", x0, None)
    if point.ndim != 1:
        raise ModelError(f"x0 has shape {point.shape}; give one point, and the count as runs=.")
    starts = np.tile(point, (runs, 1))
    chain = y0(starts, generator) if callable(y0) else y0
    move = _one_timescale(field, kernel, step, generator)
    result = _recursion(move, starts, chain, iterations, start, record=2)
    flags = returned("locked", np.ravel(locked(np.nan_to_num(result.x))), (runs,), iterations)
    return share_of((flags != 0) & ~result.diverged, confidence)


def share_of(successes: ArrayLike, confidence: float = 0.95) -> Probability:
    """The share of true flags, with its exact interval."""
    from scipy.stats import binomtest

    test = binomtest(int(np.count_nonzero(successes)), np.size(successes))
    low, high = test.proportion_ci(confidence)
    return Probability(float(test.statistic), float(low), float(high))


def _one_timescale(
    field: Callable[[Floats, Any, np.random.Generator], ArrayLike],
    kernel: Callable[[Floats, Any, np.random.Generator], Any],
    step: Schedule,
    generator: np.random.Generator,
) -> Move:
    def move(x: Floats, y: Any, n: int) -> tuple[Floats, Any]:
        direction = returned("field", field(x, y, generator), x.shape, n, finite=False)
        return step_size(step, n) * direction, kernel(x, y, generator)

    return move


def _recursion(
    move: Move, x0: Floats, y: Any, iterations: int, start: int, record: Record
) -> Result:
    start = as_count("start", start, 0)
    limit = DIVERGED_AT * max(1.0, np.abs(x0).max())
    sound = x0.copy()  # each run's last value within the limit

    def advance(x: Floats, t: int) -> Floats:
        nonlocal y, sound
        change, y = move(sound, y, start + t)
        x = x + change
        if np.abs(x).max() <= limit:
            sound = x
            return x
        alive = (np.abs(x) <= limit).all(axis=-1, keepdims=True)
        sound = np.where(alive, x, sound)
        return np.where(alive, x, np.nan)

    with np.errstate(over="ignore", invalid="ignore"):
        return run(advance, x0, iterations, record)


def _warn_of_divergence(result: Result) -> None:
    count = int(result.diverged.sum())
    if count:
        warn(f"{count} of {result.diverged.size} runs diverged; result.diverged says which.")
