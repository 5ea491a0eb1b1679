"""One direction of one layer of an RNN, an LSTM or a GRU. ATen has no op for just that.

`projected` is `[time, batch, gates * width]`: the input times its weights, plus their bias. A state
is `[batch, parts, width]`, and its first part is the output. Where `mask[time, batch]` is false, a
step keeps the state.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from pyxc.ir import ops, prims
from pyxc.ir.builder import trace
from pyxc.ir.graph import Value
from pyxc.ir.types import static
from pyxc.lower.aten.activations import logistic
from pyxc.lower.aten.registry import Out, library, lowering, own_ops

_LAYER = (
    "Tensor projected, Tensor initial, Tensor weight, Tensor bias, Tensor? mask, str cell, "
    "bool reverse"
)
library.define(f"recurrent_layer({_LAYER}) -> (Tensor output, Tensor final, Tensor states)")
library.define(
    f"recurrent_layer_backward(Tensor grad_output, Tensor grad_final, Tensor states, {_LAYER})"
    " -> (Tensor, Tensor, Tensor, Tensor)"
)
LAYER, BACKWARD = own_ops.recurrent_layer.default, own_ops.recurrent_layer_backward.default

Values = Sequence[Value]


class _Grads(NamedTuple):
    # Of each gate's hidden term. The input's term has the same, except perhaps in the last gate.
    hidden: Values
    last_input: Value
    # Of the old state, apart from what reaches it through the matmul.
    state: Values


# Maps the gates' two terms and a state to the next state, and to a function for the gradients.
_Cell = Callable[[Values, Values, Values], tuple[Values, Callable[..., _Grads]]]


def _lstm(new: Values, old: Values, state: Values) -> tuple[Values, Callable[..., _Grads]]:
    admit, keep, show = (logistic(new[at] + old[at]) for at in (0, 1, 3))
    candidate = prims.tanh(new[2] + old[2])
    cell = keep * state[1] + admit * candidate
    squashed = prims.tanh(cell)

    def backward(grad: Value, grad_cell: Value) -> _Grads:
        grad_cell += grad * show * (1 - squashed * squashed)
        gates = [
            grad_cell * candidate * (1 - admit) * admit,
            grad_cell * state[1] * (1 - keep) * keep,
            grad_cell * admit * (1 - candidate * candidate),
            grad * squashed * (1 - show) * show,
        ]
        return _Grads(gates, gates[-1], [ops.full(grad.type, 0), grad_cell * keep])

    return [show * squashed, cell], backward


def _gru(new: Values, old: Values, state: Values) -> tuple[Values, Callable[..., _Grads]]:
    reset, keep = (logistic(new[at] + old[at]) for at in (0, 1))
    candidate = prims.tanh(new[2] + reset * old[2])

    def backward(grad: Value) -> _Grads:
        last = (grad - grad * keep) * (1 - candidate * candidate)
        gates = [
            last * old[2] * (1 - reset) * reset,
            grad * (state[0] - candidate) * (1 - keep) * keep,
            last * reset,
        ]
        return _Grads(gates, last, [grad * keep])

    return [candidate + keep * (state[0] - candidate)], backward


def _elman(activate: Callable[[Value], Value], chain: Callable[[Value, Value], Value]) -> _Cell:
    def cell(new: Values, old: Values, state: Values) -> tuple[Values, Callable[..., _Grads]]:
        y = activate(new[0] + old[0])

        def backward(grad: Value) -> _Grads:
            gate = chain(grad, y)
            return _Grads([gate], gate, [ops.full(grad.type, 0)])

        return [y], backward

    return cell


_CELLS: dict[str, _Cell] = {
    "lstm": _lstm,
    "gru": _gru,
    "rnn_tanh": _elman(prims.tanh, lambda grad, y: grad * (1 - y * y)),
    "rnn_relu": _elman(lambda x: ops.maximum(x, 0), lambda grad, y: ops.where(y <= 0, 0, grad)),
}


def _in_step_order(x: Value, reverse: bool) -> Value:
    return prims.reverse(x, axes=(0,)) if reverse else x


def _parts(x: Value, width: int) -> list[Value]:
    """Splits all that follows the time and the batch."""
    x = ops.flatten(x, 2)
    return [ops.narrow(x, 2, start, width) for start in range(0, static(x.shape[2]), width)]


def _run(
    step: Callable[..., Values],
    initial: Value,
    weights: Value,
    sequences: Sequence[Values],
    reverse: bool,
) -> Value:
    """The history of a recurrence, whose `step` gets its scalars in the same groups."""
    flat = [_in_step_order(each, reverse) for group in sequences for each in group]
    groups = [
        [initial] * static(weights.shape[2]),
        *sequences,
        [initial] * static(initial.shape[1]),
    ]

    def body(*scalars: Value) -> Values:
        given = iter(scalars)
        return step(*([next(given) for _ in group] for group in groups))

    types = (each.type.with_shape(()) for group in groups for each in group)
    return prims.recurrence(initial, weights, *flat, body=trace(body, *types))


def _masks(mask: Value | None, width: int) -> list[Value]:
    return [] if mask is None else [ops.broadcast(mask, (*mask.shape, width), (0, 1))]


def _masked(masks: Values, chosen: Values, others: Sequence[Value | float]) -> Values:
    return (
        [ops.where(masks[0], *pair) for pair in zip(chosen, others, strict=True)]
        if masks
        else chosen
    )


def _last(history: Value) -> Value:
    return ops.reshape(ops.narrow(history, 0, history.shape[0] - 1, 1), history.shape[1:])


@lowering(LAYER)
def recurrent_layer(
    out: Out,
    projected: Value,
    initial: Value,
    weight: Value,
    bias: Value,
    mask: Value | None,
    cell: str,
    reverse: bool,
) -> list[Value]:
    width = static(initial.shape[2])

    def step(products: Values, new: Values, biases: Values, masks: Values, state: Values) -> Values:
        old = [x + y for x, y in zip(products, biases, strict=True)]
        return _masked(masks, _CELLS[cell](new, old, state)[0], state)

    weights = ops.reshape(ops.swap_axes(weight), (1, width, weight.shape[0] // width, width))
    sequences = [_parts(x, width) for x in (projected, ops.broadcast_to(bias, projected.shape))]
    history = _run(step, initial, weights, [*sequences, _masks(mask, width)], reverse)
    states = _in_step_order(ops.narrow(history, 0, 1, projected.shape[0]), reverse)
    return [_parts(states, width)[0], _last(history), states]


@lowering(BACKWARD)
def recurrent_layer_backward(
    out: Out,
    grad_output: Value,
    grad_final: Value,
    states: Value,
    projected: Value,
    initial: Value,
    weight: Value,
    bias: Value,
    mask: Value | None,
    cell: str,
    reverse: bool,
) -> list[Value]:
    """It recomputes the gates, with one matmul for all the steps. Its own state is a `_Grads`."""
    (steps, batch, total), width = projected.shape, static(initial.shape[2])
    gates = static(total) // width
    history = ops.concatenate([ops.unsqueeze(initial, 0), _in_step_order(states, reverse)], 0)
    before = _parts(_in_step_order(ops.narrow(history, 0, 0, steps), reverse), width)
    hidden = ops.flatten(before[0], 0, 2)
    terms = ops.reshape(prims.matmul(hidden, ops.swap_axes(weight)) + bias, projected.shape)

    def step(
        product: Values,
        grad: Values,
        new: Values,
        old: Values,
        state: Values,
        masks: Values,
        carried: Values,
    ) -> Values:
        first, *others = carried[gates + 1 :]
        arriving = [product[0] + first + grad[0], *others]
        found = _CELLS[cell](new, old, state)[1](*arriving)
        parts = [*found.hidden, found.last_input, *found.state]
        return _masked(masks, parts, [*[0] * (gates + 1), *arriving])

    sequences = [[grad_output], _parts(projected, width), _parts(terms, width), before]
    start = ops.pad(grad_final, 0, [0, gates + 1, 0], [0] * 3)
    weights = ops.reshape(weight, (gates, width, 1, width))
    history = _run(step, start, weights, [*sequences, _masks(mask, width)], not reverse)
    grads = ops.flatten(_in_step_order(ops.narrow(history, 0, 1, steps), not reverse), 2)
    grad_terms = grad_projected = ops.narrow(grads, 2, 0, total)
    if cell == "gru":
        shared, own = ops.narrow(grads, 2, 0, total - width), ops.narrow(grads, 2, total, width)
        grad_projected = ops.concatenate([shared, own], 2)
    last, rows = ops.flatten(_last(history), 1), ops.flatten(grad_terms, 0, 2)
    direct = ops.narrow(last, 1, total + width, initial.shape[1] * width)
    through = prims.matmul(ops.narrow(last, 1, 0, total), weight)
    grad_initial = direct + ops.pad_end(through, 1, direct.shape[1] - width)
    return [
        grad_projected,
        ops.reshape(grad_initial, (batch, *initial.shape[1:])),
        prims.matmul(ops.swap_axes(rows), hidden),
        ops.sum_(rows, [0]),
    ]
