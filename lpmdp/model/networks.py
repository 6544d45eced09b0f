"""Models to and from networkx."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from lpmdp._base.errors import ModelError, nearest
from lpmdp.model.functions import Record, from_records
from lpmdp.model.inputs import values_and_sense
from lpmdp.model.mdp import MDP, check_model, listed_outcomes, signed
from lpmdp.model.outcomes import ENDS
from lpmdp.model.policy import PolicyLike, as_policy
from lpmdp.model.space import NO_ACTION
from lpmdp.model.terminal import TerminalLike, as_label_list, terminal_values

if TYPE_CHECKING:
    import networkx as nx

Edge = tuple[Any, Any, Any, dict[str, Any]]  # source, target, key and attributes


def to_networkx(mdp: MDP, policy: PolicyLike | None = None) -> "nx.MultiDiGraph":
    """The model as a graph with a node for each state and an edge for each outcome.

    Nodes have `start` and `terminal`, and `terminal_value` if arriving there is worth something.
    Edges have `action`, `probability`, the measures and, if known, `cost` or `reward`. An outcome
    that ends the episode is a loop with `ends=True`, and has `ends_in` if the model says in which
    state.

    Parameters
    ----------
    mdp : MDP
    policy : Policy, or anything that Policy takes
        If given, only its actions appear, and each edge has the action's `policy_probability`.

    Returns
    -------
    networkx.MultiDiGraph

    Raises
    ------
    ModelError
        If the policy does not fit the model.

    Examples
    --------
    >>> ring = lpmdp.envs.ring()
    >>> lpmdp.to_networkx(ring, lpmdp.solve(ring).policy).number_of_edges()
    9
    """
    import networkx as nx

    check_model(mdp)
    dynamics = mdp.dynamics
    graph = nx.MultiDiGraph(discount=mdp.discount, sense=mdp.sense)
    for label, start, terminal in zip(mdp.states, mdp.start, dynamics.terminal, strict=True):
        graph.add_node(label, start=float(start), terminal=bool(terminal))
    if dynamics.terminal_costs is not None:
        worth = signed(mdp, dynamics.terminal_costs)
        for state in np.flatnonzero(worth):
            graph.nodes[mdp.states[state]]["terminal_value"] = float(worth[state])

    outcomes = listed_outcomes(mdp).possible()
    amounts = {name: outcomes.by_name[name] for name in mdp.measures}
    if amounts:
        graph.graph["measures"] = list(amounts)
    shown = mdp.space.pair_actions != NO_ACTION
    if policy is not None:
        shares = as_policy(mdp, policy).probabilities
        amounts["policy_probability"] = shares[outcomes.pair]
        shown &= shares > 0

    reached = outcomes.place
    values = signed(mdp, outcomes.cost)
    for outcome, pair in enumerate(outcomes.pair):
        if not shown[pair]:
            continue
        state, action = mdp.pairs[pair]
        ends = bool(outcomes.next_state[outcome] == ENDS)
        data = {"action": action, "probability": float(outcomes.probability[outcome]), "ends": ends}
        if ends and reached[outcome] != ENDS:
            data["ends_in"] = mdp.states[reached[outcome]]
        if mdp.costs is not None:
            data[mdp.sense] = float(values[outcome])
        data.update({name: float(each[outcome]) for name, each in amounts.items()})
        target = state if ends else mdp.states[outcomes.next_state[outcome]]
        graph.add_edges_from([(state, target, data)])
    return graph


def from_networkx(
    graph: "nx.Graph",
    *,
    discount: float,
    terminal: TerminalLike = (),
    start: Any = None,
    sense: str | None = None,
    measures: Iterable[str] | Mapping[str, Any] | None = None,
) -> MDP:
    """A model from a graph like those of `to_networkx`.

    An edge with no `action` is the action of moving to its target, named after it, and
    `probability` is 1 by default: a plain graph with costs is a shortest-path problem. Several such
    roads between two nodes are as many actions, each named (target, the edge's key). The edges of
    an undirected graph go both ways.

    Parameters
    ----------
    graph : networkx graph
    discount, terminal, start, sense
        As in `from_arrays`.
    measures : names of edge attributes, or a mapping as in `from_function`
        Quantities beside the cost. An edge that lacks the attribute counts 0.

    Returns
    -------
    MDP

    Raises
    ------
    ModelError
        If a pair's probabilities do not sum to 1, only some edges have a cost, or a node that is
        not terminal has no edge out.

    Examples
    --------
    >>> import networkx as nx
    >>> roads = nx.DiGraph()
    >>> roads.add_weighted_edges_from([("a", "b", 1), ("b", "c", 1), ("a", "c", 5)], weight="cost")
    >>> lpmdp.solve(lpmdp.from_networkx(roads, discount=1, terminal=["c"])).policy("a")
    'b'
    """
    if not hasattr(graph, "is_multigraph"):
        raise ModelError(f"Expected a networkx graph, not {type(graph).__name__}.")
    edges = _edges(graph)
    attributes = {name for *_, data in edges for name in data}
    costs = "cost" in attributes or None
    rewards = "reward" in attributes or None
    known, sense = values_and_sense(costs, rewards, sense or graph.graph.get("sense"))
    if not known and "weight" in attributes:
        raise ModelError('The edges have "weight", which could be anything; rename it to "cost".')

    endings = {
        node: data.get("terminal_value")
        for node, data in graph.nodes(data=True)
        if data.get("terminal")
    }
    for node, value in terminal_values(terminal).items():
        endings[node] = endings.get(node) if value is None else value
    if start is None:
        start = {node: share for node, share in graph.nodes(data="start") if share} or None

    names = graph.graph.get("measures", ()) if measures is None else measures
    amounts = {}
    for name in () if isinstance(names, Mapping) else as_label_list(names):
        if name not in attributes:
            raise ModelError(f"No edge has the attribute {name!r}.{nearest(name, attributes)}")
        amounts[name] = [data.get(name, 0.0) for *_, data in edges]
    return from_records(
        _records(edges, sense),
        graph.nodes,
        discount=discount,
        sense=sense,
        start=start,
        terminal=endings,
        measures=names if isinstance(names, Mapping) else None,
        amounts=amounts,
    )


def _edges(graph: "nx.Graph") -> list[Edge]:
    directed = graph if graph.is_directed() else graph.to_directed(as_view=True)
    if directed.is_multigraph():
        return list(directed.edges(keys=True, data=True))
    return [(source, target, 0, data) for source, target, data in directed.edges(data=True)]


def _records(edges: list[Edge], sense: str) -> list[Record]:
    # Plain edges that are each certain are separate roads. Uncertain ones are one road's outcomes.
    roads: dict[tuple[Any, Any], int] = defaultdict(int)
    for source, target, _, data in edges:
        if "action" not in data and data.get("probability", 1) == 1:
            roads[source, target] += 1
    records = []
    for source, target, key, data in edges:
        road = (target, key) if roads[source, target] > 1 else target
        action = data.get("action", road)
        probability = data.get("probability", 1.0)
        ends = bool(data.get("ends"))
        reached = data.get("ends_in", target) if ends else target
        records.append(Record(source, action, reached, probability, data.get(sense), ends))
    return records
