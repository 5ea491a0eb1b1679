"""Like `ranks.py`, for DDP's communication hooks."""

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.algorithms.ddp_comm_hooks import default_hooks, powerSGD_hook
from torch.distributed.algorithms.ddp_comm_hooks.default_hooks import allreduce_hook
from torch.nn.parallel import DistributedDataParallel
from torch.utils.checkpoint import checkpoint

from tests.capture.device.distributed.ranks import (
    RANK,
    Branches,
    assert_trains_as_one_process,
    loss_of,
    run,
)
from tests.helpers import CPU, assert_same

SMALL_BUCKETS = {"bucket_cap_mb": 1e-5}


def hooked(place, hook, state=None, buckets=SMALL_BUCKETS):
    """After two steps, by when DDP has made its final buckets."""
    torch.manual_seed(0)
    model = DistributedDataParallel(Branches().used.to(place), **buckets)
    model.register_comm_hook(state, hook)
    for step in range(2):
        gradients(model, step, place)
    return model


def gradients(model, step, place):
    model.zero_grad()
    loss_of(model, step, slice(RANK, None, 2), place).backward()
    return [each.grad for each in model.parameters()]


def waits(state, bucket):
    future = allreduce_hook(state, bucket)
    torch.futures.wait_all([future])
    return future


def reduces_during_backward(dev):
    """Rank 0 goes past a bucket that rank 1 has not begun, and stops until it is reduced."""
    answers = []

    def stop(grad):
        dist.send(torch.zeros(1), 1)
        dist.recv(torch.zeros(1), 1)

    def hook_output(module, inputs, output):
        output.register_hook(stop)

    def waits_and_answers(state, bucket):
        future = waits(state, bucket)
        if answers:
            dist.send(answers.pop(), 0)
        return future

    model = hooked(dev, waits_and_answers if RANK else allreduce_hook)
    if RANK == 0:
        model.module[0].register_forward_hook(hook_output)
    else:
        dist.recv(answer := torch.zeros(1), 0)
        answers.append(answer)
    assert_same(gradients(model, 2, dev), gradients(hooked(CPU, allreduce_hook), 2, CPU))


def assert_matches_cpu(dev, hook, make_state=lambda: None, buckets=SMALL_BUCKETS, **tolerances):
    ours, theirs = (
        gradients(hooked(place, hook, make_state(), buckets), 2, place) for place in (dev, CPU)
    )
    torch.testing.assert_close([each.cpu() for each in ours], theirs, **tolerances)


def compressing_hooks(dev):
    wrapped = default_hooks.fp16_compress_wrapper(allreduce_hook)
    for hook in (default_hooks.fp16_compress_hook, wrapped):
        assert_matches_cpu(dev, hook, rtol=2e-3, atol=1e-5)


def hooks_that_wait(dev):
    def low_rank():
        return powerSGD_hook.PowerSGDState(None, start_powerSGD_iter=2, min_compression_rate=1)

    assert_matches_cpu(dev, waits)
    several = gradients(hooked(dev, powerSGD_hook.powerSGD_hook, low_rank()), 2, dev)
    for each in several:
        dist.broadcast(first := each.clone(), 0)
        assert_same(each, first.cpu())
    # With several buckets the CPU hangs, since Gloo's threads start this hook's calls out of order.
    assert_matches_cpu(dev, powerSGD_hook.powerSGD_hook, low_rank, buckets={})


class Recomputed(nn.Module):
    """Its last bucket fills in a backward pass of its own, within the first one's."""

    def __init__(self):
        super().__init__()
        self.layers = Branches().used

    def forward(self, x):
        return self.layers[2:](checkpoint(self.layers[:2], x.requires_grad_(), use_reentrant=True))


def variants(dev):
    torch.manual_seed(0)
    for model, options in [
        (Branches(), {"find_unused_parameters": True}),
        (Branches(), {"static_graph": True}),
        (Branches().used, {"accumulate": True, "gradient_as_bucket_view": True}),
        (Recomputed(), {}),
    ]:
        assert_trains_as_one_process(
            dev, model, torch.optim.AdamW, hook=allreduce_hook, **SMALL_BUCKETS, **options
        )


def uneven_inputs(dev):
    def last_gradients(place):
        model = hooked(place, allreduce_hook)
        with model.join():
            for step in range(1 + RANK):
                found = gradients(model, step, place)
        return found

    assert_same(last_gradients(dev), last_gradients(CPU))


if __name__ == "__main__":
    run(globals())
