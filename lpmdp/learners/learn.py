"""`learn`, the names of the built-in learners, and the task that its arguments describe."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from lpmdp._base.arrays import Floats, Rng
from lpmdp._base.errors import ModelError, Option, as_count, as_generator, as_number, check_choice
from lpmdp._base.parallel import check_jobs
from lpmdp.data.experience import Experience, check_experience, steps_in
from lpmdp.data.observations import Observations, check_observations
from lpmdp.data.samplers import Sampler
from lpmdp.data.simulator import RESTART_CHANCE, Simulator
from lpmdp.data.source import Ledger, Source, tally_steps
from lpmdp.gym.live import Discovery, LiveEnvironment, ModelReading
from lpmdp.gym.spaces import check_environment, is_environment
from lpmdp.inference.features import Features, as_features
from lpmdp.learners.actor_critic import ActorCritic
from lpmdp.learners.adaptive import Adaptive
from lpmdp.learners.driver import drive
from lpmdp.learners.focused import FocusedPSGD
from lpmdp.learners.history import Learned
from lpmdp.learners.markov_psgd import MarkovPSGD
from lpmdp.learners.model_based import ModelBased
from lpmdp.learners.plug_in import PlugIn
from lpmdp.learners.primal_dual import PrimalDual
from lpmdp.learners.protocol import Learner
from lpmdp.learners.psgd import PSGD
from lpmdp.learners.q_learning import QLearning
from lpmdp.learners.sarsa import Sarsa
from lpmdp.learners.task import MOST_SAMPLES, Task
from lpmdp.learners.two_timescale import TwoTimescalePSGD
from lpmdp.model.constraint import Constraint, as_constraints
from lpmdp.model.dynamics import Dynamics
from lpmdp.model.mdp import MDP, check_model

DEFAULT_DISCOUNT = 0.99
# Simulated steps can be had again, so a longer run keeps none, and its memory does not grow.
MOST_KEPT_STEPS = 1_000_000
_MOST_CHECKPOINTS = 1_000_000
_LEAST_SHARED_BATCH = 32

LEARNERS: dict[str, Callable[[], Learner]] = {
    "focused-psgd": FocusedPSGD,
    "psgd": PSGD,
    "plug-in": PlugIn,
    "adaptive": Adaptive,
    "markov-psgd": MarkovPSGD,
    "two-timescale": TwoTimescalePSGD,
    "actor-critic": ActorCritic,
    "q-learning": QLearning,
    "sarsa": Sarsa,
    "primal-dual": PrimalDual,
    "model-based": ModelBased,
}


def learn(
    mdp: Any,
    learner: str | Learner | None = None,
    *,
    samples: int,
    discount: float | None = None,
    sampler: Sampler | None = None,
    env: Any = None,
    observations: Observations | None = None,
    experience: Experience | None = None,
    features: Features = None,
    constraints: Iterable[Constraint] = (),
    checkpoints: int = 50,
    rng: Rng = None,
    n_jobs: int | None = None,
    progress: bool | None = None,
) -> Learned:
    """Learn a policy from sampled costs or rewards. No learner sees the model's true means.

    If the run fails or you press Ctrl-C, nothing is lost: the exception has the samples of a model
    as its attribute `observations`, and any steps taken as `experience`.

    Parameters
    ----------
    mdp : MDP or gymnasium.Env
        A model, or with no model an environment whose observations and actions are discrete.
    learner : str or Learner
        "focused-psgd" (the default), "psgd", "plug-in" or "adaptive", which draw any pair of a
        model at will; "markov-psgd" or "two-timescale", which follow one trajectory of a model;
        "model-based" (the default with an environment), "primal-dual", "actor-critic",
        "q-learning" or "sarsa", which need no model; an options object such as `PSGD(step=...)`;
        or a `Learner` of your own.
    samples : int
        The budget, up to 10¹⁵.
    discount : float
        For an environment with no model; 0.99 by default. A model has its own.
    sampler : function
        `sampler(states, actions, rng)` takes equal-length arrays of labels and returns one value
        for each. By default the model samples its own.
    env : gymnasium.Env
        A live environment that the model describes, with its own rewards, resets and time limit.
    observations : Observations
        Earlier samples of a model's costs to build on. Each new sample is added to it.
    experience : Experience
        Earlier steps to build on, such as `learned.experience`. They cost none of the budget.
    features : mapping or list of str
        Known quantities that may foretell a pair's cost: {"name": a number for each pair}, or the
        names of some of `mdp.measures`. For "focused-psgd" and `PlugIn(shrinkage=True)`.
    constraints : list of Constraint
        Limits on expected usage from `mdp.start`, as in `solve`. The policy is then randomised.
        For "focused-psgd", "psgd", "two-timescale" and "plug-in".
    checkpoints : int
        The most entries in the history.
    rng : seed or numpy.random.Generator
    n_jobs : int
        Run the sampler on this many of joblib's workers, or on all with -1. One seed gives one
        result for any number from 1 up. By default it is called here, once for each batch.
    progress : bool
        By default a bar shows in a terminal or a notebook, once the work is slow.

    Returns
    -------
    Learned

    Raises
    ------
    ModelError
        If the learner needs what the arguments do not give, a sample is no finite number, or the
        environment does what the model calls impossible.

    Examples
    --------
    >>> ring = lpmdp.envs.ring()
    >>> learned = lpmdp.learn(ring, samples=20_000, rng=0)
    >>> lpmdp.regret(ring, learned.policy)
    0.0
    """
    has_model = not is_environment(mdp)
    if learner is None:
        learner = default_learner(can_draw=has_model and env is None)
    chosen = as_learner(learner)
    most = min(as_count("checkpoints", checkpoints), _MOST_CHECKPOINTS)
    if as_count("samples", samples) > MOST_SAMPLES:
        raise ModelError(
            f"samples is {samples:.3g}; the limit is {MOST_SAMPLES:.0e}. For samples without end, "
            f"use a Study."
        )
    check_jobs(n_jobs)
    task = make_task(
        mdp,
        int(samples),
        as_generator(rng),
        discount=discount,
        sampler=sampler,
        env=env,
        observations=observations,
        experience=experience,
        features=features,
        constraints=as_constraints(constraints),
        n_jobs=n_jobs,
    )
    return drive(chosen, task, mdp if has_model else None, most, progress)


def default_learner(can_draw: bool) -> str:
    return "focused-psgd" if can_draw else "model-based"


def as_learner(learner: str | Learner) -> Learner:
    if isinstance(learner, str):
        check_choice("learner", learner, tuple(LEARNERS))
        return LEARNERS[learner]()
    if isinstance(learner, type):
        name = learner.__name__
        raise ModelError(f"learner is the class {name}; give an object of it, such as {name}().")
    if not hasattr(learner, "start"):
        raise ModelError(
            f"learner is {learner!r}; give a name such as 'psgd', or an object with a start(task) "
            f"method, such as PSGD()."
        )
    return learner


def make_task(
    problem: Any,
    samples: int | None,
    rng: np.random.Generator,
    *,
    discount: float | None = None,
    sampler: Sampler | None = None,
    env: Any = None,
    observations: Observations | None = None,
    experience: Experience | None = None,
    features: Features = None,
    constraints: tuple[Constraint, ...] = (),
    n_jobs: int | None = None,
) -> Task:
    """The task of learning `problem`, a model or an environment, with a budget or none."""
    if experience is not None:
        check_experience(experience)
    if n_jobs not in (None, 1) and (env is not None or is_environment(problem)):
        raise ModelError(
            "A live environment takes its steps one by one, so workers cannot share them. Drop ",
            Option("n_jobs"),
            ".",
        )
    if is_environment(problem):
        needs_model = {"sampler": sampler, "env": env, "observations": observations}
        _refuse_without_model(
            needs_model | {"features": features, "constraints": constraints or None}
        )
        discount = DEFAULT_DISCOUNT if discount is None else discount
        discount = as_number("discount", discount, 0, 1, "[]")
        return Task(_unknown_world(problem, experience, rng), None, samples, discount, rng)

    check_learnable(problem)
    if discount is not None and discount != problem.discount:
        raise ModelError(
            f"This model's own discount is {problem.discount}. Drop ",
            Option("discount"),
            f", or give it mdp.replace(discount={discount!r}).",
        )
    blind = problem.without_costs()
    dynamics = blind.dynamics
    is_short = samples is not None and samples <= MOST_KEPT_STEPS
    keeps_steps = env is not None or experience is not None or is_short
    known = as_features(problem, features)
    ledger = _ledger(blind, observations, experience, keeps_steps)
    live_states = np.where(dynamics.terminal, 0.0, 1.0)
    source = source_of(
        problem, dynamics, ledger, rng, sampler, env, live_states, RESTART_CHANCE, n_jobs
    )
    least_batch = 1
    if sampler is not None and n_jobs is not None:  # workers would stand idle on a tiny batch
        least_batch = int(np.clip((samples or 0) // 10, 1, _LEAST_SHARED_BATCH))
    return Task(
        source,
        blind,
        samples,
        problem.discount,
        rng,
        constraints=constraints,
        features=known,
        least_batch=least_batch,
    )


def source_of(
    mdp: MDP,
    dynamics: Dynamics,
    ledger: Ledger,
    rng: np.random.Generator,
    sampler: Sampler | None,
    env: Any,
    restarts: Floats,
    restart_chance: float,
    n_jobs: int | None = None,
) -> Source:
    """The environment if there is one, and else the model. `dynamics` says what is terminal."""
    if env is None:
        return Simulator(
            mdp,
            rng,
            sampler=sampler,
            n_jobs=n_jobs,
            ledger=ledger,
            dynamics=dynamics,
            restarts=restarts,
            restart_chance=restart_chance,
        )
    if sampler is not None:
        raise ModelError(
            "A live environment gives its own rewards; pass env= or sampler=, not both."
        )
    check_environment(env)
    return LiveEnvironment(env, ModelReading(mdp, dynamics, env), rng, ledger)


def check_learnable(problem: Any) -> None:
    if isinstance(problem, str):
        raise ModelError(
            f"Expected a model or an environment, not the text {problem!r}. For an environment's "
            f"id, give gymnasium.make({problem!r}), or from_gymnasium({problem!r}) for its model."
        )
    check_model(problem)
    if problem.without_costs().dynamics.terminal.all():
        raise ModelError("Every state of this model is terminal, so there is nothing to learn.")


def _refuse_without_model(options: dict[str, object]) -> None:
    for name, given in options.items():
        if given is not None:
            raise ModelError(
                Option(name),
                " needs a model, and the first argument is an environment. Drop it, or give a "
                "model first. To go on from an earlier run, pass experience=learned.experience.",
            )


def _ledger(
    mdp: MDP, observations: Observations | None, experience: Experience | None, keeps_steps: bool
) -> Ledger:
    tally = Observations(mdp) if observations is None else observations
    check_observations(mdp, tally)
    ledger = Ledger(mdp.sense, tally, keeps_steps)
    if experience is not None:
        with _fitting("model"):
            earlier = steps_in(mdp.space, mdp.sense, experience)
        ledger.log(earlier)
        tally_steps(tally, experience, earlier)
    return ledger


def _unknown_world(env: Any, experience: Experience | None, rng: np.random.Generator) -> Source:
    check_environment(env)
    discovery = Discovery(env)
    ledger = Ledger("reward", None, keeps_steps=True)
    source = LiveEnvironment(env, discovery, rng, ledger)
    if experience is not None:
        with _fitting("environment"):
            discovery.adopt(experience)
            ledger.log(steps_in(discovery.space, "reward", experience))
    return source


@contextmanager
def _fitting(home: str) -> Iterator[None]:
    try:
        yield
    except ModelError as error:
        raise ModelError(
            f"The experience does not fit this {home}; give steps that were taken in it. ", error
        ) from None
