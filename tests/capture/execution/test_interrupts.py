"""A signal handler's exception reaches the user's code, and leaves the device whole."""

import _thread
import dis
import gc
import inspect
import itertools
import operator
import random
import re
import signal
import subprocess
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
from torch.utils import cpp_extension

import pyxc
from pyxc.capture.core import callers, native_internals, torch_internals
from pyxc.capture.core.state import lock, pending
from pyxc.capture.device import autograd
from pyxc.capture.execution import program_thread
from pyxc.compiler import worker
from pyxc.runtime import cache
from pyxc.runtime.buffers import Buffer
from pyxc.support import interrupts
from pyxc.support.weak import WeakKeys, WeakSet, WeakValues

ROOT = Path(__file__).parents[3]
pytestmark = pytest.mark.filterwarnings("error::pytest.PytestUnraisableExceptionWarning")


def looks_for_signals(frame, event):
    if event != "call":
        return event == "c_return"
    opcode, operand = frame.f_code.co_code[frame.f_lasti : frame.f_lasti + 2]
    return opcode == dis.opmap["RESUME"] and operand & 3 < 2


def interrupted(action, at, kind=KeyboardInterrupt):
    """Raises where CPython would run a handler for the `at`th time. Returns the error, if any."""
    turns, error, raised = itertools.count(), kind(), []

    def handler(frame, event, _):
        if looks_for_signals(frame, event) and next(turns) == at:
            raised.append(True)
            raise error

    try:
        sys.setprofile(handler)
        try:
            action()
        finally:
            sys.setprofile(None)
    except kind as caught:
        if caught is not error:
            raise
        return error
    assert not raised, f"the interrupt at {at} was lost"
    return None


def moments(every):
    """All of them, or a seeded sample."""
    draws = random.Random(0)
    return itertools.accumulate(iter(lambda: draws.randint(1, 2 * every - 1), 0), initial=0)


def assert_nothing_is_left_held():
    assert not lock._is_owned()
    assert gc.isenabled()
    assert torch._C._is_torch_function_enabled()
    assert torch_internals.is_multithreaded()
    assert callers._held is None
    assert all(each.stop < float("inf") for each in pending.backward_passes)


@pytest.mark.parametrize("every", [16, pytest.param(1, marks=pytest.mark.slow)])
@pytest.mark.parametrize("kind", [KeyboardInterrupt, RuntimeError])
def test_a_step_can_be_interrupted_anywhere(kind, every, auto, deterministic):
    weight = torch.nn.Parameter(torch.tensor([1.0, 2.0]).to(auto))
    total = torch.zeros(2).to(auto)

    def step():
        total[1:].add_(1)
        (grad,) = torch.autograd.grad((weight * weight).sum(), weight)
        torch._foreach_mul_([weight.data], 1.0)
        assert grad.tolist() == [2, 4]

    step()
    count = 1
    for at in moments(every):
        error = interrupted(step, at, kind)
        assert_nothing_is_left_held()
        assert total.tolist() in ([0, count], [0, count + 1])
        assert weight.tolist() == [1, 2]
        count = total[1].item()
        if error is None:
            break
    assert at > 300


@pytest.fixture
def deterministic():
    """Every graph is then replayed."""
    torch.use_deterministic_algorithms(True)
    yield
    torch.use_deterministic_algorithms(False)


@pytest.mark.parametrize("every", [8, pytest.param(1, marks=pytest.mark.slow)])
def test_a_failed_check_outlives_an_interrupt(every, auto, deterministic):
    def sync():
        try:
            pyxc.sync()
        except IndexError as error:
            seen.append(error)

    for at in moments(every):
        x, seen = torch.ones(2).to(auto), []
        x.add_(1)
        x.add_(x[torch.tensor([2]).to(auto)])
        error = interrupted(sync, at)
        sync()
        assert x.tolist() == [2, 2]
        # An interrupt may take the place of the error as that is raised.
        assert len(seen) == 1 or isinstance(error.__context__, IndexError)
        if error is None:
            break
    assert at > 100


def test_an_interrupted_resize_keeps_the_contents(auto):
    for at in moments(2):
        x = torch.tensor([1.0, 2.0]).to(auto)
        error = interrupted(lambda x=x: x.resize_(3), at)
        assert x[:2].tolist() == [1, 2]
        if error is None:
            break
    assert at > 50


def test_freeing_tensors_loses_no_interrupt(auto):
    for at in itertools.count():
        held = [torch.ones(4).to(auto)]
        if interrupted(held.clear, at) is None:
            break
    assert at > 0


@pytest.mark.slow
def test_dropping_bound_weights_loses_no_interrupt(compiled):
    x = torch.ones(2, 8).to(compiled)
    for at in itertools.count():
        # Once Dynamo has run, freeing a module would call a finalizer of Dynamo's own.
        held = [torch.nn.Parameter(torch.ones(8, 8).to(compiled), requires_grad=False)]
        torch.nn.functional.linear(x, held[0]).cpu()
        if interrupted(held.clear, at) is None:
            break
    assert at > 0


def test_waiting_for_a_program_can_be_interrupted_anywhere():
    for at in itertools.count():
        error = interrupted(lambda: program_thread.submit(abs, -1).result(), at)
        assert program_thread.submit(abs, -2).result() == 2
        program_thread.wait_until_idle()
        if error is None:
            break
    assert at > 5


def test_the_lock_is_never_left_held():
    def hold():
        with lock:
            abs(0)

    with ThreadPoolExecutor(1) as other:
        for at in itertools.count():
            error = interrupted(hold, at)
            assert not lock._is_owned()
            other.submit(hold).result(60)
            if error is None:
                break


def test_weak_containers_forget_without_running_python():
    class Item:
        pass

    items, keys, values = WeakSet(), WeakKeys(), WeakValues()

    def filled():
        item = Item()
        items.add(item)
        assert keys.setdefault(item, 1) == keys.setdefault(item, 2) == keys.get(item) == 1
        assert values.setdefault("a", item) is values.setdefault("a", Item()) is item
        assert item in items
        return [item]

    for at in range(3):
        held = filled()
        interrupted(held.clear, at)
        assert ([*items], [*keys], values.get("a")) == ([], [], None)
    for number in range(2000):
        values.setdefault(number, Item())
    assert len(values._references) < 300


def test_an_uninterrupted_callback_lets_a_real_signal_wait():
    class Item:
        pass

    seen = []

    @interrupts.uninterrupted
    def note(reference):
        seen[:] = [reference]

    # The newest callback runs first, and so a signal is pending when `note` starts.
    class Signal(weakref.ref):
        __index__ = signal.SIGINT.__index__

    held = [Item()]
    watchers = weakref.ref(held[0], note), Signal(held[0], _thread.interrupt_main)
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            held.clear() or abs(0) or (lambda: None)()
    finally:
        signal.signal(signal.SIGINT, previous)
    assert seen == [watchers[0]]


def stopped_worker():
    helper = worker.Worker()
    helper.stop()
    return helper


@pytest.mark.parametrize("make", [lambda: Buffer.__new__(Buffer), stopped_worker])
def test_an_interrupt_is_not_lost_when_one_of_our_objects_is_freed(make):
    held = [make()]
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            # No bytecode runs between the two calls.
            list(map(operator.call, [_thread.interrupt_main, held.clear]))
    finally:
        signal.signal(signal.SIGINT, previous)


@pytest.fixture
def time_out():
    """A real handler, which raises an `OSError`."""

    def handler(*arguments):
        raise TimeoutError

    previous = signal.signal(signal.SIGUSR1, handler)
    yield lambda *_: signal.raise_signal(signal.SIGUSR1)
    signal.signal(signal.SIGUSR1, previous)


def test_a_handlers_error_is_not_taken_for_the_disks(time_out, monkeypatch):
    monkeypatch.setattr(Path, "read_bytes", time_out)
    monkeypatch.setattr(Path, "write_bytes", time_out)
    with pytest.raises(TimeoutError):
        cache.load("key")
    with pytest.raises(TimeoutError):
        cache.store("key", b"program")


def test_a_handlers_error_is_not_taken_for_a_workers_death(time_out, monkeypatch):
    helper = worker.Worker()
    monkeypatch.setattr(helper.connection, "recv", time_out)
    try:
        with pytest.raises(TimeoutError):
            helper.call(abs, 1)
    finally:
        helper.stop()


@pytest.mark.skipif(sys.platform != "linux", reason="other systems keep the Python guard")
def test_pytorch_never_enters_python_for_the_device_guard(auto, monkeypatch):
    calls, original = [], autograd.DeviceGuard.type_
    monkeypatch.setattr(autograd.DeviceGuard, "type_", lambda g: calls.append(g) or original(g))
    x = torch.ones(2).to(auto).requires_grad_()
    (x * x).sum().backward()
    assert x.grad.tolist() == [2, 2]
    assert torch.Stream(auto).device == auto
    assert not calls


def test_the_guards_functions_are_where_pytorchs_header_has_them():
    name = "c10/core/impl/DeviceGuardImplInterface.h"
    paths = [Path(folder, name) for folder in cpp_extension.include_paths()]
    header = next(path for path in paths if path.exists()).read_text()
    functions = re.findall(r"^ +virtual [^(]*?(~?\w+)\(", header, re.MULTILINE)
    assert {name: functions.index(name) for name in native_internals.GUARD_SLOTS} == (
        native_internals.GUARD_SLOTS
    )


def _with_the_python_guard():
    import torch

    import pyxc
    from pyxc.capture.device import native_guard

    native_guard.install = lambda: False
    x = torch.ones(2).to(pyxc.device()).requires_grad_()
    y = x * 2
    y.register_hook(lambda grad: {}["hook"])
    try:
        y.sum().backward()
    except KeyError as error:
        print(error)


def _python(*arguments):
    command = [sys.executable, *arguments]
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False)


@pytest.mark.slow
def test_the_python_guard_lets_a_hook_raise():
    run = _python("-c", f"{inspect.getsource(_with_the_python_guard)}\n_with_the_python_guard()")
    assert (run.returncode, run.stdout) == (0, "'hook'\n"), run.stderr


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["auto", "compiled"])
def test_real_signals_neither_abort_nor_get_lost(mode, monkeypatch):
    monkeypatch.setenv("PYXC_EXECUTION", mode)
    run = _python("-m", "tools.checks.interrupt_check", "--count=150", "--seed=1")
    assert run.returncode == 0, run.stderr
    assert run.stdout.startswith("150 interrupts, 0 lost")
