"""A Gymnasium environment as a model: its table P is read, and checked against real steps."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces, wrappers
from gymnasium.envs.toy_text import BlackjackEnv, CliffWalkingEnv, FrozenLakeEnv, TaxiEnv

from lpmdp._base.errors import ModelError
from lpmdp.envs.cards import gymnasium_blackjack
from lpmdp.gym.audit import Audit
from lpmdp.gym.environment import ModelEnv
from lpmdp.gym.masks import allowed_records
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
        Audit(name, allowed, idle).check(env, shares)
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
