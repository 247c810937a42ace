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
        ["slow", "82.00%", "1 of 3 seeds", "finished"],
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
    marks = [(line.get_marker(), line.get_ydata()[-1]) for line in figure.axes[0].lines]
    assert {("s", 0.3), ("x", figure.axes[0].get_ylim()[0])} <= set(marks)


def test_a_time_that_only_some_seeds_have_says_how_many():
    assert summary.standings(RUNS, target=0.81).rows["slow"]["to 81.00%"] == "2.00 s (2 of 3 seeds)"


def test_different_batch_sizes_are_drawn_by_epochs_and_nothing_is_above_100_percent():
    runs = [invented("a", [0.1, 0.9, 1], steps_per_epoch=2), invented("b", [0.1, 0.5], steps_per_epoch=1)]
    axes = figures.race(runs, style.lines("ab")).axes[0]
    assert axes.get_xlabel() == "epochs" and [line.get_xdata()[-1] for line in axes.lines] == [1, 1]
    assert axes.get_ylim()[1] < 1.01


def test_curves_that_hide_each_other_get_a_panel_each():
    runs, styles = [*RUNS[:6], invented("twin", [0.1, 0.5, 0.82])], style.lines(["slow", "fast", "twin"])
    assert not figures.hides_curves(figures.race(runs[:6], styles))
    assert figures.hides_curves(figures.race(runs, styles))
    assert [axes.get_title() for axes in figures.small_multiples(runs, styles).axes] == [
        "fast",
        "slow",
        "twin",
    ]


def test_a_remark_names_the_seeds_that_it_is_about():
    runs = [invented("a", [0.5], seed=seed, message=text) for seed, text in enumerate(["x", "", "y", "x"])]
    assert summary.remarks(runs) == ["a: x (seed 0, 3)", "a: y (seed 2)"]
