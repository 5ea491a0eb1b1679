"""How pyxc meets CUDA's driver. Each case is a new process, on a stand-in that is set up for it."""

import pytest

from tests.gpus.standin import building
from tests.helpers import run_python

DESCRIBE = """
from pyxc.errors import DeviceError
from pyxc.runtime.targets import TARGETS

try:
    print(TARGETS["cuda"].local_variant().name, "on", TARGETS["cuda"].device().card.name)
except DeviceError as error:
    print(error)
"""
RUN_TWICE = """
import numpy as np
from pyxc.errors import DeviceError
from pyxc.ir.text import parse
from tests.ir.agreement import compiled

graph = parse("graph(%x: f32[3]) {\\n  %y = mul %x, %x\\n  return %y\\n}")
for _ in range(2):
    try:
        print(compiled(graph, [np.ones(3, np.float32)], "cuda"))
    except DeviceError as error:
        print(error)
"""


def test_the_driver_needs_only_its_versioned_name(standin):
    assert not building.library().with_name("libcuda.so").exists()
    assert run_python("-c", DESCRIBE) == "sm_89 on CUDA stand-in 0\n"


@pytest.mark.parametrize(("version", "printed"), [(12020, "sm_87 on"), (11040, "is for CUDA 11.4")])
def test_an_old_driver_gets_ptx_that_it_reads(standin, version, printed):
    assert printed in run_python("-c", DESCRIBE, CUDA_STANDIN_VERSION=version)


def test_a_rank_runs_on_its_own_card(standin, tmp_path):
    log = tmp_path / "log"
    printed = run_python("-c", DESCRIBE, CUDA_STANDIN_CARDS=4, LOCAL_RANK=2, CUDA_STANDIN_LOG=log)
    contexts = {line for line in log.read_text().splitlines() if line.startswith("context")}
    assert (printed, contexts) == ("sm_89 on CUDA stand-in 2\n", {"context 2"})


@pytest.mark.slow
def test_a_fault_is_a_lost_device(standin):
    printed = run_python("-c", RUN_TWICE, CUDA_STANDIN_FAULT_AT=1)
    assert printed == "the driver has lost CUDA stand-in 0; start the process again\n" * 2
