"""Limits on the expected use of something."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from lpmdp._base.arrays import Floats, Ints, ReadOnlyArrays, first, power_of_two, typical_size
from lpmdp._base.errors import ModelError, as_floats, as_number, warn
from lpmdp._base.tolerances import is_feasible
from lpmdp.model.graph import reachable_pairs
from lpmdp.model.inputs import finite_per_pair, is_pandas
from lpmdp.model.mdp import MDP, measure_named
from lpmdp.model.space import NO_ACTION

Usage: TypeAlias = str | Callable[[Any, Any], float] | Mapping[Any, Any] | ArrayLike


@dataclass(frozen=True, eq=False)
class Constraint(ReadOnlyArrays):
    """A limit on expected usage from `mdp.start`, counted as the objective is.

    In `solve` and `learn` the usage is a discounted sum (a total, at discount 1). In
    `solve_average` it is a long-run average per step. A terminal state that has actions counts
    once in a sum, and at every later step in an average.

    Parameters
    ----------
    usage : str, function, array, mapping, Series or DataFrame
        The name of one of `mdp.measures`, a function `usage(state, action)`, or a number for each
        of `mdp.pairs`. A mapping or Series keyed by (state, action), or a DataFrame of states by
        actions, is read by label, and the pairs that it leaves out use nothing.
    at_most, at_least : float
        Give one or both.
    name : str
        For messages and displays. By default it is the measure's name.

    Raises
    ------
    ModelError
        If there is no limit, or `at_least` is above `at_most`.

    Examples
    --------
    >>> repairs = lpmdp.Constraint(lambda state, action: action == "repair", at_most=0.08)
    >>> round(lpmdp.solve_average(lpmdp.envs.maintenance(), constraints=[repairs]).objective, 6)
    0.442286
    """

    usage: Usage
    at_most: float | None = None
    at_least: float | None = None
    name: str | None = None

    def __post_init__(self) -> None:
        if self.at_most is None and self.at_least is None:
            raise ModelError("A Constraint needs a limit; give at_most=, at_least= or both.")
        high = np.inf if self.at_most is None else as_number("at_most", self.at_most)
        low = -np.inf if self.at_least is None else as_number("at_least", self.at_least)
        if low > high:
            raise ModelError(f"at_least ({low:g}) is above at_most ({high:g}); swap them.")
        object.__setattr__(self, "usage", _own_copy(self.usage))
        if self.name is None and isinstance(self.usage, str):
            object.__setattr__(self, "name", self.usage)
        super().__post_init__()


def _own_copy(usage: Any) -> Any:
    """The usage with its labels, safe from later changes to the caller's object."""
    if isinstance(usage, str) or callable(usage):
        return usage
    if isinstance(usage, Mapping):
        return {key: deepcopy(amount) for key, amount in usage.items()}
    if is_pandas(usage):
        return usage.copy()
    return as_floats("usage", usage).copy()


@dataclass(frozen=True, eq=False)
class Limits:
    """Constraints as the rows of Gx ≤ h, each scaled so that a typical entry is about 1."""

    names: tuple[str, ...]
    usage: Floats  # constraints by pairs, in the user's units
    owner: Ints  # the constraint of each row
    factor: Floats  # G[i] = factor[i] * usage[owner[i]]; negative for a lower limit
    rows: Floats
    bounds: Floats

    def __len__(self) -> int:
        return len(self.bounds)

    def prices(self, multipliers: Floats) -> Floats:
        """The rise in the optimal cost for each unit of rise in each constraint's limit."""
        return np.bincount(self.owner, -multipliers * self.factor, len(self.names)).astype(float)

    def are_met(self, occupancy: Floats) -> bool:
        """Whether every limit holds, to within rounding error in the usage incurred."""
        excess = self.rows @ occupancy - self.bounds
        return bool(is_feasible(excess, np.abs(self.rows) @ occupancy).all())

    def only(self, rows: list[int]) -> "Limits":
        """The same limits without the other rows."""
        return replace(
            self,
            owner=self.owner[rows],
            factor=self.factor[rows],
            rows=self.rows[rows],
            bounds=self.bounds[rows],
        )

    def describe(self, row: int, digits: int) -> str:
        side = "at most" if self.factor[row] > 0 else "at least"
        limit = self.bounds[row] / self.factor[row]
        return f"{self.names[self.owner[row]]!r} ({side} {limit:.{digits}g})"


def as_constraints(constraints: Iterable[Constraint] | Constraint) -> tuple[Constraint, ...]:
    given = (constraints,) if isinstance(constraints, Constraint) else tuple(constraints)
    for number, constraint in enumerate(given):
        if not isinstance(constraint, Constraint):
            raise ModelError(f"constraints[{number}] must be a Constraint(usage, at_most=...).")
    return given


def as_limits(
    mdp: MDP, constraints: Iterable[Constraint] | Constraint, average: bool = False
) -> Limits | None:
    """The constraints' rows for this model, or None if there are none."""
    given = as_constraints(constraints)
    if not given:
        return None
    names = []
    usages = []
    sides = []
    for number, constraint in enumerate(given):
        names.append(f"constraint {number}" if constraint.name is None else str(constraint.name))
        usages.append(usage_by_pair(mdp, constraint, names[-1]))
        _check_endings(mdp, usages[-1], constraint.usage, names[-1], average)
        scale = power_of_two(typical_size(usages[-1]))
        for sign, limit in ((1, constraint.at_most), (-1, constraint.at_least)):
            if limit is not None:
                sides.append((number, sign / scale, sign * limit / scale))
    owner, factor, bounds = map(np.array, zip(*sides, strict=True))
    usage = np.array(usages)
    return Limits(tuple(names), usage, owner, factor, factor[:, None] * usage[owner], bounds)


def _check_endings(mdp: MDP, usage: Floats, given: Usage, name: str, average: bool) -> None:
    """Speak up where the end of an episode makes a usage count for less than its author thinks."""
    dynamics = mdp.dynamics
    if not dynamics.can_end:
        return
    counted = (usage != 0) & reachable_pairs(mdp)
    resting = first(counted & dynamics.spread(dynamics.terminal))
    if not counted.any():
        if _falls_where_episodes_end(mdp, usage, given):
            raise ModelError(
                f"The usage of {name!r} is 0 for every action that can be taken, and no action is "
                f"taken where an episode ends. To limit where episodes end, give each pair its "
                f"probability of ending there as its usage. Otherwise leave the constraint out."
            )
        warn(f"The usage of {name!r} is 0 for every action that can be taken.")
    elif resting is not None and mdp.discount < 1 and not average:
        warn(
            f"The usage of {name!r} for {mdp.space.name_pairs([resting])} counts once, since "
            f"that state is terminal. Make it 0, or divide it by 1 - discount to count every later "
            f"step."
        )


def _falls_where_episodes_end(mdp: MDP, usage: Floats, given: Usage) -> bool:
    arrivals = mdp.law.arrivals
    if arrivals is not None and np.isin(mdp.pair_states[usage != 0], arrivals.next_state).any():
        return True
    # `usage` does not say what a function gives for a terminal state that has no action.
    for pair in np.flatnonzero(mdp.pair_actions == NO_ACTION).tolist():
        with suppress(Exception):  # it need not be defined there
            if callable(given) and given(*mdp.space.pair_labels(pair)):
                return True
    return False


def usage_by_pair(mdp: MDP, constraint: Constraint, name: str) -> Floats:
    return usage_array(mdp, constraint.usage, f"The usage of {name!r}")


def usage_array(mdp: MDP, usage: Usage, what: str = "usage") -> Floats:
    """A fresh finite number for each pair, from any usage that a `Constraint` takes."""
    if isinstance(usage, str):
        return measure_named(mdp, usage).copy()
    return finite_per_pair(what, usage, mdp.space)
