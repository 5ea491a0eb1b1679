"""A segment on device tensors, which is recorded as one call."""

from collections.abc import Mapping

import torch

from pyxc.capture import recorder
from pyxc.capture.dynamo.segments import Segment
from pyxc.capture.nodes import Call
from pyxc.capture.plans import Plan, new_result
from pyxc.ir.dtypes import DType
from pyxc.ir.graph import ForeignOp
from pyxc.ir.types import TensorType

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

    def __call__(self, _: Mapping[str, int], *tensors: torch.Tensor) -> list[torch.Tensor]:
        return recorder.record_body(self._plan, tensors)
