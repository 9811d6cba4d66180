import csv
import io
import re

import pytest
from scipy import stats
from synthetic_runs import HOSTILE, TASKS, make, sampler, save

from bench.reporting.table import render


@pytest.fixture
def table(cli, tmp_path):
    records = [make(name, 0, score) for name, score in (("a", -200.126), ("b", -210), ("c", -190))]
    records += [make("b", 0, -220, settings={"b.x": 1, "b.y": 2}, departures=["Mirrors."], own_networks=True)]
    save(tmp_path, *records)

    def cells(*options):
        status, out, err = cli("table", tmp_path, "--format", "md", *options)
        lines = [line for line in out.splitlines() if line.startswith("| ")]
        return [[cell.strip() for cell in line[1:-1].split(" | ")] for line in lines] if status == 0 else (status, err)

    return cells


def test_rows_and_columns_are_chosen_ordered_renamed_and_rounded(table):
    options = ["--methods", "B (x=1, y=2, own networks),a", "--columns", "parameters,ll", "--digits", "1"]
    options += ["--rename", "b (x=1, y=2, own networks)=B, k=1", "--rename", "ll=log p(x)", "--rename", "method=Model"]
    assert table(*options) == [
        ["Model", "parameters", "log p(x) ↑"],
        ["B, k=1", "200,000", "-220.0"],
        ["a", "200,000", "**-200.1**"],
    ]


def test_a_methods_name_stands_for_all_its_rows_and_keeps_their_remarks(table):
    rows = table("--methods", "b", "--rename", "b=Ours", "--columns", "seeds,train_seconds", "--digits", "train (s)=0")
    assert rows[0] == ["method", "seeds", "train (s)"]
    assert sorted(rows[1:]) == [["Ours", "1", "120"], ["Ours (x=1, y=2, own networks)", "1", "120"]]


def test_columns_may_be_tasks_and_apply_to_a_sweep(table):
    rows = table("--metric", "ll", "--columns", f"mean,{TASKS[0]}", "--digits", "0", "--digits", "mean=3")
    assert rows[0] == ["method", "mean ↑", f"{TASKS[0]} ↑"] and rows[2] == ["a", "-200.126", "-202"]
    assert table("--sweep", "b.x", "--columns", "ll", "--digits", "0")[1:] == [
        ["b", "default", "-210"],
        ["b (y=2, own networks)", "1", "-220"],
    ]


def test_every_wrong_name_is_reported_at_once(table):
    options = ["--methods", "zz", "--columns", "parameter", "--rename", "nothing", "--rename", "ll_tsk=x"]
    status, err = table(*options, "--digits", "-1", "--digits", "stpes=2")
    assert status == 2 and err.count("error:") == 6
    assert all(text in err for text in ("'zz'", "'parameters'", "OLD=NEW", "'ll_task'", "0 to 12", "'steps'"))


def test_new_names_stay_text_and_csv_keeps_the_old_ones(cli, tmp_path):
    save(tmp_path, sampler(departures=["Mirrors."]))
    options = ["--rename", f"flow={HOSTILE}", "--rename", "fid=F_D", "--rename", "real images=Real", "--columns", "fid"]
    latex = cli("table", tmp_path, "--format", "latex", *options)[1]
    assert r"F\_D" in latex and "<i>" not in latex and "flow" not in latex and "real images" not in latex
    ours, real = csv.DictReader(io.StringIO(cli("table", tmp_path, "--format", "csv", *options)[1]))
    assert (ours["method"], ours["label"], real["label"]) == ("flow", "'" + HOSTILE, "Real")
    assert ours["fid (1000, resnet-64)"] == "45.0"


def test_the_seeds_column_stays_where_rows_differ_in_it(cli, tmp_path):
    save(tmp_path, make("a"), make("a", 1), make("b"), make("b", 1, status="failed"))
    assert "1 of 2" in cli("table", tmp_path, "--columns", "ll")[1]
    alone = cli("table", tmp_path, "--columns", "ll", "--methods", "a")[1]
    assert alone.count("seeds") == 1 and "over 2 seeds" in alone


def rivals(**scores):
    return [sampler(name, seed, fid) for name, fids in scores.items() for seed, fid in fids.items()]


def lead(records):
    return re.search(r"^- (.*(?:leads|level).*)", render(records, "md"), re.MULTILINE)[1]


def test_the_lead_has_the_interval_of_a_paired_test():
    ours, theirs = [10, 20, 30], [14, 25, 34.5]
    records = rivals(ours=dict(enumerate(ours)), theirs=dict(enumerate(theirs)), last={0: 90})
    records.append(sampler("joint", fid=1, ceiling=True))
    low, high = stats.ttest_rel(theirs, ours).confidence_interval()
    assert (
        lead(records) == f"ours leads theirs in fid by 4.5 (95% interval {low:.1f} to {high:.1f}, paired over 3 seeds)."
    )
    first = next(csv.DictReader(io.StringIO(render(records, "csv"))))
    assert (float(first["lead"]), float(first["lead_ci95"])) == pytest.approx((4.5, (high - low) / 2))


@pytest.mark.parametrize(
    ("theirs", "words"),
    [
        ({0: 30}, "by 15.0. That cannot be tested: they share only one seed"),
        ({7: 30, 8: 40}, "they share no seed"),
        ({0: 9, 1: 29}, "which may be chance"),
        ({0: 11, 1: 21, 2: 58}, "by 15.0. On the 2 seeds that they share, the lead is 1.0"),
        ({0: 20, 1: 10}, "are level"),
    ],
)
def test_a_lead_that_is_not_proven_says_why(theirs, words):
    assert words in lead(rivals(ours={0: 10, 1: 20}, theirs=theirs))
