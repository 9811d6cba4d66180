import errno
import random
from pathlib import Path

import pytest
import torch
import toy_tasks
from toy_tasks import run, same_weights, scores, weights

import bench
from bench import BadInput, api
from bench.evaluation import subject
from bench.records import read_records
from bench.records.curves import CURVES_FILE
from bench.running import folders
from bench.training import checkpoint

BROKEN = """
from bench.method import OneVae

class Diverges(OneVae):
    name = "diverges"

    def loss(self, batch):
        return super().loss(batch) / (batch.step - 3 if self.tasks_done else 1) * 0
"""


@pytest.fixture(scope="module")
def sequence(tmp_path_factory):
    return toy_tasks.write_sequence(tmp_path_factory.mktemp("bars"), 28, tasks=2)


def test_seeds_differ_and_the_callers_random_state_is_left_alone(sequence, tmp_path):
    torch.manual_seed(5)
    before = torch.get_rng_state(), random.getstate()
    zero, one = run(sequence, "elbo-gr", tmp_path / "a", seeds=[0, 1])
    assert before[0].equal(torch.get_rng_state()) and before[1] == random.getstate()
    torch.manual_seed(6)
    (again,) = run(sequence, "elbo-gr", tmp_path / "b")
    assert same_weights(weights(tmp_path / "a", zero), weights(tmp_path / "b", again))
    assert not same_weights(weights(tmp_path / "a", zero), weights(tmp_path / "a", one))
    assert zero.configuration == one.configuration


def test_a_nan_fails_its_run_alone(cli, tmp_path):
    (tmp_path / "broken.py").write_text(BROKEN)
    methods = f"{tmp_path / 'broken.py'},finetune"
    status, out, err = cli("run", "--sequence", "demo", "--methods", methods, "--budget", "smoke", "--out", tmp_path)
    assert status == 1
    assert "In task 2, the vae loss is nan at step 4." in err
    assert "diverges" in out and "finetune" in out and "Traceback" not in err
    assert {record.method: record.status for _, record in read_records(tmp_path)} == {
        "diverges": "failed",
        "finetune": "done",
    }


def test_everything_wrong_is_reported_at_once(cli, tmp_path):
    status, out, err = cli(
        *("run", "--sequence", "s-f", "--methods", "degn,lgm", "--seeds", "a", "--budget", "quik"),
        *("--set", "epoch=3", "--set", "batch_size=0", "--set", "lgm.consistency=1", "--set", "oops"),
        *("--device", "gpu", "--data-dir", tmp_path / "data", "--out", tmp_path / "out"),
    )
    assert (status, out) == (2, "")
    for hint in [
        "'degm'?",
        "'quick'?",
        "'epochs'?",
        "batch_size",
        "'consistency_weight'?",
        "KEY=VALUE",
        "Seeds",
        "device",
    ]:
        assert hint in err
    assert "bench data fetch fashion" in err
    assert not (tmp_path / "out").exists()


def test_a_full_disk_damages_nothing(sequence, tmp_path, monkeypatch):
    (expected,) = run(sequence, "degm", tmp_path / "roomy")
    monkeypatch.setenv(checkpoint.SECONDS_VARIABLE, "0")
    write, full = Path.write_bytes, [True]

    def filling(path, content):
        if rb"\"tasks_done\":1" in content[:9000] and rb"\"step\":3,\"held" in content[:9000] and full:
            full.clear()
            write(path, b"half")
            raise OSError(errno.ENOSPC, "No space left on device")
        write(path, content)

    monkeypatch.setattr(Path, "write_bytes", filling)
    with pytest.raises(OSError, match="No space"):
        run(sequence, "degm", tmp_path / "full")
    ((folder, record),) = read_records(tmp_path / "full")
    assert folders.state(folder, record) == "interrupted"
    assert checkpoint.load(folder / checkpoint.PROGRESS_FILE)[0].step == 2
    assert scores(run(sequence, "degm", tmp_path / "full")[0]) == scores(expected)


def test_scoring_resumes_where_it_stopped(sequence, tmp_path, monkeypatch):
    settings = {"eval_samples": 150}
    (expected,) = run(sequence, "degm", tmp_path / "a", settings)
    monkeypatch.setenv(checkpoint.SECONDS_VARIABLE, "0")
    calls, score = [], subject._within_memory

    def counted(*arguments):
        calls.append(1)
        if len(calls) == stop_at:
            raise KeyboardInterrupt
        return score(*arguments)

    monkeypatch.setattr(subject, "_within_memory", counted)
    stop_at = None
    run(sequence, "degm", tmp_path / "b", settings)
    stop_at, calls[:] = len(calls), []
    with pytest.raises(KeyboardInterrupt):
        run(sequence, "degm", tmp_path / "c", settings)
    assert scores(run(sequence, "degm", tmp_path / "c", settings)[0]) == scores(expected)
    assert len(calls) == stop_at + 1


def test_two_processes_cannot_write_one_run(sequence, tmp_path, capsys):
    (record,) = run(sequence, "finetune", tmp_path / "a")
    with folders.lock(tmp_path / "b" / record.run):
        (waiting,) = run(sequence, "finetune", tmp_path / "b")
    assert waiting.status != "done" and "another process" in capsys.readouterr().err
    assert not (tmp_path / "b" / record.run / checkpoint.MODEL_FILE).exists()


def test_a_damaged_checkpoint_is_named(sequence, tmp_path):
    (record,) = run(sequence, "finetune", tmp_path)
    (tmp_path / record.run / checkpoint.MODEL_FILE).write_bytes(b"damaged")
    with pytest.raises(BadInput, match=r"model\.safetensors is damaged"):
        bench.load_model(tmp_path)


def test_checkpoints_do_not_follow_the_datasets_size(sequence, tmp_path):
    records = [run(sequence, "elbo-gr", tmp_path, {"train_limit": count})[0] for count in (32, 256)]
    files = [(tmp_path / record.run / checkpoint.MODEL_FILE, tmp_path / record.run / CURVES_FILE) for record in records]
    small, large = (model.stat().st_size - curves.stat().st_size for model, curves in files)
    assert abs(large - small) < 100


def test_other_settings_make_other_runs_and_the_same_are_skipped(sequence, tmp_path, capsys):
    records = run(sequence, "degm", tmp_path, sweep={"degm.threshold": [0, 1e9], "order": ["1-2", "2-1"]})
    assert len({record.run for record in records}) == 4
    assert records[1].tasks == ["right", "left"] and records[1].settings["order"] == "2-1"
    capsys.readouterr()
    assert run(sequence, "degm", tmp_path, {"degm.threshold": "0"}) == records[:1]
    assert "already done" in capsys.readouterr().err
    with pytest.raises(BadInput, match="4 runs"):
        bench.load_model(tmp_path, method="degm")


def test_eval_repeats_the_scores_and_adds_fid(sequence, tmp_path):
    (record,) = run(sequence, "degm", tmp_path, {"eval_samples": 150})
    (again,), _ = api.evaluate(tmp_path, "cpu", None, metrics="fid", fid_extractor="pixels")
    assert scores(again) == scores(record) | {(2, "mean", "fid"): again.final("fid")}
    assert again.final("fid") > 0 and again.protocol["fid_extractor"] == "pixels"
    assert record.final("ll") <= record.final("ll_task") + 1e-6 <= record.final("ll") + 0.7


def test_forgetting_comes_from_the_matrix(sequence, tmp_path):
    (record,) = run(sequence, "finetune", tmp_path, {"epochs": 10})
    rows = record.matrix.rows
    assert record.final("forgetting") == pytest.approx(rows[1]["left"] - rows[2]["left"])
    assert record.final("forgetting") > 0
    assert record.final("steps", "all") == 2 * 10 * (48 // 16)


def test_a_method_that_lacks_a_score_gets_a_dash_and_one_that_lacks_the_headline_is_refused(sequence, tmp_path):
    exact, latent = run(sequence, "lineage,finetune", tmp_path, {"metrics": "interpolation_mse"})
    assert exact.status == "done" and exact.final("interpolation_mse") is None
    assert latent.final("interpolation_mse") > 0
    with pytest.raises(BadInput, match="lineage cannot run on bars: it cannot reconstruct"):
        run(sequence, "lineage", tmp_path / "out", {"headline": "mse"})
    assert not (tmp_path / "out").exists()
