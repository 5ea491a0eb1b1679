"""`torch.utils.benchmark.Timer`, whose statement would otherwise be dead code."""

import ast
import timeit
from types import ModuleType
from typing import Any

from pyxc.capture.execution import scheduler


class _StepTimer(timeit.Timer):
    """Each run of the statement is a step, which computes the value of each of its expressions."""

    def __init__(self, stmt: str, **options: Any) -> None:
        lines = [
            f"_pyxc_result{at} = ({ast.unparse(each)})"
            if isinstance(each, ast.Expr)
            else ast.unparse(each)
            for at, each in enumerate(ast.parse(stmt).body)
        ]
        options["globals"] = {**options["globals"], "_pyxc_settle": scheduler.settle}
        super().__init__("\n".join([*lines, "_pyxc_settle()"]), **options)


def time_the_work(module: ModuleType) -> None:
    module.Timer._timer_cls = _StepTimer
