"""What a study begins with, and how a file keeps that without any code."""

from dataclasses import dataclass, fields
from typing import Any

from lpmdp._base.arrays import Floats
from lpmdp._base.errors import ModelError
from lpmdp.data.observations import Observations
from lpmdp.learners.learn import LEARNERS
from lpmdp.learners.protocol import Learner
from lpmdp.model.constraint import Constraint
from lpmdp.model.inputs import is_series
from lpmdp.model.mdp import MDP
from lpmdp.sa.schedules import GrowingStages, LogSteps, PowerSteps, StagedSteps
from lpmdp.saved.files import from_bytes, to_bytes

# The only classes that a file can name.
_KINDS: dict[str, Any] = {
    **LEARNERS,
    "power-steps": PowerSteps,
    "log-steps": LogSteps,
    "staged-steps": StagedSteps,
    "growing-stages": GrowingStages,
}


@dataclass(frozen=True)
class Setup:
    """All that decides what a study does, besides its events."""

    mdp: MDP
    learner: Learner
    observations: Observations
    features: dict[str, Floats]
    constraints: tuple[Constraint, ...]  # each with an array for its usage
    entropy: list[int]

    def to_bytes(self) -> bytes:
        learner = _described(self.learner)
        try:
            to_bytes(learner)
        except ModelError:  # it is the user's own, or has a function among its options
            learner = {"own": type(self.learner).__name__}
        return to_bytes({**vars(self), "learner": learner})

    @classmethod
    def from_bytes(cls, archive: bytes, name: str, learner: Learner | None) -> "Setup":
        """`learner` takes the place of the one that the file holds."""
        parts = from_bytes(archive, name)
        if learner is None and "own" in parts["learner"]:
            raise ModelError(
                f"The learner of {name} is a {parts['learner']['own']} with code of your own, "
                f"which no file holds. Give it again, as in Study.open(path, learner)."
            )
        parts["learner"] = _built(parts["learner"]) if learner is None else learner
        return cls(**parts)


def _described(thing: Any) -> dict[str, Any]:
    for kind, built_in in _KINDS.items():
        if type(thing) is built_in:
            names = [field.name for field in fields(thing) if field.init]
            options = {name: _described(getattr(thing, name)) for name in names}
            return {"kind": kind, "options": options}
    return {"value": thing.to_dict() if is_series(thing) else thing}


def _built(description: dict[str, Any]) -> Any:
    if "value" in description:
        return description["value"]
    options = {name: _built(option) for name, option in description["options"].items()}
    return _KINDS[description["kind"]](**options)
