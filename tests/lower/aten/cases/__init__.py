"""Calls that cover each lowering.

Each module here has `FAMILIES`: cases by name, in groups that compile as one graph. A case is a
function and its arguments.
"""

import torch

from tests.helpers import INF, NAN, randint, randn

X, Y, ROW = randn(3, 5), randn(3, 5, seed=1), randn(5, seed=2)
EDGES = torch.tensor([-INF, -2.0, -1.0, -0.5, -0.0, 0.0, 0.5, 1.0, 2.0, 3.0, INF, NAN])
INTS = randint(9, 3, 5) - 4
MASK = X > 0
IMAGES = randn(2, 4, 7, 6)
EMPTY = torch.zeros(3, 0)


def with_gradients(function):
    """Also returns the gradient of each floating-point argument."""

    def run(*arguments):
        leaves = [each.requires_grad_() for each in arguments if each.is_floating_point()]
        result = function(*arguments)
        weights = randn(*result.shape, seed=7).to(result.device, result.dtype)
        return result, *torch.autograd.grad(result, leaves, weights)

    return run


def grad(function, *arguments):
    return with_gradients(function), *arguments
