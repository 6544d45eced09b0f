"""The model as users hold it."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from lpmdp._arrays import Floats, Ints, ReadOnlyArrays, first
from lpmdp._display import html_card
from lpmdp._errors import ModelError, as_number, listing
from lpmdp.model.dynamics import Dynamics
from lpmdp.model.labels import Labels
from lpmdp.model.layout import Layout
from lpmdp.model.outcomes import ENDS, Outcomes

if TYPE_CHECKING:
    import pandas as pd

Sense = Literal["cost", "reward"]

NO_ACTION = -1  # the action of the one pair of a terminal state that was given none


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class MDP(ReadOnlyArrays):
    """A finite Markov decision process whose mean costs may be unknown.

    Make one with `from_arrays`, `from_gymnasium`, `read_csv` or their kin, not by calling this.

    Attributes
    ----------
    sense : "cost" or "reward"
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
    """

    sense: Sense
    start: Floats
    _states: Labels
    _actions: Labels
    _pair_action: Ints
    _dynamics: Dynamics
    _costs: Floats | None  # means; rewards are negated
    _outcomes: Outcomes | None = None
    _noise_sd: float = 0.0
    _layout: Layout | None = None
    # (seen, meant): in a live episode, a first observation of state `seen` is state `meant`.
    _openings: tuple[tuple[int, int], ...] = ()

    @cached_property
    def states(self) -> tuple[Any, ...]:
        """The state labels, in the order of every per-state array."""
        return tuple(self._states.labels)

    @cached_property
    def actions(self) -> tuple[Any, ...]:
        """The labels of the actions that are available in some state."""
        return tuple(self._actions.labels)

    @cached_property
    def pairs(self) -> tuple[tuple[Any, Any], ...]:
        """(state, action) labels, in the order of every per-pair array.

        A terminal state that was given no action has one pair, whose action is None.
        """
        states = self._states.take(self._dynamics.pair_state).tolist()
        return tuple(zip(states, self._actions.take(self._pair_action).tolist(), strict=True))

    @property
    def discount(self) -> float:
        """The factor on each later step's cost, from 0 to 1."""
        return self._dynamics.discount

    def without_costs(self) -> "MDP":
        """The same model with its costs or rewards unknown."""
        return replace(self, _costs=None, _outcomes=None, _noise_sd=0.0)

    def to_frame(self) -> "pd.DataFrame":
        """A row for each transition, which `from_frame` reads back.

        The columns are state, action, next_state, probability and, if known, cost or reward.
        A model that needs them also gets `ends`, `state_is_terminal` and `start_probability`.
        """
        import pandas as pd

        outcomes = self._all_outcomes()
        pair = outcomes.pair
        state = self._dynamics.pair_state[pair]
        columns = {
            "state": self._states.take(state),
            "action": self._actions.take(self._pair_action[pair]),
            # An ending row repeats its own state, which keeps a column of integers whole.
            "next_state": self._states.take(
                np.where(outcomes.next_state == ENDS, state, outcomes.next_state)
            ),
            "probability": outcomes.probability,
        }
        if self._costs is not None:
            columns[self.sense] = self._signed(outcomes.cost)
        if self._dynamics.can_end:
            columns["ends"] = outcomes.next_state == ENDS
        if self._dynamics.terminal.any():
            columns["state_is_terminal"] = self._dynamics.terminal[state]
        if np.ptp(self.start) > 0:
            columns["start_probability"] = self.start[state]
        return pd.DataFrame(columns, copy=True)

    def _with_discount(self, discount: float) -> "MDP":
        discount = as_number("discount", discount, 0, 1, "[]")
        return replace(self, _dynamics=replace(self._dynamics, discount=discount))

    def _signed(self, values: Floats) -> Floats:
        """Costs in the user's sense, or the user's values as costs. Never a negative zero."""
        return values + 0.0 if self.sense == "cost" else 0.0 - values

    def _known_costs(self, purpose: str) -> Floats:
        if self._costs is None:
            raise ModelError(
                f"{purpose} needs {self.sense}s, and this model's are unknown. Give {self.sense}s= "
                f"when you build it, or estimate them with learn (and a sampler) or fit."
            )
        return self._costs

    def _all_outcomes(self) -> Outcomes:
        costs = np.zeros(self._dynamics.n_pairs) if self._costs is None else self._costs
        return self._outcomes or Outcomes.of(self._dynamics, costs)

    def _find_pairs(self, states: Ints, actions: Ints) -> Ints:
        """The pair of each state and action position, or -1 where that action is unavailable."""
        wanted = states.astype(np.int64) * (len(self._actions) + 1) + actions + 1
        pairs = np.minimum(np.searchsorted(self._pair_keys, wanted), len(self._pair_keys) - 1)
        return np.where(self._pair_keys[pairs] == wanted, pairs, -1)

    def _require_pairs(self, states: Ints, actions: Ints) -> Ints:
        pairs = self._find_pairs(states, actions)
        if (bad := first(pairs < 0)) is not None:
            raise ModelError(self._unavailable(int(states[bad]), int(actions[bad])))
        return pairs

    @cached_property
    def _pair_keys(self) -> Ints:
        states = self._dynamics.pair_state.astype(np.int64)
        return states * (len(self._actions) + 1) + self._pair_action + 1

    def _pairs_of(self, state: int) -> slice:
        return slice(*self._dynamics.first_pair[state : state + 2])

    def _unavailable(self, state: int, action: int) -> str:
        offered = self._pair_action[self._pairs_of(state)]
        names = listing((repr(self._actions[a]) for a in offered), len(offered), separator=", ")
        return (
            f"Action {self._actions[action]!r} is not available in state "
            f"{self._states[state]!r}; use one of {names}."
        )

    def _pair_labels(self, pair: int) -> tuple[Any, Any]:
        state = np.searchsorted(self._dynamics.first_pair, pair, side="right") - 1
        return self._states[state], self._actions[self._pair_action[pair]]

    def _pair_frame(self, pairs: Ints) -> "pd.DataFrame":
        import pandas as pd

        states = self._states.take(self._dynamics.pair_state[pairs])
        return pd.DataFrame(
            {"state": states, "action": self._actions.take(self._pair_action[pairs])}
        )

    def _name_pairs(self, pairs: Ints | list[int], most: int = 5) -> str:
        names = ("state {!r}, action {!r}".format(*self._pair_labels(pair)) for pair in pairs)
        return listing(names, len(pairs), most)

    def _same_pairs(self, other: "MDP") -> bool:
        """Whether per-pair arrays of one model mean the same in the other."""
        return self._pair_action is other._pair_action or (
            np.array_equal(self._dynamics.first_pair, other._dynamics.first_pair)
            and np.array_equal(self._pair_action, other._pair_action)
            and self._states.same_as(other._states)
            and self._actions.same_as(other._actions)
        )

    def __repr__(self) -> str:
        return (
            f"MDP({len(self._states):,} states, {len(self._actions):,} actions, "
            f"{self._dynamics.n_pairs:,} pairs, discount {self.discount}, "
            f"{'unknown' if self._costs is None else 'known'} {self.sense}s)"
        )

    def _repr_html_(self) -> str:
        dynamics = self._dynamics

        def row(pair: int) -> tuple[object, ...]:
            successors = int(np.diff(dynamics.transitions.indptr[pair : pair + 2])[0])
            mean = "unknown" if self._costs is None else self._signed(self._costs[pair])
            return (*self._pair_labels(pair), mean, successors, dynamics.ending[pair])

        return html_card(
            "MDP",
            {
                "states": f"{len(self._states):,}",
                "actions": f"{len(self._actions):,}",
                "discount": self.discount,
            },
            ("state", "action", f"mean {self.sense}", "next states", "P(end)"),
            map(row, range(dynamics.n_pairs)),
            dynamics.n_pairs,
        )


def check_model(mdp: object) -> None:
    if not isinstance(mdp, MDP):
        raise ModelError(
            f"Expected an MDP, not {type(mdp).__name__}. Build one with from_gymnasium, "
            f"from_arrays, read_csv or a function in lpmdp.envs."
        )
