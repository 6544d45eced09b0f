"""Learning from an environment alone."""

import pickle

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

import lpmdp
from benchmarks import no_model
from benchmarks.models import garnet, noisy_sampler
from lpmdp import ModelError
from lpmdp.learners.primal_dual import Saddle, saddle_updates
from lpmdp.learners.sarsa import sarsa_updates
from lpmdp.learners.trajectory import Steps

RING = lpmdp.envs.ring()
MODEL_FREE = ["model-based", "primal-dual", "actor-critic", "q-learning", "sarsa"]


class Corridor(gymnasium.Env):
    """Four cells, shown as `show` likes. Going on from the last pays 1; anything else goes back."""

    def __init__(self, space, show, action_space=None, forward=1, fails_after=None):
        self.observation_space = space
        self.action_space = action_space or spaces.Discrete(2)
        self.show = show
        self.forward = forward
        self.fails_after = fails_after
        self.steps = 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cell = 0
        return self.show(0), {}

    def step(self, action):
        assert self.action_space.contains(action)
        if self.fails_after and self.steps == self.fails_after[0]:
            raise self.fails_after[1]
        self.steps += 1
        self.cell = self.cell + 1 if np.array_equal(action, self.forward) else 0
        ends = self.cell == 4
        return self.show(self.cell % 4), float(ends), ends, False, {}


def plain_corridor(**options):
    return Corridor(spaces.Discrete(4), int, **options)


@pytest.mark.parametrize(
    ("space", "show"),
    [
        (spaces.Discrete(4, start=-2), lambda cell: np.int64(cell - 2)),
        (spaces.Discrete(10**15), lambda cell: cell * 10**14),
        (spaces.Tuple([spaces.Discrete(2)] * 2), lambda cell: divmod(cell, 2)),
        (spaces.MultiDiscrete([10**6] * 9), lambda cell: np.full(9, cell)),
        (spaces.MultiBinary(2), lambda cell: np.array(divmod(cell, 2), np.int8)),
        (spaces.Box(0, 9, (2, 2), int), lambda cell: np.full((2, 2), cell)),
        (spaces.Dict(cell=spaces.Discrete(4)), lambda cell: {"cell": cell}),
    ],
)
def test_any_discrete_observation(space, show):
    learned = lpmdp.learn(Corridor(space, show), samples=300, discount=0.5, checkpoints=2, rng=0)
    assert [learned.policy(show(cell)) for cell in range(4)] == [1] * 4
    assert learned.q_values[1::2] == pytest.approx([0.125, 0.25, 0.5, 1])
    assert learned.observations is None


@pytest.mark.parametrize(
    ("space", "forward"),
    [
        (spaces.Discrete(3, start=5), 7),
        (spaces.MultiDiscrete([2, 3]), (1, 2)),
        (spaces.MultiBinary(2), (0, 1)),
        (spaces.Tuple([spaces.Discrete(2), spaces.Discrete(2)]), (1, 0)),
        (spaces.Box(-1, 1, (1,), int), (-1,)),
    ],
)
def test_any_discrete_action(space, forward):
    env = plain_corridor(action_space=space, forward=forward)
    assert lpmdp.learn(env, samples=400, checkpoints=2, rng=0).policy(0) == forward


@pytest.mark.parametrize("learner", MODEL_FREE)
def test_a_time_limit_is_no_ending(learner):
    env = gymnasium.wrappers.TimeLimit(lpmdp.to_gymnasium(RING), 1)
    learned = lpmdp.learn(env, learner, samples=9000, discount=0.9, checkpoints=2, rng=0)
    best = lpmdp.solve(RING).policy
    assert [RING.actions[learned.policy(place)] for place in range(3)] == [*map(best, RING.states)]
    assert learned.experience.truncated.all()


@pytest.mark.parametrize("learner", MODEL_FREE)
def test_a_masked_action_is_never_taken(learner):
    env = gymnasium.make("Taxi-v4")
    steps = lpmdp.learn(env, learner, samples=1500, checkpoints=2, rng=0).experience
    taken = [steps.space.pairs[pair] for pair in np.unique(steps.pairs)]
    assert all(env.unwrapped.action_mask(state)[action] for state, action in taken)
    assert len(taken) > 100


def test_the_policy_says_what_it_does_in_a_state_never_met():
    env = plain_corridor()
    env.observation_space = gymnasium.spaces.Discrete(100)
    policy = lpmdp.learn(env, samples=300, checkpoints=2, rng=0).policy
    assert policy(99) == 1
    assert "1 in a state never met" in repr(policy)
    assert pickle.loads(pickle.dumps(policy))(99) == 1
    with pytest.raises(lpmdp.ModelError, match="no observation"):
        policy(100)


@pytest.mark.parametrize("learner", MODEL_FREE)
@pytest.mark.parametrize("error", [RuntimeError, KeyboardInterrupt])
def test_a_failure_loses_no_step_and_learning_goes_on(learner, error):
    with pytest.raises(error) as caught:
        lpmdp.learn(plain_corridor(fails_after=(1234, error)), learner, samples=10**5, rng=0)
    earlier = caught.value.experience
    learned = lpmdp.learn(plain_corridor(), learner, samples=1, experience=earlier, rng=1)
    assert (len(earlier), learned.samples, len(learned.experience)) == (1234, 1, 1235)
    assert np.array_equal(learned.experience.values[:-1], earlier.values)
    assert learned.policy(3) == 1


def test_learning_goes_on_from_a_saved_run_and_from_a_table(tmp_path):
    lake = lpmdp.from_gymnasium("FrozenLake-v1", discount=0.99)
    first = lpmdp.learn(gymnasium.make("FrozenLake-v1"), samples=6000, checkpoints=2, rng=0)
    lpmdp.save(tmp_path / "run.lpmdp", first)
    saved = lpmdp.load(tmp_path / "run.lpmdp").experience
    for steps in (saved, lpmdp.read_experience(first.experience.to_frame())):
        later = lpmdp.learn(gymnasium.make("FrozenLake-v1"), samples=1, experience=steps, rng=1)
        assert lpmdp.regret(lake, later.policy) == pytest.approx(lpmdp.regret(lake, first.policy))


def test_q_learning_goes_on_from_experience_and_not_in_silence_from_observations():
    first = lpmdp.learn(RING, "q-learning", samples=50_000, checkpoints=1, rng=0)
    later = lpmdp.learn(RING, "q-learning", samples=10, experience=first.experience, rng=1)
    assert lpmdp.regret(RING, later.policy) == 0
    assert later.observations.count.sum() == 50_010
    with pytest.warns(UserWarning, match="cannot go on from observations"):
        lpmdp.learn(RING, "q-learning", samples=10, observations=first.observations, rng=1)


@pytest.mark.parametrize(
    ("env", "options", "message"),
    [
        ("MountainCar-v0", {}, "DiscretizeObservation"),
        ("FrozenLake-v1", {"learner": "psgd"}, "only an environment"),
        ("FrozenLake-v1", {"discount": 1.5}, "discount is 1.5"),
        ("FrozenLake-v1", {"sampler": print}, "sampler= needs a model"),
        ("FrozenLake-v1", {"experience": "log.csv"}, "read_experience"),
    ],
)
def test_bad_input(env, options, message):
    with pytest.raises(ModelError, match=message):
        lpmdp.learn(gymnasium.make(env), samples=10, **options)


@pytest.mark.parametrize("other", ["Taxi-v4", "FrozenLake8x8-v1", "Blackjack-v1"])
def test_experience_from_another_world_is_refused(other):
    steps = lpmdp.learn(gymnasium.make(other), samples=300, checkpoints=1, rng=0).experience
    for problem in (gymnasium.make("FrozenLake-v1"), lpmdp.from_gymnasium("FrozenLake-v1")):
        with pytest.raises(ModelError, match="experience does not fit"):
            lpmdp.learn(problem, samples=1, experience=steps)


@pytest.mark.parametrize("seed", range(3))
def test_it_explores_well_with_no_discount(seed):
    env = gymnasium.make("FrozenLake-v1")
    learned = lpmdp.learn(env, samples=20_000, discount=1, checkpoints=1, rng=seed)
    assert lpmdp.regret(lpmdp.from_gymnasium(env, discount=1), learned.policy) < 0.1


def test_an_id_or_a_second_discount_is_refused():
    with pytest.raises(ModelError, match="gymnasium.make"):
        lpmdp.learn("Taxi-v4", samples=10)
    with pytest.raises(ModelError, match="own discount is 0.9"):
        lpmdp.learn(RING, samples=10, discount=0.5)


@pytest.mark.parametrize("multidiscrete", [False, True])
def test_gymnasiums_discretising_wrappers(multidiscrete):
    env = gymnasium.make("MountainCarContinuous-v0")
    env = gymnasium.wrappers.DiscretizeObservation(env, bins=8, multidiscrete=multidiscrete)
    with pytest.raises(ModelError, match="DiscretizeAction"):
        lpmdp.learn(env, samples=10)
    env = gymnasium.wrappers.DiscretizeAction(env, bins=3, multidiscrete=multidiscrete)
    policy = lpmdp.learn(env, samples=300, checkpoints=1, rng=0).policy
    assert np.isfinite(env.step(policy(env.reset(seed=0)[0]))[1])


def test_sarsa_by_hand():
    q = np.array([1.0, 2, 8, 4])
    steps = Steps(np.array([1, 0]), np.array([3.0, 5.0]), np.array([1, -1]))
    sarsa_updates(q, np.array([2, 3]), 0.9, steps, np.array([0.5, 0.25]))
    assert q == pytest.approx([1 + 0.25 * (5 - 1), 2 + 0.5 * (3 + 0.9 * 8 - 2), 8, 4])


def test_sarsa_keeps_further_from_the_cliff_than_q_learning():
    cliff = lpmdp.from_gymnasium("CliffWalking-v1", discount=0.99)
    bold, wary = (
        lpmdp.learn(cliff, learner, samples=300_000, checkpoints=1, rng=0).policy
        for learner in ("q-learning", "sarsa")
    )
    assert lpmdp.regret(cliff, bold) == 0
    assert 1 < lpmdp.regret(cliff, wary) < 6


def test_a_saddle_step_by_hand():
    # The advantage is 3 + 0.5 · 4 - 1 = 4, the spread 2 and the step 0.1.
    point = Saddle(np.array([1.0, 2.0]), np.array([1.0, 4.0]))
    steps = Steps(np.array([1]), np.array([3.0]), np.array([1]))
    saddle_updates(point, 0.5, 0.5, 2.0, np.array([0], np.int32), steps, np.array([0.1]))
    assert point.weights == pytest.approx([1, 2 - 0.1 * 4 / 2])
    assert point.values == pytest.approx([1 + 0.2 * (0.5 - 2), 4 + 0.2 * 0.5 * 2])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "seeds", "limit"),
    [("FrozenLake-v1", 5, 0.01), ("Taxi-v4", 2, 0.1), ("RiverSwim", 3, 1)],
)
def test_model_based_regret_in_any_units(name, seeds, limit):
    baseline = no_model.regrets(name, "q-learning", seeds)
    for scale in (1e-3, 1e3):
        final, cumulative = no_model.regrets(name, "model-based", seeds, scale=scale)
        assert final <= limit
        assert cumulative < baseline[1] / 2


def test_primal_duals_regret_falls_on_a_garnet():
    mdp = garnet(50, 4, 5, 0.95).build()
    options = {"sampler": noisy_sampler(mdp, 1), "checkpoints": 1}
    means = [
        np.mean(
            [
                lpmdp.regret(mdp, lpmdp.learn(mdp, learner, samples=n, rng=seed, **options).policy)
                for seed in range(3)
            ]
        )
        for n, learner in [
            (10**4, lpmdp.PrimalDual(batch_size=100)),
            (10**6, lpmdp.PrimalDual(batch_size=10_000)),
        ]
    ]
    assert means[1] < means[0] / 3
