import json
import zipfile
from datetime import date

import numpy as np
import pytest

import lpmdp
from lpmdp import ModelError
from tests.support import ROOT, assert_same_model

RING = lpmdp.envs.ring()
LABELS = [("a", (1, 2.5)), frozenset({date(2024, 1, 2), b"x", None}), "007"]


def labelled(labels):
    return lpmdp.from_arrays(
        np.full((3, 2, 3), 1 / 3),
        rewards=np.arange(18).reshape(3, 2, 3),
        discount=0.5,
        states=labels,
        actions=[True, "=1"],
    )


def examples():
    """One of each kind. tests/fixtures holds them as each format version wrote them."""
    limit = lpmdp.Constraint(lambda s, a: a == "repair", at_most=0.08, name="repairs")
    proved = lpmdp.learn(RING, lpmdp.Adaptive(0.01, noise_sd=1), samples=1e6, checkpoints=2, rng=0)
    return {
        "model": labelled(LABELS),
        "cards": lpmdp.from_gymnasium("Blackjack-v1").without_costs(),
        "solution": lpmdp.solve(lpmdp.from_gymnasium("FrozenLake-v1")),
        "average": lpmdp.solve_average(lpmdp.envs.maintenance(), constraints=[limit]),
        "horizon": lpmdp.solve_finite_horizon(lpmdp.envs.forest(), 3),
        "learned": lpmdp.learn(RING, samples=20_000, checkpoints=2, rng=0),
        "adaptive": proved,
        "off-policy": lpmdp.evaluate_off_policy(
            RING, proved.policy, features=np.eye(3), samples=9, rng=0
        ),
    }


def check_examples(load):
    assert_same_model(load("model"), labelled(LABELS))
    assert_same_model(load("cards"), lpmdp.from_gymnasium("Blackjack-v1").without_costs())
    solution, average, learned = load("solution"), load("average"), load("learned")
    assert solution.objective == pytest.approx(0.542026, abs=1e-6)
    assert solution.q_values[:4].max() == pytest.approx(solution.objective, abs=1e-6)
    assert (average.constraint_names, average.usage[0]) == (("repairs",), pytest.approx(0.08))
    assert average.policy.probabilities[3] == pytest.approx(0.5747, abs=1e-4)
    assert load("horizon").policies[2](1) == "cut"
    assert learned.history.to_frame()["regret"].iloc[-1] == 0
    assert learned.iterate.sum() == pytest.approx(10)
    assert (
        lpmdp.learn(RING, samples=100, observations=learned.observations).observations.count.sum()
        == 20_100
    )
    assert load("adaptive").certificate.regret_bound <= 0.01
    assert load("off-policy").path.shape == (10, 3)


def test_everything_round_trips(tmp_path):
    for name, thing in examples().items():
        lpmdp.save(tmp_path / name, thing)
    check_examples(lambda name: lpmdp.load(tmp_path / name))


def test_version_1_still_opens():
    check_examples(lambda name: lpmdp.load(ROOT / f"tests/fixtures/v1/{name}.lpmdp"))


def test_damage_is_reported(tmp_path):
    lpmdp.save(path := tmp_path / "ring", RING)
    whole = path.read_bytes()
    for length in range(0, len(whole), 97):
        path.write_bytes(whole[:length])
        with pytest.raises(ModelError, match="truncated"):
            lpmdp.load(path)


def test_a_newer_version_is_reported(tmp_path):
    with zipfile.ZipFile(tmp_path / "new", "w") as archive:
        archive.writestr("lpmdp.json", json.dumps({"version": 99}))
    with pytest.raises(ModelError, match="version 99.*Upgrade"):
        lpmdp.load(tmp_path / "new")


def test_a_failed_save_keeps_the_old_file(tmp_path):
    lpmdp.save(path := tmp_path / "ring", RING)
    with pytest.raises(ModelError, match="cannot be saved"):
        lpmdp.save(path, labelled([object(), 1, 2]))
    assert list(tmp_path.iterdir()) == [path]
    assert lpmdp.load(path).states == (1, 2, 3)
