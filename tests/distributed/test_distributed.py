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
        ("reference", ["collectives", "variants", "resumes", "outlives_a_rank"]),
    ],
    ids=["compiled", "reference"],
)
@pytest.mark.slow
def test_two_ranks(execution, checks, tmp_path):
    settings = {"PYXC_EXECUTION": execution, "PYXC_FALLBACK": "error", "CHECKPOINT": tmp_path}
    printed = run_python(*TORCHRUN, "-m", "tests.distributed.ranks", *checks, **settings)
    assert printed.split() == checks


@pytest.mark.slow
def test_the_example_learns():
    printed = run_python(*TORCHRUN, "-m", "examples.distributed", "--steps=20", "--width=32")
    losses = [float(line.split()[-1]) for line in printed.splitlines()[:-1]]
    assert losses[-1] < losses[0]
    assert printed.endswith("tokens a second\n")
