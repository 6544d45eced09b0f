"""Finding the table in the sheets of an Excel workbook. openpyxl does the parsing."""

import re
import warnings
from datetime import datetime, time
from itertools import islice
from pathlib import Path
from typing import Any, TypeAlias
from zipfile import ZipFile

from lpmdp._base.arrays import first
from lpmdp._base.errors import ModelError, Option, nearest
from lpmdp.model.labels import quoted
from lpmdp.tables.table import ROWS_SEARCHED, SPARE, Schema, Sheets, Table, key_of

MOST_ROWS = 2**20  # as in Excel
MOST_CELLS = 10**7
MOST_UNPACKED_BYTES = 2**28
MOST_STYLE_BYTES = 2**24  # openpyxl needs about a hundred times as much to hold them
MOST_PACKING = 100  # sheets unpack to 10 or 20 times their size
_SMALL_BYTES = 2**22  # a part of this size may be packed as tightly as it likes
_UNCOMPUTED = "=(formula)"

Rows: TypeAlias = dict[int, list[Any]]  # those that are not empty, by number


def workbook_table(file: Path, schema: Schema, sheet: Sheets, decimal: str | None) -> Table:
    import pandas as pd

    sheets, others = _read_sheets(file, sheet, schema)
    titles = quoted(sheets, 8)
    source = f"sheet{'s' * (len(sheets) > 1)} {titles} of {file.name}"
    try:
        names = {
            title: _take_header(rows, schema, f"sheet {title!r} of {file.name}")
            for title, rows in sheets.items()
        }
        if isinstance(sheet, list | tuple):
            cells = _stacked(schema, sheets, names)
        else:
            ((title, rows),) = sheets.items()
            cells = pd.DataFrame(list(rows.values()), dtype=object)
            cells = cells.reindex(columns=range(len(names[title]))).set_axis(names[title], axis=1)
        header = schema.header(list(cells), cells[:ROWS_SEARCHED].to_numpy(), source)
    except ModelError as error:
        if not others:
            raise
        hint = f" Its other sheets are {quoted(others, 8)}: try "
        raise ModelError(error, hint, Option("sheet", next(iter(others))), ".") from None
    if sheet is None:
        _refuse_like_sheets(file, schema, names, others)

    places = [(number, title) for title, rows in sheets.items() for number in rows]
    columns = {}
    for position, role in header.roles.items():
        convert = _as_number if header.holds_numbers(position) else _as_text
        columns[role] = pd.Series(map(convert, cells.iloc[:, position].tolist()), dtype=object)
    table = Table(
        pd.DataFrame(columns),
        header,
        [position for position in header.unused if cells.iloc[:, position].notna().any()],
        locate=lambda row: "row {} of sheet {!r} of {}".format(*places[row], file.name),
        from_file=True,
        decimal=decimal,
        point_is_decimal=False,
    )
    for role, column in columns.items():
        row = first((column == _UNCOMPUTED).to_numpy())
        if row is not None and not (role.startswith(SPARE) and schema.looks_at):
            raise ModelError(
                f"The {table.title(role)} on {table.where(row)} is a formula that was never "
                f"computed. Open the workbook in a spreadsheet program, and save it again."
            )
    return table


def _stacked(schema: Schema, sheets: dict[str, Rows], names: dict[str, list[str]]) -> Any:
    """The rows of several sheets as one frame, with each sheet's title in a column."""
    import pandas as pd

    spelling: dict[Any, str] = {}  # the first sheet's name for each column
    frames = []
    for title, rows in sheets.items():
        # Columns meet by role or else by name, and those with neither by position.
        keys: list[Any] = []
        for position, name in enumerate(names[title]):
            is_once = names[title].count(name) == 1 and name
            key = key_of(name) if schema.roles_named([name]) else name
            keys.append(key if is_once and key not in keys else position)
            spelling.setdefault(keys[-1], name)
        frame = pd.DataFrame(list(rows.values()), dtype=object).reindex(columns=range(len(keys)))
        frames.append(frame.set_axis(keys, axis=1))
    cells = pd.concat(frames, ignore_index=True).rename(columns=spelling)
    titles = [title for title, rows in sheets.items() for _ in rows]
    if "action" not in {*schema.roles_named(cells), *schema.given.values()}:
        cells["action"] = titles
    elif "episode" in schema.optional and "sheet" not in cells:
        cells["sheet"] = titles  # which may tell the episodes apart
    return cells


def _refuse_like_sheets(
    file: Path, schema: Schema, names: dict[str, list[str]], others: dict[str, Rows]
) -> None:
    """Sheets that are headed alike may be parts of one table, or versions of it."""
    ((title, own),) = names.items()
    roles = schema.roles_named(own)
    keys = set(map(key_of, own)) - {""}
    states = {key for key in keys if not schema.roles_named([key])}
    like = [title]
    for other, rows in others.items():
        try:
            theirs = _take_header(dict(rows), schema, other)
        except ModelError:  # notes, or nothing
            continue
        their_keys = set(map(key_of, theirs)) - {""}
        if schema.is_wide(roles):
            is_like = not states.isdisjoint(their_keys)
        else:
            differing = {key for key in keys ^ their_keys if not schema.roles_named([key])}
            is_like = len(differing) <= 1 and "probability" not in differing
        if is_like and schema.roles_named(theirs) == roles:
            like.append(other)
    if len(like) > 1:
        raise ModelError(
            f"The sheets {quoted(like, 12)} of {file.name} are headed alike. If they make one "
            f"table, as with a sheet for each action, pass ",
            Option("sheet", like),
            ". To read one alone, name it, as in ",
            Option("sheet", title),
            ".",
        )


def _take_header(rows: Rows, schema: Schema, source: str) -> list[str]:
    """The names of the columns. They and any title above them are removed from `rows`."""
    if not rows:
        raise ModelError(f"The {source} is empty; it needs the columns {', '.join(schema.usual)}.")
    top = {n: [_as_text(cell) or "" for cell in rows[n]] for n in islice(rows, ROWS_SEARCHED)}
    likeliest = max(top, key=lambda number: schema.likeness(top[number]))
    names = schema.names_if_data(top[likeliest], f"row {likeliest} of {source}")
    width = max(map(len, rows.values()))
    if names is None:
        names = [name.strip() for name in top[likeliest]]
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


def _read_sheets(
    file: Path, sheet: Sheets, schema: Schema
) -> tuple[dict[str, Rows], dict[str, Rows]]:
    """By title, the rows of the chosen sheets. If none was named, also the top of the others."""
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
            shown = [each.title for each in book.worksheets if each.sheet_state == "visible"]
            tops = {
                t: {} if sheet is not None else _filled_rows(book[t], file.name, ROWS_SEARCHED)
                for t in shown
            }
            tables = [title for title in shown if not _are_notes(tops[title], schema)]
            wanted = tables[0] if sheet is None and tables else sheet
            titles = _chosen(wanted, shown, [each.title for each in book.worksheets], file.name)
            sheets = {title: _filled_rows(book[title], file.name) for title in titles}
    except (ModelError, PermissionError, MemoryError):
        raise
    except Exception as error:  # openpyxl has no error of its own, and raises a dozen kinds
        raise ModelError(
            f"{file.name} cannot be read as an .xlsx workbook ({error}). If it is an older or "
            f"other kind of spreadsheet, or has a password, save it as .xlsx without one."
        ) from None
    return sheets, {title: top for title, top in tops.items() if title not in sheets}


def _are_notes(top: Rows, schema: Schema) -> bool:
    """Whether a sheet has only a few lines of prose, as a cover has."""
    for row in top.values():
        filled = [cell for cell in row if cell is not None]
        is_pair_of_numbers = len(filled) == 2 and not isinstance(filled[0], str)
        if len(filled) > 2 or is_pair_of_numbers or len(schema.roles_named(map(str, filled))) > 1:
            return False
    return True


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


def _chosen(sheet: Any, shown: list[str], titles: list[str], name: str) -> list[str]:
    """A position counts only the sheets that the user sees, while a name finds any."""
    if isinstance(sheet, list | tuple):
        chosen = [title for one in sheet for title in _chosen(one, shown, titles, name)]
        if not chosen or len(set(chosen)) < len(chosen):
            raise ModelError(Option("sheet", sheet), " must list some sheets, and each once.")
        return chosen
    for spelling in (str, lambda title: str(title).strip().casefold()):
        for title in titles:
            if isinstance(sheet, str) and spelling(title) == spelling(sheet):
                return [title]
    position = "0" if sheet is None else str(sheet)
    if position.isdecimal() and int(position) < len(shown):
        return [shown[int(position)]]
    raise ModelError(
        f"{name} has no sheet {sheet!r}; its sheets are {quoted(shown, 12)}."
        f"{nearest(sheet, titles)} Give a name, or a position from 0, in ",
        Option("sheet"),
        ".",
    )


def _value(cell: Any) -> Any:
    if cell.data_type == "f":
        return _UNCOMPUTED
    if not isinstance(cell.value, str):
        return cell.value
    from openpyxl.utils.escape import unescape

    text = unescape(cell.value).replace("\0", "")  # Excel writes a carriage return as _x000D_
    return text if text.strip() else None


def _filled_rows(worksheet: Any, name: str, most: int | None = None) -> Rows:
    """Rows are taken one at a time, and not through pandas.read_excel, which would first fill in
    all the cells up to a stray one in the far corner."""
    worksheet.reset_dimensions()  # some programs state them wrongly
    rows = {}
    width = 0
    cells_passed = 0
    for number, cells in enumerate(islice(worksheet.iter_rows(), most), start=1):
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
