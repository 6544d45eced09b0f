"""The compiled planner of `ModelBased`: count each step, and choose the most hopeful pair.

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
    ]
)
PAIR = np.dtype(
    [
        ("count", np.int64),
        ("branch", np.int64),  # the newest of its branches
        ("repeats", float),  # the visits that took a known branch
        ("squares", float),  # of the rewards' deviations from their branch's mean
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
    ]
)

# A step earns planning this many looks at a pair or a branch, which takes about as long as a step
# of Gymnasium's own tabular environments. Time then grows with the steps, not with the states.
_WORK_A_STEP = 1000
_MOST_SAVED_SWEEPS = 300
_SETTLED = 1e-4  # a change in the values, as a share of U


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
    """Bring one state's two values, and its pairs' optimistic ones, in line with its successors."""
    total = totals[0]
    novelty = (1 + total.finds) / (1 + total.chances)
    usual_noise = total.squares / max(total.repeats, 1.0)
    best_fitted = -np.inf
    best_hopeful = -np.inf
    for number in range(states[state].first_pair, states[state].end_pair):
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
            hopeful = (hoped + novelty * total.unknown) / (pair.count + novelty)
            hopeful += np.sqrt(variance * share)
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
    for state in range(total.states):
        highest = max(highest, states[state].fitted)
        lowest = min(lowest, states[state].fitted)
    for place in range(1, total.branches + 1):
        highest = max(highest, branches[place].reward)
        lowest = min(lowest, branches[place].reward)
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
def choose_pair(
    totals: Table, states: Table, pairs: Table, branches: Table, state: int, uniform: float
) -> int:
    """Plan as far as the credit allows, then pick among the state's most hopeful pairs."""
    total = totals[0]
    work = states[total.states - 1].end_pair + total.branches
    total.credit = min(total.credit, _MOST_SAVED_SWEEPS * work)
    while total.stale and total.credit >= work:
        total.credit -= work
        _sweep(totals, states, pairs, branches)
    _back_up(totals, states, pairs, branches, state)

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
