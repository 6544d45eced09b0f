"""The reader of format version 1, which lpmdp 0.1.0 wrote. What it reads never changes.

It turns each old object's parts into those of the current format, whose checks then apply.
"""

import math
from collections.abc import Callable
from typing import Any

from lpmdp.model.mdp import MDP, known_costs, with_costs
from lpmdp.model.policy import Policy
from lpmdp.model.space import NO_ACTION, Space
from lpmdp.saved import models
from lpmdp.saved.kinds import DECODERS
from lpmdp.saved.parts import Parts


class Version1:
    """Reads one file. Its policies held their models, and its solutions took theirs from there."""

    def __init__(self) -> None:
        self._models_of_policies: dict[int, MDP] = {}
        self._spaces: dict[tuple[int, ...], Space] = {}

    def decoders(self) -> dict[str, Callable[[Parts], Any]]:
        return {
            "labels": lambda parts: parts["labels"],
            "dynamics": dict,
            "tally": dict,
            "outcomes": models.OUTCOMES.decode,
            "grid": models.GRID.decode,
            "card table": models.CARD_TABLE.decode,
            "model": self._model,
            "policy": self._policy,
            "solution": self._solution,
            "average solution": self._average,
            "horizon solution": DECODERS["horizon solution"],
            "observations": _observations,
            "learned": _learned,
            "history": _history,
            "checkpoint": DECODERS["checkpoint"],
            "certificate": lambda parts: DECODERS["certificate"]({**parts, "warning": ""}),
            "off-policy result": DECODERS["off-policy result"],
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
        return models.MODEL.decode(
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
                "outcomes": parts["outcomes"],
                "arrivals": None,
                "noise_sd": parts["noise_sd"],
            }
        )

    def _policy(self, parts: Parts) -> Any:
        mdp = parts.pop("mdp")
        policy: Policy = models.POLICY.decode({**parts, "space": mdp.space, "otherwise": NO_ACTION})
        self._models_of_policies[id(policy)] = mdp
        return policy

    def _solution(self, parts: Parts) -> Any:
        mdp = self._models_of_policies[id(parts["policy"])]
        costs = parts.pop("costs")
        if mdp.costs is None or (costs != mdp.costs).any():  # `fit` solved for estimates
            mdp = with_costs(mdp, known_costs(mdp.replace(costs=costs), "load"))
        return DECODERS["solution"]({**_with_true_bound(parts), "mdp": mdp})

    def _average(self, parts: Parts) -> Any:
        mdp = self._models_of_policies[id(parts["policy"])]
        return DECODERS["average solution"]({**_with_true_bound(parts), "mdp": mdp})


def _with_true_bound(parts: Parts) -> Parts:
    """A solve that lost all precision could give a negative bound, which bounds nothing."""
    if parts["error_bound"] < 0:
        return {**parts, "error_bound": math.inf, "converged": False}
    return parts


def _observations(parts: Parts) -> Any:
    return DECODERS["observations"]({"mdp": parts["mdp"], **parts["tally"]})


def _history(parts: Parts) -> Any:
    return DECODERS["history"]({**parts, "constraints": ()})


def _learned(parts: Parts) -> Any:
    return DECODERS["learned"]({**parts, "experience": None, "q_values": None})
