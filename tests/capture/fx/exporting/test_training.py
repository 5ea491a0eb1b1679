"""A training step as an entry point, with its optimizer's state as the module's."""

import copy

import pytest
import torch
from torch import nn, optim
from torch.export import Dim
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint

import pyxc
from pyxc.capture.fx.exporting import lower
from pyxc.runtime.modules.engine import Engine
from tests.capture.fx.exporting.evaluation import evaluated
from tests.helpers import as_tensors, assert_same, randint, randn

BATCHES = [(randn(6, 4, seed=seed), randint(3, 6)) for seed in range(4)]
OPTIMIZERS = {
    "SGD": lambda weights: optim.SGD(weights, 0.1),
    "momentum": lambda weights: optim.SGD(weights, 0.1, 0.9, weight_decay=0.1, nesterov=True),
    "Adam": lambda weights: optim.Adam(weights, 0.1, amsgrad=True, foreach=True),
    "AdamW": lambda weights: optim.AdamW(weights, 0.1),
    "fused": lambda weights: optim.AdamW(weights, 0.1, fused=True),
}
USUAL = "optimizer.zero_grad(); loss.backward(); optimizer.step()"


def trainer(make=OPTIMIZERS["AdamW"], statements=USUAL, model=None):
    torch.manual_seed(0)
    model = model or nn.Sequential(nn.Linear(4, 3), nn.Tanh())
    optimizer = make(model.parameters())
    schedule = optim.lr_scheduler.StepLR(optimizer, 9) if "schedule" in statements else None
    names = {"model": model, "optimizer": optimizer, "schedule": schedule, "F": F, "nn": nn}
    first = "loss = F.cross_entropy(model(x), y)"
    exec(f"def step(x, y):\n    {first}\n    {statements}\n    return loss", names)
    return names["step"], model, optimizer


def assert_trains_as_eager(step):
    """Eager runs last, so it also shows that the export left everything as it was."""
    call, state = evaluated(step, BATCHES[0])
    for batch in BATCHES:
        assert_same(call("forward", *batch), step(*batch).detach())
    return state


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_each_optimizer(name):
    assert_trains_as_eager(trainer(OPTIMIZERS[name])[0])


@pytest.mark.parametrize(
    "statements",
    [
        "loss.register_hook(lambda g: g * 2); loss.backward(); optimizer.step(); model.zero_grad()",
        "model.zero_grad(set_to_none=False); loss.backward(); optimizer.step()",
        "optimizer.zero_grad(); loss.backward(); model(x)[y > 0].mean().backward(); "
        "nn.utils.clip_grad_norm_(model.parameters(), 0.1); optimizer.step()",
    ],
)
def test_each_way_to_write_a_step(statements):
    assert_trains_as_eager(trainer(OPTIMIZERS["momentum"], statements)[0])


def test_training_goes_on_from_where_it_was():
    step, model, _ = trainer()
    step(*BATCHES[0])
    gradient = model[0].bias.grad
    lower(step, BATCHES[0])
    assert model[0].bias.grad is gradient
    assert "optimizer.state[0.bias]['exp_avg']" in assert_trains_as_eager(step)


def test_a_schedule_on_a_tensor():
    statements = f"{USUAL}; optimizer.param_groups[0]['lr'].mul_(0.5)"
    step, *_ = trainer(lambda weights: optim.AdamW(weights, torch.tensor(0.2)), statements)
    assert "optimizer.defaults['lr']" in assert_trains_as_eager(step)


def test_tied_frozen_and_unused_weights():
    model = nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 4), nn.Tanh())
    model[1].weight, model[2].unused = model[0].weight, nn.Parameter(randn(2))
    model[0].bias.requires_grad_(False)
    state = assert_trains_as_eager(trainer(OPTIMIZERS["momentum"], model=model)[0])
    assert state[:2] == ["0.weight", "1.bias"]
    assert len(state) == 4


class Checkpointed(nn.Sequential):
    def forward(self, x):
        return checkpoint(super().forward, x, use_reentrant=False)


def test_a_checkpoint_may_not_draw_random_numbers():
    assert_trains_as_eager(trainer(model=Checkpointed(nn.Linear(4, 3), nn.Tanh()))[0])
    with pytest.raises(pyxc.PyxcError, match="turn gradient checkpointing off"):
        lower(trainer(model=Checkpointed(nn.Linear(4, 3), nn.Dropout()))[0], BATCHES[0])


def test_loose_weights_and_an_update_by_hand():
    weight = randn(4, 3).requires_grad_()

    def step(x, y):
        loss = F.cross_entropy(x @ weight, y)
        loss.backward()
        with torch.no_grad():
            weight.sub_(weight.grad)
        weight.grad = None
        return loss

    assert assert_trains_as_eager(step) == ["weight"]


def test_a_gradient_as_the_result():
    def forces(x):
        x = x.clone().requires_grad_()
        with torch.enable_grad():
            (plain,) = torch.autograd.grad(x.softmax(1).square().sum(), x)
        return plain + torch.func.grad(lambda x: x.sin().sum())(x.detach())

    call, _ = evaluated(forces, (randn(2, 3),))
    assert_same(call("forward", randn(2, 3, seed=1)), forces(randn(2, 3, seed=1)))


@pytest.mark.parametrize(
    ("make", "statements", "message"),
    [
        (OPTIMIZERS["SGD"], "loss.backward(); optimizer.step()", "gradient of 0.weight from an"),
        (OPTIMIZERS["SGD"], f"{USUAL}; schedule.step()", r"changes schedule\.last_epoch"),
        (OPTIMIZERS["SGD"], f"{USUAL}; model.requires_grad_(False)", "0.weight.requires_grad"),
        (OPTIMIZERS["SGD"], f"{USUAL}; model.eval()", "put the mode back"),
        (lambda weights: optim.SGD(weights, 0.1, 0.9, 0.5), USUAL, "take one before the export"),
    ],
)
def test_what_a_module_cannot_repeat_is_refused(make, statements, message):
    step, model, optimizer = trainer(make, statements)
    with pytest.raises(pyxc.PyxcError, match=message):
        lower(step, BATCHES[0])
    assert not optimizer.state
    assert model[0].weight.grad is None


@pytest.mark.parametrize("register", ["register_hook", "register_post_accumulate_grad_hook"])
def test_a_hook_on_a_weight_is_not_dropped(register):
    step, model, _ = trainer()
    getattr(model[0].bias, register)(lambda _: None)
    with pytest.raises(pyxc.PyxcError, match=r"0\.bias has a gradient hook"):
        lower(step, BATCHES[0])


class Learner:
    def __init__(self):
        layers = nn.Conv1d(1, 2, 2, bias=False), nn.BatchNorm1d(2), nn.ReLU(), nn.Flatten()
        self.model = nn.Sequential(*layers, nn.Linear(6, 3))
        self.optimizer = optim.Adam(self.model.parameters(), 0.05)

    def train(self, x, y):
        self.optimizer.zero_grad()
        loss = F.cross_entropy(self.model(x[:, None]), y)
        loss.backward()
        self.optimizer.step()
        return loss.item()

    def predict(self, x):
        self.model.eval()
        scores = self.model(x[:, None])
        self.model.train()
        return scores


def test_a_compiled_step_trains_the_weights_that_another_entry_point_reads(exported):
    torch.manual_seed(0)
    learner, rows = Learner(), {0: Dim("rows", min=2)}
    eager = copy.deepcopy(learner)
    module = exported(
        {"train": learner.train, "predict": learner.predict},
        {"train": BATCHES[0], "predict": BATCHES[0][:1]},
        dynamic_shapes={"train": (rows, rows)},
    )
    assert not learner.optimizer.state
    for count, (x, y) in enumerate(BATCHES, 3):
        loss = module.train(x[:count], y[:count])
        assert loss == pytest.approx(eager.train(x[:count], y[:count]), rel=1e-4)
    torch.testing.assert_close(as_tensors(module.predict(x)), eager.predict(x), atol=1e-4, rtol=0)


@pytest.mark.parametrize("is_wrong", [False, True])
def test_the_check_tells_a_gradient_of_pure_rounding_from_a_wrong_one(
    exported, monkeypatch, is_wrong
):
    """A batch norm undoes the bias before it, so Adam's state for that bias is noise."""
    model = nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1d(8))
    model.load_state_dict({"0.weight": randn(8, 4), "0.bias": randn(8)}, strict=False)
    step, state = trainer(optim.Adam, model=model)[0], Engine.state

    def slightly_off(engine):
        return {
            name: x * (1 + 0.01 * ("[0.weight]['exp_avg']" in name)) if x.ndim else x
            for name, x in state(engine).items()
        }

    if is_wrong:
        monkeypatch.setattr(Engine, "state", slightly_off)
        with pytest.raises(pyxc.PyxcError, match=r"differs from PyTorch.*0.weight"):
            exported(step, *BATCHES[0])
    else:
        assert_same(
            as_tensors(exported(step, *BATCHES[0])(*BATCHES[1])), step(*BATCHES[1]).detach()
        )
