"""Validation and assembly. Every way of making a model ends in one of the two functions here."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse

from lpmdp._base.arrays import Bools, Floats, Ints, Sparse, first
from lpmdp._base.errors import ModelError, as_number, listing
from lpmdp.model.dynamics import Dynamics
from lpmdp.model.inputs import as_costs, as_distribution, as_measures, per_pair
from lpmdp.model.labels import Labels
from lpmdp.model.mdp import MDP, Sense
from lpmdp.model.outcomes import COST, ENDS, CostLaw, Outcomes
from lpmdp.model.probabilities import (
    MOST_NAMED,
    Namer,
    checked_counts,
    checked_probabilities,
    checked_rows,
    shares_of,
    tidy_copy,
    without_rows,
)
from lpmdp.model.space import NO_ACTION, Space, pair_keys
from lpmdp.model.terminal import (
    TerminalLike,
    Terminals,
    check_lost_values,
    read_terminals,
    warn_of_free_traps,
)


@dataclass(frozen=True)
class Setting:
    """All of a model but its transitions and costs."""

    states: Labels
    actions: Labels
    discount: float
    sense: Sense
    start: Any = None
    terminal: TerminalLike = ()
    measures: Mapping[str, Any] | None = None  # each as `per_pair` reads it
    counted: bool = False  # counts stand in place of the probabilities, and a 0 lists a move
    # For messages: where row i of the input came from, and advice on rows that do not sum to 1.
    place: Callable[[int], str] = lambda row: ""
    advice: str = ""

    def name(self, state: int, action: int, row: int) -> str:
        return f"state {self.states[state]!r}, action {self.actions[action]!r}{self.place(row)}"


def model_from_pairs(
    setting: Setting,
    state: Ints,
    action: Ints,
    transitions: Sparse,
    ending: Any,
    values: Any,
    *,
    amounts: Mapping[str, Any] | None = None,
) -> MDP:
    """A model from one row a pair, in any order. No input is changed or kept.

    `ending`, `values` and the measures' `amounts` are each an array with a number a row, or carry
    labels. A row with NO_ACTION makes its state terminal, and its value is that state's. Among
    counts, an `ending` of NaN says that the pair cannot end.
    """
    terminals = read_terminals(setting.terminal, setting.states)
    bare = state[action == NO_ACTION]
    terminals.declared[bare] = True
    absent = _absent_states(setting, state, terminals.declared)
    if len(absent):
        state = np.append(state, absent)
        action = np.append(action, np.full(len(absent), NO_ACTION))
        starts = np.pad(transitions.indptr, (0, len(absent)), mode="edge")
        shape = (len(state), transitions.shape[1])
        transitions = sparse.csr_array((transitions.data, transitions.indices, starts), shape=shape)
    order = _sorting(setting, state, action, repeats=False)
    if order is not None:
        state = state[order]
        action = action[order]
        transitions = transitions[order]
    space = _space(setting, state, action, terminals)

    def name(pair: int) -> str:
        return setting.name(state[pair], action[pair], pair if order is None else order[pair])

    def by_pair(what: str, given: Any, missing: float | None) -> Floats:
        if not isinstance(given, np.ndarray):
            return per_pair(what, given, space, missing)
        padded = np.pad(given, (0, len(absent))) if len(absent) else given
        return padded if order is None else padded[order]

    def are_roads(rows: Ints) -> Bools:
        """One value for all of a state's actions may be the state's own, wherever they lead."""
        moves = transitions[rows].tocoo()
        away = (moves.col != state[rows][moves.row]) & (moves.data > 0)
        differ = space.least(values) != -space.least(-values)
        roads: Bools = (np.bincount(moves.row, away, len(rows)) > 0) & differ[state[rows]]
        return roads

    no_ending = np.nan if setting.counted else 0.0
    if ending is None:
        ending = np.full(len(state), no_ending)
    else:
        ending = by_pair("ending", ending, no_ending)
    if values is not None:
        values = by_pair(f"{setting.sense}s", values, None)
    resting = terminals.declared[state]
    if terminals.declared.any():
        if values is not None:
            values = _with_terminal_values(setting, terminals, state, action, values, are_roads)
        transitions = without_rows(transitions, resting)
        ending = np.where(resting, 1.0, ending)
    costs = None if values is None else as_costs(setting.sense, values, name)
    law = CostLaw()
    if setting.counted:
        listed = _counted(transitions, ending, resting, name, setting.advice)
        transitions, ending = listed.merged(space.n_states)
        law = CostLaw(listed).ended_in(resting)
    transitions, ending = checked_rows(transitions, ending, name, setting.advice)
    measures = {
        measure: by_pair(f"The measure {measure!r}", given, 0.0)
        for measure, given in (amounts or {}).items()
    }
    return _assemble(setting, space, terminals, transitions, ending, costs, law, measures)


def _counted(counts: Sparse, endings: Floats, resting: Bools, name: Namer, advice: str) -> Outcomes:
    can_end = ~np.isnan(endings)
    checked_counts(np.where(can_end, endings, 0.0), lambda pair: f"ending in {name(pair)}")
    listed = Outcomes.of(tidy_copy(counts, name, checked_counts), endings, can_end)
    chances = shares_of(listed.probability, listed.first, resting, True, name, advice)
    return replace(listed, probability=chances, count=listed.probability)


def model_from_outcomes(
    setting: Setting,
    state: Ints,
    action: Ints,
    next_state: Ints,
    probability: Floats,
    values: Floats | None,
    *,
    ends: Bools | None = None,
    amounts: Mapping[str, Floats] | None = None,
    uneven: Mapping[str, Bools] | None = None,
) -> MDP:
    """A model from one row an outcome, in any order. Repeats add up.

    An outcome ends the episode if its next state is ENDS, or if `ends` marks it; its next state
    is then where the episode ends. A pair's measure is the mean of its outcomes' `amounts`.
    `uneven` marks the rows of the pairs whose cost or measure differs on a move that is left out.
    """
    terminals = read_terminals(setting.terminal, setting.states)
    absent = _absent_states(setting, state, terminals.declared)
    ended = np.zeros(len(state), dtype=bool) if ends is None else ends
    amounts = dict(amounts or {})
    uneven = dict(uneven or {})

    def are_roads(rows: Ints) -> Bools:
        roads: Bools = (next_state[rows] != state[rows]) & (next_state[rows] != ENDS) & ~ended[rows]
        return roads

    if terminals.declared.any():
        extra = (0, len(absent))
        state = np.append(state, absent)
        action = np.append(action, np.full(len(absent), NO_ACTION))
        resting = terminals.declared[state]
        next_state = np.pad(next_state, extra)
        ended = np.pad(ended, extra)
        if values is not None:
            values = np.pad(values, extra)
            values = _with_terminal_values(setting, terminals, state, action, values, are_roads)
        next_state[resting] = ENDS
        probability = np.where(resting, 1.0, np.pad(probability, extra))
        uneven = {what: np.pad(flags, extra) for what, flags in uneven.items()}
        for measure, given in amounts.items():
            amounts[measure] = np.pad(given, extra)
            amounts[measure][resting & np.isnan(amounts[measure])] = 0.0  # it may be blank

    def name_row(row: int) -> str:
        return setting.name(state[row], action[row], row)

    def name(pair: int) -> str:
        return name_row(heads[pair])

    weights = (checked_counts if setting.counted else checked_probabilities)(probability, name_row)
    # What cannot happen may be left blank. What was merely not counted can happen.
    matters = True if setting.counted else weights > 0
    for measure, given in amounts.items():
        bad = first(matters & ~np.isfinite(given))
        if bad is not None:
            raise ModelError(
                f"The measure {measure!r} is {given[bad]} for {name_row(bad)}; give a number."
            )
    if values is not None:
        amounts = {COST: as_costs(setting.sense, values, name_row, matters), **amounts}
    order = _sorting(setting, state, action, repeats=True)
    rows: Any = slice(None) if order is None else order
    first_row = np.append(_first_rows(state[rows], action[rows]), len(state))
    heads = first_row[:-1] if order is None else order[first_row[:-1]]
    space = _space(setting, state[heads], action[heads], terminals)

    weights = weights[rows]
    resting = space.spread(space.terminal)
    chances = shares_of(weights, first_row, resting, setting.counted, name, setting.advice)
    listed = Outcomes(first_row, chances, next_state[rows].astype(np.int32))
    listed = _with_endings(listed, space, ended[rows])
    listed = listed.with_amounts({what: amounts.pop(what)[rows] for what in [*amounts]})
    if uneven:
        flags = [uneven.get(what, np.zeros(len(state), bool))[heads] for what in listed.names]
        listed = replace(listed, uneven=np.array(flags))
    if setting.counted:
        listed = replace(listed, count=np.where(resting[listed.pair], 0.0, weights))
    transitions, ending = checked_rows(*listed.possible().merged(space.n_states), name)
    means = listed.means()
    costs = means.pop(COST, None)
    law = CostLaw.of(listed)
    return _assemble(setting, space, terminals, transitions, ending, costs, law, means)


def _first_rows(state: Ints, action: Ints) -> Ints:
    """Where each pair's rows begin, among sorted rows."""
    changes = (state[1:] != state[:-1]) | (action[1:] != action[:-1])
    return np.flatnonzero(np.append(True, changes))


def _with_endings(listed: Outcomes, space: Space, ends: Bools) -> Outcomes:
    """The outcomes that `ends` marks lead nowhere. Where they do so is kept, if that says more."""
    if not ends.any():
        return listed
    moves = (listed.next_state != ENDS) & (listed.next_state != space.pair_states[listed.pair])
    reached = listed.next_state if (ends & moves).any() else None
    return replace(listed, next_state=np.where(ends, ENDS, listed.next_state), reached=reached)


def _with_terminal_values(
    setting: Setting,
    terminals: Terminals,
    state: Ints,
    action: Ints,
    values: Floats,
    are_roads: Callable[[Ints], Bools],
) -> Floats:
    """The rows' values, in which a terminal state's rows have what that state is worth."""
    # A row with no action has nothing to give a value to but its state.
    bare = (action == NO_ACTION) & ~terminals.valued[state] & np.isfinite(values) & (values != 0)
    terminals.valued[state[bare]] = True
    terminals.values[state[bare]] = values[bare]
    check_lost_values(terminals, setting.states, setting.sense, state, values, are_roads)
    return np.where(terminals.declared[state], terminals.values[state], values)


def _space(setting: Setting, state: Ints, action: Ints, terminals: Terminals) -> Space:
    """The space of sorted pairs."""
    first_pair = np.flatnonzero(np.concatenate([[True], state[1:] != state[:-1], [True]]))
    pair_action = action.astype(np.int32)
    return Space(setting.states, setting.actions, first_pair, pair_action, terminals.declared)


def _assemble(
    setting: Setting,
    space: Space,
    terminals: Terminals,
    transitions: Sparse,
    ending: Floats,
    costs: Floats | None,
    law: CostLaw,
    amounts: dict[str, Floats],
) -> MDP:
    """Check what remains, and put the parts together."""
    discount = as_number("discount", setting.discount, 0, 1, "[]")
    if space.terminal.any():
        ending[space.spread(space.terminal)] = 1.0  # a sum of equal shares can miss it by rounding
    dynamics = Dynamics(transitions, space.first_pair, ending, space.terminal, discount)
    if terminals.values.any():
        terminal_costs = as_costs(setting.sense, terminals.values, str)
        dynamics = replace(dynamics, terminal_costs=terminal_costs)
    start = as_distribution("start", setting.start, setting.states)
    measures = as_measures(amounts, space) | as_measures(setting.measures, space)
    if discount == 1 and costs is not None and space.terminal.any():
        warn_of_free_traps(dynamics, (costs == 0) & ~law.varies(space.n_pairs), space.state_labels)
    return MDP(space, setting.sense, start, dynamics, costs, law, measures)


def _absent_states(setting: Setting, state: Ints, terminal: Bools) -> Ints:
    """The states that have no row, all of which must be terminal."""
    if len(setting.states) == 0 or len(state) == 0:
        raise ModelError("The model is empty; give at least one state with an action.")
    absent = np.ones(len(setting.states), dtype=bool)
    absent[state] = False
    stuck = np.flatnonzero(absent & ~terminal)
    if len(stuck):
        labels = (repr(setting.states[other]) for other in stuck[1:])
        others = listing(labels, len(stuck) - 1, MOST_NAMED, ", ")
        raise ModelError(
            f"State {setting.states[stuck[0]]!r} has no available action; "
            f"give it one, or declare it terminal.{f' So too {others}.' if others else ''}"
        )
    return np.flatnonzero(absent)


def _sorting(setting: Setting, state: Ints, action: Ints, repeats: bool) -> Ints | None:
    """The order that sorts rows by state, then action, or None if they are sorted already."""
    later_action = action[1:] >= action[:-1] if repeats else action[1:] > action[:-1]
    if ((state[1:] > state[:-1]) | ((state[1:] == state[:-1]) & later_action)).all():
        return None
    keys = pair_keys(state, action, setting.actions)
    order = np.argsort(keys, kind="stable")
    twice = None if repeats else first(np.diff(keys[order]) == 0)
    if twice is not None:
        row = int(order[twice + 1])
        raise ModelError(
            f"The pair of {setting.name(state[row], action[row], row)} is given twice; "
            f"give each pair one row."
        )
    return order
