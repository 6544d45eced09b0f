"""The pairs of an environment's table P that its action masks forbid."""

import copy
import inspect
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from itertools import compress
from typing import Any

from gymnasium.envs.toy_text import TaxiEnv

from lpmdp._base.errors import ModelError
from lpmdp.gym.spaces import all_actions, domain_of
from lpmdp.model.domains import Domain, allowed_actions, label_of
from lpmdp.model.functions import Record

_MOST_STEPS = 50_000
_MEND = "Leave what it forbids out of P, or give the environment a method action_mask(state)."


def own_copy(original: Any) -> Any:
    """An environment to walk in, so that the user's stays as it is. They share the large table."""
    env = copy.deepcopy(original, {id(original.P): original.P})
    vars(env)["render_mode"] = None
    return env


def gives_hints(env: Any) -> bool:
    """Taxi's masks are mere hints: what they forbid can be done, and only wastes a step."""
    return isinstance(env, TaxiEnv)


def allowed_records(
    env: Any, name: str, records: Sequence[Record], idle: Collection[Any], starts: Iterable[Any]
) -> Sequence[Record]:
    """The records of the pairs that `action_mask(state)` or `info["action_mask"]` allows."""
    masks = _Masks(env, name, records, idle)
    if _takes_a_state(getattr(env, "action_mask", None)):
        for state in masks.table:
            masks.note(state, env.action_mask(state))
    else:
        masks.search(starts)
    dropped = [record for record in records if masks.forbids(record.state, record.action)]
    only_wait = all(one.next_state == one.state and one.value <= -1 for one in dropped)
    if not dropped or (gives_hints(env) and only_wait):
        return records
    return [record for record in records if not masks.forbids(record.state, record.action)]


def _takes_a_state(method: Any) -> bool:
    try:
        inspect.signature(method).bind("state")
    except (TypeError, ValueError):
        return False
    return True


class _Masks:
    """What each state's masks have always allowed, of the actions that the table lists."""

    def __init__(self, env: Any, name: str, records: Sequence[Record], idle: Collection[Any]):
        self._env = env
        self._name = name
        self.table: dict[Any, dict[Any, list[Record]]] = {}
        for record in records:
            if record.state not in idle and record.probability > 0:
                self.table.setdefault(record.state, {}).setdefault(record.action, []).append(record)
        self._allowed: dict[Any, list[Any]] = {}
        self._actions: list[Any] = []
        self._domain: Domain | None = None

    def forbids(self, state: Any, action: Any) -> bool:
        """A mask that allows nothing belongs to a state in which play is over."""
        allowed = self._allowed.get(state)
        return bool(allowed) and action not in self._allowed[state]

    def note(self, state: Any, mask: Any) -> list[Any]:
        allowed = self._allowed.get(state, list(self.table[state]))
        if mask is not None:
            space = getattr(self._env, "action_space", None)
            if not self._actions:
                actions = range(len(mask)) if space is None else all_actions(space)
                self._actions = [label_of(action) for action in actions]
                self._domain = None if space is None else domain_of(space, "action")
            flags = allowed_actions(mask, len(self._actions), self._domain)
            offered = set(compress(self._actions, flags.tolist()))
            allowed = [action for action in allowed if action in offered]
        self._allowed[state] = allowed
        return allowed

    def search(self, starts: Iterable[Any]) -> None:
        """Visit all the states that play can reach, since only a visit shows a state's mask."""
        unseen = {state for state in starts if state in self.table}
        try:
            self._walk(own_copy(self._env), unseen)
        except ModelError:
            raise
        except Exception:  # the user's own code can fail in any way, as the audit will then say
            pass
        forbids_some = any(len(ok) < len(self.table[state]) for state, ok in self._allowed.items())
        if unseen and forbids_some:
            raise ModelError(
                f"The action_mask of {self._name} forbids actions that its table P lists, and a "
                f"search did not reach state {next(iter(unseen))!r} to see its mask. {_MEND}"
            )

    def _walk(self, env: Any, unseen: set[Any]) -> None:
        # A guess at the steps from each state to one not seen. It rises with each visit, so the
        # walk turns to what is new (Korf's learning real-time A*). None stands for a new episode.
        away: dict[Any, float] = defaultdict(float)
        state = None
        for step in range(_MOST_STEPS):
            if state is None:
                observation, info = env.reset(seed=None if step else 0)
                if not step and "action_mask" not in info:
                    return
                state = self._state(observation)
                away[None] = 1 + away[state]
                if state is None:
                    continue
            is_new = state not in self._allowed
            options = {a: self.table[state][a] for a in self.note(state, info.get("action_mask"))}
            if is_new:
                reached = {self._after(one) for outcomes in options.values() for one in outcomes}
                unseen |= reached - self._allowed.keys() - {None}
                unseen.discard(state)
            if not unseen:
                return
            distances = {
                action: sum(one.probability * away[self._after(one)] for one in outcomes)
                for action, outcomes in options.items()
            }
            action = min(distances, key=distances.__getitem__, default=None)
            away[state] = 1 + distances.get(action, away[None])
            if not distances:
                state = None
                continue
            observation, _, terminated, truncated, info = env.step(action)
            state = None if terminated or truncated else self._state(observation)

    def _state(self, observation: Any) -> Any:
        state = label_of(observation)
        return state if state in self.table else None

    def _after(self, record: Record) -> Any:
        return None if record.ends or record.next_state not in self.table else record.next_state
