import numpy as np
import pytest
from hypothesis import given, settings

import lpmdp
from lpmdp import ModelError
from tests.analysis.models import bog
from tests.support import brute_force, model_of, random_arrays, seeds


def loss(rows, costs, discount, actions):
    """The most that a policy loses from any state, by dense solves of every policy."""
    states = np.arange(len(rows))
    matrix = np.eye(len(rows)) - discount * rows[states, actions]
    values = np.linalg.solve(matrix, costs[states, actions])
    return (values - brute_force(rows, costs, discount)).max()


@settings(max_examples=4)
@given(seeds)
@pytest.mark.parametrize(("discount", "ending"), [(0.9, 0.0), (1.0, 0.3)])
def test_the_policy_is_optimal_just_inside_each_end_and_not_just_outside(discount, ending, seed):
    rows, costs = random_arrays(seed, states=4, actions=2, ending=ending)
    ranges = lpmdp.sensitivity(model_of(rows, costs, discount))
    actions = ranges.action[ranges.taken].to_numpy()

    def loss_at(pair, cost):
        moved = costs.copy()
        moved.flat[pair] = cost
        return loss(rows, moved, discount, actions)

    for pair, row in ranges.iterrows():
        for end, outwards in ((row.low, -1), (row.high, 1)):
            if np.isinf(end):
                assert loss_at(pair, outwards * 1e3) < 1e-9
            else:
                nudge = 1e-4 * outwards * (1 + abs(end))
                assert loss_at(pair, end - nudge) < 1e-11 * (1 + abs(end))
                assert loss_at(pair, end + nudge) > 1e-10


def test_rewards_mirror_costs_and_units_make_no_difference():
    mdp = lpmdp.envs.maintenance()
    ranges = lpmdp.sensitivity(mdp)
    mirrored = lpmdp.sensitivity(mdp.replace(rewards=-1e-15 * mdp.costs))
    assert list(mirrored) == ["state", "action", "taken", "reward", "low", "high", "margin"]
    np.testing.assert_allclose(mirrored.low, -1e-15 * ranges.high)
    np.testing.assert_allclose(mirrored.high, -1e-15 * ranges.low)


def two_roads():
    """From home, two roads of equal cost lead to a bridge, and so to the end."""
    roads = {"home": {"left": ("bridge", 1), "right": ("bridge", 1)}}
    roads["bridge"] = {"cross": ("end", 0.7), "swim": ("end", 3)}
    return lpmdp.from_function(
        "home",
        lambda state: roads.get(state, ()),
        lambda state, action: [(1, *roads[state][action])],
        discount=0.9,
    )


@pytest.mark.parametrize("road", ["left", "right"])
def test_a_tie_narrows_only_the_ranges_that_could_break_it(road):
    ranges = lpmdp.sensitivity(two_roads(), {"home": road, "bridge": "cross"})
    ranges = ranges.set_index("action")[["low", "high"]]
    assert ranges.loc[road].tolist() == [-np.inf, 1]
    assert ranges.loc["cross"].tolist() == pytest.approx([-np.inf, 3])


def test_a_policy_that_mixes_a_tie_has_no_room_there():
    mixed = {"home": {"left": 0.3, "right": 0.7}, "bridge": "cross"}
    ranges = lpmdp.sensitivity(two_roads(), mixed).set_index("action")[["low", "high"]]
    assert ranges.loc["left"].tolist() == ranges.loc["right"].tolist() == [1, 1]
    assert ranges.loc["cross"].tolist() == pytest.approx([-np.inf, 3])


def test_a_free_loop_pays_at_every_step_once_its_cost_moves():
    # Retiring costs 1 + 0.9 c / 0.1, and working for ever costs 10.
    rows = [[0, 1], [1, 0], [0, 1]]
    mdp = lpmdp.from_pairs(rows, [0, 0, 1], [0, 1, 0], costs=[1, 1, 0], discount=0.9)
    assert lpmdp.sensitivity(mdp).high[2] == pytest.approx(1)


def test_a_large_model_with_many_ties():
    taxi = lpmdp.from_gymnasium("Taxi-v4")
    policy = lpmdp.solve(taxi).policy
    ranges = lpmdp.sensitivity(taxi, policy)
    for pair, row in (
        ranges[ranges.taken & np.isfinite(ranges.low)].sample(6, random_state=0).iterrows()
    ):
        for nudge in (1e-3, -1e-3):
            rewards = taxi.rewards.copy()
            rewards[pair] = row.low + nudge
            moved = taxi.replace(rewards=rewards)
            lost = lpmdp.solve(moved, tol=1e-9).values - lpmdp.evaluate(moved, policy)
            assert (lost.max() > 1e-7) == (nudge < 0)


def test_bad_input_is_named():
    machine = lpmdp.envs.maintenance()
    with pytest.raises(ModelError, match="not optimal.* state 4 .*'repair'"):
        lpmdp.sensitivity(machine, lambda state: "run" if state < 5 else "repair")
    with pytest.raises(ModelError, match="sensitivity needs costs"):
        lpmdp.sensitivity(machine.without_costs())


def test_progress(capsys):
    lpmdp.sensitivity(lpmdp.envs.ring(), progress=True)
    assert "3/3" in capsys.readouterr().err


def test_dead_ends_have_no_range_and_spoil_no_other():
    ranges = lpmdp.sensitivity(bog()).set_index("action")[["low", "high"]]
    assert ranges.loc[["road", "path", "bog"]].values.tolist() == [
        [-np.inf, 7],
        [6, np.inf],
        [-np.inf, np.inf],
    ]
    assert ranges.loc[["pace", "wait"]].isna().all(axis=None)


def test_blocks_of_columns_agree_with_a_dense_inverse():
    queue = lpmdp.envs.tandem_queue(40)
    ranges = lpmdp.sensitivity(queue)
    taken = np.flatnonzero(ranges.taken)
    flow = np.eye(len(taken))[queue.pair_states] - queue.discount * queue.transitions.toarray()
    columns = np.linalg.solve(flow[taken], np.eye(len(taken))[:, ::41])
    advantages = queue.costs - flow @ np.linalg.solve(flow[taken], queue.costs[taken])
    rivals = ~ranges.taken.to_numpy()
    speeds = (flow[rivals] @ columns) / advantages[rivals, None]
    expected = 1 / np.abs(speeds).max(axis=0)
    assert ranges.margin[taken[::41]].to_numpy() == pytest.approx(expected, rel=1e-4)


def test_threads_change_no_range(monkeypatch):
    queue = lpmdp.envs.tandem_queue(45)
    shared = lpmdp.sensitivity(queue)
    monkeypatch.setenv("NUMBA_NUM_THREADS", "1")
    assert shared.equals(lpmdp.sensitivity(queue))
