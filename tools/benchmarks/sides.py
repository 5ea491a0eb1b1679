"""The ways to run a workload that the benchmark compares. Each gets a process of its own."""

import functools
import os
import resource
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import nn

from tools.benchmarks.workloads import EVERY_WORKLOAD, Step, Workload

CPU = torch.device("cpu")


def eager(workload: Workload) -> Step:
    return workload.step_on(CPU)


def inductor(workload: Workload) -> Step:
    from torch._inductor import config

    # As an option of `torch.compile` it comes too late: Dynamo has made the weights inputs.
    config.freezing = workload.kind != "training"
    return workload.step_on(CPU, torch.compile, torch.compile)


def _as_onnx(model: nn.Module, workload: Workload) -> Path:
    path = Path(tempfile.gettempdir(), "model.onnx")
    torch.onnx.export(model, workload.make_batch(), path, input_names=["x"], verbose=False)
    return path


def onnx_runtime(workload: Workload) -> Step:
    import onnxruntime

    def session_for(model: nn.Module) -> Callable[[torch.Tensor], torch.Tensor]:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = torch.get_num_threads()
        path = _as_onnx(model, workload)
        session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
        return lambda x: torch.from_numpy(session.run(None, {"x": x.numpy()})[0])

    return workload.step_on(CPU, session_for)


def openvino(workload: Workload) -> Step:
    from openvino import Core

    def request_for(model: nn.Module) -> Callable[[torch.Tensor], torch.Tensor]:
        options = {
            "INFERENCE_NUM_THREADS": torch.get_num_threads(),
            # Its defaults are one thread for each physical core, and bfloat16 where there is any.
            "ENABLE_HYPER_THREADING": True,
            "INFERENCE_PRECISION_HINT": "f32",
        }
        run = Core().compile_model(_as_onnx(model, workload), "CPU", options)
        return lambda x: torch.from_numpy(run(x.numpy(), share_outputs=True)[0])

    return workload.step_on(CPU, request_for)


def on_device(workload: Workload) -> Step:
    """The optimizer is recorded op by op, and joins the same program."""
    import pyxc

    return workload.step_on(pyxc.device(), functools.partial(torch.compile, backend="pyxc"))


def on_cpu_tensors(workload: Workload) -> Step:
    prepare = functools.partial(torch.compile, backend="pyxc", options={"freeze": True})
    return workload.step_on(CPU, prepare, prepare)


def lazy(workload: Workload) -> Step:
    import pyxc

    return workload.step_on(pyxc.device())


def jit(workload: Workload) -> Step:
    import pyxc

    return workload.step_on(pyxc.device(), prepare_step=pyxc.jit)


def export(model: nn.Module, x: torch.Tensor, folder: Path, dynamic: bool) -> None:
    import pyxc

    # The batch varies, and for tokens the length too. An example of size 1 would fix its axis.
    varying = dict.fromkeys([0] if x.is_floating_point() else [0, 1], torch.export.Dim.DYNAMIC)
    example = torch.cat([x, x]) if dynamic else x
    pyxc.export(model, (example,), folder, dynamic_shapes=(varying,) if dynamic else None)


def exported(workload: Workload, dynamic: bool = False) -> Step:
    import pyxc

    def load(model: nn.Module) -> Callable[[torch.Tensor], torch.Tensor]:
        folder = Path(tempfile.gettempdir(), "model.pyxc")
        export(model, workload.make_batch()[0], folder, dynamic)
        module = pyxc.load(folder)
        return lambda x: torch.from_numpy(module(x.numpy()))

    return workload.step_on(CPU, load)


_PEERS = (eager, inductor, onnx_runtime, openvino)
SIDES = {f.__name__: f for f in (*_PEERS, on_device, on_cpu_tensors, lazy, jit)}
EXPORTS = {"static": exported, "dynamic": functools.partial(exported, dynamic=True)}


class Call(NamedTuple):
    seconds: float
    sample: np.ndarray
    compiles: int


def serve(connection: Connection, name: str, side: str, folder: str) -> None:
    """Takes as many steps as it is asked to, and answers with their times and results."""
    # Inductor keeps its precompiled headers in the temporary folder, outside its cache.
    tempfile.tempdir = os.environ["TMPDIR"] = folder
    os.environ.update(TORCHINDUCTOR_CACHE_DIR=folder, PYXC_CACHE_DIR=folder)
    os.environ.update(PYXC_EXECUTION="compiled", PYXC_FALLBACK="error")
    warnings.simplefilter("ignore")
    step = (SIDES | EXPORTS)[side](EVERY_WORKLOAD[name])
    connection.send("ready")
    while calls := connection.recv():
        answers = []
        for _ in range(calls):
            start = time.perf_counter()
            result = step()
            seconds = time.perf_counter() - start
            # An even sample, so that keeping the results adds nothing to the peak memory.
            sample = result.flatten()[:: max(1, result.numel() // 4096) | 1].numpy().copy()
            answers.append(Call(seconds, sample, _compiles()))
            del result
        connection.send(answers)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    facts = {"peak_bytes": peak * (1 if sys.platform == "darwin" else 1024)}
    connection.send(facts | (_work_in(EVERY_WORKLOAD[name], step) if side == "eager" else {}))


def _compiles() -> int:
    return sys.modules["pyxc"].metrics.counters()["compiles"] if "pyxc" in sys.modules else 0


def _work_in(workload: Workload, step: Step) -> dict[str, Any]:
    from torch.nn.attention import SDPBackend, sdpa_kernel
    from torch.utils.flop_counter import FlopCounterMode

    # The counter does not know the CPU's fused attention.
    with sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
        step()
    with torch.device("meta"):
        weights = sum(each.nbytes for each in workload.make_model().parameters())
    return {"flops": counter.get_total_flops(), "weight_bytes": weights}
