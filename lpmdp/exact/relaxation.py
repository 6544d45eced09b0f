"""Evaluation of one policy, by Gauss-Seidel sweeps in an order that follows its likeliest steps.

If each state comes after its likeliest successor, most of its probability falls on values that
are already new. With two or three successors a pair, one such sweep is worth five plain ones.
"""

from typing import NamedTuple

import numpy as np

from lpmdp._base.arrays import Floats, Ints
from lpmdp._base.jit import Indices, Rows, kernel, unsigned
from lpmdp._base.threads import interruptible

_MOST_STEPS = 500  # of BiCGSTAB between restarts
_STALE = 0.15  # the share of states whose change of action calls for a new order
_LONG = 500_000  # transitions whose many sweeps take long enough to keep Ctrl-C waiting


class Arranged(NamedTuple):
    """One row for each state, stored by place in the order, with room for any of its other rows.

    The discount is in the rows, and self-loops are solved out: v = c + βpv + rest becomes
    v = (c + rest) / (1 - βp), and `stay` is 1 / (1 - βp).
    """

    place: Indices
    rows: Rows
    stop: Indices
    held: Indices  # by state: whose row it now holds
    stay: Floats


@kernel
def _order(
    rows: Rows, choice: Indices, order: Indices, likeliest: Indices, waiting: Indices
) -> None:
    """Fill `order` from the back with states that no state left is likeliest to step to.

    What remains is cycles. `waiting` starts at 0, and counts the states that lead to each.
    """
    start, column, value = rows
    for state in range(len(choice)):
        largest = 0.0
        successor = np.uint32(state)
        for entry in range(start[choice[state]], start[choice[state] + 1]):
            chance = value[entry] if column[entry] != state else 0.0
            successor = column[entry] if chance > largest else successor
            largest = chance if chance > largest else largest
        likeliest[state] = successor
        waiting[successor] += 1
    # Each candidate is written, and kept only if it is ready: a branch would be guessed wrongly.
    free = len(choice) - 1
    for state in range(len(choice)):
        order[free] = state
        free -= waiting[state] == 0
    head = len(choice) - 1
    while head > free:
        successor = likeliest[order[head]]
        head -= 1
        waiting[successor] -= 1
        order[free] = successor
        free -= waiting[successor] == 0
    for state in range(len(choice)):
        member = np.uint32(state)
        while waiting[member] > 0:
            waiting[member] = 0
            order[free] = member
            free -= 1
            member = likeliest[member]


@kernel
def _load(rows: Rows, discount: float, choice: Indices, arranged: Arranged) -> None:
    """Store the chosen rows that are not held already."""
    start, column, value = rows
    place, (first, new_column, new_value), stop, held, stay = arranged
    for state in range(len(choice)):
        pair = choice[state]
        if pair == held[state]:
            continue
        i = place[state]
        filled = np.int64(first[i])
        leaving = 1.0
        for entry in range(start[pair], start[pair + 1]):
            if column[entry] == state:
                leaving -= discount * value[entry]
            else:
                new_column[filled] = place[column[entry]]
                new_value[filled] = discount * value[entry]
                filled += 1
        stay[i] = 1.0
        if leaving < 1.0:
            stay[i] /= leaving
            for stored in range(np.int64(first[i]), filled):
                new_value[stored] *= stay[i]
        stop[i] = filled
        held[state] = pair


@kernel
def _sweep(arranged: Arranged, b: Floats, x: Floats) -> None:
    """x = b + Mx in place. With b = 0, call this x = Gx."""
    start, column, value = arranged.rows
    stop = arranged.stop
    for i in range(len(x)):
        total = b[i]
        for entry in range(start[i], stop[i]):
            total += value[entry] * x[column[entry]]
        x[i] = total


@kernel
def _relax(
    arranged: Arranged, b: Floats, drop: Floats, work: Floats, shrink: float, most: int
) -> int:
    """Sweep until the change has shrunk by a factor. Returns the sweeps made, negated if not.

    The first row of `work` starts at 0 and gets the answer. Two extrapolations follow each sweep.
    The level that all states share would settle only at the rate of the discount, so it is fitted
    by least squares: raising it by 1 lowers a sweep's change by `drop`. Then Anderson's step, the
    best mix of the last two sweeps, removes the slowest part that is left.
    """
    start, column, value = arranged.rows
    stop = arranged.stop
    x = work[0]
    change = work[1]
    last_x = work[2]
    last_change = work[3]
    drop_size = 0.0
    for i in range(len(x)):
        drop_size += drop[i] * drop[i]
    first_size = 0.0
    last_size = 0.0
    for sweeps in range(1, most + 1):
        size = 0.0
        along_drop = 0.0
        along_last = 0.0
        for i in range(len(x)):
            total = b[i]
            for entry in range(start[i], stop[i]):
                total += value[entry] * x[column[entry]]
            moved = total - x[i]
            x[i] = total
            change[i] = moved
            size += moved * moved
            along_drop += moved * drop[i]
            along_last += moved * last_change[i]
        level = along_drop / drop_size if drop_size > 0 else 0.0
        size -= level * along_drop
        apart = size - 2 * along_last + last_size
        back = (size - along_last) / apart if sweeps > 1 and apart > 0 else 0.0
        for i in range(len(x)):
            levelled = x[i] + level * (1 - drop[i])
            x[i] = levelled + back * (last_x[i] - levelled)
            last_x[i] = levelled
            last_change[i] = change[i] - level * drop[i]
        last_size = size
        first_size = size if sweeps == 1 else first_size
        if sweeps > 1 and size <= shrink * shrink * first_size:
            return sweeps
    return -most


@kernel
def _stabilised_gradients(arranged: Arranged, r: Floats, work: Floats, enough: float) -> None:
    """Van der Vorst's BiCGSTAB for (I - G)x = r, in his letters.

    `work` starts at 0 but for its second row, the shadow residual. Its first row gets x.
    """
    x = work[0]
    shadow = work[1]
    p = work[2]
    v = work[3]
    t = work[4]
    zeros = work[5]
    previous = 1.0
    alpha = 1.0
    omega = 1.0
    for _ in range(_MOST_STEPS):
        rho = 0.0
        for i in range(len(x)):
            rho += shadow[i] * r[i]
        beta = rho / previous * alpha / omega
        previous = rho
        for i in range(len(x)):
            p[i] = r[i] + beta * (p[i] - omega * v[i])
            v[i] = p[i]
        _sweep(arranged, zeros, v)
        along = 0.0
        for i in range(len(x)):
            v[i] = p[i] - v[i]
            along += shadow[i] * v[i]
        alpha = rho / along
        if not abs(alpha) < np.inf:
            return
        for i in range(len(x)):
            x[i] += alpha * p[i]
            r[i] -= alpha * v[i]
            t[i] = r[i]
        _sweep(arranged, zeros, t)
        along = 0.0
        length = 0.0
        for i in range(len(x)):
            t[i] = r[i] - t[i]
            along += t[i] * r[i]
            length += t[i] * t[i]
        omega = along / length
        if not 0.0 < abs(omega) < np.inf:
            return
        unsettled = False
        for i in range(len(x)):
            x[i] += omega * r[i]
            r[i] -= omega * t[i]
            unsettled |= abs(r[i]) > enough
        if not unsettled:
            return


class Relaxation:
    """Solves x = b + βPx roughly, where P has the chosen rows. The entries of b are near 1 in size.

    `room` is the longest row that each state may choose.
    """

    def __init__(self, rows: Rows, room: Ints, discount: float, choice: Ints):
        self._rows = rows
        self._room = room
        self._discount = discount
        size = len(choice)
        entries = int(room.sum())
        self._is_long = entries > _LONG
        # These are made once, since fresh memory takes longer to get than to sweep.
        start = np.zeros(size + 1, dtype=np.uint32)
        stored = Rows(start, np.empty(entries, dtype=np.uint32), np.empty(entries))
        place, stop, held = np.empty((3, size), dtype=np.uint32)
        self._arranged = Arranged(place, stored, stop, held, np.empty(size))
        self._work = np.zeros((6, size))
        self._arrange(unsigned(choice))

    def _arrange(self, choice: Indices) -> None:
        arranged = self._arranged
        order = np.empty_like(choice)
        _order(self._rows, choice, order, arranged.stop, np.zeros_like(order))
        self._order = order.astype(np.intp)
        arranged.place[self._order] = np.arange(len(order), dtype=np.uint32)
        self._place = arranged.place.astype(np.intp)
        np.cumsum(self._room.take(self._order), dtype=np.uint32, out=arranged.rows.start[1:])
        arranged.held.fill(len(self._rows.start))
        _load(self._rows, self._discount, choice, arranged)
        self._has_drop = False
        self._changed = 0

    def choose(self, choice: Ints, changed: int) -> None:
        """Take another policy, which differs in this many states. The order serves while few do."""
        self._changed += changed
        if self._changed > len(choice) * _STALE:
            self._arrange(unsigned(choice))
        elif changed:
            _load(self._rows, self._discount, unsigned(choice), self._arranged)

    def relax(self, b: Floats, shrink: float, most: int) -> tuple[Floats, int, bool]:
        """x by extrapolated sweeps, their number, and whether the residual shrank so far."""
        work = self._work
        x, drop, scaled = work[0], work[4], work[5]
        x.fill(0.0)
        if not self._has_drop:
            drop.fill(1.0)
            _sweep(self._arranged, x, drop)
            np.subtract(1.0, drop, out=drop)
            self._has_drop = True
        b.take(self._order, out=scaled, mode="clip")  # with no check of bounds, it needs no copy
        scaled *= self._arranged.stay
        arguments = (self._arranged, scaled, drop, work, shrink, most)
        sweeps = interruptible(lambda: _relax(*arguments), long=self._is_long and most > 50)
        return x.take(self._place), abs(sweeps), sweeps > 0

    def krylov(self, b: Floats, enough: float) -> Floats:
        """x by BiCGSTAB, which copes with many slow parts, to a residual of about `enough`."""
        work = np.zeros((6, len(b)))
        # The usual shadow, the residual itself, can be orthogonal to all later ones.
        work[1] = np.random.default_rng(0).random(len(b))
        swept = np.zeros(len(b))
        _sweep(self._arranged, b[self._order] * self._arranged.stay, swept)
        arguments = (self._arranged, swept, work, enough)
        interruptible(lambda: _stabilised_gradients(*arguments), long=self._is_long)
        solved: Floats = work[0][self._place]
        return solved
