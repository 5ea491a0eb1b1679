"""Models that torchao has quantized, through each front end."""

import copy
import functools
import json

import numpy as np
import pytest
import torch
from torch import nn
from torch.export import Dim

import pyxc
from pyxc.capture.fx.exporting import comparison, lower
from pyxc.errors import ExportError
from pyxc.ir import prims
from pyxc.ir.dtypes import DType
from pyxc.lower import pipeline
from tests.capture.fx.exporting.evaluation import evaluated
from tests.helpers import CPU, as_tensors, assert_same, count, randint, randn

ao = pytest.importorskip("torchao.quantization")
pt2e = pytest.importorskip("torchao.quantization.pt2e.quantize_pt2e")
x86 = pytest.importorskip("torchao.quantization.pt2e.quantizer.x86_inductor_quantizer")

GROUPS, ASYMMETRIC = ao.PerGroup(16), ao.MappingType.ASYMMETRIC
CONFIGS = {
    "int8 rows": ao.Int8WeightOnlyConfig(),
    "int8 groups": ao.Int8WeightOnlyConfig(granularity=GROUPS),
    "int4 groups": ao.IntxWeightOnlyConfig(torch.int4, GROUPS),
    "int4 asymmetric": ao.IntxWeightOnlyConfig(torch.int4, GROUPS, ASYMMETRIC),
    "int8 axis": ao.IntxWeightOnlyConfig(torch.int8, ao.PerAxis(0), ASYMMETRIC),
    "dynamic int8": ao.Int8DynamicActivationInt8WeightConfig(),
    "dynamic int4": ao.Int8DynamicActivationIntxWeightConfig(torch.int4, GROUPS),
}
PT2E_KINDS = ["per channel", "per tensor", "dynamic"]
WIDTH = 32


@pytest.fixture(autouse=True)
def _fresh():
    torch.compiler.reset()
    torch.manual_seed(0)
    with torch.no_grad():
        yield


@pytest.fixture
def graphs(monkeypatch):
    """Each graph that is optimized from here on."""
    made, optimize = [], pipeline.optimize

    def noting(graph, *rest, **options):
        made.append(graph)
        return optimize(graph, *rest, **options)

    monkeypatch.setattr(pipeline, "optimize", noting)
    return made


def quantized(model, name):
    ao.quantize_(model.eval(), CONFIGS[name])
    return model


def layer(name, dtype=torch.float32):
    return quantized(nn.Sequential(nn.Linear(WIDTH, 24)).to(dtype), name)


def tied():
    model = nn.Sequential(nn.Embedding(40, WIDTH), nn.Linear(WIDTH, 40, bias=False))
    ao.quantize_(model[0], CONFIGS["int4 asymmetric"], lambda *_: True)
    model[1].weight = model[0].weight
    return model.eval()


def converted(kind):
    """A PT2E model and its input. Dynamic quantization applies only to linear layers."""
    layers = [] if kind == "dynamic" else [nn.Conv2d(3, 4, 3, padding=1), nn.ReLU()]
    model = nn.Sequential(*layers, nn.Linear(6, 5)).eval()
    config = x86.get_default_x86_inductor_quantization_config(is_dynamic=kind == "dynamic")
    if kind == "per tensor":
        whole = {"qscheme": torch.per_tensor_symmetric, "ch_axis": None}
        observer = {"observer_or_fake_quant_ctr": ao.pt2e.MinMaxObserver}
        config = _replaced(config, weight=_replaced(config.weight, **whole, **observer))
    x = randn(2, 3, 6, 6)
    traced = torch.export.export(model, (x,), dynamic_shapes=({0: Dim.AUTO},)).module()
    observed = pt2e.prepare_pt2e(traced, x86.X86InductorQuantizer().set_global(config))
    observed(x)
    return pt2e.convert_pt2e(observed), x


def _replaced(settings, **changes):
    return type(settings)(**vars(settings) | changes)


def assert_only_the_input_varies(graph):
    assert len(graph.parameters) == len(graph.inputs) - 1 > 1


def run_through(door, model, x, dev):
    if door == "export":
        return evaluated(model, (x,))[0]("forward", x)
    place = CPU if door == "compile" else dev
    model = copy.deepcopy(model).to(place)
    run = model if door == "device" else torch.compile(model, backend="pyxc", fullgraph=True)
    return run(x.to(place))


DOORS = pytest.mark.parametrize("door", ["export", "compile", "compile on device", "device"])


@DOORS
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_each_configuration_agrees_with_eager(door, dtype, dev):
    class Layers(nn.ModuleList):
        def forward(self, x):
            return torch.stack([each(x) for each in self])

    model, x = Layers(layer(name, dtype) for name in CONFIGS), randn(2, 5, WIDTH, dtype=dtype)
    assert_same(run_through(door, model, x, dev), model(x))


@DOORS
def test_a_tied_embedding_agrees_with_eager(door, dev):
    model, ids = tied(), randint(40, 2, 5)
    assert_same(run_through(door, model, ids, dev), model(ids))


@DOORS
@pytest.mark.parametrize("kind", PT2E_KINDS)
def test_pt2e_agrees_with_eager(door, kind, dev):
    model, x = converted(kind)
    assert_same(run_through(door, model, x, dev), model(x))


def test_an_export_stores_each_inner_tensor_once_by_name(tmp_path):
    model, ids = tied(), randint(40, 1, 7)
    weight, codes = model[0].weight, model[0].weight.qdata
    pyxc.export(model, (randint(40, 2, 5),), tmp_path, dynamic_shapes=({0: Dim("n"), 1: Dim("m")},))
    entry = json.loads((tmp_path / "manifest.json").read_text())["entries"]["forward"]
    assert {each["name"]: each["shape"] for each in entry["weights"]} == {
        # Three panels of 16 rows, with eight codes in a word.
        "0.weight.qdata.words": [3, WIDTH // 8, 16],
        "0.weight.scale.scales": [3, 2, 16],
        "0.weight.zero_point.shifts": [2, 40],
        "0.weight.zero_point.zeros": [40, 2],
    }
    assert model[1].weight is weight
    assert weight.qdata is codes
    assert_same(as_tensors(pyxc.load(tmp_path)(ids.numpy())), model(ids))


def test_an_exported_program_and_a_device_model_are_unwrapped_too(dev):
    model, x = layer("dynamic int8"), randn(3, WIDTH)
    program = torch.export.export(model, (x,))
    for each, example in [(program, x), (copy.deepcopy(model).to(dev), x.to(dev))]:
        assert_same(evaluated(each, (example,))[0]("forward", x), model(x))
    assert list(program.state_dict) == list(model.state_dict())


def test_a_quantized_input_is_refused_by_name():
    weight = layer("int8 rows")[0].weight.detach()
    with pytest.raises(ExportError, match="the input w is a Int8Tensor"):
        lower(lambda x, w: nn.functional.linear(x, w), (randn(3, WIDTH), weight))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_compiled_code_gives_activations_the_codes_that_eager_does(dtype, compiled):
    def codes(x):
        by_row, decomposed = [1, x.shape[1]], torch.ops.quantized_decomposed
        results = [ao.Int8Tensor.from_hp(x, ao.PerRow()).qdata]
        parameters = ao.choose_qparams_affine(x, ASYMMETRIC, by_row, torch.int8)
        results.append(ao.quantize_affine(x, by_row, *parameters, torch.int8))
        for choose in (decomposed.choose_qparams, decomposed.choose_qparams_symmetric):
            parameters = choose.tensor(x, 0, 255, 1e-6, torch.uint8)
            results += [
                *parameters,
                decomposed.quantize_per_tensor(x, *parameters, 0, 255, torch.uint8),
            ]
        return [*results, decomposed.quantize_per_tensor(x, 0.3, 5, -128, 127, torch.int8)]

    # Multiples of half a step lie on the ties, or a last bit away.
    x = torch.cat([randn(300, 511), torch.arange(-255, 256) * 0.15 * torch.ones(2, 1)]).to(dtype)
    for got, wanted in zip(codes(x.to(compiled)), codes(x), strict=True):
        assert torch.equal(got.cpu(), wanted)


@pytest.mark.parametrize("quantizes_first", [True, False])
@pytest.mark.parametrize("compiles", [True, False])
def test_the_device_binds_inner_tensors(quantizes_first, compiles, compiled, graphs):
    model, x = nn.Sequential(nn.Linear(WIDTH, 24)), randn(3, WIDTH)
    wanted = quantized(copy.deepcopy(model), "int4 groups")(x)
    model = quantized(model if quantizes_first else model.to(compiled), "int4 groups").to(compiled)
    pyxc.sync()
    run = torch.compile(model, backend="pyxc") if compiles else model
    assert_same(run(x.to(compiled)), wanted)
    assert_only_the_input_varies(graphs[-1])


@pytest.mark.parametrize("door", ["compile", "compile on device", "device"])
def test_pt2e_weights_are_bound(door, compiled, graphs):
    model, x = converted("per channel")
    wanted, place = model(x), CPU if door == "compile" else compiled
    freezing = functools.partial(torch.compile, backend="pyxc", options={"freeze": True})
    run = model.to(place) if door == "device" else freezing(model.to(place))
    assert_same(run(x.to(place)), wanted)
    assert_only_the_input_varies(graphs[-1])


@pytest.mark.parametrize("on_device", [True, False])
def test_bound_inner_tensors_follow_a_load(on_device, compiled, graphs):
    model, other, x = layer("int8 groups"), layer("int8 groups"), randn(3, WIDTH)
    place = compiled if on_device else CPU
    run = torch.compile(model.to(place), backend="pyxc", options={"freeze": True})
    run(x.to(place)).cpu()
    assert_only_the_input_varies(graphs[-1])
    model.load_state_dict(other.state_dict())
    assert_same(run(x.to(place)), other(x))


def test_dynamic_int8_layers_are_integer_matmuls_in_one_graph(compiled, graphs):
    model = quantized(nn.Sequential(nn.Linear(WIDTH, 24), nn.Linear(24, 5)), "dynamic int8")
    wanted = model(x := randn(3, WIDTH))
    assert_same(model.to(compiled)(x.to(compiled)), wanted)
    assert count("host_reads") == len(graphs) == 1
    assert len(graphs[0].parameters) == 6
    products = [each for each in pipeline.optimize(graphs[0]).nodes if each.op is prims.matmul]
    assert [each.results[0].dtype for each in products] == [DType.i32] * 2


@pytest.mark.parametrize("name", ["int4 groups", "dynamic int8"])
def test_generate_runs_unmodified(name, dev):
    hf = pytest.importorskip("transformers")
    sizes = {"hidden_size": WIDTH, "intermediate_size": 48, "num_attention_heads": 2}
    model = hf.LlamaForCausalLM(hf.LlamaConfig(vocab_size=64, num_hidden_layers=1, **sizes))
    ids, how = randint(64, 1, 5), {"max_new_tokens": 4, "do_sample": False}
    wanted = quantized(copy.deepcopy(model), name).generate(ids, **how)
    assert_same(quantized(model.to(dev), name).generate(ids.to(dev), **how), wanted)


@pytest.mark.parametrize("kind", ["dynamic int8", "dynamic int4", "pt2e"])
def test_the_check_allows_moved_codes_and_nothing_more(kind):
    if kind == "pt2e" and torch.__version__ < "2.12":
        pytest.skip("no code of this model moves there, so it would show nothing")
    model = nn.Sequential(*(nn.Linear(64, 64) for _ in range(6)))
    for each in model:
        nn.init.orthogonal_(each.weight)
    x = randn(32, 64)
    if kind == "pt2e":
        config = x86.get_default_x86_inductor_quantization_config(is_dynamic=True)
        traced = torch.export.export(model, (x,)).module()
        model = pt2e.prepare_pt2e(traced, x86.X86InductorQuantizer().set_global(config))
        model(x)
    model = pt2e.convert_pt2e(model) if kind == "pt2e" else quantized(model, kind)
    points, store = lower(model, (x,))

    def check(result):
        class Engine:
            reset = state = set_state = dict
            run = staticmethod(lambda *_: {points["forward"].result_names[0]: result.numpy()})

        comparison.Checker("forward", points["forward"], store).check(Engine(), "cpu")

    wanted, right = model(x), model(x * (1 + 3e-5 * randn(32, 64, seed=1)))
    assert (right - wanted).abs().max() > 2e-3 * wanted.abs().max()
    check(right)
    one_wrong = torch.from_numpy(np.where(wanted == wanted.max(), 0, wanted))
    for wrong in (wanted * 1.1, wanted + 0.1, one_wrong, wanted.where(wanted < 3, torch.nan)):
        with pytest.raises(ExportError, match="differs from PyTorch"):
            check(wrong)
