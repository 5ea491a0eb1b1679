"""pyxc's public surface, as a set of facts. A later release may add facts, and must keep these."""

import argparse
import contextlib
import inspect
import os
from unittest import mock

import torch

import pyxc
from pyxc import cli, extend
from pyxc.ir import prims  # noqa: F401  (it defines the primitives)
from pyxc.ir.dtypes import DType
from pyxc.ir.primitive import PRIMITIVES
from pyxc.opt import cli as opt
from pyxc.runtime.modules.module import Module

# The names of `torch.pyxc` that the manual lists.
DEVICE_MODULE = """manual_seed manual_seed_all initial_seed get_rng_state set_rng_state synchronize
    is_available device_count current_device""".split()
# Each setting is tried with each of these.
VALUES = "cpu vulkan cuda auto compiled reference warn allow error 0 1 2.5".split()


def facts():
    pyxc.device()
    commands = [*_flags("pyxc", _parser_of(cli.main)), *_flags("pyxc-opt", _parser_of(opt.main))]
    counters = [f"counter {name}" for name in pyxc.metrics.counters() if "::" not in name]
    return {*_names(), *_settings(), *counters, *commands, *_ir()}


def _names():
    for title, owner, names in [
        ("pyxc", pyxc, pyxc.__all__),
        ("pyxc.metrics", pyxc.metrics, pyxc.metrics.__all__),
        ("pyxc.extend", extend, extend.__all__),
        ("torch.pyxc", torch.pyxc, DEVICE_MODULE),
        ("module", Module, ["reset", "session", "set_state", "state"]),
    ]:
        for name in filter(lambda name: hasattr(owner, name), names):
            yield f"name {title}.{name}"
            if inspect.isroutine(function := getattr(owner, name)):
                yield from _parameters(f"{title}.{name}", function)
    yield from (
        f"name tensor.{each}" for each in ("pyxc", "is_pyxc") if hasattr(torch.Tensor, each)
    )


def _parameters(title, function):
    parameters = inspect.signature(function).parameters.values()
    named = [
        each for each in parameters if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)
    ]
    yield f"call {title} needs ({', '.join(p.name for p in named if p.default is p.empty)})"
    for place, each in enumerate(parameters):
        by_name = each.kind in (each.KEYWORD_ONLY, each.VAR_KEYWORD)
        default = "" if each.default is each.empty else f"={each.default!r}"
        where = "by name" if by_name else f"at {place}"
        yield f"call {title} takes {each.name}{default} {where}, {each.kind.description}"


def _settings():
    kind = type(pyxc.config)
    others = {name: value for name, value in os.environ.items() if not name.startswith("PYXC_")}

    def value_of(name, **variables):
        # The default of `execution` follows the process's own target.
        environment = mock.patch.dict(os.environ, others | variables, clear=True)
        with environment, mock.patch("pyxc.settings.config", fresh := kind()):
            return getattr(fresh, name)

    for name in [name for name in dir(kind) if not name.startswith("_")]:
        variable, taken = f"PYXC_{name.upper()}", {}
        # The cache's folder depends on the machine.
        yield f"setting {name}" + ("" if name == "cache_dir" else f" is {value_of(name)!r}")
        for text in VALUES:
            with contextlib.suppress(pyxc.PyxcError):
                taken[text] = value_of(name, **{variable: text})
        for text in ["1"] if len(taken) == len(VALUES) else taken:
            yield f"setting {name} is {taken[text]} with {variable}={text}"


def _parser_of(main):
    with mock.patch.object(argparse.ArgumentParser, "parse_args", autospec=True) as parse:
        parse.side_effect = SystemExit
        with contextlib.suppress(SystemExit):
            main([])
    return parse.call_args.args[0]


def _flags(command, parser):
    yield f"command {command} needs {sum(each.required for each in parser._actions)} arguments"
    for action in parser._actions:
        if isinstance(action.choices, dict):
            for name, inner in action.choices.items():
                yield from _flags(f"{command} {name}", inner)
            continue
        for flag in action.option_strings or ["ARGUMENT"]:
            value = "" if action.nargs == 0 or not action.option_strings else " VALUE"
            yield f"command {command} {flag}{value}"
            yield from (f"command {command} {flag}={each}" for each in action.choices or ())


def _ir():
    yield from (f"dtype {each.name}" for each in DType)
    for name, op in PRIMITIVES.items():
        attributes, defaults = op.signature.attributes, op.signature.defaults
        yield f"op {name} needs ({', '.join(sorted(attributes.keys() - defaults.keys()))})"
        yield from (f"op {name} takes {each}={value!r}" for each, value in defaults.items())
