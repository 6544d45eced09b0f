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
from lpmdp.model.labels import quoted

if TYPE_CHECKING:
    import pandas as pd

FilePath: TypeAlias = str | PathLike[str]
Columns: TypeAlias = Mapping[Any, Any] | Sequence[str | None] | None
Sheets: TypeAlias = int | str | Sequence[int | str] | None

ROWS_SEARCHED = 50  # for the header
SPARE = "spare column "  # begins the role of a column that is read to find out what it is
PART = " part "  # as in "state part age", the role of one of several columns that make a label
_MOST_NAMED = 12
_LABELS = ("state", "action", "next_state", "episode")
_WORDS = (*_LABELS, "ends", "truncated", "state_is_terminal")
_CORNERS = ("", "unnamed0", "from", "fromto")  # what stands above the row names of a matrix
# Where a table has two spellings of one role, the role's own name wins, and then the earlier here.
_SPELLINGS = {
    "state": "idstatefrom from_state state_from current_state states observation observations obs",
    "action": "idaction actions",
    "next_state": "idstateto to_state state_to new_state next_states next_observation "
    "next_observations next_obs",
    "probability": "prob probabilities transition_probability",
    "count": "counts",
    "cost": "costs",
    "reward": "rewards",
    "ends": "terminated terminateds termination terminations is_terminated terminals done dones "
    "is_done terminal is_terminal",
    "truncated": "truncateds truncation truncations is_truncated timeout timeouts "
    "timelimit.truncated",
    "episode": "episode_id episodes trajectory trajectory_id",
    "step": "time_step t period time timestamp datetime date day week month year",
}
_LOOSE = ("terminal", "termination")  # these mark endings only if they hold flags, and not places
_FLAG = re.compile(r"true|false|yes|no|[tfyn]|[01]([.,]0*(e\+00)?)?", re.IGNORECASE)
_NUMERAL = re.compile(r"[-+\d.,/ ]*\d([eE][-+]?\d+)?%?")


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

    def parts_of(self, role: str) -> list[str]:
        """The roles of the several columns that make up a label, or none if it has one column."""
        return [part for part in self.roles.values() if part.startswith(role + PART)]

    def holds_numbers(self, position: int) -> bool:
        return position in self.roles and self.roles[position].partition(PART)[0] not in _WORDS

    def sample_of(self, position: int) -> list[str]:
        """The first few cells of a column that are not blank."""
        return _filled(self.sample, position)

    def lacks(self, role: str) -> ModelError:
        found = quoted(self.names, 12)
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
        return role in self.frame or bool(self.header.parts_of(role))

    def where(self, row: int) -> str:
        return self.locate(self.frame.index[row])

    def title(self, role: str) -> str:
        """What a message calls a cell of this role."""
        is_named = role.startswith(SPARE) or PART in role
        return f"cell under {self.header.name_of(role)!r}" if is_named else role

    def take(self, rows: Any) -> "Table":
        return replace(self, frame=self.frame.iloc[rows])

    def require(self, *roles: str) -> None:
        for role in roles:
            if role not in self:
                raise self.header.lacks(role)

    def unused_columns(self) -> dict[int, str | int]:
        """By position, the name of each unused column or, if it has none, that position."""
        names = self.header.names
        # A first column with no name is the row numbers that pandas and R write.
        counter = names[0] in ("", "Unnamed: 0")
        return {p: names[p] or p for p in self.unused if p > 0 or not counter}

    def warn_of_unused(self, *uses: object) -> None:
        names = list(self.unused_columns().values())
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
    required: tuple[str, ...] = ("state",)
    fields: tuple[str, ...] = ()  # of a known model's states, which may have a column each
    looks_at: Callable[[Header, int], bool] | None = None  # which unused columns to read too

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
            lists = {r: n if isinstance(n, list | tuple) else [n] for r, n in given.items()}
            given = {name: role for role, names in lists.items() for name in names}
        given = {name: "step" if role == "date" else role for name, role in given.items()}
        for role in given.values():
            if role is not None:
                check_choice("A role in columns", role, roles)
        return given

    @cached_property
    def _spellings(self) -> dict[str, tuple[str | None, int]]:
        """The role for each header's key, and the rank of that spelling."""
        taken = set(self.given.values())
        for rivals in ({"cost", "reward"}, {"probability", "count"}):
            if taken & rivals:
                taken |= rivals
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

    def roles_named(self, cells: Iterable[str]) -> set[str | None]:
        keys = set(map(key_of, cells)) & self._spellings.keys()
        return {self._spellings[key][0] for key in keys if not key.isdecimal()} - {None}

    def is_wide(self, roles: Iterable[str | None]) -> bool:
        """Whether a table with these roles is a model with a column for each next state."""
        is_model = {"next_state", "probability"} <= set(self.usual)
        return is_model and {"next_state", "probability"}.isdisjoint(roles)

    def likeness(self, cells: Sequence[str]) -> tuple[int, int]:
        """How much a row looks like the header: the roles that it names, then its filled cells."""
        # The corner above a matrix's row names may be blank, so the first cell always counts.
        filled = 1 + sum(1 for cell in cells[1:] if cell.strip())
        return len(self.roles_named(cells)), min(filled, len(self.usual))

    def names_if_data(self, cells: Sequence[str], place: str) -> list[str] | None:
        """None if the likeliest row is a header. If it is data, names to stand in for one."""
        roles_named = len(self.roles_named(cells))
        numbered = {name: role for name, role in self.given.items() if str(name).isdecimal()}
        positions = list(map(str, range(len(cells))))
        if roles_named > 1 or (not self.given and key_of(cells[0]) in _CORNERS):
            return None
        if list(cells) == positions and len(cells) > 2:  # as pandas heads an array's columns
            if len(cells) > 3 or not numbered:
                return None
            raise ModelError(
                f"The numbers on {place} could be the names of its columns, or its first row. "
                f"Head the columns with words, such as {', '.join(self.usual)}."
            )
        if any(str(name) in cells and int(name) >= len(cells) for name in numbered):
            return None
        if set(numbered.values()) & {"probability", "count", "cost", "reward"}:
            return [""] * len(cells)
        are_numbers = [bool(_NUMERAL.fullmatch(cell.strip())) for cell in cells]
        if roles_named or numbered or not any(are_numbers):
            return None
        if self.is_wide(self.given.values()) and all(are_numbers):
            return positions  # a bare matrix, if it turns out to be square
        order = self.usual if len(cells) <= len(self.usual) else (*self.usual, "cost")
        raise ModelError(
            f"The header is missing: {place} holds {quoted(cells, 8)}. Add a row that names the "
            f"columns, or name them by position, as in ",
            Option("columns", dict(enumerate(order))),
            ".",
        )

    def header(self, cells: Sequence[Any], sample: Sequence[Sequence[Any]], source: str) -> Header:
        """The roles of these column names. `sample` holds a few of the rows below them."""
        names = [str(cell).strip() for cell in cells]
        claims = self._claims(names, source)
        for p in [p for p in claims if claims[p][1] and key_of(names[p]) in _LOOSE]:
            if not all(map(_FLAG.fullmatch, _filled(sample, p))):
                del claims[p]
        parts = self._parts(names, claims)
        whole = {role.partition(PART)[0] for role in parts.values()}
        claims = {p: claim for p, claim in claims.items() if claim[0] not in whole}
        claims |= dict.fromkeys(_repeated_fields(names, sample, claims, self.usual), (None, 0))
        claims |= {position: (role, 0) for position, role in parts.items()}

        best: dict[str, int] = {}
        for position in sorted(claims, key=lambda position: claims[position][1]):
            role, rank = claims[position]
            rival = position if role is None else best.setdefault(role, position)
            if rival != position and claims[rival][1] == rank:
                twins = [names[rival], names[position]]
                raise ModelError(f"{source} has two {role} columns, {twins}; rename or remove one.")
        if "cost" in best and "reward" in best:
            raise ModelError(f"{source} has both a cost and a reward column; keep one.")

        is_wide = self.is_wide([*best, *whole])
        if is_wide:
            best.pop("count", None)
        if is_wide and names and 0 not in claims and key_of(names[0]) in _CORNERS:
            best.setdefault("state", 0)

        roles = {p: role for p, role in parts.items() if p in best.values()}  # in the user's order
        roles |= {position: role for role, position in best.items()}
        left_out = {position for position, (role, _) in claims.items() if role is None}
        unused = [p for p in range(len(names)) if p not in roles and p not in left_out]
        header = Header(source, names, roles, unused, sample)
        is_matrix = False  # of numbers alone, with no column of states
        if is_wide and "state" not in best:
            figures = [cell for position in unused for cell in header.sample_of(position)]
            is_matrix = bool(figures) and all(map(_NUMERAL.fullmatch, figures))
        for role in (*(() if is_matrix else self.required), *self.given.values()):
            if role is not None and role not in best and role not in whole:
                raise header.lacks(role)
        spare = [p for p in unused if is_wide or (self.looks_at and self.looks_at(header, p))]
        return replace(header, roles=roles | {p: f"{SPARE}{p}" for p in spare})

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
            elif role is not None:
                claims |= dict.fromkeys(_named(str(name), names, source, "columns"), (role, 0))
        for measure in self.measures:
            claims |= dict.fromkeys(_named(measure, names, source, "measures"), (measure, 0))
        return claims

    def _parts(self, names: list[str], claims: dict[int, tuple[str | None, int]]) -> dict[int, str]:
        """The roles of the columns that the user gave to one label, in the user's order."""
        keys = list(map(key_of, names))
        fields: dict[str, dict[int, str]] = {role: {} for role in _LABELS}
        for name, role in self.given.items():
            if role in fields:
                by_position = str(name).isdecimal() and name not in names
                position = int(name) if by_position else _named(name, names, "", "columns")[0]
                title = (names[position] or f"column {position}") if by_position else name
                fields[role][position] = re.sub(r"\W+", "_", title).strip("_")
        has_state = any(role == "state" for role, _ in claims.values())
        if not has_state and all(key_of(field) in keys for field in self.fields):
            fields["state"] = {keys.index(key_of(field)): field for field in self.fields}
        fields = {role: found for role, found in fields.items() if len(found) > 1}

        if "state" in fields and "next_state" in (*self.usual, *self.optional):
            # The state's parts have their twins, such as next_age, whether mapped or not.
            mapped = list(fields.pop("next_state", ()))
            twins: dict[int, str] = {}
            for position, field in fields["state"].items():
                key = keys[position].removeprefix("from").removeprefix("state") or keys[position]
                forms = (f"next{key}", f"nextstate{key}", f"{key}next", f"new{key}", f"to{key}")
                free = mapped or [p for p in range(len(names)) if p not in claims]
                twins |= {p: field for p in free if keys[p] in forms}
            if mapped and len(twins) != len(mapped):
                twins = dict(zip(mapped, fields["state"].values(), strict=False))
            has_whole = any(role == "next_state" for role, _ in claims.values())
            is_complete = list(twins.values()) == list(fields["state"].values())
            if (twins or has_whole) and not (is_complete and len(mapped) <= len(twins)):
                raise ModelError(
                    f"The state has the parts {', '.join(fields['state'].values())}, so the next "
                    f"state needs one column for each. Map them to next_state, in that order, in ",
                    Option("columns"),
                    ".",
                )
            fields["next_state"] = twins
        elif "next_state" in fields:
            raise ModelError("The next state has several columns; map as many to the state.")
        return {p: f"{role}{PART}{f}" for role, found in fields.items() for p, f in found.items()}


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


def _filled(sample: Iterable[Sequence[Any]], position: int) -> list[str]:
    cells = (str(row[position]).strip() for row in sample if position < len(row))
    return [cell for cell in cells if cell not in ("", "None", "nan", "NaT", "<NA>")]


def _named(name: str, names: list[str], source: str, argument: str) -> list[int]:
    """The exact name comes first, since "CO2 (kg)" and "CO2 (t)" have one key."""
    found = [p for p, other in enumerate(names) if other == name]
    found = found or [p for p, other in enumerate(names) if key_of(other) == key_of(name)]
    if not found:
        raise ModelError(
            f"{source} has no column {name!r}.{nearest(name, names)} Give the names of its "
            f"columns in ",
            Option(argument),
            ".",
        )
    return found


def _repeated_fields(
    names: list[str],
    sample: Iterable[Sequence[Any]],
    claims: dict[int, tuple[str | None, int]],
    usual: tuple[str, ...],
) -> list[int]:
    """The columns in which `to_frame` repeats the fields of named-tuple states."""
    holders = [p for p, claim in claims.items() if claim in (("state", 0), ("next_state", 0))]
    labels = (str(row[position]) for row in sample for position in holders if position < len(row))
    fields = set(re.findall(r"(?:\(|, )(\w+)=", "".join(labels)))
    prefixes = ("", "state_", "next_state_", "next_")
    parts = {prefix + field for prefix in prefixes for field in fields}
    # A field that is named like one of our own columns has a prefix.
    ours = (*usual, *_WORDS, "probability", "count", "cost", "reward")
    return [p for p, name in enumerate(names) if name in parts and name not in ours]
