"""What has one reading is read, and what has two is refused until an argument settles it."""

import gymnasium
import numpy as np
import pandas as pd
import pytest

import lpmdp
from lpmdp import ModelError

pytestmark = pytest.mark.filterwarnings("ignore:Left out . of . rows, which neither")


@pytest.fixture
def read(write):
    def read(text, **options):
        return lpmdp.read_experience(write(text.replace(" / ", "\n")), **options)

    return read


def values(steps, discount=0.9):
    model = lpmdp.estimate(steps, discount=discount)
    return dict(zip(model.states, lpmdp.solve(model, tol=1e-9).values, strict=True))


def test_old_gym_marks_a_time_limit_as_done(read):
    rows = " / ".join(f"a,x,2,a,{step % 10 == 9}" for step in range(200))
    text = f"state,action,reward,next_state,done / {rows}"
    with pytest.raises(
        ModelError, match="after 10 steps.*line 11.*cut_short=True.*cut_short=False"
    ):
        read(text)
    assert values(read(text, cut_short=True), 0.99)["a"] == pytest.approx(200)
    assert values(read(text, cut_short=False), 0.99)["a"] == pytest.approx(2 / (1 - 0.99 * 0.9))
    assert read(text.replace("done", "terminated")).terminated.sum() == 20


def test_real_endings_survive_beside_a_time_limit():
    env = gymnasium.make("FrozenLake-v1", max_episode_steps=8)
    env.action_space.seed(0)
    state, _ = env.reset(seed=0)
    rows = []
    for _ in range(2000):
        action = env.action_space.sample()
        after, reward, ended, cut, _ = env.step(action)
        rows.append((state, action, reward, after, ended or cut, ended))
        state = env.reset()[0] if ended or cut else after
    log = pd.DataFrame(rows, columns=["obs", "action", "reward", "next_obs", "done", "truth"])
    truth = log.pop("truth")
    with pytest.raises(ModelError, match="after 8 steps"):
        lpmdp.read_experience(log)
    assert lpmdp.read_experience(log, cut_short=True).terminated.tolist() == truth.tolist()


@pytest.mark.parametrize("hazard", [0.02, 0.2, 0.6])
def test_endings_by_chance_are_no_time_limit(hazard):
    for seed in range(15):
        done = np.random.default_rng(seed).random(1000) < hazard
        log = pd.DataFrame({"state": 0, "action": 0, "cost": 1, "next_state": 0, "done": done})
        assert lpmdp.read_experience(log).terminated.tolist() == done.tolist()


@pytest.mark.parametrize("machines", [3, 30])
@pytest.mark.parametrize("ageing", [False, True])
def test_records_that_merely_stop(machines, ageing):
    weeks = np.random.default_rng(0).integers(5, 15, machines)
    weeks[0] = 15
    rows = [
        (m, min(w, 4) if ageing else w % 2, "run", 2) for m, n in enumerate(weeks) for w in range(n)
    ]
    log = pd.DataFrame(rows, columns=["episode", "state", "action", "cost"])
    with pytest.raises(ModelError, match="cut_short=True"):
        lpmdp.read_experience(log)
    assert values(lpmdp.read_experience(log, cut_short=True), 0.99)[0] == pytest.approx(200)


def test_records_that_stop_in_states_never_met_before():
    rows = [(bus, 100 * bus + month, "run", 2) for bus in range(6) for month in range(8 + bus)]
    with pytest.raises(ModelError, match="cut_short=True"):
        lpmdp.read_experience(pd.DataFrame(rows, columns=["episode", "state", "action", "cost"]))


def test_episodes_that_all_stop_in_a_state_that_no_row_leaves(read):
    text = (
        "episode,state,action,cost,next_state / 1,ill,pill,1,ill / 1,ill,pill,1,cured / "
        "2,ill,pill,1,cured / 3,ill,pill,1,cured"
    )
    with pytest.raises(ModelError, match="no row leaves.*line 3.*cut_short=False"):
        read(text)
    assert values(read(text, cut_short=False))["ill"] == pytest.approx(1 / (1 - 0.9 / 4))
    assert not read(text, cut_short=True).terminated.any()
    assert read(f"{text} / 4,ill,pill,1,ill").truncated.sum() == 4


@pytest.mark.filterwarnings("ignore:Left out")
@pytest.mark.parametrize("name", ["machine", "Bus no", "kiln"])
@pytest.mark.parametrize("order", ["ABABABAB", "AAAABBBB"])
def test_a_column_that_may_tell_units_apart(read, name, order):
    rows = [f"{u},good,run,0" if u == "A" else f"{u},worn,run,4" for u in order]
    text = " / ".join([f"{name},state,action,cost", *rows])
    with pytest.raises(ModelError, match=f"'{name}': 'episode'.*'{name}': None"):
        read(text)
    steps = read(text, columns={name: "episode"}, sort=True, cut_short=True)
    assert values(steps) == pytest.approx({"good": 0, "worn": 40})
    assert len(read(text, columns={name: None})) == 7


@pytest.mark.filterwarnings("ignore:Left out", "ignore:Nothing was made")
def test_names_notes_and_measurements_are_passed_over():
    rng = np.random.default_rng(0)
    state = np.cumsum(rng.random(200) < 0.3) % 4
    log = pd.DataFrame({"state": state, "action": rng.integers(2, size=200), "cost": 1})
    others = {
        "operator": ["Ann", "Bob"] * 100,
        "note": ["early"] * 100 + ["late"] * 100,
        "name": rng.choice(["Ann", "Bob", "Cy"], 200),
        "weather": rng.choice(["sun", "rain"], 200),
        "condition": np.array(["new", "used", "worn", "bad"])[state],
        "temperature": 20 + state + rng.integers(3, size=200),
        "downtime": 8 * log["action"],
        "holiday": rng.random(200) < 0.1,
        "id": range(200),
        "info": [{}] * 200,
        "weeks left": range(200, 0, -1),
    }
    plain = lpmdp.read_experience(log).to_frame()
    pd.testing.assert_frame_equal(lpmdp.read_experience(log.assign(**others)).to_frame(), plain)


@pytest.mark.parametrize("name", ["terminal", "is_terminal", "terminations", "Is Done"])
def test_other_names_for_an_ending(read, name):
    assert values(read(f"state,action,reward,next_state,{name} / a,x,1,a,True")) == {"a": 1}


def test_flags_with_no_role(read, write):
    head = "state,action,reward,next_state"
    assert read(f"{head},truncations / a,x,1,b,True / a,x,1,a,False").truncated[0]
    with pytest.warns(UserWarning, match="column 'terminal'"):
        assert not read(f"{head},terminal / a,x,1,a,North").terminated.any()
    with pytest.raises(ModelError, match="'game over': 'ends'"):
        read(f"{head},game over / a,x,1,a,True")
    with pytest.raises(ModelError, match="'sold' .*line 3.*'sold': 'ends'"):
        read(f"episode,{head},sold / 1,a,x,1,a,no / 1,a,x,1,a,yes / 2,a,x,1,a,no")
    with pytest.raises(ModelError, match="'is_final': 'ends'"):
        lpmdp.read_csv(write("state,next_state,probability,cost,is_final\na,a,1,1,1"), discount=0.9)


FALLING = {
    "date": [
        "15/03/2024 14/03/2024 13/03/2024",
        "3/15/2024 3/14/2024 3/13/2024",
        "01.04.24 31.03.24 30.03.24",
        "1-Apr-2024 31-Mar-2024 30-Mar-2024",
        "2024/02/01 2024/01/31 2024/01/30",
        "20240201 20240131 20240130",
        "45323 45322 45321",
        "2024年2月1日 2024年1月31日 2024年1月30日",
        "2024-03-31T03:00+02:00 2024-03-31T01:00+01:00 2024-03-30T23:00Z",
        "2024-03-02 1/3/2024 29/02/2024",
        "01/03/2024 01/02/2024 01/01/2024",
        "18/03/2024 15/03/2024 14/03/2024",  # a Monday, a Friday and a Thursday
        "13/03/2024_1:30_PM 13/03/2024_12:30_PM 13/03/2024_11:30_AM",
    ],
    "year": ["2024 2023 2022"],
    "month": [
        "Jan-25 Dec-24 Nov-24",
        "January_2025 December_2024 November_2024",
        "202501 202412 202411",
    ],
    "week": ["W10 W9 W8", "2025-W01 2024-W52 2024-W51"],
    "period": ["2025Q1 2024Q4 2024Q3", "Q1_2025 Q4_2024 Q3_2024"],
    "year,month": ["2025,1 2024,12 2024,11", "2025,Jan 2024,Dec 2024,Nov"],
    "year,week": ["2025,1 2024,52 2024,51"],
    "day,month,year": ["1,3,2023 28,2,2023 27,2,2023"],
    "date,time": ["2024-01-02,00:00 2024-01-01,23:00 2024-01-01,22:00"],
}


def newest_first(name, times):
    rows = zip(times.split(), ["broken,fix,9", "worn,run,2", "good,run,0"], strict=True)
    return " / ".join(
        [f"{name},state,action,cost", *(f"{t.replace('_', ' ')},{r}" for t, r in rows)]
    )


@pytest.mark.parametrize(("name", "times"), [(n, t) for n in FALLING for t in FALLING[n]])
def test_times_in_any_spelling_give_the_order(read, name, times):
    with pytest.raises(ModelError, match="earlier than on line 2.*sort=True"):
        read(newest_first(name, times))
    steps = read(newest_first(name, times), sort=True)
    assert steps.values.tolist() == [0, 2]
    assert steps.times[0] < steps.times[1]


@pytest.mark.parametrize(
    ("name", "times", "message"),
    [
        ("inspected", "15/03/2024 14/03/2024 13/03/2024", "'inspected': 'step'"),
        ("cycle", "3 2 1", "'cycle': 'step'"),
        ("date", "15/03 14/03 13/03", "line 3 .*backwards"),
        ("day", "Wed Tue Mon", "line 3 .*backwards"),
        ("period", "late middle early", "line 2 .*'period': None"),
        ("date", "13/03/2024 03/14/2024 15/03/2024", "line 3 .*like the others"),
        ("date", "24-03-30 24-03-31 24-04-01", "year first"),
    ],
)
def test_an_order_that_is_in_doubt(read, name, times, message):
    with pytest.raises(ModelError, match=message):
        read(newest_first(name, times))


@pytest.mark.parametrize(
    ("name", "times"),
    [
        ("day", "Fri Mon Tue"),
        ("date", "30/12 31/12 01/01"),
        ("date", "31_Mar 1_Apr 2_Apr"),
        ("time", "23:00 00:00 01:00"),
    ],
)
def test_times_that_come_round_again(read, name, times):
    assert read(newest_first(name, times)).values.tolist() == [9, 2]


def test_day_first_or_month_first(read):
    text = newest_first("date", "01/02/2024 02/01/2024 03/03/2024")
    with pytest.raises(ModelError, match="'02/01/2024' on line 3.*dayfirst=True or dayfirst=False"):
        read(text, sort=True)
    assert read(text, sort=True, dayfirst=True).values.tolist() == [2, 9]
    assert read(text, sort=True, dayfirst=False).values.tolist() == [9, 2]
    for times in ("2024-01-02 2024-02-01 2024-03-03", "2024.01.02 1.2.2024 3.3.2024"):
        steps = read(newest_first("date", times), dayfirst=True)
        assert steps.times.astype("datetime64[D]").astype(str).tolist() == [
            "2024-01-02",
            "2024-02-01",
        ]


def test_a_missing_week_is_a_gap_but_uneven_visits_are_not(read):
    def log(days):
        dates = pd.Timestamp("2024-01-01") + pd.to_timedelta(days, "D")
        return " / ".join(["date,state,cost", *(f"{date.date()},a,1" for date in dates)])

    with pytest.raises(ModelError, match="from 2024-01-15 to 2024-01-29 on line 5.*skip_missing"):
        read(log([0, 7, 14, 28, 35]))
    assert len(read(log([0, 3, 14, 19, 60]))) == 4


@pytest.mark.parametrize(
    ("cells", "mark"), [("0 1", "NA"), ("0.5 1.5", "nan"), ("a b", "#N/A"), ("a b", "#REF!")]
)
def test_marks_of_a_missing_label(read, cells, mark):
    a, b = cells.split()
    text = (
        f"state,action,cost,next_state / {a},x,1,{b} / {b},x,2,{a} / {mark},x,3,{b} / {b},x,4,{b}"
    )
    with pytest.raises(ModelError, match=rf"missing \({mark}\) on line 4.*skip_missing=True"):
        read(text)
    with pytest.warns(UserWarning, match="Left out 1 of 4"):
        steps = read(text, skip_missing=True)
    assert (steps.values.tolist(), list(map(str, steps.space.states))) == ([1, 2, 4], [a, b])


def test_na_as_r_writes_an_ending_and_as_a_label(read):
    head = "state,action,cost,next_state,ends"
    assert values(read(f"{head} / 0,1,1,1,FALSE / 1,None,2,NA,TRUE")) == pytest.approx(
        {0: 2.8, 1: 2}
    )
    assert read(f"{head} / EU,x,1,NA,0 / NA,x,1,EU,0").space.states == ("EU", "NA")


def test_one_label_spelt_in_two_ways(read):
    text = "episode,state,action,cost,next_state / Bus 1,a,x,1,a / bus 1,a,x,1,a"
    with pytest.raises(ModelError, match="'Bus 1' .line 2.*'bus 1' .line 3"):
        read(text)
    with pytest.raises(ModelError, match="'run' .line 2.*'Run' .line 3"):
        read("state,action,cost / a,run,1 / a,Run,1")
    steps = read('state,action,cost,next_state / "(np.int64(0), 0)",x,1,"(0, 0)"')
    assert steps.space.states == ("(0, 0)",)


def lake_steps(copies, mode="NextStep", limit=100):
    envs = gymnasium.make_vec(
        "FrozenLake-v1",
        copies,
        vector_kwargs={"autoreset_mode": mode},
        is_slippery=False,
        max_episode_steps=limit,
    )
    rng = np.random.default_rng(0)
    state, _ = envs.reset(seed=0)
    rows = []
    for _ in range(4000 // copies):
        action = rng.choice(4, copies, p=[0.1, 0.4, 0.4, 0.1])
        after, reward, ended, cut, _ = envs.step(action)
        rows += zip(range(copies), state, action, reward, after, ended, cut, strict=True)
        state = after
    names = ["env", "obs", "action", "reward", "next_obs", "terminations", "truncations"]
    return pd.DataFrame(rows, columns=names)


@pytest.mark.filterwarnings("ignore:Left out .* which neither")
@pytest.mark.parametrize("copies", [1, 3])
@pytest.mark.parametrize("dropped", [[], ["next_obs"]])
def test_a_vector_environment_spends_a_step_on_each_reset(copies, dropped):
    log = lake_steps(copies, limit=12).drop(columns=dropped)
    options = (
        {"columns": {"env": "episode"}, "sort": True} if copies > 1 else {"columns": {"env": None}}
    )
    with pytest.warns(UserWarning, match="spent on its resets"):
        steps = lpmdp.read_experience(log, **options)
    assert lpmdp.solve(lpmdp.estimate(steps, discount=0.9)).objective == pytest.approx(0.59049)
    assert len(lpmdp.read_experience(log, resets=False, **options)) > len(steps) + 600


def test_resets_among_the_episodes_of_several_environments():
    log = lake_steps(3)
    stops = log["terminations"] | log["truncations"]
    episode = 10_000 * (stops.groupby(log["env"]).cumsum() - stops) + log.pop("env")
    with pytest.raises(ModelError, match="Number the environments"):
        lpmdp.read_experience(log.assign(episode=episode), sort=True)


@pytest.mark.parametrize("name", ["Taxi-v4", "Blackjack-v1"])
def test_resets_to_many_starts_are_left_out_or_refused(name):
    envs = gymnasium.make_vec(name, 1, vectorization_mode="sync")
    envs.action_space.seed(0)
    state, _ = envs.reset(seed=0)
    rows = []
    for _ in range(1000):
        action = envs.action_space.sample()
        after, reward, ended, cut, _ = envs.step(action)
        here, there = (tuple(np.ravel(seen).tolist()) for seen in (state, after))
        rows.append((here, action[0], reward[0], there, ended[0], cut[0]))
        state = after
    log = pd.DataFrame(
        rows, columns=["state", "action", "reward", "next_state", "ends", "truncated"]
    )
    real = len(log) - (log["ends"] | log["truncated"])[:-1].sum()
    if name == "Blackjack-v1":  # whose real steps are often worth 0 too
        with pytest.raises(ModelError, match="resets=True"):
            lpmdp.read_experience(log)
    with pytest.warns(UserWarning, match="spent on its resets"):
        steps = lpmdp.read_experience(log, resets=name == "Blackjack-v1" or None)
    assert len(steps) == real


def test_a_reset_in_the_same_step_hides_where_a_cut_step_led():
    log = lake_steps(1, "SameStep").drop(columns="env")
    assert len(lpmdp.read_experience(log)) == len(log)
    log = lake_steps(1, "SameStep", limit=8).drop(columns="env")
    with pytest.raises(ModelError, match="resets=True"):
        lpmdp.read_experience(log)
    with pytest.warns(UserWarning, match="Left out"):
        steps = lpmdp.read_experience(log, resets=True)
    assert lpmdp.estimate(steps, discount=0.9).transitions.data.min() == 1


@pytest.mark.parametrize("separator", [",", " ", "   "])
@pytest.mark.parametrize("header", ["state action cost next_state done", ""])
def test_what_savetxt_writes(tmp_path, separator, header):
    rows = [[0, 1, 0.1, 10, 0], [10, 0, 2, 0, 1]]
    np.savetxt(tmp_path / "log", rows, delimiter=separator, header=header.replace(" ", separator))
    names = None if header else ["state", "action", "cost", "next_state", "ends"]
    steps = lpmdp.read_experience(tmp_path / "log", columns=names)
    assert values(steps) == pytest.approx({0: 1.9, 10: 2})
    assert steps.space.actions == (0, 1)


def test_spaces_cannot_show_a_blank_cell(write):
    with pytest.raises(ModelError, match="fewer cells .* line 3"):
        lpmdp.read_csv(write("state cost a b\na 1 0.5 0.5\nb 2     1\n"), discount=0.9)


def test_labels_that_only_look_like_whole_numbers(read):
    steps = read("state,action,cost,next_state / 1.10,007,1,1.1 / 1.1,1e3,1,1.10")
    assert (steps.space.states, steps.space.actions) == (("1.10", "1.1"), ("007", "1e3"))


def test_separate_steps(read):
    text = "state,action,cost,next_state / a,x,1,b / a,x,1,b / b,x,0,a"
    with pytest.raises(ModelError, match="ordered=False"):
        read(text)
    assert values(read(text, ordered=False))["a"] == pytest.approx(1 / 0.19)
    with pytest.raises(ModelError, match="no 'next_state'"):
        read("state,action,cost / a,x,1", ordered=False)
    with pytest.raises(ModelError, match="'count' .*how often"):
        read("state,action,cost,next_state,count / a,x,1,a,40", ordered=False)


def test_a_log_with_no_actions_is_a_chain(read):
    steps = read("state,cost / a,1 / b,0 / a,")
    assert (steps.space.actions, values(steps)["a"]) == (("go",), pytest.approx(1 / 0.19))
    with pytest.raises(ModelError, match="no 'action' column.*'decision'"):
        read("state,decision,cost / a,x,1 / a,y,0")


def test_a_state_in_several_columns(read, write):
    parts = {"age": "state", "wear": "state"}
    steps = read("wear,age,action,cost / low,0,run,1 / high,1,fix,5 / low,0,,", columns=parts)
    assert steps.space.states == ((0, "low"), (1, "high"))
    assert steps.space.states[1].wear == "high"

    text = "age,wear,next_wear,next_age,probability,cost\n0,low,high,1,1,1\n1,high,low,0,1,5\n"
    model = lpmdp.read_csv(write(text), discount=0.9, columns=parts)
    assert dict(zip(model.states, lpmdp.solve(model).values, strict=True)) == pytest.approx(
        values(steps)
    )
    mapped = parts | {"a2": "next_state", "w2": "next_state"}
    renamed = text.replace("next_age", "a2").replace("next_wear", "w2")
    assert lpmdp.read_csv(write(renamed), discount=0.9, columns=mapped) == model
    wide = 'age,wear,cost,"0,low","(1, high)"\n0,low,1,0,1\n1,high,5,1,0\n'
    assert lpmdp.read_csv(write(wide), discount=0.9, columns=parts) == model
    with pytest.raises(ModelError, match="parts age, wear.*one column for each"):
        lpmdp.read_csv(write(text.replace("next_age", "a2")), discount=0.9, columns=parts)
    with pytest.raises(ModelError, match="'wear' is blank on line 3"):
        lpmdp.read_csv(write(text.replace("1,high,low", "1,,low")), discount=0.9, columns=parts)

    log = write("wear,age,cost\nHigh,1,7\n")
    for columns in (None, parts, {"wear": "state", "age": "state"}):
        assert lpmdp.read_observations(log, model, columns=columns).count.tolist() == [0, 1]


@pytest.mark.parametrize("order", [["new", "used", "worn"], [3, 2, 1]])
def test_an_ordered_categorical_keeps_its_order(order):
    kind = pd.CategoricalDtype(["unused", *order], ordered=True)
    frame = pd.DataFrame({"state": order[::-2], "next_state": order[1:], "cost": 1}).astype(
        {"state": kind, "next_state": kind}
    )
    model = lpmdp.from_frame(frame.assign(probability=1), discount=0.9, terminal=[order[1]])
    assert list(model.states) == order
    assert list(lpmdp.read_experience(frame, ordered=False).space.states) == order


@pytest.mark.parametrize("top", ["", "0,1\n", "dry,wet\n"])
def test_a_bare_square_is_a_chain(write, top):
    chain = lpmdp.read_csv(write(f"{top}0.9,0.1\n0.5,0.5\n"), discount=0.9)
    assert chain.transitions.toarray().tolist() == [[0.9, 0.1], [0.5, 0.5]]
    assert chain.states == (("dry", "wet") if "dry" in top else (0, 1))
    with pytest.raises(ModelError, match="rows and 2 columns .*square"):
        lpmdp.read_csv(write(f"{top}0.9,0.1\n0.5,0.5\n1,0\n"), discount=0.9)


@pytest.mark.parametrize("text", ["0,1\n0.5,0.5", "0,0;1,0\n0,5;0,5", "0 1\n0.5 0.5"])
def test_a_bare_square_that_starts_like_a_header(write, text):
    chain = lpmdp.read_csv(write(text), discount=0.9)
    assert chain.transitions.toarray().tolist() == [[0, 1], [0.5, 0.5]]


@pytest.mark.parametrize(
    ("name", "cells", "message"),
    [
        ("episode_starts", [1, 0, 1, 0], "where episodes begin"),
        ("is_last", [0, 1, 0, 1], "'is_last': 'ends'"),
        ("status", ["ok", "Died", "ok", "ok"], "row 1. If so, add a column `ends`"),
        ("result", [*"bbba"], "row 1 .*'result': 'next_state'"),
        ("machine", ["A", None, "B", None], "'machine': 'episode'"),
        ("seen", pd.to_datetime([4, 3, 2, 1], unit="D"), "'seen': 'step'"),
    ],
)
def test_other_columns_that_would_change_the_steps(name, cells, message):
    log = pd.DataFrame({"state": [*"abab"], "action": "x", "cost": 1, name: cells})
    for frame in (log, log.set_index(name)):
        with pytest.raises(ModelError, match=message if frame is log else name):
            lpmdp.read_experience(frame)


def test_numbers_that_could_be_a_header(read):
    names = ["state", "action", "cost", "next_state"]
    assert read("0,1,2,3 / 5,0,7,5", columns=names).values.tolist() == [7]
    with pytest.raises(ModelError, match="line 1 .*names of its columns, or its first row"):
        read("0,1,2 / 5,0,7", columns=names[:3])


def test_long_decimals_keep_their_digits(write):
    costs = np.random.default_rng(0).random(200) / 1000
    rows = "".join(f"{n},{n},1,{cost:.25f}\n" for n, cost in enumerate(costs))
    model = lpmdp.read_csv(write(f"state,next_state,probability,cost\n{rows}"), discount=0)
    assert model.costs.tolist() == costs.tolist()


@pytest.mark.parametrize("each", [1, 3])
@pytest.mark.parametrize(
    ("name", "periods"),
    [
        ("season", ["2023/24", "2022/23", "2021/22", "2020/21"]),
        ("fy", ["FY24", "FY23", "FY22", "FY21"]),
        ("wk", ["W11", "W10", "W9", "W8"]),
    ],
)
def test_numbered_periods_that_fall_are_not_read_backwards(read, name, periods, each):
    rows = [f"{period},{'abcd'[n]},x,{n}" for n, period in enumerate(periods) for _ in range(each)]
    text = " / ".join([f"{name},state,action,cost", *rows])
    with pytest.raises(ModelError, match=f"'{name}' has no role, but goes backwards"):
        read(text)
    if each == 1:
        assert read(text, columns={name: "step"}, sort=True).values.tolist() == [3, 2, 1]


@pytest.mark.parametrize("each", [1, 3])
def test_seasons_in_order_are_read(read, each):
    rows = [f"202{n}/2{n + 1},a,x,{n}" for n in range(3) for _ in range(each)]
    assert len(read(" / ".join(["season,state,action,cost", *rows]))) == 3 * each - 1


@pytest.mark.parametrize("mark", ["-", "?", "—"])
def test_a_dash_among_numbers_is_a_missing_label(read, mark):
    with pytest.raises(ModelError, match="state is missing .* on line 3"):
        read(f"state,action,cost / 1,x,1 / {mark},x,2 / 2,x,3 / 1,x,4")
    assert mark in read(f"state,action,cost / a,x,1 / {mark},x,2 / b,x,3").space.states
