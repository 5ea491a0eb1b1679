"""The stand-in for CUDA's driver computes as PTX's manual says, and finds planted faults."""

import ctypes
import struct
import subprocess
import sys

import numpy as np
import pytest

from tests.helpers import ROOT

WORDS = np.arange(64, dtype=np.uint32)
TILE = ".shared .align 16 .b8 tile[512];"


def f32(x):
    return f"0f{struct.pack('>f', x).hex().upper()}"


# Each leaves its result in `%r0`. They are the corners, which whole programs seldom reach.
RESULTS = {
    "shr.s32 %r0, -8, 40": 0xFFFFFFFF,
    "shr.u32 %r0, -8, 1": 0x7FFFFFFC,
    "shl.b32 %r0, 1, 64": 0,
    "shf.l.wrap.b32 %r0, 0x80000000, 1, 33": 3,
    "div.s32 %r0, -7, 2": -3,
    "div.s64 %r0, 0x8000000000000000, -1": 0,
    "rem.s32 %r0, -7, 2": -1,
    "min.u32 %r0, -1, 5": 5,
    "mul.hi.s32 %r0, -2, 3": -1,
    "mul.hi.u64 %r0, -1, 4": 3,
    "add.cc.u32 %r1, -1, 1; addc.u32 %r0, 5, 0": 6,
    "sub.cc.u32 %r1, 0, 1; subc.u32 %r0, 5, 0": 4,
    "bfe.s32 %r0, 0xF0, 4, 4": -1,
    "bfi.b32 %r0, 5, 0xFFF, 4, 4": 0xF5F,
    "prmt.b32 %r0, 0x80332211, 0x44, 0xB401": 0xFF441122,
    "brev.b32 %r0, 1": 0x80000000,
    "mov.b32 %r0, 3; t: .branchtargets a, b; brx.idx 1, t; a: not.b32 %r0, 0; b:": 3,
    "clz.b32 %r0, 1": 31,
    "mov.b32 {%r1, %r2}, 0x11112222; mov.b32 %r0, {%r2, %r1}": 0x22221111,
    f"cvt.rzi.s32.f32 %r0, {f32(3e9)}": 0x7FFFFFFF,
    f"cvt.rni.s32.f32 %r0, {f32(2.5)}": 2,
    "cvt.rzi.s32.f32 %r0, 0f7FC00000": 0,
    "cvt.rz.f32.u32 %r0, -1": 0x4F7FFFFF,
    "cvt.rn.bf16.f32 %r0, 0f3F818000": 0x3F82,
    f"cvt.rn.f16x2.f32 %r0, {f32(1)}, {f32(-2)}": 0x3C00C000,
    "add.f16x2 %r0, 0x3C004000, 0x3C004000": 0x40004400,
    f"add.rp.f32 %r0, {f32(1)}, {f32(1e-20)}": 0x3F800001,
    "fma.rn.f32 %r0, 0f3F800001, 0f3F800001, 0fBF800002": 0x28800000,
    f"mul.ftz.f32 %r0, 0f80000001, {f32(1e30)}": 0x80000000,
    f"max.f32 %r0, 0f7FC00000, {f32(1)}": 0x3F800000,
    "min.f32 %r0, 0f00000000, 0f80000000": 0x80000000,
    f"max.NaN.f32 %r1, 0f7FC00000, {f32(1)}; testp.notanumber.f32 %r0, %r1": 1,
    f"setp.ne.f32 %p1, 0f7FC00000, {f32(1)}; selp.b32 %r0, 7, 9, %p1": 9,
    f"setp.neu.f32 %p1, 0f7FC00000, {f32(1)}; selp.b32 %r0, 7, 9, %p1": 7,
    "mov.b32 %r0, 1; setp.lt.s32 %p1, -1, 0; @!%p1 mov.b32 %r0, 2": 1,
    "ld.global.s8 %r0, [table+1]": -2,
}


def test_instructions_give_their_exact_bits(card):
    body = "".join(f"{text}; st.global.b32 [%base+{4 * n}], %r0;" for n, text in enumerate(RESULTS))
    got = card.run(body, WORDS, declarations=".global .align 1 .b8 table[2] = {1, 254};")
    assert dict(zip(RESULTS, got, strict=False)) == {k: v % 2**32 for k, v in RESULTS.items()}


@pytest.mark.parametrize(
    ("mode", "bounds", "source"),
    [
        ("bfly", 31, WORDS ^ 3),
        ("idx", 31, WORDS // 32 * 32 + 3),
        ("up", 0, np.where(WORDS % 32 < 3, WORDS, WORDS - 3)),
        ("down", 0x181F, np.where(WORDS % 8 > 4, WORDS, WORDS + 3)),
    ],
)
def test_a_shuffle_reads_another_thread(card, mode, bounds, source):
    body = f"shfl.sync.{mode}.b32 %r0, %thread, 3, {bounds}, -1; st.global.b32 [%own], %r0;"
    assert card.run(body, WORDS, threads=64).tolist() == source.tolist()


def test_tensor_cores_multiply_tiles_from_shared_memory(card):
    a = np.float16(np.random.default_rng(0).integers(-4, 5, (16, 16)))
    # The second factor is the first one's left half.
    body = """
        mul.wide.u32 %r0, %thread, 16; add.s64 %r1, %base, %r0;
        cp.async.cg.shared.global [%r0], [%r1], 16; cp.async.wait_all; bar.sync 0;
        and.b32 %r2, %thread, 15; shr.u32 %r3, %thread, 4;
        mul.lo.u32 %r2, %r2, 32; mad.lo.u32 %r2, %r3, 16, %r2;
        ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%r4, %r5, %r6, %r7}, [%r2];
        ldmatrix.sync.aligned.m8n8.x2.trans.shared.b16 {%r8, %r9}, [%r2];
        mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32
            {%r10, %r11, %r12, %r13}, {%r4, %r5, %r6, %r7}, {%r8, %r9}, {0, 0, 0, 0};
        mad.wide.u32 %r0, %thread, 8, %base;
        st.global.v2.b32 [%r0], {%r10, %r11}; st.global.v2.b32 [%r0+256], {%r12, %r13};"""
    got = card.run(body, a, threads=32, declarations=TILE).view(np.float32).reshape(16, 8)
    assert (got.tolist(), card.reports()) == ((a @ a[:, :8]).tolist(), "")


def exchange(barrier):
    """Each thread writes its word of shared memory, and reads its neighbour's."""
    return f"""
        shl.b32 %r0, %thread, 2; st.shared.b32 [%r0], %thread; {barrier}
        xor.b32 %r0, %r0, 4; ld.shared.b32 %r1, [%r0]; st.global.b32 [%own], %r1;"""


def test_a_barrier_orders_a_block(card):
    got = card.run(exchange("bar.sync 0;"), WORDS, threads=64, declarations=TILE)
    assert (got.tolist(), card.reports()) == ((WORDS ^ 1).tolist(), "")


@pytest.mark.parametrize(
    ("body", "threads", "blocks", "report"),
    [
        (exchange(""), 2, 1, "write after read in main, in shared"),
        ("st.global.b32 [%own], 9; ld.global.b32 %r0, [%base];", 2, 1, "read after write"),
        ("st.global.b32 [%base+20], %thread;", 2, 1, "write after write"),
        ("bar.sync 0; st.global.b32 [%base+20], %block; bar.sync 0;", 1, 2, "write after write"),
    ],
    ids=["shared", "read", "write", "blocks"],
)
def test_a_race_is_reported(card, body, threads, blocks, report):
    card.run(body, WORDS, threads, blocks, TILE)
    assert card.reports().startswith(f"RACE {report}")


@pytest.mark.parametrize(
    ("body", "status", "report"),
    [
        ("ld.global.b32 %r0, [%base+256];", 700, "FAULT access out of bounds"),
        ("st.shared.b32 [tile+512], 0;", 700, "FAULT access outside shared memory"),
        ("ld.global.v2.b32 {%r0, %r1}, [%base+4];", 716, "FAULT misaligned"),
        ("trap;", 719, "FAULT trap"),
        ("atom.global.add.u32 %r0, [%base], 1;", 218, "BAD module"),
        ("mov.u32 %r0, %clock;", 218, "BAD module"),
    ],
)
def test_a_fault_is_reported(card, body, status, report):
    with pytest.raises(RuntimeError, match=f"CUDA error {status}"):
        card.run(body, WORDS, declarations=TILE)
    assert card.reports().startswith(report)


def test_a_widened_load_may_pass_the_end(card):
    body = """.pragma "used_bytes_mask 0x1f"; ld.global.v2.b32 {%r0, %r1}, [%base];
        st.global.b8 [%base], %r1;"""
    assert card.run(body, np.uint8([1, 2, 3, 4, 5])).tolist() == [5, 2, 3, 4, 5]


@pytest.mark.parametrize(("threads", "blocks"), [(1, 0), (1025, 1)])
def test_a_launch_beyond_the_limits_is_refused(card, threads, blocks):
    with pytest.raises(RuntimeError, match="CUDA error 1"):
        card.run("", WORDS, threads, blocks)
    assert card.reports().startswith("BAD launch")


def test_memory_is_bounded(card, monkeypatch):
    memory, megabytes = ctypes.c_void_p(), ctypes.c_size_t(2 << 20)
    assert card.driver.cuMemsetD8Async(ctypes.c_void_p(512), 0, megabytes, None) == 1
    assert "out of bounds" in card.reports()
    monkeypatch.setenv("CUDA_STANDIN_MEGABYTES", "1")
    assert card.driver.cuMemAlloc(ctypes.byref(memory), megabytes) == 2


@pytest.mark.parametrize(
    ("code", "status"), [("cuInit(0)", 0), ("cuMemFree(None)", 1), ("cuInit(0); exit(3)", 3)]
)
def test_the_launcher_fails_on_a_report(standin, code, status):
    program = [sys.executable, "-c", f"import ctypes; ctypes.CDLL('libcuda.so.1').{code}"]
    command = [sys.executable, "-m", "tests.gpus.standin", *program]
    assert subprocess.run(command, cwd=ROOT, check=False).returncode == status
