"""A plan that is scaled up from a miniature must be the one that the CPU's kernel gives."""

import contextlib
import itertools
import warnings
import weakref

import pytest
import torch
from torch.nn import functional as F

from pyxc.capture.core import probe
from pyxc.capture.recording import miniatures, plans
from pyxc.capture.recording.recorder import Recorder
from pyxc.ir.collector import collector_paused
from tests.helpers import moved, randn


@pytest.fixture
def compared(dev, allow_fallback, monkeypatch):
    """The calls that a miniature planned, and those for which the full plan differs."""
    served, wrong, by_miniature = [], [], miniatures.Planner._by_miniature

    def facts(plan):
        call = plan.call
        return call.op, call.attributes, call.result_types, call.scalar_facts, *plan[1:]

    def both(self, values, key):
        plan = by_miniature(self, values, key)
        served.append(self._op)
        try:
            full = plans.make_plan(self._op, self._lowering, values)
            is_same = (plan.call.structure, plan.call.sizes) == (
                full.call.structure,
                full.call.sizes,
            )
            if not is_same or repr(facts(plan)) != repr(facts(full)):
                wrong.append((self._op, key, facts(plan), facts(full)))
        except Exception as error:
            wrong.append((self._op, key, error))
        return plan

    monkeypatch.setattr(miniatures.Planner, "_by_miniature", both)
    # Earlier tests have left plans.
    monkeypatch.setattr(Recorder, "_key", unremembered(Recorder._key))
    return served, wrong


def unremembered(key_of):
    def key(self, *call):
        self._plans.clear()
        return key_of(self, *call)

    return key


@pytest.mark.parametrize("part", range(4))
@pytest.mark.slow
def test_miniatures_agree_with_the_cpu_over_opinfo(part, dev, compared, monkeypatch):
    from torch.testing._internal.common_methods_invocations import op_db

    # Only the plans matter, so nothing need be lowered to run it.
    monkeypatch.setenv("PYXC_EXECUTION", "auto")
    skipped = ("linalg", "fft", "special", "jiterator", "svd", "pca", "lu", "masked.")
    entries = [each for each in op_db if not each.name.startswith(skipped)]
    for entry in entries[part::4]:
        if torch.float32 not in entry.supported_dtypes("cpu"):
            continue
        for sample in itertools.islice(entry.sample_inputs("cpu", torch.float32), 0, 12, 2):
            with warnings.catch_warnings(action="ignore"), contextlib.suppress(Exception):
                args, kwargs = moved(([sample.input, *sample.args], sample.kwargs), dev)
                entry.op(*args, **kwargs)
        with contextlib.suppress(Exception):
            torch.pyxc.synchronize()
    served, wrong = compared
    assert not wrong
    assert len(set(served)) > 40


@pytest.mark.slow
def test_miniatures_agree_on_views_windows_and_gradients(dev, compared):
    generator = torch.Generator().manual_seed(0)

    def number(low, high):
        return int(torch.randint(low, high + 1, (), generator=generator))

    def view(*shape):
        """Permuted, and perhaps with gaps or repeats."""
        order = torch.randperm(len(shape), generator=generator).tolist()
        x = torch.empty([shape[at] * (1 + (number(0, 3) == 0)) for at in order], device=dev)
        x = x.permute([order.index(at) for at in range(len(shape))])[tuple(map(slice, shape))]
        return (x[:1].expand(shape) if number(0, 5) == 0 else x).requires_grad_()

    for _ in range(60):
        b, c, h, w = number(1, 3), 2 * number(1, 2), number(1, 9), number(3, 12)
        window = {"stride": number(1, 3), "padding": number(0, 1)}
        functions = [
            lambda x: x * view(c, 1, w),  # noqa: B023
            lambda x: torch.cat([x, x.tanh()], number(0, 3)).sum(number(0, 3), keepdim=True),
            lambda x: F.conv2d(x, view(4, c // 2, 3, 2), groups=2, **window),  # noqa: B023
            lambda x: F.max_pool2d(x, 3, ceil_mode=number(0, 1) == 1, **window),  # noqa: B023
            lambda x: F.avg_pool2d(x, 2, ceil_mode=number(0, 1) == 1, **window),  # noqa: B023
            lambda x: F.layer_norm(x.softmax(number(0, 3)), x.shape[2:]),
            lambda x: F.scaled_dot_product_attention(x, x[:, :2], x[:, :2], enable_gqa=True),
        ]
        for function in functions:
            with contextlib.suppress(RuntimeError):
                result = function(view(b, c, h, w))
                result.backward(view(*result.shape).detach())
    served, wrong = compared
    assert not wrong
    assert {"convolution_backward", "max_pool2d_with_indices", "cat"} <= {
        each.overloadpacket.__name__ for each in served
    }


@torch.no_grad()
def test_miniatures_agree_on_whole_transformer_layers(dev, compared):
    layer = torch.nn.TransformerEncoderLayer(6, 2, 5, batch_first=True).eval().to(dev)
    for batch, length in [(1, 4), (3, 3), (3, 6), (7, 1), (8, 5)]:
        x, padding = randn(batch, length, 6).to(dev), (randn(batch, length) > 1).to(dev)
        for masks in [(), (None, padding), (torch.eye(length, dtype=torch.bool).to(dev), padding)]:
            layer(x, *masks)
        for average in (True, False):
            layer.self_attn(x, x, x, average_attn_weights=average)
    served, wrong = compared
    assert not wrong
    assert sum("transformer" in str(each) for each in served) == 15


def test_a_new_size_runs_no_kernel(dev, monkeypatch):
    def call(rows):
        return F.linear(randn(rows, 7).to(dev), randn(5, 7).to(dev)).softmax(1)

    call(11)
    monkeypatch.setattr(probe, "infer_outputs", None)
    assert call(12).shape == (12, 5)


def test_planning_leaves_no_tensor_to_the_garbage_collector(dev):
    """Such a tensor would stay live, and so be an output of its step."""
    with collector_paused():
        x = randn(19, 23).to(dev).exp()
        watcher = weakref.ref(x)
        torch.cat([x, x]).sum(0)
        torch._foreach_add([x], [x])
        del x
        assert watcher() is None


def test_a_bad_call_names_its_real_sizes(dev):
    with pytest.raises(RuntimeError, match="20x30 and 40x50"):
        randn(20, 30).to(dev) @ randn(40, 50).to(dev)
