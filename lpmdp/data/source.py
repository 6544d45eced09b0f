"""The one interface to experience, simulated or live, and the account of what a run has seen."""

from array import array
from typing import Protocol, TypeAlias
from weakref import WeakKeyDictionary, WeakSet

import numpy as np

from lpmdp._base.arrays import Floats, Ints
from lpmdp._base.errors import ModelError, Option
from lpmdp._base.tolerances import EPSILON
from lpmdp.data.experience import Batch, Experience
from lpmdp.data.observations import LARGEST_VALUE, Observations, out_of_range, record, record_one
from lpmdp.model.mdp import Sense, signed
from lpmdp.model.space import Space

_ENOUGH_TO_JUDGE = 100  # samples; a few tiny values may come before ordinary ones

# A tally keeps no steps, so only this can tell that it holds an experience among other samples.
_tallied_in: WeakKeyDictionary[Experience, WeakSet[Observations]] = WeakKeyDictionary()


class Ledger:
    """A source writes each sample here as soon as it has it, so that a failure loses nothing."""

    def __init__(self, sense: Sense, observations: Observations | None, keeps_steps: bool):
        self.sense = sense
        self.observations = observations
        self.keeps_steps = keeps_steps
        self.used = 0
        self.pending: Ints | int = 0  # by pair, the trials that a study is waiting for
        self.has_drawn = False
        self.has_acted = False
        self._largest = 0.0
        self._pairs = array("q")
        self._values = array("d")
        self._next_states = array("q")
        self._terminated = array("b")
        self._truncated = array("b")

    def add_draws(self, pairs: Ints, costs: Floats) -> None:
        self.has_drawn = True
        self._add(pairs, costs)

    def add_walk(self, batch: Batch) -> None:
        self.has_acted = True
        if self.keeps_steps:
            self.log(batch)
        self._add(batch.pairs, signed(self, batch.values))

    def _add(self, pairs: Ints, costs: Floats) -> None:
        if self._largest < 1 / LARGEST_VALUE:
            self._largest = max(self._largest, np.abs(costs).max(initial=0.0))
        if self.observations is not None:
            record(self.observations, pairs, costs)
        self.used += len(pairs)
        if self.used >= _ENOUGH_TO_JUDGE:
            self.check_scale()

    def add_step(
        self, pair: int, value: float, next_state: int, terminated: bool, truncated: bool
    ) -> None:
        if self.keeps_steps:
            self._pairs.append(pair)
            self._values.append(value)
            self._next_states.append(next_state)
            self._terminated.append(terminated)
            self._truncated.append(truncated)
        if self.observations is not None:
            record_one(self.observations, pair, value if self.sense == "cost" else 0.0 - value)
        self.has_acted = True
        self.used += 1
        if abs(value) > self._largest:
            self._largest = abs(value)
            if self._largest > LARGEST_VALUE:
                raise out_of_range(self._largest)

    def check_scale(self) -> None:
        """Refuse values that are all so small that their squares would pass for 0."""
        if 0 < self._largest < 1 / LARGEST_VALUE:
            raise out_of_range(self._largest)

    def log(self, steps: Batch) -> None:
        """Keep steps, with no charge to the budget."""
        self._pairs.frombytes(np.asarray(steps.pairs, np.int64).tobytes())
        self._values.frombytes(steps.values.tobytes())
        self._next_states.frombytes(np.asarray(steps.next_states, np.int64).tobytes())
        self._terminated.frombytes(steps.terminated.tobytes())
        self._truncated.frombytes(steps.truncated.tobytes())

    def cut_episode(self) -> None:
        """Note that the next step does not follow from the last."""
        if self._truncated and not self._terminated[-1]:
            self._truncated[-1] = True

    def experience(self, space: Space) -> Experience:
        """The steps kept."""
        # The last column is written last, so a step that Ctrl-C cut in two is left out.
        steps = slice(len(self._truncated))
        return Experience(
            space=space,
            sense=self.sense,
            pairs=np.array(self._pairs[steps]),
            values=np.array(self._values[steps]),
            next_states=np.array(self._next_states[steps]),
            terminated=np.array(self._terminated[steps]).astype(bool),
            truncated=np.array(self._truncated[steps]).astype(bool),
        )


def note_tallied(experience: Experience, observations: Observations) -> None:
    _tallied_in.setdefault(experience, WeakSet()).add(observations)


def tally_steps(observations: Observations, experience: Experience, steps: Batch) -> None:
    """See that the observations hold each of an experience's `steps`, and only once."""
    if observations in _tallied_in.get(experience, ()):
        return
    mdp = observations.mdp
    costs = signed(mdp, steps.values)
    held = int(observations.count.sum())
    opening = Observations(mdp)
    record(opening, steps.pairs[:held], costs[:held])
    near = EPSILON * held * np.abs(costs).max(initial=0.0)
    is_opening = np.array_equal(opening.count, observations.count) and np.allclose(
        opening.mean, observations.mean, rtol=0, atol=near, equal_nan=True
    )
    if not is_opening:
        raise ModelError(
            "The observations may or may not hold the steps of this experience, so its samples "
            "could count twice or not at all. If they hold them, drop ",
            Option("experience"),
            f". If not, drop it after observations.add(steps.state, steps.action, "
            f"steps.{experience.sense}), where steps = experience.to_frame(). For a learner that "
            f"ignores the model's probabilities, drop ",
            Option("observations"),
            " instead.",
        )
    record(observations, steps.pairs[held:], costs[held:])
    note_tallied(experience, observations)


Step: TypeAlias = tuple[int, float, bool, bool]  # next state, value, terminated, truncated


class Source(Protocol):
    """States and pairs are positions in `space`, and values have the user's sign.

    Arriving in a terminal state that is worth 0 ends the episode. One with another value is a state
    like any other, whose one step pays that value and ends.
    """

    ledger: Ledger
    is_live: bool
    state: int  # where the next step starts; ENDS between episodes

    @property
    def space(self) -> Space: ...

    def draw(self, pairs: Ints) -> Batch:
        """One independent step from each pair."""

    def walk(self, probabilities: Floats, length: int) -> Batch:
        """Follow a policy from `state`, beginning new episodes as needed."""

    def reset(self) -> int:
        """Begin an episode, and return its first state."""

    def step(self, pair: int) -> Step:
        """Take one of the pairs of `state`."""
