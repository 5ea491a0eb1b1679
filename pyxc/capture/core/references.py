"""What a Python callable refers to, for the walks of `pyxc.jit` and `pyxc.export`."""

import dis
import functools
import sysconfig
from pathlib import Path
from types import CellType, CodeType
from typing import Any

_LIBRARIES = (
    *map(sysconfig.get_path, ("stdlib", "platstdlib", "purelib", "platlib")),
    str(Path(__file__).parents[2]),
)


def is_users(file: str | None) -> bool:
    """Whether the file is neither Python's, nor pyxc's, nor that of an installed package."""
    return file is not None and not file.startswith((*_LIBRARIES, "<frozen"))


def contents_of(cell: CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return None


def delegates_of(value: Any) -> dict[str, Any]:
    """What a method, a property, a static method or a partial call stands for."""
    if issubclass(type(value), functools.partial):
        return {"func": value.func, "args": value.args, "keywords": value.keywords}
    names = ("__self__", "__func__", "fget")
    return {name: getattr(value, name) for name in names if hasattr(type(value), name)}


@functools.lru_cache(maxsize=1024)
def names_in(code: CodeType) -> tuple[list[str], frozenset[str]]:
    """The globals and the attributes that it, or a function inside it, uses."""
    used = [each for each in dis.get_instructions(code) if each.opcode in dis.hasname]
    variables = [each.argval for each in used if each.opname.endswith("GLOBAL")]
    attributes = frozenset(each.argval for each in used if not each.opname.endswith("GLOBAL"))
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            more, named = names_in(inner)
            variables, attributes = variables + more, attributes | named
    return list(dict.fromkeys(variables)), attributes
