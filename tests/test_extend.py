import pytest
import torch

import pyxc
from pyxc import extend
from pyxc.capture.ops import custom
from pyxc.errors import CompileError, ExtensionError, Unsupported
from pyxc.extend import prims
from pyxc.lower import extensions
from tests.helpers import CPU, ROOT, assert_same, count, randn, run_python

EXAMPLE = ROOT / "examples" / "extension"


@pytest.fixture(autouse=True)
def _no_extensions_left():
    yield
    for name in list(custom._installed):
        custom._remove(name)
    extensions.passes.clear()
    extensions.note_change()


# Its kernel goes through numpy, so nothing can trace it. Its gradient is not the true one.
@torch.library.custom_op("extend_test::scale", mutates_args=())
def scale(x: torch.Tensor, by: float, *, strides: int = 2) -> torch.Tensor:
    return torch.from_numpy(x.detach().numpy() * by + (strides == 2))


scale.register_fake(lambda x, by, *, strides=2: torch.empty_like(x))
scale.register_autograd(lambda context, gradient: (gradient * 7, None))


@torch.library.custom_op("extend_test::scale_", mutates_args=["x"])
def scale_(x: torch.Tensor, by: float) -> None:
    x.numpy()[...] *= by


@torch.library.custom_op("extend_test::split", mutates_args=(), device_types="cuda")
def split(parts: list[torch.Tensor], shift: torch.Tensor | None) -> list[torch.Tensor]:
    raise AssertionError("it has no kernel for this machine")


split.register_fake(lambda parts, shift: [torch.empty_like(each) for each in parts])


def decompose():
    @extend.register_decomposition(scale)
    def _(x, by, *, strides=2):
        return (x * by).add_(int(strides == 2))


def lower(**options):
    @extend.register_lowering("extend_test::scale", **options)
    def _(x, by, *, strides):
        return x * by + int(strides == 2)


each_kind = pytest.mark.parametrize("register", [decompose, lower])


def model(x):
    return scale(x.sin(), 3.0).cos()


def trained(function, device, rows=4):
    x = randn(rows, 5).to(device).requires_grad_()
    y = function(x)
    y.sum().backward()
    return y.detach(), x.grad


def double_sines():
    """A pass whose work shows in the results."""

    @extend.register_pass
    def double(graph):
        def rule(node):
            return prims.sin(*node.operands) * 2 if node.op is prims.sin else None

        return extend.rewrite(graph, rule)


def until_compiled(step):
    for _ in range(6):
        step()
    pyxc.sync(wait=True)
    pyxc.metrics.reset()
    result = step()
    assert count("cache_hits") and not count("replays")  # noqa: PT018
    return result


@each_kind
def test_a_custom_op_runs_on_the_device_with_its_own_gradient(register, each_mode):
    register()
    for rows in (4, 6, 7):
        assert_same(trained(model, each_mode, rows), trained(model, CPU, rows))


@each_kind
@pytest.mark.parametrize("on_device", [False, True])
def test_a_custom_op_is_compiled_by_the_backend(register, on_device, dev):
    register()
    function = torch.compile(model, backend="pyxc", fullgraph=True, dynamic=True)
    assert_same(trained(function, dev if on_device else CPU), trained(model, CPU))


@each_kind
def test_a_custom_op_exports_with_dynamic_sizes(register, tmp_path):
    register()
    pyxc.export(model, (randn(4, 5),), tmp_path / "m", dynamic_shapes=({0: torch.export.Dim("n")},))
    x = randn(9, 5)
    assert_same(torch.from_numpy(pyxc.load(tmp_path / "m")(x.numpy())), model(x))


def test_a_lowering_reaches_the_worker(auto):
    lower()
    x = randn(4, 5)
    assert_same(until_compiled(lambda: model(x.to(auto)).cpu()), model(x))


def test_a_pass_reaches_the_worker(auto):
    double_sines()
    x = randn(4, 5)
    assert_same(until_compiled(lambda: x.to(auto).sin().cpu()), 2 * x.sin())


def test_a_pass_applies_to_what_was_compiled_before_it(compiled, tmp_path):
    x, function = randn(4, 5), torch.compile(lambda x: x.sin(), backend="pyxc")
    assert_same([x.to(compiled).sin(), function(x)], [x.sin()] * 2)
    double_sines()
    pyxc.export(torch.sin, (x,), tmp_path / "m", check=False)
    exported = torch.from_numpy(pyxc.load(tmp_path / "m")(x.numpy()))
    assert_same([x.to(compiled).sin(), function(x), exported], [2 * x.sin()] * 3)


def test_a_pass_leaves_no_program_for_a_process_without_it(compiled):
    x = randn(4, 5)
    double_sines()
    x.to(compiled).sin().cpu()
    extensions.passes.clear()
    extensions.note_change()
    assert_same(x.to(compiled).sin(), x.sin())


@pytest.mark.parametrize("backend", [None, "pyxc"])
def test_the_cache_follows_whatever_a_lowering_reads(compiled, backend):
    x, compiles = randn(4, 5), []
    for factor in (2, 3, 2):
        # Registering drops the programs in memory, so each round is like a new process.
        extend.register_lowering(scale)(lambda x, by, *, strides, factor=factor: x * factor)
        function = torch.compile(model, backend=backend) if backend else model
        assert_same(function(x.to(compiled)), (x.sin() * factor).cos())
        compiles.append(count("compiles"))
    assert compiles == [1, 2, 2]


def test_a_new_registration_replaces_the_old_one(auto):
    x = randn(3)
    lower()
    assert_same(scale(x.to(auto), 2.0), 2 * x + 1)
    extend.register_lowering(scale)(lambda x, by, *, strides: -x)
    assert_same(scale(x.to(auto), 2.0), -x)
    decompose()
    assert_same(scale(x.to(auto), 2.0), 2 * x + 1)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_a_dynamic_scalar_changes_without_a_compile(compiled, dtype):
    lower(dynamic_scalars=["by"])
    x = randn(4, dtype=dtype)
    for by in (0.1, 0.2, 0.3, 0.4, 0.5):
        torch.testing.assert_close(scale(x.to(compiled), by).cpu(), scale(x, by))
    assert count("compiles") == 2


def test_an_integer_argument_is_never_a_symbol(dev):
    lower()
    x = randn(4)
    function = torch.compile(lambda x, n: scale(x, 2.0, strides=n), backend="pyxc", dynamic=True)
    for strides in (3, 4, 5, 2):
        want = scale(x, 2.0, strides=strides)
        assert_same([scale(x.to(dev), 2.0, strides=strides), function(x, strides)], [want] * 2)


def test_an_op_with_only_a_cuda_kernel_and_lists_of_tensors(each_mode):
    extend.register_lowering(split)(lambda parts, shift: [-each for each in parts])
    parts = [randn(3), randn(2, 4).t()]
    got = split([each.to(each_mode) for each in parts], None)
    assert_same(got, [-each for each in parts])
    assert got[1].stride() == parts[1].stride()


def test_a_decomposition_may_write_to_an_argument(dev, tmp_path):
    @extend.register_decomposition(scale_)
    def _(x, by):
        x.mul_(by)

    def step(x):
        y = x.sin()
        scale_(y[1:], 3.0)
        return y

    x = randn(4)
    pyxc.export(step, (x,), tmp_path / "m")
    exported = torch.from_numpy(pyxc.load(tmp_path / "m")(x.numpy()))
    got = [step(x.to(dev)), torch.compile(step, backend="pyxc")(x), exported]
    assert_same(got, [step(x)] * 3)


def test_a_decomposition_that_returns_its_argument_gives_a_copy(dev):
    extend.register_decomposition(scale)(lambda x, by, *, strides: x)
    x = torch.ones(3, device=dev)
    scale(x, 1.0).zero_()
    assert x.tolist() == [1, 1, 1]


def refusing(x, by, *, strides):
    raise extend.Unsupported("not today")


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (refusing, "not today"),
        (
            lambda x, by, strides: prims.reshape(x, shape=(2, 2)),
            r"gave \[f32\[2, 2\]\], but its fake",
        ),
        (lambda x, by, strides: None, r"gave \[None\]"),
        (lambda x, by, strides: prims.reverse(x, axes=[0]), "axes"),
    ],
)
def test_a_lowering_that_fails_falls_back_and_says_why(dev, monkeypatch, function, reason):
    extend.register_lowering(scale)(function)
    x = randn(4)
    with pytest.raises(Unsupported, match=reason):
        scale(x.to(dev), 2.0)
    monkeypatch.setenv("PYXC_FALLBACK", "allow")
    assert_same(scale(x.to(dev), 2.0), scale(x, 2.0))


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        (lambda graph: 1 / 0, r"ZeroDivisionError: .*test_extend.py:\d+"),
        (lambda graph: None, "it returned NoneType"),
        (lambda graph: extend.Graph(graph.inputs, graph.nodes), "it changed the graph's"),
        (lambda graph: extend.Graph(graph.inputs, [], graph.outputs), "does not define"),
    ],
)
def test_a_broken_pass_is_named_and_loses_nothing(dev, body, reason, tmp_path, monkeypatch):
    monkeypatch.setenv("PYXC_DUMP_DIR", str(tmp_path))

    @extend.register_pass
    def mine(graph):
        return body(graph)

    x = randn(4)
    y = x.to(dev).sin()
    with pytest.raises(CompileError, match=f"the pass mine failed: .*{reason}"):
        y.cpu()
    assert_same(y, x.sin())


def define_gram(factor=1):
    @torch.library.custom_op("extend_test::gram", mutates_args=(), device_types="cpu")
    def gram(x: torch.Tensor, by: float = 2.0) -> torch.Tensor:
        return torch.from_numpy(x.numpy() @ x.numpy().T * by * factor).t()

    gram.register_fake(lambda x, by=2.0: x.new_empty(len(x), len(x)).t())
    return gram


each_front_end = pytest.mark.parametrize(
    "wrap", [lambda f: f, lambda f: torch.compile(f, backend="pyxc", dynamic=True)]
)


@each_front_end
def test_a_decomposition_has_the_ops_defaults_strides_and_precision(dev, wrap):
    gram, x = define_gram(), randn(3, 4)
    extend.register_decomposition(gram)(lambda x, by: x @ x.t() * by)
    with torch.autocast("pyxc", torch.bfloat16):
        got = wrap(lambda x: gram(x).t().view(-1))(x.to(dev))
    assert_same(got, gram(x).t().view(-1))


@each_front_end
@pytest.mark.parametrize("wrong", [lambda x, by: x, lambda x, by: (x @ x.t()).double()])
def test_a_decomposition_of_another_type_is_refused(dev, wrap, wrong):
    gram = define_gram()
    extend.register_decomposition(gram)(wrong)
    with pytest.raises(Exception, match=r"gram.* but its fake kernel gives torch.float32\[3, 3\]"):
        wrap(lambda x: gram(x))(randn(3, 4).to(dev))


@each_front_end
def test_a_decomposition_may_leave_a_call_to_the_cpu(dev, wrap, allow_fallback):
    def refuse(x, by):
        raise Unsupported("not today")

    gram, x = define_gram(), randn(3, 4)
    extend.register_decomposition(gram)(refuse)
    assert_same(wrap(lambda x: gram(x))(x.to(dev)), gram(x))
    assert count("extend_test::gram") == 1


def test_a_decomposition_whose_size_depends_on_data(dev):
    @torch.library.custom_op("extend_test::positive", mutates_args=())
    def positive(x: torch.Tensor) -> torch.Tensor:
        return x[x > 0]

    positive.register_fake(lambda x: x.new_empty(torch.library.get_ctx().new_dynamic_size()))
    extend.register_decomposition(positive)(lambda x: x[x > 0])
    assert_same(positive(randn(8).to(dev)), positive(randn(8)))


def test_an_op_that_is_defined_again_loses_its_extension(dev, allow_fallback):
    gram, x = define_gram(), randn(3, 4)
    extend.register_lowering(gram)(lambda x, by: prims.matmul(x, prims.transpose(x, order=(1, 0))))
    before = gram(x.to(dev))
    gram = define_gram(factor=5)
    assert_same([before, gram(x.to(dev))], [x @ x.t(), 10 * x @ x.t()])


def test_a_registration_leaves_recorded_calls_as_they_were(dev):
    x = randn(3)
    extend.register_lowering(scale)(lambda x, by, *, strides: -x)
    before = scale(x.to(dev), 2.0)
    decompose()
    assert_same([before, scale(x.to(dev), 2.0)], [-x, 2 * x + 1])


def test_a_registration_reaches_a_function_under_jit(dev):
    x, step = randn(3), pyxc.jit(lambda x: scale(x, 2.0))
    for factor in (2, 3):
        extend.register_decomposition(scale)(lambda x, by, *, strides, factor=factor: x * factor)
        for _ in range(4):
            assert_same(step(x.to(dev)), x * factor)


def test_what_cannot_be_registered_is_refused():
    library = torch.library.Library("extend_test", "FRAGMENT")
    library.define("composite(Tensor x) -> Tensor")
    library.impl("composite", torch.sin, "CompositeImplicitAutograd")
    library.define("view(Tensor(a) x) -> Tensor(a)")
    for op, reason in [
        (torch.sin, "not an op that"),
        ("extend_test::missing", "not an op that"),
        ("scale", "not an op that"),
        (torch.ops.aten.sin, "not a custom op"),
        ("extend_test::composite", "is composite"),
        ("extend_test::view", "returns a view"),
        (scale_, "give it a decomposition"),
    ]:
        with pytest.raises(ExtensionError, match=reason):
            extend.register_lowering(op)(refusing)
    with pytest.raises(ExtensionError, match="no bool, int or float argument 'x'"):
        lower(dynamic_scalars=["x"])
    with pytest.raises(ExtensionError, match="a function with a name"):
        extend.register_pass(lambda graph: graph)


def test_the_example_runs():
    printed = run_python(EXAMPLE / "main.py")
    assert printed.count("of PyTorch") == 3
    assert "= exp " in printed
    assert "= abs " not in printed


def test_a_broken_pass_is_a_warning_in_auto_mode(auto):
    @extend.register_pass
    def mine(graph):
        raise KeyError("nothing")

    def steps():
        for _ in range(8):
            assert_same(x.to(auto).sin(), x.sin())
            pyxc.sync(wait=True)

    x = randn(4)
    with pytest.warns(UserWarning, match="the pass mine failed: KeyError"):
        steps()


@pytest.mark.parametrize("fixed", [extend.static, int])
def test_a_lowering_that_needs_a_size_is_compiled_for_each(compiled, fixed):
    extend.register_lowering(scale)(lambda x, by, *, strides: x * (fixed(x.size) == 5))
    for size in (3, 4, 5, 6):
        assert_same(scale(torch.ones(size).to(compiled), 1.0), torch.ones(size) * (size == 5))
