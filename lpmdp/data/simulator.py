"""Experience drawn from a model."""

from collections.abc import Callable
from contextlib import suppress
from functools import cached_property, partial
from typing import NamedTuple, TypeAlias

import numpy as np

from lpmdp._base.arrays import Bools, Floats, Ints, first
from lpmdp._base.errors import ModelError, Option
from lpmdp._base.jit import Indices, kernel, unsigned
from lpmdp.data.experience import Arrivals, Batch
from lpmdp.data.observations import LARGEST_VALUE, as_values, checked_costs, out_of_range
from lpmdp.data.samplers import Piece, Sampler, call
from lpmdp.data.source import Ledger, Step
from lpmdp.model.dynamics import Dynamics
from lpmdp.model.mdp import MDP, outcomes_of, signed
from lpmdp.model.outcomes import ENDS, Outcomes

# Without restarts, a walk that never ends would stay where the current policy leads it.
RESTART_CHANCE = 0.02
_LEAST_CUT_CHANCE = 0.001

# If a sampler fails, this is given the costs of its batch, with NaN for each that did not come.
Rescue: TypeAlias = Callable[[Floats], None]


class _World(NamedTuple):
    """A model as the walk takes it."""

    first_pair: Indices
    first_outcome: Indices
    probability: Floats
    next_state: Ints
    ends: Bools  # by outcome
    terminal: Bools  # by state
    cumulative_restarts: Floats
    restart_chance: float
    time_limit: int


@kernel
def _walk(
    world: _World,
    probabilities: Floats,
    uniforms: Floats,
    place: Ints,
    pairs: Ints,
    outcomes: Ints,
    arrivals: Arrivals,
) -> None:
    """Fill the last three arguments. `place` holds the state and the episode's length so far."""
    state = place[0]
    age = place[1]
    for t in range(len(pairs)):
        if state == ENDS:
            age = 0
            state = 0
            high = len(world.cumulative_restarts) - 1
            while state < high:
                middle = (state + high) // 2
                if world.cumulative_restarts[middle] <= uniforms[t, 0]:
                    state = middle + 1
                else:
                    high = middle

        pair = np.int64(world.first_pair[state])
        left = uniforms[t, 1]
        while pair + 1 < world.first_pair[state + 1] and left >= probabilities[pair]:
            left -= probabilities[pair]
            pair += 1

        outcome = np.int64(world.first_outcome[pair])
        left = uniforms[t, 2]
        while outcome + 1 < world.first_outcome[pair + 1] and left >= world.probability[outcome]:
            left -= world.probability[outcome]
            outcome += 1

        age += 1
        state = world.next_state[outcome]
        ends = world.ends[outcome]
        cut = uniforms[t, 3] < world.restart_chance or age == world.time_limit
        cut = cut and not ends and not world.terminal[state]  # which has yet to pay its value
        pairs[t] = pair
        outcomes[t] = outcome
        arrivals.next_states[t] = state
        arrivals.terminated[t] = ends
        arrivals.truncated[t] = cut
        if ends or cut:
            state = ENDS
    place[0] = state
    place[1] = age


class Simulator:
    """A `Source` whose next states are the model's, and whose costs are too, but for a sampler.

    A walk begins its episodes in proportion to `restarts`, by default `mdp.start`. It cuts one
    short with `restart_chance` a step, and after `time_limit` steps. `dynamics` says which
    states are terminal, if not the model's own.
    """

    is_live = False

    def __init__(
        self,
        mdp: MDP,
        rng: np.random.Generator,
        *,
        sampler: Sampler | None = None,
        n_jobs: int | None = None,
        ledger: Ledger | None = None,
        dynamics: Dynamics | None = None,
        restarts: Floats | None = None,
        restart_chance: float = 0.0,
        time_limit: int | None = None,
    ):
        if sampler is not None and not callable(sampler):
            raise ModelError("sampler must be a function: sampler(states, actions, rng) -> values.")
        self.space = mdp.space
        self.ledger = ledger or Ledger(mdp.sense, None, keeps_steps=False)
        self.state = ENDS
        self.walked: Ints = np.zeros(0, dtype=np.int64)  # the last walk's outcomes, by position
        self._mdp = mdp
        self._rng = rng
        self._sampler = sampler
        self._n_jobs = n_jobs
        self._law = mdp.law
        self._dynamics = dynamics or mdp.dynamics
        self._has_terminal = bool(self._dynamics.terminal.any())
        self._restarts = mdp.start if restarts is None else restarts
        self._restart_chance = restart_chance
        self._time_limit = time_limit or 0
        self._age = 0

    @cached_property
    def _means(self) -> Floats:
        mdp = self._mdp
        if mdp.costs is None:
            raise ModelError(
                f"This model's {mdp.sense}s are unknown, so it cannot sample them. Give ",
                Option("sampler"),
                ", a function (states, actions, rng) -> values.",
            )
        largest = max(float(np.abs(mdp.costs).max()), self._law.noise_sd)
        if largest > LARGEST_VALUE and self.ledger.observations is not None:
            raise out_of_range(largest)
        return mdp.costs

    @cached_property
    def _outcomes(self) -> Outcomes:
        return outcomes_of(self._mdp)

    @cached_property
    def _ends(self) -> Bools:
        next_state = self._outcomes.next_state
        ends: Bools = (next_state == ENDS) | self._dynamics.over[next_state]
        return ends

    @cached_property
    def _world(self) -> _World:
        cumulative = np.cumsum(self._restarts, dtype=float)
        return _World(
            unsigned(self._dynamics.first_pair),
            unsigned(self._outcomes.first),
            np.require(self._outcomes.probability, requirements=["C", "W"]),
            np.require(self._outcomes.next_state, np.int32, ["C", "W"]),
            self._ends,
            self._dynamics.terminal.copy(),
            cumulative / cumulative[-1],
            self._restart_chance,
            self._time_limit,
        )

    @cached_property
    def _cumulative_start(self) -> Floats:
        weights = self._mdp.start * ~self._dynamics.over
        if not weights.any():
            raise ModelError("Every episode starts in a terminal state; give another start.")
        cumulative: Floats = np.cumsum(weights)
        return cumulative

    def draw(self, pairs: Ints) -> Batch:
        outcomes = None
        if self._sampler is None and self._law.outcomes is not None:
            outcomes = self._law.outcomes.draw(pairs, self._rng)

        costs = self._costs(pairs, outcomes, partial(self._rescue_draws, pairs))
        self.ledger.add_draws(pairs, costs)
        return Batch(pairs, signed(self._mdp, costs), partial(self.arrivals, pairs, outcomes))

    def _rescue_draws(self, pairs: Ints, costs: Floats) -> None:
        came = ~np.isnan(costs)
        self.ledger.add_draws(pairs[came], costs[came])

    def arrivals(self, pairs: Ints, outcomes: Ints | None = None) -> Arrivals:
        """Where independent steps led. Their outcomes are drawn now, unless they have been."""
        if outcomes is None:
            outcomes = self._outcomes.draw(pairs, self._rng)
        next_states = self._outcomes.next_state[outcomes].astype(np.int64)
        return Arrivals(next_states, self._ends[outcomes], np.zeros(len(pairs), dtype=bool))

    def walk(self, probabilities: Floats, length: int) -> Batch:
        pairs = np.empty(length, dtype=np.int64)
        outcomes = np.empty(length, dtype=np.int64)
        arrivals = Arrivals(np.empty_like(pairs), np.empty(length, bool), np.empty(length, bool))
        place = np.array([self.state, self._age], dtype=np.int64)
        uniforms = self._rng.random((length, 4))
        policy = np.require(probabilities, requirements=["C", "W"])
        if self.state == ENDS:
            self.ledger.cut_episode()
        _walk(self._world, policy, uniforms, place, pairs, outcomes, arrivals)
        self.state, self._age = place.tolist()
        self.walked = outcomes

        def keep(costs: Floats) -> Batch:
            done = slice(len(costs))
            reached = Arrivals._make(column[done] for column in arrivals)
            batch = Batch(pairs[done], signed(self._mdp, costs), reached)
            self.ledger.add_walk(batch)
            return batch

        def rescue(costs: Floats) -> None:
            whole = first(np.isnan(np.append(costs, np.nan)))  # the walk is known up to here
            keep(costs[:whole])
            self._rescue_draws(pairs[whole:], costs[whole:])

        return keep(self._costs(pairs, outcomes, rescue))

    def reset(self) -> int:
        self.ledger.cut_episode()
        target = self._rng.random() * self._cumulative_start[-1]
        self.state = int(self._cumulative_start.searchsorted(target, side="right"))
        self._age = 0
        return self.state

    def step(self, pair: int) -> Step:
        outcomes = self._outcomes
        outcome = outcomes.first.item(pair)
        last = outcomes.first.item(pair + 1) - 1
        left = self._rng.random()
        while outcome < last and left >= outcomes.probability.item(outcome):
            left -= outcomes.probability.item(outcome)
            outcome += 1
        costs = self._costs(np.array([pair]), np.array([outcome]), lambda _: None)
        value = signed(self._mdp, costs).item()
        next_state = outcomes.next_state.item(outcome)
        ends = self._ends.item(outcome)
        # Cuts at the rate of discounting leave the visits in proportion to the occupancy.
        chance = min(max(1 - self._mdp.discount, _LEAST_CUT_CHANCE), self._restart_chance)
        cut = self._rng.random() < chance and not ends and not self._dynamics.terminal[next_state]
        self.ledger.add_step(pair, value, next_state, ends, cut)
        self.state = ENDS if ends or cut else next_state
        return next_state, value, ends, cut

    def _costs(self, pairs: Ints, outcomes: Ints | None, rescue: Rescue) -> Floats:
        """A cost for each pair. Those of terminal states are known, and never asked for."""
        dynamics = self._dynamics
        if not self._has_terminal:
            return self._sampled(pairs, outcomes, rescue)
        states = dynamics.pair_states[pairs]
        ended = dynamics.terminal[states]
        if not ended.any():
            return self._sampled(pairs, outcomes, rescue)
        costs = np.zeros(len(pairs))
        if dynamics.terminal_costs is not None:
            costs = dynamics.terminal_costs[states]
        live = np.flatnonzero(~ended)

        def rescue_live(came: Floats) -> None:
            costs[live] = came
            rescue(costs)

        if len(live):
            drawn = None if outcomes is None else outcomes[live]
            costs[live] = self._sampled(pairs[live], drawn, rescue_live)
        return costs

    def _sampled(self, pairs: Ints, outcomes: Ints | None, rescue: Rescue) -> Floats:
        if self._sampler is not None:
            return self._asked(self._sampler, pairs, rescue)
        means = self._means
        if self._law.outcomes is None:
            return self._law.with_noise(means[pairs], self._rng)
        return self._law.with_noise(self._law.outcomes.cost[outcomes], self._rng)

    def _asked(self, sampler: Sampler, pairs: Ints, rescue: Rescue) -> Floats:
        space = self.space
        states = space.state_labels.take(space.pair_states[pairs])
        actions = space.action_labels.take(space.pair_actions[pairs])
        costs = np.full(len(pairs), np.nan)
        pieces: list[Piece] = []
        try:
            pieces.extend(call(sampler, states, actions, self._rng, self._n_jobs))
            for places, values, error in sorted(pieces, key=lambda piece: piece.places.start):
                if error is not None:
                    raise error
                source = "The sampler's result"
                costs[places] = checked_costs(self._mdp, pairs[places], values, source)
        except BaseException:
            for places, values, _ in pieces:
                with suppress(ModelError):
                    numbers = as_values("values", values)
                    if numbers.shape == costs[places].shape:
                        costs[places] = signed(self._mdp, numbers)
            rescue(np.where(np.abs(costs) <= LARGEST_VALUE, costs, np.nan))
            raise
        return costs
