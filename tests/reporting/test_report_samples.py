import csv
import io

import pytest
from synthetic_runs import TASKS, make, sampler, with_samples

from bench.reporting.runs import rankings
from bench.reporting.sweep import sweep_tables
from bench.reporting.table import leaderboard, render


def board(records, metric=None):
    [ranking] = rankings(records)
    table = leaderboard(ranking, metric)
    cells = {row[0].text: dict(zip(table.header, (cell.text for cell in row), strict=True)) for row in table.rows}
    return cells, " ".join(table.notes)


def test_real_images_come_last_and_are_never_ranked():
    records = [sampler("joint", fid=10, ceiling=True), sampler("a", 0, 50), sampler("a", 1, 52), sampler("b", 0, 40)]
    rows = list(csv.DictReader(io.StringIO(render(records, "csv"))))
    assert [(row["method"], row["fid (1000, resnet-64)"], row["fid (1000, resnet-64)_mark"]) for row in rows] == [
        ("b", "45.0", "best"),
        ("a", "56.0", "untested"),
        ("joint", "15.0", ""),
        ("real images", "5.0", ""),
    ]
    for format in ("terminal", "md", "latex"):
        assert render(records, format).count("real images") == 2
    assert "\\midrule\n joint" in render(records, "latex")


def test_real_images_are_shown_task_by_task_and_only_beside_sample_scores():
    record = with_samples(make(), 40)
    cells, _ = board([record], "coverage")
    assert [cells[row][f"{TASKS[0]} ↑"] for row in ("degm", "real images")] == ["0.500", "0.900"]
    assert list(board([record], "ll")[0]) == ["degm"]


def test_a_sweep_has_a_real_row_for_each_set_of_images():
    [same] = sweep_tables([sampler(settings={"epochs": epochs}) for epochs in (1, 2)], "epochs")
    assert [cell.text for cell in same.rows[-1][:2]] == ["real images", ""] and len(same.rows) == 3
    limited = [sampler(settings={"train_limit": n}, data=dict.fromkeys(TASKS, str(n))) for n in (10, 20)]
    [apart] = sweep_tables(limited, "train_limit")
    assert [row[1].text for row in apart.rows if row[0].text == "real images"] == ["10", "20"]
    assert [row["swept_value"] for row in apart.data if row["method"] == "real images"] == [10, 20]


def test_the_basis_is_said_once_unless_two_stand_side_by_side():
    cells, notes = board([sampler()])
    assert cells["flow"]["fid ↓"] == "45.0" and notes.count("resnet-64") == notes.count("1,000") == 1
    cells, _ = board([with_samples(sampler(), 7, "pixels")])
    assert [cells["flow"][f"fid (1000, {name}) ↓"] for name in ("resnet-64", "pixels")] == ["45.0", "12.0"]
    assert cells["real images"]["fid (1000, pixels) ↓"] == "5.0"


def test_sample_forgetting_in_two_units_shares_no_column():
    conditional = with_samples(make("told", metrics=()), 40, conditional=True)
    cells, notes = board([conditional])
    assert cells["told"]["sample_forgetting ↓"] == "0.2" and "units of fid" in notes
    cells, _ = board([conditional, sampler()])
    names = [f"sample_forgetting (1000, resnet-64, in {unit}) ↓" for unit in ("fid", "coverage")]
    assert [[cells[row][name] for name in names] for row in ("told", "flow")] == [["0.2", "-"], ["-", "0.250"]]


@pytest.mark.parametrize(
    ("world", "titles"),
    [
        ({"classes": 10}, {"s-f, paper budget", "s-f, class-conditional, paper budget"}),
        ({"variance": 0.01}, {f"s-f, paper budget, pixel variance {value}" for value in (0.5, 0.01)}),
    ],
)
def test_titles_say_plainly_why_rankings_stand_apart(world, titles):
    records = [sampler("a", world={"variance": 0.5}), sampler("b", world=world)]
    assert {ranking.title for ranking in rankings(records)} == titles


def test_own_networks_are_said_once_where_every_method_has_them():
    own = [sampler(name, own_networks=True) for name in "ab"]
    cells, notes = board(own)
    assert list(cells)[:2] == ["a", "b"] and "in place of the sequence's: a, b." in notes
    cells, notes = board([*own, sampler("c")])
    assert list(cells)[:3] == ["a (own networks)", "b (own networks)", "c"] and "in place of" not in notes


def test_outside_samples_have_unknown_costs_and_may_stop_early():
    outside = [with_samples(make(name, metrics=(), outside=True), 30, stages=[n]) for name, n in (("x", 5), ("y", 2))]
    for record in outside:
        record.measurements = [row for row in record.measurements if row.task != "all"]
    cells, notes = board([*outside, sampler(hardware="a GPU")])
    assert [cells["x (outside samples)"][name] for name in ("fid ↓", "parameters")] == ["35.0", "unknown"]
    assert cells["y (outside samples)"]["fid ↓"] == cells["real images"]["parameters"] == "-"
    assert "y (outside samples) has no final scores" in notes and "hardware" not in notes


def test_an_unverified_likelihood_and_withheld_images_are_noted():
    cells, notes = board([make("a", unverified="it has no latents", withheld={TASKS[1]: 1200}), make("b")])
    assert [cells["a"]["ll ↑"], cells["b"]["ll ↑"], cells["a"]["steps"]] == ["-230.00†", "-230.00", "90,000"]
    assert "† The likelihood of a is not verified: it has no latents." in notes and "1,200 of fashion-23" in notes
    assert "-$230.00$^\\dagger$" in render([make(unverified="why")], "latex")
