"""What an export cannot trace or compile, and what to do about it."""

import itertools
import traceback
from collections.abc import Iterable
from typing import NamedTuple

from pyxc.capture.fx.exporting import wrapping
from pyxc.capture.fx.user_lines import is_the_users
from pyxc.errors import ExportError, PyxcError

# By a part of the reason. The first that matches is given.
_REMEDIES = {
    "depends on data": (
        "Give the result a fixed size, with `torch.where` or `nonzero_static`. What a mask selects "
        "may pass through ops that treat each row alone, into an assignment, a sum or a mean"
    ),
    "known only at run time": "Keep the number in a tensor, and do not call `item`",
    "Generator": "Draw from the default generator; the module then takes `seed=`",
    "fixed size": "Leave the axes that reach it out of `dynamic_shapes`",
    "symbolic": "Leave the axes that reach it out of `dynamic_shapes`",
    "dtype": "Convert its tensors to dense ones of a common dtype",
    "complex": "Compute on the parts, which `torch.view_as_real` gives",
    "as_strided": "`clone` its operand first, or use `view`, `unfold` and slices",
}
_FOR_CUSTOM_OPS = "Give the op a CPU kernel in Python that calls only PyTorch's own ops"
_FOR_THE_REST = "Write it with other ops, or leave it to the caller of the module"
# By a part of PyTorch's message.
_FOR_TRACES = {
    "data-dependent": (
        "Python cannot branch on a tensor's values here. Use `torch.cond`, `torch.while_loop` or "
        "`torch.where`; a masked assignment needs no test for an empty mask"
    ),
    ".numpy()": "A trace cannot follow numpy. Use PyTorch's ops",
    "data pointer": "A trace cannot follow code that reads a tensor's memory. Use PyTorch's ops",
}


class Refusal(NamedTuple):
    op: str
    reason: str
    line: str

    @property
    def remedy(self) -> str:
        is_custom = "." in self.op and not self.op.startswith(("aten.", "prims.", "pyxc."))
        found = (remedy for part, remedy in _REMEDIES.items() if part in self.reason)
        return _FOR_CUSTOM_OPS if is_custom else next(found, _FOR_THE_REST)


def require_none(refusals: Iterable[Refusal]) -> None:
    by_remedy: dict[str, str] = {}
    for each in dict.fromkeys(refusals):
        line = f"\n  {each.op} at {each.line}: {each.reason}"
        by_remedy[each.remedy] = by_remedy.get(each.remedy, "") + line
    if by_remedy:
        groups = (f"{lines}\n    {remedy}" for remedy, lines in by_remedy.items())
        raise ExportError(f"pyxc cannot compile these calls:{''.join(groups)}")


def explain(error: Exception) -> None:
    """Adds the model's line, and a remedy if one is known, to an error of PyTorch's tracer."""
    files = [(frame.filename, frame.lineno) for frame in traceback.extract_tb(error.__traceback__)]
    inside = itertools.dropwhile(lambda each: each[0] != wrapping.__file__, files)
    lines = [f"{file}:{line}" for file, line in inside if is_the_users(file)]
    if lines and not isinstance(error, PyxcError):
        remedy = (f". {remedy}" for part, remedy in _FOR_TRACES.items() if part in str(error))
        error.add_note(f"pyxc could not trace {lines[-1]}{next(remedy, '')}")
