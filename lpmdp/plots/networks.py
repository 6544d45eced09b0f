"""A small model as a graph."""

from typing import TYPE_CHECKING, Any

from lpmdp._base import drawing
from lpmdp._base.errors import ModelError
from lpmdp.model.mdp import MDP, check_model
from lpmdp.model.networks import to_networkx
from lpmdp.model.policy import PolicyLike

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_NODES = 30
_LANES = 4  # edges between the same two states bend by different amounts, so that all show


def graph(mdp: MDP, policy: PolicyLike | None = None, *, ax: "Axes | None" = None) -> "Axes":
    """The transitions of a model of up to 30 states: a colour an action, thicker if likelier.

    Steps that end the episode are left out.

    Parameters
    ----------
    mdp : MDP
    policy : Policy, mapping, function or sequence, optional
        Draw only its actions.
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.axes.Axes

    Raises
    ------
    ModelError
        If the model has more than 30 states.

    Examples
    --------
    >>> ax = lpmdp.plots.graph(lpmdp.envs.maintenance())
    """
    import networkx as nx
    from matplotlib.lines import Line2D

    check_model(mdp)
    if len(mdp.start) > _MOST_NODES:
        raise ModelError(
            f"A graph of {len(mdp.start):,} states cannot be read; the limit is {_MOST_NODES}. "
            f"Use plots.policy, or to_networkx and draw a part."
        )
    network = to_networkx(mdp, policy)
    ax = drawing.axes(ax, (6.8, 4.8))
    places = {state: xy[::-1] for state, xy in nx.circular_layout(network).items()}  # clockwise
    size = min(1500, 12_000 // len(network))
    labels = {state: drawing.literal(state, 10) for state in network}
    common: dict[str, Any] = {"node_size": size, "ax": ax}
    nx.draw_networkx_nodes(network, places, node_color="0.92", edgecolors="0.4", **common)
    nx.draw_networkx_labels(network, places, labels, font_size=9, ax=ax)

    tints: dict[Any, str] = {}
    for source, target, edge in network.edges(data=True):
        if edge["ends"]:
            continue
        action = mdp.space.action_labels.position(edge["action"])
        tint = tints.setdefault(edge["action"], drawing.colour(action))
        width = 0.4 + 2.4 * edge["probability"]
        lane = action % _LANES
        if source == target:
            # A ring on the outer side of the node stays clear of the arrows.
            outwards = 1.17 + 0.03 * lane
            x, y = outwards * places[source]
            area = size * (outwards - 0.85)
            ax.scatter(x, y, area, "none", edgecolors=tint, linewidths=width, zorder=0)
        else:
            bend = f"arc3,rad={0.1 + 0.13 * lane}"
            edges = [(source, target)]
            nx.draw_networkx_edges(
                network, places, edges, width, tint, connectionstyle=bend, **common
            )
    ax.set(xlim=(-1.5, 1.5), ylim=(-1.5, 1.5), aspect="equal")
    ax.set_axis_off()
    named = list(tints)[: len(drawing.COLOURS)]
    lines = [Line2D([], [], color=tints[action]) for action in named]
    drawing.side_legend(ax, lines, [drawing.literal(action) for action in named])
    return ax
