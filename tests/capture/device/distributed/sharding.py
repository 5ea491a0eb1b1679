"""Like `ranks.py`, for models whose weights are divided among the ranks."""

import functools
import os

import torch
import torch.distributed.checkpoint as checkpoint
from torch import nn
from torch.distributed import fsdp
from torch.distributed.checkpoint.state_dict import (
    StateDictOptions,
    get_model_state_dict,
    get_state_dict,
    set_state_dict,
)
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp.wrap import ModuleWrapPolicy
from torch.distributed.tensor import parallel
from torch.nn.utils import clip_grad_norm_

import pyxc
from tests.capture.device.distributed.ranks import RANK, batch, loss_of, run
from tests.helpers import CPU, assert_same, count
from tools import models

OWN_ROWS = slice(RANK, None, 2)


def new_model():
    torch.manual_seed(0)
    # An odd width, so that the shards need padding.
    return models.mlp(6, 15, 16, 3)


def fully_sharded(model, **options):
    for each in [*model[::2], model]:
        fsdp.fully_shard(each, **options)
    return model


def outputs(model, optimizer, place, rows=OWN_ROWS, steps=range(7), clip=None):
    """An evaluation after each step, which would show a stale weight."""
    found = []
    for step in steps:
        pyxc.metrics.reset()
        loss_of(model, step, rows, place).backward()
        if clip:
            clip(model)
        optimizer.step()
        optimizer.zero_grad()
        with torch.no_grad():
            found.append(model(batch(step, slice(None), place)[0]).cpu())
        assert step < 5 or count("compiles") == 0
    return found


def with_optimizer(model):
    # PyTorch's `foreach` ops refuse a mix of plain tensors and `DTensor`s.
    is_uniform = len({type(each) for each in model.parameters()}) == 1
    return model, torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9, foreach=is_uniform)


def clip(model):
    if isinstance(model, fsdp.FullyShardedDataParallel):
        model.clip_grad_norm_(0.1)
    else:
        clip_grad_norm_(model.parameters(), 0.1)


def assert_trains_as_one_process(dev, divide, rows=OWN_ROWS, clip=clip):
    alone, divided = new_model(), divide(new_model().to(dev))
    wanted = outputs(*with_optimizer(alone), CPU, slice(None), clip=clip)
    assert_same(outputs(*with_optimizer(divided), dev, rows, clip=clip), wanted)
    whole = get_model_state_dict(divided, options=StateDictOptions(full_state_dict=True))
    assert_same([whole[name] for name in alone.state_dict()], list(alone.parameters()))


def fully_shard(dev):
    assert_trains_as_one_process(dev, fully_sharded)


def fully_shard_options(dev):
    assert_trains_as_one_process(dev, lambda m: fully_sharded(m, reshard_after_forward=False))
    offload = fsdp.CPUOffloadPolicy()
    assert_trains_as_one_process(dev, lambda m: fully_sharded(m, offload_policy=offload))
    half = fsdp.MixedPrecisionPolicy(torch.bfloat16, torch.float32)
    ours, theirs = (
        fully_sharded(new_model().to(place), mp_policy=half, mesh=init_device_mesh(place.type, [2]))
        for place in (dev, CPU)
    )
    assert_same(outputs(*with_optimizer(ours), dev), outputs(*with_optimizer(theirs), CPU))


def fsdp_wrapper(dev):
    each_layer = ModuleWrapPolicy([nn.Linear])
    for options in ({}, {"use_orig_params": True}, {"cpu_offload": fsdp.CPUOffload(True)}):
        wrap = functools.partial(
            fsdp.FullyShardedDataParallel, auto_wrap_policy=each_layer, device_id=dev, **options
        )
        assert_trains_as_one_process(dev, wrap)


def tensor_parallel(dev):
    plan = {"2": parallel.ColwiseParallel(), "4": parallel.RowwiseParallel()}
    mesh = init_device_mesh(dev.type, (2,))
    assert_trains_as_one_process(
        dev, lambda model: parallel.parallelize_module(model, mesh, plan), slice(None), clip=None
    )


def resumes(dev):
    def state(model, optimizer):
        return dict(zip(("model", "optimizer"), get_state_dict(model, optimizer), strict=True))

    unbroken, resumed = (with_optimizer(fully_sharded(new_model().to(dev))) for _ in range(2))
    outputs(*unbroken, dev, steps=range(2))
    checkpoint.save(state(*unbroken), checkpoint_id=os.environ["CHECKPOINT"])
    checkpoint.load(saved := state(*resumed), checkpoint_id=os.environ["CHECKPOINT"])
    set_state_dict(*resumed, model_state_dict=saved["model"], optim_state_dict=saved["optimizer"])
    assert_same(*(outputs(*each, dev, steps=range(2, 4)) for each in (resumed, unbroken)))


if __name__ == "__main__":
    run(globals())
