"""A study's file: what reopening restores, and what crashes, rivals and damage cannot take."""

import os
import pickle
import shutil
import sqlite3
import threading
import zipfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from io import BytesIO

import numpy as np
import pandas as pd
import pytest

import lpmdp
from benchmarks.study import kills
from lpmdp import PSGD, Adaptive, Constraint, ModelError, PlugIn, Study, sa
from tests.study.trials import BLIND, RING, late_rounds, measured
from tests.support import ROOT, random_model

GARNET = random_model(0, states=12, actions=3)
FIXTURE = ROOT / "tests" / "fixtures" / "journal-1.db"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "a study?#%.db"


def sql(path, statement, *values):
    with closing(sqlite3.connect(path)) as connection, connection:
        return connection.execute(statement, values).fetchall()


def looked_at(study):
    assert study.policy.space == study.mdp.space
    return study


def assert_alike(one, other):
    pd.testing.assert_frame_equal(one.to_frame(), other.to_frame())
    assert one.occupancy == pytest.approx(other.occupancy, abs=1e-6)
    results = [one.result(), other.result()]
    assert results[0].history.samples.tolist() == results[1].history.samples.tolist()
    assert repr(results[0].certificate) == repr(results[1].certificate)
    assert results[0].change == results[1].change
    pd.testing.assert_frame_equal(results[0].estimates, results[1].estimates)


@pytest.mark.parametrize(
    ("learner", "options"),
    [
        ("focused-psgd", {"features": {"wear": np.arange(36) % 5}}),
        ("focused-psgd", {"constraints": [Constraint(lambda s, a: a == 0, at_most=1)]}),
        ("psgd", {}),
        (PSGD(step=sa.PowerSteps(2), sampling=np.arange(1, 37)), {}),
        ("plug-in", {"observations": lpmdp.learn(GARNET, "plug-in", samples=50).observations}),
        (PlugIn(sampling="focused", shrinkage=True), {}),
        (Adaptive(0.5, confidence=0.9, noise_sd=1), {}),
    ],
)
def test_a_study_that_is_reopened_for_each_call_does_as_one_never_closed(learner, options, path):
    steady = Study(GARNET, learner, rng=3, **options)
    kept = Study(GARNET, learner, rng=3, path=path, **options)
    changed = GARNET.replace(costs=-GARNET.costs)
    for seed, world in enumerate([GARNET, GARNET if isinstance(learner, Adaptive) else changed]):
        late_rounds(steady, world, 3, 300, seed, reopen=looked_at)
        kept = late_rounds(kept, world, 3, 300, seed, reopen=lambda _: Study.open(path))
    assert_alike(Study.open(path), steady)
    sql(path, "DELETE FROM snapshot")
    assert_alike(Study.open(path), steady)


@pytest.mark.slow
def test_a_reopened_proof_spends_its_risk_as_one_never_closed(path):
    learner = Adaptive(0.15, noise_sd=1)
    steady = Study(GARNET, learner, rng=0)
    late_rounds(steady, GARNET, 12, 3000)
    tests = steady._course.run._tests
    assert tests.bound < steady._course.run._fit()[1].certificate.regret_bound  # on fresh samples
    Study(GARNET, learner, rng=0, path=path)
    kept = late_rounds(Study.open(path), GARNET, 12, 3000, reopen=lambda _: Study.open(path))
    assert_alike(kept, steady)
    assert Study.open(path)._course.run._tests._risk_left == tests._risk_left < 0.01


class Turns:
    """A learner of one's own, whose state no file could hold."""

    def start(self, task):
        return TurnsRun(task)


class TurnsRun:
    def __init__(self, task):
        self.task = task
        self.turn = int(task.rng.integers(1000))
        self.q_values = np.zeros(6)

    def propose(self, n):
        self.turn += 1 + self.task.rng.integers(2)
        return [self.turn % 6]

    def update(self, batch):
        np.add.at(self.q_values, batch.pairs, batch.next_states)

    def policy(self):
        return ["clockwise"] * 3


@pytest.mark.parametrize("learner", [Turns(), PSGD(step=lambda t: 1 / (1 + t))])
def test_a_learner_with_code_of_ones_own_is_given_again_and_goes_on_exactly(learner, path):
    steady = late_rounds(Study(BLIND, learner, rng=1), RING, 3, 40)
    kept = Study(BLIND, learner, rng=1, path=path)
    kept = late_rounds(kept, RING, 3, 40, reopen=lambda _: Study.open(path, learner))
    assert_alike(kept, steady)
    assert np.array_equal(kept.result().q_values, steady.result().q_values)
    with pytest.raises(ModelError, match=r"Give it again, as in Study.open\(path, learner\)"):
        Study.open(path)
    assert Study.open(path, "plug-in").observations.count.sum() == steady.result().samples


def test_the_default_learner_reopens_without_going_through_its_past(path, monkeypatch):
    study = late_rounds(Study(BLIND, path=path, rng=0), RING, 5, 60)
    monkeypatch.setattr(type(study._course.run), "update", lambda *_: pytest.fail("it did"))
    assert Study.open(path).policy == study.policy


def test_studies_that_share_a_file_never_hand_out_one_number_twice(path):
    first = Study(BLIND, "plug-in", path=path, rng=0)
    studies = [first, first, Study.open(path), pickle.loads(pickle.dumps(first))]

    def work(study):
        numbers = []
        for _ in range(10):
            trials = study.ask(3)["trial"]
            study.tell(trials, trials)
            numbers += trials.tolist()
        return numbers

    with ThreadPoolExecutor(4) as pool:
        assert sorted(np.concatenate([*pool.map(work, studies)])) == list(range(120))
    for study in studies:
        assert study.to_frame()["cost"].tolist() == list(range(120))
        assert study.observations.count.tolist() == [20] * 6


@pytest.mark.slow
def test_kills_lose_no_acknowledged_sample_and_count_none_twice(tmp_path):
    found = kills(tmp_path, 12)
    assert found["acknowledged"] > 0
    assert (found["lost"], found["counted twice"], found["numbers given twice"]) == (0, 0, 0)


@pytest.mark.parametrize("where", ["update", "add"])
def test_ctrl_c_in_a_tell_leaves_the_study_as_it_was(path, monkeypatch, where):
    study = Study(BLIND, path=path, rng=0)
    steady = Study(BLIND, rng=0)
    trials = study.ask(30)
    steady.ask(30)

    def interrupt(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        owner = study._course.run if where == "update" else study._journal
        patch.setattr(type(owner), where, interrupt)
        with pytest.raises(KeyboardInterrupt):
            study.tell(trials, measured(RING, trials, 0))
    assert len(study.pending) == 30
    for one in (study, steady):
        one.tell(trials, measured(RING, trials, 0))
    assert_alike(study, steady)


@pytest.mark.parametrize("content", [b"", b"state,action\n" * 50])
def test_an_existing_file_is_neither_overwritten_nor_taken_for_a_study(path, content):
    path.write_bytes(content)
    os.utime(path, (0, 0))
    with pytest.raises(ModelError, match="exists already"):
        Study(BLIND, path=path)
    with pytest.raises(ModelError, match="is no study"):
        Study.open(path)
    assert path.read_bytes() == content


def test_of_those_who_race_to_begin_a_study_one_does_and_the_others_join(path):
    together = threading.Barrier(4)

    def join(_):
        together.wait()
        try:
            study = Study(BLIND, "plug-in", path=path)
        except ModelError:
            study = Study.open(path)
        return study.ask(1)["trial"].item()

    with ThreadPoolExecutor(4) as pool:
        assert sorted(pool.map(join, range(4))) == [0, 1, 2, 3]


def test_opening_makes_no_file_and_leaves_another_database_alone(path):
    with pytest.raises(FileNotFoundError):
        Study.open(path)
    assert not path.exists()
    sql(path, "CREATE TABLE mine (x)")
    with pytest.raises(ModelError, match="is no study"):
        Study.open(path)


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        ("PRAGMA user_version = 2", "version 2, from a newer lpmdp"),
        ("DELETE FROM events WHERE number = 2", "checksum of event 3"),
        ("UPDATE events SET costs = zeroblob(length(costs))", "checksum of event"),
        ("UPDATE events SET pairs = 7 WHERE number = 1", "checksum of event 1"),
        ("UPDATE setup SET archive = substr(archive, 100)", "damaged"),
        ("DELETE FROM events WHERE number > 2", "last events are missing"),
        ("DELETE FROM setup", "damaged"),
        ("DROP TABLE events", "damaged"),
    ],
)
def test_damage_is_named(path, statement, message):
    late_rounds(Study(BLIND, path=path, rng=0), RING, 2, 30)
    sql(path, statement)
    with pytest.raises(ModelError, match=message):
        Study.open(path)


def test_a_damaged_snapshot_costs_nothing(path):
    study = late_rounds(Study(BLIND, path=path, rng=0), RING, 2, 30)
    sql(path, "UPDATE snapshot SET archive = zeroblob(100)")
    assert_alike(Study.open(path), study)


@pytest.mark.parametrize("asked", [0, 5])
def test_a_file_that_is_replaced_under_an_open_study_is_not_written_to(path, asked):
    study = Study(BLIND, path=path, rng=0)
    study.ask(asked)
    path.unlink()
    Study(lpmdp.envs.forest(), path=path, rng=1)
    with pytest.raises(ModelError, match="was replaced"):
        study.ask(1)
    assert Study.open(path).pending.empty


def test_a_study_is_one_file_of_plain_data(path):
    late_rounds(Study(BLIND, path=path, rng=0), RING, 2, 30)
    assert list(path.parent.iterdir()) == [path]
    for (archive,) in sql(path, "SELECT archive FROM setup UNION SELECT archive FROM snapshot"):
        with zipfile.ZipFile(BytesIO(archive)) as members:
            for name in set(members.namelist()) - {"lpmdp.json"}:
                assert np.load(members.open(name), allow_pickle=False).dtype.kind in "biufU"


def test_a_file_of_version_1_opens_whole_and_goes_on(tmp_path):
    """Its values are made up. It was written by the calls in `begin_as_the_fixture`."""
    study = Study.open(shutil.copy(FIXTURE, tmp_path))
    table = study.to_frame()
    assert table["status"].tolist() == [*["told"] * 9, "cancelled", *["pending"] * 2, "told"]
    assert table["cost"].dropna().tolist() == [1, 2, 3, 4, 5, 6, 7, 8, 9, 0.25]
    assert table.iloc[-1, 1:3].tolist() == [3, "clockwise"]
    assert study.mdp == RING
    assert study.observations.count.sum() == 11
    assert study._setup.learner == PlugIn(sampling="focused", shrinkage=True)
    assert study._setup.features["place"].tolist() == [1, 1, 2, 2, 3, 3]
    assert study.occupancy[1::2].sum() <= 2 + 1e-6
    study.tell([10, 11], [1, 1])
    assert study.ask(2)["trial"].tolist() == [12, 13]


def begin_as_the_fixture(path):
    earlier = lpmdp.Observations(RING)
    earlier.add(1, "clockwise", 1.5)
    study = Study(
        RING,
        PlugIn(sampling="focused", shrinkage=True),
        path=path,
        observations=earlier,
        features={"place": [1, 1, 2, 2, 3, 3]},
        constraints=[Constraint([0, 1, 0, 1, 0, 1], at_most=2)],
        rng=0,
    )
    study.ask(12)
    study.tell(range(9), range(1, 10))
    study.cancel(9)
    study.tell(pd.DataFrame({"state": [3], "action": ["clockwise"], "cost": [0.25]}))
