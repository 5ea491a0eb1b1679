"""Finds the user's line in the stack that was traced with an FX node."""

import re
import sysconfig
from pathlib import Path

import torch
from torch import fx

from pyxc.ir.locations import SourceLine

_NOT_THE_USERS = (
    f"{Path(torch.__file__).parent}/",
    f"{Path(__file__).parents[2]}/",
    f"{sysconfig.get_path('stdlib')}/contextlib",
    "torch/",
    "<",
)


def is_the_users(file: str) -> bool:
    return not file.startswith(_NOT_THE_USERS)


def innermost_line(node: fx.Node) -> SourceLine | None:
    frames = re.findall(r'File "(.+?)", line (\d+)', node.meta.get("stack_trace") or "")
    lines = [SourceLine(file, int(line)) for file, line in frames if is_the_users(file)]
    return lines[-1] if lines else None
