"""Policies, deterministic or randomised."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from lpmdp._arrays import Floats, Ints, Rng, first, read_only
from lpmdp._display import html_card, short
from lpmdp._errors import ModelError, as_floats, as_generator, listing
from lpmdp.model.mdp import MDP, check_model

if TYPE_CHECKING:
    import pandas as pd

PolicyLike: TypeAlias = Mapping[Any, Any] | Callable[[Any], Any] | Sequence[Any] | NDArray[Any]


class Policy:
    """What to do in each state of a model.

    Parameters
    ----------
    mdp : MDP
    actions : mapping, function or sequence
        The action for each state; a sequence follows `mdp.states`. A mapping may leave out
        terminal states and states with one action.
    probabilities : array
        In place of `actions`: the probability of each of `mdp.pairs`.

    Examples
    --------
    >>> policy = lpmdp.Policy(lpmdp.envs.ring(), lambda state: "clockwise")
    >>> policy(2)
    'clockwise'
    >>> policy.probabilities
    array([0., 1., 0., 1., 0., 1.])
    """

    __slots__ = ("_choice", "_mdp", "_mixed")
    _mdp: MDP
    _choice: Ints  # each state's likeliest pair
    _mixed: Floats | None  # per-pair probabilities, kept only if the policy randomises

    def __init__(
        self,
        mdp: MDP,
        actions: PolicyLike | None = None,
        *,
        probabilities: ArrayLike | None = None,
    ):
        check_model(mdp)
        if (actions is None) == (probabilities is None):
            raise ModelError("Give a Policy either actions or probabilities=, not both or neither.")
        self._mdp = mdp
        if actions is not None:
            self._choice, self._mixed = _chosen_pairs(mdp, actions), None
        else:
            shares = _checked_probabilities(mdp, probabilities)
            self._choice = mdp._dynamics.argmin(-shares)
            self._mixed = shares if np.count_nonzero(shares) > len(self._choice) else None

    @classmethod
    def _of(cls, mdp: MDP, choice: Ints, mixed: Floats | None = None) -> "Policy":
        policy = object.__new__(cls)
        policy._mdp, policy._choice, policy._mixed = mdp, choice, mixed
        return policy

    def __call__(self, state: Any) -> Any:
        """The action in a state: the likeliest one, if the policy randomises there."""
        return self._action(self._choice[self._mdp._states.position(state)])

    def sample(self, state: Any, rng: Rng = None) -> Any:
        """Draw an action. In a loop, pass one Generator: a seed gives the same draw each time."""
        if self._mixed is None:
            return self(state)
        pairs = self._mdp._pairs_of(self._mdp._states.position(state))
        shares = self._mixed[pairs]
        return self._action(pairs.start + as_generator(rng).choice(len(shares), p=shares))

    @property
    def probabilities(self) -> Floats:
        """The probability of each of `mdp.pairs`, given its state."""
        mixed = self._mixed
        return read_only(self._mdp._dynamics.indicator(self._choice) if mixed is None else mixed)

    def to_frame(self) -> "pd.DataFrame":
        """Columns state and action. A randomised policy has a row and a probability per action."""
        pairs = self._support()
        frame = self._mdp._pair_frame(pairs)
        return frame if self._mixed is None else frame.assign(probability=self._mixed[pairs])

    def _action(self, pair: int) -> Any:
        return self._mdp._actions[self._mdp._pair_action[pair]]

    def _support(self) -> Ints:
        return self._choice if self._mixed is None else np.flatnonzero(self._mixed)

    def _html(self, title: str, facts: Mapping[str, object], **per_state: Floats) -> str:
        """A card with this policy's first rows, and more columns that have an entry a state."""
        pairs, mixed = self._support(), self._mixed

        def rows() -> Iterator[tuple[object, ...]]:
            for pair in pairs:
                state = np.searchsorted(self._mdp._dynamics.first_pair, pair, side="right") - 1
                share = () if mixed is None else (mixed[pair],)
                extras = (column[state] for column in per_state.values())
                yield (*self._mdp._pair_labels(pair), *share, *extras)

        header = ("state", "action", *(() if mixed is None else ("probability",)), *per_state)
        return html_card(title, facts, header, rows(), len(pairs))

    def _repr_html_(self) -> str:
        return self._html("Policy", {"states": f"{len(self._choice):,}"})

    def __repr__(self) -> str:
        entries = (
            ": ".join(short(repr(label), 30) for label in self._mdp._pair_labels(pair))
            for pair in self._choice
        )
        kind = "" if self._mixed is None else "randomised, likeliest "
        return f"Policy({kind}{{{listing(entries, len(self._choice), 4, ', ')}}})"

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Policy):
            return NotImplemented
        return self._mdp._same_pairs(other._mdp) and np.array_equal(
            self.probabilities, other.probabilities
        )

    def __hash__(self) -> int:
        return hash(self._choice.astype(np.int64).tobytes())


def as_policy(mdp: MDP, policy: PolicyLike) -> Policy:
    """A policy for `mdp`, from anything that Policy takes or from a policy of a like model."""
    check_model(mdp)
    if not isinstance(policy, Policy):
        return Policy(mdp, policy)
    source = policy._mdp
    if mdp._same_pairs(source):
        return Policy._of(mdp, policy._choice, policy._mixed)
    if policy._mixed is None:
        return Policy(mdp, policy)
    probabilities = np.zeros(mdp._dynamics.n_pairs)
    probabilities[matching_pairs(mdp, source, policy._support())] = policy._mixed[policy._support()]
    return Policy(mdp, probabilities=probabilities)


def matching_pairs(mdp: MDP, source: MDP, pairs: Ints) -> Ints:
    """The pairs of `mdp` that have the same labels as these pairs of `source`."""
    labels = [source._pair_labels(pair) for pair in pairs]
    states = mdp._states.positions(state for state, _ in labels)
    actions = [-1 if action is None else mdp._actions.position(action) for _, action in labels]
    return mdp._require_pairs(states, np.array(actions, dtype=np.int64))


def _chosen_pairs(mdp: MDP, actions: PolicyLike) -> Ints:
    dynamics = mdp._dynamics
    states = np.flatnonzero(~dynamics.terminal)
    if isinstance(actions, Mapping):
        given = np.zeros(dynamics.n_states, dtype=bool)
        given[mdp._states.positions(actions)] = True
        forgotten = ~given & ~dynamics.terminal & (np.diff(dynamics.first_pair) > 1)
        if (state := first(forgotten)) is not None:
            raise ModelError(f"The policy has no action for state {mdp._states[state]!r}; add one.")
        states = states[given[states]]
        labels = [actions[mdp._states[state]] for state in states]
    elif callable(actions):
        labels = [actions(mdp._states[state]) for state in states]
    elif isinstance(actions, Sequence | np.ndarray) and len(actions) == dynamics.n_states:
        labels = [actions[state] for state in states.tolist()]
    else:
        raise ModelError(
            f"A policy is a Policy, a mapping or function from state to action, or one action for "
            f"each of the {dynamics.n_states} states; this {type(actions).__name__} is none of "
            f"them. From a result, pass its .policy."
        )
    choice = dynamics.first_pair[:-1].copy()
    choice[states] = mdp._require_pairs(states, mdp._actions.positions(labels))
    return choice


def _checked_probabilities(mdp: MDP, given: object) -> Floats:
    dynamics = mdp._dynamics
    shares = as_floats("probabilities (one for each of mdp.pairs)", given, (dynamics.n_pairs,))
    if (pair := first(~(shares >= 0))) is not None:
        raise ModelError(
            f"The probability of {mdp._name_pairs([pair])} is {shares[pair]}; "
            f"it must be from 0 to 1."
        )
    totals = dynamics.total(shares)
    if (state := first(np.abs(totals - 1) > 1e-6)) is not None:
        raise ModelError(
            f"The probabilities of the actions in state {mdp._states[state]!r} sum to "
            f"{totals[state]:.6g}; make them sum to 1."
        )
    divisor = np.where(np.abs(totals - 1) > 1e-14, totals, 1.0)
    normalised: Floats = shares / dynamics.spread(divisor)
    return normalised
