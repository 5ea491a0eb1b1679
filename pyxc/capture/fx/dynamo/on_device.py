"""A segment on device tensors, which is recorded as one call."""

import functools
from collections.abc import Mapping

import torch

from pyxc.capture.core import layouts
from pyxc.capture.core.nodes import Call
from pyxc.capture.core.storage import Layout
from pyxc.capture.fx.dynamo.freezing import scales_a_weight
from pyxc.capture.fx.dynamo.segments import Segment
from pyxc.capture.recording import recorder
from pyxc.capture.recording.operands import treat_as_weight
from pyxc.capture.recording.plans import CallPlan, new_result
from pyxc.ir import ops
from pyxc.ir.dtypes import DType
from pyxc.ir.graph import ForeignOp
from pyxc.ir.types import TensorType
from pyxc.lower.aten.registry import aten

_OP = ForeignOp("torch.compile")
_MAX_PLANS = 64


class DeviceCall:
    def __init__(self, segment: Segment) -> None:
        self._segment, self._symbols = segment, sorted(segment.graph.symbols())
        self._plan = functools.lru_cache(_MAX_PLANS)(self._plan_for)
        self._weights = [at for at, node in enumerate(segment.inputs) if _is_weight(node)]

    def _plan_for(self, *values: int) -> CallPlan:
        segment, sizes = self._segment, dict(zip(self._symbols, values, strict=True))
        types = tuple(
            each.with_shape(each.resolved_shape(sizes)) for each in segment.graph.output_types
        )
        counters = (DType.i64,) * 2 * segment.rng_calls, frozenset(range(2 * segment.rng_calls))
        call = Call(_OP, sizes, types, *counters, body=segment.graph)
        pairs = enumerate(zip(types, segment.output_layouts, strict=True))
        results = tuple(
            new_result(at, type_, _resized(layout, type_)) for at, (type_, layout) in pairs
        )
        return CallPlan(
            call, results, types[0] if types else TensorType(DType.i1, ()), segment.has_checks
        )

    def __call__(self, sizes: Mapping[str, int], *tensors: torch.Tensor) -> list[torch.Tensor]:
        for position in self._weights:
            treat_as_weight(tensors[position])
        return recorder.record_body(self._plan(*map(sizes.get, self._symbols)), tensors)


def _resized(traced: Layout, type_: TensorType) -> Layout:
    """The layout for other sizes, with its axes in the same order."""
    shape, order = type_.resolved_shape({}), layouts.memory_order(traced) or range(type_.rank)
    if shape == tuple(traced[0]):
        return traced
    strides = layouts.contiguous_strides([shape[axis] for axis in order])
    return shape, tuple(strides[at] for at in ops.inverse_order(order)), traced[2]


def _is_weight(node: torch.fx.Node) -> bool:
    return _is_statistic(node) or scales_a_weight(node)


def _is_statistic(node: torch.fx.Node) -> bool:
    """Whether it is a running mean or variance that batch norm only reads."""
    in_inference = aten._native_batch_norm_legit_no_training.default
    return any(user.target is in_inference and node in user.args[3:5] for user in node.users)
