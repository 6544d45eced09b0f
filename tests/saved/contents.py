"""What a saved thing holds, in a form that JSON keeps. It uses only public names.

Beside each version's fixtures, contents.json is this as the release that wrote them saw it.
"""

import zlib
from collections.abc import Mapping

import numpy as np
import pandas as pd
import pytest

INSIDES = {"space", "given", "dynamics", "law", "tally", "state_labels", "action_labels"}


def contents(thing):
    if thing is None or isinstance(thing, bool | str):
        return thing
    if isinstance(thing, int | float | np.number | np.bool_):
        return float(thing)
    if isinstance(thing, pd.DataFrame | Mapping):
        return {str(name): contents(thing[name]) for name in thing}
    if isinstance(thing, pd.Series) and pd.api.types.infer_dtype(thing) == "string":
        return text_of([np.nan if text is None else text for text in thing])  # as in pandas 3
    if isinstance(thing, np.ndarray | pd.Series):
        return digest(np.asarray(thing))
    if hasattr(thing, "toarray"):
        return digest(thing.toarray())
    if isinstance(thing, tuple) and not is_result(thing):
        is_results = thing and is_result(thing[0])
        return {"items": contents(dict(enumerate(thing)))} if is_results else text_of(thing)
    found = {}
    for name in dir(thing):
        if name.startswith("_") or name in INSIDES:
            continue
        part = getattr(thing, name)
        if not callable(part) or type(part).__name__ == "Policy":
            found[name] = contents(part)
    if hasattr(thing, "to_frame"):
        found["frame"] = contents(thing.to_frame())
    if hasattr(thing, "__getitem__") and not isinstance(thing, tuple):
        found["items"] = contents(dict(enumerate(thing)))
    return found


def is_result(thing):
    """A loaded named-tuple label has a class that lpmdp made, but it is no result."""
    home = type(thing).__module__
    return home.startswith("lpmdp") and not home.endswith("labels")


def digest(array):
    """A shape, and a sum that notices any entry and its place."""
    if array.dtype.kind not in "biuf":
        return text_of(array.ravel().tolist())
    numbers = np.nan_to_num(array.ravel().astype(float), nan=0.5, posinf=1.5, neginf=2.5)
    return [*array.shape, float(numbers @ np.cos(np.arange(array.size)))]


def text_of(labels):
    def spelled(label):
        if isinstance(label, frozenset):
            return sorted(map(repr, label))
        return [*map(spelled, label)] if type(label) is tuple else repr(label)

    return f"{zlib.crc32(repr([*map(spelled, labels)]).encode()):08x}"


def assert_holds(found, recorded, place="it"):
    """All that was recorded is there. A later release may add to it."""
    if isinstance(recorded, dict):
        for name, part in recorded.items():
            assert name in found, f"{place} lacks {name}"
            assert_holds(found[name], part, f"{place}.{name}")
    elif isinstance(recorded, float | list):
        assert found == pytest.approx(recorded, rel=1e-6, abs=1e-6, nan_ok=True), place
    else:
        assert found == recorded, place
