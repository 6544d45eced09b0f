"""Sheets that people fill in, from Python and through `lpmdp ask` and `lpmdp tell`."""

import json
from collections import namedtuple
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from openpyxl import load_workbook

import lpmdp
from lpmdp import ModelError, Study
from lpmdp.cli import main
from tests.study.trials import BLIND
from tests.support import ROOT

Machine = namedtuple("Machine", "status trial")


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def run(capsys):
    def run(command, *more):
        return main([*command.split(), *map(str, more)]), *capsys.readouterr()

    return run


@pytest.fixture
def study():
    study = Study(BLIND, "plug-in", rng=0)
    study.ask(6)
    return study


def written(text, name="sheet.csv"):
    with open(name, "w", encoding="utf-8", newline="") as file:
        file.write(text.replace(" / ", "\n") + "\n")
    return name


@pytest.mark.parametrize(
    "text",
    [
        "trial,cost / 2,1.5 / 0,1200 / 1,",
        "\ufeffTrial;Cost (€);who\r / 0;1.200,00;Ann\r / 1;n/a;\r / 2;1,5;Bo\r / ;;\r",
        'Week 3 /  / trial,state,action,cost / 0,1,Anticlockwise,"$1,200" / 2.0,,,$1.50',
    ],
)
def test_a_sheet_as_people_save_it(study, text):
    study.tell(written(text))
    assert study.to_frame()["cost"].dropna().to_dict() == {0: 1200, 2: 1.5}
    assert study.pending["trial"].tolist() == [1, 3, 4, 5]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("trial,cost / 0,1 / 9,1", "no trial 9 .*line 3"),
        ("trial,cost / 0,1 / 1,broke down", "cost on line 3"),
        ("trial,cost / 0,1 / 0,2", "has 2 on line 3.*1 is on line 2"),
        ("trial,cost / 0,1 / Total,1", "trial on line 3"),
        ("trial,cost / 0,1 / ,1", "line 3.* has no trial"),
        ("trial,state,action,cost / 0,1,clockwise,1", "Trial 0 is of .* but line 2"),
        ("trial,state,action,cost / 0,1,anticlockwise,1 / ,4,clockwise,1", "line 3.*no state"),
    ],
)
def test_a_bad_sheet_is_refused_by_its_line(study, text, message):
    with pytest.raises(ModelError, match=message):
        study.tell(written(text))
    assert len(study.pending) == 6


def test_rows_that_are_added_to_a_sheet_count_once_as_it_fills_up(study):
    top = "trial,state,action,cost / 0,1,anticlockwise,{} / ,3,clockwise,7"
    study.tell(written(top.format("")))
    study.tell(written(top.format(1), "a copy.csv"))
    assert study.observations.count.tolist() == [1, 0, 0, 0, 0, 1]
    for _ in range(2):
        study.tell(written(top.format(1) + " / ,3,clockwise,7"))
    assert study.observations.count.tolist() == [1, 0, 0, 0, 0, 2]


def test_a_log_is_not_told_twice_by_mistake(study):
    log = "state,action,cost / 3,clockwise,7"
    study.tell(written(log))
    for text in (log, log + " / 1,clockwise,2"):
        with pytest.raises(ModelError, match="would count twice"):
            study.tell(written(text))
    study.tell(written("state,action,cost / 3,clockwise,8"))
    study.tell(written(log, "another day.csv"))
    assert study.observations.count.sum() == 3


def test_ask_and_tell_from_day_to_day(run):
    assert run("ask ring.study ring --trials 12 --learner plug-in --output 1.xlsx")[0] == 0
    book = load_workbook("1.xlsx")
    rows = list(book.active.iter_rows(min_row=2))
    assert [cell.value for cell in book.active[1]] == ["trial", "state", "action", "cost"]
    for _, _, action, cost in rows[:10]:
        cost.value = 1 + (action.value == "clockwise")
    book.save("1.xlsx")
    first = json.loads(run("tell ring.study 1.xlsx --json")[1])
    assert {row["action"] for row in first["policy"]} == {"anticlockwise"}
    assert (first["new_samples"], [row["trial"] for row in first["pending"]]) == (10, [10, 11])

    run("ask ring.study --pending --output 2.csv")
    sheet = pd.read_csv("2.csv")
    assert sheet["trial"].tolist() == [10, 11]
    surprise = -50 if sheet["action"][0] == "clockwise" else 50
    sheet.assign(cost=[surprise, None]).to_csv("2.csv", index=False)
    status, out, err = run("tell ring.study 2.csv")
    assert (status, err) == (0, "")
    changed, pending = out.split("The policy changed")[1].split("Pending trials (1)")
    assert f"{sheet['state'][0]} clockwise anticlockwise" in " ".join(changed.split())
    assert pending.split()[-3:] == [str(cell) for cell in sheet.iloc[1, :3]]
    out = run("tell ring.study 2.csv --cancel 11")[1]
    assert "No action changed.\nNo trials are pending." in out
    assert Study.open("ring.study").observations.count.sum() == 11


@pytest.mark.parametrize("name", ["sheet.csv", "sheet.xlsx"])
@pytest.mark.parametrize(
    "states",
    [
        ["=1+1", "-x"],
        ["007", "1.10"],
        [-1, 2.5],
        [(0, "a"), (1, "b")],
        [Machine(0, 5), Machine(1, 5)],
    ],
)
def test_any_labels_come_back_from_a_sheet(run, states, name):
    mdp = lpmdp.from_arrays(np.full((2, 2, 2), 0.5), discount=0.5, states=states, actions="+-")
    Study(mdp, "plug-in", path="odd.study")
    assert run("ask odd.study --trials 4 --output", name)[0] == 0
    if name.endswith(".csv"):
        with open(name, encoding="utf-8") as file:
            top, *lines = file.read().splitlines()
        written(" / ".join([top, *(f"{line}{n}" for n, line in enumerate(lines))]))
    else:
        book = load_workbook(name)
        for number, row in enumerate(book.active.iter_rows(min_row=2)):
            row[-1].value = number
        book.save(name)
    assert run("tell odd.study", name)[::2] == (0, "")
    assert Study.open("odd.study").observations.mean.tolist() == [0, 1, 2, 3]


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("ask ring.study --trials 3 --output 1.csv", "1.csv exists"),
        ("ask ring.study --trials 3 --output nowhere/2.csv", "folder does not exist"),
        ("ask ring.study --trials 3 --output 2.pdf", ".xlsx or .csv"),
        ("ask ring.study forest --trials 3 --output 2.csv", "Leave out MODEL"),
        ("ask ring.study --trials 3 --output 2.csv --discount 0.5", "Leave out --discount"),
        ("ask rnig.study --trials 3 --output 2.csv", "give MODEL"),
        ("ask new.study ring --trials 3 --output 2.csv --learner sarsa", "takes its own steps"),
        ("ask ring.study --trials 1e9 --output 2.csv", "at most 10,000,000"),
        ("ask new.csv ring --trials 3 --output new.csv", "in use"),
        ("tell 1.csv ring.study", "is no study"),
        ("tell ring.study 1.csv --output 1.csv", "in use"),
        ("tell ring.study full.csv --cancel 7", "no trial 7"),
    ],
)
def test_a_command_that_is_refused_changes_nothing(run, tmp_path, command, message):
    run("ask ring.study ring --trials 3 --learner plug-in --output 1.csv")
    written("trial,cost / 0,1", "full.csv")
    before = {file: file.read_bytes() for file in tmp_path.iterdir()}
    status, _, err = run(command)
    assert status == 2
    assert message in err
    assert {file: file.read_bytes() for file in tmp_path.iterdir()} == before


def test_a_new_study_builds_on_a_log(run):
    pump = [ROOT / "envs/pump.csv", "--log", ROOT / "envs/pump_log.csv", "--discount", 0.95]
    assert run("ask pump.study", *pump, "--trials", 5, "--output", "1.csv")[0] == 0
    assert json.loads(run("tell pump.study --json")[1])["samples"] == 600


def rising_log(rise, column="date", form="%Y-%m-%d"):
    """Action 1 is cheaper, and is taken only in the later half of the days."""
    day = np.arange(600)
    action = (day >= 300).astype(int)
    cost = 6 - action + rise * day + np.random.default_rng(0).normal(0, 0.5, 600)
    dates = pd.date_range("2024-01-01", periods=600).strftime(form)
    return pd.DataFrame({column: dates, "state": 0, "action": action, "cost": cost})


@pytest.mark.parametrize(("column", "form"), [("date", "%Y-%m-%d"), ("when", "%d/%m/%Y")])
def test_rows_whose_dates_show_a_trend_are_not_told_as_one_moment(column, form):
    mdp = lpmdp.from_arrays(np.ones((1, 2, 1)), discount=0)
    study = Study(mdp, rng=0)
    rising_log(0.01, column, form).to_csv("log.csv", index=False)
    with pytest.raises(ModelError, match=f"trend.*read_observations.*'{column}': None"):
        study.tell("log.csv")
    assert study.observations.count.sum() == 0
    study.tell(rising_log(0, column, form))
    assert study.policy(0) == 1
    study.tell("log.csv", columns={column: None})
    assert study.observations.count.sum() == 1200


def test_a_sheet_may_have_dates_that_are_blank_ambiguous_or_unreadable(study):
    study.tell(written("trial,cost,date / 0,1,01/02/2024 / 1,2,02/01/2024 / 2,3, / 3,4,soon"))
    assert study.pending["trial"].tolist() == [4, 5]


@pytest.mark.parametrize("dropped", [[], ["state"]])
def test_a_field_named_trial_does_not_hide_the_trials(dropped):
    unit = namedtuple("Unit", "trial level")
    mdp = lpmdp.from_arrays(np.ones((2, 2, 2)) / 2, discount=0.9, states=[unit(0, 1), unit(1, 1)])
    study = Study(mdp, rng=0)
    sheet = study.ask(4).assign(cost=5.0).drop(columns=dropped)
    study.tell(sheet)
    study.tell(sheet)
    assert (study.observations.count.sum(), len(study.pending)) == (4, 0)


def test_tell_and_cancel_are_done_together_or_not_at_all(run):
    study = Study(BLIND, "plug-in", path="s.db", rng=0)
    study.ask(4)
    assert run("tell s.db", written("trial,cost / 2,oops"), "--cancel", 0, 1)[0] == 2
    assert run("tell s.db", written("trial,cost / 1,5"), "--cancel", 0, 9)[0] == 2
    assert len(study.pending) == 4
    assert run("tell s.db sheet.csv --cancel 0 1 --output page.html")[0] == 0
    assert study.to_frame()["status"].tolist() == ["cancelled", "told", "pending", "pending"]
    assert "<html" in Path("page.html").read_text(encoding="utf-8")


def test_load_says_how_to_open_a_study():
    Study(BLIND, path="s.db")
    with pytest.raises(ModelError, match=r"Study\.open"):
        lpmdp.load("s.db")
