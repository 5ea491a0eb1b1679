"""Sparse COO tensors on the device, and the sparse gradients of embeddings."""

import copy
import functools

import pytest
import torch
from torch import nn

import pyxc
from tests.helpers import assert_matches_cpu, assert_same, count, randint, randn

TABLES = {
    "embedding": functools.partial(nn.Embedding.from_pretrained, padding_idx=2),
    "sum": functools.partial(nn.EmbeddingBag.from_pretrained, mode="sum"),
    "mean": functools.partial(nn.EmbeddingBag.from_pretrained, mode="mean", padding_idx=2),
}
OPTIMIZERS = {
    "sparse_adam": torch.optim.SparseAdam,
    "sgd": torch.optim.SGD,
    "momentum": functools.partial(torch.optim.SGD, momentum=0.9),
    # The `foreach` path, which is the device's default, also writes to the gradients.
    "nesterov": functools.partial(torch.optim.SGD, momentum=0.9, nesterov=True, foreach=True),
    "adagrad": torch.optim.Adagrad,
}


def _train(table, optimizer, place):
    """Rows repeat within a batch, and each step adds up the gradients of two batches."""
    model = TABLES[table](randn(9, 4), freeze=False, sparse=True).to(place)
    stepper = OPTIMIZERS[optimizer](model.parameters(), 0.05)
    for step in range(3):
        stepper.zero_grad(set_to_none=step != 2)
        for batch in range(2):
            model(randint(7, 2, 3, seed=2 * step + batch).to(place)).square().sum().backward()
        stepper.step()
    assert model.weight.grad.is_sparse
    return model.weight, model.weight.grad.to_dense()


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
@pytest.mark.parametrize("table", TABLES)
def test_sparse_gradients_train_as_on_the_cpu(dev, table, optimizer):
    assert_matches_cpu(functools.partial(_train, table, optimizer), dev)


@pytest.mark.slow
@pytest.mark.parametrize("optimizer", ["sparse_adam", "sgd", "adagrad"])
@pytest.mark.parametrize("mode", ["auto", "compiled"])
def test_sparse_gradients_train_in_the_other_modes(request, mode, optimizer):
    program = functools.partial(_train, "sum", optimizer)
    assert_matches_cpu(program, request.getfixturevalue(mode))


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
def test_a_batch_of_padding_changes_nothing(dev, optimizer):
    model = TABLES["embedding"](randn(4, 2), freeze=False, sparse=True).to(dev)
    model(torch.tensor([2, 2], device=dev)).sum().backward()
    OPTIMIZERS[optimizer](model.parameters(), 0.1).step()
    assert_same(model.weight, randn(4, 2))


def test_a_table_that_is_tied_to_a_dense_layer_gets_a_dense_gradient(dev):
    def program(place):
        weight = randn(5, 3).to(place).requires_grad_()
        rows = nn.functional.embedding(torch.tensor([1, 1, 4]).to(place), weight, sparse=True)
        (rows @ weight.T).square().sum().backward()
        return weight.grad

    assert_matches_cpu(program, dev)


def test_weighted_bags_and_a_move_with_their_gradient(dev):
    def program(place):
        model = TABLES["sum"](randn(9, 4), freeze=False, sparse=True).to(place)
        shares = randn(4).to(place).requires_grad_()
        rows, starts = torch.tensor([1, 4, 4, 7]).to(place), torch.tensor([0, 2, 2]).to(place)
        model(rows, starts, shares).square().sum().backward()
        return shares.grad, model.cpu().weight.grad.to_dense()

    assert_matches_cpu(program, dev)


def _matrix(place):
    """It is not coalesced."""
    indices = torch.tensor([[2, 0, 2, 1, 0], [1, 3, 1, 0, 0]])
    return torch.sparse_coo_tensor(indices, randn(5), (3, 4), check_invariants=True).to(place)


OPS = {
    "indices": lambda x, dense: x.coalesce().indices(),
    "values": lambda x, dense: x.coalesce().values(),
    "add": lambda x, dense: x + x * 2,
    "sub": lambda x, dense: dense.sub(x, alpha=3),
    "add_to_itself": lambda x, dense: x.add_(x, alpha=2),
    "div": lambda x, dense: x.div_(4),
    "sin": lambda x, dense: x.sin(),
    "pow": lambda x, dense: x.pow(2),
    "norm": lambda x, dense: x.norm(),
    "sum": lambda x, dense: torch.sparse.sum(x),
    "transpose": lambda x, dense: x.t(),
    "mask": lambda x, dense: dense.sparse_mask(x.coalesce()),
    "mm": lambda x, dense: torch.sparse.mm(x, dense.T),
    "matmul": lambda x, dense: x @ dense.T,
    "addmm": lambda x, dense: torch.addmm(dense[:, 0], x, dense.T, beta=2, alpha=3),
    "double": lambda x, dense: x.double(),
    "deepcopy": lambda x, dense: copy.deepcopy(x),
}
FALLING_BACK = {
    "to_sparse": lambda x, dense: dense.to_sparse(),
    "product": lambda x, dense: x * x,
    "product_in_place": lambda x, dense: x.mul_(dense),
    "softmax": lambda x, dense: torch.sparse.softmax(x, 1),
    "index_select": lambda x, dense: x.index_select(1, dense.argmax(1)),
    "sparse_product": lambda x, dense: torch.sparse.mm(x, x.t()),
    "linear": lambda x, dense: nn.functional.linear(x, dense),
}


def _result_of(op, place):
    result = op(_matrix(place), randn(3, 4).to(place))
    assert result.device.type == place.type
    return result.is_sparse, result.to_dense()


@pytest.mark.parametrize("name", OPS)
def test_ops_that_compute_on_the_device(dev, name):
    assert_matches_cpu(functools.partial(_result_of, OPS[name]), dev)


@pytest.mark.parametrize("name", FALLING_BACK)
def test_other_ops_may_fall_back(dev, allow_fallback, name):
    assert_matches_cpu(functools.partial(_result_of, FALLING_BACK[name]), dev)


@pytest.mark.parametrize(
    "write",
    [
        lambda x: x.mul_(0.5),
        lambda x: x.mul_(torch.tensor(0.5, device=x.device)),
        lambda x: torch._foreach_mul_([x], 0.5),
        lambda x: x.div_(2),
        lambda x: x.div_(torch.tensor(2.0, device=x.device)),
        lambda x: x.add_(x.clone()),
        lambda x: x.sub_(x * 3),
        lambda x: x.neg_(),
        lambda x: x.zero_(),
    ],
)
def test_a_write_reaches_shared_values_only_if_it_does_on_the_cpu(dev, write):
    def program(place):
        values = randn(2).to(place)
        x = torch.sparse_coo_tensor(torch.tensor([[0, 2]], device=place), values, (3,))
        write(x)
        return x.to_dense(), values

    assert_matches_cpu(program, dev)


def test_a_sparse_fallback_is_counted(dev, allow_fallback):
    _matrix(dev) * _matrix(dev)
    assert count("aten::mul") == 1


def test_a_product_has_a_gradient(dev):
    def program(place):
        dense = randn(4, 2).to(place).requires_grad_()
        torch.sparse.mm(_matrix(place), dense).square().sum().backward()
        return dense.grad

    assert_matches_cpu(program, dev)


def test_printing_and_saving(dev, tmp_path):
    assert "nnz=5" in repr(_matrix(dev))
    torch.save(_matrix(dev), tmp_path / "x.pt")
    assert_same(torch.load(tmp_path / "x.pt").to_dense(), _matrix("cpu").to_dense())


@pytest.mark.filterwarnings("ignore:Sparse CSR")
def test_compressed_layouts_name_their_workaround(dev, allow_fallback):
    for make in (lambda: torch.eye(2).to_sparse_csr().to(dev), _matrix(dev).to_sparse_csr):
        with pytest.raises(pyxc.PyxcError, match=r"to_sparse_coo\(\)"):
            make()


def test_jit_and_ops_without_a_sparse_kernel_name_their_workaround(dev):
    model, matrix = nn.Embedding(4, 2, sparse=True).to(dev), _matrix(dev)
    rows = torch.tensor([1], device=dev)
    for call in (
        lambda: pyxc.jit(lambda rows: model(rows).sum().backward())(rows),
        lambda: pyxc.jit(lambda x: x.to_dense())(matrix),
        lambda: pyxc.jit(lambda: matrix.to_dense())(),
        lambda: matrix.exp(),
    ):
        with pytest.raises(pyxc.PyxcError, match="sparse=False"):
            call()
    with pytest.raises(pyxc.PyxcError, match=r"to_dense\(\) on argument 0"):
        pyxc.dump(matrix)
