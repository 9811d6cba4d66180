import shutil
import zipfile

import numpy as np
import official_trees
import pytest
from official_trees import pictures

from bench.errors import BadInput


def all_pixels(task):
    return sorted(map(bytes, [*task.train.pixels, *task.test.pixels]))


def expected(side):
    return sorted(map(bytes, pictures(f"imagenet{side}", 200, side).transpose(0, 3, 1, 2)))


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
@pytest.mark.parametrize("side", [32, 64])
def test_pixels_come_straight_from_the_zips(side, save, tmp_path, monkeypatch, bench_data, one_task, data_dir):
    zips = official_trees.downsampled_imagenet(side, tmp_path / "got", monkeypatch, save=save)
    assert bench_data("add", "imagenet", zips[-1]).exit_code == 0
    shutil.rmtree(tmp_path / "got")
    task = one_task("imagenet", side)
    assert all_pixels(task) == expected(side)
    assert task.release == f"{side}x{side} .npz"
    assert task.release in task.summary
    assert task.release in bench_data("status", "imagenet").stdout
    assert {path.name for path in (data_dir / "imagenet").glob("*/*")} == {path.name for path in zips}


def test_a_task_takes_the_same_rows_as_from_one_array(tmp_path, monkeypatch, bench_data, one_task):
    monkeypatch.setattr("bench.data.downsampled._CHUNK", 5000)
    bench_data("add", "imagenet", official_trees.downsampled_imagenet(32, tmp_path, monkeypatch)[0])
    np.savez(tmp_path / "whole.npz", images=pictures("imagenet32", 200))
    counts = {"train_count": 30, "test_count": 3}
    assert one_task("imagenet", task=counts).fingerprint == one_task(tmp_path / "whole.npz", task=counts).fingerprint


def test_unzipped_batches_and_a_renamed_zip_on_another_disk(tmp_path, monkeypatch, bench_data, one_task):
    def refuse(*_):
        raise OSError("Invalid cross-device link")

    monkeypatch.setattr("os.link", refuse)
    (zipped,) = official_trees.downsampled_imagenet(32, tmp_path, monkeypatch)
    shutil.unpack_archive(zipped, tmp_path / "unzipped")
    for path in (tmp_path / "unzipped", zipped.rename(tmp_path / "download (1).zip")):
        assert bench_data("add", "imagenet", path).exit_code == 0
        assert all_pixels(one_task("imagenet")) == expected(32)


def test_a_sequence_reads_the_smallest_release_that_is_large_enough(tmp_path, monkeypatch, bench_data, one_task):
    bench_data("add", "imagenet", official_trees.downsampled_imagenet(32, tmp_path, monkeypatch)[0])
    with pytest.raises(BadInput, match=r"smaller than 64x64\. Get Imagenet64_train_part1_npz\.zip and"):
        one_task("imagenet", 64)
    assert "imagenet      too small" in bench_data("status", "cccosczc").stdout
    bench_data("add", "imagenet", official_trees.build("imagenet", tmp_path / "full", monkeypatch, train=9, test=1))
    assert one_task("imagenet", 64).release == "ILSVRC2012"
    official_trees.downsampled_imagenet(64, tmp_path / "got", monkeypatch)
    bench_data("add", "imagenet", tmp_path / "got")
    assert [one_task("imagenet", size).release for size in (32, 64, 128)] == ["32x32 .npz", "64x64 .npz", "ILSVRC2012"]


def test_what_is_not_a_whole_release_is_refused(tmp_path, monkeypatch, bench_data, data_dir):
    first, second = official_trees.downsampled_imagenet(64, tmp_path, monkeypatch)
    second.rename(tmp_path / "aside")
    assert "lacks 6, 7, 8, 9, 10" in bench_data("add", "imagenet", first).stderr
    second.write_bytes((tmp_path / "aside").read_bytes()[:-100])
    assert f"{second} is damaged or incomplete" in bench_data("add", "imagenet", first).stderr
    (short,) = official_trees.downsampled_imagenet(32, tmp_path / "short", monkeypatch, count=100)
    official_trees.downsampled_imagenet(32, tmp_path, monkeypatch)
    assert "hold 100 images, and the official release 200" in bench_data("add", "imagenet", short).stderr
    with zipfile.ZipFile(tmp_path / "Imagenet32_train.zip", "w") as pickled:
        pickled.writestr("train_data_batch_1", "a pickle")
    assert "npz format" in bench_data("add", "imagenet", tmp_path / "Imagenet32_train.zip").stderr
    assert not (data_dir / "imagenet").exists()


def test_a_changed_pixel_is_noticed(tmp_path, monkeypatch, bench_data, one_task):
    shutil.unpack_archive(official_trees.downsampled_imagenet(32, tmp_path, monkeypatch)[0], tmp_path / "unzipped")
    batch = next(tmp_path.rglob("*_3.npz"))
    content = bytearray(batch.read_bytes())
    content[5000] ^= 1
    batch.write_bytes(content)
    bench_data("add", "imagenet", tmp_path / "unzipped")
    with pytest.raises(BadInput, match=r"_3\.npz is damaged"):
        one_task("imagenet")


def test_kaggles_layout_from_any_level(tmp_path, monkeypatch, bench_data, one_task, data_dir):
    train = official_trees.build("imagenet", tmp_path / "kaggle/ILSVRC/Data/CLS-LOC", monkeypatch, 9, 1) / "train"
    official_trees.write_images(train.with_name("val"), pictures("val", 3))
    annotations = tmp_path / "kaggle/ILSVRC/Annotations/CLS-LOC/train/n00"
    annotations.mkdir(parents=True)
    (annotations / "n00_0.xml").touch()
    fingerprints = set()
    for level in (train, *train.parents[:5], shutil.make_archive(tmp_path / "challenge", "zip", tmp_path / "kaggle")):
        assert bench_data("add", "imagenet", level).exit_code == 0
        fingerprints.add(one_task("imagenet").fingerprint)
        shutil.rmtree(data_dir)
    assert len(fingerprints) == 1
