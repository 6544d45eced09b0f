import dataclasses
import inspect
import json
import pickle
import sys
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from fractions import Fraction
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pytest

import lpmdp
from lpmdp import ModelError
from lpmdp.model.mdp import with_law
from lpmdp.saved import kinds
from lpmdp.saved.files import from_bytes, to_bytes
from tests.saved.contents import assert_holds, contents
from tests.saved.saved_examples import FIXTURES, Cell, examples, model
from tests.support import assert_same_model

RING = lpmdp.envs.ring()
FILES = sorted(FIXTURES.glob("v*/*.lpmdp"))


def labelled(labels):
    return lpmdp.from_arrays(
        np.full((3, 2, 3), 1 / 3),
        rewards=np.arange(18).reshape(3, 2, 3),
        discount=0.5,
        states=labels,
        actions=[True, "=1"],
    )


@pytest.mark.slow
def test_one_of_each_kind_comes_back_whole(tmp_path):
    things = examples()
    assert set(map(type, things.values())) == {kind.type for kind in kinds.WHOLE}
    for name, thing in things.items():
        lpmdp.save(tmp_path / name, thing)
        again = lpmdp.load(tmp_path / name)
        assert type(again) is type(thing)
        assert_holds(contents(again), contents(thing), name)
        assert repr(again) == repr(thing)


def test_every_result_has_a_kind_that_lists_its_fields():
    exported = [getattr(module, name) for module in (lpmdp, lpmdp.sa) for name in module.__all__]
    results = {kind for kind in exported if inspect.isclass(kind) and hasattr(kind, "to_frame")}
    assert results - {lpmdp.Study} <= {kind.type for kind in kinds.WHOLE}
    for kind in kinds.BY_TYPE.values():
        if kind.take_apart is None and dataclasses.is_dataclass(kind.type):
            assert set(kind.checks) == {field.name for field in dataclasses.fields(kind.type)}
        elif kind.take_apart is None:
            assert set(kind.checks) == set(kind.type._fields)


@pytest.mark.parametrize("file", FILES, ids=lambda file: f"{file.parent.name}/{file.stem}")
def test_a_fixture_opens_with_all_its_contents_and_saves_again(file, tmp_path):
    recorded = json.loads(file.with_name("contents.json").read_text())[file.stem]
    lpmdp.save(tmp_path / "again", lpmdp.load(file))
    assert_holds(contents(lpmdp.load(tmp_path / "again")), recorded, file.stem)


def test_what_version_1_held_is_still_of_use():
    def load(name):
        return lpmdp.load(FIXTURES / f"v1/{name}.lpmdp")

    labels = [("a", (1, 2.5)), frozenset({date(2024, 1, 2), b"x", None}), "007"]
    assert_same_model(load("model"), labelled(labels))
    assert_same_model(load("cards"), lpmdp.from_gymnasium("Blackjack-v1").without_costs())
    assert load("solution").objective == pytest.approx(0.542026, abs=1e-6)
    assert load("horizon").policies[2](1) == "cut"
    assert load("fit").best_actions(2) == (load("fit").policy(2),)
    assert lpmdp.solve(load("free-loop")).objective == pytest.approx(1)
    more = lpmdp.learn(RING, samples=100, observations=load("learned").observations)
    assert more.observations.count.sum() == 20_100


def test_a_loaded_model_samples_and_ends_as_the_saved_one_does(tmp_path):
    for mdp in (model(), RING):
        lpmdp.save(tmp_path / "model", mdp)
        walks = []
        for each in (mdp, lpmdp.load(tmp_path / "model")):
            env = lpmdp.to_gymnasium(each)
            walks.append([(env.reset(seed=seed)[0], env.step(0)[:3]) for seed in range(30)])
        assert walks[0] == walks[1]


def test_what_version_2_held_is_still_of_use():
    old = lpmdp.load(FIXTURES / "v2/model.lpmdp")
    assert old == model()
    assert old.counts is None
    policy = lpmdp.load(FIXTURES / "v2/modelless.lpmdp").policy
    assert policy(np.int64(0)) == policy(np.array(0)) == policy(0)
    assert policy(99) == policy.space.actions[policy.otherwise]


LABELS = [
    [pd.Timestamp("2024-01-02"), pd.Timestamp("2024-01-02 03:04:05.000000006"), pd.Timedelta(5)],
    [pd.Timestamp("2024-07-01", tz="Europe/Paris"), pd.Period("2024Q1"), pd.Interval(0, 1.5)],
    [np.datetime64("2024-01"), np.datetime64("2024-01-02T03", "ns"), np.timedelta64(3, "ns")],
    [datetime(2024, 7, 1, tzinfo=ZoneInfo("Asia/Tokyo")), datetime.now(UTC), datetime(1, 1, 1)],
    [Cell(0, (1, 2)), Cell(Cell(1, 2), None), (Cell(3, 4),)],
    [range(0, 10), range(10, 20), range(9, 0, -2)],
    [Decimal("0.10"), Fraction(1, 3), 2j],
    [time(9, 30), timedelta(days=-1), b"\xff"],
    [10**40, float("inf"), "\ud800\n"],
    range(5, 8),
]


@pytest.mark.parametrize("labels", LABELS)
def test_labels_come_back_as_they_were(labels, tmp_path):
    lpmdp.save(tmp_path / "model", labelled(labels))
    again = pickle.loads(pickle.dumps(lpmdp.load(tmp_path / "model")))
    assert again == labelled(labels)
    assert repr(again.states) == repr(tuple(labels))


def test_a_failed_save_keeps_the_old_file(tmp_path):
    path = tmp_path / "ring"
    lpmdp.save(path, RING)
    with pytest.raises(ModelError, match="cannot be saved"):
        lpmdp.save(path, labelled([object(), 1, 2]))
    with pytest.raises(ModelError, match="not a DataFrame"):
        lpmdp.save(path, RING.to_frame())
    path.chmod(0o444)
    with pytest.raises(PermissionError, match="ring"):
        lpmdp.save(path, model())
    assert list(tmp_path.iterdir()) == [path]
    assert lpmdp.load(path) == RING


def test_save_replaces_only_a_file_of_its_own(tmp_path):
    RING.to_frame().to_csv(tmp_path / "model.csv")
    RING.to_frame().to_excel(tmp_path / "model.xlsx")
    np.savez(tmp_path / "model.npz", **{"0": np.ones(3)})
    (tmp_path / "notes.lpmdp").write_text("my notes")
    for file in list(tmp_path.iterdir()):
        before = file.read_bytes()
        with pytest.raises(ModelError, match=f"{file.name} holds something"):
            lpmdp.save(file, RING)
        assert file.read_bytes() == before
    for before in (b"", FILES[0].read_bytes()):
        (tmp_path / "own").write_bytes(before)
        lpmdp.save(tmp_path / "own", RING)
        assert lpmdp.load(tmp_path / "own") == RING


def test_loose_parts_come_back_from_bytes(tmp_path):
    data = to_bytes({"mdp": RING, "more": {"labels": [date(2024, 1, 2), None]}})
    assert from_bytes(data, "journal") == {
        "mdp": RING,
        "more": {"labels": (date(2024, 1, 2), None)},
    }
    with pytest.raises(ModelError, match="journal is truncated"):
        from_bytes(data[:-9], "journal")
    (tmp_path / "parts").write_bytes(data)
    with pytest.raises(ModelError, match="only a part"):
        lpmdp.load(tmp_path / "parts")


# Ctrl-C inside zipfile can leave its own writer half made, which Python reports from 3.13 on.
@pytest.mark.filterwarnings(
    "ignore:Exception ignored.*_ZipWriteFile:pytest.PytestUnraisableExceptionWarning"
)
def test_ctrl_c_anywhere_in_save_stays_ctrl_c(tmp_path):
    path = tmp_path / "ring"
    lpmdp.save(path, RING)
    lines_left = 0

    def interrupt(frame, event, argument):
        nonlocal lines_left
        # Python itself drops an exception that is raised in a finaliser.
        finalising = "__del__" in (frame.f_code.co_name, frame.f_back.f_code.co_name)
        if finalising or "zipfile" not in frame.f_code.co_filename:
            return None
        lines_left -= 1
        if lines_left == 0:
            raise KeyboardInterrupt
        return interrupt

    previous = sys.gettrace()
    for line in range(40, 3000, 23):
        lines_left = line
        sys.settrace(interrupt)
        try:
            lpmdp.save(path, RING)
        except KeyboardInterrupt:
            assert lines_left == 0
        else:
            assert lines_left > 0
        finally:
            sys.settrace(previous)
        assert list(tmp_path.iterdir()) == [path]
    assert lpmdp.load(path) == RING


@pytest.mark.parametrize("counted", [False, True])
def test_the_errors_of_costs_are_saved_and_last_as_long_as_the_costs(tmp_path, counted):
    mdp = lpmdp.from_pairs(
        [[1, 0], [0, 1]], [0, 1], [0, 0], costs=[1, 2], discount=0.9, counted=counted
    )
    mdp = with_law(mdp, dataclasses.replace(mdp.law, cost_errors=np.array([0.5, 0.0])))
    lpmdp.save(tmp_path / "model", mdp)
    loaded = lpmdp.load(tmp_path / "model")
    kept = loaded.replace(discount=0.5, start=0, measures={"wear": [1, 1]}).replace(measures={})
    assert kept.law.cost_errors.tolist() == [0.5, 0.0]
    assert (kept.counts is not None) == counted
    for other in (
        mdp.without_costs(),
        mdp.replace(costs=[3, 4]),
        mdp.replace(transitions=np.eye(2)),
    ):
        assert other.law.cost_errors is None

    for wrong in (-1.0, np.nan, np.inf):
        law = dataclasses.replace(mdp.law, cost_errors=np.array([wrong, 0.0]))
        lpmdp.save(tmp_path / "model", with_law(mdp, law))
        with pytest.raises(lpmdp.ModelError, match="standard error is impossible"):
            lpmdp.load(tmp_path / "model")
