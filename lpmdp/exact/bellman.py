"""Compiled Bellman sweeps, and the error bound that one sweep gives."""

from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import numpy as np

from lpmdp._base.arrays import Floats, Ints
from lpmdp._base.jit import Indices, Rows, kernel, rows_of, unsigned
from lpmdp._base.threads import in_parallel, thread_count
from lpmdp._base.tolerances import EPSILON
from lpmdp.model.dynamics import Dynamics

# Waking a thread takes about as long as this many multiply-adds.
_WORK_PER_THREAD = 150_000


class _Packed(NamedTuple):
    """A policy's rows, copied side by side. Each state has room for its longest row."""

    rows: Rows
    stop: Indices
    pair: Indices  # whose row each state now holds
    cost: Floats


@kernel
def _improve(
    rows: Rows,
    first_pair: Indices,
    costs: Floats,
    discount: float,
    tie: float,
    times: int,
    values: Floats,
    updated: Floats,
    choice: Indices,
    begin: int,
    end: int,
    summary: Floats,
) -> None:
    """updated = min over actions of c + βPv. If it is done more `times`, v is overwritten."""
    low = high = largest = 0.0
    for turn in range(times):
        for place in range(len(values) if turn else 0):
            values[place] = updated[place]
        low = np.inf
        high = -np.inf
        largest = 0.0
        for state in range(np.uint32(begin), np.uint32(end)):
            best = np.inf
            chosen = first_pair[state]
            for pair in range(first_pair[state], first_pair[state + 1]):
                ahead = 0.0
                if discount > 0.0:
                    for k in range(rows.start[pair], rows.start[pair + 1]):
                        ahead += rows.value[k] * values[rows.column[k]]
                q_value = costs[pair] + discount * ahead
                # Of actions that differ only by rounding, the first wins.
                if q_value + 2 * EPSILON * abs(q_value) < best - tie:
                    chosen = pair
                best = q_value if q_value < best else best
            change = best - values[state]
            low = min(low, change)
            high = max(high, change)
            largest = max(largest, abs(best))
            updated[state] = best
            choice[state] = chosen
    summary[0] = low
    summary[1] = high
    summary[2] = largest


@kernel
def _follow(
    rows: Rows,
    costs: Floats,
    discount: float,
    packed: _Packed,
    choice: Indices,
    values: Floats,
    updated: Floats,
    begin: int,
    end: int,
    summary: Floats,
) -> None:
    """updated = c + βPv for the chosen pairs. Packed, their rows stream from memory in order."""
    start, column, probability = packed.rows
    stop = packed.stop
    cost = packed.cost
    for state in range(np.uint32(begin), np.uint32(end)):
        pair = choice[state]
        if pair != packed.pair[state]:
            place = np.int64(start[state])
            for k in range(rows.start[pair], rows.start[pair + 1]):
                column[place] = rows.column[k]
                probability[place] = rows.value[k]
                place += 1
            stop[state] = place
            cost[state] = costs[pair]
            packed.pair[state] = pair
    low = np.inf
    high = -np.inf
    for state in range(np.uint32(begin), np.uint32(end)):
        ahead = 0.0
        for k in range(start[state], stop[state]):
            ahead += probability[k] * values[column[k]]
        value = cost[state] + discount * ahead
        change = value - values[state]
        updated[state] = value
        low = min(low, change)
        high = max(high, change)
    summary[0] = low
    summary[1] = high


class Sweep(NamedTuple):
    """One Bellman update, and the least and greatest change that it made."""

    values: Floats
    choice: Ints
    low: float
    high: float
    rounding: float  # how far rounding may have moved a value

    @property
    def residual(self) -> float:
        return max(-self.low, self.high)


class Estimate(NamedTuple):
    """A solver's answer, in costs."""

    values: Floats
    choice: Ints
    bound: float
    errors: Floats | None = None  # a bound for each state, if one was proved

    @property
    def state_errors(self) -> Floats:
        return np.full(len(self.values), self.bound) if self.errors is None else self.errors


def _arrays(dynamics: Dynamics) -> tuple[Rows, Indices, int]:
    rows = rows_of(dynamics.transitions)
    return rows, unsigned(dynamics.first_pair), int((rows.start[1:] - rows.start[:-1]).max())


def arrays_of(dynamics: Dynamics) -> tuple[Rows, Indices, int]:
    """The rows and each state's first pair, as kernels take them, and the longest row's length."""
    return dynamics.kept(_arrays)


class Bellman:
    """The Bellman operator of some dynamics and costs."""

    def __init__(self, dynamics: Dynamics, costs: Floats, widest_tie: float = np.inf):
        self._widest_tie = widest_tie
        self.dynamics = dynamics
        self.costs = costs
        self.rows, self._first_pair, self._terms = arrays_of(dynamics)
        self.work = len(self.rows.value) + len(costs)
        self._tie = 0.0
        self._summary = np.zeros(3)
        self._cuts: dict[int, list[int]] = {}

    def _sweep(self, sweep: Callable[..., None], work: int, *shared: object) -> list[float]:
        """The least change, the greatest change and, if the kernel gives it, the largest value."""
        states = len(self._first_pair) - 1
        if work < 2 * _WORK_PER_THREAD:
            sweep(*shared, 0, states, self._summary)
            return self._summary.tolist()
        if work not in self._cuts:
            # Each thread takes a range of states with an equal share of the transitions.
            parts = min(thread_count(), work // _WORK_PER_THREAD)
            entries = (np.arange(1, parts) * (len(self.rows.value) / parts)).astype(np.uint32)
            pairs = np.searchsorted(self.rows.start, entries).astype(np.uint32)
            self._cuts[work] = [0, *np.searchsorted(self._first_pair, pairs).tolist(), states]
        cuts = self._cuts[work]
        summaries = np.zeros((len(cuts) - 1, 3))
        in_parallel(sweep, shared, list(zip(cuts, cuts[1:], summaries, strict=False)))
        lows, highs, sizes = summaries.T.tolist()
        return [min(lows), max(highs), max(sizes)]

    def improve(self, values: Floats, times: int = 1) -> Sweep:
        """A sweep over all the actions, or on a model too small for threads the last of several."""
        updated = np.empty(len(values))
        choice = np.empty(len(values), dtype=np.uint32)
        # A first sweep from zero has no need to read the transitions.
        from_zero = times == 1 and not self._tie and not np.count_nonzero(values)
        discount = 0.0 if from_zero else self.dynamics.discount
        model = self.rows, self._first_pair, self.costs, discount, self._tie, times
        values = values if times == 1 else values.copy()
        low, high, largest = self._sweep(_improve, self.work, *model, values, updated, choice)
        size = largest + max(-low, high)
        self._tie = min(2 * EPSILON * size, self._widest_tie)
        rounding = (self._terms + 4) * EPSILON * size
        return Sweep(updated, choice.view(np.int32), low, high, rounding)

    @cached_property
    def room(self) -> Ints:
        """The length of each state's longest row."""
        if self._terms * len(self.costs) == len(self.rows.value):
            return np.full(self.dynamics.n_states, self._terms)
        lengths = np.diff(self.rows.start)
        longest: Ints = np.maximum.reduceat(lengths, self.dynamics.first_pair[:-1])
        return longest

    @cached_property
    def _packed(self) -> _Packed:
        room = np.cumsum(self.room)
        start = unsigned(np.concatenate([[0], room]))
        size = int(room[-1])
        nothing = np.full(len(room), self.dynamics.n_pairs, dtype=np.uint32)
        rows = Rows(start, np.empty(size, dtype=np.uint32), np.empty(size))
        return _Packed(rows, np.empty_like(nothing), nothing, np.empty(len(room)))

    def follow(self, choice: Ints, values: Floats) -> tuple[Floats, float]:
        """One sweep with the actions fixed, and the spread of the change that it made."""
        updated = np.empty(len(values))
        model = self.rows, self.costs, self.dynamics.discount, self._packed, unsigned(choice)
        work = self.work * len(values) // len(self.costs)
        low, high, _ = self._sweep(_follow, work, *model, values, updated)
        return updated, spread(self.dynamics, low, high)


def spread(dynamics: Dynamics, low: float, high: float) -> float:
    """The part of a change that bounds the error.

    If no row ends, a change common to all states can be summed in closed form, and only the
    differences between states count. They shrink at the rate of mixing, not of the discount.
    """
    return max(-low, high) if dynamics.can_end else (high - low) / 2


def bounds(dynamics: Dynamics, sweep: Sweep) -> tuple[float, float, float]:
    """MacQueen's bounds: the optimum lies between Tv + β/(1-β) low and Tv + β/(1-β) high.

    Returns the shift from Tv to their middle, the error there, and rounding's part in that error.
    """
    discount = dynamics.discount
    ahead = discount / (1 - discount)
    shift = 0.0 if dynamics.can_end else ahead * (sweep.low + sweep.high) / 2
    floor = (sweep.rounding + 2 * EPSILON * abs(shift)) / (1 - discount)
    return shift, ahead * spread(dynamics, sweep.low, sweep.high) + floor, floor


def estimate(dynamics: Dynamics, sweep: Sweep) -> Estimate:
    """The answer that a sweep gives, if the discount is below 1."""
    shift, bound, _ = bounds(dynamics, sweep)
    return Estimate(sweep.values + shift, sweep.choice, bound)
