"""Linear programs: scaled for SciPy's HiGHS, checked as given, and redone exactly if need be.

HiGHS's tolerances are absolute, and it drops the entries that it finds small. Its answer is
therefore about a nearby program, whose optimum may be far away.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import sparse

from lpmdp._base.arrays import Floats, Ints, Sparse, power_of_two, typical_size
from lpmdp._base.threads import interruptible
from lpmdp._base.tolerances import FEASIBLE, rounding_error
from lpmdp.linalg.simplex import Rationals, Status, Tableau

# The exact method's time grows as rows⁴ × columns, since its numbers grow with the rows.
_QUICKER_THAN_HIGHS = 20_000
_ABOUT_A_SECOND = 10_000_000


class Answer(NamedTuple):
    """The optimum, and its rise for each unit of rise in each total. Both are 0 unless solved."""

    status: Status
    x: Floats
    prices: Floats
    iterations: int
    checked: bool  # whether the status, x and the prices are known to hold for the program given


@dataclass(frozen=True)
class Program:
    """Minimise costs @ x over x ≥ 0, with matrix @ x = totals.

    In the last `inequalities` rows, matrix @ x may also be less than the total.
    """

    costs: Floats
    matrix: Sparse  # or dense
    totals: Floats
    inequalities: int = 0

    @property
    def is_small(self) -> bool:
        """Whether the exact method can be afforded."""
        return exact_is_affordable(*self.matrix.shape)

    def solve(self, max_iterations: int | None = None) -> Answer:
        """By HiGHS and, if its answer fails the check and the program is small, exactly."""
        answer = self.solve_with_highs(max_iterations)
        if answer.checked or answer.status is Status.CAPPED or not self.is_small:
            return answer
        return self.solve_exactly()

    def solve_closely(self) -> Answer:
        """As `solve`, but exactly from the first if that is also the quicker."""
        rows, columns = self.matrix.shape
        return self.solve_exactly() if rows**4 * columns <= _QUICKER_THAN_HIGHS else self.solve()

    def solve_exactly(self) -> Answer:
        matrix = self.matrix.toarray() if sparse.issparse(self.matrix) else self.matrix
        return exact_answer(self.costs, matrix, self.totals, self.inequalities)

    def solve_with_highs(self, max_iterations: int | None = None) -> Answer:
        matrix = sparse.csr_array(self.matrix, copy=True)
        matrix.eliminate_zeros()
        rows = np.repeat(np.arange(matrix.shape[0]), np.diff(matrix.indptr))
        row_scales, column_scales = _balancing_scales(matrix, rows)
        unit = power_of_two(typical_size(row_scales * self.totals))
        column_scales *= unit
        row_scales /= unit
        cost_scale = power_of_two(typical_size(column_scales * self.costs))
        matrix.data *= row_scales[rows] * column_scales[matrix.indices]
        costs = self.costs * column_scales / cost_scale
        scaled = Program(costs, matrix, self.totals * row_scales, self.inequalities)
        answer = _call_highs(scaled, max_iterations)
        solved = answer.status is Status.SOLVED
        # Scaling by powers of two rounds nothing, so this checks the program as it was given.
        return answer._replace(
            x=answer.x * column_scales,
            prices=answer.prices * row_scales * cost_scale,
            checked=solved and scaled._is_optimal(answer.x, answer.prices),
        )

    def reduced_costs(self, prices: Floats) -> tuple[Floats, Floats]:
        """Each column's cost beyond what the prices pay for it, and the size of that sum."""
        reduced = self.costs - self.matrix.T @ prices
        return reduced, np.abs(self.costs) + abs(self.matrix).T @ np.abs(prices)

    def _is_optimal(self, x: Floats, prices: Floats) -> bool:
        """Whether x and the prices are both feasible, and each is 0 where the other has slack."""
        rows = len(self.totals)
        excess = self.matrix @ x - self.totals
        may_fall_short = (np.arange(rows) >= rows - self.inequalities) & (prices == 0)
        miss = np.where(may_fall_short, excess, np.abs(excess))
        magnitudes = abs(self.matrix)
        allowed = magnitudes @ _doubt(x, rows)
        reduced = self.costs - self.matrix.T @ prices
        gain = np.where(x > 0, np.abs(reduced), -reduced)
        allowed_gain = magnitudes.T @ _doubt(prices, rows)
        return bool((miss <= allowed).all() and (gain <= allowed_gain).all())

    def widest(self, answer: Answer) -> Floats:
        """Among the optima, of which `answer` is one, one with the most positive entries."""
        # By complementary slackness, the optima use only these columns and fill the priced rows.
        reduced, sizes = self.reduced_costs(answer.prices)
        free = (answer.x > 0) | (reduced <= FEASIBLE * sizes)
        rows = len(self.totals)
        loose = (np.arange(rows) >= rows - self.inequalities) & (answer.prices == 0)
        order = np.argsort(loose, kind="stable")
        face = sparse.csr_array(self.matrix)[order][:, free]
        count = face.shape[1]
        # Write (1 + t) x = u + w, with u ≤ 1. Some t lets u be 1 wherever x can be positive.
        stretch = sparse.csr_array(-self.totals[order, None])
        search = Program(
            np.repeat([-1.0, 0.0, 0.0], [count, count, 1]),
            sparse.block_array([[face, face, stretch], [sparse.eye_array(count), None, None]]),
            np.concatenate([self.totals[order], np.ones(count)]),
            int(loose.sum()) + count,
        )
        found = search.solve_with_highs()
        x = answer.x.copy()
        if found.status is Status.SOLVED:
            x[free] = (found.x[:count] + found.x[count:-1]) / (1 + found.x[-1])
        return x


def _doubt(solved: Floats, equations: int) -> Floats:
    """How far each number may be off. Unless it is 0, it carries the rounding of the others."""
    sizes = np.abs(solved)
    doubt: Floats = FEASIBLE * sizes + rounding_error(sizes.max(), equations) * (sizes > 0)
    return doubt


def exact_is_affordable(rows: int, columns: int) -> bool:
    return rows**4 * (columns + rows) <= _ABOUT_A_SECOND and rows * columns <= 20_000


def exact_answer(
    costs: Rationals, matrix: Rationals, totals: Rationals, inequalities: int
) -> Answer:
    """Solve a `Program` whose numbers may be Fractions. Only the answer is rounded."""
    rows, columns = matrix.shape
    slacks = np.eye(rows)[:, rows - inequalities :]
    padded = np.concatenate([costs, np.zeros(inequalities)])
    tableau = Tableau(padded, np.hstack([matrix, slacks]), totals)
    status = tableau.solve()
    if status is not Status.SOLVED:
        return Answer(status, np.zeros(columns), np.zeros(rows), tableau.pivots, checked=True)
    return Answer(status, tableau.x[:columns], tableau.prices, tableau.pivots, checked=True)


def _call_highs(program: Program, max_iterations: int | None) -> Answer:
    from scipy.optimize import linprog

    rows, columns = program.matrix.shape
    split = rows - program.inequalities
    result = interruptible(
        lambda: linprog(
            program.costs,
            A_ub=program.matrix[split:],
            b_ub=program.totals[split:],
            A_eq=program.matrix[:split],
            b_eq=program.totals[:split],
            options={
                "primal_feasibility_tolerance": FEASIBLE,
                "dual_feasibility_tolerance": FEASIBLE,
                "maxiter": max_iterations,
            },
        ),
        long=columns > 1000,
    )
    status = Status(result.status)
    if status is not Status.SOLVED:
        return Answer(status, np.zeros(columns), np.zeros(rows), int(result.nit), checked=False)
    prices = np.concatenate([result.eqlin.marginals, np.minimum(result.ineqlin.marginals, 0.0)])
    return Answer(status, np.maximum(result.x, 0.0), prices, int(result.nit), checked=False)


def _balancing_scales(matrix: Sparse, rows: Ints) -> tuple[Floats, Floats]:
    """Factors for the rows and the columns that bring the entries near 1. `rows` has each one's.

    Rows and columns take turns to make their geometric mean 1 (Curtis and Reid). Then each row's
    largest entry is made 1, so that a tolerance on the row means the same in all.
    """
    columns = matrix.indices
    n_rows, n_columns = matrix.shape
    logs = np.log2(np.abs(matrix.data))
    in_row = np.maximum(np.bincount(rows, minlength=n_rows), 1)
    in_column = np.maximum(np.bincount(columns, minlength=n_columns), 1)
    column_logs = np.zeros(n_columns)
    for _ in range(8):
        row_logs = np.bincount(rows, logs - column_logs[columns], n_rows) / in_row
        column_logs = np.bincount(columns, logs - row_logs[rows], n_columns) / in_column
    largest = np.full(n_rows, -np.inf)
    np.maximum.at(largest, rows, logs - column_logs[columns])
    largest[np.isinf(largest)] = 0.0
    return np.exp2(-np.round(largest)), np.exp2(-np.round(column_logs))
