"""`lpmdp assess` gives what `assess` gives."""

import json

import pandas as pd
import pytest

import lpmdp
from lpmdp.cli import main

PUMP = ["assess", "envs/pump.csv", "--discount", "0.95", "--log", "envs/pump_log.csv"]


def test_a_log_and_a_policy_file(capsys):
    flags = ["--policy", "today=envs/pump_practice.csv", "--draws", "200", "--seed", "3", "--json"]
    assert main([*PUMP, *flags]) == 0
    printed = pd.DataFrame(json.loads(capsys.readouterr().out)["policies"])
    pump = lpmdp.read_csv("envs/pump.csv", discount=0.95)
    log = lpmdp.read_observations("envs/pump_log.csv", pump)
    today = {"today": pd.read_csv("envs/pump_practice.csv")}
    found = lpmdp.assess(pump, today, observations=log, draws=200, rng=3)
    pd.testing.assert_frame_equal(printed, found.to_frame())


def test_few_counts_name_the_flag_that_mends_them(write, capsys):
    table = write("state,action,next_state,count,cost\na,x,a,3,1\na,y,b,2,0\nb,x,a,4,9\n")
    assert main(["assess", str(table), "--discount", "0.9"]) == 2
    assert "--complete" in capsys.readouterr().err
    assert main(["assess", str(table), "--discount", "0.9", "--complete", "--start", "a"]) == 0
    assert "recommended   10" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("flag", "value", "message"),
    [("--policy", "mine={}", "named 'mine'"), ("--output", "{}", "in use")],
)
def test_a_policy_is_neither_dropped_nor_overwritten(flag, value, message, write, capsys):
    text = "state,action\nnew,run\nused,run\nworn,run\nleaking,run\n"
    file = write(text)
    assert main([*PUMP, "--policy", f"mine={file}", flag, value.format(file)]) == 2
    assert message in capsys.readouterr().err
    assert file.read_text() == text
