"""Asking and telling, and what a study refuses."""

import pickle
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import lpmdp
from lpmdp import Constraint, ModelError, Study
from tests.study.trials import BLIND, RING, late_rounds, measured

PROPOSERS = ["focused-psgd", "psgd", "plug-in", "adaptive"]


@pytest.fixture
def study():
    """Trials 0 and 1 are told, and 2 to 5 are pending."""
    study = Study(BLIND, "plug-in", rng=0)
    study.ask(6)
    study.tell([0, 1], [1.5, 2.5])
    return study


@pytest.mark.parametrize("learner", PROPOSERS)
def test_values_that_come_late_shuffled_or_never_teach_the_ring(learner):
    study = Study(BLIND, learner, rng=0)
    late_rounds(study, RING, rounds=20, size=400)
    assert lpmdp.regret(RING, study.policy) == 0
    result = study.result()
    assert result.policy == study.policy
    assert result.samples == result.observations.count.sum() == result.history[-1].samples
    assert (np.diff(result.history.samples) > 0).all()


@pytest.mark.parametrize("learner", ["focused-psgd", "plug-in", "adaptive"])
def test_pending_trials_count_and_cancelled_ones_do_not(learner):
    study = Study(BLIND, learner, rng=0)
    trials = pd.concat([study.ask(1) for _ in range(6)])
    assert trials["trial"].tolist() == [0, 1, 2, 3, 4, 5]
    assert sorted(zip(trials["state"], trials["action"], strict=True)) == sorted(RING.pairs)
    study.cancel(3)
    again = study.ask(1).iloc[0].tolist()
    assert again == [6, *trials.iloc[3, 1:]]
    assert study.pending["trial"].tolist() == [0, 1, 2, 4, 5, 6]


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.lists(st.tuples(st.sampled_from("atc"), st.lists(st.integers(0, 12), max_size=4))))
def test_any_calls_agree_with_a_plain_list_of_trials(calls):
    study = Study(BLIND, "plug-in", rng=0)
    pairs, told, cancelled = [], set(), set()
    for kind, numbers in calls[:25]:
        if kind == "a":
            trials = study.ask(len(numbers))
            pairs += [RING.pairs.index((row.state, row.action)) for row in trials.itertuples()]
        elif max(numbers, default=-1) >= len(pairs) or (kind == "c" and told & set(numbers)):
            with pytest.raises(ModelError):
                study.tell(numbers, numbers) if kind == "t" else study.cancel(numbers)
        elif kind == "t":
            study.tell(numbers, numbers)
            told |= set(numbers)
        else:
            study.cancel(numbers)
            cancelled |= set(numbers)
    seen = study.observations
    where = np.array([pairs[number] for number in told], dtype=int)
    assert seen.count.tolist() == np.bincount(where, minlength=6).tolist()
    assert seen.count * np.nan_to_num(seen.mean) == pytest.approx(np.bincount(where, [*told], 6))
    assert study.pending["trial"].tolist() == sorted(set(range(len(pairs))) - told - cancelled)


@pytest.mark.parametrize(
    ("numbers", "values", "message"),
    [
        ([2, 6], [1, 1], r"no trial 6 \(row 1\); this study's trials are 0 to 5"),
        ([2, -1], [1, 1], "no trial -1"),
        ([2, 3.5], [1, 1], "no trial 3.5"),
        ([2, 10**30], [1, 1], r"no trial 1e\+30"),
        ([2, None], [1, 1], "The trial on row 1 is None"),
        ([2, 1], [1, 2.6], "Trial 1 has 2.6 on row 1, but 2.5 was told already"),
        ([2, 3, 2], [1, 1, 4], "Trial 2 has 4 on row 2, but 1 is on row 0 already"),
        ([2, 3], [1, "lost"], "The cost on row 1 is lost"),
        ([2, 3], [1, np.nan], "The cost on row 1 is nan"),
        ([2, 3], pd.Series([1, None], dtype="Float64"), "The cost on row 1 is <NA>"),
        ([2, 3], [1, np.inf], "The cost on row 1 is inf"),
        ([2, 3], [1, [2, 3]], r"The cost on row 1 is \[2, 3\]"),
        ([2, 3], [1, 1e200], "On row 1: The largest sampled value"),
        ([2, 3], [1], "2 trials and 1 values"),
        ([2, 3], {2: 1, 3: 1}, "flat list"),
        ([2, 3], pd.Series({3: 1.0, 2: 5.0}), "in another order"),
        (pd.Series([2, 3]), pd.Series({1: 1.0, 0: 5.0}), "in another order"),
        (np.array([True, False]), [1.5, 2.5], "by their numbers"),
        ([2, 3], None, "this is a list alone"),
        (pd.DataFrame({"trial": [2, 3], "cost": [1, "lost"]}), None, "cost on row 1 is 'lost'"),
        (pd.DataFrame({"trial": [2, None], "cost": [1, 2]}), None, "on row 1 has no trial"),
        (pd.DataFrame({"trial": [2], "reward": [1]}), None, "no 'cost' column"),
        (pd.DataFrame({"cost": [1]}), None, "no 'trial' column"),
        (
            pd.DataFrame({"trial": [2], "state": [3], "action": ["clockwise"], "cost": [1]}),
            None,
            "Trial 2 is of state 2, action 'anticlockwise', but row 0 has state 3",
        ),
    ],
)
def test_bad_input_is_refused_whole_and_names_its_row(study, numbers, values, message):
    before = study.to_frame()
    with pytest.raises(ModelError, match=message):
        study.tell(numbers, values)
    pd.testing.assert_frame_equal(study.to_frame(), before)
    assert study.observations.count.sum() == 2


def test_telling_again_changes_nothing_and_a_cancelled_trial_is_still_welcome(study):
    study.cancel([2, 2, 3])
    study.tell([1, 0, 2, 2], [2.5, 1.5, 4, 4])
    study.tell(2, 4 + 1e-15)
    assert study.to_frame()["status"].tolist() == [*["told"] * 3, "cancelled", *["pending"] * 2]
    assert study.observations.count.tolist() == [1, 1, 1, 0, 0, 0]
    with pytest.raises(ModelError, match="Trial 2 has been told"):
        study.cancel([4, 2])
    study.cancel(study.pending)
    assert study.pending.empty


def test_measurements_that_nobody_asked_for_count_each_time(study):
    extra = pd.DataFrame({"state": [3, 3], "action": "clockwise", "cost": [7.0, 7.0]})
    study.tell(extra)
    study.tell(extra)
    assert (study.observations.count[5], study.observations.mean[5]) == (4, 7)
    assert len(study.pending) == 4
    assert study.to_frame()["trial"].isna().tolist() == [False] * 6 + [True] * 4


def test_a_model_of_rewards_keeps_its_sign():
    arms = lpmdp.from_arrays(np.ones((1, 2, 1)), discount=0.5, sense="reward")
    study = Study(arms, rng=0)
    trials = study.ask(20)
    study.tell(trials.assign(reward=3.0 + trials["action"]))
    assert study.policy(0) == 1
    assert study.observations.mean.tolist() == [3, 4]
    assert set(study.to_frame()["reward"]) == {3, 4}


def test_nothing_that_goes_in_or_comes_out_is_shared_with_the_study():
    earlier = lpmdp.learn(RING, samples=60, rng=0).observations
    study = Study(BLIND, observations=earlier, rng=0)
    trials = study.ask(10)
    study.tell(trials, measured(RING, trials, 0))
    result = study.result()
    for outside in (earlier, study.observations, result.observations):
        outside.add(1, "clockwise", 9)
    assert [seen.count.sum() for seen in (earlier, study.observations)] == [61, 70]
    assert result.samples == 10


@pytest.mark.parametrize("learner", ["focused-psgd", "psgd", "plug-in"])
def test_constraints_hold_from_the_first_day(learner):
    limit = Constraint(lambda state, action: action == "clockwise", at_most=2)
    study = Study(BLIND, learner, constraints=[limit], rng=0)
    assert study.occupancy[1::2].sum() <= 2 + 1e-6
    late_rounds(study, RING, rounds=20, size=400)
    assert study.occupancy[1::2].sum() == pytest.approx(2, abs=1e-6)
    value = RING.start @ lpmdp.evaluate(RING, study.policy)
    assert value == pytest.approx(lpmdp.solve(RING, constraints=[limit]).objective, rel=0.01)


def test_adaptive_stops_asking_once_it_has_its_proof():
    study = Study(BLIND, lpmdp.Adaptive(0.1, noise_sd=1), rng=0)
    late_rounds(study, RING, rounds=200, size=200)
    assert study.ask(5).empty
    result = study.result()
    assert lpmdp.regret(RING, result.policy) <= result.certificate.regret_bound <= 0.1
    assert result.samples < 20_000


def test_a_value_that_the_learner_refuses_is_not_kept():
    study = Study(BLIND, lpmdp.Adaptive(0.1, value_range=(0, 10)), rng=0)
    trials = study.ask(6)
    with pytest.raises(ModelError, match="value_range"):
        study.tell(trials, [1, 2, 3, 4, 5, 60])
    assert len(study.pending) == 6
    study.tell(trials, [1, 2, 3, 4, 5, 6])
    assert sorted(study.observations.mean) == [1, 2, 3, 4, 5, 6]


def draws_for_itself(task):
    return SimpleNamespace(step=lambda: task.draw([0]), policy=lambda: None)


@pytest.mark.parametrize(
    "learner",
    [
        *["markov-psgd", "two-timescale", "actor-critic", "q-learning", "sarsa", "primal-dual"],
        "model-based",
        SimpleNamespace(start=draws_for_itself),
        SimpleNamespace(start=lambda task: task.reset()),
    ],
)
def test_a_learner_that_walks_is_refused_before_any_file_is_made(learner, tmp_path):
    with pytest.raises(ModelError, match="takes its own steps"):
        Study(BLIND, learner, path=tmp_path / "study.db")
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Study("study.db"), r"Study.open\(path\)"),
        (lambda: Study(lpmdp.to_gymnasium(RING)), "needs a model"),
        (lambda: Study(BLIND, "psgd", features={"x": range(6)}), "makes no use of features"),
        (lambda: Study(BLIND, "adaptive", constraints=[Constraint(np.ones(6), 99)]), "cannot keep"),
        (lambda: Study(BLIND, observations=lpmdp.Observations(lpmdp.envs.forest())), "other pairs"),
        (lambda: Study(BLIND).ask(-1), "at least 0"),
        (lambda: Study(BLIND).ask(10**12), "at most 10,000,000 trials"),
        (lambda: Study(BLIND).tell(0, 1.0), "have yet to be asked for"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises(ModelError, match=message):
        call()


def test_nobody_is_sent_to_measure_a_terminal_state():
    grid = lpmdp.envs.grid_world(2, slip=0, discount=0.9)

    def start(task):
        return SimpleNamespace(
            propose=lambda n: [task.taken.argmin()], update=lambda batch: None, policy=lambda: None
        )

    study = Study(grid, SimpleNamespace(start=start))
    trials = study.ask(50)
    assert len(trials) == 50
    assert set(trials["state"]) == {(0, 0), (0, 1), (1, 0)}


def test_a_copy_goes_on_as_the_study_would(study):
    copy = pickle.loads(pickle.dumps(study))
    pd.testing.assert_frame_equal(copy.ask(9), study.ask(9))
    assert repr(copy) == "Study(2 samples, 13 trials pending)"


def test_a_display_keeps_text_as_text():
    study = Study(lpmdp.from_arrays(np.ones((1, 2, 1)), discount=0.5, actions=["<b>", "&"]))
    study.ask(2)
    assert "<td>&lt;b&gt;</td>" in study._repr_html_()
