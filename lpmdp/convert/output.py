"""Writing files so that a failure loses nothing, and a spreadsheet runs nothing."""

import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

from lpmdp.convert.sheets import FilePath

if TYPE_CHECKING:
    import pandas as pd


@contextmanager
def replacing(path: FilePath) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` only once it is whole."""
    target = Path(path).expanduser().resolve()
    if not target.parent.is_dir():
        raise FileNotFoundError(f"The folder of {path} does not exist; make it first.")
    draft = target.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        with draft.open("xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        if target.is_file():
            shutil.copymode(target, draft)
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def write_csv(frame: "pd.DataFrame", path: FilePath) -> None:
    """Labels that a spreadsheet would run as formulas get its mark for text, an apostrophe."""

    def inert(cell: object) -> object:
        risky = isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@"))
        return f"'{cell}" if risky else cell

    labels = {name: frame[name].astype(object).map(inert) for name in ("state", "action")}
    with replacing(path) as file:
        frame.assign(**labels).to_csv(file, index=False)
