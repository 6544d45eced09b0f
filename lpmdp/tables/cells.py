"""A table's cells as flags and numbers. Each distinct cell is read once."""

import math
import re
import unicodedata
from collections.abc import Iterable
from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np

from lpmdp._base.arrays import Bools, Floats, Ints, first
from lpmdp._base.errors import ModelError, Option
from lpmdp.model.labels import plain
from lpmdp.tables.table import Table

BLANK = -1  # the code of a blank cell, and the position of its label

_FLAGS = dict.fromkeys(["true", "t", "yes", "y"], True)
_FLAGS |= dict.fromkeys(["false", "f", "no", "n", ""], False)
MISSING = ("", "n/a", "N/A", "#N/A", "NA", "NaN", "nan", "null", "NULL", "None", "<NA>")

_ANY_CASE_MISSING = frozenset(map(str.casefold, MISSING))
_CURRENCY = re.compile(r"(?:US|[ACR])?\$|[€£¥₹₩₽₺₪₫฿₱₦₴]")
_MONEY = re.compile(
    rf"(?P<sign>[+-]?) ?(?:{_CURRENCY.pattern}) ?(?P<after>[^%]+)"
    rf"|(?P<before>[^%]+?) ?(?:{_CURRENCY.pattern})"
)
_BARE = re.compile(r"-?[0-9]{1,99}(?:\.[0-9]{1,99})?")  # most cells, which need no further look
_FRACTION = re.compile(r"([+-]?\d+) ?[/⁄] ?(\d+)")
_EITHER = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}%?")  # 1,200 is 1200 or 1.2
_NUMBERS = {
    point: re.compile(
        rf"[+-]?(\d*|[1-9]\d{{0,2}}([{group} '’]\d{{3}})+)([{point}]\d*)?([eE][+-]?\d+)?%?"
    )
    for point, group in (".,", ",.")
}
# Unicode's own normal form would go too far: it makes 102 of 10².
_PLAIN = {wide: wide - 0xFEE0 for wide in range(0xFF01, 0xFF5F)} | str.maketrans("−￥￡", "-¥£")
_LONGEST_NUMBER = 400  # characters


def distinct_cells(table: Table, role: str) -> tuple[Ints, list[Any]]:
    """Each row's index into the column's distinct values, or BLANK."""
    column = table.frame[role]
    if table.from_file and column.dtype == "category":
        return column.array.codes, column.array.categories.tolist()
    try:
        codes, distinct = column.factorize()
    except TypeError as error:
        raise ModelError(
            f"A cell of the {role} column is not hashable ({error}); use tuples in place of lists."
        ) from None
    if distinct.dtype.kind == "f" and (codes < 0).any() and (distinct % 1 == 0).all():
        return codes, list(map(int, distinct))  # one blank makes pandas hold integers as floats
    if distinct.dtype.kind in "iuf":
        return codes, distinct.tolist()
    return codes, list(map(plain, distinct.tolist()))


def as_flag(cell: Any) -> bool | None:
    """True or False for any usual way to write them, such as Yes, 0 or 1.0e+00, or else None."""
    text = unicodedata.normalize("NFKC", str(cell)).casefold().strip().rstrip(".")
    if text in _FLAGS:
        return _FLAGS[text]
    return {0.0: False, 1.0: True}.get(_parse(text.replace(",", "."), "."))


def flag_cells(table: Table, role: str) -> Bools:
    """A column of true and false. A blank cell is false, and so is a column that is not there."""
    if role not in table:
        return np.zeros(len(table), dtype=bool)
    codes, values = distinct_cells(table, role)
    flags = list(map(as_flag, values))
    if None in flags:
        bad = flags.index(None)
        name = table.header.name_of(role)
        raise ModelError(
            f"The {name or role} on {table.where(int(np.argmax(codes == bad)))} is "
            f"{values[bad]!r}; write true or false. If the column means something else, pass ",
            Option("columns", {name: None}),
            ".",
        )
    chosen: Bools = np.array([*flags, False])[codes]
    return chosen


def number_cells(
    table: Table, roles: Iterable[str], may_be_blank: Bools | bool = False, mend: Any = ()
) -> dict[str, Floats]:
    """The numeric columns that are there, with NaN where a cell may be blank and is.

    They share one decimal mark, which their cells reveal. `mend` ends the error for a blank.
    """
    present = [role for role in roles if role in table]
    written = {}
    for role in present:
        if table.frame[role].dtype.kind not in "iuf":
            codes, cells = distinct_cells(table, role)
            _refuse_two_currencies(table, role, codes, cells)
            written[role] = (codes, [_tidy(cell) for cell in cells])
    point = table.decimal or _decimal_mark(table, written)

    columns = {}
    for role in present:
        if role in written:
            codes, cells = written[role]
            parsed = np.fromiter((_parse(cell, point) for cell in cells), float)
            numbers = np.append(parsed, np.nan)[codes]
        else:
            numbers = table.frame[role].to_numpy(dtype=float, na_value=np.nan)
        if not np.isfinite(numbers).all():
            _refuse_unreadable(table, role, numbers, point)
            refuse_blank_number(table, role, np.isnan(numbers) & ~np.asarray(may_be_blank), *mend)
        columns[role] = numbers
    return columns


def refuse_blank_number(table: Table, role: str, wrong: Bools, *mend: object) -> None:
    row = first(wrong)
    if row is not None:
        place = f"The {table.title(role)} on {table.where(row)}"
        raise ModelError(f"{place} is blank or n/a. Fill it in", *mend, ".")


def _refuse_unreadable(table: Table, role: str, numbers: Floats, point: str) -> None:
    row = first(np.isinf(numbers))
    if row is not None:
        cell = table.frame[role].iloc[row : row + 1].tolist()[0]
        raise ModelError(
            f"The {table.title(role)} on {table.where(row)} is {cell!r:.80}, which is not a finite "
            f"number. Write a plain number, such as 0 or -12{point}5, with no unit or brackets."
        )


def _refuse_two_currencies(table: Table, role: str, codes: Ints, cells: list[Any]) -> None:
    texts = (cell for cell in cells if isinstance(cell, str) and not _BARE.fullmatch(cell))
    signs = list(dict.fromkeys(_CURRENCY.findall("\n".join(texts).translate(_PLAIN))))
    if len(signs) > 1:
        has_other = [signs[1] in _CURRENCY.findall(str(cell).translate(_PLAIN)) for cell in cells]
        row = int(np.argmax(codes == has_other.index(True)))
        raise ModelError(
            f"The {table.title(role)} on {table.where(row)} is in {signs[1]}, and others are in "
            f"{signs[0]}. Convert them to one currency."
        )


def _tidy(cell: Any) -> str | float:
    """A number as a float, and anything else as text without its currency or odd characters."""
    is_number = not isinstance(cell, str | bool) and isinstance(cell, Real | Decimal)
    if is_number:
        return float(cell) if abs(cell) < 1e308 else math.inf
    if isinstance(cell, str) and _BARE.fullmatch(cell):
        return cell
    text = " ".join(str(cell).translate(_PLAIN).split()).replace(" %", "%")
    if len(text) > _LONGEST_NUMBER:
        return math.inf
    if len(text) == 1 and "FRACTION" in unicodedata.name(text, ""):
        return unicodedata.normalize("NFKC", text)
    # Accountants put a negative amount in brackets.
    bracketed = text.startswith("(") and text.endswith(")")
    money = _MONEY.fullmatch(text[1:-1] if bracketed else text)
    if money is None:
        return text
    amount = money["before"] or money["sign"] + money["after"]
    if not re.search(r"\d", amount):
        return text
    return f"-{amount}" if bracketed else amount


def _parse(cell: str | float, point: str) -> float:
    """The number that a tidied cell holds: NaN if it is missing, and inf if it is unreadable."""
    if isinstance(cell, float):
        return cell
    if (point == "." or "." not in cell) and _BARE.fullmatch(cell):
        return float(cell)
    if cell.casefold() in _ANY_CASE_MISSING:
        return math.nan
    try:
        if _NUMBERS[point].fullmatch(cell):
            digits = re.sub(rf"[^\d{point}eE+-]", "", cell).replace(",", ".")
            return float(digits) / (100 if cell.endswith("%") else 1)
        fraction = _FRACTION.fullmatch(cell)
        return int(fraction[1]) / int(fraction[2]) if fraction else math.inf
    except (ValueError, ArithmeticError):
        return math.inf


def _decimal_mark(table: Table, written: dict[str, tuple[Ints, list[str | float]]]) -> str:
    """The mark of the first cell that can be read in one way only."""
    doubtful = None
    for role, (codes, cells) in written.items():
        for code, cell in enumerate(cells):
            if isinstance(cell, float):
                continue
            marks = [mark for mark in ".," if _NUMBERS[mark].fullmatch(cell)]
            if _EITHER.fullmatch(cell):
                doubtful = doubtful or (role, cell, int(np.argmax(codes == code)))
            elif len(marks) == 1:
                return marks[0]
    if doubtful is None:
        return "."

    role, cell, row = doubtful
    parsed = (table.frame[name] for name in table.frame if table.frame[name].dtype.kind == "f")
    shows_a_point = "." in cell or any((column % 1 > 0).any() for column in parsed)
    # Those who write $1,200 or £1,200 mean thousands.
    is_price = re.match(r"[-( ]*[$£]", str(table.frame[role].iloc[row])) is not None
    if table.point_is_decimal and (shows_a_point or is_price):
        return "."
    raise ModelError(
        f"The {table.title(role)} on {table.where(row)} is {cell!r}, whose mark could stand for "
        f"decimals or for thousands. Say which is the decimal mark, with ",
        Option("decimal", "."),
        " or ",
        Option("decimal", ","),
        ".",
    )
