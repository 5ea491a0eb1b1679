"""IR-to-IR rewrites that give a graph the form that a target runs rightly and fast."""

from typing import NamedTuple

from pyxc.ir import passes
from pyxc.ir.rewrite import Pass
from pyxc.lower.fusion import fuse_kernels
from pyxc.lower.legalize.attention import expand_attention
from pyxc.lower.legalize.channels_last import sink_transposes
from pyxc.lower.legalize.contractions import split_long_contractions
from pyxc.lower.legalize.conversions import convert_bytes_through_integers
from pyxc.lower.legalize.images import (
    convolutions_as_matmuls,
    expand_filter_gradient,
    expand_max_pool,
    trim_patch_sources,
)
from pyxc.lower.legalize.pairs import pass_complex_as_pairs
from pyxc.lower.legalize.scans import expand_symbolic_scans, expand_symbolic_sums
from pyxc.lower.legalize.scatters import select_single_rows
from pyxc.lower.legalize.sorting import expand_long_sorts
from pyxc.lower.legalize.sums import accumulate_in_f32, split_long_sums
from pyxc.lower.math.angles import reduce_angles_exactly
from pyxc.lower.math.exponentials import expand_exponentials, expand_pow_without_f64
from pyxc.lower.math.functions import (
    bound_erf,
    expand_atan2,
    expand_tanh,
    keep_small_arguments,
    reduce_angles,
)
from pyxc.lower.math.powers import expand_pow, multiply_small_powers, multiply_whole_powers
from pyxc.lower.math.remainders import divide_significands
from pyxc.lower.workarounds.bfloat16 import keep_bf16_rounding
from pyxc.lower.workarounds.crashes import (
    isolate_dimensions,
    isolate_strided_tables,
    keep_out_of_loading,
    limit_fused_operands,
    limit_gpu_operands,
)
from pyxc.lower.workarounds.crossed_reads import isolate_crossed_reads
from pyxc.lower.workarounds.memory_safety import (
    guard_indices,
    isolate_region_results,
    protect_generated_operands,
    protect_updated_operands,
)
from pyxc.lower.workarounds.numerics import isolate_interior_pads
from pyxc.lower.workarounds.races import isolate_every_op, isolate_loop_nests, scan_along_rows
from pyxc.lower.workarounds.serial_scatters import scatter_by_sorting
from pyxc.lower.workarounds.shared_writes import isolate_shared_writes
from pyxc.lower.workarounds.stages import shorten_loops
from pyxc.lower.workarounds.threads import even_out_threads
from pyxc.lower.workarounds.unsigned import make_bytes_signed
from pyxc.lower.workarounds.zeros import hide_zero_factors

# What any StableHLO consumer needs: it has no op for these primitives.
PORTABLE: tuple[Pass, ...] = (
    expand_attention,
    expand_filter_gradient,
    expand_max_pool,
    expand_symbolic_scans,
    expand_symbolic_sums,
)

_FIRST: tuple[Pass, ...] = (
    pass_complex_as_pairs,
    expand_attention,
    convolutions_as_matmuls,
    expand_max_pool,
    trim_patch_sources,
    passes.remove_empty_tensors,
    passes.eliminate_dead_code,
)
_CONVERSIONS: tuple[Pass, ...] = (
    keep_bf16_rounding,
    convert_bytes_through_integers,
    make_bytes_signed,
    accumulate_in_f32,
)
_LAST: tuple[Pass, ...] = (
    isolate_interior_pads,
    select_single_rows,
    guard_indices,
    passes.remove_index_clamps,
    passes.narrow_integers,
    protect_updated_operands,
)
# These keep IREE from fusing what it cannot, so they come after all else.
_BARRIERS: tuple[Pass, ...] = (
    isolate_strided_tables,
    isolate_dimensions,
    keep_out_of_loading,
    isolate_region_results,
    isolate_shared_writes,
    limit_fused_operands,
    isolate_crossed_reads,
)


class Rewrites(NamedTuple):
    """The graph is cleaned up after `forms`. `last_resort` is added if it then fails to compile."""

    forms: tuple[Pass, ...]
    fusion: tuple[Pass, ...]
    last_resort: tuple[Pass, ...] = ()


def _for_gpus(functions: tuple[Pass, ...], shapes: tuple[Pass, ...] = ()) -> Rewrites:
    forms = (
        *_FIRST,
        sink_transposes,
        multiply_whole_powers,
        multiply_small_powers,
        expand_pow_without_f64,
        reduce_angles_exactly,
        divide_significands,
        expand_atan2,
        expand_tanh,
        bound_erf,
        *functions,
        *_CONVERSIONS,
        scatter_by_sorting,
        shorten_loops,
        scan_along_rows,
        *_LAST,
    )
    fusion = (protect_generated_operands, hide_zero_factors, *shapes, isolate_loop_nests)
    return Rewrites(forms, (*fusion, limit_gpu_operands, *_BARRIERS), (isolate_every_op,))


_CPU_FORMS = (
    *_FIRST,
    expand_long_sorts,
    expand_symbolic_scans,
    sink_transposes,
    multiply_whole_powers,
    expand_pow,
    reduce_angles,
    expand_atan2,
    expand_tanh,
    bound_erf,
    keep_small_arguments,
    *_CONVERSIONS,
    split_long_contractions,
    split_long_sums,
    *_LAST,
)

REWRITES = {
    "cpu": Rewrites(_CPU_FORMS, (protect_generated_operands, fuse_kernels, *_BARRIERS)),
    # `tanh` becomes `expm1`, and that becomes `exp` and `log`.
    "vulkan": _for_gpus(
        (expand_exponentials, keep_small_arguments, expand_exponentials), (even_out_threads,)
    ),
    "cuda": _for_gpus((keep_small_arguments,)),
}
