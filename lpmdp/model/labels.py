"""The two-way map between the user's labels and positions."""

from collections import Counter, namedtuple
from collections.abc import Collection, Hashable, Iterable, Sequence
from functools import cache, cached_property
from numbers import Integral
from typing import Any, TypeGuard

import numpy as np
from numpy.typing import NDArray

from lpmdp._base.arrays import Ints
from lpmdp._base.errors import ModelError, listing, nearest

_WHOLE = (int, Integral)  # the plain type first, since asking an abstract one is slow


def plain(label: Any) -> Any:
    """NumPy scalars as Python's own, so that labels print and save plainly."""
    if type(label) is tuple:
        return tuple(map(plain, label))
    # A timedelta64 counts as a NumPy number, but its item() can be a bare count of nanoseconds.
    is_plain = isinstance(label, np.number | np.bool_ | np.str_)
    return label.item() if is_plain and not isinstance(label, np.timedelta64) else label


def quoted(labels: Collection[Any], most: int = 5) -> str:
    """The first few labels or names, for a message."""
    return listing(map(repr, labels), len(labels), most, ", ")


@cache
def named_tuple_class(name: str, fields: tuple[str, ...]) -> Any:
    """A class of named tuples that is made at run time, and can be pickled all the same."""
    make: Any = namedtuple
    kind = make(name, fields, rename=True)
    # The class has no home to be imported from, so pickle must make it again.
    kind.__reduce__ = lambda label: (named_tuple, (name, fields, tuple(label)))
    return kind


def named_tuple(name: str, fields: tuple[str, ...], values: Iterable[Any]) -> Any:
    return named_tuple_class(name, fields)(*values)


def _part(label: Any, field: str) -> Any:
    return plain(getattr(label, field)) if field in getattr(label, "_fields", ()) else None


def _holds_numbers(labels: Any) -> TypeGuard[NDArray[Any]]:
    return isinstance(labels, np.ndarray) and labels.ndim == 1 and labels.dtype.kind in "biufU"


def all_integers(labels: Sequence[Any]) -> bool:
    return set(map(type, labels)) <= {int} and max(map(abs, labels), default=0) < 2**63


def natural_order(labels: Iterable[Any]) -> list[Any]:
    """Distinct labels: whole numbers ascending, anything else in order of first appearance."""
    distinct = list(dict.fromkeys(labels))
    if not set(map(type, distinct)) <= {int, str}:
        distinct = list(map(plain, distinct))
    return sorted(distinct) if all_integers(distinct) else distinct


class Labels:
    """Distinct labels of one `kind`, "state" or "action". A range costs no memory."""

    def __init__(self, kind: str, labels: Sequence[Any]):
        self.kind = kind
        self.labels = labels

    @classmethod
    def checked(cls, kind: str, labels: Iterable[Hashable] | None, count: int) -> "Labels":
        """The user's labels for `count` things, or 0, 1, 2, … if they gave none."""
        if labels is None:
            return cls(kind, range(count))
        if isinstance(labels, range) and labels == range(count):
            return cls(kind, labels)
        given = tuple(labels.tolist() if _holds_numbers(labels) else labels)
        if not set(map(type, given)) <= {int, str}:
            given = tuple(map(plain, given))
        if len(given) != count:
            raise ModelError(
                f"{kind}s has {len(given)} labels but the model has {count} {kind}s; "
                f"give one label for each."
            )
        try:
            distinct = len(set(given))
        except TypeError as error:
            raise ModelError(
                f"A {kind} label is not hashable ({error}); use tuples in place of lists."
            ) from None
        if distinct < count:
            label, times = Counter(given).most_common(1)[0]
            raise ModelError(f"The {kind} label {label!r} appears {times} times; rename one.")
        return cls(kind, given)

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, position: int | np.integer[Any]) -> Any:
        """The label at a position. Position -1, the lack of an action or a state, is None."""
        return self.labels[int(position)] if position >= 0 else None

    def same_as(self, other: "Labels") -> bool:
        return self.labels == other.labels or tuple(self.labels) == tuple(other.labels)

    @cached_property
    def _positions(self) -> dict[Hashable, int]:
        return {label: position for position, label in enumerate(self.labels)}

    def find(self, label: Any) -> int | None:
        if isinstance(self.labels, range) and isinstance(label, _WHOLE):
            return int(label) if 0 <= int(label) < len(self.labels) else None
        try:
            return self._positions.get(label)
        except TypeError:
            return None

    def position(self, label: Any) -> int:
        found = self.find(label)
        if found is None:
            raise ModelError(self.missing(label))
        return found

    def missing(self, label: Any) -> str:
        hint = nearest(label, self.labels) if isinstance(label, str) else ""
        examples = ", ".join(map(repr, self.labels[:3]))
        return f"The model has no {self.kind} {plain(label)!r}." + (
            hint or f" Its {self.kind}s begin {examples}."
        )

    def positions(self, labels: Iterable[Any]) -> Ints:
        if isinstance(labels, np.ndarray) and labels.ndim == 1 and labels.dtype.kind in "iu":
            distinct, inverse = np.unique(labels, return_inverse=True)
            return self.positions(distinct.tolist())[inverse]
        return np.array([self.position(label) for label in labels], dtype=np.int64)

    @cached_property
    def _array(self) -> NDArray[Any]:
        if isinstance(self.labels, range):
            return np.arange(len(self.labels))
        if all_integers(self.labels):
            return np.array(self.labels, dtype=np.int64)
        if all(type(label) is float for label in self.labels):
            return np.array(self.labels)
        return np.fromiter(self.labels, dtype=object, count=len(self.labels))

    @cached_property
    def parts(self) -> dict[str, "Labels"]:
        """For named tuples, each field's values. They are None for a label that lacks the field."""
        kinds = () if isinstance(self.labels, range) else dict.fromkeys(map(type, self.labels))
        fields = [field for kind in kinds for field in getattr(kind, "_fields", ())]
        return {
            field: Labels(field, [_part(label, field) for label in self.labels])
            for field in dict.fromkeys(fields)
        }

    def take(self, positions: Ints) -> NDArray[Any]:
        """The labels at many positions: a numeric array if they are numbers, else objects."""
        labels = self._array[positions]
        if len(positions) and positions.min() < 0:
            labels = labels.astype(object)
            labels[positions < 0] = None
        return labels
