"""The command line that the benchmarks share."""

import argparse

from tools.benchmarks.workloads import WORKLOADS


def parser(description: str | None) -> argparse.ArgumentParser:
    return argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )


def parse(parser: argparse.ArgumentParser, kind: str | None = None) -> argparse.Namespace:
    """Adds `rounds` and `workloads`, which are all of that kind unless some are named."""
    known = [name for name, each in WORKLOADS.items() if kind in (None, each.kind)]
    parser.add_argument("workloads", nargs="*", metavar="WORKLOAD", help=", ".join(known))
    parser.add_argument("--rounds", type=int, default=12)
    options = parser.parse_args()
    if unknown := set(options.workloads) - set(known):
        parser.error(f"no workload is called {min(unknown)}; choose from {', '.join(known)}")
    if not 2 <= options.rounds <= 80:
        parser.error("there must be 2 to 80 rounds")
    options.workloads = options.workloads or known
    return options
