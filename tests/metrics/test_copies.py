import numpy as np
import pytest
import torch
from scipy.spatial.distance import cdist

from bench.errors import BadInput
from bench.metrics import copied, copies


@pytest.fixture(autouse=True)
def small_tiles(monkeypatch):
    monkeypatch.setattr(copies, "tile_side", lambda device: 16)


def images(count, seed, shape=(3, 20, 20)):
    return np.random.default_rng(seed).integers(0, 256, (count, *shape), dtype=np.uint8)


def test_matches_the_definition_on_memory_maps_with_duplicates(tmp_path):
    known = images(70, 0)
    np.save(tmp_path / "task.npy", known[:50])
    training = [np.load(tmp_path / "task.npy", mmap_mode="r"), known[:0], known[30:], known[::-3]]
    share = np.linspace(0, 0.6, 70).reshape(-1, 1, 1, 1)
    samples = ((1 - share) * known + share * images(70, 1)).astype(np.uint8)
    first, second = np.sort(cdist(samples.reshape(70, -1), known.reshape(70, -1)))[:, :2].T
    expected = 3 * first < second
    assert 20 < expected.sum() < 50
    assert copied(torch.from_numpy(samples), training).tolist() == expected.tolist()


def test_stored_images_are_copies_and_held_out_ones_are_not():
    known = images(40, 0)
    assert copied(known, [known, known]).all()
    assert not copied(images(40, 1), [known]).any()


@pytest.mark.parametrize("background", [0, 255])
def test_one_level_in_one_pixel_is_told_apart_in_large_images(background):
    known = np.full((2, 3, 128, 128), background, np.uint8)
    known[1, 2, 100, 100] ^= 1
    near = known[:1].copy()
    near[0, 0, 0, 0] ^= 1
    with torch.autocast("cpu"):
        assert copied(np.concatenate([known, near]), [known]).tolist() == [True, True, False]


def test_exactly_a_third_is_not_a_copy():
    known = np.array([0, 40], np.uint8).reshape(2, 1, 1, 1)
    assert copied(np.array([9, 10, 31], np.uint8).reshape(3, 1, 1, 1), [known]).tolist() == [True, False, True]


def test_with_one_distinct_training_image_only_itself_is_a_copy():
    pair = images(2, 0)
    assert copied(pair, [pair[:1], pair[:1]]).tolist() == [True, False]


@pytest.mark.parametrize(
    ("samples", "training", "message"),
    [
        (torch.zeros(2, 3, 20, 20), [images(4, 0)], "uint8 images"),
        (images(0, 0), [images(4, 0)], "one or more"),
        (images(2, 0), [images(4, 0, (1, 20, 20))], "N x 3 x 20 x 20"),
        (images(2, 0), [images(4, 0) / 255], "float64"),
        (images(2, 0), images(4, 0), "a list"),
        (images(2, 0), [], "no image"),
    ],
)
def test_bad_images_are_refused(samples, training, message):
    with pytest.raises(BadInput, match=message):
        copied(samples, training)
