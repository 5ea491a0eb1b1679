import pytest
import torch
from torch import nn
from torch.nn import functional as F

from tests.helpers import assert_matches_cpu, randn


@pytest.mark.parametrize("dtype", [None, torch.float16])
def test_autocast_follows_the_cpu(dtype, dev):
    def program(device):
        torch.manual_seed(0)
        net = nn.Sequential(nn.Conv1d(2, 3, 2), nn.BatchNorm1d(3), nn.Linear(4, 4)).to(device)
        x = randn(4, 2, 5).to(device)
        with torch.autocast(device.type, dtype):
            y = net(x)
            loss = F.mse_loss(y, y.detach() + 1)
            others = [
                loss,
                torch.cat([y, y]),
                torch.cat([y[:, :2], x], 2),
                x.double() @ x.double().mT,
            ]
            others.append(F.scaled_dot_product_attention(x[None], x[None], x[None]))
        loss.backward()
        return y, [each.dtype for each in (*others, net[0].weight.grad, net[1].running_var)]

    assert_matches_cpu(program, dev)


def test_a_grad_scaler_skips_overflows_as_on_the_cpu(dev):
    def program(device):
        torch.manual_seed(0)
        layer, x = nn.Linear(3, 2).to(device), torch.arange(6.0, device=device).view(2, 3)
        optimizer = torch.optim.SGD(layer.parameters(), lr=0.125)
        scaler, scales = torch.amp.GradScaler(device.type, growth_interval=2), []
        for _ in range(9):
            optimizer.zero_grad()
            with torch.autocast(device.type, torch.float16):
                loss = layer(x).float().sum()
            scaler.scale(loss).backward()
            scaler.step(optimizer)
            scaler.update()
            scales.append(scaler.get_scale())
        return scales, layer.weight

    assert_matches_cpu(program, dev)
