import numpy as np
import pandas as pd
import pytest

import lpmdp
from lpmdp import ModelError, Policy
from lpmdp.model.policy import policy_of

RING = lpmdp.envs.ring()
BEST = {1: "clockwise", 2: "anticlockwise", 3: "clockwise"}


@pytest.mark.parametrize("given", [BEST, BEST.get, list(BEST.values())])
def test_every_spelling_gives_the_same_policy(given):
    assert Policy(RING, given) == lpmdp.solve(RING).policy


def test_a_policy_carries_over_by_label():
    reordered = lpmdp.from_frame(RING.to_frame()[::-1], discount=0.9)
    assert reordered.actions != RING.actions
    assert lpmdp.regret(reordered, Policy(RING, BEST)) == 0
    mixed = Policy(RING, probabilities=[0.2, 0.8] * 3)
    assert lpmdp.evaluate(reordered, mixed) == pytest.approx(lpmdp.evaluate(RING, mixed))


def test_sampling_follows_the_probabilities():
    policy, rng = Policy(RING, probabilities=[0.2, 0.8] * 3), np.random.default_rng(0)
    share = np.mean([policy.sample(1, rng) == "clockwise" for _ in range(2000)])
    assert share == pytest.approx(0.8, abs=4 * (0.16 / 2000) ** 0.5)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"actions": {1: "clockwise"}}, "no action for state 2"),
        ({"actions": lambda s: "clockwize"}, "Did you mean 'clockwise'"),
        ({"actions": ["clockwise"]}, "each of the 3 states"),
        ({"probabilities": [0.5] * 5 + [0.4]}, "state 3 sum to 0.9"),
    ],
)
def test_bad_policies_are_refused(given, message):
    with pytest.raises(ModelError, match=message):
        Policy(RING, **given)


def test_displays_are_small_and_escaped():
    size = 20_000
    labels = [f"<script>{i}" for i in range(size)]
    rows = lpmdp.occupancy_lp(lpmdp.envs.forest(size)).A_eq.T[::2] * 0
    mdp = lpmdp.from_pairs(
        rows,
        range(size),
        [0] * size,
        costs=np.ones(size),
        ending=np.ones(size),
        discount=1,
        states=labels,
    )
    solution, seen = lpmdp.solve(mdp), lpmdp.Observations(mdp)
    for thing in (
        mdp,
        solution,
        solution.policy,
        seen,
        lpmdp.certify(mdp, solution.policy, seen),
        lpmdp.solve_finite_horizon(mdp, 2),
    ):
        html = thing._repr_html_()
        assert "<script>" not in html
        assert "&lt;script&gt;" in html
        assert len(html) < 3000
        assert len(repr(thing)) < 200


SHARES = np.array([[0.2, 0.8], [1, 0], [0.5, 0.5]])
TABLE = pd.DataFrame(SHARES, index=RING.states, columns=RING.actions)


@pytest.mark.parametrize(
    "given",
    [
        SHARES,
        SHARES.tolist(),
        TABLE.iloc[::-1, ::-1],
        TABLE.to_dict("index"),
        {**TABLE.to_dict("index"), 2: "anticlockwise"},
        Policy(RING, SHARES).to_frame(),
        TABLE.stack().iloc[::-1],
        TABLE.to_dict("records"),
        lambda state: TABLE.loc[state].to_dict(),
    ],
)
def test_every_spelling_of_a_randomised_policy(given):
    assert Policy(RING, given).probabilities.tolist() == SHARES.ravel().tolist()
    chain = (SHARES[..., None] * RING.transitions.toarray().reshape(3, 2, 3)).sum(axis=1)
    expected = np.linalg.solve(np.eye(3) - 0.9 * chain, [1, 2, 3])
    assert lpmdp.evaluate(RING, given) == pytest.approx(expected)


def test_a_series_or_a_table_of_actions_is_read_by_label():
    best = Policy(RING, BEST)
    assert Policy(RING, pd.Series(BEST)[[2, 3, 1]]) == best
    assert Policy(RING, best.to_frame()[::-1]) == best


def test_a_matrix_gives_no_chance_to_an_unavailable_action():
    mdp = lpmdp.envs.maintenance()
    with pytest.raises(ModelError, match="'repair' is not available in state 1"):
        Policy(mdp, np.full((6, 2), 0.5))
    frame = pd.DataFrame({"run": [1, 1, 1, 0, 0, 0], "repair": [0, 0, 0, 1, 1, 1]}, mdp.states)
    assert Policy(mdp, frame) == Policy(mdp, frame.to_numpy())


def test_an_occupancy_gives_back_its_policy():
    visits = lpmdp.occupancy(RING, SHARES)
    assert Policy(RING, occupancy=visits).probabilities == pytest.approx(SHARES.ravel())
    unvisited = Policy(RING, occupancy=[3, 1, 0, 0, 2, -1e-17])
    assert unvisited.probabilities.tolist() == [0.75, 0.25, 0.5, 0.5, 1, 0]
    with pytest.raises(ModelError, match="occupancy of state 3, action 'clockwise' is -1"):
        Policy(RING, occupancy=[3, 1, 0, 0, 2, -1])
    with pytest.raises(ModelError, match="Visits to states"):
        Policy(RING, occupancy={1: 5, 2: 3, 3: 2})


def test_a_policy_that_makes_no_claim_refuses_a_call_and_says_what_is_assumed(tmp_path):
    machine = lpmdp.envs.maintenance()
    known = lpmdp.from_arrays(
        np.ones((2, 2, 2)) / 2, discount=1, states=[2, 3], actions=["run", "repair"]
    )
    made = policy_of(known, np.array([0, 2]), otherwise=1, claims=np.array([True, False]))
    lpmdp.save(tmp_path / "advice", made)
    policy = lpmdp.load(tmp_path / "advice")
    assert policy(2) == "run"
    assert policy.to_frame()["action"].isna().tolist() == [False, True]
    assert repr(policy) == "Policy({2: 'run', 3: None}, and no claim in a state never met)"
    for state in (3, 4):
        with pytest.raises(ModelError, match=f"no claim in state {state}"):
            policy(state)
    assumed = lambda state: "run" if state <= 2 else "repair"  # noqa: E731
    with pytest.warns(UserWarning, match="no claim.*assumes state 3, action 'repair'"):
        assert lpmdp.evaluate(machine, policy) == pytest.approx(lpmdp.evaluate(machine, assumed))
    with pytest.warns(UserWarning, match="no claim"):
        simulated = lpmdp.simulate(machine, policy, episodes=9, rng=0)
    assert simulated.mean == lpmdp.simulate(machine, assumed, episodes=9, rng=0).mean
