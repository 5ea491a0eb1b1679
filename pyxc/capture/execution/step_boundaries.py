"""Ends a step automatically: after an optimizer's step, or when it reaches a size limit.

The flush happens at the next call on the device, so that gradients which are freed before then need
not be materialized.
"""

from collections import Counter

from pyxc.capture.core import callers, origins
from pyxc.capture.core.nodes import Call
from pyxc.capture.core.state import step

MAX_CALLS = 16384
# Uploads are limited too, since pending work keeps its inputs alive.
MAX_UPLOADED_BYTES = 1 << 30


def begin() -> None:
    step.ended_at = None
    step.calls = []
    step.ops = step.uploaded_bytes = 0
    origins.follow_setting()


def end() -> None:
    if step.calls:
        step.ended_at = callers.line()


def note_upload(size: int) -> None:
    if step.calls:
        step.uploaded_bytes += size
    else:
        origins.follow_setting()


def note_call(call: Call, ops: int = 1) -> None:
    step.calls.append(call)
    step.ops = ops = step.ops + ops
    if 2 * ops < MAX_CALLS and 2 * step.uploaded_bytes < MAX_UPLOADED_BYTES:
        return
    if ops >= MAX_CALLS or step.uploaded_bytes >= MAX_UPLOADED_BYTES:
        counts = Counter(step.calls)
        # Skip the first half, which may hold set-up work that never recurs.
        step.boundary_calls.add(min(step.calls[len(step.calls) // 2 :], key=counts.__getitem__))
        end()
    elif call in step.boundary_calls:
        end()
