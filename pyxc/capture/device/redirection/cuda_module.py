"""`torch.cuda`. Each of its functions is served, or raises an error that names an alternative."""

import inspect
from typing import Any, NoReturn

import torch

from pyxc.capture.device import device_module
from pyxc.capture.device.redirection.wrappers import Function, replace, replace_for_users
from pyxc.errors import Unsupported

# These answer truly without CUDA.
_LEFT_ALONE = {"get_arch_list", "get_gencode_flags", "device_of"}
_WITHOUT_EFFECT = ("init", "ipc_collect", "set_stream", "reset_accumulated_memory_stats")
_CLASSES = "CUDAGraph graph ExternalStream GreenContext MemPool CUDAPluggableAllocator".split()
# By a part of the name, in lower case. The first that matches counts.
_ALTERNATIVES = {
    ("graph",): "call the step directly, since pyxc compiles it, or wrap it in pyxc.jit",
    ("tensor",): 'use torch.tensor(data, dtype=dtype, device="cuda") or x.to("cuda", dtype)',
    ("capability", "tf32"): "ask torch.cuda.is_bf16_supported() or torch.cuda.get_device_name()",
    ("mem", "alloc"): "use torch.cuda.memory_stats(), mem_get_info() or empty_cache()",
    ("stream",): "use torch.cuda.Stream()",
    ("",): "use a name of torch.pyxc, or make the call only if a tensor's is_cuda is true",
}


def install() -> None:
    served = _served()
    for name in torch.cuda.__all__:
        original = getattr(torch.cuda, name, None)
        if name in _CLASSES or name.endswith("Tensor"):
            setattr(torch.cuda, name, _unavailable_class(name))
        elif isinstance(served.get(name), type):
            setattr(torch.cuda, name, served[name])
        elif inspect.isfunction(original) and name not in _LEFT_ALONE:
            for module in (torch.cuda, torch.cuda.memory, torch.cuda.random):
                if getattr(module, name, None) is original:
                    replace_for_users(module, name, served.get(name) or _refusal(name))
    for name in ("range_push", "range_pop", "range_start", "range_end", "mark"):
        replace(torch.cuda.nvtx, name, lambda _: lambda *args, **kwargs: 0)
    for name in ("start", "stop"):
        replace(torch.cuda.profiler, name, lambda _: lambda: None)
    device_module.DeviceProperties.__getattr__ = _no_property  # type: ignore[attr-defined]
    replace(torch.Tensor, "type", _refusing_tensor_types)
    replace(torch, "set_default_tensor_type", _refusing_tensor_types)
    replace(torch.cuda, "_lazy_init", _explaining)


def _served() -> dict[str, Any]:
    return {
        **vars(device_module),
        **dict.fromkeys(_WITHOUT_EFFECT, lambda *args, **kwargs: None),
        "is_current_stream_capturing": lambda: False,
        "max_memory_cached": device_module.max_memory_reserved,
        "memory_cached": device_module.memory_reserved,
        "memory_summary": _memory_summary,
        "reset_max_memory_allocated": device_module.reset_peak_memory_stats,
        "reset_max_memory_cached": device_module.reset_peak_memory_stats,
        "seed": _seed,
        "seed_all": _seed,
    }


def _memory_summary(device: object = None, abbreviated: bool = False) -> str:
    lines = [f"{name}: {amount:,}" for name, amount in device_module.memory_stats().items()]
    return "\n".join([f"Memory of the pyxc device ({device_module.get_device_name()})", *lines])


def _seed() -> None:
    device_module.manual_seed(torch.Generator().seed())


def _refuse(name: str) -> NoReturn:
    advice = next(x for parts, x in _ALTERNATIVES.items() if any(p in name.lower() for p in parts))
    raise Unsupported(f"torch.cuda.{name} is not available under `pyxc launch`; {advice}")


def _no_property(_: object, name: str) -> NoReturn:
    raise AttributeError(
        f"the device property {name} is not available under `pyxc launch`; "
        "use name, total_memory or torch.cuda.is_bf16_supported()"
    )


def _refusal(name: str) -> Function:
    return lambda *args, **kwargs: _refuse(name)


def _unavailable_class(name: str) -> type:
    """It still serves in annotations and in `isinstance`."""
    return type(name, (), {"__new__": _refusal(name), "__module__": "torch.cuda"})


def _refusing_tensor_types(original: Function) -> Function:
    def call(*args: Any, **kwargs: Any) -> Any:
        for each in (*args, *kwargs.values()):
            name = f"{each.__module__}.{each.__name__}" if isinstance(each, type) else each
            if isinstance(name, str) and name.startswith("torch.cuda."):
                _refuse(name.removeprefix("torch.cuda."))
        return original(*args, **kwargs)

    return call


def _explaining(start_cuda: Function) -> Function:
    """Every other way to CUDA passes here. PyTorch's modules catch the error by its type."""

    def call() -> None:
        try:
            start_cuda()
        except AssertionError as error:
            raise AssertionError(
                "this call needs CUDA itself, which is not available under `pyxc launch`; "
                'give it a tensor\'s .device in place of "cuda", or use a name of torch.pyxc'
            ) from error

    return call
