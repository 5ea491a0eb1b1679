"""The loop IR's verifier and interpreter find what is wrong with a kernel."""

import numpy as np
import pytest

from pyxc.errors import IRError
from pyxc.ir import prims
from pyxc.ir.dtypes import DType
from pyxc.lower.codegen.loops.arithmetic import Arithmetic
from pyxc.lower.codegen.loops.builder import Builder
from pyxc.lower.codegen.loops.interpreter import KernelFault, interpret
from pyxc.lower.codegen.loops.ir import Register, Space
from pyxc.lower.codegen.loops.printer import to_text
from pyxc.lower.codegen.loops.verifier import verify
from pyxc.lower.machines import AVX2

GPU = AVX2._replace(name="a GPU", max_threads=4, shared_memory_bytes=64)
X = np.arange(8, dtype=np.float32)


def kernel(body, tasks=1, threads=1):
    """`body(b, x, y)` builds it. Both buffers hold eight floats."""
    b = Builder(GPU)
    body(b, b.buffer(DType.f32, 8, Space.INPUT, 0), b.buffer(DType.f32, 8, Space.OUTPUT, 0))
    return b.finish("test", tasks, threads)


def reversal(has_barrier):
    """Each task reverses four elements through shared memory."""

    def body(b, x, y):
        shared, thread = b.buffer(DType.f32, 4, Space.SHARED), b.index("thread_id")
        own = b.index("task_id") * 4 + thread
        b.store(shared, thread, Arithmetic(b).constant(0, DType.f32))
        b.effect("barrier")
        b.store(shared, thread, b.load(x, own))
        if has_barrier:
            b.effect("barrier")
        b.store(y, own, b.load(shared, 3 - thread))

    return kernel(body, tasks=2, threads=4)


def test_threads_share_memory_across_a_barrier():
    verify(reversal(True), GPU)
    assert interpret([reversal(True)], [X], {})[0].tolist() == [3, 2, 1, 0, 7, 6, 5, 4]
    assert to_text(reversal(True)).startswith("loops test(tasks=2, threads=4) {")


def divergent_barrier(b, x, y):
    math = Arithmetic(b)
    with b.when(math.apply(prims.less, math.from_index(b.index("thread_id")), 1)):
        b.effect("barrier")


def copy(b, x, y):
    b.store(y, 0, b.load(x, 0, 8))


def unawaited_copy(b, x, y):
    shared = b.buffer(DType.f32, 4, Space.SHARED)
    b.store(shared, 0, b.load(x, 0, 4))
    b.effect("async_copy", shared, 0, x, 4, b.constant(True, DType.i1), attribute=4)
    b.load(shared, 0)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (reversal(False), "two threads race for element . of shared memory"),
        (kernel(copy, tasks=2), "two tasks race for element 0 of output memory"),
        (kernel(lambda b, x, y: b.store(y, 0, b.load(x, 1, 8))), "8 elements at 1 are outside 8"),
        (kernel(lambda b, x, y: b.load(x, b.index("task_id") - 1)), "at -1 are outside"),
        (kernel(lambda b, x, y: b.store(y, 0, b.load(y, 0, 8))), "that was never written"),
        (kernel(lambda b, x, y: b.store(y, 0, b.load(x, 0, 4))), "element 4 of an output is never"),
        (kernel(lambda b, x, y: 4 // b.index("task_id")), "divided by 0"),
        (kernel(unawaited_copy), "shared memory that was never written"),
        (kernel(divergent_barrier, threads=2), "do not all reach the same barrier"),
    ],
)
def test_the_interpreter_reports_a_fault(function, message):
    verify(function, GPU)
    with pytest.raises(KernelFault, match=message):
        interpret([function], [X], {})


def use_after_a_loop(b, x, y):
    with b.loop(0, 8) as at:
        element = b.load(x, at)
    b.store(y, 0, element)


def mixed_lanes(b, x, y):
    b.emit("add", Register(DType.f32, 4), b.load(x, 0, 4), b.load(x, 0, 2))


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (use_after_a_loop, "store: it uses a value that is not in scope"),
        (mixed_lanes, "one shape and dtype"),
        (lambda b, x, y: b.store(x, 0, b.load(x, 0)), "it writes to an input"),
        (lambda b, x, y: b.store(y, 0, b.constant(1, DType.i32)), "the types do not fit"),
        (lambda b, x, y: b.load(x, b.load(x, 0)), "it must be bi->r, not br->r"),
        (
            lambda b, x, y: b.emit(
                "shuffle", Register(DType.i32), b.constant(1, DType.i32), attribute=1
            ),
            "leaves its subgroup",
        ),
        (lambda b, x, y: b.effect("jump"), "there is no such op"),
        (lambda b, x, y: b.fold(0, 8, 1, [b.load(x, 0)], lambda *_: [b.load(x, 0, 2)]), "for: the"),
        (lambda b, x, y: b.buffer(DType.f32, 17, Space.SHARED), "68 bytes of shared memory"),
    ],
)
def test_the_verifier_refuses(body, message):
    with pytest.raises(IRError, match=message):
        verify(kernel(body), GPU)


def test_a_cpu_has_no_threads_within_a_task():
    with pytest.raises(IRError, match="it needs 4 threads, and avx2 has 1"):
        verify(reversal(True), AVX2)
