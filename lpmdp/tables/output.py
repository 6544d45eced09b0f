"""Writing files so that a failure loses nothing, and a spreadsheet runs nothing."""

import codecs
import csv
import errno
import math
import os
import re
import shutil
import sys
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from numbers import Integral, Real
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO
from zipfile import ZIP_DEFLATED, ZipFile

import numpy as np

from lpmdp._base.errors import ModelError
from lpmdp.tables.delimited import MOST_COLUMNS
from lpmdp.tables.table import FilePath
from lpmdp.tables.workbooks import MOST_ROWS

if TYPE_CHECKING:
    import pandas as pd

_TEXT_SUFFIXES = (".csv", ".tsv", ".txt", "")
_OWN_MARK = b"written by lpmdp"  # as a workbook's zip comment, which any other writer drops
_OWN_HEADER = re.compile(rb"\w+(,[\w ]+)+\r?\n")
_LONGEST_TEXT = 32_767  # in a cell of a workbook
_LARGEST_WHOLE = 10**15  # spreadsheets keep 15 digits
_NOT_IN_XML = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


def check_writable(path: FilePath) -> None:
    """Raise the OSError that writing to `path` is sure to meet, if there is one."""
    target = Path(path).expanduser()
    name = os.fspath(path)
    if target.is_dir():
        raise IsADirectoryError(errno.EISDIR, "This is a folder; give the name of a file", name)
    if not target.exists():
        if not target.resolve().parent.is_dir():
            raise FileNotFoundError(errno.ENOENT, "The folder does not exist; make it first", name)
    # Renaming asks only the folder's permission. os.access alone would let root through.
    elif not (os.access(target, os.W_OK) and target.stat().st_mode & 0o222):
        raise PermissionError(errno.EACCES, "The file is read-only", name)


@contextmanager
def replacing(path: FilePath) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` only once it is whole.

    A pipe or a device is written to directly. Errors name `path`, and not the draft.
    """
    check_writable(path)
    target = Path(path).expanduser()
    is_stream = target.exists() and not target.is_file()
    already_raised = sys.exception()
    try:
        with target.open("wb") if is_stream else _draft_of(target.resolve()) as file:
            yield file
    except Exception as error:
        # A writer that Ctrl-C stops half-way can fail again as it closes.
        cause = error.__context__
        while cause is not None and cause is not already_raised:
            if isinstance(cause, KeyboardInterrupt):
                raise cause from None
            cause = cause.__context__
        if isinstance(error, OSError) and error.errno is not None:
            raise OSError(error.errno, error.strerror, os.fspath(path)) from None
        raise


@contextmanager
def _draft_of(target: Path) -> Iterator[BinaryIO]:
    draft = target.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        with draft.open("xb") as file:
            if target.exists():
                shutil.copymode(target, draft)
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def check_table_name(path: FilePath) -> None:
    """Refuse a name that is not a table's, and a file that a table must not replace."""
    target = Path(path).expanduser()
    suffix = target.suffix.lower()
    if suffix not in (".xlsx", *_TEXT_SUFFIXES):
        raise ModelError(f"{path} cannot be written as {suffix}; end its name in .xlsx or .csv.")
    opening = opening_of(path)
    if opening and suffix == ".xlsx" and not target.read_bytes().endswith(_OWN_MARK):
        raise ModelError(
            f"{path} exists, and lpmdp was not the last to write it, so its sheets would be lost. "
            f"Choose another name, or remove it."
        )
    # A name with no table's suffix could be any text, such as someone's notes.
    is_table = b"\0" not in opening if suffix in (".csv", ".tsv") else _OWN_HEADER.match(opening)
    if opening and suffix != ".xlsx" and not is_table:
        raise of_another_kind(path)


def opening_of(path: FilePath) -> bytes:
    """The first bytes of the file that writing to `path` would replace, if there is one."""
    target = Path(path).expanduser()
    if not target.is_file():
        return b""
    with target.open("rb") as file:
        return file.read(2**12)


def of_another_kind(path: FilePath) -> ModelError:
    return ModelError(f"{path} exists, and holds another kind of file. Choose another name.")


def write_table(frame: "pd.DataFrame", path: FilePath) -> None:
    """Write a frame's columns as a workbook if `path` ends in .xlsx, and otherwise as CSV."""
    check_writable(path)
    check_table_name(path)
    suffix = Path(path).suffix.lower()
    names = [str(name) for name in frame.columns]
    columns = [_cells(frame.iloc[:, position]) for position in range(len(names))]
    rows = [names, *zip(*columns, strict=True)]
    if suffix == ".xlsx":
        _write_workbook(rows, path)
    else:
        _write_text(rows, path, "\t" if suffix == ".tsv" else ",")


def _cells(column: "pd.Series") -> list[Any]:
    """Each cell as None, a bool, a number or text. No cell changes the type of another."""

    def plain(cell: Any) -> Any:
        if isinstance(cell, bool | np.bool_):
            return bool(cell)
        if isinstance(cell, Integral):
            return int(cell)
        return float(cell) if isinstance(cell, Real) else str(cell)

    cells: list[Any] = column.tolist()
    if column.dtype.kind not in "biuf":
        cells = list(map(plain, cells))
    for row in np.flatnonzero(column.isna()):
        cells[row] = None
    return cells


def _write_text(rows: list[Any], path: FilePath, separator: str) -> None:
    """Text that a spreadsheet would run as a formula gets its mark for text, an apostrophe."""

    def inert(cell: Any) -> Any:
        risky = isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@"))
        return f"'{cell}" if risky else cell

    with replacing(path) as file:
        text = codecs.getwriter("utf-8")(file, "backslashreplace")
        form: dict[str, Any] = {"delimiter": separator, "lineterminator": os.linesep}
        sparing = csv.writer(text, **form)
        quoting = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC, **form)
        for row in rows:
            # The csv module leaves these bare, though a spreadsheet may start a new cell at them.
            splits = any(isinstance(cell, str) and re.search("[\r;\t]", cell) for cell in row)
            writer = quoting if splits else sparing
            writer.writerow(map(inert, row))


def _write_workbook(rows: list[Any], path: FilePath) -> None:
    """Cells are typed one by one, since pandas would write text that starts with = as a formula."""
    from openpyxl import Workbook
    from openpyxl.cell import WriteOnlyCell
    from openpyxl.writer.excel import ExcelWriter

    if len(rows) > MOST_ROWS or len(rows[0]) > MOST_COLUMNS:
        raise ModelError(
            f"A sheet holds at most {MOST_ROWS:,} rows and {MOST_COLUMNS:,} columns, which is too "
            f"few for {path}; end its name in .csv."
        )
    rows = [list(map(_for_workbook, row)) for row in rows]

    with replacing(path) as file:
        book = Workbook(write_only=True)
        sheet = book.create_sheet("Sheet1")
        for row in rows:
            for position, value in enumerate(row):
                if isinstance(value, str):
                    row[position] = WriteOnlyCell(sheet, value)
                    row[position].data_type = "s"
            sheet.append(row)
            row.clear()
        with ZipFile(file, "w", ZIP_DEFLATED) as archive:
            archive.comment = _OWN_MARK
            ExcelWriter(book, archive).save()


def _for_workbook(cell: Any) -> Any:
    """A number that a workbook cannot hold becomes text, and odd characters get Excel's escape."""
    if isinstance(cell, int) and abs(cell) >= _LARGEST_WHOLE:
        return str(cell)
    if isinstance(cell, float) and math.isinf(cell):
        return str(cell)
    if not isinstance(cell, str):
        return cell
    text = _NOT_IN_XML.sub(lambda found: f"_x{ord(found[0]):04X}_", cell)
    if len(text) > _LONGEST_TEXT:
        raise ModelError(
            f"The text {cell[:20]!r}… is over a workbook's limit of {_LONGEST_TEXT:,} characters "
            f"in a cell; write CSV instead."
        )
    return text
