"""A chain's linear equations, with each part solved by the method that suits its shape."""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from lpmdp._base.arrays import Floats, Ints, Sparse
from lpmdp._base.jit import rows_of
from lpmdp._base.tolerances import ACCURATE, EPSILON
from lpmdp.exact.relaxation import Relaxation
from lpmdp.exact.triangular import Triangular
from lpmdp.linalg.elimination import Elimination, Pattern
from lpmdp.linalg.sparse import fills_in
from lpmdp.model.graph import Components, components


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
        that it suits. False never iterates. None judges each component by its fill.
    parts : Components
        Those of `moves`, if the caller has them.
    shared : function
        Gives a pattern of elimination that serves this chain and others like it, or None. It is
        asked only if one wide component holds most of the states, and is told whether a pattern
        is worth finding.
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
    def _thin(self) -> Triangular:
        parts = self._parts or components(self._moves.indptr, self._moves.indices)
        return Triangular(self._moves, self._leak, parts)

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
        sizes = np.diff(self._thin.parts.cuts)[self._thin.wide] if self._thin.wide else [0]
        if 2 * max(sizes) <= len(self._leak):
            return None
        pattern = self._shared(False)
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
