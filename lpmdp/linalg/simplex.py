"""The simplex method in whole numbers, for small programs whose answer must not be rounded."""

import math
from collections.abc import Iterable
from enum import Enum
from fractions import Fraction
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lpmdp._base.arrays import Floats

Rationals = NDArray[Any]  # of floats, whole numbers or Fractions


class Status(Enum):
    """How a linear program came out, numbered as in `scipy.optimize.linprog`."""

    SOLVED = 0
    CAPPED = 1
    INFEASIBLE = 2
    UNBOUNDED = 3
    FAILED = 4


def _whole_numbers(numbers: Iterable[Any]) -> tuple[list[int], int]:
    """The numbers times their common denominator, and that denominator."""
    ratios = [number.as_integer_ratio() for number in numbers]
    common = math.lcm(*(below for _, below in ratios))
    return [above * (common // below) for above, below in ratios], common


class Tableau:
    """Minimises c @ x over x ≥ 0 with Ax = b, exactly.

    The table has a row for each equation, one for the costs, and one for phase one, which finds a
    feasible start by driving out an artificial variable for each equation. All the entries share
    one denominator, the last pivot, so that no fraction need ever be reduced (Edmonds's method).
    """

    def __init__(self, costs: Rationals, matrix: Rationals, totals: Rationals):
        self._rows, self._columns = matrix.shape
        self._table = np.zeros((self._rows + 2, self._columns + self._rows + 1), dtype=object)
        self._scales = []
        for row, (entries, total) in enumerate(zip(matrix.tolist(), totals.tolist(), strict=True)):
            whole, scale = _whole_numbers([*entries, total])
            sign = -1 if total < 0 else 1
            self._table[row, : self._columns] = whole[:-1]
            self._table[row, -1] = whole[-1]
            self._table[row] *= sign
            self._table[-1] -= self._table[row]
            self._table[row, self._columns + row] = 1
            self._scales.append(sign * scale)
        self._table[-2, : self._columns], self._cost_scale = _whole_numbers(costs.tolist())
        self._basis = list(range(self._columns, self._columns + self._rows))
        self._denominator = 1
        self.pivots = 0

    def solve(self) -> Status:
        self._descend(objective=-1)
        if self._table[-1, -1] != 0:
            return Status.INFEASIBLE
        for row in range(self._rows):
            usable = np.flatnonzero(self._table[row, : self._columns])
            if self._basis[row] >= self._columns and len(usable):
                self._pivot(row, int(usable[0]))
        return self._descend(objective=-2)

    @property
    def x(self) -> Floats:
        x = np.zeros(self._columns + self._rows)
        x[self._basis] = [_nearest(amount, self._denominator) for amount in self._table[:-2, -1]]
        return x[: self._columns]

    @property
    def prices(self) -> Floats:
        """The rise in the optimum for each unit of rise in each total."""
        reduced = self._table[-2, self._columns : -1]
        below = self._denominator * self._cost_scale
        pairs = zip(reduced, self._scales, strict=True)
        return np.array([_nearest(-cost * scale, below) for cost, scale in pairs])

    def _descend(self, objective: int) -> Status:
        stalled = False
        while True:
            reduced = self._table[objective, : self._columns]
            # The steepest column is quickest, but only the first is sure not to cycle (Bland).
            column = int(np.argmax(reduced < 0) if stalled else np.argmin(reduced))
            if reduced[column] >= 0:
                return Status.SOLVED
            limits = [
                (Fraction(self._table[row, -1], self._table[row, column]), self._basis[row], row)
                for row in np.flatnonzero(self._table[:-2, column] > 0)
            ]
            if not limits:
                return Status.UNBOUNDED
            step, _, row = min(limits)
            stalled = step == 0
            self._pivot(int(row), column)

    def _pivot(self, row: int, column: int) -> None:
        kept = self._table[row] * (1 if self._table[row, column] > 0 else -1)
        crossed = np.outer(self._table[:, column], kept)
        self._table = (self._table * kept[column] - crossed) // self._denominator
        self._table[row] = kept
        self._denominator = kept[column]
        self._basis[row] = column
        self.pivots += 1


def _nearest(above: int, below: int) -> float:
    try:
        return above / below
    except OverflowError:
        return math.inf if above > 0 else -math.inf
