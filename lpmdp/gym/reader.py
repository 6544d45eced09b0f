"""A Gymnasium environment as a model: its table P is read, and checked against real steps."""

import math
import time
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import gymnasium
import numpy as np
from gymnasium import spaces, wrappers
from gymnasium.envs.toy_text import BlackjackEnv, CliffWalkingEnv, FrozenLakeEnv, TaxiEnv

from lpmdp._base.errors import ModelError, warn
from lpmdp._base.tolerances import SIX_DIGITS
from lpmdp.envs.cards import gymnasium_blackjack
from lpmdp.gym.environment import ModelEnv
from lpmdp.gym.masks import allowed_records, own_copy
from lpmdp.model.domains import label_of
from lpmdp.model.functions import Record, from_records
from lpmdp.model.graph import endless_pairs
from lpmdp.model.labels import Labels
from lpmdp.model.mdp import MDP, with_layout
from lpmdp.model.space import Grid

_DISCOUNT_IF_ENDLESS = 0.99
_HARMLESS = (
    wrappers.HumanRendering,
    wrappers.OrderEnforcing,
    wrappers.PassiveEnvChecker,
    wrappers.RecordEpisodeStatistics,
    wrappers.RecordVideo,
    wrappers.RenderCollection,
    wrappers.TimeLimit,
)
# Their step and reset do nothing but draw from the table, so there is nothing to check.
_STEP_BY_TABLE = (CliffWalkingEnv, FrozenLakeEnv, TaxiEnv)


def from_gymnasium(
    env_or_id: str | gymnasium.Env[Any, Any], *, discount: float | None = None, **make_kwargs: Any
) -> MDP:
    """The model of Blackjack, or of any environment with a table `P`.

    `P[state][action]` lists (probability, next state, reward, terminated). The start is
    `initial_state_distrib` if the environment has one, else uniform. Observations are the state
    labels. A time limit is no part of the model; see `solve_finite_horizon`.

    If the environment has a `step` or `reset` of its own, a copy of it takes a few thousand steps,
    which must agree with the table. An action that its `action_mask` forbids is not available.

    Parameters
    ----------
    env_or_id : str or gymnasium.Env
    discount : float
        By default 1 if every policy ends, else 0.99.
    **make_kwargs
        Passed to `gymnasium.make` with an id.

    Returns
    -------
    MDP

    Raises
    ------
    ModelError
        If there is no table, a wrapper may change what the table says, or real steps disagree
        with it.

    Examples
    --------
    >>> mdp = lpmdp.from_gymnasium("FrozenLake-v1", discount=1)
    >>> round(lpmdp.solve(mdp).objective * 17, 6)
    14.0
    """
    if isinstance(env_or_id, str):
        with make_env(env_or_id, make_kwargs) as env:
            return from_gymnasium(env, discount=discount)
    if not isinstance(env_or_id, gymnasium.Env):
        raise ModelError(
            f"Expected a Gymnasium id or a single environment, not {type(env_or_id).__name__}."
        )
    if make_kwargs:
        raise ModelError(
            f"{', '.join(make_kwargs)} cannot change an environment that is already made; "
            f"pass its id, or give these to gymnasium.make."
        )
    mdp = _read(_unwrapped(env_or_id), _DISCOUNT_IF_ENDLESS if discount is None else discount)
    if discount is None and not endless_pairs(mdp.dynamics).any():
        return mdp.replace(discount=1.0)
    return mdp


def make_env(name: str, options: dict[str, Any]) -> gymnasium.Env[Any, Any]:
    try:
        return gymnasium.make(name, **options)
    except (gymnasium.error.Error, ImportError, TypeError, KeyError) as error:
        raise ModelError(f"Gymnasium cannot make {name!r}: {error}") from error


def has_table(env: gymnasium.Env[Any, Any]) -> bool:
    """Whether the environment, inside any wrappers, says what its dynamics are."""
    inner = env.unwrapped
    return isinstance(inner, ModelEnv) or _plays_as(inner, BlackjackEnv) or hasattr(inner, "P")


def _plays_as(env: Any, kind: Any) -> bool:
    """Whether the environment's step and reset are those of this class."""
    own = [getattr(method, "__func__", None) for method in (env.step, env.reset)]
    return own == [kind.step, kind.reset]


def _unwrapped(env: gymnasium.Env[Any, Any]) -> Any:
    while isinstance(env, gymnasium.Wrapper):
        if not _plays_as(env, gymnasium.Wrapper) and type(env) not in _HARMLESS:
            raise ModelError(
                f"The wrapper {type(env).__name__} may change observations, actions or rewards, "
                f"and the table P knows nothing of that. To model what is inside it, pass "
                f"env.unwrapped."
            )
        env = env.env
    return env


def _read(env: Any, discount: float) -> MDP:
    name = env.spec.id if env.spec else type(env).__name__
    if isinstance(env, ModelEnv):
        return _numbered(env.mdp).replace(discount=discount)
    if _plays_as(env, BlackjackEnv):
        return gymnasium_blackjack(bool(env.sab), bool(env.natural), discount)
    if not hasattr(env, "P"):
        raise _no_table(env, name)
    if getattr(env, "fickle_passenger", False):
        raise ModelError(
            f"{name} has fickle_passenger=True, whose change of mind is not in its table P. "
            f"Make it with fickle_passenger=False."
        )
    return with_layout(_from_table(env, name, discount), _layout(env))


def _numbered(mdp: MDP) -> MDP:
    """A model as its environment shows it: with positions for labels, and with rewards."""
    space = mdp.space
    numbered = replace(
        space,
        state_labels=Labels("state", range(len(mdp.states))),
        action_labels=Labels("action", range(len(mdp.actions))),
        layout=space.layout if isinstance(space.layout, Grid) else None,
    )
    return replace(mdp, sense="reward", space=numbered)


def _no_table(env: Any, name: str) -> ModelError:
    for kind in ("observation", "action"):
        space = getattr(env, f"{kind}_space", None)
        if isinstance(space, spaces.Box) and np.issubdtype(space.dtype, np.floating):
            return ModelError(
                f"{name} has continuous {kind}s (a Box space), and lpmdp needs finitely many. "
                f"Discretise it, and describe the result with from_function or from_arrays."
            )
    return ModelError(
        f"{name} has no table P, so its dynamics are unknown. Give it P[state][action] = "
        f"[(probability, next_state, reward, terminated), ...], or use from_function. "
        f"To learn without a model, pass the environment itself to learn."
    )


def _items(table: Any) -> Iterable[tuple[Any, Any]]:
    return table.items() if isinstance(table, Mapping) else enumerate(table)


def _from_table(env: Any, name: str, discount: float) -> MDP:
    records: list[Record] = []
    states = []
    idle = set()
    terminal = []
    for state, row in _items(env.P):
        own = _records(state, row)
        records += own
        states.append(state)
        if all(record.next_state == state and record.value == 0 for record in own):
            idle.add(state)
            # A free loop that is not marked as an ending is terminal only while it stays free.
            if not own or any(record.ends for record in own):
                terminal.append(state)
    start = getattr(env, "initial_state_distrib", None)
    actions = [record.action for record in records]
    build = partial(from_records, discount=discount, sense="reward", start=start, terminal=terminal)
    mdp = build(records, states, actions)
    shares = None if start is None else dict(zip(mdp.states, mdp.start, strict=True))
    starts = [state for state, share in (shares or {}).items() if share]
    allowed = allowed_records(env, name, records, idle, starts)
    if len(allowed) < len(records):
        mdp = build(allowed, states, actions)
    if not any(_plays_as(env, kind) for kind in _STEP_BY_TABLE):
        _Audit(name, allowed, idle).check(env, shares)
    return mdp


def _records(state: Any, row: Any) -> list[Record]:
    records = []
    for action, outcomes in _items(row):
        if not len(outcomes):
            raise ModelError(f"P[{state!r}][{action!r}] is empty; fill it in or remove it.")
        for outcome in outcomes:
            if not isinstance(outcome, tuple | list) or len(outcome) != 4:
                raise ModelError(
                    f"P[{state!r}][{action!r}] holds {outcome!r}; it must be a list of "
                    f"(probability, next_state, reward, terminated)."
                )
            chance, after, reward, ends = outcome
            records.append(Record(state, action, after, chance, reward, bool(ends)))
    return records


def _layout(env: Any) -> Grid | None:
    """The picture of one of Gymnasium's grids, unless a subclass has changed its states."""
    grid = None
    if isinstance(env, FrozenLakeEnv):
        cells = tuple("".join(row).replace("F", ".") for row in np.asarray(env.desc, dtype=str))
        grid = Grid(cells, ((0, -1), (1, 0), (0, 1), (-1, 0)))
    elif isinstance(env, CliffWalkingEnv):
        rows, columns = env.shape
        cells = ("." * columns,) * (rows - 1) + (f"S{'C' * (columns - 2)}G",)
        grid = Grid(cells, ((-1, 0), (0, 1), (1, 0), (0, -1)))
    fits = grid is not None and np.prod(grid.shape) == len(env.P)
    return grid if fits else None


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


class _Unreadable(Exception):
    """The environment does not speak in the table's labels, so the two cannot be compared."""


class _Audit:
    """Whether the real steps of an environment called `name` are those of its table.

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
            raise _Unreadable(f"it observed {state!r}, which is not one of the table's states.")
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
