"""Models from Python code: a function for one step, or records of labelled outcomes."""

import math
from array import array
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from difflib import get_close_matches
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from lpmdp._base.arrays import Floats
from lpmdp._base.errors import ModelError, as_count, warn
from lpmdp.model.build import Setting, model_from_outcomes
from lpmdp.model.inputs import is_series, named_measures, values_and_sense
from lpmdp.model.labels import Labels, natural_order, quoted
from lpmdp.model.mdp import MDP, Sense
from lpmdp.model.outcomes import ENDS
from lpmdp.model.terminal import TerminalLike, terminal_values

_MOST_TRANSITIONS = 5_000_000  # each takes about 150 bytes while the model is built


class Record(NamedTuple):
    state: Any
    action: Any
    next_state: Any  # None ends the episode
    probability: Any
    value: Any  # None if unknown
    ends: bool = False  # the episode ends in `next_state`, which need not be one of the model's


def from_records(
    records: Sequence[Record],
    states: Iterable[Hashable],
    actions: Iterable[Hashable] = (),
    *,
    discount: float,
    sense: Sense,
    start: Any = None,
    terminal: TerminalLike = (),
    measures: Mapping[str, Any] | None = None,
    amounts: Mapping[str, Sequence[Any]] | None = None,
) -> MDP:
    """`measures` have a number a pair, and `amounts` are measures with a number a record."""
    if not records:
        raise ModelError("The model is empty; give at least one state with an action.")
    state, action, next_state, probability, value, ends = zip(*records, strict=True)
    state_labels = Labels("state", tuple(natural_order(states)))
    action_labels = Labels("action", tuple(natural_order([*actions, *action])))
    known = any(number is not None for number in value)

    def place(row: int) -> str:
        return f"state {state[row]!r}, action {action[row]!r}"

    def numbers(name: str, given: Sequence[Any]) -> Floats:
        if not set(map(type, given)) <= {float, int}:
            for row, number in enumerate(given):
                if not isinstance(number, Real | np.bool_) or isinstance(number, np.timedelta64):
                    raise ModelError(f"A {name} of {place(row)} is {number!r}; give a number.")
        return np.array(given, dtype=float)

    successors = []
    for row, label in enumerate(next_state):
        position = ENDS if label is None else state_labels.find(label)
        if position is None and not ends[row]:
            raise ModelError(
                f"An outcome of {place(row)} leads outside the model. {state_labels.missing(label)}"
            )
        successors.append(ENDS if position is None else position)
    return model_from_outcomes(
        Setting(state_labels, action_labels, discount, sense, start, terminal, measures),
        state_labels.positions(state),
        action_labels.positions(action),
        np.array(successors),
        numbers("probability", probability),
        numbers(sense, value) if known else None,
        ends=np.array(ends, dtype=bool),
        amounts={name: numbers(name, given) for name, given in (amounts or {}).items()},
    )


def from_function(
    start: Any,
    actions: Callable[[Any], Iterable[Hashable]],
    outcomes: Callable[[Any, Any], Iterable[tuple[float, Any, float | None]]],
    *,
    discount: float,
    sense: str = "cost",
    max_states: int = 250_000,
    max_transitions: int | None = None,
    terminal: TerminalLike = (),
    measures: Mapping[str, Any] | None = None,
) -> MDP:
    """A model of all the states that can be reached from `start`.

    Parameters
    ----------
    start : label, list of labels, or mapping from label to probability
        A list is a uniform start. A tuple is one label.
    actions : function
        `actions(state)` gives the available actions. A state with none is terminal.
    outcomes : function
        `outcomes(state, action)` gives (probability, next state, value) triples. A next state of
        None ends the episode. The value is a cost or a reward, as `sense` says; None throughout if
        unknown.
    discount : float
        From 0 to 1.
    sense : {"cost", "reward"}
    max_states, max_transitions : int
        The search stops with an error past this many states, or this many triples. By default that
        is 5 million triples, or 20 times `max_states` if that is more.
    terminal : labels, or mapping from label to value
        States that end the episode, and what arriving in each is worth: 0 unless given. Neither
        function is called for them.
    measures : mapping from name to function
        Quantities beside the cost, each as `amount(state, action)` or a mapping from pair.

    Returns
    -------
    MDP

    Raises
    ------
    ModelError
        If a limit is passed, a function gives something of the wrong form, or a pair's
        probabilities do not sum to 1.

    Examples
    --------
    >>> mdp = lpmdp.from_function(
    ...     3,
    ...     lambda left: ["throw"] if left else [],
    ...     lambda left, action: [(0.5, left - 1, 1.0), (0.5, left, 1.0)],
    ...     discount=1,
    ... )
    >>> mdp.states, lpmdp.solve(mdp).objective
    ((0, 1, 2, 3), 6.0)
    """
    if not (callable(actions) and callable(outcomes)):
        raise ModelError(
            "actions and outcomes must be functions: actions(state) and outcomes(state, action). "
            "For a dictionary from state to actions, pass its .get."
        )
    max_states = as_count("max_states", max_states)
    if max_transitions is None:
        max_transitions = max(_MOST_TRANSITIONS, 20 * max_states)
    max_transitions = as_count("max_transitions", max_transitions)
    _, sense = values_and_sense(None, None, sense)
    measures = named_measures(measures)
    declared = terminal_values(terminal)
    start = _start_shares(start)

    search = _Search(start, sense, max_states, max_transitions)
    endings = {}
    for number, state in enumerate(search.states):  # the list grows as states are met
        pairs_before = len(search.pair_states)
        for action in () if state in declared else _offered(state, actions(state)):
            search.add_pair(number, _hashable(action, "actions"), outcomes(state, action))
        if len(search.pair_states) == pairs_before:
            endings[state] = declared.get(state)

    _check_unreached([state for state in declared if state not in endings], search.states, declared)
    state_labels = Labels("state", tuple(natural_order(search.states)))
    action_labels = Labels("action", tuple(natural_order(search.pair_actions)))
    setting = Setting(state_labels, action_labels, discount, sense, start, endings, measures)
    return search.model(setting)


def _check_unreached(unreached: list[Any], states: list[Any], declared: Mapping[Any, Any]) -> None:
    """A terminal state that cannot be reached changes nothing, unless it was meant for another."""
    if not unreached:
        return
    spellings = {_spelling(state): state for state in states if state not in declared}
    words = [word for word in spellings if word.isalpha()]
    for state in unreached:
        word = _spelling(state)
        close = get_close_matches(word, words, n=1, cutoff=0.75) if word.isalpha() else []
        for meant in [word] if word in spellings else close:
            raise ModelError(
                f"terminal names {state!r}, which cannot be reached from start, though "
                f"{spellings[meant]!r} can. Correct the spelling, or leave it out."
            )
    names = quoted(unreached)
    warn(f"terminal names {names}, which cannot be reached from start, and so plays no part.")


def _spelling(label: Any) -> str:
    return "".join(str(label).casefold().split())


class _Search:
    """The states met so far, numbered in that order, and the outcomes of the pairs explored.

    Outcomes are kept as bare numbers, since there can be millions.
    """

    def __init__(self, start: Iterable[Any], sense: str, max_states: int, max_transitions: int):
        self._sense = sense
        self._max_states = max_states
        self._max_transitions = max_transitions
        self.states = list(start)
        self._numbers = {state: number for number, state in enumerate(self.states)}
        self._numbers[None] = ENDS
        self.pair_states = array("i")
        self.pair_actions: list[Any] = []
        self._pair_ends = array("q")  # how many outcomes there were after each pair
        self._probabilities = array("d")
        self._next_states = array("i")
        self._values = array("d")
        self._unknown_values = 0

    def add_pair(self, state: int, action: Any, triples: Any) -> None:
        outcomes_before = len(self._values)
        # Triples are taken one at a time, so that the limits stop an endless stream.
        for triple in triples if isinstance(triples, Iterable) else [triples]:
            try:
                probability, after, value = triple
                if probability == 0:  # what cannot happen leads to no new state
                    continue
                if type(value) is np.timedelta64:  # it would pass for a number, of no known unit
                    raise TypeError
                number = self._numbers.get(after)
                self._probabilities.append(probability)
                self._values.append(self._unknown() if value is None else value)
            except (TypeError, ValueError, OverflowError):
                raise self._fault(state, action, triple) from None
            self._next_states.append(self._meet(after) if number is None else number)
            if len(self._values) > self._max_transitions:
                raise self._too_large("transitions", self._max_transitions)
        if len(self._values) == outcomes_before:
            raise ModelError(
                f"{self._call(state, action)} gave nothing that can happen; "
                f"its probabilities must sum to 1."
            )
        self.pair_states.append(state)
        self.pair_actions.append(action)
        self._pair_ends.append(len(self._values))

    def _unknown(self) -> float:
        self._unknown_values += 1
        return math.nan

    def _meet(self, state: Any) -> int:
        self._numbers[state] = len(self.states)
        self.states.append(state)
        if len(self.states) > self._max_states:
            raise self._too_large("states", self._max_states)
        return len(self.states) - 1

    def _call(self, state: int, action: Any) -> str:
        return f"outcomes({self.states[state]!r}, {action!r})"

    def _fault(self, state: int, action: Any, triple: Any) -> ModelError:
        call = self._call(state, action)
        if not isinstance(triple, tuple | list) or len(triple) != 3:
            return ModelError(
                f"{call} gave {triple!r}; give a list of (probability, next state, value) triples, "
                f"with None as the value if it is unknown."
            )
        _hashable(triple[1], call)
        return ModelError(
            f"{call} gave {triple!r}; its probability and {self._sense} must be numbers."
        )

    def _too_large(self, what: str, limit: int) -> ModelError:
        return ModelError(
            f"More than {limit:,} {what} can be reached; the latest state is {self.states[-1]!r}. "
            f"Bound what grows, round what is continuous, or raise max_{what}."
        )

    def model(self, setting: Setting) -> MDP:
        # The last entry serves the outcomes that end the episode.
        positions = np.append(setting.states.positions(self.states), ENDS).astype(np.int32)
        counts = np.diff(np.array(self._pair_ends), prepend=0)
        known = self._unknown_values < len(self._values)
        return model_from_outcomes(
            setting,
            np.repeat(positions[np.array(self.pair_states)], counts),
            np.repeat(setting.actions.positions(self.pair_actions), counts),
            positions[np.array(self._next_states)],
            np.asarray(self._probabilities),
            np.asarray(self._values) if known else None,
        )


def _start_shares(start: Any) -> Mapping[Any, Any]:
    if is_series(start):
        return dict(start.items())
    if isinstance(start, Mapping):
        return start
    labels = start if isinstance(start, list) else [start]
    counts = Counter(_hashable(label, "start") for label in labels)
    return {label: count / len(labels) for label, count in counts.items()}


def _offered(state: Any, offered: Any) -> Iterable[Any]:
    """A state's actions, left as a stream so that the limits stop an endless one."""
    if offered is None:
        raise ModelError(f"actions({state!r}) gave None; give a list, empty if it is terminal.")
    is_one = isinstance(offered, str) or not isinstance(offered, Iterable)
    return [offered] if is_one else offered


def _hashable(label: Any, source: str) -> Any:
    try:
        hash(label)
    except TypeError:
        raise ModelError(
            f"{source} gave {label!r}, which cannot be a label; use a tuple in place of a list."
        ) from None
    return label
