"""What people do on CUDA works on the device, or names its workaround."""

import copy
import pickle

import numpy as np
import pytest
import safetensors.torch
import torch
from torch import nn
from torch.nn import functional as F
from torch.nn.attention.flex_attention import flex_attention
from torch.utils.checkpoint import checkpoint

import pyxc
from tests.helpers import assert_matches_cpu, assert_same, randn, run_python


@pytest.fixture(autouse=True)
def _fresh():
    torch.compiler.reset()


def test_a_generator_for_the_device_repeats_its_draws_and_leaves_the_default_alone(dev):
    generator, before = torch.Generator(dev).manual_seed(3), torch.pyxc.get_rng_state()
    twins = [copy.deepcopy(generator), pickle.loads(pickle.dumps(generator))]
    twins += [generator.clone_state(), torch.Generator(device="pyxc").manual_seed(3)]
    first, second = (torch.randn(4, device=dev, generator=generator) for _ in range(2))
    for each in twins:
        assert each.device == dev
        assert torch.equal(torch.randn(4, device=dev, generator=each), first)
    assert not torch.equal(first, second)
    assert torch.equal(torch.pyxc.get_rng_state(), before)


def test_other_generators_are_as_they_were(dev):
    class Own(torch.Generator):
        pass

    assert type(torch.Generator()) is type(torch.default_generator)
    assert type(Own()) is Own
    for each in (torch.default_generator, torch.Generator(dev), Own()):
        assert isinstance(each, torch.Generator)
    assert not isinstance(torch.default_generator, Own)


def test_torch_compile_with_no_backend_trains_on_the_device(dev):
    def program(place):
        def model(x):
            return (x.sin() * 2).sum()

        x = randn(4).to(place).requires_grad_()
        (torch.compile(model, mode="reduce-overhead") if place == dev else model)(x).backward()
        return x.grad

    assert_matches_cpu(program, dev)


def test_a_compiled_checkpoint_differentiates_the_mask_that_it_drew(dev):
    def model(x):
        return checkpoint(
            lambda x: F.dropout(x, 0.5) * x * torch.rand_like(x), x, use_reentrant=False
        )

    x = torch.ones(64, device=dev, requires_grad=True)
    y = torch.compile(model, backend="pyxc")(x)
    y.sum().backward()
    assert 0 < y.count_nonzero() < 64
    assert_same(x.grad, 2 * y.detach().cpu())


@pytest.mark.filterwarnings("ignore:flex_attention called without")
@pytest.mark.parametrize("compiles", [False, True])
def test_flex_attention_and_its_gradient(dev, compiles):
    def flex(q):
        return flex_attention(q, q, q, score_mod=lambda score, b, h, i, j: score + (j - i) / 8)

    on_host = randn(1, 2, 16, 16).requires_grad_()
    bias = (torch.arange(16) - torch.arange(16)[:, None]) / 8
    wanted = F.scaled_dot_product_attention(on_host, on_host, on_host, bias)
    q = on_host.detach().to(dev).requires_grad_()
    got = (torch.compile(flex) if compiles else flex)(q)
    for each in (got, wanted):
        each.square().sum().backward()
    assert_same([got, q.grad], [wanted, on_host.grad])


@pytest.mark.parametrize("is_causal", [False, True])
def test_attention_on_jagged_tensors(dev, is_causal):
    def heads(x):
        return x.unflatten(-1, (2, 4)).transpose(-3, -2)

    on_host = randn(7, 8).requires_grad_()
    parts = [heads(each) for each in on_host.split([2, 1, 4])]
    results = [F.scaled_dot_product_attention(x, x, x, is_causal=is_causal) for x in parts]
    values, offsets = on_host.detach().to(dev).requires_grad_(), torch.tensor([0, 2, 3, 7]).to(dev)
    q = (
        torch.nested.nested_tensor_from_jagged(values, offsets)
        .unflatten(-1, (2, 4))
        .transpose(1, 2)
    )
    got, wanted = (
        F.scaled_dot_product_attention(q, q, q, is_causal=is_causal),
        torch.cat(results, 1),
    )
    for each in (got.values(), wanted):
        each.square().sum().backward()
    assert_same([got.values(), values.grad], [wanted, on_host.grad])


def test_data_parallel_moves_its_inputs_and_calls_its_module(dev):
    layer, x = nn.Bilinear(3, 3, 2), randn(2, 3)
    wanted = layer(x, x)
    assert_same(nn.DataParallel(layer)(x, input2=x.to(dev)), wanted)


def test_dlpack_gives_a_copy(dev):
    x = torch.arange(3.0, device=dev) + 1
    assert np.from_dlpack(x).tolist() == torch.from_dlpack(x).tolist() == [1, 2, 3]
    assert torch.from_dlpack(torch.utils.dlpack.to_dlpack(x)).tolist() == [1, 2, 3]
    with pytest.raises(BufferError, match="only as a copy"):
        x.__dlpack__(copy=False)


def test_safetensors_loads_to_the_device(dev, tmp_path):
    safetensors.torch.save_file({"x": randn(3)}, path := tmp_path / "x.safetensors")
    (x,) = safetensors.torch.load_file(path, device="pyxc").values()
    assert x.device == dev
    assert_same(x, randn(3))
    assert safetensors.torch.load_file(path)["x"].is_cpu


def test_factories_pin_their_memory(dev):
    on_device = randn(3).to(dev)
    made = [
        torch.empty(3, pin_memory=True),
        torch.tensor([1.0, 2, 3], pin_memory=True),
        torch.randn(3, pin_memory=True),
        torch.zeros_like(on_device, device="cpu", pin_memory=True),
        torch.ones(3).pin_memory(),
    ]
    for each in made:
        assert each.is_pinned()
        assert each[1:].is_pinned()
        assert each.pin_memory() is each
        assert not each.clone().is_pinned()
        assert_same(each.copy_(on_device).to(dev, non_blocking=True) * 2, randn(3) * 2)
    assert not torch.empty(3).is_pinned()


def test_the_cache_of_pinned_memory_can_be_emptied(dev):
    if not hasattr(torch.accelerator, "empty_host_cache"):
        pytest.skip("this PyTorch has no such call")
    pinned = torch.ones(3, pin_memory=True)
    torch.accelerator.empty_host_cache()
    assert pinned.tolist() == [1, 1, 1]


@pytest.mark.slow
def test_classes_that_were_imported_before_the_device_serve_it():
    program = """
from torch import Event, Generator as Source
import pyxc
device = pyxc.device()
print(Source(device).device, Source().device, type(Event()).__module__.partition(".")[0])
"""
    assert run_python("-c", program).split() == ["pyxc:0", "cpu", "pyxc"]


@pytest.mark.slow
def test_a_random_checkpoint_under_another_backend_names_the_workaround(dev):
    def block(x):
        return checkpoint(lambda x: F.dropout(x.sin()).sin(), x, use_reentrant=False)

    with pytest.raises(Exception, match='backend="pyxc"'):
        torch.compile(block, backend="aot_eager")(torch.ones(4, device=dev, requires_grad=True))


def test_calling_inductor_itself_names_the_workaround(dev):
    module = torch.fx.symbolic_trace(nn.Sequential(nn.Tanh()))
    with pytest.raises(pyxc.PyxcError, match=r"torch\.compile\(model\), or pyxc\.export"):
        torch._inductor.compile(module, [torch.ones(2, device=dev)])
