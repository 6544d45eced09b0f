"""The belief about the costs, as its user sees it."""

from typing import TYPE_CHECKING, Annotated, Any

import numpy as np

from lpmdp._base.arrays import Ints
from lpmdp._base.errors import listing
from lpmdp._base.results import ByPair, Result, along
from lpmdp.data.observations import Observations
from lpmdp.inference.belief import Belief, believe
from lpmdp.model.mdp import Sense, signed
from lpmdp.model.space import Space

if TYPE_CHECKING:
    import pandas as pd


class Estimates(Result, kind="estimates"):
    """What a learner or `fit` took each pair's cost or reward to be, in the model's sign.

    Attributes
    ----------
    space : Space
    sense : {"cost", "reward"}
    samples, mean : ndarray
        The count and the plain mean of each pair's samples. The mean is NaN where there are none.
    estimate, sd : ndarray
        The believed mean, and its standard deviation, which is NaN where nothing tells of it.
    pooled_by : tuple of str
        What was found to foretell the costs, the most telling first.
    change : str
        How the costs were found to have changed, as a sentence. It is empty if they seem steady.
    """

    space: Space
    sense: Sense
    samples: Annotated[Ints, along("pairs")]
    mean: ByPair
    estimate: ByPair
    sd: ByPair
    pooled_by: tuple[str, ...] = ()
    change: str = ""

    def to_frame(self) -> "pd.DataFrame":
        """A row for each pair: state, action, samples, mean, estimate and sd.

        Returns
        -------
        pandas.DataFrame
        """
        frame = self.space.to_frame()
        return frame.assign(
            samples=self.samples, mean=self.mean, estimate=self.estimate, sd=self.sd
        )

    def _facts(self) -> dict[str, Any]:
        return {"pairs": len(self.samples), "samples": int(self.samples.sum())}

    def _note(self) -> str:
        names = listing(self.pooled_by, len(self.pooled_by), separator=", ")
        pooling = f"The {self.sense}s were pooled by {names}." if self.pooled_by else ""
        return f"{self.change} {pooling}".strip()


def estimates_of(
    observations: Observations, belief: Belief | None = None, change: str = ""
) -> Estimates:
    """By default, the belief is that of each pair's own samples."""
    mdp = observations.mdp
    belief = belief or believe(observations)
    # Unpooled, the error is unknown with no samples, and everywhere until some pair has two.
    count = belief.tally.count
    is_known = (count > 0) & (count.max() >= 2) | mdp.space.spread(mdp.dynamics.terminal)
    return Estimates(
        space=mdp.space,
        sense=mdp.sense,
        samples=observations.count,
        mean=observations.mean,
        estimate=signed(mdp, belief.mean),
        sd=belief.sd if belief.shared else np.where(is_known, belief.sd, np.nan),
        pooled_by=belief.pooled_by,
        change=change,
    )
