"""Finding the table in a sheet of an Excel workbook. openpyxl does the parsing."""

import re
import warnings
from datetime import datetime, time
from pathlib import Path
from typing import Any
from zipfile import ZipFile

from lpmdp._base.errors import ModelError, Option, listing, nearest
from lpmdp.tables.table import ROWS_SEARCHED, Header, Schema, Table

MOST_ROWS = 2**20  # as in Excel
MOST_CELLS = 10**7
MOST_UNPACKED_BYTES = 2**28
MOST_STYLE_BYTES = 2**24  # openpyxl needs about a hundred times as much to hold them
MOST_PACKING = 100  # sheets unpack to 10 or 20 times their size
_SMALL_BYTES = 2**22  # a part of this size may be packed as tightly as it likes
_UNCOMPUTED = "=(formula)"
_ERRORS = frozenset(["#DIV/0!", "#N/A", "#NAME?", "#NULL!", "#NUM!", "#REF!", "#SPILL!", "#VALUE!"])


def workbook_table(file: Path, schema: Schema, sheet: int | str, decimal: str | None) -> Table:
    import pandas as pd

    title, others, rows = _read_sheet(file, sheet)
    source = f"sheet {title!r} of {file.name}"
    try:
        names = _take_header(rows, schema, source)
        sample = [row for _, row in zip(range(ROWS_SEARCHED), rows.values(), strict=False)]
        header = schema.header(names, sample, source)
    except ModelError as error:
        if not others:
            raise
        hint = f" Its other sheets are {listing(map(repr, others), len(others), 8, ', ')}: try "
        raise ModelError(error, hint, Option("sheet", others[0]), ".") from None

    cells = pd.DataFrame(list(rows.values()), index=list(rows), dtype=object)
    cells = cells.reindex(columns=range(len(names)))
    columns = {}
    for position, role in header.roles.items():
        convert = _as_number if header.holds_numbers(position) else _as_text
        column = [convert(cell) for cell in cells[position].tolist()]
        columns[role] = pd.Series(column, index=cells.index, dtype=object)
        _refuse_broken(columns[role], header, position)
    return Table(
        pd.DataFrame(columns),
        header,
        [position for position in header.unused if cells[position].notna().any()],
        locate=lambda row: f"row {row} of {source}",
        from_file=True,
        decimal=decimal,
        point_is_decimal=False,
    )


def _refuse_broken(column: Any, header: Header, position: int) -> None:
    """A number's own parser judges errors, since #N/A is a missing value that may be skipped."""
    broken = column.isin([_UNCOMPUTED, *(() if header.holds_numbers(position) else _ERRORS)])
    if not broken.any():
        return
    row = broken.idxmax()
    place = (
        f"The {header.names[position] or header.roles[position]} on row {row} of {header.source}"
    )
    if column[row] == _UNCOMPUTED:
        raise ModelError(
            f"{place} is a formula that was never computed. Open the workbook in a spreadsheet "
            f"program, and save it again."
        )
    raise ModelError(f"{place} is {column[row]}; mend its formula.")


def _take_header(rows: dict[int, list[Any]], schema: Schema, source: str) -> list[str]:
    """The names of the columns. They and any title above them are removed from `rows`."""
    if not rows:
        raise ModelError(f"The {source} is empty; it needs the columns {', '.join(schema.usual)}.")
    width = max(map(len, rows.values()))
    top = {n: [_as_text(cell) or "" for cell in rows[n]] for n in list(rows)[:ROWS_SEARCHED]}
    likeliest = max(top, key=lambda number: schema.likeness(top[number]))
    names = top[likeliest]
    if not schema.is_header(names, f"row {likeliest} of {source}"):
        return [""] * width
    for number in top:
        if number <= likeliest:
            del rows[number]
    return names + [""] * (width - len(names))


def _as_text(cell: Any) -> str | None:
    """A label as a CSV file would have it, so that the number 5 and the text 5 are one."""
    if cell is None or cell != cell:
        return None
    if isinstance(cell, datetime) and cell.time() == time():
        return str(cell.date())
    return str(cell)


def _as_number(cell: Any) -> Any:
    """Text is left to be parsed, and so are TRUE and dates, to be refused there."""
    return cell if type(cell) in (int, float) else _as_text(cell)


def _read_sheet(file: Path, sheet: int | str) -> tuple[str, list[str], dict[int, list[Any]]]:
    """The sheet's title, the titles of the others, and the rows that are not empty, by number."""
    import openpyxl

    try:
        with ZipFile(file) as archive:
            _check_size(archive, file.name)
            computed = not _awaits_computing(archive)
        with file.open("rb") as stream, warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="openpyxl")  # of styles, which it drops
            book = openpyxl.load_workbook(
                stream, read_only=True, data_only=computed, keep_links=False
            )
            titles = [worksheet.title for worksheet in book.worksheets]
            title = _chosen(titles, sheet, file.name)
            rows = _filled_rows(book[title], file.name)
    except (ModelError, PermissionError, MemoryError):
        raise
    except Exception as error:  # openpyxl has no error of its own, and raises a dozen kinds
        raise ModelError(
            f"{file.name} cannot be read as an .xlsx workbook ({error}). If it is an older or "
            f"other kind of spreadsheet, or has a password, save it as .xlsx without one."
        ) from None
    return title, [other for other in titles if other != title], rows


def _awaits_computing(archive: ZipFile) -> bool:
    """Programs that write formulas leave a blank or 0 as each value, and say so in this way."""
    parts = [name for name in archive.namelist() if name.endswith("workbook.xml")]
    return any(re.search(rb'fullCalcOnLoad="(1|true)"', archive.read(name)) for name in parts)


def _check_size(archive: ZipFile, name: str) -> None:
    """Judge by the sizes that the archive states, past which zipfile never unpacks."""
    members = archive.infolist()
    mend = "Copy the table to a new workbook, or save it as CSV."
    if sum(member.file_size for member in members) > MOST_UNPACKED_BYTES:
        raise ModelError(f"{name} unpacks to more than the limit of 256 MiB. {mend}")
    for member in members:
        if member.file_size > max(_SMALL_BYTES, MOST_PACKING * member.compress_size):
            raise ModelError(
                f"{member.filename} in {name} unpacks to more than the limit of "
                f"{MOST_PACKING} times its size. {mend}"
            )
        if member.filename.endswith("styles.xml") and member.file_size > MOST_STYLE_BYTES:
            raise ModelError(f"The styles of {name} are over the limit of 16 MiB. {mend}")


def _chosen(titles: list[str], sheet: Any, name: str) -> str:
    for spelling in (str, lambda title: str(title).strip().casefold()):
        for title in titles:
            if isinstance(sheet, str) and spelling(title) == spelling(sheet):
                return title
    if str(sheet).isdecimal() and int(sheet) < len(titles):
        return titles[int(sheet)]
    raise ModelError(
        f"{name} has no sheet {sheet!r}; its sheets are "
        f"{listing(map(repr, titles), len(titles), 12, ', ')}.{nearest(sheet, titles)} "
        f"Give a name, or a position from 0, in ",
        Option("sheet"),
        ".",
    )


def _value(cell: Any) -> Any:
    if cell.data_type == "f":
        return _UNCOMPUTED
    return None if isinstance(cell.value, str) and not cell.value.strip() else cell.value


def _filled_rows(worksheet: Any, name: str) -> dict[int, list[Any]]:
    """Rows are taken one at a time, and not through pandas.read_excel, which would first fill in
    all the cells up to a stray one in the far corner."""
    worksheet.reset_dimensions()  # some programs state them wrongly
    rows = {}
    width = 0
    cells_passed = 0
    for number, cells in enumerate(worksheet.iter_rows(), start=1):
        cells_passed += len(cells)
        row = list(map(_value, cells))
        while row and row[-1] is None:
            row.pop()
        if row:
            rows[number] = row
            width = max(width, len(row))
        if number > MOST_ROWS or max(cells_passed, len(rows) * width) > MOST_CELLS:
            raise ModelError(
                f"By row {number}, sheet {worksheet.title!r} of {name} is over the limit of "
                f"{MOST_CELLS:,} cells or {MOST_ROWS:,} rows. Delete any stray cell far from the "
                f"table, or save the sheet as CSV."
            )
    return rows
