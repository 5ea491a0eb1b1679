"""The examples in C, C++, Rust and a browser, on tiny models with random weights."""

import io
import os
import random
import re
import shutil
import subprocess

import numpy as np
import pytest

import pyxc
from examples.chat import app as chat
from examples.chat import export as export_assistant
from examples.search import export as export_encoder
from pyxc.bundle import write_bundle
from pyxc.integrations.transformers import export
from tests.helpers import ROOT
from tests.models import apps
from tools import browsers
from tools.bundles import WasmModel, make

pytestmark = pytest.mark.slow
EXAMPLES = ROOT / "examples"


def run(*command, check=True, typed="", **variables):
    command = list(map(str, command))
    done = subprocess.run(
        command, input=typed, capture_output=True, text=True, env=os.environ | variables
    )
    assert not (check and done.returncode), done.stdout + done.stderr
    return done


@pytest.fixture(scope="module")
def writer(tmp_path_factory, one_build):
    """The model, and the folder of its bundle."""
    folder = tmp_path_factory.mktemp("writer")
    export(model := apps.writer(), folder / "module", context=128)
    write_bundle(folder / "module", "c", folder, "writer")
    return model, folder


@pytest.fixture(scope="module")
def encoder(tmp_path_factory, one_build):
    folder = tmp_path_factory.mktemp("encoder")
    apps.save_encoder(folder)
    export_encoder.main(str(folder / "module"), str(folder))
    return folder / "module"


@pytest.mark.parametrize("sanitizers", ["address,undefined", "thread"])
def test_c(writer, needs, tmp_path, sanitizers):
    needs("cc", "setarch")
    (model, folder), program = writer, tmp_path / "generate"
    sources = EXAMPLES / "c/generate.c", folder / "writer.c", folder / "writer_kernels.o"
    flags = "-std=c99", "-Wall", "-Werror", f"-fsanitize={sanitizers}", "-fno-sanitize-recover=all"
    run("cc", *flags, f"-I{folder}", *sources, "-lm", "-pthread", "-o", program)

    def generate(weights, *prompts):
        # The sanitizers of gcc 12 need addresses that are less random than new kernels make them.
        texts = (",".join(map(str, each)) for each in prompts)
        return run("setarch", "--addr-no-randomize", program, weights, *texts, check=False)

    good = [[2, 3, 4], [7], [5, 6] * 40]
    done = generate(folder / "writer.weights", *good, [], [1] * 129, [3, 10], [-1], [1] * 120)
    assert (done.returncode, done.stderr) == (1, "")
    lines = done.stdout.splitlines()
    assert lines[:3] == [",".join(map(str, apps.continuation(model, x, 16))) for x in good]
    assert [each.split(":")[0] for each in lines[3:]] == [f"error {n}" for n in (1, 1, 2, 2, 3)]

    (tmp_path / "cut").write_bytes((folder / "writer.weights").read_bytes()[:-4096])
    done = generate(tmp_path / "cut", [2])
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (1, "", 1)
    assert "is damaged" in done.stderr


def built(program, *arguments):
    """The command that runs a C program, with sanitizers."""
    flags = (
        "-std=c99",
        "-Wall",
        "-Werror",
        "-fsanitize=address,undefined",
        "-fno-sanitize-recover=all",
    )
    run("cc", *flags, f"-I{EXAMPLES / 'chat'}", *arguments, "-lm", "-pthread", "-o", program)
    return "setarch", "--addr-no-randomize", program


def test_the_chat_in_c_says_what_the_app_does(needs, one_build, tmp_path, monkeypatch, capsys):
    needs("cc", "setarch")
    apps.save_assistant(tmp_path, chat.OPENING + chat.TURN)
    export_assistant.main(str(module := tmp_path / "module"), str(tmp_path))
    write_bundle(module, "c", bundle := tmp_path / "bundle", "model")
    sources = *EXAMPLES.glob("chat/*.c"), bundle / "model.c", bundle / "model_kernels.o"
    program = *built(tmp_path / "chat", f"-I{bundle}", *sources), bundle / "model.weights"
    typed = f"cats sleep\na compiler runs\n{'cats ' * 350}\ncats sleep"
    monkeypatch.setattr("sys.stdin", io.StringIO(typed))
    chat.main(str(module))
    said = run(*program, module / "tokenizer.txt", typed=typed).stdout, capsys.readouterr().out
    # Each runtime has its own words for which argument broke the limit.
    in_c, in_python = (re.sub(r"(must be 1 to 700)\W.*", r"\1", each) for each in said)
    assert in_c == in_python
    assert "must be 1 to 700" in in_c
    (tmp_path / "cut").write_text((module / "tokenizer.txt").read_text()[:200])
    assert "is not the tokenizer.txt" in run(*program, tmp_path / "cut", check=False).stderr


def test_the_tokenizer_in_c_agrees_with_the_library(needs, tmp_path):
    needs("cc", "setarch")
    parts = [*"ast'  \n\t.<17é²猫😀\u00a0\u0301\u2003", *"'ll 're 'S the <|im_end|> <|im_".split()]
    choose = random.Random(0).choices
    texts = ["".join(choose(parts, k=length % 30)) for length in range(3000)]
    # The tokenizer lacks the byte of "z".
    words, texts = apps.byte_level_tokenizer(texts, 2000), [*texts, "azs z"]
    (tmp_path / "tables").write_text(export_assistant.tables_for_c(words))
    program = built(
        tmp_path / "encode", EXAMPLES / "chat/tokenizer.c", ROOT / "tests/bundle/encode.c"
    )
    printed = run(
        *program, tmp_path / "tables", typed="".join(f"{text}\0" for text in texts)
    ).stdout
    got = [list(map(int, line.split())) for line in printed.splitlines()]
    assert got == [each.ids for each in words.encode_batch(texts)]


def test_cpp(encoder, needs, tmp_path):
    needs("c++", "cmake", "make")
    write_bundle(encoder, "c", tmp_path / "bundle", "encoder")
    run("cmake", "-S", EXAMPLES / "cpp", "-B", tmp_path, f"-DBUNDLE={tmp_path / 'bundle'}")
    run("cmake", "--build", tmp_path)
    texts = [[2, 3, 4], [6, 7], [5, 8, 9] * 100]
    command = tmp_path / "similarity", tmp_path / "bundle/encoder.weights"
    printed = run(*command, *(" ".join(map(str, each)) for each in texts)).stdout.split()
    module = pyxc.load(encoder)
    first, *others = (module(np.array([x]), np.ones((1, len(x)), int))[0] for x in texts)
    assert list(map(float, printed)) == pytest.approx([first @ x for x in others], abs=1e-4)
    assert "out of range" in run(*command, "2", "10", check=False).stderr


def test_cmake_builds_run(encoder, needs, tmp_path):
    needs("cc", "cmake", "make")
    write_bundle(encoder, "c", tmp_path, "encoder")
    run("cmake", "-S", tmp_path, "-B", tmp_path / "build")
    run("cmake", "--build", tmp_path / "build")
    np.save(tmp_path / "ones.npy", np.ones((2, 3), np.int64))
    assert (
        "float32[2, 16]"
        in run(tmp_path / "build/run", *["--input", tmp_path / "ones.npy"] * 2).stdout
    )


def test_rust(writer, needs, tmp_path):
    import torch

    needs("cargo", "make")
    (model, folder), prompt = writer, [2, 3, 4]
    make(folder, "libwriter.a", "CFLAGS=-O0")
    project = shutil.copytree(EXAMPLES / "rust", tmp_path / "rust") / "Cargo.toml"
    command = "cargo", "run", "--offline", "--manifest-path", project, "--"
    printed = run(*command, folder / "writer.weights", *prompt, BUNDLE=str(folder)).stdout
    firsts = model(torch.tensor([prompt])).logits[0, -1].topk(3).indices.tolist()
    branches = [[first, *apps.continuation(model, [*prompt, first], 7)] for first in firsts]
    assert printed.splitlines() == list(map(str, branches))


def test_the_page_searches_as_one_types(encoder, needs, pytestconfig, tmp_path, monkeypatch):
    # The browser's own use of Vulkan is not for the layer to check.
    monkeypatch.delenv("VK_INSTANCE_LAYERS", raising=False)
    needs("chromium", "node")
    if not (EXAMPLES / "web/node_modules").exists() and not pytestconfig.getoption("require_tools"):
        pytest.skip("it needs `npm install` in examples/web")
    site = shutil.copytree(
        EXAMPLES / "web", tmp_path / "site", ignore=shutil.ignore_patterns("encoder")
    )
    in_node = WasmModel.of(encoder, site / "encoder")
    shutil.copy(encoder / "tokenizer.json", site / "encoder")
    (site / "notes.txt").write_text("cats sleep all day\n\na compiler runs\nfast\n")
    with browsers.page_of(site) as page:
        for text in ("a compiler runs", "cats sleep all day"):
            page.fill("#query", "")
            page.type("#query", text)
            page.wait_for_selector(f"li:first-child:has(meter[title='1.00']):text-is('{text}')")
        assert page.locator("li").count() == 3
        in_browser = page.evaluate("""async () => {
          const model = await (await import("./encoder/model.mjs")).load();
          const tensor = (...numbers) => ({ data: BigInt64Array.of(...numbers), shape: [1, 3] });
          return [...model.forward(tensor(2n, 3n, 4n), tensor(1n, 1n, 1n)).data];
        }""")
    ids, mask = np.array([[2, 3, 4]]), np.ones((1, 3), int)
    assert in_browser == in_node.call("forward", ids, mask)[0][0].tolist()
    np.testing.assert_allclose(in_browser, pyxc.load(encoder)(ids, mask)[0], atol=1e-6)
    in_node.close()
