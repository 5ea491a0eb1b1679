"""What each rank runs for `test_distributed.py`, under `torchrun`."""

import copy
import datetime
import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as checkpoint
from torch import nn
from torch.distributed import _functional_collectives as functional
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict
from torch.distributed.optim import ZeroRedundancyOptimizer
from torch.nn.parallel import DistributedDataParallel

import pyxc
from tests.helpers import CPU, assert_same, count, randint, randn
from tools import models

RANK = int(os.environ["RANK"])


def warns_when_alone(dev):
    with pytest.warns(UserWarning, match="may be training alone"):
        torch.optim.SGD(nn.Linear(1, 1).to(dev).parameters()).step()


def collectives(dev):
    def results(place, async_op):
        def numbers(*shape):
            return (randn(*shape, seed=RANK).to(place) * 2).T

        def room(*shape):
            return torch.zeros(shape, device=place)

        root = RANK == 0
        x, y, z = (
            numbers(3, 2).contiguous(),
            room(4)[1:3].add_(RANK + 1),
            numbers(2, 2).contiguous(),
        )
        parts, whole, half, share = [room(2, 3), room(2, 3)], room(4, 3), room(1, 3), room(2, 3)
        gathered, dealt = [room(2, 3), room(2, 3)] if root else None, room(2, 3)
        given = numbers(3, 2).contiguous()
        calls = [
            lambda **how: dist.all_reduce(x, **how),
            lambda **how: dist.broadcast(y, 1, **how),
            lambda **how: dist.all_reduce(z, dist.ReduceOp.MAX, **how),
            lambda **how: dist.all_gather(parts, given, **how),
            lambda **how: dist.all_gather_single(whole, given, **how),
            lambda **how: dist.reduce_scatter_single(half, given, **how),
            lambda **how: dist.reduce_scatter(share, [given, given + 1], **how),
            lambda **how: dist.gather(given, gathered, 0, **how),
            lambda **how: dist.scatter(dealt, [given, -given] if root else None, 0, **how),
            dist.barrier,
        ]
        for work in [call(async_op=async_op) for call in calls]:
            assert work is None or work.wait()
        received = room(2, 3)
        for work in [dist.irecv(received, 1 - RANK), dist.isend(given, 1 - RANK)]:
            work.wait()
        return x, y, z, parts, whole, half, share, gathered, dealt, received

    for async_op in (False, True):
        assert_same(results(dev, async_op), results(CPU, async_op))
    objects = [None, None]
    dist.all_gather_object(objects, {"rank": RANK, "tensor": torch.ones(1).to(dev) * RANK})
    assert [(each["rank"], each["tensor"].item()) for each in objects] == [(0, 0), (1, 1)]


def delivery(dev):
    def started():
        x = torch.full([2], RANK + 1.0, device=dev)
        return x, dist.all_reduce(x, async_op=True)

    x, work = started()
    dist.barrier()
    x /= 2
    assert work.result()[0].tolist() == x.tolist() == [1.5, 1.5]

    x, _ = started()
    dist.broadcast(x, 0)
    assert x.tolist() == [3, 3]

    if RANK == 1:
        dist.recv(torch.zeros(1), 0)
    (x, _), (_, last) = started(), started()
    if RANK == 0:
        with pytest.raises(RuntimeError, match=r"(?i)timed out"):
            last.wait(datetime.timedelta(seconds=0.1))
        dist.send(torch.zeros(1), 1)
    last.wait()
    assert x.tolist() == [3, 3]

    # A receive takes no turn, or the collective that comes before its send would never end.
    received = torch.zeros(2, device=dev)
    receiving = dist.irecv(received, 1 - RANK)
    (earlier, _), (_, last) = started(), started()
    last.wait()
    dist.send(earlier, 1 - RANK)
    receiving.wait()
    assert received.tolist() == [3, 3]


def memory_that_is_written(dev):
    # Rank 0 must get past both calls before rank 1 makes either.
    flat = torch.arange(4.0, device=dev)
    if RANK == 1:
        dist.recv(torch.zeros(1), 0)
    works = [dist.all_reduce(half, async_op=True) for half in flat.chunk(2)]
    if RANK == 0:
        dist.send(torch.zeros(1), 1)
    assert works[-1].wait()
    assert flat.tolist() == [0, 2, 4, 6]

    square = torch.arange(4.0, device=dev).view(2, 2)
    work = dist.all_reduce(square, async_op=True)
    square.t_()
    assert dist.barrier(async_op=True).get_future().wait() == []
    assert work.wait()
    assert square.tolist() == [[0, 4], [2, 6]]

    roomy = torch.full([4], -1.0, device=dev)
    for work in [dist.irecv(roomy, 1 - RANK), dist.isend(torch.ones(2, device=dev), 1 - RANK)]:
        work.wait()
    assert roomy.tolist() == [1, 1, -1, -1]


def functional_collectives(dev):
    def results(place):
        pair, group = [randn(2, 3, seed=n + RANK).to(place) for n in (0, 2)], dist.group.WORLD
        made = [
            *functional.all_reduce_coalesced(pair, "sum", group),
            *functional.all_gather_into_tensor_coalesced(pair, group),
            *functional.reduce_scatter_tensor_coalesced(pair, "sum", [0, 0], group),
        ]
        # Other collectives come between the waits for one call's results.
        return [(each + 0, functional.all_reduce(each, "max", group) + 0) for each in made]

    assert_same(results(dev), results(CPU))


def bad_data_leaves_no_reduction_behind(dev):
    layers = nn.Sequential(nn.Embedding(3, 2), nn.Linear(2, 2)).to(dev)
    model = DistributedDataParallel(layers, bucket_cap_mb=1e-5)
    for _ in range(2):
        model(torch.tensor([1], device=dev)).sum().backward()
    if RANK == 0:
        with pytest.raises(IndexError):
            model(torch.tensor([7], device=dev)).sum().backward()
    dist.all_reduce(total := torch.ones(5, device=dev))
    assert total.tolist() == [2] * 5


def barriers_beside_cpu_collectives(dev):
    """Gloo's thread needs the GIL to free each tensor, and holds the lock that a barrier takes."""
    dist.all_reduce(torch.ones(1, device=dev))
    for _ in range(2000):
        dist.all_reduce(torch.ones(1), async_op=True)
        dist.barrier()
    dist.all_reduce(total := torch.ones(1, device=dev))
    assert total.item() == 2


def barrier_of_another_group(dev):
    """`async_save` makes one, in its own thread, at any moment."""
    group, model = dist.new_group(backend="gloo"), Branches().used

    def meet(grad):
        if grad.device == dev:
            with ThreadPoolExecutor() as pool:
                pool.submit(dist.barrier, group).result()

    def hook_output(module, inputs, output):
        output.register_hook(meet)

    model[0].register_forward_hook(hook_output)
    for each in model.parameters():
        dist.broadcast(each.data, 0)
    assert assert_trains_as_one_process(dev, model, torch.optim.AdamW, bucket_cap_mb=1e-5) == 2


def uneven_inputs(dev):
    def train(place):
        torch.manual_seed(0)
        model = DistributedDataParallel(Branches().used.to(place))
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
        with model.join(divide_by_initial_world_size=False):
            for step in range(2 + RANK):
                loss_of(model, step, slice(RANK, None, 2), place).backward()
                optimizer.step()
                optimizer.zero_grad()
        return list(model.parameters())

    assert_same(train(dev), train(CPU))


def shared_statistics(dev):
    for shape, affine, dtype in [
        ((7, 3, 2, 2), True, torch.float32),
        ((7, 3), False, torch.float64),
        ((7, 3, 4), True, torch.bfloat16),
    ]:
        x, grad = (randn(*shape, seed=seed, dtype=dtype) + seed for seed in (0, 1))
        whole = nn.BatchNorm2d if len(shape) == 4 else nn.BatchNorm1d
        alone = whole(3, affine=affine, dtype=torch.promote_types(dtype, torch.float32))
        for each in alone.parameters():
            each.data.copy_(randn(3))
        shared = nn.SyncBatchNorm.convert_sync_batchnorm(copy.deepcopy(alone)).to(dev)
        rows = torch.arange(7).split([2, 5])[RANK]
        part = x[rows].to(dev).requires_grad_()
        got, wanted = shared(part), alone(x.requires_grad_())
        got.backward(grad[rows].to(dev))
        wanted.backward(grad)
        assert_same([got, part.grad], [wanted[rows], x.grad[rows]])
        assert_same(list(shared.buffers()), list(alone.buffers()))
        for ours, theirs in zip(shared.parameters(), alone.parameters(), strict=True):
            dist.all_reduce(ours.grad)
            assert_same(ours.grad, theirs.grad)


def other_backends(dev):
    for backend in ("gloo", "undefined"):
        group = dist.new_group(backend=backend)
        model = DistributedDataParallel(
            Branches().to(dev), process_group=group, find_unused_parameters=True
        )
        model(torch.ones(6, device=dev)).sum().mul(RANK).backward()
        dist.barrier(group)
        assert model.module.used[-1].bias.grad.tolist() == [0.5] * 3


class Branches(nn.Module):
    def __init__(self):
        super().__init__()
        self.used, self.spare = models.mlp(6, 16, 16, 3), nn.Linear(6, 3)

    def forward(self, x):
        return self.used(x)


def batch(step, rows, place):
    return randn(8, 6, seed=step)[rows].to(place), randint(3, 8, seed=step)[rows].to(place)


def loss_of(model, step, rows, place):
    inputs, targets = batch(step, rows, place)
    return models.classification_loss(model(inputs), targets)


def assert_trains_as_one_process(
    dev, model, make_optimizer, accumulate=False, hook=None, **options
):
    """Returns how many graphs the last step took."""
    alone = copy.deepcopy(model)
    plain = torch.optim.AdamW(alone.parameters(), lr=0.01)
    shared = DistributedDataParallel(model.to(dev), **options)
    if hook:
        shared.register_comm_hook(None, hook)
    optimizer, compiles = make_optimizer(shared.parameters(), lr=0.01), []
    for step in range(8):
        pyxc.metrics.reset()
        parts = torch.arange(8).chunk(2)[RANK].chunk(2 if accumulate else 1)
        for rows in parts[:-1]:
            with shared.no_sync():
                (loss_of(shared, step, rows, dev) / len(parts)).backward()
        (loss_of(shared, step, parts[-1], dev) / len(parts)).backward()
        loss_of(alone, step, slice(None), CPU).backward()
        for each in (optimizer, plain):
            each.step()
            each.zero_grad()
        pyxc.sync(wait=True)
        compiles.append(count("compiles"))
    graphs = sum(record.hits for record in pyxc.support.stats.graphs.values())
    assert compiles[5:] == [0] * 3
    assert_same(list(model.parameters()), list(alone.parameters()))
    return graphs


def ddp(dev):
    torch.manual_seed(0)
    # A bucket for each parameter, and still one graph before the reduction and one after.
    model = models.mlp(6, 16, 16, 3)
    assert assert_trains_as_one_process(dev, model, torch.optim.AdamW, bucket_cap_mb=1e-5) == 2


def variants(dev):
    def zero(parameters, lr):
        return ZeroRedundancyOptimizer(parameters, torch.optim.AdamW, lr=lr)

    torch.manual_seed(0)
    cases = [
        (Branches(), torch.optim.AdamW, {"find_unused_parameters": True}),
        (Branches(), torch.optim.AdamW, {"static_graph": True}),
        (Branches().used, torch.optim.AdamW, {"accumulate": True, "gradient_as_bucket_view": True}),
        (Branches().used, zero, {}),
    ]
    for model, make_optimizer, options in cases:
        assert assert_trains_as_one_process(dev, model, make_optimizer, **options) <= 4


def resumes(dev):
    def start():
        model = DistributedDataParallel(nn.Sequential(nn.Dropout(), Branches().used).to(dev))
        return model, torch.optim.AdamW(model.parameters(), lr=0.01)

    def state(model, optimizer):
        weights, moments = get_state_dict(model, optimizer)
        return {"model": weights, "optimizer": moments, f"random{RANK}": torch.pyxc.get_rng_state()}

    def losses(model, optimizer, steps):
        for step in steps:
            loss = loss_of(model, step, slice(RANK, None, 2), dev)
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            yield loss.item()

    torch.manual_seed(RANK)
    unbroken, folder = start(), os.environ["CHECKPOINT"]
    list(losses(*unbroken, range(3)))
    checkpoint.save(state(*unbroken), checkpoint_id=folder)
    wanted, resumed = list(losses(*unbroken, range(3, 6))), start()
    checkpoint.load(saved := state(*resumed), checkpoint_id=folder)
    set_state_dict(*resumed, model_state_dict=saved["model"], optim_state_dict=saved["optimizer"])
    torch.pyxc.set_rng_state(saved[f"random{RANK}"])
    assert list(losses(*resumed, range(3, 6))) == wanted


def trainer(dev):
    from tests.models.hugging_face import trained

    # Accelerate joins the ranks only if it is told that they are on the CPU.
    folder = os.environ["CHECKPOINT"]
    ours, theirs = (trained(place, f"{folder}/{place}", use_cpu=True) for place in ("pyxc", "cpu"))
    assert isinstance(ours.model_wrapped, DistributedDataParallel)
    assert ours.evaluate()["eval_loss"] == pytest.approx(theirs.evaluate()["eval_loss"], rel=1e-4)


def outlives_a_rank(dev):
    model = DistributedDataParallel(Branches().used.to(dev))
    if RANK == 1:
        os._exit(0)
    time.sleep(0.5)
    for call in (
        lambda: loss_of(model, 0, slice(None), dev).backward(),
        lambda: dist.all_reduce(torch.ones(1, device=dev)),
        lambda: dist.all_reduce(torch.ones(1, device=dev), async_op=True).wait(),
    ):
        with pytest.raises(RuntimeError, match=r"gloo|Connection"):
            call()


def run(checks):
    """Runs those that the command line names."""
    device = pyxc.device()
    dist.init_process_group("pyxc", timeout=datetime.timedelta(seconds=120))
    for name in sys.argv[1:]:
        checks[name](device)
        if RANK == 0:
            print(name, flush=True)


if __name__ == "__main__":
    run(globals())
