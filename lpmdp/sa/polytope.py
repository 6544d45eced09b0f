"""Polytopes given by inequalities."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from lpmdp._base.arrays import Bools, Floats, ReadOnlyArrays
from lpmdp._base.errors import ModelError, as_finite, warn
from lpmdp._base.tolerances import NEGLIGIBLE, is_feasible, rounding_error
from lpmdp.linalg.programs import Answer, Program
from lpmdp.linalg.simplex import Status
from lpmdp.sa.sets import as_points, lengths_of

_MOST_PASSES = 5  # each gains about twelve digits


@dataclass(frozen=True, eq=False, init=False)
class Polytope(ReadOnlyArrays):
    """The points x with Hx ≤ b. Write an equality as two inequalities.

    Parameters
    ----------
    H : array
        A row for each inequality, and a column for each coordinate.
    b : array
        The limit of each row.

    Raises
    ------
    ModelError
        If no point meets all the inequalities.

    Examples
    --------
    >>> triangle = sa.Polytope([[-1, 0], [0, -1], [1, 1]], [0, 0, 1])
    >>> triangle.project([1, 1]), triangle.linear_minimizer([1, -1]).round(9) + 0
    (array([0.5, 0.5]), array([0., 1.]))
    """

    H: Floats
    b: Floats

    def __init__(self, H: ArrayLike, b: ArrayLike):
        rows = as_finite("H", H).copy()
        if rows.ndim != 2 or rows.size == 0:
            raise ModelError(f"H has shape {rows.shape}; give it a row for each inequality.")
        bounds = as_finite("b", b, (len(rows),)).copy()
        lengths = lengths_of(rows)
        lengths[lengths == 0] = 1.0
        self._normals: Floats
        self._offsets: Floats
        self.__setstate__(
            {"H": rows, "b": bounds, "_normals": rows / lengths, "_offsets": bounds / lengths[:, 0]}
        )
        if self._dual(np.zeros(self.dimension)).status is not Status.SOLVED:
            raise ModelError("The polytope is empty: no x has Hx ≤ b. Check the signs, or relax b.")

    @property
    def dimension(self) -> int:
        """The length of a point."""
        return int(self.H.shape[1])

    def project(self, y: ArrayLike) -> Floats:
        """The nearest point to y, or to each of its rows, exactly."""
        points = as_points("y", y, self.dimension)
        for _ in range(_MOST_PASSES):
            given = points
            points = _face_by_face(self._project_onto_face, given)
            # A far point leaves its own rounding error in the answer, which can dwarf the set.
            is_near = np.abs(given).max() <= 1000 * np.abs(points).max(axis=-1).min()
            if is_near or self._contains(points):
                break
        return points

    def linear_minimizer(self, g: ArrayLike) -> Floats:
        """A point that minimises g @ x. Raises `ModelError` if g @ x has no lower bound."""
        return _face_by_face(self._best_vertex, as_points("g", g, self.dimension))

    def _contains(self, points: Floats) -> bool:
        excess = points @ self._normals.T - self._offsets
        return bool(is_feasible(excess, np.abs(points) @ np.abs(self._normals.T)).all())

    def _project_onto_face(self, y: Floats) -> tuple[Floats, Bools]:
        from scipy.optimize import nnls

        excess = y @ self._normals.T - self._offsets
        worst = excess[0].argmax()
        if excess[0, worst] <= rounding_error(np.abs(y[0]) @ np.abs(self._normals[worst])):
            return y, excess.max(axis=1) <= 0
        # Lawson and Hanson's least-distance programming finds the face that is nearest to y[0].
        system = np.vstack([-self._normals.T, excess[0] / excess[0, worst]])
        weights = nnls(system, np.eye(len(system))[-1], maxiter=30 * sum(system.shape))[0]
        face = weights > rounding_error(weights.max(), terms=50)
        inverse = np.linalg.pinv(self._normals[face])
        move = excess[:, face] @ inverse.T
        x = y - move
        slack = NEGLIGIBLE * np.abs(y).max(axis=1, keepdims=True)
        pushes = (move @ inverse >= 0).all(axis=1)
        return x, pushes & (x @ self._normals.T - self._offsets <= slack).all(axis=1)

    def _best_vertex(self, g: Floats) -> tuple[Floats, Bools]:
        answer = self._dual(g[0])
        if answer.status is not Status.SOLVED:
            raise ModelError("g @ x is unbounded below on this polytope. Bound it, or use psgd.")
        if not answer.checked:
            warn(
                "The polytope's numbers differ so much in size that its best vertex may be "
                "inexact. Choose units that bring the coordinates nearer to each other."
            )
        face = self._normals[answer.x > 0]
        weights = np.maximum(-g @ np.linalg.pinv(face), 0.0)
        miss = np.abs(weights @ face + g)
        same = (miss <= NEGLIGIBLE * (weights @ np.abs(face))).all(axis=1)
        return np.broadcast_to(answer.prices + 0.0, g.shape), same

    def _dual(self, g: Floats) -> Answer:
        """Minimise b @ w over w ≥ 0 with Hᵀw = -g. Its prices are the x that minimises g @ x."""
        answer = Program(self.b, self.H.T, -g).solve_closely()
        if answer.status is Status.SOLVED:
            return answer
        # Rounding alone can leave an equality no room, or tilt g against an endless face.
        return Program(self.b + NEGLIGIBLE * np.abs(self.b), self.H.T, -g).solve()


def _face_by_face(solve: Callable[[Floats], tuple[Floats, Bools]], points: Floats) -> Floats:
    """Many runs share a few faces. `solve` finds the first row's, and says which rows it suits."""
    rows = np.atleast_2d(points)
    answers = np.empty_like(rows)
    waiting = np.arange(len(rows))
    while len(waiting):
        found, suits = solve(rows[waiting])
        suits[0] = True
        answers[waiting[suits]] = found[suits]
        waiting = waiting[~suits]
    return answers.reshape(points.shape)
