"""A table's cells as the labels of states, actions and episodes. Each is read once."""

import re
import unicodedata
from collections.abc import Iterator
from itertools import chain, compress
from typing import Any, TypeAlias

import numpy as np

from lpmdp._base.arrays import Bools, Ints, first
from lpmdp._base.errors import ModelError
from lpmdp.model.labels import Labels, all_integers, named_tuple_class, natural_order
from lpmdp.tables.cells import BLANK, MISSING, distinct_cells
from lpmdp.tables.table import PART, Table, key_of

Coded: TypeAlias = tuple[Ints, list[Any]]  # each row's index into a list of labels, or BLANK

CHAIN_ACTION = "go"  # the one action of a table with no column of actions
ENDING = (". For a step that ends the episode, add a column `ends` and set it to true",)

_ERRORS = {"#DIV/0!", "#N/A", "#NAME?", "#NULL!", "#NUM!", "#REF!", "#SPILL!", "#VALUE!"}
_UNKNOWN = {"-", "–", "—", "--", "?"}
_WHOLE = re.compile(r"(?:0|-?[1-9][0-9]{0,17})(?:\.0+)?")
_ALL_WHOLE = re.compile(rf"(?:{_WHOLE.pattern}\0)*+")
_SAVETXT = re.compile(r"-?\d\.\d+[eE]\+(?:0\d|1[0-4])")  # 3.000000000000000000e+00
_NUMBER = re.compile(r"[-+]?(?:0|[1-9]\d*)(?:[.,]\d+)?(?:[eE][-+]\d+)?")
_NUMPY = re.compile(r"\bnp\.(?:(?:u?int|float|str_)\d*\(([^()]*)\)|(True|False)_)")
_TUPLE = re.compile(r"(?:\w+(?=\(\w+=))?\((.*,.*)\)")


def labels_of(table: Table, *roles: str, known: Labels | None = None) -> tuple[Labels, list[Ints]]:
    """The labels that these columns hold between them, and each row's position, or BLANK.

    If they are to be matched to a model's, which are `known`, slips of typing are left to that.
    """
    kind = roles[0].partition(PART)[0]
    if table.header.parts_of(kind) and kind == roles[0]:
        return _tuples(table, roles, known)
    columns = [distinct_cells(table, role) for role in roles]
    is_text = table.from_file and not any(isinstance(c[0], tuple) for _, c in columns if c)
    if is_text:
        columns = [(codes, _tidied(distinct)) for codes, distinct in columns]
    cells = list(chain.from_iterable(distinct for _, distinct in columns))
    numbers = None
    if is_text:
        # An action may well be called None, among orders of 1 and 2.
        absent = _absent(cells) - ({"None"} if kind == "action" else set())
        absent -= {mark for mark in absent if known and known.find(mark) is not None}
        if absent:
            columns = [_without(column, absent) for column in columns]
            cells = list(chain.from_iterable(distinct for _, distinct in columns))
        numbers = _whole_numbers(cells)
    elif all_integers(cells):
        numbers = np.array(cells, dtype=np.int64)

    dtypes = (table.frame[role].dtype for role in roles)
    ranked: list[Any] = next(
        (d.categories.tolist() for d in dtypes if getattr(d, "ordered", False)), []
    )
    if numbers is not None and not ranked:
        ascending, places = np.unique(numbers, return_inverse=True)
        labels = tuple(ascending.tolist())
    else:
        used = set(cells) if ranked else ()
        labels = tuple(dict.fromkeys([*filter(used.__contains__, ranked), *natural_order(cells)]))
        place_of = dict(zip(labels, range(len(labels)), strict=True))
        places = np.array([*map(place_of.__getitem__, cells)])

    positions: list[Ints] = []
    for codes, distinct in columns:
        own_places = np.append(places[: len(distinct)], BLANK).astype(np.int32)
        positions.append(own_places.take(codes))
        places = places[len(distinct) :]
    return Labels(kind, labels), positions


def actions_of(table: Table) -> tuple[Labels, Ints]:
    if "action" not in table:
        return Labels("action", (CHAIN_ACTION,)), np.zeros(len(table), dtype=np.int32)
    actions, (action,) = labels_of(table, "action")
    return actions, action


def refuse_blank(table: Table, role: str, wrong: Bools, *mend: object) -> None:
    """Refuse the first of the rows marked `wrong`, whose label is missing."""
    row = first(wrong)
    if row is None:
        return
    parts = table.header.parts_of(role)
    role = next((part for part in parts if labels_of(table, part)[1][0][row] == BLANK), role)
    cell = table.frame[role].iloc[row]
    shown = f"missing ({cell.strip()})" if isinstance(cell, str) and cell.strip() else "blank"
    raise ModelError(
        f"The {table.title(role)} is {shown} on {table.where(row)}. Fill it in, with no merged "
        f"cells, or remove the row if it holds units, a total or a note",
        *mend,
        ".",
    )


def _tidied(labels: list[str]) -> list[str]:
    """A file's labels without padding, or NumPy's names for numbers. One may now be there twice."""
    labels = list(map(str.strip, labels))
    joined = "\0".join(labels)  # one search is faster than many
    if joined.isascii() and "np." not in joined:
        return labels
    joined = unicodedata.normalize("NFC", joined).replace("\N{NO-BREAK SPACE}", " ")
    return _NUMPY.sub(r"\1\2", joined).split("\0")


def _absent(cells: list[str]) -> set[str]:
    """The cells that stand for no label. NA does among numbers, but among words it is one more."""
    marks = {*MISSING, *_UNKNOWN, *_ERRORS}.intersection(cells)
    others = [cell for cell in cells if cell not in marks] if marks else []
    return marks if others and all(map(_NUMBER.fullmatch, others)) else marks & {"", *_ERRORS}


def _without(column: Coded, absent: set[str]) -> Coded:
    codes, labels = column
    kept = np.array([*(label not in absent for label in labels), False])
    places = np.where(kept, np.cumsum(kept) - 1, BLANK).astype(np.int32)
    return places[codes], list(compress(labels, kept))


def _whole_numbers(texts: list[str]) -> Ints | None:
    """Labels as integers if all are plainly so. 007 is not, and keeps every label as text."""
    joined = "\0".join([*texts, ""])
    if _ALL_WHOLE.fullmatch(joined):
        without_decimals = re.sub(r"\.0+", "", joined)
        return np.fromstring(without_decimals.replace("\0", " "), dtype=np.int64, sep=" ")
    if not all(map(_is_whole, texts)):
        return None
    return np.array([int(float(text) if "." in text else text) for text in texts], dtype=np.int64)


def _is_whole(text: str) -> bool:
    return bool(_WHOLE.fullmatch(text) or (_SAVETXT.fullmatch(text) and float(text).is_integer()))


def _tuples(
    table: Table, roles: tuple[str, ...], known: Labels | None
) -> tuple[Labels, list[Ints]]:
    """Labels in several columns, as named tuples in the order of their parts."""
    kind = roles[0]
    fields = [part.partition(PART)[2] for part in table.header.parts_of(kind)]
    if known is not None and set(map(key_of, fields)) == set(ranks := [*map(key_of, known.parts)]):
        fields.sort(key=lambda field: ranks.index(key_of(field)))
    parts = []
    key = np.zeros(len(roles) * len(table), dtype=np.int64)
    is_whole = np.ones(len(key), dtype=bool)
    for field in fields:
        labels, columns = labels_of(table, *(f"{role}{PART}{field}" for role in roles))
        if known is None:
            refuse_lookalikes(table, labels, *columns)
        places = np.concatenate(columns)
        parts.append((labels, places))
        is_whole &= places != BLANK
        key = np.unique(key * (len(labels) + 1) + places + 1, return_inverse=True)[1]
    positions = np.full(len(key), BLANK, dtype=np.int32)
    _, examples, positions[is_whole] = np.unique(key[is_whole], True, True)
    values = [labels.take(places[is_whole][examples]).tolist() for labels, places in parts]
    make = named_tuple_class(kind.capitalize(), tuple(fields))
    return Labels(kind, tuple(map(make, *values))), np.split(positions, len(roles))


def _skeletons(texts: list[str]) -> list[str]:
    """What is left of labels when the usual slips of typing are taken away."""
    text = unicodedata.normalize("NFKC", "\0".join(["", *texts, ""])).casefold()
    text = " ".join(text.split()).replace(" \0", "\0").replace("\0 ", "\0")
    for mark in filter(text.__contains__, ",([])"):
        text = text.replace(f"{mark} ", mark).replace(f" {mark}", mark)
    bare = text.split("\0")[1:-1]
    if len(bare) != len(texts):  # a frame's label can hold the very character that joins them
        return _skeletons([text.replace("\0", "\1") for text in texts])
    if "." in text:
        bare = [label.rstrip(".") for label in bare]
        bare = [str(int(float(b))) if "." in b and _is_whole(b) else b for b in bare]
    return bare


def lookalikes(labels: Labels) -> Iterator[tuple[int, int]]:
    """The positions of any two labels, such as Run and run, that could be one label mistyped."""
    if set(map(type, labels.labels[:1])) != {str}:
        return
    skeletons = _skeletons(list(map(str, labels.labels)))
    if len(set(skeletons)) == len(skeletons):
        return
    seen: dict[str, int] = {}
    for position, bare in enumerate(skeletons):
        twin = seen.setdefault(bare, position)
        if twin != position:
            yield twin, position


def refuse_lookalikes(table: Table, labels: Labels, *columns: Ints) -> None:
    """A frame's states and actions are taken as they are, which lets a and A be two."""
    if table.from_file or labels.kind == "episode":
        for twins in lookalikes(labels):
            raise slip(table, labels, twins, *columns)


def slip(table: Table, labels: Labels, twins: tuple[int, int], *columns: Ints) -> ModelError:
    def place(position: int) -> str:
        row = int(np.equal(columns, position).any(axis=0).argmax())
        return f"{labels[position]!r} ({table.where(row)})"

    return ModelError(
        f"The {labels.kind}s {place(twins[0])} and {place(twins[1])} differ only in letter case, "
        f"spacing or punctuation. Spell them alike, or give them clearly different names."
    )


def matching(labels: Labels, cells: list[Any]) -> list[int | None]:
    """Each cell's position among the labels: by value, else by text, else loosely."""
    found = [labels.find(cell) for cell in cells]
    for spelt in (_as_texts, _loosely):
        if None not in found:
            break
        known: dict[str, int | None] = {}
        for position, text in enumerate(spelt(labels.labels)):
            known[text] = None if text in known else position
        guesses = map(known.get, spelt(cells))
        found = [b if a is None else a for a, b in zip(found, guesses, strict=True)]
    return found


def matched_rows(labels: Labels, codes: Ints, cells: list[Any]) -> Ints:
    """Each row's position among the labels. It is BLANK if its cell is, or matches none."""
    found = [BLANK if at is None else at for at in matching(labels, cells)]
    return np.array([*found, BLANK], dtype=np.int32).take(codes)


def _as_texts(labels: Any) -> list[str]:
    return list(map(str, labels))


def _loosely(labels: Any) -> list[str]:
    """Skeletons, in which a tuple is only its parts, and `write_table`'s apostrophe is gone."""

    def text_of(label: Any) -> str:
        if isinstance(label, tuple):
            return ",".join(map(str, label))
        written = _TUPLE.fullmatch(str(label))
        if written:
            return re.sub(r"\w+=|['\"]|,$", "", written[1])
        return re.sub(r"^'(?=\s*[=+@-])", "", str(label))

    return _skeletons(list(map(text_of, labels)))
