"""Makes a stand-in that the records in results/ name, from the official dataset in the data folder.

    bench data fetch cifar10
    python examples/make_stand_in.py cifar10_subset.npz

docs/reporting.md says how near each comes to the file that the committed runs read.
"""

import argparse
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image

from bench.data.catalogue import DATASETS
from bench.data.origins import data_folder
from bench.data.sources import Part, Source

Arrays = dict[str, np.ndarray]


def arrays_of(**splits: Part) -> Arrays:
    images = {f"{name}_images": np.concatenate(list(part.blocks())) for name, part in splits.items()}
    return images | {f"{name}_labels": part.labels for name, part in splits.items()}


def balanced(train: int, test: int, source: Source) -> Arrays:
    """The first so many images of each class."""

    def first(part: Part, count: int) -> Part:
        return part.take(np.concatenate([np.flatnonzero(part.labels == label)[:count] for label in range(10)]))

    return arrays_of(train=first(source.train, train), test=first(source.test, test))


def from_training_set(train: slice, test: slice, source: Source) -> Arrays:
    rows = np.arange(len(source.train))
    return arrays_of(train=source.train.take(rows[train]), test=source.train.take(rows[test]))


def with_drawers(source: Source) -> Arrays:
    """A file such as 0709_01.png is by drawer 1."""
    arrays = {}
    for name, part in {"train": source.train, "test": source.test}.items():
        paths = sorted(map(Path, part.paths()))
        arrays[f"{name}_images"] = np.stack([np.asarray(Image.open(path).convert("L")) for path in paths])[..., None]
        arrays[f"{name}_drawers"] = np.array([int(path.stem.rpartition("_")[2]) for path in paths])
    return arrays


RECIPES = {
    "cifar10_subset.npz": ("cifar10", partial(balanced, 1000, 200)),
    "omniglot_105.npz": ("omniglot-105", with_drawers),
    "svhn.npz": ("svhn", partial(from_training_set, slice(-5000), slice(-5000, None))),
    "svhn_subset.npz": ("svhn", partial(from_training_set, slice(700), slice(-166, None))),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("file", choices=RECIPES, help="It is written into the current folder.")
    parser.add_argument("--data-dir", type=Path)
    given = parser.parse_args()
    dataset, recipe = RECIPES[given.file]
    layout, root = DATASETS[dataset].layout, data_folder(given.data_dir) / dataset
    if not layout.present(root):
        parser.error(f"{dataset} is not in {root.parent}. Get it with: bench data fetch {dataset}")
    if Path(given.file).exists():
        parser.error(f"{given.file} exists. Move it away first.")
    np.savez(given.file, **recipe(layout.read(root)))


if __name__ == "__main__":
    main()
