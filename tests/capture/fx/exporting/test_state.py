"""State that a model keeps outside its buffers: it is exported or refused, and never frozen."""

import copy
import dataclasses
import functools
import logging
from collections import deque, namedtuple
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch import nn
from torch.export import Dim
from torch.nn.utils import prune

import pyxc
from pyxc.capture.fx.exporting import lower
from tests.capture.fx.exporting.evaluation import evaluated
from tests.helpers import as_tensors, assert_same, randint, randn

INPUTS = [randn(2, seed=seed) for seed in range(3)]
Both = namedtuple("Both", "first second")


@dataclasses.dataclass
class Box:
    value: object


@dataclasses.dataclass(slots=True)
class Slotted:
    value: object


class Holder(nn.Module):
    def __init__(self, held, step):
        super().__init__()
        self.held, self.step = held, step

    def forward(self, x):
        return self.step(self, x)


def holder(held, statement, result="x"):
    """Its `forward` runs the statement, in which `m` is the model."""
    names = {"torch": torch, "Box": Box, "Both": Both}
    exec(f"def step(m, x):\n    {statement}\n    return ({result}) * 1", names)
    return Holder(held, names["step"])


def assert_follows_eager(model, state):
    """Eager runs last, so it also shows that the export left the model as it was."""
    call, names = evaluated(model, (INPUTS[0],))
    assert sorted(names) == state
    for x in INPUTS:
        assert_same(call("forward", x), model(x))


def ones():
    return torch.ones(2)


@pytest.mark.parametrize(
    ("held", "statement", "result", "state"),
    [
        (ones(), "m.held = m.held + x", "m.held", ["held"]),
        (ones(), "m.held.add_(x)", "m.held", ["held"]),
        (ones(), "m.held.mul_(2)", "m.held + x", ["held"]),
        (ones(), "m.held[1:] += x[:1]", "m.held", ["held"]),
        (ones(), "m.held.data.add_(x)", "m.held", ["held"]),
        (ones(), "m.held.data.mul_(2)", "m.held + x", ["held"]),
        (Box(ones()), "m.held.value = m.held.value + x", "m.held.value", ["held.value"]),
        (Box(ones()), "m.held = Box(m.held.value + x)", "m.held.value", ["held.value"]),
        (Slotted(ones()), "m.held.value += x", "m.held.value", ["held.value"]),
        (
            SimpleNamespace(a=[ones()]),
            "m.held.a[0] = m.held.a[0] * x",
            "m.held.a[0]",
            ["held.a[0]"],
        ),
        ({"a": ones(), "b": ones()}, "m.held['a'] += m.held['b']", "m.held['a']", ["held['a']"]),
        ((ones(), 3), "m.held[0].add_(x)", "m.held[0]", ["held[0]"]),
        (
            Both(ones(), ones()),
            "m.held = Both(m.held.second, m.held.first + x)",
            "m.held.first",
            ["held[0]", "held[1]"],
        ),
        (deque([ones(), ones()], 2), "m.held.append(x)", "m.held[0]", ["held[0]", "held[1]"]),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_a_tensor_that_is_written_or_replaced_is_state(held, statement, result, state):
    assert_follows_eager(holder(held, statement, result), state)


TOTAL = ones()


def add_to_global(x):
    global TOTAL
    TOTAL = TOTAL + x
    return TOTAL


def test_state_in_a_global_a_closure_a_partial_call_and_a_class():
    class Shared:
        total = ones()

    total, bound = ones(), functools.partial(lambda sum_, x: sum_.add_(x), ones())

    def function(x):
        nonlocal total
        total, Shared.total = total * x, Shared.total - x
        return total + Shared.total + bound(x) + add_to_global(x)

    assert_follows_eager(function, ["Shared.total", "TOTAL", "bound[0]", "total"])


def test_state_of_a_module_that_no_walk_reaches():
    hidden = iter(lambda: model, None)
    model = holder([ones()], "m.held = [m.held[0] + x]", "m.held[0]")
    assert_follows_eager(lambda x: next(hidden)(x), ["holder.held[0]"])


def test_a_buffer_that_an_object_also_holds_is_one_state():
    model = holder(Box(ones()), "m.held.value.add_(x)", "m.total")
    model.register_buffer("total", model.held.value)
    assert_follows_eager(model, ["total"])


def test_a_tensor_that_is_only_read_can_steer_python():
    statement = "m.held[1] = m.held[1] + sum(x for _ in range(m.held[0]))"
    assert_follows_eager(holder([torch.tensor(3), ones()], statement, "m.held[1]"), ["held[1]"])


def test_what_holds_no_state_gives_none(caplog):
    layer, log = nn.GRU(2, 2), logging.getLogger(__name__)

    def function(x):
        log.warning("called")
        return layer(x[None])[0]

    assert_follows_eager(function, [])
    assert len(caplog.records) > len(INPUTS)


@pytest.mark.filterwarnings("ignore:.*weight_norm:FutureWarning")
@pytest.mark.parametrize(
    "wrap",
    [nn.utils.weight_norm, nn.utils.spectral_norm, lambda m: prune.l1_unstructured(m, "weight", 1)],
)
def test_a_weight_that_a_hook_recomputes_is_no_state(wrap):
    assert_follows_eager(wrap(nn.Linear(2, 2)).eval(), [])


def test_entry_points_share_plain_state(exported):
    cache = {'the "sum"': ones()}
    model = {"read": lambda: cache['the "sum"'] * 2, "add": lambda x: cache['the "sum"'].add_(x)}
    module = exported(model, {"add": (ones(),)})
    module.add(np.float32([1, 2]))
    assert module.read().tolist() == [4, 6]
    assert module.state()["cache['the \"sum\"']"].tolist() == [2, 3]
    module.reset()
    assert module.read().tolist() == [2, 2]


def test_plain_state_on_the_device(dev):
    model = holder(Box(ones().to(dev)), "m.held.value.add_(1).mul_(x)", "m.held.value")
    call, _ = evaluated(model, (ones().to(dev),))
    for x in INPUTS:
        assert_same(call("forward", x), model(x.to(dev)).cpu())


@pytest.mark.parametrize(
    ("held", "statement", "message"),
    [
        (ones(), "m.held = torch.cat([m.held, x])", r"held from .*\[2\] to .*\[4\].*full size"),
        (Box(ones()), "m.held.value = x.long()", r"held.value from .*int64.*start it in the dtype"),
        (Box(None), "m.held.value = x", "held.value from None to .*before the export"),
        (None, "m.held = Box(x)", "held from None to a Box.*before the export"),
        (ones(), "m.held = None", "held from .* to None"),
        ({}, "m.held['last'] = x", r"held\['last'\] from unset to"),
        (0, "m.last = x", "last from unset to"),
        (ones(), "m.held.data = x", r"assigns to held\.data.*copy_"),
        ([], "m.held.append(x)", "length of held from 0 to 1.*full size"),
        (set(), "m.held.add(1)", "length of held from 0 to 1"),
        (0, "m.held += 1", "held, a Python number.*hold it in a tensor"),
        (Box([0.5]), "m.held.value[0] *= 2", r"held.value\[0\], a Python number"),
        (True, "m.held = False", "held, a Python value"),
        (np.zeros(1), "m.held += 1", "held, a Python value"),
        ([ones()] * 2, "m.held[0] = x", r"held\[0\] and held\[1\] start as one tensor.*clone"),
        ([ones(), ones()], "m.held[1] = m.held[0].add_(x)", r"share memory with held\[1\]"),
    ],
    ids=lambda each: each if isinstance(each, str) and each.startswith("m.") else "",
)
def test_what_cannot_be_state_is_refused_and_put_back(held, statement, message):
    model, before = holder(held, statement), repr(held)
    with pytest.raises(pyxc.PyxcError, match=message):
        lower(model, (ones(),))
    assert model.held is held
    assert repr(held) == before
    assert not hasattr(model, "last")


def test_a_view_of_plain_state_is_refused():
    whole = torch.ones(4)
    model = holder([whole, whole[:2]], "m.held[0].add_(1)", "m.held[1] + x")
    with pytest.raises(pyxc.PyxcError, match="shares memory"):
        lower(model, (ones(),))
    assert whole.tolist() == [1] * 4


@pytest.mark.parametrize("error", ["ValueError", "KeyboardInterrupt"])
def test_a_model_that_raises_is_left_as_it_was(error):
    held = [first := ones(), box := Box(second := ones())]
    model = holder(held, f"m.held[0].add_(1); m.held[1].value = x; m.held += [x]; raise {error}")
    with pytest.raises((ValueError, KeyboardInterrupt)) as caught:
        lower(model, (ones(),))
    assert caught.typename == error
    assert model.held is held
    assert [id(each) for each in (*held, box.value)] == [id(first), id(box), id(second)]
    assert first.tolist() == [1, 1]


@pytest.mark.slow
def test_state_that_only_a_size_of_one_writes_refuses_that_size(exported):
    model = holder(ones(), "if x.shape[0] == 1: m.held.add_(x)")
    with pytest.warns(UserWarning, match="will refuse inputs where n is 1.*changes held"):
        exported(model, ones(), dynamic_shapes=({0: Dim("n")},))
    assert model.held.tolist() == [1, 1]


@pytest.fixture
def hf():
    return pytest.importorskip("transformers")


def llama(hf):
    torch.manual_seed(0)
    sizes = {"vocab_size": 32, "hidden_size": 16, "intermediate_size": 32}
    config = hf.LlamaConfig(**sizes, num_hidden_layers=2, num_attention_heads=2)
    return hf.LlamaForCausalLM(config).eval()


def decode(model, ids):
    return model.llama(ids, cache=model.held).logits


@pytest.mark.slow
@pytest.mark.parametrize("is_filled", [False, True])
def test_a_llama_with_a_dynamic_cache_is_refused(hf, is_filled):
    model, ids = Holder(hf.DynamicCache(), decode), randint(32, 1, 1)
    model.llama = llama(hf)
    with torch.no_grad():
        for _ in range(is_filled):
            model(ids)
    untouched = copy.deepcopy(model)
    with pytest.raises(pyxc.PyxcError, match=r"held\.layers.*StaticCache"):
        lower(model, (ids,))
    assert_same(model(ids), untouched(ids))


@pytest.mark.slow
def test_a_llama_with_a_static_cache_decodes(hf, exported):
    network, tokens = llama(hf), randint(32, 4, 1, 1)
    model = Holder(hf.StaticCache(network.config, max_cache_len=8), decode)
    model.llama = network
    with pytest.raises(pyxc.PyxcError, match=r"(?s)layers\[0\]\.keys from None.*early_init"):
        lower(model, (tokens[0],))
    model.held.early_initialization(1, 2, 8, torch.float32, "cpu")
    module = exported(model, tokens[0])
    assert "held.layers[1].keys" in module.state()
    for ids in tokens:
        assert_same(as_tensors(module(ids)), model(ids))


@pytest.mark.slow
def test_hooks_that_a_library_installs_on_first_use_get_a_warning(hf):
    model, ids = llama(hf), randint(32, 1, 3)

    def hidden(ids):
        return model(ids, output_hidden_states=True, use_cache=False).hidden_states[1]

    with pytest.warns(UserWarning, match="call the model before the export"):
        call, state = evaluated(hidden, (ids,))
    assert not state
    assert_same(call("forward", ids), hidden(ids))


def test_an_entry_point_that_needs_another_is_checked_after_it(exported):
    divisor = torch.zeros((), dtype=torch.int64)

    def choose(x):
        divisor.copy_(x)

    def divide(x):
        # With no divisor every size raises, which would hide this.
        return x // divisor if x.shape[0] > 1 else -x // divisor

    args = {"choose": (torch.tensor(2),), "divide": (torch.arange(4, 7),)}
    shapes = {"divide": ({0: torch.export.Dim("n")},)}
    with pytest.warns(UserWarning, match="divide will refuse inputs where n is 1"):
        module = exported({"choose": choose, "divide": divide}, args, dynamic_shapes=shapes)
    with pytest.raises(RuntimeError):
        module.divide(np.arange(2))
    module.choose(np.int64(3))
    assert module.divide(np.array([7, 9])).tolist() == [2, 3]


def test_an_entry_point_may_have_the_name_of_a_programs_global(exported):
    total, layer = torch.zeros(3), nn.Linear(3, 3)

    def add(x):
        return total.add_(layer(x).sum(0) * layer.bias.exp()) + 0

    names, x = ("p0", "packed", "fixed1"), randn(2, 3)
    args, shapes = dict.fromkeys(names, (x,)), dict.fromkeys(names, ({0: torch.export.Dim("n")},))
    module = exported(dict.fromkeys(names, add), args, dynamic_shapes=shapes)
    with torch.no_grad():
        for name in names:
            assert_same(as_tensors(getattr(module, name)(x[:1].numpy())), add(x[:1]))
