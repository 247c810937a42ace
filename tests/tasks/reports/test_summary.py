from minidl.tasks.reports import figures, style, summary
from tests.tasks.helpers import invented

RUNS = [
    invented("slow", [0.1, 0.5, 0.80], seed=0),
    invented("slow", [0.1, 0.5, 0.82], seed=1),
    invented("slow", [0.1, 0.5, 0.90], seed=2),
    invented("fast", [0.1, 0.86, 0.88], seed=0),
    invented("fast", [0.1, 0.86, 0.89], seed=1),
    invented("fast", [0.1, 0.70, 0.93], seed=2),
    invented("wild", [0.1, 0.5, 0.99], seed=0),
    invented("wild", [0.1, 0.99], seed=1, status="diverged"),
    invented("wild", [0.1, 0.99], seed=2, status="diverged"),
]


def test_standings_rank_by_the_median_and_a_lucky_seed_does_not_save_a_diverging_optimizer():
    rows = summary.standings(RUNS, target=0.85).rows
    shown = [[name, row["test accuracy"], row["to 85.00%"], row["status"]] for name, row in rows.items()]
    assert shown == [
        ["fast", "89.00%", "1.00 s", "finished"],
        ["slow", "82.00%", "never", "finished"],
        ["wild", "–", "1.00 s", "diverged 2/3"],
    ]
    assert rows["fast"]["range"] == "88.00 to 93.00%"


def test_the_headline_admits_an_overlap():
    assert summary.headline(RUNS[:6]).startswith("fast ends with the best test accuracy, 89.00%; its range")
    assert "overlaps" not in summary.headline(RUNS[:2] + RUNS[3:5])
    assert summary.headline(RUNS[7:]) == "No optimizer finished."


def test_a_stalled_run_shows_in_the_table_and_in_the_figure():
    mixed = [
        invented("stuck", [0.1, 0.3], seed=i, status=s)
        for i, s in enumerate(["stalled", "diverged", "finished"])
    ]
    runs = [*RUNS[:3], *mixed, invented("frozen", [0.1, 0.1], status="stalled")]
    statuses = {name: row["status"] for name, row in summary.standings(runs).rows.items()}
    assert statuses == {"slow": "finished", "stuck": "stalled 1/3, diverged 1/3", "frozen": "stalled"}

    figure = figures.race(runs, style.lines(statuses))
    labels = [text.get_text() for text in figure.legends[0].get_texts()]
    assert labels[2:] == ["frozen (stalled)", "a run that diverged", "a run that stalled"]
    marks = [(line.get_marker(), line.get_ydata()[-1]) for line in figure.axes[2].lines]
    assert {("s", 0.3), ("x", figure.axes[2].get_ylim()[1])} <= set(marks)
