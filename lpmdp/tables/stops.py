"""How each episode of a log stops: by an ending, a time limit, the record's end, or a reset.

A vector environment resets itself. By default it spends a step on that, worth 0, from an episode's
last state to the next one's first. It can also reset within the last step, whose true next state is
then lost.
"""

import numpy as np

from lpmdp._base.arrays import Bools, Ints
from lpmdp._base.errors import ModelError, Option
from lpmdp.tables.cells import BLANK
from lpmdp.tables.episodes import Rows
from lpmdp.tables.table import Table, key_of

_ENOUGH_EPISODES = 5  # for their one length to be no accident
_ENOUGH_ROWS = 15  # and the same for the steps in fewer, longer ones
_ODD_ENDING = 3  # so many endings were due after a kind of step that had had none
_BY_CHANCE = 0.001  # a pattern of endings that is likelier than this may be no pattern
_MISSED_STOPS = 6  # none of so many that were due happens by chance once in 400 times
_ENOUGH_STOPS = 3  # for a pattern of resets in all of them to be no accident


def may_hide_limits(table: Table) -> bool:
    """Whether the column of endings has a name, such as done, that people also give time limits."""
    if "ends" not in table or "truncated" in table:
        return False
    name = key_of(table.header.name_of("ends")).removeprefix("is")
    return not name.startswith(("ends", "terminat"))


def mark_time_limits(rows: Rows, cut_short: bool | None, ordered: bool) -> None:
    """Where `done` may stand for a time limit too, as in old Gym, tell the two apart."""
    done = rows.terminated
    if cut_short is False or not done.any():
        return
    # An ending belongs to the state that was reached or, if that is not given, to the last pair.
    is_given = bool((rows.after[done] != BLANK).all())
    kind = _numbered(rows.after if is_given else rows.pair)
    steps = np.bincount(kind)
    goes_on = np.bincount(kind, rows.goes_on if ordered else ~done) > 0
    if ordered:
        age = _ages(rows)
        limit = age.max()
        at_limit = done & (age == limit)
        if limit == 1 or not at_limit.any() or (~done & (age == limit))[:-1].any():
            return
        sign = f"Episodes are marked as done after {limit:,} steps, and none is longer"
    else:
        at_limit = done
        goes_on[kind[np.isin(rows.after, rows.state)]] = True
        sign = "Steps are marked as done though others go on from where they led"

    earlier = np.bincount(kind, done & ~at_limit)
    doubtful = at_limit & goes_on[kind]
    kinds = kind[doubtful]
    # The longest episode had to end somehow, so the least likely ending is no evidence.
    chances = np.sort((np.bincount(kind, done) / steps)[kinds])[1:]
    are_certain = not (goes_on & (earlier > 0)).any()  # other endings never fail to happen
    is_odd = (earlier[kinds] == 0) & (steps[kinds] * earlier.sum() / len(done) >= _ODD_ENDING)
    is_limit = len(kinds) > 0 and (
        chances.prod() < _BY_CHANCE
        or is_odd.any()
        or (are_certain and (len(kinds) > 1 or (is_given and earlier.any())))
    )
    if is_limit and not cut_short:
        raise _stop_in_doubt(rows, doubtful, sign)
    has_other_stops = (rows.is_last & ~done)[:-1].any()  # to which cut_short can refer
    if not cut_short or (has_other_stops and not is_limit):
        return
    if is_limit or are_certain:
        cut = doubtful
        if ordered and (is_limit or not earlier.any()):  # also in states met only at the limit
            cut = cut | (at_limit & (earlier[kind] == 0))
        rows.terminated = done & ~cut
        rows.truncated |= cut
    else:
        name = rows.table.header.name_of("ends")
        raise ModelError(
            f"Every episode is marked as {name!r}, at no one length, so none is cut short. If the "
            f"mark only shows where each record stops, pass ",
            Option("columns", {name: "truncated"}),
            "; if the episodes end there, ",
            Option("cut_short", False),
            ".",
        )


def mark_endings(rows: Rows, closing: Bools, cut_short: bool | None) -> None:
    """Say of each episode's last step whether it ended, or was cut short."""
    table = rows.table
    unmarked = rows.is_last & ~(rows.terminated | rows.truncated)
    if "ends" not in table and "episode" in table and not cut_short:
        reached = np.where(closing, rows.state, rows.after)
        ended = unmarked if cut_short is False else unmarked & (reached == BLANK)
        if cut_short is None:
            _refuse_doubtful_stops(rows, closing, unmarked, reached)
            # Beside a column of time limits, the log's last row may be just where it stops.
            ended[-1] &= "truncated" not in table or rows.pair[-1] not in rows.pair[rows.goes_on]
        rows.terminated |= ended
        unmarked = unmarked & ~ended
    # The end of the log needs no mark, so one is added only to match the other episodes.
    unmarked[-1] &= "episode" in table and "truncated" not in table
    rows.truncated |= unmarked
    rows.terminated[np.flatnonzero(closing & rows.terminated) - 1] = True


def _refuse_doubtful_stops(rows: Rows, closing: Bools, unmarked: Bools, reached: Ints) -> None:
    """With no column of endings, a last state means cut short, and the lack of one an ending."""
    given = unmarked & (reached != BLANK)
    if given.any():
        is_left = np.isin(reached[given], rows.state[~closing])
        if not is_left.any() and np.array_equal(given, unmarked):
            raise _stop_in_doubt(rows, given, "Every episode stops in a state that no row leaves")
        if rows.truncated.any() and given[:-1].any() and "truncated" in rows.table:
            raise _stop_in_doubt(rows, given, "Some episodes stop without being truncated")
        return
    if "truncated" in rows.table or rows.is_last.all():
        return

    age = _ages(rows)
    lengths = age[unmarked]
    is_long = len(lengths) >= _ENOUGH_EPISODES or lengths.sum() >= _ENOUGH_ROWS
    if is_long and lengths.min() == lengths.max():
        raise _stop_in_doubt(rows, unmarked, f"Every episode has {lengths[0]:,} steps")
    pair = _numbered(rows.pair)
    stops = np.bincount(pair, unmarked)
    mostly_stop = np.bincount(pair, ~unmarked)[stops > 0].sum() < len(lengths)
    # That says nothing where long episodes each stop after a step that was never taken before.
    if mostly_stop and (2 * np.count_nonzero(stops) <= len(lengths) or lengths.mean() <= 2):
        return
    # A record stops whatever the step, while real endings spare some pairs. Compare each step with
    # those of its age, since a machine that has been followed for longer is also more worn.
    due = np.bincount(pair, (np.bincount(age, unmarked) / np.maximum(np.bincount(age), 1))[age])
    spared = np.exp(-due)  # the chance that a pair sees no stop, if records merely stop
    excess = due[stops == 0].sum() - due @ spared
    at_limit = unmarked & (age == lengths.max())
    if excess < max(_MISSED_STOPS, 4 * np.sqrt(due**2 @ (spared * (1 - spared)))):
        raise _stop_in_doubt(rows, unmarked, "No kind of step accounts for where episodes stop")
    if np.prod(np.sort((stops / np.bincount(pair))[pair[at_limit]])[1:]) < _BY_CHANCE:
        raise _stop_in_doubt(rows, at_limit, f"Many episodes stop at {lengths.max():,} steps")


def _stop_in_doubt(rows: Rows, stops: Bools, sign: str) -> ModelError:
    return ModelError(
        f"{sign}, as on {rows.table.where(int(stops.argmax()))}. If only the record stops there, "
        f"and more would have been paid, pass ",
        Option("cut_short", True),
        "; if they do end, ",
        Option("cut_short", False),
        ". If some do each, mark the endings in a column `ends`.",
    )


def _ages(rows: Rows) -> Ints:
    """Each row's number in its episode, from 1."""
    numbers = np.arange(1, len(rows.state) + 1)
    before = np.maximum.accumulate(np.where(rows.goes_on, 0, numbers))
    ages: Ints = numbers - np.append(0, before[:-1])
    return ages


def _numbered(keys: Ints) -> Ints:
    import pandas as pd

    numbers: Ints = pd.factorize(keys)[0]
    return numbers


def spent_on_resets(rows: Rows, resets: bool | None) -> Bools:
    """The rows that only lead from an episode's last state to a new first one."""
    none = np.zeros(len(rows.state), dtype=bool)
    stopped = rows.terminated | rows.truncated
    # Where ends fall inside episodes, those are the environments, and each has rows of its own.
    inside = stopped & ~rows.is_last
    stops = inside if inside.any() else rows.is_last
    later = np.flatnonzero(stops[:-1]) + 1
    if resets is False or not len(later) or (rows.values[later] == 0).mean() <= 0.5:
        return none
    spent = none.copy()
    spent[later] = True
    starts = rows.state[np.append(True, (rows.is_last & ~stops)[:-1]) & ~spent]
    if np.isin(rows.state[later], starts).all():
        return none  # they are ordinary first steps

    is_given = "next_state" in rows.table
    fits = (rows.values[later] == 0) & ~stopped[later] & (rows.action[later] != BLANK)
    if is_given:
        fits &= rows.state[later] == rows.after[later - 1]
    if not fits.all():
        _refuse_scattered_resets(rows, spent)
        return none
    if resets:
        return spent

    # Three signs: nothing else acts where episodes end, all lead to the one start, or no other
    # step is worth 0.
    after = rows.after if is_given else np.roll(rows.state, -1)
    endings = rows.state[later[rows.terminated[later - 1]]]
    are_final = len(endings) > 0 and not np.isin(endings, rows.state[~spent]).any()
    restart = np.isin(after[spent & (~rows.is_last | is_given)], starts)
    moves = rows.moves_to(after)
    is_new = ~np.isin(moves[spent], moves[~spent & (rows.values == 0)])
    is_pattern = len(later) >= _ENOUGH_STOPS and is_new.any()
    to_one_start = restart.all() and np.ptp(starts) == 0
    stand_out = is_pattern and (to_one_start or rows.values[~spent].all())
    if stand_out or (are_final and restart.any()):
        return spent
    if is_given and (are_final or (is_pattern and is_new.mean() > 0.5)):
        raise _resets_in_doubt(
            f"Every episode is followed by a step worth 0 from its last state, as on "
            f"{rows.table.where(later[0])}"
        )
    return none


def _refuse_scattered_resets(rows: Rows, first_steps: Bools) -> None:
    """Among the episodes of several environments, a reset does not follow its own ending."""
    endings = rows.after[rows.terminated & (rows.after != BLANK)]
    final = np.setdiff1d(endings, rows.state[~first_steps])
    spent = first_steps & (rows.values == 0) & np.isin(rows.state, final)
    if 2 * np.count_nonzero(spent) > len(endings) > 0:
        raise ModelError(
            f"The step on {rows.table.where(int(spent.argmax()))} starts where episodes end, as "
            f"when a vector environment spends a step on a reset. Number the environments, and not "
            f"their episodes, in the column `episode`. If it is a real step, pass ",
            Option("resets", False),
            ".",
        )


def hidden_by_resets(rows: Rows, resets: bool | None) -> Bools:
    """The steps that were cut short, and show the next episode's start as their next state."""
    cut = rows.truncated & ~rows.terminated
    stops = np.flatnonzero((rows.truncated | rows.terminated)[:-1] & (rows.after != BLANK)[:-1])
    is_chained = len(stops) and (rows.after[stops] == rows.state[stops + 1]).all()
    if resets is False or "next_state" not in rows.table or not is_chained:
        return np.zeros_like(cut)
    if resets or not cut.any():
        return cut
    # A run that is merely cut into pieces joins up too, but by moves that it also makes elsewhere.
    pair = rows.pair
    moves = rows.moves_to(rows.after)
    is_new = np.isin(pair[cut], pair[~cut]) & ~np.isin(moves[cut], moves[~cut])
    if len(stops) >= _ENOUGH_STOPS and is_new.any():
        is_one_start = (rows.after[stops] == rows.state[0]).all()
        moves_recur = 4 * len(np.unique(moves)) < len(moves)
        if is_one_start or (moves_recur and is_new.sum() >= max(_ENOUGH_STOPS, len(is_new) / 2)):
            row = int(np.flatnonzero(cut)[is_new.argmax()])
            raise _resets_in_doubt(
                f"Every episode stops in the state in which the next begins, as on "
                f"{rows.table.where(row)}"
            )
    return np.zeros_like(cut)


def _resets_in_doubt(sign: str) -> ModelError:
    return ModelError(
        f"{sign}. If that is a vector environment resetting itself, leave such steps out with ",
        Option("resets", True),
        "; if they are real, pass ",
        Option("resets", False),
        ".",
    )
