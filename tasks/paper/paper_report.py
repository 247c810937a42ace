"""The report: verdicts on the paper's claims, and its four figures with Table 1's and tuned settings."""

import statistics
from collections.abc import Mapping, Sequence
from typing import TypeAlias

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from minidl.tasks.experiments.comparison import SPREAD
from minidl.tasks.experiments.presets import DEFAULT_OPTIMIZERS
from minidl.tasks.paper import claims
from minidl.tasks.reports import figures, style, summary
from minidl.tasks.reports.figures import Styles
from minidl.tasks.reports.report import Report
from minidl.tasks.reports.table import Row, Table
from minidl.tasks.runs.results import RunResult

Parts: TypeAlias = Mapping[str, Sequence[RunResult]]

SIDES = {"paper": "Table 1", "tuned": "tuned"}
RULES = (
    "Each rule is applied to each seed; numbers within 1% are a tie. A task's finding is that of all its "
    "seeds if they agree, and unclear otherwise. A claim holds if it holds on every task, and does not hold "
    "if it fails on half of them or more. A run that diverged counts as the highest loss, and one that "
    "stalled is judged where it stopped. Runs that minimized different losses are compared on training error."
)


def report(
    parts: Parts,
    verdicts: Sequence[claims.Verdict],
    speedups: Mapping[str, float],
    machine: Mapping[str, str],
) -> Report:
    page = Report("Do optimization methods in deep learning matter?", list(DEFAULT_OPTIMIZERS))
    seeds = len(summary.group(parts["paper"], "seed"))
    page.paragraph(
        "The experiments of Ozyildirim and Kiran (2020), with the settings of their Table 1 and again "
        f"with tuned settings, from {seeds} seed{'s' * (seeds > 1)}."
    )
    for task in claims.DATA_SETS:
        runs = _runs(parts, "tuned", task)
        page.paragraph(f"Tuned, with {runs[0].settings.budget()} each on {task}, {summary.headline(runs)}")
    page.table(verdict_table(parts, verdicts))

    page.heading("Figures")
    panels = [(task, curve) for curve in ("train_loss", "train_accuracy") for task in claims.DATA_SETS]
    caption = (
        "Figure 1. Cross-entropy and accuracy on training samples. Under Table 1, LM minimizes squared error."
    )
    training = side_by_side(parts, panels, page.styles)
    page.figure("figure-1-classification-loss", training, f"{caption} {SPREAD}")
    losses = side_by_side(parts, [(task, "train_loss") for task in claims.GAMES], page.styles)
    page.figure("figure-2-reinforcement-loss", losses, "Figure 2. Temporal-difference loss.")
    caption = "Figure 3. Time per iteration, each optimizer at its own batch size; whiskers span the seeds."
    page.figure("figure-3-time-per-iteration", times(parts, page.styles), caption)
    q_values = side_by_side(parts, [(task, "q_value") for task in claims.GAMES], page.styles)
    caption = "Figure 4. The greedy action's Q-value, as a mean over each batch."
    page.figure("figure-4-q-values", q_values, caption)
    tested = side_by_side(parts, [(task, "test_accuracy") for task in claims.DATA_SETS], page.styles)
    page.figure("test-accuracy", tested, "Accuracy on the test sets, which the paper does not report.")

    page.heading("How the verdicts were reached")
    page.table(evidence_table(verdicts))
    ratios = ", ".join(f"{ratio:.2f} on {task}" for task, ratio in speedups.items())
    page.paragraph(f"The measured ratios behind claim 7a: {ratios}.")
    for part, side in (SIDES | {"limit": "L-BFGS with a Wolfe search of 10 and of 100 trials"}).items():
        page.heading(f"Runs: {side}")
        for runs in summary.group(parts[part], "task").values():
            for table in (summary.standings(runs), summary.costs(runs), summary.settings_used(runs)):
                page.table(table)
    page.machine(parts["paper"][0].settings, machine)
    return page


def verdict_table(parts: Parts, verdicts: Sequence[claims.Verdict]) -> Table:
    """The verdicts, with a note that names the runs behind them that diverged or stalled."""
    rows: dict[str, Row] = {
        v.claim: {side: v.on(part) if part in v.findings else summary.MISSING for part, side in SIDES.items()}
        for v in verdicts
    }
    failures = [
        f"{name} on {task} ({SIDES.get(part, SIDES['paper'])}): {summary.status(runs)}."
        for part, results in parts.items()
        for task, on_task in summary.group(results, "task").items()
        for name, runs in summary.group(on_task, "optimizer").items()
        if not all(run.ok for run in runs)
    ]
    return Table("The paper's claims", rows, " ".join(failures), "claim")


def evidence_table(verdicts: Sequence[claims.Verdict]) -> Table:
    def by_word(findings: claims.Findings) -> str:
        tasks = {word: [t for t, vote in findings.items() if vote == n] for n, word in claims.WORDS.items()}
        return "; ".join(f"{word} on {', '.join(names)}" for word, names in tasks.items() if names)

    rows: dict[str, Row] = {}
    for verdict in verdicts:
        findings = {side: by_word(verdict.findings.get(part, {})) for part, side in SIDES.items()}
        rows[verdict.claim.split(".")[0]] = {"rule": verdict.rule, **findings}
    return Table("Rules and findings", rows, RULES, "claim")


@matplotlib.rc_context(style.RC)
def side_by_side(parts: Parts, panels: Sequence[tuple[str, str]], styles: Styles) -> Figure:
    """A row for each (task, curve), with Table 1 on the left. All runs have an equal budget in x."""
    figure = Figure(figsize=(9.6, 0.4 + 2.7 * len(panels)))
    for row, (task, curve) in zip(figure.subplots(len(panels), 2, squeeze=False), panels):
        for axes, (part, side) in zip(row, SIDES.items()):
            axis = "step" if task in claims.GAMES else "samples" if part == "paper" else "seconds"
            figures.draw(axes, _runs(parts, part, task), curve, axis, styles)
            axes.set_title(f"{task}, {side}")
    figures.legend(figure, parts["tuned"], styles)
    return figure


@matplotlib.rc_context(style.RC)
def times(parts: Parts, styles: Styles) -> Figure:
    figure = Figure(figsize=(9.6, 3.8))
    for axes, (part, side) in zip(figure.subplots(1, 2, sharey=True), SIDES.items()):
        tasks = summary.group(sorted(parts[part], key=lambda run: run.parameters), "task")
        for position, runs in enumerate(tasks.values()):
            _bars(axes, position, runs, styles)
        labels = [f"{task}\n{max(run.parameters for run in runs):,}" for task, runs in tasks.items()]
        axes.set_xticks(range(len(tasks)), labels)
        axes.set(title=side, xlabel="task and parameters", axisbelow=True)
        axes.grid(False, axis="x")
    figure.axes[0].set_ylabel("milliseconds per iteration")
    figures.log_scale(figure.axes[0], "y")
    figures.legend(figure, parts["tuned"], styles)
    return figure


def _bars(axes: Axes, position: int, runs: Sequence[RunResult], styles: Styles) -> None:
    by_optimizer = summary.group(runs, "optimizer")
    width = 0.8 / len(by_optimizer)
    for i, (name, own) in enumerate(by_optimizer.items()):
        if ms := [1000 * claims.iteration_seconds(run) for run in own if run.seconds_per_step]:
            x = position - 0.4 + (i + 0.5) * width
            axes.bar(x, statistics.median(ms), 0.92 * width, color=styles[name]["color"])
            axes.plot([x, x], [min(ms), max(ms)], color="black", linewidth=0.9)


def _runs(parts: Parts, part: str, task: str) -> list[RunResult]:
    return summary.group(parts[part], "task")[task]
