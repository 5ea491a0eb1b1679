"""What a loaded module takes and gives."""

import collections
import dataclasses

import numpy as np
import pytest
import torch
from torch.export import Dim

import pyxc
from tests.helpers import as_tensors, assert_same, randn

Pair = collections.namedtuple("Pair", ["low", "high"])
X, Y = randn(3, 4).numpy(), randn(3, seed=1).numpy()


@dataclasses.dataclass
class Summary:
    total: torch.Tensor
    extras: list


torch.export.register_dataclass(Summary)


def nested(x, parts, mode="sum", *, scale):
    y, (pair,) = parts["y"], parts["rest"]
    total = (x + y[:, None]) * scale
    return Summary(total, [Pair(pair.low.min(), x), None, 1.5, mode]), {"half": pair.high * 2}


def arguments(x=X, y=Y):
    return x, {"y": y, "rest": [Pair(np.arange(2), torch.ones(2, 3, dtype=torch.bfloat16).T)]}


@pytest.fixture(scope="module")
def module(tmp_path_factory):
    folder, rows = tmp_path_factory.mktemp("module"), {0: Dim("rows", min=2, max=8)}
    shapes = rows, {"y": rows, "rest": [Pair(None, None)]}, None, None
    example = *as_tensors(arguments()), "sum"
    pyxc.export(nested, example, folder, kwargs={"scale": torch.tensor(2.0)}, dynamic_shapes=shapes)
    return pyxc.load(folder)


def test_nested_arguments_and_results(module):
    x, parts = arguments()
    summary, named = module(parts=parts, x=x, scale=np.float32(3))
    pair, *constants = summary["extras"]
    assert_same(as_tensors(summary["total"]), torch.tensor((X + Y[:, None]) * 3))
    assert (pair.low, constants) == (0, [None, 1.5, "sum"])
    assert_same(as_tensors(named["half"]), torch.full((3, 2), 2, dtype=torch.bfloat16))
    assert np.array_equal(pair.high, X)
    assert not np.shares_memory(pair.high, X)


def test_arrays_of_any_layout(module):
    wide = randn(6, 9)
    frozen = np.frombuffer(X.tobytes(), np.float32).reshape(3, 4)
    layouts = [
        wide[::2, 1:5],
        wide.T[:3, :4],
        wide.numpy()[::-2, :4],
        wide[0, :4].expand(3, 4),
        frozen,
    ]
    results = [module(*arguments(x), scale=torch.tensor(1.0))[0]["total"] for x in layouts]
    for x, result in zip(layouts, results, strict=True):
        assert np.array_equal(result, np.asarray(x) + Y[:, None])


ONE = {"scale": np.float32(1)}
MISTAKES = {
    "the argument scale is missing": (arguments(), {}),
    "got 4 positional arguments, but takes 3": ((*arguments(), "sum", 1), ONE),
    "there is no argument size": (arguments(), ONE | {"size": 1}),
    "there is no argument seed": (arguments(), ONE | {"seed": 1}),
    "x is given twice": (arguments(), ONE | {"x": X}),
    "mode was fixed to 'sum' by the export, but is 'mean'": ((*arguments(), "mean"), ONE),
    "parts must be a dict of ['y', 'rest'], not a dict of ['y']": ((X, {"y": Y}), ONE),
    "parts['rest'] must be a list of 1, not a list of 0": ((X, {"y": Y, "rest": []}), ONE),
    "scale must be a numpy array or a DLPack object, not float": (arguments(), {"scale": 1.0}),
    "x must be float32[rows, 4], but is float64[3, 4]": (arguments(X.astype(float)), ONE),
    "x must be float32[rows, 4], but is >f4[3, 4]": (arguments(X.astype(">f4")), ONE),
    "x must be float32[rows, 4], but is float32[4]": (arguments(X[0]), ONE),
    "parts['y'] must be float32[rows], where axis 0 of x makes rows 3": (arguments(y=Y[:2]), ONE),
    "rows must be 2 to 8, but axis 0 of x makes rows 1": (arguments(X[:1], Y[:1]), ONE),
    "rows must be 2 to 8, but axis 0 of x makes rows 9": (arguments(randn(9, 4), randn(9)), ONE),
    "x cannot be read through DLPack": (arguments(randn(3, 4).requires_grad_()), ONE),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_a_bad_call_names_its_argument(module, message):
    args, kwargs = MISTAKES[message]
    with pytest.raises(pyxc.PyxcError) as caught:
        module(*args, **kwargs)
    assert str(caught.value).startswith(f"forward(): {message}")


def test_one_example_passed_twice_is_two_arguments(exported):
    x = randn(3)
    assert_same(as_tensors(exported(lambda a, b: a - b, x, x)(x, x * 3)), x * -2)


@pytest.mark.parametrize(
    ("message", "model", "args", "options"),
    [
        ("args must be a tuple", torch.relu, randn(2), {}),
        ("must be a module, function or ExportedProgram", 3, (), {}),
        ("unknown target 'tpu'", torch.relu, (randn(2),), {"targets": ["tpu"]}),
        ("at least one target", torch.relu, (randn(2),), {"targets": []}),
        ("'reset' cannot name an entry point", {"reset": torch.relu}, {}, {}),
        ("args must be a dict", {"relu": torch.relu}, (randn(2),), {}),
        ("rename its own", lambda seed: torch.rand_like(seed), (randn(2),), {}),
        ("float8_e5m2", lambda x: x.float(), (randn(2).to(torch.float8_e5m2),), {}),
    ],
)
def test_a_bad_export_names_its_cause(tmp_path, message, model, args, options):
    with pytest.raises(pyxc.PyxcError, match=message):
        pyxc.export(model, args, tmp_path / "module", **options)
    assert not list(tmp_path.iterdir())
