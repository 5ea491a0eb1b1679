"""Like `ranks.py`, for a rank on each of two hosts. Each check ends by losing the link."""

import datetime
import os
import time

import pytest
import torch
import torch.distributed as dist
from torch.distributed.algorithms.ddp_comm_hooks.default_hooks import allreduce_hook
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import DTensor
from torch.nn.parallel import DistributedDataParallel

import pyxc
from tests.capture.device.distributed.ranks import RANK, loss_of, run
from tests.capture.device.distributed.sharding import (
    OWN_ROWS,
    fully_sharded,
    new_model,
    with_optimizer,
)
from tests.helpers import CPU, assert_same, count
from tools.hosts import Host

STEPS, STEPS_BEFORE_CUT = 6, 3
TIMEOUT = datetime.timedelta(seconds=15)
THREADS_AT_START = torch.get_num_threads()


def losses(model, optimizer, place, rows, steps):
    found = []
    for step in steps:
        loss = loss_of(model, step, rows, place)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        found.append(loss.detach().cpu())
    return torch.stack(found)


def assert_has_weights_of(model, alone):
    """Needs no link, since each rank compares its own shards."""
    for ours, whole in zip(model.parameters(), alone.parameters(), strict=True):
        if isinstance(ours, DTensor):
            ours, whole = ours.to_local(), whole.chunk(2)[RANK]
        assert_same(ours, whole)


def assert_matches_one_process(dev, divide):
    assert torch.get_num_threads() == THREADS_AT_START, "a rank that is alone keeps every core"
    alone, model = new_model(), divide(new_model().to(dev), dist.group.WORLD)
    ours = losses(*with_optimizer(model), dev, OWN_ROWS, range(STEPS))
    dist.all_reduce(ours)
    assert_same(ours / 2, losses(*with_optimizer(alone), CPU, slice(None), range(STEPS)))
    assert_has_weights_of(model, alone)
    # Each host has compiled for itself.
    assert count("compiles") > 0
    assert count("replays") == 0
    print("matches one process", flush=True)


def lose_the_link(dev, divide):
    """Raises what training raised. The graphs are compiled by now, so the time-out can be short."""
    dist.barrier()
    alone, layers = new_model(), new_model().to(dev)
    model, optimizer = with_optimizer(divide(layers, dist.new_group(timeout=TIMEOUT)))
    losses(*with_optimizer(alone), CPU, slice(None), range(STEPS_BEFORE_CUT))
    losses(model, optimizer, dev, OWN_ROWS, range(STEPS_BEFORE_CUT))

    def cut_in_backward(module, inputs, output):
        output.register_hook(lambda grad: Host(os.environ["NAMESPACE"]).cut_link())

    if RANK == 0:
        layers[3].register_forward_hook(cut_in_backward)
    dist.barrier()
    start = time.monotonic()
    with pytest.raises(RuntimeError, match=r"(?i)timed out|timeout") as raised:
        losses(model, optimizer, dev, OWN_ROWS, range(STEPS_BEFORE_CUT, STEPS))
    # The time-outs of the collectives that were under way do not add up.
    assert time.monotonic() - start < 2 * TIMEOUT.total_seconds()
    with pytest.raises(RuntimeError):
        losses(model, optimizer, dev, OWN_ROWS, [STEPS_BEFORE_CUT])
    # The optimizer holds the shards, where a failed pass may leave whole weights in the model.
    assert_has_weights_of(torch.nn.ParameterList(optimizer.param_groups[0]["params"]), alone)
    print("raises, and keeps its weights", flush=True)
    raise raised.value


def check(divide):
    def both(dev):
        assert_matches_one_process(dev, divide)
        lose_the_link(dev, divide)

    return both


@check
def ddp(model, group):
    return DistributedDataParallel(model, process_group=group, bucket_cap_mb=5e-4)


@check
def ddp_with_overlap(model, group):
    model = DistributedDataParallel(model, process_group=group, bucket_cap_mb=5e-4)
    model.register_comm_hook(group, allreduce_hook)
    return model


@check
def fsdp(model, group):
    return fully_sharded(model, mesh=DeviceMesh.from_group(group, pyxc.device().type))


if __name__ == "__main__":
    run(globals())
