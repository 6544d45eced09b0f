"""`report`: from a result's story to one HTML file."""

import base64
import io
from collections.abc import Callable
from importlib import resources
from pathlib import Path
from typing import TYPE_CHECKING, Any

from lpmdp._base.errors import ModelError
from lpmdp.reports.stories import story_of
from lpmdp.tables.output import opening_of, replacing
from lpmdp.tables.table import FilePath

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_SIGNATURE = b'<meta name="generator" content="lpmdp">'


def report(path: FilePath, result: object, *, title: str = "Recommendation") -> None:
    """Write a result as one HTML file, which needs no network and prints well.

    It gives the recommendation in a sentence, the table, the pictures and what was assumed, in
    words that need no knowledge of MDPs. A table stops after 2,000 rows.

    Parameters
    ----------
    path : str or path
        Its name ends in .html. An earlier report is replaced, and any other file is left alone.
    result : Solution, Learned, Improvement or Assessment
        The answers of the other solvers, such as `solve_average`, are welcome too.
    title : str

    Raises
    ------
    ModelError
        If the result is of another kind, or `path` names something other than a report.
    OSError
        If the file cannot be written.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     page = pathlib.Path(folder, "forest.html")
    ...     lpmdp.report(page, lpmdp.solve(lpmdp.envs.forest()))
    ...     "Always choose “wait”." in page.read_text(encoding="utf-8")
    True
    """
    import jinja2

    check_report_name(path)
    story = story_of(result)
    source = resources.files(__package__).joinpath("page.html").read_text(encoding="utf-8")
    template = jinja2.Template(source, autoescape=True, trim_blocks=True)
    page = template.render(title=title, picture=_picture, **story._asdict())
    with replacing(path) as file:
        file.write(page.encode("utf-8", errors="backslashreplace"))


def check_report_name(path: FilePath) -> None:
    if not isinstance(path, str) and not hasattr(path, "__fspath__"):
        raise ModelError(f"report(path, result) takes a path first, not a {type(path).__name__}.")
    file = Path(path).expanduser()
    if file.suffix.lower() not in (".html", ".htm"):
        raise ModelError(f"A report is a web page, so end the name {file.name} in .html.")
    top = opening_of(path)
    if top and _SIGNATURE not in top[:500]:
        raise ModelError(f"{path} is not a report, and would be lost. Choose another name.")


def _picture(draw: "Callable[[Axes | None], Axes]") -> str:
    """A chart as a PNG in base 64. It is closed, or a notebook would show it too."""
    import matplotlib.pyplot as plt

    with plt.ioff():
        chart: Any = draw(None).figure
    try:
        image = io.BytesIO()
        chart.savefig(image, format="png", dpi=160, metadata={"Software": None})
    finally:
        plt.close(chart)
    return base64.b64encode(image.getvalue()).decode("ascii")
