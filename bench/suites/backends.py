"""The same step on each backend: backend × dtype × network × optimizer × batch size."""

from __future__ import annotations

import functools
import itertools

from minidl.bench.harness.case import Case
from minidl.bench.harness.process import isolated
from minidl.bench.harness.suite import Options, Skipped
from minidl.bench.harness.timing import (
    PEERS,
    Timing,
    chosen,
    disagreement,
    gflops,
    measure,
    peak_gflops,
    references,
)
from minidl.tasks.reports.table import Row, Table


def backends(options: Options) -> Table:
    axes = itertools.product(options.networks, options.batch_sizes, options.optimizers, options.dtypes)
    grid = [Case(name, n, method, "step", dtype, options.input_shape) for name, n, method, dtype in axes]
    cases = chosen(grid, options)
    reference = references(cases, options)
    contenders = [*options.backends, *["PyTorch"] * options.peers]
    timings = {contender: measure(contender, cases, options) for contender in contenders}
    peak = functools.cache(lambda backend, dtype: isolated(peak_gflops, backend, dtype))

    def speedup(i: int, contender: str, rival: str) -> float | None:
        ours, theirs = timings[contender][i], timings[rival][i] if rival in timings else None
        if contender in (rival, *PEERS) or not (isinstance(ours, Timing) and isinstance(theirs, Timing)):
            return None
        return theirs.milliseconds / ours.milliseconds

    rows: dict[str, Row] = {}
    skips: dict[str, None] = {}
    for (i, case), contender in itertools.product(enumerate(cases), contenders):
        timing = timings[contender][i]
        if isinstance(timing, Skipped):
            skips[f"Skipped {contender}: {timing}."] = None
            continue
        rate = gflops(case, timing)
        device = options.backends[0] if contender in PEERS else contender
        rows[f"{case}: {contender}"] = {
            "ms": timing.milliseconds,
            "speedup": speedup(i, contender, "PyTorch"),
            "speedup over numpy": speedup(i, contender, "numpy"),
            "warm-up s": timing.warm_up,
            "error": disagreement(case, contender, timing, reference[i]),
            "GFLOP/s": rate,
            "% of peak": rate and 100 * rate / peak("cupy" if device == "cupy" else "numpy", case.dtype),
        }
    if skips and not rows:
        raise Skipped("no backend that was asked for is there")
    return Table("Backends", rows, " ".join(skips), plot="ms")
