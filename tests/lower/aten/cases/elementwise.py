"""Elementwise ops beyond the core, at their edges and in every kind of dtype."""

import torch
from torch.nn import functional as F

from tests.helpers import NAN, randint
from tests.lower.aten.cases import EDGES, EMPTY, INTS, MASK, ROW, X, Y, grad

DIVISORS = torch.tensor([3, -3, 1, -1, 7])
EXTREMES = torch.tensor([-(2**63), 2**63 - 1, 2**53 + 1, -7, 0])
COUNTS = torch.tensor([-1, 0, 1, 7, 8, 31, 63, 64, 100])[:, None]
ACTIVATIONS = {
    "threshold": lambda x: F.threshold(x, 0.5, -4.0),
    "hardtanh": lambda x: F.hardtanh(x, -0.5, 2.0),
    "relu6": F.relu6,
    "hardsigmoid": F.hardsigmoid,
    "hardshrink": F.hardshrink,
    "softshrink": F.softshrink,
    "leaky_relu": lambda x: F.leaky_relu(x, 0.2),
    "rrelu": F.rrelu,
    "elu": lambda x: F.elu(x, 1.5),
    "selu": F.selu,
    "celu": lambda x: F.celu(x, 0.7),
    "celu in place": lambda x: F.celu_(x.clone(), 0.7),
    "softplus": lambda x: F.softplus(x, 2, 3),
    "mish": F.mish,
    "logsigmoid": F.logsigmoid,
}


def each(*functions):
    return lambda *operands: [function(*operands) for function in functions]


def truncating(x, y):
    return torch.div(x, y, rounding_mode="trunc")


def shifted_in_place(n):
    n <<= 3
    n >>= n.new_ones(())
    return n


divisions = each(torch.floor_divide, truncating, torch.remainder, torch.fmod)
shifts = each(torch.bitwise_left_shift, torch.bitwise_right_shift)
multiples = each(torch.gcd, torch.lcm)

FAMILIES = {
    "integers": {
        "division": (divisions, INTS, DIVISORS),
        "division at the extremes": (divisions, EXTREMES[:, None], torch.tensor([3, -3, 1])),
        "division of bytes": (divisions, INTS.byte(), DIVISORS.byte()),
        "division by and of a scalar": (lambda n: (n // -2, n % 3, 11 % n, n % 1.5), DIVISORS),
        "division of nothing": (divisions, EMPTY.long(), torch.tensor(0)),
        "multiples": (multiples, randint(2000, 4, 5) - 1000, 6 * INTS[0]),
        "multiples of bytes": (multiples, INTS.byte(), DIVISORS.byte()),
        "shifts": (shifts, EXTREMES, COUNTS),
        "shifts of bytes": (shifts, INTS.byte(), COUNTS[..., None].byte()),
        "shifts of signed bytes": (shifts, INTS.char(), COUNTS[..., None].char()),
        "shift operators": (lambda n: (n << 2, n >> 1, shifted_in_place(n)), INTS),
        "powers": (lambda n, k: (n**k, 3**k), torch.arange(-3, 4), torch.cat([COUNTS, -COUNTS])),
        "rounding": (each(torch.round, torch.trunc, torch.signbit, torch.isinf), INTS),
        "promotion": (each(torch.sin, torch.log1p, torch.angle, torch.erfc), INTS),
        "bool": (lambda m: (m.fmax(~m), m.heaviside(~m), m.signbit(), m.cos()), MASK),
    },
    "floats": {
        "division": (divisions, EDGES[:, None], EDGES),
        "a quotient that rounds up": (divisions, torch.tensor(1.0), torch.tensor(0.1)),
        "half by a scalar": (lambda x: divisions(x, 0.1), (3 * X).half()),
        "division's gradients": grad(lambda x, y: x % y + x.fmod(y), X, Y),
        "decimals": (lambda x: [x.round(decimals=n) for n in (-1, 0, 2)], 30 * X),
        "fractions": (each(torch.frac, lambda x: x.nan_to_num(1, 2, 3)), 1.3 * EDGES),
        "choices": (each(torch.fmax, torch.fmin, torch.heaviside), EDGES[:, None], EDGES),
        "sums of exponentials": (each(torch.logaddexp, torch.logaddexp2), EDGES[:, None], EDGES),
        "weighted logarithms": (each(torch.xlogy, torch.special.xlog1py), EDGES[:, None], EDGES),
        "entropy and sinc": (each(torch.special.entr, torch.sinc), EDGES),
        "logit": grad(lambda x: x.logit() + x.logit(0.2), X.sigmoid()),
        "logit at the edges": (each(torch.logit, lambda x: x.logit(0.2)), EDGES),
        "a margin that half rounds away": (lambda x: x.logit(1e-6), EDGES[5:].half()),
        "polygamma in place": (lambda x: x.abs().polygamma_(1), X),
        "ldexp": (torch.ldexp, torch.tensor([2.0**-100, 0, -3]), torch.tensor([[200], [-5], [0]])),
        "nothing": (each(torch.sin, torch.lgamma, torch.frexp, torch.nan_to_num), EMPTY),
    },
    "activations": {
        **{name: grad(function, EDGES[1:-2]) for name, function in ACTIVATIONS.items()},
        "not finite": (each(*ACTIVATIONS.values()), EDGES),
        "half": (each(*ACTIVATIONS.values()), (3 * X).half()),
        "gradients at NaN": grad(lambda x: F.hardtanh(x) + F.softshrink(x), torch.full([64], NAN)),
        "elu's gradient at NaN": grad(F.elu, torch.full([64], NAN)),
        "prelu": grad(F.prelu, X, ROW),
        "glu": grad(lambda x: F.glu(x, -2), torch.cat([X, Y])),
    },
}
