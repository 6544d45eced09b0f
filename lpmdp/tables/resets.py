"""The rows of a log in which a vector environment reset itself.

By default it spends a step on each reset, worth 0, from an episode's last state to the next one's
first. It can also reset within the last step, whose true next state is then lost.
"""

import numpy as np

from lpmdp._base.arrays import Bools
from lpmdp._base.errors import ModelError, Option
from lpmdp.tables.cells import BLANK
from lpmdp.tables.episodes import Rows

_ENOUGH_STOPS = 3  # for a pattern in all of them to be no accident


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
    if (are_final and restart.any()) or (
        is_pattern and (to_one_start or rows.values[~spent].all())
    ):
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
