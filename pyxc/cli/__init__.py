"""The `pyxc` command."""

import argparse
import sys
from collections.abc import Sequence

from pyxc.cli import caches, doctor, profile
from pyxc.errors import PyxcError


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        prog="pyxc", description="Looks after a pyxc installation, and profiles its programs."
    )
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    commands.add_parser("doctor", help=doctor.run.__doc__).set_defaults(run=doctor.run)
    cache = commands.add_parser("cache", help="Shows or empties the compile cache.")
    actions = cache.add_subparsers(required=True, metavar="ACTION")
    for action in (caches.info, caches.clear):
        actions.add_parser(action.__name__, help=action.__doc__).set_defaults(run=action)
    timed = commands.add_parser("profile", help=profile.run.__doc__)
    timed.add_argument("file", help="a .pxir file, such as PYXC_DUMP_DIR saves")
    timed.set_defaults(run=profile.run)
    options = vars(parser.parse_args(arguments))
    try:
        return int(options.pop("run")(**options))
    except (PyxcError, OSError) as error:
        print(f"pyxc: error: {error}", file=sys.stderr)
        return 1
