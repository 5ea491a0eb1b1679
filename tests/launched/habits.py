"""What `test_launch.py` runs under `pyxc launch`. It prints the outcome of each function."""

import io
import json
import pickle
import re
import traceback
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
from torch import nn
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint

from pyxc.errors import PyxcError

HALF, SINGLE = torch.float16, torch.float32


def ones(*shape, dtype=SINGLE):
    return torch.ones(shape, dtype=dtype, device="cuda")


def autocast_state():
    def state():
        enabled = {torch.is_autocast_enabled(*x) for x in ((), ("cuda",), ("pyxc",))}
        dtypes = {torch.get_autocast_dtype(x) for x in ("cuda", "pyxc")}
        return *enabled, *(dtypes | {torch.get_autocast_gpu_dtype()})

    with torch.autocast("cuda", torch.bfloat16):
        assert state() == (True, torch.bfloat16)
        assert not torch.is_autocast_enabled("cpu")
        with torch.autocast("cuda", enabled=False):
            assert state() == (False, torch.bfloat16)
    assert state() == (False, HALF)
    for device_type in ((), ("cuda",)):
        torch.set_autocast_enabled(*device_type, True)
        assert (ones(2, 2) @ ones(2, 2)).dtype is HALF
        torch.set_autocast_enabled(*device_type, False)
        assert state() == (False, HALF)


def autocast_lists():
    from pyxc.capture.ops.autocast import CUDA

    header = (Path(torch.__file__).parent / "include/ATen/autocast_mode.h").read_text()

    def listed(name):
        body = header.replace("\\\n", "").split(f"#define AT_FORALL_{name}(_)")[1].split("\n")[0]
        return set(re.findall(r" _\((?:ADD_NS\()?(\w+)", body))

    lower = {name for name in CUDA.lower_precision if not name.startswith("cudnn")}
    assert lower == listed("LOWER_PRECISION_FP")
    assert set(CUDA.widest_operand) == listed("PROMOTE")
    given_a_dtype = listed("FP32_SET_OPT_DTYPE") | listed("DIFFERENT_REDISPATCH_SIGNATURE")
    assert set(CUDA.float32_result) == given_a_dtype
    cast = torch._C._dispatch_get_registrations_for_dispatch_key("AutocastPrivateUse1")
    cast = {name.removeprefix("aten::").partition(".")[0] for name in cast if "aten::" in name}
    assert cast - set().union(*CUDA[1:]) == listed("FP32")


def autocast_results():
    x, h = ones(100, 100), ones(100, 100, dtype=HALF)
    with torch.autocast("cuda"):
        y = x @ x
        assert (y * 4 - x.half()).pow(2).sum().item() == pytest.approx(399**2 * 1e4, rel=1e-4)
        assert (y * 10).norm().item() == pytest.approx(1e5, rel=1e-4)
        narrow = [y, x.mv(x[0]), torch.einsum("ij,jk", x, x), h.sum(dtype=HALF), h.addcmul(h, h)]
        narrow += [h.mean(), torch.cat([h, h]), nn.GRUCell(100, 2).cuda()(x)]
        wide = [h.softmax(0), h.cumsum(0), h.sum(1), h.exp(), 2**h, h[0].dot(x[0])]
        wide += [F.layer_norm(h, [100]), torch.ops.aten.norm(h), torch.ops.aten.norm(h, 2, [0])]
        assert [each.dtype for each in narrow] == [HALF] * len(narrow)
        assert [each.dtype for each in wide] == [SINGLE] * len(wide)
        assert (h.long().sum().dtype, h.double().sum().dtype) == (torch.int64, torch.float64)
        assert h.cpu().sum().dtype is HALF
        with pytest.raises(RuntimeError, match="binary_cross_entropy_with_logits"):
            F.binary_cross_entropy(x, x)


def autocast_in_custom_functions():
    spellings = {torch.amp: {"device_type": "cuda"}, torch.cuda.amp: {}}
    for amp, where in spellings.items():
        for cast, expected in ((SINGLE, SINGLE), (None, HALF)):
            seen = []

            def square(ctx, x, seen=seen):
                seen.append((x @ x).dtype)
                return x.float() * 2

            class Function(torch.autograd.Function):
                forward = staticmethod(amp.custom_fwd(square, cast_inputs=cast, **where))
                backward = staticmethod(amp.custom_bwd(square, **where))

            with torch.autocast("cuda"):
                y = Function.apply(ones(2, 2, dtype=HALF).requires_grad_())
            y.sum().backward()
            assert seen == [expected, expected]


def autocast_in_pytorchs_modules():
    torch.manual_seed(0)
    layer = nn.TransformerEncoderLayer(8, 2, 8, dropout=0.0, batch_first=True).cuda()
    x = torch.randn(2, 3, 8, device="cuda", requires_grad=True)
    grads = []
    for reentrant in (None, False, True):
        with torch.autocast("cuda"):
            y = layer(x) if reentrant is None else checkpoint(layer, x, use_reentrant=reentrant)
        x.grad = None
        y[..., 0].sum().backward()
        grads.append(x.grad.cpu())
    torch.testing.assert_close(grads[1:], grads[:1] * 2)
    with torch.autocast("cuda"):
        with torch.no_grad():
            torch.testing.assert_close(layer.eval()(x).cpu(), y.cpu(), atol=1e-2, rtol=0)
        for kind in (nn.RNN, nn.GRU, nn.LSTM):
            recurrent = kind(8, 4).cuda()
            found = recurrent(x)[0].float().cpu()
            torch.testing.assert_close(found, recurrent.cpu()(x.cpu())[0], atol=1e-2, rtol=0)


def _with_a_factory(x):
    return x + torch.ones(2, device=x.device) + torch.zeros_like(x).to(x.device)


def _with_autocast(x):
    with torch.autocast("cpu", dtype=torch.bfloat16):
        return torch.mm(x, x)


class _Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm = nn.LSTM(2, 3)

    def forward(self, x):
        return self.lstm(x)[0]


def scripting_and_pickling():
    assert torch.jit.script(_with_a_factory)(ones(2)).tolist() == [2, 2]
    assert torch.jit.script(_Recurrent())(torch.ones(1, 1, 2)).shape == (1, 1, 3)
    assert torch.jit.script(_with_autocast)(torch.ones(2, 2)).dtype is torch.bfloat16
    functions = torch.zeros, torch.fft.fftfreq, torch.Tensor.to, torch.Tensor.cuda, torch.cuda.seed
    assert pickle.loads(pickle.dumps(functions)) == functions


def compiling():
    def step(x):
        x = x + torch.arange(2).cuda() + torch.ones(2, device="cuda") + torch.ones(2).to("cuda")
        with torch.autocast("cuda"):
            y = x @ x
            return y, y.sum(), torch.is_autocast_enabled(), torch.cuda.is_available()

    y, total, *answers = torch.compile(step, fullgraph=True)(ones(2, 2))
    found = y.dtype, total.dtype, total.item(), answers
    assert found == (HALF, SINGLE, 98, [True, True]), found
    assert not torch.is_autocast_enabled()


def placing():
    x = torch.ones(2)
    torch.save(x, file := io.BytesIO())
    file.seek(0)
    loaded = torch.load(file, map_location=lambda storage, _: storage.cuda(1))
    made = [loaded, x.to(1), x.to(torch.device(1)), nn.LayerNorm(2).to(1).weight]
    made += [torch.fft.fftfreq(2, device="cuda"), torch.signal.windows.hann(2, device="cuda")]
    assert {str(each.device) for each in made} == {"pyxc:0"}
    assert loaded.tolist() == [1, 1]


def process_groups():
    assert dist.is_nccl_available()
    for backend in ("nccl", "NCCL", "cpu:gloo,cuda:nccl", dist.Backend.NCCL):
        dist.init_process_group(backend, store=dist.HashStore(), rank=0, world_size=1)
        for group in (None, dist.new_group([0], backend=backend)):
            dist.all_reduce(x := ones(2), group=group)
            assert x.tolist() == [1, 1]
        assert dist.device_mesh.init_device_mesh("cuda", (1,)).device_type == "pyxc"
        dist.destroy_process_group()


def memory_and_markers():
    ones(1000).sum().item()
    kept = ones(10)
    torch.cuda.reset_max_memory_allocated()
    assert torch.cuda.max_memory_allocated() == torch.cuda.memory.memory_allocated() >= kept.nbytes
    assert f"current: {torch.cuda.memory_allocated():,}" in torch.cuda.memory_summary()
    with torch.cuda.nvtx.range("step"):
        torch.cuda.nvtx.mark("here")
    torch.cuda.seed()
    assert torch.cuda.initial_seed() != 0


def refusals():
    for call, advice in (
        (torch.cuda.CUDAGraph, "pyxc.jit"),
        (lambda: torch.cuda.FloatTensor([1]), "torch.tensor"),
        (lambda: ones(1).type(torch.cuda.LongTensor), "torch.tensor"),
        (lambda: torch.set_default_tensor_type("torch.cuda.FloatTensor"), "torch.tensor"),
        (torch.cuda.get_device_capability, "is_bf16_supported"),
        (torch.cuda.memory.memory_snapshot, "memory_stats"),
        (torch.cuda.utilization, "torch.pyxc"),
    ):
        with pytest.raises(PyxcError, match=f"not available under `pyxc launch`.*{advice}"):
            call()
    assert not hasattr(torch.cuda.get_device_properties(0), "major")
    with pytest.raises(AttributeError, match="major is not available under `pyxc launch`"):
        _ = torch.cuda.get_device_properties(0).major
    assert not isinstance(ones(1), torch.cuda.FloatTensor)
    assert ones(1).type(torch.int32).dtype is torch.int32


def _child(rank, results):
    with torch.autocast("cuda"):
        results.put((torch.cuda.is_available(), ones(2, dtype=HALF).sum().dtype))


def spawning():
    results = torch.multiprocessing.get_context("spawn").SimpleQueue()
    torch.multiprocessing.spawn(_child, (results,))
    assert results.get() == (True, SINGLE)


HABITS = """
    autocast_state autocast_lists autocast_results autocast_in_custom_functions
    autocast_in_pytorchs_modules scripting_and_pickling compiling placing process_groups
    memory_and_markers refusals spawning
    """.split()

if __name__ == "__main__":
    failures = dict.fromkeys(HABITS, "")
    for habit in HABITS:
        try:
            globals()[habit]()
        except (Exception, pytest.fail.Exception):
            failures[habit] = traceback.format_exc()
    print(json.dumps(failures))
