"""`bench score`."""

import shlex

import numpy as np
import pytest
import torch
from PIL import Image

import bench
from bench.kernels.sample import fashion
from bench.records import read_record, read_records
from bench.reporting.runs import rankings

SEQUENCE = """
size = 32
channels = 1
classes = 10
settings = { headline = "fid" }
budgets.smoke = { test_limit = 60 }
tasks = [
    { name = "trousers", dataset = "fashion-sample", labels = [1] },
    { name = "shoes", dataset = "fashion-sample", labels = [7, 9] },
]
"""


@pytest.fixture(scope="module")
def sequence(tmp_path_factory):
    path = tmp_path_factory.mktemp("outside") / "clothes.toml"
    path.write_text(SEQUENCE)
    return path


@pytest.fixture
def score(sequence, tmp_path):
    """Takes arrays, or a path."""

    def call(samples, labels=None, name="theirs", sequence=sequence, **options):
        if isinstance(samples, np.ndarray):
            np.savez(tmp_path / "given.npz", samples, **{} if labels is None else {"labels": labels})
            samples = tmp_path / "given.npz"
        options = {"budget": "smoke", "device": "cpu", "out": tmp_path / "runs"} | options
        return bench.score(sequence, name, samples, **options)

    return call


def clothes(*classes, each=150):
    """N x 32 x 32, sorted by class."""
    pixels, labels = fashion("train")
    rows = np.concatenate([np.flatnonzero(labels == label)[:each] for label in classes])
    images = [Image.fromarray(image[0]).resize((32, 32), Image.Resampling.BILINEAR) for image in pixels[rows]]
    return np.stack(images), labels[rows]


def save_folder(folder, images, names=None, mode="L"):
    for index, image in enumerate(images):
        (place := folder / ("" if names is None else str(names[index]))).mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).convert(mode).save(place / f"{index:04}.png")
    return folder


def values(record):
    return {row[:3]: row.value for row, _ in record.every_measurement()}


def test_saved_samples_score_as_their_models_run_does(sequence, score, tmp_path, cli):
    settings = {"test_limit": 200, "epochs": 3}
    (run,) = bench.run(sequence, "elbo-gr", budget="smoke", device="cpu", out=tmp_path / "runs", set=settings)
    model = bench.load_model(tmp_path / "runs")
    torch.manual_seed(0)
    with torch.no_grad():
        records = [score(model.sample(400).numpy(), seed=seed, set=settings) for seed in range(5)]
    for metric in ("fid", "kid", "precision", "coverage", "balance"):
        outside = [record.final(metric) for record in records]
        assert run.final(metric) == pytest.approx(np.mean(outside), abs=5 * np.std(outside) + 0.005), metric
    assert np.std([record.final("fid") for record in records]) < 0.05 * run.final("fid")
    assert records[0].real_measurements() == [
        row for row in run.real_measurements() if row.after_task == 2 and row[:3] in values(records[0])
    ]
    (ranking,) = rankings(record for _, record in read_records(tmp_path / "runs"))
    assert [len(entry.done) for entry in ranking.entries] == [1, 5]
    assert records[0].outside and {row.task for row in records[0].measurements} == {"trousers", "shoes", "mean"}

    again = cli("eval", tmp_path / "runs", "--device", "cpu")
    assert again.exit_code == 0 and again.stderr.count("is passed over") == 5
    assert "5 outside" in cli("status", tmp_path / "runs").stdout
    with pytest.raises(bench.BadInput, match="outside samples, and no model"):
        bench.load_model(tmp_path / "runs", method="theirs", seed=0)


def test_a_run_of_the_same_name_is_trained_beside_it(sequence, score, tmp_path):
    outside = score(clothes(1, 7)[0])
    (tmp_path / "m.py").write_text("from bench.method import OneVae\nclass M(OneVae):\n name, version = 'theirs', 0")
    (run,) = bench.run(sequence, tmp_path / "m.py", budget="smoke", device="cpu", out=tmp_path / "runs")
    assert run.run != outside.run and run.final("steps", "all") and not run.outside
    assert values(read_record(tmp_path / "runs" / outside.run)) == values(outside)


def test_tasks_fill_one_record_in_any_order_and_are_replaced_whole(score, tmp_path, cli):
    first, second = clothes(1)[0], clothes(7, 9)[0]
    assert score(first, after_task=1).final("fid") is None
    assert "no samples from after task 2" in cli("status", tmp_path / "runs").stdout
    assert "has no final scores" in cli("table", tmp_path / "runs").stdout
    forwards = score(second)
    assert score(second, out=tmp_path / "back").final("fid_incremental") is None
    assert values(score(first, after_task=1, out=tmp_path / "back")) == values(forwards)
    assert forwards.final("fid_incremental") == (values(forwards)[1, "mean", "fid"] + forwards.final("fid")) / 2
    assert forwards.final("sample_forgetting") > 0.8 and len(read_records(tmp_path / "runs")) == 1

    beside = score(second, set={"fid_images": 40})
    assert {row.eval_samples for row, _ in beside.every_measurement() if row[:3] == (2, "mean", "fid")} == {40, 120}
    replaced = score(both := clothes(1, 7)[0])
    score(first, after_task=1, out=tmp_path / "fresh")
    fresh = score(both, out=tmp_path / "fresh")
    assert sorted(row for row, _ in replaced.every_measurement()) == sorted(fresh.measurements)
    assert replaced.final("sample_forgetting") < 0.2


def test_a_sorted_folder_gives_a_random_subset_and_every_form_gives_the_same(score, tmp_path):
    images, _ = clothes(1, 7)
    expected = score(images)
    assert expected.final("balance") < 0.03 and score(images, seed=1).final("fid") != expected.final("fid")
    np.savez(tmp_path / "floats.npz", samples=images[:, None] / 255, steps=50)
    np.savez(tmp_path / "wide.npz", images=images[..., None].astype(np.int64))
    folders = [save_folder(tmp_path / mode / "images", images, mode=mode).parent for mode in ("L", "RGB", "RGBA")]
    for path in [tmp_path / "floats.npz", tmp_path / "wide.npz", *folders]:
        assert values(score(path)) == values(expected), path


def test_labels_make_samples_conditional(sequence, score, tmp_path, cli):
    images, labels = clothes(1, 7, 9, each=70)
    record, swapped = score(images, labels), score(images, labels[::-1], name="swapped")
    assert record.final("label_accuracy") > 80 and swapped.final("label_accuracy") < 35
    assert swapped.final("fid", "trousers") > 10 * record.final("fid", "trousers")
    assert values(score(save_folder(tmp_path / "classes", images, labels))) == values(record)
    ignored = score(images, labels, ignore_labels=True)
    assert (record.world["classes"], ignored.world["classes"], ignored.final("label_accuracy")) == (10, None, None)

    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path)
        (tmp_path / sequence.name).write_text(SEQUENCE)
        done = cli(*shlex.split(ignored.command)[1:], "--out", "again", "--device", "cpu")
    assert done.exit_code == 0 and "theirs" in done.stdout and "120 of 210 samples, as unconditional" in done.stderr
    assert values(read_record(tmp_path / "again" / ignored.run)) == values(ignored)


@pytest.mark.parametrize(
    ("names", "message"),
    [(["a", "b"], "named by class numbers"), ([0, 1], "samples of class 0, and"), (["", 1], "others beside them")],
)
def test_folders_that_may_not_be_classes_are_not_guessed_at(score, tmp_path, names, message):
    folder = save_folder(tmp_path / "tasks", clothes(1, 7, each=60)[0], np.repeat(names, 60))
    with pytest.raises(bench.BadInput, match=f"{message}.*--ignore-labels"):
        score(folder)
    assert score(folder, ignore_labels=True).final("fid") > 0


@pytest.mark.parametrize("labelled", [False, True])
def test_too_few_samples_get_advice_that_works(score, labelled):
    images, labels = clothes(1, 7, 9, each=25)
    with pytest.raises(bench.BadInput, match=r"has 25 samples of class 1" if labelled else "has 75 samples") as error:
        score(images, labels if labelled else None)
    advice = str(error.value).partition("--set ")[2].partition(",")[0]
    assert score(images, labels if labelled else None, set=[advice]).final("fid") > 0


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda x: x[:, 2:-2, 2:-2], "is 28x28, and the sequence's images are 32x32"),
        (lambda x: np.stack([x, x, 255 - x], -1), "has 3 channels, and the sequence's images have 1"),
        (lambda x: x / 127.5 - 1, r"span \[-1, .*\], and floats are taken to span \[0, 1\]"),
        (lambda x: x.astype(np.float32), r"span \[0, 25.\], and floats"),
        (lambda x: x // 128, r"span \[0, 1\], and their type's range is \[0, 255\]"),
        (lambda x: x.astype(np.uint16), r"range is \[0, 65535\]"),
        (lambda x: x.astype(np.int16) - 128, r"span \[-128, "),
        (lambda x: np.where(x > 200, np.nan, x / 255), r"sample \d+ has pixels that are NaN"),
        (lambda x: x.astype(object), "array of numbers, not of object"),
    ],
)
def test_bad_samples_are_named_and_nothing_is_written(score, tmp_path, change, message):
    with pytest.raises(bench.BadInput, match=message):
        score(change(clothes(1, 7)[0]))
    assert not (tmp_path / "runs").exists()


def test_floats_from_0_are_not_taken_for_floats_from_minus_1(score, tmp_path):
    (signed := tmp_path / "signed.toml").write_text("pixel_range = [-1, 1]" + SEQUENCE)
    images, _ = clothes(1, 7)
    with pytest.raises(bench.BadInput, match=r"taken to span \[-1, 1\]"):
        score(images / 255, sequence=signed)
    assert values(score(images / 127.5 - 1, sequence=signed)) == values(score(images, sequence=signed))


def test_on_a_sequence_with_another_headline_it_gets_the_sample_scores(score):
    bits = fashion("train")[0][:200, 0] > 127
    record = score(bits.astype(np.uint8), sequence="demo")
    assert record.protocol["headline"] == "ll" and record.final("fid") > 0
    assert values(score(bits, sequence="demo")) == values(record)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"name": "DEGM"}, "name of a method here"),
        ({"name": "../up"}, "cannot name a method"),
        ({"after_task": 3}, "from 1 to 2, not 3"),
        ({"seed": -1}, "whole number from 0"),
        ({"budget": "smal"}, "Did you mean 'small'"),
        ({"set": ["fid_image=5"]}, "Did you mean 'fid_images'"),
        ({"labels": np.eye(300, 10)}, "one class number for each sample"),
    ],
)
def test_bad_options_are_named(score, options, message):
    with pytest.raises(bench.BadInput, match=message):
        score(clothes(1, 7)[0], **options)
