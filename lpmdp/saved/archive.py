"""Arrays, labels and objects to and from the archive. `kinds` says what each object holds."""

import math
import zipfile
from collections.abc import Callable, Mapping
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from fractions import Fraction
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np
from scipy import sparse

from lpmdp._base.errors import ModelError
from lpmdp.model.labels import named_tuple
from lpmdp.saved.parts import Kind, Parts, require

_NUMBERS = "biuf"
# Arrays are stored as they are, and the document shrinks some tenfold, so no real file comes near.
_MOST_SWELLING = 200
_HARMLESS_BYTES = 64 * 2**20


def verify(archive: zipfile.ZipFile, size: int) -> None:
    """Check every checksum of a file of `size` bytes, before anything in it is believed."""
    unpacked = sum(member.file_size for member in archive.infolist())
    is_modest = unpacked <= max(_HARMLESS_BYTES, _MOST_SWELLING * size)
    require(is_modest, f"its {size:,} bytes claim to unpack to {unpacked:,}")
    damaged = archive.testzip()
    require(damaged is None, f"the checksum of {damaged} is wrong")


class Writer:
    """Objects and arrays are written once, however many others share them."""

    def __init__(self, archive: zipfile.ZipFile, kinds: Mapping[type, Kind]):
        self._archive = archive
        self._kinds = kinds
        self.objects: list[Parts] = []
        # Each value is kept beside its reference, so that its id is not used again.
        self._written: dict[int, tuple[object, Parts]] = {}

    def encode(self, value: Any) -> Any:
        if value is None or type(value) in (bool, int, float, str):
            return value
        if type(value) in self._kinds or isinstance(value, np.ndarray):
            if id(value) not in self._written:
                self._written[id(value)] = (value, self._store(value))
            return self._written[id(value)][1]
        if isinstance(value, np.generic) and value.dtype.kind in f"{_NUMBERS}U":
            return value.item()
        if isinstance(value, list | tuple) and not hasattr(value, "_fields"):
            return [self.encode(item) for item in value]
        if isinstance(value, Mapping):
            return {"mapping": self.encode(list(value.items()))}
        if sparse.issparse(value):
            return {"csr": self.encode((value.data, value.indices, value.indptr, value.shape))}
        tag, parts = _tagged(value)
        return {tag: self.encode(parts)}

    def _store(self, value: Any) -> Parts:
        if isinstance(value, np.ndarray):
            name = f"{len(self._archive.filelist)}.npy"
            with self._archive.open(name, "w", force_zip64=True) as member:
                np.lib.format.write_array(member, value, allow_pickle=False)
            return {"array": name}
        kind = self._kinds[type(value)]
        try:
            parts = kind.encode(value)
        except ValueError as error:
            raise ModelError(f"This cannot be saved: {error}.") from error
        encoded = {name: self.encode(part) for name, part in parts.items()}
        self.objects.append({"type": kind.name, **encoded})
        return {"object": len(self.objects) - 1}


class Reader:
    def __init__(self, archive: zipfile.ZipFile, decoders: Mapping[str, Callable[[Parts], Any]]):
        self._archive = archive
        self._decoders = decoders
        self._objects: list[Any] = []
        self._arrays: dict[str, Any] = {}
        self._readers: dict[str, Callable[[Any], Any]] = {
            "array": self._array,
            "csr": _matrix,
            "mapping": dict,
            "object": self._object,
            **_LABEL_READERS,
        }

    def read(self, document: Parts) -> Any:
        """What was saved: loose parts, or else the last object. Each can use those before it."""
        for entry in document["objects"]:
            parts = {name: self._decode(part) for name, part in entry.items()}
            self._objects.append(self._decoders[parts.pop("type")](parts))
        return self._decode(document["parts"]) if "parts" in document else self._objects[-1]

    def _decode(self, value: Any) -> Any:
        if isinstance(value, list):
            return tuple(map(self._decode, value))
        if not isinstance(value, dict):
            return value
        ((tag, content),) = value.items()
        return self._readers[tag](self._decode(content))

    def _object(self, number: Any) -> Any:
        require(type(number) is int and number >= 0, f"there is no object {number!r}")
        return self._objects[number]

    def _array(self, name: str) -> Any:
        if name not in self._arrays:
            with self._archive.open(name) as member:
                # Look at the header first, so that a false shape cannot claim all the memory.
                np.lib.format.read_magic(member)
                shape, _, kind = np.lib.format.read_array_header_1_0(member)
                room = self._archive.getinfo(name).file_size - member.tell()
                fits = kind.kind in f"{_NUMBERS}U" and math.prod(shape) * kind.itemsize == room
                require(fits, f"{name} is not the array that its header says")
                member.seek(0)
                self._arrays[name] = np.lib.format.read_array(member, allow_pickle=False)
        return self._arrays[name]


def _matrix(parts: Any) -> Any:
    data, indices, starts, shape = parts
    are_whole = indices.dtype.kind == starts.dtype.kind == "i"
    require(are_whole and starts[-1] == len(data), "a sparse matrix has broken indices")
    native = (part.astype(part.dtype.newbyteorder("="), copy=False) for part in parts[:3])
    return sparse.csr_array(tuple(native), shape=shape)  # the model that holds it checks the rest


def _tagged(label: Any) -> tuple[str, Any]:
    """A label that JSON lacks, as a tag and the simpler parts that stand for it."""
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
    if name not in _LABEL_WRITERS:
        raise ModelError(
            f"The label {label!r} cannot be saved, since it is a {type(label).__name__}. "
            f"Use numbers, text, dates, or tuples of these."
        )
    tag, parts_of = _LABEL_WRITERS[name]
    return tag, parts_of(label)


def _numpy_time(label: Any) -> tuple[str, int]:
    return label.dtype.name, int(label.astype(np.int64))


def _zone(moment: Any) -> str | None:
    """The name of a time zone that has one. Any other is kept as its offset."""
    return getattr(moment.tzinfo, "key", None) or getattr(moment.tzinfo, "zone", None)


_LABEL_WRITERS: dict[str, tuple[str, Callable[[Any], Any]]] = {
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


_LABEL_READERS: dict[str, Callable[[Any], Any]] = {
    "bytes": bytes.fromhex,
    "complex": lambda parts: complex(*parts),
    "date": date.fromisoformat,
    "datetime": datetime.fromisoformat,
    "decimal": Decimal,
    "fraction": lambda parts: Fraction(parts[0], parts[1]),
    "frozenset": frozenset,
    "named tuple": lambda parts: named_tuple(*parts),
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
