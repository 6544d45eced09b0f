"""Saving and loading."""

import io
import json
import re
import zipfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, BinaryIO

from lpmdp._base.errors import ModelError
from lpmdp.saved import kinds, older
from lpmdp.saved.archive import Reader, Writer, verify
from lpmdp.saved.parts import require
from lpmdp.tables.output import replacing
from lpmdp.tables.table import FilePath

_DOCUMENT = "lpmdp.json"


def save(path: FilePath, thing: object) -> None:
    """Save a model, a policy, observations, an experience or any result.

    It replaces only a file that `save` wrote, and not before the new one is whole. Labels can be
    None, booleans, numbers, text, bytes, ranges, dates and times, and tuples, named tuples or
    frozensets of these.

    Parameters
    ----------
    path : str or path
    thing : object

    Raises
    ------
    ModelError
        If `thing` or one of its labels is of a kind that cannot be saved, or `path` holds
        something else.
    OSError
        If the file is read-only or cannot be written.

    Examples
    --------
    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     lpmdp.save(f"{folder}/ring.lpmdp", lpmdp.solve(lpmdp.envs.ring()))
    ...     lpmdp.load(f"{folder}/ring.lpmdp").policy(2)
    'anticlockwise'
    """
    if not kinds.is_whole(thing):
        raise ModelError(
            f"save(path, thing) takes a model, a policy, observations, an experience or a result, "
            f"not a {type(thing).__name__}. A table has its own to_csv()."
        )
    target = Path(path).expanduser()
    if target.is_file() and target.stat().st_size and not _is_ours(target):
        raise ModelError(
            f"{target.name} holds something that lpmdp.save did not write, which would be lost. "
            f"Give another name, such as {target.stem + '-saved.lpmdp'!r}, or delete it first."
        )
    with replacing(path) as file:
        _write(file, thing)


def _is_ours(file: Path) -> bool:
    try:
        with zipfile.ZipFile(file) as archive:
            others = {name for name in archive.namelist() if not re.fullmatch(r"\d+\.npy", name)}
    except (zipfile.BadZipFile, NotImplementedError, ValueError):
        return False
    return others == {_DOCUMENT}


def _write(file: BinaryIO, thing: object) -> None:
    archive = zipfile.ZipFile(file, "w")
    try:
        writer = Writer(archive, kinds.BY_TYPE)
        encoded = writer.encode(thing)
        document = {"version": kinds.VERSION, "objects": writer.objects}
        if isinstance(thing, Mapping):
            document["parts"] = encoded
        archive.writestr(_DOCUMENT, json.dumps(document), zipfile.ZIP_DEFLATED)
        archive.close()
    finally:
        # An archive that failed is let go unclosed: closing it would raise an error of its own.
        archive.fp = None


def load(path: FilePath) -> Any:
    """What `save` wrote, in this release or an earlier one. Loading runs no code from the file.

    Parameters
    ----------
    path : str or path

    Returns
    -------
    object
        Of the type that was saved.

    Raises
    ------
    ModelError
        If the file is damaged, holds what a builder would refuse, or is from a newer release.
    OSError
        If the file cannot be opened.

    Examples
    --------
    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     lpmdp.save(f"{folder}/forest.lpmdp", lpmdp.envs.forest())
    ...     lpmdp.load(f"{folder}/forest.lpmdp") == lpmdp.envs.forest()
    True
    """
    file = Path(path).expanduser()
    with file.open("rb") as stream:
        if stream.peek().startswith(b"SQLite format 3"):
            raise ModelError(f"{file.name} is a database. If it is a study, use Study.open(path).")
        return _read(stream, file.stat().st_size, file.name, kinds.is_whole)


def to_bytes(parts: Mapping[str, Any]) -> bytes:
    """Named models, arrays, labels and the like in the saved format, for a file of another kind."""
    stream = io.BytesIO()
    _write(stream, parts)
    return stream.getvalue()


def from_bytes(data: bytes, name: str) -> dict[str, Any]:
    """What `to_bytes` wrote, with tuples for lists. `name` is that of the file, for messages."""
    return dict(_read(io.BytesIO(data), len(data), name, lambda parts: isinstance(parts, dict)))


def _read(stream: BinaryIO, size: int, name: str, is_whole: Callable[[Any], bool]) -> Any:
    try:
        with zipfile.ZipFile(stream) as archive:
            verify(archive, size)
            document = json.loads(archive.read(_DOCUMENT))
            version = document["version"]
            require(type(version) is int and version >= 1, f"its format version is {version!r}")
            if version <= kinds.VERSION:
                thing = Reader(archive, older.decoders(version)).read(document)
                require(is_whole(thing), "it holds only a part of something")
                return thing
    except MemoryError:
        raise
    # zipfile, its decompressors, JSON and NumPy each have errors of their own for bad bytes.
    except Exception as error:
        reason = f"it lacks {error}" if isinstance(error, KeyError) else str(error)
        raise ModelError(
            f"{name} is truncated or damaged, or was not written by lpmdp.save "
            f"({reason[:400].rstrip('.')}). Restore it from a copy; for a table, use read_csv."
        ) from error
    raise ModelError(
        f"{name} has format version {version}, from a newer lpmdp; this one reads up to version "
        f"{kinds.VERSION}. Upgrade lpmdp."
    )
