"""Planted models get the verdicts that they deserve."""

import numpy as np
import pytest
import torch
import toy_tasks
from PIL import Image

import bench
from bench.evaluation import samples
from bench.kernels.sample import fashion
from bench.metrics import frechet_distance, kernel_distance, load_extractor, neighbour_scores
from bench.records import read_records
from bench.training import checkpoint

CLASSES = {"trousers": [1], "shoes": [7, 9], "coats": [2, 4]}
PLANTED = """
from pathlib import Path
import numpy as np, torch
from torch.nn import functional as F
from bench.method import Method

class Stores(Method):
    name = "stores"

    def __init__(self, settings, world):
        super().__init__(settings, world)
        self.register_buffer("images", torch.zeros(0, *world.shape))
        self.register_buffer("labels", torch.zeros(0, dtype=torch.long))

    def phases(self):
        return []

    def end_task(self, train):
        images, labels, _ = train.take(len(train))
        self.images = torch.cat([self.images, images])
        self.labels = self.labels if labels is None else torch.cat([self.labels, labels])

    def sample(self, count):
        return self.images[torch.randperm(len(self.images))[:count]]

class Last(Stores):
    name = "last"

    def end_task(self, train):
        self.images = train.take(len(train)).images

class Blurs(Stores):
    name = "blurs"

    def sample(self, count):
        return F.avg_pool2d(super().sample(count), 13, 1, 6)

class HeldOut(Stores):
    name = "held-out"

    def end_task(self, train):
        stored = torch.from_numpy(np.load(Path(__file__).with_name("held-out.npy")))
        self.images = stored[: self.tasks_done + 1].flatten(0, 1) / 255

class Obeys(Stores):
    name = "obeys"

    def sample(self, count, labels):
        return self.images[(self.labels == labels[:, None]).float().multinomial(1)[:, 0]]

class Ignores(Stores):
    name = "ignores"

    def sample(self, count, labels):
        return super().sample(count)
"""
WHOLE = {"train_limit": None, "test_limit": None}


def run(folder, methods, out="runs", **settings):
    options = {"budget": "smoke", "device": "cpu", "data_dir": folder / "data", "out": folder / out}
    return {
        record.method: record for record in bench.run(folder / "clothes.toml", methods, set=WHOLE | settings, **options)
    }


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder, held_out = tmp_path_factory.mktemp("planted"), []
    pixels, labels = fashion("train")
    pixels = np.pad(pixels, ((0, 0), (0, 0), (2, 2), (2, 2)))
    text = 'size = 32\nchannels = 1\nclasses = 10\n[settings]\nheadline = "fid"\n'
    for name, classes in CLASSES.items():
        rows = np.random.default_rng(0).permutation(np.flatnonzero(np.isin(labels, classes)))
        train, test = rows[:500], rows[500:700]
        held_out.append(pixels[rows[700:1200]])
        np.savez(
            folder / name,
            train_images=pixels[train],
            train_labels=labels[train],
            test_images=pixels[test],
            test_labels=labels[test],
        )
        text += f'[[tasks]]\nname = "{name}"\npath = "{name}.npz"\n'
    np.save(folder / "held-out.npy", np.stack(held_out))
    (folder / "clothes.toml").write_text(text)
    (folder / "planted.py").write_text(PLANTED)
    return folder


@pytest.fixture(scope="module")
def planted(folder):
    records = run(folder, folder / "planted.py")
    assert [record.error for record in records.values()] == [None] * 6
    return records


def real(record, metric, task="mean", after_task=3):
    return next(row.value for row in record.real_measurements() if row[:3] == (after_task, task, metric))


def test_stored_images_are_copies_and_held_out_ones_are_not(planted):
    assert planted["stores"].final("copies") == 1 == real(planted["stores"], "copies")
    assert planted["held-out"].final("copies") < 0.01


def test_keeping_only_the_last_task_loses_the_first_ones_coverage(planted):
    last, stores = planted["last"], planted["stores"]
    assert last.final("coverage", "trousers") < 0.15 and last.final("coverage", "coats") > 0.9
    assert last.final("sample_forgetting", "trousers") > 0.8 and abs(stores.final("sample_forgetting")) < 0.08
    assert 0.9 < last.final("balance") <= np.log(3) and stores.final("balance") < 0.01
    assert last.final("fid") > 10 * stores.final("fid")


def test_blur_loses_precision(planted):
    assert planted["blurs"].final("precision") < planted["stores"].final("precision") - 0.25


def test_held_out_images_score_as_the_real_row(planted):
    record = planted["held-out"]
    for metric in ("precision", "recall", "coverage", "balance"):
        assert record.final(metric) == pytest.approx(real(record, metric), abs=0.06), metric
    assert record.final("fid") == pytest.approx(real(record, "fid"), abs=0.02 * planted["last"].final("fid"))
    assert real(record, "coverage") == pytest.approx(0.97, abs=0.03)


def test_the_real_row_is_the_metrics_of_training_images_against_the_tests(folder, planted):
    extract, sides = load_extractor("pixels"), {"train_images": [], "test_images": []}
    for name in CLASSES:
        for key, parts in sides.items():
            images = torch.from_numpy(np.load(folder / f"{name}.npz")[key])
            parts.append(
                extract(images[torch.randperm(len(images), generator=torch.Generator().manual_seed(0))[:200]] / 255)
            )
    fake, reference = map(torch.cat, sides.values())
    record = planted["blurs"]
    assert real(record, "fid") == pytest.approx(frechet_distance(reference, fake), rel=1e-6)
    assert real(record, "kid") == pytest.approx(kernel_distance(reference, fake), abs=1e-9)
    assert real(record, "precision") == neighbour_scores(reference, fake, k=3)["precision"]
    assert real(record, "coverage") == neighbour_scores(reference, fake)["coverage"]


def test_every_task_is_scored_on_what_has_been_learned(folder, planted):
    record = planted["last"]
    fids = [row for row in record.measurements if row.metric == "fid"]
    assert [(row.after_task, row.task, row.eval_samples) for row in fids] == [(t, "mean", 200 * t) for t in (3, 1, 2)]
    assert record.final("fid_incremental") == pytest.approx(np.mean([row.value for row in fids]))
    assert [row.task for row in record.measurements if (row.after_task, row.metric) == (2, "coverage")] == [
        "trousers",
        "shoes",
        "mean",
    ]
    assert Image.open(folder / "runs" / record.run / "samples/after-2.png").size == (20 * 34 + 2, 36)


def test_a_conditional_model_is_asked_for_the_references_labels(planted):
    obeys, ignores = planted["obeys"], planted["ignores"]
    assert obeys.final("label_accuracy") == pytest.approx(real(obeys, "label_accuracy"), abs=5)
    assert obeys.final("label_accuracy") > 80 and ignores.final("label_accuracy") < 35
    assert ignores.final("fid", "shoes") > 10 * obeys.final("fid", "shoes")
    assert ignores.final("sample_forgetting", "trousers") > 10 * abs(obeys.final("sample_forgetting", "trousers"))
    assert obeys.world["classes"] == 10 and planted["stores"].world["classes"] is None


def test_real_images_are_extracted_once_for_all_runs(folder, planted, monkeypatch):
    extracted, extract = [], samples._extract
    monkeypatch.setattr(
        samples, "_extract", lambda *given: (extracted.append(len(given[1][given[2]])), extract(*given))[1]
    )
    run(folder, "finetune", out="again")
    assert sum(extracted) == 200 + 400 + 600


def test_scoring_samples_resumes(folder, monkeypatch):
    expected, calls, check = run(folder, "finetune", "whole", train_limit=64)["finetune"], [], samples.as_bytes
    monkeypatch.setenv(checkpoint.SECONDS_VARIABLE, "0")

    def stopping(*arguments):
        calls.append(1)
        if len(calls) == 5:
            raise KeyboardInterrupt
        return check(*arguments)

    monkeypatch.setattr(samples, "as_bytes", stopping)
    with pytest.raises(KeyboardInterrupt):
        run(folder, "finetune", "broken", train_limit=64)
    resumed = run(folder, "finetune", "broken", train_limit=64)["finetune"]
    assert toy_tasks.scores(resumed) == toy_tasks.scores(expected) and len(calls) == 2 + 4 + 6 + 1


def test_kept_models_let_scores_be_added_for_every_task(tmp_path, cli):
    sequence, asked = toy_tasks.write_sequence(tmp_path, 28), {"test_limit": 8}
    (expected,) = toy_tasks.run(sequence, "elbo-gr", tmp_path / "asked", asked | {"metrics": "samples"})
    for name, keep in (("kept", True), ("gone", False)):
        toy_tasks.run(sequence, "elbo-gr", tmp_path / name, asked | {"keep_models": keep})
        assert cli("eval", tmp_path / name, "--metrics", "samples").exit_code == 0
    kept, gone = (read_records(tmp_path / name)[0][1] for name in ("kept", "gone"))
    assert toy_tasks.scores(kept) == toy_tasks.scores(expected)
    assert gone.final("fid") == expected.final("fid") and gone.final("fid_incremental") is None


@pytest.mark.parametrize(("classes", "size"), [(None, 28), (2, 32)])
def test_built_in_methods_get_the_scores_and_teachers_their_own(tmp_path, classes, size):
    sequence = toy_tasks.write_sequence(tmp_path, size, tasks=2, classes=classes)
    more = ["lgan", "mergan", "curl"] if classes else ["lineage"]
    records = toy_tasks.run(sequence, ["all", *more], tmp_path, {"metrics": "samples", "test_limit": 6, "epochs": 1})
    assert [record.error for record in records] == [None] * len(records)
    assert {r.method for r in records if r.final("coverage") is None} == ({"finetune", "joint"} if classes else set())
    teachers = {"d-ts-kfd", "d-ts-nll", "be-stu", *(["lgan", "mergan"] if classes else ["lts"])}
    assert {record.method for record in records if record.final("teacher_fid")} == teachers


@pytest.mark.parametrize(
    ("samples", "message", "trains"),
    [
        ("torch.rand(count, 1, 28, 28)", r"shape \(2, 1, 28, 28\); it must give", False),
        ("torch.rand(count, 3, 32, 32)", r"shape \(2, 3, 32, 32\); it must give", False),
        ("np.zeros((count, 1, 32, 32))", "gave ndarray", False),
        ("torch.rand(count, 1, 32, 32) * 2 - 1", r"span \[-1, 1\], and this sequence's pixels lie in \[0, 1\]", True),
        ("torch.rand(count, 1, 32, 32) * 255", r"span \[.*, 255\]", True),
        ("torch.zeros(count, 1, 32, 32) / 0", "After task 1, the samples have pixels that are NaN", True),
    ],
)
def test_bad_samples_are_named(folder, tmp_path, samples, message, trains):
    source = PLANTED.partition("class Last")[0].replace(
        "self.images[torch.randperm(len(self.images))[:count]]", samples
    )
    (tmp_path / "bad.py").write_text(source)
    with pytest.raises(bench.BadInput, match=message):
        raise bench.BadInput(run(folder, tmp_path / "bad.py", tmp_path / "runs")["stores"].error)
    assert (tmp_path / "runs").exists() == trains


def test_too_few_images_and_a_missing_ability_are_refused_before_training(folder, tmp_path):
    with pytest.raises(bench.BadInput, match="precision needs at least 6 reference images"):
        run(folder, "finetune", tmp_path / "runs", fid_images=5)
    with pytest.raises(bench.BadInput, match="stores cannot run on demo: it cannot give a likelihood.*headline=fid"):  # noqa: RUF043
        bench.run("demo", folder / "planted.py", out=tmp_path / "runs")
    assert not (tmp_path / "runs").exists()
