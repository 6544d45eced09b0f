"""What a report says about each kind of result."""

from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from lpmdp._base import drawing
from lpmdp._base.display import figure
from lpmdp._base.errors import ModelError
from lpmdp.analysis.assessment import Assessment, discounting
from lpmdp.analysis.convex import ConvexSolution
from lpmdp.analysis.soft import SoftSolution
from lpmdp.exact.horizon import HorizonSolution
from lpmdp.exact.reachability import ReachabilitySolution
from lpmdp.exact.solution import AverageSolution, Solution, Solved
from lpmdp.inference.fit import Fitted
from lpmdp.inference.improve import Improvement
from lpmdp.learners.history import Learned
from lpmdp.model.mdp import MDP
from lpmdp.model.policy import Policy
from lpmdp.model.space import NO_ACTION
from lpmdp.plots import policies, quantities

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes

MOST_ROWS = 2000
_MOST_NAMED = 8  # situations, in a sentence
_MARKOV = "What happens next depends only on the present situation and on the action taken."
_MEANS = "Totals are averages over many runs, and any one run can do better or worse."
_HEADINGS = {
    "state": "Situation",
    "probability": "Share of the time",
    "probability_of_reaching": "Chance of arriving",
    "gain": "Average per period",
    "bias": "Head start",
    "samples": "Measurements",
    "mean": "Expected",
    "estimate": "Expected",
    "low": "From",
    "high": "To",
    "regret": "Shortfall",
    "evppi": "Worth of knowing it",
    "old_share": "Share today",
    "new_share": "Share advised",
    "reversed_by": "Undone by an unseen event that costs",
}
_SHARES = {"probability", "probability_of_reaching", "chance_best", "old_share", "new_share"}


class Table(NamedTuple):
    columns: list[tuple[str, bool]]  # each heading, and whether figures stand under it
    rows: list[tuple[str, ...]]
    left_out: int


class Section(NamedTuple):
    heading: str
    text: str
    table: Table | None = None
    draw: "Callable[[Axes | None], Axes] | None" = None


class Story(NamedTuple):
    advice: str
    sections: list[Section]
    assumptions: list[str]


def story_of(result: object) -> Story:
    if isinstance(result, Assessment):
        return _assessment(result)
    if isinstance(result, Improvement):
        return _improvement(result)
    if isinstance(result, Learned):
        return _learned(result)
    if isinstance(result, Solved | HorizonSolution):
        return _solution(result)
    raise ModelError(
        f"report(path, result) takes the result of solve, fit, learn, improve or assess, not a "
        f"{type(result).__name__}."
    )


def _advice(policy: Policy, horizon: int | None = None) -> str:
    """The policy in a sentence."""
    space = policy.space
    opening = "" if horizon is None else f"In the first of the {horizon:,} periods: "
    if policy.mixed is not None:
        return f"{opening}Mix the actions, in the shares that the table below gives."
    states = np.flatnonzero(~space.terminal & (space.pair_actions[policy.choice] != NO_ACTION))
    taken = space.pair_actions[policy.choice[states]]
    actions = list(dict.fromkeys(taken.tolist()))
    if len(actions) == 1:
        return f"{opening}Always choose {_quoted(space.action_labels[actions[0]])}."
    if len(states) > _MOST_NAMED or not actions:
        counts = Counter(taken.tolist()).most_common(3)
        parts = [f"{_quoted(space.action_labels[a])} in {times:,}" for a, times in counts]
        return f"{opening}Follow the table below: {_and(parts)} of the {len(states):,} situations."
    parts = [
        f"{_quoted(space.action_labels[action])} in "
        + _and([_quoted(space.state_labels[state]) for state in states[taken == action]], "or")
        for action in actions
    ]
    return f"{opening}Choose {'; '.join(parts)}."


def _quoted(label: Any) -> str:
    return f"“{_spelt(label)}”"


def _spelt(cell: Any) -> str:
    """A label or a number as a reader would write it."""
    if isinstance(cell, tuple):
        names = getattr(cell, "_fields", [""] * len(cell))
        return ", ".join(f"{name} {_spelt(x)}".strip() for name, x in zip(names, cell, strict=True))
    return "–" if cell is None or cell != cell else str(cell)  # pandas keeps None as NaN


def _and(parts: list[str], word: str = "and") -> str:
    return f" {word} ".join(filter(None, [", ".join(parts[:-1]), *parts[-1:]]))


def _number(value: float) -> str:
    if not np.isfinite(value):
        return "–" if np.isnan(value) else "−∞" if value < 0 else "∞"
    return figure(value, 4) if abs(value) < 1000 else f"{value:,.0f}"


def _share(value: float) -> str:
    """No chance is rounded up to a certainty."""
    return "over 99%" if 0.995 <= value < 1 else "under 1%" if 0 < value < 0.005 else f"{value:.0%}"


def _readable(table: "pd.DataFrame", **headings: str) -> Table:
    """The top of a table as text, under plain headings."""
    names = list(table)
    if "state" in names:  # the columns up to the action repeat the state's parts
        del names[names.index("state") + 1 : names.index("action")]
    top = table.head(MOST_ROWS)
    cells, numbers = [], []
    for name in names:
        is_label = name in ("state", "action", "usual_action", "policy", "parameter")
        spell = _spelt if is_label else _share if name in _SHARES else _number
        cells.append([spell(cell) for cell in top[name].tolist()])
        numbers.append(not is_label)
    plain = _HEADINGS | headings
    titles = [plain.get(name, name[:1].upper() + name[1:].replace("_", " ")) for name in names]
    return Table(
        list(zip(titles, numbers, strict=True)), [*zip(*cells, strict=True)], len(table) - len(top)
    )


def _what_to_do(policy: Policy, table: "pd.DataFrame", text: str = "", **headings: str) -> Section:
    def draw(ax: "Axes | None") -> "Axes":
        ax = policies.policy(policy.space, policy, ax=ax)
        if ax.get_xlabel() == "state":
            ax.set_xlabel("situation")
        return ax

    opening = "Find the present situation in the table, and take the action beside it."
    if "period" in table:
        opening += " Periods count from 0, and the chart shows the first."
    return Section("What to do", f"{opening} {text}", _readable(table, **headings), draw)


def _solution(found: Solved | HorizonSolution) -> Story:
    mdp = found.mdp
    horizon = found.iterations if isinstance(found, HorizonSolution) else None
    total = f"expected total {mdp.sense}"
    assumed = [_MARKOV, "The chances of what happens next are taken as exactly known."]
    if isinstance(found, ReachabilitySolution):
        total = "chance of arriving"
    elif isinstance(found, AverageSolution):
        total = f"long-run average {mdp.sense} per period"
    else:
        assumed += [discounting(mdp.discount), _MEANS]
    starts = np.flatnonzero(mdp.start)
    start = _quoted(mdp.space.state_labels[starts[0]])
    start = start if len(starts) == 1 else f"{len(starts):,} possible situations, in the mean"
    assumed.append(f"The figure at the top is for a start from {start}.")
    if isinstance(found, ConvexSolution | SoftSolution):
        total = "objective"
    if isinstance(found, Fitted):
        assumed += _from_samples(found.estimates, mdp.sense, found.change)
    elif not isinstance(found, ReachabilitySolution):
        assumed.append(f"The {mdp.sense}s are taken as exactly known.")
    if mdp.counts is not None:
        assumed.append("Those chances were counted from records, and no doubt is shown for that.")

    advice = f"{_advice(found.policy, horizon)} The {total} is then {_number(found.objective)}."
    if not found.converged:
        advice += f" The calculation is unfinished, and may be off by {_number(found.error_bound)}."
    here = f"{total.capitalize()} from here"
    sections = [_what_to_do(found.policy, found.to_frame(), value=here)]
    if isinstance(found, Solved) and found.constraint_names:
        sections.append(_limits(found, total))
    if isinstance(found, Solution | HorizonSolution):
        text = f"The chart gives the {total} from each situation onwards."
        draw = partial(_values, mdp, found.values)
        sections.append(Section("What each situation is worth", text, draw=draw))
    return Story(advice, sections, assumed)


def _values(mdp: MDP, values: Any, ax: "Axes | None") -> "Axes":
    ax = quantities.values(mdp, values, ax=ax)
    if ax.get_xlabel() == "state":
        ax.set_xlabel("situation")
    return ax


def _limits(found: Solved, total: str) -> Section:
    import pandas as pd

    columns = {"policy": found.constraint_names, "used": found.usage, "price": found.shadow_prices}
    text = f"The price is the change in the {total} for each unit by which that limit is raised."
    return Section(
        "The limits that were kept", text, _readable(pd.DataFrame(columns), policy="Limit")
    )


def _from_samples(estimates: "pd.DataFrame", sense: str, change: str) -> list[str]:
    unseen = int(((estimates["samples"] == 0) & (estimates["sd"] != 0)).sum())
    return [
        f"The {sense}s are estimated from {estimates['samples'].sum():,} measurements, and other "
        f"measurements could give other advice.",
        change or f"The {sense}s are taken not to change over time.",
        *[f"Of the possible choices, {unseen:,} were never measured."] * bool(unseen),
    ]


def _learned(learned: Learned) -> Story:
    mdp = learned.history.mdp
    advice = f"{_advice(learned.policy)} This was learned from {learned.samples:,} trials."
    text = "The last column says how often that choice was tried."
    proof = learned.certificate
    sure = "No bound was worked out on how far this advice may be from the best."
    if proof is not None and np.isfinite(proof.regret_bound):
        sure = (
            f"With {100 * proof.confidence:g}% confidence, no other way of acting does better by "
            f"more than {_number(proof.regret_bound)} in its expected total."
        ) + f" This {proof.assumption}." * proof.approximate
    assumed = [
        _MARKOV,
        "What happens after each action was learned by trying it, in the situations that were met.",
    ]
    if mdp is not None:
        assumed[1:] = ["The chances of what happens next are taken as exactly known."]
        assumed += [
            discounting(mdp.discount),
            *_from_samples(learned.estimates, mdp.sense, learned.change),
        ]
    sections = [
        _what_to_do(learned.policy, learned.to_frame(), text),
        Section("How sure this is", sure),
    ]
    return Story(advice, sections, assumed)


def _improvement(found: Improvement) -> Story:
    import pandas as pd

    rows = [
        ("recommended", found.estimate, *found.interval),
        ("current practice", found.current, *found.current_interval),
        *found.policies.itertuples(index=False),
    ]
    worth = pd.DataFrame(rows, columns=["policy", "estimate", "low", "high"])
    worth["estimate"] = worth["estimate"].where(np.isfinite(worth["high"] - worth["low"]))
    total = f"expected total {found.sense}"
    advice = "Keep current practice: the records cannot show that anything else does better."
    changes = found.to_frame()
    sections = []
    if found.changed:
        state, action = changes["state"].iloc[0], changes["action"].iloc[0]
        advice = (
            f"Change what is done in {len(changes):,} of {found.policy.space.n_states:,} "
            f"situations. Above all, choose {_quoted(action)} more often in {_quoted(state)}."
        )
        if worth["estimate"][:2].notna().all():
            before, after = _number(found.current), _number(found.estimate)
            advice += f" The {total} should go from {before} to {after}."
        shown = ["state", "action", "old_share", "new_share", "times_tried", "reversed_by"]
        text = "The changes that matter most come first. Everywhere else, carry on as today."
        sections.append(Section("What to change", text, _readable(changes[shown])))
    text = (
        f"The table gives the {total}, with a range that should hold the true figure "
        f"{100 * found.confidence:g} times in 100. {' '.join(found.gaps)}"
    )

    def draw(ax: "Axes | None") -> "Axes":
        ax = drawing.intervals(worth["policy"], worth["estimate"], worth["low"], worth["high"], ax)
        ax.set_xlabel(total)
        return ax

    sections.append(
        Section("How the options compare", text, _readable(worth, policy="Option"), draw)
    )
    steps = f"The advice rests on {found.counts.sum():,} recorded decisions."
    return Story(advice, sections, [steps, *found.assumptions, _MEANS])


def _assessment(found: Assessment) -> Story:
    table = found.to_frame()
    best = table.iloc[0]
    draws = len(found.optimum)
    advice = _advice(found.plan[0], found.horizon)
    advice += f" The expected {found.criterion} is then {_number(best['mean'])}"
    text = f"The table gives each option's {found.criterion}."
    assumed = [_MARKOV, *found.assumptions, _MEANS]
    if draws == 1:
        plain = _readable(table.drop(columns=["low", "high", "chance_best"]), policy="Option")
        sections = [Section("How the options compare", text, plain, found.plot)]
        sections.append(_what_to_do(found.plan[0], found.decisions.drop(columns="chance_best")))
        return Story(f"{advice}.", sections, assumed)

    advice += f", and very likely from {_number(best['low'])} to {_number(best['high'])}."
    text += (
        f" The inputs are uncertain, so it was worked out for {draws:,} plausible versions of "
        f"them. The range holds {100 * found.confidence:g}% of those. “Chance best” is the share "
        f"in which no other option here does better. The shortfall is from what could be done "
        f"if the true inputs were known."
    )
    table.insert(4, "chance_best", table.pop("chance_best"))
    sure = "“Chance best” says how likely it is that no other action is better there."
    error = found.errors.query("figure == 'evpi'")["error"].iloc[0]
    data = (
        f"Removing all doubt would improve the {found.criterion} by {_number(found.evpi)} on "
        f"average, give or take {figure(2 * error, 2)}. No further study can be worth more."
    )
    if found.parameters:
        data += " The table says what it would be worth to know each input alone."
    sections = [
        Section("How the options compare", text, _readable(table, policy="Option"), found.plot),
        _what_to_do(found.plan[0], found.decisions, sure),
        Section("Would more data pay?", data, _readable(found.drivers, parameter="Input")),
    ]
    return Story(advice, sections, assumed)
