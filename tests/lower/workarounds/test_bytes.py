"""`uint8`, which IREE gets as `int8`."""

import torch

from pyxc.ir import prims
from pyxc.ir.dtypes import DType
from pyxc.ir.text import parse
from pyxc.lower import pipeline
from tests.helpers import assert_matches_cpu, randint


def test_only_bitcasts_meet_unsigned_bytes():
    graph = parse("""graph(%x: u8[3, 4], %rows: i64[2]) {
      %flipped = reverse %x, axes=[1]
      %picked = gather %flipped, %rows
      %y = reduce_max %picked, axes=[0]
      return %y }""")
    nodes = pipeline.run_passes(graph, pipeline.passes_for(pipeline.Backend("cpu"))).walk()
    unsigned = [n.op for n in nodes if any(x.dtype is DType.u8 for x in n.operands + n.results)]
    assert unsigned == [prims.bitcast] * 2


def test_bytes_keep_their_upper_half(compiled):
    def program(device):
        x, y = (randint(255, 4, 6, seed=seed).byte().to(device) + 1 for seed in range(2))
        rows = torch.tensor([2, 0, 2, 2], device=device)
        return [
            *(x.flip(-1), x.rot90(), x.index_add(0, rows, y[rows.flip(0)])),
            *(x < y, x.maximum(y), x // y, x % y, x >> 1, x * y, x.float(), x.bool(), x.char()),
            *(x.amin(0), x.argmax(1), *x.sort(), *x.cummax(1), x.cumsum(0, dtype=torch.uint8)),
            x.scatter_reduce(0, rows[:, None].expand(4, 6), y, "amax"),
            *(torch.arange(256, dtype=torch.uint8, device=device), x.view(torch.int8), x @ y.T),
        ]

    assert_matches_cpu(program, compiled)
