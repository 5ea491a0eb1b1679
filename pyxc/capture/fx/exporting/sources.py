"""Where in the user's program a traced call was made."""

import functools
from pathlib import Path

from torch import fx

from pyxc.capture.fx.exporting.wrapping import plain_name
from pyxc.capture.fx.user_lines import innermost_line
from pyxc.ir.locations import SourceLine


def line_of(node: fx.Node) -> str:
    """For a message. In a `Sequential` of PyTorch's own layers, no line is the user's."""
    layers = [path for path, _ in (node.meta.get("nn_module_stack") or {}).values()]
    layer = plain_name(layers[-1]) if layers else ""
    return str(innermost_line(node) or (f"the layer {layer}" if layer else "an unknown line"))


def location_of(node: fx.Node) -> SourceLine | None:
    """For the IR, which is shipped, and so names no folder outside the file's package."""
    line = innermost_line(node)
    return line and line._replace(file=_within_package(line.file))


@functools.lru_cache(maxsize=1024)
def _within_package(file: str) -> str:
    path = Path(file)
    outside = (folder for folder in path.parents if not (folder / "__init__.py").is_file())
    return path.relative_to(next(outside, path.parent)).as_posix()
