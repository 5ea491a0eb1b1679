"""Other results that a correct implementation could give: in float64, and with other rounding.

The second kind is Monte Carlo arithmetic. Each op's operands and result move by about as much as
a backward-stable kernel may move them, so an ill-conditioned result varies from run to run.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from tools.fuzz.programs import Program, Results, call

# These only move, choose or convert values, so they have one right answer.
_EXACT = set(
    """_to_copy _unsafe_view abs cat ceil clone constant_pad_nd copy diagonal_backward embedding
    empty empty_like fill flip floor frac full full_like gather index index_copy index_fill
    index_put index_select masked_fill nan_to_num neg new_empty new_empty_strided new_zeros
    ones_like reflection_pad1d reflection_pad2d repeat replication_pad1d replication_pad2d roll
    round rot90 scalar_tensor scatter select_backward sgn sign slice_backward sort stack
    threshold_backward tril triu trunc upsample_nearest1d upsample_nearest2d upsample_nearest3d
    where zero zeros zeros_like""".split()
)
# So do these, but for the sign of a zero.
_EXTREMES = set(
    """amax amin clamp clamp_min cummax fmax hardtanh max max_pool2d_with_indices
    max_pool3d_with_indices maximum min minimum relu scatter_reduce topk""".split()
)
# IEEE 754 fixes their results, and pyxc promises not to fuse them.
_CORRECTLY_ROUNDED = {"add", "sub", "mul"}
# These must be accurate for the very operands that they get, however large.
_EXACT_OPERANDS = {"sin", "cos", "tan", "fmod", "remainder", "div", "sqrt", "reciprocal"}
_SOFTMAXES = {"_softmax", "_log_softmax", "_safe_softmax"}
# The usual formulas add a small term to 1, so the error does not shrink with the result.
_ADD_TO_ONE = {"_log_softmax", "logsumexp", "logaddexp", "nll_loss_forward"}
_ADD_TO_ONE_TIMES_OPERAND = {"gelu", "gelu_backward"}

_WIDE = dict.fromkeys((torch.float16, torch.bfloat16, torch.float32), torch.float64)
_WIDE[torch.complex64] = torch.complex128


def is_inexact(x: torch.Tensor) -> bool:
    return x.is_floating_point() or x.is_complex()


def _tensors(tree: Any) -> list[torch.Tensor]:
    return [each for each in tree_leaves(tree) if isinstance(each, torch.Tensor)]


def _name(op: Any) -> str:
    return str(op.overloadpacket.__name__).removesuffix("_")


def _rounds(op: Any, args: Sequence[Any], results: Any) -> bool:
    name = _name(op)
    if op.is_view or not any(map(is_inexact, _tensors(results))):
        return False
    if name in ("abs", "sgn"):
        return bool(args[0].is_complex())
    if name in ("index_put", "_index_put_impl"):
        return len(args) > 3 and bool(args[3])
    return name not in _EXACT and name not in _EXTREMES


class _Tracking(TorchDispatchMode):
    """Finds the storages that depend on an op that rounds."""

    def __init__(self) -> None:
        super().__init__()
        self.rounded: set[torch.UntypedStorage] = set()

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        results = op(*args, **(kwargs or {}))
        if _rounds(op, args, results) or any(
            each.untyped_storage() in self.rounded for each in _tensors((args, kwargs))
        ):
            self.rounded.update(each.untyped_storage() for each in _tensors(results))
        return results


class _Widening(TorchDispatchMode):
    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        args, kwargs = tree_map_only(torch.dtype, lambda t: _WIDE.get(t, t), (args, kwargs or {}))
        return op(*args, **kwargs)


class _Perturbing(TorchDispatchMode):
    def __init__(self, seed: int) -> None:
        super().__init__()
        self._generator = torch.Generator().manual_seed(seed)
        self._salt = int(torch.randint(2**61, (), generator=self._generator)) * 2 + 1

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = _name(op), kwargs or {}
        if name in _EXTREMES:
            results = op(*args, **kwargs)
            for each in filter(torch.is_floating_point, _tensors(results)):
                self._flip_zeros(each)
            return results
        is_real = not any(each.is_complex() for each in _tensors(args))
        is_plain = name in _CORRECTLY_ROUNDED and is_real and kwargs.get("alpha", 1) == 1
        if op.is_view or is_plain or (name in _EXACT and not _rounds(op, args, args)):
            return op(*args, **kwargs)
        # Equal elements must stay equal in these, where a sum may depend on its place in a tile.
        by_value = torch.Tag.pointwise in op.tags or name in _SOFTMAXES
        written = args[:1] if op._schema.is_mutable else ()
        operands = args[len(written) :]
        if name not in _EXACT_OPERANDS or not is_real:
            operands = tree_map_only(torch.Tensor, lambda x: self._operand(x, by_value), operands)
        results = op(*written, *operands, **kwargs)
        # A comparison, or an index, is exact for the operands that it got.
        if not any(map(is_inexact, _tensors(results))):
            return results if written else op(*args, **kwargs)
        floor: torch.Tensor | float = float(name in _ADD_TO_ONE)
        if name in _ADD_TO_ONE_TIMES_OPERAND:
            floor = args[0].abs()
        for each in filter(is_inexact, _tensors(results)):
            each.copy_(self._moved(each, by_value, floor))
            if not by_value and each.is_floating_point():
                self._flip_zeros(each)
        return results

    def _operand(self, x: torch.Tensor, by_value: bool) -> torch.Tensor:
        if not is_inexact(x):
            return x
        moved = self._moved(x, by_value)
        if by_value and x.is_floating_point():
            # A small whole number may be the end of a domain, or the power of a negative base.
            moved = torch.where((x == x.round()) & (x.abs() < 8), x, moved)
        # Kernels choose their results' strides by those of their operands.
        return torch.empty_like(x).copy_(moved)

    def _moved(
        self, x: torch.Tensor, by_value: bool, floor: torch.Tensor | float = 0.0
    ) -> torch.Tensor:
        limits = torch.finfo(x.dtype)
        # Half types compute in float32, and so round only once.
        error = limits.eps * (1 if limits.bits == 16 else 4)
        if x.is_complex():
            noise = torch.complex(self._uniform(x.shape), self._uniform(x.shape))
            return torch.where(x.isfinite(), x + noise * error * x.abs(), x).to(x.dtype)
        wide = x.double()
        noise = self._hashed(wide) if by_value else self._uniform(x.shape)
        moved = (wide + noise * error * (wide.abs() + floor)).clamp(limits.min, limits.max)
        if by_value:
            # No sine or probability may pass 1.
            moved = torch.where(wide.abs() <= 1, moved.clamp(-1, 1), moved)
        return torch.where(x.isfinite(), moved, wide).to(x.dtype)

    def _flip_zeros(self, x: torch.Tensor) -> None:
        x.copy_(torch.where((x == 0) & (self._uniform(x.shape) < 0), -x, x))

    def _uniform(self, shape: Sequence[int]) -> torch.Tensor:
        return torch.rand(shape, dtype=torch.float64, generator=self._generator) * 2 - 1

    def _hashed(self, x: torch.Tensor) -> torch.Tensor:
        bits = x.contiguous().view(torch.int64)
        for _ in range(2):
            bits = (bits ^ (bits >> 31) ^ self._salt) * self._salt
        return bits.double() / 2**63


def eager_run(program: Program) -> tuple[Results, set[str]]:
    """The CPU's results, and the names of those that depend on an op that rounds."""
    function, inputs = program.load()
    with _Tracking() as tracking:
        results = call(function, inputs, program.leaves)
    rounded = {name for name, x in results.items() if x.untyped_storage() in tracking.rounded}
    return call(*program.load(), program.leaves), rounded


def float64_run(program: Program) -> Results:
    function, inputs = program.load()
    inputs = {name: x.to(_WIDE.get(x.dtype, x.dtype)) for name, x in inputs.items()}
    torch.set_default_dtype(torch.float64)
    try:
        with _Widening():
            return call(function, inputs, program.leaves)
    finally:
        torch.set_default_dtype(torch.float32)


def perturbed_run(program: Program, seed: int) -> Results:
    function, inputs = program.load()
    # Compiled code flushes denormal numbers to zero, and constants are folded without that.
    with _flushing_denormals(seed % 2 == 1), _Perturbing(seed):
        return call(function, inputs, program.leaves)


@contextmanager
def _flushing_denormals(flush: bool) -> Iterator[None]:
    threads = torch.get_num_threads()
    # The setting is only this thread's.
    torch.set_num_threads(1)
    torch.set_flush_denormal(flush)
    try:
        yield
    finally:
        torch.set_flush_denormal(False)
        torch.set_num_threads(threads)
