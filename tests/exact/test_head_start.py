"""Column generation gives the same answer with a head start as without."""

import numpy as np
import pytest

import lpmdp
from benchmarks.models import garnet
from lpmdp import Constraint
from lpmdp.exact.head_start import Guess

MDP = garnet(800, 4, 8, 0.95).build()
USAGES = np.random.default_rng(1).random((3, 3200))


def limits_of(solver, kind):
    free = USAGES @ solver(MDP).occupancy
    first = Constraint(USAGES[0], at_most=0.8 * free[0])
    return {
        "one": [first],
        "three": [
            first,
            Constraint(USAGES[1], at_least=1.1 * free[1]),
            Constraint(USAGES[2], at_most=0.9 * free[2]),
        ],
        "one of two binds": [first, Constraint(USAGES[1], at_most=2 * free[1])],
        "exactly": [Constraint(USAGES[0], at_most=0.8 * free[0], at_least=0.8 * free[0])],
    }[kind]


@pytest.mark.parametrize("kind", ["one", "three", "one of two binds", "exactly"])
@pytest.mark.parametrize("solver", [lpmdp.solve, lpmdp.solve_average])
def test_it_spares_columns_and_changes_no_answer(solver, kind, monkeypatch):
    limits = limits_of(solver, kind)
    quick = solver(MDP, constraints=limits)
    monkeypatch.setattr("lpmdp.exact.columns.head_start", lambda *given: None)
    plain = solver(MDP, constraints=limits)
    assert quick.converged
    assert abs(quick.objective - plain.objective) <= quick.error_bound + plain.error_bound
    assert quick.shadow_prices == pytest.approx(plain.shadow_prices, rel=0.01)
    assert quick.iterations < plain.iterations


def test_a_bad_guess_does_no_harm(monkeypatch):
    limits = limits_of(lpmdp.solve, "one")
    right = lpmdp.solve(MDP, constraints=limits)
    guess = Guess(np.array([40.0]), [MDP.dynamics.first_pair[:-1]])
    monkeypatch.setattr("lpmdp.exact.columns.head_start", lambda *given: guess)
    misled = lpmdp.solve(MDP, constraints=limits)
    assert misled.converged
    assert abs(misled.objective - right.objective) <= misled.error_bound + right.error_bound


@pytest.mark.parametrize("usage", [USAGES[0], np.ones(3200)], ids=["random", "constant"])
def test_limits_that_cannot_be_kept_are_still_named(usage):
    with pytest.raises(lpmdp.ModelError, match="best usage attainable"):
        lpmdp.solve(MDP, constraints=[Constraint(usage, at_most=1)])


def test_a_cap_on_iterations_counts_its_policies():
    with pytest.warns(UserWarning, match="converge"):
        capped = lpmdp.solve(MDP, constraints=limits_of(lpmdp.solve, "one"), max_iterations=2)
    assert capped.iterations == 2
