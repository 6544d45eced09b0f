import pickle

import numpy as np
import pytest
from scipy import sparse

import lpmdp
from lpmdp import ModelError

P = np.array([[[0.1, 0.9, 0], [1, 0, 0]], [[0.1, 0, 0.9], [1, 0, 0]], [[0.1, 0, 0.9], [1, 0, 0]]])
R = np.array([[0, 0], [0, 1], [4, 2.0]])
ORDER = [5, 0, 3, 2, 4, 1]
BY_ACTION = P.transpose(1, 0, 2)
FORMS = {
    "by state": lambda: lpmdp.from_arrays(P, rewards=R, discount=0.9),
    "by action": lambda: lpmdp.from_arrays(BY_ACTION, rewards=R, discount=0.9, first_axis="action"),
    "sparse": lambda: lpmdp.from_arrays(
        [*map(sparse.csr_matrix, BY_ACTION)], rewards=R, discount=0.9, first_axis="action"
    ),
    "per transition": lambda: lpmdp.from_arrays(P, rewards=R[..., None] * np.ones(3), discount=0.9),
    "sparse per transition": lambda: lpmdp.from_arrays(
        [*map(sparse.csr_array, BY_ACTION)],
        rewards=[sparse.csr_array(R[:, [a]] * np.ones(3)) for a in (0, 1)],
        discount=0.9,
        first_axis="action",
    ),
    "shuffled pairs": lambda: lpmdp.from_pairs(
        sparse.coo_array(P.reshape(6, 3)[ORDER]),
        *np.divmod(ORDER, 2),
        rewards=R.ravel()[ORDER],
        discount=0.9,
    ),
    "function": lambda: lpmdp.from_function(
        0,
        lambda s: [0, 1],
        lambda s, a: [(p, t, R[s, a]) for t, p in enumerate(P[s, a])],
        discount=0.9,
        sense="reward",
    ),
    "frame": lambda: lpmdp.from_frame(lpmdp.envs.forest().to_frame(), discount=0.9),
    "graph": lambda: lpmdp.from_networkx(lpmdp.to_networkx(lpmdp.envs.forest()), discount=0.9),
}


@pytest.mark.parametrize("form", FORMS)
def test_forest_has_its_published_values_in_every_form(form):
    assert lpmdp.solve(FORMS[form]()).values == pytest.approx([26.244, 29.484, 33.484], abs=1e-6)


def changed(array, place, value):
    array = array.copy()
    array[place] = value
    return array


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"transitions": changed(P, (1, 0), [0.7, 0.2, 0])}, "state 'b', action 'wait' sum to 0.9"),
        (
            {"transitions": changed(P, (1, 0), 0), "rewards": P},
            "state 'b', action 'wait' sum to 0,",
        ),
        ({"transitions": changed(P, (2, 1), [1.5, -0.5, 0])}, "state 'c', action 'cut' is -0.5"),
        ({"transitions": changed(P, (2, 1, 0), np.nan)}, "state 'c', action 'cut' is nan"),
        ({"rewards": changed(R, (0, 1), np.nan)}, "reward of state 'a', action 'cut' is nan"),
        ({"transitions": BY_ACTION}, "first_axis"),
        ({"rewards": R.T}, r"shape \(2, 3\)"),
        ({"costs": R}, "Both costs and rewards"),
        ({"discount": 1.01}, r"discount is 1.01.*\[0, 1\]"),
        ({"discount": np.nan}, "discount is nan"),
        ({"states": "aab"}, "'a' appears 2 times"),
        ({"start": [0.5, 0.2, 0]}, "start sums to 0.7"),
        ({"terminal": ["d"]}, "no state 'd'"),
        ({"available": [[1, 1], [0, 0], [1, 1]]}, "'b' has no available action"),
    ],
)
def test_bad_input_is_refused_by_name(change, message):
    given = {
        "transitions": P,
        "rewards": R,
        "discount": 0.9,
        "states": "abc",
        "actions": ["wait", "cut"],
    }
    with pytest.raises(ModelError, match=message):
        lpmdp.from_arrays(**{**given, **change})


@pytest.mark.parametrize(
    ("states", "message"),
    [([0, 2], r"pair_states\[1\] is 2"), ([0, -1], "is -1"), ([1, 1], "no available action")],
)
def test_bad_indices_are_refused(states, message):
    with pytest.raises(ModelError, match=message):
        lpmdp.from_pairs(np.eye(2), states, [0, 1], costs=[1, 1], discount=0.5)


def test_a_pair_given_twice_is_refused():
    with pytest.raises(ModelError, match="twice"):
        lpmdp.from_pairs([[1], [1]], [0, 0], [0, 0], costs=[1, 2], discount=0.5)


def test_rounded_rows_are_rescaled_with_one_warning():
    lpmdp.from_arrays([[[0.7, 0.2, 0.1]]] * 3, costs=[1, 1, 1], discount=0.9)
    with pytest.warns(UserWarning, match="state 0, action 0 summed to 0.999") as caught:
        mdp = lpmdp.from_arrays([[[0.333] * 3]] * 3, costs=[1, 1, 1], discount=0.9)
    assert len(caught) == 1
    assert caught[0].filename == __file__
    assert lpmdp.solve(mdp).values == pytest.approx(10)


def test_inputs_are_neither_changed_nor_shared():
    rows, costs = sparse.csr_array([[0.0, 1.0], [1 - 1e-8, 0.0]]), np.array([2.0, 0.0])
    mdp = lpmdp.from_pairs(rows, [1, 0], [0, 0], costs=costs, discount=0.5)
    assert rows.data.tolist() == [1.0, 1 - 1e-8]
    rows.data[:], costs[:] = 0, 9
    assert lpmdp.solve(mdp).values == pytest.approx([0, 4], abs=1e-6)


def test_unavailable_and_terminal_rows_are_ignored():
    rows, rewards = changed(changed(P, 2, np.nan), (0, 1), np.nan), changed(R, 2, np.nan)
    available = [[True, False], [True, True], [False, False]]
    mdp = lpmdp.from_arrays(rows, rewards=rewards, discount=0.9, available=available, terminal=[2])
    assert mdp.pairs == ((0, 0), (1, 0), (1, 1), (2, None))
    assert lpmdp.solve(mdp).values[2] == 0


def test_a_free_absorbing_state_is_terminal():
    mdp = lpmdp.from_arrays([[[0.5, 0.5]], [[0, 1]]], costs=[1, 0], discount=1)
    assert lpmdp.solve(mdp).values == pytest.approx([2, 0])


def test_unknown_costs_cannot_be_solved():
    with pytest.raises(ModelError, match="solve needs rewards"):
        lpmdp.solve(lpmdp.from_arrays(P, discount=0.9, sense="reward"))


def test_results_stay_immutable_through_pickle():
    solution = pickle.loads(pickle.dumps(lpmdp.solve(lpmdp.envs.ring())))
    for array in (
        solution.values,
        solution.occupancy,
        solution.policy.probabilities,
        lpmdp.envs.ring().start,
    ):
        with pytest.raises(ValueError, match="read-only"):
            array[0] = 1
    with pytest.raises(AttributeError):
        solution.objective = 0


def test_a_runaway_description_is_stopped():
    with pytest.raises(ModelError, match="More than 50 states"):
        lpmdp.from_function(
            0, lambda s: ["up"], lambda s, a: [(1, s + 1, 1)], discount=0.9, max_states=50
        )


def test_from_function_takes_a_bare_action_and_a_repeated_start():
    def build(actions):
        return lpmdp.from_function([1, 1, 2], actions, lambda s, a: [(1, None, s)], discount=1)

    assert build(lambda s: "stop").actions == ("stop",)
    assert build(lambda s: "stop").start == pytest.approx([2 / 3, 1 / 3])
    assert lpmdp.to_networkx(build(lambda s: [None])).number_of_edges() == 2
    with pytest.raises(lpmdp.ModelError, match=r"actions\(1\) gave None"):
        build(lambda s: None)
