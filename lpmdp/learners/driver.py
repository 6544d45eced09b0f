"""The one loop that drives every learner."""

from collections.abc import Mapping
from time import perf_counter
from typing import Any, TypeVar

import numpy as np

from lpmdp._base.arrays import first
from lpmdp._base.display import progress_bar
from lpmdp._base.errors import ModelError, warn
from lpmdp.data.experience import Experience
from lpmdp.data.observations import unseen_pairs
from lpmdp.exact.chain import Chain
from lpmdp.exact.optimise import NoOptimum
from lpmdp.inference.certificate import Certificate
from lpmdp.learners.history import Checkpoint, History, Learned, with_arrays
from lpmdp.learners.protocol import Learner, Run, is_proposer, no_constraints, proposal, started
from lpmdp.learners.task import Task
from lpmdp.model.mdp import MDP
from lpmdp.model.policy import Policy, as_policy, policy_of
from lpmdp.model.space import NO_ACTION

_Extra = TypeVar("_Extra")

_LARGEST_KEPT_ITERATE = 50_000
_MOST_IDLE_STEPS = 10_000


def drive(
    learner: Learner, task: Task, mdp: MDP | None, checkpoints: int, progress: bool | None
) -> Learned:
    """Run a learner to the end of its task. `mdp` is the model with any costs that it has."""
    ledger = task._ledger
    try:
        with progress_bar(task.samples, "samples", progress) as bar:
            run, points = _run(learner, task, checkpoints, bar)
        ledger.check_scale()
    except BaseException as error:
        _hand_over(error, _steps_taken(task))
        raise
    policy = points[-1].policy
    if mdp is not None:
        _warn_of_unseen_pairs(task)
        _warn_if_endless(mdp, policy)
    limits = with_arrays(mdp, task._constraints)
    return Learned(
        policy=policy,
        samples=ledger.used,
        history=History(mdp=mdp, checkpoints=tuple(points), constraints=limits),
        observations=ledger.observations,
        experience=_steps_taken(task),
        iterate=_extra(run, "iterate", np.ndarray),
        stochastic_policy=_extra(run, "stochastic_policy", Policy),
        certificate=_extra(run, "certificate", Certificate),
        q_values=_extra(run, "q_values", np.ndarray),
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
            checkpoints.append(_checkpoint(run, task, steps, began))
        except NoOptimum:
            if done:  # earlier, rough estimates may well make a loop look as if it paid
                raise
        began += perf_counter() - paused
        if task._constraints and not task._has_shown_constraints:
            raise no_constraints(learner)
    return run, checkpoints


def advance(run: Any, task: Task) -> bool:
    """Let a run learn from some more samples. True if it asks to stop."""
    if is_proposer(run):
        return bool(run.update(task.draw(proposal(run, task, task.remaining))))
    return bool(run.step())


def _checkpoint(run: Run, task: Task, steps: int, began: float) -> Checkpoint:
    given = run.policy()
    policy = as_policy(task.mdp, given) if task.has_model else _with_no_model(task, given)
    is_small = task.space.n_pairs <= _LARGEST_KEPT_ITERATE
    return Checkpoint(
        samples=task._ledger.used,
        steps=steps,
        seconds=perf_counter() - began,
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


def _with_no_model(task: Task, given: Any) -> Policy:
    """The policy over the states met so far. In any other, it takes its commonest action."""
    space = task.space
    if isinstance(given, Mapping):
        # A learner has no action for a state that it has only arrived in.
        firsts = space.action_labels.take(space.pair_actions[space.first_pair[:-1]]).tolist()
        given = dict(zip(task.space.states, firsts, strict=True)) | dict(given)
    policy = as_policy(task.space, given)
    actions = space.pair_actions[policy.choice]
    commonest = np.bincount(actions[actions != NO_ACTION], minlength=1).argmax()
    return policy_of(task, policy.choice, policy.mixed, int(commonest))


def _steps_taken(task: Task) -> Experience | None:
    if not task._ledger.keeps_steps:
        return None
    experience = task.experience
    return experience if len(experience) else None


def _hand_over(error: BaseException, experience: Experience | None) -> None:
    if experience is not None:
        vars(error)["experience"] = experience
        error.add_note(
            f"The {len(experience):,} steps taken are kept in this exception's .experience, which "
            f"in a notebook is sys.last_value.experience. Pass it as experience= to go on."
        )


def _warn_of_unseen_pairs(task: Task) -> None:
    unseen = unseen_pairs(task.observations)
    if len(unseen):
        names = task.space.name_pairs(unseen, 3)
        total = len(task.mdp.dynamics.live_pairs)
        mend = "The environment may never reach them." if task.is_live else "Raise samples."
        warn(
            f"{len(unseen):,} of {total:,} pairs were never sampled ({names}), "
            f"so the policy rests on a guess there. {mend}"
        )


def _warn_if_endless(mdp: MDP, policy: Policy) -> None:
    if mdp.discount < 1:
        return
    chain = Chain(mdp.dynamics, policy.probabilities)
    trapped = first((chain.classes >= 0) & chain.reached(mdp.start))
    if trapped is not None:
        warn(
            f"The learned policy never ends once it is in state {mdp.states[trapped]!r}. At "
            f"discount 1 a loop can look as good as progress; use a discount such as 0.99."
        )
