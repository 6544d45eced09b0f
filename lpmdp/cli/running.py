"""Running a command: what goes to which stream, and the exit status."""

import io
import sys
import warnings
from argparse import Namespace
from collections.abc import Sequence
from functools import partial
from importlib import import_module

from lpmdp._base.errors import ModelError, worded
from lpmdp.cli.arguments import make_parser
from lpmdp.cli.flags import as_flag


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command line, and return its exit status."""
    options = make_parser().parse_args(argv)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # for terminals that lack a character

    with warnings.catch_warnings():
        warnings.simplefilter("default", UserWarning)
        warnings.showwarning = lambda warning, *_, **__: _complain(options, "warning", warning)
        try:
            # Only now, so that --help need not wait for SciPy and Numba.
            report = import_module(f"lpmdp.cli.{options.command}").run(options)
            print(report.as_json() if options.json else report.text, flush=True)
        except BrokenPipeError:  # such as `lpmdp solve ... | head`
            sys.stdout = io.StringIO()
        except (ModelError, OSError, MemoryError) as error:
            _complain(options, "error", error)
            return 2
        except KeyboardInterrupt:
            return 130
    return 0


def _complain(options: Namespace, kind: str, problem: object) -> None:
    if isinstance(problem, OSError) and problem.filename is not None:
        problem = f"{problem.filename}: {problem.strerror}."
    elif isinstance(problem, MemoryError):
        problem = f"Out of memory. {problem}"
    print(f"lpmdp: {kind}: {worded(problem, partial(as_flag, options))}", file=sys.stderr)
