"""The contract of a learner, as checks that run."""

from collections.abc import Iterator
from contextlib import contextmanager
from copy import deepcopy
from typing import Any

import numpy as np

from lpmdp._base.errors import ModelError, collected_warnings
from lpmdp.data.samplers import GENERATORS
from lpmdp.exact.evaluation import regret
from lpmdp.learners.history import Learned
from lpmdp.learners.learn import as_learner, learn, make_task
from lpmdp.learners.protocol import Learner, is_proposer, new_trials, started
from lpmdp.learners.task import Task
from lpmdp.model.build import Setting, model_from_outcomes
from lpmdp.model.labels import Labels
from lpmdp.model.mdp import MDP, Sense, with_law
from lpmdp.model.outcomes import ENDS, CostLaw
from lpmdp.model.policy import Policy, as_policy

# A prime, so that no fixed batch size divides it.
_SHORT = 211
_LONG = 30_011
_ROUNDS = 20
_TRIALS = 150

# State, action, next state, probability and cost. Cheap "coast" leads to the costly state "worn".
_OUTCOMES = [
    (0, 0, 0, 0.2, 0.0),
    (0, 0, 2, 0.8, 0.0),
    (0, 1, 0, 0.7, 1.0),
    (0, 1, 1, 0.3, 1.0),
    (1, 0, 2, 1.0, 1.0),
    (1, 1, 0, 0.9, 1.5),
    (1, 1, ENDS, 0.1, 1.5),
    (2, 1, 1, 0.5, 6.0),
    (2, 1, 2, 0.5, 6.0),
    (2, 2, 0, 1.0, 5.0),
]


def check_learner(learner: str | Learner) -> None:
    """Check that a learner keeps the contract of `Learner`, on a small model with noisy costs.

    The learner must stay within its budget, however small, and give a policy at every checkpoint.
    Runs with the same seed must take the same samples and give the same policies, even with another
    run between them, and runs of one learner object must not affect each other. With 30,000 samples
    it must beat the uniform policy, whether the values are costs or rewards.

    A run that proposes must also serve a `Study`. It is given no budget, and its values come a
    round late and shuffled, with some missing and some that it never asked for. If it has
    `memory()`, a new run that starts from that must do as the old one would.

    Parameters
    ----------
    learner : str or Learner

    Returns
    -------
    None

    Raises
    ------
    ModelError
        At the first check that fails. The message says which, and how to mend it.

    Examples
    --------
    >>> lpmdp.check_learner(lpmdp.QLearning())
    """
    learner = as_learner(learner)
    # Tiny budgets rightly give warnings, which tell nothing about the learner.
    with collected_warnings():
        _check_repeatable(learner)
        _check_own_generators(learner)
        _attempt(learner, _model("cost"), samples=1, seed=0)
        _check_learns(learner, "cost")
        _check_learns(learner, "reward")
        if is_proposer(started(learner, make_task(_model("cost"), _SHORT, _seeded(0)))):
            _check_in_a_study(learner)


def _seeded(seed: int) -> np.random.Generator:
    return np.random.default_rng(seed)


def _model(sense: Sense, scale: float = 1.0) -> MDP:
    states = Labels("state", ("new", "used", "worn"))
    actions = Labels("action", ("coast", "service", "replace"))
    state, action, next_state, probability, costs = map(np.array, zip(*_OUTCOMES, strict=True))
    values = scale * (costs if sense == "cost" else -costs)
    setting = Setting(states, actions, 0.8, sense, None, ())
    mdp = model_from_outcomes(setting, state, action, next_state, probability, values)
    return with_law(mdp, CostLaw(noise_sd=0.5))


@contextmanager
def _blamed_on(learner: Learner, circumstances: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise ModelError(
            f"{type(learner).__name__} failed {circumstances}. {type(error).__name__}: {error}"
        ) from error


def _attempt(learner: Learner, mdp: MDP, samples: int, seed: int) -> Learned:
    with _blamed_on(learner, f"on a model of {mdp.sense}s with a budget of {samples:,}"):
        return learn(mdp, learner, samples=samples, rng=seed, progress=False)


def _trace(learned: Learned) -> list[bytes]:
    """All that a run did, in a form that can be compared."""
    assert learned.observations is not None
    arrays = [learned.observations.count, learned.observations.mean]
    arrays += [point.policy.probabilities for point in learned.history]
    return [array.tobytes() for array in arrays]


def _check_repeatable(learner: Learner) -> None:
    name = type(learner).__name__
    try:
        copies = [deepcopy(learner), deepcopy(learner)]
    except Exception as error:
        raise ModelError(
            f"{name} cannot be copied, so compare cannot send it to its workers ({error}). "
            f"Keep only options in the learner, and open what a run needs in start()."
        ) from error
    mdp = _model("cost")
    first = _trace(_attempt(copies[0], mdp, _SHORT, seed=1))
    if _trace(_attempt(copies[1], mdp, _SHORT, seed=1)) != first:
        raise ModelError(
            f"Two fresh copies of {name} differ with the same seed. Draw every random number from "
            f"task.rng, and keep no state in the class or the module."
        )
    # Anything remembered from a model with the opposite costs, and far larger, must show.
    _attempt(copies[0], _model("cost", scale=-1000), _SHORT, seed=2)
    if _trace(_attempt(copies[0], mdp, _SHORT, seed=1)) != first:
        raise ModelError(
            f"{name} keeps state between runs: a run differs when others came before it. Let "
            f"start() return a fresh run that holds all the state, and use only task.rng."
        )


def _check_own_generators(learner: Learner) -> None:
    """A generator with a fixed seed is repeatable, but gives every repeat the same choices."""
    draws = []
    for seed in (1, 2):
        run = learner.start(make_task(_model("cost"), _SHORT, _seeded(seed)))
        held = [*getattr(run, "__dict__", {}).values()]
        draws.append({part.random() for part in held if isinstance(part, GENERATORS)})
    if draws[0] & draws[1]:
        raise ModelError(
            f"{type(learner).__name__} has a random generator that is the same whatever the seed. "
            f"Draw every random number from task.rng."
        )


def _is_no_better_than_chance(mdp: MDP, policy: Policy) -> bool:
    return regret(mdp, policy) >= regret(mdp, Policy(mdp, occupancy=np.ones(len(mdp.pairs))))


def _check_learns(learner: Learner, sense: Sense) -> None:
    mdp = _model(sense)
    if _is_no_better_than_chance(mdp, _attempt(learner, mdp, _LONG, seed=0).policy):
        goal = "minimised" if sense == "cost" else "maximised"
        raise ModelError(
            f"After {_LONG:,} samples of {sense}s, {type(learner).__name__} does no better than "
            f"choosing at random. When task.sense is {sense!r}, the values must be {goal}."
        )


def _check_in_a_study(learner: Learner) -> None:
    name = type(learner).__name__
    mdp = _model("cost")
    n_pairs = mdp.space.n_pairs
    task = make_task(mdp, None, _seeded(0))
    chance = _seeded(1)
    circumstances = "with no budget, and values that came late, shuffled, in part or unasked"
    with _blamed_on(learner, circumstances):
        run: Any = started(learner, task)
        waiting = new_trials(run, task, _TRIALS)
        for _ in range(_ROUNDS):
            task._ledger.pending = np.bincount(waiting, minlength=n_pairs)
            late, waiting = waiting, new_trials(run, task, _TRIALS)
            task._ledger.pending = np.bincount(waiting, minlength=n_pairs)
            came = np.append(chance.permutation(late)[5:], chance.integers(n_pairs, size=2))
            run.update(task.draw(came))
            policy = as_policy(mdp, run.policy())
    if _is_no_better_than_chance(mdp, policy):
        raise ModelError(
            f"{name} does no better than choosing at random {circumstances}. Match each value to "
            f"its pair by batch.pairs, not by what was proposed, and wait for no round to end."
        )

    with _blamed_on(learner, "to start from its memory()"):
        memory = deepcopy(run.memory()) if callable(getattr(run, "memory", None)) else None
        if memory is None:
            return
        later = Task(task._source, task.mdp, None, task.discount, _seeded(2), memory=memory)
        choices = [_choices(run, task), _choices(started(learner, later), later)]
    if choices[0] != choices[1]:
        raise ModelError(
            f"A run of {name} that starts from memory() goes on differently. Keep there all that "
            f"task.observations and task.taken do not tell, and read task.memory in start()."
        )


def _choices(run: Any, task: Task) -> list[list[int]]:
    task.rng.bit_generator.state = _seeded(3).bit_generator.state
    policy = as_policy(task.mdp, run.policy())
    return [policy.choice.tolist(), new_trials(run, task, _TRIALS).tolist()]
