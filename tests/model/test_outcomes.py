"""Counts, and costs and measures that depend on the outcome."""

import pickle
from functools import partial

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from scipy import sparse

import lpmdp
from lpmdp import ModelError
from lpmdp.model.mdp import listed_outcomes
from tests.support import seeds

COUNTS = np.array([[[8, 2, 0], [0, 0, 5]], [[1, 1, 2], [3, 0, 0]], [[0, 4, 0], [6, 0, 2]]])
ROWS = COUNTS.reshape(6, 3)
PAIRS = np.repeat(range(3), 2), np.tile(range(2), 3)
FRAMES = [pd.DataFrame(COUNTS[:, action]) for action in range(2)]
counted = partial(lpmdp.from_arrays, discount=0.9, counted=True)
counted_pairs = partial(lpmdp.from_pairs, discount=0.9, counted=True)


def stored(matrix):
    """A dense copy, with NaN where nothing is stored."""
    entries = matrix.tocoo()
    table = np.full(matrix.shape, np.nan)
    table[entries.row, entries.col] = entries.data
    return table


@pytest.mark.parametrize(
    "build",
    [
        lambda: counted(COUNTS, costs=[1, 2, 3]),
        lambda: counted(COUNTS, costs=np.ones((3, 2, 3)) * [[[1]], [[2]], [[3]]]),
        lambda: counted(FRAMES, costs=[1, 2, 3], first_axis="action"),
        lambda: counted_pairs(ROWS[::-1], *np.flip(PAIRS, axis=1), costs=[3, 3, 2, 2, 1, 1]),
    ],
)
def test_counts_give_their_frequencies_and_a_dense_zero_is_a_possible_move(build):
    mdp = build()
    shares = COUNTS / COUNTS.sum(axis=2, keepdims=True)
    known = lpmdp.from_arrays(shares, costs=[1, 2, 3], discount=0.9)
    assert mdp == known
    assert (known.counts, known.ending_counts) == (None, None)
    assert stored(mdp.counts).tolist() == ROWS.tolist()
    assert np.isnan(mdp.ending_counts).all()


def test_a_sparse_matrix_lists_only_what_it_stores():
    rows = sparse.csr_array(([3, 0, 1, 1], [0, 1, 1, 1], [0, 2, 4]), shape=(2, 2))
    wanted = [[3, 0], [np.nan, 2]]
    mdp = counted_pairs(rows, [0, 1], [0, 0], costs=[1, 2], ending=[np.nan, 6])
    np.testing.assert_array_equal(stored(mdp.counts), wanted)
    np.testing.assert_array_equal(mdp.ending_counts, [np.nan, 6])
    assert (mdp.transitions.nnz, mdp.ending.tolist()) == (2, [0, 0.75])
    blank = pd.DataFrame([[3, 0], [None, 2]])
    for matrix in (rows, blank):
        np.testing.assert_array_equal(stored(counted([matrix], first_axis="action").counts), wanted)
    again = counted_pairs(mdp.counts, [0, 1], [0, 0], costs=[1, 2], ending=mdp.ending_counts)
    assert again.to_frame().equals(mdp.to_frame())


@pytest.mark.parametrize("shape", [(3,), (3, 2, 3)])
@pytest.mark.parametrize(
    ("row", "message"),
    [
        ([1, -1, 3], "count of state 1, action 0 is -1"),
        ([1, np.nan, 3], "count of state 1, action 0 is nan"),
        ([0, 0, 0], "Nothing was counted for state 1, action 0.*terminal="),
    ],
)
def test_bad_counts_are_refused_by_name(row, message, shape):
    counts = COUNTS.astype(float)
    counts[1, 0] = row
    with pytest.raises(ModelError, match=message):
        counted(counts, costs=np.ones(shape))


def test_counts_that_pass_for_probabilities_are_refused_naming_the_mend():
    with pytest.raises(ModelError, match="sum to 10, not 1.*counted=True"):
        lpmdp.from_arrays(COUNTS, discount=0.9)


def test_a_move_never_seen_keeps_its_cost():
    mdp = counted(COUNTS, rewards=np.ones((3, 2, 1)) * [0, -10, -500], terminal={1: 0})
    listed = listed_outcomes(mdp)
    assert listed.count[:3].tolist() == [8, 2, 0]
    assert listed.cost[:3].tolist() == [0, 10, 500]
    assert mdp.costs[0] == 2
    assert mdp.ending_counts[2:4].tolist() == [0, 0]


def test_counts_stay_until_the_transitions_change(tmp_path):
    mdp = counted(COUNTS, costs=np.arange(18).reshape(3, 2, 3))
    lpmdp.save(tmp_path / "counted", mdp)
    log = lpmdp.Observations(mdp)
    log.add(*PAIRS, np.ones(6))
    copies = [
        mdp.without_costs(),
        mdp.replace(costs=np.ones(6), discount=0.5, start=0, measures={"time": np.ones(6)}),
        lpmdp.load(tmp_path / "counted"),
        lpmdp.from_frame(mdp.to_frame(), discount=0.9),
        pickle.loads(pickle.dumps(mdp)),
        lpmdp.fit(mdp.without_costs(), log).mdp,
    ]
    for copy in copies:
        assert stored(copy.counts).tolist() == ROWS.tolist()
    trusted = mdp.replace(transitions=mdp.transitions)
    assert (trusted, trusted.counts) == (mdp, None)


def test_a_counted_free_loop_that_becomes_terminal_can_be_saved(tmp_path):
    mdp = counted([[[1, 3]], [[0, 7]]], costs=[1, 0], discount=1).without_costs()
    lpmdp.save(tmp_path / "hidden", mdp)
    np.testing.assert_array_equal(stored(lpmdp.load(tmp_path / "hidden").counts)[1], np.nan)


def risky(**changes):
    rows = [("a", "x", "a", 0.99, 0, 0), ("a", "x", "b", 0.01, 1000, 10), ("b", "x", "a", 1, 5, 1)]
    rows += [("c", "x", "c", 1, 1, 0), ("c", "x", "a", 0, 7, 2)]
    columns = ["state", "action", "next_state", "probability", "cost", "down"]
    frame = pd.DataFrame(rows, columns=columns)
    return lpmdp.from_frame(frame, discount=0.9, measures=["down"]).replace(**changes)


def test_new_transitions_reweigh_costs_and_measures():
    rows = [[0.8, 0.2, 0], [0.5, 0.25, 0.25], [0.5, 0, 0.5]]
    mdp = risky(transitions=rows)
    assert mdp.costs == pytest.approx([200, 5, 4])
    assert mdp.measures["down"] == pytest.approx([2, 1, 1])
    assert mdp.replace(transitions=risky().transitions).costs == pytest.approx([10, 5, 1])
    for other in (risky(costs=[1, 2, 3]), risky(measures={**risky().measures, "one": np.ones(3)})):
        assert other.replace(transitions=rows).measures["down"] == pytest.approx([2, 1, 1])
    assert risky(transitions=rows, costs=[1, 2, 3]).costs.tolist() == [1, 2, 3]


def test_a_new_move_whose_cost_is_unknown_is_refused():
    rows = [[0.8, 0.1, 0.1], [1, 0, 0], [0, 0, 1]]
    with pytest.raises(ModelError, match="state 'a', action 'x' lead to 'c'.*costs="):
        risky(transitions=rows)
    with pytest.raises(ModelError, match="measure 'down'.*measures="):
        risky(transitions=rows, costs=[1, 2, 3])
    with pytest.raises(ModelError, match="state 'a', action 'x' end the episode"):
        risky(transitions=np.diag([0.5, 1, 1]), ending=[0.5, 0, 0])
    assert risky(transitions=rows, costs=[1, 2, 3], measures={}).transitions[0, 2] == 0.1


@settings(max_examples=25)
@given(seeds)
def test_replace_gives_what_from_arrays_would(seed):
    rng = np.random.default_rng(seed)
    weights = rng.random((2, 4, 2, 4)) * (rng.random((2, 4, 2, 4)) < 0.4)
    weights[..., 0] += weights.sum(axis=3) == 0
    before, after = weights / weights.sum(axis=3, keepdims=True)
    rewards, wear = rng.integers(3, size=(2, 4, 2, 4))
    rewards = rewards if seed % 3 else rewards[..., 0]
    options = {"rewards": rewards, "measures": {"wear": wear}, "discount": 0.9}
    wanted = lpmdp.from_arrays(after, **options)
    changed = lpmdp.from_arrays(before, **options).replace(transitions=wanted.transitions)
    assert changed.rewards == pytest.approx(wanted.rewards)
    assert changed.measures["wear"] == pytest.approx((after * wear).sum(axis=2).ravel())
    pd.testing.assert_frame_equal(changed.to_frame(), wanted.to_frame())


@pytest.mark.parametrize("form", [np.array, sparse.csr_array])
def test_a_large_model_refuses_a_move_whose_cost_it_did_not_keep(form, tmp_path):
    stay, costs = np.eye(400), np.ones((400, 400))
    costs[0, 1] = 1000
    mdp = lpmdp.from_arrays([form(stay)], costs=[form(costs)], first_axis="action", discount=0.9)
    lpmdp.save(tmp_path / "large", mdp)
    stay[1, :2] = 0.5
    assert mdp.replace(transitions=stay).costs[1] == 1
    stay[0, :2] = 0.5
    for one in (mdp, lpmdp.load(tmp_path / "large")):
        with pytest.raises(ModelError, match="state 0, action 0 lead to 1"):
            one.replace(transitions=stay)


def test_a_blank_cost_of_a_move_that_cannot_happen_is_asked_for_when_it_can():
    mdp = lpmdp.from_arrays([[[1, 0]], [[0, 1]]], costs=[[[1, np.nan]], [[3, 2]]], discount=0.5)
    assert mdp.replace(transitions=[[1, 0], [1, 0]]).costs.tolist() == [1, 3]
    with pytest.raises(ModelError, match="lead to 1"):
        mdp.replace(transitions=[[0, 1], [0, 1]])


def test_the_ways_of_ending_keep_their_shares():
    lake = lpmdp.from_gymnasium("FrozenLake-v1", desc=["HSG"])
    pair = lake.pairs.index((1, 1))
    rows, ending = lake.transitions.toarray(), lake.ending.copy()
    rows[pair, 1], ending[pair] = 0.8, 0.2
    assert lake.replace(transitions=rows, ending=ending).rewards[pair] == pytest.approx(0.1)
