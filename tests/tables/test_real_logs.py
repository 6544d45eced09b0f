"""A simulated log, written in many real ways, gives the clean log's steps or a refusal."""

import warnings
from collections import Counter

import numpy as np
import pandas as pd
import pytest

import lpmdp
from lpmdp import ModelError

ENDS = ["ends", "terminated", "terminal", "is_terminal", "terminations", "done", "game_over"]
CUTS = ["truncated", "truncations", "timeouts", "TimeLimit.truncated", "hit_limit"]
FLAGS = [("False", "True"), ("0", "1"), ("no", "yes"), ("", "TRUE"), (f"{0:.18e}", f"{1:.18e}")]
DATES = ["%Y-%m-%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%y", "%d %b %Y", "%Y%m%d"]
GONE = 9  # the state in which episodes end


def simulated(rng):
    """Forty episodes of a random model. Two of its states can end them, or else none does."""
    moves = rng.dirichlet(np.ones(5), (5, 2))
    hazard = np.array([0, 0, 0, 0.3, 0.4]) * rng.integers(2)
    is_ragged = not hazard.any() and rng.random() < 0.5
    rows = []
    for episode in range(40):
        state = 0
        limit = rng.integers(5, 15) if is_ragged else 10
        for step in range(limit):
            action = rng.integers(2)
            ends = rng.random() < hazard[state]
            after = GONE if ends else rng.choice(5, p=moves[state, action])
            cut = step == limit - 1 and not ends
            rows.append((episode, step, state, action, state + action, after, ends, cut))
            state = after
            if ends:
                break
    names = ["episode", "step", "state", "action", "cost", "next_state", "ends", "truncated"]
    return pd.DataFrame(rows, columns=names), is_ragged


def with_resets(log):
    """As a vector environment has it: after each episode, a free step back to the start."""
    lasts = log[log["ends"] | log["truncated"]][:-1]
    resets = lasts.assign(
        state=lasts["next_state"], next_state=0, cost=0, ends=False, truncated=False
    )
    resets = resets.assign(episode=resets["episode"] + 1, step=-1)
    return pd.concat([log, resets]).sort_values(["episode", "step"])


def written(log, is_ragged, rng):
    """The log as someone might keep it, and the arguments that say what they did."""
    pick = lambda options: options[rng.integers(len(options))]  # noqa: E731
    order = pick(["in turn", "interleaved", "newest first", "vector"])
    marks = pick(["both", "ends only", "old gym", "none"][: 2 if order == "vector" else 4])
    marks = "both" if order == "vector" or (marks == "old gym" and is_ragged) else marks
    cut_short = log["truncated"].any() if marks in ("old gym", "none") else None
    if marks == "none" and log["ends"].any():  # no argument could tell the two apart
        log = log[~log["episode"].isin(log["episode"][log["truncated"]])]
        cut_short = False
    clean = log
    if order == "vector":
        log = with_resets(log)
    elif order != "in turn":
        log = log.sort_values(["step", "episode"], ascending=order == "interleaved")

    unit = pick(["episode", "machine", "kiln"])
    when = pick(["step", "date", "inspected"])
    days = pd.Timestamp("2024-01-29") + pd.to_timedelta(7 * log["step"], "D")
    table = log[["state", "action", "cost"]].assign(
        **{unit: "no " + log["episode"].astype(str)},
        **{when: log["step"] if when == "step" else days.dt.strftime(pick(DATES))},
        note=rng.choice(["", "checked", "late"], len(log)),
    )
    columns = {unit: "episode", when: "step"}
    if marks in ("both", "old gym") and order in ("in turn", "vector") and rng.random() < 0.5:
        del table[unit], columns[unit]
    if rng.random() < 0.5:
        table["next_state"] = log["next_state"]
    flags = {}
    if marks == "old gym":
        flags["done"] = ("ends", log["ends"] | log["truncated"])
    elif marks != "none":
        flags[pick(ENDS)] = ("ends", log["ends"])
        flags |= {pick(CUTS): ("truncated", log["truncated"])} if marks == "both" else {}
    words = np.array(pick(FLAGS))
    for name, (role, marked) in flags.items():
        table[name] = words[marked.to_numpy(dtype=int)]
        columns[name] = role
    return clean, table, {"columns": columns, "sort": unit in table, "cut_short": cut_short}


def steps_in(frame):
    after = frame["next_state"].where(~frame["ends"], GONE)
    return Counter(zip(frame["state"], frame["action"], frame["cost"], after, strict=True))


def outcomes(seed, path):
    """For each guess at the arguments, from none to all: right, refused or wrong."""
    rng = np.random.default_rng(seed)
    clean, table, arguments = written(*simulated(rng), rng)
    table.to_csv(path, index=False, sep=",;\t"[seed % 3])
    # With no next state, a step that was cut short can only be left out.
    right = [steps_in(clean)]
    if "next_state" not in table:
        right += [steps_in(clean[~clean["truncated"]])]
        right += [steps_in(clean[clean["step"] < 9])] if "done" in table else []
        right += [right[0] - steps_in(clean[-1:][clean["truncated"][-1:]])]
    found = []
    for given in ([], ["sort"], ["columns", "sort"], list(arguments)):
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore", UserWarning)
                read = lpmdp.read_experience(path, **{name: arguments[name] for name in given})
        except ModelError:
            found.append("refused")
            continue
        steps = read.to_frame()
        starts = set(steps.groupby("episode")["state"].first())
        found.append("right" if steps_in(steps) in right and starts == {0} else "wrong")
    return found


@pytest.mark.parametrize("seed", [*range(40), 818, 862, 913])
def test_no_way_to_write_a_log_gives_another_model(seed, tmp_path):
    found = outcomes(seed, tmp_path / "log.csv")
    assert "wrong" not in found
    assert found[-1] == "right"


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("written", "dates"),
    [
        ([20240131, 20240201, 20240202], ["2024-01-31", "2024-02-01", "2024-02-02"]),
        ([202311, 202312, 202401], ["2023-11-01", "2023-12-01", "2024-01-01"]),
    ],
)
def test_whole_numbers_that_spell_dates_are_read_as_those_dates(written, dates):
    log = pd.DataFrame({"date": written, "state": "a", "next_state": "a", "cost": 1.0})
    days = np.array(dates, dtype="datetime64[D]").astype(float)
    assert lpmdp.read_experience(log).times.tolist() == days.tolist()
