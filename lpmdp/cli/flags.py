"""The flags that commands share, and the library's arguments spelt as flags in its messages."""

import math
import shlex
from argparse import Action, ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Mapping
from typing import Any

from lpmdp._base.errors import Option

_RENAMED = {
    "columns": "column",
    "measures": "measure",
    "features": "feature",
    "rng": "seed",
    "n_jobs": "jobs",
}


def add_seed(command: ArgumentParser) -> None:
    command.add_argument("--seed", type=count, help="the same seed gives the same result")


def add_jobs(command: ArgumentParser) -> None:
    command.add_argument("--jobs", type=int, help="worker processes; default: all cores")


def add_repeatable(group: Any, flag: str, metavar: str, purpose: str, kind: Any = str) -> None:
    group.add_argument(flag, action="append", default=[], type=kind, metavar=metavar, help=purpose)


class OneOrMore(Action):
    """A flag that gives its value, or a list of them if it is repeated."""

    def __call__(self, parser: Any, options: Namespace, value: Any, flag: Any = None) -> None:
        held = getattr(options, self.dest)
        earlier = [held] if isinstance(held, str) else held
        setattr(options, self.dest, value if earlier is None else [*earlier, value])


def _number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        return math.nan


def count(text: str) -> int:
    number = _number(text)
    if number < 0 or not number.is_integer():
        raise ArgumentTypeError(f"{text!r} is not a whole number such as 500 or 2e6")
    return int(text) if text.isdigit() else int(number)


def name_and_role(text: str) -> tuple[str, str]:
    name, equals, role = text.rpartition("=")
    if not equals:
        raise ArgumentTypeError(f"write {text!r} as NAME=ROLE, such as from=state")
    return name, role


def name_and_number(text: str) -> tuple[str, float]:
    name, _, value = text.rpartition("=")
    if not name or not math.isfinite(_number(value)):
        raise ArgumentTypeError(f"write {text!r} as a name, = and a number, as in x=2.5")
    return name, float(value)


def is_given(value: Any) -> bool:
    """Whether a flag with no default was used. A 0 counts, though it equals False."""
    return value is not False and value not in (None, [])


def as_flag(options: Namespace, option: Option) -> str:
    """The flags that do what an argument does, or the argument itself if this command has none."""
    name = _RENAMED.get(option.name, option.name)
    value = option.value
    if name not in options:
        return str(option)
    if value is None or value is True:
        return _flag(name)
    if value is False:
        return _flag(f"no_{name}")
    if isinstance(value, Mapping):
        return " ".join(_entry(name, key, item) for key, item in value.items())
    if isinstance(value, list):
        return " ".join(_flag(name, item) for item in value)
    return _flag(name, *value) if name == "value_range" else _flag(name, value)


def _entry(name: str, key: Any, item: Any) -> str:
    if name == "terminal":
        return _flag("terminal", key) if item is None else _flag("worth", f"{key}={item}")
    if item is None:
        return _flag("ignore", key)
    return _flag(name, f"{'NAME' if key == 'its name' else key}={item}")


def _flag(name: str, *values: Any) -> str:
    texts = list(map(str, values))
    words = [shlex.quote(text) if text.isprintable() else repr(text) for text in texts]
    # After a space, a value that starts with a dash would be taken for another flag.
    joint = "=" if len(texts) == 1 and texts[0].startswith("-") else " "
    return joint.join([f"--{name.replace('_', '-')}", *words])
