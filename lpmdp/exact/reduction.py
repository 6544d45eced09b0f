"""At discount 1: the problem that is left once the graph has had its say, and the way back."""

from dataclasses import replace

import numpy as np
from scipy import sparse

from lpmdp._base.arrays import Bools, Floats, Ints, first
from lpmdp.exact.bellman import Estimate
from lpmdp.exact.policy_iteration import EndlessGain
from lpmdp.model.dynamics import Dynamics
from lpmdp.model.graph import NEVER, Graph, rows_at, with_free_endings


def part_of(dynamics: Dynamics, pairs: Ints, node: Ints) -> Dynamics:
    """The model of these pairs alone, in which state s is called node[s].

    The pairs ascend by node. A step to a state whose node is -1 ends the episode.
    """
    rows = rows_at(dynamics.transitions, pairs)
    ending = dynamics.ending[pairs]
    size = int(node.max()) + 1
    columns = node.astype(np.int32, copy=False).take(rows.indices)
    outside = columns < 0
    if outside.any():
        ending = ending + rows @ (node < 0).astype(float)
        rows.data[outside] = 0.0
        columns[outside] = 0
    transitions = sparse.csr_array((rows.data, columns, rows.indptr), shape=(len(pairs), size))
    if outside.any():
        transitions.eliminate_zeros()
    transitions.sum_duplicates()
    counts = np.bincount(node[dynamics.pair_states[pairs]], minlength=size)
    first_pair = np.concatenate([[0], np.cumsum(counts)])
    return Dynamics(transitions, first_pair, ending, np.zeros(size, dtype=bool), dynamics.discount)


def numbered(states: Bools) -> Ints:
    """0, 1, 2, … for the marked states, and -1 for the others."""
    numbers = np.full(len(states), -1, dtype=np.int32)
    numbers[states] = np.arange(np.count_nonzero(states), dtype=np.int32)
    return numbers


class Reduction:
    """A model without its dead ends, and with each free end component as one state.

    In such a component every state can get to every other for nothing, so all have one value, that
    of the best way out. What is left can always end, and has no free loop to tie with the way out.

    Attributes
    ----------
    whole : Graph
        Of the given model, with its closed free sets as endings.
    graph, costs
        The model that is left. It is None if every state is a dead end.
    """

    def __init__(self, graph: Graph, costs: Floats):
        dynamics = graph.dynamics
        self.whole = graph
        self.graph: Graph | None = self.whole
        self.costs = costs
        self._inside = np.zeros(dynamics.n_pairs, dtype=bool)
        self._node: Ints = np.arange(dynamics.n_states)
        self._pairs: Ints = np.arange(dynamics.n_pairs)

        if (self.whole.steps_to_end.states == NEVER).any():
            self.graph = self.whole = Graph(with_free_endings(dynamics, costs))
        safe = self.whole.safe_pairs()
        waiting_pays = first(safe & self.whole.waits & (costs < 0))
        if waiting_pays is not None:
            raise EndlessGain(waiting_pays)
        free = safe & (costs == 0) & ~self.whole.ends & ~self.whole.waits
        component = np.full(dynamics.n_states, -1)
        if free.any():
            component, self._inside = self.whole.end_components(free)
        if self._inside.any() or not safe.all():
            self._collapse(safe, component)

    def _collapse(self, safe: Bools, component: Ints) -> None:
        dynamics = self.whole.dynamics
        alone = self.whole.has(safe) & (component < 0)
        self._node = np.where(component < 0, numbered(alone), alone.sum() + component)
        pairs = np.flatnonzero(safe & ~self._inside)
        self._pairs = pairs[np.argsort(self._node[dynamics.pair_states[pairs]], kind="stable")]
        self.costs = self.costs[self._pairs]
        self.graph = Graph(part_of(dynamics, self._pairs, self._node)) if len(pairs) else None

    def given_pair(self, pair: int) -> int:
        return int(self._pairs[pair])

    def lowered(self, values: Floats) -> Floats:
        """Values of the given states, as values of the states that are left."""
        lowered = np.empty(self._node.max() + 1)
        lowered[self._node[self._node >= 0]] = values[self._node >= 0]
        return lowered

    def lifted_values(self, values: Floats, in_dead_ends: float = np.inf) -> Floats:
        # A dead end's node is -1, which picks the entry appended here.
        return np.append(values, in_dead_ends)[self._node]

    def lifted(self, found: Estimate) -> Estimate:
        """The answer for the given model. In a component, the policy heads for the best way out."""
        if self.graph is self.whole:
            return found
        dynamics = self.whole.dynamics
        exits = self._pairs[found.choice]
        choice = dynamics.first_pair[:-1].copy()
        if self._inside.any():
            leaving = np.zeros(dynamics.n_pairs, dtype=bool)
            leaving[exits] = True
            choice = self.whole.choice_towards(self.whole.steps_to(leaving, leaving | self._inside))
        choice[dynamics.pair_states[exits]] = exits
        values = self.lifted_values(found.values)
        errors = self.lifted_values(found.state_errors, in_dead_ends=0.0)
        return found._replace(values=values, choice=choice, errors=errors)


def with_way_out(dynamics: Dynamics, pairs: Ints) -> tuple[Dynamics, Ints]:
    """The model of these pairs, plus a pair in every state that ends at once.

    Also returns the given pair that each new one stands for, or -1.
    """
    owners = np.concatenate([dynamics.pair_states[pairs], np.arange(dynamics.n_states)])
    order = np.argsort(owners, kind="stable")
    nowhere = sparse.csr_array((dynamics.n_states, dynamics.n_states))
    transitions = sparse.vstack([dynamics.transitions[pairs], nowhere], format="csr")[order]
    ending = np.concatenate([dynamics.ending[pairs], np.ones(dynamics.n_states)])[order]
    first_pair = np.searchsorted(owners[order], np.arange(dynamics.n_states + 1))
    given = np.concatenate([pairs, np.full(dynamics.n_states, -1)])[order]
    return replace(dynamics, transitions=transitions, first_pair=first_pair, ending=ending), given
