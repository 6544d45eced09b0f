"""What a kind of saved object is, and the checks on its parts.

A check takes a part and the sizes that earlier parts have fixed, such as the number of states. It
returns the part as its class wants it, or raises ValueError.
"""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import MISSING, dataclass, field, fields
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, TypeAlias, Union, get_args, get_origin, get_type_hints

import numpy as np

from lpmdp._base.arrays import Bools, Floats, Ints
from lpmdp._base.results import About, Result
from lpmdp.model.mdp import MDP
from lpmdp.model.policy import Policy
from lpmdp.model.space import Space

Parts: TypeAlias = dict[str, Any]
Sizes: TypeAlias = dict[str, Any]
Check: TypeAlias = Callable[[Any, Sizes], Any]


@dataclass(frozen=True)
class Kind:
    """One type of object in a file. By default its parts are attributes and keyword arguments."""

    name: str
    type: type
    checks: Mapping[str, Check]
    take_apart: Callable[[Any], Parts] | None = None
    put_together: Callable[..., Any] | None = None
    defaults: Mapping[str, Any] = field(default_factory=dict)  # for parts that older files lack

    def encode(self, thing: Any) -> Parts:
        if self.take_apart is None:
            parts = {name: getattr(thing, name) for name in self.checks}
        else:
            parts = self.take_apart(thing)
        self._checked(parts)  # what could not be loaded is better refused now
        return parts

    def decode(self, parts: Parts) -> Any:
        return (self.put_together or self.type)(**self._checked(parts))

    def decode_older(self, parts: Parts) -> Any:
        return self.decode({**self.defaults, **parts})

    def _checked(self, parts: Parts) -> Parts:
        odd = set(parts) ^ set(self.checks)
        require(not odd, f"the {self.name} lacks or should not have the parts {sorted(odd)}")
        sizes: Sizes = {}
        checked = {}
        for name, check in self.checks.items():
            try:
                checked[name] = check(parts[name], sizes)
            except ValueError as error:
                raise ValueError(f"the part {name!r} of the {self.name} {error}") from error
        return checked


def require(holds: Any, complaint: str) -> None:
    if not holds:
        raise ValueError(complaint)


def _fix(sizes: Sizes, name: str, size: Any) -> None:
    require(sizes.setdefault(name, size) == size, f"does not agree with the others in its {name}")


def of(*types: Any) -> Check:
    """An object of one of these types."""

    def check(part: Any, sizes: Sizes) -> Any:
        require(isinstance(part, types), f"is a {type(part).__name__}")
        return part

    return check


def on_space(kind: type[MDP | Policy | Space]) -> Check:
    """A model, policy or space. It fixes "states" and "pairs", and all must have one space."""

    def check(part: Any, sizes: Sizes) -> Any:
        of(kind)(part, sizes)
        space = part if isinstance(part, Space) else part.space
        _fix(sizes, "space", space)
        _fix(sizes, "states", space.n_states)
        _fix(sizes, "pairs", space.n_pairs)
        return part

    return check


def optional(inner: Check) -> Check:
    return lambda part, sizes: None if part is None else inner(part, sizes)


def several(inner: Check, length: str | int | None = None) -> Check:
    """A tuple, whose length may be a number or the name of a size."""

    def check(part: Any, sizes: Sizes) -> Any:
        of(tuple, list)(part, sizes)
        _check_length(len(part), length, sizes)
        return tuple(inner(item, sizes) for item in part)

    return check


def by_name(inner: Check) -> Check:
    def check(part: Any, sizes: Sizes) -> Any:
        of(Mapping)(part, sizes)
        return {TEXT(name, sizes): inner(item, sizes) for name, item in part.items()}

    return check


def _check_length(found: int, wanted: str | int | None, sizes: Sizes) -> None:
    if isinstance(wanted, str):
        _fix(sizes, wanted, found)
    else:
        require(wanted in (None, found), f"has {found} entries, not {wanted}")


def _array(kinds: str, shape: tuple[Any, ...]) -> Check:
    """An array with these named axes, or of any shape if `shape` is (...,)."""

    def check(part: Any, sizes: Sizes) -> Any:
        of(np.ndarray)(part, sizes)
        require(part.dtype.kind in kinds, f"holds {part.dtype}")
        if shape != (...,):
            require(part.ndim == len(shape), f"has shape {part.shape}")
            for found, wanted in zip(part.shape, shape, strict=True):
                _check_length(found, wanted, sizes)
        # Kernels are compiled for this machine's byte order, and for double precision.
        native = np.float64 if part.dtype.kind == "f" else part.dtype.newbyteorder("=")
        return part.astype(native, order="C", copy=False)

    return check


def floats(*shape: Any) -> Check:
    return _array("f", shape)


def ints(*shape: Any) -> Check:
    return _array("i", shape)


def flags(*shape: Any) -> Check:
    return _array("b", shape)


def number(low: float = -np.inf, high: float = np.inf) -> Check:
    """A number in a range, or NaN, which stands for a figure that is not known."""

    def check(part: Any, sizes: Sizes) -> Any:
        is_number = isinstance(part, int | float | np.number) and not isinstance(part, bool)
        require(is_number and not part < low and not part > high, f"is {part!r}")
        return part

    return check


def one_of(*choices: str) -> Check:
    def check(part: Any, sizes: Sizes) -> Any:
        require(isinstance(part, str) and part in choices, f"is {part!r}")
        return part

    return check


def _count(part: Any, sizes: Sizes) -> Any:
    return number(0)(of(int, np.integer)(part, sizes), sizes)


ANYTHING = of(object)
COUNT: Check = _count
FLAG = of(bool, np.bool_)
NUMBER = number()
SENSE = one_of("cost", "reward")
TEXT = of(str)


def declared(result: Any, name: str = "", verify: Callable[[Any], None] | None = None) -> Kind:
    """The kind of a `Result` or a named tuple, whose annotations say what each part must be.

    `verify` checks what the annotations cannot, once the parts are put together.
    """

    def put_together(**parts: Any) -> Any:
        thing = result(**parts)
        if verify is not None:
            verify(thing)
        return thing

    hints = get_type_hints(result, include_extras=True)
    names = result.declared() if issubclass(result, Result) else result._fields
    checks = {part: _check_of(hints[part], About()) for part in names}
    return Kind(name or result.kind, result, checks, None, put_together, _defaults(result))


def _defaults(result: Any) -> Parts:
    parameters = inspect.signature(result).parameters.values()
    defaults = {one.name: one.default for one in parameters if one.default is not one.empty}
    for one in fields(result) if issubclass(result, Result) else ():
        if one.default_factory is not MISSING:
            defaults[one.name] = one.default_factory()
    return defaults


def _check_of(hint: Any, about: About) -> Check:
    origin, inner = get_origin(hint), get_args(hint)
    if origin is Annotated:
        return _check_of(inner[0], inner[-1])
    if origin in (Union, UnionType):
        (only,) = set(inner) - {NoneType}
        return optional(_check_of(only, about))
    if origin is tuple:
        length = len(inner) if inner[-1] is not ... else about.axes[0] if about.axes else None
        return several(_check_of(inner[0], About()), length)
    if origin in (Mapping, dict):
        return by_name(_check_of(inner[1], About()))
    if origin is Literal:
        return one_of(*inner)
    if hint in (MDP, Policy, Space):
        return on_space(hint)
    if hint is float:
        return number(*about.within)
    if np.ndarray in (origin, get_origin(getattr(origin, "__value__", None))):  # NDArray[...]
        kinds = {Floats: "f", Ints: "i", Bools: "b"}.get(hint, "biufU")
        return _array(kinds, about.axes or (...,))
    return {Any: ANYTHING, bool: FLAG, int: COUNT}.get(hint) or of(hint)
