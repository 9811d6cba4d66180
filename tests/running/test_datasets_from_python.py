import shutil

import numpy as np
import pytest
import torch
from PIL import Image
from torch.utils.data import DataLoader, TensorDataset
from torchvision import transforms
from torchvision.datasets import ImageFolder
from toy_tasks import FAST, same_weights, weights

import bench
from bench.data import prepare
from bench.errors import BadInput
from bench.running.from_python.sequence import sequence_file
from bench.spec.sequence import load_sequence

IMAGES = np.random.default_rng(0).integers(0, 256, (24, 20, 20, 3), np.uint8)
LABELS = np.arange(24) // 12
FLOATS = torch.from_numpy(IMAGES).permute(0, 3, 1, 2) / 255


class Pairs(torch.utils.data.Dataset):
    def __init__(self, transform=lambda image: image, label=int):
        self.transform, self.label = transform, label

    def __len__(self):
        return len(IMAGES)

    def __getitem__(self, row):
        return self.transform(Image.fromarray(IMAGES[row])), self.label(LABELS[row])


def image_folder(root, rows=range(24)):
    for row in rows:
        (folder := root / ("cat", "dog")[LABELS[row]]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(IMAGES[row]).save(folder / f"{row:02}.png")
    return ImageFolder(root)


def hugging_face():
    datasets = pytest.importorskip("datasets")
    features = datasets.Features(img=datasets.Image(), label=datasets.ClassLabel(names=["cat", "dog"]))
    return datasets.Dataset.from_dict({"img": list(map(Image.fromarray, IMAGES)), "label": LABELS}, features)


@pytest.fixture
def tasks(tmp_path):
    return lambda given: prepare(load_sequence(sequence_file(given, tmp_path)), tmp_path, {})


@pytest.fixture
def task(tasks):
    def prepared(dataset, classes=2, **keys):
        return tasks({"size": 16, "channels": 3, "classes": classes, "tasks": [{"dataset": dataset} | keys]})[0]

    return prepared


@pytest.mark.parametrize(
    "make",
    [
        lambda _: Pairs(),
        lambda _: Pairs(transforms.ToTensor(), torch.tensor),
        lambda _: Pairs(transforms.PILToTensor(), lambda label: ("cat", "dog")[label]),
        lambda _: Pairs(np.asarray, lambda label: torch.eye(2)[label]),
        lambda _: TensorDataset(FLOATS, torch.from_numpy(LABELS)),
        lambda _: (IMAGES, LABELS),
        lambda _: (FLOATS.clone().requires_grad_(), LABELS.tolist()),
        lambda folder: image_folder(folder),
        lambda folder: image_folder(folder) and folder,
        lambda _: hugging_face(),
        lambda _: hugging_face().with_format("torch"),
    ],
)
def test_an_object_gives_what_a_file_of_its_images_does(task, tmp_path, make):
    np.savez(tmp_path / "own.npz", images=IMAGES, labels=LABELS)
    assert task(make(tmp_path / "pets"), crop=18).fingerprint == task(tmp_path / "own.npz", crop=18).fingerprint


def test_a_list_of_datasets_is_a_sequence_of_their_size(tasks):
    first, second = tasks([IMAGES[:12], TensorDataset(FLOATS[12:])])
    assert (first.name, second.name, second.train.pixels.shape) == ("task 1", "task 2", (11, 3, 20, 20))
    with pytest.raises(BadInput, match="size: Field required"):
        tasks([IMAGES[:, :18]])


def test_her_own_test_set_is_kept_and_its_classes_go_by_name(task, tmp_path):
    splits = {"train": image_folder(tmp_path / "a", range(20)), "test": image_folder(tmp_path / "b", range(20, 24))}
    read = task(splits)
    assert (len(read.train), read.test.labels.tolist()) == (20, [1] * 4)
    with pytest.raises(BadInput, match="also training images"):
        task({"train": Pairs(), "test": Pairs()})
    assert "(cat, dog)" in task(hugging_face().train_test_split(4, seed=0)).summary


def test_white_is_found_as_in_a_file(task):
    masks = (IMAGES > 127).astype(np.uint8)
    assert task(masks, None).fingerprint == task(255 * masks, None).fingerprint
    assert task(IMAGES.astype(float), None, pixel_max=255).fingerprint == task(IMAGES, None).fingerprint
    assert task(IMAGES // 16, None, pixel_max=255).train.pixels.max() <= 15


@pytest.mark.parametrize(
    ("dataset", "advice"),
    [
        (Pairs(transforms.RandomHorizontalFlip()), "Take random transforms out"),
        (Pairs(lambda image: 2 * transforms.ToTensor()(image) - 1), "Take Normalize out"),
        (Pairs(lambda image: np.asarray(image, float)), "Give the task `pixel_max`"),
        (Pairs(lambda image: 1 / 0), "(?s)fails to give item 0.*ZeroDivisionError"),
        (Pairs(label=lambda _: torch.zeros(4, 4)), "has no classes"),
        (DataLoader(Pairs()), r"Give its `\.dataset`"),
        ((Pairs(), Pairs()), '"train": '),
        ({"train": Pairs(), "extra": Pairs()}, "only train, val and test"),
        ((IMAGES, LABELS[:5]), "5 labels for 24 images"),
        (iter(IMAGES), "cannot be read image by image"),
        (IMAGES[:0], "has 0 images"),
        (np.zeros((4, 5, 20, 20)), r"shape \(5, 20, 20\)"),
    ],
)
def test_what_cannot_be_used_is_refused_with_advice(task, tmp_path, dataset, advice):
    with pytest.raises(BadInput, match=advice):
        task(dataset)
    assert not [*tmp_path.rglob("*.npz")]


def test_a_dict_means_what_its_file_would(tmp_path):
    given = {"size": 28, "channels": 1, "binary": False, "pixel_range": [-1, 1], "settings": {"epochs": 3}}
    read = load_sequence(sequence_file(given | {"tasks": ["mnist", {"name": "b", "paper_range": [0, 1]}]}, tmp_path))
    assert (read.binary, read.settings, read.tasks[0].dataset) == (False, {"epochs": 3}, "mnist")
    assert [task.paper_range for task in read.tasks] == [(-1, 1), (0, 1)]
    with pytest.raises(BadInput, match="task 1: Unknown key 'lables'"):
        sequence_file(given | {"tasks": [{"dataset": IMAGES, "lables": [1]}]}, tmp_path)


def test_a_run_is_known_by_its_images_and_is_scored_again_without_them(tmp_path, cli):
    def run(dataset, out="runs"):
        sequence = {"name": "pets", "size": 16, "tasks": [{"dataset": dataset}, IMAGES[:, ::-1]]}
        options = {"budget": "smoke", "data_dir": tmp_path, "out": tmp_path / out, "device": "cpu"}
        return bench.run(sequence, "DEGM", set=FAST | {"DEGM.threshold": 1}, **options)[0]

    state, first = torch.get_rng_state(), run(Pairs())
    assert first.status == "done" and torch.get_rng_state().equal(state)
    assert run((FLOATS, LABELS)).measurements == first.measurements
    assert run((255 - IMAGES, LABELS), "other").run != first.run
    before = weights(tmp_path / "runs", first)
    shutil.rmtree(tmp_path / "cache")
    assert cli("eval", tmp_path / "runs").exit_code == 0
    shutil.rmtree(tmp_path / "from-python")
    assert "Call bench.run with it again" in cli("eval", tmp_path / "runs").stderr
    assert run(Pairs()).run == first.run and cli("eval", tmp_path / "runs").exit_code == 0
    assert same_weights(before, weights(tmp_path / "runs", first))
    assert bench.load_model(tmp_path / "runs", method="DEGM").tasks_done == 2
