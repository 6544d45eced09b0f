"""Finite Markov chains, as the Markov-noise analysis uses them."""

import numpy as np
from numpy.typing import ArrayLike

from lpmdp._base.arrays import Bools, Floats, Ints, first
from lpmdp._base.errors import ModelError, as_finite
from lpmdp._base.tolerances import is_feasible, is_zero


def stationary_law(transitions: ArrayLike) -> Floats:
    """The π with πP = π, for a chain with one closed class. It may be periodic.

    Parameters
    ----------
    transitions : array
        P, with a row of probabilities for each state.

    Returns
    -------
    ndarray
        The share of time that the chain spends in each state.

    Raises
    ------
    ModelError
        If a row does not hold probabilities, or the chain has several closed classes.

    Examples
    --------
    >>> sa.stationary_law([[0.7, 0.3], [0.1, 0.9]])
    array([0.25, 0.75])
    """
    matrix = as_finite("transitions", transitions)
    if matrix.ndim != 2 or matrix.shape[0] != matrix.shape[1] or matrix.size == 0:
        raise ModelError(f"transitions has shape {matrix.shape}; it must be square.")
    improper = first(~are_distributions(matrix))
    if improper is not None:
        raise ModelError(f"Row {improper} of transitions must hold probabilities that sum to 1.")
    closed = _closed_class(matrix)
    law = np.zeros(len(matrix))
    law[closed] = _eliminated(np.maximum(matrix[np.ix_(closed, closed)], 0.0))
    return law


def are_distributions(rows: Floats) -> Bools:
    """Whether each row holds probabilities that sum to 1."""
    none_negative = is_zero(np.minimum(rows, 0.0), 1.0, rows.shape[-1]).all(axis=-1)
    return np.asarray(none_negative & is_feasible(np.abs(rows.sum(axis=-1) - 1), 1.0))


def _closed_class(matrix: Floats) -> Ints:
    """The states of the one class that the chain never leaves."""
    from scipy.sparse.csgraph import connected_components

    count, component = connected_components(matrix > 0, connection="strong")
    sources, targets = np.nonzero(matrix > 0)
    leaving = component[sources] != component[targets]
    closed = np.setdiff1d(np.arange(count), component[sources[leaving]])
    if len(closed) > 1:
        raise ModelError(
            f"The chain has {len(closed)} closed classes, so its stationary law is not unique. "
            f"Pass one class at a time."
        )
    return np.flatnonzero(component == closed[0])


def _eliminated(moves: Floats) -> Floats:
    """Grassmann, Taksar and Heyman's method. It never subtracts, so rare moves lose no digits."""
    for state in range(len(moves) - 1, 0, -1):
        # Watch the chain only while it is in this state or an earlier one.
        later = slice(state + 1, None)
        moves[state, :state] += moves[state, later] @ moves[later, :state]
        moves[:state, state] += moves[:state, later] @ moves[later, state]
        moves[:state, state] /= moves[state, :state].sum()
    law = np.ones(len(moves))
    for state in range(1, len(moves)):
        law[state] = law[:state] @ moves[:state, state]
        law[: state + 1] /= law[: state + 1].sum()
    return law


def mean_field(transitions: ArrayLike, field: ArrayLike) -> Floats:
    """h = Σ π(y) f(y): what a recursion driven by the chain follows on average.

    Parameters
    ----------
    transitions : array
        As in `stationary_law`.
    field : array
        f, with a number or a row for each state y of the chain.

    Returns
    -------
    ndarray
        h, in the shape of one row of `field`.

    Raises
    ------
    ModelError
        As `stationary_law` does, or if `field` has the wrong shape.

    Examples
    --------
    >>> sa.mean_field([[0.7, 0.3], [0.1, 0.9]], [[4.0], [8.0]])
    array([7.])
    """
    law = stationary_law(transitions)
    return law @ _as_field(field, len(law))


def poisson_solution(transitions: ArrayLike, field: ArrayLike) -> Floats:
    """The v with v - Pv = f - h and πv = 0, which splits Markov noise into a martingale and a rest.

    Parameters
    ----------
    transitions, field : array
        As in `mean_field`.

    Returns
    -------
    ndarray
        v, in the shape of `field`.

    Raises
    ------
    ModelError
        As `mean_field` does.

    Examples
    --------
    >>> sa.poisson_solution([[0, 1], [1, 0]], [2, 0])
    array([ 0.5, -0.5])
    """
    law = stationary_law(transitions)
    values = _as_field(field, len(law))
    # I - P, with the chance of leaving on its diagonal: 1 - P(y, y) would lose a small one.
    system = -np.array(transitions, dtype=float)
    np.fill_diagonal(system, 0.0)
    np.fill_diagonal(system, -system.sum(axis=1))
    # The equation leaves a constant free. Fix v at the likeliest state, and then shift it.
    others = np.arange(len(law)) != law.argmax()
    centred = values - law @ values
    solution = np.zeros_like(values)
    solution[others] = np.linalg.solve(system[np.ix_(others, others)], centred[others])
    return solution - law @ solution


def _as_field(field: ArrayLike, states: int) -> Floats:
    values = as_finite("field", field)
    if values.ndim not in (1, 2) or len(values) != states:
        raise ModelError(f"field has shape {values.shape}; give it {states} rows, one a state.")
    return values
