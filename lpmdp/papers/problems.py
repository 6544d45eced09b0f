"""The test problems of Law, Walton and Yang. The starts are ours, as the paper gives none."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.random import Generator

from lpmdp import sa
from lpmdp._base.arrays import Floats
from lpmdp._base.tolerances import ACCURATE, TINY

Measure: TypeAlias = Callable[[Floats], Floats]


class Problem(NamedTuple):
    """Each function takes a row of x for each run."""

    gradient: Callable[[Floats, Generator], Any]  # noisy
    value: Callable[[Floats, Generator], Any]  # noisy
    over: Any
    start: Any
    error: Measure

    def starts(self, runs: int) -> Floats:
        return np.tile(self.start, (runs, 1))


def distance_to(*optimum: float) -> Measure:
    return lambda x: np.linalg.norm(x - optimum, axis=-1)


def linear(cost: Any, *, over: Any, start: Any, error: Measure, noise_sd: float = 1.0) -> Problem:
    """A linear objective whose coefficients are seen with Gaussian noise."""

    def gradient(x: Floats, rng: Generator) -> Any:
        return cost + noise_sd * rng.standard_normal(x.shape)

    def value(x: Floats, rng: Generator) -> Any:
        return np.vecdot(gradient(x, rng), x)

    return Problem(gradient, value, over, start, error)


def cone(*tip: float, over: Any = None) -> Problem:
    """The distance to a point, whose graph is a cone with κ = 1."""
    distance = distance_to(*tip)

    def gradient(x: Floats, rng: Generator) -> Any:
        lengths = np.maximum(distance(x), TINY)
        return (x - tip) / lengths[:, None] + rng.standard_normal(x.shape)

    def value(x: Floats, rng: Generator) -> Any:
        return distance(x) + rng.normal(0, 0.1, len(x))

    return Problem(gradient, value, over, [5, 5], distance)


def ridge() -> Problem:
    """Least squares for the coefficients (1, -1), kept non-negative and in a disc."""
    radius = 0.9**0.5

    def sample(x: Floats, rng: Generator) -> tuple[Floats, Floats]:
        features = rng.standard_normal(x.shape)
        residual = np.vecdot(features, x - [1, -1]) - rng.standard_normal(len(x))
        return features, residual

    def gradient(x: Floats, rng: Generator) -> Floats:
        features, residual = sample(x, rng)
        return features * residual[:, None]

    def value(x: Floats, rng: Generator) -> Floats:
        _, residual = sample(x, rng)
        return residual**2 / 2

    region = sa.Intersection(sa.Box(0), sa.Ball(0, radius))
    return Problem(gradient, value, region, [0, 0], distance_to(radius, 0))


_BALLS = [sa.Ball(center, 2) for center in ([1, 0, 0], [-1, 0, 0], [0, 1, 0])]
_SIDES = [[-1, -1], [-1, -2], [-1, 0], [0, -1], [1, 0], [0, 1]]

CIRCLE = cone(7, 7, over=sa.Ball([0, 0], 15))
RIDGE = ridge()
SPHERES = linear(
    np.array([0, 0.2, -1]),
    over=sa.Intersection(*_BALLS, tol=ACCURATE),
    start=[0, 0, 0],
    error=distance_to(0, 0, 3**0.5),
)
POLYTOPE = linear(
    np.array([4, 6]),
    over=sa.Polytope(_SIDES, [-3, -4, 0, 0, 5, 5]),
    start=[5, 5],
    error=distance_to(2, 1),
)
SIMPLEX = linear(
    np.arange(1, 51), over=sa.Simplex(), start=[0.02] * 50, error=lambda x: x @ np.arange(50)
)
CORNER = linear(
    np.array([4, 6]), over=sa.Box([2, 1]), start=[5, 5], error=distance_to(2, 1), noise_sd=5
)
