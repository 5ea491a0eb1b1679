"""A segment on device tensors, which is recorded as one call."""

from collections.abc import Mapping

import torch

from pyxc.capture import recorder
from pyxc.capture.dynamo.segments import Segment
from pyxc.capture.nodes import Call
from pyxc.capture.operands import treat_as_weight
from pyxc.capture.plans import Plan, new_result
from pyxc.ir.dtypes import DType
from pyxc.ir.graph import ForeignOp
from pyxc.ir.types import TensorType
from pyxc.lower.aten.registry import aten

_OP = ForeignOp("torch.compile")


class DeviceCall:
    def __init__(self, segment: Segment) -> None:
        types, scalars = segment.graph.output_types, 2 * segment.draws
        counters = (DType.i64,) * scalars, frozenset(range(scalars))
        call = Call(_OP, {}, types, *counters, body=segment.graph)
        pairs = enumerate(zip(types, segment.output_layouts, strict=True))
        results = tuple(new_result(at, type_, layout) for at, (type_, layout) in pairs)
        first_type = types[0] if types else TensorType(DType.i1, ())
        self._plan = Plan(call, results, first_type, segment.has_checks)
        self._statistics = [at for at, node in enumerate(segment.inputs) if _is_statistic(node)]

    def __call__(self, _: Mapping[str, int], *tensors: torch.Tensor) -> list[torch.Tensor]:
        for position in self._statistics:
            treat_as_weight(tensors[position])
        return recorder.record_body(self._plan, tensors)


def _is_statistic(node: torch.fx.Node) -> bool:
    """Whether it is a running mean or variance that batch norm only reads."""
    in_inference = aten._native_batch_norm_legit_no_training.default
    return any(user.target is in_inference and node in user.args[3:5] for user in node.users)
