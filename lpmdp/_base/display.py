"""What the user sees: small, escaped HTML for notebooks, and progress bars."""

import sys
from collections.abc import Iterable, Mapping, Sequence
from html import escape
from importlib.util import find_spec
from itertools import islice
from typing import Any

ROWS_SHOWN = 10


def figure(value: float, digits: int = 6) -> str:
    """A number to so many significant digits. Sums of money keep their whole part: 47,820."""
    text = f"{value:.{digits}g}"
    return f"{value:,.0f}" if "e+" in text and abs(value) < 1e15 else text


def short(value: object, width: int = 60) -> str:
    text = figure(value) if isinstance(value, float) else str(value)
    return text if len(text) <= width else text[: width - 1] + "…"


def html_card(
    title: str,
    facts: Mapping[str, object],
    header: Sequence[str] = (),
    rows: Iterable[Sequence[object]] = (),
    total: int = 0,
    note: str = "",
) -> str:
    """A title, a line of facts, a note, and the first rows of a table that has `total` rows."""

    def line(tag: str, cells: Sequence[object]) -> str:
        return f"<tr>{''.join(f'<{tag}>{escape(short(cell))}</{tag}>' for cell in cells)}</tr>"

    lines = (f"{name.replace('_', ' ')}: {short(fact)}" for name, fact in facts.items())
    summary = escape(" · ".join(lines))
    if note:
        summary += f"<br>{escape(note)}"
    body = "".join(line("td", row) for row in islice(rows, ROWS_SHOWN))
    table = f"<table><thead>{line('th', header)}</thead><tbody>{body}</tbody></table>"
    more = f"<small>and {total - ROWS_SHOWN:,} more rows</small>" if total > ROWS_SHOWN else ""
    # The classes keep MathJax from reading a label such as "$5 to $9" as a formula.
    return (
        f'<div class="tex2jax_ignore mathjax_ignore"><b>{escape(title)}</b><br>{summary}'
        f"{table if header else ''}{more}</div>"
    )


def progress_bar(total: int | None, unit: str, show: bool | None) -> Any:
    """A tqdm bar. By default it shows only in a terminal or a notebook, after two seconds."""
    in_notebook = "ipykernel" in sys.modules
    if in_notebook and find_spec("ipywidgets"):
        from tqdm.auto import tqdm
    else:
        from tqdm import tqdm  # tqdm.auto would warn of the missing widgets

    watched = in_notebook or getattr(sys.stderr, "isatty", bool)()
    return tqdm(
        total=total,
        unit=f" {unit}",
        unit_scale=total is not None and total >= 10_000,
        disable=not (watched if show is None else show),
        delay=2 if show is None else 0,
        leave=bool(show),
    )


def frame_card(title: str, facts: Mapping[str, object], table: Any, note: str = "") -> str:
    """A card that shows the first rows of a DataFrame, and its index if that has a name."""
    top = table.head(ROWS_SHOWN)
    rows = top.itertuples(index=bool(top.index.name), name=None)
    header = [*filter(None, [top.index.name]), *top.columns] if len(top) else []
    return html_card(title, facts, header, rows, len(table), note)
