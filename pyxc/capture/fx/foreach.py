"""In a captured graph, a `_foreach` call becomes one call for each of its tensors."""

import functools
from collections.abc import Callable
from typing import Any

from pyxc.capture.core import torch_internals
from pyxc.lower.aten import schemas
from pyxc.lower.aten.schemas import Overload


@functools.cache
def decompositions() -> dict[Overload, Callable[..., Any]]:
    table = {}
    for name in torch_internals.all_op_names():
        if name.startswith("aten::_foreach_"):
            op = schemas.overload_named(name.replace("::", "."))
            is_pure = op is not None and schemas.functional_form(op) is op
            if is_pure and torch_internals.has_kernel(name, "CompositeExplicitAutograd"):
                table[op] = torch_internals.composite_kernel(op)
    return table
