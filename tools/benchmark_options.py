"""The command line that the benchmarks share."""

import argparse
from collections.abc import Collection

from tools.benchmarks.workloads import WORKLOADS


def parser(description: str | None) -> argparse.ArgumentParser:
    return argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )


def parse_names(
    parser: argparse.ArgumentParser, noun: str, known: Collection[str]
) -> argparse.Namespace:
    """Adds the plural of `noun`, which holds all the known names unless some are given."""
    parser.add_argument(f"{noun}s", nargs="*", metavar=noun.upper(), help=", ".join(known))
    options = parser.parse_args()
    given = getattr(options, f"{noun}s")
    if unknown := set(given) - set(known):
        parser.error(f"no {noun} is called {min(unknown)}; choose from {', '.join(known)}")
    setattr(options, f"{noun}s", given or list(known))
    return options


def parse(parser: argparse.ArgumentParser, kind: str | None = None) -> argparse.Namespace:
    """Adds `rounds` and `workloads`, which are all of that kind unless some are named."""
    known = [name for name, each in WORKLOADS.items() if kind in (None, each.kind)]
    parser.add_argument("--rounds", type=int, default=12)
    options = parse_names(parser, "workload", known)
    if not 2 <= options.rounds <= 80:
        parser.error("there must be 2 to 80 rounds")
    return options
