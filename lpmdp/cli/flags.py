"""The library's messages name Python arguments. Here the same mends are flags."""

import shlex
from argparse import Namespace
from collections.abc import Mapping
from typing import Any

from lpmdp._base.errors import Option

_RENAMED = {"columns": "column", "measures": "measure", "rng": "seed", "n_jobs": "jobs"}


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
