"""The flags that name a model or describe a table, and what they stand for."""

from __future__ import annotations

import re
from argparse import ArgumentParser, BooleanOptionalAction, Namespace
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import lpmdp
from lpmdp._base.errors import ModelError, Option, nearest, warn, worded
from lpmdp.cli.flags import OneOrMore, add_repeatable, as_flag, name_and_number, name_and_role

_DRAWS = 2_000_000
_LIVE_STEPS = 100_000  # Gymnasium takes some thousands a second, and our own sampling millions


def add_model(command: ArgumentParser, optional: bool = False) -> None:
    add = command.add_argument
    kinds = "a built-in name (ring), a Gymnasium id, or a file"
    add("model", nargs="?" if optional else None, metavar="MODEL", help=kinds)
    add("--discount", type=float, help="from 0 to 1; a CSV file or a workbook needs it")
    add("--start", metavar="STATE", help="the state in which episodes begin")

    table = add_reading(command)
    add_repeatable(table, "--terminal", "STATE", "a state that ends episodes")
    add_repeatable(
        table, "--worth", "STATE=VALUE", "a terminal state and its value", name_and_number
    )
    table.add_argument("--sense", choices=("cost", "reward"), help="if there is neither column")
    table.add_argument("--counted", action="store_true", help="the next states' cells are counts")

    limits = command.add_argument_group("other quantities than the cost")
    add_repeatable(limits, "--measure", "COLUMN", "report the policy's expected total of this")
    add_repeatable(limits, "--at-most", "COLUMN=VALUE", "an upper limit on that", name_and_number)
    add_repeatable(limits, "--at-least", "COLUMN=VALUE", "a lower limit on that", name_and_number)


def add_reading(command: ArgumentParser) -> Any:
    group = command.add_argument_group("reading CSV files and workbooks")
    add = group.add_argument
    add("--sheet", action=OneOrMore, help="a name, or a position from 0; repeat it to join sheets")
    add_repeatable(group, "--column", "NAME=ROLE", "a column's role: from=state", name_and_role)
    add_repeatable(group, "--ignore", "COLUMN", "leave a column out, with no warning")
    add("--encoding", default="utf-8", help="default: utf-8")
    add("--decimal", choices=(".", ","), metavar="MARK", help="if it is ambiguous")
    return group


def add_log_reading(group: Any) -> None:
    """The flags that describe the file of --log."""
    add = group.add_argument
    add("--log-sheet", action=OneOrMore, metavar="SHEET", help="the log's sheet, in a workbook")
    add_repeatable(group, "--log-column", "NAME=ROLE", "as --column, for the log", name_and_role)
    add("--skip-missing", action="store_true", help="leave out rows with a blank or n/a cell")
    add_dayfirst(group)


def add_dayfirst(group: Any) -> None:
    purpose = "whether 01/02/2024 is in February, if the dates do not show it"
    group.add_argument("--dayfirst", action=BooleanOptionalAction, help=purpose)


def add_features(command: Any) -> None:
    add_repeatable(command, "--feature", "COLUMN", "a known quantity that may foretell the cost")


def features_of(options: Namespace) -> dict[str, Any]:
    """The argument `features`, if there are any."""
    names = list(dict.fromkeys(getattr(options, "feature", [])))
    return {"features": names} if names else {}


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
        arguments = {"samples": samples, "constraints": constraints_of(options)}
        return mdp, arguments | features_of(options)

    _check_table_flags(options)
    if options.start is not None or measures_of(options) or features_of(options):
        raise ModelError(f"{options.model} has no table; leave out --start and all measures.")
    samples = _LIVE_STEPS if options.samples is None else options.samples
    return env, {"samples": samples, "discount": options.discount}


def observations_of(
    options: Namespace, mdp: lpmdp.MDP, value_range: Any = None
) -> lpmdp.Observations:
    """The log of costs.

    --column and --sheet describe the model if it is a table, but for its costs or rewards.
    """
    roles = options.column
    sheet = options.sheet
    if is_table(options.model):
        roles = [(name, role) for name, role in roles if role in ("cost", "reward")]
        sheet = None

    def as_log_flag(option: Option) -> str:
        name = {"columns": "log_column", "sheet": "log_sheet"}.get(option.name, option.name)
        return as_flag(options, option._replace(name=name))

    try:
        return lpmdp.read_observations(
            options.log,
            mdp,
            value_range=value_range,
            skip_missing=options.skip_missing,
            sheet=options.log_sheet or sheet,
            dayfirst=options.dayfirst,
            **reading_of(options, roles + options.log_column),
        )
    except ModelError as error:
        raise ModelError(worded(error, as_log_flag)) from None


def reading_of(options: Namespace, roles: Iterable[tuple[str, str]]) -> dict[str, Any]:
    """The arguments that every reader of tables takes."""
    columns: dict[str, str | None] = dict.fromkeys(options.ignore)
    for name, role in roles:
        if columns.setdefault(name, role) != role:
            raise ModelError(f"The flags give the column {name!r} two roles; keep one.")
    return {"columns": columns, "encoding": options.encoding, "decimal": options.decimal}


def states_named(mdp: lpmdp.MDP, names: list[str]) -> list[Any]:
    """The labels that some text on the command line stands for."""
    from lpmdp.tables.labels import matching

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
        measures=measures_of(options) + getattr(options, "feature", []),
        counted=options.counted,
        sense=options.sense,
        **reading_of(options, roles),
    )


def _check_table_flags(options: Namespace) -> None:
    if options.terminal or options.worth or options.sense or options.counted:
        raise ModelError(
            "--terminal, --worth, --sense and --counted are for tables; leave them out."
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
