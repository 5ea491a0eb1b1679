"""A bundle does what `pyxc.load` does, in C and in WebAssembly."""

import ml_dtypes
import numpy as np
import pytest
import torch
from torch import nn
from torch.export import Dim
from torch.utils import _pytree as pytree

import pyxc
from tools.bundles import CModel, Failure, WasmModel


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.table, self.linear = nn.Embedding(11, 64), nn.Linear(64, 40)
        # The first is large enough to be updated in place.
        self.register_buffer("cache", torch.zeros(600, 64))
        self.register_buffer("total", torch.arange(3.0))

    def forward(self, ids, scale):
        return (self.linear(self.table(ids)) * scale[..., None]).softmax(-1)

    def remember(self, place, ids):
        self.cache[place] = self.table(ids)
        self.total += self.linear(self.cache).sum(0)[:3]
        return self.total * 2

    def choose(self, x):
        return torch.cond(x.sum() > 0, lambda x: x.cumsum(0), lambda x: -x, (x,))

    def collatz(self, n):
        def step(n, count):
            return torch.where(n % 2 == 0, n // 2, 3 * n + 1), count + 1

        return torch.while_loop(lambda n, _: n > 1, step, (n, torch.zeros_like(n)))[1]

    def noisy(self, x):
        return x + torch.rand_like(x)

    def scale(self, pair, *, by):
        pair["first"].mul_(by[0])
        return {"sum": pair["first"] + pair["second"], "rest": (by[:0], None)}

    def fold(self, even, odd):
        return even.view(-1, 2).sum(1), odd * 2 if odd.shape[0] % 3 != 1 else odd

    def dtypes(self, flags, half, brain, wide, pairs, small):
        wave = wide.sin() + wide.tanh() + wide.atan2(wide + 1) + wide.fmod(0.3) + wide.exp()
        return ~flags, half * 3, brain / 3, wave, pairs * pairs.conj(), small + 200


def floats(*shape):
    return np.random.default_rng(shape).standard_normal(shape).astype(np.float32)


def mixed():
    x = floats(5)
    halves = x.astype(np.float16), x.astype(ml_dtypes.bfloat16)
    return x > 0, *halves, x.astype(np.float64), x + 1j * x[::-1], np.arange(50, 90, 8, np.uint8)


@pytest.fixture(scope="module")
def folder(tmp_path_factory, one_build):
    from pyxc.capture.fx.exporting.tensors import tensor_of

    torch.manual_seed(0)
    model, folder = Model().eval(), tmp_path_factory.mktemp("module")
    sizes = {0: Dim("batch"), 1: Dim("length", max=300)}
    args = {
        "forward": (torch.zeros(2, 3, dtype=torch.int64), torch.ones(2, 3)),
        "remember": (torch.arange(2), torch.arange(2)),
        "choose": (torch.ones(4),),
        "collatz": (torch.tensor(6),),
        "noisy": (torch.ones(7),),
        "scale": ({"first": torch.ones(3), "second": torch.ones(3)},),
        "fold": (torch.ones(8), torch.ones(9)),
        "dtypes": tuple(map(tensor_of, mixed())),
    }
    shapes = {
        "forward": (sizes, sizes),
        "choose": ({0: Dim("n")},),
        "fold": ({0: 2 * Dim("half")}, {0: Dim.DYNAMIC}),
    }
    entries, kwargs = {name: getattr(model, name) for name in args}, {"by": torch.ones(1)}
    pyxc.export(entries, args, folder, kwargs={"scale": kwargs}, dynamic_shapes=shapes, check=False)
    return folder


@pytest.fixture(scope="module", params=[CModel, WasmModel])
def loaded(request, folder, needs, tmp_path_factory):
    needs(*(["cc", "make"] if request.param is CModel else ["node"]))
    model = request.param.of(folder, tmp_path_factory.mktemp("bundle"))
    yield model, pyxc.load(folder)
    model.close()


@pytest.fixture
def bundle(loaded):
    for each in loaded:
        each.reset()
    return loaded[0]


@pytest.fixture
def compare(bundle, loaded):
    def call(name, *arrays, **seed):
        expected = pytree.tree_leaves(getattr(loaded[1], name)(*arrays, **seed))
        for got, wanted in zip(bundle.call(name, *arrays, **seed), expected, strict=True):
            assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape)
            tolerance = 1e-14 if got.dtype == np.float64 else 2e-5
            np.testing.assert_allclose(
                got.astype(complex), wanted.astype(complex), tolerance, 1e-30
            )

    return call


@pytest.mark.parametrize("shape", [(1, 1), (3, 300), (2, 17)])
def test_dynamic_sizes(compare, shape):
    compare("forward", np.arange(np.prod(shape)).reshape(shape) % 11, floats(*shape))


def test_derived_sizes(compare):
    compare("fold", floats(14), floats(12))


def test_every_dtype(compare):
    compare("dtypes", *mixed())


def test_branches_and_loops(compare, bundle):
    for sign in (1, -1):
        compare("choose", np.abs(floats(9)) * sign)
    assert [int(*bundle.call("collatz", np.array(n))) for n in (1, 6, 27)] == [0, 8, 111]


def test_a_seed_draws_what_it_does_in_python(compare, bundle):
    for seed in (0, 7, -3, 2**40):
        compare("noisy", floats(7), seed=seed)
    assert len({bundle.call("noisy", floats(7), seed=seed)[0].tobytes() for seed in (1, 2)}) == 2


def test_nested_and_written_arguments(bundle):
    first, second = floats(3), np.float32([1, 2, 3])
    total, empty = bundle.call("scale", first, second, np.float32([2]))
    assert first.tolist() == (floats(3) * 2).tolist()
    assert (total.tolist(), empty.shape) == ((first + second).tolist(), (0,))


def test_state_is_kept_saved_restored_and_reset(compare, bundle):
    fresh, call = bundle.save(), ("remember", np.array([5, 599]), np.array([1, 2]))
    compare(*call)
    saved, second = bundle.save(), bundle.call("remember", np.array([0, 5]), np.array([3, 4]))
    bundle.restore(saved)
    compare("remember", np.array([0, 5]), np.array([3, 4]))
    bundle.restore(saved)
    assert (
        bundle.call("remember", np.array([0, 5]), np.array([3, 4]))[0].tolist()
        == second[0].tolist()
    )
    bundle.reset()
    assert bundle.save() == fresh != saved


def test_a_saved_state_has_the_format_in_the_manual(bundle):
    saved = bundle.save()
    assert saved[:16].hex() == "7079786373743031840c272d6d2bf91b"
    assert saved[16:] == bytes(600 * 64 * 4) + np.float32([0, 1, 2]).tobytes() + bytes(52)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (("remember", np.array([1, 600]), np.array([1, 2])), "BAD_INDEX: .* size 600"),
        (("remember", np.array([1, 2]), np.array([1, -1])), "BAD_INDEX: embedding"),
        (("remember", np.array([1]), np.array([1])), r"place must be int64\[2\]; got place \[1\]"),
        (
            ("forward", np.ones((2, 3), int), floats(2, 4)),
            r"scale must be float32\[batch, length\]",
        ),
        (("forward", np.ones((1, 301), int), floats(1, 301)), "length must be 1 to 300"),
        (("forward", np.ones((0, 3), int), floats(0, 3)), r"BAD_ARGUMENT: forward\(\): batch must"),
        (("fold", floats(7), floats(9)), r"even must be float32\[2 \* half\]"),
        (("fold", floats(8), floats(10)), "the export assumed"),
    ],
)
def test_a_bad_call_says_why_and_changes_nothing(bundle, call, message):
    bundle.call("remember", np.array([1, 2]), np.array([3, 4]))
    before = bundle.save()
    with pytest.raises(Failure, match=message):
        bundle.call(*call)
    assert bundle.save() == before


def test_a_bad_saved_state_is_refused(bundle):
    saved = bundle.save()
    for bad, message in (
        (saved[:-1], f"{len(saved)} bytes"),
        (b"x" + saved[1:], "not a saved state"),
    ):
        with pytest.raises(Failure, match=f"BAD_ARGUMENT: .*{message}"):
            bundle.restore(bad)
    assert bundle.save() == saved
