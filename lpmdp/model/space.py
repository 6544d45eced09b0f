"""States, actions and pairs, with no numbers."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from lpmdp._base.arrays import Bools, Ints, ReadOnlyArrays, first
from lpmdp._base.display import html_card
from lpmdp._base.errors import ModelError, listing
from lpmdp.model.dynamics import Grouping
from lpmdp.model.labels import Labels, quoted

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True)
class Grid:
    """States fill the rows from the top left. A cell is "." or a mark: Start, Goal, Hole, Cliff."""

    cells: tuple[str, ...]
    moves: tuple[tuple[int, int], ...]  # (down, right) for each action

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.cells), len(self.cells[0])


@dataclass(frozen=True)
class CardTable:
    """States are Blackjack hands, (sum, dealer's card, usable ace), and 0 sticks and 1 hits."""

    def opening(self, hand: tuple[int, ...]) -> tuple[object, ...]:
        """The state of a hand that was just dealt, in a model that has one for a natural."""
        return (*hand, "natural")


Layout = Grid | CardTable

NO_ACTION = -1  # the action of the one pair of a terminal state that was given none

# The columns that results give to their own figures. A state's part of such a name is state_<name>.
_TAKEN = frozenset(
    """
    action bias cost count ends episode error estimate gain high low margin mean next_state
    occupancy probability q_value reward samples sd state step taken truncated usage value visits
    """.split()  # noqa: SIM905
)


def pair_keys(state: Ints, action: Ints, actions: Labels) -> Ints:
    """A number for each state and action, NO_ACTION too, that ascends as a space's pairs do."""
    return state.astype(np.int64) * (len(actions) + 1) + action + 1


@dataclass(frozen=True, eq=False, repr=False)
class Space(Grouping, ReadOnlyArrays):
    """The states and actions of a problem, and which actions each state offers.

    It is all that a policy needs. Get one from `mdp.space`, `task.space` or `policy.space`.

    Attributes
    ----------
    pair_states, pair_actions : ndarray
        Each pair's position in `states` and in `actions`, or -1 where its action is None. Pairs
        ascend by state, then by action.
    terminal : ndarray
        Whether each state was declared terminal.

    Examples
    --------
    >>> space = lpmdp.envs.ring().space
    >>> space
    Space(3 states, 2 actions, 6 pairs)
    >>> space.actions_in(2)
    ('anticlockwise', 'clockwise')
    """

    state_labels: Labels
    action_labels: Labels
    first_pair: Ints
    pair_actions: Ints
    terminal: Bools
    layout: Layout | None = None

    @cached_property
    def states(self) -> tuple[Any, ...]:
        """The state labels, in the order of every per-state array."""
        return tuple(self.state_labels.labels)

    @cached_property
    def actions(self) -> tuple[Any, ...]:
        """The labels of the actions that are available in some state."""
        return tuple(self.action_labels.labels)

    @cached_property
    def pairs(self) -> tuple[tuple[Any, Any], ...]:
        """(state, action) labels, in the order of every per-pair array.

        A terminal state that was given no action has one pair, whose action is None.
        """
        states = self.state_labels.take(self.pair_states).tolist()
        actions = self.action_labels.take(self.pair_actions).tolist()
        return tuple(zip(states, actions, strict=True))

    def actions_in(self, state: Any) -> tuple[Any, ...]:
        """The actions that are available in a state."""
        offered = self.pair_actions[self.pairs_of(self.state_labels.position(state))]
        return tuple(self.action_labels[action] for action in offered)

    def to_frame(self) -> "pd.DataFrame":
        """Columns state and action, with a row for each pair."""
        return self.pair_frame(np.arange(self.n_pairs))

    @property
    def _table_shape(self) -> tuple[int, int]:
        return self.n_states, len(self.action_labels)

    @cached_property
    def _is_full(self) -> bool:
        """Whether every state offers every action, so that the pairs fill a table."""
        cells = self.n_states * len(self.action_labels)
        return self.n_pairs == cells and NO_ACTION not in self.pair_actions

    def find_pairs(self, states: Ints, actions: Ints) -> Ints:
        """The pair of each state and action position, or -1 where that action is unavailable."""
        wanted = pair_keys(states, actions, self.action_labels)
        pairs = np.minimum(np.searchsorted(self._pair_keys, wanted), self.n_pairs - 1)
        return np.where(self._pair_keys[pairs] == wanted, pairs, -1)

    def require_pairs(self, states: Ints, actions: Ints) -> Ints:
        pairs = self.find_pairs(states, actions)
        bad = first(pairs < 0)
        if bad is not None:
            raise ModelError(self.unavailable(int(states[bad]), int(actions[bad])))
        return pairs

    def pairs_named(self, labels: Iterable[tuple[Any, Any]]) -> Ints:
        """The pair of each (state, action) label, as `pair_labels` gives them."""
        states = []
        actions = []
        for state, action in labels:
            no_action = action is None and self.action_labels.find(None) is None
            states.append(self.state_labels.position(state))
            actions.append(NO_ACTION if no_action else self.action_labels.position(action))
        return self.require_pairs(np.array(states, np.int64), np.array(actions, np.int64))

    @cached_property
    def _pair_keys(self) -> Ints:
        return pair_keys(self.pair_states, self.pair_actions, self.action_labels)

    def unavailable(self, state: int, action: int) -> str:
        offered = self.pair_actions[self.pairs_of(state)]
        names = quoted([self.action_labels[position] for position in offered])
        return (
            f"Action {self.action_labels[action]!r} is not available in state "
            f"{self.state_labels[state]!r}; use one of {names}."
        )

    def pair_labels(self, pair: int) -> tuple[Any, Any]:
        return self.state_labels[self.state_of(pair)], self.action_labels[self.pair_actions[pair]]

    def name_pairs(self, pairs: Ints | list[int], most: int = 5) -> str:
        names = ("state {!r}, action {!r}".format(*self.pair_labels(pair)) for pair in pairs)
        return listing(names, len(pairs), most)

    def state_columns(self, states: Ints, name: str = "state") -> dict[str, Any]:
        """The columns by which every table shows these states: the label, and any named parts.

        Beside a column such as next_state, the part x is named next_x.
        """
        columns = {name: self.state_labels.take(states)}
        prefix = name.removesuffix("state") if name.endswith("state") else f"{name}_"
        for field, parts in self.state_labels.parts.items():
            column = f"{name}_{field}" if field in _TAKEN else prefix + field
            columns[column] = parts.take(states)
        return columns

    def pair_columns(self, pairs: Ints) -> dict[str, Any]:
        columns = self.state_columns(self.pair_states[pairs])
        columns["action"] = self.action_labels.take(self.pair_actions[pairs])
        return columns

    def pair_frame(self, pairs: Ints) -> "pd.DataFrame":
        import pandas as pd

        return pd.DataFrame(self.pair_columns(pairs))

    def __eq__(self, other: object) -> bool:
        """Whether per-pair arrays of one mean the same in the other."""
        if not isinstance(other, Space):
            return NotImplemented
        return self is other or (
            np.array_equal(self.first_pair, other.first_pair)
            and np.array_equal(self.pair_actions, other.pair_actions)
            and self.state_labels.same_as(other.state_labels)
            and self.action_labels.same_as(other.action_labels)
        )

    def __hash__(self) -> int:
        return hash((self.n_states, self.n_pairs))

    def _sizes(self) -> str:
        actions = len(self.action_labels)
        return f"{self.n_states:,} states, {actions:,} actions, {self.n_pairs:,} pairs"

    def __repr__(self) -> str:
        return f"Space({self._sizes()})"

    def _repr_html_(self) -> str:
        facts = {"states": f"{self.n_states:,}", "actions": f"{len(self.action_labels):,}"}
        rows = map(self.pair_labels, range(self.n_pairs))
        return html_card("Space", facts, ("state", "action"), rows, self.n_pairs)


class HasSpace(Protocol):
    @property
    def space(self) -> Space: ...
