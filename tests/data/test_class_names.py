import numpy as np
import official_trees
import pytest
from official_trees import pictures, write_images

from bench.errors import BadInput


@pytest.fixture
def folder(tmp_path):
    def with_classes(name, *classes):
        for each in classes:
            for split in ("train", "test"):
                write_images(tmp_path / name / split / each, pictures(name + split + each, 1))
        return tmp_path / name

    return with_classes


def numbers(tasks):
    return [task.train.labels.tolist() for task in tasks]


def test_a_name_has_one_number_in_folders_and_arrays(tmp_path, folder, some_tasks):
    np.savez(
        tmp_path / "c.npz", x_train=pictures("c", 2), y_train=["yak", "ant"], x_test=pictures("d", 1), y_test=["ant"]
    )
    tasks = some_tasks(folder("a", "ant", "elk", "owl"), folder("b", "owl", "bee"), tmp_path / "c.npz", classes=5)
    assert numbers(tasks) == [[0, 2, 3], [1, 3], [4, 0]]
    assert tasks[1].test.labels.tolist() == [1, 3]
    assert numbers(some_tasks(tmp_path / "b", classes=5)) == [[0, 1]]


def test_labels_take_names_and_numbers_that_mean_one_class(folder, some_tasks):
    first, second = folder("a", "ant", "elk", "owl"), folder("b", "elk", "owl")
    assert numbers(some_tasks({"path": first, "labels": [1]}, {"path": second, "labels": ["owl"]}, classes=3)) == [
        [1],
        [2],
    ]
    with pytest.raises(BadInput, match=r"1 is ambiguous.*\['owl'\]"):
        some_tasks(first, {"path": second, "labels": [1]})


def test_an_accent_is_the_same_however_it_is_encoded(tmp_path, folder, some_tasks):
    names = ["e\u0301lan", "owl"] * 10
    np.savez(tmp_path / "b.npz", images=pictures("b", 20), labels=names)
    first = {"path": folder("a", "\u00e9lan", "owl"), "labels": names[:1]}
    assert [set(each) for each in numbers(some_tasks(first, tmp_path / "b.npz", classes=2))] == [{1}, {0, 1}]


def test_names_keep_clear_of_a_datasets_own_numbers(data_dir, monkeypatch, folder, some_tasks):
    digits, pets = folder("digits", "0", "2"), folder("pets", "cat", "dog", "2")
    assert numbers(some_tasks(digits, pets, classes=4)) == [[0, 2], [2, 1, 3]]
    with pytest.raises(BadInput, match="Raise `classes`"):
        some_tasks(digits, pets, classes=3)
    official_trees.install(data_dir, monkeypatch, ["cifar10"])
    official, own = some_tasks({"dataset": "cifar10", "labels": ["c", "a"]}, folder("more", "c", "z"), classes=3)
    assert (set(official.train.labels), own.train.labels.tolist()) == ({0, 2}, [2, 1])


@pytest.mark.parametrize("names", [["dog", "cat"], ["elk", "fox"]])
def test_arrays_whose_class_names_disagree_are_refused(tmp_path, some_tasks, names):
    for name, stated in {"a": ["cat", "dog"], "b": names}.items():
        np.savez(tmp_path / name, images=pictures(name, 10), labels=np.arange(10) % 2, class_names=stated)
    with pytest.raises(BadInput, match="disagree"):
        some_tasks(tmp_path / "a.npz", tmp_path / "b.npz", classes=4)


def test_a_stray_image_or_a_lone_class_is_named(tmp_path, folder, one_task):
    write_images(folder("a", "cat", "dog") / "train", pictures("stray", 1), "cover.png")
    with pytest.raises(BadInput, match=r"train/cover\.png' is in no class's folder"):
        one_task(tmp_path / "a", classes=2)
    with pytest.raises(BadInput, match="is of the class 'cat'"):
        one_task(folder("b", "cat"), classes=2)
