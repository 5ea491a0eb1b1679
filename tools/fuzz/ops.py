"""What a program may do. Each function adds a few lines to a draft.

They leave out only what PyTorch leaves undefined, and each such place says so.
"""

import math
from collections.abc import Callable

import torch

from tools.fuzz.drafts import DTYPES, FLOATS, INTEGERS, MAX_ELEMENTS, Draft, Rejected, Variable

Op = Callable[[Draft], None]
WEIGHTS: dict[Op, int] = {}

_UNARY = """neg abs sign floor ceil round trunc frac relu square reciprocal exp expm1 exp2 sin cos
    tan tanh sigmoid erf erfc atan asinh sinh cosh sqrt rsqrt log log1p log2 atanh acos logical_not
    bitwise_not isnan isfinite nan_to_num conj_physical""".split()
_ACTIVATIONS = "gelu silu softplus elu leaky_relu hardtanh hardswish logsigmoid mish".split()
_OPERATORS = "+ + + - - * * * / / // % < <= == != > & | ^".split()
_BINARY = "maximum minimum fmax fmod atan2 hypot logaddexp logical_and logical_xor".split()
_REDUCTIONS = "sum sum sum mean mean amax amin any all var std logsumexp nansum".split()
_MAX_MULTIPLIES = 20_000_000


def op(weight: int) -> Callable[[Op], Op]:
    def register(function: Op) -> Op:
        WEIGHTS[function] = weight
        return function

    return register


def _has_axes(x: Variable) -> bool:
    return x.rank > 0


def _is_float(x: Variable) -> bool:
    return x.dtype.is_floating_point


def _has_float_rows(x: Variable) -> bool:
    return _has_axes(x) and _is_float(x)


def _overlaps_itself(x: Variable) -> bool:
    reach = 0
    for stride, size in sorted(zip(x.value.stride(), x.shape, strict=True)):
        if size > 1 and stride <= reach:
            return True
        reach += stride * max(size - 1, 0)
    return False


def _resized(x: Variable, axis: int, size: int) -> list[int]:
    shape = list(x.shape)
    shape[axis] = size
    return shape


def _subscript(d: Draft, x: Variable) -> str:
    parts = []
    for size in x.shape[: d.rng.randint(1, x.rank)]:
        start = d.rng.randrange(max(size, 1))
        stop, step = d.rng.randint(start + 1, size + 1), d.one_of(2, 2, 3)
        slices = f"{start}:", f":{stop}", f"{start}:{stop}", f"{start % 2}::{step}"
        parts.append(d.one_of(":", ":", str(start), str(start - size), *slices))
    return ", ".join(parts)


def _view_of(d: Draft, x: Variable) -> str:
    if not x.rank:
        return d.one_of(f"{x}[None]", f"{x}.expand({d.size()}, {d.size()})")
    axis, count = d.axis(x), x.value.numel()
    size = x.shape[axis]
    factor = d.one_of(1, *(each for each in (2, 3, 4, 8) if count % each == 0))
    wider = [d.one_of(2, 3, 5) if each == 1 else each for each in x.shape]
    parts = [f"{x}.real", f"{x}.imag", f"{x}.conj()", f"torch.view_as_real({x})"]
    return d.one_of(
        *(f"{x}[{_subscript(d, x)}]" for _ in range(5)),
        f"{x}.transpose({axis}, {d.axis(x)})",
        f"{x}.permute({d.rng.sample(range(x.rank), x.rank)})",
        f"{x}.reshape({d.one_of((factor, -1), (-1, factor), (-1,))})",
        f"{x}.unflatten({axis}, ({factor}, -1))",
        f"{x}.flatten({axis})",
        f"{x}.unsqueeze({axis})",
        f"{x}.squeeze()",
        f"{x}.expand({d.one_of(wider, [d.one_of(2, 3), *wider])})",
        f"{x}.diagonal({d.one_of(0, 0, 1, -1)}, {axis}, {d.axis(x)})",
        f"{x}.unfold({axis}, {min(size, d.one_of(1, 2, 3))}, {d.one_of(1, 2, 3)})",
        f"{x}.chunk({d.one_of(2, 3)}, {axis})[{d.one_of(0, -1)}]",
        *(parts * 2 if x.dtype.is_complex else ()),
    )


@op(14)
def view(d: Draft) -> None:
    d.let(_view_of(d, d.pick()))


def _destination(d: Draft) -> Variable:
    base = d.pick(lambda x: not (x.value.is_leaf and x.value.requires_grad))
    x = d.let(_view_of(d, base)) if d.chance(0.7) else base
    # The order of writes to one element is undefined.
    if _overlaps_itself(x):
        raise Rejected
    # What follows should read the tensor that was written through.
    d.pool.remove(base)
    d.pool.append(base)
    return x


def _apart(source: Variable, destination: Variable) -> str:
    """A write is undefined if it overlaps what it reads."""
    shares = source.value.untyped_storage() is destination.value.untyped_storage()
    return f"{source}.clone()" if shares else source.name


@op(10)
def write(d: Draft) -> None:
    x = _destination(d)
    base = d.pool[-1]
    y = _apart(d.partner(x), x)
    if d.chance(0.15):
        d.write(f"{x}.masked_fill_({_apart(d.partner(x, torch.bool), x)}, {d.scalar(x)})")
    elif d.chance(0.3):
        method = d.one_of("fill_", "add_", "mul_", "clamp_min_")
        d.write(d.one_of(f"{x}.{method}({d.scalar(x)})", f"{x}.zero_()", f"{x}.neg_()"))
    else:
        methods = (f"{x}.{each}({y})" for each in ("copy_", "add_", "sub_", "mul_"))
        d.write(d.one_of(*methods, f"{x}[...] = {y}", f"{x}.add_({x})"))
    d.pool.remove(base)
    d.pool.append(base)


@op(5)
def indexed_write(d: Draft) -> None:
    x = _destination(d)
    if not x.rank:
        raise Rejected
    axis = d.rng.randrange(x.rank)
    kind = d.one_of("assign", "copy", "fill", "add", "add", "put", "scatter_add", "scatter_reduce")
    axis = 0 if kind == "put" else axis
    if kind in ("assign", "copy"):
        at = d.distinct_indices(x.shape[axis])
    elif kind.startswith("scatter"):
        at = d.indices(x.shape[axis], _resized(x, axis, d.size()))
    else:
        at = d.indices(x.shape[axis], d.shape(1))
    shape = at.shape if kind.startswith("scatter") else _resized(x, axis, at.shape[0])
    y = _apart(d.operand(shape, x.dtype), x)
    statements = {
        "assign": f"{x}[{':, ' * axis}{at}] = {y}",
        "copy": f"{x}.index_copy_({axis}, {at}, {y})",
        "fill": f"{x}.index_fill_({axis}, {at}, {d.scalar(x)})",
        "add": f"{x}.index_add_({axis}, {at}, {y})",
        "put": f"{x}.index_put_(({at},), {y}, accumulate=True)",
        "scatter_add": f"{x}.scatter_add_({axis}, {at}, {y})",
        "scatter_reduce": f"{x}.scatter_reduce_({axis}, {at}, {y}, {d.one_of('amax', 'amin')!r})",
    }
    d.write(statements[kind])
    d.pool.append(x)


@op(6)
def index(d: Draft) -> None:
    x = d.pick(_has_axes)
    axis = d.rng.randrange(x.rank)
    size = x.shape[axis]
    match d.rng.randrange(6):
        case 0:
            d.let(f"{x}.index_select({axis}, {d.indices(size, d.shape(1))})")
        case 1:
            d.let(f"{x}.gather({axis}, {d.indices(size, _resized(x, axis, d.size()))})")
        case 2:
            shape = [d.size() for _ in range(d.one_of(1, 2))]
            d.let(f"{x}[{':, ' * axis}{d.indices(size, shape, negative=True)}]")
        case 3:
            first, last = d.indices(x.shape[0], (d.size(), 1)), d.indices(x.shape[-1], (d.size(),))
            d.let(f"{x}[{first}, ..., {last}]")
        case 4:
            d.let(f"F.embedding({d.indices(x.shape[0], (d.size(), d.size()))}, {x})")
        case _:
            best = d.let(f"{x}.{d.one_of('argmax', 'argmin')}({axis}, keepdim=True)")
            d.let(f"{d.operand(x.shape, d.one_of(*DTYPES))}.gather({axis}, {best})")


@op(6)
def rearrange(d: Draft) -> None:
    x = d.pick(_has_axes)
    axis = d.axis(x)
    if d.chance(0.3):
        parts = [x] + [d.operand(_resized(x, axis, d.size()), x.dtype) for _ in range(2)]
        names = ", ".join(d.one_of(*parts).name for _ in range(d.one_of(2, 2, 3, 6)))
        d.let(f"torch.cat([{names}], {axis})")
        return
    padding = [d.one_of(0, 1, 2, 3, -1) for _ in range(2 * d.rng.randint(1, min(x.rank, 2)))]
    mode = d.one_of("reflect", "replicate", "circular")
    d.let(
        d.one_of(
            f"{x}.flip({d.axes(x)})",
            f"{x}.rot90({d.one_of(1, 2, 3)}, ({axis}, {d.axis(x)}))",
            f"{x}.roll({d.one_of(1, -2, 5)}, {axis})",
            f"{x}.repeat({[d.one_of(1, 1, 2, 3) for _ in x.shape]})",
            f"{x}.repeat_interleave(2, {axis})",
            f"{x}.{d.one_of('tril', 'triu')}({d.one_of(0, 1, -1)})",
            f"{x}.clone(memory_format=torch.{d.one_of('contiguous_format', 'channels_last')})",
            f"torch.stack([{x}, {d.operand(x.shape, x.dtype)}], {axis})",
            f"F.pad({x}, {padding}, value={d.scalar(x)})",
            f"F.pad({x}, {[abs(each) for each in padding]}, mode={mode!r})",
        )
    )


@op(9)
def unary(d: Draft) -> None:
    x = d.pick()
    if d.chance(0.25):
        d.let(f"F.{d.one_of(*_ACTIVATIONS)}({x})")
    elif d.chance(0.2):
        power = d.one_of(2, 3, 0.5, -1, 1.7, 0)
        d.let(d.one_of(f"{x} ** {power}", f"{x}.clamp({d.scalar(x)}, 3)"))
    else:
        name = d.one_of(*_UNARY)
        positive = name in ("sqrt", "rsqrt", "log", "log1p", "log2") and d.chance(0.7)
        d.let(f"{x}{'.abs()' * positive}.{name}()")


@op(13)
def binary(d: Draft) -> None:
    x = d.pick()
    if d.chance(0.25):
        d.let(f"{x} {d.one_of(*_OPERATORS)} {d.scalar(x)}")
        return
    y = d.partner(x, d.one_of(*DTYPES) if d.chance(0.25) else None)
    if d.chance(0.65):
        first, second = d.one_of((x, y), (y, x))
        d.let(f"{first} {d.one_of(*_OPERATORS)} {second}")
    elif d.chance(0.5):
        d.let(f"torch.{d.one_of(*_BINARY)}({x}, {y})")
    elif d.chance(0.5):
        d.let(f"torch.where({d.partner(x, torch.bool)}, {x}, {y})")
    else:
        fused = f"{x}.addcmul({y}, {x}, value=2)", f"{x}.lerp({y}, 0.3)", f"{x}.add({y}, alpha=3)"
        d.let(d.one_of(*fused, f"torch.where({x} > {y}, {x}, {d.scalar(x)})"))


@op(5)
def convert(d: Draft) -> None:
    x, dtype = d.pick(), d.one_of(*DTYPES)
    text = f"{x}.real" if x.dtype.is_complex and not dtype.is_complex else x.name
    if dtype in INTEGERS and x.dtype not in (*INTEGERS, torch.bool):
        # A float that does not fit converts to an undefined integer.
        text += f".nan_to_num().clamp({0 if dtype == torch.uint8 else -120}, 120)"
    # Always a copy, so that the same tensors share memory in the float64 run.
    d.let(f"{text}.to({dtype}, copy=True)")


@op(2)
def factory(d: Draft) -> None:
    x = d.pick(_has_axes)
    ramp = f"torch.arange({x.shape[-1]}, device={x}.device)"
    filled = f"torch.full_like({x}, {d.scalar(x)})", f"{x}.new_zeros({d.shape()})"
    d.let(d.one_of(f"{x} + {ramp}", f"{x} * ({ramp} % 3 > 0)", *filled))


@op(10)
def reduce(d: Draft) -> None:
    x = d.pick(_has_axes)
    axis, keep = d.axis(x), d.one_of("", ", keepdim=True")
    if d.chance(0.6):
        y = d.let(f"{x}.{d.one_of(*_REDUCTIONS)}({d.axes(x)}{keep})")
        if keep and d.chance(0.6):
            d.let(f"{x} {d.one_of('-', '/', '*', '==')} {y}")
        return
    part = d.one_of("values", "indices")
    d.let(
        d.one_of(
            f"{x}.{d.one_of('sum', 'mean', 'max', 'argmax', 'count_nonzero')}()",
            f"{x}.{d.one_of('argmax', 'argmin', 'prod')}({axis}{keep})",
            f"{x}.{d.one_of('max', 'min')}({axis}{keep}).{part}",
            f"{x}.{d.one_of('cumsum', 'cumsum', 'cumprod')}({axis})",
            f"{x}.cummax({axis}).{part}",
            f"{x}.sort(dim={axis}, descending={d.chance(0.5)}, stable=True).{part}",
            # Which of several equal elements it takes is undefined, and so is its gradient.
            f"{x}.detach().topk({min(x.shape[axis], d.size())}, {axis}).values",
            f"torch.linalg.vector_norm({x}, {d.one_of(1, 2, 2)}, {axis}{keep})",
        )
    )


@op(5)
def normalize(d: Draft) -> None:
    x = d.pick(_has_float_rows)
    match d.rng.randrange(7):
        case 0:
            weight, bias = (d.operand(x.shape[-1:], x.dtype) for _ in range(2))
            d.let(f"F.layer_norm({x}, {x.shape[-1:]}, {weight}, {bias})")
        case 1:
            d.let(f"F.batch_norm({x}, None, None, training=True)")
        case 2 if x.rank == 2:
            d.let(f"F.cross_entropy({x}, {d.indices(x.shape[1], x.shape[:1])})")
        case _:
            d.let(f"{x}.{d.one_of('softmax', 'log_softmax')}({d.one_of(-1, d.axis(x))})")


@op(8)
def matmul(d: Draft) -> None:
    x = d.pick(lambda x: x.rank and x.dtype != torch.bool)
    inner, (columns,) = x.shape[-1], d.shape(1)
    if x.value.numel() * columns > _MAX_MULTIPLIES:
        raise Rejected
    match d.rng.randrange(6):
        case 0:
            d.let(f"{x} @ {d.operand((inner,), x.dtype)}")
        case 1:
            weight, bias = d.operand((columns, inner), x.dtype), d.operand((columns,), x.dtype)
            d.let(f"F.linear({x}, {weight}, {bias})")
        case 2 if x.rank > 1 and x.value.numel() * max(x.shape[-2:]) < _MAX_MULTIPLIES:
            d.let(d.one_of(f"{x} @ {x}.mT", f"{x}.mT @ {x}"))
        case 3:
            d.let(f"{x} @ {d.operand((*x.shape[:-2], inner, columns), x.dtype)}")
        case _:
            d.let(f"{x} @ {d.operand((inner, columns), x.dtype)}")


def _image(d: Draft) -> Variable:
    if d.chance(0.3):
        return d.data((d.one_of(1, 2), *d.shape(d.one_of(2, 3, 3))), d.one_of(*FLOATS))
    return d.pick(lambda x: 3 <= x.rank <= 5 and x.dtype != torch.bool)


@op(6)
def convolution(d: Draft) -> None:
    x = _image(d)
    rank, channels = x.rank - 2, x.shape[1]
    groups = d.one_of(1, 1, channels or 1, math.gcd(channels, 2))
    each = d.one_of(1, 2, 3, 8, 17) if groups < 3 else d.one_of(1, 2)
    window = [d.one_of(1, 2, 3, 3, 5 if rank < 3 else 1) for _ in range(rank)]
    if x.value.numel() * each * math.prod(window) > _MAX_MULTIPLIES:
        raise Rejected
    if d.chance(0.25):
        name, shape = "conv_transpose", (channels, each, *window)
    else:
        name, shape = "conv", (each * groups, channels // groups, *window)
    weight = d.operand(shape, x.dtype)
    bias = d.operand((each * groups,), x.dtype) if d.chance(0.5) else None
    d.let(
        f"F.{name}{rank}d({x}, {weight}, {bias}, stride={d.one_of(1, 1, 2, 3)}, "
        f"padding={d.one_of(0, 1, 2)}, dilation={d.one_of(1, 1, 2)}, groups={groups})"
    )


@op(2)
def pool(d: Draft) -> None:
    x = _image(d)
    rank = x.rank - 2
    window = f"{d.one_of(2, 3)}, {d.one_of(1, 2)}, {d.one_of(0, 1)}, ceil_mode={d.chance(0.3)}"
    d.let(
        d.one_of(
            f"F.max_pool{rank}d({x}, {window})",
            f"F.avg_pool{rank}d({x}, {window})",
            f"F.adaptive_avg_pool{rank}d({x}, {d.one_of(1, 2, 3)})",
            f"F.interpolate({x}, scale_factor=2.0)",
        )
    )


@op(4)
def huge_factor(d: Draft) -> None:
    x = d.pick(_is_float)
    factor = d.one_of(1.7e4, 3.3e13, 1e-12, 1e20, -7e30) if x.dtype != torch.float16 else 1.7e3
    y = d.let(f"{x} {d.one_of('*', '*', '/')} {factor}")
    if y.rank and d.chance(0.5):
        d.let(f"{y}.{d.one_of('softmax', 'log_softmax')}(-1)")


@op(2)
def cancellation(d: Draft) -> None:
    """Exactly zero, unless a multiply fuses with the subtraction."""
    x = d.pick(_is_float)
    # Equal values that the compiler cannot know to be equal.
    twin = d.let(f"torch.where({d.partner(x, torch.bool)}, {x}, {x}.maximum({x} - 1))")
    difference = d.let(d.one_of(f"{x} * {x} - {twin} * {twin}", f"{x} * 1.7e3 - {twin} * 1.7e3"))
    d.let(f"{difference}.{d.one_of('sqrt', 'exp', 'sign')}()")


@op(3)
def mask(d: Draft) -> None:
    x = d.pick(_has_float_rows)
    hidden, lowest = d.partner(x, torch.bool), f"torch.finfo({x.dtype}).min"
    added = f"{x} + torch.zeros_like({x}).masked_fill({hidden}, {lowest})"
    filled = (f"{x}.masked_fill({hidden}, {each})" for each in (lowest, "-torch.inf"))
    y = d.let(d.one_of(added, *filled))
    if d.chance(0.5):
        y = d.let(f"{y} * {d.one_of(0.125, 24**-0.5)}")
    d.let(f"{y}.{d.one_of('softmax', 'softmax', 'log_softmax', 'logsumexp', 'amax')}(-1)")


@op(2)
def attention(d: Draft) -> None:
    q = d.pick(lambda x: 2 <= x.rank <= 4 and _is_float(x) and x.shape[-1])
    length = d.one_of(q.shape[-2], d.size())
    if math.prod(q.shape[:-1]) * length > MAX_ELEMENTS:
        raise Rejected
    k, v = (d.operand(_resized(q, -2, length), q.dtype) for _ in range(2))
    # A column of flags hides whole rows, as padding does.
    hidden = d.operand((q.shape[-2], d.one_of(1, length)), torch.bool)
    bias = d.let(f"{q}.new_zeros({hidden.shape}).masked_fill({hidden}, torch.finfo({q.dtype}).min)")
    if d.chance(0.5):
        option = d.one_of(f"attn_mask={bias}", f"attn_mask={hidden}", "is_causal=True")
        d.let(f"F.scaled_dot_product_attention({q}, {k}, {v}, {option})")
    else:
        scores = d.let(f"({q} @ {k}.mT + {bias}) * {q.shape[-1] ** -0.5}")
        d.let(f"{scores}.softmax(-1) @ {v}")
