"""What a command prints and writes."""

from __future__ import annotations

import json
import math
from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import lpmdp
from lpmdp._base.display import figure
from lpmdp._base.errors import ModelError

if TYPE_CHECKING:
    import pandas as pd

    from lpmdp import MDP

_ROWS_PRINTED = 50
_NAME_WIDTH = 15
_SHARES = {"optimal_share": "states", "unseen_share": "the objective"}


class Report(NamedTuple):
    """A command's result, for --json and for people."""

    data: dict[str, Any]
    text: str

    def as_json(self) -> str:
        return json.dumps(_plain(self.data), allow_nan=False, default=str)


def _plain(value: Any) -> Any:
    """JSON has no infinity or NaN; they become null."""
    if hasattr(value, "to_dict"):
        value = value.to_dict("records")
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    return None if isinstance(value, float) and not math.isfinite(value) else value


def add_output(command: ArgumentParser, what: str, page: bool = False) -> None:
    """With `page`, the command also has a result that `lpmdp.report` takes."""
    purpose = f"write {what} as .csv or .xlsx{', or a report as .html' * page}"
    command.add_argument("--output", metavar="FILE", help=purpose)
    command.set_defaults(has_page=page)


def check_outputs(options: Namespace) -> None:
    """Refuse files that cannot be written before the work is done, and not after."""
    from lpmdp.tables.output import check_table_name, check_writable, of_another_kind, opening_of

    taken = [getattr(options, name, None) for name in ("model", "log", "study", "answers")]
    taken += [file for _, file in getattr(options, "policy", [])]
    for flag in ("output", "plot"):
        path = getattr(options, flag, None)
        if path is None:
            continue
        check_writable(path)
        if any(_same_file(path, other) for other in taken if other):
            raise ModelError(f"--{flag} would overwrite {path}, which is in use; choose another.")
        # Workbooks, saved files and studies, none of which is an image.
        if flag == "plot" and opening_of(path).startswith((b"PK", b"SQLite")):
            raise of_another_kind(path)
        taken.append(path)
    if _wants_page(options):
        from lpmdp.reports.page import check_report_name

        check_report_name(options.output)
    elif options.output is not None:
        check_table_name(options.output)


def _wants_page(options: Namespace) -> bool:
    is_html = Path(options.output or "").suffix.lower() in (".html", ".htm")
    return is_html and getattr(options, "has_page", False)


def _same_file(one: str, other: str) -> bool:
    paths = [Path(name).expanduser().resolve() for name in (one, other)]
    return paths[0].samefile(paths[1]) if all(map(Path.exists, paths)) else paths[0] == paths[1]


def write_output(options: Namespace, table: pd.DataFrame, result: object = None) -> None:
    from lpmdp.tables.output import write_table

    if _wants_page(options):
        lpmdp.report(options.output, result)
    elif options.output is not None:
        write_table(table, options.output)


def policy_report(
    options: Namespace,
    mdp: MDP,
    facts: dict[str, Any],
    table: pd.DataFrame,
    board: str | None = None,
    result: object = None,
) -> Report:
    """The model, the facts and the policy, whose table or `result` is written to --output.

    A board shows one action a state, so a randomised policy is printed as its table.
    """
    write_output(options, table, result)
    lines = heading(mdp, facts)
    shown = table
    if "period" in table:
        lines.append("In period 0:")
        shown = table[table["period"] == 0]
    is_randomised = len(shown) > len(mdp.start)
    lines.append(printed(shown) if board is None or is_randomised else board)
    described = {"model": options.model, "sense": mdp.sense, "discount": mdp.discount}
    return Report({**described, **facts, "policy": table}, "\n".join(lines))


def heading(mdp: MDP, facts: dict[str, Any]) -> list[str]:
    return [repr(mdp), *fact_lines(facts), ""]


def fact_lines(facts: dict[str, Any]) -> list[str]:
    """A line for each fact. One that is a mapping, by measure, has a line for each entry."""
    shown: dict[str, Any] = {}
    for name, fact in facts.items():
        title = name.replace("_", " ")
        if isinstance(fact, dict):
            shown |= {f"{title}: {_cell(measure)}": amount for measure, amount in fact.items()}
        else:
            shown[title] = f"{fact:.1%} of {_SHARES[name]}" if name in _SHARES else fact
    width = max([_NAME_WIDTH, *map(len, shown)])
    return [f"{title:{width}} {_cell(fact)}" for title, fact in shown.items()]


def printed(table: pd.DataFrame) -> str:
    """The top of a table. Each cell becomes text by itself, so a blank changes no other."""
    top = table[:_ROWS_PRINTED]
    cells = top.astype(object).where(top.notna(), "").map(_cell).rename(columns=_cell)
    rest = len(table) - len(top)
    more = f"\nand {rest:,} more rows; --json or --output gives them all" if rest else ""
    return f"{cells.to_string(index=False)}{more}"


def _cell(value: Any) -> str:
    text = figure(value) if isinstance(value, float) else str(value)
    return text if text.isprintable() else repr(text)
