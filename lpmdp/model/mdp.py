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
from lpmdp.model.outcomes import COST, ENDS, CostLaw, Outcomes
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
    def counts(self) -> Sparse | None:
        """How often each move was counted, laid out as `transitions`. None unless it was counted.

        A stored 0 is a move that is possible and was not seen.
        """
        counts = self.law.counts(self.space.n_states)
        return None if counts is None else counts[0]

    @property
    def ending_counts(self) -> Floats | None:
        """How often each pair ended the episode: NaN where it cannot. None without `counts`."""
        counts = self.law.counts(self.space.n_states)
        return None if counts is None else counts[1]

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
        `rewards` also sets the sense, and `measures` takes the place of all the old ones. The cost
        of a terminal state's pair is what arriving there is worth.

        New costs are means, and the model then samples them exactly. Under new transitions, a cost
        or a measure that depends on the outcome gets its new mean, and `counts` and any Gaussian
        noise are dropped.

        Returns
        -------
        MDP

        Raises
        ------
        ModelError
            If the builders would refuse the result, or the new transitions allow a move whose cost
            the model does not know.

        Examples
        --------
        >>> ring = lpmdp.envs.ring()
        >>> round(lpmdp.solve(ring.replace(costs=2 * ring.costs)).objective, 4)
        33.5
        """
        mdp = self
        if costs is not None or rewards is not None:
            mdp = _with_values(mdp, costs, rewards)
        if measures is not None:
            mdp = _with_measures(mdp, as_measures(measures, mdp.space))
        if transitions is not None or ending is not None:
            mdp = _with_dynamics(mdp, _new_dynamics(mdp, transitions, ending))
        if discount is not None:
            discount = as_number("discount", discount, 0, 1, "[]")
            mdp = _changed(mdp, given=replace(mdp.given, discount=discount))
        if start is not None:
            mdp = replace(mdp, start=as_distribution("start", start, mdp.space.state_labels))
        return mdp

    def without_costs(self) -> "MDP":
        """The same model with its costs or rewards unknown.

        A state that only loops for free is then a state like any other, with a cost to learn. At
        discount 1 it stays terminal, since any other cost would have no finite total.

        Returns
        -------
        MDP
        """
        hidden = _changed(self, _costs=None, law=self.law.without(COST))
        if self.discount == 1 and self.dynamics is not self.given:
            space = replace(self.space, terminal=self.dynamics.terminal)
            law = hidden.law.ended_in(space.spread(space.terminal))
            return _changed(hidden, space=space, given=self.dynamics, law=law)
        return hidden

    def to_frame(self) -> "pd.DataFrame":
        """A row for each transition, which `from_frame` reads back.

        The columns are state, action, next_state, probability, cost or reward if known, and the
        measures. A model that needs them also gets `count`, `ends`, `state_is_terminal`,
        `terminal_value` and `start_probability`. Named-tuple states get a column for each field.

        Returns
        -------
        pandas.DataFrame
        """
        import pandas as pd

        space = self.space
        outcomes = listed_outcomes(self)
        reached = outcomes.place
        pair = outcomes.pair
        state = space.pair_states[pair]
        ends = outcomes.next_state == ENDS
        # A row that ends nowhere repeats its own state, which keeps a column of integers whole.
        columns = space.state_columns(np.where(reached == ENDS, state, reached), "next_state")
        columns["probability"] = outcomes.probability.copy()
        if outcomes.count is not None:
            columns["count"] = outcomes.count.copy()
        if self._costs is not None:
            columns[self.sense] = signed(self, outcomes.cost)
        for name in self._measures:
            columns[name] = outcomes.by_name[name].copy()
        if ends.any():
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
        if outcomes.count is not None and "count" not in self._measures:
            frame.attrs["counted"] = True
        return frame

    @cached_property
    def dynamics(self) -> Dynamics:
        if self._costs is None or np.count_nonzero(self._costs) == len(self._costs):
            return self.given
        free = self._costs == 0
        if self.law.outcomes is not None:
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
    """All that can happen, with its cost (0 if unknown) and any measure that depends on it."""
    listed = mdp.law.listed
    if listed is None or not listed.names:
        listed = Outcomes.of(mdp.given.transitions, mdp.given.ending)
    return (mdp.law.outcomes or listed.possible()).filled({COST: _costs_or_zeros(mdp)})


def listed_outcomes(mdp: MDP) -> Outcomes:
    """All that can happen, with its cost, every measure, and where it ends an episode.

    A counted model's have their counts, and include the moves that were listed and never seen.
    """
    listed = mdp.law.listed or Outcomes.of(mdp.given.transitions, mdp.given.ending)
    listed = listed if mdp.law.is_counted else listed.possible()
    return listed.filled({COST: _costs_or_zeros(mdp), **mdp._measures})


def _costs_or_zeros(mdp: MDP) -> Floats:
    return np.zeros(mdp.given.n_pairs) if mdp._costs is None else mdp._costs


def _changed(mdp: MDP, **parts: Any) -> MDP:
    """`dataclasses.replace` in a fifth of the time, for loops over small models."""
    new = object.__new__(MDP)
    vars(new).update(vars(mdp), **parts)
    vars(new).pop("dynamics", None)
    return new


def with_costs(mdp: MDP, costs: Floats) -> MDP:
    """The same model and sense with these mean costs, unchecked."""
    return _changed(mdp, _costs=costs, law=mdp.law.without(COST))


def with_law(mdp: MDP, law: CostLaw) -> MDP:
    return _changed(mdp, law=law)


def with_layout(mdp: MDP, layout: Layout | None) -> MDP:
    return _changed(mdp, space=replace(mdp.space, layout=layout))


def _with_values(mdp: MDP, costs: Any, rewards: Any) -> MDP:
    space = mdp.space
    given, sense = values_and_sense(costs, rewards, None)
    # A terminal state that labelled costs leave out stays worth what it was.
    dynamics = mdp.given
    worth = dynamics.terminal_costs
    resting = 0.0 if worth is None else space.spread(worth if sense == "cost" else -worth)
    values = per_pair(f"{sense}s", given, space, resting=resting)
    new_costs = as_costs(sense, values, lambda pair: space.name_pairs([pair]))
    ended = space._resting_pairs
    if len(ended) and np.count_nonzero((values - resting)[ended]):
        dynamics = replace(dynamics, terminal_costs=_terminal_costs(mdp, new_costs))
        new_costs = dynamics.with_terminal_costs(new_costs)
    return _changed(mdp, sense=sense, given=dynamics, _costs=new_costs, law=mdp.law.without(COST))


def _with_measures(mdp: MDP, measures: dict[str, Floats]) -> MDP:
    """A measure that is given back as it was still depends on the outcome, if it did."""
    old = mdp._measures
    gone = [name for name in old if not np.array_equal(old[name], measures.get(name, ()))]
    return _changed(mdp, _measures=measures, law=mdp.law.without(*gone))


def _with_dynamics(mdp: MDP, dynamics: Dynamics) -> MDP:
    if mdp.law.listed is None:
        return _changed(mdp, given=dynamics, law=CostLaw())

    def name_move(pair: int, state: int) -> str:
        event = "end the episode" if state == ENDS else f"lead to {mdp.states[state]!r}"
        return f"{mdp.space.name_pairs([pair])} {event}"

    listed, moved = mdp.law.listed.reweighed(dynamics, name_move)
    old: dict[str, Any] = {COST: mdp._costs, **mdp._measures}
    means = old | {name: np.where(moved, new, old[name]) for name, new in listed.means().items()}
    costs = means.pop(COST)
    return _changed(mdp, given=dynamics, law=CostLaw.of(listed), _costs=costs, _measures=means)


def _terminal_costs(mdp: MDP, costs: Floats) -> Floats | None:
    """What arriving in each terminal state costs: the cost of its best pair."""
    space = mdp.space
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
        places = places_of("transitions", transitions.columns, space.state_labels)
        rows = rows[:, np.argsort(places)]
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
