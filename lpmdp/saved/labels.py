"""Labels that JSON lacks, each as {tag: parts}."""

from collections import namedtuple
from collections.abc import Callable
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from fractions import Fraction
from functools import cache
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np

from lpmdp._base.errors import ModelError


def tagged(label: Any) -> tuple[str, Any]:
    """A label's tag, and the simpler parts that stand for it."""
    if isinstance(label, tuple):  # a plain tuple is a JSON list, so this one has named fields
        fields = label._fields  # type: ignore[attr-defined]
        return "named tuple", (type(label).__name__, fields, tuple(label))
    if isinstance(label, bytes):
        return "bytes", label.hex()
    if isinstance(label, frozenset):
        return "frozenset", tuple(label)
    if type(label) is datetime and _zone(label) is not None:
        return "zoned datetime", (label.isoformat(), _zone(label))
    # Going by name spares importing pandas, and refuses subclasses, which would not come back.
    name = f"{type(label).__module__.partition('.')[0]}.{type(label).__name__}"
    if name not in _WRITERS:
        raise ModelError(
            f"The label {label!r} cannot be saved, since it is a {type(label).__name__}. "
            f"Use numbers, text, dates, or tuples of these."
        )
    tag, parts_of = _WRITERS[name]
    return tag, parts_of(label)


def _numpy_time(label: Any) -> tuple[str, int]:
    return label.dtype.name, int(label.astype(np.int64))


def _zone(moment: Any) -> str | None:
    """The name of a time zone that has one. Any other is kept as its offset."""
    return getattr(moment.tzinfo, "key", None) or getattr(moment.tzinfo, "zone", None)


_WRITERS: dict[str, tuple[str, Callable[[Any], Any]]] = {
    "builtins.complex": ("complex", lambda number: (number.real, number.imag)),
    "builtins.range": ("range", lambda numbers: (numbers.start, numbers.stop, numbers.step)),
    "datetime.date": ("date", date.isoformat),
    "datetime.datetime": ("datetime", datetime.isoformat),
    "datetime.time": ("time", time.isoformat),
    "datetime.timedelta": ("timedelta", lambda gap: (gap.days, gap.seconds, gap.microseconds)),
    "decimal.Decimal": ("decimal", str),
    "fractions.Fraction": ("fraction", Fraction.as_integer_ratio),
    "numpy.datetime64": ("numpy time", _numpy_time),
    "numpy.timedelta64": ("numpy time", _numpy_time),
    "pandas.Interval": ("pandas interval", lambda span: (span.left, span.right, span.closed)),
    "pandas.Period": ("pandas period", lambda period: (period.ordinal, period.freqstr)),
    "pandas.Timedelta": ("pandas timedelta", lambda gap: gap.to_timedelta64()),
    "pandas.Timestamp": ("pandas timestamp", lambda at: (at.isoformat(), at.unit, _zone(at))),
}


@cache
def _named_tuple_class(name: str, fields: tuple[str, ...]) -> Any:
    def reduce(label: Any) -> tuple[Any, ...]:
        # The class has no home to be imported from, so pickle must make it again.
        return _named_tuple, ((name, fields, tuple(label)),)

    make: Any = namedtuple
    kind = make(name, fields, rename=True)
    kind.__reduce__ = reduce
    return kind


def _named_tuple(parts: Any) -> Any:
    name, fields, values = parts
    return _named_tuple_class(name, fields)(*values)


def _read_numpy_time(parts: Any) -> Any:
    kind = np.dtype(parts[0])
    if kind.kind not in "mM":
        raise ValueError(f"{kind} is no kind of time")
    return np.int64(parts[1]).astype(kind)


def _pandas() -> Any:
    import pandas as pd

    return pd


def _read_timestamp(parts: Any) -> Any:
    text, unit, zone = parts
    moment = _pandas().Timestamp(text).as_unit(unit)
    return moment if zone is None else moment.tz_convert(zone)


READERS: dict[str, Callable[[Any], Any]] = {
    "bytes": bytes.fromhex,
    "complex": lambda parts: complex(*parts),
    "date": date.fromisoformat,
    "datetime": datetime.fromisoformat,
    "decimal": Decimal,
    "fraction": lambda parts: Fraction(parts[0], parts[1]),
    "frozenset": frozenset,
    "named tuple": _named_tuple,
    "numpy time": _read_numpy_time,
    "pandas interval": lambda parts: _pandas().Interval(*parts),
    "pandas period": lambda parts: _pandas().Period(ordinal=parts[0], freq=parts[1]),
    "pandas timedelta": lambda gap: _pandas().Timedelta(gap),
    "pandas timestamp": _read_timestamp,
    "range": lambda parts: range(parts) if isinstance(parts, int) else range(*parts),
    "time": time.fromisoformat,
    "timedelta": lambda parts: timedelta(*parts),
    "zoned datetime": lambda parts: datetime.fromisoformat(parts[0]).astimezone(ZoneInfo(parts[1])),
}
