import networkx as nx
import numpy as np
import pandas as pd
import pytest

import lpmdp
from lpmdp import ModelError

EXITS = np.array([[[0.5, 0.4, 0.1]], [[0, 1, 0]], [[0, 0, 1]]])
WORTH = {1: 10, 2: -20}


def graph_of_exits():
    graph = nx.DiGraph()
    for target, chance in enumerate(EXITS[0, 0]):
        graph.add_edge(0, target, action="go", probability=chance, reward=-1)
    return graph


BUILDERS = {
    "arrays": lambda **options: lpmdp.from_arrays(EXITS, rewards=[-1, 10, -20], **options),
    "transitions": lambda **options: lpmdp.from_arrays(
        EXITS, rewards=-np.ones((3, 1, 3)), **options
    ),
    "pairs": lambda **options: lpmdp.from_pairs(EXITS[0], [0], [0], rewards=[-1], **options),
    "function": lambda **options: lpmdp.from_function(
        0,
        lambda state: ["go"],
        lambda state, action: [(p, after, -1) for after, p in enumerate(EXITS[0, 0])],
        sense="reward",
        **options,
    ),
    "graph": lambda **options: lpmdp.from_networkx(graph_of_exits(), **options),
}


@pytest.mark.parametrize("discount", [1, 0.5])
@pytest.mark.parametrize("builder", BUILDERS)
def test_a_terminal_state_is_worth_its_value(builder, discount):
    mdp = BUILDERS[builder](terminal=WORTH, discount=discount)
    first = (-1 + discount * (0.4 * 10 - 0.1 * 20)) / (1 - discount * 0.5)
    copies = (
        lpmdp.from_networkx(lpmdp.to_networkx(mdp), discount=discount),
        lpmdp.from_frame(mdp.to_frame(), discount=discount),
        mdp.without_costs().replace(rewards=mdp.rewards),
    )
    for model in (mdp, *copies):
        assert lpmdp.solve(model).values == pytest.approx([first, 10, -20], abs=1e-6)


@pytest.mark.parametrize("terminal", [pd.Series(WORTH), pd.Series({2: -20.0, 1: 10.0})])
def test_values_can_be_a_series(terminal):
    mdp = BUILDERS["arrays"](terminal=terminal, discount=1)
    assert mdp.rewards.tolist() == [-1, 10, -20]


@pytest.mark.parametrize(
    "terminal",
    [
        (2, 1),
        iter([1, 2]),
        np.array([False, True, True]),
        pd.Series([1, 2], index=[7, 9]),
        pd.Series({2: True, 1: True, 0: False}),
    ],
)
def test_labels_and_flags_declare_states_that_are_worth_0(terminal):
    mdp = lpmdp.from_arrays(EXITS, costs=[1, 0, 0], terminal=terminal, discount=1)
    assert mdp.ending.tolist() == [0, 1, 1]
    assert mdp.costs.tolist() == [1, 0, 0]


def test_a_value_that_may_be_meant_for_a_terminal_state_is_refused():
    with pytest.raises(ModelError, match="terminal={1: 10, 2: -20}.*terminal={1: 0, 2: 0}"):
        BUILDERS["arrays"](terminal=[1, 2], discount=1)
    with pytest.raises(ModelError, match="terminal={1: -1, 2: -1}"):
        BUILDERS["transitions"](terminal=[1, 2], discount=1)
    with pytest.raises(ModelError, match="terminal={1: 10}"):  # its own, wherever its rows lead
        lpmdp.from_arrays(np.full((2, 2, 2), 0.5), rewards=[-1, 10], terminal=[1], discount=1)
    mdp = BUILDERS["arrays"](terminal={1: 0, 2: 0}, discount=1)
    assert lpmdp.solve(mdp).values == pytest.approx([-2, 0, 0])


def test_roads_that_leave_a_terminal_state_are_never_taken():
    edges = [("a", "b", 1), ("b", "c", 1), ("a", "c", 5), ("c", "a", 2), ("c", "b", 3)]
    graph = nx.DiGraph()
    graph.add_weighted_edges_from(edges, weight="cost")
    table = pd.DataFrame(edges, columns=["state", "next_state", "cost"])
    table = table.assign(action=table["next_state"], probability=1)
    to = np.tile(np.eye(3), (3, 1, 1))
    costs = np.array([[9, 1, 5], [9, 9, 1], [2, 3, 0]])
    options = {"terminal": ["c"], "discount": 1}
    models = [
        lpmdp.from_networkx(graph, **options),
        lpmdp.from_frame(table, **options),
        lpmdp.from_arrays(to, costs=costs, states="abc", **options),
        lpmdp.from_arrays(to, costs=to * costs[..., None], states="abc", **options),
    ]
    for mdp in models:
        assert lpmdp.solve(mdp).values.tolist() == [2, 1, 0]


@pytest.mark.parametrize("shape", [(2,), (2, 1, 2)])
def test_a_row_of_zeros_is_refused_naming_terminal(shape):
    rows, costs = [[[0, 1]], [[0, 0]]], np.zeros(shape)
    with pytest.raises(ModelError, match="state 1, action 0 sum to 0.*terminal="):
        lpmdp.from_arrays(rows, costs=costs, discount=1)
    assert lpmdp.from_arrays(rows, costs=costs, discount=1, terminal=[1]).ending.tolist() == [0, 1]


@pytest.mark.parametrize(
    ("terminal", "message"),
    [({1: np.nan}, "state 1 is nan"), ({1: "ten"}, "finite number"), ({3: 1}, "no state 3")],
)
def test_bad_values_are_refused(terminal, message):
    with pytest.raises(ModelError, match=message):
        BUILDERS["arrays"](terminal=terminal, discount=1)


def test_a_terminal_state_that_is_never_reached_is_named():
    with pytest.warns(UserWarning, match="terminal names 7"):
        BUILDERS["function"](terminal=[1, 2, 7], discount=1)


@pytest.mark.parametrize(("goal", "typed"), [("goal", "Goal "), ("goal", "gaol"), (3, "3")])
def test_a_misspelt_terminal_state_is_refused(goal, typed):
    with pytest.raises(ModelError, match=f"{typed!r}.*though {goal!r} can"):
        lpmdp.from_function(
            0, lambda s: ["go"], lambda s, a: [(1, goal, 1)], terminal={typed: 5}, discount=0.9
        )


@pytest.mark.parametrize("gap", [np.timedelta64(2, "ns"), pd.Timedelta("2h")])
def test_a_duration_is_no_number(gap):
    graph = nx.DiGraph([(0, 0, {"cost": gap})])
    one = lpmdp.from_pairs([[1]], [0], [0], costs=[1], discount=0.5)
    for build in (
        lambda: lpmdp.from_pairs([[1]], [0], [0], costs=pd.to_timedelta([gap]), discount=0.5),
        lambda: lpmdp.from_arrays([[[1]]], costs=[[[gap]]], discount=0.5),
        lambda: lpmdp.from_arrays([[[1]]], costs=[0], terminal={0: gap}, discount=0.5),
        lambda: lpmdp.from_function(0, lambda s: [0], lambda s, a: [(1, 0, gap)], discount=0.5),
        lambda: lpmdp.from_networkx(graph, discount=0.5),
        lambda: one.replace(measures={"wait": lambda state, action: gap}),
        lambda: one.replace(costs=np.array([gap], dtype=object)),
    ):
        with pytest.raises(ModelError, match="number"):
            build()


def test_a_limit_on_where_episodes_end_is_refused_since_it_would_count_nothing():
    lake = lpmdp.from_gymnasium("FrozenLake-v1")
    game = BUILDERS["pairs"](terminal=WORTH, discount=1)
    for mdp, bad in ((lake, 5), (game, 2)):
        limit = lpmdp.Constraint(lambda state, action, bad=bad: state == bad, at_most=0)
        with pytest.raises(ModelError, match="probability of ending there"):
            lpmdp.solve(mdp, constraints=[limit])
    with pytest.warns(UserWarning, match="0 for every action"):
        limit = lpmdp.Constraint(lambda state, action: action > 0, at_most=0)
        assert lpmdp.solve(game, constraints=[limit]).values[0] == pytest.approx(2)


def roads(*edges, discount=1):
    graph = nx.DiGraph()
    graph.add_weighted_edges_from([("home", "goal", 6), ("home", "bog", 2), *edges], weight="cost")
    return lpmdp.from_networkx(graph, discount=discount, terminal=["goal"], start="home")


def test_a_free_trap_that_counts_as_a_goal_is_named():
    with pytest.warns(UserWarning, match="From 'bog' nothing"):
        mdp = roads(("bog", "bog", 0))
    assert lpmdp.solve(mdp).objective == pytest.approx(2)
    with pytest.warns(UserWarning, match="From 'fen', 'mire' nothing"):
        roads(("bog", "fen", 0), ("fen", "mire", 0), ("mire", "fen", 0))
    roads(("bog", "bog", 0), discount=0.9)
    roads(("bog", "bog", 0), ("bog", "goal", 0))


def test_a_free_loop_is_terminal_only_while_it_is_free():
    mdp = lpmdp.from_arrays([[[0, 1]], [[0, 1]]], costs=[1, 0], discount=0.5)
    assert mdp.transitions.toarray().tolist() == [[0, 1], [0, 1]]
    assert lpmdp.solve(mdp.replace(costs=[1, 3])).values == pytest.approx([4, 6])
    assert lpmdp.Observations(mdp).unseen == ((0, 0), (1, 0))

    frame = mdp.to_frame()
    frame.loc[2] = {"state": 1, "action": 1, "next_state": 0, "probability": 1, "cost": 5}
    wider = lpmdp.from_frame(frame, discount=0.5)
    assert lpmdp.evaluate(wider, [0, 1]) == pytest.approx([14 / 3, 22 / 3])


def test_a_declared_state_is_never_sampled():
    mdp = lpmdp.from_arrays([[[0, 1]], [[0, 1]]], costs=[1, 0], discount=0.5, terminal=[1])
    assert lpmdp.Observations(mdp).unseen == ((0, 0),)
    with pytest.raises(ModelError, match="leads on, but that state is terminal"):
        mdp.replace(transitions=[[0, 1], [0, 1]])


@pytest.mark.parametrize("costs", [{(0, 0): 3}, {0: 3}, lambda state, action: 3])
def test_new_costs_that_leave_out_a_terminal_state_keep_its_value(costs):
    mdp = BUILDERS["pairs"](terminal=WORTH, discount=1)
    assert mdp.replace(costs=costs).costs.tolist() == [3, -10, 20]
