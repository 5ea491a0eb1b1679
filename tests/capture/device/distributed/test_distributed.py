"""Two ranks on loopback."""

import pytest

from tests.helpers import run_python

TORCHRUN = (
    "-m",
    "torch.distributed.run",
    "--standalone",
    "--local-addr=127.0.0.1",
    "--nproc-per-node=2",
)
# Each is a module beside this one, a mode, and then functions of that module.
RUNS = {
    "compiled": "ranks compiled ddp",
    "collectives": """ranks reference collectives delivery memory_that_is_written
        functional_collectives bad_data_leaves_no_reduction_behind barriers_beside_cpu_collectives
        barrier_of_another_group other_backends outlives_a_rank""",
    "training": """ranks reference warns_when_alone variants uneven_inputs shared_statistics
        resumes trainer""",
    "overlap": """overlap reference reduces_during_backward compressing_hooks hooks_that_wait
        variants uneven_inputs""",
    "sharding-compiled": "sharding compiled fully_shard",
    "sharding": "sharding reference fully_shard_options fsdp_wrapper tensor_parallel resumes",
}


@pytest.mark.slow
@pytest.mark.parametrize("run", RUNS)
def test_two_ranks(run, tmp_path):
    module, execution, *checks = RUNS[run].split()
    settings = {"PYXC_EXECUTION": execution, "PYXC_FALLBACK": "error", "CHECKPOINT": tmp_path}
    printed = run_python(
        *TORCHRUN, "-m", f"tests.capture.device.distributed.{module}", *checks, **settings
    )
    assert printed.split() == checks
