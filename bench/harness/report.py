"""Write a suite's table into a page or a plot, and compare its speedups with an earlier run's."""

import itertools
import math
import re
from collections.abc import Iterable, Mapping
from pathlib import Path

from minidl.tasks.reports import style
from minidl.tasks.reports.table import Table, cell_text


def check_page(path: Path, names: Iterable[str]) -> None:
    """Raise now if these suites' tables could not be written into the page later."""
    with path.open("a+", encoding="utf-8") as file:
        file.seek(0)
        page = file.read()
    for name in names:
        if page.count(f"<!-- {name} -->") > len(_block(name).findall(page)):
            raise ValueError(f"in {path}, <!-- {name} --> is not followed by its table and <!-- end -->")


def write_page(path: Path, name: str, table: Table) -> None:
    """Replace what stands between `<!-- name -->` and `<!-- end -->` in a Markdown file, or add a section."""
    page = path.read_text(encoding="utf-8") if path.exists() else ""
    block = f"<!-- {name} -->\n{table.markdown()}<!-- end -->"
    page, found = _block(name).subn(lambda _: block, page)
    path.write_text(page if found else f"{page}\n## {table.title}\n\n{block}\n", encoding="utf-8")


def _block(name: str) -> re.Pattern[str]:
    """A suite's two markers with no other between them, so that a missing end cannot cost any prose."""
    return re.compile(f"<!-- {re.escape(name)} -->(?:(?!<!-- ).)*<!-- end -->", re.DOTALL)


def plot(table: Table, path: Path) -> None:
    """Draw the table's `plot` column, if it has one. Rows named "case: contender" share one line."""
    import matplotlib
    from matplotlib.figure import Figure

    series: dict[str, dict[str, float]] = {}
    for name, row in table.rows.items():
        case, _, contender = name.partition(": ")
        if isinstance(value := row.get(table.plot), int | float) and 0 < value < math.inf:
            series.setdefault(contender, {})[case] = value
    if not series:
        return
    cases = list(dict.fromkeys(case for values in series.values() for case in values))
    with matplotlib.rc_context(style.RC):
        figure = Figure(figsize=(8, 1.4 + 0.3 * len(cases)), layout="constrained")
        axes = figure.subplots()
        for (contender, values), marker in zip(series.items(), itertools.cycle("osD^vP*X")):
            axes.scatter([*values.values()], [*map(cases.index, values)], marker=marker, label=contender)
        if "speedup" in table.plot:
            axes.axvline(1, color="grey")
        axes.set_yticks(range(len(cases)), [style.literal(case) for case in cases])
        axes.set(title=table.title, xlabel=table.plot, xscale="log", ylim=(len(cases) - 0.5, -0.5))
        axes.xaxis.set_major_formatter("{x:g}")
        if any(series):
            figure.legend(loc="outside lower center", ncols=len(series))
        figure.savefig(path)


def speedups(tables: Mapping[str, Table]) -> dict[str, float]:
    return {
        f"{suite}, {name}, {heading}": cell
        for suite, table in tables.items()
        for name, row in table.rows.items()
        for heading, cell in row.items()
        if "speedup" in heading and isinstance(cell, int | float)
    }


def regressions(now: Mapping[str, Table], earlier: Mapping[str, Table], tolerance: float) -> list[str]:
    """Each speedup that both runs measured and that fell by more than the tolerance."""
    new, old = speedups(now), speedups(earlier)
    shared = [name for name in new if name in old]
    if not shared:
        raise ValueError("this run and the baseline have no speedup in common")
    fallen = [name for name in shared if not new[name] >= (1 - tolerance) * old[name]]
    return [f"{name} fell from {cell_text(old[name])} to {cell_text(new[name])}" for name in fallen]
