"""Machine descriptions: all that fusion and the kernel templates know about a processor.

Lanes and columns count `f32` elements. The x86 figures with AVX were measured. The others follow
from the register count, and have been checked only for their results. So have the GPUs'.
"""

from typing import NamedTuple


class Tile(NamedTuple):
    """The block of a result that a workgroup computes, in steps of `depth` along K.

    Its threads form a grid of `down` by `across`. On tensor cores, that is the grid of its warps.
    """

    rows: int
    columns: int
    depth: int
    down: int
    across: int


class Gpu(NamedTuple):
    """Each table of tiles starts with the largest. A kernel takes the first that suits it."""

    api: str
    # The widest group of threads within which a shuffle is sure to work. At 1 there are none.
    subgroup_size: int
    matmul_tiles: tuple[Tile, ...]
    # A tile of scores. Its depth is not used, since it takes a head's whole width.
    attention_tiles: tuple[Tile, ...]
    # The same on tensor cores, for `f16` and `bf16`.
    mma_tiles: tuple[Tile, ...] = ()
    mma_attention_tiles: tuple[Tile, ...] = ()
    has_async_copy: bool = False
    # Along one axis of a launch.
    max_workgroups: int = 65535
    # With this many threads in a launch, a large card is busy.
    busy_threads: int = 1 << 16
    # The iterations after which the driver ends a thread's loops, if it does.
    max_iterations: int | None = None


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
    # The width of one register.
    vector_lanes: int = 4
    # The x86 instruction for dot products of bytes: `vnni` or `pmaddwd`. Others use plain products.
    byte_dot: str = ""
    has_bf16_dot: bool = False
    # How far ahead a kernel that streams packed weights asks for them.
    prefetch_bytes: int = 2048
    has_fma: bool = True
    # Whether an instruction converts to and from `f16`.
    has_f16: bool = True
    is_32_bit: bool = False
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
    # Attention for up to this many queries takes them one at a time.
    max_decoding_queries: int = 8
    # It bounds the stack memory for attention's packed queries and its sums.
    max_head_width: int = 256
    # Enough tasks to balance the load over the cores.
    min_tasks: int = 16
    # Limits on a task, which is a workgroup on a GPU. A CPU runs each task on one thread.
    max_threads: int = 1
    shared_memory_bytes: int = 0
    # IREE compiles a kernel with more, and then cannot load it.
    max_buffers: int = 32
    gpu: Gpu | None = None
    # What `pyxc tune` has found on one device: for some kernels' digests, a candidate's name.
    tuned: tuple[tuple[str, str], ...] = ()

    @property
    def target(self) -> str:
        return self.gpu.api if self.gpu else "cpu"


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
    byte_dot="pmaddwd",
    has_fma=False,
    has_f16=False,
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
    vector_lanes=8,
    byte_dot="pmaddwd",
)
AVX512 = AVX2._replace(
    name="avx512",
    tile_rows=12,
    tile_columns=32,
    short_tile_rows=8,
    strip_rows=(12, 8),
    vector_lanes=16,
    panel_bytes_in_task=512 << 10,
    multiplications_in_task=1 << 24,
)
AVX512_VNNI = AVX512._replace(name="avx512-vnni", byte_dot="vnni")
AVX512_BF16 = AVX512_VNNI._replace(name="avx512-bf16", has_bf16_dot=True)
# It has SSE's vectors, and twice as many registers.
NEON = SSE4._replace(
    name="neon",
    tile_rows=6,
    tile_columns=16,
    short_tile_rows=6,
    strip_rows=(6,),
    byte_dot="",
    has_fma=True,
    has_f16=True,
)
# Engines map its vectors onto SSE's or NEON's, so it assumes the smaller register file. V8 spills
# registers in a loop that is unrolled.
WASM_SIMD = SSE4._replace(name="wasm-simd", byte_dot="", max_unroll=1, is_32_bit=True)

_MATMUL_TILES = (
    Tile(128, 128, 8, 16, 16),
    Tile(128, 64, 8, 16, 8),
    Tile(64, 64, 16, 16, 8),
    Tile(32, 32, 16, 8, 8),
    Tile(16, 16, 16, 16, 4),
)
_ATTENTION_TILES = (
    Tile(64, 32, 0, 16, 8),
    Tile(32, 32, 0, 16, 8),
    Tile(16, 16, 0, 16, 8),
    Tile(8, 8, 0, 8, 8),
)


def _gpu(name: str, threads: int, shared_memory_bytes: int, gpu: Gpu) -> Machine:
    """A vector of four floats is the widest load. A GPU has no use for the CPU's register tile."""
    return Machine(
        name,
        map_lanes=4,
        column_lanes=4,
        gather_lanes=4,
        tile_rows=1,
        tile_columns=2,
        short_tile_rows=1,
        narrow_tile_columns=2,
        strip_rows=(),
        # The smallest tile of attention's gradient then fits in shared memory.
        max_head_width=min(256, shared_memory_bytes // 256),
        # About the number of a large card's multiprocessors.
        min_tasks=96,
        max_threads=threads,
        shared_memory_bytes=shared_memory_bytes,
        max_buffers=16,
        gpu=gpu,
    )


_CUDA = Gpu("cuda", 32, _MATMUL_TILES, _ATTENTION_TILES, max_workgroups=2**31 - 1)
SM_60 = _gpu("sm_60", 256, 48 << 10, _CUDA)
SM_80 = _gpu(
    "sm_80",
    256,
    # The least that a later card has.
    99 << 10,
    _CUDA._replace(
        mma_tiles=(
            Tile(128, 128, 32, 2, 4),
            Tile(128, 64, 32, 2, 2),
            Tile(64, 64, 32, 2, 2),
            Tile(32, 32, 32, 2, 2),
            Tile(16, 32, 32, 1, 2),
        ),
        mma_attention_tiles=(Tile(64, 64, 0, 4, 1), Tile(64, 32, 0, 4, 1), Tile(32, 16, 0, 2, 1)),
        has_async_copy=True,
    ),
)


def _vulkan(subgroup_size: int) -> Gpu:
    return Gpu("vulkan", subgroup_size, _MATMUL_TILES, _ATTENTION_TILES)


# What every device has. An export is built for it.
VULKAN = _gpu("vulkan", 128, 16 << 10, _vulkan(1))
_VULKAN_BY_SUBGROUP = [_gpu(f"vulkan-{n}", 256, 32 << 10, _vulkan(n)) for n in (4, 8, 16, 32)]
# Mesa's software driver takes long to compile each load, so a thread gets few of them.
LLVMPIPE = _gpu(
    "llvmpipe",
    256,
    32 << 10,
    Gpu(
        "vulkan",
        4,
        matmul_tiles=(Tile(64, 64, 16, 16, 16), Tile(16, 16, 16, 16, 4)),
        attention_tiles=(Tile(32, 16, 0, 32, 8), Tile(8, 8, 0, 8, 8)),
        max_iterations=65535,
    ),
)

CPUS = (SSE4, AVX2, AVX512, AVX512_VNNI, AVX512_BF16, NEON, WASM_SIMD)
GPUS = (SM_60, SM_80, VULKAN, *_VULKAN_BY_SUBGROUP, LLVMPIPE)
MACHINES = {each.name: each for each in (*CPUS, *GPUS)}
# For `pyxc-opt` and dumps, whose output should be the same on every host.
DEFAULT = AVX2
DEFAULTS = {each.target: each for each in (DEFAULT, VULKAN, SM_80)}
