"""A weight of any quantized class is recorded as one call, unless a trace could be wrong."""

import types

import pytest
import torch
from torch import nn
from torch.nn import functional as F

from tests.helpers import assert_same, count, randint, randn


class Codes(torch.Tensor):
    """`how` is a factor, "peek" to branch on the data, or an observer."""

    calls = 0

    def __new__(cls, codes, how):
        made = cls._make_wrapper_subclass(cls, codes.shape, device=codes.device)
        made.codes, made.how = codes, how
        return made

    def __tensor_flatten__(self):
        return ["codes"], self.how

    @staticmethod
    def __tensor_unflatten__(inner, how, *_):
        return Codes(inner["codes"], how)

    @classmethod
    def __torch_function__(cls, function, _, args=(), kwargs=None):
        if function is not F.linear:
            with torch._C.DisableTorchFunctionSubclass():
                return function(*args, **kwargs or {})
        x, weight, _ = args
        cls.calls += 1
        product = x @ weight.codes.T.float()
        if isinstance(weight.how, types.SimpleNamespace):
            weight.how.rows += len(x)
        elif weight.how != "peek":
            product *= weight.how
        elif x.sum() < 0:
            product = -product
        return product + 1 if x.shape[0] > 8 else product

    @classmethod
    def __torch_dispatch__(cls, op, _, args, kwargs=None):
        return Codes(op(args[0].codes), args[0].how)


def layers(dev, how):
    """The same layer on the device and on the CPU."""
    pair = nn.Linear(6, 4, bias=False), nn.Linear(6, 4, bias=False)
    for each, place in zip(pair, (dev, "cpu"), strict=True):
        each.weight = nn.Parameter(Codes(randint(9, 4, 6).to(place, torch.int8), how), False)
    return pair


def test_one_trace_and_one_program_serve_every_batch(compiled):
    ours, theirs = layers(compiled, 0.5)
    inputs = [randn(rows, 6) for rows in (2, 3, 4, 5, 7)]
    wanted, before = list(map(theirs, inputs)), Codes.calls
    assert_same([ours(x.to(compiled)).cpu() for x in inputs], wanted)
    assert Codes.calls == before + 1
    assert count("compiles") == 2


def test_it_follows_branches_on_sizes_and_a_changed_context(dev):
    ours, theirs = layers(dev, 2.0)
    for how, rows in [(2.0, 3), (2.0, 9), (2.0, 1), (3.0, 3), ("peek", 3)]:
        ours.weight.how = theirs.weight.how = how
        for x in (randn(6, rows).T, -randn(6, rows).T):
            assert_same(ours(x.to(dev)), theirs(x))


def test_an_observer_sees_every_call(dev):
    ours, _ = layers(dev, observer := types.SimpleNamespace(rows=0))
    for _ in range(3):
        ours(randn(2, 6).to(dev))
    assert observer.rows == 6


def test_gradients_and_errors_are_the_classs_own(dev):
    ours, theirs = layers(dev, 2.0)
    x, twin = randn(3, 6).to(dev).requires_grad_(), randn(3, 6).requires_grad_()
    assert_same(*(torch.autograd.grad(f(y).sum(), y) for f, y in [(ours, x), (theirs, twin)]))
    with pytest.raises(RuntimeError, match="cannot be multiplied"):
        ours(randn(3, 5).to(dev))
