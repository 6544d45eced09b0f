import numpy as np
import pandas as pd
import pytest

import lpmdp
from lpmdp import ModelError
from lpmdp.tables.logs import read_policy
from lpmdp.tables.output import write_table

LONG = "state,action,next_state,count,cost\na,x,a,6,1\na,x,b,2,1\nb,x,a,0,4\nb,x,b,5,4\nb,y,a,3,9\n"
WIDE = "state,action,cost,a,b\na,x,1,6,2\nb,x,4,0,5\nb,y,9,3,\n"
WITH_TOTALS = "state,action,cost,a,b,total\na,x,1,6,2,8\nb,x,4,0,5,5\nb,y,9,3,,3\n"


@pytest.mark.filterwarnings("ignore:Nothing was made of the column 'total'")
@pytest.mark.parametrize(("text", "counted"), [(LONG, False), (WIDE, True), (WITH_TOTALS, True)])
def test_counts_give_frequencies_and_a_zero_lists_a_move(write, text, counted):
    path = write(text)
    for model in (
        lpmdp.read_csv(path, discount=0.9, counted=counted),
        lpmdp.from_frame(pd.read_csv(path), discount=0.9, counted=counted),
    ):
        assert model.transitions.toarray().tolist() == [[0.75, 0.25], [0, 1], [1, 0]]
        assert model.counts.data.tolist() == [6, 2, 0, 5, 3]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (LONG.replace("b,2", "b,-2"), "state 'a', action 'x' .line 3"),
        (LONG.replace("a,3", "a,0"), "state 'b', action 'y' .line 6"),
        (WIDE.replace("9,3,", "9,,"), "state 'b', action 'y' .line 4"),
        (WITH_TOTALS.replace("total", "dead").replace(",8", ",1"), r"terminal=\['dead'\]"),
        (LONG.replace("action", "decision"), "no 'action' column"),
    ],
)
def test_bad_counts_are_refused_by_name(write, text, message):
    with pytest.raises(ModelError, match=message):
        lpmdp.read_csv(write(text), discount=0.9, counted=True)


def test_a_counted_model_comes_back_from_its_table_unless_that_was_edited(write):
    model = lpmdp.read_csv(write(LONG), discount=0.9)
    frame = model.to_frame()
    saved = lpmdp.read_csv(write(frame.to_csv(index=False)), discount=0.9, counted=True)
    for again in (saved, lpmdp.from_frame(frame, discount=0.9)):
        assert again.counts.data.tolist() == [6, 2, 0, 5, 3]
    frame.loc[:1, "probability"] = 0.5
    with pytest.warns(UserWarning, match="column 'count'"):
        edited = lpmdp.from_frame(frame, discount=0.9)
    assert (edited.counts, edited.transitions[0, 0]) == (None, 0.5)


def test_beside_a_probability_a_count_is_one_more_column(write):
    path = write("state,next_state,probability,count\na,a,1,7\n")
    model = lpmdp.read_csv(path, discount=0.9, measures=["count"])
    assert (model.counts, model.measures["count"].tolist()) == (None, [7])


@pytest.mark.parametrize("name", ["policy.csv", "policy.xlsx"])
@pytest.mark.parametrize("mdp", [lpmdp.envs.gambler(6), lpmdp.envs.blackjack(), lpmdp.envs.ring()])
def test_a_written_policy_is_read_back(tmp_path, name, mdp):
    best = lpmdp.solve(mdp)
    write_table(best.to_frame(), tmp_path / name)
    assert read_policy(tmp_path / name, mdp) == best.policy
    mixed = lpmdp.Policy(mdp, occupancy=np.arange(1, len(mdp.pairs) + 1))
    write_table(mixed.to_frame(), tmp_path / name)
    live = mdp.dynamics.live_pairs
    found = read_policy(tmp_path / name, mdp).probabilities
    assert found[live] == pytest.approx(mixed.probabilities[live])


def test_a_plan_by_period_and_guarded_labels(write, tmp_path):
    mdp = lpmdp.read_csv(write(LONG.replace(",y,", ",-y,").replace("9", "5")), discount=1)
    plan = lpmdp.solve_finite_horizon(mdp, 3).to_frame()
    write_table(plan, tmp_path / "plan.csv")
    assert [policy("b") for policy in read_policy(tmp_path / "plan.csv", mdp)] == ["-y", "-y", "x"]


@pytest.mark.parametrize(
    ("rows", "message"),
    [("a,x", "table.csv.*no action for state 'b'"), ("b,x\nb,y", "second action on line 3")],
)
def test_a_bad_policy_is_refused(write, rows, message):
    mdp = lpmdp.read_csv(write(LONG), discount=0.9)
    with pytest.raises(ModelError, match=message):
        read_policy(write(f"state,action\n{rows}\n"), mdp)
