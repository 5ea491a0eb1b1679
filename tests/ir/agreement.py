"""Running a graph, and deciding whether two runs agree."""

import numpy as np

from pyxc.ir.dtypes import DType
from pyxc.ir.evaluator import evaluate
from pyxc.ir.passes.checks import checks_in, report_checks
from pyxc.support import stats

TOLERANCE = {DType.f16: 1e-2, DType.bf16: 6e-2, DType.f32: 1e-5, DType.f64: 1e-12}


def evaluated(graph, inputs):
    """The outputs, and the message of the first check to fail, if any does."""
    outputs, checks = evaluate(report_checks(graph), inputs), checks_in(graph)
    failed = int(outputs.pop()) if checks else -1
    return outputs, checks[failed]["message"] if failed >= 0 else None


def compiled(graph, inputs, target="cpu"):
    """The same, from IREE. It must leave its inputs as they were."""
    from pyxc.compiler.program import Program
    from pyxc.runtime.buffers import Buffer

    buffers = [Buffer.copy_of(array) for array in inputs]
    retries = stats.counts["compile_retries"]
    program = Program(graph, target)
    assert target != "cpu" or stats.counts["compile_retries"] == retries, "it needed a fallback"
    run = program.bind([buffers[at] for at in sorted(graph.parameters)])
    outputs, error = run([each for at, each in enumerate(buffers) if at not in graph.parameters])
    for position, (buffer, array) in enumerate(zip(buffers, inputs, strict=True)):
        assert buffer.array.tobytes() == array.tobytes(), f"input {position} was overwritten"
    return [output.array.copy() for output in outputs], error and str(error)


def assert_agree(actual, expected, is_exact=None):
    """Exact outputs must match in every bit, but for a NaN's sign and payload."""
    (outputs, failure), (wanted_outputs, wanted_failure) = actual, expected
    assert failure == wanted_failure
    for position, (got, wanted) in enumerate(zip(outputs, wanted_outputs, strict=True)):
        where, dtype = f"output {position}", DType.of(wanted)
        assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape), where
        if dtype.is_complex:
            got, wanted = (np.stack([each.real, each.imag]) for each in (got, wanted))
        if dtype.is_inexact:
            got, wanted = got.astype(np.float64), wanted.astype(np.float64)
        if is_exact is None or is_exact[position]:
            np.testing.assert_array_equal(got, wanted, where)
            signs = (np.signbit(each[wanted == 0]) for each in (got, wanted))
            np.testing.assert_array_equal(*signs, f"the signs of zeros in {where}")
        else:
            tolerance = TOLERANCE[dtype.part]
            np.testing.assert_allclose(got, wanted, tolerance, tolerance, err_msg=where)
