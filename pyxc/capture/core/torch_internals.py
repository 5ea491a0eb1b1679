"""The private parts of PyTorch's dispatcher, tensors and autograd that pyxc uses."""

import contextlib
import datetime
import functools
import threading
import types
import warnings
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch
import torch._tensor_str
import torch.utils._device
import torch.utils._python_dispatch
import torch.utils.backend_registration
import wrapt
from torch._subclasses.fake_tensor import FakeTensor
from torch._subclasses.functional_tensor import FunctionalTensor
from torch.utils import _pytree as pytree

from pyxc.support import interrupts

_C: Any = torch._C

DispatchMode = torch.utils._python_dispatch.TorchDispatchMode
below_all_autocast: Callable[[], Any] = _C._DisableAutocast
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


def without_function_modes() -> Any:
    return interrupts.guarded(_C.DisableTorchFunction())


def without_subclass_functions() -> Any:
    return interrupts.guarded(_C.DisableTorchFunctionSubclass())


def register_backend(name: str, module: object, guard: object) -> None:
    setup: Any = torch.utils.backend_registration._setup_privateuseone_for_python_backend
    setup(name, backend_module=module, device_guard=guard)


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


def uses_flash_attention(*args: Any, **kwargs: Any) -> bool:
    """Whether `scaled_dot_product_attention` takes the fused path for these CPU tensors."""
    return bool(torch._fused_sdp_choice(*args, **kwargs) == int(_C._SDPBackend.FLASH_ATTENTION))


@interrupts.contextmanager
def plain_cpu() -> Iterator[None]:
    """Disables autocast, modes, functorch and the profiler, which have seen the recorded call."""
    with (
        _unprofiled() if is_profiling() else _NOTHING,
        _C._DisableAutocast(),
        without_function_modes(),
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


def enters_backward_engine(frame: types.FrameType) -> bool:
    return frame.f_code.co_name == "_engine_run_backward"


def is_called_by_backward_engine(caller: types.FrameType) -> bool:
    """Whether a C++ hook, such as DDP's, made the call in the middle of a backward pass."""
    return enters_backward_engine(caller) and running_autograd_node() is not None


def autograd_nodes_made() -> int:
    """The number that this thread's next autograd node will get."""
    return int(_C._autograd._get_sequence_nr())


def running_autograd_node() -> int | None:
    """The number of the node that the backward pass is at."""
    node = _C._current_autograd_node()
    return node._sequence_nr() if node else None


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


def before_defining_a_custom_op(callback: Callable[[str], None]) -> None:
    """It gets the op's name, while an older op of that name still exists."""

    def define(original: Callable[..., Any], _: object, args: Any, kwargs: Any) -> Any:
        callback("::".join(args))
        return original(*args, **kwargs)

    wrapt.wrap_function_wrapper(torch._library.custom_ops, "get_library_allowing_overwrite", define)


def meta_results(function: Callable[[Any], Any], values: Any) -> Any:
    """Calls it with meta tensors of the present sizes. `NotImplemented` if data decides a size."""

    def on_meta(value: Any) -> Any:
        if isinstance(value, torch.SymInt | torch.SymFloat | torch.SymBool):
            return value.node.hint
        if not isinstance(value, torch.Tensor):
            return value
        shape, strides, dtype = example_layout(value)
        with plain_cpu():
            return torch.empty_strided(shape, strides, dtype=dtype, device="meta")

    leaves = pytree.tree_leaves(values)
    leaves += [size for each in leaves if isinstance(each, torch.Tensor) for size in each.shape]
    if any(getattr(getattr(each, "node", 0), "hint", 0) is None for each in leaves):
        return NotImplemented
    stand_ins = pytree.tree_map(on_meta, values)
    try:
        with plain_cpu():
            return function(stand_ins)
    except RuntimeError as error:
        if "data-dependent" in str(error):
            return NotImplemented
        raise


def overload_of(named: Any) -> Any:
    """The overload that `torch.library` would take this for, if any."""
    if isinstance(named, str):
        with contextlib.suppress(AttributeError, ValueError):
            return torch._library.utils.lookup_op(named)
    if isinstance(named, torch._ops.OpOverloadPacket):
        return getattr(named, "default", None)
    op = getattr(named, "_opoverload", named)
    return op if isinstance(op, torch._ops.OpOverload) else None


def python_kernel(op: Any) -> Callable[..., Any] | None:
    """What a library's custom op runs on the CPU, if that is a Python function."""
    if not isinstance(op, torch._ops.OpOverload) or op.namespace in ("aten", "prims", "pyxc"):
        return None
    for key in ("CPU", "CompositeExplicitAutograd"):
        if has_kernel(op.name(), key):
            is_python = f"{op.name().replace('::', '/')}/{key}" in torch.library._impls
            return cpu_kernel(op) if is_python else None
    return None


def has_gradient_hooks(tensor: Any) -> bool:
    return bool(tensor._backward_hooks or tensor._post_accumulate_grad_hooks)
