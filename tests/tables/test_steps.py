import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import lpmdp
from lpmdp import ModelError

HEADER = "episode,step,state,action,cost,next_state,ends"
ROWS = ["1,0,a,x,1,b,0", "1,1,b,y,2,a,0", "1,2,a,x,3,c,1", "2,0,b,x,4,a,0", "2,1,a,y,5,b,0"]


@pytest.fixture
def read(write):
    def read(*lines, **options):
        return lpmdp.read_experience(write("\n".join(lines)), **options)

    return read


def steps_of(experience):
    """(state, action, value, next state or None if the episode ended, whether it was cut)."""
    frame = experience.to_frame()
    after = [None if row.ends else row.next_state for row in frame.itertuples()]
    columns = frame["state"], frame["action"], experience.values, after, frame["truncated"]
    return list(zip(*columns, strict=True))


STEPS = [
    ("a", "x", 1, "b", False),
    ("b", "y", 2, "a", False),
    ("a", "x", 3, None, False),
    ("b", "x", 4, "a", False),
    ("a", "y", 5, "b", True),
]


@pytest.mark.parametrize(
    "lines",
    [
        [HEADER, *ROWS],
        ["A made-up log", "", HEADER.upper(), "", *ROWS, ",,,"],
        [line.replace(",", ";") for line in [HEADER, *ROWS]],
        ["episode_id,t,obs,action,cost,next_obs,terminated", *ROWS],
        [
            "episode,state,action,cost,done",
            *["1,a,x,1,no", "1,b,y,2,no", "1,a,x,3,yes", "2,b,x,4,no", "2,a,y,5,no", "2,b,,,"],
        ],
        [
            "episode,state,action,cost",
            *["p,a,x,1", "p,b,y,2", "p,a,x,3", "q,b,x,4", "q,a,y,5", "q,b,,"],
        ],
    ],
)
def test_ways_to_keep_a_log(read, lines):
    assert steps_of(read(*lines)) == STEPS


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([0, 3, 1, 2, 4], "out of order.*after line 2 .*resumes on line 4 .*sort=True"),
        ([1, 0, 2, 3, 4], "out of order.*line 3 .*earlier than on line 2"),
        ([0, 2, 3, 4], "gap.*from 0 to 2 on line 3 .*skip_missing=True"),
        ([0, 1, 1, 2, 3, 4], "line 4 .*repeats"),
    ],
)
def test_rows_out_of_place_are_refused_by_line(read, rows, message):
    with pytest.raises(ModelError, match=message):
        read(HEADER, *(ROWS[row] for row in rows))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("1,b,y", "1,c,y", "next state on line 2 .* is 'b', but the state on line 3 .* is 'c'"),
        ("2,a,0", "2,a,1", "ends on line 3 .*goes on"),
        ("b,y,2", "b,,2", "action is blank on line 3"),
        ("b,y,2", "b,y,n/a", "cost on line 3 .*skip_missing=True"),
        ("2,a,0", "2,a,maybe", "ends on line 3 .*'maybe'"),
    ],
)
def test_bad_steps_are_refused_by_line(read, old, new, message):
    with pytest.raises(ModelError, match=message):
        read("\n".join([HEADER, *ROWS]).replace(old, new))


def test_sorting_puts_episodes_together(read):
    assert steps_of(read(HEADER, *(ROWS[row] for row in [4, 0, 3, 2, 1]), sort=True)) == STEPS


def test_a_gap_can_cut_its_episode(read):
    with pytest.warns(UserWarning, match="cut short at 1 gap"):
        steps = read(HEADER, ROWS[0], *ROWS[2:], skip_missing=True)
    assert steps_of(steps) == [("a", "x", 1, "b", True), *STEPS[2:]]


def test_a_missing_value_can_cut_its_episode(read):
    with pytest.warns(UserWarning, match="Left out 1 of 5 rows"):
        steps = read("\n".join([HEADER, *ROWS]).replace("y,2", "y,"), skip_missing=True)
    assert steps_of(steps) == [("a", "x", 1, "b", True), *STEPS[2:]]


def test_one_unbroken_run_never_ends(read):
    with pytest.warns(UserWarning, match="Left out 1 of 3 rows.*line 4"):
        steps = read("state,action,reward", "a,x,1", "b,x,2", "a,x,3")
    assert (steps.sense, steps.terminated.any(), len(steps)) == ("reward", False, 2)


def test_dates_give_the_order(read):
    rows = ["2024-01-08,b,x,2,a", "2024-01-01,a,x,1,b", "2024-01-15,a,x,3,a"]
    with pytest.raises(ModelError, match="date on line 3 .*earlier"):
        read("date,state,action,cost,next_state", *rows)
    assert read("date,state,action,cost,next_state", *rows, sort=True).values.tolist() == [1, 2, 3]


def test_next_states_vouch_for_the_order_whatever_the_times():
    log = pd.DataFrame({"state": [0, 1, 2, 0], "action": 0, "cost": 1, "next_state": [1, 2, 0, 1]})
    for times in (pd.to_datetime([0, 1, 2, 9], unit="h", utc=True), [*"pqrs"]):
        assert lpmdp.read_experience(log.assign(time=times)).episodes.tolist() == [0] * 4


def test_episodes_of_one_length_suggest_a_time_limit(read):
    rows = [f"{episode},{step},x,1" for episode in range(5) for step in range(3)]
    with pytest.raises(ModelError, match="Every episode has 3 steps"):
        read("episode,state,action,cost", *rows)


def pools(stops):
    """Forty made-up episodes of unlike lengths. `stops` says where, given the state and a draw."""
    rng = np.random.default_rng(0)
    rows = []
    for episode in range(40):
        while True:
            state = rng.integers(3)
            rows.append((episode, state, "wait", 1))
            if stops(state, rng.random()):
                break
    return pd.DataFrame(rows, columns=["episode", "state", "action", "cost"])


def test_a_record_that_merely_stops_is_told_from_an_ending():
    ragged = pools(lambda state, draw: draw < 0.1)
    with pytest.raises(ModelError, match="accounts for.*cut_short=True"):
        lpmdp.read_experience(ragged)
    assert lpmdp.read_experience(ragged, cut_short=False).terminated.sum() == 40
    going_on = lpmdp.estimate(lpmdp.read_experience(ragged, cut_short=True), discount=0.9)
    assert lpmdp.solve(going_on).objective == pytest.approx(10)
    fatal = pools(lambda state, draw: state == 2 and draw < 0.3)
    assert lpmdp.read_experience(fatal).terminated.sum() == 40


def test_several_units_on_one_date_are_not_read_as_one_run(read):
    rows = [f"2025-01-0{day},{pool},a,x,1" for day in (1, 2) for pool in "pqr"]
    with pytest.raises(ModelError, match="share their date.*line 3.*'episode'.*sort=True"):
        read("date,pool,state,action,cost", *rows, columns={"pool": None})


def test_other_columns_are_named(read):
    with pytest.warns(UserWarning, match="column 'machine'.*episode"):
        read("machine,state,action,cost,next_state", "m,a,x,1,a")


@given(st.integers(0, 2**31), st.booleans())
def test_a_frame_of_steps_is_read_back(seed, with_episodes):
    rng = np.random.default_rng(seed)
    state = rng.integers(3, size=13)
    stop = rng.choice(["no", "ends", "cut"], 12, p=[0.6, 0.2, 0.2])
    log = pd.DataFrame(
        {
            "state": state[:-1],
            "action": rng.integers(2, size=12),
            "reward": rng.normal(size=12),
            "next_state": np.where(stop == "no", state[1:], 3),
            "ends": stop == "ends",
            "truncated": stop == "cut",
        }
    )
    frame = lpmdp.read_experience(log).to_frame()
    again = lpmdp.read_experience(frame if with_episodes else frame.drop(columns="episode"))
    pd.testing.assert_frame_equal(again.to_frame()[list(log)], log)
