import re

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings

import lpmdp
from benchmarks.models import garnet
from lpmdp import Constraint, ModelError
from lpmdp._base.display import progress_bar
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
    monkeypatch.setattr("lpmdp.exact.criterion.HIGHS_TRANSITIONS", 10**9)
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


@pytest.mark.parametrize("solver", [lpmdp.solve, lpmdp.solve_average])
@pytest.mark.parametrize("size", [15, 1200])
@pytest.mark.parametrize("huge", ["cost", "usage"])
def test_a_huge_penalty_acts_like_an_unavailable_action(solver, size, huge):
    rows, costs = random_arrays(0, states=size, actions=4)
    usage = np.random.default_rng(1).random(costs.shape)
    available = np.tile([True, True, True, False], (size, 1))
    trimmed = lpmdp.from_arrays(rows, costs=costs, discount=0.9, available=available)
    limit = 0.8 * usage[available] @ solver(trimmed).occupancy
    expected = solver(trimmed, constraints=[Constraint(usage[available], at_most=limit)])
    {"cost": costs, "usage": usage}[huge][~available] = 1e9
    mdp = lpmdp.from_arrays(rows, costs=costs, discount=0.9)
    found = solver(mdp, constraints=[Constraint(usage.ravel(), at_most=limit)])
    assert found.objective == pytest.approx(expected.objective, abs=1e-5)
    assert found.usage == pytest.approx([limit], abs=1e-6)


@pytest.mark.parametrize("start", [None, 0, 1])
def test_among_tied_average_optima_a_stationary_one_is_found(start):
    stay_or_move = [np.eye(2), np.eye(2)[::-1]]
    mdp = lpmdp.from_arrays(
        stay_or_move, costs=[0, 1], discount=1, first_axis="action", start=start
    )
    solution = lpmdp.solve_average(mdp, constraints=[Constraint(lambda s, a: s, at_least=0.3)])
    assert (solution.objective, *solution.usage) == pytest.approx((0.3, 0.3))


def test_usage_that_an_ending_cuts_short_gets_a_warning():
    breaks = lpmdp.from_arrays([[[0.5, 0.5]], [[0, 1]]], costs=[1, 0], discount=0.9, start=0)
    with pytest.warns(UserWarning, match="state 1, action 0 counts once"):
        solution = lpmdp.solve(breaks, constraints=[Constraint(lambda s, a: s, at_most=9)])
    assert solution.usage == pytest.approx([0.45 / 0.55])
    lake = lpmdp.from_gymnasium("FrozenLake-v1")
    with pytest.raises(lpmdp.ModelError, match="'holes' is 0 for every action"):
        lpmdp.solve(lake, constraints=[Constraint(lambda s, a: s == 5, at_most=0, name="holes")])


@pytest.fixture(params=["HiGHS", "columns", "HiGHS, floats only", "columns, floats only"])
def either_way(request, monkeypatch):
    """A small model takes each of the ways that a large one might."""
    if "columns" in request.param:
        monkeypatch.setattr("lpmdp.exact.criterion.HIGHS_TRANSITIONS", 0)
    if "floats" in request.param:
        monkeypatch.setattr("lpmdp.exact.constrained.exact_is_affordable", lambda *shape: False)


@pytest.mark.parametrize("chance", [1e-9, 1e-14])
def test_a_limit_on_a_rare_accident_is_kept(chance, either_way):
    rows = [[1 - chance, chance], [1, 0], [1, 0]]
    mdp = lpmdp.from_pairs(rows, [0, 0, 1], [0, 1, 0], costs=[0, 1, 0], discount=0.99, start=0)
    limit = [Constraint([0, 0, 1], at_most=10 * chance)]
    solution = lpmdp.solve(mdp, constraints=limit)
    assert solution.objective == pytest.approx(100 - 10 / 0.99)
    assert solution.usage / chance == pytest.approx([10], rel=1e-9)
    average = lpmdp.solve_average(mdp, constraints=[Constraint([0, 0, 1], at_most=chance / 4)])
    assert average.objective == pytest.approx(0.75)


def test_a_discount_near_one_is_feasible(either_way):
    mdp = lpmdp.from_arrays([[[1], [1]]], costs=[[0, 1]], discount=1 - 1e-9)
    solution = lpmdp.solve(mdp, constraints=[Constraint([1, 0], at_most=5e8)])
    assert solution.objective == pytest.approx(1 / (1 - mdp.discount) - 5e8, rel=1e-13)


def test_a_large_common_cost_hides_no_trade(either_way):
    mdp = lpmdp.from_arrays([[[1]] * 3], costs=np.array([[0, 0.3, 1]]) + 1e9, discount=0.9)
    solution = lpmdp.solve(mdp, constraints=[Constraint([2, 1, 0], at_most=15)])
    assert solution.objective - 1e10 == pytest.approx(1.5, abs=1e-4)
    assert solution.shadow_prices == pytest.approx([-0.3], abs=1e-5)


@pytest.mark.parametrize("discount", [0.9, 0.99, 0.9999])
def test_a_limit_that_only_rounding_misses_is_kept(discount, either_way):
    every_step = round(1 / (1 - discount))
    always = Constraint(lambda s, a: a == "clockwise", at_least=every_step)
    solution = lpmdp.solve(RING.replace(discount=discount), constraints=[always])
    assert solution.usage == pytest.approx([every_step], rel=1e-9)


def test_a_limit_that_is_just_missed_shows_its_digits(either_way):
    limit = Constraint(lambda s, a: a == "clockwise", at_least=10.000001)
    with pytest.raises(ModelError, match=r"at least 10.000001\) the best usage attainable is 10\."):
        lpmdp.solve(RING, constraints=[limit])


@pytest.mark.parametrize("solver", [lpmdp.solve, lpmdp.solve_average])
def test_a_measure_is_limited_by_name(solver):
    machine = lpmdp.envs.maintenance()
    repairs = np.array([action == "repair" for _, action in machine.pairs], dtype=float)
    named = machine.replace(measures={"repairs": repairs})
    limit = 0.97 * repairs @ solver(machine).occupancy
    solution = solver(named, constraints=[Constraint("repairs", at_most=limit)])
    assert solution.objective == solver(machine, constraints=Constraint(repairs, limit)).objective
    assert solution.constraint_names == ("repairs",)
    evaluate = lpmdp.evaluate if solver is lpmdp.solve else lpmdp.evaluate_average
    assert named.start @ evaluate(named, solution.policy, measure="repairs") == pytest.approx(limit)
    with pytest.raises(ModelError, match="no measure 'repair'.*'repairs'"):
        solver(named, constraints=[Constraint("repair", at_most=1)])


def journey(*more):
    """A slow road and a smoky one lead to the goal. In the free bog one may get stuck."""
    records = [
        ("home", "road", "goal", 1, 6, 0),
        ("home", "motorway", "goal", 1, 2, 4),
        ("home", "bog", "goal", 0.9, 0, 0),
        ("home", "bog", "stuck", 0.1, 0, 0),
        *more,
    ]
    frame = pd.DataFrame(
        records, columns=["state", "action", "next_state", "probability", "cost", "smoke"]
    )
    return lpmdp.from_frame(frame, measures=["smoke"], terminal=["goal"], discount=1, start="home")


@pytest.mark.filterwarnings("ignore:From .stuck. nothing is ever paid")
@pytest.mark.parametrize(("cost", "smoke"), [(1, 0), (0, 1), (1, -1)])
def test_constraints_keep_clear_of_a_dead_end(cost, smoke, either_way):
    mdp = journey(("stuck", "wait", "stuck", 1, cost, smoke))
    solution = lpmdp.solve(mdp, constraints=[Constraint("smoke", at_most=1)])
    assert (solution.objective, *solution.shadow_prices) == pytest.approx((5, -1))
    with pytest.raises(ModelError, match="best usage attainable is 0"):
        lpmdp.solve(mdp, constraints=[Constraint("smoke", at_most=-1)])


def test_a_loop_that_gains_is_held_by_its_limit(either_way):
    rows = [[1], [0]]
    mdp = lpmdp.from_pairs(rows, [0, 0], [0, 1], rewards=[2, 0], ending=[0, 1], discount=1)
    solution = lpmdp.solve(mdp, constraints=[Constraint([1, 0], at_most=3)])
    assert (solution.objective, *solution.shadow_prices) == pytest.approx((6, 2))
    with pytest.raises(ModelError, match="gains for ever"):
        lpmdp.solve(mdp, constraints=[Constraint([1, 0], at_least=3)])


def test_a_tied_optimum_is_found_when_the_start_must_be_left(either_way):
    """Staying at the start ties with two other classes, but only they can share the time."""
    rows = [[1, 0, 0], [0, 1, 0], [0, 0, 1], [0, 1, 0], [0, 0, 1]]
    mdp = lpmdp.from_pairs(
        rows, [0, 0, 0, 1, 2], [0, 1, 2, 0, 0], costs=[2, 9, 9, 1, 3], discount=1, start=0
    )
    solution = lpmdp.solve_average(mdp, constraints=[Constraint([1, 0, 0, 2, 0], at_most=0.6)])
    assert (solution.objective, *solution.usage) == pytest.approx((2.4, 0.6))


def test_tied_loops_are_linked(either_way):
    stay_or_move = [np.eye(2), np.eye(2)[::-1]]
    mdp = lpmdp.from_arrays(stay_or_move, costs=[1, 2], discount=1, first_axis="action", start=0)
    solution = lpmdp.solve_average(mdp, constraints=[Constraint(lambda s, a: s, at_least=0.3)])
    assert (solution.objective, *solution.usage) == pytest.approx((1.3, 0.3))


def test_column_generation_reports_its_progress(monkeypatch, capsys):
    def shown_at_once(total, unit, show):
        return progress_bar(total, unit, True)

    monkeypatch.setattr("lpmdp.exact.constrained.progress_bar", shown_at_once)
    mdp, limits, _ = problem(0)
    lpmdp.solve(mdp, "policy-iteration", constraints=limits())
    assert re.search(r"[1-9]\d* policies.*gap", capsys.readouterr().err)
