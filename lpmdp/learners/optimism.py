"""The compiled planner of `ModelBased`: count each step, and choose by hope or for an errand.

All is in rewards. Each table is an array of records, so that it can grow, and a kernel can name its
fields.
"""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from lpmdp._base.jit import kernel

Table: TypeAlias = NDArray[Any]

NO_BRANCH = 0  # the first row of the branches is never used, so a new pair's zeros mean "none"

STATE = np.dtype(
    [
        ("first_pair", np.int64),
        ("end_pair", np.int64),
        ("fitted", float),  # its value in the count model
        ("hopeful", float),  # its optimistic value
        ("lure", float),  # its value to the errand under way
    ]
)
PAIR = np.dtype(
    [
        ("count", np.int64),
        ("branch", np.int64),  # the newest of its branches
        ("repeats", float),  # the visits that took a known branch
        ("squares", float),  # of the rewards' deviations from their branch's mean
        ("fitted", float),
        ("hopeful", float),
    ]
)
# A branch is one thing that a pair has led to.
BRANCH = np.dtype(
    [
        ("pair", np.int64),
        ("state", np.int64),
        ("ends", np.int64),
        ("count", float),
        ("reward", float),  # the mean
        ("older", np.int64),  # the same pair's next branch
    ]
)
TOTALS = np.dtype(
    [
        ("discount", float),
        ("states", np.int64),
        ("branches", np.int64),
        ("steps", float),
        ("endings", float),
        ("finds", float),  # repeat visits that found a new branch
        ("chances", float),  # Σ 1/n over repeat visits, each after n others
        ("repeats", float),
        ("squares", float),
        ("unknown", float),  # U
        ("credit", float),  # the work that planning may still do
        ("stale", np.int64),  # whether the plan needs more sweeps
        ("reward_range", float),
        ("errand_left", np.int64),  # the steps after which the errand under way is given up
        ("errand_bill", float),  # what it has taken from the allowance
        ("errand_done", np.int64),  # whether the last step completed one
        ("errand_steps", float),  # of all errands so far
        ("errand_credit", float),  # the work that planning them may still do
        ("allowance", float),  # the steps that they may still take
    ]
)

# A step earns planning this many looks at a pair or a branch, which takes about as long as a step
# of Gymnasium's own tabular environments. Time then grows with the steps, not with the states.
_WORK_A_STEP = 1000
_MOST_SAVED_SWEEPS = 300
_SETTLED = 1e-4  # a change in the values, as a share of U

_ERRAND_DISCOUNT = 0.99
_ERRAND_INTERVAL = 100  # the steps between chances to set out, where episodes are long
_DEAREST_STEP = 10.0  # in plain steps; with no limit, errands that cost much would all but stop


@kernel
def count_step(
    totals: Table, pairs: Table, branches: Table, pair: int, reward: float, state: int, ends: bool
) -> None:
    """Count one step. `branches` must have room for one more."""
    total = totals[0]
    taken = pairs[pair]
    place = taken.branch
    while place != NO_BRANCH and (branches[place].state != state or branches[place].ends != ends):
        place = branches[place].older

    if taken.count:
        total.chances += 1 / taken.count
        total.finds += place == NO_BRANCH
    if place == NO_BRANCH:
        total.branches += 1
        place = total.branches
        branches[place].pair = pair
        branches[place].state = state
        branches[place].ends = ends
        branches[place].older = taken.branch
        taken.branch = place
        total.stale = True

    branch = branches[place]
    branch.count += 1
    deviation = reward - branch.reward
    branch.reward += deviation / branch.count
    if branch.count > 1:
        square = deviation * (reward - branch.reward)
        taken.repeats += 1
        taken.squares += square
        total.repeats += 1
        total.squares += square

    total.steps += 1
    total.endings += ends
    taken.count += 1
    has_doubled = taken.count & (taken.count - 1) == 0
    if ends or has_doubled:
        total.stale = True
    total.credit += _WORK_A_STEP


@kernel
def _back_up(totals: Table, states: Table, pairs: Table, branches: Table, state: int) -> None:
    """Bring the fitted and hopeful values of a state and its pairs in line with its successors."""
    total = totals[0]
    novelty = 0.5 * (1 + total.finds) / (1 + total.chances)
    usual_noise = total.squares / max(total.repeats, 1.0)
    numbers = range(states[state].first_pair, states[state].end_pair)
    even_count = 0.0
    for number in numbers:
        even_count += pairs[number].count / len(numbers)
    best_fitted = -np.inf
    best_hopeful = -np.inf
    for number in numbers:
        pair = pairs[number]
        fitted = 0.0
        hopeful = total.unknown
        if pair.count:
            squares = 0.0
            hoped = 0.0
            place = pair.branch
            while place != NO_BRANCH:
                branch = branches[place]
                ahead = 0.0 if branch.ends else total.discount
                target = branch.reward + ahead * states[branch.state].fitted
                fitted += branch.count * target
                squares += branch.count * target * target
                hoped += branch.count * (branch.reward + ahead * states[branch.state].hopeful)
                place = branch.older
            share = 1 / pair.count
            fitted *= share
            # One sample of the usual noise keeps a single unlucky reward from settling the matter.
            noise = (pair.squares + usual_noise) / (pair.repeats + 1)
            variance = max(squares * share - fitted * fitted, 0.0) + noise
            if pair.count < even_count:  # doubt grows while a pair is passed over
                variance *= 1 + 1.5 * np.log(even_count * share)
            hopeful = (hoped + novelty * total.unknown) / (pair.count + novelty)
            hopeful += np.sqrt(variance * share)
        pair.fitted = fitted
        pair.hopeful = hopeful
        best_fitted = max(best_fitted, fitted)
        best_hopeful = max(best_hopeful, hopeful)
    states[state].fitted = best_fitted
    states[state].hopeful = best_hopeful


@kernel
def _sweep(totals: Table, states: Table, pairs: Table, branches: Table) -> None:
    total = totals[0]
    highest = 0.0
    lowest = 0.0
    for place in range(1, total.branches + 1):
        highest = max(highest, branches[place].reward)
        lowest = min(lowest, branches[place].reward)
    total.reward_range = highest - lowest
    for state in range(total.states):
        highest = max(highest, states[state].fitted)
        lowest = min(lowest, states[state].fitted)
    # Noise alone makes a little-tried loop look this good, and the unknown must look no worse.
    going_on = 1 - total.endings / max(total.steps, 1.0)
    luck = np.sqrt(total.squares / max(total.repeats, 1.0)) / (1 - total.discount * going_on)
    total.unknown = 2 * highest - lowest + luck if highest > lowest else 1.0

    change = 0.0
    # States that were met later lie nearer to what is new, so they go first.
    for state in range(total.states - 1, -1, -1):
        before = states[state].hopeful
        _back_up(totals, states, pairs, branches, state)
        change = max(change, abs(states[state].hopeful - before))
    total.stale = change > _SETTLED * total.unknown


@kernel
def _most_hopeful(states: Table, pairs: Table, state: int, uniform: float) -> int:
    here = states[state]
    ties = 0
    for pair in range(here.first_pair, here.end_pair):
        ties += pairs[pair].hopeful == here.hopeful
    wanted = int(uniform * ties)
    for pair in range(here.first_pair, here.end_pair):
        if pairs[pair].hopeful == here.hopeful:
            if wanted == 0:
                return pair
            wanted -= 1
    return int(here.first_pair)


@kernel
def _want(count: int) -> float:
    """What one more try of a pair is worth to an errand, whatever the pair has paid."""
    return 1 / (1.0 + count) ** 3


@kernel
def _lure(states: Table, pairs: Table, branches: Table, number: int) -> float:
    """What a pair is worth to an errand: as its goal, or as the way to a better one."""
    pair = pairs[number]
    ahead = 0.0
    place = pair.branch
    while place != NO_BRANCH:
        branch = branches[place]
        if not branch.ends:
            ahead += branch.count * states[branch.state].lure
        place = branch.older
    return max(_want(pair.count), _ERRAND_DISCOUNT * ahead / max(pair.count, 1.0))


@kernel
def _plan_errand(totals: Table, states: Table, pairs: Table, branches: Table, work: int) -> None:
    """Value iteration from 0. From the last plan, loops would keep its goal's lure for long."""
    total = totals[0]
    for state in range(total.states):
        states[state].lure = 0.0
    for _ in range(_MOST_SAVED_SWEEPS):
        total.errand_credit -= work
        has_risen = False
        for state in range(total.states - 1, -1, -1):
            here = states[state]
            before = here.lure
            for pair in range(here.first_pair, here.end_pair):
                here.lure = max(here.lure, _lure(states, pairs, branches, pair))
            has_risen |= _ERRAND_DISCOUNT * here.lure > before
        if not has_risen:
            break
    total.errand_left = _ERRAND_INTERVAL + total.states
    total.errand_bill = 0.0


@kernel
def _errand_step(
    totals: Table, states: Table, pairs: Table, branches: Table, state: int, uniform: float
) -> int:
    """Take the most alluring pair, and pay for it from the allowance."""
    total = totals[0]
    here = states[state]
    options = here.end_pair - here.first_pair
    chosen = 0
    best = -1.0
    for turn in range(options):  # from a random one on, to break ties
        number = here.first_pair + (int(uniform * options) + turn) % options
        lure = _lure(states, pairs, branches, number)
        if lure > best:
            best = lure
            chosen = number
    pair = pairs[chosen]

    # A step that loses several times the range of the rewards counts as several.
    loss = here.fitted - pair.fitted
    price = min(loss / total.reward_range, _DEAREST_STEP) if loss > total.reward_range else 1.0
    total.allowance -= price
    total.errand_bill += price
    total.errand_steps += 1
    total.errand_done = best == _want(pair.count)
    total.errand_left = 0 if total.errand_done else total.errand_left - 1
    if not pair.count:  # errands are free for as long as they break new ground
        total.allowance += total.errand_bill
    return chosen


@kernel
def choose_pair(
    totals: Table,
    states: Table,
    pairs: Table,
    branches: Table,
    state: int,
    is_opening: bool,
    uniform: float,
) -> int:
    """Plan as far as the credit allows. Then take a step of an errand, or a most hopeful pair."""
    total = totals[0]
    n_pairs = states[total.states - 1].end_pair
    work = n_pairs + total.branches
    total.credit = min(total.credit, _MOST_SAVED_SWEEPS * work)
    while total.stale and total.credit >= work:
        total.credit -= work
        _sweep(totals, states, pairs, branches)
    _back_up(totals, states, pairs, branches, state)

    total.errand_credit = min(total.errand_credit + _WORK_A_STEP, _MOST_SAVED_SWEEPS * work)
    # This sums to 4 √(t ln pairs): without bound, and yet an ever smaller share of the steps.
    total.allowance += min(2 * np.sqrt(np.log(1 + n_pairs) / (1 + total.steps)), 0.5)
    # Set out as an episode opens if possible, since all is then within reach.
    is_time = is_opening or total.errand_done or total.steps % _ERRAND_INTERVAL == 0
    has_means = min(total.allowance, total.errand_credit) > 0
    if is_time and has_means and not total.errand_left and total.errand_steps < total.steps / 2:
        _plan_errand(totals, states, pairs, branches, work)
    if total.errand_left:
        return _errand_step(totals, states, pairs, branches, state, uniform)
    total.errand_done = False
    return _most_hopeful(states, pairs, state, uniform)
