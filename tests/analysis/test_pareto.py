import numpy as np
import pytest
from scipy.optimize import linprog

import lpmdp
from lpmdp import ModelError
from lpmdp.exact.criterion import Discounted
from tests.analysis.models import bog
from tests.support import random_model


def highs(mdp, usage, limit):
    flow = lpmdp.occupancy_lp(mdp).A_eq
    return linprog(mdp.costs, [usage], [limit], flow, mdp.start).fun


def problem(seed, **options):
    mdp = random_model(seed, states=12, **options)
    return mdp, np.random.default_rng(seed).random(len(mdp.pairs))


@pytest.mark.parametrize(
    ("seed", "options"),
    [
        (0, {}),
        (1, {"discount": 0.999}),
        (2, {"discount": 1, "ending": 0.2}),
        (3, {"successors": 1}),
    ],
)
def test_the_curve_agrees_with_highs_at_40_limits(seed, options):
    mdp, usage = problem(seed, **options)
    curve = lpmdp.pareto(mdp, usage)
    assert curve.converged
    assert curve.error_bound < 1e-7
    assert highs(mdp, usage, curve.usage[0] - 1e-3) is None
    for limit in np.linspace(curve.usage[0] + 1e-9, curve.usage[-1] * 1.05, 40):
        expected = highs(mdp, usage, limit)
        assert np.interp(limit, curve.usage, curve.objective) == pytest.approx(expected, abs=1e-6)
    for policy, used, cost in zip(curve.policies, curve.usage, curve.objective, strict=True):
        visits = lpmdp.occupancy(mdp, policy)
        assert (visits @ usage, visits @ mdp.costs) == pytest.approx((used, cost))


def test_ties_leave_no_false_corners():
    # As (usage, cost): two points are dominated, and (2, 3) is in the middle of an edge.
    points = [(0, 9), (2, 3), (5, 1), (0, 7), (1, 4), (3, 2), (4.5, 1)]
    usage, costs = np.transpose(points)
    mdp = lpmdp.from_arrays(np.ones((1, 7, 1)), costs=[costs], discount=0)
    curve = lpmdp.pareto(mdp, usage, max_corners=4)
    assert (curve.usage.tolist(), curve.objective.tolist()) == ([0, 1, 3, 4.5], [7, 4, 2, 1])
    assert curve.to_frame().slope[:3].tolist() == pytest.approx([-3, -1, -2 / 3])


@pytest.mark.parametrize("most", [2, 3, 6])
def test_the_bound_covers_the_corners_left_out(most):
    mdp, usage = problem(4)
    whole = lpmdp.pareto(mdp, usage)
    with pytest.warns(UserWarning, match=f"stopped at {most} corners"):
        part = lpmdp.pareto(mdp, usage, max_corners=most)
    missed = (np.interp(whole.usage, part.usage, part.objective) - whole.objective).max()
    assert (len(part), part.converged) == (most, False)
    assert 0 < missed <= part.error_bound < 10 * missed


def test_signs_names_and_units():
    mdp, usage = problem(5)
    curve = lpmdp.pareto(mdp, usage)
    other = mdp.replace(rewards=-1e9 * mdp.costs, measures={"$years$": -1e-9 * usage})
    mirrored = lpmdp.pareto(other, "$years$", maximise=True)
    np.testing.assert_allclose(mirrored.usage, -1e-9 * curve.usage[::-1])
    np.testing.assert_allclose(mirrored.objective, -1e9 * curve.objective[::-1])
    assert mirrored.policies == curve.policies[::-1]
    assert mirrored.plot().get_xlabel() == r"\$years\$"


@pytest.mark.parametrize("level", [0, 1])
def test_a_usage_that_no_policy_changes_gives_one_corner(level):
    ring = lpmdp.envs.ring()
    curve = lpmdp.pareto(ring, np.full(6, level))
    assert curve.objective.tolist() == pytest.approx([16.75])
    assert "16.75" in curve._repr_html_()


def test_bad_input_is_named():
    mdp, usage = problem(0)
    with pytest.raises(ModelError, match="no measure 'downtime'"):
        lpmdp.pareto(mdp, "downtime")
    with pytest.raises(ModelError, match="max_corners is 1"):
        lpmdp.pareto(mdp, usage, max_corners=1)
    with pytest.raises(ModelError, match="takes no Constraint"):
        lpmdp.pareto(mdp, lpmdp.Constraint(usage, at_most=1))
    lake = lpmdp.from_gymnasium("FrozenLake-v1", discount=1)
    with pytest.raises(ModelError, match="a loop improves usage for ever"):
        lpmdp.pareto(lake, np.ones(64), maximise=True)


def test_long_run_averages_agree_with_highs():
    mdp, usage = problem(6, discount=1, successors=12)
    curve = lpmdp.pareto(mdp, usage, average=True)
    balance = np.vstack([lpmdp.occupancy_lp(mdp).A_eq.toarray(), np.ones(len(usage))])
    for limit in np.linspace(curve.usage[0] + 1e-9, curve.usage[-1] * 1.05, 10):
        expected = linprog(mdp.costs, [usage], [limit], balance, np.eye(13)[-1]).fun
        assert np.interp(limit, curve.usage, curve.objective) == pytest.approx(expected, abs=1e-7)


def test_a_dead_end_that_uses_nothing_is_no_corner():
    curve = lpmdp.pareto(bog(), {("home", "road"): 3, ("home", "path"): 1})
    assert (curve.usage.tolist(), curve.objective.tolist()) == ([1, 3], [7, 6])


def test_corners_found_from_their_neighbours_are_the_constrained_optima():
    queue = lpmdp.envs.tandem_queue(19)
    effort = np.array([2 - action.count("slow") for action in queue.actions])[queue.pair_actions]
    with pytest.warns(UserWarning, match="stopped at 12 corners"):
        curve = lpmdp.pareto(queue, effort, max_corners=12)
    for usage, objective in zip(curve.usage[1::3], curve.objective[1::3], strict=True):
        best = lpmdp.solve(queue, "lp", constraints=[lpmdp.Constraint(effort, at_most=usage)])
        assert objective == pytest.approx(best.objective, rel=1e-7)


def test_threads_and_polishing_find_the_corners_that_plain_searches_do(monkeypatch):
    queue = lpmdp.envs.tandem_queue(45)
    effort = np.array([action.count("fast") for action in queue.actions])[queue.pair_actions]

    def curve():
        with pytest.warns(UserWarning, match="stopped at 15 corners"):
            return lpmdp.pareto(queue, effort, max_corners=15)

    quick = curve()
    assert Discounted(queue).is_dear
    monkeypatch.setattr(Discounted, "latest_values", lambda self, costs: None)
    plain = curve()
    assert quick.usage == pytest.approx(plain.usage, rel=1e-8)
    assert quick.objective == pytest.approx(plain.objective, rel=1e-8)
    assert quick.error_bound == pytest.approx(plain.error_bound, rel=1e-4)
