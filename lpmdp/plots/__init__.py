"""Pictures, in Matplotlib. Each draws on `ax`, or on a new figure, and returns the axes."""

from lpmdp.plots.estimates import estimates
from lpmdp.plots.networks import graph
from lpmdp.plots.policies import policy
from lpmdp.plots.quantities import occupancy, sensitivity, values
from lpmdp.plots.runs import history, samples

__all__ = [
    "estimates",
    "graph",
    "history",
    "occupancy",
    "policy",
    "samples",
    "sensitivity",
    "values",
]
