"""Known quantities that may foretell a pair's cost."""

from collections.abc import Iterable, Mapping
from typing import Any, TypeAlias

import numpy as np

from lpmdp._base.arrays import Floats, first
from lpmdp._base.errors import ModelError
from lpmdp.model.inputs import is_frame, is_series, per_pair
from lpmdp.model.mdp import MDP, measure_named

Features: TypeAlias = Mapping[str, Any] | Iterable[str] | None


def as_features(mdp: MDP, features: Features) -> dict[str, Floats]:
    """`features=` as fresh, finite arrays that follow the pairs. It takes its own result back."""
    if features is None:
        return {}
    given: Any = [features] if isinstance(features, str) else features
    is_named = isinstance(given, Mapping) or is_frame(given)
    names = list(given) if isinstance(given, Iterable) and not is_series(given) else [None]
    if not all(isinstance(name, str) for name in names):
        raise ModelError(
            'features must map names to numbers, as in {"length": per_pair}, or list the names '
            "of some of the model's measures."
        )
    return {
        name: _checked(mdp, name, given[name] if is_named else measure_named(mdp, name))
        for name in names
    }


def _checked(mdp: MDP, name: str, given: Any) -> Floats:
    subject = f"The feature {name!r}"
    numbers = mdp.dynamics.zero_if_terminal(per_pair(subject, given, mdp.space)).copy()
    bad = first(~np.isfinite(numbers))
    if bad is not None:
        raise ModelError(
            f"{subject} is {numbers[bad]} for {mdp.space.name_pairs([bad])}; give a finite number."
        )
    return numbers
