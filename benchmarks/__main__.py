"""python -m benchmarks [SECTION ...]. The peers are in the `bench` extra."""

import argparse
import platform
from importlib import import_module

from lpmdp._base.threads import thread_count

SECTIONS = (
    "solve",
    "totals",
    "building",
    "projection",
    "scale",
    "constraints",
    "trajectories",
    "questions",
    "reading",
    "startup",
    "regret",
    "structured",
    "no_model",
    "logs",
    "calibration",
    "study",
    "traffic",
    "doubt",
)

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", metavar="SECTION", help=", ".join(SECTIONS))
    sections = parser.parse_args().sections or SECTIONS
    if unknown := set(sections) - set(SECTIONS):
        parser.error(f"no section {unknown.pop()!r}; choose from {', '.join(SECTIONS)}")
    print(f"Python {platform.python_version()}, {platform.machine()}, {thread_count()} threads")
    for section in sections:
        print(f"\n## {section}\n", flush=True)
        import_module(f"benchmarks.{section}").main()
