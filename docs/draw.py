"""Draw the pictures of the manual and the README: `python docs/draw.py docs/pictures`."""

import re
import sys
from itertools import product
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from scipy.linalg import null_space

import lpmdp
from lpmdp import sa

BLUE = "#0072B2"
RED = "#D55E00"
GREEN = "#009E73"
GREY = "#999999"
SIZE = (7.6, 3.3)
DOCS = Path(__file__).parent


def example_on(page):
    """The names that the page's Python blocks define, so that the pictures are of its example."""
    names = {}
    text = (DOCS / page).read_text(encoding="utf-8")
    for block in re.findall(r"^```python\n(.*?)^```", text, re.MULTILINE | re.DOTALL):
        exec(block, names)
    return names


MACHINE = example_on("ideas.md")["machine"]
LP = lpmdp.occupancy_lp(MACHINE)
# The polytope is flat. These two directions lie in it, and keep lengths and right angles true.
PLANE = null_space(LP.A_eq.toarray())
CORNERS = {
    policy: lpmdp.occupancy(MACHINE, list(policy)) for policy in product(MACHINE.actions, repeat=2)
}
BEST = ("run", "service")


def stack(ax, place, parts):
    """One bar, from parts that are each (height, colour, label)."""
    bottom = 0
    for height, colour, label in parts:
        bar = ax.bar(place, height, bottom=bottom, color=colour, edgecolor="white")
        if height > 0.3:
            ax.bar_label(bar, [f"{label} {height:.1f}"], label_type="center", color="white", size=9)
        bottom += height


def occupancy():
    figure, axes = plt.subplots(1, 3, figsize=SIZE, sharey=True)
    policies = {
        "Always run": ["run", "run"],
        "Toss a coin": lpmdp.Policy(MACHINE, probabilities=[0.5] * 4),
        "Service when worn": list(BEST),
    }
    for ax, (title, policy) in zip(axes, policies.items(), strict=True):
        x = lpmdp.occupancy(MACHINE, policy)
        for state, (run, service) in zip(MACHINE.states, x.reshape(2, 2), strict=True):
            stack(ax, state, [(run, BLUE, "run"), (service, RED, "service")])
        ax.set_title(f"{title}: cost {LP.c @ x:.1f}")
    axes[0].set(ylabel="discounted visits", ylim=(0, 8))
    return figure


def outline(ax):
    around = [("run", "run"), ("run", "service"), ("service", "service"), ("service", "run")]
    points = np.array([CORNERS[policy] for policy in around]) @ PLANE
    ax.fill(*points.T, facecolor=BLUE + "22", edgecolor=BLUE)
    ax.set_aspect("equal")
    ax.margins(0.12)
    ax.axis("off")
    return dict(zip(around, points, strict=True))


def flow():
    figure, (balance, polytope) = plt.subplots(1, 2, figsize=(7.6, 3.8), width_ratios=[1.15, 1])
    x = CORNERS[BEST]
    arrivals = MACHINE.discount * x[:, None] * MACHINE.transitions.toarray()
    for number, state in enumerate(MACHINE.states):
        from_good, from_worn = arrivals[:, number].reshape(2, 2).sum(axis=1)
        inflow = [(0.5, GREY, "start"), (from_good, GREEN, "good"), (from_worn, "0.3", "worn")]
        stack(balance, f"into\n{state}", inflow)
        run, service = x.reshape(2, 2)[number]
        stack(balance, f"out of\n{state}", [(run, BLUE, "run"), (service, RED, "service\n")])
    balance.set(title="What flows in, flows out", ylabel="discounted visits", ylim=(0, 7))

    corners = outline(polytope)
    middle = np.mean(list(corners.values()), axis=0)
    for policy, point in corners.items():
        colour = RED if policy == BEST else "black"
        text = f"{policy[0]}, {policy[1]}\ncost {LP.c @ CORNERS[policy]:.1f}"
        outwards = 32 * (point - middle) / np.linalg.norm(point - middle)
        polytope.plot(*point, "o", color=colour)
        polytope.annotate(
            text,
            point,
            outwards,
            textcoords="offset points",
            color=colour,
            ha="center",
            va="center",
        )
    polytope.margins(0.33)
    polytope.set_title("Each corner is a policy (good, worn)")
    return figure


def projection():
    figure, (one_step, whole_run) = plt.subplots(1, 2, figsize=SIZE)
    region = lpmdp.FlowPolytope(MACHINE)
    x = 0.2 * CORNERS[BEST] + 0.6 * CORNERS["service", "service"] + 0.2 * CORNERS["run", "run"]
    stepped = x - 9 * LP.c
    outline(one_step)
    points = np.array([x, stepped, region.project(stepped)]) @ PLANE
    for start, end, colour in ((0, 1, GREY), (1, 2, RED)):
        arrow = {"arrowstyle": "->", "color": colour, "linewidth": 1.5}
        one_step.annotate("", points[end], points[start], arrowprops=arrow)
    for point, name in zip(points, ["x", "x − αc", "Π(x − αc)"], strict=True):
        one_step.plot(*point, "o", color="black", markersize=4)
        one_step.annotate(name, point, (7, 2), textcoords="offset points")
    one_step.set_title("One step, and its projection")

    result = sa.psgd(
        lambda x, rng: rng.normal(LP.c, 1),
        lpmdp.occupancy(MACHINE, ["service", "run"]),
        over=region,
        step=sa.PowerSteps(15, u=30),
        iterations=150,
        rng=0,
    )
    corners = outline(whole_run)
    whole_run.plot(*(result.path @ PLANE).T, ".-", color="0.25", linewidth=0.7, markersize=3)
    whole_run.plot(*corners[BEST], "*", color=RED, markersize=14, zorder=1)
    whole_run.set_title("150 steps with noisy costs")
    return figure


def sharpness():
    figure, (shapes, errors) = plt.subplots(1, 2, figsize=SIZE)
    places = np.linspace(-1, 1, 201)
    for name, colour, objective, derivative in (
        ("smooth, x²", RED, np.square, lambda x: 2 * x),
        ("sharp, |x|", BLUE, np.abs, np.sign),
    ):
        shapes.plot(places, objective(places), color=colour, label=name)
        result = sa.psgd(
            lambda x, rng, derivative=derivative: rng.normal(derivative(x)),
            np.ones((500, 1)),
            over=None,
            step=sa.PowerSteps(1),
            iterations=10_000,
            rng=0,
        )
        distances = np.abs(result.path[..., 0])
        slope = sa.fit_rate(result.times, distances, window=(100, 10_000)).slope
        means = distances.mean(axis=1)
        errors.loglog(result.times[1:], means[1:], color=colour, label=f"slope {slope:.2f}")
    shapes.set(title="Two objectives", xlabel="x")
    errors.set(title="The same noise, and steps 1/t", xlabel="step t", ylabel="mean error")
    shapes.legend()
    errors.legend()
    return figure


def two_timescales():
    """The slow x drifts from 0 to 3, and the fast w tracks sin x through noise."""
    figure, axes = plt.subplots(1, 2, figsize=SIZE, sharey=True)
    for ax, power, title in ((axes[0], 0.6, "Fast steps n^−0.6"), (axes[1], 0.95, "Steps n^−0.95")):
        result = sa.two_timescale(
            lambda x, w, y, rng: 3 - x,
            lambda x, w, y, rng: np.sin(x) - w + y,
            [0.0],
            [-1.0],
            kernel=lambda x, w, y, rng: y if rng.random() < 0.5 else rng.choice([-0.3, 0.3]),
            y0=0.3,
            slow_step=sa.PowerSteps(0.4, u=20),
            fast_step=sa.PowerSteps(0.5, u=20, gamma=power),
            iterations=30_000,
            record=2000,
            rng=0,
        )
        ax.semilogx(20 + result.times, np.sin(result.path), "--", color="black", label="its target")
        ax.semilogx(20 + result.times, result.w_path, color=BLUE, label="the second iterate")
        ax.set(title=title, xlabel="time n")
    axes[0].legend(loc="lower right")
    return figure


def tutorial():
    return example_on("tutorial.md")["axes"].figure


def structure():
    return example_on("structure.md")["axes"].figure


def blackjack():
    """The race that the README's example ends with."""
    mdp = lpmdp.from_gymnasium("Blackjack-v1")
    learners = {
        "focused PSGD, the default": "focused-psgd",
        "focused plug-in": lpmdp.PlugIn(sampling="focused", shrinkage=True),
        "PSGD, even sampling": "psgd",
        "Q-learning": "q-learning",
    }
    return lpmdp.compare(mdp, learners, samples=2_000_000, rng=0).plot().figure


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    folder.mkdir(exist_ok=True)
    plt.rcParams.update({"figure.constrained_layout.use": True, "axes.titlesize": 11})
    examples = (tutorial, structure, blackjack)
    for draw in (occupancy, flow, projection, sharpness, two_timescales, *examples):
        draw().savefig(folder / f"{draw.__name__.replace('_', '-')}.png", dpi=110)
