"""A training script in PyTorch, with the initial weights, the batches and the learning rates of our runs."""

import math
import time
from collections.abc import Mapping
from typing import Any

import numpy as np

import minidl as dl
from minidl import optim
from minidl.bench.harness.suite import Options, dataset
from minidl.tasks import networks
from minidl.tasks.runs.results import Curve, RunResult, Settings


def train(
    settings: Settings,
    rates: optim.Schedule,
    choices: Mapping[str, Any],
    options: Options,
    target: float = math.inf,
) -> RunResult:
    """Train with Adam until the last step, or until the test accuracy reaches the target.

    `choices` are the PyTorch settings that were fastest for one step.
    """
    import torch
    from torch.nn.functional import cross_entropy

    from minidl.bench.peers.torch_layers import translate
    from minidl.bench.peers.with_torch import LAYOUTS, make_optimizer

    assert settings.steps and settings.batch_size
    data, steps = dataset(settings.task, options), settings.steps
    torch.set_num_threads(choices["threads"])
    layout = LAYOUTS[choices.get("layout", "channels-first")]
    net = translate(dl.Sequential(networks.layers(settings.task), seed=settings.seed, backend="numpy"))
    net.to(memory_format=layout)
    forward = torch.compile(net) if choices.get("compiled") else net
    x, x_test = (torch.from_numpy(a).to(memory_format=layout) for a in (data.x_train, data.x_test))
    y, y_test = torch.from_numpy(data.y_train), torch.from_numpy(data.y_test)
    adam = make_optimizer("Adam", {}, net, choices["update"])
    steps_per_epoch = math.ceil(len(x) / settings.batch_size)
    accuracy = Curve()
    result = RunResult(settings, "finished", curves={"test_accuracy": accuracy})

    for step in range(steps):
        start = time.perf_counter()
        epoch, i = divmod(step, steps_per_epoch)
        if i == 0:
            order = np.random.default_rng([settings.seed, epoch]).permutation(len(x))
            batches = torch.from_numpy(order).split(settings.batch_size)
        adam.param_groups[0]["lr"] = rates.at(step, steps, steps_per_epoch)
        adam.zero_grad()
        cross_entropy(forward(x[batches[i]]), y[batches[i]]).backward()
        adam.step()
        result.seconds += time.perf_counter() - start
        if (step + 1) / steps >= ((len(accuracy.step) + 1) / settings.evaluations) ** 2:  # as in our runs
            with torch.inference_mode():
                z = torch.cat([net(chunk) for chunk in x_test.split(500)])
            result.test_loss = float(cross_entropy(z, y_test))
            accuracy.add(step + 1, result.seconds, float((z.argmax(1) == y_test).double().mean()))
            if accuracy.value[-1] >= target:
                break
    return result
