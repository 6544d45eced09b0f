"""The papers' bounds: on the tail of the error, and on the chance of locking in."""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from lpmdp._base.arrays import Floats
from lpmdp._base.errors import ModelError, as_count, as_finite, as_number
from lpmdp.sa.schedules import Schedule, step_size, step_sizes
from lpmdp.sa.steps import check_steps, decay_of, squares_from

_MOST_ITERATIONS = 10**7  # `tail_bound` looks at each step of a schedule


def tail_bound(
    errors: ArrayLike,
    step: Schedule,
    iterations: int,
    *,
    kappa: float,
    B: float,
    lam: float,
    D: float,
    E: float,
    F: float,
) -> Floats:
    """An upper bound on the chance that the error is at least z after some iterations.

    This is Theorem 1 of Law, Walton and Yang, with the constants of its proof. It is for any
    method whose error f, with steps α that do not rise, meets two conditions:

    - (C1) While f ≥ αB, a step lowers f by at least 2ακ on average.
    - (C2) A step changes f by at most αY, for a random Y with an exponential tail.

    Let Q = min(λ, κ/2E). For a constant step the bound after t iterations is Lemma 9's::

        exp(-Qz/α) · [exp(QF/α - tQκ/2) + D·exp(QB + Qκ/2) / (1 - exp(-Qκ/2))]

    The paper prints tQκ/2α for tQκ/2, which its proof does not give. For falling steps, the same
    argument begins at the best of the times t/2, t/4, …, as in Proposition 2. The bound has the
    right shape, exponential in z/α, but its rate is often ten times too low.

    Parameters
    ----------
    errors : float or array
        The values of z.
    step : schedule or float
        α.
    iterations : int
        The t above: at most 10⁷, unless the step is a constant.
    kappa, B : float
        The constants of (C1). For PSGD, with f the distance to the optimum, they can be a quarter
        of the `sharpness`, and the mean square of the gradient's length over the `sharpness`.
    lam, D, E : float
        With Z = Y + κ/2: any λ > 0, the mean D of exp(λZ), and the mean E of
        (exp(λZ) - 1 - λZ) / λ². For PSGD, Y can be the length of the sampled gradient.
    F : float
        The largest error in the set. With a constant step, the error at the start will do.

    Returns
    -------
    ndarray
        The bound, at most 1, in the shape of `errors`.

    Raises
    ------
    ModelError
        If the steps rise or reach 0, or a constant is out of its range.

    Examples
    --------
    A walk on x ≥ 0 that goes down by α nine times in ten, and else up, has κ = 0.4 and B = Y = 1:

    >>> D = np.exp(0.3 * 1.2)
    >>> E = (D - 1 - 0.3 * 1.2) / 0.3**2
    >>> walk = dict(kappa=0.4, B=1, lam=0.3, D=D, E=E, F=1)
    >>> sa.tail_bound([0.1, 0.3, 0.5], 0.01, 1000, **walk).round(4).tolist()
    [1.0, 0.0255, 0.0002]
    """
    errors = as_finite("errors", errors)
    iterations = as_count("iterations", iterations, 0)
    kappa = as_number("kappa", kappa, 0)
    B = as_number("B", B, 0, ends="[)")
    D = as_number("D", D, 1, ends="[)")
    F = as_number("F", F, 0, ends="[)")
    Q = min(as_number("lam", lam, 0), kappa / (2 * as_number("E", E, 0)))
    last_step = as_number("The last step", step_size(step, iterations), 0)

    log_bound = np.zeros_like(errors)
    for first_step, travelled in _beginnings(step, iterations, kappa, B):
        rate = Q / first_step
        pull = rate * last_step * kappa / 2  # what a step takes off the log of E exp(rate · f)
        from_the_start = rate * (F - travelled * kappa / 2)
        from_the_noise = math.log(D / -math.expm1(-pull)) + pull + rate * last_step * B
        log_moment = np.logaddexp(from_the_start, from_the_noise)
        log_bound = np.minimum(log_bound, log_moment - rate * errors)
    return np.exp(log_bound)


def _beginnings(
    step: Schedule, iterations: int, kappa: float, B: float
) -> list[tuple[float, float]]:
    """For each time at which the argument may begin: the step then, and the steps' sum since."""
    if not callable(step):
        return [(step, step * iterations)]
    if iterations > _MOST_ITERATIONS:
        raise ModelError(f"iterations is {iterations:,}; with a schedule, give at most 10⁷.")
    sizes = step_sizes(step, np.arange(iterations + 1))
    falls = -np.diff(sizes)
    if (falls < 0).any():
        raise ModelError(f"The step rises after t={np.argmax(falls < 0)}; give one that does not.")
    # The threshold αB falls with the step. Lemma 3 needs it to fall more slowly than the error.
    too_steep = np.flatnonzero(2 * B * falls >= kappa * sizes[:-1])
    earliest = int(too_steep.max(initial=-1)) + 1
    halvings = range(iterations.bit_length() + 1)
    times = {max(iterations // 2**halving, earliest) for halving in halvings}
    return [(float(sizes[time]), float(sizes[time:-1].sum())) for time in times]


def lock_in_bound(
    step: Schedule, start: int, *, delta: float, K: float, C: float, dimension: int = 1
) -> float:
    """A lower bound on the chance of locking in to an attractor from its basin at time `start`.

    This is Theorem III.4 of Karmakar and Bhatnagar, which holds once `start` is large enough. With
    s the sum of the squared steps from `start` on, the bound is::

        max(0, 1 - 2d·exp(-Kδ²/(d·s)) - 2d·exp(-Cδ²/(d·s)))

    It is very loose: trust its shape, and get numbers from `lock_in_probability`.

    Parameters
    ----------
    step : schedule
        Its sum must be infinite. If that of its squares is too, the bound is 0.
    start : int
        n₀.
    delta : float
        δ, how far the iterate may stray from the noiseless path and still be drawn back.
    K, C : float
        The constants for the Markov noise and the martingale noise, which depend on the problem.
    dimension : int
        d, the length of the iterate.

    Returns
    -------
    float

    Raises
    ------
    ModelError
        If the steps have a finite sum, or a constant is not positive.

    Examples
    --------
    >>> K = 1 / (32 * np.e**2)
    >>> round(sa.lock_in_bound(sa.PowerSteps(1, u=0), 100_000, delta=0.1, K=K, C=K), 6)
    0.941744
    """
    if callable(step) and decay_of(step).has_finite_sum:
        raise ModelError(
            "These steps have a finite sum, so the iterate can stall short of the attractor. The "
            "theorem needs Σa = ∞: use steps that fall no faster than 1/(n ln n)."
        )
    dimension = as_count("dimension", dimension)
    return max(0.0, 1 - _chance_of_straying(step, start, delta, K, C, dimension))


def two_timescale_lock_in(
    slow_step: Schedule,
    fast_step: Schedule,
    start: int,
    *,
    delta: float | tuple[float, float],
    K: float | tuple[float, float],
    C: float | tuple[float, float],
    dimension: int | tuple[int, int] = 1,
) -> float:
    """A lower bound on the chance that a slow iterate locks in, and a fast one tracks it.

    This is Theorem V.1 of Karmakar and Bhatnagar, which holds once `start` is large enough, if the
    slow iterate does not depend on the fast one. The bound is::

        (1 - p₁) · (1 - p₂ / (1 - p₁ - p₂))

    The paper gives only the order of p₁ and p₂, and its proof gets them as in Theorem III.4. So p₁
    is what `lock_in_bound` takes from 1 for the slow step and the slow iterate, and p₂ is that for
    the fast step and both iterates together. Like `lock_in_bound`, it is very loose.

    Parameters
    ----------
    slow_step, fast_step : schedule
        They must pass `check_steps`, and have slow < fast < 1 from `start` on.
    start : int
        n₀.
    delta, K, C : float or (slow, fast)
        As in `lock_in_bound`: one number for both timescales, or one for each.
    dimension : int or (slow, fast)
        The length of each iterate.

    Returns
    -------
    float
        The bound, which is 0 where the formula says nothing.

    Raises
    ------
    ModelError
        If the steps do not meet the theorem's conditions, or a constant is not positive.

    Examples
    --------
    >>> slow = sa.PowerSteps(1, u=0)
    >>> fast = sa.PowerSteps(1, u=0, gamma=0.75)
    >>> round(sa.two_timescale_lock_in(slow, fast, 10_000, delta=0.5, K=1, C=1), 4)
    0.9843
    """
    _check_two_timescales(slow_step, fast_step, as_count("start", start, 0))
    slow_delta, fast_delta = _for_each_timescale("delta", delta)
    slow_K, fast_K = _for_each_timescale("K", K)
    slow_C, fast_C = _for_each_timescale("C", C)
    lengths = [as_count("dimension", one) for one in _for_each_timescale("dimension", dimension)]
    slow_strays = _chance_of_straying(slow_step, start, slow_delta, slow_K, slow_C, lengths[0])
    fast_strays = _chance_of_straying(fast_step, start, fast_delta, fast_K, fast_C, sum(lengths))
    neither = 1 - slow_strays - fast_strays
    if neither <= fast_strays:
        return 0.0
    return (1 - slow_strays) * (1 - fast_strays / neither)


def _chance_of_straying(
    step: Schedule, start: int, delta: float, K: float, C: float, dimension: int
) -> float:
    """2d·exp(-Kδ²/(d·s)) + 2d·exp(-Cδ²/(d·s))."""
    constants = [as_number("K", K, 0), as_number("C", C, 0)]
    delta = as_number("delta", delta, 0)
    squares = squares_from(step, as_count("start", start, 0))
    if squares == 0:
        raise ModelError("The squares of these steps are too small for floating point; rescale.")
    exponent = delta / squares * delta / dimension
    return 2 * dimension * sum(math.exp(-constant * exponent) for constant in constants)


def _check_two_timescales(slow_step: Schedule, fast_step: Schedule, start: int) -> None:
    problems = check_steps(slow_step, fast_step)
    if problems:
        raise ModelError(f"Theorem V.1 does not hold for these steps. {' '.join(problems)}")
    for doubling in range(40):
        time = start + 2**doubling - 1
        slow = step_size(slow_step, time)
        fast = step_size(fast_step, time)
        if not slow < fast < 1:
            raise ModelError(
                f"At t={time} the slow step is {slow:g} and the fast step {fast:g}. Theorem V.1 "
                f"needs slow < fast < 1: start later, or scale the steps."
            )


def _for_each_timescale(name: str, given: Any) -> tuple[Any, Any]:
    if np.ndim(given) == 0:
        return given, given
    if len(given) != 2:
        raise ModelError(f"{name} is {given!r}; give one number, or the pair (slow, fast).")
    return given[0], given[1]
