"""Where a study's events have brought it: its trials, and the learner's run.

This is a function of the setup and the events alone, so every process that shares them agrees.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from time import perf_counter
from typing import Any, NoReturn

import numpy as np

from lpmdp._base.arrays import Floats, Ints, with_room
from lpmdp._base.errors import ModelError, collected_warnings
from lpmdp._base.parallel import spawned
from lpmdp.data.experience import Batch
from lpmdp.data.observations import Observations, Tally, observations_from
from lpmdp.data.simulator import Simulator
from lpmdp.data.source import Ledger
from lpmdp.exact.optimise import NoOptimum
from lpmdp.learners.driver import checkpoint_of, result_of
from lpmdp.learners.history import Checkpoint, Learned
from lpmdp.learners.protocol import is_proposer, new_trials, require_heeded, started
from lpmdp.learners.task import Task
from lpmdp.model.mdp import signed
from lpmdp.model.policy import policy_of
from lpmdp.study.journal import UNASKED, Event
from lpmdp.study.setup import Setup

STATUSES = ("pending", "told", "cancelled")
PENDING, TOLD, CANCELLED = range(3)

_CHECKPOINT_GROWTH = 1.5


def copied(observations: Observations) -> Observations:
    return observations_from(observations.mdp, observations.tally, observations.dated)


class Trials:
    """Each trial's pair, status and cost, by its number. The arrays have room beyond `count`."""

    def __init__(self, n_pairs: int):
        self.count = 0
        self.pairs: Ints = np.zeros(0, dtype=np.int64)
        self.status: Ints = np.zeros(0, dtype=np.int8)
        self.costs: Floats = np.zeros(0)
        self.pending = np.zeros(n_pairs, dtype=np.int64)  # by pair

    def note(self, event: Event) -> None:
        if event.kind == "ask":
            self._add(event.pairs)
            np.add.at(self.pending, event.pairs, 1)
        else:
            numbers = event.trials[event.trials != UNASKED]
            np.subtract.at(self.pending, self.pairs[numbers[self.status[numbers] == PENDING]], 1)
            self._settle(event)

    def note_all(self, events: Sequence[Event]) -> None:
        """As `note` for each of a study's first events, but faster."""
        self._add(np.concatenate([self.pairs, *(e.pairs for e in events if e.kind == "ask")]))
        for event in events:
            if event.kind != "ask":
                self._settle(event)
        np.add.at(self.pending, self.pairs[self.waiting()], 1)

    def waiting(self) -> Ints:
        return np.flatnonzero(self.status[: self.count] == PENDING)

    def _add(self, pairs: Ints) -> None:
        begin = self.count
        self.count += len(pairs)
        self.pairs = with_room(self.pairs, self.count)
        self.status = with_room(self.status, self.count)
        self.costs = with_room(self.costs, self.count)
        self.pairs[begin : self.count] = pairs
        self.costs[begin : self.count] = np.nan

    def _settle(self, event: Event) -> None:
        asked = event.trials != UNASKED
        numbers = event.trials[asked]
        self.status[numbers] = TOLD if event.kind == "tell" else CANCELLED
        if event.kind == "tell":
            self.costs[numbers] = event.costs[asked]


class _Waiting(Simulator):
    """The source of a study's task, from which a learner can take nothing by itself."""

    def refuse(self, *_: Any, **__: Any) -> NoReturn:
        raise ModelError(
            "This learner takes its own steps, and needs each value before it can go on, while a "
            "study's values come later. Use 'focused-psgd', 'psgd', 'plug-in' or 'adaptive', or a "
            "learner whose run has propose(n) and update(batch)."
        )

    draw = walk = reset = step = refuse


class Course:
    """A run that follows a study's events. It begins with none, or `past` ones and their snapshot.

    Its generator is seeded afresh for each event, so a run that is taken through the same events
    again makes the same choices.
    """

    def __init__(
        self, setup: Setup, past: Sequence[Event] = (), snapshot: dict[str, Any] | None = None
    ):
        mdp = setup.mdp.without_costs()
        self._setup = setup
        self.events = len(past)
        self.trials = Trials(mdp.space.n_pairs)
        tally = setup.observations.tally if snapshot is None else Tally._make(snapshot["tally"])
        self.observations = observations_from(mdp, tally, setup.observations.dated)
        self._ledger = Ledger(mdp.sense, self.observations, keeps_steps=False)
        self._ledger.pending = self.trials.pending
        self._tells = 0
        self._seconds = 0.0
        self._is_done = False
        self._checkpoints: list[Checkpoint] = []
        if snapshot is not None:
            self._recall(past, snapshot)

        rng = spawned(setup.entropy, 0)
        self._source = _Waiting(mdp, rng, ledger=self._ledger)
        self.task = Task(
            self._source,
            mdp,
            None,
            mdp.discount,
            rng,
            constraints=setup.constraints,
            features=setup.features,
            memory=None if snapshot is None else snapshot["memory"],
        )
        run = started(setup.learner, self.task)
        if not is_proposer(run):
            self._source.refuse()
        self.run = run
        require_heeded(setup.learner, run, self.task)

    def follow(self, events: Sequence[Event]) -> None:
        """Go through those of these events that are new. Their warnings were given at the time."""
        with collected_warnings():
            for event in events[self.events :]:
                if event.kind == "ask":
                    self.propose(len(event.pairs))
                self.apply(event)

    def propose(self, n: int) -> Ints:
        """The pairs of up to `n` new trials."""
        began = self._begin()
        pairs = new_trials(self.run, self.task, 0 if self._is_done else n)
        self._seconds += perf_counter() - began
        return pairs

    def apply(self, event: Event) -> None:
        self.trials.note(event)
        if event.kind == "tell":
            began = self._begin()
            pairs = event.pairs.copy()
            self._ledger.add_draws(pairs, event.costs)
            values = signed(self.task, event.costs.copy())
            batch = Batch(pairs, values, lambda: self._source.arrivals(pairs))
            self._is_done = bool(self.run.update(batch))
            self._tells += 1
            self._seconds += perf_counter() - began
            last = self._checkpoints[-1].samples if self._checkpoints else 0
            if self._ledger.used >= _CHECKPOINT_GROWTH * last:
                with suppress(NoOptimum):  # rough estimates may make a loop look as if it paid
                    self._checkpoints.append(replace(self.now(), iterate=None))
        self.events += 1

    def _begin(self) -> float:
        fresh = spawned(self._setup.entropy, self.events + 1)
        self.task.rng.bit_generator.state = fresh.bit_generator.state
        return perf_counter()

    def now(self) -> Checkpoint:
        self._begin()
        return checkpoint_of(self.run, self.task, self._tells, self._seconds)

    def result(self) -> Learned:
        now = self.now()
        earlier = [point for point in self._checkpoints if point.samples < now.samples]
        learned = result_of(self.run, self.task, self._setup.mdp, [*earlier, now])
        return replace(learned, observations=copied(self.observations))

    def snapshot(self) -> dict[str, Any] | None:
        """What a later run needs to go on from here, if this one can say what it remembers."""
        remember = getattr(self.run, "memory", None)
        memory = remember() if callable(remember) else None
        if memory is None:
            return None
        points = self._checkpoints
        return {
            "memory": memory,
            "tally": list(self.observations.tally),
            "seconds": self._seconds,
            "is_done": self._is_done,
            "figures": [(p.samples, p.steps, p.seconds, p.details) for p in points],
            "choices": np.array([point.policy.choice for point in points], dtype=np.int32),
            "mixed": [point.policy.mixed for point in points],
        }

    def _recall(self, past: Sequence[Event], snapshot: dict[str, Any]) -> None:
        self.trials.note_all(past)
        for event in past:
            self._ledger.used += len(event.costs)
            self._tells += event.kind == "tell"
        self._seconds = snapshot["seconds"]
        self._is_done = snapshot["is_done"]
        points = zip(snapshot["figures"], snapshot["choices"], snapshot["mixed"], strict=True)
        for (samples, steps, seconds, details), choice, mixed in points:
            policy = policy_of(self.observations.mdp, choice.astype(np.int64), mixed)
            self._checkpoints.append(
                Checkpoint(
                    samples=samples, steps=steps, seconds=seconds, policy=policy, details=details
                )
            )
