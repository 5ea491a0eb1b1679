"""The OpInfo entries that cannot be compared with the CPU element by element, and why."""

import torch

# Their values are whatever the memory held, so only shapes, dtypes and strides are compared.
UNINITIALIZED = {
    "empty",
    "empty_like",
    "empty_permuted",
    "empty_strided",
    "new_empty",
    "new_empty_strided",
}

# These take no dense tensors, or need hardware that the CPU is not.
NOT_DENSE = {"sparse.mm.reduce", "sparse.sampled_addmm", "to_sparse"}

# As on CUDA, these want their tensor arguments, other than the input, on the CPU.
HOST_ARGUMENTS = {"tensor_split"}

# Their CPU kernels write outside their memory if one operand's size changes alone.
UNCHECKED_SIZES = {"lu_unpack"}

# Their results mean nothing unless a matrix stays positive-definite when it is enlarged.
DEFINITE = {"cholesky", "linalg.cholesky", "linalg.cholesky_ex"}


def _eigh(results, sample):
    values, vectors = results
    return values, (vectors * values[..., None, :]) @ vectors.mH, vectors.mH @ vectors


def _svd(results, sample):
    left, values, right = results
    count = values.shape[-1]
    product = (left[..., :count] * values[..., None, :]) @ right[..., :count, :]
    return values, product, left.mH @ left, right @ right.mH


def _legacy_svd(results, sample):
    return _svd((results[0], results[1], results[2].mH), sample)


def _low_rank(results, sample):
    left, values, right = results
    return (left * values[..., None, :]) @ right.mH


def _chosen(results, sample, dim):
    """The values, and the elements at the indices: any of several equal ones is right."""
    x = torch.atleast_1d(sample.input.detach())
    values, places = (each if each.dim() == x.dim() else each.unsqueeze(dim) for each in results)
    repeats = places.sort(dim).values.diff(dim=dim) == 0
    return [values, x.gather(dim, places), repeats]


def _argument(sample, position, name, default):
    given = sample.args[position : position + 1]
    return given[0] if given else sample.kwargs.get(name, default)


def _top(results, sample):
    """With `sorted=False`, any order is right."""
    dim = _argument(sample, 1, "dim", -1)
    chosen = _chosen(results, sample, dim)
    is_sorted = _argument(sample, 3, "sorted", True)
    return chosen if is_sorted else [torch.sort(each, dim).values for each in chosen]


# Their results are not unique, so what is compared is a function of them that is.
INVARIANTS = {
    "linalg.eigh": _eigh,
    "linalg.svd": _svd,
    "svd": _legacy_svd,
    "svd_lowrank": _low_rank,
    "pca_lowrank": _low_rank,
    "topk": _top,
    "kthvalue": lambda results, sample: _chosen(results, sample, _argument(sample, 1, "dim", -1)),
    "mode": lambda results, sample: _chosen(results, sample, _argument(sample, 0, "dim", -1)),
}

# The CPU's half-precision results are infinite or NaN for any input, so its float64 ones stand in.
CPU_IS_WRONG = {("matrix_exp", "float16"), ("matrix_exp", "bfloat16")}

# Tolerances wider than OpInfo's: (entry, sweep) -> (relative and absolute tolerance, reason).
WIDER: dict[tuple[str, str], tuple[float, str]] = {}

# What is known of an entry that fails. It still counts as failing.
DIAGNOSES = {
    "nn.functional.multi_head_attention_forward": """\
One input, which two of its 192 samples share, has attention scores in the thousands that nearly
tie. On results of up to 1,611, pyxc is 0.037 from the float64 result and the CPU 0.012. Moving each
input by half a unit in the last place moves the float64 result by 0.032, as the median of 200
trials. The difference arises in the projections of the queries and keys, which are sums of four
products. Both sides round those about equally well, but not to the same bits. The IR's evaluator,
pyxc's kernels and IREE's own are all 0.037 away."""
}
