"""The cases in minidl, as a user would write them, with no setting tuned."""

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import minidl as dl
from minidl import optim
from minidl.bench.harness.case import LBFGS_ITERATIONS, LM_DAMPING, RULES, Case, Workload, direction
from minidl.bench.harness.suite import Skipped
from minidl.interfaces import Array


def prepare(case: Case, backend: str) -> Workload:
    try:
        device = dl.get_backend(backend)
    except ValueError as error:
        raise Skipped(str(error)) from error
    model, x, y = case.build(backend)
    loss = dl.MSE() if y.dtype.kind == "f" else dl.CrossEntropy()
    w, w0 = model.params, model.params.copy()

    def workload(run: Callable[[], Any], answer: Callable[[Any], Array], iterations: int = 1) -> Workload:
        return Workload(run, answer, device.synchronize, device.training(), iterations)

    def objective() -> dl.Objective:
        return dl.Objective(model, loss, x, y)

    def change(_: object) -> Array:
        return device.to_host(w - w0)

    if case.job == "inference":
        return workload(lambda: model(x), device.to_host)

    if case.job == "per-sample":
        return workload(lambda: objective().per_sample_grads(w), device.to_host)

    if case.job == "hvp":
        v = device.asarray(direction(model))
        return workload(lambda: objective().hvp(w, v), device.to_host)

    if case.job == "further hvp":
        H, v = objective().hessian_operator(w), device.asarray(direction(model))
        return workload(lambda: H @ v, device.to_host)

    if case.optimizer in RULES:
        name, settings = RULES[case.optimizer]
        optimizer = getattr(optim, name)(**settings)
        if case.job == "update":
            f, g = objective().value_and_grad(w)
            finished = SimpleNamespace(backend=device, value_and_grad=lambda _: (f, g))
            return workload(lambda: optimizer.step(finished, w), change)
        return workload(lambda: optimizer.step(objective(), w), change)

    # The cost of the other optimizers' steps depends on the weights, so each run starts from the same ones.
    def first_step(**settings: Any) -> None:
        w[...] = w0
        optim.make(case.optimizer, **settings).step(objective(), w)

    if case.optimizer == "lm":
        return workload(lambda: first_step(damping=LM_DAMPING, max_tries=1), change)

    def first_gradient(_: object) -> Array:
        """Two line searches take different steps, so only the gradient at the start can be compared."""
        return device.to_host(objective().value_and_grad(w0)[1])

    if case.optimizer == "lbfgs":
        iterations = LBFGS_ITERATIONS
        return workload(lambda: first_step(iterations=iterations), first_gradient, iterations=iterations)
    return workload(first_step, first_gradient)
