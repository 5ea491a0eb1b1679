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
# Each is a mode, and then functions of `ranks.py`.
RUNS = {
    "compiled": "compiled ddp",
    "collectives": """reference collectives delivery barriers_beside_cpu_collectives
        barrier_of_another_group other_backends outlives_a_rank""",
    "training": """reference warns_when_alone variants uneven_inputs shared_statistics resumes
        trainer""",
}


@pytest.mark.slow
@pytest.mark.parametrize("run", RUNS)
def test_two_ranks(run, tmp_path):
    execution, *checks = RUNS[run].split()
    settings = {"PYXC_EXECUTION": execution, "PYXC_FALLBACK": "error", "CHECKPOINT": tmp_path}
    printed = run_python(*TORCHRUN, "-m", "tests.distributed.ranks", *checks, **settings)
    assert printed.split() == checks
