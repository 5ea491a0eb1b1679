"""The private parts of Dynamo, AOTAutograd and `torch.export` that pyxc uses."""

import contextlib
import copy
import dataclasses
import functools
import logging
import operator
import sys
import traceback
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import torch

from pyxc.capture.core.torch_internals import has_kernel
from pyxc.errors import Unsupported
from pyxc.support import interrupts

_C: Any = torch._C


def dense_flex_attention(*args: Any, **kwargs: Any) -> Any:
    """The formula that PyTorch runs for an uncompiled `flex_attention`."""
    from torch._higher_order_ops.flex_attention import math_attention

    return math_attention(*args, **kwargs)


def is_held_by_module(tensor: torch.Tensor) -> bool:
    """Whether Dynamo found it as a module's parameter or buffer."""
    return getattr(tensor, "_dynamo_static_input_type", None) is not None


def core_decompositions() -> dict[Any, Callable[..., Any]]:
    from torch._decomp import _core_aten_decompositions_post_autograd
    from torch._inductor.inductor_prims import fma

    # Dynamo writes some of an optimizer's updates with this op of Inductor's.
    return {**_core_aten_decompositions_post_autograd(), fma: lambda x, y, z: x * y + z}


def out_dtype_decomposition() -> dict[Any, Callable[..., Any]]:
    """`out_dtype` asks for an op with a wider result, such as int32 for a matmul of int8."""
    from torch._higher_order_ops.out_dtype import out_dtype, out_dtype_fallback

    return {out_dtype: out_dtype_fallback}


def aot_backend(training: Any, inference: Any, decompositions: dict[Any, Any]) -> Any:
    """An AOTAutograd backend. Its graphs are functionalized, except for writes to inputs."""
    from torch._dynamo.backends.common import aot_autograd

    return aot_autograd(
        fw_compiler=training,
        inference_compiler=inference,
        decompositions=decompositions,
        partition_fn=_keeping_random_numbers,
        keep_inference_input_mutations=True,
    )


def _keeping_random_numbers(joint: torch.fx.GraphModule, *args: Any, **kwargs: Any) -> Any:
    """A checkpoint saves what was drawn. To draw again, PyTorch would need to know the device."""
    from torch._functorch.partitioners import default_partition
    from torch.utils.checkpoint import CheckpointPolicy

    for node in joint.graph.nodes:
        source = node.args[0] if node.target is operator.getitem else node
        is_random = torch.Tag.nondeterministic_seeded in getattr(source.target, "tags", ())
        if is_random and "recompute" in node.meta:
            node.meta["recompute"] = CheckpointPolicy.MUST_SAVE
    return default_partition(joint, *args, **kwargs)


def traced_for_any_batch(
    function: Callable[..., Any], x: torch.Tensor, others: Iterable[torch.Tensor], table: Any
) -> tuple[torch.fx.GraphModule, Callable[[torch.Size], bool]]:
    """A functionalized graph of `function(x, *others)`, and a test of the shapes that it serves.

    `x` is taken to be contiguous, and all its sizes but the last are symbols.
    """
    from torch._subclasses.fake_tensor import FakeTensorMode
    from torch.fx.experimental import symbolic_shapes as shapes
    from torch.fx.experimental.proxy_tensor import make_fx

    facts = shapes.ShapeEnv(duck_shape=False)
    sizes = [shapes.DimDynamic.DYNAMIC] * (x.dim() - 1) + [shapes.DimDynamic.STATIC]
    mode, blank = FakeTensorMode(shape_env=facts), x.new_empty(x.shape)
    fakes: Any = [mode.from_tensor(blank, symbolic_context=shapes.StatelessSymbolicContext(sizes))]
    with mode:
        fakes += [
            torch.empty_strided(each.shape, each.stride(), dtype=each.dtype, device=each.device)
            for each in others
        ]
    # Functionalization cannot see into a subclass, so a first trace removes those.
    plain = make_fx(function, tracing_mode="symbolic")(*fakes)
    pure = make_fx(torch.func.functionalize(plain), table, tracing_mode="symbolic")(*fakes)
    guards = facts.produce_guards_expression(fakes[:1], ignore_static=False) or "True"
    return pure, lambda shape: facts.evaluate_guards_expression(
        guards, [torch.empty(shape, device="meta")]
    )


@contextlib.contextmanager
def tracing_frames(keep: Callable[[Any], Any]) -> Iterator[None]:
    """Has a traced call remember the frames that `keep` picks, and not only `forward`s."""
    tracer: Any = torch.fx.proxy.TracerBase
    original = tracer._filter_traceback_frames
    tracer._filter_traceback_frames = lambda _, frames: traceback.StackSummary.from_list(
        keep(frames)
    )
    try:
        yield
    finally:
        tracer._filter_traceback_frames = original


_STRIDE_QUESTIONS = {
    "check_contiguous_sizes_strides",
    "is_contiguous",
    "is_channels_last_contiguous_2d",
    "is_channels_last_contiguous_3d",
    "are_strides_like_channels_last_or_false",
    "_is_non_overlapping_and_dense_or_false",
    "compute_elementwise_output_logical_to_physical_perm",
}
# These ask whether a size is 1. If it is not, they go on to guard that two sizes are equal.
_BROADCASTS = {"infer_size", "_broadcast_shapes", "_maybe_broadcast", "_broadcast_in_dim_meta"}


@interrupts.contextmanager
def strides_unguarded() -> Iterator[None]:
    """Has the example decide how each traced result lies in memory, and adds no guard for that.

    Otherwise a trace would refuse each feature map of one pixel, and each crop that cuts nothing.
    Whether a `reshape` is a view is asked elsewhere, and stays guarded.
    """
    from torch.fx.experimental import symbolic_shapes

    original = symbolic_shapes._guard_or

    def answer(question: Any, default: bool) -> bool:
        frame = sys._getframe(2)
        asker = frame.f_code.co_qualname.partition(".")[0]
        hint = question.node.hint if isinstance(question, torch.SymBool) else None
        is_torchs = frame.f_globals.get("__name__", "").startswith("torch._")
        is_harmless = asker in _STRIDE_QUESTIONS or (asker in _BROADCASTS and bool(hint) == default)
        if hint is not None and is_torchs and is_harmless:
            return bool(hint)
        return original(question, default)

    with _replacing(symbolic_shapes, "_guard_or", answer):
        yield


@interrupts.contextmanager
def size_arithmetic_cached() -> Iterator[None]:
    """Computes each sum or product of symbolic sizes once for a trace, and not for each tensor."""
    from torch.fx.experimental.proxy_tensor import get_proxy_mode
    from torch.fx.experimental.sym_node import SymNode

    def cached(compute: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
        results: dict[Any, Any] = {}

        def method(x: Any, y: Any) -> Any:
            # A size with no hint comes from data, and may be known in only a part of the graph.
            if not all(type(each) is SymNode and type(each._hint) is int for each in (x, y)):
                return compute(x, y)
            key = get_proxy_mode(), x.shape_env, x._expr, y._expr
            if key not in results:
                results[key] = compute(x, y)
            return results[key]

        return method

    with contextlib.ExitStack() as stack:
        for name in ("_add", "_sub", "_mul", "_eq", "_ne", "_lt", "_le", "_gt", "_ge"):
            stack.enter_context(_replacing(SymNode, name, cached(getattr(SymNode, name))))
        yield


def without_tracing_frames() -> Any:
    """Torch 2.11 has no such switch."""
    if not hasattr(torch.fx.config, name := "do_not_emit_stack_traces"):
        return contextlib.nullcontext()
    return _replacing(torch.fx.config, name, True)


def pooled_sizes_from(formula: Callable[..., Any]) -> Any:
    """`formula` takes a size, a window, both paddings, a stride, a dilation and `ceil_mode`."""
    from torch import _meta_registrations

    return _replacing(_meta_registrations, "pooling_output_shape_pad_lr", formula)


@interrupts.contextmanager
def _replacing(owner: Any, name: str, new: Any) -> Iterator[None]:
    original = getattr(owner, name)
    try:
        setattr(owner, name, new)
        yield
    finally:
        setattr(owner, name, original)


def size_facts(program: Any, inputs: list[Any]) -> tuple[dict[str, str], list[Any]]:
    """What the user called an exported program's symbols, and what its trace assumed of them."""
    sizes = [n for each in inputs for n in getattr(each, "shape", ()) if not isinstance(n, int)]
    if not sizes:
        return {}, []
    facts = sizes[0].node.shape_env
    if program._guards_code and not facts.guards:
        # A program that was loaded from a file has its guards only as code, so run that.
        program.module()._guards_fn(*inputs)
    names = {
        symbol.name: name
        for symbol, sources in facts.var_to_sources.items()
        for source in sources
        if (name := facts.source_name_to_debug_name.get(source.name, source.name)).isidentifier()
    }
    return names, [facts.replace(guard.expr) for guard in facts.guards]


def children_of(container: Any) -> list[tuple[Any, Any]] | None:
    """Each part of a container that `torch.export` takes apart, with its index, key or name."""
    trees: Any = torch.utils._pytree
    kind = trees.SUPPORTED_NODES.get(trees._get_node_type(container))
    if kind is None:
        return None
    if kind.flatten_with_keys_fn is None:
        return list(enumerate(kind.flatten_fn(container)[0]))
    parts, _ = kind.flatten_with_keys_fn(container)
    return [(dataclasses.astuple(key)[0], part) for key, part in parts]


def editable_copy(program: Any) -> Any:
    """An exported program with a graph and tables of its own, over the same tensors."""
    clone = copy.copy(program)
    clone._graph_module = copy.deepcopy(program.graph_module)
    # A copy renames a node such as `input`, which the signature knows by name.
    for ours, theirs in zip(clone.graph.nodes, program.graph.nodes, strict=True):
        ours.name = theirs.name
    clone._graph_signature = copy.deepcopy(program.graph_signature)
    clone._state_dict, clone._constants = dict(program.state_dict), dict(program.constants)
    return clone


def without_effect_tokens(program: Any) -> Any:
    """Removes effect tokens. They only order calls such as checks, which the IR does itself."""
    from torch.export._remove_effect_tokens_pass import _remove_effect_tokens

    return _remove_effect_tokens(program)


def any_decomposition(op: Any) -> Callable[..., Any] | None:
    """PyTorch's decomposition of the op, even if `torch.export` would keep the op whole."""
    from torch._decomp import decomposition_table

    return decomposition_table.get(op)


@interrupts.contextmanager
def keeping_linear_algebra_checks() -> Iterator[None]:
    """Torch 2.11 takes them for dead code, so a singular matrix would give numbers."""
    from torch._higher_order_ops import effects

    name = "aten::_linalg_check_errors"
    with contextlib.ExitStack() as stack:
        if effects._get_effect(name) is None:
            handle = effects._register_effectful_op(name, effects._EffectType.ORDERED)
            stack.callback(handle.destroy)
        yield


@interrupts.contextmanager
def decomposing(table: Mapping[Any, Callable[..., Any]]) -> Iterator[None]:
    """Has every tracer use these for composite ops. Each gets PyTorch's own as a first argument."""
    from torch._decomp import decomposition_table

    before = {op: (decomposition_table[op], dict(op.py_kernels)) for op in table}
    try:
        for op, (own, kernels) in before.items():
            decomposition_table[op] = new = functools.partial(table[op], own)
            op.py_kernels.update(dict.fromkeys(kernels, new))
            op._dispatch_cache.clear()
        yield
    finally:
        for op, (own, kernels) in before.items():
            decomposition_table[op] = own
            op.py_kernels.update(kernels)
            op._dispatch_cache.clear()


def inlining(functions: Mapping[Any, Callable[..., Any]]) -> Any:
    """Has AOTAutograd trace these functions in place of their ops.

    Its own table applies only after functionalization, when nothing may write to a tensor.
    """
    from torch._subclasses.functional_tensor import FunctionalTensorMode

    original = FunctionalTensorMode.__torch_dispatch__

    def dispatch(mode: Any, op: Any, kinds: Any, args: Any = (), kwargs: Any = None) -> Any:
        if op in functions:
            with mode, contextlib.suppress(Unsupported):
                return functions[op](*args, **(kwargs or {}))
        return original(mode, op, kinds, args, kwargs)

    replaced = _replacing(FunctionalTensorMode, "__torch_dispatch__", dispatch)
    return replaced if functions else contextlib.nullcontext()


def keeping_new_constants(program: Any) -> Any:
    """`run_decompositions` would lose the constants that it is the first to meet."""
    from torch._export.passes import lift_constants_pass

    original = lift_constants_pass.lift_constants_pass

    def lift(*args: Any) -> Any:
        program.constants.update(constants := original(*args))
        return constants

    return _replacing(lift_constants_pass, "lift_constants_pass", lift)


def exporting_below_autograd() -> Any:
    """Has `torch.export` trace the ops that autograd calls, and so those of a backward pass."""
    from torch.export import _trace

    original = vars(_trace)["make_fx"]

    def make_fx(*args: Any, **kwargs: Any) -> Any:
        return original(*args, **kwargs | {"pre_dispatch": False})

    return _replacing(_trace, "make_fx", make_fx)


def around_backward(context: Callable[[], Any]) -> Any:
    """Has each `backward` and `autograd.grad` run inside a `context()`."""
    original = vars(torch.autograd)["_engine_run_backward"]

    def run(*args: Any, **kwargs: Any) -> Any:
        with context():
            return original(*args, **kwargs)

    return _replacing(torch.autograd, "_engine_run_backward", run)


@interrupts.contextmanager
def failing_quietly() -> Iterator[None]:
    """A failed trace only raises.

    PyTorch would also log a traceback and print a graph, and 2.11 would leave a hook on buffers.
    """
    from torch.export import _trace

    def is_kept(record: logging.LogRecord) -> bool:
        return record.levelno < logging.ERROR and "Unable to find user code" not in str(record.msg)

    names = "_subclasses.fake_tensor fx.experimental.recording fx.experimental.symbolic_shapes"
    loggers = [logging.getLogger(f"torch.{name}") for name in names.split()]
    hooks = torch.nn.modules.module._global_buffer_registration_hooks
    earlier = set(hooks)
    try:
        vars(_trace)["print"] = lambda *_, **__: None
        for logger in loggers:
            logger.addFilter(is_kept)
        yield
    finally:
        vars(_trace).pop("print", None)
        for key in hooks.keys() - earlier:
            del hooks[key]
        for logger in loggers:
            logger.removeFilter(is_kept)


def is_pure_composite_of_a_library(op: Any) -> bool:
    """Whether it is defined in other ops, and takes and gives tensors without changing any."""
    if not isinstance(op, torch._ops.OpOverload) or op.namespace in ("aten", "prims", "export"):
        return False
    gives_tensors = all(each.type == _C.TensorType.get() for each in op._schema.returns)
    is_pure = gives_tensors and bool(op._schema.returns) and not op._schema.is_mutable
    return is_pure and has_kernel(op.name(), "CompositeImplicitAutograd")


def is_fake_with_known_sizes(value: Any) -> bool:
    """Whether it is a trace's example of a plain tensor, whose sizes do not depend on data."""
    from torch._subclasses.fake_tensor import FakeTensor
    from torch.fx.experimental.symbolic_shapes import has_free_unbacked_symbols

    is_plain = type(value) is FakeTensor and value.layout is torch.strided and value.is_cpu
    return is_plain and not has_free_unbacked_symbols(value)


def traced_on_fakes(function: Callable[..., Any], fakes: list[Any]) -> torch.fx.Graph:
    """A functionalized graph, whose sizes and guards are those of the trace that made `fakes`."""
    from torch._dispatch.python import enable_python_dispatcher
    from torch.fx.experimental.proxy_tensor import make_fx

    with fakes[0].fake_mode, enable_python_dispatcher(), torch.no_grad(), failing_quietly():
        return make_fx(torch.func.functionalize(function))(*fakes).graph


def compiling_forwards_lazily() -> Any:
    """An export generates Python for its graph a dozen times, and runs none of that."""
    # Dynamo keeps whichever function it finds when it is imported.
    from torch._dynamo import convert_frame  # noqa: F401
    from torch.fx import graph_module

    original = graph_module._forward_from_src

    class LazyForward:
        def __init__(self, *args: Any, **kwargs: Any) -> None:
            self._function = functools.cache(lambda: original(*args, **kwargs))

        def __get__(self, instance: Any, owner: Any = None) -> Any:
            return self._function().__get__(instance, owner)

        def __getattr__(self, name: str) -> Any:
            return getattr(self._function(), name)

    return _replacing(graph_module, "_forward_from_src", LazyForward)
