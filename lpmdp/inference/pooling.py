"""The belief that pools the pairs: by a regression, or by clusters of like costs if better."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from lpmdp._base.arrays import Floats, Ints, Sparse
from lpmdp.data.observations import Tally
from lpmdp.inference.belief import (
    FEWEST_MEANS,
    Belief,
    Shared,
    cluster_scores,
    clustered,
    rows_of,
    separately,
    stein_risk,
)
from lpmdp.inference.features import Block, blocks_of
from lpmdp.inference.regression import Regression, Structure, first_guess, in_use
from lpmdp.model.mdp import MDP

_MOST_STUDIED = 10_000  # pairs, from which the structure is learned
# It is learned again when Σ√n has grown by this factor: half as often while it is not in use, and
# again half as often once the pairs have many samples each.
_REGROWTH = 1.3
_MANY = 20
_LEAST_LEAD = 5.0  # in log likelihood, over the clusters
_MOST_BEYOND = 0.1  # the share of the pairs whose labels may lie beyond all those seen


class Pool:
    """The belief of one run, which starts each fit from the last one."""

    def __init__(
        self, mdp: MDP, features: Mapping[str, Floats], memory: Mapping[str, Any] | None = None
    ):
        memory = memory or {}
        self._mdp = mdp
        self._features = features
        self._structure = Structure(**memory["structure"]) if memory else None
        self._progress: float = memory.get("progress", 0.0)
        self._is_best: bool = memory.get("is_best", False)
        self._whole: tuple[list[Block], Sparse] | None = None

    def memory(self) -> dict[str, Any]:
        if self._structure is None:
            return {}
        structure = self._structure._asdict()
        return {"structure": structure, "progress": self._progress, "is_best": self._is_best}

    @cached_property
    def _blocks(self) -> list[Block]:
        return blocks_of(self._mdp, self._features)

    @cached_property
    def _all(self) -> Sparse:
        return _columns(self._blocks, np.arange(self._mdp.space.n_pairs))

    def learn(self, tally: Tally, afresh: bool = False, is_cautious: bool = False) -> None:
        """Learn the structure, unless little has come since the last time."""
        known = None if afresh else self._structure
        progress = float(np.sqrt(tally.count).sum())  # a pair's first samples tell the most
        has_many = tally.count.sum() > _MANY * len(tally.count)
        patience = (1 if self._is_best else 2) * (2 if has_many else 1)
        if known and progress < _REGROWTH**patience * self._progress:
            return
        self._structure = None
        live = self._mdp.dynamics.live_pairs
        seen = live[tally.count[live] > 0]
        has_unseen = len(seen) < len(live)
        if len(seen) < (2 if self._features else FEWEST_MEANS) or not np.ptp(tally.mean[seen]):
            return
        if has_unseen and not self._features and self._would_extrapolate(seen):
            return
        if len(seen) > _MOST_STUDIED:
            # At random, since a stride could fall in step with the actions.
            seen = np.sort(np.random.default_rng(0).choice(seen, _MOST_STUDIED, replace=False))
        is_small = len(tally.count) <= _MOST_STUDIED
        columns = self._all[seen] if is_small else _columns(self._blocks, seen)
        studied = rows_of(tally, seen)
        fit = Regression(
            self._blocks, columns, studied, known or first_guess(self._blocks, studied)
        )
        fit.learn(is_cautious)
        self._structure = fit.structure
        self._progress = progress
        self._is_best = _beats_clusters(fit, studied, has_unseen)

    def _would_extrapolate(self, seen: Ints) -> bool:
        """Whether the samples keep to a corner of the model, as those of one habit do."""
        for part in (block.part for block in self._blocks if block.part is not None):
            every, met = part.at(self._mdp.dynamics.live_pairs), part.at(seen)
            if np.mean((every < met.min()) | (every > met.max())) > _MOST_BEYOND:
                return True
        return False

    def belief(self, tally: Tally, is_final: bool = True) -> Belief:
        """The regression's belief, or that of the clusters if they do as well."""
        if self._structure and self._is_best:
            return self.pooled(tally)
        return clustered(separately(self._mdp.dynamics, tally), is_final)

    def pooled(self, tally: Tally) -> Belief:
        """The regression's belief, if there were samples enough to learn a structure from."""
        dynamics = self._mdp.dynamics
        if self._structure is None:
            return separately(dynamics, tally)
        blocks, structure = in_use(self._blocks, self._structure)
        if self._whole is None or self._whole[0] != blocks:
            self._whole = None  # so that two are never held at once
            self._whole = blocks, _columns(blocks, np.arange(dynamics.n_pairs))
        columns = self._whole[1]
        counted = tally._replace(count=tally.count * ~dynamics.spread(dynamics.terminal))
        fit = Regression(blocks, columns, counted, structure)
        fit.estimate()

        def in_costs(variances: Floats) -> Floats:
            return dynamics.zero_if_terminal(structure.unit * np.sqrt(variances))

        reliance = dynamics.zero_if_terminal(fit.reliance)
        return Belief(
            mean=dynamics.with_terminal_costs(structure.origin + structure.unit * fit.estimates),
            sd=in_costs(fit.variances),
            own_sd=in_costs(fit.own_variance),
            noise=in_costs(fit.noise),
            tally=tally,
            shared=Shared(reliance, columns, structure.unit * fit.root),
            pooled_by=fit.names(),
        )


def _columns(blocks: list[Block], pairs: Ints) -> Sparse:
    return sparse.hstack([block.rows(pairs) for block in blocks], format="csr")


def _beats_clusters(fit: Regression, tally: Tally, has_unseen: bool) -> bool:
    """Whether the regression foretells a pair's mean better than the clusters do, and errs less.

    Clusters that lie far apart foretell badly, but are exact once a pair has a few samples.
    """
    has_shapes = bool(fit.structure.scales[1:].any())
    if not has_shapes or len(fit.means) < FEWEST_MEANS:
        return has_shapes
    errors = np.sqrt(fit.noise / tally.count)
    densities, risks = cluster_scores(fit.means, errors)
    savings = risks - stein_risk((fit.estimates - fit.means) / errors, fit.variances / errors**2)
    # No one pair may decide it.
    lead, saving = np.clip([fit.log_densities - densities, savings], -5, 5).sum(axis=1)
    return bool(lead > _LEAST_LEAD and (has_unseen or saving > 0))
