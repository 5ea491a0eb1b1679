"""Where in the user's program a traced call was made."""

import functools
import re
import sysconfig
from pathlib import Path

import torch
from torch import fx

from pyxc.capture.fx.exporting.wrapping import plain_name
from pyxc.ir.locations import SourceLine

_NOT_THE_USERS = (
    f"{Path(torch.__file__).parent}/",
    f"{Path(__file__).parents[3]}/",
    f"{sysconfig.get_path('stdlib')}/contextlib",
    "torch/",
    "<",
)


def is_the_users(file: str) -> bool:
    return not file.startswith(_NOT_THE_USERS)


def line_of(node: fx.Node) -> str:
    """For a message. In a `Sequential` of PyTorch's own layers, no line is the user's."""
    layers = [path for path, _ in (node.meta.get("nn_module_stack") or {}).values()]
    layer = plain_name(layers[-1]) if layers else ""
    return str(_innermost(node) or (f"the layer {layer}" if layer else "an unknown line"))


def location_of(node: fx.Node) -> SourceLine | None:
    """For the IR, which is shipped, and so names no folder outside the file's package."""
    line = _innermost(node)
    return line and line._replace(file=_within_package(line.file))


def _innermost(node: fx.Node) -> SourceLine | None:
    frames = re.findall(r'File "(.+?)", line (\d+)', node.meta.get("stack_trace") or "")
    lines = [SourceLine(file, int(line)) for file, line in frames if is_the_users(file)]
    return lines[-1] if lines else None


@functools.lru_cache(maxsize=1024)
def _within_package(file: str) -> str:
    path = Path(file)
    outside = (folder for folder in path.parents if not (folder / "__init__.py").is_file())
    return path.relative_to(next(outside, path.parent)).as_posix()
