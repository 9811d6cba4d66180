import numpy as np
import official_trees
import pytest
from official_trees import labels, pictures, write_images

from bench.data import draft
from bench.data.pixels import Conversion
from bench.errors import BadInput

IMAGES = pictures("leaks", 200)


def rows(images):
    """Which of IMAGES they are."""
    known = {image.transpose(2, 0, 1).tobytes(): row for row, image in enumerate(IMAGES)}
    return [known[image.tobytes()] for image in images.pixels]


def leaked(tasks):
    trained, tested = ({row for task in tasks for row in rows(getattr(task, part))} for part in ("train", "test"))
    return trained & tested


@pytest.fixture
def npz(tmp_path):
    def write(name, **arrays):
        np.savez(tmp_path / name, **{key: IMAGES[chosen] for key, chosen in arrays.items()})
        return tmp_path / f"{name}.npz"

    return write


@pytest.mark.parametrize(
    ("train", "test"),
    [
        ("Training/{}", "Testing/{}"),
        ("release/v2/train/{}", "release/v2/test/{}"),
        ("{}/train", "{}/test"),
        ("{}/train/images", "{}/test/images"),
        ("seg_train/seg_train/{}", "seg_test/seg_test/{}"),
        ("training_set/{}", "testset/{}"),
        ("train2017/{}", "val2017/{}"),
        ("train/{}", "validation/{}"),
    ],
)
def test_a_users_split_is_honoured_and_never_taken_for_classes(tmp_path, one_task, train, test):
    for label, name in enumerate(["boat", "bullet train"]):
        write_images(tmp_path / "own" / train.format(name), IMAGES[3 * label : 3 * label + 3])
        write_images(tmp_path / "own" / test.format(name), IMAGES[10 + label : 11 + label])
    task = one_task(tmp_path / "own", classes=2)
    assert (rows(task.train), rows(task.test)) == ([0, 1, 2, 3, 4, 5], [10, 11])
    assert (task.train.labels.tolist(), task.test.labels.tolist()) == ([0, 0, 0, 1, 1, 1], [0, 1])


@pytest.mark.parametrize("layout", ["{split}/{name}", "{name}/{split}"])
def test_a_class_may_be_called_train(tmp_path, one_task, layout):
    for row, (split, name) in enumerate((split, name) for split in ("train", "test") for name in ("bus", "train")):
        write_images(tmp_path / "own" / layout.format(split=split, name=name), IMAGES[row : row + 1])
    task = one_task(tmp_path / "own", classes=2)
    assert (rows(task.train), rows(task.test), task.test.labels.tolist()) == ([0, 1], [2, 3], [0, 1])


@pytest.mark.parametrize(
    ("folders", "message"),
    [
        (["photos", "photos/test"], "not both"),
        (["val", "test"], "not both"),
        (["train", "unseen"], "not both"),
        (["train", "test", "more", "more/still", "others"], "3 of 5 images"),
    ],
)
def test_half_a_split_is_refused(tmp_path, one_task, folders, message):
    for row, folder in enumerate(folders):
        write_images(tmp_path / "own" / folder, IMAGES[row : row + 1])
    with pytest.raises(BadInput, match=message):
        one_task(tmp_path / "own")


def test_a_users_validation_set_is_scored_and_never_trained_on(tmp_path, npz, one_task):
    chosen = {"train": range(20), "valid": range(19, 25), "test": range(30, 33)}
    for name, each in chosen.items():
        write_images(tmp_path / "own" / name, IMAGES[each])
    for path in (tmp_path / "own", npz("own", **{f"x_{name}": each for name, each in chosen.items()})):
        task = one_task(path, split="validation")
        assert (rows(task.train), rows(task.test), task.withheld) == ([*range(19)], [*range(19, 25)], 1)
        task = one_task(path)
        assert (rows(task.train), rows(task.test)) == ([*range(20)], [30, 31, 32])
    without_test = npz("two", train_images=range(20), val_images=range(20, 25))
    assert rows(one_task(without_test).test) == [*range(20, 25)]
    assert max(rows(one_task(without_test, split="validation").test)) < 20


def test_overlap_in_another_format_is_withheld_and_counted(tmp_path, one_task):
    write_images(tmp_path / "own/train", IMAGES[[*range(30), 29]])
    write_images(tmp_path / "own/test", IMAGES[27:37], "{}.bmp")
    for _ in range(2):
        task = one_task(tmp_path / "own")
        assert (rows(task.train), len(task.test), task.withheld) == ([*range(27)], 10, 4)
    assert one_task(tmp_path / "own", test_limit=1).train_fingerprint == task.train_fingerprint


def test_most_of_a_test_set_is_refused_in_any_task(tmp_path, npz, some_tasks):
    with pytest.raises(BadInput, match="7 of the 9 held-out"):
        some_tasks(npz("a", train_images=range(50), test_images=[0, 0, 1, 2, 3, 4, 5, 60, 61]), train_limit=1)
    first = npz("a", train_images=range(50), test_images=range(50, 60))
    with pytest.raises(BadInput, match=r"Task 'a'.*training images of 'b'"):
        some_tasks(first, npz("b", train_images=range(100), test_images=range(100, 110)))
    write_images(tmp_path / "linked/train", IMAGES[:5])
    (tmp_path / "linked/test").symlink_to(tmp_path / "linked/train")
    with pytest.raises(BadInput, match="5 of the 5 held-out"):
        some_tasks(tmp_path / "linked")


@pytest.mark.parametrize("split", ["test", "validation"])
def test_our_split_keeps_copies_together(npz, one_task, split):
    task = one_task(npz("thrice", images=[*range(100)] * 3), split=split)
    assert (len(task.train), len(task.test), task.withheld) == ((270, 30, 0) if split == "test" else (243, 27, 0))
    assert not leaked([task])


def test_a_few_distinct_shapes_still_make_a_task(npz, one_task):
    task = one_task(npz("shapes", images=[0, 1, 2, 3] * 25))
    assert (len(task.train), len(task.test), leaked([task])) == (75, 25, set())


@pytest.mark.parametrize("sizes", [(50, 100, 200), (200, 100, 50)])
def test_cumulative_tasks_agree_on_each_image(npz, some_tasks, sizes):
    tasks = some_tasks(*(npz(str(size), images=range(size)) for size in sizes))
    assert not leaked(tasks)
    for task, size in zip(tasks, sizes, strict=True):
        assert len(task.train) + len(task.test) == size
        assert size // 10 <= len(task.test) <= size // 5


def test_tasks_cut_from_one_file_do_not_train_on_each_others_tests(npz, some_tasks):
    path = npz("one", images=range(200))
    tasks = some_tasks({"path": path, "test_count": 5}, {"path": path, "test_count": 20})
    assert [(len(task.train), len(task.test), task.withheld) for task in tasks] == [(180, 5, 15), (180, 20, 0)]
    assert not leaked(tasks)


def test_validation_is_apart_across_tasks_that_share_a_class(tmp_path, some_tasks):
    np.savez(tmp_path / "own.npz", images=IMAGES, labels=labels(200))
    cuts = [{"path": tmp_path / "own.npz", "labels": kept} for kept in ([0, 1, 2], [1, 2, 3, 4])]
    assert not leaked(some_tasks(*cuts, split="validation"))


def test_an_official_split_stays_and_the_users_gives_way(tmp_path, data_dir, monkeypatch, some_tasks):
    official_trees.install(data_dir, monkeypatch, ["svhn"])
    trained, tested = pictures("svhntrain", 80), pictures("svhntest", 20)
    arrays = {"train_images": [*IMAGES[:9], tested[0]], "test_images": [*IMAGES[9:14], *trained[:2]]}
    np.savez(tmp_path / "own.npz", **arrays)
    official, own = some_tasks({"dataset": "svhn"}, tmp_path / "own.npz")
    assert official.fingerprint == some_tasks({"dataset": "svhn"})[0].fingerprint
    assert (rows(own.train), rows(own.test), own.withheld) == ([*range(9)], [*range(9, 14)], 1)
    assert "2 test images left out" in own.summary


def test_a_small_run_decodes_little_and_a_rare_copy_is_still_withheld(npz, one_task, monkeypatch):
    decoded, convert = [], Conversion.__call__
    monkeypatch.setattr(Conversion, "__call__", lambda self, block: decoded.extend(block) or convert(self, block))
    monkeypatch.setattr(draft, "_SAMPLE", 1)
    path = npz("rare", train_images=range(100), test_images=[98, *range(100, 199)])
    assert one_task(path, train_limit=5).withheld == 0
    assert len(decoded) == 100 + 20
    task = one_task(path)
    assert (rows(task.train), task.withheld) == ([*range(98), 99], 1)
