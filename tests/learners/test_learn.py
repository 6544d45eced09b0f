import numpy as np
import pytest

import lpmdp
from lpmdp import PSGD, Constraint, ModelError, sa
from lpmdp.learners.learn import LEARNERS
from tests.support import mean_by_pair, noisy

RING = lpmdp.envs.ring()
BLIND = RING.without_costs()
every_learner = pytest.mark.parametrize("learner", LEARNERS)


@every_learner
@pytest.mark.parametrize(("scale", "shift"), [(1, 0), (1e6, 0), (1e-6, 0), (1, 1e6)])
def test_the_ring_is_learned_in_any_units(learner, scale, shift):
    learned = lpmdp.learn(
        BLIND, learner, samples=40_000, sampler=noisy(RING, 1, scale, shift), rng=0
    )
    assert lpmdp.regret(RING, learned.policy) == 0
    assert learned.samples == learned.observations.count.sum() == learned.history[-1].samples
    assert len(learned.history) <= 50


@every_learner
@pytest.mark.filterwarnings("ignore:The budget")
def test_a_seed_fixes_the_result_and_the_means_play_no_part(learner):
    runs = [
        lpmdp.learn(mdp, learner, samples=600, sampler=noisy(RING), rng=5) for mdp in (RING, BLIND)
    ]
    assert runs[0].observations.mean.tolist() == runs[1].observations.mean.tolist()
    assert [p.policy for p in runs[0].history] == [p.policy for p in runs[1].history]


@every_learner
@pytest.mark.filterwarnings("ignore:The budget")
def test_terminal_states_are_never_sampled(learner):
    grid = lpmdp.envs.grid_world(3, slip=0, discount=0.9)

    def sampler(states, actions, rng):
        assert (2, 2) not in states.tolist()
        return -np.ones(len(states))

    assert (
        lpmdp.regret(
            grid, lpmdp.learn(grid, learner, samples=30_000, sampler=sampler, rng=0).policy
        )
        == 0
    )


@pytest.mark.parametrize("error", [RuntimeError, KeyboardInterrupt])
def test_finished_batches_survive_a_failure(error):
    seen = lpmdp.Observations(RING)

    def failing(states, actions, rng):
        if seen.count.sum() >= 300:
            raise error
        return rng.normal(states)

    with pytest.raises(error):
        lpmdp.learn(RING, PSGD(batch_size=100), samples=1000, sampler=failing, observations=seen)
    assert seen.count.sum() == 300
    assert lpmdp.learn(RING, samples=500, observations=seen).observations.count.sum() == 800


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sampler": lambda s, a, rng: np.where(s == 2, np.nan, 1.0)}, "nan for state 2"),
        ({"sampler": lambda s, a, rng: 1.0}, "per_sample"),
        ({"sampler": lambda s, a, rng: s[1:]}, "give one cost for each"),
        ({"mdp": BLIND}, "Give sampler="),
        ({"mdp": RING.replace(discount=1)}, "no policy ends"),
        ({"learner": "qlearning"}, "Did you mean 'q-learning'"),
        ({"learner": PSGD}, "such as PSGD"),
        ({"learner": PSGD(sampling=[1, 1, 1, 0, 1, 1])}, "state 2, action 'clockwise'"),
        ({"learner": PSGD(step=lambda t: -1)}, "step at t=0"),
        ({"samples": 0}, "at least 1"),
        ({"samples": 10**20}, "the limit is 1e\\+15"),
        ({"n_jobs": 0}, "n_jobs is 0"),
        ({"n_jobs": 2, "env": lpmdp.to_gymnasium(RING)}, "Drop n_jobs="),
        ({"learner": "psgd", "features": {"size": np.arange(6)}}, "makes no use of features"),
        ({"mdp": lpmdp.to_gymnasium(RING), "features": ["size"]}, "features= needs a model"),
        ({"observations": lpmdp.Observations(lpmdp.envs.forest())}, "other pairs"),
        ({"learner": "psgd", "env": lpmdp.to_gymnasium(RING)}, "independent pairs"),
        (
            {"learner": "q-learning", "constraints": [Constraint(np.ones(6), 99)]},
            "cannot keep to constraints",
        ),
        ({"constraints": [Constraint(np.ones(6), 9)]}, "best usage attainable is 10"),
    ],
)
def test_bad_input(options, message):
    with pytest.raises(ModelError, match=message):
        lpmdp.learn(**{"mdp": RING, "samples": 9000, "rng": 0, **options})


@pytest.mark.parametrize(
    "learner", ["psgd", "plug-in", "markov-psgd", "two-timescale", "q-learning", "actor-critic"]
)
@pytest.mark.parametrize("samples", [1, 4])
def test_a_tiny_budget_warns(learner, samples):
    with pytest.warns(UserWarning, match="never sampled"):
        learned = lpmdp.learn(RING, learner, samples=samples, rng=0)
    assert learned.samples == samples
    assert learned.guessed == np.count_nonzero(learned.observations.count == 0)
    assert f"{learned.guessed} pairs never sampled" in repr(learned)


@pytest.mark.parametrize("learner", ["psgd", "q-learning"])
def test_the_estimates_are_those_of_the_moment_when_the_run_ended(learner):
    learned = lpmdp.learn(RING, learner, samples=600, rng=0)
    counts, means = learned.observations.count, learned.observations.mean
    lpmdp.learn(RING, samples=600, observations=learned.observations, rng=1)
    assert learned.estimates["samples"].tolist() == counts.tolist()
    assert learned.estimates["estimate"].tolist() == means.tolist()


def test_one_importance_step_worked_by_hand():
    mdp, drawn = lpmdp.from_arrays(np.ones((1, 2, 1)), discount=0), []

    def sampler(states, actions, rng):
        drawn.extend(actions)
        return 1.0 + actions

    learner = PSGD(step=0.01, batch_size=40, gradient="importance", sampling=[1, 3])
    x = lpmdp.learn(mdp, learner, samples=40, sampler=sampler, rng=0).iterate
    g = np.array([drawn.count(0) * 1 / 0.25, drawn.count(1) * 2 / 0.75]) / 40
    assert x == pytest.approx(0.5 - 0.01 * (g - g.mean()))


@pytest.mark.parametrize("gradient", ["importance", "control-variate"])
def test_gradients_are_unbiased_under_uneven_sampling(gradient):
    # Inside a simplex a small step moves x by minus the gradient, less its mean.
    mdp = lpmdp.from_arrays(np.ones((1, 3, 1)), costs=[[1, 2, 6]], discount=0)
    learner = PSGD(step=1e-6, batch_size=5, gradient=gradient, sampling=[0.6, 0.3, 0.1])
    runs = [
        lpmdp.learn(mdp, learner, samples=5000, sampler=noisy(mdp), rng=seed) for seed in range(8)
    ]
    estimates = np.array([(1 / 3 - run.iterate) / 1e-3 for run in runs])
    margin = (
        5 * estimates.std(axis=0, ddof=1) / 8**0.5 + 0.005
    )  # the first batch only sets a baseline
    assert (np.abs(estimates.mean(axis=0) - [-2, -1, 3]) < margin).all()
    assert margin.max() < 0.5


@pytest.mark.parametrize(
    "learner",
    [
        PSGD(gradient="running-mean"),
        PSGD(step=sa.StagedSteps(2, length=100)),
        PSGD(step=sa.GrowingStages(5)),
        PSGD(step=lambda t: 5 / (1 + t)),
        PSGD(weights={1: 1, 2: 5, 3: 1}),
    ],
)
def test_options(learner):
    assert lpmdp.regret(RING, lpmdp.learn(RING, learner, samples=40_000, rng=0).policy) == 0


def test_observations_match_numpy_at_a_large_offset():
    rng, seen = np.random.default_rng(0), lpmdp.Observations(RING)
    values = 1e9 + rng.normal(size=300)
    for part in np.split(values, [1, 100]):
        seen.add([2] * len(part), ["clockwise"] * len(part), part)
    assert (seen.mean[3], seen.variance[3]) == pytest.approx(
        (values.mean(), values.var(ddof=1)), rel=1e-6
    )
    with pytest.raises(ModelError, match="no state 4"):
        seen.add([1, 4], ["clockwise"] * 2, [1, 1])
    assert seen.count.sum() == 300


@pytest.mark.parametrize("learner", ["psgd", "two-timescale", "plug-in"])
@pytest.mark.parametrize(
    ("mdp", "action", "samples"),
    [
        (RING, "clockwise", 1e5),
        pytest.param(RING, "clockwise", 2e6, marks=pytest.mark.slow),
        pytest.param(lpmdp.envs.blackjack(), 1, 2e6, marks=pytest.mark.slow),
        pytest.param(lpmdp.from_gymnasium("Blackjack-v1"), 1, 2e6, marks=pytest.mark.slow),
    ],
)
def test_learning_under_a_constraint(learner, mdp, action, samples):
    usage = np.array([a == action for _, a in mdp.pairs], dtype=float)
    limit = Constraint(usage, at_most=0.5 * usage @ lpmdp.solve(mdp).occupancy)
    learned = lpmdp.learn(
        mdp,
        learner,
        samples=samples,
        constraints=[limit],
        checkpoints=10**5 if learner != "plug-in" else 3,
        rng=0,
    )
    if learner != "plug-in":
        iterates = np.array([point.iterate for point in learned.history])
        assert len(iterates) == 1000
        assert np.abs(lpmdp.occupancy_lp(mdp).A_eq @ iterates.T - mdp.start[:, None]).max() < 1e-8
        assert iterates.min() >= 0
        assert (iterates @ usage).max() <= limit.at_most + 1e-8
        assert learned.iterate @ mean_by_pair(mdp) == pytest.approx(
            mdp.start @ lpmdp.evaluate(mdp, learned.policy)
        )
    uniform = lpmdp.Policy(mdp, probabilities=np.full(len(usage), 0.5))
    best = lpmdp.solve(mdp, constraints=[limit]).objective
    got, worst = (mdp.start @ lpmdp.evaluate(mdp, policy) for policy in (learned.policy, uniform))
    assert abs(got - best) <= 0.01 * abs(worst - best)


def test_a_policy_that_never_ends_is_led_to_an_ending():
    outcomes = {"wait": [(1, "here", 0)], "leave": [(1, None, 1)]}
    mdp = lpmdp.from_function("here", lambda s: outcomes, lambda s, a: outcomes[a], discount=1)
    with pytest.warns(UserWarning, match="never ends once it is in state 'here'"):
        learned = lpmdp.learn(mdp, "q-learning", samples=2000, rng=0)
    assert (learned.history[-1].policy("here"), learned.policy("here")) == ("wait", "leave")


def test_a_free_closed_loop_counts_as_an_ending():
    rows = np.zeros((2, 2, 2))
    rows[:, :, 1] = 1
    mdp = lpmdp.from_arrays(rows, costs=[[2, 1], [0, 0]], discount=1, start=0)
    assert lpmdp.learn(mdp, "q-learning", samples=2000, rng=0).policy(0) == 1


@pytest.mark.parametrize("rng", [-1, 0.5, "seed"])
def test_a_bad_seed_is_refused(rng):
    with pytest.raises(lpmdp.ModelError, match="rng is"):
        lpmdp.learn(lpmdp.envs.ring(), samples=100, rng=rng)


def test_a_loop_that_truly_gains_is_named_unless_a_limit_bounds_it():
    outcomes = {"wait": [(1, "here", -1)], "leave": [(1, None, 1)]}
    mdp = lpmdp.from_function("here", lambda s: outcomes, lambda s, a: outcomes[a], discount=1)

    def learned(limited):
        limit = Constraint(lambda state, action: action == limited, at_most=3)
        return lpmdp.learn(mdp, "plug-in", samples=200, constraints=[limit], rng=0)

    with pytest.warns(UserWarning, match="it pays not to"):
        learned("leave")
    assert lpmdp.evaluate(mdp, learned("wait").policy)[0] == pytest.approx(-3 + 1)
