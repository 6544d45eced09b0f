"""Saved spaces, models, policies and observations.

Compiled loops check no bounds, so nothing is put together before it has passed the checks that a
builder would make.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy import sparse

from lpmdp._base.arrays import Bools, Floats, Ints, Sparse
from lpmdp._base.errors import as_number
from lpmdp._base.tolerances import SIX_DIGITS
from lpmdp.data.observations import Dated, Observations, Tally, observations_from
from lpmdp.model.constraint import Constraint
from lpmdp.model.domains import Domain, Interface
from lpmdp.model.dynamics import Dynamics
from lpmdp.model.inputs import as_costs, as_distribution, as_measures
from lpmdp.model.labels import Labels
from lpmdp.model.mdp import MDP, Sense, known_costs
from lpmdp.model.outcomes import COST, ENDS, CostLaw, Outcomes
from lpmdp.model.policy import Policy, policy_of
from lpmdp.model.probabilities import as_rows, checked_counts, checked_rows
from lpmdp.model.space import NO_ACTION, CardTable, Grid, Layout, Space
from lpmdp.saved.parts import (
    ANYTHING,
    NUMBER,
    SENSE,
    TEXT,
    Kind,
    Parts,
    by_name,
    declared,
    flags,
    floats,
    ints,
    of,
    on_space,
    optional,
    require,
    several,
)


def _space_parts(space: Space) -> Parts:
    return {
        "states": space.state_labels.labels,
        "actions": space.action_labels.labels,
        "first_pair": space.first_pair,
        "pair_action": space.pair_actions,
        "terminal": space.terminal,
        "layout": space.layout,
    }


def _space(
    states: Any,
    actions: Any,
    first_pair: Ints,
    pair_action: Ints,
    terminal: Bools,
    layout: Layout | None,
) -> Space:
    n_states = len(terminal)
    require(len(states) == n_states == len(first_pair) - 1 > 0, "the states are miscounted")
    require(_divides(first_pair, len(pair_action), least=1), "the pairs are miscounted")
    require(_are_within(pair_action, NO_ACTION, len(actions)), "a pair has an unknown action")
    ascends = pair_action[1:] > pair_action[:-1]
    ascends[first_pair[1:-1] - 1] = True
    require(ascends.all(), "a state's actions are out of order")
    if isinstance(layout, Grid):
        cells = sum(map(len, layout.cells))
        is_even = len(set(map(len, layout.cells))) == 1
        require(is_even and cells == n_states, "the grid does not fit the states")
    return Space(
        _labels("state", states),
        _labels("action", actions),
        first_pair.astype(np.int64, copy=False),
        pair_action.astype(np.int32, copy=False),
        terminal,
        layout,
    )


def _labels(kind: str, labels: Any) -> Labels:
    if isinstance(labels, range):
        require(labels == range(len(labels)) and len(labels) < 2**31, f"the {kind}s are {labels}")
    return Labels.checked(kind, labels, len(labels))


def _divides(starts: Ints, total: int, least: int) -> bool:
    """Whether these starts cut `total` entries into runs of at least `least`."""
    fits = _are_within(starts, 0, total + 1) and starts[0] == 0 and starts[-1] == total
    return bool(fits and (np.diff(starts) >= least).all())


def _are_within(positions: Ints | Floats, low: Any, stop: Any) -> bool:
    return bool(((positions >= low) & (positions < stop)).all())


def check_choices(space: Space, choices: Ints) -> None:
    """Each state's chosen pair must be one of its own."""
    is_own = _are_within(choices, space.first_pair[:-1], space.first_pair[1:])
    require(is_own, "a policy takes an action that its state lacks")


def check_positions(positions: Ints, low: int, stop: int, what: str) -> None:
    require(_are_within(positions, low, stop), f"a step has an unknown {what}")


def _model_parts(mdp: MDP) -> Parts:
    dynamics = mdp.given
    law = mdp.law
    return {
        "space": mdp.space,
        "sense": mdp.sense,
        "discount": mdp.discount,
        "start": mdp.start,
        "transitions": dynamics.transitions,
        "ending": dynamics.ending,
        "costs": None if mdp.costs is None else known_costs(mdp, "save"),
        "terminal_costs": dynamics.terminal_costs,
        "measures": dict(mdp.measures),
        "listed": law.listed,
        "noise_sd": law.noise_sd,
        "cost_errors": law.cost_errors,
    }


def _model(
    space: Space,
    sense: Sense,
    discount: float,
    start: Floats,
    transitions: Sparse,
    ending: Floats,
    costs: Floats | None,
    terminal_costs: Floats | None,
    measures: dict[str, Floats],
    listed: Outcomes | None,
    noise_sd: float,
    cost_errors: Floats | None,
) -> MDP:
    def name(pair: int) -> str:
        return space.name_pairs([pair])

    shape = (space.n_pairs, space.n_states)
    require(transitions.shape == shape, "the transitions do not fit the pairs and states")
    transitions, ending = checked_rows(as_rows(transitions), ending, name)
    require((ending[space.spread(space.terminal)] == 1).all(), "a terminal state leads on")
    if terminal_costs is not None:
        require(np.isfinite(terminal_costs).all(), "a terminal value is not finite")
        require(not terminal_costs[~space.terminal].any(), "a live state has a terminal value")
    discount = as_number("discount", discount, 0, 1, "[]")
    dynamics = Dynamics(
        transitions, space.first_pair, ending, space.terminal, discount, terminal_costs
    )
    if costs is not None:
        costs = as_costs("cost", costs, name)
        is_worth = np.array_equal(costs, dynamics.with_terminal_costs(costs))
        require(is_worth, "a terminal state's costs are not its value")
    measures = as_measures(measures, space)
    if listed is not None:
        check_outcomes(listed, space, least=1)
        _check_agreement(listed, dynamics, {COST: costs, **measures})
    if cost_errors is not None:
        require(_are_within(cost_errors, 0, np.inf), "a cost's standard error is impossible")
    law = CostLaw(listed, as_number("noise_sd", noise_sd, 0, np.inf, "[)"), cost_errors)
    start = as_distribution("start", start, space.state_labels)
    return MDP(space, sense, start, dynamics, costs, law, measures)


def _outcomes(**parts: Any) -> Outcomes:
    for name in ("next_state", "reached"):
        if parts[name] is not None:
            require(_are_within(parts[name], ENDS, 2**31), "an outcome has an unknown state")
            parts[name] = parts[name].astype(np.int32, copy=False)
    listed = Outcomes(**parts)
    chances = listed.probability
    require(((chances >= 0) & (chances <= 1)).all(), "an outcome has no probability")
    require(len(set(listed.names)) == len(listed.names), "an outcome has an amount twice")
    if listed.names:
        require(listed.amounts.shape[1] == len(chances), "the amounts do not fit the outcomes")
        amounts = listed.amounts if listed.count is not None else listed.amounts[:, chances > 0]
        require(np.isfinite(amounts).all(), "an outcome's cost or measure is not finite")
    moves = listed.next_state != ENDS
    require((listed.place == listed.next_state)[moves].all(), "an outcome leads to two states")
    return listed


def check_outcomes(outcomes: Outcomes, space: Space, least: int) -> None:
    is_cut = len(outcomes.first) == space.n_pairs + 1
    total = len(outcomes.probability)
    require(is_cut and _divides(outcomes.first, total, least), "outcomes are missing")
    require((outcomes.place < space.n_states).all(), "an outcome has an unknown state")
    fits = outcomes.uneven is None or outcomes.uneven.shape[1] == space.n_pairs
    require(fits, "the outcomes' flags do not fit the pairs")


def _check_agreement(listed: Outcomes, dynamics: Dynamics, means: Mapping[str, Any]) -> None:
    """Samples are drawn from the outcomes, so they must be those of the model that is solved."""
    transitions, ending = listed.merged(dynamics.n_states)
    moves_alike = abs(transitions - dynamics.transitions).max() <= SIX_DIGITS
    ends_alike = np.abs(ending - dynamics.ending).max() <= SIX_DIGITS
    require(moves_alike and ends_alike, "the outcomes are not those of the transitions")
    possible = listed.possible()
    for name, amounts in possible.by_name.items():
        mean = means.get(name)
        miss = np.inf if mean is None else np.abs(possible.mean(amounts) - mean)
        is_mean = (miss <= SIX_DIGITS * possible.mean(np.abs(amounts))).all()
        require(is_mean, "the outcomes' costs or measures do not have the model's means")
    if listed.count is not None:
        counts = checked_counts(listed.count, lambda row: f"outcome {row}")
        tries = np.add.reduceat(counts, listed.first[:-1])
        miss = np.abs(counts - listed.probability * tries[listed.pair])
        is_tried = (tries > 0) | dynamics.spread(dynamics.terminal)
        are_shares = (miss <= SIX_DIGITS * counts).all() and is_tried.all()
        require(are_shares, "the counts do not give the probabilities")


def _policy(
    space: Space,
    choice: Ints,
    mixed: Floats | None,
    otherwise: int,
    claims: Bools | None,
    interface: Interface | None,
) -> Policy:
    check_choices(space, choice)
    require(NO_ACTION <= otherwise < len(space.action_labels), "a policy has an unknown action")
    if mixed is not None:
        is_whole = (mixed >= 0).all() and (np.abs(space.total(mixed) - 1) <= SIX_DIGITS).all()
        require(is_whole and mixed[choice].all(), "a policy's probabilities do not sum to 1")
    return policy_of(space, choice, mixed, otherwise, claims=claims, interface=interface)


def _check_domain(domain: Domain) -> None:
    if domain.form in ("tuple", "dict"):
        is_whole = len(set(domain.keys)) == (len(domain.parts) if domain.form == "dict" else 0)
    else:
        ends = [end for end in (domain.low, domain.high) if end is not None]
        are_numbers = len(ends) == 2 and all(end.dtype.kind in "biu" for end in ends)
        is_whole = are_numbers and ends[0].shape == ends[1].shape
    require(is_whole, "an environment's space lacks a part")


GRID = Kind("grid", Grid, {"cells": several(TEXT), "moves": several(several(of(int), 2))})
CARD_TABLE = Kind("card table", CardTable, {})
SPACE = Kind(
    "space",
    Space,
    {
        "states": of(tuple, list, range),
        "actions": of(tuple, list, range),
        "first_pair": ints(None),
        "pair_action": ints(None),
        "terminal": flags(None),
        "layout": optional(of(Grid, CardTable)),
    },
    _space_parts,
    _space,
)
OUTCOMES = Kind(
    "outcomes",
    Outcomes,
    {
        "first": ints(None),
        "probability": floats("outcomes"),
        "next_state": ints("outcomes"),
        "names": several(TEXT, "names"),
        "amounts": floats("names", None),
        "reached": optional(ints("outcomes")),
        "count": optional(floats("outcomes")),
        "uneven": optional(flags("names", None)),
    },
    put_together=_outcomes,
)
MODEL = Kind(
    "model",
    MDP,
    {
        "space": on_space(Space),
        "sense": SENSE,
        "discount": NUMBER,
        "start": floats("states"),
        "transitions": of(sparse.csr_array),
        "ending": floats("pairs"),
        "costs": optional(floats("pairs")),
        "terminal_costs": optional(floats("states")),
        "measures": by_name(floats("pairs")),
        "listed": optional(of(Outcomes)),
        "noise_sd": NUMBER,
        "cost_errors": optional(floats("pairs")),
    },
    _model_parts,
    _model,
    defaults={"cost_errors": None},
)
POLICY = Kind(
    "policy",
    Policy,
    {
        "space": on_space(Space),
        "choice": ints("states"),
        "mixed": optional(floats("pairs")),
        "otherwise": of(int, np.integer),
        "claims": optional(flags("states")),
        "interface": optional(of(Interface)),
    },
    put_together=_policy,
    defaults={"claims": None, "interface": None},
)
DOMAIN = declared(Domain, verify=_check_domain)
INTERFACE = declared(Interface, "interface")
CONSTRAINT = Kind(
    "constraint",
    Constraint,
    {
        "usage": of(str, np.ndarray),
        "at_most": optional(NUMBER),
        "at_least": optional(NUMBER),
        "name": ANYTHING,
    },
)


def _observation_parts(observations: Observations) -> Parts:
    return {"mdp": observations.mdp, **observations.tally._asdict(), "dated": observations.dated}


def _observations(mdp: MDP, dated: Dated | None, **columns: Any) -> Observations:
    tally = Tally(**columns)
    _check_tally(tally, least=0)
    is_ordered = (tally.lowest <= tally.highest)[tally.count > 0].all()
    require(is_ordered, "a lowest value is above the highest")
    if dated is not None:
        _check_tally(dated, least=1)
        require(len(dated.time) and np.isfinite(dated.time).all(), "a date is impossible")
        require(_are_within(dated.pairs, 0, mdp.space.n_pairs), "a date has an unknown pair")
    return observations_from(mdp, tally, dated)


def _check_tally(tally: Tally | Dated, least: int) -> None:
    are_possible = (tally.count >= least).all() and np.isfinite(tally.mean).all()
    require(are_possible, "a count or a mean is impossible")
    require(not (tally.squares < 0).any(), "a variance is negative")


DATED = Kind(
    "dated samples",
    Dated,
    {name: (ints if name in ("pairs", "count") else floats)("entries") for name in Dated._fields},
)
OBSERVATIONS = Kind(
    "observations",
    Observations,
    {
        "mdp": on_space(MDP),
        "count": ints("pairs"),
        "mean": floats("pairs"),
        "squares": floats("pairs"),
        "lowest": floats("pairs"),
        "highest": floats("pairs"),
        "dated": optional(of(Dated)),
    },
    _observation_parts,
    _observations,
    defaults={"dated": None},
)
