"""Stochastic optimisation over a convex set."""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from lpmdp._base.arrays import Floats, Ints, Rng
from lpmdp._base.errors import ModelError, as_count, as_generator, as_number
from lpmdp._base.tolerances import SIX_DIGITS, is_feasible
from lpmdp.sa.loop import Record, returned, run
from lpmdp.sa.results import Result
from lpmdp.sa.schedules import Schedule, step_size
from lpmdp.sa.sets import ConvexSet, Simplex, as_points

Oracle: TypeAlias = Callable[[Floats, np.random.Generator], ArrayLike]
Batch: TypeAlias = int | Callable[[int], int]
Estimate: TypeAlias = Callable[[Floats, int], Floats]  # the gradient at x, in step t


def psgd(
    gradient: Oracle,
    x0: ArrayLike,
    *,
    over: ConvexSet | None,
    step: Schedule,
    iterations: int,
    batch: Batch = 1,
    record: Record = 500,
    rng: Rng = None,
) -> Result:
    """Projected stochastic gradient descent: x ← Π(x - step(t) g).

    Theorem 2 of Law, Walton and Yang is for steps a/(u+t)^γ on a bounded set. If the objective is
    sharp (D1; see `sharpness`) and the length of g has an exponential tail (D2), the distance to
    the optimum is of the order of the step, and has an exponential tail too.

    Parameters
    ----------
    gradient : function
        `gradient(x, rng)` returns an unbiased sample of the gradient, in the shape of x.
    x0 : array
        Shape (d,) for one run, or (R, d) for R independent runs.
    over : convex set or None
        The set that Π projects onto; None for no projection.
    step : schedule or float
        The step size, as a function of t = 0, 1, … or a constant.
    iterations : int
        The number of steps.
    batch : int or function of t
        g is the mean of this many samples.
    record : int or list of int
        The most times at which to keep the iterate, or the times themselves.
    rng : int or Generator, optional
        The seed of the generator that `gradient` is given.

    Returns
    -------
    Result

    Raises
    ------
    ModelError
        If `x0` does not fit the set, or `gradient` returns the wrong shape or a value that is not
        finite.

    Examples
    --------
    A stochastic linear program, whose optimum is (2, 1):

    >>> region = sa.Polytope([[-1, -1], [-1, -2], [-1, 0], [0, -1]], [-3, -4, 0, 0])
    >>> noisy_cost = lambda x, rng: rng.normal([4, 6], 1, x.shape)
    >>> step = sa.PowerSteps(1)
    >>> sa.psgd(noisy_cost, [5, 5], over=region, step=step, iterations=500, rng=0).x.round(1)
    array([2., 1.])
    """
    estimate = _averaged(_sampled(gradient, rng), batch)
    return _descend(estimate, x0, over, step, iterations, record)


def kiefer_wolfowitz(
    value: Oracle,
    x0: ArrayLike,
    *,
    over: ConvexSet | None,
    step: Schedule,
    iterations: int,
    width: float = 1.0,
    batch: Batch = 1,
    record: Record = 500,
    rng: Rng = None,
) -> Result:
    """PSGD from noisy values alone, with gᵢ = (f(x + νeᵢ) - f(x - νeᵢ)) / 2ν for a fixed ν.

    Theorem 3 of Law, Walton and Yang gives it the same rate and tail as `psgd`, if:

    - (D1) The objective is sharp, with constant κ.
    - (D2) The length of g has an exponential tail, and the values have a bounded variance.
    - (D3) Without noise, g differs from the gradient by at most cν² throughout the set.
    - The width is ν ≤ √(κ/3c). It need not shrink, and any width suits a linear objective.

    Parameters
    ----------
    value : function
        `value(x, rng)` returns one noisy number for each row of x, which may lie outside the set
        by ν. All the + points share one draw of the noise and all the - points another, since
        `rng` is rewound between the calls.
    x0, over, step, iterations
        As in `psgd`.
    width : float
        ν.
    batch, record, rng
        As in `psgd`.

    Returns
    -------
    Result

    Raises
    ------
    ModelError
        If `width` is not positive, `x0` does not fit the set, or `value` returns the wrong shape
        or a number that is not finite.

    Examples
    --------
    >>> noisy = lambda x, rng: x @ [1, 2, 3] + rng.normal(0, 0.1)
    >>> sa.kiefer_wolfowitz(noisy, [0, 0, 1], over=sa.Simplex(), step=0.1, iterations=50, rng=0).x
    array([1., 0., 0.])
    """
    generator = as_generator(rng)
    width = as_number("width", width, 0)

    def probes(x: Floats, offset: float, t: int) -> Floats:
        values = np.empty_like(x)
        draw = generator.bit_generator.state
        for coordinate in range(x.shape[-1]):
            generator.bit_generator.state = draw
            point = x.copy()
            point[..., coordinate] += offset
            values[..., coordinate] = returned("value", value(point, generator), x.shape[:-1], t)
        return values

    def difference(x: Floats, t: int) -> Floats:
        return (probes(x, width, t) - probes(x, -width, t)) / (2 * width)

    return _descend(_averaged(difference, batch), x0, over, step, iterations, record)


def frank_wolfe(
    gradient: Oracle,
    x0: ArrayLike,
    *,
    over: Any,
    step: Schedule,
    iterations: int,
    batch: Batch = 10,
    record: Record = 500,
    rng: Rng = None,
) -> Result:
    """Stochastic Frank-Wolfe: x ← (1 - α)x + α argmin over the set of gᵀv, with α = step(t) ≤ 1.

    Theorem 4 of Law, Walton and Yang is for steps a/(u+t)^γ on a bounded set. The gap in the
    objective over α has an exponential tail, if:

    - (D1) The objective is sharp, with constant κ.
    - (D2) The length of a sampled gradient has an exponential tail.
    - (E1) The square of the gap is smooth and convex, as that of a distance is.
    - (E2) Every optimum lies in the interior of the set, which rules out a linear objective.
    - The batch is at least (3σ/κα)², where σ² is the variance of one sampled gradient.

    Parameters
    ----------
    gradient : function
        As in `psgd`.
    x0 : array
        As in `psgd`. It should lie in the set, since nothing projects.
    over : convex set
        It needs a `linear_minimizer`.
    step, iterations
        As in `psgd`.
    batch : int or function of t
        Pass the theorem's batch as a function. A constant 10 often does as well.
    record, rng
        As in `psgd`.

    Returns
    -------
    Result

    Raises
    ------
    ModelError
        If the set has no `linear_minimizer` or a step is above 1, and as `psgd` does.

    Examples
    --------
    >>> noisy = lambda x, rng: rng.normal([1, 2, 3], 0.1)
    >>> sa.frank_wolfe(noisy, [0, 0, 1], over=sa.Simplex(), step=sa.PowerSteps(1), iterations=9).x
    array([1., 0., 0.])
    """
    if not hasattr(over, "linear_minimizer"):
        raise ModelError("Frank-Wolfe needs a set with a linear_minimizer; add one, or use psgd.")
    estimate = _averaged(_sampled(gradient, rng), batch)

    def advance(x: Floats, t: int) -> Floats:
        size = step_size(step, t)
        if size > 1:
            raise ModelError(
                f"The Frank-Wolfe step at t={t} is {size:g}. Above 1 it leaves the set; "
                f"keep it at most 1."
            )
        corner = returned("linear_minimizer", over.linear_minimizer(estimate(x, t)), x.shape, t)
        return (1 - size) * x + size * corner

    return run(advance, _start(x0, over), iterations, record)


def bandit(
    cost: Callable[[Ints, np.random.Generator], ArrayLike],
    x0: ArrayLike,
    *,
    step: Schedule,
    iterations: int,
    record: Record = 500,
    rng: Rng = None,
) -> Result:
    """PSGD on the simplex that sees the cost of one arm a step, drawn from the iterate itself.

    The gradient g is that cost over the arm's probability, and 0 for the other arms. These weights
    make the noise heavy, so the gap falls like 1/√t, not 1/t.

    Parameters
    ----------
    cost : function
        `cost(arms, rng)` returns a cost for each run's arm. Mean costs must not be negative: a rare
        arm with a gain would jump to probability 1.
    x0 : array
        The probability of each arm, or a row of them for each run.
    step, iterations, record, rng
        As in `psgd`.

    Returns
    -------
    Result

    Raises
    ------
    ModelError
        If `x0` does not hold probabilities, or `cost` returns the wrong shape or a number that is
        not finite.

    Examples
    --------
    >>> costs = np.array([2.0, 0.0, 3.0])
    >>> pull = lambda arm, rng: costs[arm]
    >>> sa.bandit(pull, [0.4, 0.3, 0.3], step=0.1, iterations=99, rng=0).x.round(1)
    array([0., 1., 0.])
    """
    generator = as_generator(rng)
    start = _start(x0, None)
    misfit = np.abs(start.sum(axis=-1) - 1)
    if (start < 0).any() or (misfit > 10 * SIX_DIGITS).any():
        raise ModelError("x0 must hold probabilities, which sum to 1 in each run.")

    def estimate(x: Floats, t: int) -> Floats:
        cumulative = np.cumsum(x, axis=-1)
        target = generator.random((*x.shape[:-1], 1)) * cumulative[..., -1:]
        arms = (cumulative <= target).sum(axis=-1)
        costs = returned("cost", cost(arms, generator), x.shape[:-1], t)
        pulled = np.arange(x.shape[-1]) == arms[..., None]
        weighted: Floats = np.divide(costs[..., None], x, out=np.zeros_like(x), where=pulled)
        return weighted

    return _descend(estimate, start, Simplex(), step, iterations, record)


def _start(x0: ArrayLike, over: object) -> Floats:
    return as_points("x0", x0, getattr(over, "dimension", None))


def _sampled(gradient: Oracle, rng: Rng) -> Estimate:
    generator = as_generator(rng)
    return lambda x, t: returned("gradient", gradient(x, generator), x.shape, t)


def _averaged(sample: Estimate, batch: Batch) -> Estimate:
    if not callable(batch) and as_count("batch", batch) == 1:
        return sample

    def estimate(x: Floats, t: int) -> Floats:
        count = as_count("batch", batch(t) if callable(batch) else batch)
        total = np.zeros_like(x)
        for _ in range(count):
            total += sample(x, t)
        return total / count

    return estimate


def _descend(
    estimate: Estimate,
    x0: ArrayLike,
    over: ConvexSet | None,
    step: Schedule,
    iterations: int,
    record: Record,
) -> Result:
    if over is not None and not hasattr(over, "project"):
        raise ModelError("over must be a set with a project method, such as sa.Box(0, 1), or None.")
    start = _start(x0, over)
    projected = np.zeros(start.shape[:-1], dtype=np.int64)
    ones = np.ones(start.shape[-1])  # a product with these sums short rows fastest

    def advance(x: Floats, t: int) -> Floats:
        stepped = x - step_size(step, t) * estimate(x, t)
        if over is None:
            return stepped
        nearest = returned("project", over.project(stepped), x.shape, t)
        was_inside = is_feasible(np.abs(nearest - stepped).dot(ones), np.abs(stepped).dot(ones))
        projected[...] += ~was_inside
        return nearest

    return run(advance, start, iterations, record, projected)
