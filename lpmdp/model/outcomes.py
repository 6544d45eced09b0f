"""What can happen after each pair, how often it was counted, and what it costs when it does."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from scipy import sparse

from lpmdp._base.arrays import Bools, Floats, Ints, ReadOnlyArrays, Sparse, first, read_only
from lpmdp._base.errors import ModelError
from lpmdp._base.tolerances import are_equal
from lpmdp.model.dynamics import Dynamics, sealed

ENDS = -1  # the next state of an outcome that ends the episode
COST = "cost"  # its name among the amounts, which no measure may take


@dataclass(frozen=True, eq=False)
class Outcomes(ReadOnlyArrays):
    """Pair p has the outcomes first[p]:first[p + 1]. Several may lead to one state.

    An outcome of probability 0 can be listed, to say that it is possible or what it would cost.
    """

    first: Ints
    probability: Floats
    next_state: Ints
    names: tuple[str, ...] = ()  # of the cost and the measures that `amounts` holds
    amounts: Floats = field(default_factory=lambda: np.zeros((0, 0)))  # names by outcomes
    reached: Ints | None = None  # as `next_state`, with the state in which an episode ends
    count: Floats | None = None
    # Names by pairs: whether the amount was given otherwise for some move that is not listed.
    uneven: Bools | None = None

    @classmethod
    def of(cls, rows: Sparse, ending: Floats, can_end: Bools | None = None) -> "Outcomes":
        """An outcome for each stored entry, and one for each pair that can end."""
        can_end = ending > 0 if can_end is None else can_end
        places = rows.indptr[np.flatnonzero(can_end) + 1]
        return cls(
            np.concatenate([[0], np.cumsum(np.diff(rows.indptr) + can_end)]),
            np.insert(rows.data, places, ending[can_end]),
            np.insert(rows.indices, places, ENDS),
        )

    @property
    def pair(self) -> Ints:
        return read_only(np.repeat(np.arange(len(self.first) - 1), np.diff(self.first)))

    @property
    def place(self) -> Ints:
        """Where each outcome leaves one, even if the episode ends there. ENDS if not known."""
        return self.next_state if self.reached is None else self.reached

    @property
    def by_name(self) -> dict[str, Floats]:
        return dict(zip(self.names, self.amounts, strict=True))

    @property
    def cost(self) -> Floats:
        costs: Floats = self.amounts[self.names.index(COST)]
        return costs

    def with_amounts(self, amounts: Mapping[str, Floats]) -> "Outcomes":
        table = np.array([*amounts.values()]).reshape(len(amounts), len(self.probability))
        return replace(self, names=tuple(amounts), amounts=table, uneven=None)

    def filled(self, by_pair: Mapping[str, Floats]) -> "Outcomes":
        """With each of these amounts: its own, or else the pair's for every outcome."""
        own, lengths = self.by_name, np.diff(self.first)
        if by_pair.keys() <= own.keys():
            return self
        spread = {name: np.repeat(by_pair[name], lengths) for name in by_pair if name not in own}
        return self.with_amounts(own | spread)

    def only(self, rows: Bools) -> "Outcomes":
        if rows.all():
            return self
        return self._taken(np.flatnonzero(rows), np.append(0, np.cumsum(rows))[self.first])

    def _taken(self, rows: Ints, first: Ints) -> "Outcomes":
        return replace(
            self,
            first=first,
            probability=self.probability[rows],
            next_state=self.next_state[rows],
            amounts=self.amounts.take(rows, axis=1) if self.names else self.amounts,
            reached=None if self.reached is None else self.reached[rows],
            count=None if self.count is None else self.count[rows],
        )

    def possible(self) -> "Outcomes":
        return self.only(self.probability > 0)

    def varies(self, amounts: Floats) -> Bools:
        """The pairs whose outcomes do not all have the same amount."""
        starts = self.first[:-1]
        differs = amounts != np.repeat(amounts[starts], np.diff(self.first))
        if not differs.any():
            return np.zeros(len(starts), dtype=bool)
        return np.logical_or.reduceat(differs, starts)

    @cached_property
    def _varying(self) -> dict[str, Bools]:
        return {name: self.varies(amounts) for name, amounts in self.by_name.items()}

    def depends(self, row: int) -> Bools:
        """The pairs in which the amount `names[row]` depends on the move, listed or not."""
        varies = self._varying[self.names[row]]
        return varies if self.uneven is None else varies | self.uneven[row]

    def mean(self, amounts: Floats, varies: Bools | None = None) -> Floats:
        """Each pair's expected amount. One that is certain is kept to the last digit."""
        starts = self.first[:-1]
        varies = self.varies(amounts) if varies is None else varies
        if not varies.any():
            return amounts[starts]
        expected = np.add.reduceat(self.probability * amounts, starts)
        return np.where(varies, expected, amounts[starts])

    def means(self) -> dict[str, Floats]:
        own = self.possible()
        return {name: own.mean(each, own._varying[name]) for name, each in own.by_name.items()}

    def merged(self, n_states: int) -> tuple[Sparse, Floats]:
        """A row of transitions for each pair, and each pair's chance of ending."""
        ends = self.next_state == ENDS
        ending = np.zeros(len(self.first) - 1)
        moving = self.probability
        if ends.any():
            ending = np.add.reduceat(self.probability * ends, self.first[:-1])
            moving = self.probability * ~ends
        parts = (moving, np.maximum(self.next_state, 0), self.first.astype(np.int32))
        return sparse.csr_array(parts, shape=(len(ending), n_states)), ending

    def reweighed(
        self, dynamics: Dynamics, name_move: Callable[[int, int], str]
    ) -> tuple["Outcomes", Bools]:
        """These outcomes under other transitions, and the pairs whose chances have changed.

        The outcomes of one move keep their shares of it. Nothing is counted any more.
        """
        new = Outcomes.of(dynamics.transitions, dynamics.ending)
        keys = [one.pair * (dynamics.n_states + 1) + one.next_state for one in (self, new)]
        moves, numbers = np.unique(np.concatenate(keys), return_inverse=True)
        own, wanted = np.split(numbers, [len(self.probability)])
        ways = np.bincount(own, minlength=len(moves))
        before = np.bincount(own, self.probability, len(moves))
        after = np.bincount(wanted, new.probability, len(moves))
        for row, what in enumerate(self.names):
            is_blank = np.bincount(own, ~np.isfinite(self.amounts[row]), len(moves)) > 0
            unknown = (before == 0) & ((ways != 1) | is_blank)
            bad = first(unknown[wanted] & self.depends(row)[new.pair])
            if bad is not None:
                raise _no_amount(what, name_move(int(new.pair[bad]), int(new.next_state[bad])))

        is_same = are_equal(before, after, terms=ways)
        shares = np.divide(self.probability, before[own], out=1 / ways[own], where=before[own] > 0)
        chances = np.where(is_same[own], self.probability, shares * after[own])
        # A move that is new to a pair is a copy of the pair's first outcome, with another target.
        added = new.only(ways[wanted] == 0)
        order = np.argsort(np.append(self.pair, added.pair), kind="stable")
        sources = np.append(np.arange(len(own)), self.first[added.pair])[order]
        joined = replace(
            self._taken(sources, self.first + added.first),
            probability=np.append(chances, added.probability)[order],
            next_state=np.append(self.next_state, added.next_state)[order],
            reached=None if self.reached is None else np.append(self.reached, added.place)[order],
            count=None,
        )
        return joined, np.bincount(self.pair, ~is_same[own]) > 0

    @cached_property
    def _cumulative(self) -> Floats:
        return np.concatenate([[0.0], np.cumsum(self.probability)])

    def draw(self, pairs: Ints, rng: np.random.Generator) -> Ints:
        """One outcome for each of `pairs`, by bisection within each pair's own few outcomes."""
        low = self.first[pairs]
        last = self.first[pairs + 1] - 1
        target = self._cumulative[low] + rng.random(len(pairs))
        for power in reversed(range(int((last - low).max(initial=0)).bit_length())):
            trial = np.minimum(low + (1 << power), last)
            low += (self._cumulative[trial] <= target) * (trial - low)
        return low


def _no_amount(what: str, move: str) -> ModelError:
    which, mend = ("cost or reward", "costs= or rewards=")
    if what != COST:
        which, mend = f"measure {what!r}", "measures="
    return ModelError(
        f"The new transitions let {move}. That pair's {which} depends on the outcome, and the "
        f"model has none for this one. Build the model afresh, or give each pair's mean as {mend} "
        f"beside transitions=."
    )


@dataclass(frozen=True, eq=False)
class CostLaw:
    """What a model knows beyond its transitions and means. By default, nothing."""

    # The outcomes as the user listed them, if they have counts, amounts that depend on what
    # happens, or the states in which episodes end.
    listed: Outcomes | None = None
    noise_sd: float = 0.0  # of Gaussian noise on top of each sampled cost
    # By pair, the standard error that a log's noise leaves in the mean cost, beyond what the listed
    # outcomes show.
    cost_errors: Floats | None = None

    @classmethod
    def of(cls, listed: Outcomes | None) -> "CostLaw":
        """The law that keeps of these outcomes only what the transitions and means do not say."""
        if listed is None:
            return cls()
        depends = [bool(listed.depends(row).any()) for row in range(len(listed.names))]
        return cls._keeping(listed, depends)

    @classmethod
    def _keeping(cls, listed: Outcomes, rows: list[bool]) -> "CostLaw":
        if not any(rows) and listed.reached is None and listed.count is None:
            return cls()
        if all(rows):
            return cls(listed)
        names = tuple(name for name, kept in zip(listed.names, rows, strict=True) if kept)
        uneven = None if listed.uneven is None else listed.uneven[rows]
        return cls(replace(listed, names=names, amounts=listed.amounts[rows], uneven=uneven))

    def without(self, *names: str) -> "CostLaw":
        """What stays when these amounts are changed or hidden. The cost takes noise and errors."""
        if self.listed is None:
            is_noisy = self.noise_sd or self.cost_errors is not None
            return CostLaw() if is_noisy and COST in names else self
        law = self._keeping(self.listed, [name not in names for name in self.listed.names])
        return law if COST in names else replace(self, listed=law.listed)

    @property
    def is_counted(self) -> bool:
        return self.listed is not None and self.listed.count is not None

    @cached_property
    def outcomes(self) -> Outcomes | None:
        """All that can happen, if some cost depends on it."""
        if self.listed is None or COST not in self.listed.names:
            return None
        possible = self.listed.possible()
        return possible if possible._varying[COST].any() else None

    @property
    def arrivals(self) -> Outcomes | None:
        """The outcomes that end the episode, with the states in which they do so as `next_state`.

        No value depends on them, but what can be reached does.
        """
        listed = self.listed
        if listed is None or listed.reached is None:
            return None
        ends = (listed.next_state == ENDS) & (listed.probability > 0)
        return replace(listed, next_state=listed.reached).only(ends)

    def counts(self, n_states: int) -> tuple[Sparse, Floats] | None:
        """Each move's count, with the zeros that were listed, and each pair's count of endings."""
        listed = self.listed
        if listed is None or listed.count is None:
            return None
        ends = listed.next_state == ENDS
        starts = np.append(0, np.cumsum(~ends))[listed.first].astype(np.int32)
        parts = (listed.count[~ends], listed.next_state[~ends], starts)
        moves = sparse.csr_array(parts, shape=(len(starts) - 1, n_states))
        endings = np.add.reduceat(listed.count * ends, listed.first[:-1])
        can_end = np.logical_or.reduceat(ends, listed.first[:-1])
        return sealed(moves), read_only(np.where(can_end, endings, np.nan))

    def varies(self, n_pairs: int) -> Bools:
        """The pairs whose cost depends on the outcome."""
        if self.outcomes is None:
            return np.zeros(n_pairs, dtype=bool)
        return self.outcomes._varying[COST]

    def ended_in(self, pairs: Bools) -> "CostLaw":
        """The same law for a model in which these pairs end at once, as a terminal state's do."""
        listed = self.listed
        if listed is None:
            return self
        listed = listed.only((listed.probability > 0) | ~pairs[listed.pair])
        ends = pairs[listed.pair]
        count = None if listed.count is None else np.where(ends, 0.0, listed.count)
        next_state = np.where(ends, ENDS, listed.next_state)
        return replace(self, listed=replace(listed, next_state=next_state, count=count))

    def with_noise(self, costs: Floats, rng: np.random.Generator) -> Floats:
        if not self.noise_sd:
            return costs
        return costs + self.noise_sd * rng.standard_normal(len(costs))
