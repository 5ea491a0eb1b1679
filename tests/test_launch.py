"""`pyxc launch` runs scripts that were written for CUDA."""

import json
import subprocess
import sys

import pytest
import torch

from tests.helpers import ROOT, run_python
from tests.launched.habits import HABITS

EXAMPLES = {
    "images": "scores in torch.float16 on pyxc:0",
    "language": "sphinx of black quartz, judge my vow.",
    "corridor": "Policy on pyxc:0: right right right right",
}
SPELLINGS = """
import io, sys, threading, torch, sibling
from torch import nn

x = torch.ones(2)
torch.save(x, file := io.BytesIO())
made = [
    x.cuda(), x.cuda(1), x.cuda(non_blocking=True), x.to("cuda:3"),
    x.to(device=torch.device("cuda")),
    x.new_ones(2, device="cuda"), torch.ones_like(x, device=0), torch.as_tensor(x, device="cuda"),
    torch.load(io.BytesIO(file.getvalue()), map_location="cuda:0"),
    nn.LayerNorm(2).to("cuda").weight, nn.LayerNorm(2, device="cuda").weight,
]
(thread := threading.Thread(target=lambda: made.append(x.cuda()))).start()
thread.join()
with torch.autograd.graph.save_on_cpu(pin_memory=True):
    (made[-2] * made[-2]).sum().backward()
made.append(made[-2].grad / 2)
with torch.cuda.amp.autocast():
    assert (made[0][None] @ made[0][:, None]).dtype is torch.float16
assert torch.ones(2, pin_memory=True).is_pinned()
assert torch.ones(2).is_cpu
torch.set_default_device("cuda")
made.append(torch.ones(2))
places = {(str(each.device), *each.tolist()) for each in made}
print(places, torch.cuda.device_count(), sys.argv[1:])
raise SystemExit(sibling.STATUS)
"""


def launch(*arguments):
    command = [sys.executable, "-m", "pyxc.cli", "launch", *map(str, arguments)]
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False)


def test_each_spelling_of_cuda_reaches_the_device(tmp_path):
    (script := tmp_path / "script.py").write_text(SPELLINGS)
    (tmp_path / "sibling.py").write_text("STATUS = 3")
    done = launch(script, "--target", "-h")
    assert done.stdout == "{('pyxc:0', 1.0, 1.0)} 1 ['--target', '-h']\n", done.stderr
    assert done.stderr.count("CUDA calls run on the pyxc device") == 1
    assert done.returncode == 3


@pytest.fixture(scope="module")
def failures():
    command = "-m pyxc.cli launch tests/launched/habits.py".split()
    printed = run_python(*command, PYXC_EXECUTION="reference", GLOO_SOCKET_IFNAME="lo")
    return json.loads(printed.splitlines()[-1])


@pytest.mark.slow
@pytest.mark.parametrize("habit", HABITS)
def test_a_habit_from_cuda(failures, habit):
    assert not failures[habit], failures[habit]


@pytest.mark.slow
def test_each_rank_of_torchrun_is_redirected():
    command = """-m torch.distributed.run --standalone --local-addr=127.0.0.1 --nproc-per-node=2
        -m pyxc.cli launch tests/launched/ranks.py""".split()
    printed = run_python(*command, PYXC_EXECUTION="reference", GLOO_SOCKET_IFNAME="lo")
    assert printed.splitlines() == ["torch.float16 1.5"] * 2


def test_nothing_else_redirects(dev):
    assert "pyxc" not in torch.cuda.is_available.__code__.co_filename
    assert type(torch.ones) is type(len)
    with torch.autocast("pyxc"):
        assert not torch.is_autocast_enabled("cuda")
        assert torch.ones(2, dtype=torch.bfloat16, device=dev).sum().dtype is torch.bfloat16


def test_a_missing_script_and_a_scripts_own_error(tmp_path):
    assert launch("none.py").stderr == "pyxc: error: there is no script none.py\n"
    (script := tmp_path / "script.py").write_text("open('none.txt')")
    assert f'"{script}", line 1' in launch(script).stderr


@pytest.mark.slow
@pytest.mark.parametrize("name", EXAMPLES)
def test_an_example_learns(name):
    printed = run_python("-m", "pyxc.cli", "launch", f"examples/cuda/{name}.py")
    assert EXAMPLES[name] in printed
    assert name != "images" or float(printed.split("Accuracy:")[1]) > 0.9
