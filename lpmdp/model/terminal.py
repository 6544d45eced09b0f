"""Terminal states: which they are, what they are worth, and what a user may not have meant."""

from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from scipy import sparse

from lpmdp._base.arrays import Bools, Floats, Ints
from lpmdp._base.errors import ModelError, Option, as_number, listing, warn
from lpmdp.model.dynamics import Dynamics
from lpmdp.model.inputs import is_series, labelled
from lpmdp.model.labels import Labels
from lpmdp.model.probabilities import MOST_NAMED

TerminalLike: TypeAlias = Iterable[Hashable] | Mapping[Any, float | None]


class Terminals(NamedTuple):
    """Each array has an entry a state."""

    declared: Bools
    valued: Bools  # the user said what it is worth
    values: Floats  # in the user's sign


def as_label_list(labels: Any) -> list[Any]:
    """Labels as a list. A bare string or number is one label."""
    if isinstance(labels, str) or not isinstance(labels, Iterable):
        return [labels]
    return list(labels)


def terminal_values(terminal: Any, states: Labels | None = None) -> dict[Any, float | None]:
    """`terminal=` as a dict from label to value, which is None if the state is only declared."""
    if is_series(terminal) and not _is_column_of_labels(terminal, states):
        terminal = dict(terminal.items())
    if isinstance(terminal, Mapping):
        return {label: _value(label, value) for label, value in terminal.items()}
    try:
        return dict.fromkeys(as_label_list(terminal))
    except TypeError as error:
        raise ModelError(
            f"terminal holds something that cannot be a label ({error}); use tuples for lists."
        ) from None


def _is_column_of_labels(series: Any, states: Labels | None) -> bool:
    """A column cut from a table has an index too, but of row numbers, and holds labels."""
    if series.dtype.kind not in "iuf":
        return True
    if series.dtype.kind == "f" or series.index.dtype.kind not in "iu":
        return False
    return states is None or None not in map(states.find, series)


def _value(label: Any, value: Any) -> float | None:
    return None if value is None else as_number(f"The value of terminal state {label!r}", value)


def read_terminals(terminal: Any, states: Labels) -> Terminals:
    """From labels, a mapping from label to value, or a flag for each state."""
    declared = np.zeros(len(states), dtype=bool)
    valued = np.zeros(len(states), dtype=bool)
    values = np.zeros(len(states))
    if not isinstance(terminal, Mapping) and not is_series(terminal):
        terminal = as_label_list(terminal)
    flags = _as_flags(terminal, states)
    if flags is not None:
        return Terminals(flags, valued, values)
    given = terminal_values(terminal, states)
    declared[states.positions(given)] = True
    worth = {label: value for label, value in given.items() if value is not None}
    positions = states.positions(worth)
    valued[positions] = True
    values[positions] = list(worth.values())
    return Terminals(declared, valued, values)


def _as_flags(terminal: Any, states: Labels) -> Bools | None:
    given = labelled(terminal, states)
    entries = given.values() if isinstance(given, Mapping) else given
    if not len(entries) or not all(isinstance(entry, bool | np.bool_) for entry in entries):
        return None
    if isinstance(given, Mapping):
        flags = np.zeros(len(states), dtype=bool)
        flags[states.positions(given)] = list(entries)
        return flags
    if len(given) == len(states) and not isinstance(states[0], bool):
        return np.array(given)
    return None


def check_lost_values(
    terminals: Terminals,
    states: Labels,
    sense: str,
    state: Ints,
    values: Floats,
    are_roads: Callable[[Ints], Bools],
) -> None:
    """Refuse a value that may be meant as what a terminal state is worth, or may be meant as 0.

    Row i gives `values[i]` to `state[i]`. A road out of the state is never taken, so what it costs
    has one reading.
    """
    worthless = terminals.declared & ~terminals.valued
    lost = np.flatnonzero(worthless[state] & np.isfinite(values) & (values != 0))
    lost = lost[~are_roads(lost)] if len(lost) else lost
    if not len(lost):
        return
    _, firsts = np.unique(state[lost], return_index=True)
    rows = lost[firsts]
    worth = {states[state[row]]: _tidy(values[row]) for row in rows[:MOST_NAMED]}
    more = f", and so on for {len(rows) - MOST_NAMED:,} more" if len(rows) > MOST_NAMED else ""
    raise ModelError(
        f"A terminal state has a {sense}, but nothing is done there. If that is what arriving is "
        f"worth, say ",
        Option("terminal", worth),
        f"{more}. If it is to be ignored, say ",
        Option("terminal", dict.fromkeys(worth, 0)),
        ".",
    )


def _tidy(value: float) -> float:
    return int(value) if value == round(value) and abs(value) < 2**53 else float(value)


def warn_of_free_traps(dynamics: Dynamics, free: Bools, states: Labels) -> None:
    """With discount 1, a closed set of states in which all is free is as good as a goal."""
    idle = dynamics.every(free & (dynamics.ending == 0))
    if not idle.any():
        return
    from scipy.sparse import csgraph

    pairs = np.flatnonzero(dynamics.spread(idle))
    rows = dynamics.transitions[pairs]
    sources = np.repeat(dynamics.pair_states[pairs], np.diff(rows.indptr))
    shape = (dynamics.n_states, dynamics.n_states)
    graph = sparse.csr_array((rows.data, (sources, rows.indices)), shape=shape)
    count, component = csgraph.connected_components(graph, connection="strong")
    can_leave = np.zeros(count, dtype=bool)
    can_leave[component[sources[component[sources] != component[rows.indices]]]] = True
    traps = np.flatnonzero(idle & ~can_leave[component])
    if len(traps):
        names = listing((repr(states[trap]) for trap in traps), len(traps), separator=", ")
        warn(
            f"From {names} nothing is ever paid and no terminal state is reached, so with "
            f"discount 1 arriving there counts as ending. If that is meant, declare it terminal. "
            f"If it is a trap to avoid, give it a cost."
        )
