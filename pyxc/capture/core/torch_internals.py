"""Every private PyTorch name that pyxc uses, so that a new release breaks in one place."""

import contextlib
import copy
import ctypes
import dataclasses
import datetime
import functools
import inspect
import logging
import operator
import sys
import threading
import traceback
import types
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import torch
import torch._tensor_str
import torch.utils._device
import torch.utils._python_dispatch
import torch.utils.backend_registration
from torch._subclasses.fake_tensor import FakeTensor
from torch._subclasses.functional_tensor import FunctionalTensor

from pyxc.support import interrupts

_C: Any = torch._C

DispatchMode = torch.utils._python_dispatch.TorchDispatchMode
without_function_modes: Callable[[], Any] = _C.DisableTorchFunction
without_subclass_functions: Callable[[], Any] = _C.DisableTorchFunctionSubclass
with_subclass_functions: Callable[[], Any] = _C._EnableTorchFunction
DeviceContext = torch.utils._device.DeviceContext
factories_of_the_default_device: Callable[[], Any] = torch.utils._device._device_constructors
DeviceGuard: Any = _C._acc.DeviceGuard
is_multithreaded: Callable[[], bool] = _C._is_multithreading_enabled
set_multithreaded: Callable[[bool], None] = _C._set_multithreading_enabled
PRIVATE_DEVICE_TYPE = _C._autograd.DeviceType.PrivateUse1

create_empty_tensor: Callable[[Any, torch.dtype], torch.Tensor] = _C._acc.create_empty_tensor
has_kernel: Callable[[str, str], bool] = _C._dispatch_has_kernel_for_dispatch_key
is_view: Callable[[torch.Tensor], bool] = torch.Tensor._is_view
all_op_names: Callable[[], list[str]] = _C._dispatch_get_all_op_names

_AUTOCAST_KEYS = _C.DispatchKeySet(_C.DispatchKey.AutocastPrivateUse1)
_PLAIN_TYPES = (torch.Tensor, torch.nn.Parameter)
_TRACED_TYPES = (FakeTensor, FunctionalTensor)
_NOTHING = contextlib.nullcontext()
# PyTorch does not tell whether a thread records its calls.
_profiling = threading.local()

# The virtual functions of `DeviceGuardImplInterface` that would call the guard's `type_`.
GUARD_SLOTS = {
    "type": 0,
    "exchangeDevice": 1,
    "getDevice": 2,
    "getStream": 5,
    "getNewStream": 8,
    "exchangeStream": 9,
}
# `getPinnedMemoryAllocator` among those of `AcceleratorHooksInterface`.
PINNED_ALLOCATOR_SLOT = 12


def memory_writer() -> Callable[[Any, tuple[int, int]], None]:
    """A function that writes an address and a size into a storage's `StorageImpl`."""
    words, marks = ctypes.c_uint64 * 8, (0x5EED << 40, 0xC0FFEE)
    sample = _C._construct_storage_from_data_pointer(marks[0], torch.device("cpu"), marks[1])
    address_at, size_at = map(list(words.from_address(sample._cdata)).index, marks)

    def write(memory: Any, place: tuple[int, int]) -> None:
        fields = words.from_address(memory._cdata)
        fields[address_at], fields[size_at] = place

    return write


# Together these give a storage an address, which is never read, and a size in bytes.
memory_at: Callable[[int, torch.device | None, int], Any]
swap_memory: Callable[[Any, Any], None]
if hasattr(_C.StorageBase, "_swap_data_ptr_"):
    memory_at, swap_memory = _C._construct_storage_from_data_pointer, _C.StorageBase._swap_data_ptr_
else:
    # Before torch 2.12, no call gives a storage another address, or resizes one on this device.
    memory_at, swap_memory = lambda address, _, size: (address, size), memory_writer()


def register_backend(name: str, module: object, guard: object) -> None:
    setup: Any = torch.utils.backend_registration._setup_privateuseone_for_python_backend
    setup(name, backend_module=module, device_guard=guard)


def address_of_device_guard() -> int:
    registry = (ctypes.c_size_t * (int(PRIVATE_DEVICE_TYPE) + 1)).in_dll(
        ctypes.CDLL(_C.__file__), "_ZN3c104impl26device_guard_impl_registryE"
    )
    return int(registry[-1])


def addresses_for_pinning() -> tuple[int, int, int]:
    """Of the device's hooks, of a function that gives a spare CPU allocator, and of that."""
    library = ctypes.CDLL(_C.__file__)
    hooks = library["_ZN2at6detail19getPrivateUse1HooksEv"]
    allocator = library["_ZN3c1028GetDefaultMobileCPUAllocatorEv"]
    hooks.restype = allocator.restype = ctypes.c_size_t
    return hooks(), ctypes.c_size_t.from_buffer(allocator).value, allocator()


def allocator_test(sample: Any, allocator: int) -> Callable[[Any], bool]:
    """A test of whether a storage has that allocator, as the sample does."""
    words = ctypes.c_size_t * 16
    at = next(i for i, x in enumerate(words.from_address(sample._cdata)) if x == allocator)
    return lambda memory: bool(words.from_address(memory._cdata)[at] == allocator)


def backend_name() -> str:
    return str(_C._get_privateuse1_backend_name())


def cpu_kernel(op: Any, key: str = "CPU") -> Callable[..., Any]:
    """The CPU's kernel, callable on device tensors. Only for ops that touch no data."""
    kernel: Any = torch.library.get_kernel(op, key)
    return functools.partial(kernel.call_boxed, _C.DispatchKeySet(getattr(_C.DispatchKey, key)))


def composite_kernel(op: Any, key: str = "CompositeExplicitAutograd") -> Callable[..., Any]:
    """PyTorch's own implementation of `op` in terms of other ops."""
    return functools.partial(op._op_dk, getattr(_C.DispatchKey, key))


def copy_lazy_bits(source: torch.Tensor, target: torch.Tensor) -> None:
    """Makes `target` a conjugated or negated view exactly if `source` is one."""
    set_lazy_bits(target, source.is_conj(), source.is_neg())


def set_lazy_bits(tensor: torch.Tensor, is_conj: bool, is_neg: bool) -> None:
    _C._set_conj(tensor, is_conj)
    _C._set_neg(tensor, is_neg)


def is_weight(tensor: torch.Tensor) -> bool:
    """Whether it is an `nn.Parameter`, or a view of one."""
    base = tensor._base
    kind = type(tensor if base is None else base)
    return kind is not torch.Tensor and issubclass(kind, torch.nn.Parameter)


def goes_straight_to_device(tensors: Iterable[torch.Tensor]) -> bool:
    """Whether no autograd, transform, mode or subclass has a part in a call on these tensors."""
    if _C._len_torch_dispatch_stack() or _C._are_functorch_transforms_active():
        return False
    wants_grad = torch.is_grad_enabled()
    for each in tensors:
        if type(each) not in _PLAIN_TYPES or (wants_grad and each.requires_grad):
            return False
    return torch.autograd.forward_ad._current_level < 0


def allows_own_ops(tensors: Iterable[torch.Tensor]) -> bool:
    """Whether no transform or subclass would need a rule for an op of pyxc's own.

    The tensors that stand for plain ones while `torch.compile` traces need none.
    """
    if _C._are_functorch_transforms_active() or torch.autograd.forward_ad._current_level >= 0:
        return False
    return all(type(each) in _PLAIN_TYPES or type(each) in _TRACED_TYPES for each in tensors)


def dense_flex_attention(*args: Any, **kwargs: Any) -> Any:
    """The formula that PyTorch runs for an uncompiled `flex_attention`."""
    from torch._higher_order_ops.flex_attention import math_attention

    return math_attention(*args, **kwargs)


def uses_flash_attention(*args: Any, **kwargs: Any) -> bool:
    """Whether `scaled_dot_product_attention` takes the fused path for these CPU tensors."""
    return bool(torch._fused_sdp_choice(*args, **kwargs) == int(_C._SDPBackend.FLASH_ATTENTION))


@interrupts.contextmanager
def plain_cpu() -> Iterator[None]:
    """Disables autocast, modes, functorch and the profiler, which have seen the recorded call."""
    with (
        _unprofiled() if is_profiling() else _NOTHING,
        _C._DisableAutocast(),
        _C.DisableTorchFunction(),
        _C._DisableTorchDispatch(),
        _C._DisableFuncTorch(),
    ):
        yield


@interrupts.contextmanager
def _unprofiled() -> Iterator[None]:
    was_on, _profiling.is_on = getattr(_profiling, "is_on", True), False
    try:
        _C._autograd._enable_record_function(False)
        yield
    finally:
        _profiling.is_on = was_on
        _C._autograd._enable_record_function(was_on)


def below_autocast() -> contextlib.AbstractContextManager[None]:
    guard: contextlib.AbstractContextManager[None] = _C._ExcludeDispatchKeyGuard(_AUTOCAST_KEYS)
    return guard


def serve_accelerator_calls(device_module: Any) -> None:
    """`torch.accelerator` asks for a stream and an allocator that a Python device cannot have."""
    _C._accelerator_synchronizeDevice = device_module.synchronize
    _C._accelerator_getStream = device_module.current_stream
    _C._accelerator_isAllocatorInitialized = lambda: True
    _C._accelerator_emptyCache = device_module.empty_cache
    _C._accelerator_emptyHostCache = lambda: None
    _C._accelerator_getDeviceStats = device_module.memory_stats
    _C._accelerator_getMemoryInfo = device_module.mem_get_info
    _C._accelerator_resetPeakStats = device_module.reset_peak_memory_stats
    _C._accelerator_resetAccumulatedStats = lambda _: None


def wrap_backward_engine(wrap: Callable[[Callable[..., Any]], Callable[..., Any]]) -> None:
    autograd: Any = torch.autograd
    wrapped = wrap(autograd.graph._engine_run_backward)
    autograd._engine_run_backward = autograd.graph._engine_run_backward = wrapped


def wrap_tensor_formatter(wrap: Callable[[Callable[..., str]], Callable[..., str]]) -> None:
    module: Any = torch._tensor_str
    module._tensor_str = wrap(module._tensor_str)


def wrap_module_moves(wrap: Callable[[Callable[..., Any]], Callable[..., Any]]) -> None:
    """Wraps what gives a module its tensors in `to`, and in a copy or a pickle."""
    for name in ("_apply", "__setstate__"):
        setattr(torch.nn.Module, name, wrap(getattr(torch.nn.Module, name)))


def is_held_by_module(tensor: torch.Tensor) -> bool:
    """Whether Dynamo found it as a module's parameter or buffer."""
    return getattr(tensor, "_dynamo_static_input_type", None) is not None


def is_profiling() -> bool:
    return bool(torch.autograd.profiler._is_profiler_enabled)


def is_only_view(tensor: torch.Tensor) -> bool:
    """Whether no other tensor lies in its memory. The storage's Python object counts as a user."""
    return bool(_C._storage_Use_Count(tensor.untyped_storage()._cdata) == 2)


def unwrapped(op: Any) -> Callable[..., Any]:
    """The function that calling an overload calls."""
    return op._op  # type: ignore[no-any-return]


def version_of(tensor: torch.Tensor) -> object:
    """Changes at each write that autograd sees. It sees none to an inference tensor."""
    return object() if tensor.is_inference() else tensor._version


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


def hide_from_dynamo(function: Any) -> None:
    """Between its graphs, `torch.compile` would try to compile whatever Python code runs."""
    frames = _C._dynamo.eval_frame
    while isinstance(function, functools.partial):
        function = function.func
    if not isinstance(function, types.FunctionType):
        function = type(function).__call__
    if getattr(function, "__module__", "").startswith("pyxc"):
        function._torchdynamo_disable = True
        skip = frames._FrameAction.SKIP
        frames.set_code_exec_strategy(function.__code__, frames._FrameExecStrategy(skip, skip))


def example_layout(tensor: torch.Tensor) -> Any:
    """Sizes, strides and dtype. While `torch.compile` traces, a symbol gives its present value."""
    if type(tensor) in _PLAIN_TYPES:
        return tensor.shape, tensor.stride(), tensor.dtype
    parts = (
        (n if isinstance(n, int) else n.node.hint or 2 for n in each)
        for each in (tensor.shape, tensor.stride())
    )
    return *map(tuple, parts), tensor.dtype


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
    return _replacing(torch.fx.config, "do_not_emit_stack_traces", True)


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


def own_tensors(module: torch.nn.Module) -> dict[str, Any]:
    """Its buffers and parameters, those that are None or tied included."""
    return {**vars(module).get("_buffers", {}), **vars(module).get("_parameters", {})}


def module_tables(module: torch.nn.Module) -> list[dict[Any, Any]]:
    """The dicts whose contents decide what calling it does."""
    names = ("_parameters", "_buffers", "_modules", "_forward_hooks", "_forward_pre_hooks")
    return [vars(module)[name] for name in names if name in vars(module)]


def recomputed_tensors(module: torch.nn.Module) -> list[Any]:
    """What `weight_norm`, `spectral_norm` and pruning compute afresh before each call."""
    table = vars(module)
    hooks = table.get("_forward_pre_hooks", {}).values()
    ours = [each for each in hooks if type(each).__module__.startswith("torch.nn.utils.")]
    names = [getattr(each, "name", None) or getattr(each, "_tensor_name", None) for each in ours]
    return [table[name] for name in names if name in table]


def member_tables(module: torch.nn.Module) -> list[dict[str, Any]]:
    """The dicts of its parameters, buffers and children, which read as its attributes."""
    tables = (vars(module).get(name) for name in ("_parameters", "_buffers", "_modules"))
    return [table for table in tables if isinstance(table, dict)]


@interrupts.contextmanager
def watching_modules(note: Callable[[Any], None]) -> Iterator[None]:
    """Calls `note` on a module before any of its tensors or children is read or assigned."""
    kind: Any = torch.nn.Module
    read, assign = kind.__getattr__, kind.__setattr__

    def watched(method: Callable[..., Any]) -> Callable[..., Any]:
        def call(module: Any, *rest: Any) -> Any:
            note(module)
            return method(module, *rest)

        return call

    kind.__getattr__, kind.__setattr__ = watched(read), watched(assign)
    try:
        yield
    finally:
        kind.__getattr__, kind.__setattr__ = read, assign


def any_decomposition(op: Any) -> Callable[..., Any] | None:
    """PyTorch's decomposition of the op, even if `torch.export` would keep the op whole."""
    from torch._decomp import decomposition_table

    return decomposition_table.get(op)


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


def is_called_by_backward_engine(caller: types.FrameType) -> bool:
    """Whether a C++ hook, such as DDP's, made the call in the middle of a backward pass."""
    return caller.f_code.co_name == "_engine_run_backward" and bool(_C._current_autograd_node())


def after_backward(callback: Callable[[], None]) -> None:
    engine: Any = torch.autograd.Variable._execution_engine
    engine.queue_callback(callback)


def serve_cpu_tensors(group: Any) -> None:
    """A group that was made with no backend named serves only the accelerator."""
    cpu = torch.device("cpu")
    if cpu not in (devices := group._device_types):
        group._register_backend(cpu, group.BackendType.GLOO, group._get_backend(devices[0]))


def cpu_barrier(
    tensor: torch.Tensor, group: Any, device_ids: list[int], async_op: bool, milliseconds: int
) -> Any:
    """`c10d::barrier`. Its `cpu_kernel` would hold the GIL, and so deadlock with Gloo's threads."""
    c10d = _C._distributed_c10d
    options = c10d.BarrierOptions()
    options.device_ids, options.asyncOp = device_ids, async_op
    options.timeout = datetime.timedelta(milliseconds=milliseconds)
    return c10d.ProcessGroup.unbox(group)._get_backend(tensor.device).barrier(options).boxed()


def override(library: torch.library.Library, op: Any, kernel: Any, key: str) -> None:
    """Replaces a kernel of PyTorch's own."""
    hide_from_dynamo(kernel)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "(?s).*Overriding a previously registered kernel")
        library.impl(op, kernel, key)


def overload(function: Any, args: Any, kwargs: Any) -> Any:
    """The overload that a call of `torch.ops.namespace.name` chooses. Other functions stay."""
    if not isinstance(function, torch._ops.OpOverloadPacket):
        return function
    return getattr(function, _C._jit_resolve_packet(function._qualified_op_name, *args, **kwargs))


def overload_of(named: Any) -> Any:
    """The overload that `torch.library` would take this for, if any."""
    if isinstance(named, str):
        with contextlib.suppress(AttributeError, ValueError):
            return torch._library.utils.lookup_op(named)
    if isinstance(named, torch._ops.OpOverloadPacket):
        return getattr(named, "default", None)
    op = getattr(named, "_opoverload", named)
    return op if isinstance(op, torch._ops.OpOverload) else None


def inlining(functions: Mapping[Any, Callable[..., Any]]) -> Any:
    """Has AOTAutograd trace these functions in place of their ops.

    Its own table applies only after functionalization, when nothing may write to a tensor.
    """
    from torch._subclasses.functional_tensor import FunctionalTensorMode

    original = FunctionalTensorMode.__torch_dispatch__

    def dispatch(mode: Any, op: Any, kinds: Any, args: Any = (), kwargs: Any = None) -> Any:
        if op not in functions:
            return original(mode, op, kinds, args, kwargs)
        with mode:
            return functions[op](*args, **(kwargs or {}))

    replaced = _replacing(FunctionalTensorMode, "__torch_dispatch__", dispatch)
    return replaced if functions else contextlib.nullcontext()


def python_kernel(op: Any) -> Callable[..., Any] | None:
    """What a library's custom op runs on the CPU, if that is a Python function."""
    if not isinstance(op, torch._ops.OpOverload) or op.namespace in ("aten", "prims", "pyxc"):
        return None
    for key in ("CPU", "CompositeExplicitAutograd"):
        if has_kernel(op.name(), key):
            is_python = f"{op.name().replace('::', '/')}/{key}" in torch.library._impls
            return cpu_kernel(op) if is_python else None
    return None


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
    """A failed trace only raises. PyTorch would also log a traceback, and print a graph."""
    from torch.export import _trace

    def is_kept(record: logging.LogRecord) -> bool:
        return record.levelno < logging.ERROR and "Unable to find user code" not in str(record.msg)

    names = "_subclasses.fake_tensor fx.experimental.recording fx.experimental.symbolic_shapes"
    loggers = [logging.getLogger(f"torch.{name}") for name in names.split()]
    try:
        vars(_trace)["print"] = lambda *_, **__: None
        for logger in loggers:
            logger.addFilter(is_kept)
        yield
    finally:
        vars(_trace).pop("print", None)
        for logger in loggers:
            logger.removeFilter(is_kept)


def has_gradient_hooks(tensor: Any) -> bool:
    return bool(tensor._backward_hooks or tensor._post_accumulate_grad_hooks)


def start_state(optimizer: Any, group: dict[str, Any]) -> None:
    """Has one of PyTorch's optimizers make the state for a group, as its first step would."""
    if start := getattr(optimizer, "_init_group", None):
        start(group, *([] for _ in range(len(inspect.signature(start).parameters) - 1)))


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
