import operator

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pyxc.errors import IRError
from pyxc.ir import shape_env
from pyxc.ir.dims import resolve, surely_less, symbol
from pyxc.ir.dtypes import DType
from pyxc.ir.types import TensorType, bind_symbols

B, S = symbol("b"), symbol("s")

# Each is a function of the two symbols, so that it can be applied to them and to integers alike.
DIVISORS = st.sampled_from([lambda b, s: 2, lambda b, s: 3, lambda b, s: s, lambda b, s: 2 * b + 1])
FORMULAS = st.recursive(
    st.sampled_from([lambda b, s: b, lambda b, s: s, lambda b, s: 6, lambda b, s: -1]),
    lambda parts: st.one_of(
        st.tuples(st.sampled_from([operator.add, operator.sub, operator.mul]), parts, parts),
        st.tuples(st.just(operator.floordiv), parts, DIVISORS),
    ).map(lambda t: lambda b, s: t[0](t[1](b, s), t[2](b, s))),
    max_leaves=8,
)


@given(FORMULAS, st.integers(1, 9), st.integers(1, 9))
def test_symbolic_arithmetic_agrees_with_integers(formula, b, s):
    dim = formula(B, S)
    assert resolve(dim, {"b": b, "s": s}) == formula(b, s)
    assert not surely_less(formula(b, s), dim)
    assert not surely_less(dim, formula(b, s))


def test_equal_expressions_compare_equal():
    assert (B + 1) * S - S == S * B
    assert B * S * 64 // (S * 16) == 4 * B
    assert B - B == 0
    assert surely_less(S, S * 2)
    assert not surely_less(B, S)


def test_nested_floor_divisions_fold():
    def strided(size):
        return (size - 1) // 2 + 1

    assert strided(strided(S)) == (S + 3) // 4
    assert (2 * S + 1) // 4 == S // 2
    assert surely_less(0, strided(strided(S)))
    assert not surely_less(0, S // 2)


def test_a_remainder_has_bounds():
    for remainder in (S - S // 2 * 2, S // 2 - S // 4 * 2, (S + 1) // 2 * 2 - S):
        assert surely_less(-1, remainder)
        assert surely_less(remainder, 2)
        assert not surely_less(0, remainder)
        assert not surely_less(remainder, 1)


def test_an_assumption_needs_an_example_and_leaves_a_guard():
    assert not shape_env.assume_less(B, S)
    env = shape_env.ShapeEnv(example={"b": 2, "s": 5}, typical={"b": 8, "s": 9})
    with shape_env.using(env):
        assert shape_env.assume_less(B, S)
        assert shape_env.assume_less(0, S)
        assert not shape_env.assume_less(S, 5)
        assert shape_env.estimate(B * S) == 72
    assert env.guards == {S - B}


def test_the_uses_of_a_symbol_must_agree():
    types = [TensorType(DType.f32, (B, 2)), TensorType(DType.f32, (2 * B,))]
    assert bind_symbols(types, [(3, 2), (6,)]) == {"b": 3}
    with pytest.raises(IRError, match=r"input 1 must be f32\[2\*b\]"):
        bind_symbols(types, [(3, 2), (5,)])


def test_division_by_a_sum_is_exact_where_it_can_be():
    assert (S + 2) * (3 * B + S) // (S + 2) == 3 * B + S
    assert resolve((S * S + 1) // (S + 1), {"s": 4}) == 3
