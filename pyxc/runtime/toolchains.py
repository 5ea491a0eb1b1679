"""The few of IREE's passes that turn pyxc's kernels into each target's code.

The loops are final, so nothing has to optimize them. IREE's own pipelines would let LLVM contract a
multiply and an add, and would approximate functions and remove barriers on a GPU.
"""

import re
from collections.abc import Callable
from typing import NamedTuple

_SERIALIZE = "hal.executable(iree-hal-serialize-all-executables)"


class Toolchain(NamedTuple):
    # MLIR's attribute for the device, which the variant's flags may say more about.
    device: str
    # They run on the module of each executable.
    passes: str
    # If each kernel must be translated as an executable of its own, the pass that then links them.
    linking: str = ""
    # Completes the text of the translated kernels.
    complete: Callable[[str], str] | None = None
    # The target for which to declare an external library, if IREE cannot serialize an empty one.
    external: str = ""

    def pipelines(self) -> list[str]:
        """Two if the text must be completed between them."""
        translation = (
            "iree-hal-device-assignment-pipeline,iree-hal-materialize-interfaces,"
            f"hal.executable(hal.executable.variant(builtin.module({self.passes})))"
        )
        ending = ",".join(filter(None, [self.linking, _SERIALIZE]))
        parts = [translation, ending] if self.complete else [f"{translation},{ending}"]
        return [f"builtin.module({each})" for each in parts]


# What a SPIR-V module needs if it mentions each of these.
_CAPABILITIES = {
    "i8": ["Int8", "StorageBuffer8BitAccess"],
    "i16": ["Int16", "StorageBuffer16BitAccess"],
    "f16": ["Float16", "StorageBuffer16BitAccess"],
    "i64": ["Int64"],
    "f64": ["Float64"],
    "GroupNonUniformShuffleXor": ["GroupNonUniform", "GroupNonUniformShuffle"],
}
_MENTION = re.compile(rf"\b(?:\d+x)?({'|'.join(_CAPABILITIES)})\b")
_SPIRV_MODULE = re.compile(r"(spirv\.module Logical GLSL450)(.*?spirv\.EntryPoint)", re.DOTALL)


def _with_capabilities(text: str) -> str:
    """MLIR has a pass that states them, but IREE's tools do not offer it."""

    def stated(module: re.Match[str]) -> str:
        needed = {each for name in _MENTION.findall(module[2]) for each in _CAPABILITIES[name]}
        extensions = "SPV_KHR_8bit_storage" if "Int8" in needed else ""
        capabilities = ", ".join(["Shader", *sorted(needed)])
        return f"{module[1]} requires #spirv.vce<v1.3, [{capabilities}], [{extensions}]>{module[2]}"

    return _SPIRV_MODULE.sub(stated, text)


# It only has to allow all that a kernel may use. The kernel's machine description sets the limits.
_ANY_VULKAN_DEVICE = """#hal.device.target<"vulkan", [
  #hal.executable.target<"vulkan-spirv", "vulkan-spirv-fb", {
    iree.spirv.features = [],
    iree_codegen.target_info = #iree_gpu.target<
      arch = "generic",
      features = "spirv:v1.3,cap:Shader,cap:StorageBuffer8BitAccess,cap:StorageBuffer16BitAccess",
      wgp = <
        compute = fp64|fp32|fp16|int64|int32|int16|int8, storage = b64|b32|b16|b8,
        subgroup = shuffle, subgroup_size_choices = [64], max_workgroup_sizes = [1024, 1, 1],
        max_thread_count_per_workgroup = 1024, max_workgroup_memory_bytes = 65536,
        max_workgroup_counts = [65535, 65535, 65535]>>}>]>"""

CPU = Toolchain(
    '#hal.device.alias<"local">',
    "func.func(iree-codegen-math-transform,iree-llvmcpu-check-ir-before-llvm-conversion,"
    "convert-scf-to-cf),iree-convert-to-llvm,reconcile-unrealized-casts",
)
# WebAssembly has no fused multiply-add, so each in IREE's `exp` and `log` would be a call.
WASM = CPU._replace(passes=f"{CPU.passes},llvm.func(iree-llvmcpu-unfuse-fma-pass)")
CUDA = Toolchain(
    '#hal.device.alias<"cuda">',
    "func.func(convert-scf-to-cf),iree-convert-to-nvvm,reconcile-unrealized-casts",
    # In one module, each kernel would ask for the shared memory of all of them.
    linking="iree-llvmgpu-link-executables{target=cuda}",
)
VULKAN = Toolchain(
    _ANY_VULKAN_DEVICE,
    "iree-spirv-convert-gpu-target,iree-convert-to-spirv,spirv.module(spirv-lower-abi-attrs)",
    linking="iree-spirv-link-executables",
    external='<"vulkan-spirv", "vulkan-spirv-fb">',
    complete=_with_capabilities,
)
