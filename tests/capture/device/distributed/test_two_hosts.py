"""A rank on each of two hosts, started as the manual says, with a link that fails."""

import contextlib
import os
import re
import subprocess
import sys

import pytest

from tests.helpers import ROOT
from tools.hosts import ADDRESSES, INTERFACE, NoNamespaces, two_hosts


@pytest.fixture
def hosts():
    """Skips even under `--require-tools`, since a CI job need not have the privilege."""
    with contextlib.ExitStack() as stack:
        try:
            made = stack.enter_context(two_hosts())
        except NoNamespaces as error:
            pytest.skip(str(error))
        yield made


@contextlib.contextmanager
def started(host, rank, check, folder):
    """`torchrun` on that host, with a compile cache of its own."""
    folder.mkdir()
    launch = f"""-m torch.distributed.run --nnodes=2 --nproc-per-node=1 --node-rank={rank}
        --master-addr={ADDRESSES[0]} -m tests.capture.device.distributed.hosts {check}"""
    variables = {
        "GLOO_SOCKET_IFNAME": INTERFACE,
        "NAMESPACE": host.namespace,
        "PYXC_CACHE_DIR": str(folder / "cache"),
        "PYXC_EXECUTION": "compiled",
        "PYXC_FALLBACK": "error",
    }
    command = host.command(sys.executable, *launch.split())
    with (
        open(folder / "out", "w") as out,
        open(folder / "err", "w") as err,
        subprocess.Popen(
            command, cwd=ROOT, env=os.environ | variables, stdout=out, stderr=err
        ) as process,
    ):
        try:
            yield process
        finally:
            # `torchrun` passes this signal on to its rank.
            process.terminate()


@pytest.mark.slow
@pytest.mark.parametrize("check", ["ddp", "ddp_with_overlap", "fsdp"])
def test_two_hosts_match_one_process_until_the_link_is_cut(check, hosts, tmp_path):
    folders = [tmp_path / host.namespace for host in hosts]
    with started(hosts[0], 0, check, folders[0]) as a, started(hosts[1], 1, check, folders[1]) as b:
        for process in (a, b):
            process.wait(timeout=600)
    for folder in folders:
        printed, errors = (folder / "out").read_text(), (folder / "err").read_text()
        assert printed == "matches one process\nraises, and keeps its weights\n", errors
        # The rank ended by its exception, and not by an abort.
        assert re.search(r"exitcode *: 1\b", errors), errors


@pytest.mark.slow
def test_the_hosts_are_removed_after_an_error(hosts):
    with pytest.raises(OSError, match="rate"), two_hosts() as others:
        others[0].limit_rate("fast")
    left = subprocess.check_output(["ip", "netns", "list"], text=True)
    assert [host.namespace in left for host in (*hosts, *others)] == [True, True, False, False]
