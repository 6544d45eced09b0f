import numpy as np
import pandas as pd
import pytest
from hypothesis import given

import lpmdp
from benchmarks import logs
from lpmdp import ModelError
from tests.support import random_model, seeds

LAKE = lpmdp.from_gymnasium("FrozenLake-v1")


def lake_log(skill, episodes, seed=0):
    practice = logs.habit(LAKE, skill)
    return logs.made_up_log(LAKE, practice, episodes, 100, np.random.default_rng(seed))


def improved(frame, discount=0.99):
    return lpmdp.improve(lpmdp.read_experience(frame), discount=discount, rng=0)


@given(seeds)
def test_the_count_model_has_the_frequencies_and_means_that_pandas_finds(seed):
    mdp = random_model(seed)
    frame = logs.made_up_log(mdp, logs.habit(mdp, 0), 5, 200, np.random.default_rng(seed), 1.0)
    model = lpmdp.estimate(lpmdp.read_experience(frame), discount=0.9)
    by_pair = frame.groupby(["state", "action"])
    table = model.to_frame().set_index(["state", "action", "next_state"])["probability"]
    assert table.to_dict() == pytest.approx(by_pair["next_state"].value_counts(True).to_dict())
    means = dict(zip(model.pairs, model.costs, strict=True))
    assert means == pytest.approx(by_pair["cost"].mean().to_dict())
    firsts = frame.groupby("episode")["state"].first().value_counts(normalize=True)
    assert model.start == pytest.approx(firsts.reindex(model.states, fill_value=0).to_numpy())


def test_a_long_log_of_a_poor_policy_gives_a_good_one():
    advice = improved(lake_log(0.5, 2000))
    truth = logs.worth(LAKE, logs.followed(LAKE, advice.policy, logs.habit(LAKE, 0.5)))
    assert advice.changed
    assert truth > 0.45  # the optimum is 0.542
    assert advice.current_interval[1] < advice.interval[0]
    table = advice.to_frame()
    assert [advice.policy(state) for state in table["state"]] == table["action"].tolist()
    assert (table["times_tried"] <= table["visits"]).all()


def test_current_practice_is_worth_the_mean_return_of_whole_episodes():
    frame = logs.made_up_log(LAKE, logs.habit(LAKE, 0.5), 500, 10**4, np.random.default_rng(0))
    returns = frame.groupby("episode")["reward"].sum()
    assert improved(frame, 1).current == pytest.approx(returns.mean(), rel=1e-3)


def test_a_short_log_keeps_current_practice_and_says_so():
    frame = lake_log(0.95, 5)
    advice = improved(frame)
    assert not advice.changed
    assert advice.to_frame().empty
    assert "cannot tell" in repr(advice)
    assert "holds all that the decision maker saw" in advice._repr_html_()
    shares = advice.policy.to_frame().query("state == 0").set_index("action")["probability"]
    assert shares.to_dict() == pytest.approx(
        frame.query("state == 0")["action"].value_counts(True).to_dict()
    )


def test_one_lucky_try_changes_nothing():
    rng = np.random.default_rng(0)
    usual = pd.DataFrame({"action": "usual", "reward": rng.normal(size=300)})
    rare = pd.DataFrame(
        {"action": [f"rare {n}" for n in range(30)], "reward": rng.normal(-0.5, 1, 30)}
    )
    frame = pd.concat([usual, rare], ignore_index=True).assign(state="s", next_state="s", ends=True)
    naive = lpmdp.solve(lpmdp.estimate(lpmdp.read_experience(frame), discount=1))
    assert naive.policy("s") != "usual"
    assert improved(frame, 1).policy("s") == "usual"


def test_a_log_with_no_reward_at_all_promises_nothing():
    advice = improved(lake_log(0.0, 20).assign(reward=0.0))
    assert advice.interval == (-np.inf, np.inf)


@pytest.mark.parametrize("scale", [1e-170, -1.0, 1e160])
def test_units_and_sense_make_no_difference(scale):
    frame = lake_log(0.5, 500)
    plain = improved(frame)
    frame["reward"] *= scale
    other = improved(frame.rename(columns={"reward": "cost"}) if scale < 0 else frame)
    assert other.policy == plain.policy
    assert sorted(np.divide(other.interval, scale)) == pytest.approx(plain.interval)


def test_at_discount_1_the_advice_ends():
    lake = LAKE.replace(discount=1)
    for seed in range(5):
        advice = improved(lake_log(0.3, 1000, seed), discount=1)
        assert np.isfinite(lpmdp.occupancy(lake, advice.policy)).all()


def test_bad_input():
    frame = lake_log(0.5, 50)
    with pytest.raises(ModelError, match="read_experience"):
        lpmdp.improve(frame, discount=0.9)
    with pytest.raises(ModelError, match="at least 10"):
        improved(frame[:3])
    with pytest.raises(ModelError, match="discount=0.99"):
        improved(frame[~frame["ends"]], discount=1)


@pytest.mark.slow
def test_intervals_cover_and_changes_do_no_harm():
    results = logs.coverage(repeats=10)
    assert len(results) >= 200
    assert results["covered"].mean() >= 0.9
    assert results["current covered"].mean() >= 0.9
    assert results["changed and worse"].mean() <= 0.05
    assert results.query("skill < 0.5 and log == 'long'")["gain won"].mean() > 0.9
