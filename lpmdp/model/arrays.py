"""Models from NumPy and SciPy arrays."""

import math
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from lpmdp._base.arrays import Bools, Floats, Ints, Sparse, first
from lpmdp._base.errors import ModelError, as_floats, check_choice, collected_warnings
from lpmdp.model.build import Setting, model_from_outcomes, model_from_pairs
from lpmdp.model.inputs import (
    as_flag,
    as_table,
    is_frame,
    is_pandas,
    is_series,
    matched,
    named_measures,
    names_pairs,
    per_cell,
    per_row,
    places_of,
    values_and_sense,
)
from lpmdp.model.labels import Labels
from lpmdp.model.mdp import MDP
from lpmdp.model.outcomes import COST
from lpmdp.model.probabilities import as_rows, stored_rows
from lpmdp.model.space import NO_ACTION
from lpmdp.model.terminal import TerminalLike, read_terminals

# For each layout, the axes that hold the state, the action and the next state.
_AXES = {"state": (0, 1, 2), "action": (1, 0, 2), "action-last": (0, 2, 1)}
_MOST_UNNAMED_ACTIONS = 2**31 - 1
# Up to this many pairs times states, a move of chance 0 keeps its cost, for `replace` to use.
_MOST_MOVES_KEPT = 20_000


class Stack(NamedTuple):
    """A dense array of (S, A, S), or a sparse one of (A·S, S) with each action's rows together."""

    array: Any
    n_states: int
    n_actions: int

    def rows_of(self, state: Ints, action: Ints) -> Any:
        if sparse.issparse(self.array):
            return self.array[action * self.n_states + state]
        return self.array[state, action]

    def entries(self, state: Ints, action: Ints, next_state: Ints) -> Floats:
        if sparse.issparse(self.array):
            found = self.array[action * self.n_states + state, next_state]
        else:
            found = self.array[state, action, next_state]
        return np.asarray(found, dtype=np.float64)

    def is_uneven(self, state: Ints, action: Ints) -> Bools:
        """Whether each of these rows holds different numbers."""
        if sparse.issparse(self.array):
            rows = self.rows_of(state, action)
            return np.asarray(rows.min(axis=1).toarray() != rows.max(axis=1).toarray())
        return np.asarray(self.array.min(axis=2) != self.array.max(axis=2))[state, action]


def _matrices(given: Any) -> list[Any] | None:
    """The items of a list or object array of matrices, if NumPy cannot be left to stack them."""
    if isinstance(given, np.ndarray) and given.dtype == object and given.size == max(given.shape):
        # MATLAB's cell arrays arrive with shape (1, A).
        items = list(given.ravel())
        return items if all(np.ndim(item) == 2 for item in items) else None
    if isinstance(given, list | tuple):
        special = any(sparse.issparse(item) or is_frame(item) for item in given)
        return list(given) if special else None
    return None


def is_stack(name: str, given: Any) -> bool:
    if sparse.issparse(given) or _matrices(given) is not None:
        return True
    return isinstance(given, list | tuple | np.ndarray) and as_floats(name, given).ndim == 3


def stacked(
    name: str, given: Any, first_axis: str, states: Sequence[Hashable] | None, zeros: bool = False
) -> Stack:
    if sparse.issparse(given):
        raise ModelError(f"{name} is one sparse matrix; use from_pairs, or a list of matrices.")
    matrices = _matrices(given)
    if matrices is not None and first_axis != "state":
        return _from_matrices(name, matrices, states, zeros)
    if matrices is not None and any(map(sparse.issparse, matrices)):
        raise ModelError(f'{name} is a list of sparse matrices; say first_axis="action".')
    array = as_floats(name, given if matrices is None else matrices)
    if array.ndim == 3 and array.size:
        by_state = array.transpose(_AXES[first_axis])
        n_states, n_actions, n_next_states = by_state.shape
        if n_states == n_next_states:
            return Stack(by_state, n_states, n_actions)
    raise ModelError(
        f"{name} has shape {array.shape}. It must be (states, actions, states) with "
        f'first_axis="state", (actions, states, states) with first_axis="action", or '
        f'(states, states, actions) with first_axis="action-last".'
    )


def _from_matrices(
    name: str, given: list[Any], states: Sequence[Hashable] | None, zeros: bool
) -> Stack:
    """From a matrix of states by next states for each action. A frame's blanks are no `zeros`."""
    matrices: list[Any] = []
    for number, item in enumerate(given):
        what = f"{name}[{number}]"
        blank = None
        if is_frame(item):
            own = given[0].index if states is None and is_frame(given[0]) else states
            labels = Labels.checked("state", own, len(item) if own is None else len(own))
            item = as_table(what, item, labels, labels, missing=np.nan)
            blank = np.isnan(item)
        matrix = item if sparse.issparse(item) else as_floats(what, item)
        size = matrices[0].shape[0] if matrices else max(matrix.shape, default=1)
        if matrix.shape != (size, size) or not size:
            raise ModelError(f"{what} has shape {matrix.shape}; each must be ({size}, {size}).")
        if blank is not None:
            matrix = stored_rows(matrix, ~blank & (zeros | (matrix != 0)))
        matrices.append(as_rows(matrix, zeros))
    return Stack(sparse.vstack(matrices, format="csr"), size, len(matrices))


def from_arrays(
    transitions: Any,
    *,
    costs: Any = None,
    rewards: Any = None,
    discount: float,
    first_axis: str = "state",
    start: Any = None,
    available: ArrayLike | None = None,
    terminal: TerminalLike = (),
    states: Iterable[Hashable] | None = None,
    actions: Iterable[Hashable] | None = None,
    sense: str | None = None,
    measures: Mapping[str, Any] | None = None,
    counted: bool = False,
) -> MDP:
    """A model from an array of transition probabilities.

    A mapping, Series or DataFrame is read by its labels, not by position.

    Parameters
    ----------
    transitions : array
        Shape (S, A, S), unless `first_axis` says otherwise.
    costs, rewards : array
        Shape (S,), (S, A), or that of `transitions` for a value on each transition. Give neither
        if they are unknown, and then say which they are with `sense`.
    discount : float
        From 0 to 1.
    first_axis : {"state", "action", "action-last"}
        The layout of `transitions`. "action" is (A, S, S), or a list of A matrices, sparse or
        dense. "action-last" is (S, S, A), as the toolboxes of R and MATLAB keep it.
    start : array, mapping or label
        Where episodes start. Uniform by default.
    available : array of bool
        Shape (S, A). The rows and costs of other pairs are ignored.
    terminal : labels, or mapping from label to value
        States that end the episode, and what arriving in each is worth: 0 unless given. Their
        rows are ignored. If such a row has a cost, say which of the two the state is worth.
    states, actions : labels
        0, 1, 2, … by default.
    sense : {"cost", "reward"}
        Needed only if neither `costs` nor `rewards` is given.
    measures : mapping from name to array
        Quantities beside the cost, such as downtime. Each has a shape that `costs` can have, or
        follows the model's `pairs`.
    counted : bool
        Whether `transitions` holds how often each move was seen. The model has the frequencies, and
        keeps `counts`. A 0 in a dense array, or stored in a sparse one, is a possible move.

    Returns
    -------
    MDP

    Raises
    ------
    ModelError
        If shapes disagree, a number is not finite, a row does not sum to 1 or has no count, or a
        state that is not terminal has no action.

    Examples
    --------
    >>> mdp = lpmdp.from_arrays([[[0.6, 0.4]], [[0.3, 0.7]]], rewards=[1, 2], discount=0.99)
    >>> lpmdp.solve(mdp).values.round(2)
    array([156.33, 157.75])
    """
    check_choice("first_axis", first_axis, tuple(_AXES))
    values, sense = values_and_sense(costs, rewards, sense)
    states = None if states is None else tuple(states)
    stack = stacked("transitions", transitions, first_axis, states, as_flag("counted", counted))
    setting = Setting(
        Labels.checked("state", states, stack.n_states),
        Labels.checked("action", actions, stack.n_actions),
        discount,
        sense,
        start,
        list(terminal) if isinstance(terminal, Iterator) else terminal,
        counted=counted,
        advice=" Check first_axis too." if stack.n_states == stack.n_actions else "",
    )
    state, action = _available_pairs(available, setting)
    matrix = as_rows(stack.rows_of(state, action), zeros=counted)

    def on_transitions(name: str, given: Any) -> Stack:
        table = stacked(name, given, first_axis, states)
        if (table.n_states, table.n_actions) != (stack.n_states, stack.n_actions):
            raise ModelError(f"{name} per transition must have the shape of transitions.")
        return table

    def on_pairs(name: str, given: Any, missing: float) -> Floats:
        table = per_cell(name, given, setting.states, setting.actions, missing)
        return np.asarray(table[state, action])

    by_pair = {}
    amounts: dict[str, Floats] = {}
    by_move: dict[str, Stack] = {}
    for name, given in named_measures(measures).items():
        what = f"The measure {name!r}"
        if is_stack(what, given):
            by_move[name] = on_transitions(what, given)
        elif names_pairs(given, setting.states) or _is_flat(given, stack.n_states):
            by_pair[name] = given
        else:
            amounts[name] = on_pairs(what, given, missing=0.0)
    setting = replace(setting, measures=by_pair)

    what = f"{sense}s"
    if values is not None and is_stack(what, values):
        by_move[COST] = on_transitions(what, values)
        mdp = _with_outcomes(setting, state, action, matrix, by_move, amounts)
    else:
        if values is not None and not names_pairs(values, setting.states):
            values = on_pairs(what, values, missing=np.nan)
        mdp = model_from_pairs(setting, state, action, matrix, None, values, amounts=amounts)
        if by_move:
            with collected_warnings():  # they have been given
                listed = _with_outcomes(setting, state, action, matrix, by_move, amounts)
            mdp = replace(mdp, law=listed.law, _measures=listed._measures)
    if len(mdp.measures) > 1:  # put them back in the user's order
        mdp = mdp.replace(measures={name: mdp.measures[name] for name in named_measures(measures)})
    return mdp


def _available_pairs(available: Any, setting: Setting) -> tuple[Ints, Ints]:
    offered = np.ones((len(setting.states), len(setting.actions)))
    if available is not None:
        offered = as_table("available", available, setting.states, setting.actions, missing=0.0)
    if np.isnan(offered).any():
        raise ModelError("available holds NaN; give True or False for each state and action.")
    if not offered.any():
        raise ModelError("No action is available anywhere, so the model is empty.")
    state, action = np.nonzero(offered)
    return state, action


def _is_flat(given: Any, n_states: int) -> bool:
    """Whether this is a plain vector that does not have an entry a state."""
    return np.ndim(given) == 1 and len(given) != n_states and not is_series(given)


def _with_outcomes(
    setting: Setting,
    state: Ints,
    action: Ints,
    matrix: Sparse,
    by_move: Mapping[str, Stack],
    by_pair: Mapping[str, Floats],
) -> MDP:
    """The model whose values, or some of whose measures, are on its transitions."""
    lists_all = not setting.counted and math.prod(matrix.shape) <= _MOST_MOVES_KEPT
    moves = (as_rows(matrix.toarray(), zeros=True) if lists_all else matrix).tocoo()
    resting = read_terminals(setting.terminal, setting.states).declared[state]
    kept = (moves.data != 0) | ~resting[moves.row]
    # An empty row gets a loop of probability 0, so that its pair is there to be named.
    empty = np.flatnonzero(np.bincount(moves.row[kept], minlength=len(state)) == 0)
    pair = np.append(moves.row[kept], empty)
    next_state = np.append(moves.col[kept], state[empty])
    weights = np.pad(moves.data[kept], (0, len(empty)))
    amounts = {
        name: table.entries(state[pair], action[pair], next_state)
        for name, table in by_move.items()
    }
    values = amounts.pop(COST, None)
    for each in amounts.values():
        each[len(pair) - len(empty) :] = 0.0
    left_out = {} if lists_all else by_move
    return model_from_outcomes(
        setting,
        state[pair],
        action[pair],
        next_state,
        weights,
        values,
        amounts=amounts | {name: each[pair] for name, each in by_pair.items()},
        uneven={name: table.is_uneven(state, action)[pair] for name, table in left_out.items()},
    )


def from_pairs(
    transitions: Any,
    pair_states: ArrayLike,
    pair_actions: ArrayLike,
    *,
    costs: Any = None,
    rewards: Any = None,
    discount: float,
    ending: Any = None,
    start: Any = None,
    states: Iterable[Hashable] | None = None,
    actions: Iterable[Hashable] | None = None,
    sense: str | None = None,
    terminal: TerminalLike = (),
    measures: Mapping[str, Any] | None = None,
    counted: bool = False,
) -> MDP:
    """A model from one row for each available state-action pair, in any order.

    It takes back the arrays of any model, and gives an equal one.

    Parameters
    ----------
    transitions : array or sparse matrix
        Shape (pairs, S).
    pair_states, pair_actions : array of int
        Each row's state and action, counted from 0. The action -1, with an empty row, stands for
        a terminal state that has no action; its cost is what arriving there is worth.
    costs, rewards, ending : array
        One number a row, or a mapping or Series keyed by (state, action). `ending` is the
        probability that the episode ends; with it, each row of `transitions` must sum to 1.
    measures : mapping from name to array
        Quantities beside the cost, such as downtime, each given as `costs` can be.
    counted : bool
        As in `from_arrays`. `ending` then holds counts too, and NaN for a pair that cannot end.
    discount, start, states, actions, sense, terminal
        As in `from_arrays`.

    Returns
    -------
    MDP

    Raises
    ------
    ModelError
        As `from_arrays` does, and if a pair is given twice.

    Examples
    --------
    >>> mdp = lpmdp.from_pairs(
    ...     [[1.0], [0.0]], [0, 0], [0, 1], costs=[1, 5], ending=[0, 1], discount=1,
    ...     actions=["loop", "leave"],
    ... )
    >>> lpmdp.solve(mdp).policy(0)
    'leave'
    """
    values, sense = values_and_sense(costs, rewards, sense)
    # The rows of a DataFrame and of its columns have labels too, by which they are matched.
    labelled_rows: list[Any] = [*filter(is_pandas, (transitions, pair_states))]
    row_keys = labelled_rows[0].index if labelled_rows else None
    matrix = as_rows(transitions, zeros=as_flag("counted", counted))
    n_pairs, n_states = matrix.shape
    state_labels = Labels.checked("state", states, n_states)
    if is_frame(transitions):
        matrix = matrix[:, np.argsort(places_of("transitions", transitions.columns, state_labels))]

    actions = None if actions is None else tuple(actions)
    most_actions = len(actions) if actions else _MOST_UNNAMED_ACTIONS
    state = _indices("pair_states", matched(pair_states, row_keys), n_pairs, 0, n_states)
    action = _indices("pair_actions", matched(pair_actions, row_keys), n_pairs, -1, most_actions)
    _check_bare_rows(matrix, state, action)
    n_actions = len(actions) if actions else int(action.max()) + 1
    action_labels = Labels.checked("action", actions, n_actions)
    setting = Setting(
        state_labels, action_labels, discount, sense, start, terminal, counted=counted
    )

    by_row = partial(per_row, states=state_labels, n_rows=n_pairs, row_keys=row_keys)
    return model_from_pairs(
        setting,
        state,
        action,
        matrix,
        by_row("ending", ending),
        by_row(f"{sense}s", values),
        amounts={
            name: by_row(f"The measure {name!r}", given)
            for name, given in named_measures(measures).items()
        },
    )


def _indices(name: str, given: ArrayLike, length: int, least: int, count: int) -> Ints:
    indices = np.asarray(given)
    if indices.dtype.kind not in "iuf" or indices.shape != (length,):
        raise ModelError(
            f"{name} must hold {length} integer indices, one for each row of transitions. "
            f"Labels go in states= and actions=."
        )
    if indices.dtype.kind == "f" or indices.min() < least or indices.max() >= count:
        valid = (indices >= least) & (indices < count) & (indices == np.round(indices))
        row = first(~valid)
        if row is not None:
            raise ModelError(
                f"{name}[{row}] is {indices[row]}; it must be a whole number from 0 to {count - 1}."
            )
    return indices.astype(np.int32, copy=False)


def _check_bare_rows(matrix: Sparse, state: Ints, action: Ints) -> None:
    """The action -1 must be meant as the mark of a terminal state."""
    bare = np.flatnonzero(action == NO_ACTION)
    if not len(bare):
        return
    leads_on = matrix[bare].count_nonzero(axis=1) > 0
    has_company = np.bincount(state)[state[bare]] > 1
    wrong = first(leads_on | has_company)
    if wrong is not None:
        raise ModelError(
            f"pair_actions[{bare[wrong]}] is -1, which stands only for the one, empty row of a "
            f"terminal state. Count actions from 0, and put their labels in actions=."
        )
