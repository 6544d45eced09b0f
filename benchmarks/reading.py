"""`read_csv` against `pandas.read_csv` on the same file."""

import tempfile
from pathlib import Path
from statistics import median

import pandas as pd

import lpmdp
from benchmarks.models import garnet
from benchmarks.tools import header, isolated, megabytes, peak_resident, row, seconds, timed


def measure(path: Path) -> tuple[float, float, int]:
    read = lpmdp.read_csv
    before = peak_resident()
    ours = [timed(lambda: read(path, discount=0.9))[0]]
    memory = peak_resident() - before
    theirs = []
    for _ in range(7):  # in turn, so that both meet the same load on the machine
        theirs.append(timed(lambda: pd.read_csv(path))[0])
        ours.append(timed(lambda: read(path, discount=0.9))[0])
    return median(ours), median(theirs), memory


def main() -> None:
    header("Rows", "Labels", "lpmdp", "pandas", "Ratio", "Memory")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.csv")
        for rows, labels in (
            (10**5, "numbers"),
            (10**6, "numbers"),
            (10**7, "numbers"),
            (10**6, "text"),
        ):
            frame = garnet(rows // 20, 4, 5, 0.9).build().to_frame()
            if labels == "text":
                for column in ("state", "action", "next_state"):
                    frame[column] = "no " + frame[column].astype(str)
            frame.to_csv(path, index=False)
            ours, theirs, memory = isolated(measure, path)
            row(
                f"{rows:,}",
                labels,
                seconds(ours),
                seconds(theirs),
                f"{ours / theirs:.1f}",
                megabytes(memory),
            )
