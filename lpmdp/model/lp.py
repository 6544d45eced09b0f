"""The occupancy-measure linear program."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

from numpy.typing import ArrayLike

from lpmdp._base.arrays import Floats, ReadOnlyArrays, Sparse, first
from lpmdp._base.errors import ModelError
from lpmdp.model.inputs import as_distribution, per_state
from lpmdp.model.mdp import MDP, check_model, known_costs

PerState: TypeAlias = ArrayLike | Mapping[Any, float]


@dataclass(frozen=True, eq=False)
class OccupancyLP(ReadOnlyArrays):
    """Minimise c @ x subject to A_eq @ x = b_eq and x >= 0, with x in the order of `mdp.pairs`.

    Attributes
    ----------
    c : ndarray
        Each pair's cost, or its reward negated.
    A_eq : sparse array
        The flow constraints, with a row for each state.
    b_eq : ndarray
        Each state's weight.

    Examples
    --------
    >>> lpmdp.occupancy_lp(lpmdp.envs.ring()).A_eq.shape
    (3, 6)
    """

    c: Floats
    A_eq: Sparse
    b_eq: Floats


def occupancy_lp(mdp: MDP, weights: PerState | None = None) -> OccupancyLP:
    """The model as a linear program, ready for `scipy.optimize.linprog`.

    With discount β and weights ξ > 0 (1/S each by default), the constraint of state s′ is
    Σₐ x(s′, a) = ξ(s′) + β Σ x(s, a) P(s′ | s, a). Since `linprog` minimises, `c` holds the
    costs, or the rewards negated.

    Parameters
    ----------
    mdp : MDP
        A model with known costs or rewards.
    weights : array, mapping or Series
        ξ, a positive number for each state.

    Returns
    -------
    OccupancyLP
        Its arrays are `linprog`'s arguments of the same names.

    Raises
    ------
    ModelError
        If the costs are unknown, or a weight is not positive.

    Examples
    --------
    >>> from scipy.optimize import linprog
    >>> lp = lpmdp.occupancy_lp(lpmdp.envs.ring())
    >>> round(linprog(lp.c, A_eq=lp.A_eq, b_eq=lp.b_eq).fun, 6)
    16.75
    """
    check_model(mdp)
    costs = known_costs(mdp, "occupancy_lp").copy()
    return OccupancyLP(costs, mdp.dynamics.flow_columns().T.tocsr(), as_weights(mdp, weights))


def as_weights(mdp: MDP, weights: PerState | None) -> Floats:
    if weights is None:
        return as_distribution("weights", None, mdp.space.state_labels)
    numbers = per_state("weights", weights, mdp.space.state_labels)
    state = first(numbers <= 0)
    if state is not None:
        raise ModelError(
            f"The weight of state {mdp.space.state_labels[state]!r} is {numbers[state]:g}. Make "
            f"every weight positive, or the states that are never reached get no action."
        )
    return numbers
