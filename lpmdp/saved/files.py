"""Saving and loading."""

import json
import zipfile
from pathlib import Path
from typing import Any, BinaryIO

from lpmdp._base.errors import ModelError
from lpmdp.saved import kinds
from lpmdp.saved.archive import Reader, Writer, verify
from lpmdp.saved.parts import require
from lpmdp.saved.version_1 import Version1
from lpmdp.tables.output import replacing
from lpmdp.tables.table import FilePath

_DOCUMENT = "lpmdp.json"


def save(path: FilePath, thing: object) -> None:
    """Save a model, a policy, observations, an experience or any result.

    Any old file stays until the new one is whole. Labels can be None, booleans, numbers, text,
    bytes, ranges, dates and times, and tuples, named tuples or frozensets of these.

    Parameters
    ----------
    path : str or path
    thing : object

    Raises
    ------
    ModelError
        If `thing` or one of its labels is of a kind that cannot be saved.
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
    with replacing(path) as file:
        archive = zipfile.ZipFile(file, "w")
        try:
            writer = Writer(archive, kinds.BY_TYPE)
            writer.encode(thing)
            document = {"version": kinds.VERSION, "objects": writer.objects}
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
        try:
            return _read(stream, file.stat().st_size)
        except _Newer as newer:
            raise ModelError(
                f"{file.name} has format version {newer}, from a newer lpmdp; this one reads up "
                f"to version {kinds.VERSION}. Upgrade lpmdp."
            ) from None
        except MemoryError:
            raise
        # zipfile, its decompressors, JSON and NumPy each have errors of their own for bad bytes.
        except Exception as error:
            reason = f"it lacks {error}" if isinstance(error, KeyError) else str(error)
            raise ModelError(
                f"{file.name} is truncated or damaged, or was not written by lpmdp.save "
                f"({reason[:400].rstrip('.')}). Restore it from a copy; for a table, use read_csv."
            ) from error


class _Newer(Exception):
    """The file's format version, which this release does not know."""


def _read(stream: BinaryIO, size: int) -> Any:
    with zipfile.ZipFile(stream) as archive:
        verify(archive, size)
        document = json.loads(archive.read(_DOCUMENT))
        version = document["version"]
        require(type(version) is int and version >= 1, f"its format version is {version!r}")
        if version > kinds.VERSION:
            raise _Newer(version)
        decoders = Version1().decoders() if version == 1 else kinds.DECODERS
        thing = Reader(archive, decoders).read(document["objects"])
    require(kinds.is_whole(thing), "it holds only a part of something")
    return thing
