"""Finding the table in a file as people save it, and saying where a row came from."""

import csv
import io
import re
import unicodedata
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass
from itertools import islice
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from lpmdp._errors import ModelError, check_choice, listing, nearest

if TYPE_CHECKING:
    import pandas as pd

FilePath: TypeAlias = str | PathLike[str]

MOST_BYTES = 2**31
_LINES_ABOVE_HEADER = 50
_SEPARATORS = ",;\t|"
_NUMERIC = ("probability", "cost", "reward", "start_probability")
_SPELLINGS = {
    "idstatefrom": "state",
    "idaction": "action",
    "idstateto": "next_state",
    "costs": "cost",
    "rewards": "reward",
}


@dataclass(frozen=True)
class Table:
    """The columns that have a role, without empty rows. The index still counts those."""

    frame: "pd.DataFrame"
    unused: tuple[str, ...]
    locate: Callable[[Any], str]
    separator: str | None = None  # None for a frame, whose labels are taken as they are
    decimal: str | None = None

    def where(self, row: int) -> str:
        return self.locate(self.frame.index[row])


@dataclass(frozen=True)
class Schema:
    """The roles that columns can have, and the user's own names for them."""

    required: tuple[str, ...]
    optional: tuple[str, ...]
    columns: Mapping[str, str] | None

    def _given(self) -> dict[str, str]:
        roles, given = self.required + self.optional, dict(self.columns or {})
        if set(given) <= set(roles) and not set(given.values()) <= set(roles):
            given = {name: role for role, name in given.items()}  # written the other way round
        for role in given.values():
            check_choice("A role in columns", role, roles)
        return given

    def _spellings(self) -> dict[str, str]:
        roles, given = self.required + self.optional, self._given()
        spellings = {_key(role): role for role in roles}
        spellings |= {name: role for name, role in _SPELLINGS.items() if role in roles}
        taken = set(given.values())
        if taken & {"cost", "reward"}:
            taken |= {"cost", "reward"}
        kept = {name: role for name, role in spellings.items() if role not in taken}
        return kept | {_key(name): role for name, role in given.items()}

    def matches(self, header: Iterable[object]) -> int:
        spellings = self._spellings()
        return len({spellings.get(_key(name)) for name in header} & set(self.required))

    def roles(self, header: Collection[object], source: str) -> dict[int, str]:
        """The role of each column that has one, by position."""
        spellings, names = self._spellings(), [str(name).strip() for name in header]
        roles = {
            i: spellings[_key(name)] for i, name in enumerate(names) if _key(name) in spellings
        }
        for role in dict.fromkeys(roles.values()):
            if len(twins := [names[i] for i in roles if roles[i] == role]) > 1:
                raise ModelError(f"{source} has two {role} columns, {twins}; rename or remove one.")
        for role in (*self.required, *self._given().values()):
            if role not in roles.values():
                found = listing(map(repr, names), len(names), 12, ", ")
                spare = (name for i, name in enumerate(names) if i not in roles)
                raise ModelError(
                    f"{source} has no {role!r} column; its columns are {found}."
                    f"{nearest(role, spare)} Rename one, or map it with "
                    f"columns={{'its name': {role!r}}}."
                )
        if {"cost", "reward"} <= set(roles.values()):
            raise ModelError(f"{source} has both a cost and a reward column; keep one.")
        return roles


def _key(name: object) -> str:
    """A header without its case, spacing, punctuation or unit: "Next State", "cost ($)"."""
    text = unicodedata.normalize("NFKC", str(name)).casefold()
    return re.sub(r"[\W_]+", "", re.sub(r"(?<=\S)\s*[(\[].*[)\]]\s*$", "", text)) or text


def _unused(header: Iterable[object], roles: Mapping[int, str]) -> tuple[str, ...]:
    return tuple(str(name) for i, name in enumerate(header) if i not in roles and str(name).strip())


def frame_table(frame: "pd.DataFrame", schema: Schema) -> Table:
    if not hasattr(frame, "iloc"):
        raise ModelError(f"Expected a pandas DataFrame, not {type(frame).__name__}.")
    roles = schema.roles(frame.columns, "The frame")
    chosen = frame.iloc[:, list(roles)].set_axis(list(roles.values()), axis=1)
    chosen = chosen[frame.notna().any(axis=1).to_numpy()]
    return Table(chosen, _unused(frame.columns, roles), lambda index: f"row {index}")


def file_table(path: FilePath, schema: Schema, encoding: str, decimal: str | None) -> Table:
    import pandas as pd

    if decimal is not None:
        check_choice("decimal", decimal, (".", ","))
    name, text = _read_text(path, encoding)
    skipped, offset, separator, header = _find_header(text, schema, name)
    roles, width = schema.roles(header, name), len(header)
    body = text[offset:].encode()
    del text

    def locate(index: int) -> str:
        # Quoted cells can span lines, so count them again. Only messages pay for it.
        reader = csv.reader(io.StringIO(body.decode()), delimiter=separator, skipinitialspace=True)
        for _ in islice(reader, index):
            pass
        return f"line {skipped + 1 + reader.line_num + 1} of {name}"

    # With a comma between cells, 1.200 can only have a decimal point, so pandas may read it.
    plain = separator == "," and decimal != ","
    # The other cells stay text. As categories, pandas would turn 007 into 7.
    kinds = {i: object for i in range(width + 1) if not (plain and roles.get(i) in _NUMERIC)}
    try:
        # The first line gives every row one spare cell, to catch those with too many.
        frame = pd.read_csv(
            io.BytesIO(separator.encode() * width + b"\n" + body),
            sep=separator,
            header=0,
            names=range(width + 1),
            dtype=kinds,
            keep_default_na=False,
            na_values=[""],
            skip_blank_lines=False,
            skipinitialspace=True,
            low_memory=False,
        )
    except pd.errors.ParserError as error:
        place = re.sub(
            r"\b(line|row) (\d+)",
            lambda m: f"line {int(m[2]) + skipped + (m[1] == 'row')}",
            str(error),
        )
        raise ModelError(
            f"{name} is not a regular table ({place.split('error: ')[-1].strip()}). Close any open "
            f"quote, and quote cells that hold a {separator!r}."
        ) from None
    if len(spill := np.flatnonzero(frame[width].notna())) or not isinstance(
        frame.index, pd.RangeIndex
    ):
        place = locate(int(spill[0]) if len(spill) else 0)
        raise ModelError(
            f"There are more cells than column names on {place}. "
            f"If a number has a decimal comma or a label holds a {separator!r}, put it in quotes."
        )
    empty = frame[next(iter(roles))].isna().to_numpy()
    if empty.any():
        frame = frame[~(empty & frame.isna().all(axis=1).to_numpy())]
    chosen = frame[list(roles)].set_axis(list(roles.values()), axis=1)
    return Table(chosen, _unused(header, roles), locate, separator, decimal)


def _read_text(path: FilePath, encoding: str) -> tuple[str, str]:
    if not isinstance(path, str | PathLike):
        raise ModelError(f"Expected the path of a file, not {type(path).__name__}.")
    file = Path(path).expanduser()
    if file.stat().st_size > MOST_BYTES:
        raise ModelError(
            f"{file.name} is over the limit of 2 GiB; load it as arrays, with from_pairs."
        )
    try:
        text = file.read_text(encoding=encoding)
    except (UnicodeError, LookupError) as error:
        raise ModelError(
            f"{file.name} cannot be read as {encoding.upper()} text ({error}). Save it as CSV in "
            f"UTF-8, or give its encoding=, such as 'cp1252' or 'utf-16'."
        ) from None
    if (nul := text.find("\0")) >= 0:
        line = text.count("\n", 0, nul) + 1
        raise ModelError(
            f"There is a NUL character on line {line} of {file.name}. Remove it or, if the file is "
            f"UTF-16, give encoding='utf-16'."
        )
    return file.name, text.removeprefix("\ufeff")


def _find_header(text: str, schema: Schema, name: str) -> tuple[int, int, str, list[str]]:
    """The lines above the header, where the data starts, the separator, and the column names."""
    best, found, offset = (0, 0), None, 0
    for number, line in enumerate(islice(io.StringIO(text[:100_000]), _LINES_ABOVE_HEADER)):
        offset += len(line)
        for separator in _SEPARATORS if line.strip() else ():
            cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
            score = schema.matches(cells), min(sum(map(bool, cells)), len(schema.required))
            if score > best:
                best, found = score, (number, offset, separator, cells)
        if best[0] == len(schema.required):
            break
    if found is None:
        raise ModelError(f"{name} is empty; it needs the columns {', '.join(schema.required)}.")
    return found
