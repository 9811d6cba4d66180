"""Tiny sequences of bars: left, right, then top."""

import numpy as np
from safetensors.torch import load_file

import bench

REGIONS = ("left", "right", "top")
FAST = {"train_limit": 48, "test_limit": 4, "batch_size": 16, "epochs": 2, "kds_images": 8, "eval_samples": 2}


def bars(region, count, size, rng):
    images = rng.integers(0, 3, (count, size, size, 1), dtype=np.uint8)
    for image in images:
        start = rng.integers(0, 4)
        image[:, start : start + 11] += 253
    return {"left": images, "right": images[:, :, ::-1], "top": images.transpose(0, 2, 1, 3)}[region]


def write_sequence(folder, size, tasks=3, count=256, test_seed=1, classes=None):
    folder.mkdir(parents=True, exist_ok=True)
    text = f'name = "bars"\nsize = {size}\nchannels = 1\n' + (f"classes = {classes}\n" if classes else "")
    for region in REGIONS[:tasks]:
        train, test = (
            bars(region, count, size, np.random.default_rng(0)),
            bars(region, 32, size, np.random.default_rng(test_seed)),
        )
        labels = {"train_labels": np.arange(count) % 2, "test_labels": np.arange(32) % 2} if classes else {}
        np.savez(folder / f"{region}.npz", train_images=train, test_images=test, **labels)
        text += f'[[tasks]]\nname = "{region}"\npath = "{region}.npz"\n'
    (folder / "bars.toml").write_text(text)
    return folder / "bars.toml"


def run(sequence, methods, out, settings=None, **options):
    options = {"budget": "smoke", "device": "cpu", "data_dir": sequence.parent / "cache"} | options
    return bench.run(sequence, methods, out=out, set=FAST | (settings or {}), **options)


def weights(out, record):
    return load_file(out / record.run / "model.safetensors")


def same_weights(a, b):
    return a.keys() == b.keys() and all(a[name].equal(b[name]) for name in a)


def scores(record):
    return {row[:3]: row.value for row in record.measurements if not row.metric.endswith("_seconds")}
