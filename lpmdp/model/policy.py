"""Policies, deterministic or randomised."""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence, Sized
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from lpmdp._base.arrays import Bools, Floats, Ints, ReadOnlyArrays, Rng, first, read_only
from lpmdp._base.display import html_card, short
from lpmdp._base.errors import ModelError, as_generator, listing, warn
from lpmdp._base.results import Result
from lpmdp._base.tolerances import SIX_DIGITS, are_equal
from lpmdp.model.domains import Interface, allowed_actions, label_of
from lpmdp.model.inputs import is_pandas, labelled, per_pair
from lpmdp.model.labels import plain
from lpmdp.model.mdp import MDP, check_model
from lpmdp.model.space import NO_ACTION, CardTable, HasSpace, Space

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
    # The states in which it claims anything, if not all. Elsewhere, `otherwise` is only assumed.
    claims: Bools | None
    interface: Interface | None  # of the environment in which it was learned with no model

    def __init__(
        self,
        mdp: MDP | Space,
        actions: PolicyLike | None = None,
        *,
        probabilities: Any = None,
        occupancy: Any = None,
    ):
        space = _space_of(mdp)
        if sum(given is not None for given in (actions, probabilities, occupancy)) != 1:
            raise ModelError(
                "Give a Policy either actions or probabilities= or occupancy=: one of the three."
            )
        terminal = space.terminal if isinstance(mdp, Space) else mdp.dynamics.terminal
        if isinstance(actions, Policy) and actions._elsewhere():
            probabilities, actions = _extended(space, terminal, actions), None
        choice, mixed = _read(space, terminal, actions, probabilities, occupancy)
        vars(self).update(vars(policy_of(space, choice, mixed)))

    def __call__(self, state: Any, mask: Any = None) -> Any:
        """The action in a state: the likeliest one, if the policy randomises there.

        A policy that was learned with no model takes the environment's observations, and has one
        action for every state that it never met.

        Parameters
        ----------
        state : label or observation
        mask : array, tuple or dict
            What is allowed now: `info["action_mask"]`, or a flag for each of `space.actions`, by
            position or label. If it forbids the policy's own action, the answer is an allowed one.

        Raises
        ------
        ModelError
            If this is no state or observation, or the policy makes no claim there. Also if it never
            met the state, in an environment that had masks, and no mask is given.
        """
        position = self._position(state)
        if mask is None and position is not None:
            return self.space.action_labels[self.space.pair_actions[self.choice[position]]]
        actions, shares = self._options(state, position, mask)
        return self.space.action_labels[actions[shares.argmax()]]

    def sample(self, state: Any, rng: Rng = None, *, mask: Any = None) -> Any:
        """Draw an action. In a loop, pass one Generator: a seed gives the same draw each time."""
        position = self._position(state)
        if self.mixed is None or position is None:
            return self(state, mask)
        actions, shares = self._options(state, position, mask)
        return self.space.action_labels[as_generator(rng).choice(actions, p=shares)]

    def _position(self, state: Any) -> int | None:
        """The state's position, or None for one that the policy never met and has an action for."""
        states = self.space.state_labels
        if self.claims is not None:
            position = states.find(state)
            if position is None or not self.claims[position]:
                raise ModelError(
                    f"The policy makes no claim in state {plain(state)!r}, in which its log never "
                    f"acts. Keep to current practice there."
                )
            return position
        if self.otherwise == NO_ACTION:
            return states.position(state)
        if self.interface is None:  # it was saved before policies knew their environments
            return states.find(state if isinstance(state, Hashable) else label_of(state))
        position = states.find(label_of(state))
        observed = self.interface.observations
        if position is not None and (not isinstance(state, Mapping) or observed.has_keys_of(state)):
            return position
        label = observed.label(state)
        if label is None:
            is_reset = isinstance(state, tuple) and len(state) == 2 and isinstance(state[1], dict)
            hint = " From env.reset(), give only the first of the two parts." if is_reset else ""
            raise ModelError(
                f"{short(repr(state))} is no observation of the policy's environment; one is "
                f"{short(observed, 200)}.{hint}"
            )
        return states.find(label)

    def _options(self, state: Any, position: int | None, mask: Any) -> tuple[Ints, Floats]:
        """The actions that the policy may take and a mask allows, with their chances."""
        space = self.space
        if position is None:
            if mask is None and self.interface is not None and self.interface.has_masks:
                raise ModelError(
                    f"The policy never met the state {short(repr(state))}, so it cannot know what "
                    f'is allowed there. Call it with mask=info["action_mask"].'
                )
            actions: Ints = np.arange(len(space.action_labels))
            shares = (actions == self.otherwise).astype(float)
        else:
            pairs = space.pairs_of(position)
            actions = space.pair_actions[pairs]
            is_chosen = np.arange(pairs.start, pairs.stop) == self.choice[position]
            shares = is_chosen.astype(float) if self.mixed is None else self.mixed[pairs]
        if mask is None:
            return actions, shares
        allowed = self._allowed(mask)
        if actions[0] == NO_ACTION and (self.interface is None or not allowed.any()):
            return actions, shares
        shares = shares * np.append(allowed, False)[actions]
        if shares.any():
            return actions, shares / shares.sum()
        # An environment's mask is the last word on what is available. A model has its own.
        others = np.flatnonzero(allowed) if self.interface else actions[allowed[actions]]
        if not len(others):
            raise ModelError(f"The mask allows no action in state {short(repr(state))}.")
        return others[[np.argmax(others == self.otherwise)]], np.ones(1)

    def _allowed(self, mask: Any) -> Bools:
        labels = self.space.action_labels
        mask = labelled(mask, labels)
        if isinstance(mask, Mapping) and None not in map(labels.find, mask):
            mask = [mask.get(action, False) for action in labels.labels]
        if self.interface is not None:
            return allowed_actions(mask, len(labels), self.interface.actions)
        # A model of an environment lacks an action that no state allows, and a mask does not.
        count = len(mask) if isinstance(mask, Sized) else 0
        if count > len(labels) and set(labels.labels) <= set(range(count)):
            return allowed_actions(mask, count)[list(labels.labels)]
        return allowed_actions(mask, len(labels))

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
        if self.claims is not None:
            frame["action"] = self.space.action_labels.take(self._claimed(pairs))
        return frame if self.mixed is None else frame.assign(probability=self.mixed[pairs])

    def _claimed(self, pairs: Ints) -> Ints:
        """These pairs' actions, and NO_ACTION where the policy makes no claim."""
        actions = self.space.pair_actions[pairs]
        if self.claims is None:
            return actions
        return np.where(self.claims[self.space.pair_states[pairs]], actions, NO_ACTION)

    def _row(self, pair: int) -> tuple[Any, Any]:
        state = self.space.state_labels[self.space.state_of(pair)]
        return state, self.space.action_labels[self._claimed(np.array([pair]))[0]]

    def _elsewhere(self) -> str:
        """What it does in a state never met, for displays."""
        if self.claims is not None:
            return "no claim"
        if self.otherwise == NO_ACTION:
            return ""
        action = repr(self.space.action_labels[self.otherwise])
        return f"{action} if allowed" if self.interface and self.interface.has_masks else action

    def _repr_html_(self) -> str:
        return policy_card(self, "Policy", {"states": f"{len(self.choice):,}"})

    def __repr__(self) -> str:
        entries = (
            ": ".join(short(repr(label), 30) for label in self._row(pair)) for pair in self.choice
        )
        text = f"{{{listing(entries, len(self.choice), 4, ', ')}}}"
        if self.mixed is not None:
            text = f"randomised, likeliest {text}"
        if self._elsewhere():
            text = f"{text}, and {self._elsewhere()} in a state never met"
        return f"Policy({text})"

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Policy):
            return NotImplemented
        return self.space == other.space and np.array_equal(self.probabilities, other.probabilities)

    def __hash__(self) -> int:
        return hash(self.choice.astype(np.int64).tobytes())


def policy_of(
    home: Space | HasSpace,
    choice: Ints,
    mixed: Floats | None = None,
    otherwise: int = NO_ACTION,
    *,
    claims: Bools | None = None,
    interface: Interface | None = None,
) -> Policy:
    """The policy that takes the pair choice[s] in state s, or that follows `mixed`. Unchecked."""
    policy = object.__new__(Policy)
    vars(policy).update(
        space=home if isinstance(home, Space) else home.space,
        choice=read_only(choice),
        mixed=None if mixed is None else read_only(mixed),
        otherwise=otherwise,
        claims=None if claims is None else read_only(claims),
        interface=interface,
    )
    return policy


def _space_of(mdp: MDP | Space) -> Space:
    if isinstance(mdp, Space):
        return mdp
    check_model(mdp)
    return mdp.space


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
    if policy._elsewhere():
        facts = {**facts, "in a state never met": policy._elsewhere()}

    def rows() -> Iterator[tuple[object, ...]]:
        for pair in pairs:
            share = () if mixed is None else (mixed[pair],)
            extras = (column[space.state_of(pair)] for column in per_state.values())
            yield (*policy._row(pair), *share, *extras)

    header = ("state", "action", *(() if mixed is None else ("probability",)), *per_state)
    return html_card(title, facts, header, rows(), len(pairs), note)


def as_policy(mdp: MDP | Space, policy: PolicyLike) -> Policy:
    """A policy for `mdp`, from anything that Policy takes or from a policy of a like space."""
    space = _space_of(mdp)
    if not isinstance(policy, Policy):
        return Policy(mdp, policy)
    source = policy.space
    if policy.claims is None and space == source:
        mixed, otherwise = policy.mixed, policy.otherwise
        return policy_of(mdp, policy.choice, mixed, otherwise, interface=policy.interface)
    if policy.mixed is None or policy._elsewhere():
        return Policy(mdp, policy)
    pairs = policy.support
    probabilities = np.zeros(space.n_pairs)
    probabilities[space.pairs_named(map(source.pair_labels, pairs))] = policy.mixed[pairs]
    return Policy(mdp, probabilities=probabilities)


def _extended(space: Space, terminal: Bools, policy: Policy) -> Floats:
    """The probabilities in a model of a policy that has met only some of its states."""
    source = policy.space
    shares = policy.probabilities
    support = policy.support[policy._claimed(policy.support) != NO_ACTION]
    pairs = [pair for pair in support if _is_live_in(space, source, pair)]
    known = np.zeros(space.n_pairs)
    known[space.pairs_named(map(source.pair_labels, pairs))] = shares[pairs]
    if isinstance(space.layout, CardTable):
        # A hand that was just dealt has a state of its own in the model, and looks like any other.
        find = space.state_labels.find
        for pair in pairs:
            hand, action = source.pair_labels(pair)
            dealt = space.layout.opening(hand)
            if find(dealt) is not None and source.state_labels.find(dealt) is None:
                known[space.pairs_named([(dealt, action)])] = shares[pair]
    # Where the action for other states is not available, the state's first one stands in.
    usual = space.action_labels.find(source.action_labels[policy.otherwise])
    assumed = space.argmin(np.where(space.pair_actions == usual, 0.0, 1.0))
    if policy.claims is not None:
        unclaimed = (space.total(known) == 0) & ~terminal & (np.diff(space.first_pair) > 1)
        if unclaimed.any():
            warn(
                f"The policy makes no claim in {np.count_nonzero(unclaimed):,} of the model's "
                f"states. There this assumes {space.name_pairs(assumed[unclaimed], 3)}. To assume "
                f"otherwise, give a mapping with an action for every state."
            )
    return space.shares(known, space.indicator(assumed))


def _is_live_in(space: Space, source: Space, pair: int) -> bool:
    state = space.state_labels.find(source.pair_labels(pair)[0])
    return state is not None and not space.terminal[state]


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
