"""The one loop that drives every learner."""

from time import perf_counter
from typing import Any, TypeVar

import numpy as np

from lpmdp._base.arrays import first
from lpmdp._base.display import progress_bar
from lpmdp._base.errors import ModelError, warn
from lpmdp.data.experience import Experience
from lpmdp.data.observations import mean_costs, unseen_pairs
from lpmdp.data.source import note_tallied
from lpmdp.exact.chain import Chain
from lpmdp.exact.optimise import NoOptimum, exact_optimum
from lpmdp.inference.certificate import Certificate
from lpmdp.inference.estimates import Estimates, estimates_of
from lpmdp.learners.history import Checkpoint, History, Learned, with_arrays
from lpmdp.learners.protocol import Learner, Run, is_proposer, proposal, require_heeded, started
from lpmdp.learners.task import Task
from lpmdp.model.constraint import as_limits
from lpmdp.model.graph import hops_to
from lpmdp.model.mdp import MDP
from lpmdp.model.policy import Policy, as_policy
from lpmdp.projection.loops import warn_if_a_loop_gains

_Extra = TypeVar("_Extra")

_LARGEST_KEPT_ITERATE = 50_000
_MOST_IDLE_STEPS = 10_000
_FEWEST_TO_JUDGE_NOISE = 30


def drive(
    learner: Learner, task: Task, mdp: MDP | None, checkpoints: int, progress: bool | None
) -> Learned:
    """Run a learner to the end of its task. `mdp` is the model with any costs that it has."""
    try:
        with progress_bar(task.samples, "samples", progress) as bar:
            run, points = _run(learner, task, checkpoints, bar)
        task._ledger.check_scale()
        return result_of(run, task, mdp, points)
    except BaseException as error:
        _hand_over(error, task)
        raise


def result_of(run: Run, task: Task, mdp: MDP | None, checkpoints: list[Checkpoint]) -> Learned:
    """What a run has learned. The last of the checkpoints is of this moment."""
    policy = checkpoints[-1].policy
    observations = task._ledger.observations
    belief = None
    unseen = 0
    if observations is not None:
        policy = ending_policy(task, policy)
        _warn_if_a_loop_gains(task)
        belief = _extra(run, "estimates", Estimates) or estimates_of(observations)
        unseen = 0 if belief.pooled_by else _count_unseen(task)
    limits = with_arrays(mdp, task._constraints)
    return Learned(
        policy=policy,
        samples=task._ledger.used,
        history=History(mdp=mdp, checkpoints=tuple(checkpoints), constraints=limits),
        observations=observations,
        experience=_steps_taken(task),
        iterate=_extra(run, "iterate", np.ndarray),
        stochastic_policy=_extra(run, "stochastic_policy", Policy),
        certificate=_extra(run, "certificate", Certificate),
        q_values=_extra(run, "q_values", np.ndarray),
        belief=belief,
        guessed=unseen,
    )


def _run(learner: Learner, task: Task, most: int, bar: Any) -> tuple[Run, list[Checkpoint]]:
    ledger = task._ledger
    due = np.geomspace(task.samples, task.samples / 10_000, most)[::-1].tolist()
    checkpoints: list[Checkpoint] = []
    steps = 0
    idle_steps = 0
    done = False
    began = perf_counter()
    run = started(learner, task)
    while not done:
        before = ledger.used
        done = not task.remaining or advance(run, task) or not task.remaining
        steps += 1
        bar.update(ledger.used - before)
        idle_steps = idle_steps + 1 if ledger.used == before else 0
        if idle_steps > _MOST_IDLE_STEPS:
            raise ModelError(
                "The learner takes no samples; return True from its step() or update() to stop."
            )
        if not done and ledger.used < due[0]:
            continue
        due = [samples for samples in due if samples > ledger.used]
        paused = perf_counter()
        try:
            checkpoints.append(checkpoint_of(run, task, steps, perf_counter() - began))
        except NoOptimum:
            if done:  # earlier, rough estimates may well make a loop look as if it paid
                raise
        require_heeded(learner, run, task)
        began += perf_counter() - paused
    return run, checkpoints


def advance(run: Any, task: Task) -> bool:
    """Let a run learn from some more samples. True if it asks to stop."""
    if is_proposer(run):
        return bool(run.update(task.draw(proposal(run, task, task.remaining))))
    return bool(run.step())


def checkpoint_of(run: Run, task: Task, steps: int, seconds: float) -> Checkpoint:
    """The run at this moment, after it has worked for `seconds`."""
    began = perf_counter()
    source: Any = task._source
    given = run.policy()
    # With no model, only the environment's reading knows its observations and masks.
    policy = as_policy(task.mdp, given) if task.has_model else source.reading.policy(given)
    is_small = task.space.n_pairs <= _LARGEST_KEPT_ITERATE
    return Checkpoint(
        samples=task._ledger.used,
        steps=steps,
        seconds=seconds + perf_counter() - began,
        policy=policy,
        iterate=_extra(run, "iterate", np.ndarray) if is_small else None,
        details=dict(run.details()) if hasattr(run, "details") else {},
    )


def _extra(run: Run, name: str, kind: type[_Extra]) -> _Extra | None:
    """One of a run's optional attributes. An array is copied, as the run may go on changing it."""
    extra = getattr(run, name, None)
    if isinstance(extra, np.ndarray):
        extra = extra.copy()
    return extra if isinstance(extra, kind) else None


def _steps_taken(task: Task) -> Experience | None:
    ledger = task._ledger
    experience = task.experience if ledger.keeps_steps else None
    if experience and ledger.observations is not None:
        note_tallied(experience, ledger.observations)
    return experience or None


def _hand_over(error: BaseException, task: Task) -> None:
    """Leave all that was sampled on the exception."""
    observations = task._ledger.observations
    kept = {"experience": _steps_taken(task), "observations": observations}
    for name, samples in kept.items():
        if samples is not None:
            vars(error)[name] = samples
            if task._ledger.used:
                error.add_note(
                    f"{samples} is kept as this exception's .{name}, which in a notebook is "
                    f"sys.last_value.{name}. Pass it as {name}= to go on."
                )


def _count_unseen(task: Task) -> int:
    unseen = unseen_pairs(task.observations)
    if len(unseen):
        names = task.space.name_pairs(unseen, 3)
        total = len(task.mdp.dynamics.live_pairs)
        mend = "The environment may never reach them." if task.is_live else "Take more samples."
        warn(
            f"{len(unseen):,} of {total:,} pairs were never sampled ({names}), "
            f"so the policy rests on a guess there. {mend}"
        )
    return len(unseen)


def _warn_if_a_loop_gains(task: Task) -> None:
    seen = task.observations
    if task.discount == 1:
        errors = np.sqrt(seen.variance / np.maximum(seen.count, 1))
        is_known = seen.count >= _FEWEST_TO_JUDGE_NOISE
        if limits := as_limits(task.mdp, task._constraints):  # a limit may bound a loop
            is_known &= limits.rows.max(axis=0) <= 0
        warn_if_a_loop_gains(task.mdp, seen.tally.mean, np.where(is_known, errors, np.inf))


def ending_policy(task: Task, policy: Policy) -> Policy:
    """The policy, unless it never ends. At discount 1 a loop can look as good as progress.

    In the states that lead to such a loop, the best policy for the sample means takes over.
    """
    mdp = task.mdp
    if mdp.discount < 1:
        return policy
    dynamics = mdp.dynamics
    chain = Chain(dynamics, policy.probabilities)
    looping = chain.classes >= 0
    reached = chain.reached(mdp.start)
    if not (looping & reached).any():
        return policy
    best = exact_optimum(mdp, mean_costs(task.observations, unseen=0.0))
    # A closed set of states in which everything is free counts as an ending.
    looping &= (Chain.of(dynamics, best.choice).classes < 0) | np.isinf(best.values)
    trapped = first(looping & reached)
    if trapped is None:
        return policy
    fault = f"The learner's policy never ends once it is in state {mdp.states[trapped]!r}."
    if task._constraints or np.isinf(best.values[mdp.start > 0]).any():
        raise ModelError(f"{fault} Use a discount below 1, such as 0.99.")
    warn(f"{fault} On the way there, the result takes the best actions for the sample means.")
    doomed = dynamics.spread(np.isfinite(hops_to(chain.matrix, looping)))
    shares = np.where(doomed, dynamics.indicator(best.choice), policy.probabilities)
    return Policy(mdp, probabilities=shares)
