"""The names and nesting of an entry point's arguments and results."""

from collections.abc import Callable, Mapping
from typing import Any

from torch.export import ExportedProgram

from pyxc.capture.core import tracing_internals
from pyxc.errors import ExportError
from pyxc.runtime.modules.manifest import Argument, Tree

# Describes the leaf at this place in the flat order, which has this name.
Describe = Callable[[int, str], Tree]


class _Leaf:
    def __init__(self, place: int) -> None:
        self.place = place


def arguments_of(program: ExportedProgram, describe: Describe) -> list[Argument]:
    args, kwargs = _skeleton(program.call_spec.in_spec)
    signature = program.module_call_graph[0].signature
    names = signature and signature.forward_arg_names
    named = zip(names or (f"arg{n}" for n in range(len(args))), args, strict=False)
    return [
        Argument(name=name, positional=positional, tree=_tree(part, name, describe))
        for positional, parts in ((True, named), (False, kwargs.items()))
        for name, part in parts
    ]


def results_of(program: ExportedProgram, describe: Describe) -> Tree:
    return _tree(_skeleton(program.call_spec.out_spec), "result", describe)


def constant(value: Any, name: str) -> Tree:
    if isinstance(value, float):
        # JSON has no infinities.
        return {"float": repr(value)}
    if value is None or isinstance(value, int | str):
        return {"constant": value}
    raise ExportError(f"{name} is a {type(value).__name__}, which a module cannot take or return")


def _skeleton(spec: Any) -> Any:
    return spec.unflatten([_Leaf(place) for place in range(spec.num_leaves)])


def _tree(part: Any, name: str, describe: Describe) -> Tree:
    if isinstance(part, _Leaf):
        return describe(part.place, name)
    children = tracing_internals.children_of(part)
    if children is None:
        return constant(part, name)
    for key, _ in children:
        if not isinstance(key, int | str):
            raise ExportError(f"{name} has the key {key!r}, which is not a string or an integer")
    trees = [[key, _tree(child, f"{name}[{key!r}]", describe)] for key, child in children]
    if isinstance(part, tuple) and hasattr(part, "_fields"):
        return {"namedtuple": trees}
    if isinstance(part, Mapping) or any(isinstance(key, str) for key, _ in children):
        return {"dict": trees}
    return {"list" if isinstance(part, list) else "tuple": [tree for _, tree in trees]}
