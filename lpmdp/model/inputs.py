"""The one door for numbers by state or by pair, in whatever form the user holds them.

Labels win over positions. `per_state` and `per_pair` serve a model that exists. A builder has no
pairs yet, and reads by `per_cell` or `per_row`.
"""

from collections.abc import Iterable, Mapping
from typing import Any, Literal

import numpy as np

from lpmdp._base.arrays import Bools, Floats, Ints, first
from lpmdp._base.display import short
from lpmdp._base.errors import ModelError, as_floats, check_choice, listing
from lpmdp._base.tolerances import are_equal
from lpmdp.model.labels import Labels
from lpmdp.model.probabilities import MOST_NAMED, RESCALED, Namer, checked_probabilities
from lpmdp.model.space import NO_ACTION, Space

# What `MDP.to_frame` names its own columns. A measure's column stands beside them.
COLUMNS = ("state", "action", "next_state", "probability")
OPTIONAL_COLUMNS = (
    "cost",
    "reward",
    "ends",
    "state_is_terminal",
    "start_probability",
    "terminal_value",
)

Sense = Literal["cost", "reward"]


def is_pandas(given: Any) -> bool:
    """Asking for `iloc` spares importing pandas."""
    return hasattr(given, "iloc")


def is_series(given: Any) -> bool:
    return is_pandas(given) and given.ndim == 1


def is_frame(given: Any) -> bool:
    return is_pandas(given) and given.ndim == 2


def _goes_by_position(keys: list[Any], labels: Labels | None) -> bool:
    """Whether a pandas index says nothing about these labels."""
    if keys == list(range(len(keys))):  # pandas made it up, unless these are the labels
        return labels is None or None in map(labels.find, keys)
    # Where the user named no states or actions, a table's own names can match nothing.
    are_names = all(isinstance(key, str) and not key.strip().isdigit() for key in keys)
    return are_names and labels is not None and labels.labels == range(len(keys))


def _refuse_repeats(keys: Any) -> None:
    if keys.has_duplicates:
        twice = keys[keys.duplicated()].tolist()[0]
        raise ModelError(f"The label {twice!r} appears twice in a pandas index; give each once.")


def labelled(given: Any, labels: Labels | None = None) -> Any:
    """A pandas Series as a dict, or as an array if it has no labels. Anything else as it is."""
    if not is_series(given):
        return given
    keys = given.index.tolist()
    if _goes_by_position(keys, labels):
        return given.to_numpy()
    _refuse_repeats(given.index)
    return dict(zip(keys, given.tolist(), strict=True))


def places_of(name: str, keys: Any, labels: Labels) -> Ints:
    """The position in `labels` of each entry of a pandas index."""
    listed = keys.tolist()
    if len(listed) == len(labels) and _goes_by_position(listed, labels):
        return np.arange(len(labels))
    _refuse_repeats(keys)
    try:
        return labels.positions(listed)
    except ModelError as error:
        raise ModelError(f"{name} is read by label. ", error) from None


def as_table(name: str, given: Any, rows: Labels, columns: Labels, missing: float) -> Floats:
    """A fresh array from an array or a DataFrame, which need not have every row and column."""
    shape = (len(rows), len(columns))
    if not is_frame(given):
        return as_floats(f"{name} ({rows.kind}s by {columns.kind}s)", given, shape).copy()
    table = np.full(shape, missing)
    cells = np.ix_(places_of(name, given.index, rows), places_of(name, given.columns, columns))
    table[cells] = as_floats(name, given.fillna(missing))
    return table


def by_state(name: str, given: Any, states: Labels, missing: float) -> Floats:
    """A fresh array from an array, a mapping or a Series. A state left out gets `missing`."""
    given = labelled(given, states)
    if not isinstance(given, Mapping):
        return as_floats(name, given, (len(states),)).copy()
    numbers = np.full(len(states), missing)
    numbers[states.positions(given)] = as_floats(name, list(given.values()), (len(given),))
    return numbers


def per_state(name: str, given: Any, states: Labels) -> Floats:
    """A fresh finite array, as `by_state` reads it. States left out count as 0."""
    numbers = by_state(name, given, states, missing=0.0)
    bad = first(~np.isfinite(numbers))
    if bad is not None:
        raise ModelError(f"{name} is {numbers[bad]} for state {states[bad]!r}; give a number.")
    return numbers


def per_pair(
    name: str, given: Any, space: Space, missing: float | None = None, resting: Any = 0.0
) -> Floats:
    """An array that follows the pairs, and may be the caller's own.

    `given` is such an array, a function of state and action, or a matrix or DataFrame of states by
    actions. Or it is a mapping or Series: from (state, action), from state to a mapping by action,
    or from state to one number for all of its actions. A pair that is left out gets `missing`, and
    is an error if that is None. One of a terminal state gets `resting`, a number or one a pair.
    """
    if type(given) is np.ndarray and given.dtype == float:  # as a loop over many costs gives them
        is_table = given.ndim == 2 and given.shape == space._table_shape and space._is_full
        if is_table or given.shape == (space.n_pairs,):
            return given.ravel()
    given = labelled(given)
    if callable(given):
        acts = space.pair_actions != NO_ACTION
        pairs = map(space.pair_labels, range(space.n_pairs))
        answers = [given(*pair) if real else 0.0 for pair, real in zip(pairs, acts, strict=True)]
        return np.where(acts, as_floats(name, answers, acts.shape), resting)
    if isinstance(given, Mapping):
        pairs_given, numbers_given = _entries(name, given, space)
    elif is_frame(given) or as_floats(name, given).shape == space._table_shape:
        pairs_given, numbers_given = _cells(name, given, space)
    else:
        return as_floats(f"{name} (one for each of mdp.pairs)", given, (space.n_pairs,))

    forgotten = ~space.spread(space.terminal)
    forgotten[pairs_given] = False
    if missing is None and forgotten.any():
        names = space.name_pairs(np.flatnonzero(forgotten))
        raise ModelError(f"{name} has nothing for {names}; give a number.")
    numbers: Floats = np.where(space.spread(space.terminal), resting, missing or 0.0)
    numbers[pairs_given] = numbers_given
    return numbers


def _cells(name: str, given: Any, space: Space) -> tuple[Ints, Floats]:
    """The pairs and numbers of a table of states by actions. A frame's blanks are left out."""
    table = as_table(name, given, space.state_labels, space.action_labels, np.nan)
    pairs = np.flatnonzero(space.pair_actions != NO_ACTION)
    cells = (space.pair_states[pairs], space.pair_actions[pairs])
    numbers = table[cells]
    table[cells] = 0.0
    table[space.terminal] = 0.0
    misplaced = np.argwhere(np.isfinite(table) & (table != 0))
    if len(misplaced):
        raise ModelError(f"{name} has a number too many. {space.unavailable(*misplaced[0])}")
    filled = ~np.isnan(numbers) | (not is_frame(given))
    return pairs[filled], numbers[filled]


def _entries(name: str, given: Mapping[Any, Any], space: Space) -> tuple[Ints, Floats]:
    """The pairs and numbers of a mapping."""
    by_pair = {}
    for key, value in given.items():
        value = labelled(value, space.action_labels)
        is_pair = isinstance(key, tuple) and len(key) == 2
        state = space.state_labels.find(key)
        if isinstance(value, Mapping):
            by_pair.update({(key, action): number for action, number in value.items()})
        elif is_pair and (state is None or space.state_labels.find(key[0]) is not None):
            by_pair[key] = value
        elif state is not None:
            offered = space.pair_actions[space.pairs_of(state)]
            by_pair.update({(key, space.action_labels[action]): value for action in offered})
        else:
            raise ModelError(
                f"{name} has the label {key!r}; label it by (state, action). "
                f"{space.state_labels.missing(key)}"
            )
    pairs = space.pairs_named(by_pair)
    return pairs, as_floats(name, list(by_pair.values()), pairs.shape)


def finite_per_pair(name: str, given: Any, space: Space) -> Floats:
    """A fresh finite array, as `per_pair` reads it. Pairs left out count as 0."""
    numbers = per_pair(name, given, space, missing=0.0).copy()
    numbers[space.spread(space.terminal) & np.isnan(numbers)] = 0.0  # a terminal row may be blank
    bad = first(~np.isfinite(numbers))
    if bad is not None:
        raise ModelError(
            f"{name} is {numbers[bad]} for {space.name_pairs([bad])}; give a finite number."
        )
    return numbers


def names_pairs(given: Any, states: Labels) -> bool:
    """Whether this is a function, a mapping, or a Series labelled by (state, action)."""
    if not is_series(given):
        return callable(given) or isinstance(given, Mapping)
    keys = given.index[:1].tolist()
    is_pair = bool(keys) and isinstance(keys[0], tuple) and len(keys[0]) == 2
    return is_pair and states.find(keys[0][0]) is not None


def per_cell(name: str, given: Any, states: Labels, actions: Labels, missing: float) -> Floats:
    """A table of states by actions, from such a table or from a number a state."""
    shape = (len(states), len(actions))
    if is_frame(given):
        return as_table(name, given, states, actions, missing)
    if is_series(given):
        table = np.full(len(states), missing)
        table[places_of(name, given.index, states)] = as_floats(name, given)
    else:
        table = as_floats(name, given)
    if table.shape not in (shape[:1], shape):
        raise ModelError(
            f"{name} has shape {table.shape}; it must be {shape[:1]} for a value a state, "
            f"{shape} for states by actions, or the shape of transitions."
        )
    return np.broadcast_to(table.reshape(len(states), -1), shape)


def per_row(name: str, given: Any, states: Labels, n_rows: int, row_keys: Any) -> Any:
    """An array with a number for each of a builder's rows, or else what `per_pair` will read.

    `row_keys` is the pandas index of the rows, if they have one.
    """
    if given is None or is_frame(given) or names_pairs(given, states):
        return given
    if is_series(given) and _names_states(given.index, states, row_keys):
        return dict(given.items())
    return as_floats(f"{name} (one a row)", matched(given, row_keys), (n_rows,))


def _names_states(keys: Any, states: Labels, row_keys: Any) -> bool:
    """Whether a Series' index holds states, as opposed to the numbers or names of rows."""
    if not keys.is_unique or (row_keys is not None and keys.isin(row_keys).all()):
        return False
    found = [states.find(key) is not None for key in keys]
    if keys.dtype.kind not in "iu":
        return any(found)
    return all(found) and not isinstance(states.labels, range)


def matched(given: Any, row_keys: Any) -> Any:
    """A Series in the order of `row_keys`, if it has just those labels."""
    if row_keys is None or not is_series(given) or len(given) != len(row_keys):
        return given
    same_labels = given.index.is_unique and row_keys.is_unique and row_keys.isin(given.index).all()
    return given.loc[row_keys] if same_labels else given


def named_measures(measures: Any) -> dict[str, Any]:
    """`measures=` as a dict, whose names are checked and whose numbers are not."""
    if measures is None:
        return {}
    if not isinstance(measures, Mapping) and not is_frame(measures):
        raise ModelError('measures must map names to numbers, as in {"downtime": per_pair}.')
    named = dict(measures.items())
    check_measure_names(named)
    return named


def check_measure_names(names: Iterable[Any]) -> None:
    for name in names:
        if not isinstance(name, str) or name in COLUMNS + OPTIONAL_COLUMNS:
            raise ModelError(f"A measure cannot be named {name!r}; give it a name of its own.")


def as_measures(measures: Any, space: Space) -> dict[str, Floats]:
    return {
        name: finite_per_pair(f"The measure {name!r}", amounts, space)
        for name, amounts in named_measures(measures).items()
    }


def as_distribution(name: str, given: Any, states: Labels) -> Floats:
    """Probabilities from None (uniform), one state's label, a mapping or an array."""
    if given is None:
        return np.full(len(states), 1 / len(states))
    if np.isscalar(given) or (not isinstance(given, np.ndarray) and states.find(given) is not None):
        given = {given: 1.0}
    numbers = per_state(name, given, states)
    probabilities = checked_probabilities(numbers, lambda s: f"state {states[s]!r} in {name}")
    total = probabilities.sum()
    if abs(total - 1) > RESCALED:
        raise ModelError(f"{name} sums to {total:.6g}, not 1; divide it by its sum.")
    return probabilities if are_equal(total, 1.0, terms=len(states)) else probabilities / total


def as_flag(name: str, given: Any) -> bool:
    if not isinstance(given, bool | np.bool_):
        raise ModelError(f"{name} is {short(repr(given))}; it must be True or False.")
    return bool(given)


def values_and_sense(costs: Any, rewards: Any, sense: str | None) -> tuple[Any, Sense]:
    """Whichever of costs and rewards was given, and which that was."""
    if sense is not None:
        check_choice("sense", sense, ("cost", "reward"))
    if costs is not None and rewards is not None:
        raise ModelError("Both costs and rewards were given; subtract one from the other.")
    if costs is None and rewards is None:
        return None, "reward" if sense == "reward" else "cost"
    given: Sense = "cost" if rewards is None else "reward"
    if sense not in (None, given):
        raise ModelError(f"sense is {sense!r} but {given}s were given; leave sense out.")
    return (costs if rewards is None else rewards), given


def as_costs(sense: Sense, values: Floats, name: Namer, matters: Bools | bool = True) -> Floats:
    """A fresh array of costs, finite where that `matters`, from values in the user's sign."""
    finite = np.isfinite(values)
    if np.count_nonzero(finite) < len(values) and len(bad := np.flatnonzero(~finite & matters)):
        places = (f"{name(row)} is {values[row]}" for row in bad)
        raise ModelError(
            f"The {sense} of {listing(places, len(bad), MOST_NAMED)}; give a finite number. "
            f"To forbid an action, leave it out or mark it unavailable."
        )
    return values + 0.0 if sense == "cost" else 0.0 - values
