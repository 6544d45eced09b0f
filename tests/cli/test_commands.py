import json
import re
import subprocess
import sys

import gymnasium
import numpy as np
import pandas as pd
import pytest
from matplotlib.image import imread

import lpmdp
from lpmdp.cli import main
from tests.support import ROOT

PUMP = ["solve", ROOT / "envs/pump.csv", "--discount", 0.95]


@pytest.fixture
def run(capsys):
    def run(*arguments):
        return main([*map(str, arguments)]), *capsys.readouterr()

    return run


@pytest.mark.parametrize(
    ("arguments", "objective"),
    [
        (["ring"], 16.75),
        ([ROOT / "envs/ring.csv", "--discount", 0.9, "--method", "lp"], 16.75),
        (["maintenance", "--average"], 0.433790),
        (["FrozenLake-v1", "--discount", 1, "--horizon", 100], 0.744190),
    ],
)
def test_solve(run, arguments, objective):
    assert json.loads(run("solve", *arguments, "--json")[1])["objective"] == pytest.approx(
        objective, abs=1e-6
    )


def test_learn_prints_blackjacks_grid(run):
    status, out, err = run("learn", "Blackjack-v1", "--samples", "2e5", "--seed", 0)
    assert (status, err) == (0, "")
    for expected in (
        "learned value",
        "-0.0431131",
        "regret",
        "optimal share",
        "Usable ace",
        "20 S  S",
    ):
        assert expected in out


def test_a_log_gives_a_policy_a_bound_and_suggestions(run):
    data = json.loads(run(*PUMP, "--log", ROOT / "envs/pump_log.csv", "--json")[1])
    assert data["policy"][-1]["action"] == "replace"
    assert 0 < data["regret_bound"] < data["objective"]
    assert sum(row["samples"] for row in data["suggestions"]) == 100


def test_exported_labels_stay_text(run, write, tmp_path):
    model = write("state,action,next_state,probability,cost\n=1+1,@go,=1+1,1,-1\n")
    run("solve", model, "--discount", 0, "--output", tmp_path / "policy.csv")
    assert (tmp_path / "policy.csv").read_text().splitlines() == [
        "state,action,value",
        "'=1+1,'@go,-1.0",
    ]


def test_a_saved_model_compare_and_reproduce(run, tmp_path):
    lpmdp.save(path := tmp_path / "ring.lpmdp", lpmdp.envs.ring())
    out = run(
        "compare",
        path,
        "--learners",
        "plug-in",
        "--samples",
        6000,
        "--repeats",
        2,
        "--jobs",
        1,
        "--seed",
        0,
        "--json",
        "--plot",
        tmp_path / "c.png",
    )[1]
    assert json.loads(out)["summary"][0]["regret"] == 0
    assert "0.9417" in run("reproduce", "bound", "--folder", tmp_path)[1]
    assert imread(tmp_path / "c.png").shape[:2] == (480, 864)
    for name in ("c.png", "bound.png"):  # a curve has a colour, and empty axes have none
        assert np.ptp(imread(tmp_path / name)[..., :3], axis=2).max() > 0.3


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["solve", "rign"], "Did you mean 'ring'"),
        (["learn", "CartPole-v1"], "continuous"),
        (["solve", ROOT / "envs/ring.csv"], "--discount"),
        (PUMP, "--log"),
        ([*PUMP, "--log", "missing.csv"], "missing.csv"),
        ([*PUMP, "--log", ROOT / "envs/pump_log.csv", "--value-range", 0, 50], "line"),
        (["reproduce", "nothing"], "must be one of"),
        (["solve", "ring", "--avoid", 1], "--avoid goes with --reach"),
        (["solve", "ring", "--noise-sd", 0], "--noise-sd goes with --log"),
        (["solve", "ring", "--start", 4], "no state '4'"),
        (["solve", "ring", "--at-most", "smoke=1"], "smoke"),
        (["learn", "ring", "--output", "nowhere/p.csv"], "nowhere/p.csv: The folder"),
        (["compare", "ring", "--output", "race.html"], "cannot be written as .html"),
        ([*PUMP, "--output", PUMP[1]], "overwrite"),
    ],
)
def test_errors_are_one_line_and_status_2(run, arguments, message):
    status, out, err = run(*arguments)
    assert (status, out, err.count("\n")) == (2, "", 1)
    assert message in err


HEADER = "state,action,next_state,probability,cost"
EXITS = "state,action,next_state,probability,reward\n0,go,0,.5,-1\n0,go,1,.4,-1\n0,go,2,.1,-1\n"


@pytest.fixture
def facts(run):
    def facts(*arguments):
        status, out, err = run(*arguments, "--json")
        assert (status, err) == (0, "")
        return json.loads(out)

    return facts


def test_terminal_values_and_a_start(facts, write):
    worth = ["--worth", "1=10", "--worth", "2=-20"]
    found = facts("solve", write(EXITS), "--discount", 1, *worth, "--start", 0)
    assert found["objective"] == pytest.approx(2)


def test_reaching(facts, write):
    model = write(f"{EXITS}0,dash,1,.3,0\n0,dash,2,.7,0\n")
    question = ["solve", model, "--start", 0, "--reach", 1, "--avoid", 2]
    assert facts(*question)["objective"] == pytest.approx(0.8)
    assert facts(*question, "--minimise")["objective"] == pytest.approx(0.3)
    lake = facts("solve", "FrozenLake-v1", "--reach", 15)
    assert lake["objective"] == pytest.approx(14 / 17, abs=1e-6)


@pytest.mark.parametrize(
    ("flags", "objective", "usage"),
    [
        (["--discount", 0.5, "--measure", "smoke"], 2, 14),
        (["--discount", 0.5, "--at-most", "smoke=7", "--at-most", "smoke=9"], 4, 7),
        (["--average", "--at-most", "smoke=3.5", "--at-least", "smoke=1"], 2, 3.5),
    ],
)
def test_measures_and_limits(facts, write, flags, objective, usage):
    found = facts("solve", write(f"{HEADER},smoke\na,x,a,1,1,7\na,y,a,1,3,0\n"), *flags)
    assert (found["objective"], found["usage"]["smoke"]) == pytest.approx((objective, usage))


def test_learning_under_a_limit(facts, write):
    model = write(f"{HEADER},smoke\na,x,a,1,1,7\na,y,a,1,3,0\n")
    flags = ["--discount", 0.5, "--at-most", "smoke=7", "--learner", "plug-in", "--samples", 100]
    found = facts("learn", model, *flags)
    assert (found["optimal_value"], found["regret"]) == pytest.approx((4, 0), abs=1e-6)


def test_workbooks_in_and_out(facts, tmp_path):
    path = tmp_path / "pump.xlsx"
    with pd.ExcelWriter(path) as book:
        pd.read_csv(ROOT / "envs/pump_log.csv").to_excel(book, sheet_name="Log", index=False)
        pd.read_csv(ROOT / "envs/pump.csv").to_excel(book, sheet_name="Model", index=False)
    sheets = ["--sheet", "Model", "--log", path, "--log-sheet", "Log"]
    found = facts("solve", path, "--discount", 0.95, *sheets, "--output", tmp_path / "p.xlsx")
    from_csv = facts(*PUMP, "--log", ROOT / "envs/pump_log.csv")
    assert found["policy"] == from_csv["policy"]
    written = pd.read_excel(tmp_path / "p.xlsx")
    pd.testing.assert_frame_equal(written, pd.DataFrame(found["policy"]))


@pytest.mark.parametrize("action", ["5", "123456789012345678"])
def test_an_empty_cell_changes_no_label(run, write, tmp_path, action):
    model = write(f"{HEADER}\n0,{action},1,1,1\n0,7,1,1,2\n")
    out = run("solve", model, "--discount", 1, "--terminal", 1, "--output", tmp_path / "p.csv")[1]
    assert (tmp_path / "p.csv").read_text().splitlines()[1:] == [f"0,{action},1.0", "1,,0.0"]
    assert out.splitlines()[-2].split() == ["0", action, "1"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (f"{HEADER}\na,x,sense=y,1,1\n", "'sense=y' on line 2 .* pass --terminal sense=y.$"),
        (f"{HEADER}\na,x,-b c,1,1\n", "pass --terminal='-b c'"),
        ("a,x,a,1,2\n", "--column 0=state --column 1=action"),
        (f"{HEADER.replace('state', 'at', 1)}\na,x,a,1,2\n", "--column NAME=state"),
        (f"{HEADER},my note\na,x,a,1,1,ok\n", "warning: .* --measure. .* --ignore 'my note'"),
    ],
)
def test_mends_are_flags_and_labels_are_left_alone(run, write, text, message):
    assert re.search(message, run("solve", write(text), "--discount", 0.9)[2])


def test_the_flags_that_mends_name(facts, write):
    roles = [f"--column={position}={role}" for position, role in enumerate(HEADER.split(","))]
    found = facts("solve", write("a,x,a,1,2,ok\n"), "--discount", 0.9, *roles, "--ignore", 5)
    assert found["objective"] == pytest.approx(20)


def test_a_log_has_its_own_columns(run, write):
    model = write(f"{HEADER}\na,x,a,1,0\n")
    log = write("at,paid\na,1\na,3\na,n/a\n", "log.csv")
    command = ["solve", model, "--discount", 0, "--log", log, "--column", "paid=cost"]
    assert "--log-column NAME=state" in run(*command)[2]
    assert "--skip-missing" in run(*command, "--log-column", "at=state")[2]
    _, out, err = run(*command, "--log-column", "at=state", "--skip-missing", "--json")
    assert json.loads(out)["objective"] == 2
    assert "Left out 1 of 3" in err


def test_improve(facts, run, write, tmp_path):
    rows = [f"{n},s,{'xy'[n % 2]},{n % 2 * 5 + n % 3}" for n in range(300)]
    log = write("\n".join(["episode,state,action,cost", *rows]))
    command = ["improve", log, "--discount", 1, "--seed", 0]
    found = facts(*command, "--output", tmp_path / "changes.xlsx")
    assert (found["estimate"], found["current"]) == pytest.approx((1, 3.5), abs=0.1)
    assert pd.read_excel(tmp_path / "changes.xlsx")["action"].tolist() == ["x"]
    assert "usual_action" in run(*command)[1]


def test_improve_asks_whether_episodes_end(facts, run, write):
    rows = [f"{n // 10},s,x,{n % 2}" for n in range(300)]
    command = ["improve", write("\n".join(["episode,state,action,cost", *rows])), "--discount", 0.9]
    assert "pass --cut-short; if they do end, --no-cut-short" in run(*command)[2]
    assert facts(*command, "--no-cut-short")["current"] == pytest.approx(2.63, abs=0.01)
    assert facts(*command, "--cut-short")["current"] == pytest.approx(40 / 9)


def test_the_flags_that_settle_a_log(facts, run, write):
    rows = ["01/02/2024,0,low,x,1,1,high", "02/01/2024,0,low,x,1,1,high", "3/3/24,1,high,x,0,0,low"]
    log = write("\n".join(["date,age,wear,action,cost,next_age,next_wear", *rows * 40]))
    command = ["improve", log, "--discount", 0.9, "--column", "age=state", "--column", "wear=state"]
    assert "--dayfirst or --no-dayfirst" in run(*command)[2]
    assert "--no-ordered" in run(*command, "--ignore", "date")[2]
    found = facts(*command, "--dayfirst", "--no-ordered")
    assert found["current"] == pytest.approx((2 + 0.9) / 3 / 0.19)
    assert [row["wear"] for row in found["policy"]] == ["low", "high"]


def test_a_sheet_of_counts_for_each_action(facts, run, tmp_path):
    sheets = {"run": [["good", 0, 9, 1], ["worn", 4, 0, 5]], "fix": [["worn", 9, 3, 0]]}
    with pd.ExcelWriter(path := tmp_path / "mine.xlsx") as book:
        for name, rows in sheets.items():
            frame = pd.DataFrame(rows, columns=["state", "cost", "good", "worn"])
            frame.to_excel(book, sheet_name=name, index=False)
    command = ["solve", path, "--discount", 0.9, "--counted", "--start", "good"]
    assert "pass --sheet run --sheet fix." in run(*command)[2]
    assert facts(*command, "--sheet", "run", "--sheet", "fix")["objective"] == pytest.approx(
        7.431193
    )

    before = path.read_bytes()
    status, _, err = run("solve", "ring", "--output", path)
    assert (status, path.read_bytes()) == (2, before)
    assert "sheets would be lost" in err


def test_a_feature_prices_what_the_log_never_saw(run, write):
    rows = "".join(f"a,{km},a,1,{km}\n" for km in range(1, 13))
    model = write(f"state,action,next_state,probability,km\n{rows}b,1,a,1,6.5\n")
    seen = "".join(f"a,{km},{3 * km + noise}\n" for km in range(1, 13) for noise in (-0.1, 0.1))
    log = write(f"state,action,cost\n{seen}", "log.csv")
    command = ["solve", model, "--discount", 0, "--log", log, "--start", "b"]
    assert "--feature" in run(*command)[2]
    found = json.loads(run(*command, "--feature", "km", "--json")[1])
    mdp = lpmdp.read_csv(model, discount=0, measures=["km"], start="b")
    fitted = lpmdp.fit(mdp, lpmdp.read_observations(log, mdp), features=["km"])
    assert fitted.estimates["estimate"].iloc[-1] == pytest.approx(19.5, abs=0.5)
    assert (found["objective"], found["unseen_share"]) == pytest.approx((fitted.objective, 1))


def test_counts_and_trends_leave_a_policy_with_no_bound(facts, write):
    rows = "".join(
        f"{day},a,{'xy'[day % 2]},{day / 10 + day % 2 + day % 3}\n" for day in range(300)
    )
    log = write(f"day,state,action,cost\n{rows}", "log.csv")
    for weight, reason in (("count", "counted"), ("probability", "trend")):
        model = write(f"state,action,next_state,{weight}\na,x,a,1\na,y,a,1\n")
        found = facts("solve", model, "--discount", 0, "--log", log)
        assert (found["policy"][0]["action"], found["regret_bound"]) == ("x", None)
        assert reason in found["no_bound"]


@pytest.mark.parametrize(
    ("arguments", "action"),
    [
        (["solve", "forest"], "wait"),
        ([*PUMP, "--log", ROOT / "envs/pump_log.csv"], "replace"),
        (["learn", "ring", "--samples", 600, "--seed", 0], "clockwise"),
        (["improve", "LOG", "--discount", 1, "--seed", 0], "thrifty"),
    ],
)
def test_a_report_as_a_page(run, write, tmp_path, arguments, action):
    rows = [f"{n},s,{('thrifty', 'dear')[n % 2]},{n % 2 * 5 + n % 3}" for n in range(300)]
    log = write("\n".join(["episode,state,action,cost", *rows]))
    command = [log if word == "LOG" else word for word in arguments]
    run(*command, "--output", tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text(encoding="utf-8")
    assert page.lower().startswith("<!doctype html") and action in page
    mine = write("<p>Mine</p>", "mine.html")
    assert (run(*command, "--output", mine)[0], mine.read_text()) == (2, "<p>Mine</p>")


class Lever(gymnasium.Env):
    """It has no table, and its second action pays."""

    observation_space = gymnasium.spaces.Discrete(1)
    action_space = gymnasium.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return 0, {}

    def step(self, action):
        return 0, float(action), True, False, {}


def test_an_environment_with_no_table(facts, monkeypatch):
    spec = gymnasium.envs.registration.EnvSpec("Lever-v0", Lever)
    monkeypatch.setitem(gymnasium.registry, spec.id, spec)
    learned = facts("learn", spec.id, "--samples", 300, "--seed", 0)
    assert (learned["learner"], learned["policy"][0]["action"]) == ("model-based", 1)
    assert learned["recent_return"] > 0.75  # a coin earns 0.5, and a fifth of steps may explore
    compared = facts("compare", spec.id, "--samples", 300, "--repeats", 2, "--jobs", 1)
    assert [row["learner"] for row in compared["summary"]] == ["model-based", "q-learning", "sarsa"]


def test_a_failed_plot_leaves_the_old_image(run, write, monkeypatch):
    def fail(figure, file, **options):
        file.write(b"half")
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("matplotlib.figure.Figure.savefig", fail)
    old = write("old", "old.png")
    quick = ["--learners", "plug-in", "--samples", 60, "--repeats", 2, "--jobs", 1]
    status, _, err = run("compare", "ring", *quick, "--plot", old)
    assert (status, old.read_text()) == (2, "old")
    assert f"{old}: No space left" in err


def test_help_loads_no_heavy_library():
    script = """
import contextlib, sys
from lpmdp.cli import main
for command in ("solve", "learn", "compare", "improve", "assess", "ask", "tell", "reproduce"):
    with contextlib.suppress(SystemExit):
        main([command, "--help"])
print({"scipy", "numba", "pandas", "matplotlib"} & sys.modules.keys())
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, cwd=ROOT)
    assert (done.stdout.count("--json "), done.stdout.splitlines()[-1]) == (8, "set()")
