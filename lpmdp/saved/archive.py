"""Values to and from the archive. What each kind of object holds is for `kinds` to say."""

import math
import zipfile
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from scipy import sparse

from lpmdp._base.errors import ModelError
from lpmdp.saved import labels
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
        tag, parts = labels.tagged(value)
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
            **labels.READERS,
        }

    def read(self, objects: list[Parts]) -> Any:
        """The last object, which is the one that was saved. Each can use those before it."""
        for entry in objects:
            parts = {name: self._decode(part) for name, part in entry.items()}
            self._objects.append(self._decoders[parts.pop("type")](parts))
        return self._objects[-1]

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
