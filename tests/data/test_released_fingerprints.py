"""Sound data keeps the fingerprints of release 0.1.0, so that its runs resume and rank beside new ones."""

import imagecodecs
import numpy as np
import official_trees
import pytest
from official_trees import labels, pictures
from PIL import Image

from bench.data import prepare
from bench.spec.sequence import TaskSequence, load_sequence

IMAGES = pictures("released", 60, 40)
SELECTIONS = [{}, {"split": "validation"}, {"train_limit": 7, "test_limit": 2}]
RELEASED = {
    "own-28": [
        "ad93d0 a219da 6c849d 442da0 7c3871",
        "b84eff 7f5a29 c39c5a 8f0e7a 690b51",
        "3101c1 e0d2aa c47890 0a1025 21a0d2",
    ],
    "own-32": [
        "b4a50e c7d3e4 25d665 233af8 5ebed7",
        "77c069 6efa88 5e87ed 1bffb6 064c1a",
        "d4a266 09b274 7684b5 527ba1 e88d55",
    ],
    "msficom": [
        "4c8e2a a1a6a0 de88a2 614492 cf4951 0ca09a 4c8e2a",
        "53b9c6 8b7c42 754997 743ab4 e731bb 2736dd 53b9c6",
        "395763 38446d 4aa53d 813ad2 c143c5 455c04 395763",
    ],
    "cofmi": [
        "876c1f 29343d c4bed6 ff6998 5fa4c6",
        "51e42f ecd5eb dfe11a 82161f 3d2fdc",
        "6bdbe5 acd85c d195b4 d61eca 4f1ef7",
    ],
}


def own_sequence(folder, size):
    for number, image in enumerate(IMAGES):
        place = folder / "files" / str(number % 2)
        place.mkdir(parents=True, exist_ok=True)
        mode, suffix = [("RGB", "png"), ("L", "tif"), ("RGBA", "png"), ("RGB", "bmp"), ("CMYK", "tif")][number % 5]
        stored = Image.fromarray(np.dstack([image, image[::-1, :, 0]])).convert(mode)
        stored.save(place / f"{number}.{suffix}")
    for number, image in enumerate(pictures("deep", 6, 40).astype(np.uint16) * 250):
        content = imagecodecs.png_encode(image if number % 2 else image[..., 0].copy())
        (folder / "files/1" / f"deep{number}.png").write_bytes(content)
    arrays = {"x_train": pictures("a", 40) / 256, "x_test": pictures("b", 10).astype(np.uint16) * 250}
    np.savez(folder / "split.npz", **arrays, y_train=labels(40), y_test=labels(10))
    np.savez(folder / "whole.npz", images=pictures("c", 100), labels=labels(100))
    tasks = [
        {"name": "files", "path": folder / "files", "train_count": 50, "test_count": 5},
        {"name": "split", "path": folder / "split.npz", "labels": [1, 2, 3, 4], "train_count": 12},
        {"name": "low", "path": folder / "whole.npz", "labels": [0, 1, 2, 3, 4]},
        {"name": "high", "path": folder / "whole.npz", "labels": [5, 6, 7, 8, 9]},
        {"name": "inverted", "path": folder / "whole.npz", "transform": "invert"},
    ]
    return TaskSequence(name="own", size=size, channels=1 if size == 28 else 3, classes=10, tasks=tasks)


@pytest.mark.parametrize("name", ["own-28", "own-32", "msficom", "cofmi"])
def test_fingerprints_are_those_of_the_first_release(name, tmp_path, data_dir, monkeypatch):
    if name.startswith("own"):
        sequence, substitutes = own_sequence(tmp_path, int(name[-2:])), {}
    else:
        official_trees.install(data_dir, monkeypatch, ["mnist", "fashion", "caltech", "omniglot", "omniglot-105"])
        sequence = load_sequence(name)
        substitutes = {each: tmp_path / f"{each}.npz" for each in ("svhn", "cifar10") if name == "msficom"}
        for each, path in substitutes.items():
            np.savez(path, images=pictures(each, 30))
    found = [
        " ".join(task.fingerprint[:6] for task in prepare(sequence, data_dir, substitutes, **selection))
        for selection in SELECTIONS
    ]
    assert found == RELEASED[name]
