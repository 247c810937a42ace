"""The same step on each backend: backend × dtype × network × optimizer × batch size."""

from __future__ import annotations

import functools
import itertools

from minidl.bench.case import Case
from minidl.bench.process import isolated
from minidl.bench.suite import Options, Row, Skipped, Table
from minidl.bench.timing import PEERS, Timing, chosen, disagreement, gflops, measure, peak_gflops, references


def backends(options: Options) -> Table:
    axes = itertools.product(options.networks, options.batch_sizes, options.optimizers, options.dtypes)
    grid = [Case(name, n, method, "step", dtype, options.input_shape) for name, n, method, dtype in axes]
    cases = chosen(grid, options)
    reference = references(cases, options)
    contenders = [*options.backends, *["PyTorch"] * options.peers]
    timings = {contender: measure(contender, cases, options) for contender in contenders}
    peak = functools.cache(lambda backend, dtype: isolated(peak_gflops, backend, dtype))

    rows: dict[str, Row] = {}
    skips: dict[str, Row] = {}
    for (i, case), contender in itertools.product(enumerate(cases), contenders):
        timing, peer = timings[contender][i], timings["PyTorch"][i] if options.peers else None
        if isinstance(timing, Skipped):
            skips[f"{contender} ({timing})"] = {"ms": "skipped"}
            continue
        rate = gflops(case, timing)
        backend = options.backends[0] if contender in PEERS else contender
        speedup = peer.milliseconds / timing.milliseconds if isinstance(peer, Timing) else None
        rows[f"{case}: {contender}"] = {
            "ms": timing.milliseconds,
            "speedup": None if contender in PEERS else speedup,
            "warm-up s": timing.warm_up,
            "error": disagreement(case, contender, timing, reference[i]),
            "GFLOP/s": rate,
            "% of peak": rate and 100 * rate / peak("cupy" if backend == "cupy" else "numpy", case.dtype),
        }
    return Table("Backends", rows | skips, "Speedups are over PyTorch.", plot="ms")
