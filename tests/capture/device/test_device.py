import threading

import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel

import pyxc
from tests.helpers import assert_matches_cpu, assert_same, count, randn, run_python


def test_tensors_are_plain_and_on_index_zero(dev):
    x = torch.ones(2, device="pyxc")
    assert (type(x), x.device, dev) == (torch.Tensor, dev, torch.device("pyxc", 0))
    with pytest.raises(RuntimeError, match="only pyxc:0"):
        torch.ones(2, device="pyxc:1")


@pytest.mark.parametrize(
    "dtype", [torch.bool, torch.uint8, torch.bfloat16, torch.complex64, torch.uint16]
)
@pytest.mark.parametrize("shape", [(), (0, 3), (2, 3), (1,) * 70])
def test_transfers_keep_values_and_need_no_program(dev, dtype, shape):
    x = (randn(*shape).abs() * 9).to(dtype)
    assert x.to(dev).cpu().flatten().tolist() == x.flatten().tolist()
    assert "lowering" not in pyxc.metrics.report()


def test_transfers_keep_strides(dev):
    x = randn(2, 3, 4, 5).contiguous(memory_format=torch.channels_last)
    there = x.to(dev, non_blocking=True)
    assert there.stride() == (there + 1).to("cpu", non_blocking=True).stride() == x.stride()
    assert_same(there, x)


def test_host_memory_is_never_shared(dev):
    source, scalar, index = torch.ones(3), torch.tensor(2.0), torch.tensor([0])
    x = source.to(dev)
    scaled, picked = x * scalar, torch.arange(3, device=dev)[index]
    for tensor in (source, scalar, index, x.cpu()):
        tensor.add_(1)
    assert (x.tolist(), scaled.tolist(), picked.tolist()) == ([1, 1, 1], [2, 2, 2], [0])


def test_printing_reads_once_and_looks_like_the_cpu(dev):
    x = torch.tensor([[1.5, float("nan")]], device=dev, requires_grad=True) * 2
    assert repr(x) == "tensor([[3., nan]], device='pyxc:0', grad_fn=<MulBackward0>)"
    assert count("host_reads") == 1
    assert f"{x[0, 0]:.1f}" == "3.0"


def test_module_to_keeps_ties_and_optimizers(dev):
    def program(device):
        torch.manual_seed(0)
        net = nn.Sequential(nn.Linear(3, 3), nn.Linear(3, 3))
        tied = net[1].weight = net[0].weight
        optimizer = torch.optim.SGD(net.parameters(), lr=0.25)
        net.to(device)(randn(2, 3).to(device)).sum().backward()
        optimizer.step()
        net.cpu()
        return net[0].weight is tied, net[1].weight is tied, tied, tied.grad

    assert_matches_cpu(program, dev)


def test_inference_mode_and_a_default_device(dev):
    layer = nn.Linear(4, 2)
    expected = layer(torch.ones(3, 4))
    layer.to(dev)
    with torch.inference_mode(), dev:
        assert_same(layer(torch.ones(3, 4)), expected)


def test_cpu_autocast_does_not_reach_the_device(dev):
    x = randn(7, 3).to(dev)
    with torch.autocast("cpu"):
        assert (x @ x.t()).dtype is torch.float32


def test_the_default_dtype_is_part_of_a_call(dev):
    n = torch.arange(3, device=dev)
    assert (n / 3).dtype is torch.float32
    torch.set_default_dtype(torch.float64)
    try:
        thirds = n / 3
    finally:
        torch.set_default_dtype(torch.float32)
    assert thirds.tolist() == [0, 1 / 3, 2 / 3]


def test_an_exception_in_a_backward_hook_is_raised(dev):
    def refuse(grad):
        raise KeyError("from the hook")

    x = torch.ones(2, device=dev, requires_grad=True)
    y = x * 2
    y.register_hook(refuse)
    with pytest.raises(KeyError, match="from the hook"):
        y.sum().backward()
    (x * 3).sum().backward()
    assert x.grad.tolist() == [3, 3]


def test_autograd_sees_writes_to_saved_tensors(dev):
    y = torch.ones(2, device=dev, requires_grad=True).exp()
    y.add_(1)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.sum().backward()


@pytest.mark.slow
def test_a_deep_graph_is_run_and_freed_without_recursion(dev):
    kept = dropped = torch.zeros(1, device=dev)
    for _ in range(5000):
        kept = kept + 1
    for _ in range(100_000):
        dropped = -dropped
    del dropped
    assert kept.item() == 5000


def test_threads_take_turns(dev):
    totals = {}

    def work(step):
        x = torch.zeros(2, device=dev)
        for _ in range(20):
            x += step
            totals[step] = x.sum().item()

    threads = [threading.Thread(target=work, args=[step]) for step in (1, 2, 3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert totals == {1: 40, 2: 80, 3: 120}


def test_registering_after_a_backward_pass_on_the_cpu():
    program = """if True:
        import torch, pyxc
        torch.ones(1, requires_grad=True).sum().backward()
        x = torch.ones(2, device=pyxc.device(), requires_grad=True)
        (x * 3).sum().backward()
        print(x.grad.tolist())
    """
    assert run_python("-c", program).strip() == "[3.0, 3.0]"


@pytest.mark.slow
def test_a_forked_child_gets_an_error_and_not_a_hang():
    program = """if True:
        import os, torch, pyxc
        x = torch.ones(2).to(pyxc.device())
        (x + x).cpu()
        if os.fork() == 0:
            try:
                (x + x).cpu()
            except pyxc.PyxcError as error:
                print(error, flush=True)
            raise SystemExit
        os.wait()
    """
    assert "forked process" in run_python("-c", program, PYXC_EXECUTION="compiled")


def test_function_transforms(dev):
    def program(device):
        x = randn(2, 3).to(device)
        per_row = torch.func.vmap(torch.func.grad(lambda v: (v * v).sum()))(x)
        return per_row, torch.func.hessian(lambda v: (v**3).sum())(x[0])

    assert_matches_cpu(program, dev)


def test_calls_meant_for_an_accelerator(dev):
    x = torch.ones(2, device=dev) + 1
    torch.accelerator.synchronize()
    torch.accelerator.empty_cache()
    assert "add" not in pyxc.dump(x, stage="recorded")
    (batch,) = torch.utils.data.DataLoader(torch.ones(2, 3), batch_size=2, pin_memory=True)
    assert_same(batch, torch.ones(2, 3))


def test_pinned_memory_stays_pinned(dev):
    plain = torch.ones(2, 3)
    pinned = plain.pin_memory()
    assert (plain.is_pinned(), pinned.is_pinned(), pinned[1].is_pinned()) == (False, True, True)
    assert pinned.pin_memory().data_ptr() == pinned.data_ptr() != plain.data_ptr()
    assert not pinned.clone().is_pinned()


def test_streams_and_events(dev):
    side, main = torch.pyxc.Stream(), torch.accelerator.current_stream()
    with torch.pyxc.stream(side), side:
        x = torch.ones(2).to(dev, non_blocking=True) + 1
    main.wait_stream(side)
    main.wait_event(event := side.record_event())
    x.record_stream(main)
    assert "add" in pyxc.dump(x, stage="recorded")
    event.synchronize()
    assert "add" not in pyxc.dump(x, stage="recorded")
    assert x.tolist() == [2, 2]


def test_lazy_modules_move_before_their_first_call(dev):
    model = nn.Sequential(nn.LazyLinear(3), nn.LazyBatchNorm1d()).to(dev).double().cpu().to(dev)
    x = randn(4, 5, dtype=torch.float64)
    got = model(x.to(dev))
    assert {(each.device, each.dtype) for each in model.parameters()} == {(dev, torch.float64)}
    assert_same(got, model.cpu()(x))


def test_attention_has_a_second_derivative_when_asked_for_the_plain_formula(dev):
    def program(device):
        x = randn(1, 2, 3, 4).to(device).requires_grad_()
        F.scaled_dot_product_attention(x, x, x)
        with sdpa_kernel(SDPBackend.MATH):
            y = F.scaled_dot_product_attention(x, x, x)
        (slope,) = torch.autograd.grad(y.sum(), x, create_graph=True)
        return torch.autograd.grad(slope.square().sum(), x)

    assert_matches_cpu(program, dev)


def test_histc_takes_integers_as_on_cuda(dev):
    x = torch.tensor([0, 2, 2, 3, 7, -1], dtype=torch.int32)
    assert_same(torch.histc(x.to(dev), 4, 0, 3), torch.tensor([1, 0, 2, 1], dtype=torch.int32))
