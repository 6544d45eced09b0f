"""Numbers, progress bars and pictures, as users see them."""

import io
import sys

import matplotlib.pyplot as plt
import numpy as np
import pytest

import lpmdp
from lpmdp._base.display import figure
from lpmdp._base.drawing import zero_floor


@pytest.mark.parametrize(
    ("value", "digits", "text"),
    [(47820.4, 4, "47,820"), (-2.5e6, 6, "-2,500,000"), (16.75, 6, "16.75"), (1e20, 3, "1e+20")],
)
def test_money_has_no_exponent(value, digits, text):
    assert figure(value, digits) == text


def test_a_large_value_shows_whole_in_a_result():
    ring = lpmdp.envs.ring()
    solution = lpmdp.solve(ring.replace(costs=1e6 * ring.costs))
    assert "16,750,000" in repr(solution)
    assert "16,625,000" in solution._repr_html_()


def test_a_stream_with_no_isatty_gets_no_progress_bar(monkeypatch):
    written = io.StringIO()
    monkeypatch.setattr(sys, "stderr", type("Bare", (), {"write": written.write})())
    assert lpmdp.learn(lpmdp.envs.ring(), "plug-in", samples=60, rng=0).samples == 60
    assert written.getvalue() == ""


@pytest.mark.parametrize("curve", [[900.0, 40.0, 0.0], [0.0, 0.0], [0.3, 0.0]])
def test_the_mark_for_zero_lies_below_one_and_all_else(curve):
    floor = zero_floor(plt.subplots()[1], [np.array(curve)])
    assert 0 < floor < min(value for value in (*curve, 1) if value)


def test_states_of_a_number_and_a_word_make_a_map():
    states = [(age, look) for age in range(6) for look in ("good", "worn", "broken")]
    mdp = lpmdp.from_arrays(
        np.eye(18)[:, None], costs=np.arange(18.0)[:, None], discount=0.5, states=states
    )
    ax = lpmdp.plots.values(mdp, np.arange(18.0))
    assert [label.get_text() for label in ax.get_yticklabels()] == ["good", "worn", "broken"]
    assert ax.images[0].get_array()[::-1].T.ravel().tolist() == list(range(18))
