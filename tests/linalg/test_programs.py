import numpy as np
import pytest
from hypothesis import given
from scipy.optimize import linprog

from lpmdp.linalg import programs
from lpmdp.linalg.programs import Answer, Program
from lpmdp.linalg.simplex import Status
from tests.support import seeds


@given(seed=seeds)
def test_both_methods_agree_with_linprog_on_degenerate_programs(seed):
    rng = np.random.default_rng(seed)
    matrix = rng.integers(-2, 3, (4, 7)).astype(float)
    totals = rng.integers(-1, 3, 4) / 4
    costs = rng.integers(-1, 4, 7) / 8
    expected = linprog(costs, matrix[2:], totals[2:], matrix[:2], totals[:2])
    program = Program(costs, matrix, totals, inequalities=2)
    for answer in (program.solve(), program.solve_exactly()):
        assert (answer.status is Status.SOLVED) == expected.success
        if expected.success:
            assert costs @ answer.x == pytest.approx(expected.fun, abs=1e-12)
            assert totals @ answer.prices == pytest.approx(expected.fun, abs=1e-12)
            assert program.reduced_costs(answer.prices)[0].min() >= -1e-12


def test_an_answer_that_highs_gets_wrong_is_noticed_and_redone():
    # The rows differ by less than any tolerance, yet the second forbids the cheap column.
    matrix = np.array([[1, 1, 1], [1, 1e-40, 0], [0, 1, 1e-40], [1e-40, 0, 1]])
    program = Program(np.array([1.0, 2, 3]), matrix, np.array([1, 0, 1, 1.0]), inequalities=3)
    assert program.solve_exactly().x.tolist() == [0, 0, 1]
    by_highs = program.solve_with_highs()
    assert by_highs.checked == (by_highs.x.tolist() == [0, 0, 1])
    assert program.solve().x.tolist() == [0, 0, 1]


@pytest.mark.parametrize(
    ("x", "prices", "right"),
    [
        ([0.25, 0.75], [2, -1], True),
        ([1, 0], [1, 0], False),  # over the limit
        ([0, 1], [2, 0], False),  # feasible, but the first column would gain
        ([0.2, 0.8], [2, -1], False),  # a price on a limit that has slack
        ([0.25, 0.750001], [2, -1], False),
    ],
)
def test_only_the_optimum_passes_the_check(monkeypatch, x, prices, right):
    answer = Answer(Status.SOLVED, np.array(x, float), np.array(prices, float), 0, checked=False)
    monkeypatch.setattr(programs, "_call_highs", lambda *_: answer)
    monkeypatch.setattr(programs, "power_of_two", lambda size: 1.0)  # so that nothing is scaled
    matrix = np.array([[1.0, 1], [1, 0]])
    program = Program(np.array([1.0, 2]), matrix, np.array([1, 0.25]), inequalities=1)
    assert program.solve_with_highs().checked == right
    assert program.solve().x.tolist() == [0.25, 0.75]


def test_the_widest_optimum_uses_every_tied_column():
    program = Program(np.array([1.0, 1, 2, 1]), np.ones((1, 4)), np.array([1e-6]))
    x = program.widest(program.solve())
    assert (x > 0).tolist() == [True, True, False, True]
    assert x.sum() == pytest.approx(1e-6)
