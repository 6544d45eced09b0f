"""Costs that move: finding when they changed, and how much of the past to forget.

The tally is kept as it stood at a few earlier moments, closer together near the present. At each
of them, the samples before are tested against those since. Nothing is forgotten until a test
fails, so steady costs lose nothing. Then the older means are moved by the shift that the pairs
share, and count for as much as a mean whose cost has since jumped by the amount that was found.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from lpmdp._base.arrays import Bools, Floats, Ints
from lpmdp._base.tolerances import ACCURATE, NEGLIGIBLE, TINY
from lpmdp.data.observations import Dated, Observations, Tally
from lpmdp.inference.belief import evenly
from lpmdp.inference.trend import find_trend

_MOMENTS = 8
_SPANS = 64  # of a dated log
_RARITY = 9.0  # a test on steady costs fails with a chance below e⁻⁹
_CLEAR = 9.0  # a pair's evidence, as a squared z, that it had a part in a change already found


class Sums(NamedTuple):
    """The part of a tally that can be added and taken away. Counts may be fractions."""

    count: Floats  # type: ignore[assignment]
    mean: Floats
    squares: Floats

    def plus(self, other: "Sums", sign: float = 1.0) -> "Sums":
        count = self.count + sign * other.count
        is_left = count > NEGLIGIBLE * self.count
        share = sign * other.count / np.where(is_left, count, np.inf)
        gap = other.mean - self.mean
        squares = self.squares + sign * other.squares + gap**2 * self.count * share
        return Sums(count * is_left, self.mean + share * gap, np.maximum(squares, 0) * is_left)

    def minus(self, other: "Sums") -> "Sums":
        return self.plus(other, -1.0)

    def faded(self, kept: Floats, shift: float) -> "Sums":
        return Sums(self.count * kept, self.mean + shift, self.squares * kept)

    @property
    def variance(self) -> Floats:
        return self.squares / np.maximum(self.count - 1, 1)


class Contrast:
    """The samples before a moment against those since, on the pairs that have both."""

    def __init__(self, before: Sums, whole: Sums):
        since = whole.minus(before)
        self.before = before
        self.is_compared: Bools = (before.count > 0) & (since.count > 0) & (whole.count > 2)
        total = np.maximum(whole.count, TINY)
        self.size = np.where(self.is_compared, before.count * since.count / total, 0.0)
        self.difference = since.mean - before.mean
        # A rare large cost on either side widens the noise, and so does not pass for a change.
        sides = (before.variance * since.count + since.variance * before.count) / total
        rounding = (ACCURATE * whole.mean) ** 2 + TINY
        self.noise = np.maximum(np.maximum(whole.variance, sides), rounding)
        self.within = (before.squares + since.squares) / np.maximum(whole.count - 2, 1)
        self.evidence = self._evidence(self.difference)

    def _evidence(self, difference: Floats) -> Floats:
        """About z² for a small difference, but less for a large one that few samples vouch for."""
        squares = np.where(self.is_compared, difference, 0.0) ** 2
        ratio = squares / (self.noise + ACCURATE**2 * squares)  # finite, even with no noise
        evidence: Floats = self.size * np.log1p(ratio)
        return evidence

    def _is_widespread(self, evidence: Floats, rarity: float) -> bool:
        """A χ² test, in which no one pair counts for much. The bound is Laurent and Massart's."""
        size = self.size[self.is_compared]
        chance = size * np.log1p(1 / size)  # bounds the mean evidence, whatever the noise's law
        excess = np.minimum(evidence, _CLEAR).sum() - chance.sum()
        spread = np.sum(chance**2)
        return bool(excess > 2 * np.sqrt(spread * rarity) + 2 * rarity + 0.05 * spread)

    @property
    def is_widespread(self) -> bool:
        return self._is_widespread(self.evidence, _RARITY)

    @property
    def strength(self) -> float:
        """How well a change at this moment explains the samples, or 0 if chance could."""
        compared = int(self.is_compared.sum())
        if self.is_widespread:
            return float(self.evidence.sum())
        is_alarming = self.evidence.max() > 2 * (_RARITY + 1 + np.log(max(compared, 1)))
        return float(self.evidence[self.evidence > _CLEAR].sum()) if is_alarming else 0.0

    def jumps(self) -> tuple[float, Floats]:
        """The shift that all the pairs share, and the variance of each one's own jump."""
        if not self.is_widespread:
            return 0.0, np.where(self.evidence > _CLEAR, self.difference**2, 0.0)
        pairs = self.is_compared
        chance = (self.within[pairs] + np.median(self.within[pairs])) / 2 / self.size[pairs]
        moves = self.difference[pairs]
        jump = float(np.var(moves))
        for _ in range(5):
            weights = (jump + TINY) / (jump + chance + TINY)
            shift = float(np.average(moves, weights=weights))
            jump = max(
                np.average((moves - shift) ** 2 - chance, weights=weights**2), ACCURATE * jump
            )
        own = self._evidence(self.difference - shift)
        if not self._is_widespread(own, 2.0):
            jump = 0.0
        return shift, np.maximum(jump, np.where(own > _CLEAR, (self.difference - shift) ** 2, 0.0))


class Memory:
    """What a growing tally says of the present costs. A dated log is first gone through in order.

    Attributes
    ----------
    tally : Tally
        The samples that still count, as of the last `review`.
    outdated : ndarray
        The pairs that were never measured after a change in which they may have had a part.
    """

    tally: Tally

    def __init__(self, observations: Observations, memory: Mapping[str, Any] | None = None):
        self._observations = observations
        self._space = observations.mdp.space
        memory = memory or {}
        nothing = np.zeros((3, self._space.n_pairs))
        self._seen = Sums(*memory.get("seen", nothing))
        self._past = [Sums(*sums) for sums in memory.get("past", [nothing])]
        self._times: list[int] = list(memory.get("times", [0]))  # the samples seen by each moment
        self._moved: Ints = memory.get("moved", np.zeros(0, dtype=np.int64))
        self._changes: int = memory.get("changes", 0)
        self._changed_at: int = memory.get("changed_at", 0)
        self.outdated = np.zeros(self._space.n_pairs, dtype=bool)
        dated = observations.dated
        self._trend = None if dated is None else find_trend(dated)
        if dated is not None and not memory:
            self._go_through(dated)
        self.review()

    def memory(self) -> dict[str, Any]:
        return {
            "seen": np.array(self._seen),
            "past": [np.array(sums) for sums in self._past],
            "times": list(self._times),
            "moved": self._moved,
            "changes": self._changes,
            "changed_at": self._changed_at,
        }

    @property
    def _is_adjusted(self) -> bool:
        return bool(self._changes or (self._trend and self._trend.is_line))

    def _go_through(self, dated: Dated) -> None:
        """Take out any trend that the pairs share, which alone can speak for those given up."""
        assert self._trend is not None
        levelled = self._trend.applied(dated) if self._trend.is_line else dated
        order = np.argsort(dated.time, kind="stable")
        edges = np.unique(dated.time[order][evenly(len(order), _SPANS)])
        spans = np.searchsorted(edges, dated.time)
        for span in range(len(edges)):
            part = Dated._make(column[spans == span] for column in levelled)
            self._add(self._past[-1].plus(self._sums_of(part)), self._times[-1] + part.count.sum())
        self._seen = self._sums_of(dated)
        if self._trend.is_tangled and not self._changes:  # they moved, but no moment stands out
            recent = dated.pairs[spans >= 0.75 * spans.max()]
            self.outdated = (self._seen.count > 0) & (
                np.bincount(recent, None, len(self.outdated)) == 0
            )

    def _sums_of(self, dated: Dated) -> Sums:
        def total(per_entry: Floats | Ints) -> Floats:
            return np.bincount(dated.pairs, per_entry, self._space.n_pairs).astype(float)

        count = total(dated.count)
        mean = total(dated.count * dated.mean) / np.maximum(count, 1)
        squares = total(dated.squares + dated.count * (dated.mean - mean[dated.pairs]) ** 2)
        return Sums(self._space.zero_if_terminal(count), mean, squares)

    def review(self) -> bool:
        """Take the samples that have come since the last review as one moment. True on a change."""
        changes = self._changes
        tally = self.tally = self._observations.tally
        count = self._space.zero_if_terminal(tally.count.astype(float))
        seen = Sums(count, tally.mean.copy(), tally.squares.copy())
        if (count > self._seen.count).any():
            whole = self._past[-1].plus(seen.minus(self._seen)) if self._is_adjusted else seen
            self._seen = seen
            self._add(whole, tally.count.sum())
        if self._is_adjusted:
            count, mean, squares = self._past[-1]
            reach = np.sqrt(squares)  # no sample that still counts lies further from the mean
            lowest = np.clip(tally.lowest, mean - reach, mean)
            highest = np.clip(tally.highest, mean, mean + reach)
            self.tally = Tally(count, mean, squares, lowest, highest)  # type: ignore[arg-type]
        return self._changes > changes

    def _add(self, whole: Sums, time: int) -> None:
        """Make this the present, and drop the moment whose neighbours are closest for their age."""
        self.outdated &= whole.count <= self._past[-1].count
        self._past.append(whole)
        self._times.append(int(time))
        strengths = [Contrast(before, whole).strength for before in self._past[1:-1]]
        if any(strengths):
            self._forget(1 + int(np.argmax(strengths)))
        if len(self._past) > _MOMENTS + 1:
            totals = np.array([sums.count.sum() for sums in self._past])
            gaps = (totals[2:] - totals[:-2]) / (totals[-1] - totals[1:-1] + TINY)
            place = 1 + int(np.argmin(gaps))
            del self._past[place], self._times[place]

    def _forget(self, place: int) -> None:
        before = self._past[place]
        contrast = Contrast(before, self._past[-1])
        shift, jumps = contrast.jumps()
        # The variance of an older mean grows from noise/count by that of the jump. That counts
        # double, since costs that are still moving have gone further than the newer mean shows.
        noise = np.where(contrast.within > 0, contrast.within, np.median(contrast.within))
        noise = noise + ACCURATE * jumps + TINY
        kept = noise / (noise + 2 * before.count * jumps)

        is_moved = (contrast.evidence > _CLEAR) & (not contrast.is_widespread)
        are_most_moved = 2 * is_moved.sum() >= contrast.is_compared.sum()
        is_unmeasured = (before.count > 0) & (self._past[-1].minus(before).count == 0)
        self.outdated |= is_unmeasured & ((kept < 0.5) | are_most_moved)

        faded = before.faded(kept, shift)
        self._past[:place] = [sums.faded(kept, shift) for sums in self._past[:place]]
        self._past[place:] = [faded.plus(sums.minus(before)) for sums in self._past[place:]]
        self._moved = np.flatnonzero(is_moved)
        self._changes += 1
        self._changed_at = self._times[place]

    @property
    def change(self) -> str:
        """What was found, in a sentence or two. It is empty if the costs seem steady."""
        sense = self._observations.mdp.sense
        found = []
        if self._trend and (self._trend.is_line or (self._trend.moves and not self._changes)):
            found.append(f"{self._trend.words(sense)}.")
        if self._changes:
            when = f"after about {self._changed_at:,} samples"
            if len(self._moved):
                when += f" ({self._space.name_pairs(self._moved, 3)})"
            if self._changes == 1:
                found.append(f"A change in the {sense}s was found {when}.")
            else:
                found.append(
                    f"{self._changes:,} changes in the {sense}s were found, the last {when}."
                )
        if self._is_adjusted:
            found.append("The estimates follow the change.")
        return " ".join(found)
