from minidl.tasks.reports import summary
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
