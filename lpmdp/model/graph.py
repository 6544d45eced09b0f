"""What can reach what. These facts make discount 1 and average costs safe."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, lru_cache
from operator import call
from typing import Any, NamedTuple, TypeVar

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from lpmdp._base.arrays import Bools, Floats, Ints, Sparse, first
from lpmdp._base.errors import ModelError
from lpmdp._base.jit import Indices, kernel, unsigned
from lpmdp.model.dynamics import Dynamics
from lpmdp.model.mdp import MDP

NEVER = np.iinfo(np.int32).max  # the number of steps to what cannot be reached
_WORTH_KEEPING = 200_000  # transitions; what is known of a larger model would hold much memory

_Made = TypeVar("_Made")


class Arrivals(NamedTuple):
    """The pairs that can lead to state s are pair[start[s]:start[s + 1]]."""

    start: Indices
    pair: Indices
    pair_states: Indices


class Components(NamedTuple):
    """Strongly connected components, numbered so that no edge leads to a higher number.

    Component c holds order[cuts[c]:cuts[c + 1]]. Within it, a state comes after all its successors
    but those that close a cycle.
    """

    label: Ints
    order: Indices
    cuts: Indices


@kernel
def draw_in(
    arrivals: Arrivals,
    seeds: Bools,
    allowed: Bools,
    needed: Ints,
    steps: Ints,
    pair_steps: Ints,
    queue: Indices,
) -> None:
    """Grow a set of states backwards, breadth first, and count the steps to a seed.

    A pair is drawn in if it is a seed or can lead into the set, but only if it is allowed. A state
    joins once `needed[state]` of its pairs are in, or at once if that is 0. With 1 this finds who
    can reach a seed, and with all its pairs who cannot avoid one. The steps start at NEVER.
    """
    for pair in range(len(seeds)):
        if seeds[pair] and allowed[pair]:
            pair_steps[pair] = 0
            needed[arrivals.pair_states[pair]] -= 1
    length = 0
    for state in range(len(steps)):
        if needed[state] <= 0:
            steps[state] = 0
            queue[length] = state
            length += 1
    head = 0
    while head < length:
        joined = queue[head]
        head += 1
        for entry in range(arrivals.start[joined], arrivals.start[joined + 1]):
            leading = arrivals.pair[entry]
            if allowed[leading] and pair_steps[leading] == NEVER:
                pair_steps[leading] = steps[joined] + 1
                owner = arrivals.pair_states[leading]
                needed[owner] -= 1
                if needed[owner] == 0:
                    steps[owner] = steps[joined] + 1
                    queue[length] = owner
                    length += 1


@kernel
def _search(
    first_edge: Indices, successor: Indices, found: Components, next_edge: Indices, scratch: Indices
) -> int:
    """Tarjan's depth-first search, with its own stack. Returns the number of components."""
    path = scratch[0]
    met = scratch[1]  # when each state was first met, counted from 1
    lowest = scratch[2]  # the earliest such time that it can get back to
    waiting = scratch[3]  # states that have been left and have no component yet
    clock = 0
    n_waiting = 0
    n_placed = 0
    count = 0
    for root in range(len(met)):
        depth = 0 if met[root] == 0 else -1
        path[0] = root
        while depth >= 0:
            state = path[depth]
            if met[state] == 0:
                clock += 1
                met[state] = clock
                lowest[state] = clock
            edge = np.int64(next_edge[state])
            while edge < first_edge[state + 1] and met[successor[edge]] > 0:
                if lowest[successor[edge]] < lowest[state]:
                    lowest[state] = lowest[successor[edge]]
                edge += 1
            if edge < first_edge[state + 1]:
                next_edge[state] = edge
                depth += 1
                path[depth] = successor[edge]
                continue
            depth -= 1
            waiting[n_waiting] = state
            n_waiting += 1
            if lowest[state] < met[state]:
                continue
            # Nothing leads further back, so all that waits and was met since is one component.
            stop = n_waiting
            while n_waiting > 0 and met[waiting[n_waiting - 1]] >= met[state]:
                n_waiting -= 1
            for place in range(n_waiting, stop):
                member = waiting[place]
                lowest[member] = NEVER
                found.label[member] = count
                found.order[n_placed] = member
                n_placed += 1
            count += 1
            found.cuts[count] = n_placed
    return count


def components(first_edge: Ints, successor: Ints) -> Components:
    """The components of a graph in CSR form, whose edges may repeat."""
    size = len(first_edge) - 1
    label = np.empty(size, dtype=np.int32)
    found = Components(label, np.empty(size, dtype=np.uint32), np.zeros(size + 1, dtype=np.uint32))
    starts = unsigned(first_edge)
    scratch = np.zeros((4, size), dtype=np.uint32)
    count = _search(starts, unsigned(successor), found, starts.copy(), scratch)
    return found._replace(cuts=found.cuts[: count + 1])


def rows_at(matrix: Sparse, rows: Ints) -> Sparse:
    """matrix[rows]. Given wider integers, SciPy would first widen all the matrix's indices."""
    return matrix[rows.astype(np.int32, copy=False)]


OTHER_CRITERIA = "Use a discount below 1, a horizon (solve_finite_horizon) or solve_average."


class Steps(NamedTuple):
    """How far each state and each pair is from some seed pairs. NEVER where there is no way."""

    states: Ints
    pairs: Ints


class Graph:
    """The questions that a model's pattern of transitions answers, whatever the probabilities.

    Sets of pairs are masks. A `goal` is a set of pairs: taking one may bring success.
    """

    def __init__(self, dynamics: Dynamics):
        self.dynamics = dynamics
        self.ends: Bools = dynamics.ending > 0
        self.all_pairs = np.ones(dynamics.n_pairs, dtype=bool)

    @cached_property
    def _arrivals(self) -> Arrivals:
        matrix = self.dynamics.transitions
        marks = np.ones(matrix.nnz, dtype=bool)
        columns = sparse.csr_array((marks, matrix.indices, matrix.indptr), matrix.shape).tocsc()
        return Arrivals(
            *map(unsigned, (columns.indptr, columns.indices, self.dynamics.pair_states))
        )

    @cached_property
    def parts(self) -> Components:
        """The components of the graph that has an edge wherever some action can lead."""
        matrix = self.dynamics.transitions
        return components(matrix.indptr.take(self.dynamics.first_pair), matrix.indices)

    def _draw_in(self, seeds: Bools, allowed: Bools, needed: Ints) -> Steps:
        steps = np.full(len(needed), NEVER, dtype=np.int32)
        pair_steps = np.full(len(seeds), NEVER, dtype=np.int32)
        queue = np.empty(len(needed), dtype=np.uint32)
        draw_in(self._arrivals, seeds, allowed, needed, steps, pair_steps, queue)
        return Steps(steps, pair_steps)

    def _counts(self, marked: Bools) -> Ints:
        """How many of each state's pairs are marked."""
        before = np.zeros(len(marked) + 1, dtype=np.int32)
        np.cumsum(marked, dtype=np.int32, out=before[1:])
        return np.diff(before.take(self.dynamics.first_pair))

    def has(self, marked: Bools) -> Bools:
        """The states that have a marked pair."""
        states = np.zeros(self.dynamics.n_states, dtype=bool)
        states[self.dynamics.pair_states[marked]] = True
        return states

    def pairs_of(self, states: Bools) -> Bools:
        return states.take(self.dynamics.pair_states)

    def steps_to(self, goal: Bools, allowed: Bools) -> Steps:
        """With luck, the fewest steps to the goal by allowed pairs."""
        return self._draw_in(goal, allowed, np.ones(self.dynamics.n_states, dtype=np.int32))

    def avoiding(
        self, allowed: Bools, hazard: Bools | None = None, final: Bools | None = None
    ) -> Bools:
        """The allowed pairs after which one can be sure to need only allowed pairs, and no hazard.

        What follows a `final` pair does not count.
        """
        seeds = np.zeros(len(allowed), dtype=bool) if hazard is None else hazard
        at_risk = allowed if final is None else allowed & ~final
        drawn = self._draw_in(seeds, at_risk, self._counts(allowed))
        kept: Bools = allowed & (drawn.pairs == NEVER)
        return kept

    def sure_steps(self, goal: Bools, allowed: Bools, final: Bools | None = None) -> Steps:
        """The steps to the goal, by only those allowed pairs that leave one sure to get there.

        A pair that only waits is left out.
        """
        # With waiting out of the way, one pass finds a whole chain of states that fall together.
        moving = self.avoiding(allowed & (goal | ~self.waits), final=final)
        while True:
            steps = self.steps_to(goal, moving)
            hopeless = moving & (steps.pairs == NEVER)
            if not hopeless.any():
                return steps
            moving = self.avoiding(moving, hopeless, final)

    def safe_pairs(self) -> Bools:
        """The pairs after which ending can still be made certain. A dead end has none."""
        if (self.steps_to_end.states < NEVER).all():
            return self.all_pairs
        steps = self.sure_steps(self.ends, self.all_pairs)
        return (steps.pairs < NEVER) | (self.waits & self.pairs_of(steps.states < NEVER))

    @cached_property
    def steps_to_end(self) -> Steps:
        return self.steps_to(self.ends, self.all_pairs)

    @cached_property
    def waits(self) -> Bools:
        """The pairs that surely lead back to their own state."""
        matrix = self.dynamics.transitions
        single: Bools = (np.diff(matrix.indptr) == 1) & ~self.ends
        if matrix.nnz:
            single &= (
                matrix.indices.take(matrix.indptr[:-1], mode="clip") == self.dynamics.pair_states
            )
        return single

    def end_components(self, allowed: Bools | None = None) -> tuple[Ints, Bools]:
        """The largest sets of states in which allowed pairs can stay for ever and visit them all.

        Returns each state's set, numbered from 0 or else -1, and the pairs that stay in theirs.
        """
        dynamics = self.dynamics
        candidates = ~self.ends if allowed is None else allowed & ~self.ends
        inside = candidates & ~self.waits
        label: Ints
        while True:
            inside = self.avoiding(inside)
            if not inside.any():
                label = np.arange(dynamics.n_states, dtype=np.int32)
                break
            pairs = np.flatnonzero(inside)
            rows = rows_at(dynamics.transitions, pairs)
            first_row = np.concatenate([[0], np.cumsum(self._counts(inside))])
            label = components(rows.indptr[first_row], rows.indices).label
            source = np.repeat(pairs, np.diff(rows.indptr))
            leaving = source[label[dynamics.pair_states[source]] != label[rows.indices]]
            if not len(leaving):
                break
            inside[leaving] = False
        inside |= candidates & self.waits
        used = np.zeros(dynamics.n_states, dtype=bool)
        used[label[dynamics.pair_states[inside]]] = True
        return np.where(used, np.cumsum(used) - 1, -1)[label], inside

    def choice_towards(self, steps: Steps) -> Ints:
        """A pair for each state that may step closer to the goal, or else its first pair.

        Among such pairs it drifts there fastest, so that its episodes are not astronomically long.
        """
        dynamics = self.dynamics
        closer = np.flatnonzero(
            steps.pairs == np.minimum(steps.states, NEVER - 1)[dynamics.pair_states]
        )
        drift = (dynamics.transitions @ (steps.states + 1.0))[closer]
        owners = dynamics.pair_states[closer].astype(np.int64)
        least = np.full(dynamics.n_states, np.inf)
        np.minimum.at(least, owners, drift)
        best = closer[drift == least[owners]]
        choice = np.where(np.isfinite(least), dynamics.n_pairs, dynamics.first_pair[:-1])
        np.minimum.at(choice, dynamics.pair_states[best], best)
        return choice

    def ending_choice(self, preferred: Bools) -> Ints:
        """A pair for each state, preferred where possible, such that every episode ends.

        The model must have no dead end.
        """
        steps = self.steps_to(self.ends, preferred)
        lost = steps.states == NEVER
        if lost.any():
            steps = self.steps_to(self.ends, preferred | self.pairs_of(lost))
        return self.choice_towards(steps)


def remembered(make: Callable[[Any], _Made], source: Dynamics | Graph) -> _Made:
    """`make(source)`, shared by the solves of a loop in which only the costs change."""
    dynamics = source.dynamics if isinstance(source, Graph) else source
    made: _Made = (_recent if dynamics.transitions.nnz <= _WORTH_KEEPING else call)(make, source)
    return made


_recent: Callable[..., Any] = lru_cache(maxsize=8)(call)


def state_graph(dynamics: Dynamics) -> Sparse:
    """An edge wherever some action can lead. It shares the model's arrays and repeats edges."""
    matrix = dynamics.transitions
    return sparse.csr_array(
        (matrix.data, matrix.indices, matrix.indptr[dynamics.first_pair]),
        shape=(dynamics.n_states, dynamics.n_states),
    )


def hops_from(graph: Sparse, sources: Bools) -> Floats:
    """The fewest edges from any source to each node: infinite where there is no path."""
    if sources.all() or not sources.any():
        return np.where(sources, 0.0, np.inf)
    hops: Floats = csgraph.dijkstra(
        graph, indices=np.flatnonzero(sources), unweighted=True, min_only=True
    )
    return hops


def hops_to(graph: Sparse, targets: Bools) -> Floats:
    return hops_from(graph.T.tocsr(), targets)


def reachable_pairs(mdp: MDP) -> Bools:
    """The pairs that some policy can take from `mdp.start`."""
    hops = hops_from(state_graph(mdp.dynamics), mdp.start > 0)
    return mdp.dynamics.spread(np.isfinite(hops))


def endless_pairs(dynamics: Dynamics) -> Bools:
    """The pairs after which some policy never ends. There are none if every policy ends."""
    graph = remembered(Graph, dynamics)
    return graph.avoiding(~graph.ends) if dynamics.can_end else graph.all_pairs


def is_bounded(dynamics: Dynamics) -> bool:
    """Whether every policy's occupancy is finite."""
    return dynamics.discount < 1 or not endless_pairs(dynamics).any()


def closed_classes(chain: Sparse, ending: Floats, parts: Components | None = None) -> Ints:
    """Number a Markov chain's closed classes 0, 1, 2, …; transient states get -1."""
    found = parts or components(chain.indptr, chain.indices)
    source = np.repeat(found.label, np.diff(chain.indptr))
    closed = np.ones(len(found.cuts) - 1, dtype=bool)
    closed[source[source != found.label[chain.indices]]] = False
    closed[found.label[ending > 0]] = False
    classes: Ints = np.where(closed, np.cumsum(closed) - 1, -1)[found.label]
    return classes


def with_free_endings(dynamics: Dynamics, costs: Floats) -> Dynamics:
    """The same dynamics, in which each closed set of states where all is free is terminal."""
    eventful = dynamics.total(dynamics.ending + (costs != 0))
    if eventful.all():
        return dynamics
    return with_terminal(dynamics, closed_classes(state_graph(dynamics), eventful) >= 0)


def with_terminal(dynamics: Dynamics, states: Bools) -> Dynamics:
    """The same dynamics, in which every pair of these states ends at once."""
    if not states.any():
        return dynamics
    stopped = dynamics.spread(states)
    transitions = dynamics.transitions.copy()
    transitions.data[np.repeat(stopped, np.diff(transitions.indptr))] = 0.0
    transitions.eliminate_zeros()
    ending = np.where(stopped, 1.0, dynamics.ending)
    terminal = dynamics.terminal | states
    return replace(dynamics, transitions=transitions, ending=ending, terminal=terminal)


def ending_dynamics(mdp: MDP) -> Dynamics:
    """The dynamics in which totals are counted: at discount 1, a closed free set is an ending."""
    if mdp.discount < 1 or mdp.costs is None:
        return mdp.dynamics
    return with_free_endings(mdp.dynamics, mdp.costs)


def require_way_to_end(mdp: MDP) -> None:
    """Refuse a model whose start cannot avoid a dead end."""
    graph = Graph(ending_dynamics(mdp))
    require_live_start(mdp, ~graph.has(graph.safe_pairs()))


def require_live_start(mdp: MDP, dead_ends: Bools) -> None:
    doomed = first(dead_ends & (mdp.start > 0))
    if doomed is None:
        return
    dynamics = ending_dynamics(mdp)
    states = mdp.space.state_labels
    stuck = Graph(dynamics).steps_to_end.states == NEVER
    cause = f"from state {states[doomed]!r} no policy ends"
    if not stuck[doomed]:
        hops = hops_from(state_graph(dynamics), np.arange(len(stuck)) == doomed)
        nearest = np.argmin(np.where(stuck, hops, np.inf))
        cause = (
            f"from state {states[doomed]!r} every policy risks a dead end, such as state "
            f"{states[nearest]!r}, from which no policy ends"
        )
    elsewhere = "" if dead_ends.all() else " Or give a start that can avoid the dead ends."
    raise ModelError(
        f"With discount 1, episodes must be able to end, but {cause}. For the best chance of "
        f"arriving at a goal, use solve_reachability. {OTHER_CRITERIA}{elsewhere}"
    )
