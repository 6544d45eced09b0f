"""What all the pictures share."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from lpmdp._base.arrays import Floats
from lpmdp._base.display import short

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# Okabe and Ito's colours, which stay distinct under the common kinds of colour blindness.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#999999")


def colour(number: int) -> str:
    return COLOURS[number % len(COLOURS)]


def axes(ax: "Axes | None", size: tuple[float, float] = (6.4, 4.0)) -> "Axes":
    if ax is not None:
        return ax
    import matplotlib.pyplot as plt

    return plt.subplots(figsize=size, layout="constrained")[1]


def literal(label: object, width: int = 28) -> str:
    """A user's label as plain text: Matplotlib reads $…$ as a formula."""
    if isinstance(label, tuple):
        label = tuple(label)  # a named tuple's names would take all the room
    return short(label, width).replace("$", r"\$")


def side_legend(
    ax: "Axes", handles: Sequence[Any], labels: Sequence[str], title: str | None = None
) -> None:
    """A legend to the right of the axes, where it hides nothing."""
    place: dict[str, Any] = {"loc": "upper left", "bbox_to_anchor": (1.01, 1)}
    ax.legend(handles, labels, title=title, frameon=False, **place)


def zero_floor(ax: "Axes", curves: Sequence[Floats]) -> float:
    """Make the axes log-log. A log axis has no 0, so zeros get a marked line below all else."""
    values = np.concatenate(curves)
    positive = values[(values > 0) & np.isfinite(values)]
    floor = float(min(positive.min(initial=np.inf), 1.0) / 3)  # and below 1, as 0 is
    ax.set(xscale="log", yscale="log")
    ax.grid(alpha=0.25)
    if (values == 0).any():
        ax.set_ylim(floor / 2.5, (positive.max() if len(positive) else 10.0) * 2)
        ax.axhline(floor, color="0.4", linewidth=0.8, linestyle=":")
        place = ax.get_yaxis_transform()
        ax.annotate(
            "exactly 0", (0.01, floor), (0, -11), place, "offset points", color="0.3", fontsize=8
        )
    if not len(positive):
        ax.tick_params(axis="y", which="both", left=False, labelleft=False)
    return floor


def intervals(names: Any, middles: Any, lows: Any, highs: Any, ax: "Axes | None") -> "Axes":
    """A dot and a bar for each name, from the top down. The first stands out."""
    ax = axes(ax, (6.4, min(1.1 + 0.45 * len(names), 9.0)))
    for row, (middle, low, high) in enumerate(zip(middles, lows, highs, strict=True)):
        tint = colour(0) if row == 0 else "0.4"
        if np.isfinite([middle, low, high]).all():
            ax.plot([low, high], [row, row], color=tint, alpha=0.45, linewidth=5)
            ax.plot(middle, row, "o", color=tint)
        else:
            place = ax.get_yaxis_transform()
            ax.text(0.5, row, "no finite bound", transform=place, ha="center", color=tint)
    ax.set_yticks(range(len(names)), [literal(name) for name in names])
    ax.set_ylim(len(names) - 0.5, -0.5)
    ax.xaxis.set_major_formatter(lambda value, _: short(float(value)))
    ax.grid(axis="x", alpha=0.25)
    return ax
