import pytest
import torch

from tests.helpers import CPU, count, run_python
from tests.models.training import STEPS, TASKS, train


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.slow
def test_adamw_follows_the_cpu_and_stops_compiling(task, compiled):
    losses, compiles = train(task, compiled)
    assert losses == pytest.approx(train(task, CPU)[0], rel=1e-3)
    assert losses[-1] < 0.9 * losses[2]
    assert compiles[1] == compiles[-1] == 2
    assert count("executions") == STEPS
    assert run_python("-m", "tests.models.training", task).strip() == "0"


def test_a_learning_rate_that_first_changes_late_needs_no_compile(compiled):
    def sgd(parameters):
        optimizer = torch.optim.SGD(parameters, lr=0.5, momentum=0.25, weight_decay=0.01)
        return optimizer, torch.optim.lr_scheduler.StepLR(optimizer, 10, gamma=0.5)

    losses, compiles = train("mlp", compiled, sgd)
    assert losses == pytest.approx(train("mlp", CPU, sgd)[0], rel=1e-3)
    assert compiles[1] == compiles[-1]
