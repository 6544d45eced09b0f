"""Models that are plausible, given counted moves, a log of costs and uncertain parameters.

Many small models are solved faster as one. So draws come in a *stack*: a model whose states are
those of each draw in turn, with no move from one draw's states to another's.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import groupby
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from lpmdp._base.arrays import Floats, Ints, Sparse
from lpmdp._base.display import short
from lpmdp._base.errors import ModelError
from lpmdp._base.parallel import spawned
from lpmdp._base.tolerances import NEGLIGIBLE
from lpmdp.inference.belief import Belief
from lpmdp.model.dynamics import Dynamics
from lpmdp.model.inputs import is_frame
from lpmdp.model.labels import Labels
from lpmdp.model.mdp import MDP, known_costs, listed_outcomes, with_costs
from lpmdp.model.outcomes import ENDS, CostLaw
from lpmdp.model.policy import Policy, policy_of
from lpmdp.model.space import Space


def drawn_parameters(given: Any, draws: int, rng: np.random.Generator) -> dict[str, NDArray[Any]]:
    """Each parameter's value in each draw. A frame's rows are the draws, however many they are."""
    if not is_frame(given) and not isinstance(given, Mapping):
        raise ModelError(
            f"parameters is a {type(given).__name__}; give {{name: distribution}}, or a DataFrame "
            f"with a column for each parameter and a row for each draw."
        )
    if is_frame(given) and (given.empty or not given.columns.is_unique):
        raise ModelError("The frame of parameters needs some rows, and one column for each name.")
    drawn = {}
    for name, source in given.items():
        if not isinstance(name, str):
            raise ModelError(f"A parameter is named {name!r}; use the model's keyword, as text.")
        values = _column(name, source) if is_frame(given) else _sample(name, source, draws, rng)
        if values.dtype.kind == "f" and not np.isfinite(values).all():
            row = int(np.argmin(np.isfinite(values)))
            raise ModelError(f"The parameter {name!r} is {values[row]} in draw {row}; mend it.")
        drawn[name] = values
    return drawn


def _column(name: str, column: Any) -> NDArray[Any]:
    if column.isna().any():
        row = column.index[column.isna()].tolist()[0]
        raise ModelError(f"The parameter {name!r} is blank in row {row!r}; fill it in.")
    items = column.tolist()
    if not (all(isinstance(x, str) for x in items) or all(isinstance(x, Real) for x in items)):
        raise ModelError(f"The parameter {name!r} must hold only numbers, or only text.")
    return np.array(items)


def _sample(name: str, source: Any, draws: int, rng: np.random.Generator) -> NDArray[Any]:
    if isinstance(source, Real | str):
        return np.full(draws, source)
    try:
        if hasattr(source, "rvs"):
            values = np.asarray(source.rvs(size=draws, random_state=rng))
        else:
            values = np.asarray(source.sample(draws, rng=rng))
    except (AttributeError, TypeError, ValueError) as error:
        raise ModelError(
            f"The parameter {name!r} cannot be drawn ({error}). Give a frozen distribution from "
            f"scipy.stats, such as beta(2, 22), or uniform(low, high - low) for a range."
        ) from error
    if values.shape != (draws,):
        raise ModelError(
            f"The parameter {name!r} has several parts. Draw them yourself, and give parameters= "
            f"a DataFrame with a column for each."
        )
    return values


def naming(parameters: Mapping[str, NDArray[Any]], draw: int) -> str:
    values = ", ".join(f"{name}={short(one[draw].item())}" for name, one in parameters.items())
    return f"Draw {draw} ({values})" if values else f"Draw {draw}"


def built(model: Any, parameters: Mapping[str, NDArray[Any]], draw: int) -> MDP:
    """The model for one draw's parameters, with its probabilities and costs as given."""
    if isinstance(model, MDP):
        return model
    try:
        mdp = model(**{name: one[draw].item() for name, one in parameters.items()})
    except Exception as error:
        raise ModelError(
            f"{naming(parameters, draw)} builds no model. {type(error).__name__}: {error} "
            f"Mend the function, or give distributions that stay within what it takes."
        ) from error
    if not isinstance(mdp, MDP):
        raise ModelError(f"{naming(parameters, draw)} gave a {type(mdp).__name__}; return an MDP.")
    return mdp


@dataclass(frozen=True, eq=False)
class Plausible:
    """The source of draws. Each block of draws has its own seed, so any worker can make it."""

    model: MDP | Callable[..., MDP]
    parameters: Mapping[str, NDArray[Any]]
    like: MDP  # the first draw, whose states and actions all must have
    entropy: list[int]
    belief: Belief | None  # about the costs, if they come from a log
    unlogged: Ints  # the pairs that the log lacks, which keep the model's costs

    def _built(self, draw: int) -> MDP:
        mdp = built(self.model, self.parameters, draw)
        if _outline(mdp) != _outline(self.like):
            raise ModelError(
                f"{naming(self.parameters, draw)} gave {mdp!r}, and the first gave {self.like!r}. "
                f"Every draw must have the same states, actions, sense and measures, in one order."
            )
        return mdp

    def stacks(self, draws: Ints) -> Iterator[tuple[Ints, MDP]]:
        """These draws, stacked. A stack has one discount, so there may be several."""
        rng = spawned(self.entropy, int(draws[0]))
        if isinstance(self.model, MDP):
            yield draws, self._copies(self.model, len(draws), rng)
            return
        models = [(draw, self._copies(self._built(draw), 1, rng)) for draw in draws]
        for _, alike in groupby(models, key=lambda entry: entry[1].discount):
            numbers, parts = zip(*alike, strict=True)
            yield np.array(numbers), _joined(parts)

    def _copies(self, mdp: MDP, n: int, rng: np.random.Generator) -> MDP:
        if self.belief is not None and not len(self.unlogged):
            mdp = _free_of_costs(mdp)
        stack = _redrawn(mdp, n, rng) if mdp.law.is_counted else _joined([mdp] * n)
        if self.belief is None:
            return stack
        costs = np.array([self.belief.draw(rng) for _ in range(n)])
        costs[:, self.unlogged] = known_costs(stack, "assess").reshape(n, -1)[:, self.unlogged]
        return with_costs(stack, stack.given.with_terminal_costs(costs.ravel()))


def _free_of_costs(mdp: MDP) -> MDP:
    mdp = mdp.without_costs()
    return with_costs(mdp, mdp.given.with_terminal_costs(np.zeros(mdp.space.n_pairs)))


def _outline(mdp: MDP) -> tuple[Any, ...]:
    return mdp.space, mdp.sense, list(mdp.measures), mdp.costs is None


def _redrawn(mdp: MDP, n: int, rng: np.random.Generator) -> MDP:
    """A stack in which each pair's chances are a Dirichlet draw from its counts.

    A Dirichlet on the raw counts would give no chance to what has not been seen, and the solver
    would pick just the pairs whose failure has not come up yet. So about one more count is spread
    over each pair's listed outcomes.
    """
    listed = listed_outcomes(mdp)
    assert listed.count is not None
    starts = listed.first[:-1]
    lengths = np.diff(listed.first)
    n_states = mdp.space.n_states
    # How much the unseen weighs is itself in doubt, and alike for all the pairs of one draw.
    unseen = rng.standard_exponential((n, 1)) / np.repeat(lengths, lengths)
    chances = rng.standard_gamma(listed.count + unseen)
    chances += NEGLIGIBLE  # what is possible stays so, or the graph would differ between draws
    chances /= np.repeat(np.add.reduceat(chances, starts, axis=1), lengths, axis=1)

    def mean(amounts: Floats) -> Floats:
        if not listed.varies(amounts).any():
            return np.tile(amounts[starts], n)
        return np.add.reduceat(chances * amounts, starts, axis=1).ravel()

    moves = listed.next_state != ENDS
    columns = _tiled(listed.next_state[moves], n, n_states)
    per_row = np.tile(np.add.reduceat(moves.astype(np.int32), starts), n)
    rows = np.append(0, np.cumsum(per_row)).astype(np.int32)
    transitions = sparse.csr_array(
        ((chances if moves.all() else chances[:, moves]).ravel(), columns, rows),
        shape=(len(per_row), n * n_states),
    )
    transitions.sum_duplicates()
    measures = {name: mean(listed.by_name[name]) for name in mdp.measures}
    costs = mean(listed.cost)
    if mdp.law.cost_errors is not None:
        costs += rng.normal(0, np.tile(mdp.law.cost_errors, n))
    return _stack([mdp] * n, transitions, mean(1.0 - moves), costs, measures)


def _tiled(positions: Ints, n: int, stride: int) -> Ints:
    """The same positions in each of n draws of a stack, where a draw has `stride` of them."""
    tiled: Ints = (positions + stride * np.arange(n, dtype=positions.dtype)[:, None]).ravel()
    return tiled


def _joined(models: Any) -> MDP:
    if len(models) == 1:
        return with_costs(models[0], known_costs(models[0], "assess"))
    return _stack(
        models,
        sparse.block_diag([mdp.given.transitions for mdp in models], format="csr"),
        np.concatenate([mdp.given.ending for mdp in models]),
        np.concatenate([known_costs(mdp, "assess") for mdp in models]),
        {
            name: np.concatenate([mdp.measures[name] for mdp in models])
            for name in models[0].measures
        },
    )


def _stack(
    models: Any, transitions: Sparse, ending: Floats, costs: Floats, measures: dict[str, Floats]
) -> MDP:
    first: MDP = models[0]
    one = first.space
    n = len(models)
    space = Space(
        Labels("state", range(n * one.n_states)),
        one.action_labels,
        np.append(_tiled(one.first_pair[:-1], n, one.n_pairs), n * one.n_pairs),
        np.tile(one.pair_actions, n),
        np.concatenate([mdp.space.terminal for mdp in models]),
    )
    worth = None
    if space.terminal.any():
        worth = np.where(space.terminal, space.least(costs), 0.0)
        worth = worth if worth.any() else None
    dynamics = Dynamics(
        transitions, space.first_pair, ending, space.terminal, first.discount, worth
    )
    start = np.concatenate([mdp.start for mdp in models]) / n
    return MDP(space, first.sense, start, dynamics, costs, CostLaw(), measures)


def averaged(stack: MDP, like: MDP, weights: Floats) -> MDP:
    """The model whose numbers are the weighted sums of a stack's, with the labels of `like`."""
    space = like.space

    def mixed(numbers: Floats) -> Floats:
        return np.asarray(weights[weights > 0] @ numbers.reshape(len(weights), -1)[weights > 0])

    entries = stack.given.transitions.tocoo()
    draw, pair = np.divmod(entries.row, space.n_pairs)
    transitions = sparse.csr_array(
        (entries.data * weights[draw], (pair, entries.col % space.n_states)),
        shape=(space.n_pairs, space.n_states),
    )
    transitions.eliminate_zeros()
    worth = stack.given.terminal_costs
    dynamics = replace(
        like.given,
        transitions=transitions,
        ending=np.where(space.spread(space.terminal), 1.0, mixed(stack.given.ending)),
        discount=stack.discount,
        terminal_costs=None if worth is None else mixed(worth),
    )
    start = mixed(stack.start) * len(weights)
    measures = {name: mixed(amounts) for name, amounts in stack.measures.items()}
    costs = mixed(known_costs(stack, "assess"))
    return MDP(space, like.sense, start, dynamics, costs, CostLaw(), measures)


def blended(one: MDP, other: MDP, share: float) -> MDP:
    """The model that is this share of the way from one to the other."""
    return averaged(_joined([one, other]), one, np.array([1 - share, share]))


def stacked_policy(stack: MDP, policy: Policy) -> Policy:
    """The same policy in each of a stack's draws."""
    n = stack.space.n_states // policy.space.n_states
    mixed = None if policy.mixed is None else np.tile(policy.mixed, n)
    return policy_of(stack, _tiled(policy.choice, n, policy.space.n_pairs), mixed)
