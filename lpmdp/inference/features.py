"""What may foretell a pair's cost: the user's features, the labels' parts, and where it leads.

Each becomes a block of columns: hat functions, between whose knots a curve is a straight line. A
block has several shapes, such as a slope or a smooth curve, each of which is a prior for the
curve's heights at the knots. `regression` finds out from the samples which shapes are there.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from itertools import combinations
from numbers import Real
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from scipy import sparse

from lpmdp._base.arrays import Floats, Ints, Sparse, first
from lpmdp._base.errors import ModelError
from lpmdp._base.tolerances import NEGLIGIBLE, SIX_DIGITS
from lpmdp.data.observations import LARGEST_VALUE
from lpmdp.inference.belief import evenly
from lpmdp.model.inputs import is_frame, is_series, per_pair
from lpmdp.model.labels import Labels
from lpmdp.model.mdp import MDP, measure_named

Features: TypeAlias = Mapping[str, Any] | Iterable[str] | None

# These keep the time linear in the pairs, whatever the labels hold.
_MOST_PARTS = 30  # of a label
_MOST_COLUMNS = 400
_CURVE_COLUMNS = 240  # the curves' part of them; the rest is for surfaces
_CURVE_KNOTS = 64
_SURFACE_KNOTS = 7
_FEW_LEVELS = 12  # a surface gives each of so many names a knot of its own


def as_features(mdp: MDP, features: Features) -> dict[str, Floats]:
    """`features=` as fresh, finite arrays that follow the pairs. It takes its own result back."""
    if features is None:
        return {}
    given: Any = [features] if isinstance(features, str) else features
    is_named = isinstance(given, Mapping) or is_frame(given)
    is_list = isinstance(given, Iterable) and not is_series(given)
    names: list[Any] = list(given) if is_list else [given]
    if not all(isinstance(name, str) for name in names):
        raise ModelError(
            'features must map names to numbers, as in {"length": per_pair}, or list the names '
            "of some of the model's measures."
        )
    return {
        name: _checked(mdp, name, given[name] if is_named else measure_named(mdp, name))
        for name in names
    }


def _checked(mdp: MDP, name: str, given: Any) -> Floats:
    subject = f"The feature {name!r}"
    numbers = mdp.dynamics.zero_if_terminal(per_pair(subject, given, mdp.space)).copy()
    bad = first(~np.isfinite(numbers))
    if bad is not None:
        raise ModelError(
            f"{subject} is {numbers[bad]} for {mdp.space.name_pairs([bad])}; give a finite number."
        )
    return numbers


@dataclass(frozen=True, eq=False)
class Part:
    """A number for each state, action or pair. Names are numbered in the order of their listing."""

    name: str
    numbers: Floats
    index: Ints | None  # each pair's place in the numbers, if they do not follow the pairs
    is_name: bool = False

    def at(self, pairs: Ints | slice) -> Floats:
        return self.numbers[pairs if self.index is None else self.index[pairs]]


@dataclass(eq=False)
class Block:
    """Columns of F, and the shapes that the prior of their coefficients may be a sum of.

    A shape is a matrix Z, which stands for the covariance ZZᵀ, scaled to a mean variance of 1.
    A break is a shape of one column: a jump or a kink at one knot.
    """

    name: str
    rows: Callable[[Ints], Sparse]  # those of some pairs
    shapes: Sequence[Floats]
    breaks: Floats
    part: Part | None = None  # what it is a curve in, if it is one
    is_given: bool = False  # by the user, who vouches for its first shape: the slope

    @property
    def size(self) -> int:
        return len(self.breaks)

    @property
    def n_scales(self) -> int:
        return len(self.shapes) + len(self.breaks.T)

    @cached_property
    def covariances(self) -> Floats:
        return np.array([z @ z.T * (self.size / np.sum(z**2)) for z in self.shapes])

    def covariance(self, scales: Floats) -> Floats:
        """The prior's, given a variance for each shape and then for each break."""
        whole, local = np.split(scales, [len(self.shapes)])
        covariance: Floats = self.covariances.T @ whole + (self.breaks * local) @ self.breaks.T
        return covariance


class _Axis(NamedTuple):
    part: Part
    knots: Floats

    def hats(self, numbers: Floats) -> tuple[Ints, Floats]:
        """The two knots around each number, and its weights on them."""
        place = np.interp(numbers, self.knots, np.arange(len(self.knots)))
        left = np.minimum(place.astype(np.int32), len(self.knots) - 2)
        share = place - left
        return np.column_stack([left, left + 1]), np.column_stack([1 - share, share])

    def grades(self) -> list[Floats]:
        """A slope, a smooth curve, and heights that are unrelated. Each has a mean of 0."""
        free = _centred(np.eye(len(self.knots)))
        if self.part.is_name or len(self.knots) == 2:
            return [free] * 3
        return [_centred(self._places), _centred(np.exp(-8 * self._distances**2)), free]

    def shapes(self) -> tuple[list[Floats], Floats]:
        """A slope, many small kinks, many small jumps, unrelated heights, the ends; and breaks."""
        free = _centred(np.eye(len(self.knots)))
        if len(self.knots) == 2:
            return [free], free[:, :0]
        places = self._places
        widths = np.sqrt(np.diff(places[:, 0]))
        slope = _centred(places)
        jumps = _centred((places > places[:-1].T).astype(float))
        kinks = _centred(np.maximum(places - places[1:-1].T, 0))
        kinks -= slope @ (slope.T @ kinks) / np.sum(slope**2)
        ends = [jumps[:, :1], jumps[:, -1:]]  # an empty store or a full queue often stands out
        whole = [slope, kinks * widths[1:], jumps * widths, free, *ends]
        return whole, np.hstack([jumps[:, 1:-1], kinks])

    @property
    def _places(self) -> Floats:
        places: Floats = (self.knots[:, None] - self.knots[0]) / np.ptp(self.knots)
        return places

    @property
    def _distances(self) -> Floats:
        return self._places - self._places.T


def _centred(shape: Floats) -> Floats:
    centred: Floats = shape - shape.mean(axis=0)
    return centred


def blocks_of(mdp: MDP, features: Mapping[str, Floats]) -> list[Block]:
    """The constant, then curves, then as many surfaces as there is room for."""
    space = mdp.space
    live = space.live_pairs
    states = _label_parts(space.state_labels, space.pair_states)
    actions = _label_parts(space.action_labels, space.pair_actions)
    given = [Part(name, numbers, None) for name, numbers in features.items()]
    ending = mdp.ending + mdp.transitions @ space.terminal.astype(float)
    parts = _distinct([*given, *actions, *states], live)
    curves = _distinct([*parts, Part("the chance of ending", ending, None)], live)
    arrivals = [part for part in states if varies(part.numbers)]

    most = int(np.clip(_CURVE_COLUMNS // max(len(curves) + len(arrivals), 1), 3, _CURVE_KNOTS))
    one = np.ones((1, 1))
    blocks = [
        Block("", lambda pairs: sparse.csr_array(np.ones((len(pairs), 1))), [one], one[:, :0])
    ]
    blocks += [_curve(_axis(part, part.at(live), most), part in given) for part in curves]
    blocks += [_arrival(mdp, _axis(part, part.numbers, most)) for part in arrivals]
    room = _MOST_COLUMNS - sum(block.size for block in blocks)
    for block in _joint_blocks(parts, states, actions, live):
        if block.size <= room:
            blocks.append(block)
            room -= block.size
    return blocks


def _joint_blocks(
    parts: list[Part], states: list[Part], actions: list[Part], live: Ints
) -> Iterator[Block]:
    """Two parts at once; two of the state with one of the action; and two parts' difference."""
    axes = {}
    for part in parts:
        axes[part] = _axis(part, part.at(live), _FEW_LEVELS if part.is_name else _SURFACE_KNOTS)
    for two in combinations(axes.values(), 2):
        few, many = sorted(two, key=lambda axis: len(axis.knots))
        if few.part.is_name and not many.part.is_name:  # a curve for each name has room for more
            many = _axis(many.part, many.part.at(live), max(60 // len(few.knots), _SURFACE_KNOTS))
            two = (few, many)
        yield _surface(two)
    for action in (part for part in actions if part in axes):
        for two in combinations((axes[part] for part in states if part in axes), 2):
            yield _surface((axes[action], *two))
    numbered = [part for part in parts if part.index is not None and not part.is_name]
    wide = [part for part in numbered if len(axes[part].knots) == _SURFACE_KNOTS]
    for one, other in combinations(wide[:4], 2):
        difference = Part(
            f"{one.name} - {other.name}", one.at(slice(None)) - other.at(slice(None)), None
        )
        if varies(difference.at(live)):
            yield _curve(_axis(difference, difference.at(live), _CURVE_KNOTS))


def _label_parts(labels: Labels, index: Ints) -> list[Part]:
    """A part for each field of the labels. A field of both numbers and names makes two."""
    if isinstance(labels.labels, range):
        return [Part(labels.kind, np.array(labels.labels, dtype=float), index)]
    fields: dict[str, list[Any]] = {}
    for position, label in enumerate(labels.labels):
        for name, value in _fields(labels.kind, label):
            if name not in fields and len(fields) < _MOST_PARTS:
                fields[name] = [None] * len(labels)
            if name in fields:
                fields[name][position] = value
    parts = []
    for name, values in fields.items():
        numbers = np.array([_as_number(value) for value in values])
        is_number = ~np.isnan(numbers)
        if is_number.any():
            parts.append(Part(name, np.where(is_number, numbers, np.nanmin(numbers)), index))
        if not is_number.all():
            order: dict[Any, int] = {}
            names = (0 if real else value for value, real in zip(values, is_number, strict=True))
            codes = np.array([order.setdefault(value, len(order)) for value in names], float)
            parts.append(Part(name, codes, index, is_name=True))
    return parts


def _as_number(value: Any) -> float:
    """NaN for anything but a number of a size to do sums with."""
    is_number = isinstance(value, Real)
    return float(value) if is_number and abs(value) < LARGEST_VALUE else np.nan


def _fields(name: str, label: Any) -> Iterator[tuple[str, Any]]:
    if not isinstance(label, tuple):
        yield name, label
        return
    names = getattr(label, "_fields", None) or (f"{name}[{place}]" for place in range(len(label)))
    for field, value in zip(names, label, strict=True):
        yield from _fields(field, value)


def _distinct(parts: list[Part], live: Ints) -> list[Part]:
    """Those that vary by more than rounding, and repeat no earlier one."""
    kept: dict[bytes, Part] = {}
    for part in parts:
        numbers = part.at(live)
        if varies(numbers):
            kept.setdefault(numbers.tobytes(), part)
    return list(kept.values())


def varies(numbers: Floats) -> bool:
    return bool(np.ptp(numbers) > NEGLIGIBLE * np.abs(numbers).max())


def _axis(part: Part, numbers: Floats, most: int) -> _Axis:
    """Knots at the distinct numbers, or at some of them: evenly by rank, and two at each end."""
    distinct = np.unique(numbers)
    # Numbers that differ by rounding alone get one knot.
    distinct = distinct[np.diff(distinct, prepend=-np.inf) > SIX_DIGITS * np.ptp(distinct)]
    if len(distinct) <= most or most <= _FEW_LEVELS:
        return _Axis(part, distinct[evenly(len(distinct), most)])
    inner = 1 + evenly(len(distinct) - 2, most - 2)
    return _Axis(part, distinct[[0, *inner, -1]])


def _matrix(columns: Ints, weights: Floats, size: int) -> Sparse:
    starts = np.arange(0, columns.size + 1, columns.shape[1], dtype=np.int32)
    matrix = sparse.csr_array((weights.ravel(), columns.ravel(), starts), (len(columns), size))
    matrix.eliminate_zeros()
    return matrix


def _curve(axis: _Axis, is_given: bool = False) -> Block:
    def rows(pairs: Ints) -> Sparse:
        return _matrix(*axis.hats(axis.part.at(pairs)), len(axis.knots))

    return Block(axis.part.name, rows, *axis.shapes(), axis.part, is_given)


def _arrival(mdp: MDP, axis: _Axis) -> Block:
    """A cost that falls due on arrival: the mean of a curve over the next states."""
    hats = _matrix(*axis.hats(axis.part.numbers), len(axis.knots))
    moves = mdp.transitions
    return Block(f"next {axis.part.name}", lambda pairs: moves[pairs] @ hats, *axis.shapes())


def _surface(axes: Sequence[_Axis]) -> Block:
    def rows(pairs: Ints) -> Sparse:
        columns = np.zeros((len(pairs), 1), dtype=np.int32)
        weights = np.ones((len(pairs), 1))
        size = 1
        for axis in axes:
            knots, shares = axis.hats(axis.part.at(pairs))
            size *= len(axis.knots)
            columns = len(axis.knots) * np.repeat(columns, 2, axis=1) + np.tile(
                knots, len(weights.T)
            )
            weights = np.repeat(weights, 2, axis=1) * np.tile(shares, len(weights.T))
        return _matrix(columns, weights, size)

    grades = zip(*(axis.grades() for axis in axes), strict=True)
    shapes = [reduce(np.kron, grade) for grade in grades]
    are_names = all(axis.part.is_name or len(axis.knots) == 2 for axis in axes)
    name = " × ".join(axis.part.name for axis in axes)
    return Block(name, rows, shapes[: 1 if are_names else 3], shapes[0][:, :0])
