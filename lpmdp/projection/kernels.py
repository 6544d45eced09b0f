"""The projection's compiled steps: semismooth Newton, interior point, and two linear solvers.

The projection of y onto {x ≥ 0, Ax = ξ} is x = max(0, z) with z = y + Aᵀv, where v maximises
ξᵀv - ½‖max(0, z)‖². A Newton step solves A W Aᵀ d = ξ - Ax, where W marks the support of x.
These kernels call each other, so they share a file.
"""

from heapq import heappop, heappush
from typing import NamedTuple

import numpy as np

from lpmdp._base.arrays import Floats
from lpmdp._base.jit import Indices, Rows, kernel
from lpmdp._base.tolerances import EPSILON, FEASIBLE, HALF_THE_DIGITS, SIX_DIGITS, TINY

_FLAT = 0.0001  # a search along a line ends where this share of the first slope is left
_ROUGH = 0.01  # of the residual may be left by a direction, while the support still moves


class Crossings(NamedTuple):
    """A matrix stored by columns, indexed by rows: which columns cross a row, and where."""

    start: Indices
    column: Indices
    entry: Indices


class Cholesky(NamedTuple):
    """L D Lᵀ = A W Aᵀ, on the pattern of AAᵀ's factor, which serves for every W."""

    lower: Rows  # by columns; each begins with its entry of D
    lower_crossings: Crossings
    flow_crossings: Crossings
    weights: Floats  # the W that is factorised
    update_cost: Floats  # of changing one pair's weight, as a share of the cost of refactorising
    scratch: Floats  # all zero between calls


class Gradients(NamedTuple):
    """Work space for conjugate gradients."""

    packed: Rows  # the columns of A √W that are not zero, side by side
    vectors: Floats


class Routes(NamedTuple):
    """The pairs that can lead to each state and, after the last state, those that can end."""

    arrivals: Crossings
    pair_states: Indices


class Iterate(NamedTuple):
    """Newton's state, which the next projection starts from."""

    z: Floats
    v: Floats
    support: Floats
    residual: Floats
    direction: Floats
    slope: Floats  # Aᵀ direction


@kernel
def _factorise(flow: Rows, factor: Cholesky, weights: Floats) -> None:
    """Left-looking: gather column j of A W Aᵀ, then take off the earlier columns that reach it."""
    start, row, lower = factor.lower
    pairs = factor.flow_crossings
    earlier = factor.lower_crossings
    column = factor.scratch
    for j in range(len(column)):
        for c in range(pairs.start[j], pairs.start[j + 1]):
            pair = pairs.column[c]
            entry = pairs.entry[c]
            if weights[pair] != 0.0:
                scale = weights[pair] * flow.value[entry]
                for k in range(entry, flow.start[pair + 1]):
                    column[flow.column[k]] += scale * flow.value[k]
        floor = EPSILON * column[j]
        for c in range(earlier.start[j], earlier.start[j + 1] - 1):  # the last is j itself
            other = earlier.column[c]
            entry = earlier.entry[c]
            if lower[entry] != 0.0:
                scale = lower[entry] * lower[start[other]]
                for k in range(entry, start[other + 1]):
                    column[row[k]] -= scale * lower[k]
        # AAᵀ squares the condition number, so rounding can eat a pivot. Newton mends the error.
        pivot = max(column[j], floor)
        for k in range(start[j], start[j + 1]):
            lower[k] = column[row[k]] / pivot
            column[row[k]] = 0.0
        lower[start[j]] = pivot
    for pair in range(len(weights)):
        factor.weights[pair] = weights[pair]


@kernel
def _rank_one(flow: Rows, factor: Rows, column: Floats, pair: int, change: float) -> bool:
    """Add change · aaᵀ for one pair's column a. Returns false if that lost too many digits.

    Only the columns on one path up the elimination tree change.
    """
    start, row, lower = factor
    if flow.start[pair] == flow.start[pair + 1]:  # at discount 1, waiting moves no flow
        return True
    for k in range(flow.start[pair], flow.start[pair + 1]):
        column[flow.column[k]] = flow.value[k]
    j = flow.column[flow.start[pair]]
    accurate = True
    while True:
        head = column[j]
        column[j] = 0.0
        if head != 0.0:
            old = lower[start[j]]
            new = old + change * head * head
            accurate = accurate and new > SIX_DIGITS * old
            gain = change * head / new
            lower[start[j]] = new
            change = change * old / new
            for k in range(start[j] + 1, start[j + 1]):
                column[row[k]] -= head * lower[k]
                lower[k] += gain * column[row[k]]
        if start[j] + 1 == start[j + 1]:
            return accurate
        j = row[start[j] + 1]


@kernel
def _solve_directly(
    flow: Rows, factor: Cholesky, weights: Floats, b: Floats, d: Floats, afresh: bool
) -> None:
    """Bring the factor up to `weights` in the cheaper way, then solve."""
    cost = 0.0
    for pair in range(len(weights)):
        cost += factor.update_cost[pair] * (weights[pair] != factor.weights[pair])
    usable = cost < 1.0 and not afresh
    for sign in (1.0, -1.0):  # add before removing, so that the matrix stays positive definite
        for pair in range(len(weights) if usable and cost > 0.0 else 0):
            change = weights[pair] - factor.weights[pair]
            if usable and change * sign > 0.0:
                usable = _rank_one(flow, factor.lower, factor.scratch, pair, change)
                factor.weights[pair] = weights[pair]
    if not usable:
        _factorise(flow, factor, weights)

    start, row, lower = factor.lower
    for j in range(len(b)):
        d[j] = b[j]
    for j in range(len(b)):
        head = d[j]
        for k in range(start[j] + 1, start[j + 1]):
            d[row[k]] -= lower[k] * head
    for j in range(len(b) - 1, -1, -1):
        total = d[j] / lower[start[j]]
        for k in range(start[j] + 1, start[j + 1]):
            total -= lower[k] * d[row[k]]
        d[j] = total


@kernel
def _solve_iteratively(
    flow: Rows, space: Gradients, weights: Floats, b: Floats, d: Floats, enough: float
) -> None:
    """Conjugate gradients until no residual exceeds `enough`.

    The preconditioner is Jacobi's plus the constant vector, which A all but annihilates when the
    discount is near 1.
    """
    start, row, value = space.packed
    left = space.vectors[0]
    search = space.vectors[1]
    product = space.vectors[2]
    scaling = space.vectors[3]
    size = len(b)
    for s in range(size):
        d[s] = 0.0
        left[s] = b[s]
        search[s] = 0.0
        scaling[s] = 0.0
    # The support is a fraction of the pairs. Packed, it stays in cache through the iterations.
    count = 0
    filled = 0
    constant = 0.0
    for pair in range(len(weights)):
        if weights[pair] != 0.0:
            root = np.sqrt(weights[pair])
            total = 0.0
            for k in range(flow.start[pair], flow.start[pair + 1]):
                entry = root * flow.value[k]
                row[filled] = flow.column[k]
                value[filled] = entry
                scaling[flow.column[k]] += entry * entry
                total += entry
                filled += 1
            constant += total * total
            count += 1
            start[count] = filled
    for s in range(size):
        scaling[s] = 1.0 / scaling[s]

    before = np.inf
    for _ in range(20 * size + 100):
        largest = 0.0
        total = 0.0
        now = 0.0
        for s in range(size):
            largest = max(largest, abs(left[s]))
            total += left[s]
            now += left[s] * left[s] * scaling[s]
        if not largest > enough:
            return
        level = total / constant
        now += level * total
        carry = now / before
        for s in range(size):
            search[s] = left[s] * scaling[s] + level + carry * search[s]
            product[s] = 0.0
        curvature = 0.0
        for c in range(count):
            along = 0.0
            for k in range(start[c], start[c + 1]):
                along += value[k] * search[row[k]]
            for k in range(start[c], start[c + 1]):
                product[row[k]] += along * value[k]
            curvature += along * along
        length = now / curvature
        before = now
        for s in range(size):
            d[s] += length * search[s]
            left[s] -= length * product[s]


@kernel
def solve_weighted(
    flow: Rows,
    factor: Cholesky | None,
    space: Gradients | None,
    weights: Floats,
    b: Floats,
    d: Floats,
    enough: float,
    afresh: bool,
) -> None:
    """d = (A W Aᵀ)⁻¹ b. Numba never compiles the branch of the solver that is None."""
    if factor is not None:
        _solve_directly(flow, factor, weights, b, d, afresh)
    if space is not None:
        _solve_iteratively(flow, space, weights, b, d, enough)


@kernel
def _transposed_product(flow: Rows, v: Floats, out: Floats) -> None:
    for pair in range(len(out)):
        total = 0.0
        for k in range(flow.start[pair], flow.start[pair + 1]):
            total += flow.value[k] * v[flow.column[k]]
        out[pair] = total


@kernel
def _shift(flow: Rows, y: Floats, now: Iterate) -> float:
    """z = y + Aᵀv. Returns the size of v."""
    _transposed_product(flow, now.v, now.z)
    for pair in range(len(y)):
        now.z[pair] += y[pair]
    size = 0.0
    for s in range(len(now.v)):
        size = max(size, abs(now.v[s]))
    return size


@kernel
def _choose_support(first_pair: Indices, z: Floats, support: Floats) -> int:
    """The positive entries, and each state's largest, which keeps A W Aᵀ positive definite.

    Returns how many pairs came or went.
    """
    changes = 0
    for state in range(len(first_pair) - 1):
        largest = -np.inf
        for pair in range(first_pair[state], first_pair[state + 1]):
            largest = max(largest, z[pair])
        # One comparison, with no branch: the signs are too random to predict.
        least = min(largest, TINY)
        for pair in range(first_pair[state], first_pair[state + 1]):
            wanted = 1.0 * (z[pair] >= least)
            changes += wanted != support[pair]
            support[pair] = wanted
    return changes


@kernel
def choose_ending_support(routes: Routes, z: Floats, support: Floats) -> int:
    """As `_choose_support`, where pairs can form a loop that never ends, and so a singular matrix.

    Each state gets a way to the end by the pairs that are nearest to positive: Prim's tree.
    """
    start, leading, _ = routes.arrivals
    end = len(start) - 2
    shortfall = np.full(end + 1, np.inf)  # of the best pair into the tree; -1 once in the tree
    way_out = np.zeros(end, np.int64)
    heap = [(0.0, end)]
    while heap:
        state = heappop(heap)[1]
        if shortfall[state] < 0.0:
            continue
        shortfall[state] = -1.0
        for entry in range(start[state], start[state + 1]):
            owner = np.int64(routes.pair_states[leading[entry]])
            lacking = max(-z[leading[entry]], 0.0)
            if lacking < shortfall[owner]:
                shortfall[owner] = lacking
                way_out[owner] = leading[entry]
                heappush(heap, (lacking, owner))  # type: ignore[misc]
    changes = 0
    for pair in range(len(z)):
        wanted = 1.0 * (z[pair] >= TINY or way_out[routes.pair_states[pair]] == pair)
        changes += wanted != support[pair]
        support[pair] = wanted
    return changes


@kernel
def _imbalance(flow: Rows, inflow: Floats, now: Iterate, floor: float) -> tuple[float, float]:
    """residual = ξ - Ax, for x = max(z, floor) on the support.

    Returns how far x is from feasible, and its largest entry.
    """
    z = now.z
    residual = now.residual
    support = now.support
    start, row, value = flow
    for s in range(len(inflow)):
        residual[s] = inflow[s]
    size = 0.0
    top = 0.0
    for pair in range(len(z)):
        if support[pair] != 0.0:
            x = max(z[pair], floor)
            size = max(size, -x)
            top = max(top, x)
            for k in range(start[pair], start[pair + 1]):
                residual[row[k]] -= value[k] * x
    total = 0.0
    for s in range(len(inflow)):
        size = max(size, abs(residual[s]))
        total = total + residual[s]
    return (size if np.isfinite(total) else np.inf), top


@kernel
def _line_search(now: Iterate) -> float:
    """The best step along the direction: the root of a rising, piecewise linear derivative."""
    z = now.z
    slope = now.slope
    descent = 0.0
    for s in range(len(now.residual)):
        descent += now.residual[s] * now.direction[s]
    low = 0.0
    high = np.inf
    length = 1.0
    for _ in range(60):
        derivative = -descent
        curvature = 0.0
        for pair in range(len(z)):
            moved = z[pair] + length * slope[pair]
            derivative += (max(moved, 0.0) - max(z[pair], 0.0)) * slope[pair]
            curvature += slope[pair] * slope[pair] if moved > 0.0 else 0.0
        if abs(derivative) <= _FLAT * descent:
            break
        if derivative < 0.0:
            low = length
        else:
            high = length
        length -= derivative / curvature
        if not low < length < high:
            length = (low + high) / 2 if high < np.inf else 4 * low
    return length


@kernel
def newton(
    flow: Rows,
    first_pair: Indices,
    routes: Routes | None,
    inflow: Floats,
    factor: Cholesky | None,
    space: Gradients | None,
    now: Iterate,
    y: Floats,
    x: Floats,
    tolerance: float,
    patience: int,
    searches: int,
) -> bool:
    """Project y, starting from `now`, and return whether x holds the answer.

    Full steps solve the equalities on the support exactly, as policy iteration does. That is
    fastest but can cycle. So once `patience` of them fail to calm the support, up to `searches`
    more steps search along the true Newton direction.
    """
    z = now.z
    latest = _shift(flow, y, now)
    farthest = latest
    unchanged = 0
    fewest = 2 * len(z)
    waited = 0
    for step in range(100 + searches):
        # The last projection's support is a better guess than the signs of z, and is factorised.
        if step == 0:
            changes = len(z)
        elif routes is None:
            changes = _choose_support(first_pair, z, now.support)
        else:
            changes = choose_ending_support(routes, z, now.support)
        unchanged = unchanged + 1 if changes == 0 else 0
        calmer = changes < 0.7 * fewest and waited < patience
        fewest = changes if calmer else fewest
        waited = 0 if calmer else waited + 1
        full = waited < patience
        size, top = _imbalance(flow, inflow, now, -np.inf if full else 0.0)
        # Further steps on the same support are iterative refinement, which has its limit.
        limit = max(tolerance, (4 if unchanged < 3 else 400) * EPSILON * top)
        if step > 0 and size <= limit < np.inf:
            if farthest > 1000 * (latest + top):  # z carries the rounding of a much larger v
                farthest = _shift(flow, y, now)
                unchanged = 0
                waited = 0
                continue
            for pair in range(len(z)):
                x[pair] = max(z[pair], 0.0)
            return True
        if size == np.inf or waited >= patience + searches:
            break
        enough = max(tolerance / 2, size * (_ROUGH if changes else FEASIBLE / 10))
        solve_weighted(
            flow, factor, space, now.support, now.residual, now.direction, enough, unchanged == 1
        )
        _transposed_product(flow, now.direction, now.slope)
        length = 1.0 if full else _line_search(now)
        # z moves by increments. Recomputed from a large v, it would lose the digits of a small x.
        for pair in range(len(z)):
            z[pair] += length * now.slope[pair]
        latest = 0.0
        for s in range(len(inflow)):
            now.v[s] += length * now.direction[s]
            latest = max(latest, abs(now.v[s]))
        farthest = max(farthest, latest)
    return False


@kernel
def _room(point: Floats, change: Floats) -> float:
    """The longest step, up to 1, that stays just inside the positive orthant."""
    length = 1 / 0.99
    for i in range(len(point)):
        if point[i] + length * change[i] < 0.0:
            length = -point[i] / change[i]
    return 0.99 * length


@kernel
def interior_step(
    flow: Rows,
    inflow: Floats,
    factor: Cholesky | None,
    space: Gradients | None,
    now: Iterate,
    path: Floats,
) -> float:
    """One of Mehrotra's steps along x - y - Aᵀv = s, Ax = ξ, xs = μ. Returns the new μ.

    Its matrix is A W Aᵀ with W = x / (x + s), which has Newton's pattern. `path` holds x, s and z.
    """
    x = path[0]
    s = path[1]
    z = path[2]
    dx = path[3]
    ds = path[4]
    target = path[5]
    start, row, value = flow
    weights = now.support
    residual = now.residual
    slope = now.slope
    size = len(x)
    mu = 0.0
    for pair in range(size):
        weights[pair] = x[pair] / (x[pair] + s[pair])
        target[pair] = -s[pair]
        mu += x[pair] * s[pair]
    mu /= size
    for predicting in (True, False):  # aim at μ = 0, then correct by how far that got
        for state in range(len(inflow)):
            residual[state] = inflow[state]
        for pair in range(size):
            dx[pair] = weights[pair] * (z[pair] + s[pair] - x[pair] + target[pair])
        for pair in range(size):
            moved = x[pair] + dx[pair]
            for k in range(start[pair], start[pair + 1]):
                residual[row[k]] -= value[k] * moved
        largest = 0.0
        for state in range(len(inflow)):
            largest = max(largest, abs(residual[state]))
        enough = HALF_THE_DIGITS * largest
        solve_weighted(flow, factor, space, weights, residual, now.direction, enough, False)
        _transposed_product(flow, now.direction, slope)
        for pair in range(size):
            dx[pair] += weights[pair] * slope[pair]
        for pair in range(size):
            ds[pair] = target[pair] - s[pair] * dx[pair] / x[pair]
        # A far point's problem is nearly an LP, where x and s do best with lengths of their own.
        primal = _room(x, dx)
        dual = _room(s, ds)
        reached = 0.0
        for pair in range(size):
            reached += (x[pair] + primal * dx[pair]) * (s[pair] + dual * ds[pair])
        reached /= size
        aim = reached * (reached / mu) * (reached / mu)
        for pair in range(size if predicting else 0):
            target[pair] = (aim - min(primal, dual) * dx[pair] * ds[pair]) / x[pair] - s[pair]
    for pair in range(size):
        x[pair] += primal * dx[pair]
        s[pair] += dual * ds[pair]
        z[pair] += dual * slope[pair]
    for state in range(len(inflow)):
        now.v[state] += dual * now.direction[state]
    return reached
