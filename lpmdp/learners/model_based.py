"""Learn the probabilities too, and explore by optimism and by errands."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from lpmdp._base.arrays import Floats, with_room
from lpmdp.exact.optimise import exact_optimum
from lpmdp.inference.belief import DECIDING, posterior_means
from lpmdp.learners.optimism import BRANCH, PAIR, STATE, TOTALS, Table, choose_pair, count_step
from lpmdp.learners.protocol import Run, batch_size, refuse_constraints
from lpmdp.learners.task import Task
from lpmdp.learners.trajectory import earlier_experience
from lpmdp.model.dynamics import Dynamics
from lpmdp.model.mdp import MDP, signed
from lpmdp.model.outcomes import ENDS
from lpmdp.model.policy import Policy, policy_of

# Counts can show a loop that never ends where there is none, so plans are always discounted.
_LARGEST_DISCOUNT = 0.9999
_EXPLORING_DISCOUNT = 0.999  # with more patience, loops that hold a stale hope draw the learner in
_LONGEST_BATCH = 10_000


@dataclass(frozen=True)
class ModelBased:
    """Count what each pair leads to, and act as if all that is unknown were good.

    It needs no model, and has nothing to tune. In rewards, a pair that was tried n times is worth

        Q = (n (r + β P V) + α U) / (n + α) + σ √((1 + 1.5 ln max(1, m / n)) / n),

    where r and P are its mean reward and its frequencies, σ is the standard deviation of
    r + β V(s′) in the count model, and m is the mean count of its state's pairs. U is what an
    unknown successor is hoped to be worth: the highest value or reward seen, plus their range, plus
    the rewards' noise over the horizon. α is half of how often a repeat visit has found a new
    successor, so it falls towards 0 in a deterministic world. An untried pair is worth U.

    Hope rests on what was seen, and would write off a pair whose prize has not come up yet. So the
    learner also runs errands: it makes for the least tried pair within reach, whatever that has
    paid. Errands to untried pairs may take half of the steps. The others take up to about
    4 √(t ln pairs) of the first t, so they thin out and never stop.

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
            opens = state == ENDS
            if opens:
                state = self._position(task.reset(), False)
            pair = choose_pair(totals, self._states, self._pairs, branches, state, opens, uniform)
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
