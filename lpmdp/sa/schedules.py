"""Step sizes, and their sums."""

import math
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np

from lpmdp._base.arrays import Floats, Ints
from lpmdp._base.errors import ModelError, as_count, as_number

Terms: TypeAlias = Callable[[Floats], Floats]  # the terms at an array of whole numbers

_ADDED = 4096  # terms that are added one by one, before an integral takes over
_HORIZON = 1e15  # an endless sum is taken to follow a power law from here on, at the earliest
_NODES = 8  # of Gauss-Legendre quadrature, for each factor of e in t


def partial_sum(terms: Terms, start: float, stop: float) -> float:
    """The sum of the terms at t = start, …, stop - 1."""
    added = min(stop - start, _ADDED)
    head = float(terms(start + np.arange(added, dtype=float)).sum())
    if added == stop - start:
        return head
    # By the midpoint rule, the term at t is the integral from t - ½ to t + ½.
    return head + _integral(terms, start + added - 0.5, stop - start - added)


def endless_sum(terms: Terms, start: float) -> float:
    """The sum of the terms from t = start on, which must fall faster than 1/t."""
    horizon = max(_HORIZON, 1e6 * start)
    last, twice_as_far = terms(np.array([horizon, 2 * horizon]))
    if twice_as_far == 0:
        return partial_sum(terms, start, horizon)
    power = math.log2(last / twice_as_far)
    if power <= 1:
        return math.inf
    return partial_sum(terms, start, horizon) + float(last) * horizon / (power - 1)


def _integral(terms: Terms, low: float, width: float) -> float:
    """Integrate from `low` to `low + width` over ln t, in which power laws are smooth."""
    span = math.log1p(width / low)
    panels = math.ceil(span)
    nodes, weights = np.polynomial.legendre.leggauss(_NODES)
    places = np.arange(panels)[:, None] + (nodes + 1) / 2
    times = low * np.exp(places.ravel() * span / panels)
    # A sequence has terms at whole numbers only, so join them by straight lines.
    whole = np.floor(times)
    share = times - whole
    values = (1 - share) * terms(whole) + share * terms(whole + 1)
    return float((values * times) @ np.tile(weights, panels)) * span / panels / 2


Schedule: TypeAlias = Callable[[int], float] | float


@dataclass(frozen=True)
class PowerSteps:
    """The steps a / (u + t)^gamma. With u=0 and a start n₀ ≥ 1 this is the family n⁻ᵏ.

    Parameters
    ----------
    a : float
        The scale, above 0.
    u : float
        The offset. A larger one makes the early steps gentler.
    gamma : float
        The power. The theory of Markov noise needs ½ < gamma ≤ 1.

    Raises
    ------
    ModelError
        If `a` is not positive, or `u` or `gamma` is negative.

    Examples
    --------
    >>> sa.PowerSteps(10)(4)
    2.0
    """

    a: float
    u: float = 1
    gamma: float = 1

    def __post_init__(self) -> None:
        as_number("a", self.a, 0)
        as_number("u", self.u, 0, ends="[)")
        as_number("gamma", self.gamma, 0, ends="[)")

    def __call__(self, t: Any) -> Any:
        if self.u == 0 and self.gamma > 0 and np.any(t == 0):
            raise ModelError("PowerSteps with u=0 has no step at t=0; use u=1, or start later.")
        return self.a / (self.u + t) ** float(self.gamma)

    def tail_sum(self, start: int) -> float:
        """s(n₀), the sum of the squared steps from t = `start` on: a Hurwitz zeta function.

        Parameters
        ----------
        start : int
            n₀.

        Returns
        -------
        float
            The sum, which is inf unless gamma > ½.

        Examples
        --------
        >>> round(sa.PowerSteps(1, u=0, gamma=0.6).tail_sum(100), 6)
        1.99253
        """
        from scipy.special import zeta

        start = as_count("start", start, 0)
        self(start)  # refuses a start that has no step
        if self.gamma <= 0.5:
            return math.inf
        return float(self.a**2 * zeta(2 * self.gamma, float(self.u + start)))


@dataclass(frozen=True)
class LogSteps:
    """The steps a / (n lnᵖ n) with n = u + t. With u=0 and a start n₀ ≥ 2, t is n itself.

    Parameters
    ----------
    a : float
        The scale, above 0.
    p : float
        The power of the logarithm. The theory of Markov noise needs p ≤ 1.
    u : float
        The offset, which must keep n above 1.

    Raises
    ------
    ModelError
        If `a` is not positive, or `p` or `u` is negative.

    Examples
    --------
    >>> round(sa.LogSteps(1, 0.5, u=0).tail_sum(100), 9)
    0.001840641
    """

    a: float
    p: float
    u: float = 2

    def __post_init__(self) -> None:
        as_number("a", self.a, 0)
        as_number("p", self.p, 0, ends="[)")
        as_number("u", self.u, 0, ends="[)")

    def __call__(self, t: Any) -> Any:
        n = self.u + t
        if np.any(n <= 1):
            raise ModelError("LogSteps needs u + t above 1; use u=2, or start later.")
        size = self.a / (n * np.log(n) ** self.p)
        return size if np.ndim(size) else float(size)

    def tail_sum(self, start: int) -> float:
        """s(n₀), the sum of the squared steps from t = `start` on.

        Parameters
        ----------
        start : int
            n₀.

        Returns
        -------
        float
        """
        return endless_sum(lambda times: self(times) ** 2, as_count("start", start, 0))


@dataclass(frozen=True)
class StagedSteps:
    """Steps that stay the same within a stage, and shrink from one stage to the next.

    On a sharp problem the error follows the step down, so convergence is linear.

    Parameters
    ----------
    first : float
        The step in the first stage.
    factor : float
        What each stage multiplies it by, in (0, 1].
    length : int
        The iterations in a stage.

    Raises
    ------
    ModelError
        If an argument is out of its range.

    Examples
    --------
    >>> [sa.StagedSteps(1, length=2)(t) for t in range(5)]
    [1.0, 1.0, 0.5, 0.5, 0.25]
    """

    first: float
    factor: float = 0.5
    length: int = 20

    def __post_init__(self) -> None:
        as_number("first", self.first, 0)
        as_number("factor", self.factor, 0, 1, "(]")
        as_count("length", self.length)

    def __call__(self, t: Any) -> Any:
        return self.first * float(self.factor) ** (t // self.length)

    @classmethod
    def practical(cls, distance: float, sharpness: float, noise_sd: float) -> "StagedSteps":
        """Halve every 10σ²/κ² steps (at least 10), from 2F / (κ · length).

        Parameters
        ----------
        distance : float
            F, the distance to the optimum at the start.
        sharpness : float
            κ; see `sharpness`.
        noise_sd : float
            σ, the root-mean-square length of the gradient's noise.

        Returns
        -------
        StagedSteps

        Raises
        ------
        ModelError
            If `distance` or `sharpness` is not positive, or `noise_sd` is negative.

        Examples
        --------
        >>> sa.StagedSteps.practical(8, 0.5, 1)
        StagedSteps(first=0.8, factor=0.5, length=40)
        """
        distance = as_number("distance", distance, 0)
        sharpness = as_number("sharpness", sharpness, 0)
        ratio = as_number("noise_sd", noise_sd, 0, ends="[)") / sharpness
        length = math.ceil(10 * max(ratio, 1.0) ** 2)
        return cls(2 * distance / (sharpness * length), 0.5, length)

    @classmethod
    def for_accuracy(
        cls,
        distance: float,
        sharpness: float,
        accuracy: float,
        failure: float,
        *,
        E: float,
        R: float,
    ) -> "tuple[StagedSteps, int]":
        """Theorem 5(a) of Law, Walton and Yang: a schedule, and the iterations that it needs.

        There are S = ⌈log₂(F/ε)⌉ stages. With L = ln(RS/δ), stage s = 1, 2, … has the step
        2⁻ˢFκ/(EL) for ⌈2EL/κ²⌉ iterations. The paper's stage length lacks the factor E, and is
        too short to cover the distance.

        Parameters
        ----------
        distance, sharpness : float
            F, the distance to the optimum at the start, and κ.
        accuracy, failure : float
            The run is to end within ε of the optimum, but for a chance of δ.
        E, R : float
            The theorem's constants, which depend on the noise.

        Returns
        -------
        step : StagedSteps
        iterations : int

        Raises
        ------
        ModelError
            If `accuracy` is not below `distance`, or another argument is out of its range.

        Examples
        --------
        >>> step, iterations = sa.StagedSteps.for_accuracy(8, 1, 0.01, 0.05, E=4, R=1)
        >>> step.length, iterations
        (43, 430)
        """
        distance = as_number("distance", distance, 0)
        sharpness = as_number("sharpness", sharpness, 0)
        stages = math.ceil(math.log2(distance / as_number("accuracy", accuracy, 0, distance)))
        odds = as_number("R", R, 1, ends="[)") * stages / as_number("failure", failure, 0, 1)
        caution = as_number("E", E, 0) * math.log(odds)
        length = math.ceil(2 * caution / sharpness**2)
        return cls(distance * sharpness / (2 * caution), 0.5, length), stages * length


@dataclass(frozen=True)
class GrowingStages:
    """Theorem 5(b): stage s = 1, 2, … has the step a / (2ˢ ln(s+1)) for ⌈length · ln²(s+1)⌉ steps.

    The paper has no `length` factor. With stages that short most runs stall, whatever a is.

    Parameters
    ----------
    a : float
        The scale of the steps.
    length : float
        The scale of the stages.

    Raises
    ------
    ModelError
        If either is not positive.

    Examples
    --------
    >>> step = sa.GrowingStages(1, length=4)
    >>> [round(step(t), 3) for t in range(4)]
    [0.721, 0.721, 0.228, 0.228]
    """

    a: float
    length: float = 20

    def __post_init__(self) -> None:
        as_number("a", self.a, 0)
        as_number("length", self.length, 0)

    @cached_property
    def _stage_ends(self) -> Floats:
        # After this many halvings a step is 0 in floating point.
        return np.cumsum(np.ceil(self.length * np.log(np.arange(2, 1100)) ** 2))

    def __call__(self, t: Any) -> Any:
        stage = np.searchsorted(self._stage_ends, t, side="right") + 1
        size = self.a * 0.5**stage / np.log(stage + 1)
        return size if np.ndim(size) else float(size)


def check_schedule(name: str, step: object) -> None:
    """For options, where None asks for the default."""
    if step is not None and not callable(step):
        as_number(f"{name} (a schedule or a constant)", step, 0)


def step_size(step: Schedule, t: float) -> float:
    """The step at one count, checked."""
    size = step(t) if callable(step) else step  # type: ignore[arg-type]
    if type(size) is float and 0 <= size < math.inf:
        return size
    return as_number(f"The step at t={t}", size, 0, ends="[)")


def step_sizes(step: Schedule, counts: Ints | Floats) -> Floats:
    """The step at each of many counts. Users' functions need not take arrays."""
    if isinstance(step, PowerSteps | LogSteps | StagedSteps | GrowingStages):
        return np.asarray(step(counts), dtype=np.float64)
    if not callable(step):
        return np.full(len(counts), step_size(step, 0))
    distinct, inverse = np.unique(counts, return_inverse=True)
    # Users' functions get whole numbers, up to where NumPy's functions would refuse them.
    times = [int(t) if t < sys.maxsize else t for t in distinct.tolist()]
    return np.array([step_size(step, t) for t in times])[inverse]
