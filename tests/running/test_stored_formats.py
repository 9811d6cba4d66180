"""Files that a release wrote. They are never regenerated: every later release must open them."""

import json
import shutil
from pathlib import Path

import pytest
import torch
import toy_tasks

import bench
from bench.records import read_record, read_records
from bench.training.stepper import Stepper

FORMAT_1 = Path(__file__).parent / "format-1"
RESULTS = Path(__file__).parents[2] / "results"
SETTINGS = {"width": 1 / 128, "precision": "float32", "metrics": "fid", "fid_extractor": "pixels"}


def test_a_record_and_model_of_format_1_open_and_agree():
    folder = FORMAT_1 / "published"
    record, model = read_record(folder), bench.load_model(folder)
    assert [decision.plan["action"] for decision in record.decisions] == ["basic", "specific"]
    assert sum(parameter.numel() for parameter in model.parameters()) == record.final("parameters", "all")
    x = torch.zeros(1, 1, 32, 32)
    x[..., 1:12] = 1
    error = bench.metrics.mse(model.components()[0].reconstruct(x).detach(), x).item()
    assert error == pytest.approx(record.final("mse", "left"), rel=0.15)


@pytest.fixture
def project(tmp_path):
    """A finished run of her own method, and a built-in one that was stopped three steps into its second task."""
    shutil.copytree(FORMAT_1, tmp_path, dirs_exist_ok=True)
    for spec in tmp_path.glob("runs/*/job.json"):
        spec.write_text(spec.read_text().replace("PROJECT", str(tmp_path)))
    toy_tasks.write_sequence(tmp_path, 32, tasks=2)
    return tmp_path


def test_runs_of_format_1_are_found_and_resumed_in_their_folders(project, monkeypatch):
    before, steps, advance = dict(read_records(project / "runs")), [], Stepper.advance
    monkeypatch.setattr(Stepper, "advance", lambda self, count: (steps.append(count), advance(self, count)))
    stopped, finished = toy_tasks.run(
        project / "bars.toml", ["elbo-gr", project / "mine.py"], project / "runs", SETTINGS
    )
    assert set((project / "runs").iterdir()) == set(before)
    assert (stopped.status, stopped.final("steps", "all"), sum(steps)) == ("done", 18, 9)
    assert stopped.matrix.rows[1] == before[project / "runs" / stopped.run].matrix.rows[1]
    assert finished.measurements == before[project / "runs" / finished.run].measurements


def test_a_new_seed_shares_a_row_with_one_of_format_1(project, cli):
    toy_tasks.run(project / "bars.toml", [project / "mine.py"], project / "new", SETTINGS, seeds=1)
    rows = [line.split() for line in cli("table", project / "runs", project / "new").stdout.splitlines()]
    assert [row[:2] for row in rows if row[:1] == ["mine"]] == [["mine", "2"]]


def test_a_run_of_format_1_is_scored_again_unless_its_weights_no_longer_give_its_scores(project, cli):
    (folder,) = project.glob("runs/bars_mine_*")
    old, sound = read_record(folder), (folder / "model.safetensors").read_bytes()
    (folder / "model.safetensors").write_bytes(sound[:-30_000] + b"\x3f" * 30_000)
    assert cli("eval", folder, "--device", "cpu").exit_code == 1
    assert read_record(folder) == old
    (folder / "model.safetensors").write_bytes(sound)
    assert cli("eval", folder, "--device", "cpu").exit_code == 0
    for metric in ("mse", "rate", "paper_mse", "paper_psnr", "paper_ssim", "forgetting"):
        assert read_record(folder).final(metric) == pytest.approx(old.final(metric), rel=1e-4)


def test_the_committed_records_open_whole():
    for folder, record in read_records(RESULTS, FORMAT_1):
        stored = json.loads((folder / "record.json").read_text())
        assert [list(row) for row in record.measurements] == stored["measurements"]
