"""The speedup from a second MPI rank. The ranks run this module as their program."""

import json
import os
import shutil
import subprocess
import sys
import sysconfig
from collections.abc import Mapping
from functools import partial
from typing import NamedTuple

import minidl as dl
from minidl import mpi, optim
from minidl.bench.harness.suite import Options, Skipped, dataset, require
from minidl.tasks import data, networks
from minidl.tasks.reports.table import Row, Table
from minidl.tasks.runs import ranks
from minidl.training import descend

LM_PRODUCTS = 4


class Job(NamedTuple):
    optimizer: str
    batch_size: int | None
    steps: int
    parallel_search: bool = False


CASES = {
    "L-BFGS, full batch": Job("lbfgs", None, 3),
    "LM, full batch": Job("lm", None, 1),
    "SGD, batch 1000": Job("sgd", 1000, 30),
    "stochastic LM, batch 512": Job("stochastic-lm", 512, 15),
    "L-BFGS, batch 256": Job("lbfgs", 256, 60),
    "L-BFGS, batch 256, parallel search": Job("lbfgs", 256, 60, parallel_search=True),
    "L-BFGS, batch 16": Job("lbfgs", 16, 200),
    "L-BFGS, batch 16, parallel search": Job("lbfgs", 16, 200, parallel_search=True),
}


def suite(options: Options) -> Table:
    """Two MPI ranks of one thread each against one, on CIFAR-10."""
    require("mpi4py")
    dataset("cifar10", options)
    env = dict.fromkeys(ranks.THREAD_VARIABLES, "1")
    if options.data_dir:
        env["MINIDL_DATA"] = str(options.data_dir)
    names = options.select(CASES)
    jobs = [mpiexec(count, "-m", __name__, *names, env=env) for count in (1, 2)]
    if failed := [job.stderr for job in jobs if job.returncode]:
        raise ChildProcessError(f"an MPI job failed\n{failed[0]}")
    one, two = (json.loads(job.stdout) for job in jobs)
    rows: dict[str, Row] = {name: {} for name in names}
    for name, row in rows.items():
        for quantity in one[name]:
            row |= {f"1 rank {quantity}": one[name][quantity], f"2 ranks {quantity}": two[name][quantity]}
            row["speedup"] = one[name]["ms"] / two[name]["ms"]
    note = (
        "Times, and gradients on each rank, are for one step; the loss is on 2,000 test images at the end. "
        "The ranks split each batch, except with the parallel search. "
        f"A full batch is all 50,000 images, where LM takes {LM_PRODUCTS} Gauss-Newton products per solve."
    )
    return Table("Two MPI ranks against one, one thread each, on CIFAR-10", rows, note)


def mpiexec(count: int, *arguments: str, env: Mapping[str, str]) -> subprocess.CompletedProcess[str]:
    """Run Python on `count` ranks of this machine, preferring the launcher that was installed beside it."""
    launcher = shutil.which("mpiexec", path=sysconfig.get_path("scripts")) or shutil.which("mpiexec")
    if launcher is None:
        raise Skipped("mpiexec is not installed")
    command = [launcher, "-n", str(count), sys.executable, *arguments]
    return subprocess.run(command, env={**os.environ, **env}, input="", capture_output=True, text=True)


def measure(case: Job, cifar: data.Dataset) -> dict[str, float]:
    model = dl.Sequential(networks.layers("cifar10"))
    objective = dl.Objective(model, dl.CrossEntropy(), cifar.x_train, cifar.y_train)
    settings = {"line_search": "parallel"} if case.parallel_search and ranks.launched() else {}
    if not case.parallel_search:
        objective = ranks.share(objective)
    if case.batch_size is None:
        vars(objective)["gauss_newton"] = partial(objective.gauss_newton, cg_iterations=LM_PRODUCTS)

    mpi.world().barrier()
    optimizer = optim.make(case.optimizer, **settings)
    history = descend(objective, optimizer, steps=case.steps, batch_size=case.batch_size)
    test = dl.Objective(model, dl.CrossEntropy(), cifar.x_test[:2000], cifar.y_test[:2000])
    return {
        "ms": 1000 * history.seconds[-1] / case.steps,
        "gradients": (objective.counts.gradients + objective.counts.jacobians) / case.steps,
        "loss": test.evaluate(model.params)[0],
    }


if __name__ == "__main__":
    with ranks.job():
        cifar = data.load("cifar10")
        print(json.dumps({name: measure(CASES[name], cifar) for name in sys.argv[1:]}))
