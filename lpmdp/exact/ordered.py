"""In-place sweeps, one strongly connected component after another."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from lpmdp._base.arrays import Floats, Ints, first
from lpmdp._base.jit import Indices, Rows, kernel, rows_of, unsigned
from lpmdp._base.threads import interruptible
from lpmdp._base.tolerances import EPSILON
from lpmdp.model.graph import NEVER, Graph

FEW_SWEEPS = 12  # they take about as long as evaluating a policy whose chain is thin
_DEEP = 100  # with the end fewer steps away, a window would soon cover all the states
_LEAST_STEP = 256  # states; a sweep of fewer takes less time than the call
_WIDEST = 60  # steps; if a window grows past them, nothing settles behind it
_MARGIN = 30  # by which the window is stricter than the sweeps that follow it
_LONG = 500_000  # transitions whose sweeps take long enough to keep Ctrl-C waiting


class Effort(NamedTuple):
    """When to stop sweeping a component.

    Eliminating n states that are linked like a grid costs about as much as √n sweeps, and news
    needs at most `reach` sweeps to cross. After half the lesser of the two, sweeps go on only while
    each few of them gain a digit.
    """

    reach: float
    enough: float = 0.0  # a change that counts as settled
    most: int = 10_000
    spare: int = 0  # sweeps that cost less than setting up elimination at all


class _Stored(NamedTuple):
    """A model stored in sweep order, so that memory is read in sequence.

    The discount is in the rows, and self-loops are solved out: v = c + βpv + rest becomes
    v = (c + rest) / (1 - βp), whose denominator is `leaving`.
    """

    rows: Rows
    first_pair: Indices
    pair: Ints  # each row's pair in the model
    leaving: Floats


@kernel
def _store(
    rows: Rows,
    first_pair: Indices,
    ending: Floats,
    discount: float,
    order: Indices,
    place: Indices,
    stored: _Stored,
) -> None:
    start, column, value = rows
    new_start, new_column, new_value = stored.rows
    row = 0
    filled = 0
    for i in range(len(order)):
        state = order[i]
        for pair in range(first_pair[state], first_pair[state + 1]):
            away = ending[pair]
            for entry in range(start[pair], start[pair + 1]):
                if column[entry] != state:
                    away += value[entry]
            leaving = 1.0 - discount + discount * away
            scale = discount / leaving
            for entry in range(start[pair], start[pair + 1]):
                if column[entry] != state:
                    new_column[filled] = place[column[entry]]
                    new_value[filled] = value[entry] * scale
                    filled += 1
            stored.pair[row] = pair
            stored.leaving[row] = leaving
            row += 1
            new_start[row] = filled
        stored.first_pair[i + 1] = row


@kernel
def _sweep(
    stored: _Stored,
    cuts: Indices,
    costs: Floats,
    values: Floats,
    choice: Indices,
    effort: Effort,
) -> int:
    """Sweep each component in turn. Returns the most sweeps made, negated if one did not settle."""
    start, column, probability = stored.rows
    first_pair = stored.first_pair
    longest = 0
    all_settled = True
    for part in range(len(cuts) - 1):
        size = cuts[part + 1] - cuts[part]
        next_look = FEW_SWEEPS + effort.spare + int(min(np.sqrt(size), effort.reach) / 2)
        earlier = np.inf
        follows = False  # once no action changes, most sweeps read only the chosen rows
        for sweeps in range(1, effort.most + 1):
            change = 0.0
            is_stable = True
            for state in range(cuts[part], cuts[part + 1]):
                best = np.inf
                kept = np.inf
                chosen = choice[state]
                begin = chosen if follows else first_pair[state]
                end = np.uint32(chosen + 1) if follows else first_pair[state + 1]
                for row in range(begin, end):
                    q_value = costs[row]
                    for entry in range(start[row], start[row + 1]):
                        q_value += probability[entry] * values[column[entry]]
                    kept = q_value if row == choice[state] else kept
                    chosen = row if q_value < best else chosen
                    best = q_value if q_value < best else best
                rounding = 4 * EPSILON * abs(best)
                if best + rounding < kept:  # a tie keeps its action, or it could close a loop
                    choice[state] = chosen
                    is_stable = False
                moved = abs(best - values[state]) - rounding
                change = moved if moved > change else change
                values[state] = best
            longest = sweeps if sweeps > longest else longest
            if size == 1 or (change <= effort.enough and not follows):
                break
            follows = is_stable and change > effort.enough and sweeps % FEW_SWEEPS > 0
            if sweeps == effort.most or (sweeps == next_look and not change < earlier / 10):
                all_settled = False
                break
            if sweeps == next_look:
                next_look += FEW_SWEEPS
            if sweeps == next_look - FEW_SWEEPS or sweeps == 1:
                earlier = change
    return longest if all_settled else -longest


def _slide(stored: _Stored, costs: Floats, values: Floats, choice: Indices, effort: Effort) -> int:
    """Sweep a window that moves outwards, and leave behind the states that have settled.

    Whole sweeps are wasted on far states while the near ones are still wrong. If steps drift
    towards the end, each state needs only a few sweeps here, however far out it lies. Returns
    the number left behind.
    """
    step = max(int(2 * len(values) / effort.reach), _LEAST_STEP)
    once = effort._replace(most=1)
    begin = 0
    for front in range(step, len(values) + _WIDEST * step, step):
        window = values[begin:front]
        before = window.copy()
        cuts = np.array([begin, begin + len(window)], dtype=np.uint32)
        _sweep(stored, cuts, costs, values, choice, once)
        # What is left behind is not swept again, so it must be well within what is enough.
        slack = effort.enough / _MARGIN + 4 * EPSILON * np.abs(window)
        moving = first(np.abs(window - before) > slack)
        begin += len(window) if moving is None else moving
        if begin == len(values) or front - begin > _WIDEST * step:
            break
    return begin


class Swept(NamedTuple):
    values: Floats
    choice: Ints
    sweeps: int  # of the component that took the most
    settled: bool


class OrderedSweeps:
    """Gauss-Seidel sweeps that finish with each component before those that lead to it.

    A component of one state needs one backup. Within a larger one, sweeps go outwards from where
    episodes end. From pessimistic values, each state then heeds the neighbour that was just
    updated, and news of the goal crosses the whole component in one sweep.
    """

    def __init__(self, graph: Graph):
        self._graph = graph
        self._dynamics = graph.dynamics

    @cached_property
    def _order_and_cuts(self) -> tuple[Ints, Indices]:
        label, order, cuts = self._graph.parts
        order = order.astype(np.intp)  # or NumPy would convert it for each `take`
        if self._dynamics.can_end and len(cuts) <= len(order):
            sizes = np.diff(cuts)
            places = np.flatnonzero(np.repeat(sizes > 1, sizes))
            states = order[places]
            keys = label[states] * np.int64(NEVER + 1) + self._graph.steps_to_end.states[states]
            order[places] = states[np.argsort(keys, kind="stable")]
        return order, cuts

    @cached_property
    def reach(self) -> float:
        """With luck, the most steps that any state needs to end."""
        if not self._dynamics.can_end:
            return np.inf
        farthest = self._graph.steps_to_end.states.max()
        return np.inf if farthest == NEVER else float(farthest)

    @property
    def largest_component(self) -> int:
        return int(np.diff(self._order_and_cuts[1]).max())

    @cached_property
    def _place(self) -> Ints:
        order = self._order_and_cuts[0]
        place = np.empty_like(order)
        place[order] = np.arange(len(order))
        return place

    @cached_property
    def _stored(self) -> _Stored:
        dynamics = self._dynamics
        rows = rows_of(dynamics.transitions)
        stored = _Stored(
            Rows(np.zeros_like(rows.start), np.empty_like(rows.column), np.empty_like(rows.value)),
            np.zeros(dynamics.n_states + 1, dtype=np.uint32),
            np.empty(dynamics.n_pairs, dtype=np.intp),
            np.empty(dynamics.n_pairs),
        )
        model = (rows, unsigned(dynamics.first_pair), dynamics.ending, dynamics.discount)
        _store(*model, unsigned(self._order_and_cuts[0]), unsigned(self._place), stored)
        return stored

    def run(
        self, costs: Floats, values: Floats, choice: Ints, effort: Effort, afresh: bool = False
    ) -> Swept:
        """Sweep from these values and this policy. `afresh` says that the values are no guess."""
        stored = self._stored
        order, cuts = self._order_and_cuts
        # A sure loop with no discount never ends, so it is no candidate.
        scaled = costs.take(stored.pair)
        with np.errstate(all="ignore"):
            scaled /= stored.leaving
        scaled[stored.leaving == 0] = np.inf
        offsets = choice - self._dynamics.first_pair[:-1]
        rows = unsigned(stored.first_pair[:-1] + offsets.take(order))
        working = values.take(order)
        if afresh and _DEEP <= effort.reach < np.inf and 2 * self.largest_component > len(order):
            behind = working[: _slide(stored, scaled, working, rows, effort)]
            # What the window left is settled only to rounding, which later sweeps would stir up.
            stirred = _MARGIN * EPSILON * float(np.abs(behind).max(initial=0.0))
            effort = effort._replace(enough=max(effort.enough, stirred))
        sweeps = interruptible(
            lambda: _sweep(stored, cuts, scaled, working, rows, effort),
            long=len(stored.rows.value) > _LONG,
        )
        chosen = stored.pair.take(rows.take(self._place))
        return Swept(working.take(self._place), chosen, abs(sweeps), sweeps > 0)
