"""`pyxc.dump`."""

from collections.abc import Callable, Sequence

import torch

from pyxc.capture.core import layouts
from pyxc.capture.core.state import lock, pending
from pyxc.capture.core.storage import is_on_device, storage_of
from pyxc.capture.core.trace import Trace
from pyxc.capture.execution import scheduler
from pyxc.capture.graphs.skeletons import graph_of
from pyxc.capture.recording import views
from pyxc.errors import SettingError
from pyxc.ir.graph import Graph
from pyxc.ir.text import to_text
from pyxc.lower import pipeline

_STAGES: dict[str, Callable[[Graph], str]] = {
    "recorded": to_text,
    "optimized": lambda recorded: to_text(pipeline.optimize(recorded)),
    "stablehlo": lambda recorded: pipeline.portable_stablehlo(pipeline.optimize(recorded)),
}


def dump(tensors: Sequence[torch.Tensor], stage: str) -> str:
    if stage not in _STAGES:
        raise SettingError(f"stage must be {' or '.join(map(repr, _STAGES))}, not {stage!r}")
    for position, tensor in enumerate(tensors):
        if not isinstance(tensor, torch.Tensor) or not is_on_device(tensor):
            found = f"on {tensor.device}" if torch.is_tensor(tensor) else type(tensor).__name__
            raise SettingError(
                f"dump takes tensors on pyxc.device(); argument {position} is {found}"
            )
        if tensor.is_sparse:
            raise SettingError(f"dump takes dense tensors; call to_dense() on argument {position}")
    with lock:
        scheduler.collect()
        roots = [views.read(each, storage_of(each), layouts.layout_of(each)) for each in tensors]
        trace = Trace(roots)
        inputs = sorted(trace.scalars_known_to_change(pending.hyperparameters))
        return _STAGES[stage](graph_of(trace, [trace.places[root] for root in roots], inputs))
