"""One description of each kind of hardware. Its rewrites are in `pyxc.lower.targets`."""

from collections.abc import Callable, Container, Iterable, Mapping
from typing import NamedTuple

from pyxc.errors import DeviceError, SettingError
from pyxc.runtime import cache, processors, toolchains
from pyxc.runtime.device import Device, host
from pyxc.runtime.gpus import cards, cuda, memory, vulkan


class Variant(NamedTuple):
    """One way to compile for a target. Its programs need a device with all of its `features`."""

    name: str
    flags: tuple[str, ...]
    features: tuple[str, ...] = ()
    # The name of its machine description. Without one, a CPU gets plain StableHLO.
    machine: str | None = None
    # It is of use only to a program that computes in this dtype.
    dtype: str | None = None


def variants_for(variants: Iterable[Variant], dtypes: Container[str]) -> list[Variant]:
    return [each for each in variants if each.dtype is None or each.dtype in dtypes]


class Target(NamedTuple):
    name: str
    # How its devices are found. The CPU needs none.
    api: cards.Api | None
    # The variant for a device with these features.
    variant_for: Callable[[frozenset[str]], Variant]
    # What an export builds, by the name that `targets=` takes. The fastest comes first.
    exports: Mapping[str, tuple[Variant, ...]]
    toolchain: toolchains.Toolchain
    # The features that each dtype needs, beyond a variant's own.
    needs: Mapping[str, tuple[str, ...]] = {}

    @property
    def driver(self) -> str:
        return self.api.driver if self.api else "local-task"

    def device(self) -> Device:
        return memory.gpu(self.api) if self.api else host()

    def features_for(self, dtypes: Iterable[str]) -> list[str]:
        return sorted({feature for dtype in dtypes for feature in self.needs.get(dtype, ())})

    def lacking(self, features: Iterable[str]) -> list[str]:
        """The given features that this machine's device does not have."""
        if self.api is None:
            return processors.lacking(features)
        card = cards.chosen(self.api).card
        return [each for each in features if each not in card.features]

    def local_variant(self) -> Variant:
        """The variant for this machine's device."""
        if self.api is None:
            return self.variant_for(frozenset())
        card = cards.chosen(self.api).card
        variant = self.variant_for(card.features)
        if missing := self.lacking(variant.features):
            raise DeviceError(f"pyxc cannot use {card.name}, which lacks {', '.join(missing)}")
        if card.caveat:
            cache.warn_once(f"pyxc runs on {card.name}, which {card.caveat}")
        return variant

    def default_variant(self) -> Variant:
        """A variant that can be compiled for with no such device at hand."""
        return next(iter(self.exports.values()))[0] if self.api else self.local_variant()


def _cpu(name: str, machine: str | None, *choices: str, features: str = "") -> Variant:
    flags = (
        "--iree-hal-target-device=local",
        "--iree-hal-local-target-device-backends=llvm-cpu",
        *(f"--iree-llvmcpu-target-{choice}" for choice in choices),
        "--iree-llvmcpu-debug-symbols=false",
        # The default limit is too low to compile one BERT layer.
        "--iree-llvmcpu-stack-allocation-limit=262144",
        "--iree-llvmcpu-fail-on-large-vector=false",
    )
    return Variant(name, flags, tuple(features.split()), machine)


def _host_machine() -> str | None:
    if processors.architecture() != "x86_64":
        return "neon" if processors.architecture() == "aarch64" else None
    needs = {
        "avx512-bf16": ["avx512bw", "avx512vnni", "avx512bf16"],
        "avx512-vnni": ["avx512bw", "avx512vnni"],
        "avx512": ["avx512bw"],
        "avx2": ["avx2", "fma"],
        "sse4": [],
    }
    return next(name for name, features in needs.items() if not processors.lacking(features))


_X86, _SSE = "triple=x86_64-unknown-linux-gnu", "sse3 ssse3 sse4.1 sse4.2 popcnt"
_AVX2 = f"{_SSE} avx avx2 fma f16c"
_AVX512 = f"{_AVX2} avx512f avx512cd avx512dq avx512bw avx512vl avx512vnni"
# These features cannot be detected at load, so they are disabled.
_UNDETECTABLE = "cpu-features=-bmi,-bmi2,-lzcnt,-movbe"

_CPU = Target(
    "cpu",
    api=None,
    variant_for=lambda _: _cpu("host", _host_machine(), "cpu=host"),
    exports={
        "cpu-x86_64": (
            _cpu(
                "avx512_bf16",
                "avx512-bf16",
                _X86,
                "cpu=x86-64-v4",
                f"{_UNDETECTABLE},+avx512vnni,+avx512bf16",
                features=f"{_AVX512} avx512bf16",
            )._replace(dtype="bfloat16"),
            _cpu(
                "avx512",
                "avx512-vnni",
                _X86,
                "cpu=x86-64-v4",
                f"{_UNDETECTABLE},+avx512vnni",
                features=_AVX512,
            ),
            _cpu("avx2", "avx2", _X86, "cpu=x86-64-v3", _UNDETECTABLE, features=_AVX2),
            _cpu("baseline", "sse4", _X86, "cpu=x86-64-v2", features=_SSE),
        ),
        "cpu-aarch64": (
            _cpu("baseline", "neon", "triple=aarch64-unknown-linux-gnu", "cpu=generic"),
        ),
    },
    toolchain=toolchains.CPU,
)

_WASM = ("triple=wasm32-unknown-unknown", "cpu=generic", "cpu-features=+simd128,+bulk-memory")
# What `pyxc bundle` builds for each of its targets. The fastest comes first.
BUNDLED = {
    **_CPU.exports,
    "wasm": (_cpu("simd", "wasm-simd", *_WASM),),
}

# A reused command buffer would keep copying between the buffers of its first call.
_RECORD_AFRESH = "--iree-hal-indirect-command-buffers=false"


def _vulkan(features: frozenset[str]) -> Variant:
    """With no features, it is for every device."""
    # Indices are 64 bits in a graph, and a `bool` is a byte.
    always = ("shaderInt64", "shaderInt8", "storageBuffer8BitAccess")
    machine = next((each for each in vulkan.MACHINES if each in features), "vulkan")
    return Variant("spirv", ("--iree-hal-target-device=vulkan", _RECORD_AFRESH), always, machine)


_SHORTS = ("shaderInt16", "storageBuffer16BitAccess")

_VULKAN = Target(
    "vulkan",
    api=vulkan.API,
    variant_for=_vulkan,
    exports={"vulkan": (_vulkan(frozenset()),)},
    toolchain=toolchains.VULKAN,
    needs={
        "int16": _SHORTS,
        "bfloat16": _SHORTS,
        "float16": ("shaderFloat16", *_SHORTS),
        "float64": ("shaderFloat64",),
        "complex128": ("shaderFloat64",),
    },
)


def _cuda(features: frozenset[str]) -> Variant:
    """For the newest architecture that IREE accepts and the card runs."""
    names = [f"sm_{each}" for each in cuda.ARCHITECTURES]
    name = next((each for each in reversed(names) if each in features), names[0])
    return Variant(
        name,
        ("--iree-hal-target-device=cuda", f"--iree-cuda-target={name}", _RECORD_AFRESH),
        (name,),
        "sm_80" if "sm_80" in features else "sm_60",
    )


_CUDA = Target(
    "cuda",
    api=cuda.API,
    variant_for=_cuda,
    exports={"cuda": (_cuda(cuda.features_of(80)), _cuda(cuda.features_of(60)))},
    toolchain=toolchains.CUDA,
)

TARGETS = {target.name: target for target in (_CPU, _VULKAN, _CUDA)}
# By the names that an export uses.
EXPORTED = {name: target for target in TARGETS.values() for name in target.exports}


def full_name(target: object) -> str:
    """An export's name for the target. `cpu` stands for this machine's architecture."""
    name = f"cpu-{processors.architecture()}" if target == "cpu" else str(target)
    if name not in EXPORTED:
        raise SettingError(f"unknown target {name!r}; the targets are cpu, {', '.join(EXPORTED)}")
    return name
