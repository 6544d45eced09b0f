"""Whether the real steps of an environment are those of its table P."""

import math
import time
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from lpmdp._base.errors import ModelError, warn
from lpmdp._base.tolerances import SIX_DIGITS
from lpmdp.gym.masks import own_copy
from lpmdp.model.domains import label_of
from lpmdp.model.functions import Record

_STEPS = 3_000
_MORE_STEPS = 20_000  # when rewards differ from the table's, to tell rare noise from none
_SECONDS = 2.0  # for each walk, in a slow environment
_EPISODE_STEPS = 200
# By Chernoff's bound, chance gives a count this surprising once in exp(30), or 1e13, tries.
_SURPRISE = 30.0
_STANDARD_ERRORS = 7.0
_FEWEST_FOR_A_MEAN = 30

_ENDED = object()  # the result of a step that ends the episode, wherever it does so
_MEND = "Make P say what step does, or describe the environment with from_function."


class _Step(NamedTuple):
    pair: tuple[Any, Any]
    result: Any  # the next state, or _ENDED
    reward: float


class Audit:
    """A check of the environment called `name` against the records of its table.

    A subclass can inherit a table and change `step`, so a copy of the environment takes a short
    walk. That cannot prove that the two agree, and it almost never faults two that do. Arriving in
    an `idle` state is an ending.
    """

    def __init__(self, name: str, records: Sequence[Record], idle: Collection[Any]):
        self._name = name
        self._idle = idle
        self._actions: dict[Any, dict[Any, None]] = defaultdict(dict)
        self._outcomes: dict[Any, dict[Any, list[Record]]] = defaultdict(dict)
        for record in records:
            self._actions[record.state][record.action] = None
            if record.probability > 0:
                result = self._result(record.next_state, record.ends)
                self._outcomes[record.state, record.action].setdefault(result, []).append(record)

    def check(self, env: Any, start: Mapping[Any, float] | None) -> None:
        """Refuse an environment whose steps, or whose starts if `start` is given, differ."""
        try:
            steps, starts = self._walk(env, _STEPS)
            if any(map(self._surplus, steps)):
                steps, starts = self._walk(env, _MORE_STEPS)
        except NotImplementedError:
            return  # it is a table and nothing more
        except Exception as error:  # the user's own code can fail in any way
            warn(f"The steps of {self._name} could not be checked against its table P: {error}")
            return
        if start is not None:
            self._check_shares("reset", "began", starts, start, "initial_state_distrib")
        self._check_results(steps)
        self._check_rewards(steps)

    def _result(self, next_state: Any, ends: bool) -> Any:
        return _ENDED if ends or next_state is None or next_state in self._idle else next_state

    def _walk(self, original: Any, length: int) -> tuple[list[_Step], Counter[Any]]:
        env = own_copy(original)
        rng = np.random.default_rng(0)
        deadline = time.monotonic() + _SECONDS
        steps: list[_Step] = []
        starts: Counter[Any] = Counter()
        while len(steps) < length and time.monotonic() < deadline:
            opening = env.reset(seed=None if starts else 0)
            if opening is None:
                raise NotImplementedError
            state = self._state(opening[0])
            starts[state] += 1
            steps += self._episode(env, state, rng)
            if starts.total() > length:  # every episode is over before it begins
                break
        return steps, starts

    def _episode(self, env: Any, state: Any, rng: np.random.Generator) -> Iterator[_Step]:
        for draw in rng.random(_EPISODE_STEPS):
            if state in self._idle:
                return
            actions = list(self._actions[state])
            action = actions[int(draw * len(actions))]
            observation, reward, terminated, truncated, _ = env.step(action)
            reached = None if terminated else self._state(observation)
            yield _Step((state, action), self._result(reached, terminated), float(reward))
            if terminated or truncated:
                return
            state = reached

    def _state(self, observation: Any) -> Any:
        state = label_of(observation)
        if state not in self._actions and state not in self._idle:
            raise ValueError(f"it observed {state!r}, which is not one of the table's states.")
        return state

    def _check_results(self, steps: list[_Step]) -> None:
        counts: dict[Any, Counter[Any]] = defaultdict(Counter)
        for step in steps:
            counts[step.pair][step.result] += 1
        for pair, seen in counts.items():
            chances = {
                result: sum(record.probability for record in records)
                for result, records in self._outcomes[pair].items()
            }
            self._check_shares(_step_of(pair), "went on", seen, chances, "P")

    def _check_shares(
        self, call: str, verb: str, seen: Counter[Any], chances: Mapping[Any, float], table: str
    ) -> None:
        from scipy.special import rel_entr

        tries = seen.total()
        for result, count in seen.items():
            chance = min(chances.get(result, 0.0), 1.0)
            share = count / tries
            surprise = tries * (rel_entr(share, chance) + rel_entr(1 - share, 1 - chance))
            if share > chance and surprise > _SURPRISE:
                event = "ended the episode" if result is _ENDED else f"{verb} in state {result!r}"
                raise ModelError(
                    f"The real steps of {self._name} disagree with its table: {call} {event} in "
                    f"{count:,} of {tries:,} tries, and {table} gives that probability "
                    f"{chance:.6g}. {_MEND}"
                )

    def _surplus(self, step: _Step) -> float:
        """0 for a reward that the table lists, and otherwise its excess over the table's mean."""
        records = self._outcomes[step.pair].get(step.result, ())
        rewards = [record.value for record in records if record.value is not None]
        if not rewards or any(math.isclose(r, step.reward, rel_tol=SIX_DIGITS) for r in rewards):
            return 0.0
        return step.reward - self._mean_reward(step.pair, step.result)

    def _mean_reward(self, pair: Any, result: Any) -> float:
        records = self._outcomes[pair][result]
        chances = [record.probability for record in records]
        return float(np.average([record.value for record in records], weights=chances))

    def _check_rewards(self, steps: list[_Step]) -> None:
        odd = next(filter(self._surplus, steps), None)
        if odd is None:
            return
        rewards = defaultdict(list)
        for step in steps:
            rewards[step.pair, step.result].append(step.reward)
        is_noisy = any(
            len(set(paid)) > len(self._outcomes[pair][result])
            for (pair, result), paid in rewards.items()
        )
        if not is_noisy:
            listed = self._mean_reward(odd.pair, odd.result)
            raise ModelError(
                f"The real steps of {self._name} disagree with its table: {_step_of(odd.pair)} "
                f"paid {odd.reward:.6g} where P says {listed:.6g}. {_MEND}"
            )
        self._check_mean_rewards(rewards)

    def _check_mean_rewards(self, rewards: Mapping[Any, list[float]]) -> None:
        """Where rewards are noisy, the table holds their means, which a walk can only estimate."""
        errors = {key: np.array(paid) - self._mean_reward(*key) for key, paid in rewards.items()}
        # The noise of all pairs is a floor, since one pair's rare rewards may not have shown yet.
        pooled = np.concatenate(list(errors.values()))
        least_spread = np.concatenate([error - error.mean() for error in errors.values()]).std()
        groups = [(_step_of(pair), error) for (pair, _), error in errors.items()]
        for place, error in [*groups, ("a step", pooled)]:
            margin = _STANDARD_ERRORS * max(error.std(), least_spread) / math.sqrt(len(error))
            if len(error) >= _FEWEST_FOR_A_MEAN and abs(error.mean()) > margin:
                raise ModelError(
                    f"The real steps of {self._name} disagree with its table: on average {place} "
                    f"paid {error.mean():+.3g} beside what P says. {_MEND} To learn from the real "
                    f"rewards with no model, pass the environment itself to learn."
                )


def _step_of(pair: tuple[Any, Any]) -> str:
    return "action {1!r} in state {0!r}".format(*pair)
