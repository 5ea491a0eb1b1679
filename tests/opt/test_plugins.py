import sys

import pytest

from pyxc.lower import extensions
from tests.helpers import ROOT, run_python
from tests.opt.commands import pyxc_opt

GRAPH = "graph(%x: f32[4]) {\n  %y = sin %x\n  return %y\n}"
PLUGIN = '''
from pyxc import extend

@extend.register_pass
def {name}(graph):
    """Takes sines for cosines."""
    rule = lambda node: extend.prims.cos(*node.operands) if node.op.name == "sin" else None
    return extend.rewrite(graph, rule)
'''


@pytest.fixture
def plugin(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    (path := tmp_path / "my_plugin.py").write_text(PLUGIN.format(name="swap_sines"))
    yield path
    sys.modules.pop("my_plugin", None)
    extensions.passes.clear()


@pytest.mark.parametrize("flag", ["--swap-sines", "--pass-pipeline=swap-sines", "-O"])
def test_a_plugins_pass_has_a_flag_and_is_part_of_the_pipeline(plugin, flag):
    assert "= cos " in pyxc_opt(flag, "--load-plugin", "my_plugin", stdin=GRAPH).out


def test_check_names_a_plugins_wrong_pass(plugin):
    done = pyxc_opt(f"--load-plugin={plugin}", "-O", "--check", stdin=GRAPH)
    assert done.status == 1
    assert "swap-sines" in done.err
    assert "changed the result" in done.err


def test_a_plugins_pass_is_listed_without_torch(plugin):
    code = f"""import sys, pyxc.opt.cli as cli
cli.main(["--load-plugin", {str(plugin)!r}, "--list-passes"])
assert "torch" not in sys.modules"""
    assert "--swap-sines  Takes sines for cosines." in run_python("-c", code)


@pytest.mark.parametrize(
    ("source", "name", "message"),
    [
        ("", "no_such_plugin", "cannot load the plugin no_such_plugin: ModuleNotFoundError"),
        ("", "folder/my_plugin.py", "cannot load the plugin folder/my_plugin.py"),
        ("", "json.py", "cannot load the plugin json.py"),
        ("1 / 0", "my_plugin", "ZeroDivisionError"),
        (PLUGIN.format(name="cse"), "my_plugin", "needs another name"),
        (PLUGIN.format(name="timing"), "my_plugin", "needs another name"),
    ],
)
def test_a_bad_plugin_is_an_error(plugin, source, name, message):
    plugin.write_text(source)
    sys.path.insert(0, str(plugin.parent))
    done = pyxc_opt("--load-plugin", name, stdin=GRAPH)
    assert (done.status, done.out) == (1, "")
    assert message in done.err


def test_the_example_plugin_lowers_its_op_and_passes_the_check():
    example = ROOT / "examples" / "extension"
    flags = ["--load-plugin", example / "plugin.py", "--lower-aten", "--drop-abs-of-exp", "--check"]
    printed = run_python("-m", "pyxc.opt", example / "step.pxir", *flags)
    assert "= tanh " in printed
    assert "= abs " not in printed
