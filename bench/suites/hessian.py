"""Hessian-vector products against PyTorch's, and the Hessian's largest eigenvalue in units of a product."""

from functools import partial

import minidl as dl
from minidl.bench.harness.case import Case, Workload, direction
from minidl.bench.harness.process import isolated
from minidl.bench.harness.suite import Options, Skipped, dataset
from minidl.bench.harness.timing import repeat
from minidl.bench.suites.steps import versus
from minidl.tasks import networks
from minidl.tasks.reports.table import Row, Table

BATCHES = {"cifar10": 1000, "mnist": 64, "mnist-small": 64}


def hvp(options: Options) -> Table:
    cases = [Case(name, batch, job="hvp") for name, batch in BATCHES.items()]
    cases += [Case(name, batch, job="further hvp") for name, batch in BATCHES.items()]
    rows = versus(cases, options)
    for name in options.select(["cifar10, 1,000 images, largest eigenvalue"]):
        try:
            rows[name] = isolated(_eigenvalue, options)
        except Skipped:
            rows[name] = {"time in hvps": "skipped"}
    return Table("Hessian-vector products", rows)


def _eigenvalue(options: Options) -> Row:
    """Real images are used, since the number of Lanczos iterations depends on the data."""
    data, backend = dataset("cifar10", options), options.backends[0]
    model = dl.Sequential(networks.layers("cifar10"), backend=backend)
    objective = dl.Objective(model, dl.CrossEntropy(), data.x_train[:1000], data.y_train[:1000])
    device, w = model.backend, model.params
    v = device.asarray(direction(model))
    seconds = []
    with device.training():
        for run in (partial(objective.hvp, w, v), partial(objective.eigenvalues, w)):
            run()  # the warm-up
            seconds.append(repeat(Workload(run, device.to_host, device.synchronize), options.seconds)[0])
    return {f"{backend} ms": 1e3 * seconds[1], "time in hvps": seconds[1] / seconds[0]}
