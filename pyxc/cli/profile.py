"""`pyxc profile`."""

import math
import re

from pyxc.errors import PyxcError

_RUNS = 10
_PRODUCT = re.compile(r"matmul_(\d+)x(\d+)x(\d+)_\w+")


def run(file: str) -> int:
    """Compiles a saved graph, and shows the time that each of its kernels takes."""
    # The other commands must work, or say what is wrong, without these.
    from pyxc import versions
    from pyxc.compiler.program import compile_graph
    from pyxc.ir.text import parse
    from pyxc.ir.types import TensorType, static
    from pyxc.lower import pipeline
    from pyxc.opt.files import read_text
    from pyxc.runtime import profiler
    from pyxc.runtime.targets import TARGETS
    from pyxc.settings import config

    def described(type_: TensorType) -> profiler.Tensor:
        shape = tuple(map(static, type_.shape))
        size = math.prod(shape) * type_.dtype.bits // 8
        pair = (2,) if type_.dtype.is_complex else ()
        return profiler.Tensor((*shape, *pair), type_.dtype.part.name.replace("u", "ui"), size)

    versions.require_accepted()
    if config.target != "cpu":
        raise PyxcError(
            f"only the CPU's kernels can be profiled, and the target is {config.target}"
        )
    graph = pipeline.optimize(parse(read_text(file)))
    if not all(each.is_static for each in graph.input_types):
        raise PyxcError(f"{file} has symbolic sizes, and a profile needs fixed ones")
    # IREE's tool calls one function, so the program must pack its own weights.
    binary = compile_graph(graph, config.target, pipeline.iree_stablehlo)
    parameters = [graph.inputs[position].type for position in sorted(graph.parameters)]
    groups = (parameters, binary.passed_types, binary.output_types)
    weights, inputs, outputs = ([described(each) for each in types] for types in groups)
    times = profiler.kernel_times(
        binary.code, TARGETS[binary.target], weights, inputs, outputs, _RUNS
    )
    total = sum(each.seconds for each in times)
    print(f"{'Share':>6} {'ms':>9} {'Calls':>6} {'GFLOP/s':>8}  Kernel")
    for name, calls, seconds in times:
        sizes = _PRODUCT.fullmatch(name)
        rate = (
            f"{2e-9 * calls * math.prod(map(int, sizes.groups())) / seconds:.0f}" if sizes else ""
        )
        print(f"{seconds / total:6.1%} {seconds * 1e3:9.3f} {calls:6} {rate:>8}  {name}")
    print(f"{'':6} {total * 1e3:9.3f} {sum(each.calls for each in times):6} {'':8}  in all")
    return 0
