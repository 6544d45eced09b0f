"""Policies that change by period, and the best one for a fixed number of periods."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple, TypeAlias, overload

import numpy as np

from lpmdp._base.arrays import Floats, Ints, first
from lpmdp._base.errors import ModelError, as_count, as_number, warn
from lpmdp._base.results import ErrorBound, Result, along
from lpmdp._base.tolerances import NEGLIGIBLE
from lpmdp.exact.bellman import Bellman
from lpmdp.exact.run import cost_scale
from lpmdp.model.inputs import per_state
from lpmdp.model.lp import PerState
from lpmdp.model.mdp import MDP, check_model, known_costs, signed
from lpmdp.model.policy import Policy, PolicyLike, as_policy, policy_card, policy_of

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, eq=False, repr=False)
class _Policies(Sequence[Policy]):
    """Rows of a table, made into policies on demand."""

    _mdp: MDP
    _choices: Ints

    def __len__(self) -> int:
        return len(self._choices)

    @overload
    def __getitem__(self, period: int) -> Policy: ...
    @overload
    def __getitem__(self, period: slice) -> "_Policies": ...
    def __getitem__(self, period: int | slice) -> "Policy | _Policies":
        make = _Policies if isinstance(period, slice) else policy_of
        return make(self._mdp, self._choices[period])

    def __repr__(self) -> str:
        return f"<{len(self):,} policies, one a period>"


class HorizonSolution(Result, kind="horizon solution"):
    """The answer of `solve_finite_horizon`. Periods count from 0.

    Attributes
    ----------
    values_by_period : ndarray
        Row t holds the optimal values at the start of period t; the last row, the terminal values.
    error_bound : float
        The rounding error that the values may have gathered.
    mdp : MDP
        The model that was solved.
    choices : ndarray
        Row t holds the pair that each state takes in period t, by its position in `mdp.pairs`.

    Examples
    --------
    >>> lpmdp.solve_finite_horizon(lpmdp.envs.forest(), 2).values_by_period.shape
    (3, 3)
    """

    values_by_period: Annotated[Floats, along(None, "states")]
    error_bound: ErrorBound
    mdp: MDP
    choices: Annotated[Ints, along(None, "states")]

    @property
    def policies(self) -> Sequence[Policy]:
        """The policy of each period."""
        return _Policies(self.mdp, self.choices)

    @property
    def policy(self) -> Policy:
        """The first period's policy."""
        return self.policies[0]

    @property
    def values(self) -> Floats:
        """The optimal total over the whole horizon from each of `mdp.states`."""
        return self.values_by_period[0, :]

    @property
    def objective(self) -> float:
        """The optimal total from `mdp.start`."""
        return float(self.mdp.start @ self.values)

    @property
    def converged(self) -> bool:
        """Backward induction is finite, so this is true unless the values overflow."""
        return bool(np.isfinite(self.error_bound))

    @property
    def iterations(self) -> int:
        """The horizon."""
        return len(self.choices)

    def to_frame(self) -> "pd.DataFrame":
        """Columns period, state, action and value."""
        frame = self.mdp.space.pair_frame(self.choices.ravel())
        periods = np.repeat(np.arange(self.iterations), len(self.mdp.start))
        frame.insert(0, "period", periods)
        frame["value"] = self.values_by_period[:-1].flatten()
        return frame

    def _facts(self) -> dict[str, Any]:
        return {"objective": self.objective, "horizon": self.iterations}

    def _repr_html_(self) -> str:
        note = "The first period is shown."
        return policy_card(self.policy, "HorizonSolution", self._facts(), note, value=self.values)


def solve_finite_horizon(
    mdp: MDP,
    horizon: int,
    *,
    terminal_values: PerState | None = None,
    max_bytes: float = 2**32,
) -> HorizonSolution:
    """The best policy for each of `horizon` periods, by backward induction.

    The model's discount applies: vₜ(s) = minₐ c(s, a) + β Σ P(s′ | s, a) vₜ₊₁(s′).

    Parameters
    ----------
    mdp : MDP
        A model with known costs or rewards.
    horizon : int
        The number of periods, at least 1.
    terminal_values : array or mapping
        What each state is worth after the last period; 0 by default. A terminal state keeps its
        value to the end, and an episode that ended in any other way gets nothing.
    max_bytes : float
        The tables take 12 bytes for each period and state. Larger ones are refused at once.

    Returns
    -------
    HorizonSolution
        A policy for each period, and the values.

    Raises
    ------
    ModelError
        If the costs are unknown, the tables would be too large, or `terminal_values` contradicts
        the value that the model gives a terminal state.

    Examples
    --------
    >>> plan = lpmdp.solve_finite_horizon(lpmdp.envs.forest(), 3)
    >>> plan.values.round(4)
    array([2.6973, 5.9373, 9.9373])
    >>> plan.policies[0](1), plan.policies[2](1)
    ('wait', 'cut')
    """
    check_model(mdp)
    horizon = as_count("horizon", horizon)
    states = len(mdp.start)
    costs = known_costs(mdp, "solve_finite_horizon")
    # The rounding in one state's huge value must not make other states' actions look tied.
    bellman = Bellman(mdp.dynamics.resting(), costs, widest_tie=NEGLIGIBLE * cost_scale(costs))
    needed = 12 * horizon * states
    if needed > as_number("max_bytes", max_bytes, 0):
        raise ModelError(
            f"A horizon of {horizon:,} with {states:,} states needs {needed / 2**30:,.1f} GiB of "
            f"memory for its tables, over the limit of {max_bytes / 2**30:,.1f} GiB. Shorten it, "
            f"raise max_bytes, or use solve or solve_average, whose one policy suits long horizons."
        )
    table = np.zeros((horizon + 1, states))
    choices = np.empty((horizon, states), dtype=np.int32)
    table[-1] = _last_values(mdp, terminal_values)
    values = signed(mdp, table[-1])
    bound = 0.0
    for period in reversed(range(horizon)):
        sweep = bellman.improve(values)
        values = sweep.values
        choices[period] = sweep.choice
        table[period] = signed(mdp, values)
        bound = mdp.discount * bound + sweep.rounding
    if not np.isfinite(bound):
        warn("The values of solve_finite_horizon overflow. Give the costs in larger units.")
    return HorizonSolution(values_by_period=table, error_bound=bound, mdp=mdp, choices=choices)


def _last_values(mdp: MDP, terminal_values: PerState | None) -> Floats:
    """What each state is worth after the last period, in the model's sign."""
    states = mdp.space.state_labels
    given = per_state("terminal_values", {} if terminal_values is None else terminal_values, states)
    terminal_costs = mdp.dynamics.terminal_costs
    if terminal_costs is None:
        return given
    own = signed(mdp, terminal_costs)
    clash = first((own != 0) & (given != 0) & (given != own))
    if clash is not None:
        raise ModelError(
            f"terminal_values is {given[clash]:g} for state {states[clash]!r}, but the model says "
            f"that arriving there is worth {own[clash]:g}. Leave that state out."
        )
    return np.where(own != 0, own, given)


PlanLike: TypeAlias = PolicyLike | Sequence[PolicyLike] | HorizonSolution


class Plan(NamedTuple):
    """What to do in each period. One policy serves them all, and only then can `horizon` be None.

    `terminal_values` is what a `HorizonSolution` was told that each state is worth after its last
    period, in the model's sign. It is None if that adds nothing, or that period is not reached.
    """

    policies: Sequence[Policy]
    horizon: int | None
    terminal_values: Floats | None = None

    def at(self, period: int) -> Policy:
        return self.policies[period if len(self.policies) > 1 else 0]


def as_plan(mdp: MDP, policy: PlanLike, horizon: int | None = None) -> Plan:
    """A plan for `mdp`, from a policy, a list with one for each period, or a `HorizonSolution`."""
    check_model(mdp)
    horizon = None if horizon is None else as_count("horizon", horizon)
    given: Any = policy.policies if isinstance(policy, HorizonSolution) else policy
    if not _is_by_period(mdp, given):
        return Plan((as_policy(mdp, given),), horizon)
    if not len(given) or (horizon or 0) > len(given):
        raise ModelError(
            f"The policy covers {len(given):,} periods, and {horizon or 1:,} are needed. Shorten "
            f"the horizon, or give a policy for each period."
        )
    horizon = horizon or len(given)
    worth = None
    if isinstance(policy, HorizonSolution) and horizon == len(given):
        worth = _own_terminal_values(mdp, policy)
    if isinstance(given, _Policies) and given._mdp.space == mdp.space:
        return Plan(given[:horizon], horizon, worth)
    periods = list(given[:horizon])
    read: dict[int, Policy] = {}  # a long plan often repeats a few policies
    for period, one in enumerate(periods):
        try:
            if id(one) not in read:
                read[id(one)] = as_policy(mdp, one)
        except ModelError as error:
            raise ModelError(f"In period {period}: ", error) from None
    return Plan([read[id(one)] for one in periods], horizon, worth)


def _is_by_period(mdp: MDP, given: Any) -> bool:
    """A list may also hold each state's action, or each state's {action: probability}."""
    if not isinstance(given, list | tuple) or not given:
        return isinstance(given, _Policies)
    if not all(isinstance(one, Mapping) for one in given):
        return any(callable(one) and one not in mdp.actions for one in given)
    if not _fits(mdp, given):
        return len(given) != len(mdp.start) or _fits(mdp, given[0])
    if all(_fits(mdp, one) for one in given):
        raise ModelError(
            "This list of mappings could give a policy for each period, or the chances of the "
            "actions in each state. Make a Policy of each mapping for the first, or of the whole "
            "list for the second."
        )
    return False


def _fits(mdp: MDP, given: PolicyLike) -> bool:
    try:
        Policy(mdp, given)
    except ModelError:
        return False
    return True


def _own_terminal_values(mdp: MDP, solution: HorizonSolution) -> Floats | None:
    """Those that the solution was given. What its model says of terminal states is not its own."""
    source = solution.mdp
    costs = signed(source, solution.values_by_period[-1])
    own = np.flatnonzero(costs != signed(source, _last_values(source, None)))
    if not len(own):
        return None
    labels = [source.space.state_labels[state] for state in own.tolist()]
    return _last_values(mdp, dict(zip(labels, signed(mdp, costs[own]), strict=True)))
