"""PyTorch's core operator set, on the device and from an exported graph."""

import pytest
import torch
from torch.utils._pytree import tree_leaves, tree_map_only

import pyxc
from pyxc.capture.core import torch_internals
from pyxc.lower.aten import schemas
from pyxc.lower.aten.promotion import IR_DTYPES
from tests.helpers import CPU, as_tensors, assert_same, moved, randint, randn

X, Y, ROW = randn(4, 4), randn(4, 4, seed=1), randn(4).abs()
INTS, PLACES, BAG = randint(4, 4, 4), torch.tensor([2, 0, 2]), torch.tensor([0, 1])
STACK, IMAGES, VOLUMES = randn(2, 4, 4), randn(4, 4, 4, 4), randn(1, 2, 3, 4, 4)
POOLED, PEAKS = torch.nn.functional.max_pool2d(IMAGES, 2, return_indices=True)
SLIDING = [1, 1], [0, 0], [1, 1], False, [0, 0], 1
EVERY = [True] * 3

ARGUMENTS = {
    """_pdist_forward _to_copy abs acos acosh alias amax amin any any.dims argmax argmin asin asinh
    atan atanh ceil clone cos cosh diagonal elu erf exp expm1 floor gelu hardtanh isinf isnan
    leaky_relu log log10 log1p log2 logical_not mean neg nonzero prod reciprocal relu round rsqrt
    sigmoid sign sin sinh slice.Tensor sort sqrt sym_is_contiguous sym_numel sym_storage_offset tan
    tanh trunc var.correction""": (X,),
    """add.Tensor atan2 atan2.out clamp.Tensor copy div.Tensor eq.Tensor fmod.Tensor ge.Tensor
    gt.Tensor le.Tensor logical_and logical_or logical_xor lt.Tensor maximum minimum mm mul.Tensor
    ne.Tensor pow.Tensor_Tensor remainder.Tensor slice_scatter sub.Tensor div.Tensor_mode""": (
        X,
        Y,
    ),
    """add.Scalar clamp div.Scalar eq.Scalar fill.Scalar fmod.Scalar full_like ge.Scalar gt.Scalar
    le.Scalar lt.Scalar mul.Scalar ne.Scalar pow.Tensor_Scalar remainder.Scalar sub.Scalar
    div.Scalar_mode""": (X, 0.3),
    """any.dim cumsum max.dim min.dim prod.dim_int squeeze.dim sym_size.int sym_stride.int topk
    unsqueeze""": (X, 1),
    "flip mean.dim permute repeat squeeze.dims sum.dim_IntList var.dim": (X, [1, 0]),
    "bitwise_and.Tensor bitwise_or.Tensor bitwise_xor.Tensor": (INTS, INTS.t()),
    "bitwise_and.Scalar bitwise_or.Scalar bitwise_xor.Scalar": (INTS, 6),
    "bitwise_not": (INTS,),
    "empty.memory_format rand randn": ([2, 3],),
    "empty_strided": ([2, 3], [1, 2]),
    "full": ([2, 3], 1.5),
    "randperm scalar_tensor": (5,),
    "arange.start_step": (1, 7, 2),
    "pow.Scalar": (2.5, X),
    "_local_scalar_dense": (X[0, 0],),
    "cat": ([X, Y],),
    "view resize_": (X, [8, 2]),
    "expand": (X, [2, 4, 4]),
    "as_strided": (X, [2, 3], [5, 1]),
    "split_with_sizes constant_pad_nd reflection_pad1d": (X, [1, 3]),
    "select.int": (X, 1, 2),
    "select_scatter": (X, ROW, 1, 2),
    "index.Tensor": (X, [None, PLACES]),
    "index_put": (X, [BAG], ROW),
    "index_select": (X, 1, PLACES),
    "gather": (X, 1, INTS),
    "scatter_add": (X, 1, INTS, Y),
    "scatter.src": (X, 1, X.argsort(), Y),
    "scatter.value": (X, 1, INTS, 2.5),
    "scatter_reduce.two": (X, 1, INTS, Y, "amax"),
    "masked_scatter": (X, X > 0, Y),
    "where.self": (X > 0, X, Y),
    "addmm": (ROW, X, Y),
    "bmm": (STACK, STACK),
    "_cdist_forward": (X, Y, 2.0, None),
    "_softmax _log_softmax": (X, 1, False),
    "_fft_r2c": (X, [1], 0, True),
    "_fft_c2r": (torch.complex(X, Y), [1], 0, 6),
    "embedding": (X, INTS),
    "embedding_dense_backward": (X[:3], PLACES, 4, -1, False),
    "_embedding_bag": (X, PLACES, BAG),
    "native_dropout": (X, 0.5, True),
    "avg_pool1d adaptive_avg_pool1d": (STACK, [2]),
    "avg_pool2d _adaptive_avg_pool2d max_pool2d_with_indices": (IMAGES, [2, 3]),
    "avg_pool3d _adaptive_avg_pool3d max_pool3d_with_indices": (VOLUMES, [2, 3, 2]),
    "_adaptive_avg_pool2d_backward": (POOLED, IMAGES),
    "avg_pool2d_backward": (POOLED, IMAGES, [2, 2], [2, 2], [0, 0], False, True, None),
    "max_pool2d_with_indices_backward": (POOLED, IMAGES, [2], [2], [0], [1], False, PEAKS),
    "reflection_pad2d replication_pad2d": (IMAGES, [1, 2, 0, 1]),
    "reflection_pad3d replication_pad3d": (VOLUMES, [1, 2, 0, 1, 1, 1]),
    "upsample_nearest2d.vec": (IMAGES, [5, 7], None),
    "upsample_bilinear2d.vec": (IMAGES, [5, 7], False, None),
    "grid_sampler_2d": (IMAGES, IMAGES[..., :2], 0, 0, False),
    "col2im": (STACK, [3, 3], [2, 2], [1, 1], [0, 0], [1, 1]),
    "convolution": (IMAGES, POOLED, ROW, *SLIDING),
    "convolution_backward": (IMAGES[..., :3, :3], IMAGES, POOLED, [4], *SLIDING, EVERY),
    "native_layer_norm": (X, [4], ROW, ROW, 1e-5),
    "native_layer_norm_backward": (Y, X, [4], ROW[:, None], ROW[:, None], ROW, ROW, EVERY),
    "native_group_norm": (IMAGES, ROW, ROW, 4, 4, 16, 2, 1e-5),
    "native_group_norm_backward": (IMAGES, IMAGES, *[randn(4, 2)] * 2, ROW, 4, 4, 16, 2, EVERY),
    "_native_batch_norm_legit": (IMAGES, ROW, ROW, ROW + 1, ROW + 2, True, 0.1, 1e-5),
    "_native_batch_norm_legit.no_stats": (IMAGES, ROW, ROW, True, 0.1, 1e-5),
    "_native_batch_norm_legit_no_training": (IMAGES, ROW, ROW, ROW, ROW, 0.1, 1e-5),
}
CALLS = {name: arguments for names, arguments in ARGUMENTS.items() for name in names.split()}
ONLY_TYPES = {"empty.memory_format", "empty_strided", "rand", "randn", "native_dropout"}
# A graph's sizes come from its inputs, so none may depend on data.
NOT_EXPORTED = {"nonzero"}


def call(name, arguments, device):
    """The results that are defined, as tensors."""
    op = schemas.overload_named(f"aten.{name}")
    takes = schemas.argument_names(op)
    arguments = tree_map_only(torch.Tensor, torch.clone, arguments)
    options = {"device": device, "rounding_mode": "floor"}
    options = {key: value for key, value in options.items() if key in takes}
    options |= {"out": torch.empty_like(arguments[0])} if "out" in takes else {}
    results = [
        each if torch.is_tensor(each) else torch.ones((), device=device) * each
        for each in tree_leaves(op(*arguments, **options))
    ]
    if name in ONLY_TYPES:
        return [each.bool() | True for each in results] + [e.new_zeros(()) for e in results]
    if name == "randperm":
        return [results[0].sort().values]
    # The rest of these results is scratch space for the gradient.
    return results[:1] if name.endswith(("_embedding_bag", "no_training")) else results


def test_every_core_op_has_a_call():
    names = (name.replace("::", ".") for name in torch_internals.all_op_names())
    ops = filter(None, map(schemas.overload_named, names))
    assert set(CALLS) == {schemas.text_name(op)[5:] for op in ops if torch.Tag.core in op.tags}


def test_on_the_device(dev):
    for name, arguments in CALLS.items():
        assert_same(call(name, moved(arguments, dev), dev), call(name, arguments, CPU), name)


class Calls(torch.nn.Module):
    def __init__(self, names):
        super().__init__()
        self.names = names

    def forward(self, tensors):
        given = iter(tensors)
        filled = tree_map_only(torch.Tensor, lambda _: next(given), [CALLS[n] for n in self.names])
        return [call(name, each, CPU) for name, each in zip(self.names, filled, strict=True)]


@pytest.mark.slow
def test_through_export_and_load(tmp_path):
    names = sorted(set(CALLS) - NOT_EXPORTED)
    tensors = [x.clone() for x in tree_leaves([CALLS[n] for n in names]) if torch.is_tensor(x)]
    pyxc.export(Calls(names), (tensors,), tmp_path)
    results = as_tensors(pyxc.load(tmp_path)(tensors))
    for name, got, wanted in zip(names, results, Calls(names)(tensors), strict=True):
        assert_same(got, wanted, name)


def test_filling_in_each_dtype_and_with_no_inputs(tmp_path):
    def like(x):
        return [torch.full_like(x, 3, dtype=dtype) for dtype in IR_DTYPES]

    def alone():
        return torch.full((2, 3), 1.5)

    pyxc.export({"like": like, "alone": alone}, {"like": (X,)}, tmp_path)
    module = pyxc.load(tmp_path)
    assert_same(as_tensors([module.like(X), module.alone()]), [like(X), alone()])
