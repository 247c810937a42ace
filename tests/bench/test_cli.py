import importlib
import json
import sys
from pathlib import Path

import pytest

from minidl.bench import cli
from minidl.bench.harness import report
from minidl.bench.harness.suite import Skipped
from minidl.bench.suites import steps
from minidl.tasks.reports.table import Table
from minidl.tasks.runs import folders

NET = """
import minidl as dl

class Double(dl.Layer):
    def forward(self, xp, w, x):
        return 2 * x, None

    def backward(self, xp, w, cache, dy):
        return 2 * dy, {}

def make():
    return [dl.Conv2d(2, 3, 3), Double(), dl.Flatten(), dl.Dense(48, 2)]
"""


@pytest.fixture
def bench(monkeypatch, tmp_path):
    """Run the command in a fresh folder, and return what it exits with."""
    monkeypatch.chdir(tmp_path)

    def run(arguments):
        monkeypatch.setattr(sys, "argv", ["minidl-bench", *arguments.split()])
        with pytest.raises(SystemExit) as ended:
            cli.main()
        return ended.value.code

    return run


def test_a_users_own_model_gives_a_table_json_and_a_plot(bench, capsys):
    Path("net.py").write_text(NET)
    axes = "--model net.py:make --optimizer sgd --dtype float64 --batch-size 2,5"
    assert bench(f"{axes} --no-peers --seconds 0.01 --out out") == 0
    table = json.loads(Path("out/results.json").read_text())["suites"]["backends"]
    for batch in (2, 5):
        fast, plain = (
            table["rows"][f"net.py:make, batch {batch}, sgd, float64: {b}"] for b in ("numba", "numpy")
        )
        assert fast["speedup over numpy"] == pytest.approx(plain["ms"] / fast["ms"])
        assert fast["error"] < 1e-9 and fast["warm-up s"] > 0 and fast["% of peak"] > 0
    assert any("cupy" in name for name in table["rows"]) or "Skipped cupy" in table["note"]
    assert "net.py:make, batch 5, sgd, float64: numba" in capsys.readouterr().out
    assert "| net.py:make, batch 2" in Path("out/results.md").read_text()
    assert Path("out/backends.png").read_bytes().startswith(b"\x89PNG")


def test_a_speedup_below_the_baseline_fails_the_job(bench, monkeypatch):
    def measures(speedup):
        monkeypatch.setattr(steps, "sgd", lambda _: Table("SGD", {"net": {"ms": 1.0, "speedup": speedup}}))

    measures(2.0)
    assert bench("sgd --out before") == 0
    assert "results.json would be overwritten" in bench("sgd --out before")
    measures(1.8)
    assert bench("sgd --baseline before/results.json") == 0
    assert "sgd, net, speedup fell from 2 to 1.8" in bench(
        "sgd --baseline before/results.json --tolerance 0.05"
    )
    measures(None)
    assert "no speedup in common" in bench("sgd --baseline before/results.json")


@pytest.mark.parametrize("name", ["results.json", "results.md", "sgd.png"])
def test_a_users_file_in_the_output_folder_is_kept_and_nothing_runs(bench, monkeypatch, name):
    monkeypatch.setattr(steps, "sgd", lambda _: pytest.fail("it ran"))
    Path(name).write_text("mine")
    assert f"{name} would be overwritten" in bench("sgd --out .")
    assert {path.name: path.read_text() for path in Path().iterdir()} == {name: "mine"}


def test_a_place_where_results_cannot_go_is_refused_before_anything_runs(bench, monkeypatch):
    monkeypatch.setattr(steps, "sgd", lambda _: pytest.fail("it ran"))
    Path("page.md").write_text("<!-- sgd -->\nProse\n<!-- lm -->\n<!-- end -->")
    assert "<!-- sgd --> is not followed by" in bench("sgd --page page.md")
    assert "No such file" in bench("sgd --page nowhere/page.md")
    assert "it is a file" in bench("sgd --out page.md")
    with folders.locked(Path("busy")):
        assert "another command is writing" in bench("sgd --out busy")


def test_a_suite_that_cannot_run_shows_as_skipped(bench, monkeypatch, capsys):
    def suite(options):
        raise Skipped("it is not installed")

    monkeypatch.setattr(steps, "sgd", suite)
    assert bench("sgd") == 0
    assert "Skipped sgd: it is not installed" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("sdg", "unknown suite 'sdg'"),
        ("--backend cuda", "unknown backend 'cuda'"),
        ("--batch-size 0", "--batch-size takes positive whole numbers"),
        ("--model mnst", "unknown network 'mnst'"),
        ("--model net.py:make", "there is no file net.py"),
        ("--model cartpole --optimizer adm", "adm"),
        ("--model cartpole --dtype half", "dtype must be"),
        ("sgd --model mnist", "for `backends` alone"),
        ("sgd --only nothing", "no case ran"),
        (f"sgd --baseline {Path(sys.executable)}", "is not a results.json"),
    ],
)
def test_bad_input_gets_one_line_that_names_the_cause(bench, arguments, cause):
    message = bench(arguments)
    assert cause in message and "\n" not in message


def test_a_page_keeps_its_prose_when_a_table_is_refreshed(tmp_path):
    page = tmp_path / "page.md"
    page.write_text("Before\n<!-- a -->\nstale\n<!-- end -->\nBetween\n<!-- b -->\nkept\n<!-- end -->\n")
    report.write_page(page, "a", Table("A", {r"x|y\1": {"ms": 1234.5, "none": None, "error": 2e-7}}))
    table = "|  | ms | error |\n| --- | ---: | ---: |\n| x\\|y\\1 | 1,234 | 2.0e-07 |\n"
    assert (
        page.read_text()
        == f"Before\n<!-- a -->\n{table}<!-- end -->\nBetween\n<!-- b -->\nkept\n<!-- end -->\n"
    )


@pytest.mark.parametrize("name", cli.SUITES)
def test_every_suite_exists_and_has_its_place_in_the_manual(name):
    module, function = cli.SUITES[name][0].split(".")
    assert callable(getattr(importlib.import_module(f"minidl.bench.suites.{module}"), function))
    assert f"<!-- {name} -->" in (Path(__file__).parents[2] / "docs/benchmarks.md").read_text(
        encoding="utf-8"
    )
