"""Checks one entry of PyTorch's operator database, OpInfo, against the CPU."""

import contextlib
import copy
import functools
import warnings
from collections.abc import Iterator
from typing import Any, NamedTuple
from unittest import mock

import torch
from torch.testing._comparison import default_tolerances
from torch.testing._internal import common_methods_invocations, common_utils
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._pytree import tree_leaves, tree_map, tree_map_only

import pyxc
from pyxc.capture.core import rng
from pyxc.capture.core.trace import Trace
from tools.checks import opinfo_exceptions as exceptions
from tools.checks.strictness import no_compile_fallback

DTYPES = ["float32", "int64", "bool", "float16", "bfloat16", "float64", "complex64"]
# These run in float32. "promoted" makes an input of every scalar that may become one.
FORMS = ["gradients", "in-place", "out", "errors", "promoted"]
# These repeat another sweep through `torch.compile`, on CPU tensors whose sizes are all symbols.
SYMBOLIC = {"symbolic": "float32", "symbolic-gradients": "gradients"}
SWEEPS = DTYPES + FORMS + list(SYMBOLIC)

SAMPLES_PER_GRAPH = 24
RANDOM_DRAWS = 200
CPU = torch.device("cpu")
_AS_ONE_GRAPH = {"fullgraph": True, "dynamic": True}

ENTRIES = {op.full_name: op for op in op_db if op.full_name not in exceptions.NOT_DENSE}

# For each entry's samples, OpInfo would read the source of the whole stack, to find a unittest.
common_utils.extract_test_fn = lambda: None


class Verdict(NamedTuple):
    """`state` is "native", "fallback" or "failing"; `note` names the ops, or the fault."""

    state: str
    note: str = ""


class _Untraced(Exception):
    """PyTorch's own `aot_eager` backend ran none of the entry's samples as one graph."""


def dtype_of(sweep: str) -> torch.dtype:
    return getattr(torch, sweep) if sweep in DTYPES else torch.float32


def entries_for(sweep: str) -> list[str]:
    sweep = SYMBOLIC.get(sweep, sweep)

    def applies(op: Any) -> bool:
        return {
            "gradients": op.supports_autograd,
            "in-place": op.inplace_variant is not None,
            "out": op.supports_out,
            "errors": op.error_inputs_func is not None,
        }.get(sweep, True)

    supported = (op for op in ENTRIES.values() if dtype_of(sweep) in op.supported_dtypes("cpu"))
    return [op.full_name for op in supported if applies(op)]


def check(name: str, sweep: str, most_samples: int | None = None) -> Verdict:
    """Runs the entry's samples, or an even spread of at most `most_samples` of them."""
    op, device = ENTRIES[name], pyxc.device()
    pyxc.metrics.reset()
    # OpInfo seeds for each sample, and seeding every kind of device would take a third of the time.
    seed_the_cpu = torch.default_generator.manual_seed
    seed_the_cpu(0)
    try:
        with (
            warnings.catch_warnings(action="ignore"),
            no_compile_fallback(),
            mock.patch("torch.manual_seed", seed_the_cpu),
            _promoting(sweep == "promoted"),
        ):
            if sweep == "errors":
                _check_errors(op, device)
                note = ""
            else:
                note = _check_values(op, sweep, device, most_samples)
    except _Untraced:
        verdict = Verdict("fallback", "PyTorch cannot capture it")
    except Exception as error:
        verdict = Verdict(
            "failing", f"{type(error).__name__}: {' '.join(str(error).split())[:400]}"
        )
    else:
        fallbacks = [key for key in pyxc.metrics.counters() if "::" in key]
        verdict = Verdict("fallback", " ".join(fallbacks)) if fallbacks else Verdict("native", note)
    # What a failed entry left pending must not fail the next.
    with contextlib.suppress(Exception):
        pyxc.sync()
    return verdict


@contextlib.contextmanager
def _promoting(is_on: bool) -> Iterator[None]:
    original = Trace.scalars_known_to_change
    if is_on:
        Trace.scalars_known_to_change = lambda trace, _: set(range(len(trace.scalars)))
    try:
        yield
    finally:
        Trace.scalars_known_to_change = original


@contextlib.contextmanager
def _seeded(seed: int) -> Iterator[None]:
    """Seeds both generators, and stops OpInfo's wrappers from giving every call the same seed."""
    torch.default_generator.manual_seed(seed)
    rng.manual_seed(seed)
    with mock.patch("torch.manual_seed"):
        yield


@contextlib.contextmanager
def _noting_draws(seeds_on_cpu: bool) -> Iterator[list[Any]]:
    draws: list[Any] = []
    original, state = rng.next_counter, torch.get_rng_state()
    with mock.patch.object(rng, "next_counter", lambda of: draws.append(of) or original(of)):
        yield draws
    if seeds_on_cpu and not torch.equal(state, torch.get_rng_state()):
        draws.append(state)


def _captured(op: Any, backend: str) -> Any:
    """The entry, with each call captured afresh as one graph."""

    def call(*args: Any, **kwargs: Any) -> Any:
        torch.compiler.reset()
        whole = torch.compile(lambda: op.op(*args, **kwargs), backend=backend, **_AS_ONE_GRAPH)
        # Dynamo cannot trace the wrapper that seeds a random op.
        with mock.patch.object(common_methods_invocations, "wrapper_set_seed", unseeded):
            return whole()

    changed = copy.copy(op)
    changed.op = call
    return changed


def unseeded(function: Any, *args: Any, **kwargs: Any) -> Any:
    return function(*args, **kwargs)


def _copied(op: Any, sample: Any, device: torch.device, widen: bool = False) -> Any:
    """The sample on `device`, in memory of its own with the same strides, offsets and aliases."""

    @functools.cache
    def memory(storage: torch.UntypedStorage, dtype: torch.dtype) -> torch.Tensor:
        flat = torch.empty(0, dtype=dtype).set_(storage)
        wide = torch.promote_types(dtype, torch.float64)
        is_inexact = dtype.is_floating_point or dtype.is_complex
        return flat.to(device, wide if widen and is_inexact else dtype, copy=True)

    def move(x: Any) -> Any:
        if isinstance(x, torch.Tensor) and x.layout is torch.strided:
            x, needs_grad = x.resolve_conj().resolve_neg(), x.requires_grad
            whole = memory(x.untyped_storage(), x.dtype)
            view = whole.as_strided(x.shape, x.stride(), x.storage_offset())
            return view.detach().requires_grad_(needs_grad)
        return device if isinstance(x, str | torch.device) and str(x) == "cpu" else x

    args = sample.args if op.full_name in exceptions.HOST_ARGUMENTS else tree_map(move, sample.args)
    return tree_map(move, sample.input), args, tree_map(move, sample.kwargs)


def _run(op: Any, sample: Any, sweep: str, device: torch.device, widen: bool = False) -> Any:
    x, args, kwargs = _copied(op, sample, device, widen)
    if sweep == "in-place":
        return op.inplace_variant(x, *args, **kwargs), x
    results = op(x, *args, **kwargs)
    if sweep == "out":
        listed = tuple(results) if isinstance(results, tuple) else results
        results = tree_map_only(torch.Tensor, lambda each: each.new_empty(0), listed)
        x, args, kwargs = _copied(op, sample, device, widen)
        op(x, *args, **kwargs, out=results)
    if sweep == "gradients":
        leaves = _differentiable((x, args, kwargs))
        outputs = _differentiable(sample.output_process_fn_grad(results))
        weights = [
            torch.linspace(-1, 2, each.numel()).view(each.shape).to(each.device, each.dtype)
            for each in outputs
        ]
        grads = torch.autograd.grad(outputs, leaves, weights, allow_unused=True)
        return [each for each in grads if each is not None]
    return results


def _differentiable(tree: Any) -> list[torch.Tensor]:
    return [each for each in tree_leaves(tree) if torch.is_tensor(each) and each.requires_grad]


def spread(samples: list[Any], most: int | None) -> list[Any]:
    if most is None or len(samples) <= most:
        return samples
    return [samples[(2 * n + 1) * len(samples) // (2 * most)] for n in range(most)]


def _check_values(op: Any, sweep: str, device: torch.device, most: int | None) -> str:
    theirs = ours = op
    if is_symbolic := sweep in SYMBOLIC:
        theirs, ours = _captured(op, "aot_eager"), _captured(op, "pyxc")
        sweep, device = SYMBOLIC[sweep], CPU
    samples = list(op.sample_inputs("cpu", dtype_of(sweep), requires_grad=sweep == "gradients"))
    samples = spread(samples, most)
    notes, ranks, ran = set(), [], 0
    for first in range(0, len(samples), SAMPLES_PER_GRAPH):
        runs = []
        for sample in samples[first : first + SAMPLES_PER_GRAPH]:
            try:
                want = _run(theirs, sample, sweep, CPU)
            except Exception:
                continue  # The CPU refuses this sample in this form.
            if (op.full_name, sweep) in exceptions.CPU_IS_WRONG:
                want.copy_(_run(op, sample, sweep, CPU, widen=True))
            with _seeded(first + len(runs)), _noting_draws(is_symbolic) as draws:
                got = _run(ours, sample, sweep, device)
            runs.append((sample, got, want, bool(draws)))
        ran += len(runs)
        for sample, got, want, is_random in runs:
            _require_same_layouts(got, want)
            got = tree_map_only(torch.Tensor, lambda each: each.detach().cpu(), got)
            if op.full_name in exceptions.UNINITIALIZED:
                continue
            if is_random:
                ranks.append(ranks_among_cpu_draws(op, sample, sweep, got))
            else:
                notes.add(compare(op, sample, sweep, got, want))
    if is_symbolic and not ran:
        raise _Untraced
    if ranks:
        require_uniform(ranks)
    return max(notes, default="")


def _require_same_layouts(got: Any, want: Any) -> None:
    def layouts(tree: Any) -> list[Any]:
        tensors = [each for each in tree_leaves(tree) if torch.is_tensor(each)]
        return [
            (
                x.dtype,
                [
                    (n, by if n > 1 and x.numel() else 0)
                    for n, by in zip(x.shape, x.stride(), strict=True)
                ],
            )
            for x in tensors
        ]

    assert layouts(got) == layouts(want), f"sizes and strides {layouts(got)}, not {layouts(want)}"


def _comparable(op: Any, sample: Any, sweep: str, results: Any) -> list[Any]:
    invariant = exceptions.INVARIANTS.get(op.full_name) if sweep != "gradients" else None
    return tree_leaves(invariant(results, sample) if invariant else results)


def compare(op: Any, sample: Any, sweep: str, got: Any, want: Any) -> str:
    """Raises if the values differ. Returns "rounding" if only float64 shows that they are right."""
    comparable = functools.partial(_comparable, op, sample, sweep)
    note = ""
    for at, (ours, theirs) in enumerate(zip(comparable(got), comparable(want), strict=True)):
        if not torch.is_tensor(theirs):
            if isinstance(theirs, float | complex):
                torch.testing.assert_close(ours, theirs, equal_nan=True)
            else:
                assert ours == theirs, f"{ours}, not {theirs}"
            continue
        tolerance = _tolerance(op, sweep, theirs.dtype)
        try:
            torch.testing.assert_close(ours, theirs.detach(), equal_nan=True, **tolerance)
        except AssertionError as mismatch:
            try:
                exact = comparable(_run(op, sample, sweep, CPU, widen=True))[at].detach()
            except Exception:
                raise mismatch from None
            if not _is_as_accurate(ours, theirs.detach(), exact, tolerance):
                raise
            note = "rounding"
    return note


def _is_as_accurate(ours: Any, theirs: Any, exact: Any, tolerance: dict[str, float]) -> bool:
    """Whether we are within the tolerance of float64's result, plus twice the CPU's worst error."""
    if exact.dtype == theirs.dtype:
        return False
    slack = 2 * (theirs - exact).abs().nan_to_num(0, 0, 0).max().item()
    close = torch.isclose(
        ours.to(exact.dtype), exact, tolerance["rtol"], tolerance["atol"] + slack, True
    )
    return bool((close | torch.isclose(ours, theirs, **tolerance, equal_nan=True)).all())


def _tolerance(op: Any, sweep: str, dtype: torch.dtype) -> dict[str, float]:
    """PyTorch's default for the dtype, or the widest that the entry declares for it."""
    pairs = [default_tolerances(dtype)]
    for wrapper in op.decorators:
        for decorator in getattr(wrapper, "decorators", [wrapper]):
            if (declared := getattr(decorator, "d", {}).get(dtype)) is not None:
                pairs.append(
                    (0, declared)
                    if isinstance(declared, float | int)
                    else (declared.rtol, declared.atol)
                )
    if wider := exceptions.WIDER.get((op.full_name, sweep)):
        pairs.append((wider[0], wider[0]))
    return {"rtol": max(rtol for rtol, _ in pairs), "atol": max(atol for _, atol in pairs)}


def ranks_among_cpu_draws(op: Any, sample: Any, sweep: str, got: Any) -> torch.Tensor:
    """Where each of our values falls among the CPU's for the same element, from 0 to 1."""

    def flat(results: Any) -> torch.Tensor:
        leaves = _comparable(op, sample, sweep, results)
        parts = [each.detach().flatten() for each in leaves if torch.is_tensor(each)]
        parts = [(each.real if each.is_complex() else each).double() for each in parts]
        return torch.cat(parts).nan_to_num()

    draws = []
    for seed in range(RANDOM_DRAWS):
        with _seeded(seed):
            draws.append(flat(_run(op, sample, sweep, CPU)))
    theirs, ours = torch.stack(draws), flat(got)
    ties = torch.isclose(
        theirs, ours, rtol=1e-2 if dtype_of(sweep).itemsize == 2 else 1e-5, atol=1e-6
    )
    below = ((theirs < ours) & ~ties).sum(0)
    return (below + torch.rand(len(ours)) * (ties.sum(0) + 1)) / (RANDOM_DRAWS + 1)


def require_uniform(ranks: list[torch.Tensor]) -> None:
    """A Kolmogorov-Smirnov test. Elements may share a draw, so only a few of each sample count."""
    pooled = torch.cat([each[torch.randperm(len(each))[:8]] for each in ranks]).sort().values
    if len(pooled):
        distance = (pooled - torch.linspace(0, 1, len(pooled) + 2)[1:-1]).abs().max()
        assert distance < 2.5 / len(pooled) ** 0.5, f"its distribution is off by {distance:.2f}"


def _check_errors(op: Any, device: torch.device) -> None:
    def raised(sample: Any, place: torch.device) -> type[Exception] | None:
        try:
            x, args, kwargs = _copied(op, sample, place)
            op(x, *args, **kwargs)
            pyxc.sync(wait=True)
        except Exception as error:
            return type(error)
        return None

    for case in op.error_inputs("cpu"):
        if want := raised(case.sample_input, CPU):
            got = raised(case.sample_input, device)
            assert got is want, f"raised {got} in place of {want}: {case.error_regex}"
