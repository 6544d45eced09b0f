"""Array types, and the means of keeping results immutable."""

from typing import Any, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

from lpmdp._base.tolerances import FEASIBLE

Floats: TypeAlias = NDArray[np.float64]
Ints: TypeAlias = NDArray[np.integer[Any]]
Bools: TypeAlias = NDArray[np.bool_]
Sparse: TypeAlias = Any  # scipy.sparse ships no types
Rng: TypeAlias = int | np.random.Generator | np.random.SeedSequence | None

_Array = TypeVar("_Array", bound=NDArray[Any])


def read_only(array: _Array) -> _Array:
    """A view that cannot be written through."""
    view = array.view()
    view.flags.writeable = False
    return view


def first(mask: Bools) -> int | None:
    """The position of the first true entry, if there is one."""
    return int(mask.argmax()) if mask.any() else None


def typical_size(values: Floats) -> float:
    """A scale that a few huge entries, such as penalties, do not set. It is 1 for all zeros."""
    sizes = np.abs(values[values != 0])
    return float(max(np.median(sizes), FEASIBLE * sizes.max())) if len(sizes) else 1.0


def power_of_two(size: float) -> float:
    """The nearest scale by which multiplying and dividing round nothing."""
    return float(np.exp2(np.round(np.log2(size))))


def spans(starts: Ints, stops: Ints) -> Ints:
    """The ranges start:stop, laid end to end."""
    lengths = stops - starts
    positions: Ints = np.repeat(stops - np.cumsum(lengths), lengths) + np.arange(lengths.sum())
    return positions


def with_room(array: Any, size: int) -> Any:
    """The array itself if it has `size` rows, or else a copy with zeros to twice that length."""
    if len(array) >= size:
        return array
    longer = np.zeros((2 * size, *array.shape[1:]), dtype=array.dtype)
    longer[: len(array)] = array
    return longer


class ReadOnlyArrays:
    """Base of frozen dataclasses: their public arrays are read-only, after unpickling too.

    Private arrays stay writable, since Numba compiles a second copy of a kernel for read-only ones.
    """

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if isinstance(value, np.ndarray) and not name.startswith("_"):
                vars(self)[name] = read_only(value)

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        ReadOnlyArrays.__post_init__(self)
