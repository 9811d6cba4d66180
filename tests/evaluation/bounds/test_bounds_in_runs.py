"""Bounds measured on real runs of tiny sequences."""

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

import bench
from bench.errors import BadInput
from bench.evaluation.bounds import observer
from bench.evaluation.bounds.generations import STATE_FILE
from bench.reporting import bounds as summary
from bench.reporting.runs import rankings
from bench.training import checkpoint
from bench.training.stepper import Stepper

FAST = {"batch_size": 16, "epochs": 1, "kds_images": 8, "eval_samples": 2}
BOUNDS = {"bound_points": 2, "bound_images": 32, "bound_steps": 2}


def write_sequence(folder, tasks=3, header="size = 28\nbinary = true\n", size=28):
    """Task k lights the k-th band of rows, on the left for class 0 and on the right for class 1."""
    rng, text = np.random.default_rng(0), f'name = "bands"\nchannels = 1\n{header}'
    for task in range(tasks):
        images, labels = rng.integers(0, 8, (64, size, size, 1), dtype=np.uint8), np.arange(64) % 2
        for image, label in zip(images, labels, strict=True):
            image[9 * task : 9 * task + 9, 14 * label : 14 * label + 14] += 240
        arrays = {"train_images": images[:48], "test_images": images[48:]}
        np.savez(folder / f"{task}.npz", **arrays, train_labels=labels[:48], test_labels=labels[48:])
        text += f'[[tasks]]\nname = "band {task}"\npath = "{task}.npz"\n'
    (folder / "bands.toml").write_text(text)
    return folder / "bands.toml"


@pytest.fixture(scope="module")
def sequence(tmp_path_factory):
    return write_sequence(tmp_path_factory.mktemp("bands"))


def run(sequence, methods, out, settings, device="cpu"):
    options = {"budget": "smoke", "device": device, "data_dir": sequence.parent / "cache"}
    records = bench.run(sequence, methods, out=out, set=FAST | settings, **options)
    assert [record.error for record in records] == [None] * len(records)
    return records


def values(record):
    return {row[:3]: row.value for row in record.measurements if not row.metric.endswith("_seconds")}


def generations(record):
    return [values(record)[3, name, "generations"] for name in record.tasks]


@pytest.fixture(scope="module")
def measured(sequence):
    out = sequence.parent / "runs"
    return out, {r.method: r for r in run(sequence, "elbo-gr,d-ts-kfd", out, BOUNDS | {"d-ts-kfd.threshold": 0})}


def test_measuring_changes_neither_training_nor_an_ordinary_run(sequence, measured):
    out, records = measured
    for plain in run(sequence, list(records), out, {"d-ts-kfd.threshold": 0}):
        bounded = records[plain.method]
        a, b = (load_file(out / record.run / "model.safetensors") for record in (plain, bounded))
        assert plain.run != bounded.run and a.keys() == b.keys() and all(a[name].equal(b[name]) for name in a)
        assert values(plain).items() < values(bounded).items()
        assert not any(key.startswith("bound") for key in (*plain.protocol, *plain.execution))
        assert len(rankings([plain, bounded])) == 1
        assert not (out / bounded.run / STATE_FILE).exists()
    assert run(sequence, "d-ts-kfd", out, {"d-ts-kfd.threshold": 0, "bound_steps": 9}) == [plain]


@pytest.mark.parametrize(("method", "lost_point"), [("elbo-gr", 4), ("d-ts-kfd", 5)])
def test_a_killed_run_resumes_to_the_same_numbers(sequence, measured, tmp_path, monkeypatch, method, lost_point):
    """The kill falls between the saving of the auxiliary models and of the point."""
    settings = BOUNDS | ({"d-ts-kfd.threshold": 0} if method == "d-ts-kfd" else {})
    write, points = observer.write_record, iter(range(1, 7))

    def dying(folder, record):
        if next(points) == lost_point:
            raise KeyboardInterrupt
        write(folder, record)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(observer, "write_record", dying)
        patch.setattr(checkpoint.Timer, "due", lambda _: method == "d-ts-kfd")
        run(sequence, method, tmp_path, settings)
    assert values(run(sequence, method, tmp_path, settings)[0]) == values(measured[1][method])


def test_chains_follow_the_theorems(sequence, measured, tmp_path):
    """Replay adds a generation each task, a frozen GAN only one, and a frozen component none."""
    degm, limix, joint = run(sequence, "degm,limix,joint", tmp_path, BOUNDS | {"limix.threshold": 1e9})
    assert generations(measured[1]["elbo-gr"]) == generations(limix) == [2, 1, 0]
    assert generations(measured[1]["d-ts-kfd"]) == [1, 1, 0]
    assert generations(degm) == generations(joint) == [0, 0, 0]
    assert degm.final("bound_chain", "all") == pytest.approx(degm.final("bound_tasks", "all"))


def test_forgetting_shows_as_discrepancy(tmp_path):
    settings = {"bound_points": 1, "epochs": 12, "learning_rate": 0.005, "degm.always_basic": True}
    finetune, degm = run(write_sequence(tmp_path, 2), "finetune,degm", tmp_path, BOUNDS | settings)
    assert finetune.final("target_risk", "all") > 3 * finetune.final("source_risk", "all")
    assert finetune.final("discrepancy_max", "all") > 3 * degm.final("discrepancy_max", "all")


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_classifiers_get_the_error_rate_bounds(tmp_path, device):
    if device == "cuda" and not torch.cuda.is_available():
        pytest.skip("needs a GPU")
    sequence = write_sequence(tmp_path, 2, "size = 32\nclasses = 2\n", 32)
    for record in run(sequence, "finetune,lgan,be-stu", tmp_path, BOUNDS | {"bound_points": 1}, device):
        assert record.final("target_risk", "all") == pytest.approx(1 - record.final("accuracy") / 100)
        assert record.final("bound_chain_held", "all") in (0, 1) and record.final("lelbo", "all") is None
        assert ("student_batch" in summary.render([record])) == ("bound_source" in record.execution)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_a_gpu_captures_every_auxiliary_fit(sequence, tmp_path, monkeypatch):
    captured, start = [], Stepper.start

    def watched(self, done=0):
        start(self, done)
        captured.append(self.notes["captured"])

    monkeypatch.setattr(Stepper, "start", watched)
    replay, _ = run(sequence, "elbo-gr,degm", tmp_path, BOUNDS | {"bound_steps": 40}, "cuda")
    assert captured == ["yes"] * (6 + 6 + 2)  # the tasks, their auxiliary models, and replay's task classifiers
    assert generations(replay) == [2, 1, 0]


def test_the_command_prints_verdicts_and_draws_curves(cli, tmp_path):
    sequence = write_sequence(tmp_path, 2, "size = 32\n", 32)
    settings = FAST | {"bound_images": 32, "bound_steps": 2, "bound_samples": 3, "bound_points": 3}
    words = ["bounds", "--sequence", sequence, "--methods", "elbo-gr", "--budget", "smoke", "--device", "cpu"]
    words += ["--out", tmp_path / "out", "--data-dir", tmp_path, *(f"--set={k}={v}" for k, v in settings.items())]
    result = cli(*words)
    lines = {line.split()[0]: line for line in result.stdout.splitlines() if line}
    assert "lower estimate" in lines["discrepancy_max"] and "of 6" in lines["bound"] and "of 6" in lines["lelbo"]
    assert {path.suffix for path in (tmp_path / "out").glob("*/bounds.*")} == {".png", ".pdf"}
    rows = bench.load_results(tmp_path / "out").query("task == 'all'")
    assert list(rows.query("metric == 'lelbo'").after_task) == pytest.approx([k / 3 for k in range(1, 7)], abs=1e-5)
    assert set(rows.query("metric == 'lelbo'").eval_samples) == {3}
    assert rows.query("metric == 'target_risk'").value.iloc[-1] == pytest.approx(
        bench.load_results(tmp_path / "out").query("metric == 'mse' and task == 'mean'").value.iloc[-1], rel=1e-4
    )


def test_a_method_that_cannot_reconstruct_is_refused_before_training(sequence, tmp_path):
    (tmp_path / "coins.py").write_text(
        "from bench.method import Component, Method\n"
        "class Flips(Component):\n"
        "    log_weights = sample = None\n"
        "class Coins(Method):\n"
        "    name = 'coins'\n"
        "    def phases(self): return []\n"
        "    def components(self): return [Flips()]\n"
    )
    with pytest.raises(BadInput, match="it cannot reconstruct, as it must for the bounds"):
        run(sequence, [tmp_path / "coins.py"], tmp_path / "out", BOUNDS)
    assert not (tmp_path / "out").exists()
