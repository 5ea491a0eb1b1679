"""Records each direction of a recurrent layer as one call, whatever its length."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from pyxc.capture.core import lazy_bits, torch_internals
from pyxc.capture.core.storage import is_on_device
from pyxc.capture.ops import composites
from pyxc.capture.recording.recorder import Recorder
from pyxc.lower.aten.recurrent import BACKWARD, LAYER
from pyxc.lower.aten.registry import aten, library, required_lowering
from pyxc.lower.aten.schemas import Overload

_GATES = {"lstm": 4, "gru": 3, "rnn_tanh": 1, "rnn_relu": 1}
OWN_KERNELS = {op: Recorder(op, required_lowering(op)) for op in (LAYER, BACKWARD)}


def _unrolled(
    projected: Tensor,
    state: Tensor,
    weight: Tensor,
    bias: Tensor,
    mask: Tensor | None,
    cell: str,
    reverse: bool,
) -> tuple[Tensor, Tensor, Tensor]:
    """The layer, step by step. It serves replay, and second derivatives."""
    states = []
    for time in range(len(projected))[:: -1 if reverse else 1]:
        new, old = projected[time], torch.addmm(bias, state[:, 0], weight.T)
        if cell == "lstm":
            parts = composites.lstm_cell(new, old, state[:, 1])[:2]
        elif cell == "gru":
            parts = composites.gru_cell(new, old, state[:, 0])[:1]
        else:
            parts = [(new + old).tanh() if cell == "rnn_tanh" else (new + old).relu()]
        following = torch.stack(parts, 1)
        state = following if mask is None else following.where(mask[time, :, None, None], state)
        states.append(state)
    stacked = torch.stack(states[:: -1 if reverse else 1])
    return stacked[:, :, 0].clone(), state, stacked


def _layer_types(projected: Tensor, initial: Tensor, *_: Any) -> tuple[Tensor, ...]:
    shapes = (
        (*projected.shape[:2], initial.shape[2]),
        initial.shape,
        (projected.shape[0], *initial.shape),
    )
    return tuple(map(projected.new_empty, shapes))


library.impl(LAYER, _unrolled, "CPU")
library.impl(LAYER, _layer_types, "Meta")
library.impl(BACKWARD, lambda *given: tuple(x.new_empty(x.shape) for x in given[3:7]), "Meta")


class _Layer(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, *given: Any) -> tuple[Tensor, Tensor]:
        output, final, states = LAYER(*given)
        ctx.save_for_backward(states, *given[:5])
        ctx.settings = given[5:]
        return output, final

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        states, *given = ctx.saved_tensors
        if _is_plain(grads) and not torch.is_grad_enabled():
            return *BACKWARD(*grads, states, *given, *ctx.settings), None, None, None
        # The gradient will itself be differentiated or transformed.
        is_tracked = torch.is_grad_enabled()
        with torch.enable_grad():
            leaves = [
                x.view_as(x) if x.requires_grad else x.detach().requires_grad_() for x in given[:4]
            ]
            results = _unrolled(*leaves, *given[4:], *ctx.settings)[:2]
            found = torch.autograd.grad(results, leaves, grads, create_graph=is_tracked)
        return *found, None, None, None


def _is_plain(tensors: Sequence[Tensor]) -> bool:
    is_direct = torch_internals.allows_own_ops(tensors)
    return is_direct and all(map(is_on_device, tensors)) and not lazy_bits.are_set_in(tensors)


class _Stack(NamedTuple):
    """The arguments that ATen's ops for padded and for packed sequences share."""

    cell: str
    initial: Sequence[Tensor]
    weights: Sequence[Tensor]
    has_biases: bool
    layers: int
    dropout: float
    train: bool
    is_bidirectional: bool

    def is_supported(self, x: Tensor, steps: int, batch: int) -> bool:
        """PyTorch unrolls the other calls, or raises for them."""
        tensors = [x, *self.initial, *self.weights]
        # Autocast leaves a gated cell's state in `float32`, and so only its input's matmul changes.
        is_narrowed = torch.is_autocast_enabled("pyxc") and self.cell.startswith("rnn")
        is_single = all(each.dtype is torch.float32 for each in tensors)
        return is_single and not is_narrowed and _is_plain(tensors) and self.fits(x, steps, batch)

    def is_exportable(self, x: Tensor, steps: int, batch: int) -> bool:
        dtypes = {each.dtype for each in (x, *self.initial, *self.weights)}
        return dtypes in ({torch.float32}, {torch.float64}) and self.fits(x, steps, batch)

    def fits(self, x: Tensor, steps: int, batch: int) -> bool:
        """Whether the sizes are those of a sequence, for a layer with no projection."""
        tensors = [x, *self.initial, *self.weights]
        if len(self.initial) != 1 + (self.cell == "lstm") or self.initial[0].dim() != 3:
            return False
        width, directions = self.initial[0].shape[2], 1 + self.is_bidirectional
        total = _GATES[self.cell] * width
        shapes: list[tuple[int, ...]] = [(self.layers * directions, batch, width)] * len(
            self.initial
        )
        for layer in range(self.layers):
            inputs = width * directions if layer else x.shape[-1]
            shapes += [
                (total, inputs),
                (total, width),
                *[(total,)] * 2 * self.has_biases,
            ] * directions
        is_usual = [each.shape for each in tensors[1:]] == shapes and 0 <= self.dropout <= 1
        return is_usual and steps > 1 and all(each.numel() for each in tensors)

    def run(
        self,
        x: Tensor,
        mask: Tensor | None,
        pad: Callable[[Tensor], Tensor],
        pack: Callable[[Tensor], Tensor],
    ) -> tuple[Tensor, ...]:
        """`pad` gives a layer's rows the axes `[time, batch]`, and `pack` undoes that."""
        weights, initial = iter(self.weights), torch.stack(list(self.initial), 2)
        finals: list[Tensor] = []
        for layer in range(self.layers):
            x = torch.dropout(x, self.dropout, self.train) if layer and self.dropout else x
            outputs = []
            for reverse in (False, True)[: 1 + self.is_bidirectional]:
                first, second = next(weights), next(weights)
                biases = (
                    (next(weights), next(weights))
                    if self.has_biases
                    else (None, x.new_zeros(len(second)))
                )
                projected = pad(torch.nn.functional.linear(x, first, biases[0]).to(initial.dtype))
                output, final = _Layer.apply(  # type: ignore[no-untyped-call]
                    projected, initial[len(finals)], second, biases[1], mask, self.cell, reverse
                )
                outputs.append(output)
                finals.append(final)
            x = pack(torch.cat(outputs, 2) if self.is_bidirectional else outputs[0])
        return x, *(
            torch.stack([each[:, part] for each in finals]) for part in range(len(self.initial))
        )


def _stack(cell: str, initial: Any, *rest: Any) -> _Stack:
    return _Stack(cell, initial if cell == "lstm" else [initial], *rest)


def _padded(cell: str, op: Overload, x: Tensor, *rest: Any) -> Any:
    unroll = torch_internals.composite_kernel(op, "CompositeImplicitAutograd")
    return _padded_if(_Stack.is_supported, cell, unroll, x, *rest)


def _padded_if(
    serves: Callable[..., bool], cell: str, unroll: Callable[..., Any], x: Tensor, *rest: Any
) -> Any:
    *shared, batch_first = rest
    stack, turned = _stack(cell, *shared), x.transpose(0, 1) if batch_first and x.dim() == 3 else x
    if not (x.dim() == 3 and serves(stack, x, *turned.shape[:2])):
        return unroll(x, *rest)
    output, *finals = stack.run(turned, None, lambda x: x, lambda x: x)
    return output.transpose(0, 1) if batch_first else output, *finals


def _packed(cell: str, op: Overload, x: Tensor, counts: Tensor, *rest: Any) -> Any:
    stack = _stack(cell, *rest)
    is_packed = x.dim() == 2 and counts.is_cpu and counts.dim() == 1 and counts.dtype is torch.int64
    if not (
        is_packed
        and len(counts)
        and counts.sum() == len(x)
        and (counts[:-1] >= counts[1:]).all()
        and counts[-1] > 0
        and stack.is_supported(x, len(counts), int(counts[0]))
    ):
        return torch_internals.composite_kernel(op, "CompositeImplicitAutograd")(x, counts, *rest)
    # The lengths reach the program as data, so that new ones need no new program.
    mask = torch.arange(int(counts[0]), device="cpu") < counts[:, None]
    rows, places = (
        (mask.flatten().cumsum(0) - 1).to(x.device),
        mask.flatten().nonzero()[:, 0].to(x.device),
    )
    return stack.run(
        x,
        mask.to(x.device),
        lambda x: x.index_select(0, rows).unflatten(0, mask.shape),
        lambda x: x.flatten(0, 1).index_select(0, places),
    )


KERNELS = {
    op: functools.partial(kernel, cell, op)
    for cell in _GATES
    for op, kernel in ((getattr(aten, cell).input, _padded), (getattr(aten, cell).data, _packed))
}
# For an export. Each also takes PyTorch's decomposition, which unrolls and so fixes the length.
DECOMPOSITIONS = {
    getattr(aten, cell).input: functools.partial(_padded_if, _Stack.is_exportable, cell)
    for cell in _GATES
}
