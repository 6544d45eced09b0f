"""What a task gives to a learner, and what it refuses."""

from types import SimpleNamespace

import gymnasium
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import lpmdp
from lpmdp import Constraint, ModelError
from lpmdp.learners.learn import make_task
from tests.support import model_of, random_arrays

RING = lpmdp.envs.ring()
# Winning pays 1 and losing costs 1, so a value tells which state must come next.
COIN = lpmdp.from_function(
    "toss",
    lambda state: ["go"],
    lambda state, action: (
        [(0.5, "won", 1.0), (0.5, "lost", -1.0)] if state == "toss" else [(1.0, "toss", 0.0)]
    ),
    discount=0.9,
    sense="reward",
)


def task_of(problem, samples=1000, seed=0, **options):
    return make_task(problem, samples, np.random.default_rng(seed), **options)


def by_steps(task, length):
    for _ in range(length):
        task.reset()
        task.step("go")
    return task.experience


@pytest.mark.parametrize(
    "take",
    [
        lambda task: task.draw(np.zeros(500, dtype=int)),
        lambda task: task.walk(np.ones(3), 500),
        lambda task: by_steps(task, 500),
    ],
)
def test_a_value_and_its_next_state_are_drawn_together(take):
    steps = take(task_of(COIN))
    reached = np.array(COIN.states)[steps.next_states]
    assert set(zip(steps.values.tolist(), reached.tolist(), strict=True)) - {(0, "toss")} == {
        (1, "won"),
        (-1, "lost"),
    }


def test_drawn_steps_follow_the_model():
    rows, costs = random_arrays(3, states=3, actions=2, ending=0.3)
    size = 20_000
    batch = task_of(model_of(rows, costs, 0.9), 6 * size).draw(np.repeat(np.arange(6), size))
    counts = np.bincount(4 * batch.pairs + batch.next_states % 4, minlength=24).reshape(6, 4)
    assert counts[:, :3] / size == pytest.approx(rows.reshape(6, 3), abs=2.5 / size**0.5)
    assert np.array_equal(batch.terminated, batch.next_states == -1)
    assert batch.values == pytest.approx(costs.ravel()[batch.pairs])


@settings(max_examples=20, deadline=None, derandomize=True)
@given(st.lists(st.sampled_from(["walk", "step", "reset"]), max_size=30), st.booleans())
def test_any_mix_of_walks_and_steps_is_one_unbroken_record(calls, live):
    mdp = model_of(*random_arrays(0, states=4, actions=2, ending=0.2), 0.9)
    task = task_of(mdp, env=lpmdp.to_gymnasium(mdp) if live else None)
    under_way = False
    for call in calls:
        if call == "walk":
            batch = task.walk(np.full(8, 0.5), 3)
            under_way = not (batch.terminated[-1] or batch.truncated[-1])
        elif call == "step" and under_way:
            under_way = not any(task.step(1)[2:])
        else:
            task.reset()
            under_way = True
    steps = task.experience
    goes_on = ~(steps.terminated | steps.truncated)[:-1]
    following = mdp.pair_states[steps.pairs[1:]]
    assert np.array_equal(steps.next_states[:-1][goes_on], following[goes_on])
    assert len(steps) == task.samples - task.remaining == task.observations.count.sum()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda task: task.draw([6]), "from 0 to 5"),
        (lambda task: task.draw([-1]), "from 0 to 5"),
        (lambda task: task.draw([0.5]), "list of positions"),
        (lambda task: task.draw([0] * 11), "11 samples with 10 left"),
        (lambda task: task.walk(np.full(6, 0.5), 11), "11 samples with 10 left"),
        (lambda task: task.walk(np.full(6, 0.4), 1), "state 1 sum to 0.8"),
        (lambda task: task.step("clockwise"), "call task.reset"),
        (lambda task: (task.reset(), task.step("clockwize")), "Did you mean 'clockwise'"),
    ],
)
def test_a_bad_request_is_refused_and_costs_nothing(call, message):
    task = task_of(RING, 10)
    with pytest.raises(ModelError, match=message):
        call(task)
    assert task.remaining == 10


def test_a_task_refuses_what_it_cannot_give():
    task = task_of(gymnasium.make("FrozenLake-v1"))
    with pytest.raises(ModelError, match="only an environment"):
        _ = task.mdp
    with pytest.raises(ModelError, match="live environment cannot give"):
        task.draw([0])
    assert task_of(RING).mdp.costs is None


def test_a_learner_of_ones_own_keeps_constraints_or_is_refused():
    limit = Constraint(lambda state, action: action == "clockwise", at_most=2)

    def start(task, heeds):
        def policy():
            fitted = task.mdp.replace(costs=task.observations.mean)
            return lpmdp.solve(fitted, constraints=task.constraints if heeds else ()).policy

        return SimpleNamespace(step=lambda: task.draw(range(6)) is None, policy=policy)

    careful = SimpleNamespace(start=lambda task: start(task, True))
    learned = lpmdp.learn(RING, careful, samples=60, constraints=[limit], checkpoints=2, rng=0)
    assert lpmdp.occupancy(RING, learned.policy)[1::2].sum() == pytest.approx(2)
    careless = SimpleNamespace(start=lambda task: start(task, False))
    with pytest.raises(ModelError, match="cannot keep to constraints"):
        lpmdp.learn(RING, careless, samples=60, constraints=[limit], rng=0)


def test_a_constrained_history_is_judged_by_the_constrained_optimum():
    limit = Constraint(lambda state, action: action == "clockwise", at_most=2)
    learned = lpmdp.learn(RING, "plug-in", samples=6000, constraints=[limit], checkpoints=2, rng=0)
    last = learned.history.to_frame().iloc[-1]
    assert lpmdp.regret(RING, learned.policy) > 1
    assert [last["regret"], last["excess"]] == pytest.approx([0, 0], abs=1e-6)


def test_a_run_offers_its_extras():
    def start(task):
        return SimpleNamespace(
            step=lambda: task.draw(range(6)) is not None,
            policy=lambda: ["clockwise"] * 3,
            q_values=np.arange(6.0),
            details=lambda: {"mine": 7.0},
        )

    learned = lpmdp.learn(RING, SimpleNamespace(start=start), samples=60)
    assert learned.q_values.tolist() == [0, 1, 2, 3, 4, 5]
    assert learned.history.to_frame()["mine"].tolist() == [7]
    assert learned.to_frame()["samples"].tolist() == [1, 1, 1]
    assert learned.iterate is learned.experience is None


def test_a_free_absorbing_state_is_sampled_unless_declared_terminal():
    rows = np.array([[[0, 1]], [[0, 1]]])
    for terminal, sampled in [((), True), ([1], False)]:
        mdp = lpmdp.from_arrays(rows, costs=[1, 0], discount=0.9, terminal=terminal)
        assert bool(lpmdp.learn(mdp, "psgd", samples=99, rng=0).observations.count[1]) == sampled


@pytest.mark.parametrize("live", [False, True])
@pytest.mark.parametrize("learner", ["two-timescale", "q-learning", "model-based"])
def test_what_a_terminal_state_is_worth_is_paid_once(learner, live):
    rows = np.zeros((3, 2, 3))
    rows[0, 0, 1] = rows[0, 1, 2] = rows[1, :, 1] = rows[2, :, 2] = 1
    rewards = [[-1, 4], [0, 0], [0, 0]]
    mdp = lpmdp.from_arrays(rows, rewards=rewards, discount=0.5, start=0, terminal={1: 12, 2: 0})
    env = lpmdp.to_gymnasium(mdp) if live else None
    learned = lpmdp.learn(mdp, learner, samples=2000, env=env, rng=0)
    assert learned.policy(0) == 0
    if learned.q_values is not None:
        assert learned.q_values[:2] == pytest.approx([-1 + 0.5 * 12, 4], abs=0.05)


def test_an_environment_that_ends_in_an_undeclared_free_loop():
    rows = np.zeros((2, 2, 2))
    rows[0, 0, 0] = rows[0, 1, 1] = rows[1, :, 1] = 1
    mdp = lpmdp.from_arrays(rows, costs=[[1, 3], [0, 0]], discount=0.9, start=0)
    env = lpmdp.to_gymnasium(mdp)
    learned = lpmdp.learn(mdp.without_costs(), "two-timescale", samples=500, env=env, rng=0)
    assert learned.policy(0) == 1


def test_a_step_that_the_model_calls_impossible_is_an_error():
    firm = lpmdp.from_gymnasium(gymnasium.make("FrozenLake-v1", is_slippery=False))
    with pytest.raises(ModelError, match="From state 0, action .* calls impossible"):
        lpmdp.learn(firm, "q-learning", samples=500, env=gymnasium.make("FrozenLake-v1"), rng=0)


@pytest.mark.filterwarnings("ignore:.*never sampled")
def test_a_model_may_hold_only_the_states_that_can_be_reached():
    env = gymnasium.make("FrozenLake-v1", is_slippery=False)
    table = env.unwrapped.P
    mdp = lpmdp.from_function(
        0,
        lambda state: range(4),
        lambda state, action: [
            (chance, None if ends else after, reward)
            for chance, after, reward, ends in table[state][action]
        ],
        discount=0.9,
        sense="reward",
    )
    boxed = gymnasium.wrappers.TransformObservation(
        env, lambda state: np.array([state]), gymnasium.spaces.Box(0, 15, (1,), int)
    )
    assert len(mdp.states) == 11
    for live in (env, boxed):
        assert lpmdp.regret(mdp, lpmdp.learn(mdp, samples=600, env=live, rng=0).policy) == 0


def test_off_policy_evaluation_refuses_two_sources():
    with pytest.raises(ModelError, match="not both"):
        lpmdp.evaluate_off_policy(
            RING,
            ["clockwise"] * 3,
            features=np.eye(3),
            samples=9,
            sampler=lambda states, actions, rng: states,
            env=lpmdp.to_gymnasium(RING),
        )
