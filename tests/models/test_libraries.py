"""Optimizers and Hugging Face's libraries, on tiny models with random weights."""

import functools

import pytest
import torch
import transformers as hf
from torch import nn

import pyxc
from examples import fine_tune
from tests.helpers import CPU, assert_same, randint, randn
from tests.manual import run_python_snippets
from tests.models.hugging_face import save_as_pretrained, trained
from tools.checks import kill_check

OPTIMIZERS = {
    **{
        name: (name, {})
        for name, kind in vars(torch.optim).items()
        if isinstance(kind, type) and name not in ("Optimizer", "SparseAdam", "LBFGS")
    },
    "LBFGS": ("LBFGS", {"history_size": 2, "max_iter": 2}),
    "fused AdamW": ("AdamW", {"fused": True, "amsgrad": True, "maximize": True}),
    "fused Adam": ("Adam", {"fused": True, "weight_decay": 0.1, "betas": (0.0, 0.99)}),
    "a rate in a tensor": ("AdamW", {"fused": True, "lr": [0.01]}),
}


@pytest.mark.parametrize("case", OPTIMIZERS)
def test_each_optimizer_settles_on_its_graphs(case, dev, monkeypatch, capsys):
    def train(device):
        torch.manual_seed(0)
        model = nn.Sequential(nn.Linear(6, 8, False), nn.Tanh(), nn.Linear(8, 3, False)).to(device)
        name, options = OPTIMIZERS[case]
        rate = torch.tensor(options["lr"]) if "lr" in options else 0.01
        optimizer = getattr(torch.optim, name)(model.parameters(), **options | {"lr": rate})
        schedule = torch.optim.lr_scheduler.StepLR(optimizer, 3, 0.5)

        def loss(x):
            optimizer.zero_grad()
            (value := model(x).square().mean()).backward()
            return value

        for step in range(11):
            monkeypatch.setenv("PYXC_EXPLAIN", str(int(step >= 6)))
            optimizer.step(functools.partial(loss, randn(4, 6, seed=step).to(device)))
            schedule.step()
            pyxc.sync()
        return list(model.parameters())

    assert_same(train(dev), train(CPU))
    # L-BFGS branches on its data, so it may come to a new graph at any step.
    assert capsys.readouterr().err == "" or case == "LBFGS"


def test_fused_adam_skips_a_step_whose_gradients_overflow(dev):
    weight = torch.ones(2, device=dev, requires_grad=True)
    optimizer, scaler = torch.optim.AdamW([weight], 0.5, fused=True), torch.amp.GradScaler("pyxc")
    for factor, wanted in [(torch.inf, 1), (1, 0.495)]:
        optimizer.zero_grad()
        scaler.scale(weight.sum() * factor).backward()
        scaler.step(optimizer)
        scaler.update()
        assert weight.tolist() == pytest.approx([wanted] * 2)


@pytest.mark.slow
def test_fine_tuning_follows_the_cpu_and_resumes_exactly(dev, tmp_path, capsys):
    save_as_pretrained(tmp_path)

    def losses(folder, *flags):
        fine_tune.main([str(tmp_path / folder), f"--model={tmp_path}", "--steps=8", *flags])
        return [float(line.split()[-1]) for line in capsys.readouterr().out.splitlines()[:-1]]

    unbroken = losses("run")
    # Its last checkpoint is that of step 5.
    assert losses("run") == unbroken[5:]
    ours = losses("plain", "--no-dropout")
    assert ours != unbroken
    assert ours == pytest.approx(losses("cpu", "--no-dropout", "--device=cpu"), abs=5e-3)


@pytest.mark.slow
def test_a_killed_run_resumes_with_the_same_losses(compiled, tmp_path):
    save_as_pretrained(tmp_path)
    unbroken, resumed = kill_check.losses_by_step(tmp_path, f"--model={tmp_path}")
    assert min(resumed) > 1
    assert resumed.items() < unbroken.items()


def test_trainer_follows_the_cpu(dev, tmp_path):
    wanted = trained("cpu", tmp_path / "cpu", use_cpu=True).evaluate()["eval_loss"]
    assert trained("pyxc", tmp_path).evaluate()["eval_loss"] == pytest.approx(wanted, rel=1e-4)


def test_trainer_resumes_its_dropout_with_the_manuals_callback(dev, tmp_path, monkeypatch):
    monkeypatch.setenv("ACCELERATE_TORCH_DEVICE", "pyxc")
    callbacks = [run_python_snippets("training.md")["SeedEachStep"]]
    unbroken, resumed = (
        trained("pyxc", tmp_path, resume, dropout=0.3, callbacks=callbacks).model.classifier.weight
        for resume in (None, tmp_path / "checkpoint-2")
    )
    assert resumed.tolist() == unbroken.tolist()


def test_lora(dev, tmp_path):
    import peft

    def train(device):
        torch.manual_seed(0)
        sizes = {"hidden_size": 16, "intermediate_size": 32, "num_attention_heads": 2}
        base = hf.LlamaForCausalLM(hf.LlamaConfig(vocab_size=50, num_hidden_layers=1, **sizes))
        model, ids = (
            peft.get_peft_model(base, peft.LoraConfig(r=2)).to(device),
            randint(50, 2, 8).to(device),
        )
        optimizer = torch.optim.SGD(model.parameters(), lr=1)
        for _ in range(3):
            model(input_ids=ids, labels=ids).loss.backward()
            optimizer.step()
            optimizer.zero_grad()
        model.save_pretrained(tmp_path)
        model.load_adapter(tmp_path, "saved")
        model.set_adapter("saved")
        return model.merge_and_unload()(ids).logits

    assert_same(train(dev), train(CPU))
