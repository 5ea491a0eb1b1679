"""The example apps, on tiny models with random weights, and the slim install."""

import io
import subprocess
import wave
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers as hf

import pyxc
from examples.chat import app as chat
from examples.chat import export as export_assistant
from examples.search import app as search
from examples.search import export as export_encoder
from examples.transcribe import app as transcribe
from examples.transcribe import export as export_transcriber
from tests.models import apps


@pytest.fixture
def slim(pytestconfig, tmp_path):
    """Runs the slim install's Python, isolated from this checkout."""
    if not (python := pytestconfig.getoption("slim_python")):
        return None

    def run(*arguments, typed=""):
        command = [Path(python).absolute(), "-I", *arguments]
        return subprocess.run(command, cwd=tmp_path, input=typed, capture_output=True, text=True)

    return run


@pytest.fixture
def lines_of(slim, capsys, monkeypatch):
    """What an app prints, in the slim install if there is one."""

    def run(app, *arguments, typed=""):
        if slim is None:
            monkeypatch.setattr("sys.stdin", io.StringIO(typed))
            app.main(*map(str, arguments))
            return capsys.readouterr().out.splitlines()
        done = slim(app.__file__, *arguments, typed=typed)
        assert (done.returncode, done.stderr) == (0, "")
        return done.stdout.splitlines()

    return run


@pytest.mark.slow
def test_search(tmp_path, one_build, lines_of):
    apps.save_encoder(tmp_path)
    export_encoder.main(str(tmp_path / "module"), str(tmp_path))
    (tmp_path / "notes.txt").write_text("cats sleep all day\n\na compiler runs\nfast\n")
    best, second, _ = lines_of(
        search, tmp_path / "module", tmp_path / "notes.txt", "a compiler runs"
    )
    assert best == "1.00  a compiler runs"
    assert second < "1.00"


@pytest.mark.slow
def test_chat(tmp_path, one_build, lines_of, monkeypatch):
    # With quantized activations a last bit moves a code, and then a random model's next token.
    ao = export_assistant.ao
    monkeypatch.setattr(ao, "Int8DynamicActivationIntxWeightConfig", ao.IntxWeightOnlyConfig)
    model, words = apps.save_assistant(tmp_path, chat.OPENING + chat.TURN)
    export_assistant.main(str(tmp_path / "module"), str(tmp_path))
    export_assistant.quantize(model)
    questions, end = ["cats sleep", "a compiler runs"], words.token_to_id("<|im_end|>")
    ids, printed = words.encode(chat.OPENING).ids, []
    for question in questions:
        ids += words.encode(chat.TURN.format(question)).ids
        answer = apps.continuation(model, ids, chat.LONGEST_ANSWER, end)
        assert len(set(answer)) > 3
        ids += answer
        printed.append(f"> {words.decode(answer)}\n")
    typed = "\n".join([*questions, "cats " * 320, questions[0]])
    full = "the context of 700 tokens has no room for these; reset the module"
    printed += [f"> \n[A new conversation begins: {full}]\n", printed[0], "> "]
    assert lines_of(chat, tmp_path / "module", typed=typed) == "".join(printed).splitlines()


def write_wave(path, samples, rate):
    """`samples` has a column for each channel."""
    with wave.open(str(path), "wb") as file:
        file.setparams((samples.shape[1], 2, rate, 0, "NONE", ""))
        file.writeframes((samples * 2**15).astype("<i2").tobytes())


@pytest.mark.slow
def test_transcribe(tmp_path, one_build, lines_of):
    model, words = apps.save_transcriber(tmp_path)
    export_transcriber.main(str(tmp_path / "module"), str(tmp_path))
    write_wave(tmp_path / "sound.wav", (sound := apps.chirp(20000))[:, None], 16000)
    extractor = hf.WhisperFeatureExtractor(chunk_length=1)
    parts = extractor(np.split(sound, [16000]), sampling_rate=16000, return_tensors="pt")
    wanted = model.generate(parts.input_features, task="transcribe").tolist()
    assert wanted[0] != wanted[1]
    lines = lines_of(transcribe, tmp_path / "module", tmp_path / "sound.wav")
    assert lines == list(map(words.decode, wanted))


def test_sound_becomes_one_channel_at_16_khz(tmp_path):
    def tone(rate):
        return np.sin(2 * np.pi * 440 * np.arange(rate) / rate)

    write_wave(tmp_path / "sound.wav", np.outer(tone(44100), [0.2, 0.8]), 44100)
    samples = transcribe.read_samples(str(tmp_path / "sound.wav"))
    np.testing.assert_allclose(samples, tone(16000) / 2, atol=1e-4)
    with pytest.raises(SystemExit, match="cannot be read as a"):
        transcribe.read_samples(__file__)


def test_each_command_in_the_slim_install(slim, tmp_path, one_build):
    if slim is None:
        pytest.skip("`make test-slim` runs it")
    for absent in ("torch", "iree.compiler", "psutil", "platformdirs"):
        assert "ModuleNotFoundError" in slim("-c", f"import {absent}").stderr
    pyxc.export(torch.neg, (torch.ones(2),), tmp_path / "module")
    np.save(tmp_path / "x.npy", np.float32([1, 2]))
    (graph,) = (tmp_path / "module").glob("*.pxir")
    for arguments, printed in {
        "--version": pyxc.__version__,
        "doctor": "slim: it runs exported modules",
        "inspect module": "runs here",
        "run module --input x.npy": "[-1. -2.]",
    }.items():
        done = slim("-m", "pyxc.cli", *arguments.split())
        assert (done.returncode, printed in done.stdout) == (0, True), done
    for arguments, reason in {
        ("cache", "info"): "no compile cache",
        ("cache", "clear"): "no compile cache",
        ("rebuild", "module"): "pip install 'iree-base-compiler",
        ("run", graph): "pip install 'iree-base-compiler",
        ("profile", graph): "pip install 'iree-base-compiler",
        ("tune", graph): "pip install 'iree-base-compiler",
    }.items():
        done = slim("-m", "pyxc.cli", *arguments)
        assert (done.returncode, reason in done.stderr) == (1, True), done
        assert done.stderr.startswith("pyxc: error:")
