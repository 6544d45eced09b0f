"""The command line: its commands, what goes to which stream, and the exit status.

A command NAME is a line in `_COMMANDS` and two functions in its file: `NAME_flags(parser)` declares
its flags, and `NAME(options)` returns a `Report`. Those files import the library's insides only
where they use them, so that --help need not wait for SciPy and Numba.
"""

import io
import sys
import warnings
from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
from functools import partial
from importlib import import_module
from typing import NoReturn

import lpmdp
from lpmdp._base.errors import ModelError, worded
from lpmdp.cli.flags import as_flag

_COMMANDS = {  # each with its file and its purpose
    "solve": ("solve", "the best policy for known or logged costs"),
    "learn": ("learn", "learn from sampled costs, or in a live environment"),
    "compare": ("learn", "race several learners"),
    "improve": ("improve", "recommend a policy from a log of steps, with no model"),
    "assess": ("assess", "set policies side by side, with the doubt that counts and a log leave"),
    "ask": ("study", "write a sheet of trials for a study"),
    "tell": ("study", "give a study the values of its trials"),
    "reproduce": ("learn", "run the papers' experiments"),
}


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command line, and return its exit status."""
    options = _parsed(sys.argv[1:] if argv is None else argv)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # for terminals that lack a character

    with warnings.catch_warnings():
        warnings.simplefilter("default", UserWarning)
        warnings.showwarning = lambda warning, *_, **__: _complain(options, "warning", warning)
        try:
            report = options.run(options)
            print(report.as_json() if options.json else report.text, flush=True)
        except BrokenPipeError:  # such as `lpmdp solve ... | head`
            sys.stdout = io.StringIO()
        except (ModelError, OSError, MemoryError) as error:
            _complain(options, "error", error)
            return 2
        except KeyboardInterrupt:
            return 130
    return 0


class _Parser(ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"lpmdp: error: {message} (see {self.prog} --help)\n")


def _parsed(argv: Sequence[str]) -> Namespace:
    parser = _Parser(prog="lpmdp", description=lpmdp.__doc__)
    parser.add_argument("--version", action="version", version=f"lpmdp {lpmdp.__version__}")
    commands = parser.add_subparsers(dest="command", required=True)
    for name, (file, purpose) in _COMMANDS.items():
        command = commands.add_parser(name, help=purpose, description=f"{purpose.capitalize()}.")
        if name in argv:  # the others need not be loaded
            module = import_module(f"lpmdp.cli.{file}")
            getattr(module, f"{name}_flags")(command)
            command.add_argument("--json", action="store_true", help="print one JSON document")
            command.set_defaults(run=getattr(module, name))
    return parser.parse_args(argv)


def _complain(options: Namespace, kind: str, problem: object) -> None:
    if isinstance(problem, OSError) and problem.filename is not None:
        problem = f"{problem.filename}: {problem.strerror}."
    elif isinstance(problem, MemoryError):
        problem = f"Out of memory. {problem}"
    print(f"lpmdp: {kind}: {worded(problem, partial(as_flag, options))}", file=sys.stderr)
