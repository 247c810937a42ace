"""The built-in equations in PyTorch, solved in the usual way: Adam, and then L-BFGS."""

import itertools
import math
import time
import timeit
from collections.abc import Callable, Iterator
from typing import Any

import torch

import minidl as dl
from minidl.bench.peers.torch_layers import translate
from minidl.tasks.equations.problems import PDE

ADAM_STEPS, ADAM_LR = 1000, 1e-2
MEMORY, ITERATIONS = 100, 50
LOSS_FACTOR = 1e8
"""PyTorch's L-BFGS drops each pair with sᵀy < 1e-10, which would stop it early on a small loss."""


def objective(name: str, problem: PDE, model: dl.Sequential) -> tuple[Any, Callable[[], Any]]:
    """A copy of the model, and its loss. Terms without u are computed once, as in minidl."""
    net = translate(model)
    x, edge = (torch.tensor(points) for points, _ in problem.parts)
    source, start = 2 * math.pi**2 * torch.sin(math.pi * x).prod(1), -torch.sin(math.pi * edge[:, 0])
    x.requires_grad_()

    def gradient(y: Any) -> Any:
        return torch.autograd.grad(y.sum(), x, create_graph=True)[0]

    def loss() -> Any:
        u, on_edge = net(x)[:, 0], net(edge)[:, 0]
        du = gradient(u)
        u_xx = gradient(du[:, 0])[:, 0]
        if name == "poisson":
            inside, boundary = u_xx + gradient(du[:, 1])[:, 1] + source, 1.6 * on_edge
        else:
            inside, boundary = du[:, 1] + u * du[:, 0] - 0.01 / math.pi * u_xx, 1.44 * (on_edge - start)
        return inside.square().mean() + boundary.square().mean()

    if not math.isclose(loss().item(), dl.Equations(model, problem.parts).value(model.params), rel_tol=1e-10):
        raise ValueError(f"PyTorch's loss differs from minidl's on {name}")
    return net, loss


def train(name: str, problem: PDE, model: dl.Sequential) -> Iterator[float]:
    """Every few iterations, put the weights into `model` and yield the seconds of training so far."""
    net, loss = objective(name, problem, model)
    weights = list(net.parameters())

    def closure(factor: float = LOSS_FACTOR) -> Any:
        net.zero_grad()
        f = factor * loss()
        f.backward(inputs=weights)
        return f

    def seconds_per_gradient(threads: int) -> float:
        torch.set_num_threads(threads)
        return min(timeit.repeat(closure, number=1, repeat=15))

    torch.set_num_threads(min({1, torch.get_num_threads()}, key=seconds_per_gradient))
    adam: Any = torch.optim.Adam(weights, ADAM_LR, fused=True)
    lbfgs: Any = torch.optim.LBFGS(
        weights, 1, ITERATIONS, 10 * ITERATIONS, 0, 0, history_size=MEMORY, line_search_fn="strong_wolfe"
    )
    seconds = 0.0
    for done in itertools.count(0, ITERATIONS):
        start = time.perf_counter()
        if done < ADAM_STEPS:
            for _ in range(ITERATIONS):
                adam.step(lambda: closure(1.0))
        else:
            lbfgs.step(closure)
        seconds += time.perf_counter() - start
        model.params = torch.nn.utils.parameters_to_vector(weights).detach().numpy()
        yield seconds
