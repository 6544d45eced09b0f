"""Learn the probabilities too, and explore by optimism."""

from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from lpmdp._base.arrays import Floats
from lpmdp._base.jit import kernel
from lpmdp.exact.optimise import exact_optimum
from lpmdp.gym.live import with_room
from lpmdp.inference.belief import DECIDING, posterior_means
from lpmdp.learners.protocol import Run, batch_size, refuse_constraints
from lpmdp.learners.task import Task
from lpmdp.learners.trajectory import earlier_experience
from lpmdp.model.dynamics import Dynamics
from lpmdp.model.mdp import MDP, signed
from lpmdp.model.outcomes import ENDS
from lpmdp.model.policy import Policy, policy_of

# Each table is an array of records, so that it can grow, and a kernel can name its fields.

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


# Counts can show a loop that never ends where there is none, so plans are always discounted.
_LARGEST_DISCOUNT = 0.9999
_EXPLORING_DISCOUNT = 0.999  # with more patience, loops that hold a stale hope draw the learner in
_LONGEST_BATCH = 10_000


@dataclass(frozen=True)
class ModelBased:
    """Count what each pair leads to, and act as if all that is unknown were good.

    It needs no model, and has nothing to tune. In rewards, a pair that was tried n times is worth

        Q = (n (r + β P V) + α U) / (n + α) + σ / √n,

    where r and P are its mean reward and its frequencies, and σ is the standard deviation of
    r + β V(s′) in the count model. U is what an unknown successor is hoped to be worth: the highest
    value or reward seen, plus their range, plus the rewards' noise over the horizon.
    α is how often a repeat visit has found a new successor,
    so it falls towards 0 in a deterministic world. An untried pair is worth U.

    The policy that it returns is not optimistic: it is the count model's best over the pairs that
    were tried. `q_values` are that model's, and NaN for the other pairs. The discount is taken as
    at most 0.999 when exploring, and at most 0.9999 for the returned policy.

    Examples
    --------
    >>> import gymnasium
    >>> env = gymnasium.make("FrozenLake-v1", is_slippery=False)
    >>> learned = lpmdp.learn(env, lpmdp.ModelBased(), samples=1000, rng=0)
    >>> lpmdp.regret(lpmdp.from_gymnasium(env, discount=0.99), learned.policy)
    0.0
    """

    def start(self, task: Task) -> Run:
        """Begin a run; see `Learner`."""
        refuse_constraints(task, self)
        return _Run(self, task)


class _Run:
    def __init__(self, options: ModelBased, task: Task):
        self._task = task
        self._sign = 1.0 if task.sense == "reward" else -1.0
        self._discount = min(task.discount, _LARGEST_DISCOUNT)
        self._totals = np.zeros(1, TOTALS)
        self._totals["discount"] = min(task.discount, _EXPLORING_DISCOUNT)
        self._totals["unknown"] = 1.0
        self._states = np.zeros(0, STATE)
        self._pairs = np.zeros(0, PAIR)
        self._branches = np.zeros(1, BRANCH)
        self._actions: list[Any] = []  # by pair
        self._positions: dict[Any, int] = {}
        self._state = ENDS
        self._values: Floats = np.zeros(0)
        self.q_values: Floats = np.zeros(0)
        self._grow()

        earlier = earlier_experience(task, options)
        columns = (earlier.pairs, earlier.values, earlier.next_states, earlier.terminated)
        for pair, value, state, ends in zip(*(column.tolist() for column in columns), strict=True):
            self._make_room(1)
            reward = self._sign * value
            count_step(self._totals, self._pairs, self._branches, pair, reward, state, ends)

    def step(self) -> None:
        task = self._task
        length = min(batch_size(task), _LONGEST_BATCH, task.remaining)
        self._make_room(length)
        totals = self._totals
        branches = self._branches
        state = self._state
        for uniform in task.rng.random(length).tolist():
            if state == ENDS:
                state = self._position(task.reset(), False)
            pair = choose_pair(totals, self._states, self._pairs, branches, state, uniform)
            label, value, ends, truncated = task.step(self._actions[pair])
            state = self._position(label, ends)
            count_step(totals, self._pairs, branches, pair, self._sign * value, state, ends)
            if ends or truncated:
                state = ENDS
        self._state = state

    def _make_room(self, steps: int) -> None:
        self._branches = with_room(self._branches, self._totals["branches"].item() + steps + 1)

    def _position(self, label: Any, ends: bool) -> int:
        state = self._positions.get(label)
        if state is None:
            self._grow()
            state = self._task.space.state_labels.find(label)
            if state is None:
                return ENDS
            if not ends:  # an ending's label may yet come to name a state in play
                self._positions[label] = state
        return state

    def _grow(self) -> None:
        """Give the states that were met since the last call their rows."""
        space = self._task.space
        known = self._totals["states"].item()
        if known == space.n_states:
            return
        self._states = with_room(self._states, space.n_states)
        self._pairs = with_room(self._pairs, space.n_pairs)
        new = self._states[known : space.n_states]
        new["first_pair"] = space.first_pair[known:-1]
        new["end_pair"] = space.first_pair[known + 1 :]
        new["hopeful"] = self._totals["unknown"]
        self._totals["states"] = space.n_states
        self._actions += space.action_labels.take(space.pair_actions[len(self._actions) :]).tolist()

    def policy(self) -> Policy:
        self._grow()
        task = self._task
        dynamics, costs = self._count_model()
        start = np.full(dynamics.n_states, 1 / dynamics.n_states)
        best = exact_optimum(MDP(task.space, "cost", start, dynamics, None), costs)
        tried = self._pairs["count"][: dynamics.n_pairs] > 0
        q_values = signed(task, dynamics.lookahead(costs, best.values))
        self.q_values = np.where(tried, q_values, np.nan)
        return policy_of(task, best.choice)

    def _count_model(self) -> tuple[Dynamics, Floats]:
        """The frequencies and the mean costs. An untried pair ends, at a cost that deters."""
        space = self._task.space
        size = space.n_pairs
        branches = self._branches[1 : self._totals["branches"].item() + 1]
        counts = self._pairs["count"][:size]
        pair = branches["pair"]
        shares = branches["count"] / counts[pair]
        goes_on = branches["ends"] == 0
        places = (pair[goes_on].astype(np.int32), branches["state"][goes_on].astype(np.int32))
        transitions = sparse.csr_array((shares[goes_on], places), shape=(size, space.n_states))
        ending = np.bincount(pair, shares * ~goes_on, size) + (counts == 0)
        means = -np.bincount(pair, shares * self._rewards(branches), size)

        # Where nothing was tried, expect the worst that was seen. Elsewhere an untried pair must
        # cost more than any policy can.
        worst_seen = -self._states["fitted"].min(initial=0.0)
        worst_possible = 2 * max(np.abs(means).max(), worst_seen) / (1 - self._discount) or 1.0
        has_choice = space.spread(space.total(counts) > 0)
        costs = np.where(counts > 0, means, np.where(has_choice, worst_possible, worst_seen))
        nowhere = np.zeros(space.n_states, dtype=bool)
        return Dynamics(transitions, space.first_pair, ending, nowhere, self._discount), costs

    def _rewards(self, branches: Table) -> Floats:
        """Each branch's mean reward. Noisy ones are shrunk towards those that they resemble."""
        total = self._totals[0]
        means: Floats = branches["reward"].copy()
        pairs = self._pairs[branches["pair"]]
        is_noisy = (pairs["squares"] > 0) | (pairs["repeats"] == 0)
        if total["squares"]:
            usual_noise = total["squares"] / total["repeats"]
            noise = (pairs["squares"] + usual_noise) / (pairs["repeats"] + 1)
            errors = np.sqrt(noise / branches["count"])
            means[is_noisy] = posterior_means(means[is_noisy], errors[is_noisy], DECIDING)
        return means
