import csv
import io
import random
import shutil
import subprocess

import pytest
from markdown_it import MarkdownIt
from markupsafe import Markup
from scipy import stats
from synthetic_runs import HOSTILE, TASKS, make

from bench.errors import BadInput
from bench.records.format_1 import upgrade
from bench.reporting import seeds
from bench.reporting.formats import latex_document, write
from bench.reporting.published import all_cells
from bench.reporting.reproduce import coverage, panels
from bench.reporting.runs import rankings
from bench.reporting.sweep import all_sweeps, sweep_tables
from bench.reporting.table import render
from bench.reporting.verdicts import compare


def rows(records, **options):
    return list(csv.DictReader(io.StringIO(render(records, "csv", **options))))


def runs(method, scores, **fields):
    return [make(method, seed, score, **fields) for seed, score in enumerate(scores)]


@pytest.mark.parametrize("count", [2, 3, 5, 20])
def test_interval_and_paired_test_match_scipy(count):
    noise = random.Random(count)
    verdicts = set()
    for trial in range(30):
        first = [noise.gauss(0, 5) for _ in range(count)]
        second = [value + noise.gauss(trial % 3 * 4, 1) for value in first]
        low, high = stats.ttest_1samp(first, 0).confidence_interval()
        assert seeds.half_interval(dict(enumerate(first))) == pytest.approx((high - low) / 2)
        different = seeds.differ(dict(enumerate(first)), dict(reversed(list(enumerate(second)))))
        assert different == (stats.ttest_rel(first, second).pvalue < 0.05)
        verdicts.add(different)
    assert verdicts == {True, False}


def test_marks_pair_the_seeds_and_leave_the_ceiling_out():
    records = [
        *runs("best", [-100, -110, -120]),
        *runs("always-behind", [-100.5, -110.5, -120.6]),
        *runs("noisy", [-95, -118, -121]),
        *runs("lone", [-130]),
        *runs("joint", [-50, -50, -50], ceiling=True),
    ]
    assert [(row["method"], row["ll_mark"]) for row in rows(records)] == [
        ("best", "best"),
        ("always-behind", ""),
        ("noisy", "tied"),
        ("lone", "untested"),
        ("joint", ""),
    ]
    assert "* -110.00 ± 24.84" in render(records)


def test_each_metric_is_ranked_in_its_own_direction():
    low, high = rows([make(name, 0, score, metrics=["mse", "psnr", "rate"]) for name, score in [("b", 5), ("a", 9)]])
    assert (low["method"], low["mse_mark"], low["psnr_mark"], low["rate_mark"]) == ("b", "best", "", "")
    assert (high["mse_mark"], high["psnr_mark"], high["rate_mark"]) == ("", "best", "")


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"budget": "quick"}, "quick budget (reduced)"),
        ({"settings": {"batch_size": 32}}, "batch_size=32"),
        ({"settings": {"split": "validation"}}, "split=validation"),
        ({"substituted": {"fashion": "mine.npz"}}, "substituted data: mine.npz for fashion"),
        ({"data": dict.fromkeys(TASKS, "feedbeef")}, "feedbeef"),
        ({"tasks": TASKS[::-1]}, "tasks=fashion-89"),
    ],
)
def test_other_conditions_get_their_own_labelled_table(change, named):
    records = [make("a"), make("b", **change)]
    titles = {ranking.first.method: ranking.title for ranking in rankings(records)}
    assert named in titles["b"] and named not in titles["a"]
    assert [row["ll_mark"] for row in rows(records)] == ["", ""]


def test_method_settings_versions_and_execution_share_a_ranking_but_no_cell():
    records = [make(), make(settings={"degm.threshold": 5}), make(method_version=2)]
    [ranking] = rankings([*records, make("other", settings={"precision": "bfloat16"})])
    labels = [entry.label for entry in ranking.entries]
    assert len(set(labels)) == 4 and "degm (threshold=5)" in labels


def test_estimates_from_other_sample_counts_share_no_cell():
    rescored = make(seed=1, score=-200)
    rescored.measurements = [row._replace(eval_samples=row.eval_samples and 50) for row in rescored.measurements]
    [row] = rows([make(), rescored])
    assert (float(row["ll (5000)"]), float(row["ll (50)"])) == (-230, -200)
    assert "-230.00 (n=1)" in render([make(), rescored])


def test_fid_from_two_extractors_shares_no_column_and_splits_no_table():
    records = [make(name, 0, 20, metrics=["mse", "fid"], settings={"fid_extractor": name}) for name in ("one", "two")]
    first, second = rows([upgrade(record) for record in records])
    assert first["table"] == second["table"]
    assert (first["fid (one)"], first["fid (two)"], second["fid (two)"]) == ("20.0", "", "20.0")


def test_failed_and_unfinished_runs_are_gaps_with_reasons():
    unfinished = make(seed=2, score=0)
    unfinished.status = "running"
    text = render(
        [make(), make(seed=1, status="failed", error="NaN at step 7"), unfinished, make("x", status="queued")]
    )
    assert "1 of 3" in text and "-230.00" in text and "0 of 1" in text
    assert "degm, seed 1: failed: NaN at step 7" in text and "degm, seed 2: not finished" in text


def test_one_metric_task_by_task():
    [row] = rows([make()], metric="ll")
    assert [float(row[f"ll:{task}"]) for task in [*TASKS, "mean"]] == [-232, -231, -230, -229, -228, -230]
    with pytest.raises(BadInput, match="Did you mean 'll_task'"):
        render([make()], metric="ll_tsak")


def test_departures_are_footnoted_once():
    records = [make(name, departures=["Mirrors the digits."]) for name in "ab"]
    assert render(records).count("Departures of a, b: Mirrors the digits.") == 1
    assert "Mirrors" not in render(records, departures=False)


def test_a_narrow_terminal_gets_every_column(monkeypatch):
    monkeypatch.setenv("COLUMNS", "50")
    text = render(runs("degm", [-230, -231]))
    assert max(map(len, text.splitlines())) <= 50
    assert all(value in text for value in ["-230.50", "500,000", "2.0 MB", "90,000", "300.0"])


def test_names_stay_text():
    records = [make(HOSTILE, sequence=HOSTILE, departures=[HOSTILE]), make("_a_\n\x1b[2J", sequence=HOSTILE)]
    html = MarkdownIt("commonmark").enable(["table", "strikethrough"]).render(render(records, "md"))
    assert Markup(html).striptags().count(HOSTILE) == 5 and "<i>" not in html and "<em>" not in html
    assert html.count("<td") == 2 * html.count("<th ")
    assert rows(records)[0]["method"] == "'" + HOSTILE and rows(records)[0]["ll"] == "-230.0"
    assert HOSTILE in render(records) and "\x1b" not in render(records)


@pytest.mark.skipif(not (shutil.which("pdflatex") and shutil.which("pdftotext")), reason="needs pdflatex and pdftotext")
def test_the_latex_of_every_table_compiles(tmp_path):
    records = [make(HOSTILE, sequence=HOSTILE, departures=[r"\input{nothing}"]), make("[a%b&c#d<e>f|g=h")]
    records += [*runs("degm-elbo", [-230, -231]), *runs("elbo-gr", [-232, -230.5]), make(settings={"epochs": 2})]
    comparisons = compare(all_cells(), records)
    tables = [coverage(comparisons), *panels(comparisons), *sweep_tables(records, "epochs")]
    (tmp_path / "all.tex").write_text(latex_document(f"{write(tables, 'latex')}\n{render(records, 'latex')}"), "utf-8")
    options = {"cwd": tmp_path, "capture_output": True, "encoding": "utf-8", "errors": "replace"}
    compiled = subprocess.run(["pdflatex", "-halt-on-error", "all.tex"], stdin=subprocess.DEVNULL, **options)
    assert compiled.returncode == 0, compiled.stdout
    assert "Overfull" not in compiled.stdout and "Float too large" not in compiled.stdout
    text = subprocess.run(["pdftotext", "all.pdf", "-"], **options).stdout
    assert "[a%b&c#d<e>f|g=h" in text and r"\input{nothing}" in text and "DEGM supplement Table 10" in text


def test_a_sweep_over_a_method_setting_includes_the_default_and_ranks_nothing():
    records = [make(score=-200 - value, settings={"degm.threshold": value}) for value in (100, 5)]
    records += [make(method_settings={"threshold": 40}), make("finetune")]
    for spelling in ("degm.threshold", "threshold"):
        [table] = sweep_tables(records, spelling)
        assert [(row["swept_value"], row["ll"], row["ll_mark"]) for row in table.data] == [
            (5, -205, ""),
            (40, -230, ""),
            (100, -300, ""),
        ]
    assert {"components", "parameters", "train_seconds"} <= table.data[0].keys()
    with pytest.raises(BadInput, match=r"degm\.threshold"):
        sweep_tables(records, "degm.treshold")


def test_a_sweep_reaches_a_methods_presets_once():
    records = [make(name, settings={f"{name}.threshold": value}) for name in ("degm", "degm-elbo") for value in (1, 2)]
    [sweep] = all_sweeps(records)
    assert [entry.first for entry in sweep.entries] == records


def test_sweeps_over_order_and_harness_settings_keep_other_conditions_apart():
    backwards = make(tasks=TASKS[::-1], settings={"order": TASKS[::-1]})
    fewer = make(settings={"train_limit": 10}, data=dict.fromkeys(TASKS, "other"))
    records = [make(), backwards, fewer, make(budget="quick"), make(budget="quick", settings={"epochs": 2})]
    for record in records:
        record.protocol = {"order": None, "train_limit": None} | record.protocol
    found = {sweep.setting: [entry.first for entry in sweep.entries] for sweep in all_sweeps(records)}
    assert found == {"order": records[:2], "train_limit": [fewer, records[0]], "epochs": records[:2:-1]}


def test_times_from_a_shared_device_are_flagged():
    assert "shared their device" in render([make(execution={"neighbours": 3})])
    assert "shared their device" not in render([make(execution={"neighbours": 0})])
