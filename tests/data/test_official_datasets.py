import shutil
from pathlib import Path

import numpy as np
import official_trees
import pytest
from official_trees import labels, pictures
from PIL import Image

from bench.data import install, missing, prepare
from bench.data.catalogue import DATASETS
from bench.errors import BadInput
from bench.spec.sequence import load_sequence, sequence_names

SHARED = Path(__file__).parents[3] / "shared/data"
DEBIAN_FASHION = Path("/usr/share/datasets/fashion-mnist")


def channels_first(images):
    return images.transpose(0, 3, 1, 2)


def test_every_sequence_prepares_from_the_official_layouts(data_dir, monkeypatch):
    official_trees.install(data_dir, monkeypatch, train=10, test=10)
    for sequence in map(load_sequence, sequence_names()):
        assert missing(sequence, data_dir, {}) == []
        tasks = prepare(sequence, data_dir, {})
        assert [task.name for task in tasks] == [task.name for task in sequence.tasks]
        for images in (images for task in tasks for images in (task.train, task.test)):
            assert images.pixels.shape[1:] == (sequence.channels, sequence.size, sequence.size)
            assert images.pixels.dtype == np.uint8
            assert (images.labels is not None) == bool(sequence.classes)
        assert len({task.fingerprint for task in tasks}) == len({task.name for task in tasks})


@pytest.mark.parametrize(("name", "size", "channels"), [("mnist", 28, 1), ("svhn", 32, 3), ("cifar10", 32, 3)])
def test_pixels_and_labels_arrive_unchanged(name, size, channels, data_dir, monkeypatch, one_task):
    official_trees.install(data_dir, monkeypatch, [name])
    task = one_task(name, size, channels, classes=10)
    assert np.array_equal(task.train.pixels, channels_first(pictures(f"{name}train", 80, size, channels)))
    assert np.array_equal(task.train.labels, labels(80))
    assert np.array_equal(task.test.labels, labels(20))
    assert task.train.labels.dtype == np.int64


def test_matlab_images_stand_upright(data_dir, monkeypatch, one_task):
    official_trees.install(data_dir, monkeypatch, ["caltech", "omniglot"])
    silhouettes = channels_first(pictures("caltechtest", 20, 28, 1) > 127) * 255
    assert np.array_equal(one_task("caltech", 28, 1).test.pixels, silhouettes)
    characters = channels_first(pictures("omniglottrain", 80, 28, 1))
    assert np.array_equal(one_task("omniglot", 28, 1).train.pixels, characters)


def test_derived_tasks(data_dir, monkeypatch):
    official_trees.install(data_dir, monkeypatch, ["mnist", "fashion", "svhn"])
    mnist, _, fashion, inverted, mirrored = prepare(load_sequence("msfir"), data_dir, {})
    assert np.array_equal(inverted.test.pixels, 255 - fashion.test.pixels)
    assert np.array_equal(mirrored.train.pixels, mnist.train.pixels[:, :, :, ::-1])
    assert np.array_equal(mnist.train.pixels[:, 0], mnist.train.pixels[:, 2])
    second = prepare(load_sequence("s-m"), data_dir, {})[1]
    expected = pictures("mnisttrain", 80, 28, 1)[np.isin(labels(80), [2, 3])]
    assert np.array_equal(second.train.pixels, channels_first(expected))


@pytest.mark.parametrize(("name", "width", "height", "crop"), [("celeba", 178, 218, 128), ("chairs", 600, 600, 300)])
def test_only_the_central_square_is_kept(name, width, height, crop, data_dir, monkeypatch, one_task):
    official_trees.install(data_dir, monkeypatch, [name], train=1, test=1)
    image = np.zeros((height, width), np.uint8)
    left, top = (width - crop) // 2, (height - crop) // 2
    image[top : top + crop, left : left + crop // 2] = 200
    image[top : top + crop, left + crop // 2 : left + crop] = 100
    for path in data_dir.with_name("data-official").rglob("*.*g"):
        Image.fromarray(image).save(path, "PNG")
    pixels = one_task(name).train.pixels
    assert (pixels[..., :15] == 200).all()
    assert (pixels[..., 17:] == 100).all()


def test_a_scarce_task_is_part_of_the_full_one_with_the_same_test_set(data_dir, monkeypatch, one_task):
    official_trees.install(data_dir, monkeypatch, ["cub"])
    full, scarce = (one_task("cub", task={"train_count": count, "test_count": 7}) for count in (60, 10))
    assert (len(full.train), len(scarce.train), len(full.test)) == (60, 10, 7)
    assert np.array_equal(full.test.pixels, scarce.test.pixels)
    assert set(map(bytes, scarce.train.pixels)) < set(map(bytes, full.train.pixels))
    assert set(map(bytes, full.test.pixels)).isdisjoint(map(bytes, full.train.pixels))


def test_with_no_data_each_dataset_is_named_once_with_its_command(data_dir):
    messages = missing(load_sequence("msficom"), data_dir, {})
    for name, message in zip(["mnist", "svhn", "fashion", "cifar10", "omniglot-105"], messages, strict=True):
        assert f"`bench data fetch {name}`" in message
    assert "--substitute omniglot=PATH" in messages[-1]
    assert not data_dir.exists()


def test_damage_absence_and_stray_substitutes_come_at_once(data_dir, monkeypatch, tmp_path):
    official_trees.install(data_dir, monkeypatch, ["mnist", "fashion", "caltech"])
    (data_dir / "mnist/t10k-images-idx3-ubyte.gz").write_bytes(b"\x1f\x8b")
    shutil.copy(data_dir / "mnist/train-images-idx3-ubyte.gz", data_dir / "fashion")
    with pytest.raises(BadInput) as error:
        prepare(load_sequence("cofmi"), data_dir, {"ifashion": tmp_path, "caltec": tmp_path})
    expected = ["substitute fashion", "Did you mean 'caltech'", "fetch omniglot", "fashion in", "mnist in"]
    for words, problem in zip(expected, error.value.problems, strict=True):
        assert words in problem


def test_a_changed_cifar_batch_is_never_unpickled(data_dir, monkeypatch, one_task):
    official_trees.install(data_dir, monkeypatch, ["cifar10"])
    (data_dir / "cifar10/cifar-10-batches-py/data_batch_2").write_bytes(b"not the official file")
    monkeypatch.setattr("pickle.load", lambda *_, **__: pytest.fail("unpickled"))
    with pytest.raises(BadInput, match="checksum of cifar-10-batches-py/data_batch_2"):
        one_task("cifar10")


def test_an_incomplete_tree_is_not_taken_for_the_dataset(data_dir, monkeypatch, one_task):
    official_trees.install(data_dir, monkeypatch, ["cub"], train=5, test=1)
    next(data_dir.with_name("data-official").rglob("*.jpg")).unlink()
    with pytest.raises(BadInput, match="holds 5 images, and the official release 6"):
        one_task("cub")


def test_checksums_agree_with_torchvision():
    from torchvision.datasets import CIFAR10, SVHN, CelebA, Omniglot

    batches = [md5 for _, md5 in CIFAR10.train_list + CIFAR10.test_list]
    assert list(DATASETS["cifar10"].layout.checksums.values()) == [*batches, CIFAR10.meta["md5"]]
    assert DATASETS["cifar10"].downloads[0].md5 == CIFAR10.tgz_md5
    assert DATASETS["svhn"].layout.checksums == dict(SVHN.split_list[split][1:] for split in ("train", "test"))
    assert [wanted.md5 for wanted in DATASETS["omniglot-105"].downloads] == list(Omniglot.zips_md5.values())
    assert DATASETS["celeba"].downloads[0].md5 == CelebA.file_list[0][1]


@pytest.mark.skipif(not SHARED.exists(), reason="needs ../shared/data")
def test_the_real_mnist_and_silhouettes(data_dir, one_task):
    install.add("mnist", SHARED / "mnist", data_dir)
    install.add("caltech", SHARED, data_dir)
    mnist, caltech = one_task("mnist", 28, 1, classes=10), one_task("caltech", 28, 1)
    assert [len(mnist.train), len(mnist.test), len(caltech.train), len(caltech.test)] == [60_000, 10_000, 4_100, 2_307]
    assert mnist.train.labels[:5].tolist() == [5, 0, 4, 1, 9]
    assert mnist.train.pixels.mean() / 255 == pytest.approx(0.1307, abs=1e-4)
    assert caltech.train.pixels[:, 0, 0, 0].mean() > 250


@pytest.mark.skipif(not DEBIAN_FASHION.exists(), reason="needs Debian's dataset-fashion-mnist")
def test_the_demo_is_cut_from_the_real_fashion_mnist(data_dir):
    install.add("fashion", DEBIAN_FASHION, data_dir)
    first_two_classes = prepare(load_sequence("s-f"), data_dir, {})[0]
    trousers = prepare(load_sequence("demo"), data_dir, {})[0]
    assert (len(first_two_classes.train), len(first_two_classes.test)) == (12_000, 2_000)
    assert set(map(bytes, trousers.train.pixels)) < set(map(bytes, first_two_classes.train.pixels))
