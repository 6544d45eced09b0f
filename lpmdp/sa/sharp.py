"""How steeply a linear objective rises from its optimum over a polytope."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from lpmdp._base.arrays import Bools, Floats
from lpmdp._base.errors import ModelError, as_finite
from lpmdp._base.tolerances import is_zero, rounding_error
from lpmdp.sa.polytope import Polytope
from lpmdp.sa.sets import Box, Simplex

_MOST_COORDINATES = 1000
_MOST_EDGES = 2000  # at one corner; the same for the optimal corners of a small polytope
_MOST_WORK = 10**10  # the optimal corners times the cube of the dimension
# Edges come from inverting a matrix, whose rounding error is allowed to be that of so long a sum.
_TERMS = 10_000


class _Region(NamedTuple):
    """A polytope's inequalities, in the directions along which it has any width."""

    normals: Floats  # a row of length 1 for each inequality
    directions: Floats  # orthonormal columns


def sharpness(cost: ArrayLike, polytope: Any) -> float:
    """κ, the least rise in a linear objective for each unit of distance from its optimum.

    This is the largest κ for which condition (D1) of Law, Walton and Yang holds::

        cost @ (x - x*) ≥ κ ‖x - x*‖

    for every x in the polytope, where x* is the optimal point nearest to x. Their Lemma 11 shows
    that κ > 0. PSGD's error settles at the order of step · noise² / κ, so a small κ, which means a
    near tie, makes a problem hard. The least rise is along an edge that leaves an optimal corner,
    so those edges are listed and measured.

    Parameters
    ----------
    cost : array
        The objective is cost @ x. It has at most 1,000 entries.
    polytope : Polytope, Box, Simplex, FlowPolytope or OccupancyLP
        It may be unbounded. For an MDP, take the cost from `lpmdp.occupancy_lp`.

    Returns
    -------
    float
        κ, which is inf if every point is optimal.

    Raises
    ------
    ModelError
        If the set is no polytope, or the objective has no least value on it. Also if a corner has
        over 2,000 edges, or too many corners are optimal: over 2,000, or over 10¹⁰ / n³ in n
        dimensions. Ties between identical actions do not count.

    Examples
    --------
    The paper's polytope has κ = 2/√5, along the edge from (2, 1) to (4, 0):

    >>> region = sa.Polytope([[-1, -1], [-1, -2], [-1, 0], [0, -1]], [-3, -4, 0, 0])
    >>> round(sa.sharpness([4, 6], region), 6)
    0.894427

    >>> ring = lpmdp.envs.ring()
    >>> lp = lpmdp.occupancy_lp(ring)
    >>> round(sa.sharpness(lp.c, lp), 4)
    0.2483
    """
    cost = as_finite("cost", cost)
    if cost.ndim != 1 or not 1 <= len(cost) <= _MOST_COORDINATES:
        raise ModelError(
            f"cost has shape {cost.shape}; give a vector of 1 to {_MOST_COORDINATES:,} numbers."
        )
    H, b = _inequalities(polytope, len(cost))
    if not hasattr(polytope, "linear_minimizer"):
        polytope = Polytope(H, b)
    optimum = polytope.linear_minimizer(cost)

    lengths = np.linalg.norm(H, axis=1)
    normals = H[lengths > 0] / lengths[lengths > 0, None]
    slack = (b - H @ optimum)[lengths > 0] / lengths[lengths > 0]
    noise = rounding_error(np.abs(optimum).max(), _TERMS)
    slack[slack <= noise] = 0.0

    region, kept = _without_equalities(normals, slack)
    if region.directions.size == 0:
        return math.inf
    return _least_rise(cost, region, _to_a_corner(region, slack[kept], noise), noise)


def _inequalities(polytope: Any, dimension: int) -> tuple[Floats, Floats]:
    """Any of the polytopes as Hx ≤ b."""
    length = len(polytope.c) if hasattr(polytope, "A_eq") else getattr(polytope, "dimension", None)
    if length not in (None, dimension):
        raise ModelError(f"cost has {dimension} entries, but the polytope's points have {length}.")
    identity = np.eye(dimension)
    if isinstance(polytope, Polytope):
        return polytope.H, polytope.b
    if isinstance(polytope, Box):
        ones = np.ones(dimension)
        sides = np.concatenate([polytope.upper * ones, -polytope.lower * ones])
        return np.vstack([identity, -identity])[sides < np.inf], sides[sides < np.inf]
    if isinstance(polytope, Simplex):
        return _standard_form(np.ones((1, dimension)), np.array([polytope.total]))
    if hasattr(polytope, "A_eq"):
        return _standard_form(polytope.A_eq.toarray(), polytope.b_eq)
    if hasattr(polytope, "inequalities"):
        H, b = polytope.inequalities()
        return H.toarray(), b
    raise ModelError(
        f"sharpness needs a polytope, not {type(polytope).__name__}. Give an sa.Polytope, Box or "
        f"Simplex, or for an MDP its lpmdp.FlowPolytope."
    )


def _standard_form(A: Floats, b: Floats) -> tuple[Floats, Floats]:
    """Ax = b and x ≥ 0, as inequalities."""
    dimension = A.shape[1]
    return np.vstack([A, -A, -np.eye(dimension)]), np.concatenate([b, -b, np.zeros(dimension)])


def _without_equalities(normals: Floats, slack: Floats) -> tuple[_Region, Bools]:
    """The region, and which inequalities it keeps. Two tight ones that face are an equality."""
    from scipy.linalg import null_space

    tight = {tuple(normal) for normal in normals[slack == 0]}
    is_equality = np.array([tuple(-normal) in tight for normal in normals], bool) & (slack == 0)
    # Along a whole line that lies in the polytope, neither the cost nor the distance changes.
    lines = null_space(normals).T
    directions = null_space(np.vstack([normals[is_equality], lines]))
    kept = ~is_zero(np.linalg.norm(normals @ directions, axis=1), 1.0, _TERMS)
    return _Region(normals[kept], directions), kept


def _to_a_corner(region: _Region, slack: Floats, noise: float) -> Floats:
    """From an optimal point, move within its face to a corner. A point is known by its slack."""
    from scipy.linalg import null_space

    while True:
        free = null_space(region.normals[slack == 0] @ region.directions)
        if free.size == 0:
            return slack
        direction = region.directions @ free[:, 0]
        approach = region.normals @ direction
        if approach.max() < -approach.min():
            direction = -direction
        slack = _far_end(region, slack, direction, noise)


def _far_end(region: _Region, slack: Floats, direction: Floats, noise: float) -> Floats:
    """The slack where a move in this direction is stopped, or where it began if it never is."""
    approach = region.normals @ direction
    approach[is_zero(approach, 1.0, _TERMS)] = 0.0
    stops = (approach > 0) & (slack > 0)
    if not stops.any():
        return slack
    distance = (slack[stops] / approach[stops]).min()
    remaining = slack - distance * approach
    return np.where(remaining <= noise + rounding_error(distance, _TERMS), 0.0, remaining)


def _least_rise(cost: Floats, region: _Region, corner: Floats, noise: float) -> float:
    """Visit each optimal corner by the level edges between them, and measure the other edges."""
    most_corners = min(_MOST_EDGES, _MOST_WORK // region.directions.shape[1] ** 3)
    waiting = [corner]
    seen = {(corner == 0).tobytes()}
    least = math.inf
    while waiting:
        corner = waiting.pop()
        edges = _edges(region, corner == 0)
        rises = edges @ cost
        rises[is_zero(rises, np.abs(edges) @ np.abs(cost), _TERMS)] = 0.0
        if (rises < 0).any():  # a solver's tolerance left us beside the optimum, so start again
            lower = _far_end(region, corner, edges[rises.argmin()], noise)
            if lower is corner:
                raise ModelError("cost @ x is unbounded below on this polytope. Bound it.")
            return _least_rise(cost, region, lower, noise)

        level_edges = edges[rises == 0]
        for edge in np.argsort(rises):
            # An edge of length 1 ends at most 1 from the optimum, so a steep one cannot win.
            if 0 < rises[edge] < least:
                least = min(least, rises[edge] / _distance_to_cone(edges[edge], level_edges))
        for direction in level_edges:
            if _is_mirrored(region, direction):
                continue
            neighbour = _far_end(region, corner, direction, noise)
            if (neighbour == 0).tobytes() not in seen:
                seen.add((neighbour == 0).tobytes())
                waiting.append(neighbour)
        if len(seen) > most_corners:
            raise ModelError(
                f"Over {most_corners:,} corners are optimal, too many to visit. Merge or remove "
                f"the choices that tie."
            )
    return float(least)


def _is_mirrored(region: _Region, direction: Floats) -> bool:
    """Whether the polytope is its own mirror image along an edge, as with two identical actions.

    The corner at the far end is then just like this one, and need not be visited.
    """
    crossed = region.normals[~is_zero(region.normals @ direction, 1.0, _TERMS)]
    if len(crossed) != 2:
        return False
    reflected = crossed[0] - 2 * (crossed[0] @ direction) * direction
    return bool(is_zero(reflected - crossed[1], 1.0, _TERMS).all())


def _distance_to_cone(point: Floats, rays: Floats) -> float:
    from scipy.optimize import nnls

    return float(nnls(rays.T, point)[1] if len(rays) else np.linalg.norm(point))


def _edges(region: _Region, tight: Bools) -> Floats:
    """The directions of the edges at a corner, as rows of length 1, by double description."""
    from scipy.linalg import qr

    faces = region.normals[tight] @ region.directions
    dimension = faces.shape[1]
    order = qr(faces.T, mode="r", pivoting=True)[1]
    # Where just enough faces meet, each edge leaves one of them and stays on the rest.
    rays = _unit(-np.linalg.inv(faces[order[:dimension]]).T)
    on_face = ~np.eye(dimension, dtype=bool)
    for face in faces[order[dimension:]]:
        rays, on_face = _cut(rays, on_face, face)
    edges = rays @ region.directions.T
    return np.where(is_zero(edges, 1.0, _TERMS), 0.0, edges)


def _cut(rays: Floats, on_face: Bools, face: Floats) -> tuple[Floats, Bools]:
    """Cut a cone with one more face. A new ray joins two neighbours on opposite sides of it."""
    heights = rays @ face
    heights[is_zero(heights, 1.0, _TERMS)] = 0.0
    new_rays = list(rays[heights <= 0])
    new_on_face = list(np.column_stack([on_face, heights == 0])[heights <= 0])
    inner = np.flatnonzero(heights < 0)
    for outside in np.flatnonzero(heights > 0):
        shared = on_face[inner] & on_face[outside]
        could_be_neighbours = shared.sum(axis=1) >= rays.shape[1] - 2
        for inside in inner[could_be_neighbours]:
            common = on_face[inside] & on_face[outside]
            if on_face[:, common].all(axis=1).sum() == 2:  # no third ray lies between them
                new_rays.append(heights[outside] * rays[inside] - heights[inside] * rays[outside])
                new_on_face.append(np.append(common, True))
        if len(new_rays) > _MOST_EDGES:
            raise ModelError(
                f"Over {_MOST_EDGES:,} edges meet at an optimal corner, too many to list. Remove "
                f"redundant inequalities, or use a smaller problem."
            )
    rays = np.reshape(new_rays, (-1, len(face)))
    return _unit(rays), np.reshape(new_on_face, (-1, on_face.shape[1] + 1)).astype(bool)


def _unit(rows: Floats) -> Floats:
    scaled: Floats = rows / np.linalg.norm(rows, axis=1, keepdims=True)
    return scaled
