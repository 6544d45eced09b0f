"""A picture of what was pooled."""

from typing import TYPE_CHECKING

import numpy as np

from lpmdp._base import drawing
from lpmdp._base.errors import ModelError
from lpmdp.inference.estimates import Estimates, estimates_of
from lpmdp.inference.fit import Fitted
from lpmdp.learners.history import Learned

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_DRAWN = 5000
_MANY_SAMPLES = 10


def estimates(result: Learned | Fitted, *, ax: "Axes | None" = None) -> "Axes":
    """Each pair's estimate against the plain mean of its samples.

    If the pooled structure holds, the pairs lie on both sides of the diagonal, and the closer to it
    the more samples they have. A bend or a cloud to one side shows where it does not. Pairs with
    no samples are marked at the left edge. Of more than 5,000 pairs, that many are drawn at random.

    Parameters
    ----------
    result : Learned or Fitted
        From `learn` with a model, or from `fit`.
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.axes.Axes

    Raises
    ------
    ModelError
        If the result has no estimates of a model's costs.

    Examples
    --------
    >>> learned = lpmdp.learn(lpmdp.envs.inventory(10), samples=500, rng=0)
    >>> lpmdp.plots.estimates(learned).get_ylabel()
    'estimated cost'
    """
    belief = _belief_of(result)
    pairs = belief.space.live_pairs
    if len(pairs) > _MOST_DRAWN:
        pairs = np.random.default_rng(0).choice(pairs, _MOST_DRAWN, replace=False)
    count, mean, estimate = belief.samples[pairs], belief.mean[pairs], belief.estimate[pairs]

    ax = drawing.axes(ax, (7.0, 4.4))
    groups = {
        "1": (count == 1, drawing.colour(5)),
        f"2 to {_MANY_SAMPLES - 1}": ((count > 1) & (count < _MANY_SAMPLES), drawing.colour(0)),
        f"{_MANY_SAMPLES} or more": (count >= _MANY_SAMPLES, drawing.colour(1)),
    }
    size = float(np.clip(8000 / len(pairs), 8, 36))
    marks = {
        name: ax.scatter(mean[group], estimate[group], size, colour, alpha=0.7, linewidths=0)
        for name, (group, colour) in groups.items()
        if group.any()
    }
    handles: list[object] = list(marks.values())
    unseen = estimate[count == 0]
    if len(unseen):
        edge = np.full(len(unseen), 0.015)
        handles += ax.plot(edge, unseen, "_", c="0.45", transform=ax.get_yaxis_transform())
    middle = float(np.median(estimate))
    ax.axline((middle, middle), slope=1, color="black", linewidth=0.8)
    ax.set(xlabel=f"mean {belief.sense} of the pair's samples", ylabel=f"estimated {belief.sense}")
    if belief.pooled_by:
        ax.set_title(drawing.literal(f"Pooled by {', '.join(belief.pooled_by)}", 70), size="medium")
    drawing.side_legend(ax, handles, [*marks, "none"][: len(handles)], "samples")
    return ax


def _belief_of(result: object) -> Estimates:
    if not isinstance(result, Learned | Fitted):
        raise ModelError(f"Expected the result of learn or fit, not {type(result).__name__}.")
    if result.belief is not None:
        return result.belief
    if isinstance(result, Learned) and result.observations is not None:  # from an older file
        return estimates_of(result.observations)
    raise ModelError("This run had no model, so it has no estimates of the pairs' costs.")
