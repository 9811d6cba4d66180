import unicodedata
import zipfile
from types import SimpleNamespace

import numpy as np
import pytest
from official_trees import labels, pictures, write_images

from bench.data import decoders, draft
from bench.data.pixels import Conversion
from bench.errors import BadInput


def test_a_cluttered_folder_reads_as_a_clean_one(tmp_path, one_task):
    images = pictures("own", 30)
    clean = one_task(write_images(tmp_path / "clean", images))
    cluttered = write_images(tmp_path / ".my scans", images, "é {}.PNG")
    for path in list(cluttered.iterdir())[::2]:
        path.rename(path.with_name(unicodedata.normalize("NFD", path.name)))
    write_images(cluttered / ".thumbnails", images[:2])
    write_images(cluttered / "__MACOSX", images[:2])
    for stray in ("._é 000.PNG", "Thumbs.db", "notes.txt"):
        (cluttered / stray).write_text("stray")
    (cluttered / "loop").symlink_to(cluttered)
    assert (len(clean.train), len(clean.test)) == (27, 3)
    assert one_task(cluttered).fingerprint == clean.fingerprint
    np.savez(tmp_path / "same.npz", images=images)
    assert one_task(tmp_path / "same.npz").fingerprint == clean.fingerprint


def test_train_and_test_folders_with_classes(tmp_path, one_task):
    for split, names in {"Train": ["cat", "dog"], "TEST": ["dog"]}.items():
        for name in names:
            write_images(tmp_path / "pets" / split / name, pictures(split + name, 2))
    task = one_task(tmp_path / "pets", classes=2)
    assert (task.train.labels.tolist(), task.test.labels.tolist()) == ([0, 0, 1, 1], [1, 1])
    assert np.array_equal(task.test.pixels, pictures("TESTdog", 2).transpose(0, 3, 1, 2))


def test_broken_images_are_all_named_and_mending_them_is_enough(tmp_path, one_task):
    train = write_images(tmp_path / "own/train", pictures("a", 4))
    test = write_images(tmp_path / "own/test", pictures("b", 4))
    broken = [train / "000.png", train / "phone.jpg", test / "001.png"]
    for path, content in zip(broken, [b"", b"heic", (test / "001.png").read_bytes()[:70]], strict=True):
        path.write_bytes(content)
    with pytest.raises(BadInput) as error:
        one_task(tmp_path / "own")
    for path, problem in zip(broken, error.value.problems, strict=True):
        assert str(path) in problem
        path.unlink()
    assert len(one_task(tmp_path / "own").train) == 3


def test_a_link_to_nothing_is_named(tmp_path, one_task):
    (write_images(tmp_path / "own", pictures("a", 3)) / "gone.png").symlink_to(tmp_path / "absent")
    with pytest.raises(BadInput, match=r"gone\.png cannot be opened"):
        one_task(tmp_path / "own")


def test_folders_that_cannot_make_a_task(tmp_path, one_task):
    with pytest.raises(BadInput, match="holds no images"):
        one_task(write_images(tmp_path / "empty", []))
    with pytest.raises(BadInput, match="0 training and 1 test"):
        one_task(write_images(tmp_path / "single", pictures("a", 1)))
    with pytest.raises(BadInput, match="needs labels"):
        one_task(write_images(tmp_path / "half/train", pictures("a", 3)), classes=2)
    with pytest.raises(BadInput, match="not both"):
        one_task(tmp_path / "half")
    write_images(tmp_path / "half/test", pictures("a", 3)[::-1], "copy {}.png")
    with pytest.raises(BadInput, match="3 of the 3 held-out images"):
        one_task(tmp_path / "half", train_limit=1, test_limit=1)


def test_limits_are_refused_before_decoding(tmp_path, one_task, monkeypatch):
    folder = write_images(tmp_path / "own", pictures("a", 3))
    monkeypatch.setattr(Conversion, "_fit", lambda *_: pytest.fail("decoded"))
    monkeypatch.setattr(decoders, "MAX_PIXELS", 1000)
    with pytest.raises(BadInput, match="limit of 1,000 pixels"):
        one_task(folder)
    monkeypatch.setattr(draft.shutil, "disk_usage", lambda _: SimpleNamespace(total=9000))
    with pytest.raises(BadInput, match="another --data-dir"):
        one_task(folder)


@pytest.mark.parametrize(
    "stored",
    [
        lambda x: x.transpose(0, 3, 1, 2),
        np.asfortranarray,
        lambda x: x / 255,
        lambda x: x.astype(np.int64),
        lambda x: x.astype(np.uint16) * 257,
        lambda x: np.concatenate([x, np.full_like(x[..., :1], 255)], axis=3),
    ],
    ids=["channels first", "fortran", "float", "int64", "16-bit", "rgba"],
)
def test_arrays_in_other_forms_read_alike(tmp_path, one_task, stored):
    train, test = pictures("a", 300), pictures("b", 5)
    np.savez_compressed(tmp_path / "own.npz", x_train=stored(train), x_test=stored(test), y_train=labels(300))
    task = one_task(tmp_path / "own.npz")
    assert np.array_equal(task.train.pixels, train.transpose(0, 3, 1, 2))
    assert np.array_equal(task.test.pixels, test.transpose(0, 3, 1, 2))


GOOD = pictures("good", 12)


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"arr_0": GOOD}, "It has: arr_0"),
        ({"images": GOOD, "test_pictures": GOOD}, "no test_images"),
        ({"images": GOOD, "is_train": labels(12)}, "no test_images"),
        ({"images": GOOD, "split": labels(12)}, "no test_images"),
        ({"images": GOOD, "pixel_max": 0}, "one positive number"),
        ({"images": GOOD.reshape(12, -1)}, r"has shape \(12, 3072\)"),
        ({"images": GOOD[:0]}, "has shape"),
        ({"images": np.array([GOOD, None], object)}, "array of numbers"),
        ({"images": np.full((4, 8, 8), 1.01)}, "values reach 1.01"),
        ({"images": np.full((4, 8, 8), np.nan)}, "NaN"),
        ({"images": GOOD / 127.5 - 1}, "negative"),
        ({"images": np.moveaxis(pictures("a", 50, 28, 1)[..., 0], 0, -1)}, "moveaxis"),
        ({"images": np.moveaxis(pictures("a", 300, 28, 1)[:, :20, :, 0], 0, -1)}, "moveaxis"),
        ({"images": GOOD.reshape(12, 1024, 3)}, "Reshape"),
        ({"images": GOOD.reshape(12, 1, 3072)}, "Reshape"),
        ({"images": GOOD.transpose(0, 3, 1, 2)[..., :4]}, "Reshape"),
        ({"images": GOOD[0]}, "Reshape"),
        ({"images": 7}, "Reshape"),
        ({"images": GOOD, "labels": labels(11)}, "for 12 images"),
        ({"train_images": GOOD, "test_images": GOOD}, "also training images"),
        ({"train_images": GOOD, "test_images": GOOD[3:8]}, "also training images"),
    ],
)
def test_bad_arrays_are_explained(tmp_path, one_task, arrays, message):
    np.savez(tmp_path / "own.npz", **arrays)
    with pytest.raises(BadInput, match=message):
        one_task(tmp_path / "own.npz")


@pytest.mark.parametrize("shape", [(784,), (784, 1), (1, 784), (1, 784, 1)])
def test_flattened_squares_are_folded_row_by_row(tmp_path, one_task, shape):
    images = pictures("flat", 20, 28, 1)
    np.savez(tmp_path / "own.npz", X_train=images[:15].reshape(-1, *shape), X_test=images[15:].reshape(-1, *shape))
    assert np.array_equal(one_task(tmp_path / "own.npz", 28, 1).train.pixels[:, 0], images[:15, ..., 0])


def test_labels_or_a_channel_axis_settle_which_axis_counts_the_images(tmp_path, one_task):
    wide = pictures("wide", 32, 64, 1)[:, ::2, :, 0]
    np.savez(tmp_path / "labelled.npz", images=wide, labels=labels(32))
    np.savez(tmp_path / "explicit.npz", images=wide[..., None])
    assert len(one_task(tmp_path / "labelled.npz").train) == len(one_task(tmp_path / "explicit.npz").train) == 29


@pytest.mark.parametrize("name", ["scan.DCM", "brain.nii.gz", "new.jxl"])
def test_images_in_other_formats_are_refused_whatever_the_limit(tmp_path, one_task, name):
    (write_images(tmp_path / "own", pictures("a", 5)) / name).write_bytes(b"image")
    with pytest.raises(BadInput, match=f"{name}: this format is not read"):
        one_task(tmp_path / "own", train_limit=1, test_limit=1)


@pytest.mark.parametrize(
    ("task", "message"),
    [
        ({"labels": [0, 11]}, "no training image of class 11"),
        ({"labels": ["cat"]}, "no training image of class 'cat'"),
        ({"train_count": 91}, "train_count is 91, and there are only 90"),
        ({"labels": [3], "train_count": 11}, "train_count is 11"),
        ({"test_count": 101}, "test_count is 101"),
    ],
)
def test_a_task_cannot_ask_for_what_is_not_there(tmp_path, one_task, task, message):
    np.savez(tmp_path / "own.npz", images=pictures("a", 100), labels=labels(100))
    with pytest.raises(BadInput, match=message):
        one_task(tmp_path / "own.npz", task=task)


def test_counts_are_met_within_the_kept_classes(tmp_path, one_task):
    np.savez(tmp_path / "own.npz", images=pictures("a", 200), labels=labels(200))
    task = one_task(tmp_path / "own.npz", task={"labels": [1, 2], "train_count": 25, "test_count": 12})
    assert (len(task.train), len(task.test)) == (25, 12)


def test_the_summary_says_what_was_read_and_what_was_not(tmp_path, one_task):
    for folder, count in {"train/cat": 4, "train/dog": 3, "test/cat": 2, "extra": 1}.items():
        write_images(tmp_path / "own" / folder, pictures(folder, count).clip(10, 200))
    (tmp_path / "own/labels.csv").touch()
    for _ in range(2):
        assert one_task(tmp_path / "own", train_limit=5).summary == (
            "only: 5 of 7 training and 2 test images, by its own split; 2 classes (cat, dog); pixels 10 to 200; "
            "passed over: 1 outside the split's folders ('extra/000.png'), 1 .csv file"
        )
    np.savez(tmp_path / "own.npz", images=GOOD, lables=labels(12))
    assert one_task(tmp_path / "own.npz").summary.endswith("passed over: lables")


def test_labels_must_fit_the_classes(tmp_path, one_task):
    np.savez(tmp_path / "own.npz", images=GOOD, labels=labels(12) + 1)
    with pytest.raises(BadInput, match="10 classes, numbered from 0"):
        one_task(tmp_path / "own.npz", classes=10)


def test_damaged_npz_files(tmp_path, one_task):
    path = tmp_path / "own.npz"
    np.savez(path, images=GOOD)
    sound = path.read_bytes()
    for content in (b"", sound[:9000], sound[:9000] + bytes([sound[9000] ^ 1]) + sound[9001:]):
        path.write_bytes(content)
        with pytest.raises(BadInput, match="damaged"):
            one_task(path, train_limit=1, test_limit=1)
    with zipfile.ZipFile(path, "w") as archive, archive.open("images.npy", "w") as file:
        np.lib.format.write_array_header_1_0(file, {"descr": "|u1", "fortran_order": False, "shape": (10**12, 8, 8)})
    with pytest.raises(BadInput, match="over the limit"):
        one_task(path)
