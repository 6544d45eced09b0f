"""The one way in for every reader: a frame, a workbook or a text file becomes a `Table`."""

from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal
from zipfile import BadZipFile, ZipFile

import numpy as np

from lpmdp._base.errors import ModelError, Option, check_choice
from lpmdp.model.inputs import is_frame
from lpmdp.tables.delimited import text_table
from lpmdp.tables.table import FilePath, Schema, Sheets, Table
from lpmdp.tables.workbooks import workbook_table

if TYPE_CHECKING:
    import pandas as pd

_ROWS_SAMPLED = 20
_ZIP = b"PK\x03\x04"
_OLD_OFFICE = b"\xd0\xcf\x11\xe0"


def open_table(
    source: "FilePath | pd.DataFrame",
    schema: Schema,
    sheet: Sheets = None,
    encoding: str = "utf-8",
    decimal: str | None = None,
) -> Table:
    if decimal is not None:
        check_choice("decimal", decimal, (".", ","))
    if not isinstance(source, str | PathLike):
        return _frame_table(source, schema, decimal)

    file = existing_file(source)
    kind = file_kind(file)
    if kind == "workbook":
        return workbook_table(file, schema, sheet, decimal)
    if kind == "saved":
        raise ModelError(
            f"{file.name} is an archive, not a table. Unpack it or, if lpmdp saved it, use load."
        )
    if sheet not in (None, 0):
        raise ModelError(f"{file.name} is text, with no sheets; leave out ", Option("sheet"), ".")
    return text_table(file, schema, encoding, decimal)


def existing_file(path: FilePath) -> Path:
    if not isinstance(path, str | PathLike):
        raise ModelError(f"Expected the path of a file, not {type(path).__name__}.")
    file = Path(path).expanduser()
    file.stat()  # raises FileNotFoundError
    if not file.is_file():
        raise ModelError(f"{file} is a folder or a pipe; give the path of a saved file.")
    return file


def file_kind(path: FilePath) -> Literal["text", "workbook", "saved"]:
    """What a file holds. Its contents decide, and its suffix if they are damaged."""
    file = existing_file(path)
    suffix = file.suffix.lower()
    with file.open("rb") as stream:
        opening = stream.read(4)
    if opening == _OLD_OFFICE:
        return "workbook"
    if opening != _ZIP:
        return "saved" if suffix == ".lpmdp" else "text"
    try:
        with ZipFile(file) as archive:
            members = archive.namelist()
    except (BadZipFile, NotImplementedError, ValueError):
        members = []
    if "[Content_Types].xml" in members or "mimetype" in members:
        return "workbook"
    return "workbook" if not members and suffix in (".xlsx", ".xlsm") else "saved"


def _frame_table(frame: Any, schema: Schema, decimal: str | None) -> Table:
    if not is_frame(frame):
        raise ModelError(f"Expected a path or a pandas DataFrame, not {type(frame).__name__}.")
    row_names = frame.index
    is_log = "step" in schema.optional
    if is_log and row_names.dtype.kind == "M" and row_names.name is None:
        frame = frame.rename_axis("date")
    levels = [name for name in frame.index.names if name is not None and name not in frame.columns]
    with_roles = [
        name
        for name in levels
        if schema.roles_named([str(name)])
        or (is_log and _may_matter(frame.index.get_level_values(name)))
    ]
    if with_roles:
        frame = frame.reset_index(with_roles)
    elif row_names.nlevels == 1 and len(frame) == frame.shape[1] and row_names.isin(frame).all():
        frame = frame.rename_axis("from").reset_index()  # a matrix of states by states

    schema = schema.for_labels(list(frame.columns))
    sample = frame.head(_ROWS_SAMPLED).to_numpy(dtype=object)
    header = schema.header(list(frame.columns), sample, "The frame")
    filled = frame.notna().to_numpy()
    unused = [position for position in header.unused if filled[:, position].any()]
    chosen = frame.iloc[:, list(header.roles)].set_axis(list(header.roles.values()), axis=1)
    chosen = chosen.set_axis(range(len(chosen)))
    if not filled.all():
        chosen = chosen[np.any(filled, axis=1)]
    return Table(
        chosen,
        header,
        unused,
        locate=lambda row: f"row {row_names[row]}",
        from_file=False,
        decimal=decimal,
        point_is_decimal=True,
    )


def _may_matter(level: "pd.Index") -> bool:
    """Whether a level of a log's index does more than name the rows: dates, or several units."""
    return bool(level.dtype.kind == "M" or not level.is_unique)
