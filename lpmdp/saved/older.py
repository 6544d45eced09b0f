"""The readers of formats 1 and 2. What they read never changes.

They turn each old object's parts into those of the current format, whose checks then apply. A part
that was added since gets its default.
"""

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from lpmdp.model.mdp import MDP, known_costs, with_costs
from lpmdp.model.outcomes import COST, ENDS, Outcomes
from lpmdp.model.policy import Policy
from lpmdp.model.space import NO_ACTION, Space
from lpmdp.saved import kinds, models
from lpmdp.saved.parts import Parts


def decoders(version: int) -> Mapping[str, Callable[[Parts], Any]]:
    """The decoder of each kind of object, for one file."""
    if version == 1:
        return _Version1().decoders()
    return _VERSION_2 if version == 2 else kinds.DECODERS


def _outcomes(parts: Parts) -> Any:
    costs = {"names": (COST,), "amounts": parts.pop("cost")[None]}
    return models.OUTCOMES.decode(parts | costs | dict.fromkeys(["reached", "count", "uneven"]))


def _model(parts: Parts) -> Any:
    """It had one table of outcomes if costs depended on them, and another of the ways of ending."""
    listed, arrivals = parts.pop("outcomes"), parts.pop("arrivals")
    mdp = models.MODEL.decode_older({**parts, "listed": listed})
    if arrivals is None:
        return mdp
    models.check_outcomes(arrivals, mdp.space, least=0)
    listed = _with_arrivals(listed or Outcomes.of(mdp.transitions, mdp.ending), arrivals)
    return models.MODEL.decode_older({**parts, "listed": listed})


def _with_arrivals(listed: Outcomes, arrivals: Outcomes) -> Outcomes:
    pair = listed.pair
    n_arrivals = np.diff(arrivals.first)[pair]
    is_known = (listed.next_state == ENDS) & (n_arrivals > 0)
    # Either a pair's ways of ending are listed already, or one row stands for them all.
    is_merged = np.bincount(pair, is_known)[pair] == 1
    rows = np.repeat(np.arange(len(pair)), np.where(is_known & is_merged, n_arrivals, 1))
    probability = listed.probability[rows]
    probability[is_known[rows]] = arrivals.probability
    reached = listed.next_state[rows]
    reached[is_known[rows]] = arrivals.next_state
    first = np.searchsorted(rows, listed.first)
    joined = Outcomes(first, probability, listed.next_state[rows], reached=reached)
    return joined.with_amounts({name: each[rows] for name, each in listed.by_name.items()})


_VERSION_2: dict[str, Callable[[Parts], Any]] = {
    **{kind.name: kind.decode_older for kind in kinds.BY_TYPE.values()},
    "outcomes": _outcomes,
    "model": _model,
}


class _Version1:
    """Reads one file. Its policies held their models, and its solutions took theirs from there."""

    def __init__(self) -> None:
        self._models_of_policies: dict[int, MDP] = {}
        self._spaces: dict[tuple[int, ...], Space] = {}

    def decoders(self) -> dict[str, Callable[[Parts], Any]]:
        return {
            "labels": lambda parts: parts["labels"],
            "dynamics": dict,
            "tally": dict,
            "outcomes": _outcomes,
            "grid": models.GRID.decode,
            "card table": models.CARD_TABLE.decode,
            "model": self._model,
            "policy": self._policy,
            "solution": self._solution,
            "average solution": self._average,
            "horizon solution": _VERSION_2["horizon solution"],
            "observations": _observations,
            "learned": _learned,
            "history": _history,
            "checkpoint": _VERSION_2["checkpoint"],
            "certificate": lambda parts: _VERSION_2["certificate"]({**parts, "warning": ""}),
            "off-policy result": _VERSION_2["off-policy result"],
        }

    def _space(self, model: Parts) -> Space:
        parts = {
            "states": model["states"],
            "actions": model["actions"],
            "first_pair": model["dynamics"]["first_pair"],
            "pair_action": model["pair_action"],
            "terminal": model["dynamics"]["terminal"],
            "layout": model["layout"],
        }
        # Models that shared these parts share a space. The reader keeps them, so ids are safe.
        key = tuple(map(id, parts.values()))
        if key not in self._spaces:
            self._spaces[key] = models.SPACE.decode(parts)
        return self._spaces[key]

    def _model(self, parts: Parts) -> Any:
        # Its "openings" were Blackjack's naturals, which follow from the card table and the labels.
        dynamics = parts["dynamics"]
        return models.MODEL.decode_older(
            {
                "space": self._space(parts),
                "sense": parts["sense"],
                "discount": dynamics["discount"],
                "start": parts["start"],
                "transitions": dynamics["transitions"],
                "ending": dynamics["ending"],
                "costs": parts["costs"],
                "terminal_costs": None,
                "measures": {},
                "listed": parts["outcomes"],
                "noise_sd": parts["noise_sd"],
            }
        )

    def _policy(self, parts: Parts) -> Any:
        mdp = parts.pop("mdp")
        policy: Policy = _VERSION_2["policy"]({**parts, "space": mdp.space, "otherwise": NO_ACTION})
        self._models_of_policies[id(policy)] = mdp
        return policy

    def _solution(self, parts: Parts) -> Any:
        mdp = self._models_of_policies[id(parts["policy"])]
        costs = parts.pop("costs")
        if mdp.costs is None or (costs != mdp.costs).any():  # `fit` solved for estimates
            mdp = with_costs(mdp, known_costs(mdp.replace(costs=costs), "load"))
        return _VERSION_2["solution"]({**_with_true_bound(parts), "mdp": mdp})

    def _average(self, parts: Parts) -> Any:
        mdp = self._models_of_policies[id(parts["policy"])]
        return _VERSION_2["average solution"]({**_with_true_bound(parts), "mdp": mdp})


def _with_true_bound(parts: Parts) -> Parts:
    """A solve that lost all precision could give a negative bound, which bounds nothing."""
    if parts["error_bound"] < 0:
        return {**parts, "error_bound": math.inf, "converged": False}
    return parts


def _observations(parts: Parts) -> Any:
    return _VERSION_2["observations"]({"mdp": parts["mdp"], **parts["tally"]})


def _history(parts: Parts) -> Any:
    return _VERSION_2["history"]({**parts, "constraints": ()})


def _learned(parts: Parts) -> Any:
    return _VERSION_2["learned"]({**parts, "experience": None, "q_values": None})
