"""pyxc works without the calls that macOS or Windows lacks. Here they are taken away."""

import os
import sys

import pytest
import torch

import pyxc
from pyxc.runtime import iree_compile
from pyxc.runtime.targets import TARGETS
from tests.helpers import randn, run_python

# Every Python that a test starts runs this first, and so the compile worker does too. Libraries
# tell the system by its name, so the calls are hidden only from pyxc's own code.
_WITHOUT_UNIX = """
import builtins, mmap, os, signal, socket, sys, types

LACKING = {
    os: "fork register_at_fork killpg getpgid setsid nice sched_getaffinity sched_setaffinity "
    "sysconf uname getuid getloadavg wait pread fchmod O_CLOEXEC O_DIRECTORY RTLD_GLOBAL",
    signal: "SIGKILL SIGALRM SIGHUP SIGPIPE SIGCHLD SIGUSR1 alarm setitimer pthread_sigmask",
    mmap: "MAP_PRIVATE MAP_SHARED MAP_ANONYMOUS PROT_READ PROT_WRITE PROT_EXEC",
    socket: "AF_UNIX",
}
UNIX_MODULES = ("fcntl", "resource", "pwd", "grp", "termios", "tty", "pty")

def is_pyxc(frame):
    return frame.f_globals.get("__name__", "").partition(".")[0] == "pyxc"

class Lacking(types.ModuleType):
    def __getattribute__(self, name):
        if name in LACKING.get(self, "").split() and is_pyxc(sys._getframe(1)):
            raise AttributeError(name)
        return super().__getattribute__(name)

class System(types.ModuleType):
    @property
    def platform(self):
        return "darwin" if is_pyxc(sys._getframe(1)) else vars(self)["platform"]

def importing(name, *args, original=builtins.__import__, **kwargs):
    if name in UNIX_MODULES and is_pyxc(sys._getframe(1)):
        raise ModuleNotFoundError(name)
    return original(name, *args, **kwargs)

def opening(event, arguments):
    if event == "open" and str(arguments[0]).startswith("/proc/"):
        caller = sys._getframe(1)
        while caller.f_globals.get("__name__", "").startswith("pathlib"):
            caller = caller.f_back
        if is_pyxc(caller):
            raise FileNotFoundError(arguments[0])

for module in LACKING:
    module.__class__ = Lacking
if sys.platform == "linux":
    sys.__class__ = System
builtins.__import__ = importing
sys.addaudithook(opening)
"""


@pytest.fixture
def run(tmp_path):
    (tmp_path / "sitecustomize.py").write_text(_WITHOUT_UNIX)
    path = os.pathsep.join([str(tmp_path), *sys.path])
    proof = "import sitecustomize; assert sitecustomize.LACKING\n"
    return lambda program, *arguments: run_python(
        "-c", proof + program, *arguments, PYTHONPATH=path, PYXC_FALLBACK="error"
    ).split()


@pytest.mark.slow
def test_the_device_trains_and_compiles_in_the_background(run):
    program = """
import torch, pyxc
device = pyxc.device("cpu")
pyxc.config.execution = "auto"
x = torch.ones(3, pin_memory=True)
weight = x.to(device).requires_grad_()
for _ in range(12):
    (weight * 2).sum().backward()
    pyxc.sync(wait=True)
print(x.is_pinned(), weight.grad.sum().item(), pyxc.metrics.counters()["executions"] > 0)
"""
    assert run(program) == ["True", "72.0", "True"]


@pytest.mark.slow
def test_every_module_imports(run):
    program = """
import importlib, pkgutil, pyxc
names = [each.name for each in pkgutil.walk_packages(pyxc.__path__, "pyxc.")]
wanted = [name for name in names if "__main__" not in name and ".integrations." not in name]
print(len([importlib.import_module(name) for name in wanted]))
"""
    assert int(*run(program)) > 100


def test_a_worker_is_killed_with_what_it_started(run):
    program = """
import sys, time, psutil
from pyxc.compiler.worker import ManagedWorker
worker = ManagedWorker()
sleeper = [sys.executable, "-c", "import time; time.sleep(120)"]
child = psutil.Process(worker.call(eval, f"__import__('subprocess').Popen({sleeper}).pid"))
worker.close()
try:
    while child.status() != psutil.STATUS_ZOMBIE:
        assert child.create_time() + 60 > time.time()
except psutil.NoSuchProcess:
    pass
print("ended")
"""
    assert run(program) == ["ended"]


@pytest.mark.slow
def test_an_export_runs_without_torch(run, tmp_path, one_build):
    pyxc.export(torch.nn.ReLU(), (randn(2),), tmp_path / "module")
    program = """
import sys, numpy, pyxc
print(*pyxc.load(sys.argv[1])(numpy.array([-1, 2], "float32")), "torch" in sys.modules)
"""
    assert run(program, tmp_path / "module") == ["0.0", "2.0", "False"]


@pytest.mark.parametrize("system", ["darwin", "win32"])
def test_only_a_library_for_linux_gets_the_gnu_linker(monkeypatch, system):
    def names_gnu(variant):
        with monkeypatch.context() as patch:
            patch.setattr(iree_compile, "bundled", lambda name: name)
            patch.setattr(sys, "platform", system)
            return "-flavor gnu" in " ".join(iree_compile._system_linking_flags(variant.flags))

    assert not names_gnu(TARGETS["cpu"].local_variant())
    assert names_gnu(TARGETS["cpu"].exports["cpu-aarch64"][0])
