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


@pytest.mark.parametrize(
    ("execution", "checks"),
    [
        ("compiled", ["ddp"]),
        (
            "reference",
            [
                "collectives",
                "delivery",
                "barrier_of_another_group",
                "other_backends",
                "outlives_a_rank",
            ],
        ),
        (
            "reference",
            [
                "warns_when_alone",
                "variants",
                "uneven_inputs",
                "shared_statistics",
                "resumes",
                "trainer",
            ],
        ),
    ],
    ids=["compiled", "collectives", "training"],
)
@pytest.mark.slow
def test_two_ranks(execution, checks, tmp_path):
    settings = {"PYXC_EXECUTION": execution, "PYXC_FALLBACK": "error", "CHECKPOINT": tmp_path}
    printed = run_python(*TORCHRUN, "-m", "tests.distributed.ranks", *checks, **settings)
    assert printed.split() == checks
