"""A guess at a constrained optimum, by policy iteration that moves the prices as well.

If state s changes to the pair p, each total changes by about visits[s] times p's advantage in that
quantity. Each round takes the prices at which such changes would just keep the limits. This works
where a chain mixes fast and each state counts for little. Nothing here is trusted: the guess only
spares column generation most of its columns.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from lpmdp._base.arrays import Floats, Ints
from lpmdp._base.tolerances import SIX_DIGITS
from lpmdp.linalg.programs import Program
from lpmdp.linalg.simplex import Status
from lpmdp.model.dynamics import Dynamics
from lpmdp.model.graph import rows_at

_FEWEST_STATES = 500  # with fewer, each counts for too much
_MOST_ROUNDS = 12
_MOST_SWEEPS = 40  # a chain that needs more for one evaluation mixes too slowly
_SHRINK = 0.003  # an evaluation ends when its sweeps change this share of what the first did
_NEAR_TIES = 150  # the pairs among which a small LP makes the last changes


class Guess(NamedTuple):
    """Prices, and deterministic policies of which some mix should be optimal."""

    prices: Floats
    choices: list[Ints]


class _Changes(NamedTuple):
    """The best policy at some prices, and the changes to it that would lose least at them."""

    choice: Ints
    excess: Floats  # of its usages over the limits
    pairs: Ints
    effects: Floats  # of each change: a row for the cost, and one for each usage
    widest: float  # the most that one of them loses at each visit


def head_start(
    dynamics: Dynamics, start: Floats, amounts: Floats, bounds: Floats, occupancy: Floats
) -> Guess | None:
    """From the unconstrained optimum's occupancy. `amounts` holds the costs and then the usages."""
    if dynamics.n_states < _FEWEST_STATES or dynamics.can_end:
        return None
    model = _Linearised(dynamics, start, amounts, bounds, dynamics.total(occupancy))
    choice = dynamics.argmin(-occupancy)
    prices = np.zeros(len(bounds))
    changed = dynamics.n_states
    for _ in range(_MOST_ROUNDS):
        if not model.move_to(choice):
            return None
        guess = model.vertex(prices) if changed < _NEAR_TIES else None
        prices = model.newton_step(prices) if guess is None else guess.prices
        better = model.best_at(prices) if guess is None else guess.choices[0]
        changed = int(np.count_nonzero(better != choice))
        if guess is not None and changed < _NEAR_TIES / 10:
            return guess
        if not changed:  # no price helps, as when the limits cannot be kept
            return None
        choice = better
    return None


class _Linearised:
    """The cost and the usages of the policies near one, to first order."""

    def __init__(
        self, dynamics: Dynamics, start: Floats, amounts: Floats, bounds: Floats, visits: Floats
    ):
        self._dynamics = dynamics
        self._arrivals = (1 - dynamics.discount) * visits.sum() * start
        self._amounts = amounts
        self._bounds = bounds
        self._visits = visits
        self._values = np.zeros((len(amounts), dynamics.n_states))

    def move_to(self, choice: Ints) -> bool:
        """Evaluate a policy by sweeps from the last one's answers, and say whether they settled."""
        dynamics = self._dynamics
        moves = dynamics.discount * rows_at(dynamics.transitions, choice)
        back = moves.T
        paid = self._amounts.take(choice, axis=1)
        enough = None
        for _ in range(_MOST_SWEEPS):
            # The level that all values share settles slowly, but no advantage depends on it.
            values = paid + [moves @ each for each in self._values]
            visits = self._arrivals + back @ self._visits
            change = np.append(np.ptp(values - self._values, axis=1), np.ptp(visits - self._visits))
            self._values, self._visits = values, visits
            if enough is None:
                sizes = np.append(np.abs(values).max(axis=1), visits.max())
                enough = np.maximum(_SHRINK * change, SIX_DIGITS * sizes / len(choice))
            if (change <= enough).all():
                break
        else:
            return False
        self._q_values = np.array(list(map(dynamics.lookahead, self._amounts, self._values)))
        held = self._q_values[1:].take(choice, axis=1)
        self._offset = (paid[1:] - held) @ self._visits - self._bounds
        return True

    def best_at(self, prices: Floats) -> Ints:
        return self._dynamics.argmin(np.append(1.0, prices) @ self._q_values)

    def _changes(self, prices: Floats, count: int) -> _Changes:
        dynamics, q_values = self._dynamics, self._q_values
        priced = np.append(1.0, prices) @ q_values
        choice = dynamics.argmin(priced)
        losses = priced - dynamics.spread(priced[choice])
        worse = np.flatnonzero(losses > 0)
        pairs = worse[np.argpartition(losses[worse], min(count, len(worse)) - 1)[:count]]
        states = dynamics.pair_states[pairs]
        effects = q_values[:, pairs] - q_values[:, choice[states]]
        excess = self._offset + q_values[1:].take(choice, axis=1) @ self._visits
        return _Changes(choice, excess, pairs, effects, losses[pairs].max(initial=0.0))

    def newton_step(self, prices: Floats) -> Floats:
        """Prices nearer to keeping the limits. The near ties show how usage answers to price."""
        near = self._changes(prices, self._dynamics.n_states // 5)
        binds = (prices > 0) | (near.excess > 0)
        usages = near.effects[1:][binds]
        response = (usages * self._visits[self._dynamics.pair_states[near.pairs]]) @ usages.T
        # Half of the ties lie in the direction of any one step.
        step = np.zeros(len(prices))
        step[binds] = 2 * near.widest * np.linalg.lstsq(response, near.excess[binds], rcond=None)[0]
        return np.maximum(prices + step, 0.0)

    def vertex(self, prices: Floats) -> Guess | None:
        """The optimum if only near ties may change, or None if they cannot keep the limits."""
        near = self._changes(prices, _NEAR_TIES)
        if not len(near.pairs):
            return None
        states = self._dynamics.pair_states[near.pairs]
        effects = near.effects * self._visits[states]
        one_each = np.unique(states)[:, None] == states
        matrix = sparse.csr_array(np.vstack([effects[1:], one_each]))
        totals = np.append(-near.excess, np.ones(len(one_each)))
        answer = Program(effects[0], matrix, totals, len(totals)).solve_with_highs()
        if answer.status is not Status.SOLVED:
            return None
        # A few changes are made only in part. To make them one by one, the largest first, gives
        # policies that have the optimum among their mixes.
        choices = [near.choice]
        for change in np.argsort(-answer.x)[: np.count_nonzero(answer.x > SIX_DIGITS)]:
            if answer.x[change] < 1 - SIX_DIGITS:
                choices.append(choices[-1].copy())
            choices[-1][states[change]] = near.pairs[change]
        return Guess(-answer.prices[: len(prices)], choices)
