"""The rewrites that each target needs, with pyxc's kernels and as plain StableHLO."""

from typing import NamedTuple

from pyxc.ir import passes
from pyxc.ir.rewrite import Pass
from pyxc.lower.bufferization import bufferize, drop_donations, guard_donations
from pyxc.lower.fusion import fuse_kernels
from pyxc.lower.legalize.attention import expand_attention, expand_chained_matmuls
from pyxc.lower.legalize.channels_last import sink_transposes
from pyxc.lower.legalize.contractions import split_long_contractions
from pyxc.lower.legalize.conversions import convert_bytes_through_integers
from pyxc.lower.legalize.flash_attention import chain_attention
from pyxc.lower.legalize.images import (
    convolutions_as_matmuls,
    expand_filter_gradient,
    expand_max_pool,
)
from pyxc.lower.legalize.kernels import legalize_for_kernels
from pyxc.lower.legalize.packed_weights import pack_quantized_weights, pack_weights
from pyxc.lower.legalize.pairs import pass_complex_as_pairs
from pyxc.lower.legalize.recurrences import expand_recurrences, prepare_recurrences
from pyxc.lower.legalize.scans import expand_symbolic_scans, expand_symbolic_sums
from pyxc.lower.legalize.scatters import select_single_rows
from pyxc.lower.legalize.sorting import expand_long_sorts, expand_top_k
from pyxc.lower.legalize.sums import accumulate_in_f32, split_long_sums
from pyxc.lower.legalize.unpacking import expand_packed_matmuls, widen_packed_inputs
from pyxc.lower.legalize.widenings import sink_widenings
from pyxc.lower.legalize.winograd import convolutions_by_winograd
from pyxc.lower.math.angles import reduce_angles_exactly
from pyxc.lower.math.exponentials import (
    expand_double_erf,
    expand_exponentials,
    expand_pow_without_f64,
)
from pyxc.lower.math.functions import (
    bound_erf,
    expand_atan2,
    expand_tanh,
    keep_small_arguments,
    reduce_angles,
)
from pyxc.lower.math.powers import expand_pow, multiply_small_powers, multiply_whole_powers
from pyxc.lower.math.remainders import divide_significands
from pyxc.lower.workarounds.indices import guard_indices
from pyxc.lower.workarounds.isolation import copy_before_writes, isolate_every_op, isolate_ops
from pyxc.lower.workarounds.patches import trim_patch_sources
from pyxc.lower.workarounds.regions import isolate_region_results, keep_out_of_loading
from pyxc.lower.workarounds.unsigned import make_bytes_signed


class Rewrites(NamedTuple):
    """The graph is cleaned up after `legalize`, and the passes of `finish` run in their order."""

    legalize: tuple[Pass, ...]
    finish: tuple[Pass, ...] = ()


_FIRST = (
    drop_donations,
    passes.report_checks,
    expand_packed_matmuls,
    expand_chained_matmuls,
    expand_recurrences,
    expand_top_k,
)

# What any StableHLO consumer needs: it has no op for these primitives.
PORTABLE = Rewrites(
    (
        *_FIRST,
        expand_attention,
        expand_filter_gradient,
        expand_max_pool,
        expand_symbolic_scans,
        expand_symbolic_sums,
    ),
    (passes.hoist_parameter_work,),
)

_TO_BASIC_OPS = (
    pass_complex_as_pairs,
    expand_attention,
    convolutions_as_matmuls,
    expand_max_pool,
    passes.remove_empty_tensors,
    passes.eliminate_dead_code,
    sink_transposes,
)
_CPU_MATH = (
    multiply_whole_powers,
    expand_pow,
    reduce_angles,
    expand_atan2,
    expand_tanh,
    bound_erf,
    keep_small_arguments,
)
# NVIDIA's own library has every function, and is the one that PyTorch uses there. Its arctangent
# reaches its limit earlier than the CPU's.
_CUDA_MATH = (multiply_whole_powers, expand_atan2, expand_double_erf, bound_erf)
_VULKAN_MATH = (
    multiply_whole_powers,
    multiply_small_powers,
    expand_pow_without_f64,
    reduce_angles_exactly,
    divide_significands,
    expand_atan2,
    expand_tanh,
    bound_erf,
    # `tanh` becomes `expm1`, and that becomes `exp` and `log`.
    expand_exponentials,
    keep_small_arguments,
    expand_exponentials,
)
_CONVERSIONS = (convert_bytes_through_integers, accumulate_in_f32)
_SUMS = (split_long_contractions, split_long_sums)
_INDICES = (passes.remove_index_clamps, passes.narrow_integers)
_REGIONS = (isolate_region_results, keep_out_of_loading)

_TO_TEMPLATES = (passes.report_checks, chain_attention, prepare_recurrences)
_TO_KERNELS = (
    legalize_for_kernels,
    fuse_kernels,
    *_REGIONS,
    passes.hoist_parameter_work,
    bufferize,
)


def _gpu(math: tuple[Pass, ...]) -> Rewrites:
    """Fusion and the templates split long sums there."""
    first = (
        drop_donations,
        pack_quantized_weights,
        expand_packed_matmuls,
        *_TO_TEMPLATES,
        *_TO_BASIC_OPS,
    )
    return Rewrites((*first, *math, *_CONVERSIONS, *_INDICES), (sink_widenings, *_TO_KERNELS))


# With a machine description, by the target's name.
KERNELS = {
    "cpu": Rewrites(
        (
            guard_donations,
            pack_weights,
            widen_packed_inputs,
            *_TO_TEMPLATES,
            convolutions_by_winograd,
            *_TO_BASIC_OPS,
            *_CPU_MATH,
            expand_double_erf,
            *_CONVERSIONS,
            *_SUMS,
            *_INDICES,
        ),
        _TO_KERNELS,
    ),
    "vulkan": _gpu(_VULKAN_MATH),
    "cuda": _gpu(_CUDA_MATH),
}

# Plain StableHLO, which only the CPU has.
PLAIN = Rewrites(
    (
        *_FIRST,
        *_TO_BASIC_OPS,
        trim_patch_sources,
        *_CPU_MATH,
        *_CONVERSIONS,
        make_bytes_signed,
        expand_long_sorts,
        expand_symbolic_scans,
        *_SUMS,
        select_single_rows,
        guard_indices,
        *_INDICES,
    ),
    (copy_before_writes, isolate_ops, isolate_region_results, passes.hoist_parameter_work),
)
LAST_RESORT: dict[Pass, Pass] = {isolate_ops: isolate_every_op}
