"""Convex sets whose projection has a closed form, and intersections of sets."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np
from numpy.typing import ArrayLike

from lpmdp._base.arrays import Floats, ReadOnlyArrays, first
from lpmdp._base.errors import (
    ModelError,
    as_count,
    as_finite,
    as_floats,
    as_number,
    check_choice,
    warn,
)
from lpmdp._base.tolerances import FEASIBLE, NEGLIGIBLE, TINY

_FEW_NUMBERS = 200  # up to here, the careful way to a length is also the quick one


class ConvexSet(Protocol):
    """What a set of your own needs. Frank-Wolfe also calls `linear_minimizer(g)`.

    Both take one point, or many as rows, and return the same shape.

    Examples
    --------
    >>> class NonNegative:
    ...     def project(self, y):
    ...         return np.maximum(y, 0)
    >>> sa.psgd(lambda x, rng: x + 1, [3.0], over=NonNegative(), step=0.5, iterations=9).x
    array([0.])
    """

    def project(self, y: Floats, /) -> Floats:
        """The nearest point of the set."""


def as_points(name: str, given: ArrayLike, dimension: int | None) -> Floats:
    points = as_finite(name, given)
    if points.ndim not in (1, 2) or points.size == 0 or dimension not in (None, points.shape[-1]):
        length = "d" if dimension is None else dimension
        raise ModelError(
            f"{name} has shape {points.shape}; it must be ({length},) for one point or "
            f"(R, {length}) for R."
        )
    return points


@dataclass(frozen=True, eq=False, init=False)
class Box(ReadOnlyArrays):
    """The points x with lower ≤ x ≤ upper.

    Parameters
    ----------
    lower, upper : float or array
        A side can be infinite, and a single number serves every coordinate.

    Raises
    ------
    ModelError
        If the box is empty, or the sides differ in length.

    Examples
    --------
    >>> sa.Box(0, [1, np.inf]).project([2, -1])
    array([1., 0.])
    """

    lower: Floats
    upper: Floats

    def __init__(self, lower: ArrayLike = -np.inf, upper: ArrayLike = np.inf):
        low = as_floats("lower", lower)
        high = as_floats("upper", upper)
        if max(low.ndim, high.ndim) > 1 or (low.ndim == high.ndim and low.shape != high.shape):
            raise ModelError("lower and upper must be numbers, or vectors of the same length.")
        low, high = (side.copy() for side in np.broadcast_arrays(low, high))
        empty = first(~((low <= high) & (low < np.inf) & (high > -np.inf)))
        if empty is not None:
            raise ModelError(
                f"The box is empty: coordinate {empty} goes from {low.flat[empty]:g} to "
                f"{high.flat[empty]:g}. Make lower at most upper."
            )
        self.__setstate__({"lower": low, "upper": high})

    @property
    def dimension(self) -> int | None:
        """The length of a point, or None if any will do."""
        return len(self.lower) if self.lower.ndim else None

    def project(self, y: ArrayLike) -> Floats:
        """The nearest point to y, or to each of its rows."""
        return np.minimum(np.maximum(as_points("y", y, self.dimension), self.lower), self.upper)

    def linear_minimizer(self, g: ArrayLike) -> Floats:
        """A point that minimises g @ x."""
        g = as_points("g", g, self.dimension)
        corner = np.where(g > 0, self.lower, np.where(g < 0, self.upper, self.project(0 * g)))
        if np.isinf(corner).any():
            raise ModelError(
                f"g @ x is unbounded below on this box, along coordinate "
                f"{np.argwhere(np.isinf(corner))[0, -1]}. Bound that side, or use psgd."
            )
        return corner


@dataclass(frozen=True, eq=False, init=False)
class Ball(ReadOnlyArrays):
    """The points x with ‖x - center‖ ≤ radius.

    Parameters
    ----------
    center : float or array
        A single number serves every coordinate.
    radius : float
        At least 0.

    Raises
    ------
    ModelError
        If the radius is negative, or the center is not one point.

    Examples
    --------
    >>> sa.Ball([0, 0], 5).project([6, 8])
    array([3., 4.])
    """

    center: Floats
    radius: float

    def __init__(self, center: ArrayLike, radius: float):
        point = as_finite("center", center).copy()
        if point.ndim > 1:
            raise ModelError(f"center has shape {point.shape}; it must be one point.")
        if as_number("radius", radius) < 0:
            raise ModelError(f"The ball is empty: its radius is {radius}. Make it at least 0.")
        self.__setstate__({"center": point, "radius": float(radius)})

    @property
    def dimension(self) -> int | None:
        """The length of a point, or None if any will do."""
        return len(self.center) if self.center.ndim else None

    def project(self, y: ArrayLike) -> Floats:
        """The nearest point to y, or to each of its rows."""
        y = as_points("y", y, self.dimension)
        offset = y - self.center
        length = np.maximum(lengths_of(offset), TINY)
        return np.where(length > self.radius, self.center + self.radius * (offset / length), y)

    def linear_minimizer(self, g: ArrayLike) -> Floats:
        """A point that minimises g @ x."""
        g = as_points("g", g, self.dimension)
        return self.center - self.radius * (g / np.maximum(lengths_of(g), TINY))


def lengths_of(rows: Floats) -> Floats:
    """Each row's Euclidean length, as a column, even if its squares leave the range of floats."""
    if rows.size > _FEW_NUMBERS:
        squares = np.einsum("...i,...i", rows, rows)[..., None]
        if squares.min() > TINY and squares.max() < np.inf:
            return np.asarray(np.sqrt(squares))
    lengths: Floats = np.hypot.reduce(rows, axis=-1, initial=0.0, keepdims=True)
    return lengths


@dataclass(frozen=True)
class Simplex:
    """The points x ≥ 0 with Σx = total.

    Parameters
    ----------
    dimension : int
        The length of a point. By default any will do.
    total : float
        At least 0.

    Raises
    ------
    ModelError
        If the total is negative.

    Examples
    --------
    >>> sa.Simplex().project([1.0, 0.5, -2.0])
    array([0.75, 0.25, 0.  ])
    """

    dimension: int | None = None
    total: float = 1.0

    def __post_init__(self) -> None:
        if self.dimension is not None:
            as_count("dimension", self.dimension)
        if as_number("total", self.total) < 0:
            raise ModelError(
                f"The simplex is empty: its total is {self.total}. Make it at least 0."
            )

    def project(self, y: ArrayLike) -> Floats:
        """The nearest point to y, or to each of its rows."""
        y = as_points("y", y, self.dimension)
        y = y - y.max(axis=-1, keepdims=True)  # so that a large common part costs no digits
        # The threshold is the largest of those that would keep the top 1, 2, … entries.
        surplus = np.cumsum(-np.sort(-y, axis=-1), axis=-1) - self.total
        threshold = (surplus / np.arange(1, y.shape[-1] + 1)).max(axis=-1, keepdims=True)
        nearest: Floats = np.maximum(y - threshold, 0.0)
        return nearest

    def linear_minimizer(self, g: ArrayLike) -> Floats:
        """A vertex that minimises g @ x."""
        g = as_points("g", g, self.dimension)
        return np.where(np.arange(g.shape[-1]) == g.argmin(-1)[..., None], float(self.total), 0.0)


@dataclass(frozen=True, eq=False, init=False)
class Intersection:
    """The points that lie in all of the given sets. It has no linear minimiser.

    Parameters
    ----------
    *sets : ConvexSet
        One or more, of the same dimension.
    method : str
        "dykstra" finds the nearest point. "bregman" projects onto each set in turn, which finds
        a feasible point only, not the nearest.
    tol : float
        Stop when a whole cycle moves the point by less than this, relative to its size.
    max_iterations : int
        The most cycles. Reaching it warns.

    Raises
    ------
    ModelError
        If the sets differ in dimension. `project` raises it if they have no point in common.

    Examples
    --------
    >>> quarter = sa.Intersection(sa.Box(0), sa.Ball([0, 0], 1))
    >>> quarter.project([3, -2]).round(6)
    array([1., 0.])
    """

    sets: tuple[ConvexSet, ...]
    method: str
    tol: float
    max_iterations: int
    dimension: int | None

    def __init__(
        self,
        *sets: ConvexSet,
        method: str = "dykstra",
        tol: float = NEGLIGIBLE,
        max_iterations: int = 10_000,
    ):
        check_choice("method", method, ("dykstra", "bregman"))
        if not sets or not all(hasattr(one, "project") for one in sets):
            raise ModelError("Give Intersection one or more sets, as in Intersection(box, ball).")
        dimensions = {getattr(one, "dimension", None) for one in sets} - {None}
        if len(dimensions) > 1:
            raise ModelError(f"The sets have the dimensions {dimensions}; give them the same one.")
        vars(self).update(
            sets=sets,
            method=method,
            tol=as_number("tol", tol, 0),
            max_iterations=as_count("max_iterations", max_iterations),
            dimension=dimensions.pop() if dimensions else None,
        )

    def project(self, y: ArrayLike) -> Floats:
        """The nearest point to y, or to each of its rows; with "bregman", a feasible point."""
        x = as_points("y", y, self.dimension)
        # Each row is judged by its own size, so that a large one hides nothing in the others.
        given_sizes = np.abs(x).max(axis=-1)
        corrections = [np.zeros_like(x) for _ in self.sets]
        for _ in range(self.max_iterations):
            x, moved = self._cycle(x, corrections if self.method == "dykstra" else None)
            if (moved <= self.tol * np.maximum(given_sizes, np.abs(x).max(axis=-1))).all():
                return x
        self._refuse_if_empty(x)
        warn(
            f"The projection onto the intersection did not converge in max_iterations="
            f"{self.max_iterations} cycles: the last one still moved {moved.max():.2g}. "
            f"Raise it, or tol."
        )
        return x

    def linear_minimizer(self, g: ArrayLike) -> Floats:
        """Raises `ModelError`: the sets' own minimisers say nothing of their intersection's."""
        raise ModelError("An Intersection has no linear minimiser; use psgd, or one Polytope.")

    def _cycle(self, x: Floats, corrections: list[Floats] | None) -> tuple[Floats, Floats]:
        """Project onto each set. Dykstra first gives back what that set took off last time."""
        moved = np.zeros(x.shape[:-1])
        for turn, one in enumerate(self.sets):
            point = x if corrections is None else x + corrections[turn]
            nearest = one.project(point)
            if corrections is not None:
                corrections[turn] = point - nearest
            moved = np.maximum(moved, np.abs(nearest - x).max(axis=-1))
            x = nearest
        return x, moved

    def _refuse_if_empty(self, x: Floats) -> None:
        """Plain cycles close in on a common point if there is one; else they repeat, with a gap."""
        for _ in range(2000):
            before = x
            x, moved = self._cycle(x, None)
            gap = moved.max()
            if gap <= FEASIBLE * np.abs(x).max():
                return
            if np.abs(x - before).max() <= FEASIBLE * gap:
                raise ModelError(
                    f"The intersection is empty: its sets stay {gap:.3g} apart. Enlarge one."
                )
