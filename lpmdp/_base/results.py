"""How a result is declared, once: its table, its display and its saved parts follow its fields."""

from dataclasses import dataclass, fields
from functools import cache
from numbers import Real
from typing import (
    TYPE_CHECKING,
    Annotated,
    Any,
    ClassVar,
    NamedTuple,
    TypeAlias,
    dataclass_transform,
    get_type_hints,
)

import numpy as np

from lpmdp._base.arrays import Floats, ReadOnlyArrays
from lpmdp._base.display import frame_card, short

if TYPE_CHECKING:
    import pandas as pd


class About(NamedTuple):
    """What a field's type leaves unsaid. Give it as `Annotated[type, About(...)]`."""

    # A name or None for each axis of an array, or for the length of a tuple. Axes of one name must
    # agree in a saved file, and a policy or model fixes "states" and "pairs".
    axes: tuple[str | None, ...] | None = None
    column: str = ""  # its name in a policy's table
    within: tuple[float, float] = (-np.inf, np.inf)
    spelling: str = ""  # a number's format in displays


def along(*axes: str | None, column: str = "") -> About:
    return About(axes, column)


ByState: TypeAlias = Annotated[Floats, along("states")]
ByPair: TypeAlias = Annotated[Floats, along("pairs")]
Size: TypeAlias = Annotated[float, About(within=(0, np.inf))]
Share: TypeAlias = Annotated[float, About(within=(0, 1))]
ErrorBound: TypeAlias = Annotated[float, About(within=(0, np.inf), spelling=".1e")]


@dataclass_transform(eq_default=False, kw_only_default=True, frozen_default=True)
class Result(ReadOnlyArrays):
    """Each subclass is a frozen dataclass with keyword-only fields and read-only arrays.

    `kind` is its name in a saved file, where `saved.kinds` checks each part by its annotation.
    A display shows `_facts`, which are by default the fields that hold a number, then `_note`,
    then the first rows of `to_frame`. A subclass overrides only what it has more to say about.
    """

    kind: ClassVar[str]
    __dataclass_fields__: ClassVar[dict[str, Any]]

    def __init_subclass__(cls, kind: str = "", eq: bool = False) -> None:
        cls.kind = kind
        dataclass(frozen=True, eq=eq, repr=False, kw_only=True)(cls)

    @classmethod
    @cache
    def declared(cls) -> dict[str, About]:
        """What the annotations say about each field."""
        hints = get_type_hints(cls, include_extras=True)
        notes = {one.name: getattr(hints[one.name], "__metadata__", ()) for one in fields(cls)}
        return {name: note[-1] if note else About() for name, note in notes.items()}

    def to_frame(self) -> "pd.DataFrame":
        """One row, with a column for each field that holds a number.

        Returns
        -------
        pandas.DataFrame
        """
        import pandas as pd

        return pd.DataFrame([self._numbers()])

    def _numbers(self) -> dict[str, Any]:
        values = {name: getattr(self, name) for name in self.declared()}
        return {name: value for name, value in values.items() if isinstance(value, Real | np.bool_)}

    def _facts(self) -> dict[str, Any]:
        about = self.declared()
        return {
            name: format(value, about[name].spelling) if about[name].spelling else value
            for name, value in self._numbers().items()
        }

    def _note(self) -> str:
        return ""

    def __repr__(self) -> str:
        facts = ", ".join(f"{name}={short(fact)}" for name, fact in self._facts().items())
        return f"{type(self).__name__}({facts})"

    def _repr_html_(self) -> str:
        return frame_card(type(self).__name__, self._facts(), self.to_frame(), self._note())
