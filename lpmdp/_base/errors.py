"""The package's error, its warnings, and checks on plain arguments."""

import difflib
import math
import sys
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import islice
from numbers import Real
from types import FrameType
from typing import Any, NamedTuple

import numpy as np

from lpmdp._base.arrays import Floats, Rng

_collected: ContextVar[list[str] | None] = ContextVar("collected", default=None)


class Option(NamedTuple):
    """An argument that would mend an error. The command line spells it as a flag."""

    name: str
    value: Any = None

    def __str__(self) -> str:
        return f"{self.name}=" if self.value is None else f"{self.name}={self.value!r}"


class ModelError(ValueError):
    """Bad input. The message names the place and the mend."""

    __module__ = "lpmdp"

    def __init__(self, *parts: object):
        # The parts are text and Options, so that no reader of the message need parse it.
        super().__init__("".join(map(str, parts)))
        self._parts: list[object] = []
        for part in parts:
            self._parts += part._parts if isinstance(part, ModelError) else [part]


def worded(problem: object, spell: Callable[[Option], str]) -> str:
    """The message of an error or a warning, with its options as `spell` writes them."""
    parts = getattr(problem, "_parts", [problem])
    return "".join(spell(part) if isinstance(part, Option) else str(part) for part in parts)


def warn(*parts: object) -> None:
    """Warn, pointing at the first caller outside this package. The parts are text and Options."""
    message = UserWarning("".join(map(str, parts)))
    collected = _collected.get()
    if collected is not None:
        collected.append(str(message))
        return
    vars(message)["_parts"] = parts
    frame: FrameType | None = sys._getframe()
    level = 1
    while frame and frame.f_globals.get("__name__", "").partition(".")[0] == "lpmdp":
        frame = frame.f_back
        level += 1
    warnings.warn(message, UserWarning, stacklevel=level)


@contextmanager
def collected_warnings() -> Iterator[list[str]]:
    """Keep this thread's calls of `warn` in a list. `catch_warnings` would affect all threads."""
    messages: list[str] = []
    token = _collected.set(messages)
    try:
        yield messages
    finally:
        _collected.reset(token)


def listing(items: Iterable[str], total: int, most: int = 5, separator: str = "; ") -> str:
    """Join the first few of `total` items and count the rest."""
    shown = separator.join(islice(items, most))
    return shown if total <= most else f"{shown}{separator}and {total - most:,} more"


def nearest(word: object, known: Iterable[object]) -> str:
    """A sentence that suggests the closest known label, or nothing."""
    by_text = {str(label).casefold(): label for label in islice(known, 20_000)}
    close = difflib.get_close_matches(str(word).casefold(), by_text, n=1)
    return f" Did you mean {by_text[close[0]]!r}?" if close else ""


def check_choice(name: str, value: object, choices: Sequence[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        options = ", ".join(map(repr, choices))
        raise ModelError(
            f"{name} is {value!r}; it must be one of {options}.{nearest(value, choices)}"
        )


def _real(value: object) -> float:
    """The value as a float, or NaN if it is no number, which then fails every comparison."""
    if isinstance(value, int) and abs(value) > sys.float_info.max:
        return math.nan
    is_number = isinstance(value, Real) and not isinstance(value, bool | np.timedelta64)
    return float(value) if is_number else math.nan  # type: ignore[arg-type]


def as_count(name: str, value: object, least: int = 1) -> int:
    """A whole number. Floats such as 2e6 are welcome."""
    number = _real(value)
    if not (number.is_integer() and number >= least):
        raise ModelError(f"{name} is {value!r}; it must be a whole number, at least {least}.")
    return int(number)


def as_number(
    name: str,
    value: object,
    low: float = -math.inf,
    high: float = math.inf,
    ends: str = "()",
) -> float:
    """A finite number in an interval whose `ends` are open, "()", closed, "[]", or mixed."""
    number = _real(value)
    above = number >= low if ends[0] == "[" else number > low
    below = number <= high if ends[1] == "]" else number < high
    if not (above and below and math.isfinite(number)):
        interval = f" in {ends[0]}{low:g}, {high:g}{ends[1]}" if math.isfinite(low) else ""
        raise ModelError(f"{name} is {value!r}; it must be a finite number{interval}.")
    return number


def as_generator(rng: Rng) -> np.random.Generator:
    try:
        return np.random.default_rng(rng)
    except (TypeError, ValueError):
        raise ModelError(
            f"rng is {rng!r}; give a whole number, at least 0, or a numpy.random.Generator."
        ) from None


def as_floats(name: str, values: object, shape: tuple[int, ...] | None = None) -> Floats:
    """An array of floats, which may be the caller's own: copy it before changing it.

    An entry that is masked becomes NaN.
    """
    try:
        array = _floats(values)
    except (TypeError, ValueError, OverflowError) as error:
        raise ModelError(f"{name} must be a regular array of numbers ({error}).") from None
    if shape is not None and array.shape != shape:
        raise ModelError(f"{name} has shape {array.shape}; it must have shape {shape}.")
    return array


def _floats(values: Any) -> Floats:
    array = np.asarray(values)
    if array.dtype.kind == "c":
        raise TypeError("it is complex")
    kinds = set(map(type, array.flat)) if array.dtype == object else set()
    if array.dtype.kind in "mM" or kinds & {np.timedelta64, np.datetime64}:
        raise TypeError("it holds times; divide durations by a unit, such as pd.Timedelta('1h')")
    floats = array.astype(np.float64, copy=False)
    if isinstance(values, np.ndarray) and hasattr(values, "mask"):
        floats = np.where(values.mask, np.nan, floats)
    return floats


def as_finite(name: str, values: object, shape: tuple[int, ...] | None = None) -> Floats:
    array = as_floats(name, values, shape)
    if not np.isfinite(array).all():
        place = np.argwhere(~np.isfinite(np.atleast_1d(array)))[0].tolist()
        raise ModelError(f"{name} is not finite at position {place}; give finite numbers.")
    return array
