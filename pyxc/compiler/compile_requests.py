"""The worker's side of a background compile: it lowers, optimizes and compiles a graph.

A thread would hold the GIL, and slow the user's loop fivefold.
"""

import warnings
from collections.abc import Collection
from typing import Any, NamedTuple

from pyxc.compiler.program import compile_graph
from pyxc.errors import CompileError, CompileKilled
from pyxc.ir import shape_env
from pyxc.ir.dims import Dim
from pyxc.ir.text import parse
from pyxc.lower import pipeline
from pyxc.settings import config
from pyxc.support import processes, stats

# A lower priority than the user's loop, but not so low that a busy machine starves the compile.
_NICENESS = 8


class Request(NamedTuple):
    recorded: str
    env: shape_env.ShapeEnv | None
    default_dtype: str
    settings: dict[str, Any]


class Reply(NamedTuple):
    """`result` is a `Binary`, or the reason why there is none."""

    result: Any
    counts: dict[str, int]
    seconds: dict[str, float]
    warnings: list[str]
    guards: Collection[Dim] = ()
    # Whether a failure came after lowering.
    is_from_iree: bool = True
    was_killed: bool = False


def answer(request: Request) -> Reply:
    processes.lower_priority(_NICENESS)
    import torch

    for name, value in request.settings.items():
        setattr(config, name, value)
    torch.set_default_dtype(getattr(torch, request.default_dtype))
    stats.counts.clear()
    stats.seconds.clear()
    is_from_iree = was_killed = False
    with warnings.catch_warnings(record=True) as caught, shape_env.using(request.env):
        try:
            with stats.timing("passes"):
                optimized = pipeline.optimize(parse(request.recorded))
            result: Any = compile_graph(optimized, config.target)
        except Exception as error:
            result = str(error) or type(error).__name__
            is_from_iree = isinstance(error, CompileError)
            was_killed = isinstance(error, CompileKilled)
    ours = [str(each.message) for each in caught if str(each.message).startswith("pyxc ")]
    guards = request.env.guards if request.env else ()
    counts, seconds = dict(stats.counts), dict(stats.seconds)
    return Reply(result, counts, seconds, ours, guards, is_from_iree, was_killed)
