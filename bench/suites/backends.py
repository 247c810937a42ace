"""The same step on each backend: backend × dtype × network × optimizer × batch size."""

import functools
import itertools

from minidl.bench.harness.case import Case
from minidl.bench.harness.process import isolated
from minidl.bench.harness.suite import Options, Skipped
from minidl.bench.harness.timing import PEERS, gflops, measure, peak_gflops, speedup
from minidl.tasks.reports.table import Row, Table


def backends(options: Options) -> Table:
    axes = itertools.product(options.networks, options.batch_sizes, options.optimizers, options.dtypes)
    grid = [Case(name, n, method, "step", dtype, options.input_shape) for name, n, method, dtype in axes]
    cases = options.select(grid)
    contenders = [*options.backends, *["PyTorch"] * options.peers]
    timings = {contender: measure(contender, cases, options) for contender in contenders}
    peak = functools.cache(lambda backend, dtype: isolated(peak_gflops, backend, dtype))
    rows: dict[str, Row] = {}
    for case in cases:
        timed = {name: timings[name][case] for name in contenders if case in timings[name]}
        for name, timing in timed.items():
            rate, device = gflops(case, timing), options.backends[0] if name in PEERS else name
            rivals = {} if name in PEERS else {other: timed[other] for other in timed if other != name}
            rows[f"{case}: {name}"] = {
                "ms": timing.milliseconds,
                "speedup": speedup(timing, rivals.get("PyTorch")),
                "speedup over numpy": speedup(timing, rivals.get("numpy")),
                "warm-up s": timing.warm_up,
                "error": timing.error,
                "GFLOP/s": rate,
                "% of peak": rate and 100 * rate / peak("cupy" if device == "cupy" else "numpy", case.dtype),
            }
    if cases and not rows:
        raise Skipped("none of these backends is available")
    note = " ".join(f"Skipped {name}." for name in contenders if len(timings[name]) < len(cases))
    return Table("Backends", rows, note, plot="ms")
