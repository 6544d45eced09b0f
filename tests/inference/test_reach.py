"""What `estimate` and `improve` say of all that a log has not seen."""

import numpy as np
import pandas as pd
import pytest

import lpmdp
from benchmarks import calibration, logs
from lpmdp import ModelError

COLUMNS = ["episode", "state", "action", "cost", "next_state", "truncated"]
MACHINE = lpmdp.envs.maintenance().replace(start=1)
COIN = {"run": 0.5, "repair": 0.5}
HABIT = lpmdp.Policy(MACHINE, {2: COIN, 3: COIN, 4: COIN})
WEEKS = lpmdp.simulate(MACHINE, HABIT, episodes=100, steps=100, rng=0).experience


def wrecking(abuse, episodes=1, sense="cost"):
    """Each record runs a machine, abuses it, and stops."""
    rows = [("good", "run", 5, "good", False), ("good", "abuse", abuse, "wrecked", True)]
    log = pd.DataFrame([(n, *row) for n in range(episodes) for row in rows], columns=COLUMNS)
    if sense == "reward":
        log = log.rename(columns={"cost": "reward"})
    # One more record shows that records do not all stop in that state.
    last = log[:1].assign(episode=episodes, truncated=True)
    return lpmdp.read_experience(pd.concat([log, last], ignore_index=True))


@pytest.mark.parametrize(
    ("sense", "abuse"), [("cost", 5), ("cost", 1), ("reward", 5), ("reward", 8)]
)
def test_a_pair_that_leads_out_of_the_log_is_not_taken_for_free(sense, abuse):
    with pytest.warns(UserWarning, match="never acts in the states 'wrecked'"):
        model = lpmdp.estimate(wrecking(abuse, sense=sense), discount=0.9)
    solution = lpmdp.solve(model)
    assert solution.objective == pytest.approx(50)
    assert solution.best_actions("good") == ("run",)

    advice = lpmdp.improve(wrecking(abuse, 200, sense), discount=0.9, rng=0)
    assert not advice.changed or advice.policy("good") == "run"
    assert advice.current_interval == (-np.inf, np.inf)


def test_one_record_that_stops_in_a_rare_state_hardly_moves_the_values():
    log = WEEKS.to_frame()
    plain = lpmdp.solve(lpmdp.estimate(WEEKS, discount=0.99)).objective
    log.loc[log.index[log["truncated"] & (log["state"] == 1)][0], "next_state"] = 99
    with pytest.warns(UserWarning, match="states 99"):
        model = lpmdp.estimate(lpmdp.read_experience(log), discount=0.99)
    assert lpmdp.solve(model).objective == pytest.approx(plain, rel=0.01)


def test_a_state_in_which_episodes_end_ends_those_that_are_cut_short_too():
    log = pd.DataFrame({"episode": [1, 2], "ends": [True, False], "truncated": [False, True]})
    log = log.assign(state="a", action="go", cost=2, next_state="b")
    model = lpmdp.estimate(lpmdp.read_experience(log), discount=1)
    assert lpmdp.solve(model).objective == 2


def test_at_discount_1_a_log_that_never_ends_cannot_value_a_way_out():
    with pytest.raises(ModelError, match="'wrecked'.*discount"):
        lpmdp.estimate(wrecking(5), discount=1)


def test_a_log_may_hold_the_steps_that_pay_a_terminal_states_value():
    mdp = lpmdp.envs.gambler(10)
    best = lpmdp.solve(mdp)
    steps = lpmdp.simulate(mdp, logs.habit(mdp, 0.5), episodes=500, steps=999, rng=0).experience
    advice = lpmdp.improve(steps, discount=1, policies={"best": best.policy}, rng=0)
    low, high = advice.policies.loc[0, ["low", "high"]]
    assert best.objective - 0.2 < low < best.objective < high < best.objective + 0.2


def test_the_count_model_keeps_its_counts():
    model = lpmdp.estimate(WEEKS, discount=0.9)
    counted = WEEKS.to_frame().groupby(["state", "action", "next_state"]).size()
    for (state, action, after), count in counted.items():
        assert model.counts[model.pairs.index((state, action)), model.states.index(after)] == count
    assert model.counts.sum() == len(WEEKS)


def test_short_records_are_not_valued_and_the_verdict_says_what_is():
    mdp = calibration.buses(0.995, wear=1)
    keep = lpmdp.Policy(mdp, lambda miles: "keep")
    log = logs.made_up_log(mdp, keep, 15, 25, np.random.default_rng(0))
    advice = lpmdp.improve(lpmdp.read_experience(log, cut_short=True), discount=0.995, rng=0)
    months = np.arange(25)
    assert advice.interval == advice.current_interval == (-np.inf, np.inf)
    assert f"about {0.995**25:.0%} of its total lies beyond" in advice.verdict
    assert f"number 25, whose cost is {0.995**months @ (1 + 0.3 * months):.4g}" in advice.verdict
    assert "cannot be valued" in repr(advice)
    for unmet in (25, 40):
        with pytest.raises(ModelError):
            advice.policy(unmet)


def test_short_records_of_a_system_that_comes_round_again_are_valued():
    steps = lpmdp.simulate(MACHINE, HABIT, episodes=60, steps=25, rng=0).experience
    low, high = lpmdp.improve(steps, discount=0.995, rng=0).current_interval
    truth = lpmdp.evaluate(MACHINE.replace(discount=0.995), HABIT)[0]
    assert 0.6 * truth < low < truth < high < 1.4 * truth


def test_an_interval_stays_within_what_the_costs_allow():
    rng = np.random.default_rng(0)
    log = pd.DataFrame({"state": "s", "action": "go", "cost": 1 + 9 * (rng.random(12) < 0.3)})
    advice = lpmdp.improve(lpmdp.read_experience(log.assign(next_state="s")), discount=0.9, rng=0)
    assert advice.interval[0] == pytest.approx(10)
    assert advice.estimate < advice.interval[1] <= 100 + 1e-6


def test_the_advice_says_what_unseen_event_would_reverse_it():
    actions = np.where(np.arange(800) % 20, "safe", "fast")
    costs = np.random.default_rng(0).normal(np.where(actions == "safe", 10_000, 5_000), 100)
    log = pd.DataFrame({"state": "s", "action": actions, "cost": costs, "next_state": "s"})
    advice = lpmdp.improve(lpmdp.read_experience(log), discount=0.9, rng=0)
    change = advice.to_frame().iloc[0]
    assert change[["action", "old_share", "new_share", "times_tried"]].tolist() == [
        "fast",
        0.05,
        1,
        40,
    ]
    assert change["reversed_by"] == pytest.approx(5000 / (1 - 0.05 ** (1 / 40)), rel=0.02)
    assert "40" in advice.assumptions[-1]
    assert f"{change['reversed_by']:,.0f} would reverse" in repr(advice)
    assert "e+0" not in repr(advice) + advice._repr_html_()


def test_named_policies_are_valued_in_any_form(tmp_path):
    rule = {2: "run", 3: "repair", 4: "repair"}
    whole = lpmdp.Policy(MACHINE, rule)
    forms = {
        "mapping": rule,
        "Policy": whole,
        "function": whole.__call__,
        "Series": pd.Series(rule),
    }
    forms |= {"table": whole.to_frame(), "habit": HABIT, "only in 2": {2: "run"}}
    advice = lpmdp.improve(WEEKS, discount=0.95, policies=forms, rng=0)
    table = advice.policies.set_index("policy")
    assert table.index.tolist() == list(forms)
    assert len(table[:5].drop_duplicates()) == 1
    for name, policy in [
        ("mapping", rule),
        ("habit", HABIT),
        ("only in 2", {2: "run", 3: COIN, 4: COIN}),
    ]:
        truth = lpmdp.evaluate(MACHINE.replace(discount=0.95), policy)[0]
        assert 0.6 * truth < table.loc[name, "low"] < truth < table.loc[name, "high"] < 1.4 * truth
    assert advice.estimate == lpmdp.improve(WEEKS, discount=0.95, rng=0).estimate

    lpmdp.save(tmp_path / "advice.lpmdp", advice)
    assert repr(lpmdp.load(tmp_path / "advice.lpmdp")) == repr(advice)


def test_a_named_policy_that_the_log_never_tried_is_not_valued():
    advice = lpmdp.improve(WEEKS, discount=0.95, policies={"<new>": {1: "repair"}}, rng=0)
    assert advice.policies.loc[0, ["low", "high"]].tolist() == [-np.inf, np.inf]
    assert "'<new>'. It takes actions that were never tried in the states 1" in advice.verdict
    assert "<new>" not in advice._repr_html_()


@pytest.mark.parametrize(
    ("policies", "message"),
    [
        ([HABIT], "map names to policies"),
        ({"a": {"2": "run", 3: "run"}}, "policy 'a'.*state '2'"),
        ({"a": {2: {"run": 0.6, "repair": 0.6}}}, "sum to 1"),
        ({"a": {}}, "none of the log's states"),
        ({"a": "run"}, "policy 'a'"),
    ],
)
def test_bad_policies(policies, message):
    with pytest.raises(ModelError, match=message):
        lpmdp.improve(WEEKS, discount=0.95, policies=policies)


@pytest.mark.slow
@pytest.mark.parametrize("family", ["rare", "skewed", "trend", "buses"])
def test_advice_holds_on_hard_logs(family):
    def trial(rng):
        if family == "buses":
            return calibration.short_records(rng, discount=0.995)
        return calibration.choice_trial(getattr(calibration, family), rng, ["improve"])

    claims = calibration.results(trial, 40)
    assert claims.groupby("claim")["held"].sum().min() >= 36
    assert claims["harm"].sum() <= 2
