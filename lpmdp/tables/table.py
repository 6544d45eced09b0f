"""A table whose columns have roles, and how a column gets its role: by name or by position.

A new column needs a role in its reader's `Schema`, and here its other spellings, if it has any.
"""

import re
import unicodedata
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from os import PathLike
from typing import TYPE_CHECKING, Any, TypeAlias

from lpmdp._base.errors import ModelError, Option, check_choice, listing, nearest, warn

if TYPE_CHECKING:
    import pandas as pd

FilePath: TypeAlias = str | PathLike[str]
Columns: TypeAlias = Mapping[Any, Any] | Sequence[str | None] | None

ROWS_SEARCHED = 50  # for the header
SPARE = "spare column "  # begins the role of a column that may turn out to name a next state
_MOST_NAMED = 12
_WORDS = ("state", "action", "next_state", "episode", "ends", "truncated", "state_is_terminal")
_CORNERS = ("", "unnamed0", "from", "fromto")  # what stands above the row names of a matrix
# Where a table has two spellings of one role, the role's own name wins, and then the earlier here.
_SPELLINGS = {
    "state": "idstatefrom from_state state_from current_state states observation observations obs",
    "action": "idaction actions",
    "next_state": "idstateto to_state state_to new_state next_states next_observation "
    "next_observations next_obs",
    "probability": "prob probabilities transition_probability",
    "cost": "costs",
    "reward": "rewards",
    "ends": "terminated terminals done dones",
    "truncated": "timeout timeouts",
    "episode": "episode_id episodes trajectory trajectory_id",
    "step": "time_step t period time timestamp date day week month",
}


@dataclass(frozen=True)
class Header:
    """The names of a table's columns, and the role of each that has one, by position."""

    source: str
    names: list[str]
    roles: dict[int, str]
    unused: list[int]  # without those that the user left out, or that repeat a part of the state
    sample: Sequence[Sequence[Any]]  # the first rows

    def name_of(self, role: str) -> str:
        return self._names_by_role[role]

    @cached_property
    def _names_by_role(self) -> dict[str, str]:
        return {role: self.names[position] for position, role in self.roles.items()}

    def holds_numbers(self, position: int) -> bool:
        return position in self.roles and self.roles[position] not in _WORDS

    def lacks(self, role: str) -> ModelError:
        found = listing(map(repr, self.names), len(self.names), 12, ", ")
        spare = (self.names[position] for position in self.unused)
        return ModelError(
            f"{self.source} has no {role!r} column; its columns are {found}."
            f"{nearest(role, spare)} Rename one, or map it with ",
            Option("columns", {"its name": role}),
            ".",
        )


@dataclass(frozen=True)
class Table:
    """A column for each role, without the empty rows. The index still counts those."""

    frame: "pd.DataFrame"
    header: Header
    unused: list[int]  # the positions of the columns that have cells but no role
    locate: Callable[[Any], str]
    from_file: bool  # a file's labels are text to tidy, while a frame's are taken as they are
    decimal: str | None  # the decimal mark, if it is known
    point_is_decimal: bool  # whether 1.200 is a little over one, when nothing else shows it

    def __len__(self) -> int:
        return len(self.frame)

    def __contains__(self, role: str) -> bool:
        return role in self.frame

    def where(self, row: int) -> str:
        return self.locate(self.frame.index[row])

    def title(self, role: str) -> str:
        """What a message calls a cell of this role."""
        return f"cell under {self.header.name_of(role)!r}" if role.startswith(SPARE) else role

    def require(self, *roles: str) -> None:
        for role in roles:
            if role not in self:
                raise self.header.lacks(role)

    def unused_names(self) -> list[str | int]:
        """The name of each unused column or, if it has none, its position."""
        names = self.header.names
        # A first column with no name is the row numbers that pandas and R write.
        counter = names[0] in ("", "Unnamed: 0")
        return [names[p] or p for p in self.unused if p > 0 or not counter]

    def warn_of_unused(self, *uses: object) -> None:
        names = self.unused_names()
        if names:
            titles = (repr(n) if isinstance(n, str) else f"at position {n}" for n in names)
            shown = listing(titles, len(names), _MOST_NAMED, ", ")
            warn(
                f"Nothing was made of the column{'s' * (len(names) > 1)} {shown} "
                f"of {self.header.source}. ",
                *uses,
                " To go without this warning, pass ",
                Option("columns", dict.fromkeys(names[:_MOST_NAMED])),
                ".",
            )


@dataclass(frozen=True)
class Schema:
    """The roles that a reader's columns can have, and the user's own names for them."""

    usual: tuple[str, ...]  # the roles that most such tables have
    optional: tuple[str, ...]
    columns: Columns
    measures: tuple[str, ...] = ()

    @cached_property
    def given(self) -> dict[Any, str | None]:
        """`columns` as a mapping from a name or position to its role. None leaves a column out."""
        roles = (*self.usual, *self.optional)
        given: dict[Any, Any]
        if isinstance(self.columns, list | tuple):
            given = dict(enumerate(self.columns))
        elif self.columns is None or hasattr(self.columns, "keys"):
            given = {} if self.columns is None else dict(self.columns)
        else:
            raise ModelError(
                f"columns is {self.columns!r}; map your names to roles, as in ",
                Option("columns", {"from": "state"}),
                ".",
            )
        backwards = all(name in roles for name in given)
        if backwards and not all(role in (*roles, None) for role in given.values()):
            given = {name: role for role, name in given.items()}
        for role in given.values():
            if role is not None:
                check_choice("A role in columns", role, roles)
        return given

    @cached_property
    def _spellings(self) -> dict[str, tuple[str | None, int]]:
        """The role for each header's key, and the rank of that spelling."""
        taken = set(self.given.values())
        if taken & {"cost", "reward"}:
            taken |= {"cost", "reward"}
        spellings: dict[str, tuple[str | None, int]] = {}
        for role in (*self.usual, *self.optional):
            if role not in taken:
                for rank, name in enumerate([role, *_SPELLINGS.get(role, "").split()]):
                    spellings[key_of(name)] = (role, rank)
        for name, chosen in self.given.items():
            if not isinstance(name, int):
                spellings[key_of(str(name))] = (chosen, 0)
        return spellings

    def for_labels(self, labels: list[Any]) -> "Schema":
        """A frame's columns can be labelled by integers, which then come before positions."""
        if not isinstance(self.columns, Mapping):
            return self
        given = {str(name) if name in labels else name: role for name, role in self.given.items()}
        return replace(self, columns=given)

    def likeness(self, cells: Sequence[str]) -> tuple[int, int]:
        """How much a row looks like the header: the roles that it names, then its filled cells."""
        keys = set(map(key_of, cells)) & self._spellings.keys()
        named = {self._spellings[key][0] for key in keys if not key.isdecimal()}
        # The corner above a matrix's row names may be blank, so the first cell always counts.
        filled = 1 + sum(1 for cell in cells[1:] if cell.strip())
        return len(named - {None}), min(filled, len(self.usual))

    def is_header(self, cells: Sequence[str], place: str) -> bool:
        """Whether the likeliest row is a header, and not the first row of data."""
        roles_named = self.likeness(cells)[0]
        numbered = {name: role for name, role in self.given.items() if str(name).isdecimal()}
        if roles_named > 1:
            return True
        if not self.given and key_of(cells[0]) in _CORNERS:
            return True
        if numbered and all(name in cells for name in numbered):
            warn(f"The numbers on {place} were taken as the names of its columns.")
            return True
        if set(numbered.values()) & {"probability", "cost", "reward"}:
            return False
        has_number = any(re.fullmatch(r"[-+\d.,/ ]*\d%?", cell.strip()) for cell in cells)
        if has_number and not roles_named and not numbered:
            order = self.usual if len(cells) <= len(self.usual) else (*self.usual, "cost")
            raise ModelError(
                f"The header is missing: {place} holds "
                f"{listing(map(repr, cells), len(cells), 8, ', ')}. Add a row that names the "
                f"columns, or name them by position, as in ",
                Option("columns", dict(enumerate(order))),
                ".",
            )
        return True

    def header(self, cells: Sequence[Any], sample: Sequence[Sequence[Any]], source: str) -> Header:
        """The roles of these column names. `sample` holds a few of the rows below them."""
        names = [str(cell).strip() for cell in cells]
        claims = self._claims(names, source)
        for position in _parts_of_states(names, claims, sample):
            claims[position] = (None, 0)

        best: dict[str, int] = {}
        for position in sorted(claims, key=lambda position: claims[position][1]):
            role, rank = claims[position]
            rival = position if role is None else best.setdefault(role, position)
            if rival != position and claims[rival][1] == rank:
                twins = [names[rival], names[position]]
                raise ModelError(f"{source} has two {role} columns, {twins}; rename or remove one.")
        if "cost" in best and "reward" in best:
            raise ModelError(f"{source} has both a cost and a reward column; keep one.")

        is_wide = "probability" in self.usual and not best.keys() & {"next_state", "probability"}
        if is_wide and names and 0 not in claims and key_of(names[0]) in _CORNERS:
            best.setdefault("state", 0)

        roles = {position: role for role, position in best.items()}
        left_out = {position for position, (role, _) in claims.items() if role is None}
        unused = [p for p in range(len(names)) if p not in roles and p not in left_out]
        header = Header(source, names, roles, unused, sample)
        for role in ("state", *self.given.values()):
            if role is not None and role not in best:
                raise header.lacks(role)
        if is_wide:
            roles |= {position: f"{SPARE}{position}" for position in unused}
        return header

    def _claims(self, names: list[str], source: str) -> dict[int, tuple[str | None, int]]:
        """The role and rank that each column's name or position asks for."""
        keys = list(map(key_of, names))
        claims = {p: self._spellings[key] for p, key in enumerate(keys) if key in self._spellings}
        for name, role in self.given.items():
            if str(name).isdecimal() and not (isinstance(name, str) and name in names):
                if int(name) >= len(names):
                    raise ModelError(
                        f"{source} has no column {name}; positions go from 0 to {len(names) - 1}."
                    )
                claims[int(name)] = (role, 0)
        for measure in self.measures:
            # The exact name comes first, since "CO2 (kg)" and "CO2 (t)" have one key.
            found = [p for p, name in enumerate(names) if name == measure]
            found = found or [p for p, key in enumerate(keys) if key == key_of(measure)]
            if not found:
                raise ModelError(
                    f"{source} has no column {measure!r} to measure.{nearest(measure, names)} "
                    f"Give the names of its columns in ",
                    Option("measures"),
                    ".",
                )
            claims |= dict.fromkeys(found, (measure, 0))
        return claims


def spells(name: str, *roles: str) -> bool:
    """Whether a column's name is a usual one for any of these roles."""
    spellings = " ".join(f"{role} {_SPELLINGS.get(role, '')}" for role in roles)
    return key_of(name) in map(key_of, spellings.split())


@lru_cache(maxsize=2**16)
def key_of(name: str) -> str:
    """A header without its case, spacing, punctuation or unit: "Next State", "cost ($)"."""
    text = unicodedata.normalize("NFKC", name).casefold().strip()
    if text.endswith((")", "]")):
        text = text[:1] + re.split(r"[(\[]", text[1:], maxsplit=1)[0]
    return re.sub(r"[\W_]+", "", text) or text


def _parts_of_states(
    names: list[str],
    claims: dict[int, tuple[str | None, int]],
    sample: Iterable[Sequence[Any]],
) -> list[int]:
    """The columns in which `to_frame` repeats the fields of named-tuple states."""
    holders = [p for p, claim in claims.items() if claim in (("state", 0), ("next_state", 0))]
    labels = (str(row[position]) for row in sample for position in holders if position < len(row))
    fields = set(re.findall(r"(?:\(|, )(\w+)=", "".join(labels)))
    prefixes = ("", "state_", "next_state_", "next_")
    parts = {prefix + field for prefix in prefixes for field in fields}
    # A field that is named like one of our own columns has a prefix.
    ours = (*_WORDS, "probability", "cost", "reward")
    return [p for p, name in enumerate(names) if name in parts and name not in ours]
