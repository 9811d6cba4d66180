"""Small made-up datasets in the official layouts, for tests.

`install(data_dir, monkeypatch)` leaves a data folder on which every sequence runs, in this process.
"""

import gzip
import hashlib
import io
import pickle
import shutil
import struct
import zipfile
import zlib
from dataclasses import replace

import numpy as np
from PIL import Image
from scipy.io import savemat

from bench.data import install as installer
from bench.data.catalogue import DATASETS
from bench.data.official import Files

# Width, height and the path of image i, for each folder of a dataset of image files.
_TREES = {
    "celeba": [(178, 218, "img_align_celeba/{i:06}.jpg")],
    "cacd": [(250, 250, "CACD2000/{i}_Some_Name_0001.jpg")],
    "imagenet": [(50, 40, "train/n0{group}/n0{group}_{i}.JPEG")],
    "chairs": [(320, 320, "rendered_chairs/model{group}/renders/image_{within:03}.png")],
    "cars": [(60, 40, "data/image/{group}/1/2012/{i:x}.jpg")],
    "zappos": [(136, 102, "ut-zap50k-images/Boots/Mid-Calf/Brand {group} & Co/{i}.1.jpg")],
    "cub": [(50, 33, "CUB_200_2011/images/00{group}.Bird/Bird_{i}.jpg")],
    "omniglot-105": [
        (105, 105, "images_background/Latin/character0{group}/{i}_01.png"),
        (105, 105, "images_evaluation/Tengwar/character0{group}/{i}_01.png"),
    ],
}


def pictures(seed, count, size=32, channels=3):
    """Distinct blocky uint8 images, N x H x W x C, which a name seeds."""
    rng = np.random.default_rng(zlib.crc32(seed.encode()))
    return rng.integers(0, 256, (count, 4, 4, channels), np.uint8).repeat(size // 4, 1).repeat(size // 4, 2)


def labels(count):
    return np.arange(count, dtype=np.uint8) % 10


def write_images(folder, images, name="{}.png"):
    folder.mkdir(parents=True, exist_ok=True)
    for number, image in enumerate(images):
        Image.fromarray(image).save(folder / name.format(f"{number:03}"))
    return folder


def _write_idx(name, root, counts):
    for (split, count), stem in zip(counts.items(), ("train", "t10k"), strict=True):
        images = struct.pack(">4i", 2051, count, 28, 28) + pictures(name + split, count, 28, 1).tobytes()
        (root / f"{stem}-images-idx3-ubyte.gz").write_bytes(gzip.compress(images))
        digits = struct.pack(">2i", 2049, count) + labels(count).tobytes()
        (root / f"{stem}-labels-idx1-ubyte.gz").write_bytes(gzip.compress(digits))


def _write_cifar10(name, root, counts):
    folder = root / "cifar-10-batches-py"
    folder.mkdir()
    for split, count in counts.items():
        rows = pictures(name + split, count).transpose(0, 3, 1, 2).reshape(count, -1)
        files = [f"data_batch_{number}" for number in range(1, 6)] if split == "train" else ["test_batch"]
        for file, share in zip(files, np.array_split(np.arange(count), len(files)), strict=True):
            (folder / file).write_bytes(pickle.dumps({"data": rows[share], "labels": labels(count)[share].tolist()}))
    (folder / "batches.meta").write_bytes(pickle.dumps({"label_names": list("abcdefghij")}))


def _write_svhn(name, root, counts):
    for split, count in counts.items():
        digits = np.where(labels(count) == 0, 10, labels(count))[:, None]
        savemat(root / f"{split}_32x32.mat", {"X": pictures(name + split, count).transpose(1, 2, 3, 0), "y": digits})


def _by_column(name, split, count):
    return pictures(name + split, count, 28, 1).transpose(0, 2, 1, 3).reshape(count, -1)


def _write_caltech(name, root, counts):
    arrays = {}
    for split, count in (counts | {"val": 3}).items():
        arrays[f"{split}_data"] = (_by_column(name, split, count) > 127).astype(np.uint8)
        arrays[f"{split}_labels"] = labels(count)[:, None] + 1
    savemat(root / "caltech101_silhouettes_28_split1.mat", arrays)


def _write_omniglot(name, root, counts):
    train, test = (_by_column(name, split, count).T / 255 for split, count in counts.items())
    savemat(root / "chardata.mat", {"data": train, "testdata": test})


_FILE_WRITERS = {
    "mnist": _write_idx,
    "fashion": _write_idx,
    "cifar10": _write_cifar10,
    "svhn": _write_svhn,
    "caltech": _write_caltech,
    "omniglot": _write_omniglot,
}


def _write_images(name, root, width, height, pattern, count):
    modes = {"omniglot-105": ["1"], "imagenet": ["RGB", "L", "CMYK"], "cub": ["RGB", "L"]}.get(name, ["RGB"])
    for i, picture in enumerate(pictures(pattern, count, 4)):
        path = root / pattern.format(i=i, group=i % 3, within=i // 3)
        path.parent.mkdir(parents=True, exist_ok=True)
        more = i % 5 if name in ("imagenet", "cub") else 0
        image = Image.fromarray(picture).resize((width, height + more), Image.Resampling.NEAREST)
        is_disguised_png = name == "imagenet" and i == 0
        image.convert(modes[i % len(modes)], dither=Image.Dither.NONE).save(
            path, "PNG" if is_disguised_png else None, compress_level=1
        )


def _checksum(path, like):
    content = path.read_bytes()
    if like.startswith("git:"):
        return "git:" + hashlib.sha1(b"blob %d\0" % len(content) + content).hexdigest()
    if like.startswith("idx:"):
        return "idx:" + hashlib.md5(gzip.decompress(content)).hexdigest()
    return hashlib.md5(content).hexdigest()


def _tell_torchvision(name, checksums, monkeypatch):
    from torchvision.datasets import CIFAR10, SVHN

    if name == "svhn":
        files = {split: f"{split}_32x32.mat" for split in ("train", "test")}
        monkeypatch.setattr(SVHN, "split_list", {split: ["", file, checksums[file]] for split, file in files.items()})
    else:
        *train, test, meta = ([file.rpartition("/")[2], md5] for file, md5 in checksums.items())
        monkeypatch.setattr(CIFAR10, "train_list", train)
        monkeypatch.setattr(CIFAR10, "test_list", [test])
        monkeypatch.setattr(CIFAR10, "meta", CIFAR10.meta | {"md5": meta[1]})


def disarmed(download):
    """With as many addresses, none of which leads anywhere."""
    return replace(download, urls=("",) * len(download.urls))


def pack(folder, name):
    """Makes the archive in which a built dataset is published."""
    tops = [path.name for path in folder.iterdir() if path.is_dir()]
    top = tops[0] if len(tops) == 1 else name.partition(".")[0]
    form = "zip" if name.endswith(".zip") else "tar" if name.endswith(".tar") else "gztar"
    return shutil.move(shutil.make_archive(folder / "packed", form, folder, top), folder / name)


def downsampled_imagenet(side, folder, monkeypatch, count=200, save=np.savez):
    """Writes the zips of an .npz release, and returns their paths."""
    stems = ["Imagenet32_train_npz"] if side == 32 else [f"Imagenet64_train_part{part}_npz" for part in (1, 2)]
    rows = pictures(f"imagenet{side}", count, side).transpose(0, 3, 1, 2).reshape(count, -1)
    folder.mkdir(exist_ok=True)
    for index, share in enumerate(np.array_split(rows, 10)):
        batch, stem = io.BytesIO(), stems[index * len(stems) // 10]
        arrays = {"data": share, "labels": labels(len(share)) + 1, "mean": rows.mean(0)}
        save(batch, **dict(sorted(arrays.items(), reverse=bool(index % 2))))
        with zipfile.ZipFile(folder / f"{stem}.zip", "a", zipfile.ZIP_DEFLATED) as archive:
            archive.writestr(f"{stem}/train_data_batch_{index + 1}.npz", batch.getvalue())
    releases = tuple(
        replace(each, count=count) if each.side == side else each for each in DATASETS["imagenet"].downsampled
    )
    monkeypatch.setitem(DATASETS, "imagenet", replace(DATASETS["imagenet"], downsampled=releases))
    return [folder / f"{stem}.zip" for stem in stems]


def build(name, root, monkeypatch, train=80, test=20):
    """Writes a dataset as it is once unpacked, and makes the loaders take it for the official one."""
    dataset = DATASETS[name]
    root.mkdir(parents=True)
    if isinstance(dataset.layout, Files):
        _FILE_WRITERS[name](name, root, {"train": train, "test": test})
        checksums = {file: _checksum(root / file, like) for file, like in dataset.layout.checksums.items()}
        layout = replace(dataset.layout, checksums=checksums)
        if name in ("cifar10", "svhn"):
            _tell_torchvision(name, checksums, monkeypatch)
    else:
        counts = [train, test] if len(_TREES[name]) == 2 else [train + test]
        folders = []
        for folder, form, count in zip(dataset.layout.folders, _TREES[name], counts, strict=True):
            _write_images(name, root, *form, count)
            folders.append(replace(folder, counts=(count, count)))
        layout = replace(dataset.layout, folders=tuple(folders))
        if name == "chairs":
            (root / "rendered_chairs/all_chair_names.mat").write_bytes(b"MATLAB")
        if name == "cars":
            shutil.copytree(root / "data/image/0", root / "data/part/0")
    downloads = tuple(map(disarmed, dataset.downloads))
    monkeypatch.setitem(DATASETS, name, replace(dataset, layout=layout, downloads=downloads))
    return root


def install(data_dir, monkeypatch, names=None, **counts):
    """Builds the named datasets, or all, beside `data_dir` and adds them to it."""
    for name in names or list(DATASETS):
        built = build(name, data_dir.with_name(f"{data_dir.name}-official") / name, monkeypatch, **counts)
        installer.add(name, built, data_dir)
    return data_dir
