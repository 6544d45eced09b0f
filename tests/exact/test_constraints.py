import numpy as np
import pytest
from hypothesis import given, settings

import lpmdp
from benchmarks.models import garnet
from lpmdp import Constraint, ModelError
from tests.support import model_of, random_arrays, seeds

RING = lpmdp.envs.ring()


def problem(seed, states=15):
    """Limits that the uniform policy just meets."""
    rows, costs = random_arrays(seed, states=states)
    start = np.random.default_rng(seed).dirichlet(np.ones(states)) * (np.arange(states) % 2)
    mdp = model_of(rows, costs, 0.9, start=start / start.sum())
    usages = np.random.default_rng(seed + 1).random((2, states, 3)) - 0.3 * costs * [[[1]], [[-1]]]
    uniform = lpmdp.Policy(mdp, probabilities=np.full(3 * states, 1 / 3))

    def used(policy):
        return np.array(
            [mdp.start @ lpmdp.evaluate(model_of(rows, u, 0.9), policy) for u in usages]
        )

    def limits(shift=(0, 0)):
        high, low = used(uniform) + shift
        return [
            Constraint(usages[0].ravel(), at_most=high),
            Constraint(usages[1].ravel(), at_least=low),
        ]

    return mdp, limits, used


@settings(max_examples=15)
@given(seed=seeds)
def test_column_generation_agrees_with_highs_and_with_evaluation(seed):
    mdp, limits, used = problem(seed)
    highs, columns = (
        lpmdp.solve(mdp, m, constraints=limits()) for m in ("lp", "modified-policy-iteration")
    )
    assert columns.objective == pytest.approx(highs.objective, abs=1e-6)
    for solution in (highs, columns):
        assert solution.converged
        assert used(solution.policy) == pytest.approx(solution.usage, abs=1e-8)
        assert mdp.start @ lpmdp.evaluate(mdp, solution.policy) == pytest.approx(solution.objective)
        assert solution.usage[0] <= limits()[0].at_most + 1e-7
        assert solution.usage[1] >= limits()[1].at_least - 1e-7


@pytest.mark.parametrize("method", ["lp", "policy-iteration"])
@pytest.mark.parametrize("seed", range(4))
def test_shadow_prices_are_derivatives(method, seed):
    mdp, limits, _ = problem(seed)
    at = lambda shift: lpmdp.solve(mdp, "lp", constraints=limits(shift)).objective  # noqa: E731
    slopes = [(at(shift) - at(-shift)) / 2e-5 for shift in 1e-5 * np.eye(2)]
    assert np.any(slopes)
    assert lpmdp.solve(mdp, method, constraints=limits()).shadow_prices == pytest.approx(
        slopes, abs=1e-4
    )


def test_a_shadow_price_has_the_users_sign():
    def at(limit):
        return lpmdp.solve(
            lpmdp.envs.forest(), constraints=[Constraint(lambda s, a: a == "wait", limit)]
        )

    assert at(5).shadow_prices[0] == pytest.approx((at(5.01).objective - at(5).objective) / 0.01)
    assert at(5).shadow_prices[0] > 0


@pytest.mark.parametrize("solver", [lpmdp.solve, lpmdp.solve_average])
def test_a_model_too_large_for_highs_by_default(solver, monkeypatch):
    mdp, usage = garnet(400, 5, 6, 0.95).build(), np.random.default_rng(0).random(2000)
    limits = [Constraint(usage, at_most=0.7 * usage @ solver(mdp).occupancy)]
    columns = solver(mdp, constraints=limits)
    for module in ("constrained", "average"):
        monkeypatch.setattr(f"lpmdp.exact.{module}.HIGHS_TRANSITIONS", 10**9)
    assert columns.objective == pytest.approx(solver(mdp, constraints=limits).objective, abs=1e-6)


def test_states_never_reached_get_a_sensible_action():
    cliff = lpmdp.from_gymnasium("CliffWalking-v1")
    solution = lpmdp.solve(cliff, constraints=[Constraint(lambda s, a: 25 <= s <= 34, at_most=3)])
    assert solution.usage == pytest.approx([3])
    assert solution.values.min() > -20


def test_constraints_at_discount_one():
    cliff = lpmdp.from_gymnasium("CliffWalking-v1", discount=1)
    solution = lpmdp.solve(cliff, constraints=[Constraint(lambda s, a: 25 <= s <= 34, at_most=5)])
    assert solution.objective == pytest.approx(-14)  # half the walks take the 15-step path


@pytest.mark.parametrize("method", ["lp", "policy-iteration"])
def test_infeasible_limits_are_named_with_the_best_usage(method):
    def turns(way, least):
        return Constraint(lambda s, a: a == way, at_least=least, name=way)

    with pytest.raises(
        ModelError, match=r"'clockwise' \(at least 11\) the best usage attainable is 10"
    ):
        lpmdp.solve(RING, method, constraints=[turns("clockwise", 11)])
    idle = Constraint(lambda s, a: 1, at_most=99, name="idle")
    with pytest.raises(
        ModelError, match="together.*'clockwise'.* is 3.*'anticlockwise'.* is 4"
    ) as error:
        lpmdp.solve(
            RING, method, constraints=[turns("clockwise", 6), idle, turns("anticlockwise", 7)]
        )
    assert "idle" not in str(error.value)
