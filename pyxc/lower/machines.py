"""Machine descriptions: all that fusion and the kernel templates know about a processor.

Lanes and columns count `f32` elements. The x86 figures with AVX were measured. The others follow
from the register count, and have been checked only for their results.
"""

from typing import NamedTuple


class Machine(NamedTuple):
    name: str
    # The elements that one iteration of an elementwise loop computes. Two registers hide latency.
    map_lanes: int
    # The same for a reduction down columns, whose accumulators are independent of each other.
    column_lanes: int
    # The same for strided or indexed reads. A loop that is narrower than this is not worth fusing.
    gather_lanes: int
    # The register tile of a matmul. With one row of each operand, it fills the register file.
    tile_rows: int
    tile_columns: int
    # For a symbolic row count that is likely to be small, and a result that a wide tile would pad.
    short_tile_rows: int
    narrow_tile_columns: int
    # The heights of the strips into which a matmul's left operand may be packed, the best first.
    strip_rows: tuple[int, ...]
    has_fma: bool = True
    max_unroll: int = 4
    cache_line_bytes: int = 64
    # A task's panels stay in the L2 cache, while its rows stream through the L1 cache.
    panel_bytes_in_task: int = 64 << 10
    multiplications_in_task: int = 1 << 20
    # It bounds the stack memory for a matmul's spilled tiles.
    panels_in_task: int = 64
    # Every task of a scatter reads every index, so each needs this many columns to pay for that.
    scattered_columns_in_task: int = 64
    # A few microseconds of work. A thread that waits any longer for another goes to sleep.
    elements_in_task: int = 8192
    # A transposing task reads a cache line for each column, and its later rows use the rest.
    gathered_columns_in_task: int = 32
    # Attention keeps the scores of this many keys in the L1 cache. The tile's height divides it.
    keys_in_block: int = 96
    # It bounds the stack memory for attention's packed queries and its sums.
    max_head_width: int = 256
    # Enough tasks to balance the load over the cores.
    min_tasks: int = 16
    # Limits on a task, which is a workgroup on a GPU. A CPU runs each task on one thread.
    max_threads: int = 1
    shared_memory_bytes: int = 0
    # IREE compiles a kernel with more, and then cannot load it.
    max_buffers: int = 32


SSE4 = Machine(
    "sse4",
    map_lanes=8,
    column_lanes=16,
    gather_lanes=4,
    tile_rows=4,
    tile_columns=8,
    short_tile_rows=4,
    narrow_tile_columns=8,
    strip_rows=(4,),
    has_fma=False,
)
AVX2 = Machine(
    "avx2",
    map_lanes=16,
    column_lanes=32,
    gather_lanes=8,
    tile_rows=6,
    tile_columns=16,
    short_tile_rows=6,
    narrow_tile_columns=16,
    strip_rows=(8,),
)
AVX512 = AVX2._replace(
    name="avx512",
    tile_rows=12,
    tile_columns=32,
    short_tile_rows=8,
    strip_rows=(12, 8),
    panel_bytes_in_task=512 << 10,
    multiplications_in_task=1 << 24,
)
# It has SSE's vectors, and twice as many registers.
NEON = SSE4._replace(
    name="neon", tile_rows=6, tile_columns=16, short_tile_rows=6, strip_rows=(6,), has_fma=True
)
# Engines map its vectors onto SSE's or NEON's, so it assumes the smaller register file.
WASM_SIMD = SSE4._replace(name="wasm-simd")

MACHINES = {each.name: each for each in (SSE4, AVX2, AVX512, NEON, WASM_SIMD)}
# For `pyxc-opt` and dumps, whose output should be the same on every host.
DEFAULT = AVX2
