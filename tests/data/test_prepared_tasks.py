import errno
import os
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest
from official_trees import pictures
from PIL import Image

from bench.data import missing, prepare
from bench.data.pixels import Conversion
from bench.spec.sequence import load_sequence

DEMO = load_sequence("demo")
PREPARE_DEMO = """
import sys
from bench.data import default_data_dir, prepare
from bench.spec.sequence import load_sequence
print([task.fingerprint for task in prepare(load_sequence("demo"), default_data_dir(), {})], "torch" in sys.modules)
"""


def as_set(images):
    return set(map(bytes, images.pixels))


def fingerprints(data_dir, **request):
    return [task.fingerprint for task in prepare(DEMO, data_dir, {}, **request)]


def test_the_demo_is_the_same_on_any_machine(data_dir):
    # A change here changes the identity of every run.
    assert fingerprints(data_dir) == ["a7bc8e0cd4e46c31", "f20a5d53b8ab9f76", "a9754e82e6f9b74f"]


def test_the_seeded_split_is_the_same_on_any_machine(tmp_path, one_task):
    np.savez(tmp_path / "own.npz", images=np.arange(30, dtype=np.uint8).repeat(4).reshape(30, 2, 2))
    assert one_task(tmp_path / "own.npz", task={"pixel_max": 255}).test.pixels[:, 0, 0, 0].tolist() == [2, 13, 28]


def test_limits_take_nested_subsets_and_leave_the_binary_draw_alone(data_dir):
    full, more, less = (prepare(DEMO, data_dir, {}, train_limit=n, test_limit=n)[1] for n in (None, 100, 30))
    assert [len(task.test) for task in (full, more, less)] == [200, 100, 30]
    assert as_set(less.train) < as_set(more.train) < as_set(full.train)
    assert as_set(less.test) < as_set(more.test) < as_set(full.test)
    assert not np.array_equal(less.train.pixels, full.train.pixels[:30])
    assert prepare(DEMO, data_dir, {}, train_limit=10**6)[1].fingerprint == full.fingerprint


def test_binary_test_pixels_are_bernoulli_and_training_pixels_stay_grey(tmp_path, one_task):
    grey = np.broadcast_to(np.array([0, 51, 204, 255], np.uint8).repeat(7)[:, None], (400, 28, 28))
    np.savez(tmp_path / "own.npz", train_images=255 - grey[:3], test_images=grey)
    task = one_task(tmp_path / "own.npz", 28, 1)
    assert np.unique(task.train.pixels).tolist() == [0, 51, 204, 255]
    assert np.unique(task.test.pixels).tolist() == [0, 255]
    rates = task.test.pixels.reshape(400, 4, -1).mean((0, 2)) / 255
    assert (rates[0], rates[3]) == (0, 1)
    assert rates[1:3] == pytest.approx([0.2, 0.8], abs=0.006)
    assert len(as_set(task.test)) == 400


def test_validation_is_a_tenth_of_training_and_ignores_the_test_set(tmp_path, one_task):
    for name in ("one", "two"):
        np.savez(tmp_path / f"{name}.npz", train_images=pictures("train", 50), test_images=pictures(name, 9))
    full, held = one_task(tmp_path / "one.npz"), one_task(tmp_path / "one.npz", split="validation")
    assert (len(held.train), len(held.test)) == (45, 5)
    assert as_set(held.train) | as_set(held.test) == as_set(full.train)
    assert one_task(tmp_path / "two.npz", split="validation").fingerprint == held.fingerprint
    assert one_task(tmp_path / "two.npz").fingerprint != full.fingerprint
    assert one_task(tmp_path / "two.npz").train_fingerprint == full.train_fingerprint != held.train_fingerprint


def test_one_small_stand_in_serves_many_datasets_uncropped(tmp_path, data_dir):
    np.savez(tmp_path / "own.npz", train_images=pictures("a", 20), test_images=pictures("b", 6))
    sequence = load_sequence("cccssm")
    substitutes = {task.dataset: tmp_path / "own.npz" for task in sequence.tasks}
    for task in prepare(sequence, data_dir, substitutes):
        assert np.array_equal(task.train.pixels, pictures("a", 20).transpose(0, 3, 1, 2))
        assert len(task.test) == 6
    assert "train_count is 60,000, and there are only 20" in prepare(sequence, data_dir, substitutes)[0].summary
    [message] = missing(sequence, data_dir, substitutes | {"svhn": tmp_path / "absent"})
    assert message.startswith("--substitute svhn")


def test_omniglot_at_105_px_stands_in_for_the_28_px_file(tmp_path, data_dir):
    strokes = np.full((40, 105, 105, 1), 255, np.uint8)
    for number in range(40):
        strokes[number, 10 : 12 + number, 50:53] = 0
    drawers = np.arange(1, 21)
    splits = {"train_images": strokes[:20], "test_images": strokes[20:]}
    np.savez(tmp_path / "omniglot.npz", **splits, train_drawers=drawers, test_drawers=drawers)
    np.savez(tmp_path / "other.npz", images=pictures("a", 20, 28, 1))
    substitutes = dict.fromkeys(["caltech", "fashion", "mnist"], tmp_path / "other.npz")
    _, omniglot, fashion, _, inverted = prepare(
        load_sequence("cofmi"), data_dir, substitutes | {"omniglot": tmp_path / "omniglot.npz"}
    )
    assert len(omniglot.test) == 10
    ink = (255 - strokes[np.tile(drawers, 2) <= 15]).mean((1, 2, 3))
    assert omniglot.train.pixels.mean((1, 2, 3)) == pytest.approx(ink, rel=0.05)
    assert np.array_equal(inverted.train.pixels, 255 - fashion.train.pixels)


def test_the_cache_follows_content_not_names_or_times(tmp_path, one_task, monkeypatch):
    folder = tmp_path / "own"
    folder.mkdir()
    for number, image in enumerate(pictures("a", 5)):
        Image.fromarray(image).save(folder / f"{number}.bmp")
    first = one_task(folder)
    assert not first.train.pixels.flags.writeable
    folder = folder.rename(tmp_path / "moved")
    with monkeypatch.context() as patch:
        patch.setattr(Conversion, "__call__", lambda *_: pytest.fail("decoded twice"))
        assert one_task(folder).fingerprint == first.fingerprint
        patch.setattr("bench.data.cache.Cache.remember", lambda *_: pytest.fail("hashed twice"))
        assert one_task(folder).fingerprint == first.fingerprint
    before = (folder / "3.bmp").stat()
    Image.fromarray(pictures("b", 1)[0]).save(folder / "3.bmp")
    os.utime(folder / "3.bmp", ns=(before.st_atime_ns, before.st_mtime_ns))
    assert one_task(folder).fingerprint != first.fingerprint


@pytest.mark.parametrize("pattern", ["*/train.pixels", "*/index.json", "memos/*"])
@pytest.mark.parametrize("damage", [lambda content: content[:9], lambda content: b"\1" + content[1:]])
def test_a_damaged_cache_is_rebuilt(data_dir, pattern, damage):
    sound = fingerprints(data_dir)
    pixels = prepare(DEMO, data_dir, {})[0].train.pixels.copy()
    paths = list((data_dir / "cache").glob(pattern))
    assert paths
    for path in paths:
        path.write_bytes(damage(path.read_bytes()))
    assert fingerprints(data_dir) == sound
    assert np.array_equal(prepare(DEMO, data_dir, {})[0].train.pixels, pixels)


def test_a_full_disk_or_a_kill_leaves_nothing_that_is_trusted(tmp_path, data_dir, monkeypatch):
    def full_disk(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
        patch.setattr("os.fsync", full_disk)
        fingerprints(data_dir)
    [lock] = (data_dir / "cache").glob("*/lock")
    lock.with_name(".partial-train.pixels").write_bytes(b"left by a killed process")
    assert fingerprints(data_dir) == fingerprints(tmp_path / "fresh")
    assert not list(data_dir.rglob(".partial*"))


def test_processes_prepare_at_once_and_without_torch(tmp_path):
    processes = [subprocess.Popen([sys.executable, "-c", PREPARE_DEMO], stdout=subprocess.PIPE) for _ in range(3)]
    outputs = {process.communicate()[0].decode().strip() for process in processes}
    assert outputs == {f"{fingerprints(tmp_path / 'fresh')} False"}


def test_a_read_only_data_folder_caches_in_the_users(tmp_path, data_dir, monkeypatch):
    monkeypatch.setattr("bench.data.cache.user_cache", lambda: tmp_path / "home")
    monkeypatch.setattr("os.access", lambda *_: False)
    fingerprints(data_dir)
    assert not data_dir.exists()
    assert len(list(tmp_path.glob("home/cache/*/index.json"))) == 3


def test_memory_does_not_follow_the_dataset(tmp_path, one_task):
    images = pictures("many", 16_000)
    np.savez(tmp_path / "own.npz", images=images)
    tracemalloc.start()
    task = one_task(tmp_path / "own.npz")
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert len(task.train) + len(task.test) == len(images)
    assert peak < images.nbytes / 4
