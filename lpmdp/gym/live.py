"""Experience from a live Gymnasium environment, and what its observations mean."""

import math
from collections.abc import Mapping
from functools import cached_property
from typing import Any, Protocol

import numpy as np

from lpmdp._base.arrays import Floats, Ints, with_room
from lpmdp._base.errors import ModelError, Option
from lpmdp.data.experience import Arrivals, Batch, Experience
from lpmdp.data.observations import as_values
from lpmdp.data.source import Ledger, Step
from lpmdp.gym.masks import gives_hints
from lpmdp.gym.spaces import all_actions, domain_of
from lpmdp.model.domains import Interface, allowed_actions, label_of
from lpmdp.model.dynamics import Dynamics
from lpmdp.model.labels import Labels
from lpmdp.model.mdp import MDP, signed
from lpmdp.model.outcomes import ENDS
from lpmdp.model.policy import Policy, PolicyLike, as_policy, policy_of
from lpmdp.model.space import NO_ACTION, CardTable, Space

_MOST_RESETS = 10_000
_MEND = "Build the model from this environment, with from_gymnasium(env)."


class Reading(Protocol):
    """Turns observations into positions in `space`, and pairs into the environment's actions."""

    @property
    def space(self) -> Space: ...

    def pairs_of(self, state: int) -> range: ...

    def action(self, pair: int) -> Any: ...

    def opening(self, observation: Any, info: dict[str, Any]) -> int:
        """The state in which an episode begins, or ENDS if it is over at once."""

    def arrival(
        self, pair: int, observation: Any, info: dict[str, Any], terminated: bool
    ) -> tuple[int, bool]:
        """The state that a step reached, and whether the episode has ended."""

    def worth(self, state: int) -> float | None:
        """The value of a terminal state, and None for any other."""


class ModelReading:
    """Observations and actions are the model's labels or, for `to_gymnasium`, their positions."""

    def __init__(self, mdp: MDP, dynamics: Dynamics, env: Any):
        self.space = mdp.space
        self._mdp = mdp
        self._dynamics = dynamics
        inner = getattr(env, "unwrapped", env)
        self._states = self.space.state_labels
        if getattr(inner, "state_labels", None) == mdp.states:
            self._states = Labels("state", range(len(mdp.states)))
        labels: Any = mdp.actions
        if getattr(inner, "action_labels", None) == mdp.actions:
            labels = range(len(mdp.actions))
        offered = {label_of(action): action for action in all_actions(env.action_space)}
        if set(labels) != set(offered):
            raise ModelError(
                f"The environment's action space, {env.action_space}, does not match the model's "
                f"{len(labels)} actions, which begin {labels[0]!r}. {_MEND}"
            )
        self._actions = [offered[label] for label in labels]
        places = {label: place for place, label in enumerate(offered)}
        self._places = np.array([places[label] for label in labels])  # in a mask
        self._acted = domain_of(env.action_space, "action")
        self._heeded = set(range(self.space.n_states) if gives_hints(inner) else ())
        self._observation_space = env.observation_space
        self._free_loops: set[int] = set()
        self._checked: dict[tuple[int, Any, bool], tuple[int, bool]] = {}

    def pairs_of(self, state: int) -> range:
        first_pair = self.space.first_pair
        return range(first_pair.item(state), first_pair.item(state + 1))

    def action(self, pair: int) -> Any:
        return self._actions[self.space.pair_actions.item(pair)]

    def worth(self, state: int) -> float | None:
        if not self._dynamics.terminal.item(state):
            return 0.0 if state in self._free_loops else None
        costs = self._dynamics.terminal_costs
        return 0.0 if costs is None else float(signed(self._mdp, costs[state]))

    def opening(self, observation: Any, info: dict[str, Any]) -> int:
        state = self._position(label_of(observation))
        if self._dynamics.over[state]:
            return ENDS
        self._heed_mask(state, info)
        layout = self.space.layout
        if not isinstance(layout, CardTable):
            return state
        dealt = self.space.state_labels.find(layout.opening(self.space.state_labels[state]))
        return state if dealt is None else dealt

    def arrival(
        self, pair: int, observation: Any, info: dict[str, Any], terminated: bool
    ) -> tuple[int, bool]:
        step = (pair, label_of(observation), terminated)
        if step not in self._checked:
            self._checked[step] = self._check(*step)
        state, ended = self._checked[step]
        if not ended and state not in self._heeded:
            self._heed_mask(state, info)
        return state, ended

    def _heed_mask(self, state: int, info: dict[str, Any]) -> None:
        mask = info.get("action_mask")
        is_new = state not in self._heeded
        self._heeded.add(state)
        if mask is None or not is_new or self.worth(state) is not None:
            return
        allowed = allowed_actions(mask, len(self._actions), self._acted)[self._places]
        pairs = np.array(self.pairs_of(state))
        forbidden = pairs[~allowed[self.space.pair_actions[pairs]]]
        if len(forbidden):
            raise ModelError(
                f"The environment's action_mask forbids {self.space.name_pairs(forbidden)}, which "
                f"the model offers. Leave that out of the model. {_MEND}"
            )

    def _check(self, pair: int, label: Any, terminated: bool) -> tuple[int, bool]:
        dynamics = self._dynamics
        matrix = dynamics.transitions
        successors = matrix.indices[matrix.indptr[pair] : matrix.indptr[pair + 1]]
        state = self._find(label) if terminated else self._position(label)
        expected = state is not None and state in successors
        if state is not None and expected and (dynamics.terminal[state] or not terminated):
            return state, bool(dynamics.over[state])
        if state is not None and expected and self._only_loops(state):
            # The ending shows that the loops there are free. One more step lets a learner see it.
            self._free_loops.add(state)
            return state, False
        can_end = dynamics.ending[pair] > 0
        if terminated and (can_end or (state is None and dynamics.over[successors].any())):
            return ENDS if state is None else state, True
        if state is not None and can_end and dynamics.over[state]:
            return state, True

        reached = label if state is None else self.space.state_labels[state]
        event = f"{'ended its episode in' if terminated else 'went to'} state {reached!r}"
        mend = ("If that state ends it, give ", Option("terminal", [reached]), ".")
        raise ModelError(
            f"From {self.space.name_pairs([pair])} the environment {event}, which the model "
            f"calls impossible. ",
            *(mend if expected else [_MEND]),
        )

    def _only_loops(self, state: int) -> bool:
        rows = self._dynamics.transitions[self._dynamics.pairs_of(state)]
        return bool((rows.indices == state).all())

    def _find(self, label: Any) -> int | None:
        state = self._states.find(label)
        if state is None and isinstance(label, tuple) and len(label) == 1:
            return self._states.find(label[0])  # a Box that holds one number
        return state

    def _position(self, label: Any) -> int:
        state = self._find(label)
        if state is None:
            raise ModelError(
                f"The environment's observation space, {self._observation_space}, gave what is "
                f"not one of the model's states. {self._states.missing(label)} {_MEND}"
            )
        return state


class _LabelsSoFar(Labels):
    """The first labels of a list that grows. It is made in no time, however long the list."""

    def __init__(self, labels: list[Any], positions: dict[Any, int]):
        self.kind = "state"
        self._growing = labels
        self._places = positions
        self._count = len(labels)

    @cached_property
    def labels(self) -> tuple[Any, ...]:  # type: ignore[override]
        return tuple(self._growing[: self._count])

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, position: int | np.integer[Any]) -> Any:
        return self._growing[position] if position >= 0 else None

    def find(self, label: Any) -> int | None:
        position = self._places.get(label_of(label), self._count)
        return position if position < self._count else None


class Discovery:
    """States are added as they are met, each with the actions that its mask allows.

    Nothing moves when the space grows, so earlier positions and per-pair arrays stay right.
    """

    def __init__(self, env: Any):
        self._observed = domain_of(env.observation_space, "observation")
        self._acted = domain_of(env.action_space, "action")
        self._actions = all_actions(env.action_space)
        self._action_labels = Labels("action", tuple(map(label_of, self._actions)))
        self._everything = list(range(len(self._actions)))
        self._labels: list[Any] = []
        self._positions: dict[Any, int] = {}
        self._offers: list[list[int]] = []
        self._only_ended_in: set[int] = set()
        self._first_pair: Ints = np.zeros(1, dtype=np.int64)
        self._pair_action: Ints = np.zeros(0, dtype=np.int32)
        self._terminal = np.zeros(0, dtype=bool)
        self._space: Space | None = None
        self._masked = False
        self._adopted = range(0)  # the states that came with earlier steps

    @property
    def space(self) -> Space:
        if self._space is None:
            count = len(self._labels)
            self._space = Space(
                _LabelsSoFar(self._labels, self._positions),
                self._action_labels,
                self._first_pair[: count + 1],
                self._pair_action[: self._first_pair[count]],
                self._terminal[:count],
            )
        return self._space

    def pairs_of(self, state: int) -> range:
        return range(self._first_pair.item(state), self._first_pair.item(state + 1))

    def action(self, pair: int) -> Any:
        return self._actions[self._pair_action.item(pair)]

    def worth(self, state: int) -> None:
        return None

    def opening(self, observation: Any, info: dict[str, Any]) -> int:
        # An episode that begins where nothing is allowed is over at once.
        state, is_over = self.arrival(ENDS, observation, info, not self._offer(info))
        return ENDS if is_over else state

    def _offer(self, info: dict[str, Any]) -> list[int]:
        mask = info.get("action_mask")
        if mask is None:
            return self._everything
        self._masked = True
        allowed = allowed_actions(mask, len(self._actions), self._acted)
        offer: list[int] = allowed.nonzero()[0].tolist()
        return offer

    def arrival(
        self, pair: int, observation: Any, info: dict[str, Any], terminated: bool
    ) -> tuple[int, bool]:
        label = label_of(observation)
        state = self._positions.get(label)
        if terminated and state is not None:
            return state, True
        offer = self._offer(info)
        if not offer and not terminated:
            raise ModelError(
                f"The environment's action_mask allows nothing in state {label!r}, yet the "
                f"episode goes on. Allow an action there, or end the episode."
            )
        if state is None:
            state = self._add(label, offer)
        elif offer != self._offers[state]:
            state = self._with_other_offer(state, offer)
        if terminated:
            self._only_ended_in.add(state)
        else:
            self._only_ended_in.discard(state)
        return state, terminated

    def _add(self, label: Any, offer: list[int]) -> int:
        state = len(self._labels)
        begin = self._first_pair[state]
        end = begin + max(len(offer), 1)
        self._first_pair = with_room(self._first_pair, state + 2)
        self._pair_action = with_room(self._pair_action, end)
        self._terminal = with_room(self._terminal, state + 1)
        self._first_pair[state + 1] = end
        self._pair_action[begin:end] = offer or NO_ACTION
        self._terminal[state] = not offer
        self._space = None
        self._offers.append(offer)
        self._positions[label] = state
        self._labels.append(label)
        return state

    def _with_other_offer(self, state: int, offer: list[int]) -> int:
        label = self._labels[state]
        if state in self._only_ended_in:
            # A mask at an ending says nothing of what the same observation allows in play.
            self._labels[state] = (label, "ended")
            self._positions[label, "ended"] = state
            return self._add(label, offer)
        if state in self._adopted:
            raise ModelError(
                f"In state {label!r} the environment's action_mask allows other actions than the "
                f"experience has there. A table lists only those that were taken: give "
                f"learned.experience itself, which save and load can keep."
            )
        raise ModelError(
            f"The environment's action_mask in state {label!r} is not what it was there before. "
            f"Put what the mask depends on into the observation."
        )

    def adopt(self, experience: Experience) -> None:
        """Add the states of earlier steps. Without masks, they offer every action."""
        space = experience.space
        translated = self._action_labels.positions(experience.space.actions)
        acted_in = set(space.pair_states[np.unique(experience.pairs)].tolist())
        known = len(self._labels)
        for state, label in enumerate(experience.space.states):
            if label in self._positions:
                continue
            if state in acted_in and self._observed.label(label) is None:
                raise ModelError(f"State {label!r} is no observation, which is {self._observed}.")
            actions = space.pair_actions[space.pairs_of(state)]
            offer = sorted(translated[actions[actions != NO_ACTION]].tolist())
            position = self._add(label, offer if self._masked else self._everything)
            if state not in acted_in:
                self._only_ended_in.add(position)
        self._adopted = range(known, len(self._labels))

    def policy(self, given: PolicyLike) -> Policy:
        """A learner's policy over the states met. In any other, it takes its commonest action."""
        space = self.space
        if isinstance(given, Mapping):
            # A learner has no action for a state that it has only arrived in.
            firsts = space.action_labels.take(space.pair_actions[space.first_pair[:-1]]).tolist()
            given = dict(zip(space.states, firsts, strict=True)) | dict(given)
        policy = as_policy(space, given)
        actions = space.pair_actions[policy.choice]
        commonest = int(np.bincount(actions[actions != NO_ACTION], minlength=1).argmax())
        interface = Interface(self._observed, self._acted, self._masked)
        return policy_of(space, policy.choice, policy.mixed, commonest, interface=interface)


class LiveEnvironment:
    """A `Source` with the environment's own rewards, starts and time limit."""

    is_live = True

    def __init__(self, env: Any, reading: Reading, rng: np.random.Generator, ledger: Ledger):
        self.ledger = ledger
        self._env = env
        self.reading = reading
        self._rng = rng
        self._sign = 1.0 if ledger.sense == "reward" else -1.0
        # The first episode begins now, so that the space has a state when a learner starts.
        self._opening = self._begin(int(rng.integers(2**32)))
        self.state = ENDS

    @property
    def space(self) -> Space:
        return self.reading.space

    def draw(self, pairs: Ints) -> Batch:
        raise ModelError(
            "This learner draws independent pairs, which a live environment cannot give. Drop ",
            Option("env"),
            ", or use a learner that acts, such as 'model-based', 'two-timescale' or 'q-learning'.",
        )

    def reset(self) -> int:
        self.ledger.cut_episode()
        self.state = self._begin(None) if self._opening == ENDS else self._opening
        self._opening = ENDS
        return self.state

    def _begin(self, seed: int | None) -> int:
        for _ in range(_MOST_RESETS):
            state = self.reading.opening(*self._env.reset(seed=seed))
            if state != ENDS:
                return state
            seed = None
        raise ModelError(
            "The environment always starts in a state that is terminal, or that allows no action."
        )

    def step(self, pair: int) -> Step:
        worth = self.reading.worth(self.state)
        step = self._act(pair) if worth is None else (ENDS, worth, True, False)
        next_state, value, terminated, truncated = step
        self.ledger.add_step(pair, value, next_state, terminated, truncated)
        self.state = ENDS if terminated or truncated else next_state
        return step

    def _act(self, pair: int) -> Step:
        reading = self.reading
        observation, reward, terminated, truncated, info = self._env.step(reading.action(pair))
        value = self._sign * self._checked(pair, reward) + 0.0
        next_state, ended = reading.arrival(pair, observation, info, bool(terminated))
        if not ended and reading.worth(next_state) is not None:
            # A terminal state's value is paid in a step of its own, and must not count twice.
            value -= self._sign * info.get("terminal_reward", 0.0)
            truncated = False
        return next_state, value, ended, bool(truncated) and not ended

    def _checked(self, pair: int, reward: Any) -> float:
        if not isinstance(reward, float | int):
            numbers = as_values("The environment's reward", reward)
            reward = numbers.item() if numbers.size == 1 else math.nan
        if not math.isfinite(reward):
            raise ModelError(
                f"The environment's reward is {reward} for {self.space.name_pairs([pair])}; "
                f"give one finite reward."
            )
        return float(reward)

    def walk(self, probabilities: Floats, length: int) -> Batch:
        pairs = np.empty(length, dtype=np.int64)
        steps = []
        for number, left in enumerate(self._rng.random(length).tolist()):
            state = self.reset() if self.state == ENDS else self.state
            pair = _pick(self.reading.pairs_of(state), probabilities, left)
            pairs[number] = pair
            steps.append(self.step(pair))
        table = np.array(steps, dtype=float).reshape(length, 4)
        next_states, values, terminated, truncated = table.T
        arrivals = Arrivals(next_states.astype(np.int64), terminated > 0, truncated > 0)
        return Batch(pairs, values.copy(), arrivals)


def _pick(pairs: range, probabilities: Floats, uniform: float) -> int:
    """A state that was met after the policy was made takes any of its actions."""
    if pairs.stop > len(probabilities):
        return pairs[int(uniform * len(pairs))]
    for pair in pairs[:-1]:
        uniform -= probabilities.item(pair)
        if uniform < 0:
            return pair
    return pairs[-1]
