import importlib
import pkgutil
import re

import pytest
import torch
from torch.utils._pytree import tree_leaves

import pyxc
from pyxc.lower.aten import lowering_for, schemas
from pyxc.lower.aten.registry import aten, lowering
from tests.helpers import CPU, assert_same, count, moved, randn
from tests.lower.aten import cases

FAMILIES = {
    f"{module.name} {name}": family
    for module in pkgutil.iter_modules(cases.__path__)
    for name, family in importlib.import_module(f"{cases.__name__}.{module.name}").FAMILIES.items()
}
CASES = {
    f"{family}: {name}": case for family in FAMILIES for name, case in FAMILIES[family].items()
}


def run(case, device):
    function, *arguments = case
    return function(*moved(arguments, device))


@pytest.mark.parametrize("name", CASES)
def test_the_evaluator_matches_the_cpu(name, dev):
    assert_same(run(CASES[name], dev), run(CASES[name], CPU))


@pytest.mark.parametrize("family", FAMILIES)
def test_a_replay_matches_the_cpu(family, auto):
    for name, case in FAMILIES[family].items():
        assert_same(run(case, auto), run(case, CPU), name)
    assert count("replays") > 0


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.slow
def test_iree_matches_the_cpu(family, compiled):
    results = {name: run(case, compiled) for name, case in FAMILIES[family].items()}
    for name, case in FAMILIES[family].items():
        assert_same(results[name], run(case, CPU), name)
    assert count("executions") == 1


@pytest.mark.parametrize("family", FAMILIES)
def test_every_op_has_a_portable_form(family, dev):
    results = tree_leaves([run(case, dev) for case in FAMILIES[family].values()])
    text = pyxc.dump(*filter(torch.is_tensor, results), stage="stablehlo")
    assert set(re.findall(r'= "?([a-z]+)\.[a-z]', text)) - {"chlo"} == {"stablehlo"}


def test_one_lowering_serves_every_form_of_an_op():
    forms = [aten.add.Tensor, aten.add.Scalar, aten.add_.Tensor, aten.add_.Scalar, aten.add.out]
    assert len({lowering_for(form) for form in forms} - {None}) == 1
    assert schemas.functional_form(aten.normal_.default) is aten.normal_functional.default
    assert lowering_for(aten.div.Tensor_mode) is not lowering_for(aten.div.Tensor)


def test_an_op_cannot_be_registered_twice():
    with pytest.raises(pyxc.PyxcError, match="already has a lowering"):
        lowering(aten.add_.Scalar)(lambda out, x, y, alpha: x)


def test_out_and_foreach_forms(dev):
    def program(device):
        x, out = randn(4).to(device), torch.empty(0, device=device)
        torch.mul(x, 2, out=out)
        both = [x, out]
        torch._foreach_add_(both, torch._foreach_mul(both, [2.0, 3.0]), alpha=0.5)
        return x, out, x.half().add_(out), *torch._foreach_norm(both)

    assert_same(program(dev), program(CPU))
