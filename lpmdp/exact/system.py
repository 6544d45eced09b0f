"""A chain's linear equations, solved one strongly connected component after another.

The matrix is D - M, as in `lpmdp.linalg.elimination`. In the order of the components it is block
triangular, so only the blocks need solving. Most are single states, or thin: short cycles and
narrow bands, which fill in little when eliminated in the order of a depth-first search. `_Thin`
does those, with no subtraction and no set-up. A wide `_Block` is handed to a general method.
"""

from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import numpy as np

from lpmdp._base.arrays import Floats, Ints, Sparse
from lpmdp._base.jit import Indices, Rows, kernel, rows_of
from lpmdp._base.tolerances import ACCURATE, EPSILON, TINY
from lpmdp.exact.relaxation import Relaxation
from lpmdp.linalg.elimination import LEAST_PIVOT, Elimination, Pattern
from lpmdp.linalg.sparse import fills_in
from lpmdp.model.graph import Components, components

# A component is wide once its elimination has taken more multiply-adds than setting up a general
# method would, which is about this many, and this many more for each transition read so far.
_SET_UP = 500_000
_PER_TRANSITION = 20


class _Factors(NamedTuple):
    """States go by their places in the order. Row i of L is start[i]:middle[i], and U follows.

    L also holds the moves to earlier components, whose values are known when they are needed.
    """

    start: Indices
    middle: Indices
    column: Indices
    value: Floats
    pivot: Floats


class _Scratch(NamedTuple):
    place: Indices  # each state's place in the order
    escape: Floats  # each finished row's chance of leaving its component
    row: Floats  # the row at hand, by place
    earlier: Indices  # the places in it that are still to be eliminated
    later: Indices  # and those that go to U


@kernel
def _eliminate(
    moves: Rows,
    leak: Floats,
    parts: Components,
    factors: _Factors,
    scratch: _Scratch,
    begin: int,
    skip: int,
) -> int:
    """Factorise from component `begin` on, and return the first that is wide, or else the count.

    Component `skip` gets only its moves to earlier components.
    """
    start, middle, column, value, pivot = factors
    place, escape, row, earlier, later = scratch
    for part in range(begin, len(parts.cuts) - 1):
        low = parts.cuts[part]
        allowance = np.int64(_SET_UP)
        for i in range(low, parts.cuts[part + 1]):
            state = parts.order[i]
            filled = np.int64(start[i])
            leaving = leak[state]
            n_earlier = 0
            n_later = 0
            for entry in range(moves.start[state], moves.start[state + 1]):
                j = place[moves.column[entry]]
                allowance += _PER_TRANSITION
                if j < low:
                    column[filled] = j
                    value[filled] = moves.value[entry]
                    filled += 1
                    leaving += moves.value[entry]
                elif j != i and part != skip:
                    if row[j] == 0.0 and j < i:
                        earlier[n_earlier] = j
                        n_earlier += 1
                    elif row[j] == 0.0:
                        later[n_later] = j
                        n_later += 1
                    row[j] += moves.value[entry] + TINY  # so that 0 means absent
            # Replace each move to an earlier state by the moves that follow from there.
            while n_earlier > 0:
                least = 0
                for other in range(1, n_earlier):
                    if earlier[other] < earlier[least]:
                        least = other
                k = earlier[least]
                n_earlier -= 1
                earlier[least] = earlier[n_earlier]
                visits = row[k] / pivot[k]
                row[k] = 0.0
                column[filled] = k
                value[filled] = visits
                filled += 1
                leaving += visits * escape[k]
                allowance -= 4 + n_earlier + np.int64(start[k + 1] - middle[k])
                for entry in range(middle[k], start[k + 1]):
                    j = column[entry]
                    if j != i:  # coming back is not leaving
                        if row[j] == 0.0 and j < i:
                            earlier[n_earlier] = j
                            n_earlier += 1
                        elif row[j] == 0.0:
                            later[n_later] = j
                            n_later += 1
                        row[j] += visits * value[entry] + TINY
            middle[i] = filled
            escape[i] = leaving
            for other in range(n_later):
                j = later[other]
                column[filled] = j
                value[filled] = row[j]
                filled += 1
                leaving += row[j]
                row[j] = 0.0
            start[i + 1] = filled
            pivot[i] = leaving if leaving > LEAST_PIVOT else LEAST_PIVOT
            if part == skip:
                pivot[i] = 1.0
            elif allowance < 0 or filled + len(moves.value) + len(row) > len(value):
                return part
    return len(parts.cuts) - 1


@kernel
def _substitute(factors: _Factors, cuts: Indices, x: Floats) -> None:
    """Solve with L and then U in each of these components, in place."""
    start, middle, column, value, pivot = factors
    for part in range(len(cuts) - 1):
        for i in range(cuts[part], cuts[part + 1]):
            total = x[i]
            for entry in range(start[i], middle[i]):
                total += value[entry] * x[column[entry]]
            x[i] = total
        for k in range(np.int64(cuts[part + 1]) - 1, np.int64(cuts[part]) - 1, -1):
            total = x[k]
            for entry in range(middle[k], start[k + 1]):
                total += value[entry] * x[column[entry]]
            x[k] = total / pivot[k]


@kernel
def _substitute_transposed(factors: _Factors, cuts: Indices, x: Floats) -> None:
    """The same steps transposed, from the last to the first."""
    start, middle, column, value, pivot = factors
    for part in range(len(cuts) - 2, -1, -1):
        for i in range(cuts[part], cuts[part + 1]):
            x[i] /= pivot[i]
            for entry in range(middle[i], start[i + 1]):
                x[column[entry]] += value[entry] * x[i]
        for k in range(np.int64(cuts[part + 1]) - 1, np.int64(cuts[part]) - 1, -1):
            for entry in range(start[k], middle[k]):
                x[column[entry]] += value[entry] * x[k]


class _Thin:
    """The thin components' factors, and a list of the wide components that they leave out.

    Vectors here are by place: x[place[s]] belongs to state s.
    """

    def __init__(self, moves: Sparse, leak: Floats, parts: Components):
        size = len(leak)
        self.parts = parts
        self.count = len(self.parts.cuts) - 1
        self.place = np.empty(size, dtype=np.uint32)
        self.place[self.parts.order] = np.arange(size, dtype=np.uint32)
        self.wide: list[int] = []
        self._factors = _Factors(
            np.zeros(size + 1, dtype=np.uint32),
            np.empty(size, dtype=np.uint32),
            np.empty(0, dtype=np.uint32),
            np.empty(0),
            np.empty(size),
        )
        spare = 2 * (moves.nnz + size)  # no row, and no skipped component, is longer than half
        self._make_room(2 * spare + min(size**2, _SET_UP // 20))
        lists = np.empty((2, size), dtype=np.uint32)
        scratch = _Scratch(self.place, np.empty(size), np.zeros(size), lists[0], lists[1])
        given = (rows_of(moves), leak, self.parts)
        part = _eliminate(*given, self._factors, scratch, 0, -1)
        while part < self.count:
            room = len(self._factors.value)
            skip = part
            if int(self._factors.start.max()) + spare // 2 > room:
                self._make_room(4 * room)
                skip = -1
            else:
                self.wide.append(part)
            part = _eliminate(*given, self._factors, scratch, part, skip)

    def _make_room(self, entries: int) -> None:
        column = np.empty(entries, dtype=np.uint32)
        value = np.empty(entries)
        used = self._factors.start.max()
        column[:used] = self._factors.column[:used]
        value[:used] = self._factors.value[:used]
        self._factors = self._factors._replace(column=column, value=value)

    def states_of(self, part: int) -> Ints:
        return np.sort(self.parts.order[self.parts.cuts[part] : self.parts.cuts[part + 1]])

    def substitute(self, x: Floats, begin: int, end: int, transposed: bool) -> None:
        """Solve components begin:end in place. A wide one only trades values with earlier ones."""
        steps = _substitute_transposed if transposed else _substitute
        steps(self._factors, self.parts.cuts[begin : end + 1], x)


class _Block:
    """Equations that are solved together: by iteration while that works, else by elimination."""

    def __init__(self, moves: Sparse, leak: Floats, iterate: bool):
        self._moves = moves
        self._leak = leak
        self.iterate = iterate
        self._sides: dict[bool, tuple[Sparse, Relaxation]] = {}

    def attempt(self, b: Floats, transposed: bool, guess: Floats | None) -> Floats | None:
        """Restarted iteration on the true residual, or None if it stalls above rounding error."""
        if transposed not in self._sides:
            side = self._moves.T.tocsr() if transposed else self._moves
            relaxation = Relaxation(rows_of(side), np.diff(side.indptr), 1.0, np.arange(len(b)))
            self._sides[transposed] = (side, relaxation)
        moves, relaxation = self._sides[transposed]
        x = np.zeros(len(b)) if guess is None else guess.copy()
        previous = np.inf
        with np.errstate(all="ignore"):  # a breakdown shows as a stall
            while True:
                residual = b + moves @ x - x
                size = float(np.abs(residual).max())
                floor = 4 * EPSILON * max(np.abs(x).max(), np.abs(b).max())
                if size <= floor < np.inf:
                    return x
                if not size < previous / 2:
                    return x if size <= 1000 * floor < np.inf else None
                previous = size
                x += size * relaxation.krylov(residual / size, max(ACCURATE, floor / size / 2))

    def solve(self, b: Floats, transposed: bool, guess: Floats | None) -> Floats:
        if self.iterate:
            found = self.attempt(b, transposed, guess)
            if found is not None:
                return found
            self.iterate = False
        return self._elimination.solve(b, transposed=transposed)

    @cached_property
    def _elimination(self) -> Elimination:
        return Elimination(self._moves, self._leak)


class ChainSystem:
    """Solves x = b + Mx or its transpose, where each row of M ≥ 0 and its `leak` sum to 1.

    Parameters
    ----------
    moves, leak
        For a policy's chain, βP and 1 - β + β · ending. Every state must be able to reach a leak.
    iterate : bool or None
        True tries iteration on the whole chain at once, for a caller who knows from a like chain
        that it suits. False never iterates, and takes a shared pattern that is known already with
        no look at the components. None judges each component by its fill.
    parts : Components
        Those of `moves`, if the caller has them.
    shared : function
        Gives a pattern of elimination that serves this chain and others like it, or None. It is
        told whether a pattern is worth finding, as when one wide component holds most states.
    """

    def __init__(
        self,
        moves: Sparse,
        leak: Floats,
        iterate: bool | None = None,
        parts: Components | None = None,
        shared: Callable[[bool], Pattern | None] = lambda find: None,
    ):
        self._moves = moves
        self._leak = leak
        self._may_iterate = iterate is not False
        self._parts = parts
        self._shared = shared
        self._at_once = _Block(moves, leak, iterate=True) if iterate else None

    @cached_property
    def _thin(self) -> _Thin:
        parts = self._parts or components(self._moves.indptr, self._moves.indices)
        return _Thin(self._moves, self._leak, parts)

    @cached_property
    def _blocks(self) -> dict[int, tuple[Ints, _Block]]:
        """The wide components, each with its states."""
        blocks = {}
        for part in self._thin.wide:
            states = self._thin.states_of(part)
            rows = self._moves[states]
            moves = rows[:, states]
            leak = self._leak[states] + rows @ (self._thin.parts.label != part).astype(float)
            blocks[part] = (states, _Block(moves, leak, self._may_iterate and fills_in(moves)))
        return blocks

    @cached_property
    def _whole(self) -> Elimination | None:
        """The whole chain's factors, if it is mostly one wide component with a shared pattern."""
        pattern = self._shared(False)
        if pattern is None or self._may_iterate:
            sizes = np.diff(self._thin.parts.cuts)[self._thin.wide] if self._thin.wide else [0]
            if 2 * max(sizes) <= len(self._leak):
                return None
        if pattern is None and not any(block.iterate for _, block in self._blocks.values()):
            pattern = self._shared(True)
        return None if pattern is None else Elimination(self._moves, self._leak, pattern)

    def _iterated_sizes(self) -> list[int]:
        if self._at_once is not None:
            return [len(self._leak)]
        if self._whole is not None:
            return []
        return [len(states) for states, block in self._blocks.values() if block.iterate]

    @property
    def is_exact(self) -> bool:
        """Whether all is eliminated, so that for b ≥ 0 every entry of x keeps its digits."""
        return not self._iterated_sizes()

    @property
    def is_thin(self) -> bool:
        """Whether the factors cost no more than a few sweeps."""
        return self._at_once is None and not self._thin.wide

    @property
    def iterate(self) -> bool:
        """Whether iteration serves for most of the states."""
        return 2 * max(self._iterated_sizes(), default=0) > len(self._leak)

    def solve(
        self,
        b: Floats,
        *,
        transposed: bool = False,
        guess: Floats | None = None,
    ) -> Floats:
        """The answer, to rounding error. Iteration starts from `guess`."""
        if b.ndim == 2:
            if not transposed and self._at_once is None and self._whole is not None:
                return self._whole.solve(np.ascontiguousarray(b))
            return np.column_stack([self.solve(column, transposed=transposed) for column in b.T])
        if not b.any():
            return np.zeros(len(b))
        if self._at_once is not None:
            found = self._at_once.attempt(b, transposed, guess)
            if found is not None:
                return found
            self._at_once = None  # Krylov methods stall on long chains and cycles, which are thin
        if self._whole is not None:
            return self._whole.solve(b, transposed=transposed)
        return self._by_component(b, transposed, guess)

    def _by_component(self, b: Floats, transposed: bool, guess: Floats | None) -> Floats:
        thin = self._thin
        x = b.take(thin.parts.order).astype(float, copy=False)

        def solve_block(part: int) -> None:
            states, block = self._blocks[part]
            places = thin.place[states]
            near = None if guess is None else guess[states]
            x[places] = block.solve(x[places], transposed, near)

        # Values flow back from where the chain ends, and visits flow on towards there.
        if transposed:
            end = thin.count
            for part in reversed(thin.wide):
                thin.substitute(x, part + 1, end, transposed)
                solve_block(part)
                end = part + 1
            thin.substitute(x, 0, end, transposed)
        else:
            begin = 0
            for part in thin.wide:
                thin.substitute(x, begin, part + 1, transposed)
                solve_block(part)
                begin = part + 1
            thin.substitute(x, begin, thin.count, transposed)
        return x.take(thin.place)
