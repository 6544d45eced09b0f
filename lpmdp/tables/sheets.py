"""A table whose columns have roles, and which can say where a row came from."""

from collections.abc import Callable
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TypeAlias
from zipfile import BadZipFile, ZipFile

from lpmdp._base.errors import ModelError, Option, listing, warn
from lpmdp.tables.headers import SPARE, Header

if TYPE_CHECKING:
    import pandas as pd

FilePath: TypeAlias = str | PathLike[str]

_MOST_NAMED = 12
_ZIP = b"PK\x03\x04"
_OLD_OFFICE = b"\xd0\xcf\x11\xe0"


@dataclass(frozen=True)
class Table:
    """A column for each role, without the empty rows. The index still counts those."""

    frame: "pd.DataFrame"
    header: Header
    unused: list[int]  # the positions of the columns that have cells but no role
    locate: Callable[[Any], str]
    from_file: bool  # a file's labels are text to tidy, while a frame's are taken as they are
    decimal: str | None  # the decimal mark, if it is known
    point_is_decimal: bool  # whether 1.200 is a little over one, when nothing else shows it

    def __len__(self) -> int:
        return len(self.frame)

    def __contains__(self, role: str) -> bool:
        return role in self.frame

    def where(self, row: int) -> str:
        return self.locate(self.frame.index[row])

    def title(self, role: str) -> str:
        """What a message calls a cell of this role."""
        return f"cell under {self.header.name_of(role)!r}" if role.startswith(SPARE) else role

    def require(self, *roles: str) -> None:
        for role in roles:
            if role not in self:
                raise self.header.lacks(role)

    def unused_names(self) -> list[str | int]:
        """The name of each unused column or, if it has none, its position."""
        names = self.header.names
        # A first column with no name is the row numbers that pandas and R write.
        counter = names[0] in ("", "Unnamed: 0")
        return [names[p] or p for p in self.unused if p > 0 or not counter]

    def warn_of_unused(self, *uses: object) -> None:
        names = self.unused_names()
        if names:
            titles = (repr(n) if isinstance(n, str) else f"at position {n}" for n in names)
            shown = listing(titles, len(names), _MOST_NAMED, ", ")
            warn(
                f"Nothing was made of the column{'s' * (len(names) > 1)} {shown} "
                f"of {self.header.source}. ",
                *uses,
                " To go without this warning, pass ",
                Option("columns", dict.fromkeys(names[:_MOST_NAMED])),
                ".",
            )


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
