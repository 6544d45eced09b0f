"""`assess`, against closed forms, brute force and made-up truths."""

import itertools
import os
import pickle
from collections import Counter

import joblib
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, sparse, stats

import lpmdp
from benchmarks import doubt
from lpmdp import ModelError

RISK = stats.beta(2, 22)
NAMED = {"sure": {0: "sure"}, "risky": {0: "risky"}}


def choice(p, shift=0.0):
    costs = np.array([[10, 100 * p]]) + shift
    return lpmdp.from_arrays(np.ones((1, 2, 1)), costs=costs, discount=0, actions=[*NAMED])


def machine(wear=0.3, price=6.0, discount=0.9, sense="costs"):
    moves = [
        [[1 - wear, wear, 0], [1, 0, 0]],
        [[0, 1 - wear, wear], [1, 0, 0]],
        [[0, 0, 1], [1, 0, 0]],
    ]
    costs = np.array([[0, price], [1, price], [5, price]]) * (1 if sense == "costs" else -1)
    return lpmdp.from_arrays(
        np.array(moves),
        discount=discount,
        actions=["run", "fix"],
        start=[1, 0, 0],
        measures={"fixes": np.array([0.0, 1] * 3)},
        **{sense: costs},
    )


def gamble(counts, **options):
    """Pay 10 for sure, or 100 on a failure. Both end in state 1 or 2, which are terminal."""
    rows = sparse.csr_array(([1.0, *counts], [1, 1, 2], [0, 1, 3]), shape=(2, 3))
    return lpmdp.from_pairs(
        rows, [0, 0], [0, 1], costs=[10, 0], discount=1, terminal={1: 0, 2: 100},
        start=[1, 0, 0], actions=[*NAMED], counted=True, **options,
    )  # fmt: skip


def test_the_closed_form_holds_within_the_stated_errors():
    parameters = {"p": RISK, "shift": stats.norm(0, 30)}
    found = lpmdp.assess(choice, NAMED, parameters=parameters, draws=3000, rng=0)
    evpi = integrate.quad(lambda p: (100 * p - 10) * RISK.pdf(p), 0.1, 1)[0]
    truths = {
        ("chance_best", "risky"): RISK.cdf(0.1),
        ("chance_best", "sure"): RISK.sf(0.1),
        ("mean", "recommended"): 100 / 12,
        ("evpi", "everything"): evpi,
        ("evppi", "p"): evpi,
    }
    errors = found.errors.set_index(["figure", "of"])
    for key, truth in truths.items():
        assert abs(errors.value[key] - truth) < 3.5 * errors.error[key] < 0.25 * truth, key
    assert found.drivers.parameter.tolist() == ["p", "shift"]
    assert found.drivers.evppi[1] < 0.01 * evpi
    assert found.policy(0) == "risky"
    assert found.decisions.chance_best[0] == pytest.approx(found.to_frame().chance_best[0])


def test_a_parameter_that_matters_only_at_both_ends_is_found():
    def bent(x, noise):
        return choice(0.1 * x**2 + 0.02 * noise)

    parameters = {"x": stats.norm(), "noise": stats.norm()}
    found = lpmdp.assess(bent, parameters=parameters, draws=2000, rng=0)
    truth = 10 * stats.chi2(1).expect(lambda y: max(1 - y, 0))
    row = found.errors.set_index("of").loc["x"]
    assert abs(row.value - truth) < 4 * row.error


@pytest.mark.parametrize("sense", ["costs", "rewards"])
@pytest.mark.parametrize("options", [{}, {"horizon": 6}, {"average": True}], ids=str)
def test_each_draw_agrees_with_solving_it_alone(options, sense):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"wear": rng.uniform(0.1, 0.6, 40), "price": rng.uniform(2, 20, 40)})
    habit = {0: "run", 1: {"run": 0.5, "fix": 0.5}, 2: "fix"}
    found = lpmdp.assess(
        lambda **drawn: machine(**drawn, sense=sense), {"habit": habit}, parameters=frame, **options
    )
    models = [machine(*row, sense=sense) for row in frame.to_numpy()]

    def best(mdp):
        if "horizon" in options:
            return lpmdp.solve_finite_horizon(mdp, 6)
        return lpmdp.solve_average(mdp) if options else lpmdp.solve(mdp)

    def totals(policy, **more):
        value = lpmdp.evaluate_average if "average" in options else lpmdp.evaluate
        more |= {"horizon": 6} if "horizon" in options else {}
        return np.array([value(mdp, policy, **more)[0] for mdp in models])

    assert found.draws.optimum.tolist() == pytest.approx([best(m).objective for m in models], 1e-5)
    assert found.draws.habit.to_numpy() == pytest.approx(totals(habit), 1e-5)
    assert found.draws.recommended.to_numpy() == pytest.approx(totals(found.policy), 1e-5)
    assert found.to_frame().fixes[1] == pytest.approx(totals(habit, measure="fixes").mean())
    agrees = [[best(m).policy(state) == found.policy(state) for m in models] for state in range(3)]
    assert found.decisions.chance_best[:3].tolist() == pytest.approx(np.mean(agrees, axis=1))
    sign = 1 if sense == "costs" else -1
    others = [sign * totals(plan).mean() for plan in itertools.product(["run", "fix"], repeat=3)]
    assert sign * found.to_frame()["mean"][0] <= min(others) + 1e-5


def test_the_mean_model_can_mislead():
    def wait(stay):  # waiting costs 1/(1 - stay): 2 in the mean model, and over 5 in the mean
        rows = np.array([[stay], [0.0]])
        ending = [1 - stay, 1]
        return lpmdp.from_pairs(rows, [0, 0], [0, 1], costs=[1, 3], ending=ending, discount=1)

    found = lpmdp.assess(wait, parameters=pd.DataFrame({"stay": [0.1, 0.9] * 5}))
    assert lpmdp.solve(wait(0.5)).policy(0) == 0
    assert found.policy(0) == 1
    assert found.evpi == pytest.approx((3 - 1 / 0.9) / 2)


def test_the_discount_can_be_a_parameter():
    frame = pd.DataFrame({"discount": [0.5, 0.9, 0.9, 0.99]})
    found = lpmdp.assess(machine, parameters=frame)
    alone = [lpmdp.solve(machine(discount=one)).objective for one in frame.discount]
    assert found.draws.optimum.tolist() == pytest.approx(alone)


def test_with_nothing_uncertain_it_is_a_plain_table():
    mdp = machine()
    plan = [lambda state: "run", lambda state: "fix"]
    table = lpmdp.assess(mdp, {"late": plan}, horizon=2).to_frame()
    assert table.policy.tolist() == ["recommended", "late"]
    assert table["mean"].tolist() == pytest.approx([0.9 * 0.3, 0.9 * 6])
    assert table.low.tolist() == table.high.tolist() == table["mean"].tolist()
    assert table.fixes.tolist() == pytest.approx([0, 0.9])
    assert table.chance_best.tolist() == [1, 0]


def test_many_counts_give_their_beta_distribution():
    found = lpmdp.assess(gamble([2200, 200]), NAMED, complete=True, draws=4000, rng=0)
    assert stats.kstest(found.draws.risky / 100, stats.beta(200.5, 2200.5).cdf).pvalue > 0.001


def test_a_count_of_zero_keeps_the_move_possible():
    found = lpmdp.assess(gamble([5, 0]), NAMED, draws=4000, rng=0)
    mean = stats.expon.expect(lambda unseen: 100 * (unseen / 2) / (5 + unseen))
    assert found.draws.risky.mean() == pytest.approx(mean, abs=0.8)  # four standard errors


def test_few_counts_with_no_zero_are_refused_until_called_complete():
    with pytest.raises(ModelError, match="count of 0.*complete=True.*improve"):
        lpmdp.assess(gamble([22, 2]), rng=0)
    assert "taken as impossible" in repr(lpmdp.assess(gamble([22, 2]), complete=True, rng=0))


def test_a_log_gives_the_doubt_of_its_means():
    mdp = choice(0.1).without_costs()
    log = lpmdp.Observations(mdp)
    noise = np.random.default_rng(0).normal(0, 4, 800)
    log.add([0] * 800, ["sure", "risky"] * 400, np.tile([10, 10.2], 400) + noise)
    found = lpmdp.assess(mdp, NAMED, observations=log, draws=4000, rng=0)
    chance = stats.norm.cdf(np.diff(log.mean)[0] / np.sqrt(log.variance.sum() / 400))
    assert found.to_frame().chance_best[1] == pytest.approx(chance, abs=0.04)


def test_counts_a_log_and_parameters_all_add_doubt():
    def build(fine):
        return gamble([40, 0]).replace(costs={(0, "sure"): 0, (0, "risky"): 0, (2, None): fine})

    log = lpmdp.Observations(build(100))
    log.add([0] * 8, ["sure", "risky"] * 4, [9, -3, 11, 3, 10, -3, 10, 3])
    options = {"policies": NAMED, "observations": log, "draws": 300, "rng": 0}
    found = lpmdp.assess(build, parameters={"fine": stats.uniform(0, 2000)}, **options).draws
    assert found.sure.std() > 0.3
    assert found.risky[found.fine > 1000].mean() > found.risky[found.fine < 1000].mean() + 3


@pytest.mark.parametrize(
    ("family", "tries", "lists_zeros"),
    [("rare failures", 5, True), ("common failures", 20, True), ("very rare failures", 100, False)],
)
def test_the_interval_holds_the_truth(family, tries, lists_zeros):
    seen = Counter(doubt.outcome(family, tries, s, lists_zeros, draws=200) for s in range(25))
    assert seen["missed"] <= 4  # with a true rate of 5%, five misses have a chance of 0.7%
    assert seen["held"] >= 20


@given(st.integers(0, 10**6), st.sampled_from([0.5, 0.95, 0.9999]))
def test_no_policy_beats_a_draws_optimum_and_huge_counts_give_solve(seed, discount):
    truth = doubt.made_up_truth("common failures", np.random.default_rng(seed))
    counted = doubt.counted(truth, 10**14, np.random.default_rng(0)).replace(discount=discount)
    found = lpmdp.assess(counted, {"first": [0] * 12}, draws=5, rng=seed)
    best = lpmdp.solve(truth.replace(discount=discount)).objective
    assert found.draws.optimum.to_numpy() == pytest.approx(best, 1e-4)
    assert (found.draws["first"] >= found.draws.optimum).all()


def test_one_seed_gives_one_result_for_any_workers():

    options = {"parameters": {"wear": stats.beta(3, 7)}, "draws": 60, "rng": 1}
    alone = lpmdp.assess(machine, **options)
    with joblib.parallel_config(backend="threading"):
        assert lpmdp.assess(machine, n_jobs=3, **options).draws.equals(alone.draws)
    assert pickle.loads(pickle.dumps(alone)).to_frame().equals(alone.to_frame())


@pytest.mark.slow
def test_it_runs_on_a_dask_cluster():
    from dask.distributed import Client

    def build(wear):
        return lpmdp.envs.ring().replace(costs=[wear * (os.getpid() != here)] * 6)

    here = os.getpid()
    cluster = {"n_workers": 1, "threads_per_worker": 2, "dashboard_address": None}
    with Client(**cluster), joblib.parallel_config(backend="dask"):
        found = lpmdp.assess(build, parameters={"wear": stats.beta(3, 7)}, draws=60, rng=1)
    assert found.draws.optimum.to_numpy() == pytest.approx(10 * found.draws.wear.to_numpy())


def loop(pay):
    rows, ending = np.array([[1.0], [0.0]]), [0, 1]
    return lpmdp.from_pairs(rows, [0, 0], [0, 1], costs=[pay, 1], ending=ending, discount=1)


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (machine, {"parameters": pd.DataFrame({"wear": [0.2, 1.5]})}, r"Draw 1 \(wear=1.5\)"),
        (loop, {"parameters": pd.DataFrame({"pay": [1, -2, 3]})}, r"Draw 1 \(pay=-2\) cannot be"),
        (
            lambda n: lpmdp.envs.forest(n),
            {"parameters": pd.DataFrame({"n": [3, 4]})},
            "same states",
        ),
        (machine, {"parameters": {"wear": stats.beta}}, "frozen"),
        (machine, {"parameters": {"wear": (0.1, 0.2)}}, "uniform"),
        (machine, {"parameters": {"waer": RISK}}, "waer"),
        (machine, {"parameters": pd.DataFrame({"wear": [0.2, None]})}, "blank in row 1"),
        (machine(), {"parameters": {"wear": RISK}}, "needs a function"),
        (machine().without_costs(), {}, "observations="),
        (machine(), {"observations": lpmdp.Observations(machine())}, "has no cost for state 0"),
        (machine(), {"policies": {"recommended": ["run"] * 3}}, "cannot be a name"),
        (machine(), {"policies": {"mine": ["walk"] * 3}}, "'mine' does not fit"),
        (machine(), {"policies": {"mine": [lambda state: "run"] * 2}}, "horizon=2"),
        (machine(), {"horizon": 3, "average": True}, "not both"),
        (machine(), {"draws": 10**9}, "draws"),
    ],
)
def test_bad_input_is_refused_by_name(model, options, message):
    with pytest.raises(ModelError, match=message):
        lpmdp.assess(model, **options)


def test_a_policy_that_never_ends_is_infinitely_bad():
    found = lpmdp.assess(loop, {"stay": [0]}, parameters={"pay": stats.uniform(1)}, draws=20)
    assert found.to_frame().iloc[1, 1:].tolist() == [np.inf, np.inf, np.inf, np.inf, 0]
    assert found.evpi == 0
    assert found.plot().texts[0].get_text() == "no finite bound"


@pytest.mark.parametrize("others", [{}, {"shift": [3, -1, 4, -1, 5]}])
def test_a_few_scenarios_are_enough_for_a_plain_dependence(others):
    chances = np.linspace(0, 0.21, 5)
    found = lpmdp.assess(choice, parameters=pd.DataFrame({"p": chances, **others}))
    assert found.drivers.evppi[0] == pytest.approx(np.maximum(10 - 100 * chances, 0).mean())


def test_a_pair_that_the_log_lacks_takes_its_cost_from_the_parameters():
    log = lpmdp.Observations(choice(0))
    log.add([0] * 4, ["sure"] * 4, [6.9, 7.1, 7, 7])
    found = lpmdp.assess(choice, NAMED, parameters={"p": RISK}, observations=log, draws=50, rng=0)
    assert found.draws.risky.to_numpy() == pytest.approx(100 * found.draws.p.to_numpy())
    assert found.draws.sure.to_numpy() == pytest.approx(7, abs=0.3)


def test_a_model_from_a_log_keeps_the_doubt_about_its_costs():
    missed = 0
    for seed in range(20):
        rng = np.random.default_rng(seed)
        states = rng.integers(2, size=401)
        log = pd.DataFrame({"state": states[:-1], "action": rng.integers(2, size=400)})
        log = log.assign(cost=rng.normal(10, 10, 400), next_state=states[1:])
        mdp = lpmdp.estimate(lpmdp.read_experience(log), discount=0.9)
        best = lpmdp.assess(mdp, draws=200, rng=0).to_frame().iloc[0]
        missed += not best.low < 100 < best.high
        assert best.high - best.low < 50
    assert missed <= 4  # with a true rate of 5%, five misses have a chance of 0.3%
