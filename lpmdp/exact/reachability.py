"""The best or the worst chance of ever arriving."""

from collections.abc import Hashable, Iterable
from dataclasses import replace
from typing import Annotated, Any

import numpy as np
from scipy import sparse

from lpmdp._base.arrays import Bools, Floats, Ints, first, spans
from lpmdp._base.errors import ModelError, as_number, warn
from lpmdp._base.results import along
from lpmdp.exact.optimise import Search
from lpmdp.exact.reduction import numbered, part_of
from lpmdp.exact.solution import Solved
from lpmdp.model.dynamics import Dynamics
from lpmdp.model.graph import NEVER, Graph
from lpmdp.model.labels import Labels
from lpmdp.model.mdp import MDP, check_model
from lpmdp.model.policy import policy_of


class ReachabilitySolution(Solved, kind="reachability solution"):
    """The answer of `solve_reachability`.

    Attributes
    ----------
    policy : Policy
        It attains `values` from every state. It never waits for ever where it could arrive, unless
        the aim is not to arrive.
    values : ndarray
        The chance of arriving from each of `mdp.states`. It is exactly 0 or 1 where the pattern of
        transitions alone settles it.
    objective : float
        The same from `mdp.start`.
    error_bound : float
        No value is further than this from the optimum, or from the policy's own chance.
    converged : bool
        Whether `error_bound` is within the tolerance.
    iterations : int
    targets, avoid : tuple
        The states that were given as such.
    minimise : bool
        Whether the chances are the least possible, and not the greatest.

    Examples
    --------
    >>> lake = lpmdp.from_gymnasium("FrozenLake-v1")
    >>> lpmdp.solve_reachability(lake, 15).to_frame().head(2).round(4)
       state  action  probability_of_reaching
    0      0       0                   0.8235
    1      1       3                   0.8235
    """

    values: Annotated[Floats, along("states", column="probability_of_reaching")]
    targets: tuple[Any, ...] = ()
    avoid: tuple[Any, ...] = ()
    minimise: bool = False


def solve_reachability(
    mdp: MDP,
    targets: Hashable | Iterable[Hashable],
    *,
    avoid: Hashable | Iterable[Hashable] = (),
    minimise: bool = False,
    tol: float = 1e-6,
) -> ReachabilitySolution:
    """The policy with the greatest chance of ever arriving at a target, or with the least.

    The chances are the least solution of p(s) = maxₐ Σ P(s′ | s, a) p(s′), with p = 1 on the
    targets and p = 0 on the states to avoid. Costs and the discount play no part. An episode that
    ends anywhere but in a target has not arrived.

    Parameters
    ----------
    mdp : MDP
    targets : state or list of states
        To start in one counts as arriving.
    avoid : state or list of states
        To enter one before any target counts as never arriving.
    minimise : bool
        Find the least chance, as when the targets are accidents.
    tol : float
        The largest error bound that counts as converged. The chances are computed as exactly as
        arithmetic allows, whatever its value.

    Returns
    -------
    ReachabilitySolution

    Raises
    ------
    ModelError
        If there is no target, a state is unknown, or a state is both a target and to be avoided.

    Examples
    --------
    A gambler who wins each bet with probability 0.4 does best to stake everything at once.

    >>> best = lpmdp.solve_reachability(lpmdp.envs.gambler(), 100)
    >>> best.values[[25, 50, 75]].round(6)
    array([0.16, 0.4 , 0.64])
    >>> best.policy(50)
    50
    """
    check_model(mdp)
    tol = as_number("tol", tol, 0)
    if not isinstance(minimise, bool | np.bool_):
        raise ModelError(f"minimise is {minimise!r}; it must be True or False.")
    states = mdp.space.state_labels
    wanted = _marked(states, targets)
    avoided = _marked(states, avoid)
    if not wanted.any():
        raise ModelError("targets is empty; give at least one state to arrive at.")
    both = first(wanted & avoided)
    if both is not None:
        raise ModelError(f"State {states[both]!r} is in both targets and avoid; keep it in one.")

    graph = Graph(_with_last_steps(mdp, wanted))
    settle = _settle_least if minimise else _settle_greatest
    never, surely, choice = settle(graph, graph.pairs_of(wanted), graph.pairs_of(avoided))
    values = surely.astype(float)
    bound = 0.0
    iterations = 0
    undecided = ~never & ~surely
    if undecided.any():
        # What is left is a total cost, in which a step to a settled state pays that state's chance.
        pairs, rest = _among(graph.dynamics, undecided)
        arriving = (graph.dynamics.transitions @ values)[pairs]
        search = Search(rest, arriving if minimise else -arriving)
        found = search.run()
        values[undecided] = np.minimum(np.abs(found.values), 1.0)
        choice[undecided] = pairs[found.choice]
        bound = min(found.bound, 1.0)
        iterations = search.iterations
    if not bound <= tol:
        warn(
            f"solve_reachability did not converge: its error bound is {bound:.3g}, above "
            f"tol={tol:g}. Rounding error allows no better: raise tol."
        )
    return ReachabilitySolution(
        policy=policy_of(mdp, choice),
        values=values,
        objective=min(float(np.sum(mdp.start * values)), 1.0),
        error_bound=bound,
        converged=bound <= tol,
        iterations=iterations,
        targets=_labels(states, wanted),
        avoid=_labels(states, avoided),
        minimise=bool(minimise),
        mdp=mdp,
    )


def _marked(states: Labels, given: Any) -> Bools:
    """The mask of one state, of several, or a mask itself. A tuple may be one state's label."""
    one = isinstance(given, str) or not isinstance(given, Iterable)
    if isinstance(given, tuple | frozenset) and len(given):
        one = states.find(given) is not None
    labels = [given] if one else list(given)
    may_be_mask = len(labels) == len(states) and not isinstance(states[0], bool)
    if may_be_mask and all(isinstance(label, bool | np.bool_) for label in labels):
        return np.array(labels)
    mask = np.zeros(len(states), dtype=bool)
    mask[states.positions(labels)] = True
    return mask


def _labels(states: Labels, marked: Bools) -> tuple[Any, ...]:
    return tuple(states.labels[state] for state in np.flatnonzero(marked).tolist())


def _with_last_steps(mdp: MDP, wanted: Bools) -> Dynamics:
    """The undiscounted dynamics, in which a step that ends the episode in a target moves there."""
    dynamics = mdp.given
    if dynamics.discount < 1:
        dynamics = replace(dynamics, discount=1.0)
    last = mdp.law.arrivals
    if last is None:
        return dynamics
    arrives = np.append(wanted, False)[last.next_state]  # an unknown state is -1
    places = (last.pair[arrives], last.next_state[arrives])
    steps = sparse.csr_array((last.probability[arrives], places), dynamics.transitions.shape)
    elsewhere = np.bincount(last.pair, last.probability * ~arrives, dynamics.n_pairs)
    ending = np.where(np.diff(steps.indptr) > 0, elsewhere, dynamics.ending)
    return replace(dynamics, transitions=dynamics.transitions + steps, ending=ending)


def _among(dynamics: Dynamics, kept: Bools) -> tuple[Ints, Dynamics]:
    """The pairs of these states, and their model, in which to leave them is to end."""
    states = np.flatnonzero(kept)
    pairs = spans(dynamics.first_pair[states], dynamics.first_pair[states + 1])
    return pairs, part_of(dynamics, pairs, numbered(kept))


def _settle_greatest(graph: Graph, goal: Bools, failure: Bools) -> tuple[Bools, Bools, Ints]:
    """The states that cannot arrive, those that can be sure to, and the best policy in both."""
    hopeful = graph.steps_to(goal, ~failure)
    never = hopeful.states == NEVER
    if 2 * np.count_nonzero(never) > len(never):  # the passes that follow are quicker without them
        pairs, rest = _among(graph.dynamics, ~never)
        _, sure_there, choice_there = _settle_greatest(Graph(rest), goal[pairs], failure[pairs])
        surely, choice = ~never, graph.dynamics.first_pair[:-1].copy()
        surely[~never], choice[~never] = sure_there, pairs[choice_there]
        return never, surely, choice
    unrisky = goal | (~graph.ends & (hopeful.pairs < NEVER))
    sure = graph.sure_steps(goal, unrisky, final=goal)
    return never, sure.states < NEVER, graph.choice_towards(sure)


def _settle_least(graph: Graph, goal: Bools, failure: Bools) -> tuple[Bools, Bools, Ints]:
    """The states that can keep away, those that cannot fail to arrive, and a policy for them."""
    away = graph.avoiding(~goal, final=failure)
    surely = graph.steps_to(away | graph.ends, ~goal).states == NEVER
    choice = graph.dynamics.first_pair[:-1].copy()
    last_first = np.flatnonzero(away)[::-1]
    choice[graph.dynamics.pair_states[last_first]] = last_first
    return graph.has(away), surely, choice
