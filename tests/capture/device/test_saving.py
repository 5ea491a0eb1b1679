import copy
import io
import pickle

import pytest
import safetensors.torch
import torch
from torch import nn

import pyxc
from tests.helpers import assert_same, randn, run_python


def test_modules_copy_save_and_load(dev):
    norm = nn.BatchNorm1d(3).to(dev)
    norm(randn(4, 3).to(dev))
    twin, file = copy.deepcopy(norm), io.BytesIO()
    torch.save(norm.state_dict(), file)
    expected = [each.cpu() for each in norm.state_dict().values()]
    norm.running_mean.zero_()
    assert_same(list(twin.state_dict().values()), expected)
    for place in ("cpu", None):
        file.seek(0)
        loaded = list(torch.load(file, map_location=place).values())
        assert {each.device.type for each in loaded} == {place or "pyxc"}
        assert_same(loaded, expected)


def through_a_file(tensors, **options):
    file = io.BytesIO()
    torch.save(tensors, file, **options)
    return torch.load(io.BytesIO(file.getvalue()))


@pytest.mark.parametrize(
    "duplicate",
    [
        copy.deepcopy,
        through_a_file,
        lambda x: through_a_file(x, _use_new_zipfile_serialization=False),
    ],
)
def test_copies_keep_strides_and_aliases(duplicate, dev):
    x = torch.arange(6.0, device=dev).view(2, 3).t() * 2
    whole, row = duplicate([x, x[1]])
    row.zero_()
    assert (whole.device, whole.stride()) == (dev, x.stride())
    assert (whole.tolist(), x.tolist()) == ([[0, 6], [0, 0], [4, 10]], [[0, 6], [2, 8], [4, 10]])


def test_pickle_and_safetensors(dev):
    x = randn(2, 3).to(dev) * 2
    assert_same(pickle.loads(pickle.dumps(x)), randn(2, 3) * 2)
    assert_same(safetensors.torch.load(safetensors.torch.save({"x": x}))["x"], randn(2, 3) * 2)


def test_a_checkpoint_opens_without_pyxc(dev, tmp_path):
    torch.save({"x": torch.ones(2, device=dev) + 1}, tmp_path / "file")
    program = "import sys, torch; print(torch.load(sys.argv[1], 'cpu'), 'pyxc' in sys.modules)"
    printed = run_python("-c", program, tmp_path / "file")
    assert printed.strip() == "{'x': tensor([2., 2.])} False"


@pytest.mark.parametrize(
    "misuse",
    [
        lambda x: x.share_memory_(),
        lambda x: x.untyped_storage().resize_(4),
        lambda x: x.untyped_storage()[2:],
    ],
)
def test_what_a_storage_cannot_do_raises(misuse, dev):
    x = torch.ones(2, device=dev)
    with pytest.raises(pyxc.PyxcError, match=r"does not support|only to 0 bytes"):
        misuse(x)
    assert x.untyped_storage().new().device == dev
    assert x.tolist() == [1, 1]


def test_a_storage_that_grows_keeps_its_contents(dev):
    x = (randn(2, 3).to(dev) * 2).T
    assert x.untyped_storage().resize_(40).nbytes() == 40
    assert_same([x, x + 1], [randn(2, 3).T * 2, randn(2, 3).T * 2 + 1])


def test_a_freed_storage_raises_until_it_has_room_again(each_mode):
    dev = each_mode
    x = torch.ones(4, device=dev) + 1
    view, earlier = x[2:], x * 3
    x.untyped_storage().resize_(0)
    for use in (x.cpu, view.sum, x.zero_):
        with pytest.raises(RuntimeError, match="was freed"):
            use()
    x.untyped_storage().resize_(16)
    x.copy_(torch.arange(4))
    assert (view.tolist(), earlier.tolist()) == ([2, 3], [6] * 4)


def test_a_failed_check_does_not_undo_freeing(dev):
    x = torch.ones(4, device=dev) + 1
    pyxc.sync(wait=True)
    torch.ones(2, device=dev)[torch.full([1], 5, device=dev)]
    x.add_(1).untyped_storage().resize_(0)
    with pytest.raises(IndexError):
        pyxc.sync(wait=True)
    with pytest.raises(RuntimeError, match="was freed"):
        x.cpu()
