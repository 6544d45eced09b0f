"""Steps that were taken: a batch as a source returns it, and a whole record in order."""

from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING, Annotated, NamedTuple

import numpy as np

from lpmdp._base.arrays import Bools, Floats, Ints
from lpmdp._base.display import html_card
from lpmdp._base.errors import ModelError
from lpmdp._base.results import Result, along
from lpmdp.model.labels import Labels
from lpmdp.model.mdp import Sense
from lpmdp.model.outcomes import ENDS
from lpmdp.model.space import NO_ACTION, Space, pair_keys

if TYPE_CHECKING:
    import pandas as pd


class Arrivals(NamedTuple):
    """Where some steps led."""

    next_states: Ints
    terminated: Bools
    truncated: Bools


class Batch:
    """Sampled steps, from `Task.draw` or `Task.walk`. `len` counts them.

    Attributes
    ----------
    pairs : ndarray
        Each step's position in `task.space.pairs`.
    values : ndarray
        Each step's cost or reward, as `task.sense` says. It is drawn together with the next state.

    Examples
    --------
    >>> from types import SimpleNamespace
    >>> def start(task):
    ...     batch = task.draw([0, 1, 2, 3, 4, 5])
    ...     print(batch, batch.pairs, batch.terminated.any())
    ...     return SimpleNamespace(step=lambda: True, policy=lambda: ["clockwise"] * 3)
    >>> learned = lpmdp.learn(lpmdp.envs.ring(), SimpleNamespace(start=start), samples=6)
    Batch(6 steps) [0 1 2 3 4 5] False
    """

    def __init__(self, pairs: Ints, values: Floats, arrivals: Arrivals | Callable[[], Arrivals]):
        self.pairs = pairs
        self.values = values
        # Many learners never look at next states, so a source may put off finding them.
        self._given = arrivals

    @cached_property
    def _arrivals(self) -> Arrivals:
        return self._given if isinstance(self._given, Arrivals) else self._given()

    @property
    def next_states(self) -> Ints:
        """Where each step led, by position in `task.space.states`; -1 if it ended in no state."""
        return self._arrivals.next_states

    @property
    def terminated(self) -> Bools:
        """Whether each step ended its episode, so that nothing more is paid."""
        return self._arrivals.terminated

    @property
    def truncated(self) -> Bools:
        """Whether the episode was cut short after each step. That is no ending."""
        return self._arrivals.truncated

    def __len__(self) -> int:
        return len(self.pairs)

    def __repr__(self) -> str:
        return f"Batch({len(self):,} steps)"


class Experience(Result, kind="experience"):
    """Steps in the order in which they were taken, one episode after another.

    Get one from `read_experience`, `learned.experience` or `simulate`. `len` counts its steps.

    Attributes
    ----------
    space : Space
        The states and pairs that the positions below refer to.
    sense : {"cost", "reward"}
        What the values are.
    pairs : ndarray
        Each step's position in `space.pairs`.
    values : ndarray
        Each step's cost or reward.
    next_states : ndarray
        Where each step led, by position in `space.states`. A step that terminated may have -1.
    terminated : ndarray
        Whether the step ended its episode, so that nothing more was paid.
    truncated : ndarray
        Whether the episode was cut short after the step, as by a time limit. That is no ending.
    times : ndarray or None
        When each step was taken, if the log said: days since 1970 for dates, and NaN where unknown.
    """

    space: Space
    sense: Sense
    pairs: Annotated[Ints, along("steps")]
    values: Annotated[Floats, along("steps")]
    next_states: Annotated[Ints, along("steps")]
    terminated: Annotated[Bools, along("steps")]
    truncated: Annotated[Bools, along("steps")]
    times: Annotated[Floats, along("steps")] | None = None

    def __len__(self) -> int:
        return len(self.pairs)

    @property
    def episodes(self) -> Ints:
        """Each step's episode, counted from 0."""
        stops = self.terminated | self.truncated
        numbers: Ints = np.cumsum(stops) - stops
        return numbers

    def to_frame(self) -> "pd.DataFrame":
        """A row a step, which `read_experience` reads back.

        The columns are episode, state, action, cost or reward, next_state, ends and truncated.
        """
        space = self.space
        frame = space.pair_frame(self.pairs)
        frame.insert(0, "episode", self.episodes)
        frame[self.sense] = self.values.copy()
        # A step that led nowhere repeats its own state, which keeps a column of integers whole.
        after = np.where(self.next_states < 0, space.pair_states[self.pairs], self.next_states)
        for name, column in space.state_columns(after, "next_state").items():
            frame[name] = column
        return frame.assign(ends=self.terminated.copy(), truncated=self.truncated.copy())

    def _facts(self) -> dict[str, str]:
        finished = np.count_nonzero(self.terminated[:-1] | self.truncated[:-1])
        return {
            "steps": f"{len(self):,}",
            "episodes": f"{min(finished + 1, len(self)):,}",
            "states": f"{self.space.n_states:,}",
        }

    def __repr__(self) -> str:
        return f"Experience({', '.join(f'{n} {name}' for name, n in self._facts().items())})"

    def _repr_html_(self) -> str:
        space = self.space

        def row(step: int) -> tuple[object, ...]:
            ends = self.terminated[step]
            after = "(ends)" if ends else space.state_labels[self.next_states[step]]
            return (*space.pair_labels(self.pairs[step]), self.values[step], after)

        header = ("state", "action", self.sense, "next state")
        return html_card("Experience", self._facts(), header, map(row, range(len(self))), len(self))


def check_experience(experience: object) -> None:
    if not isinstance(experience, Experience):
        raise ModelError(
            f"Expected an Experience, not {type(experience).__name__}. Use learned.experience, "
            f"or read_experience for a table."
        )


def steps_in(space: Space, sense: Sense, experience: Experience) -> Batch:
    """The same steps by the positions of another space, and in its sense."""
    source = experience.space
    pairs = np.zeros(source.n_pairs, dtype=np.int64)
    taken = np.unique(experience.pairs)
    pairs[taken] = space.pairs_named(map(source.pair_labels, taken))

    # The last entry serves the steps that led to no state.
    states = np.full(source.n_states + 1, ENDS)
    for state in np.unique(experience.next_states[experience.terminated]):
        found = space.state_labels.find(source.state_labels[state])
        states[state] = ENDS if found is None else found
    entered = np.unique(experience.next_states[~experience.terminated])
    states[entered] = space.state_labels.positions(source.state_labels[state] for state in entered)

    values = experience.values if sense == experience.sense else 0.0 - experience.values
    arrivals = Arrivals(states[experience.next_states], experience.terminated, experience.truncated)
    return Batch(pairs[experience.pairs], values, arrivals)


def tried_pairs(states: Labels, actions: Labels, state: Ints, action: Ints) -> tuple[Space, Ints]:
    """The space of the pairs that some step took, and each step's pair in it.

    A state that was only arrived in gets one pair, with no action.
    """
    import pandas as pd

    width = len(actions) + 1
    codes, taken = pd.factorize(pair_keys(state, action, actions))
    idle = np.setdiff1d(np.arange(len(states)), taken // width)
    keys = np.sort(np.concatenate([taken, idle * width + NO_ACTION + 1]))
    first_pair = np.searchsorted(keys // width, np.arange(len(states) + 1))
    pair_action = (keys % width - 1).astype(np.int32)
    space = Space(states, actions, first_pair, pair_action, np.zeros(len(states), dtype=bool))
    return space, np.searchsorted(keys, taken).astype(np.int32)[codes]
