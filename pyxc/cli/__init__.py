"""The `pyxc` command."""

import argparse
import sys
from collections.abc import Sequence

from pyxc.cli import caches, doctor
from pyxc.errors import PyxcError


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="pyxc", description="Looks after a pyxc installation.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    commands.add_parser("doctor", help=doctor.run.__doc__).set_defaults(run=doctor.run)
    cache = commands.add_parser("cache", help="Shows or empties the compile cache.")
    actions = cache.add_subparsers(required=True, metavar="ACTION")
    for action in (caches.info, caches.clear):
        actions.add_parser(action.__name__, help=action.__doc__).set_defaults(run=action)
    try:
        return int(parser.parse_args(arguments).run())
    except (PyxcError, OSError) as error:
        print(f"pyxc: error: {error}", file=sys.stderr)
        return 1
