"""Running the examples on a Markdown page."""

import doctest
import io
import re
import shlex
from contextlib import redirect_stdout
from itertools import pairwise
from pathlib import Path

import matplotlib.pyplot as plt
import pandas as pd

from lpmdp.cli import main

CODE = re.compile(r"^```(\w+)\n(.*?)^```", re.MULTILINE | re.DOTALL)

# What each command in the manual must print, by the words that it begins with.
PRINTS = {
    "solve forest": r"0 +wait +26\.244",
    "solve maintenance --average": r"objective +0\.43379",
    "solve FrozenLake-v1 --reach 15": r"objective +0\.823529",  # 14/17
    "solve FrozenLake-v1 --reach 15 --avoid 4": r"objective +0\.25641",
    "solve FrozenLake-v1 --discount 1 --horizon 100": r"objective +0\.74419",
    "solve envs/ring.csv": r"objective +16\.75",
    "solve envs/pump.csv --discount 0.95 --log": r"objective +1,?410\.46[\s\S]*new +run",
    "solve press.csv --discount 0.9 --worth scrap=5000 --ignore note --measure": r"downtime 6\.85",
    "solve press.csv --discount 0.9 --worth scrap=5000 --ignore note --start": r"downtime +5\n",
    "learn ring": r"regret +0\n",
    "learn Blackjack-v1": r"optimal value +-0\.0431131\nregret +(0\n|\S+e-|0\.000)",
    "compare ring": r"optimum 16\.75[\s\S]*\nq-learning +\d",
    "improve weeks.csv": r"recommended: cost [67]\.[\s\S]*current practice: cost 1[01]\.",
    "ask pump.study envs": r"trials +33\n",
    "tell pump.study": r"new samples +32\n[\s\S]*Pending trials \(1\)",
    "ask pump.study --trials": r"trials +20\npending +21\n",
    "assess envs/pump_counts.xlsx": r"recommended +6[45]\.[\s\S]*today +10[34]\.",
    "reproduce": r"ring .* -[01]\.\d+",
}


def commands_in(block):
    return re.findall(r"(?:^|&& )lpmdp (.*)", block, re.MULTILINE)


def expected_of(command):
    return PRINTS.get(max(filter(command.startswith, PRINTS), key=len, default=None))


def run_command(command):
    words = shlex.split(command, comments=True)
    with redirect_stdout(io.StringIO()) as printed:
        assert main(words) == 0
    assert re.search(expected_of(command) or r"\S", printed.getvalue()), printed.getvalue()
    for flag, file in pairwise(words):
        if flag == "--plot":
            assert plt.imread(file).std() > 0
        elif flag == "--output" and file.endswith(".html"):
            assert "What was assumed" in Path(file).read_text(encoding="utf-8")
        elif flag == "--output" and file.endswith((".csv", ".xlsx")):
            table = pd.read_csv(file) if file.endswith(".csv") else pd.read_excel(file)
            assert len(table)
            assert {"action", "policy"} & set(table)


def run_page(text, name):
    """Run the page's Python blocks, doctests and lpmdp commands in order, in one namespace."""
    names = {"__name__": "__main__"}
    for language, block in CODE.findall(text):
        if language == "python":
            exec(block, names)
        elif language == "pycon":
            example = doctest.DocTestParser().get_doctest(block, names, name, None, 0)
            flags = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
            outcome = doctest.DocTestRunner(optionflags=flags).run(example, clear_globs=False)
            assert not outcome.failed
            names = example.globs
        elif language == "sh":
            for command in commands_in(block):
                run_command(command)
    return names
