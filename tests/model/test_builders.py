"""Arrays as other tools lay them out, pandas objects, graphs and functions."""

import itertools

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import lpmdp
from lpmdp import ModelError
from tests.support import brute_force, random_arrays

P, COSTS = random_arrays(0, states=3, actions=2)
ON_TRANSITIONS = np.random.default_rng(0).normal(size=P.shape)
LABELS = {"states": list("abc"), "actions": ["stay", "go"], "discount": 0.9}
TABLE = pd.DataFrame(COSTS, index=list("abc"), columns=["stay", "go"])
MODEL = lpmdp.from_arrays(P, costs=COSTS, **LABELS)


def cell_array(array, shape):
    cells = np.empty(2, dtype=object)
    cells[:] = [sparse.csc_matrix(array[:, action]) for action in (0, 1)]
    return cells.reshape(shape)


LAYOUTS = {
    "R": ("action-last", lambda array: array.transpose(0, 2, 1)),
    "MATLAB's cells": ("action", lambda array: cell_array(array, (1, 2))),
    "object array": ("action", lambda array: cell_array(array, 2)),
    "mixed list": ("action", lambda array: [sparse.coo_array(array[:, 0]), array[:, 1]]),
    "frames": (
        "action",
        lambda array: [
            pd.DataFrame(array[:, action], list("abc"), list("abc")).iloc[::-1, [1, 0, 2]]
            for action in (0, 1)
        ],
    ),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_layout_gives_the_values_of_brute_force(layout):
    axis, laid_out = LAYOUTS[layout]
    mdp = lpmdp.from_arrays(laid_out(P), costs=laid_out(ON_TRANSITIONS), first_axis=axis, **LABELS)
    expected = brute_force(P, (P * ON_TRANSITIONS).sum(axis=2), 0.9)
    assert lpmdp.solve(mdp).values == pytest.approx(expected, abs=1e-6)


def test_a_layout_that_does_not_fit_names_the_others():
    with pytest.raises(ModelError, match='first_axis="action-last"'):
        lpmdp.from_arrays(P.transpose(0, 2, 1), costs=COSTS, discount=0.9)


@pytest.mark.parametrize(
    "costs",
    [
        TABLE.iloc[::-1, ::-1],
        TABLE.stack().iloc[::-1],
        TABLE.stack().to_dict(),
        TABLE.to_dict("index"),
        lambda state, action: TABLE.loc[state, action],
        pd.DataFrame(COSTS),
    ],
)
def test_labelled_numbers_are_read_by_label(costs):
    assert lpmdp.from_arrays(P, costs=costs, **LABELS) == MODEL
    assert MODEL.without_costs().replace(costs=costs) == MODEL
    shuffled = [4, 0, 5, 2, 1, 3]
    rows = P.reshape(6, 3)[shuffled]
    mdp = lpmdp.from_pairs(
        rows, *np.divmod(shuffled, 2), costs=costs, measures={"same": costs}, **LABELS
    )
    assert mdp.costs.tolist() == mdp.measures["same"].tolist() == COSTS.ravel().tolist()


def test_numbers_for_each_state_are_read_by_label():
    numbers = pd.Series({"c": 0.0, "b": 1.0, "a": 0.0})
    offered = pd.DataFrame({"go": [True, True, False], "stay": True}, index=list("cba"))
    mdp = lpmdp.from_arrays(
        P, costs=numbers.add([3, 1, 1]), start=numbers, available=offered, **LABELS
    )
    assert mdp.start.tolist() == [0, 1, 0]
    assert mdp.costs.tolist() == [1, 2, 2, 3, 3]
    with pytest.raises(ModelError, match="no state 'd'"):
        lpmdp.from_arrays(P, costs=numbers.rename({"c": "d"}), **LABELS)
    with pytest.raises(ModelError, match="'a' appears twice"):
        lpmdp.from_arrays(P, costs=numbers.rename({"c": "a"}), **LABELS)
    with pytest.raises(ModelError, match="cost of state 'c', action 'stay' is nan"):
        lpmdp.from_arrays(P, costs=numbers.drop("c"), **LABELS)


def test_the_columns_of_a_table_are_matched_by_their_rows():
    rows = pd.DataFrame(P.reshape(6, 3), index=range(10, 16), columns=list("abc"))
    state = pd.Series([0, 0, 1, 1, 2, 2], rows.index)
    action = pd.Series([0, 1] * 3, rows.index)
    costs = pd.Series(COSTS.ravel(), rows.index).sort_values()
    mdp = lpmdp.from_pairs(rows[list("cab")], state[::-1], action, costs=costs, **LABELS)
    assert mdp == MODEL


def test_measures_take_every_shape_that_costs_take():
    measures = {
        "flat": np.arange(6),
        "level": [1, 2, 3],
        "table": COSTS,
        "outcome": ON_TRANSITIONS,
        "some": {("b", "go"): 7},
    }
    for costs in (COSTS, ON_TRANSITIONS):
        found = lpmdp.from_arrays(P, costs=costs, measures=measures, **LABELS).measures
        assert list(found) == list(measures)
        assert found["flat"].tolist() == [0, 1, 2, 3, 4, 5]
        assert found["level"].tolist() == [1, 1, 2, 2, 3, 3]
        assert found["table"].tolist() == COSTS.ravel().tolist()
        assert found["outcome"] == pytest.approx((P * ON_TRANSITIONS).sum(axis=2).ravel())
        assert found["some"].tolist() == [0, 0, 0, 7, 0, 0]
    with pytest.raises(ModelError, match="'wear' is nan for state 'b'"):
        lpmdp.from_arrays(P, costs=COSTS, measures={"wear": [1, np.nan, 3]}, **LABELS)


def test_what_rounding_put_below_zero_is_zero():
    dust = 1 - 0.9 - 0.1
    rows = [[[0.9, 0.1, dust]]] * 3
    for costs in ([1, 1, 1], np.ones((3, 1, 3))):
        mdp = lpmdp.from_arrays(rows, costs=costs, start=[0.9, 0.1, dust], discount=0.5)
        assert (mdp.transitions.nnz, mdp.start[2]) == (6, 0)
    assert lpmdp.from_pairs([[1]], [0], [0], ending=[dust], discount=0.5).ending[0] == 0
    with pytest.raises(ModelError, match="is -1e-09"):
        lpmdp.from_pairs([[1]], [0], [0], ending=[-1e-9], discount=0.5)


def test_every_bad_row_is_named_up_to_ten():
    with pytest.raises(ModelError) as caught:
        lpmdp.from_arrays(0.9 * np.eye(13)[:, None], discount=0.5)
    for state in range(10):
        assert f"state {state}, action 0 sum to 0.9" in str(caught.value)
    assert "and 3 more" in str(caught.value)


def test_the_action_minus_one_is_no_way_to_lose_a_row():
    with pytest.raises(ModelError, match=r"pair_actions\[0\] is -1"):
        lpmdp.from_pairs([[1], [1]], [0, 0], [-1, 1], costs=[1, 2], discount=0.5)


@pytest.mark.parametrize("kind", [nx.MultiDiGraph, nx.MultiGraph])
def test_parallel_roads_are_separate_actions(kind):
    graph = kind()
    graph.add_edge("a", "b", cost=4)
    graph.add_edge("a", "b", key="lane", cost=1, toll=2)
    mdp = lpmdp.from_networkx(graph, discount=1, terminal=["b"], measures=["toll"])
    solution = lpmdp.solve(mdp)
    assert solution.values[0] == pytest.approx(1)
    assert solution.policy("a") == ("b", "lane")
    again = lpmdp.from_networkx(lpmdp.to_networkx(mdp), discount=1)
    assert again.measures["toll"][:2].tolist() == [0, 2]


def test_shortest_paths_are_those_of_networkx():
    graph = nx.MultiDiGraph()
    rng = np.random.default_rng(0)
    for source in range(1, 12):
        for target in [source - 1, *rng.integers(12, size=8)]:
            graph.add_edge(source, int(target), cost=rng.uniform(1, 9))
    lengths = nx.shortest_path_length(graph, target=0, weight="cost")
    values = lpmdp.solve(lpmdp.from_networkx(graph, discount=1, terminal=[0])).values
    assert values == pytest.approx([lengths[node] for node in range(12)], abs=1e-6)


@pytest.mark.parametrize(
    ("actions", "outcomes"),
    [
        (lambda s: range(20), lambda s, a: [(0.1, s + k, 1) for k in range(10)]),
        (lambda s: itertools.count(), lambda s, a: [(1, s, 1)]),
        (lambda s: ["wait"], lambda s, a: itertools.repeat((0.5, s, 1))),
    ],
)
def test_endless_descriptions_meet_the_limit_on_transitions(actions, outcomes):
    with pytest.raises(ModelError, match="More than 2,000 transitions.*max_transitions"):
        lpmdp.from_function(0, actions, outcomes, discount=0.9, max_transitions=2000)


@pytest.mark.parametrize(
    ("outcomes", "message"),
    [
        (None, "gave None; give a list"),
        ((1, 0, 2), "gave 1; give a list"),
        ([(1, 0)], r"gave \(1, 0\); give a list"),
        ([(1, [0], 2)], r"\[0\], which cannot be a label"),
        ([("1", 0, 2)], "must be numbers"),
        ([(0, 0, 2)], "nothing that can happen"),
        ([(0.5, 0, 2), (0.5, 0, None)], "cost of state 0, action 'go' is nan"),
    ],
)
def test_a_function_that_gives_something_else_is_named(outcomes, message):
    with pytest.raises(ModelError, match=message):
        lpmdp.from_function(0, lambda state: ["go"], lambda state, action: outcomes, discount=0.9)


@pytest.mark.parametrize(
    ("index", "states", "expected"),
    [
        ([30, 20, 10], [10, 20, 30], [1, 2, 3]),
        (list("cba"), list("abc"), [1, 2, 3]),
        ([7, 4, 9], list("abc"), [3, 2, 1]),
        (list("cba"), None, [3, 2, 1]),
    ],
)
def test_a_series_goes_by_position_only_if_it_names_no_state(index, states, expected):
    costs = pd.Series([3, 2, 1], index)
    mdp = lpmdp.from_pairs(np.eye(3), range(3), [0] * 3, costs=costs, states=states, discount=0.5)
    assert mdp.costs.tolist() == expected
