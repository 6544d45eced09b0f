"""A table's cells as labels, flags and numbers. Each distinct cell is read once."""

import math
import re
import unicodedata
from collections.abc import Iterable, Iterator
from decimal import Decimal
from itertools import chain, islice
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np

from lpmdp._base.arrays import Bools, Floats, Ints, first
from lpmdp._base.errors import ModelError, Option
from lpmdp.model.labels import Labels, all_integers, natural_order, plain
from lpmdp.tables.table import Table

if TYPE_CHECKING:
    import pandas as pd


BLANK = -1  # the code of a blank cell, and the position of its label

_WHOLE = re.compile(r"(?:0|-?[1-9][0-9]{0,17})(?:\.0+)?")
_ALL_WHOLE = re.compile(rf"(?:{_WHOLE.pattern}\0)*+")
_FLAGS = dict.fromkeys(["true", "t", "yes", "y", "1"], True)
_FLAGS |= dict.fromkeys(["false", "f", "no", "n", "0", ""], False)
MISSING = ("", "n/a", "N/A", "#N/A", "NA", "NaN", "nan", "null", "NULL", "None")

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
_COUNT = re.compile(r"[-+\d]\d*[.,]?\d*([eE][-+]?\d+)?")
_CELLS_JUDGED = 500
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


def label_cells(
    table: Table, role: str, may_be_blank: Bools | bool = False
) -> tuple[Ints, list[Any]]:
    """As `distinct_cells`, with a file's text tidied, which can leave a label in the list twice."""
    codes, labels = distinct_cells(table, role)
    if table.from_file:
        labels = list(map(str.strip, labels))
        if not all(map(str.isascii, labels)):
            labels = [unicodedata.normalize("NFC", label) for label in labels]
        if "" in labels:
            kept = np.array([*map(bool, labels), False])
            codes = np.where(kept, np.cumsum(kept) - 1, BLANK).astype(np.int32)[codes]
            labels = list(filter(None, labels))

    row = first((codes < 0) & ~np.asarray(may_be_blank))
    if row is not None:
        hint = " For a step that ends the episode, add a column `ends` and set it to true."
        raise ModelError(
            f"The {role} is blank on {table.where(row)}. Fill it in, with no merged cells, or "
            f"remove the row if it holds units, a total or a note."
            + (hint if role == "next_state" else "")
        )
    return codes, labels


def shared_labels(
    table: Table, kind: str, *columns: tuple[Ints, list[Any]]
) -> tuple[Labels, list[Ints]]:
    """The labels that some columns of `label_cells` hold between them, and each row's position."""
    cells = list(chain.from_iterable(distinct for _, distinct in columns))
    numbers = whole_numbers(cells) if table.from_file else None
    if not table.from_file and all_integers(cells):
        numbers = np.array(cells, dtype=np.int64)
    if numbers is not None:
        ascending, places = np.unique(numbers, return_inverse=True)
        labels = tuple(ascending.tolist())
    else:
        labels = tuple(natural_order(cells))
        place_of = dict(zip(labels, range(len(labels)), strict=True))
        places = np.array([*map(place_of.__getitem__, cells)])

    positions: list[Ints] = []
    for codes, distinct in columns:
        own_places = np.append(places[: len(distinct)], BLANK).astype(np.int32)
        positions.append(own_places[codes])
        places = places[len(distinct) :]
    return Labels(kind, labels), positions


def whole_numbers(texts: list[str]) -> Ints | None:
    """Labels as integers if all are plainly so. 007 is not, and keeps every label as text."""
    joined = "\0".join([*texts, ""])  # one search is faster than many
    if not _ALL_WHOLE.fullmatch(joined):
        return None
    without_decimals = re.sub(r"\.0+", "", joined)
    return np.fromstring(without_decimals.replace("\0", " "), dtype=np.int64, sep=" ")


def skeleton(label: str) -> str:
    """What is left of a label when the usual slips of typing are taken away."""
    text = " ".join(unicodedata.normalize("NFKC", label).casefold().split()).rstrip(".")
    return text.partition(".")[0] if "." in text and _WHOLE.fullmatch(text) else text


def lookalikes(labels: Labels) -> Iterator[tuple[int, int]]:
    """The positions of any two labels, such as Run and run, that could be one label mistyped."""
    if len(labels) == 0 or not isinstance(labels[0], str):
        return
    seen: dict[str, int] = {}
    for position, bare in enumerate(map(skeleton, labels.labels)):
        twin = seen.setdefault(bare, position)
        if twin != position:
            yield twin, position


def slip_message(table: Table, labels: Labels, twins: tuple[int, int], *columns: Ints) -> str:
    def place(position: int) -> str:
        row = int(np.equal(columns, position).any(axis=0).argmax())
        return f"{labels[position]!r} ({table.where(row)})"

    return (
        f"The {labels.kind}s {place(twins[0])} and {place(twins[1])} differ only in letter case, "
        f"spacing or punctuation. Spell them alike, or give them clearly different names."
    )


def matching(labels: Labels, cells: list[Any]) -> list[int | None]:
    """Each cell's position among the labels: by value, else by text, else by skeleton."""
    found = [labels.find(cell) for cell in cells]
    for spelling in (str, lambda label: skeleton(str(label))):
        if None not in found:
            break
        known: dict[str, int | None] = {}
        for position, text in enumerate(map(spelling, labels.labels)):
            known[text] = None if text in known else position
        for number, cell in enumerate(cells):
            if found[number] is None:
                found[number] = known.get(spelling(cell))
    return found


def flag_cells(table: Table, role: str) -> Bools:
    """A column of true and false. A blank cell is false, and so is a column that is not there."""
    if role not in table:
        return np.zeros(len(table), dtype=bool)
    codes, values = distinct_cells(table, role)
    flags = [_FLAGS.get(skeleton(str(value))) for value in values]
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
            blank = first(np.isnan(numbers) & ~np.asarray(may_be_blank))
            if blank is not None:
                raise ModelError(
                    f"The {table.title(role)} on {table.where(blank)} is blank or n/a. Fill it in",
                    *mend,
                    ".",
                )
        columns[role] = numbers
    return columns


def are_counts(cells: Iterable[Any]) -> bool:
    """Whether most of the first few cells of a `step` column are numbers, and not dates."""
    texts = [str(cell).strip() for cell in islice(cells, _CELLS_JUDGED)]
    filled = [text for text in texts if text not in MISSING]
    return 2 * sum(bool(_COUNT.fullmatch(text)) for text in filled) >= len(filled)


def as_dates(cells: "pd.Series") -> "pd.Series":
    """NaT unless a date is written as 2024-01-31, since 01/02/2024 is in January or in February."""
    import pandas as pd

    if cells.dtype.kind != "M":
        cells = cells.astype(str).str.strip()
    return pd.to_datetime(cells, format="ISO8601", errors="coerce", utc=True).dt.tz_localize(None)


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
