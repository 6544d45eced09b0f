import pickle

import numpy as np
import pytest

import lpmdp
from lpmdp.papers.reproduce import PLANS

QUICK = ("bound", "sample-complexity", "baird", "tracking", "tail", "geometric")
# The references that are exact, or whose own uncertainty is known, as a share of them.
UNCERTAINTY = {
    "double-well": 0,
    "two-timescale-lock-in": 0,
    "geometric": 0,
    "projections": 0,
    "baird": 0.1,
    "tail": 0.02,
    "tail-bound": 0.02,
    "tracking": 0.03,
}


def allowed(row):
    if np.isnan(row.low):  # nothing random
        return 0.005 if row.experiment == "baird" else 1.5e-4
    if row.experiment == "linear" or "a = 0.1" in row.figure:
        return 0.1 * abs(row.reference)
    if row.experiment in UNCERTAINTY:
        four_standard_errors = row.high - row.low
        return four_standard_errors + UNCERTAINTY[row.experiment] * abs(row.reference)
    return 0.15


@pytest.mark.parametrize(
    "name",
    [name if name in QUICK else pytest.param(name, marks=pytest.mark.slow) for name in PLANS],
)
def test_experiments_match_their_references(name, tmp_path):
    frame = lpmdp.reproduce(name, folder=tmp_path, rng=2, n_jobs=1).to_frame()
    measured = frame.set_index("figure")["measured"]
    assert (tmp_path / f"{name}.png").stat().st_size > 10_000
    for row in frame.dropna(subset="reference").itertuples():
        assert row.measured == pytest.approx(row.reference, abs=allowed(row)), row.figure

    if name == "stages":
        printed = measured.index.str.contains("as printed")
        assert measured[printed].max() < 0.5 < 0.9 < measured[~printed].min()
    if name == "tail":
        assert frame["paper"].isna().all()
    if name == "tail-bound":
        assert 0 < measured["The bound's rate"] < measured["Tail rate"]
    if name == "projections":
        assert measured["Optimum inside: projections to step 1,000"] > 1
        assert measured["Optimum on the edge: in the next 4,000"] > 2000
    if name == "two-timescale-lock-in":
        both = measured[measured.index.str.startswith("θ and w")]
        assert both.is_monotonic_increasing
        assert both.iloc[0] < 0.7 < 0.98 < both.iloc[-1]


def test_a_reproduction_is_plain_data():
    result = lpmdp.reproduce("bound")
    copy = pickle.loads(pickle.dumps(result))
    assert isinstance(copy, lpmdp.Reproduction)
    assert copy.to_frame().equals(result.to_frame())
    assert copy.plot().get_title() == "The lock-in bound (our own set-up)"
    with pytest.raises(lpmdp.ModelError, match="'bound'"):
        copy.plot("ring")
