import csv
import io
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
from synthetic_runs import HOSTILE, make, save, with_history

import bench
from bench.records import write_record
from bench.reporting.readme import readme

RESULTS = Path(__file__).parents[2] / "results"


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_export_is_load_results_as_csv(cli, tmp_path):
    record = with_history(make(settings={"epochs": 3, "degm.threshold": 50}, substituted={"fashion": "x.npz"}))
    save(tmp_path / "runs", record, make("other", status="failed"))
    status, out, err = cli("export")
    assert status == 0 and "s-f_other_seed0" in err
    assert out.startswith(
        "run,sequence,method,seed,budget,settings,substituted,eval_samples,after_task,task,metric,value\n"
        f"{record.run},s-f,degm,0,paper,degm.threshold=50;epochs=3,fashion=x.npz,5000,5,fashion-01,ll,-232.0\n"
    )
    frame = bench.load_results("runs")
    assert len(frame) == len(record.measurements) and 0.25 in set(frame["after_task"])
    pd.testing.assert_frame_equal(pd.read_csv(io.StringIO(out), dtype={"eval_samples": "Int64"}), frame)


def test_export_guards_formulas_and_the_data_frame_does_not(cli, tmp_path):
    save(tmp_path / "runs", make(HOSTILE, tasks=["@home", "-1+1", "a,b"]))
    rows = list(csv.DictReader(io.StringIO(cli("export")[1])))
    assert rows[0]["method"] == "'" + HOSTILE and [row["task"] for row in rows[:3]] == ["'@home", "'-1+1", "a,b"]
    assert set(bench.load_results("runs")["method"]) == {HOSTILE}


def test_merged_folders_count_a_run_once_and_prefer_the_finished_copy(cli, tmp_path):
    save(tmp_path / "a", make(seed=0), make(seed=1, status="running"))
    save(tmp_path / "b" / "deep", make(seed=0), make(seed=1, score=-232))
    [row] = csv.DictReader(io.StringIO(cli("table", "a", "b", "a", "--format", "CSV")[1]))
    assert (row["seeds"], row["ll"], row["gaps"]) == ("2", "-231.0", "")


@pytest.mark.parametrize("command", [["table"], ["export"], ["report"], ["reproduce", "all", "--results"]])
def test_damaged_and_newer_records_are_all_named(cli, tmp_path, command):
    folder = save(tmp_path / "mine", make(), make(seed=1), make(seed=2, format=99))
    (folder / "run-1" / "record.json").write_text('{"format": 1, "run"')
    status, out, err = cli(*command, folder)
    assert (status, out) == (2, "") and "run-1" in err and "run-2" in err and "format 99" in err


def test_a_value_that_is_not_finite_is_damage(cli, tmp_path):
    path = save(tmp_path / "runs", make()) / "run-0" / "record.json"
    path.write_text(path.read_text().replace("-230.0", "NaN"))
    status, _, err = cli("table")
    assert status == 2 and "run-0" in err


@pytest.mark.parametrize(
    ("arguments", "messages"),
    [
        (["table", "nowhere", "--format", "latx"], ["nowhere is not a folder", "'latex'"]),
        (["table", "."], ["No record.json"]),
        (["table", ".", "--standalone"], ["--format latex"]),
        (["reproduce", "degm1", "--seeds", "a"], ["'degm-1'", "--seeds"]),
        (["reproduce", "--results", "nowhere"], ["nowhere is not a folder"]),
        (["reproduce", "--run"], ["Name the table"]),
        (["reproduce", "degm-1", "--budget", "smal"], ["'small'", "Add --run"]),
        (["reproduce", "d-ts-1", "--run", "--substitute", "svn=a.npz"], ["'svhn'"]),
    ],
)
def test_bad_input_is_reported_at_once(cli, arguments, messages):
    status, out, err = cli(*arguments)
    assert (status, out) == (2, "") and all(message in err for message in messages)


def test_reproduce_reads_results_and_runs(cli, tmp_path):
    save(tmp_path / "results", make("iwelbo-gr-5", score=-238))
    save(tmp_path / "runs", make("elbo-gr"))
    assert "2 of 878 published cells were reproduced, and 1 of those agree" in cli("reproduce")[1]
    assert "1 of 878" in cli("reproduce", "--results", "runs")[1]


def test_reproduce_trains_what_is_missing_and_goes_on_past_absent_data(cli, tmp_path, monkeypatch):
    trained = []

    def run(request, deadline):
        if request.sequence != "s-f":
            raise bench.BadInput(f"No data for {request.sequence}.")
        records = [make(method, seed, budget=request.budget) for method in request.methods for seed in request.seeds]
        for record in records:
            write_record(request.out / record.run, record)
        trained.extend(records)
        return records

    monkeypatch.setattr("bench.api.carry_out", run)
    save(tmp_path / "results", make("iwelbo-gr-5"))
    for _ in range(2):
        status, out, err = cli("reproduce", "degm-1", "--run")
        assert len(trained) == 9 and out.count("(n=1)") == 10
        assert status == 2 and "No data for s-m" in err and "No data for cofmi" in err


def test_the_readme_follows_the_records_and_replaces_no_other(cli, tmp_path):
    folder = save(tmp_path / "results", make("iwelbo-gr-5", score=-238.5))
    assert cli("report", folder, "--readme")[0] == 0
    written = (folder / "README.md").read_text(encoding="utf-8")
    assert written == readme(folder) and "-238.50" in written and "agrees" in written
    assert written != readme(save(folder, make("iwelbo-gr-5", score=-238.6)))
    (folder / "README.md").write_text("mine")
    assert cli("report", folder, "--readme")[0] == 2 and (folder / "README.md").read_text() == "mine"


@pytest.mark.skipif(not any(RESULTS.rglob("record.json")), reason="results/ holds no records")
def test_the_committed_readme_is_not_stale():
    page = RESULTS / "README.md"
    fresh = page.exists() and page.read_text(encoding="utf-8") == readme(RESULTS)
    assert fresh, "results/README.md is stale: run `bench report results --readme`"


def test_a_table_loads_no_heavy_library(tmp_path):
    save(tmp_path / "runs", make())
    check = (
        "import sys; from bench.cli import app; app(['table'], standalone_mode=False);"
        "assert not {'torch', 'pandas', 'matplotlib', 'scipy'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", check], cwd=tmp_path, check=True, capture_output=True)
