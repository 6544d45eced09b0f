from collections import namedtuple
from contextlib import nullcontext

import pandas as pd
import pytest

import lpmdp
from lpmdp import ModelError
from tests.support import assert_same_model

CLEAN = """state,action,next_state,probability,cost
good,run,good,0.9,1200.5
good,run,worn,0.1,0
worn,fix,good,1,-7
worn,run,worn,1,2.5
"""
HEADER, BODY = CLEAN.split("\n", 1)
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")
SAME = {
    "decimal commas": EUROPEAN,
    "thousands points": EUROPEAN.replace("1200", "1.200"),
    "thousands spaces": EUROPEAN.replace("1200", "1\u00a0200"),
    "thousands commas": CLEAN.replace("1200.5", '"1,200.5"'),
    "tabs": CLEAN.replace(",", "\t"),
    "mark and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "padding": CLEAN.replace(",", " , "),
    "header words": "State,ACTION,Next State,Probability ,Cost ($)\n" + BODY,
    "wrapped header": 'state,action,"next\nstate",probability,"Cost\n(a day, $)"\n' + BODY,
    "other spelling": '"idstatefrom","idaction","idstateto","probability","cost"\n' + BODY,
    "title": "Pumps, 2024\n,,,,\n" + CLEAN,
    "empty rows": CLEAN.replace("\nworn", "\n\n  \n,,,,\nworn"),
    "percentages": CLEAN.replace("0.9", "90%").replace("0.1", "10 %"),
    "minus sign": CLEAN.replace("-7", "−7"),
    "trailing separator": HEADER + "\n" + BODY.replace("\n", ",\n"),
}


@pytest.mark.parametrize("variant", SAME)
def test_files_as_people_save_them(write, variant):
    model = lpmdp.read_csv(write(SAME[variant]), discount=0.9)
    assert model.to_frame()["cost"].tolist() == [1200.5, 0, 2.5, -7]
    assert_same_model(model, lpmdp.read_csv(write(CLEAN), discount=0.9))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.replace("0.9", "0.05"), r"'good', action 'run' \(line 2 .*sum to 0.15"),
        (CLEAN.replace("0.9", "90").replace("0.1", "10"), "sum to 100.*percentages"),
        (HEADER + ",idoutcome\n" + BODY * 2, "sum to 2.*'idoutcome'"),
        (
            "Title\n\n" + CLEAN.replace("fix,good", "fix,god"),
            "'god' on line 6.*Did you mean 'good'.*terminal",
        ),
        (CLEAN.replace("-7", ""), "cost on line 4 .* is blank"),
        (CLEAN.replace("-7", "#REF!"), "line 4 .*#REF!"),
        (CLEAN.replace("-7", "inf"), "line 4 .*not a finite number"),
        (CLEAN.replace("2.5", "2,5"), "more cells than column names on line 5"),
        (CLEAN.replace("worn,run", "worn,Run"), "'Run' .line 5.*letter case"),
        (CLEAN.replace("fix,good", "fix,"), "next_state is blank on line 4"),
        (CLEAN.replace("worn,fix", 'worn,"fix\nit"').replace("2.5", "x"), "line 6"),
        (HEADER + ',"long\nnote"\n' + BODY.replace("-7", ""), "cost on line 5 .* is blank"),
        (HEADER + ',"note\n' + BODY.replace("\n", ',"x"\n'), "quote in the header on line 1"),
        ("state;action;next_state;probability;cost\na;x;a;1;1.200\n", "'1.200'.*decimal="),
        (EUROPEAN.replace("2,5", "2.5"), "line 5 .*'2.5'"),
        (CLEAN.replace("next_state", "to"), "no 'next_state' column.*columns="),
        (HEADER + "\n", "no rows"),
        ("", "empty"),
    ],
)
def test_what_is_ambiguous_is_refused_by_line(write, text, message):
    with pytest.raises(ModelError, match=message):
        lpmdp.read_csv(write(text), discount=0.9)


def test_labels_stay_as_written(write):
    text = CLEAN.replace("good", "NA").replace("worn", "007").replace("fix", "None")
    assert lpmdp.read_csv(write(text), discount=0.9).pairs == (
        ("NA", "run"),
        ("007", "run"),
        ("007", "None"),
    )


def test_leading_zeros_keep_labels_apart(write):
    text = CLEAN.replace("good", "7").replace("worn", "007")
    assert lpmdp.read_csv(write(text), discount=0.9).states == ("7", "007")


def test_numbering_from_one_and_a_terminal_state(write):
    text = "from,action,to,probability,reward\n2,1,3,1,4\n1,1,2,0.5,1\n1,1,2,0.5,3\n"
    mdp = lpmdp.read_csv(
        write(text), discount=1, terminal=["3"], columns={"from": "state", "to": "next_state"}
    )
    assert dict(zip(mdp.states, lpmdp.solve(mdp).values, strict=True)) == {1: 6, 2: 4, 3: 0}


def test_repeated_transitions_add_up_and_are_sampled_apart(write):
    mdp = lpmdp.read_csv(
        write("state,action,next_state,probability,reward\ns,a,s,.25,-4\ns,a,s,.75,8\n"), discount=0
    )
    assert lpmdp.solve(mdp).objective == 5
    seen = lpmdp.learn(mdp, samples=20_000, rng=0).observations
    assert seen.variance[0] == pytest.approx((seen.mean[0] + 4) * (8 - seen.mean[0]), rel=1e-4)
    assert seen.mean[0] == pytest.approx(5, abs=0.15)


def test_other_encodings_must_be_named(write):
    path = write(CLEAN.replace("worn", "usé"), encoding="cp1252")
    with pytest.raises(ModelError, match="UTF-8.*encoding="):
        lpmdp.read_csv(path, discount=0.9)
    assert lpmdp.read_csv(path, discount=0.9, encoding="cp1252").states == ("good", "usé")


@pytest.mark.parametrize("known", [True, False])
@pytest.mark.parametrize(
    "mdp",
    [
        lpmdp.envs.gambler(6),
        lpmdp.envs.grid_world(2),
        *map(lpmdp.from_gymnasium, ["Blackjack-v1", "FrozenLake-v1", "CliffWalkingSlippery-v1"]),
    ],
)
def test_frames_and_graphs_round_trip(mdp, known):
    mdp = mdp if known else mdp.without_costs()
    assert_same_model(lpmdp.from_frame(mdp.to_frame(), discount=mdp.discount, sense=mdp.sense), mdp)
    again = lpmdp.from_networkx(lpmdp.to_networkx(mdp), discount=mdp.discount)
    assert set(again.pairs) == set(mdp.pairs)
    if known:
        assert lpmdp.solve(again).objective == pytest.approx(lpmdp.solve(mdp).objective, abs=2e-6)


@pytest.mark.parametrize("mdp", [lpmdp.envs.gambler(6), lpmdp.from_gymnasium("FrozenLake-v1")])
def test_files_round_trip(mdp, write):
    assert_same_model(
        lpmdp.read_csv(write(mdp.to_frame().to_csv(index=False)), discount=mdp.discount), mdp
    )


LOG = """Log
Date;State;Action;Cost;Note
1.2.24;good;run;1,5;
2.2.24; Good ;RUN;2,5;late
3.2.24;worn;fix;7;
"""


def test_a_log(write):
    mdp = lpmdp.read_csv(write(CLEAN), discount=0.9)
    seen = lpmdp.read_observations(write(LOG), mdp)
    assert (seen.count.tolist(), seen.mean[0], seen.unseen) == ([2, 0, 1], 2, (("worn", "run"),))
    frame = pd.DataFrame({"state": ["good"], "action": ["run"], "paid": [3]})
    assert lpmdp.read_observations(frame, mdp, columns={"paid": "cost"}).mean[0] == 3


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (LOG.replace("worn;fix", "good;fix"), "line 5.*'fix' is not available in state 'good'"),
        (LOG.replace("worn", "wron"), "line 5.*Did you mean 'worn'"),
        (LOG.replace(";7;", ";70;"), "line 5.*outside value_range"),
        (LOG.replace("Cost", "Reward"), "sense='reward'"),
    ],
)
def test_bad_logs_are_refused(write, text, message):
    mdp = lpmdp.read_csv(write(CLEAN), discount=0.9)
    with pytest.raises(ModelError, match=message):
        lpmdp.read_observations(write(text), mdp, value_range=(0, 10))


@pytest.mark.parametrize("title", ["", 'Pumps, 3" and up\n'])
@pytest.mark.parametrize("last", ["4000", "0400", "é" * 40, "1234567890123"])
@pytest.mark.parametrize("separator", ",;")
def test_cells_unlike_those_at_the_top_of_a_long_file(write, title, last, separator):
    rows = [[s, "go", s + 1, 1, "0.25"] for s in range(4000)]
    rows[-1][2:] = last, "100%", "1e2"
    text = "\n".join(separator.join(map(str, row)) for row in [HEADER.split(","), *rows])
    text = text.replace(".", ",") if separator == ";" else text
    mdp = lpmdp.read_csv(write(title + text), discount=1, terminal=[last], start="0")
    assert mdp.states[-1] == (int(last) if last[0] in "14" else last)
    assert (len(mdp.states), lpmdp.solve(mdp).objective) == (4001, pytest.approx(3999 / 4 + 100))


def values_of(mdp):
    return dict(zip(mdp.states, lpmdp.solve(mdp, tol=1e-9).values, strict=True))


def lines(text):
    return text.replace(" / ", "\n") + "\n"


@pytest.mark.parametrize("name", ["done", "Terminated", "ends"])
def test_a_done_column_ends_the_episode(write, name):
    text = (
        f"state,action,next_state,probability,reward,{name} / a,go,b,1,-1,False / b,go,a,1,10,True"
    )
    assert values_of(lpmdp.read_csv(write(lines(text)), discount=0.9))["a"] == pytest.approx(8)


@pytest.mark.parametrize("cells", [("True", "False"), ("3", "4"), ("new", "")])
def test_an_unused_column_is_named_unless_it_is_left_out(write, cells):
    path = write(lines("{},extra / a,x,a,1,2,{} / a,y,a,1,3,{}".format(HEADER, *cells)))
    with pytest.warns(UserWarning, match=r"column 'extra'.*columns=\{'extra': None\}"):
        warned = lpmdp.read_csv(path, discount=0.9)
    assert warned == lpmdp.read_csv(path, discount=0.9, columns={"extra": None})


WIDE = "state,action,cost,good,worn / good,run,0,0.9,0.1 / worn,run,4,0,1 / worn,fix,9,1,0"


@pytest.mark.parametrize(
    "text",
    [
        WIDE,
        WIDE.replace("good,worn", "P(good),P(worn)"),
        WIDE.replace("good,worn", "To Good,To Worn"),
        WIDE.replace("0.9,0.1", "90%,1/10").replace("4,0,1", "4,,1"),
        WIDE.replace(",", ";").replace(".", ","),
    ],
)
def test_a_column_for_each_next_state(write, text):
    mdp = lpmdp.read_csv(write(lines(text)), discount=0.9)
    assert values_of(mdp) == pytest.approx({"good": 7.431193, "worn": 15.688073}, abs=1e-6)


def test_a_column_for_a_state_with_no_rows(write):
    path = write(lines("state,cost,a,gone / a,1,0.75,0.25"))
    with pytest.raises(ModelError, match=r"'gone'.*terminal=\['gone'\]"):
        lpmdp.read_csv(path, discount=1)
    assert values_of(lpmdp.read_csv(path, discount=1, terminal={"gone": 10}))["a"] == pytest.approx(
        14
    )


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("state,next_state,probability,cost / a,a,1,2", 20),
        ("from_state,action,to_state,prob,cost / a,x,a,1,2", 20),
        (f"{HEADER} / a,x,a,1/3,3 / a,x,a,2/3,6", 50),
        (f'{HEADER} / a,x,a,1,"$1,117.41"', 11174.1),
        (f'{HEADER} / a,x,a,1,"$1,117"', 11170),
        (f'{HEADER} / a,x,a,1,"($1,117.41)"', -11174.1),
        (f"{HEADER.replace(',', ';')} / a;x;a;1;1.117,41 €", 11174.1),
    ],
)
def test_other_ordinary_tables(write, text, value):
    assert values_of(lpmdp.read_csv(write(lines(text)), discount=0.9))["a"] == pytest.approx(value)


def test_a_missed_action_column_makes_no_chain(write):
    with pytest.raises(ModelError, match="no 'action' column.*'decision'"):
        lpmdp.read_csv(write(CLEAN.replace("action", "decision")), discount=0.9)


def test_two_currencies_are_refused(write):
    with pytest.raises(ModelError, match="line 3 .* in €"):
        lpmdp.read_csv(write(lines(f"{HEADER} / a,x,a,1,$2 / a,y,a,1,€2")), discount=0.9)


@pytest.mark.parametrize("columns", [HEADER.split(","), dict(enumerate(HEADER.split(",")))])
def test_columns_by_position(write, columns):
    path = write("a,x,a,1,2\n")
    with pytest.raises(ModelError, match="header is missing.*columns="):
        lpmdp.read_csv(path, discount=0.9)
    assert values_of(lpmdp.read_csv(path, discount=0.9, columns=columns)) == pytest.approx(
        {"a": 20}
    )


def test_every_row_that_does_not_sum_to_one_is_named(write):
    rows = "".join(f"s{n},x,s0,0.{n + 1},1\n" for n in range(5))
    with pytest.raises(ModelError, match=".*".join(f"line {n}" for n in range(2, 7))):
        lpmdp.read_csv(write(f"{HEADER}\n{rows}"), discount=0.9)


def test_a_free_trap_is_named(write):
    text = f"{HEADER} / home,road,goal,1,6 / home,bog,stuck,1,2 / stuck,wait,stuck,1,0"
    with pytest.warns(UserWarning, match="stuck"):
        mdp = lpmdp.read_csv(write(lines(text)), discount=1, terminal=["goal"])
    assert values_of(mdp)["home"] == 2


@pytest.mark.parametrize("done", ["", "true"])
def test_terminal_values(write, done):
    text = f"0,x,0,.5,-1, / 0,x,1,.4,-1,{done} / 0,x,2,.1,-1,{done}"
    path = write(lines(f"state,action,next_state,probability,reward,done / {text}"))
    mdp = lpmdp.read_csv(path, discount=1, terminal={1: 10, "2": -20})
    assert values_of(mdp) == pytest.approx({0: 2, 1: 10, 2: -20})
    assert lpmdp.from_frame(mdp.to_frame(), discount=1) == mdp
    assert lpmdp.read_csv(write(mdp.to_frame().to_csv()), discount=1) == mdp


def test_measures(write):
    text = f"{HEADER},Down time (h) / a,x,a,.25,1,4 / a,x,a,.75,1,8 / a,y,a,1,3,0"
    mdp = lpmdp.read_csv(write(lines(text)), discount=0.5, measures=["down time"])
    assert mdp.measures["down time"].tolist() == [7, 0]
    limit = lpmdp.Constraint("down time", at_most=7)
    assert lpmdp.solve(mdp, constraints=[limit]).objective == pytest.approx(4)
    assert lpmdp.from_frame(mdp.to_frame(), discount=0.5) == mdp
    with pytest.raises(ModelError, match="no column 'downtim'.*Did you mean"):
        lpmdp.read_csv(write(lines(text)), discount=0.5, measures=["downtim"])


def test_the_parts_of_named_states_are_passed_over():
    Place = namedtuple("Place", "x cost")
    mdp = lpmdp.from_frame(
        pd.DataFrame(
            {"state": [Place(0, 1)], "next_state": [Place(0, 1)], "probability": 1, "cost": 2}
        ),
        discount=0.5,
    )
    assert lpmdp.from_frame(mdp.to_frame(), discount=0.5) == mdp


def test_a_log_with_bare_carriage_returns(write):
    mdp = lpmdp.read_csv(write(lines(f"{HEADER} / 0,1,1,1,0 / 1,2,0,1,0")), discount=0.9)
    seen = lpmdp.read_observations(write("note,state,action,cost,day\r,0,1,2,30\rx,0,1,4,31"), mdp)
    assert (seen.count.tolist(), seen.mean[0]) == ([2, 0], 3)


def test_missing_values_in_a_log_can_be_skipped(write):
    mdp = lpmdp.read_csv(write(CLEAN), discount=0.9)
    path = write(lines("state,action,cost / good,run,2 / good,run, / good,run,n/a / good,run,4"))
    with pytest.raises(ModelError, match="line 3 .*skip_missing=True"):
        lpmdp.read_observations(path, mdp)
    with pytest.warns(UserWarning, match="Left out 2 of 4 rows"):
        seen = lpmdp.read_observations(path, mdp, skip_missing=True)
    assert (seen.count[0], seen.mean[0]) == (2, 3)


def test_a_log_s_other_numbers_are_named(write):
    mdp = lpmdp.read_csv(write(CLEAN), discount=0.9)
    text = lines("week,state,action,cost,count / 1,good,run,2,40")
    with pytest.raises(ModelError, match="column 'count' of .*how often.*'count': None"):
        lpmdp.read_observations(write(text), mdp)
    with pytest.warns(UserWarning, match="column 'heat' of"):
        lpmdp.read_observations(write(text.replace("count", "heat")), mdp)


@pytest.mark.parametrize(
    ("name", "cells", "times"),
    [
        ("date", ["13/01/1970", "2/1/1970", "1970-01-03"], [1, 2, 12]),
        ("week", [7, 3, 5], [3, 5, 7]),
        ("year,month", ["1,1", "0,12", "0,11"], [11, 12, 13]),
    ],
)
def test_a_log_keeps_its_dates(write, name, cells, times):
    mdp = lpmdp.read_csv(write(CLEAN), discount=0.9)
    path = write(f"state,action,cost,{name}\n" + "".join(f"good,run,1,{c}\n" for c in cells))
    assert sorted(lpmdp.read_observations(path, mdp).dated.time) == times


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (HEADER + ",x" * 2**14 + "\n", "16,384 columns"),
        (HEADER + ",x" * 10_000 + "\n" * 10_000, "absent cells"),
    ],
    ids=["columns", "absent cells"],
)
def test_size_limits(write, text, message):
    with pytest.raises(ModelError, match=message):
        lpmdp.read_csv(write(text), discount=0.9)


def test_a_file_read_in_parts_is_the_same(write, monkeypatch):
    frame = lpmdp.envs.gambler(30).to_frame()
    text = frame.to_csv(index=False).replace("\n20,", "\n\n20,")
    whole = lpmdp.read_csv(write(text), discount=1)
    monkeypatch.setattr("lpmdp.tables.delimited._BYTES_AT_ONCE", 2**15)
    assert lpmdp.read_csv(write(text), discount=1) == whole
    last_line = text.count("\n") + 1
    with pytest.raises(ModelError, match=f"line {last_line} "):
        lpmdp.read_csv(write(text + "3,1,4,oops\n"), discount=1)


@pytest.mark.parametrize("states", [["dry", "wet"], [0, 1]])
def test_a_transition_matrix_is_a_chain(write, states):
    matrix = pd.DataFrame([[0.9, 0.1], [0.5, 0.5]], states, states)
    text = matrix.to_csv()
    chains = [lpmdp.read_csv(write(top + text), discount=0.9) for top in ("", "Sky\nFrom/To")]
    for chain in (*chains, lpmdp.from_frame(matrix, discount=0.9)):
        assert list(chain.states) == states
        assert chain.transitions.toarray().tolist() == matrix.to_numpy().tolist()


@pytest.mark.parametrize(("cell", "cost"), [("1.200", 1200), ("TRUE", None), ("1_0", None)])
def test_an_odd_number_far_down_a_file(write, cell, cost):
    rows = [f"{s};{s};0,5;1\n" * 2 for s in range(400)]
    path = write("".join(["state;next_state;probability;cost\n", *rows, f"400;0;1;{cell}\n"]))
    with nullcontext() if cost else pytest.raises(ModelError, match="line 802"):
        assert lpmdp.read_csv(path, discount=0.9).costs[-1] == cost
