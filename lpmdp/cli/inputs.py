"""The flags that name a model or describe a table, and what they stand for."""

from __future__ import annotations

import re
from argparse import ArgumentParser, Namespace
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import lpmdp
from lpmdp._base.errors import ModelError, nearest, warn
from lpmdp.cli.flags import (
    add_repeatable,
    name_and_number,
    name_and_role,
)

_DRAWS = 2_000_000
_LIVE_STEPS = 100_000  # Gymnasium takes some thousands a second, and our own sampling millions


def add_model(command: ArgumentParser) -> None:
    add = command.add_argument
    add("model", metavar="MODEL", help="a built-in name (ring), a Gymnasium id, or a file")
    add("--discount", type=float, help="from 0 to 1; a CSV file or a workbook needs it")
    add("--start", metavar="STATE", help="the state in which episodes begin")

    table = add_reading(command)
    add_repeatable(table, "--terminal", "STATE", "a state that ends episodes")
    add_repeatable(
        table, "--worth", "STATE=VALUE", "a terminal state and its value", name_and_number
    )
    table.add_argument("--sense", choices=("cost", "reward"), help="if there is neither column")

    limits = command.add_argument_group("other quantities than the cost")
    add_repeatable(limits, "--measure", "COLUMN", "report the policy's expected total of this")
    add_repeatable(limits, "--at-most", "COLUMN=VALUE", "an upper limit on that", name_and_number)
    add_repeatable(limits, "--at-least", "COLUMN=VALUE", "a lower limit on that", name_and_number)


def add_reading(command: ArgumentParser) -> Any:
    group = command.add_argument_group("reading CSV files and workbooks")
    group.add_argument("--sheet", help="a sheet's name, or its position from 0")
    add_repeatable(group, "--column", "NAME=ROLE", "a column's role: from=state", name_and_role)
    add_repeatable(group, "--ignore", "COLUMN", "leave a column out, with no warning")
    group.add_argument("--encoding", default="utf-8", help="default: utf-8")
    group.add_argument("--decimal", choices=(".", ","), metavar="MARK", help="if it is ambiguous")
    return group


def is_table(name: str) -> bool:
    from lpmdp.tables.sources import file_kind

    return Path(name).is_file() and file_kind(name) != "saved"


def model_of(options: Namespace, usual_discount: float | None = None) -> lpmdp.MDP:
    """The model that MODEL names. A table has `usual_discount` if the flags give none."""
    if is_table(options.model):
        mdp = _table_model(options, usual_discount)
    else:
        _check_table_flags(options)
        mdp = _whole_model(options.model)
        if options.discount is not None:
            mdp = mdp.replace(discount=options.discount)
    if options.start is not None:
        (start,) = states_named(mdp, [options.start])
        mdp = mdp.replace(start={start: 1.0})
    return mdp


def world_of(options: Namespace) -> tuple[Any, dict[str, Any]]:
    """What to learn from, a model or else a live environment, and the arguments that go with it."""
    env = _environment_with_no_table(options.model)
    if env is None:
        mdp = model_of(options)
        if mdp.costs is None:
            raise ModelError(
                f"The model has no {mdp.sense}s to sample. With a log, use solve --log FILE."
            )
        samples = _DRAWS if options.samples is None else options.samples
        return mdp, {"samples": samples, "constraints": constraints_of(options)}

    _check_table_flags(options)
    if options.start is not None or measures_of(options):
        raise ModelError(f"{options.model} has no table; leave out --start, measures and limits.")
    samples = _LIVE_STEPS if options.samples is None else options.samples
    return env, {"samples": samples, "discount": options.discount}


def reading_of(options: Namespace, roles: Iterable[tuple[str, str]]) -> dict[str, Any]:
    """The arguments that every reader of tables takes."""
    columns: dict[str, str | None] = dict.fromkeys(options.ignore)
    for name, role in roles:
        if columns.setdefault(name, role) != role:
            raise ModelError(f"The flags give the column {name!r} two roles; keep one.")
    return {"columns": columns, "encoding": options.encoding, "decimal": options.decimal}


def states_named(mdp: lpmdp.MDP, names: list[str]) -> list[Any]:
    """The labels that some text on the command line stands for."""
    from lpmdp.tables.cells import matching

    states = mdp.space.state_labels
    labels = []
    for name, position in zip(names, matching(states, names), strict=True):
        if position is None:
            raise ModelError(states.missing(name))
        labels.append(states[position])
    return labels


def measures_of(options: Namespace) -> list[str]:
    limited = [name for name, _ in options.at_most + options.at_least]
    return list(dict.fromkeys(options.measure + limited))


def constraints_of(options: Namespace) -> list[lpmdp.Constraint]:
    """One for each measure that has limits. Of two limits on the same side, the tighter holds."""
    constraints = []
    for name in measures_of(options):
        highs = [limit for limited, limit in options.at_most if limited == name]
        lows = [limit for limited, limit in options.at_least if limited == name]
        if highs or lows:
            constraints.append(
                lpmdp.Constraint(name, min(highs, default=None), max(lows, default=None))
            )
    return constraints


def _table_model(options: Namespace, usual_discount: float | None) -> lpmdp.MDP:
    from lpmdp.tables.models import read_table

    discount = usual_discount if options.discount is None else options.discount
    if discount is None:
        raise ModelError(
            f"{Path(options.model).name} does not state a discount; give one, such as "
            f"--discount 0.95."
        )
    roles = options.column
    if getattr(options, "log", None):  # its costs or rewards are the ones that count
        roles = [(name, role) for name, role in roles if role not in ("cost", "reward")]
    return read_table(
        options.model,
        discount=discount,
        sheet=options.sheet,
        terminal=dict.fromkeys(options.terminal) | dict(options.worth),
        may_lack_rows=getattr(options, "reach", []) + getattr(options, "avoid", []),
        measures=measures_of(options),
        sense=options.sense,
        **reading_of(options, roles),
    )


def _check_table_flags(options: Namespace) -> None:
    if options.terminal or options.worth or options.sense:
        raise ModelError(
            "--terminal, --worth and --sense are for CSV files and workbooks; leave them out."
        )
    describes_a_table = options.column or options.ignore or options.sheet
    if describes_a_table and not getattr(options, "log", None):
        warn(f"{options.model} is no table, so --column, --ignore and --sheet play no part.")


def _whole_model(name: str) -> lpmdp.MDP:
    """A saved or built-in model, or that of a Gymnasium id."""
    built_in = name.lower().replace("-", "_")
    if Path(name).is_file():
        saved = lpmdp.load(name)
        if not isinstance(saved, lpmdp.MDP):
            raise ModelError(f"{name} holds a {type(saved).__name__}; give a saved model.")
        return saved
    if built_in in lpmdp.envs.__all__:
        mdp: lpmdp.MDP = getattr(lpmdp.envs, built_in)()
        return mdp
    if _is_gymnasium_id(name):
        return lpmdp.from_gymnasium(name)
    if Path(name).exists():
        raise ModelError(f"{name} is a folder or a pipe; give the path of a saved file.")
    raise ModelError(
        f"{name!r} is not a file, a Gymnasium id (such as Taxi-v4) or a built-in model "
        f"({', '.join(lpmdp.envs.__all__)}).{nearest(name, lpmdp.envs.__all__)}"
    )


def _is_gymnasium_id(name: str) -> bool:
    return not Path(name).is_file() and re.search(r"-v\d+$", name) is not None


def _environment_with_no_table(name: str) -> Any:
    if not _is_gymnasium_id(name):
        return None
    from lpmdp.gym.reader import has_table, make_env

    env = make_env(name, {})
    if not has_table(env):
        return env
    env.close()
    return None
