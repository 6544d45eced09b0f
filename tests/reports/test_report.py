"""The page that `report` writes: what it says, and that it stands alone."""

import base64
import io
from html.parser import HTMLParser

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import lpmdp

HOSTILE = "<script>alert(1)</script>"


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.links, self.pieces = set(), [], []
        self.feed(path.read_text(encoding="utf-8"))
        self.text = " | ".join(self.pieces)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.pieces += [data.strip()] if data.strip() else []


@pytest.fixture
def page_of(tmp_path):
    def written(result, **options):
        lpmdp.report(tmp_path / "page.html", result, **options)
        page = Page(tmp_path / "page.html")
        assert all(link.startswith("data:") for link in page.links)
        assert "script" not in page.tags
        assert "What was assumed" in page.text
        assert not plt.get_fignums()
        return page

    return written


def hostile(price=2.0):
    return lpmdp.from_arrays(
        np.full((2, 2, 2), 0.5),
        costs=[[1, price], [3, price]],
        discount=0.5,
        states=[HOSTILE, "$5 to $9 {{ 1 + 1 }}"],
        actions=["a & b", "</td>"],
    )


def test_a_solution_is_a_sentence_a_table_and_pictures(page_of):
    page = page_of(lpmdp.solve(hostile()), title=HOSTILE)
    assert f"Choose “a & b” in “{HOSTILE}”; “</td>” in “$5 to $9 {{{{ 1 + 1 }}}}”." in page.text
    assert "The expected total cost is then 3." in page.text
    assert f"{HOSTILE} | a & b | 2.5 |" in page.text
    picture = base64.b64decode(page.links[-1].partition(",")[2])
    assert plt.imread(io.BytesIO(picture)).std() > 0


@pytest.mark.parametrize(
    ("solve", "words"),
    [
        (lambda: lpmdp.solve_average(lpmdp.envs.maintenance()), "per period is then 0.4338"),
        (lambda: lpmdp.solve_finite_horizon(lpmdp.envs.forest(), 3), "first of the 3 periods"),
        (lambda: lpmdp.solve_reachability(lpmdp.envs.gambler(4), [4]), "chance of arriving"),
        (lambda: lpmdp.solve(lpmdp.envs.forest(2100)), "100 more rows are not shown"),
        (lambda: lpmdp.learn(lpmdp.envs.ring(), "plug-in", samples=600, rng=0), "600 trials"),
        (lambda: lpmdp.assess(lpmdp.envs.forest(), {"cut": ["cut"] * 3}), "cut | 1 | 28.74"),
    ],
)
def test_each_kind_of_answer_says_what_it_is(solve, words, page_of):
    assert words in page_of(solve()).text


def test_an_assessment_says_what_more_data_would_be_worth(page_of):
    guesses = {"price": stats.uniform(0, 4)}
    found = lpmdp.assess(hostile, {HOSTILE: ["a & b"] * 2}, parameters=guesses, draws=50, rng=0)
    text = page_of(found).text
    assert f"| {HOSTILE} | 4 | 4 | 4 |" in text
    assert f"by {found.evpi:.4g} on average" in text
    assert f"| price | {found.drivers.evppi[0]:.4g} |" in text


def test_an_improvement_sets_the_new_share_beside_the_old(page_of):
    dear = np.random.default_rng(0).random(3000) < 0.7
    log = pd.DataFrame({"state": HOSTILE, "action": np.where(dear, "dear", "cheap")})
    log = log.assign(cost=1.0 + dear, next_state=HOSTILE, episode=np.arange(3000), terminated=True)
    advice = lpmdp.improve(lpmdp.read_experience(log), discount=0.9, rng=0)
    assert f"| {HOSTILE} | cheap | {1 - dear.mean():.0%} | 100% |" in page_of(advice).text


def test_a_terminal_state_has_a_dash_for_its_action(page_of):
    moves = pd.DataFrame({"state": ["on"], "action": "go", "next_state": "dead", "cost": 1})
    mdp = lpmdp.from_frame(moves.assign(probability=1), discount=1, terminal={"dead": 100})
    assert "| dead | – | 100 |" in page_of(lpmdp.solve(mdp)).text


def test_it_replaces_only_a_report(tmp_path):
    solution = lpmdp.solve(lpmdp.envs.ring())
    mine = tmp_path / "mine.html"
    mine.write_text("<p>My own page</p>")
    with pytest.raises(lpmdp.ModelError, match="is not a report"):
        lpmdp.report(mine, solution)
    assert mine.read_text() == "<p>My own page</p>"
    with pytest.raises(lpmdp.ModelError, match=r"\.html"):
        lpmdp.report(tmp_path / "model.csv", solution)
    with pytest.raises(lpmdp.ModelError, match="not a MDP"):
        lpmdp.report(tmp_path / "new.html", solution.mdp)
    for title in ("First", "Second"):
        lpmdp.report(tmp_path / "new.html", solution, title=title)
    assert Page(tmp_path / "new.html").pieces[0] == "Second"
