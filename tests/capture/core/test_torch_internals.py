"""Names the private PyTorch API that a new release has moved."""

import functools

import pytest
import torch
import torch._dynamo.backends.common
import torch._inductor.inductor_prims
import torch._tensor_str
import torch.export._remove_effect_tokens_pass
import torch.export._trace
import torch.utils.backend_registration

from pyxc.capture.core import native_internals, torch_internals


@pytest.mark.parametrize(
    "name",
    [
        "_C._accelerator_getStream",
        "_C._accelerator_isAllocatorInitialized",
        "_C._accelerator_synchronizeDevice",
        "_C._ExcludeDispatchKeyGuard",
        "_C._SetExcludeDispatchKeyGuard",
        "UntypedStorage._set_from_file",
        "UntypedStorage._write_file",
        "_C._acc.DeviceGuard",
        "_C._acc.create_empty_tensor",
        "_C._autograd.DeviceType.PrivateUse1",
        "_C._construct_storage_from_data_pointer",
        "_C._DisableAutocast",
        "_C._DisableFuncTorch",
        "_C._EnableTorchFunction",
        "nn.Module._apply",
        "_C._DisableTorchDispatch",
        "_C._are_functorch_transforms_active",
        "_C._len_torch_dispatch_stack",
        "_C._storage_Use_Count",
        "autograd.forward_ad._current_level",
        "autograd.profiler._is_profiler_enabled",
        "_C._dynamo.eval_frame._FrameAction.SKIP",
        "_C._dynamo.eval_frame._FrameExecStrategy",
        "_C._dynamo.eval_frame.set_code_exec_strategy",
        "_decomp._core_aten_decompositions_post_autograd",
        "_dynamo.backends.common.aot_autograd",
        "_inductor.inductor_prims.fma",
        "Tensor._version",
        "_C._dispatch_get_all_op_names",
        "_C._dispatch_has_kernel_for_dispatch_key",
        "_C._get_privateuse1_backend_name",
        "_C._SDPBackend.FLASH_ATTENTION",
        "_C._set_conj",
        "_C._set_neg",
        "_decomp.decomposition_table",
        "_fused_sdp_choice",
        "_tensor_str._tensor_str",
        "autograd._engine_run_backward",
        "autograd.graph._engine_run_backward",
        "export._remove_effect_tokens_pass._remove_effect_tokens",
        "export._trace.make_fx",
        "_export.passes.lift_constants_pass.lift_constants_pass",
        "library._impls",
        "optim.Adam._init_group",
        "_C._jit_resolve_packet",
        "ops.aten.add.Tensor._op",
        "ops.aten.add.Tensor._op_dk",
        "ops.aten.add.Tensor._schema",
        "Tensor._backward_hooks",
        "Tensor._post_accumulate_grad_hooks",
        "Tensor._base",
        "UntypedStorage._cdata",
        "_C._is_multithreading_enabled",
        "_C._set_multithreading_enabled",
        "utils.backend_registration._setup_privateuseone_for_python_backend",
    ],
)
def test_torch_still_has(name):
    assert functools.reduce(getattr, name.split("."), torch) is not None


def test_a_storage_takes_an_address_without_pytorchs_help(dev):
    """As it must on torch 2.11."""
    tensor = torch_internals.create_empty_tensor([3], torch.float32)
    memory, write = tensor.untyped_storage(), native_internals.memory_writer()
    for place in [(1 << 50, 12), (1 << 51, 0), (1 << 52, 1 << 33)]:
        write(memory, place)
        assert (tensor.data_ptr(), memory.nbytes(), memory.device) == (*place, dev)
