"""The model as users hold it."""

from collections.abc import Mapping
from copy import copy
from dataclasses import dataclass, field, replace
from functools import cached_property
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from lpmdp._base.arrays import Floats, Ints, ReadOnlyArrays, Sparse, read_only
from lpmdp._base.display import html_card
from lpmdp._base.errors import ModelError, as_number, nearest, warn
from lpmdp.model.dynamics import Dynamics
from lpmdp.model.inputs import Sense as Sense
from lpmdp.model.inputs import (
    as_costs,
    as_distribution,
    as_measures,
    is_frame,
    per_pair,
    places_of,
    values_and_sense,
)
from lpmdp.model.outcomes import ENDS, CostLaw, Outcomes
from lpmdp.model.probabilities import as_rows, checked_rows
from lpmdp.model.space import Layout, Space

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, eq=False, repr=False)
class MDP(ReadOnlyArrays):
    """A finite Markov decision process whose mean costs may be unknown.

    Make one with `from_arrays`, `from_gymnasium`, `read_csv` or their kin, not by calling this.
    Its arrays are read-only, and `from_pairs` takes them back. Models with the same labels, sense
    and arrays are equal.

    Attributes
    ----------
    space : Space
        The states, actions and pairs.
    sense : {"cost", "reward"}
        Whether values are minimised or maximised. All that goes in or comes out has this sign.
    start : ndarray
        The probability of starting in each of `states`.

    Examples
    --------
    >>> mdp = lpmdp.envs.ring()
    >>> mdp
    MDP(3 states, 2 actions, 6 pairs, discount 0.9, known costs)
    >>> mdp.pairs[:2]
    ((1, 'anticlockwise'), (1, 'clockwise'))
    >>> mdp.costs
    array([1., 1., 2., 2., 3., 3.])
    """

    space: Space
    sense: Sense
    start: Floats
    given: Dynamics  # as the user gave them: a free loop is still a loop
    _costs: Floats | None  # means; rewards are negated
    law: CostLaw = field(default_factory=CostLaw)
    _measures: dict[str, Floats] = field(default_factory=dict)

    @property
    def states(self) -> tuple[Any, ...]:
        """The state labels, in the order of every per-state array."""
        return self.space.states

    @property
    def actions(self) -> tuple[Any, ...]:
        """The labels of the actions that are available in some state."""
        return self.space.actions

    @property
    def pairs(self) -> tuple[tuple[Any, Any], ...]:
        """(state, action) labels, in the order of every per-pair array.

        A terminal state that was given no action has one pair, whose action is None.
        """
        return self.space.pairs

    @property
    def pair_states(self) -> Ints:
        """Each pair's position in `states`."""
        return self.space.pair_states

    @property
    def pair_actions(self) -> Ints:
        """Each pair's position in `actions`, or -1 where its action is None."""
        return self.space.pair_actions

    @property
    def transitions(self) -> Sparse:
        """P(s′ | s, a), as a SciPy CSR array with a row for each pair and a column a state."""
        # SciPy stores a new entry by swapping the arrays, which must not reach the model's matrix.
        return copy(self.given.transitions)

    @property
    def ending(self) -> Floats:
        """The chance that each pair ends the episode. With it, a row of `transitions` sums to 1."""
        return self.given.ending

    @property
    def costs(self) -> Floats | None:
        """Each pair's mean cost, which is its reward negated. None if unknown."""
        return None if self._costs is None else read_only(self._costs)

    @property
    def rewards(self) -> Floats | None:
        """Each pair's mean reward, which is its cost negated. None if unknown."""
        return None if self._costs is None else read_only(0.0 - self._costs)

    @property
    def measures(self) -> Mapping[str, Floats]:
        """Named quantities beside the cost, such as downtime, each with a number for each pair."""
        views = {name: read_only(amounts) for name, amounts in self._measures.items()}
        return MappingProxyType(views)

    @property
    def discount(self) -> float:
        """The factor on each later step's cost, from 0 to 1."""
        return self.given.discount

    def replace(
        self,
        *,
        costs: Any = None,
        rewards: Any = None,
        transitions: Any = None,
        ending: Any = None,
        discount: float | None = None,
        start: Any = None,
        measures: Mapping[str, Any] | None = None,
    ) -> "MDP":
        """A checked copy with these parts changed. It shares the others with this model.

        The arguments are those of `from_pairs`, with rows in the order of `pairs`. `costs` or
        `rewards` also sets the sense, and `measures` takes the place of all the old ones. New costs
        or transitions drop the model's own noise, so that it then samples the means themselves.
        The cost of a terminal state's pair is what arriving there is worth.

        Returns
        -------
        MDP

        Raises
        ------
        ModelError
            If the builders would refuse the result.

        Examples
        --------
        >>> ring = lpmdp.envs.ring()
        >>> round(lpmdp.solve(ring.replace(costs=2 * ring.costs)).objective, 4)
        33.5
        """
        mdp = self
        space = mdp.space
        if transitions is not None or ending is not None:
            dynamics = _new_dynamics(mdp, transitions, ending)
            ends_alike = np.array_equal(dynamics.ending, mdp.ending)
            mdp = replace(mdp, given=dynamics, law=mdp.law.forgotten() if ends_alike else CostLaw())
        if costs is not None or rewards is not None:
            mdp = _with_values(mdp, costs, rewards)
        if discount is not None:
            discount = as_number("discount", discount, 0, 1, "[]")
            mdp = replace(mdp, given=replace(mdp.given, discount=discount))
        if measures is not None:
            mdp = replace(mdp, _measures=as_measures(measures, space))
        if start is not None:
            mdp = replace(mdp, start=as_distribution("start", start, space.state_labels))
        return mdp

    def without_costs(self) -> "MDP":
        """The same model with its costs or rewards unknown.

        A state that only loops for free is then a state like any other, with a cost to learn. At
        discount 1 it stays terminal, since any other cost would have no finite total.

        Returns
        -------
        MDP
        """
        model = self
        if self.discount == 1 and self.dynamics is not self.given:
            space = replace(self.space, terminal=self.dynamics.terminal)
            model = replace(self, space=space, given=self.dynamics)
        return replace(model, _costs=None, law=self.law.forgotten())

    def to_frame(self) -> "pd.DataFrame":
        """A row for each transition, which `from_frame` reads back.

        The columns are state, action, next_state, probability, cost or reward if known, and the
        measures. A model that needs them also gets `ends`, `state_is_terminal`,
        `terminal_value` and `start_probability`. Named-tuple states get a column for each field.

        Returns
        -------
        pandas.DataFrame
        """
        import pandas as pd

        space = self.space
        outcomes, reached = outcomes_of(self).with_arrivals(self.law.arrivals)
        pair = outcomes.pair
        state = space.pair_states[pair]
        ends = outcomes.next_state == ENDS
        # A row that ends nowhere repeats its own state, which keeps a column of integers whole.
        columns = space.state_columns(np.where(reached == ENDS, state, reached), "next_state")
        columns["probability"] = outcomes.probability.copy()
        if self._costs is not None:
            columns[self.sense] = signed(self, outcomes.cost)
        for name, amounts in self._measures.items():
            columns[name] = amounts[pair]
        if self.given.can_end:
            columns["ends"] = ends
        if space.terminal.any():
            columns["state_is_terminal"] = space.terminal[state]
        if self.given.terminal_costs is not None:
            worth = signed(self, self.given.terminal_costs)
            columns["terminal_value"] = np.where(space.terminal, worth, np.nan)[state]
        if np.ptp(self.start) > 0:
            columns["start_probability"] = self.start[state]
        frame = pd.DataFrame(space.pair_columns(pair) | columns)
        if self._measures:
            frame.attrs["measures"] = list(self._measures)
        return frame

    @cached_property
    def dynamics(self) -> Dynamics:
        if self._costs is None:
            return self.given
        free = self._costs == 0
        if not free.any():
            return self.given
        free &= ~self.law.varies(len(free))
        for amounts in self._measures.values():
            free &= amounts == 0
        return self.given.settled(free)

    def _arrays(self) -> tuple[Any, ...]:
        matrix = self.given.transitions
        rows = (matrix.indptr, matrix.indices, matrix.data, self.given.ending)
        return self._costs, self.start, *rows, *self._measures.values()

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, MDP):
            return NotImplemented
        return self is other or (
            self.sense == other.sense
            and self.discount == other.discount
            and list(self._measures) == list(other._measures)
            and all(map(np.array_equal, self._arrays(), other._arrays()))
            and self.space == other.space
        )

    def __hash__(self) -> int:
        return hash((self.space, self.sense, self.discount))

    def __repr__(self) -> str:
        known = "unknown" if self._costs is None else "known"
        return f"MDP({self.space._sizes()}, discount {self.discount}, {known} {self.sense}s)"

    def _repr_html_(self) -> str:
        space = self.space
        given = self.given

        def row(pair: int) -> tuple[object, ...]:
            successors = int(given.transitions.indptr[pair + 1] - given.transitions.indptr[pair])
            mean = "unknown" if self._costs is None else signed(self, self._costs[pair])
            return (*space.pair_labels(pair), mean, successors, given.ending[pair])

        facts = {
            "states": f"{space.n_states:,}",
            "actions": f"{len(space.action_labels):,}",
            "discount": self.discount,
        }
        header = ("state", "action", f"mean {self.sense}", "next states", "P(end)")
        return html_card("MDP", facts, header, map(row, range(space.n_pairs)), space.n_pairs)


class HasSense(Protocol):
    @property
    def sense(self) -> Sense: ...


def check_model(mdp: object) -> None:
    if not isinstance(mdp, MDP):
        raise ModelError(
            f"Expected an MDP, not {type(mdp).__name__}. Build one with from_gymnasium, "
            f"from_arrays, read_csv or a function in lpmdp.envs."
        )


def signed(model: HasSense, values: Floats) -> Floats:
    """Costs in the user's sense, or the user's values as costs. Never a negative zero."""
    return values + 0.0 if model.sense == "cost" else 0.0 - values


def known_costs(mdp: MDP, purpose: str) -> Floats:
    """The mean costs. The array is writable for Numba's sake, and must not be changed."""
    if mdp._costs is None:
        raise ModelError(
            f"{purpose} needs {mdp.sense}s, and this model's are unknown. Give {mdp.sense}s= "
            f"when you build it, or estimate them with learn (and a sampler) or fit."
        )
    return mdp._costs


def measure_named(mdp: MDP, name: str) -> Floats:
    if name not in mdp._measures:
        known = ", ".join(map(repr, mdp._measures))
        mend = f"Its measures are {known}." if known else "Give measures= when you build it."
        raise ModelError(f"The model has no measure {name!r}.{nearest(name, mdp._measures)} {mend}")
    return mdp._measures[name]


def outcomes_of(mdp: MDP) -> Outcomes:
    """All that each pair can lead to, as given. Unknown costs count as 0."""
    if mdp.law.outcomes is not None:
        return mdp.law.outcomes
    costs = np.zeros(mdp.given.n_pairs) if mdp._costs is None else mdp._costs
    return Outcomes.of(mdp.given, costs)


def with_costs(mdp: MDP, costs: Floats) -> MDP:
    """The same model and sense with these mean costs, unchecked."""
    return replace(mdp, _costs=costs, law=mdp.law.forgotten())


def with_law(mdp: MDP, law: CostLaw) -> MDP:
    return replace(mdp, law=law)


def with_layout(mdp: MDP, layout: Layout | None) -> MDP:
    return replace(mdp, space=replace(mdp.space, layout=layout))


def _with_values(mdp: MDP, costs: Any, rewards: Any) -> MDP:
    space = mdp.space
    given, sense = values_and_sense(costs, rewards, None)
    # A terminal state that labelled costs leave out stays worth what it was.
    worth = mdp.given.terminal_costs
    resting = 0.0 if worth is None else space.spread(worth if sense == "cost" else -worth)
    values = per_pair(f"{sense}s", given, space, resting=resting)
    new_costs = as_costs(sense, values, lambda pair: space.name_pairs([pair]))
    dynamics = replace(mdp.given, terminal_costs=_terminal_costs(mdp, new_costs))
    new_costs = dynamics.with_terminal_costs(new_costs)
    law = mdp.law.forgotten()
    return replace(mdp, sense=sense, given=dynamics, _costs=new_costs, law=law)


def _terminal_costs(mdp: MDP, costs: Floats) -> Floats | None:
    """What arriving in each terminal state costs: the cost of its best pair."""
    space = mdp.space
    if not space.terminal.any():
        return None
    arriving = np.where(space.terminal, space.least(costs), 0.0)
    dropped = np.flatnonzero(space.spread(space.terminal) & (costs != space.spread(arriving)))
    if len(dropped):
        warn(
            f"A terminal state is worth its best action's value, so those given for "
            f"{space.name_pairs(dropped, 3)} play no part. Give all of its actions the same."
        )
    return arriving if arriving.any() else None


def _new_dynamics(mdp: MDP, transitions: Any, ending: Any) -> Dynamics:
    space = mdp.space
    old = mdp.given
    rows = as_rows(old.transitions if transitions is None else transitions)
    if is_frame(transitions) and rows.shape == old.transitions.shape:
        rows = rows[
            :, np.argsort(places_of("transitions", transitions.columns, space.state_labels))
        ]
        if transitions.index.nlevels == 2:
            rows = rows[np.argsort(space.pairs_named(transitions.index))]
    if rows.shape != old.transitions.shape:
        raise ModelError(
            f"transitions has shape {rows.shape}; it must have shape {old.transitions.shape}, "
            f"a row for each of mdp.pairs. To add pairs or states, use from_pairs."
        )
    chances = old.ending if ending is None else per_pair("ending", ending, space)
    resting = space.spread(space.terminal)
    continues = resting & (rows.count_nonzero(axis=1) > 0)
    if continues.any():
        raise ModelError(
            f"The row of {space.name_pairs(np.flatnonzero(continues), 3)} leads on, but that state "
            f"is terminal. Leave the row empty, or build the model afresh with from_pairs."
        )
    chances = np.where(resting, 1.0, chances)
    rows, chances = checked_rows(rows, chances, lambda pair: space.name_pairs([pair]))
    return replace(old, transitions=rows, ending=chances)
