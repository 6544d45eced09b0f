"""Whether a schedule meets the conditions of the theory of Markov noise."""

import math
from typing import NamedTuple

import numpy as np

from lpmdp.sa.schedules import (
    GrowingStages,
    LogSteps,
    PowerSteps,
    Schedule,
    StagedSteps,
    endless_sum,
    step_sizes,
)


class Decay(NamedTuple):
    """Steps of the order of 1 / (t^power · ln^logs t). A greater one falls faster."""

    power: float
    logs: float = 0.0

    @property
    def has_finite_sum(self) -> bool:
        return self > Decay(1, 1)

    @property
    def has_finite_squares(self) -> bool:
        return self > Decay(0.5, 0.5)


def check_steps(step: Schedule, fast_step: Schedule | None = None) -> list[str]:
    """What keeps a schedule from the conditions of the theory of Markov noise.

    The steps must not rise. Their sum must be infinite, so that the iterate can go any distance,
    and the sum of their squares finite, so that the noise dies out. The built-in schedules are
    judged exactly, and other functions by how they fall between t = 10⁴ and 10⁸.

    Parameters
    ----------
    step : schedule or float
        The step, or the slow step of two.
    fast_step : schedule or float, optional
        It must meet the same conditions, and step / fast_step must tend to 0.

    Returns
    -------
    list of str
        A sentence for each condition that fails; empty if all hold.

    Raises
    ------
    ModelError
        If a step is negative or no number.

    Examples
    --------
    >>> sa.check_steps(sa.PowerSteps(1), sa.PowerSteps(1, gamma=0.6))
    []
    >>> sa.check_steps(0.1)
    ['The step falls too slowly: its squares sum to infinity, so noise never dies out.']
    """
    problems = [_problem("The step", step)]
    if fast_step is not None:
        problems.append(_problem("The fast step", fast_step))
        problems.append(_not_separated(step, fast_step))
    return [problem for problem in problems if problem]


def separation_problem(slow: Schedule, fast: Schedule) -> str | None:
    """What keeps a fast iterate from tracking a slow one to its end, if anything does."""
    problem = _not_separated(slow, fast)
    if problem is None and decay_of(slow).has_finite_sum:
        return _problem("The slow step", slow)
    return problem


def _problem(name: str, step: Schedule) -> str | None:
    decay = decay_of(step)
    if decay.power < 0:
        return f"{name} rises."
    if not decay.has_finite_squares:
        return f"{name} falls too slowly: its squares sum to infinity, so noise never dies out."
    if decay.has_finite_sum:
        return f"{name} falls too fast: its sum is finite, so the iterate can stall."
    return None


def _not_separated(slow: Schedule, fast: Schedule) -> str | None:
    slow_decay = decay_of(slow)
    fast_decay = decay_of(fast)
    if slow_decay > fast_decay:
        return None
    return (
        f"These steps do not separate the timescales: the slow step falls like "
        f"t^-{slow_decay.power:g} and the fast step like t^-{fast_decay.power:g}, so slow / fast "
        f"does not tend to 0 and the fast iterate cannot keep up. Make the slow step fall faster."
    )


def decay_of(step: Schedule) -> Decay:
    if isinstance(step, PowerSteps):
        return Decay(step.gamma)
    if isinstance(step, LogSteps):
        return Decay(1, step.p)
    if isinstance(step, StagedSteps) and step.factor == 1:
        return Decay(0)
    if isinstance(step, StagedSteps | GrowingStages):
        return Decay(math.inf)
    return _measured_decay(step)


def _measured_decay(step: Schedule) -> Decay:
    times = np.array([10**4, 10**6, 10**8])
    try:
        sizes = step_sizes(step, times)
    except (OverflowError, LookupError):  # such as 1 / 2**t, or a table of finite length
        return Decay(math.inf)
    if not sizes.all():
        return Decay(math.inf)
    early, late = (-np.diff(np.log(sizes)) / np.diff(np.log(times))).tolist()
    # A logarithm shows as a power just above 1 that sinks as t grows.
    if 1.005 < late < early - 0.002:
        logs = (late - 1) * math.log(100) / math.log(8 / 6)
        return Decay(1, round(logs, 2))
    return Decay(round(late, 2) + 0.0)  # adding 0.0 turns -0.0 into 0.0


def squares_from(step: Schedule, start: float) -> float:
    """s(n₀), the sum of the squared steps from t = `start` on, for any schedule."""
    if hasattr(step, "tail_sum"):
        return float(step.tail_sum(start))
    if not decay_of(step).has_finite_squares:
        return math.inf
    return endless_sum(lambda times: step_sizes(step, times) ** 2, start)
