"""Finding the table in a text file as people save it. pandas does the parsing."""

import csv
import io
import re
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from lpmdp._base.arrays import Bools, Ints
from lpmdp._base.errors import ModelError, Option
from lpmdp._base.threads import thread_count
from lpmdp.tables.cells import MISSING
from lpmdp.tables.table import ROWS_SEARCHED, Header, Schema, Table

if TYPE_CHECKING:
    import pandas as pd

MOST_BYTES = 2**31
MOST_COLUMNS = 2**14  # as in a spreadsheet
MOST_ABSENT_CELLS = 5 * 10**7  # in rows shorter than the header, which pandas fills up
_BLOCK = 2**18  # characters. The header and a sample of the rows are taken from the first block.
_ROWS_SAMPLED = 500
_ROWS_FOR_THREADS = 10_000
_BYTES_AT_ONCE = 7 * 10**8  # of parsed cells. More are read in parts, and so on one core.
_WIDEST_LABEL = 64  # bytes, for a column that is read at a fixed width
_BYTES_OF_AN_OBJECT = 80  # a short str, and the pointer to it
_STAMPS = str  # the kind of a column of ISO times to the minute, which codes would not shorten
_STAMP = re.compile(r"\d{4}-\d\d-\d\d[ T]\d\d:\S+")
_SEPARATORS = ",;\t|"
_DECIMALS = re.compile(r"-?\d+([.,])(?:\d{1,2}|\d{4,}|\d+[eE].+)")  # 1,200 could be either
# Text differs in few bits, and so crowds pandas' hash table. An odd factor spreads them out.
_SPREAD = np.uint64(0x9E3779B97F4A7C15)
_UNSPREAD = np.uint64(pow(int(_SPREAD), -1, 2**64))


@dataclass(frozen=True)
class _Text:
    """What one pass over a file shows."""

    file: Path
    encoding: str
    opening: list[str]  # the first lines
    n_lines: int
    has_spaces: bool  # below the first line. pandas is faster when it need not look for any.
    has_bare_returns: bool


@dataclass(frozen=True)
class _Body:
    """The rows below the header."""

    text: _Text
    lines_above: int
    separator: str

    @property
    def by_path(self) -> bool:
        """Given a path, pandas uses every core. But it then miscounts a title with a stray quote,
        and loses a cell after a bare carriage return."""
        return self.lines_above <= 1 and not self.text.has_bare_returns

    def locate(self, index: int) -> str:
        # Quoted cells can span lines, so count them again. Only messages pay for it.
        with self.text.file.open(encoding=self.text.encoding) as stream:
            reader = _rows(islice(stream, self.lines_above, None), self.separator)
            try:
                for _ in islice(reader, index):
                    pass
            except csv.Error:  # a cell is too long for the csv module
                return f"row {index + 1} of the data in {self.text.file.name}"
        return f"line {self.lines_above + reader.line_num + 1} of {self.text.file.name}"

    def parts(self, kinds: list[Any], decimal: str) -> Iterator["pd.DataFrame"]:
        """The rows, a part at a time. Each column has a kind: float, object, stamps or a width."""
        import pandas as pd

        text = self.text
        row_bytes = sum(
            _BYTES_OF_AN_OBJECT if kind in (object, _STAMPS) else np.dtype(kind).itemsize
            for kind in kinds
        )
        # Before 3.1, pandas drops the last digits of a long decimal unless it is asked not to.
        is_exact = tuple(map(int, pd.__version__.split(".")[:2])) >= (3, 1)
        in_parts = row_bytes * text.n_lines > _BYTES_AT_ONCE
        with ExitStack() as stack:
            stream = stack.enter_context(text.file.open(encoding=text.encoding))
            for _ in range(self.lines_above):
                stream.readline()
            parsed = pd.read_csv(
                text.file if self.by_path else stream,
                skiprows=self.lines_above if self.by_path else 0,
                sep=self.separator,
                encoding=text.encoding,
                compression=None,
                header=None,
                names=range(len(kinds)),
                dtype=dict(enumerate(kinds)),
                decimal=decimal,
                float_precision=None if is_exact else "round_trip",
                keep_default_na=False,
                na_values={c: MISSING if kind is float else [""] for c, kind in enumerate(kinds)},
                skip_blank_lines=False,
                skipinitialspace=text.has_spaces,
                chunksize=_BYTES_AT_ONCE // 8 // row_bytes if in_parts else None,
            )
            yield from stack.enter_context(parsed) if in_parts else [parsed]

    def irregular(self, error: Exception) -> ModelError:
        """pandas' complaint, with its count of rows turned into ours."""
        complaint = str(error).split("error: ")[-1].strip()
        found = re.search(r"\b(line|row) (\d+)", complaint)
        if found:
            index = int(found[2]) - (found[1] == "line") - self.by_path * self.lines_above
            complaint = complaint.replace(found[0], self.locate(max(index, 0)))
        return ModelError(
            f"{self.text.file.name} is not a regular table ({complaint}). Close any open quote, "
            f"and quote cells that hold a {self.separator!r}."
        )


def text_table(file: Path, schema: Schema, encoding: str, decimal: str | None) -> Table:
    text = _scan(file, encoding)
    body, names = _find_header(text, schema)
    _check_size(text, len(names))
    sample = _first_rows(text.opening[body.lines_above :], body.separator, _ROWS_SAMPLED)
    header = schema.header(names, sample, file.name)

    cells = {p: [row[p] for row in sample if p < len(row)] for p in header.roles}
    numeric = [position for position in header.roles if header.holds_numbers(position)]
    if decimal is None and body.separator != ",":
        fractions = (_DECIMALS.fullmatch(cell) for position in numeric for cell in cells[position])
        decimal = next((fraction[1] for fraction in fractions if fraction), None)
    # With a comma between cells, 1.200 can only have a decimal point.
    point = decimal or ("." if body.separator == "," else None)
    if point is None or point == body.separator:
        numeric = []  # left to our own parser, which refuses what is ambiguous
        point = "."

    # Of a column with no role, and a spare one that catches long rows, only blankness matters.
    kinds: list[Any] = ["S1"] * (len(names) + 1)
    # The first rows may hold only the first few states, while next states show a fairer sample.
    reached = next((cells[p] for p, role in header.roles.items() if role == "next_state"), [])
    for position, role in header.roles.items():
        seen = cells[position] + (reached if role == "state" else [])
        is_plain = position in numeric and _are_plain_numbers(seen, point)
        kinds[position] = float if is_plain else _text_kind(seen)
        if role == "step" and seen and all(map(_STAMP.fullmatch, seen)):
            kinds[position] = _STAMPS

    frame, filled = _read(body, header, kinds, point)
    return Table(
        frame,
        header,
        [position for position in header.unused if filled[position]],
        locate=body.locate,
        from_file=True,
        decimal=decimal,
        point_is_decimal=body.separator in ", ",
    )


def _read(body: _Body, header: Header, kinds: list[Any], point: str) -> tuple["pd.DataFrame", Any]:
    """The columns with roles, and whether each of the file's columns has anything in it.

    `kinds` are a guess from the first rows. Columns that later rows belie are read again as text.
    """
    import pandas as pd

    pieces = []
    in_use = []
    filled = np.zeros(len(kinds), dtype=bool)
    misfits = []
    try:
        for part in body.parts(kinds, point):
            misfits = [p for p in header.roles if _is_cut_short(part[p], kinds[p])]
            if misfits:
                break
            present = np.array([_present(part[p], kind) for p, kind in enumerate(kinds)])
            _refuse_long_rows(body, part, present[-1])
            if body.separator == " ":
                _refuse_short_rows(body, part, present.any(axis=0) & ~present[-2])
            filled |= present.any(axis=1)
            pieces.append(_with_roles(part, header, kinds))
            in_use.append(present.any(axis=0))
    except pd.errors.ParserError as error:
        raise body.irregular(error) from None
    except ValueError as error:  # pandas does not say which column belies its kind
        misfits = [position for position, kind in enumerate(kinds) if kind in (float, _STAMPS)]
        if isinstance(error, ModelError) or not misfits:
            raise
    if misfits:
        as_text = [object if p in misfits else kind for p, kind in enumerate(kinds)]
        return _read(body, header, as_text, point)
    # Popping frees each column's pieces as soon as they are joined.
    columns = {
        role: _joined([piece.pop(role) for piece in pieces]) for role in header.roles.values()
    }
    frame = pd.DataFrame(columns, copy=False)
    rows_in_use = np.concatenate(in_use)
    return frame if rows_in_use.all() else frame[rows_in_use], filled


def _refuse_long_rows(body: _Body, part: "pd.DataFrame", spills: Bools) -> None:
    import pandas as pd

    # If the very first row is too long, pandas takes its first cells for an index.
    rows = part.index[spills] if isinstance(part.index, pd.RangeIndex) else [0]
    if len(rows):
        raise ModelError(
            f"There are more cells than column names on {body.locate(rows[0])}. If a number has a "
            f"decimal comma or a label holds a {body.separator!r}, put it in quotes."
        )


def _refuse_short_rows(body: _Body, part: "pd.DataFrame", short: Bools) -> None:
    if short.any():
        raise ModelError(
            f"There are fewer cells than column names on {body.locate(part.index[short][0])}, and "
            f"spaces cannot show which is blank. Separate the cells with commas."
        )


def _with_roles(part: "pd.DataFrame", header: Header, kinds: list[Any]) -> dict[str, Any]:
    cells = [part[position] for position in header.roles]
    with ThreadPoolExecutor(thread_count()) as pool:
        each = pool.map if len(part) > _ROWS_FOR_THREADS else map
        compacted = each(_compact, cells, [kinds[position] for position in header.roles])
        return dict(zip(header.roles.values(), compacted, strict=True))


def _joined(pieces: list[Any]) -> Any:
    if isinstance(pieces[0], _Coded):
        return _categories(pieces)
    return pieces[0] if len(pieces) == 1 else np.concatenate(pieces)


def _are_plain_numbers(sample: list[str], point: str) -> bool:
    plain = re.compile(rf"[-+]?\d*[{point}]?\d*([eE][-+]?\d+)? *")
    return all(cell in MISSING or plain.fullmatch(cell) for cell in sample)


def _text_kind(sample: list[str]) -> Any:
    """Labels stay text, or 007 would become 7. At a fixed width, pandas makes no Python object
    for each cell, and is several times as fast. The width leaves some room to spare."""
    longest = max((len(cell.encode()) for cell in sample), default=0)
    width = (longest + 10) // 8 * 8
    return f"S{width}" if width <= _WIDEST_LABEL else object


def _is_cut_short(column: "pd.Series", kind: Any) -> bool:
    return isinstance(kind, str) and bool(_bytes_of(np.asarray(column, kind))[:, -1].any())


def _present(column: "pd.Series", kind: Any) -> Any:
    if isinstance(kind, str):
        return _bytes_of(np.asarray(column, kind))[:, 0] != 0
    return column.notna().to_numpy()


def _compact(column: "pd.Series", kind: Any) -> Any:
    """Numbers as they are, and text as codes, so that each distinct cell is held once."""
    import pandas as pd

    if kind is float:
        return column.to_numpy()
    if kind is _STAMPS:
        stamps = pd.to_datetime(column, format="ISO8601", utc=True, cache=False)
        return stamps.dt.tz_convert(None).to_numpy()
    return _coded(np.asarray(column, kind))


def _scan(file: Path, encoding: str) -> _Text:
    """Check that a file is text, and note what pandas must be told of it."""
    if file.stat().st_size > MOST_BYTES:
        raise ModelError(
            f"{file.name} is over the limit of 2 GiB; load it as arrays, with from_pairs."
        )
    n_lines = 1
    try:
        with file.open(encoding=encoding) as stream:
            opening = stream.read(_BLOCK).removeprefix("\ufeff")
            block = opening
            has_spaces = " " in opening.partition("\n")[2] or opening.startswith(" ")
            while block and "\0" not in block:
                # NumPy counts them five times as fast as str.count.
                characters = np.frombuffer(block.encode(), np.uint8)
                n_lines += int(np.count_nonzero(characters == ord("\n")))
                block = stream.read(_BLOCK)
                has_spaces = has_spaces or " " in block
            line_ends = stream.newlines
    except (UnicodeError, LookupError) as error:
        raise ModelError(
            f"{file.name} cannot be read as {encoding.upper()} text "
            f"({getattr(error, 'reason', error)}). Save it as CSV in UTF-8, or name its encoding, "
            f"as in ",
            Option("encoding", "cp1252"),
            " or ",
            Option("encoding", "utf-16"),
            ".",
        ) from None
    if block:
        line = n_lines + block.partition("\0")[0].count("\n")
        raise ModelError(
            f"There is a NUL character on line {line} of {file.name}. Remove it or, if the file "
            f"is UTF-16, give ",
            Option("encoding", "utf-16"),
            ".",
        )
    has_bare_returns = line_ends == "\r" or (isinstance(line_ends, tuple) and "\r" in line_ends)
    lines = list(islice(io.StringIO(opening), ROWS_SEARCHED + _ROWS_SAMPLED))
    return _Text(file, encoding, lines, n_lines, has_spaces, has_bare_returns)


def _check_size(text: _Text, n_columns: int) -> None:
    name = text.file.name
    if n_columns > MOST_COLUMNS:
        raise ModelError(
            f"{name} is over the limit of {MOST_COLUMNS:,} columns; give each transition a row."
        )
    # A cell that is there takes a byte at least.
    if text.n_lines * (n_columns + 1) > text.file.stat().st_size + MOST_ABSENT_CELLS:
        raise ModelError(
            f"{name} has {n_columns:,} columns and {text.n_lines:,} lines, which is over the limit "
            f"of {MOST_ABSENT_CELLS:,} absent cells; remove its empty lines."
        )


def _rows(lines: Iterable[str], separator: str) -> Any:
    return csv.reader(lines, delimiter=separator, skipinitialspace=True)


def _first_rows(lines: list[str], separator: str, count: int) -> list[list[str]]:
    try:
        return list(islice(_rows(lines, separator), count))
    except csv.Error:  # a cell is too long for the csv module, as after a quote that stays open
        return [line.split(separator) for line in lines[:count]]


def _find_header(text: _Text, schema: Schema) -> tuple[_Body, list[str]]:
    """Where the rows begin and what separates their cells, and the names of the columns."""
    name = text.file.name
    filled = [line for line in text.opening if line.strip()]
    # Spaces are common in titles and labels, so they separate cells only where little else could.
    is_spaced = 2 * sum(set(_SEPARATORS).isdisjoint(line) for line in filled) > len(filled)
    best = (0, 0, False)
    found = None
    for number, line in enumerate(text.opening[:ROWS_SEARCHED]):
        for separator in _SEPARATORS + " " * is_spaced if line.strip(_SEPARATORS + " \n") else ():
            cells = _first_rows(text.opening[number:], separator, 1)[0]  # a quoted name can wrap
            if separator == " ":  # NumPy marks its header with a #
                cells = [cell for cell in cells if cell not in ("", "#")]
            if separator == "," and ";" in line and not schema.roles_named(cells):
                continue  # these are decimal commas
            likeness = (*schema.likeness(cells), separator != " ")
            if likeness > best:
                best = likeness
                found = (number, separator, cells)
        if best[0] >= len(schema.usual) and not is_spaced:
            break
    if found is None:
        raise ModelError(f"{name} is empty; it needs the columns {', '.join(schema.usual)}.")

    number, separator, cells = found
    stand_ins = schema.names_if_data(cells, f"line {number + 1} of {name}")
    if stand_ins is not None:
        return _Body(text, 0, separator), stand_ins
    wrapped = [cell.partition("\n")[2] for cell in cells]
    if any(rest.count(separator) >= 2 for rest in wrapped):
        raise ModelError(
            f"A quote in the header on line {number + 1} of {name} takes in the next row; close it."
        )
    header_lines = 1 + sum(cell.count("\n") for cell in cells)
    return _Body(text, number + header_lines, separator), cells


@dataclass(frozen=True)
class _Coded:
    """Each cell's position among the distinct ones, or -1 if it is missing."""

    codes: Ints
    distinct: Any  # bytes at a fixed width, or str objects


def _coded(cells: Any) -> _Coded:
    import pandas as pd

    factorize = pd.factorize if cells.dtype == object else _factorize_fixed_width
    codes, distinct = factorize(cells)
    return _Coded(codes.astype(np.int32), distinct)


def _categories(parts: list[_Coded]) -> "pd.Categorical":
    """The consecutive parts of a column, as one."""
    import pandas as pd

    whole = parts[0] if len(parts) == 1 else _merged(parts)
    texts = whole.distinct.tolist()
    if whole.distinct.dtype != object:
        texts = list(map(bytes.decode, texts))
    return pd.Categorical.from_codes(whole.codes, pd.Index(texts, dtype=object), validate=False)


def _bytes_of(cells: Any) -> Any:
    """Fixed-width text as a matrix, with a row for each cell."""
    return np.ascontiguousarray(cells)[:, None].view(np.uint8)


def _merged(parts: list[_Coded]) -> _Coded:
    shared = _coded(np.concatenate([part.distinct for part in parts]))
    part_ends = np.cumsum([len(part.distinct) for part in parts])
    codes = []
    for part, places in zip(parts, np.split(shared.codes, part_ends[:-1]), strict=True):
        or_missing = np.append(places, np.int32(-1))
        codes.append(or_missing[part.codes])
    return _Coded(np.concatenate(codes), shared.distinct)


def _factorize_fixed_width(cells: Any) -> tuple[Ints, Any]:
    """pandas.factorize takes no fixed-width text, but takes eight bytes of it as an integer."""
    opening, *rest = _bytes_of(cells).view(np.uint64).T
    codes, distinct = _factorize_words(opening)
    in_use = list(filter(np.any, rest))
    if not in_use:
        return codes, distinct.view("S8").astype(cells.dtype)
    for piece in in_use:
        piece_codes, pieces = _factorize_words(piece)
        both = codes * len(pieces) + piece_codes
        codes, distinct = _factorize_words(both.view(np.uint64))
    examples = np.empty(len(distinct), dtype=np.intp)
    examples[codes] = np.arange(len(codes))
    return codes, cells[examples]


def _factorize_words(words: Any) -> tuple[Ints, Any]:
    import pandas as pd

    hint = len(words) // 10  # a small table stays in the cache, and grows if it must
    codes, distinct = pd.factorize(words * _SPREAD, size_hint=hint)
    return codes, distinct * _UNSPREAD
