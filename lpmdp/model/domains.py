"""An environment's observations and actions, in a form that can be saved."""

import math
from collections.abc import Mapping, Sequence
from functools import reduce
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from lpmdp._base.arrays import Bools
from lpmdp._base.errors import ModelError
from lpmdp._base.results import Result


def label_of(point: Any) -> Any:
    """A number for a number, and a tuple for the rest. An array is flattened, a dict sorted."""
    if type(point) is int:
        return point
    if isinstance(point, np.ndarray | np.generic):
        return tuple(point.ravel().tolist()) if point.ndim else point.item()
    if isinstance(point, tuple | list):
        return tuple(map(label_of, point))
    if isinstance(point, Mapping):
        return tuple(label_of(point[key]) for key in sorted(point))
    return point


class Domain(Result, kind="domain"):
    """The points of a discrete space."""

    form: Literal["numbers", "bits", "text", "tuple", "dict"]
    # Whole numbers have their shape and lie between these. For text, they bound its length.
    low: NDArray[Any] | None = None
    high: NDArray[Any] | None = None
    parts: tuple["Domain", ...] = ()
    keys: tuple[Any, ...] = ()  # of a dict's parts, or the characters of a text

    def label(self, point: Any) -> Any:
        """The label of a point, or of its label. None if it is neither."""
        if self.form == "text":
            is_text = isinstance(point, str) and set(point) <= set(self.keys)
            return point if is_text and self._bounds(np.array(len(point))) else None
        if self.form in ("numbers", "bits"):
            return self._numbers_label(point)
        parts = self.parts
        if self.form == "dict":
            by_key = dict(zip(self.keys, parts, strict=True))
            parts = tuple(by_key[key] for key in sorted(by_key))
            if self.has_keys_of(point):
                point = [point[key] for key in sorted(by_key)]
        is_row = isinstance(point, tuple | list) or np.ndim(point) > 0
        if not is_row or len(point) != len(parts):
            return None
        labels = tuple(part.label(entry) for part, entry in zip(parts, point, strict=True))
        return None if None in labels else labels

    def has_keys_of(self, point: Any) -> bool:
        return self.form == "dict" and isinstance(point, Mapping) and set(point) == set(self.keys)

    def _numbers_label(self, point: Any) -> Any:
        shape = np.shape(self.low)  # type: ignore[arg-type]
        try:
            numbers = np.asarray(point)
        except ValueError:  # its rows are of different lengths
            return None
        fits = numbers.shape == shape or (bool(shape) and numbers.shape == (math.prod(shape),))
        if not fits or numbers.dtype.kind not in "biuf":
            return None
        is_point = self._bounds(numbers.reshape(shape)) and (numbers % 1 == 0).all()
        return label_of(numbers) if is_point else None

    def _bounds(self, numbers: NDArray[Any]) -> bool:
        return bool(np.all((numbers >= self.low) & (numbers <= self.high)))

    def __str__(self) -> str:
        if self.form == "tuple":
            return f"({', '.join(map(str, self.parts))})"
        if self.form == "dict":
            entries = (f"{key!r}: {part}" for key, part in zip(self.keys, self.parts, strict=True))
            return f"{{{', '.join(entries)}}}"
        low, high = np.asarray(self.low), np.asarray(self.high)
        span = f"{low.min()} to {high.max()}"
        if self.form == "text":
            return f"text of {span} characters"
        return f"an array of shape {low.shape} from {span}" if low.ndim else span


class Interface(NamedTuple):
    """What a policy keeps of the environment in which it was learned."""

    observations: Domain
    actions: Domain
    has_masks: bool


def allowed_actions(mask: Any, count: int, actions: Domain | None = None) -> Bools:
    """Which of `count` actions a mask allows.

    It has a flag for each action, or is what Gymnasium's `sample(mask)` takes for the space.
    """
    flags = _flags(mask, actions)
    if len(flags) != count:
        raise ModelError(
            f"The action mask describes {len(flags)} actions, but there are {count}. Give a 0 or 1 "
            f"for each action, or a mask for each part of an action."
        )
    return flags


def _flags(mask: Any, domain: Domain | None) -> Bools:
    parts: Sequence[Domain | None] = () if domain is None else domain.parts
    if domain is not None and domain.has_keys_of(mask):
        mask = tuple(mask[key] for key in domain.keys)
    if isinstance(mask, tuple) and mask and np.iterable(mask[0]):
        parts = parts if len(parts) == len(mask) else [None] * len(mask)
        return _all_of([_flags(one, part) for one, part in zip(mask, parts, strict=True)])
    try:
        numbers = np.asarray(mask)
    except ValueError:  # its rows are of different lengths
        numbers = np.array(None)
    is_bits = domain is not None and domain.form == "bits"
    if is_bits and numbers.shape == np.shape(domain.low):  # type: ignore[union-attr, arg-type]
        # Each bit must be 0, must be 1, or with a 2 may be either.
        return _all_of([np.array([bit != 1, bit != 0]) for bit in numbers.flat])
    flags: Bools = np.ravel(numbers == 1)
    if numbers.dtype.kind not in "biuf" or np.count_nonzero(numbers) != np.count_nonzero(flags):
        raise ModelError(
            f"The action mask is {mask!r:.80}. Give a 0 or 1 for each action, or a tuple or dict "
            f"with a mask for each part of an action."
        )
    return flags


def _all_of(parts: list[Bools]) -> Bools:
    """The combinations, in the order of `itertools.product`, whose parts are all allowed."""
    return reduce(np.logical_and.outer, parts).ravel()
