"""Every primitive, by name. A trailing underscore avoids a Python keyword or builtin."""

from pyxc.ir.prims.aliasing import after, copy, donate
from pyxc.ir.prims.attentions import attention, attention_gradient, chained_matmul
from pyxc.ir.prims.control import barrier, call, check, if_, while_
from pyxc.ir.prims.elementwise import (
    COMMUTATIVE,
    abs_,
    add,
    and_,
    convert,
    cos,
    div,
    equal,
    erf,
    exp,
    floor,
    less,
    less_equal,
    log,
    max_,
    min_,
    mul,
    neg,
    not_,
    not_equal,
    or_,
    pow_,
    rsqrt,
    select,
    shift_left,
    shift_right,
    sqrt,
    sub,
    tanh,
    xor,
)
from pyxc.ir.prims.functions import atan2, bitcast, expm1, log1p, rem, round_, sin
from pyxc.ir.prims.indexing import WRITES, gather, read_box, scatter, write_box
from pyxc.ir.prims.kernels import kernel, strided, view
from pyxc.ir.prims.layout import broadcast, concatenate, pad, reshape, reverse, slice_, transpose
from pyxc.ir.prims.matmuls import matmul, panel_matmul, precision_of
from pyxc.ir.prims.ordering import scan, sort, top_k
from pyxc.ir.prims.packed import packed_matmul
from pyxc.ir.prims.parts import complex_, imag, real
from pyxc.ir.prims.recurrences import recurrence
from pyxc.ir.prims.reduction import Reduction, cumsum, reduce, reduce_max, reduce_min, reduce_sum
from pyxc.ir.prims.sources import constant, dimension, iota
from pyxc.ir.prims.windowed import (
    convolution,
    depthwise_convolution,
    filter_gradient,
    max_pool,
    patches,
)

# The ops that a fused kernel may start with. The rest of such a kernel is their epilogue.
HEROES = (panel_matmul, packed_matmul, depthwise_convolution)
