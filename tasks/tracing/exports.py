"""The contents of a trace's files: its numbers as CSV and JSON, and its animation as a GIF."""

import csv
import io
import json
from collections.abc import Iterable, Sequence

from matplotlib.figure import Figure
from PIL import Image

from minidl.tasks.runs.results import as_json, csv_text
from minidl.tasks.tracing.drawing import png
from minidl.tasks.tracing.problems import Landscape
from minidl.tasks.tracing.runs import Run

COLUMNS = ("fun", "grad_norm", "nfev", "step_size", "radius", "gain_ratio", "damping")
"""Attributes of an `optim.Iterate`. A cell is empty where the method has no such number."""


def iterates_csv(runs: Sequence[Run]) -> bytes:
    writer = csv.writer(text := io.StringIO())
    variables = [f"x{i + 1}" for i in range(runs[0].result.x.size)]
    writer.writerow(["optimizer", "iteration", *COLUMNS, *variables])
    for run in runs:
        for k, iterate in enumerate(run.result.history):
            numbers = [getattr(iterate, name) for name in COLUMNS]
            writer.writerow([csv_text(run.name), k, *numbers, *iterate.x])
    return text.getvalue().encode()


def results_json(landscape: Landscape, runs: Sequence[Run]) -> bytes:
    results = {
        run.name: {
            "settings": run.settings,
            "status": run.status,
            "fun": run.values[-1],
            **{name: getattr(run.result, name) for name in ("x", "message", "nit", "nfev", "njev", "nhev")},
        }
        for run in runs
    }
    content = as_json({"problem": landscape.name, "x0": landscape.start, "results": results})
    return (json.dumps(content, indent=1, ensure_ascii=False) + "\n").encode()


def gif(figures: Iterable[Figure]) -> bytes:
    frames = [Image.open(io.BytesIO(png(figure))).convert("RGB") for figure in figures]
    # One palette serves all frames, or the colours would flicker.
    palette = frames[-1].quantize(method=Image.Quantize.FASTOCTREE)
    first, *rest = (frame.quantize(palette=palette, dither=Image.Dither.NONE) for frame in frames)
    file = io.BytesIO()
    first.save(file, "GIF", save_all=True, append_images=rest, duration=[200] * len(rest) + [2000], loop=0)
    return file.getvalue()
