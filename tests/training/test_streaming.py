import gc
import os
from pathlib import Path

import numpy as np
import pytest
import torch
from toy_tasks import run, same_weights, weights, write_sequence

from bench.data import Images
from bench.method import Lesson, World
from bench.training.feed import Feed, TaskImages

CPU, STATM = torch.device("cpu"), Path("/proc/self/statm")


@pytest.mark.parametrize(
    ("size", "classes", "method", "cap", "settings"),
    [
        (28, None, "elbo-gr", "9kB", {}),
        (28, None, "elbo-gr", "40kB", {}),  # The task fits, and its replay set does not.
        (28, None, "joint", "9kB", {}),
        (32, 2, "d-ts-nll", "9kB", {"d-ts-nll.threshold": 1e9, "epochs": 1}),
    ],
)
def test_a_streamed_task_trains_to_the_same_weights(tmp_path, size, classes, method, cap, settings):
    sequence = write_sequence(tmp_path, size, tasks=2, classes=classes)
    [held] = run(sequence, method, tmp_path / "held", settings)
    [streamed] = run(sequence, method, tmp_path / "streamed", settings | {"memory_cap": cap})
    assert (streamed.status, streamed.run, streamed.command) == ("done", held.run, held.command)
    assert "streamed" in str(streamed.execution["captured"]) and "streamed" not in str(held.execution["captured"])
    assert same_weights(weights(tmp_path / "held", held), weights(tmp_path / "streamed", streamed))


@pytest.mark.skipif(not STATM.exists(), reason="needs Linux's /proc")
def test_a_task_four_times_the_cap_stays_under_it(tmp_path):
    cap, world = 24 << 20, World(size=32, channels=3, binary=False)
    count = 4 * cap // 3072
    with (tmp_path / "pixels").open("wb") as file:
        file.writelines(bytes([row % 251]) * 3072 for row in range(count))
    images = Images(np.memmap(tmp_path / "pixels", np.uint8, "r").reshape(count, *world.shape), np.arange(count))

    def resident():
        return int(STATM.read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")

    def peak_of_an_epoch(images):
        task = TaskImages(images, world, CPU, memory_cap=cap)
        feed = Feed(task, Lesson(lambda rows: torch.ones(rows, *world.shape), len(images) // 2), tmp_path)
        assert task.mean().mean() == pytest.approx((images.labels % 251).mean() / 255)
        feed.shuffle()
        most = 0
        for step in range(feed.steps):
            batch, most = feed.batch(torch.tensor(step), feed.steps), max(most, resident())
            expected = (batch.labels % 251).where(batch.labels >= 0, 255)
            assert (255 * batch.images[:, -1, -1, -1]).round().eq(expected).all()
        return most

    peak_of_an_epoch(Images(np.array(images.pixels[:128]), images.labels[:128]))
    gc.collect()
    before = resident()
    assert peak_of_an_epoch(images) - before < cap
    assert [path.name for path in tmp_path.iterdir()] == ["pixels"]


def test_a_compiled_loss_may_draw_from_a_streamed_task():
    pixels = np.arange(8, dtype=np.uint8).reshape(8, 1, 1, 1).repeat(2, 2).repeat(2, 3)
    task = TaskImages(Images(pixels, np.arange(8)), World(size=2, binary=False), CPU, memory_cap=8)
    images, labels, _ = torch.compile(lambda: task.draw(5), backend="eager")()
    assert (255 * images[:, 0, 0, 0]).round().eq(labels).all()
