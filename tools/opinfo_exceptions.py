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


def _unordered_top(results, sample):
    """With `sorted=False`, any order is right."""
    dim = sample.args[1] if len(sample.args) > 1 else -1
    is_sorted = sample.args[3] if len(sample.args) > 3 else True
    return results if is_sorted else [torch.sort(each, dim).values for each in results]


# Their results are not unique, so what is compared is a function of them that is.
INVARIANTS = {
    "linalg.eigh": _eigh,
    "linalg.svd": _svd,
    "svd": _legacy_svd,
    "svd_lowrank": _low_rank,
    "pca_lowrank": _low_rank,
    "topk": _unordered_top,
}

# Tolerances wider than OpInfo's: (entry, sweep) -> (relative and absolute tolerance, reason).
WIDER: dict[tuple[str, str], tuple[float, str]] = {}
