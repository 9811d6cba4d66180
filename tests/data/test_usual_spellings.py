import numpy as np
import pytest
from PIL import Image
from pillow_heif import from_pillow

from bench.errors import BadInput
from bench.spec.request import seeds_of
from bench.spec.sequence import TaskSequence

RNG = np.random.default_rng(0)


def noise(*shape):
    return RNG.integers(0, 256, shape, np.uint8)


def saved(tmp_path, **arrays):
    np.savez(tmp_path / "own.npz", **arrays)
    return tmp_path / "own.npz"


def test_seeds_come_as_ranges():
    assert seeds_of("0-4") == seeds_of(range(5)) == [0, 1, 2, 3, 4]
    assert seeds_of("7, 1-2,2") == [7, 1, 2]
    for wrong in ("4-0", "-1", "1-", "", "0-99999999999999999999999"):
        with pytest.raises(BadInput, match="eeds"):
            seeds_of(wrong)


@pytest.mark.parametrize(
    "spell",
    [
        lambda y: np.eye(3)[y],
        lambda y: np.asfortranarray(np.eye(3, dtype=bool)[y]),
        lambda y: np.array(["ant", "bee", "cat"])[y],
    ],
)
def test_labels_and_flat_images_are_read_as_meant(one_task, tmp_path, spell):
    images, labels = noise(30, 28, 28), np.arange(30) % 3
    plain = one_task(saved(tmp_path, images=images, labels=labels), classes=3)
    spelt = one_task(saved(tmp_path, images=images.reshape(30, 784), labels=spell(labels)), classes=3)
    assert spelt.fingerprint == plain.fingerprint


@pytest.mark.parametrize("labels", [np.ones((30, 3)), np.full((30, 2), 0.5), np.zeros((30, 3))])
def test_other_tables_are_no_labels(one_task, tmp_path, labels):
    with pytest.raises(BadInput, match="needs labels"):
        one_task(saved(tmp_path, images=noise(30, 32, 32), labels=labels), classes=3)


@pytest.mark.parametrize("suffix", ["avif", "HEIC"])
def test_phone_photos_are_read_upright(one_task, tmp_path, suffix):
    (folder := tmp_path / "photos").mkdir()
    exif = Image.Exif()
    exif[274] = 6  # The stored left edge is the top.
    for index in range(3):
        pixels = np.zeros((64, 96, 3), np.uint8)
        pixels[:, :48, 0] = 240 - 10 * index
        image = Image.fromarray(pixels)
        (from_pillow(image) if suffix == "HEIC" else image).save(folder / f"{index}.{suffix}", exif=exif.tobytes())
    red = one_task(folder).train.pixels[:, 0]
    assert red[:, :14].min() > 200 and red[:, 18:].max() < 20


@pytest.mark.parametrize(("crop", "kept"), [("square", np.s_[:, :, 12:52]), (16, np.s_[:, 12:28, 24:40])])
def test_a_crop_keeps_the_centre(one_task, tmp_path, crop, kept):
    images = noise(10, 40, 64, 3)
    cropped = one_task(saved(tmp_path, images=images), task={"crop": crop})
    assert cropped.fingerprint == one_task(saved(tmp_path, images=images[kept])).fingerprint


def test_images_of_the_right_size_are_cropped_too(one_task, tmp_path):
    images = noise(10, 32, 32, 3)
    cropped = one_task(saved(tmp_path, images=images), task={"crop": 16})
    assert cropped.fingerprint == one_task(saved(tmp_path, images=images[:, 8:24, 8:24])).fingerprint
    sequence = TaskSequence(name="s", size=32, channels=3, crop=16, tasks=[{"name": "a"}, {"name": "b", "crop": 20}])
    assert [task.crop for task in sequence.tasks] == [16, 20]


def test_a_dataset_is_split_into_tasks_by_class(some_tasks, tmp_path):
    path = saved(tmp_path, images=noise(800, 16, 16), labels=np.arange(800) % 10)

    def dealt(**keys):
        tasks = some_tasks({"path": path} | keys, size=16, channels=1, classes=10)
        assert [task.name for task in tasks] == [f"a-{place + 1}" for place in range(keys["split_by_class"])]
        assert all(set(task.test.labels) == set(task.train.labels) for task in tasks)
        return [set(task.train.labels) for task in tasks]

    assert dealt(split_by_class=5) == [{0, 1}, {2, 3}, {4, 5}, {6, 7}, {8, 9}]
    # numpy.random.seed(1993); numpy.random.permutation(10)
    assert dealt(split_by_class=5, class_seed=1993) == [{4, 2}, {7, 6}, {0, 3}, {5, 8}, {9, 1}]
    assert dealt(split_by_class=2, labels=[9, 3, 5]) == [{9, 3}, {5}]
    with pytest.raises(BadInput, match="it has 10 classes"):
        dealt(split_by_class=11)


def test_a_split_sequence_survives_json():
    sequence = TaskSequence(name="s", size=32, channels=1, tasks=[{"name": "mnist", "split_by_class": 2}])
    assert [(task.name, task.dataset) for task in sequence.tasks] == [("mnist-1", "mnist"), ("mnist-2", "mnist")]
    assert TaskSequence.model_validate_json(sequence.model_dump_json()) == sequence


@pytest.mark.parametrize(
    ("folders", "classes"),
    [
        ("a/a/cat a/a/dog", "2 classes (cat, dog)"),
        ("train/images/cat train/images/dog test/images/cat test/images/dog", "2 classes (cat, dog)"),
        ("cat cat/more", "1 class (cat)"),
        ("1/ann 1/bob", "1 class (1)"),
    ],
)
def test_lone_folders_around_the_classes_are_passed_through(one_task, tmp_path, folders, classes):
    for folder in folders.split():
        (tmp_path / "own" / folder).mkdir(parents=True)
        for index in range(5):
            Image.fromarray(noise(8, 8)).save(tmp_path / "own" / folder / f"{index}.png")
    assert classes in one_task(tmp_path / "own", classes=2 if "cat)" not in classes else None).summary
