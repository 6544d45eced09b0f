import numpy as np
import pytest

import lpmdp
from lpmdp.studies.reproduce import EXPERIMENTS

QUICK = ("bound", "sample-complexity", "baird", "tracking", "tail")


def allowed(row):
    if np.isnan(row.low):  # nothing random
        return 0.005 if row.experiment == "baird" else 1.5e-4
    if row.experiment == "linear":
        return 0.1 * abs(row.reference)
    if row.experiment in ("double-well", "baird", "tail", "tracking"):
        # Four standard errors, plus the reference's own uncertainty.
        return (
            row.high
            - row.low
            + {"double-well": 0, "baird": 0.1, "tail": 0.02, "tracking": 0.03}[row.experiment]
            * abs(row.reference)
        )
    return 0.15


@pytest.mark.parametrize(
    "name",
    [name if name in QUICK else pytest.param(name, marks=pytest.mark.slow) for name in EXPERIMENTS],
)
def test_experiments_match_their_references(name, tmp_path):
    frame = lpmdp.reproduce(name, folder=tmp_path, rng=2, n_jobs=1).to_frame()
    assert (tmp_path / f"{name}.png").stat().st_size > 10_000
    if name == "stages":
        printed = frame["figure"].str.contains("as printed")
        assert frame["measured"][printed].max() < 0.5 < 0.9 < frame["measured"][~printed].min()
    for row in frame.dropna(subset="reference").itertuples():
        assert row.measured == pytest.approx(row.reference, abs=allowed(row)), row.figure
