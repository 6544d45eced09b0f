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
from lpmdp.model.outcomes import ENDS, CostLaw, Outcomes
from lpmdp.model.probabilities import (
    MOST_NAMED,
    check_sums,
    checked_probabilities,
    checked_rows,
    without_rows,
)
from lpmdp.model.space import NO_ACTION, Space
from lpmdp.model.terminal import (
    TerminalLike,
    Terminals,
    read_terminals,
    warn_of_free_traps,
    warn_of_lost_values,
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
    labels. A row with NO_ACTION makes its state terminal, and its value is that state's.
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

    ending = by_pair("ending", ending, 0.0)
    if values is not None:
        values = by_pair(f"{setting.sense}s", values, None)
    if terminals.declared.any():
        resting = terminals.declared[state]
        transitions = without_rows(transitions, resting)
        ending = np.where(resting, 1.0, ending)
        if values is not None:
            values = _with_terminal_values(setting, terminals, state, action, values)
    costs = None if values is None else as_costs(setting.sense, values, name)
    transitions, ending = checked_rows(transitions, ending, name, setting.advice)
    measures = {
        measure: by_pair(f"The measure {measure!r}", given, 0.0)
        for measure, given in (amounts or {}).items()
    }
    return _assemble(setting, space, terminals, transitions, ending, costs, CostLaw(), measures)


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
) -> MDP:
    """A model from one row an outcome, in any order. Repeats add up.

    An outcome ends the episode if its next state is ENDS, or if `ends` marks it; its next state
    is then where the episode ends. A pair's measure is the mean of its outcomes' `amounts`.
    """
    terminals = read_terminals(setting.terminal, setting.states)
    absent = _absent_states(setting, state, terminals.declared)
    known = values is not None
    values = np.zeros(len(state)) if values is None else values
    amounts = amounts or {}
    if terminals.declared.any():
        extra = (0, len(absent))
        state = np.append(state, absent)
        action = np.append(action, np.full(len(absent), NO_ACTION))
        resting = terminals.declared[state]
        next_state = np.where(resting, ENDS, np.pad(next_state, extra))
        probability = np.where(resting, 1.0, np.pad(probability, extra))
        values = _with_terminal_values(setting, terminals, state, action, np.pad(values, extra))
        ends = None if ends is None else np.pad(ends, extra)
        amounts = {measure: np.pad(given, extra) for measure, given in amounts.items()}

    def name_row(row: int) -> str:
        return setting.name(state[row], action[row], row)

    def name(pair: int) -> str:
        return name_row(heads[pair])

    probability = checked_probabilities(probability, name_row)
    cost = as_costs(setting.sense, values, name_row)
    order = _sorting(setting, state, action, repeats=True)
    rows: Any = slice(None) if order is None else order
    starts = _first_rows(state[rows], action[rows])
    heads = starts if order is None else order[starts]
    space = _space(setting, state[heads], action[heads], terminals)

    probability = probability[rows]
    sums = np.add.reduceat(probability, starts)
    check_sums(np.where(space.spread(space.terminal), 1.0, sums), name, setting.advice)
    probability = probability / np.repeat(sums, np.diff(starts, append=len(probability)))
    happens = probability > 0
    if not happens.all():
        starts = (np.cumsum(happens) - happens)[starts]
        probability = probability[happens]
        rows = np.flatnonzero(happens) if order is None else order[happens]

    first_outcome = np.append(starts, len(probability))
    outcomes = Outcomes(first_outcome, probability, next_state[rows].astype(np.int32), cost[rows])
    arrivals = None
    if ends is not None and ends.any():
        arrivals = _arrivals(outcomes, space, ends[rows])
        outcomes = replace(outcomes, next_state=np.where(ends[rows], ENDS, outcomes.next_state))
    transitions, ending = checked_rows(*outcomes.merged(space.n_states), name)
    law = CostLaw(outcomes if outcomes.varies(outcomes.cost).any() else None, arrivals=arrivals)
    costs = outcomes.mean(outcomes.cost) if known else None
    measures = {measure: outcomes.mean(given[rows]) for measure, given in amounts.items()}
    return _assemble(setting, space, terminals, transitions, ending, costs, law, measures)


def _first_rows(state: Ints, action: Ints) -> Ints:
    """Where each pair's rows begin, among sorted rows."""
    changes = (state[1:] != state[:-1]) | (action[1:] != action[:-1])
    return np.flatnonzero(np.append(True, changes))


def _arrivals(outcomes: Outcomes, space: Space, ends: Bools) -> Outcomes | None:
    """The outcomes that end the episode, or None if none ends it in some other state."""
    pair = outcomes.pair
    moves = (outcomes.next_state != ENDS) & (outcomes.next_state != space.pair_states[pair])
    if not (ends & moves).any():
        return None
    ends = ends | (outcomes.next_state == ENDS)
    return Outcomes(
        np.searchsorted(pair[ends], np.arange(space.n_pairs + 1)),
        outcomes.probability[ends],
        outcomes.next_state[ends],
        outcomes.cost[ends],
    )


def _with_terminal_values(
    setting: Setting, terminals: Terminals, state: Ints, action: Ints, values: Floats
) -> Floats:
    """The rows' values, in which a terminal state's rows have what that state is worth."""
    # A row with no action has nothing to give a value to but its state.
    bare = (action == NO_ACTION) & ~terminals.valued[state] & np.isfinite(values) & (values != 0)
    terminals.valued[state[bare]] = True
    terminals.values[state[bare]] = values[bare]
    warn_of_lost_values(terminals, setting.states, setting.sense, state, values)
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
    keys = state.astype(np.int64) * (len(setting.actions) + 1) + action
    order = np.argsort(keys, kind="stable")
    twice = None if repeats else first(np.diff(keys[order]) == 0)
    if twice is not None:
        row = int(order[twice + 1])
        raise ModelError(
            f"The pair of {setting.name(state[row], action[row], row)} is given twice; "
            f"give each pair one row."
        )
    return order
