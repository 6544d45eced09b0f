"""Policies, deterministic or randomised."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from lpmdp._base.arrays import Bools, Floats, Ints, ReadOnlyArrays, Rng, first, read_only
from lpmdp._base.display import html_card, short
from lpmdp._base.errors import ModelError, as_generator, listing
from lpmdp._base.results import Result
from lpmdp._base.tolerances import SIX_DIGITS, are_equal
from lpmdp.model.inputs import is_pandas, labelled, per_pair
from lpmdp.model.mdp import MDP, check_model
from lpmdp.model.space import NO_ACTION, HasSpace, Space

if TYPE_CHECKING:
    import pandas as pd

PolicyLike: TypeAlias = Mapping[Any, Any] | Callable[[Any], Any] | Sequence[Any] | NDArray[Any]


@dataclass(frozen=True, eq=False, repr=False, init=False)
class Policy(ReadOnlyArrays):
    """What to do in each state.

    Parameters
    ----------
    mdp : MDP or Space
    actions : mapping, function, sequence or matrix
        The action for each state; a sequence follows `mdp.states`. A mapping may leave out
        terminal states and states with one action. To randomise, give
        `{state: {action: probability}}`, or a matrix or DataFrame of states by actions. A table
        like that of `to_frame` is read too.
    probabilities : array
        In place of `actions`: the probability of each of `mdp.pairs`.
    occupancy : array
        In place of `actions`: visits x to each of `mdp.pairs`, which give the policy
        x(s, a) / Σ x(s, ·). It is uniform in a state that x never visits.

    Raises
    ------
    ModelError
        If a state has no action, an action is not available, or probabilities do not sum to 1.

    Examples
    --------
    >>> policy = lpmdp.Policy(lpmdp.envs.ring(), lambda state: "clockwise")
    >>> policy(2)
    'clockwise'
    >>> policy.probabilities
    array([0., 1., 0., 1., 0., 1.])
    """

    space: Space
    choice: Ints  # each state's likeliest pair
    mixed: Floats | None  # per-pair probabilities, kept only if the policy randomises
    otherwise: int  # the action in a state that the space lacks, or NO_ACTION to refuse it

    def __init__(
        self,
        mdp: MDP | Space,
        actions: PolicyLike | None = None,
        *,
        probabilities: Any = None,
        occupancy: Any = None,
    ):
        if not isinstance(mdp, Space):
            check_model(mdp)
        if sum(given is not None for given in (actions, probabilities, occupancy)) != 1:
            raise ModelError(
                "Give a Policy either actions or probabilities= or occupancy=: one of the three."
            )
        space = mdp if isinstance(mdp, Space) else mdp.space
        terminal = space.terminal if isinstance(mdp, Space) else mdp.dynamics.terminal
        choice, mixed = _read(space, terminal, actions, probabilities, occupancy)
        vars(self).update(vars(policy_of(space, choice, mixed)))

    def __call__(self, state: Any) -> Any:
        """The action in a state: the likeliest one, if the policy randomises there.

        A policy that was learned without a model has one action for every state that it never met.
        """
        space = self.space
        if self._never_met(state):
            return space.action_labels[self.otherwise]
        pair = self.choice[space.state_labels.position(state)]
        return space.action_labels[space.pair_actions[pair]]

    def sample(self, state: Any, rng: Rng = None) -> Any:
        """Draw an action. In a loop, pass one Generator: a seed gives the same draw each time."""
        if self.mixed is None or self._never_met(state):
            return self(state)
        space = self.space
        pairs = space.pairs_of(space.state_labels.position(state))
        action = as_generator(rng).choice(space.pair_actions[pairs], p=self.mixed[pairs])
        return space.action_labels[action]

    @property
    def probabilities(self) -> Floats:
        """The probability of each of `space.pairs`, given its state."""
        if self.mixed is None:
            return read_only(self.space.indicator(self.choice))
        return self.mixed

    @property
    def support(self) -> Ints:
        """The positions in `space.pairs` of the pairs that the policy can take."""
        return self.choice if self.mixed is None else read_only(np.flatnonzero(self.mixed))

    def to_frame(self) -> "pd.DataFrame":
        """Columns state and action. A randomised policy has a row and a probability per action."""
        pairs = self.support
        frame = self.space.pair_frame(pairs)
        return frame if self.mixed is None else frame.assign(probability=self.mixed[pairs])

    def _never_met(self, state: Any) -> bool:
        return self.otherwise != NO_ACTION and self.space.state_labels.find(state) is None

    def _repr_html_(self) -> str:
        return policy_card(self, "Policy", {"states": f"{len(self.choice):,}"})

    def __repr__(self) -> str:
        space = self.space
        entries = (
            ": ".join(short(repr(label), 30) for label in space.pair_labels(pair))
            for pair in self.choice
        )
        text = f"{{{listing(entries, len(self.choice), 4, ', ')}}}"
        if self.mixed is not None:
            text = f"randomised, likeliest {text}"
        if self.otherwise != NO_ACTION:
            text = f"{text}, and {space.action_labels[self.otherwise]!r} in a state never met"
        return f"Policy({text})"

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Policy):
            return NotImplemented
        return self.space == other.space and np.array_equal(self.probabilities, other.probabilities)

    def __hash__(self) -> int:
        return hash(self.choice.astype(np.int64).tobytes())


def policy_of(
    home: Space | HasSpace, choice: Ints, mixed: Floats | None = None, otherwise: int = NO_ACTION
) -> Policy:
    """The policy that takes the pair choice[s] in state s, or that follows `mixed`. Unchecked."""
    policy = object.__new__(Policy)
    space = home if isinstance(home, Space) else home.space
    policy.__setstate__({"space": space, "choice": choice, "mixed": mixed, "otherwise": otherwise})
    return policy


def _read(
    space: Space, terminal: Bools, actions: Any, probabilities: Any, occupancy: Any
) -> tuple[Ints, Floats | None]:
    """A policy's `choice` and `mixed`, from whichever of the three forms was given."""
    if {"state", "action"} <= set(getattr(actions, "columns", ())):
        actions = _from_rows(actions)
    actions = labelled(actions, space.state_labels)
    if actions is not None and not _randomises(space, actions):
        states, decisions = _decisions(space, terminal, actions)
        if not any(issubclass(kind, Mapping) for kind in set(map(type, decisions))):
            choice = space.first_pair[:-1].copy()
            choice[states] = space.require_pairs(states, space.action_labels.positions(decisions))
            return choice, None
        actions = {space.state_labels[s]: row for s, row in zip(states, decisions, strict=True)}
    if occupancy is not None:
        shares = space.shares(_checked_occupancy(space, occupancy), space.uniform())
    else:
        given = probabilities if actions is None else actions
        shares = _checked_probabilities(space, terminal, given)
    return space.argmin(-shares), shares if np.count_nonzero(shares) > space.n_states else None


class PolicyResult(Result):
    """A result whose table is a policy's, with per-state columns beside it."""

    policy: Policy

    def _columns(self) -> dict[str, Any]:
        declared = self.declared().items()
        return {about.column: getattr(self, name) for name, about in declared if about.column}

    def to_frame(self) -> "pd.DataFrame":
        """The policy's table, with each state's figures beside it.

        Returns
        -------
        pandas.DataFrame
        """
        states = self.policy.space.pair_states[self.policy.support]
        columns = {name: column[states] for name, column in self._columns().items()}
        return self.policy.to_frame().assign(**columns)

    def _repr_html_(self) -> str:
        title = type(self).__name__
        return policy_card(self.policy, title, self._facts(), self._note(), **self._columns())


def policy_card(
    policy: Policy, title: str, facts: Mapping[str, object], note: str = "", /, **per_state: Any
) -> str:
    """HTML with the policy's first rows, and more columns that have an entry a state."""
    space = policy.space
    pairs = policy.support
    mixed = policy.mixed
    if policy.otherwise != NO_ACTION:
        facts = {**facts, "in a state never met": space.action_labels[policy.otherwise]}

    def rows() -> Iterator[tuple[object, ...]]:
        for pair in pairs:
            share = () if mixed is None else (mixed[pair],)
            extras = (column[space.state_of(pair)] for column in per_state.values())
            yield (*space.pair_labels(pair), *share, *extras)

    header = ("state", "action", *(() if mixed is None else ("probability",)), *per_state)
    return html_card(title, facts, header, rows(), len(pairs), note)


def as_policy(mdp: MDP | Space, policy: PolicyLike) -> Policy:
    """A policy for `mdp`, from anything that Policy takes or from a policy of a like space."""
    if not isinstance(mdp, Space):
        check_model(mdp)
    if not isinstance(policy, Policy):
        return Policy(mdp, policy)
    space = mdp if isinstance(mdp, Space) else mdp.space
    source = policy.space
    if space == source:
        return policy_of(mdp, policy.choice, policy.mixed, policy.otherwise)
    if policy.otherwise != NO_ACTION:
        return Policy(mdp, probabilities=_extended(space, policy))
    if policy.mixed is None:
        return Policy(mdp, policy)
    pairs = policy.support
    probabilities = np.zeros(space.n_pairs)
    probabilities[space.pairs_named(map(source.pair_labels, pairs))] = policy.mixed[pairs]
    return Policy(mdp, probabilities=probabilities)


def _extended(space: Space, policy: Policy) -> Floats:
    """The probabilities in a model of a policy that has met only some of its states."""
    source = policy.space
    shares = policy.probabilities
    probabilities = np.zeros(space.n_pairs)
    pairs = [pair for pair in policy.support if _is_live_in(space, source, pair)]
    probabilities[space.pairs_named(map(source.pair_labels, pairs))] = shares[pairs]
    # Where the action for other states is not available, the state's first one stands in.
    usual = space.pair_actions == space.action_labels.find(source.action_labels[policy.otherwise])
    elsewhere = space.indicator(space.argmin(np.where(usual, 0.0, 1.0)))
    return space.shares(probabilities, elsewhere)


def _is_live_in(space: Space, source: Space, pair: int) -> bool:
    state = space.state_labels.find(source.pair_labels(pair)[0])
    if state is None or source.pair_actions[pair] == NO_ACTION:
        return False
    return not space.terminal[state]


def _from_rows(frame: Any) -> dict[Any, dict[Any, float]]:
    """A table like that of `Policy.to_frame`, as {state: {action: probability}}."""
    shares = frame["probability"] if "probability" in frame else np.ones(len(frame))
    actions = frame["action"].astype(object).where(frame["action"].notna(), None)
    nested: dict[Any, dict[Any, float]] = {}
    for state, action, share in zip(frame["state"], actions, shares, strict=True):
        row = nested.setdefault(state, {})
        row[action] = row.get(action, 0.0) + share
    return nested


def _randomises(space: Space, actions: Any) -> bool:
    """Whether this gives probabilities. Rows that are tuples are the labels of actions."""
    if isinstance(actions, Mapping):
        key = next(iter(actions), None)
        is_pair = isinstance(key, tuple) and len(key) == 2 and space.state_labels.find(key) is None
        by_pair = is_pair and space.state_labels.find(key[0]) is not None  # type: ignore[index]
        return by_pair or any(isinstance(action, Mapping) for action in actions.values())
    if isinstance(actions, list | tuple) and actions:
        return isinstance(actions[0], list | np.ndarray)
    return getattr(actions, "ndim", None) == 2


def _decisions(space: Space, terminal: Bools, actions: PolicyLike) -> tuple[Ints, list[Any]]:
    """The states for which something is decided, and what `actions` gives for each."""
    states = np.flatnonzero(~terminal)
    if isinstance(actions, Mapping):
        given = np.zeros(space.n_states, dtype=bool)
        given[space.state_labels.positions(actions)] = True
        forgotten = first(~given & ~terminal & (np.diff(space.first_pair) > 1))
        if forgotten is not None:
            label = space.state_labels[forgotten]
            raise ModelError(f"The policy has no action for state {label!r}; add one.")
        states = states[given[states]]
        labels = [actions[space.state_labels[state]] for state in states]
    elif callable(actions):
        labels = [actions(space.state_labels[state]) for state in states]
    elif isinstance(actions, Sequence | np.ndarray) and len(actions) == space.n_states:
        labels = [actions[state] for state in states.tolist()]
    else:
        raise ModelError(
            f"A policy is a Policy, a mapping or function from state to action, or one action for "
            f"each of the {space.n_states} states; this {type(actions).__name__} is none of "
            f"them. From a result, pass its .policy."
        )
    return states, labels


def _checked_occupancy(space: Space, given: Any) -> Floats:
    given = labelled(given)
    if isinstance(given, Mapping) and not _randomises(space, given):
        raise ModelError("Visits to states do not make a policy; give them by (state, action).")
    return _non_negative("occupancy", given, space)


def _non_negative(name: str, given: Any, space: Space) -> Floats:
    numbers = per_pair(name, given, space, missing=0.0)
    # An LP solver's zeros can come out a rounding error below 0.
    largest = np.abs(numbers).max()
    negative = (numbers < 0) & ~are_equal(largest + numbers, largest, terms=space.n_pairs)
    bad = first(negative | ~np.isfinite(numbers))
    if bad is not None:
        raise ModelError(
            f"The {name} of {space.name_pairs([bad])} is {numbers[bad]}; "
            f"it must be finite and at least 0."
        )
    return np.maximum(numbers, 0.0)


def _checked_probabilities(space: Space, terminal: Bools, given: Any) -> Floats:
    by_label = isinstance(given, Mapping) or is_pandas(given)
    if isinstance(given, Mapping):
        given = _with_sure_actions(given)
    shares = _non_negative("probability", given, space)
    totals = space.total(shares)
    no_choice = terminal | (by_label & (np.diff(space.first_pair) == 1))
    left_out = no_choice & (totals == 0)
    bad = first((np.abs(totals - 1) > SIX_DIGITS) & ~left_out)
    if bad is not None:
        raise ModelError(
            f"The probabilities of the actions in state {space.state_labels[bad]!r} sum to "
            f"{totals[bad]:.6g}; make them sum to 1."
        )
    exact = are_equal(totals, 1.0, terms=np.diff(space.first_pair))
    rescaled = space.shares(shares, space.indicator(space.first_pair[:-1]))
    return np.where(space.spread(exact), shares, rescaled)


def _with_sure_actions(given: Mapping[Any, Any]) -> Mapping[Any, Any]:
    """Beside {state: {action: probability}}, a bare action has probability 1."""
    if not any(isinstance(entry, Mapping) for entry in given.values()):
        return given
    return {
        state: entry if isinstance(entry, Mapping) else {entry: 1.0}
        for state, entry in given.items()
    }
