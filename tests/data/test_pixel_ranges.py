import imagecodecs
import numpy as np
import pytest
from official_trees import pictures, write_images

from bench.data import prepare
from bench.errors import BadInput
from bench.spec.sequence import load_sequence

IMAGES = pictures("ranges", 30)
BITS = IMAGES > 127
TWELVE_BITS = np.rint(IMAGES / 255 * 4095).astype(np.uint16)


@pytest.fixture
def fingerprint(tmp_path, one_task):
    def of(images, **task):
        np.savez(tmp_path / "own.npz", images=images)
        return one_task(tmp_path / "own.npz", task=task).fingerprint

    return of


@pytest.mark.parametrize("dtype", ["uint8", "int8", "uint16", "int64"])
def test_integer_masks_are_binary(fingerprint, dtype):
    assert fingerprint(BITS.astype(dtype)) == fingerprint(BITS * np.uint8(255))


@pytest.mark.parametrize("name", ["{}.png", "{}.bmp"])
def test_mask_files_are_made_binary_before_they_are_resized(tmp_path, one_task, name):
    masks = np.random.default_rng(0).integers(0, 2, (12, 80, 80), np.uint8)
    task = one_task(write_images(tmp_path / "ones", masks, name))
    assert task.fingerprint == one_task(write_images(tmp_path / "full", masks * 255)).fingerprint
    assert "masks" in task.summary


def test_each_split_is_judged_apart(tmp_path, one_task):
    np.savez(tmp_path / "own.npz", train_images=BITS[:20] * np.uint8(255), test_images=BITS[20:].astype(np.uint8))
    assert np.array_equal(one_task(tmp_path / "own.npz").test.pixels, BITS[20:].transpose(0, 3, 1, 2) * 255)
    np.savez(tmp_path / "own.npz", train_images=IMAGES[:20], test_images=TWELVE_BITS[20:])
    with pytest.raises(BadInput, match="pixel_max"):
        one_task(tmp_path / "own.npz")
    task = one_task(tmp_path / "own.npz", task={"pixel_max": 4095})
    assert np.array_equal(np.concatenate([task.train.pixels, task.test.pixels]), IMAGES.transpose(0, 3, 1, 2))


@pytest.mark.parametrize(
    ("stored", "white"),
    [
        (TWELVE_BITS, 4095),
        (TWELVE_BITS.astype(np.int32), 4095),
        (np.rint(IMAGES / 255 * 16383).astype(np.uint16), 16383),
        (IMAGES.astype(np.uint16), 255),
        (IMAGES.astype(np.float32), 255),
        (IMAGES / 255 / 255, 1 / 255),
    ],
    ids=["12 bits", "12 bits in int32", "14 bits", "8 bits in 16", "floats to 255", "divided twice"],
)
def test_other_ranges_need_pixel_max(fingerprint, stored, white):
    with pytest.raises(BadInput, match="the task's key `pixel_max`"):
        fingerprint(stored)
    assert fingerprint(stored, pixel_max=white) == fingerprint(IMAGES)


def test_twelve_bit_colour_files_keep_their_depth(tmp_path, one_task, fingerprint):
    (tmp_path / "own").mkdir()
    for number, image in enumerate(TWELVE_BITS):
        opaque = np.dstack([image, np.full((32, 32), 65535, np.uint16)])
        (tmp_path / f"own/{number:02}.png").write_bytes(imagecodecs.png_encode(opaque))
    with pytest.raises(BadInput, match="little of their type's range"):
        one_task(tmp_path / "own")
    assert one_task(tmp_path / "own", task={"pixel_max": 4095}).fingerprint == fingerprint(IMAGES)


def test_one_hot_pixel_hides_nothing_and_is_clipped(tmp_path, one_task):
    hot = TWELVE_BITS.copy()
    hot[0, 0, 0] = 65535
    np.savez(tmp_path / "own.npz", images=hot)
    with pytest.raises(BadInput, match="pixel_max"):
        one_task(tmp_path / "own.npz")
    task = one_task(tmp_path / "own.npz", task={"pixel_max": 4095})
    assert task.train.pixels[0, :, 0, 0].tolist() == [255] * 3
    assert "1 training images clipped" in task.summary
    with pytest.raises(BadInput, match="most images have values above pixel_max = 255"):
        one_task(tmp_path / "own.npz", task={"pixel_max": 255})


def test_a_few_dark_images_or_sparse_bright_ones_pass(tmp_path, one_task, fingerprint):
    mixed = np.concatenate([IMAGES, IMAGES[:3] // 16, BITS[:1].astype(np.uint8)])
    assert fingerprint(mixed) == fingerprint(mixed, pixel_max=255)
    stars = np.zeros((10, 128, 128), np.uint8)
    stars[range(10), range(5, 105, 10), 60] = 255
    assert one_task(write_images(tmp_path / "stars", stars, "{}.bmp")).train.pixels.max() < 64


@pytest.mark.parametrize("ink", [0, 30])
def test_dark_ink_on_a_clear_ground_is_not_dim(fingerprint, ink):
    drawn = BITS[..., :1]
    clear = np.concatenate([np.where(drawn, ink, 9).repeat(3, 3), drawn * 255], axis=3)
    assert fingerprint(clear.astype(np.uint8)) == fingerprint(np.where(drawn, ink, 255).astype(np.uint8))


def test_masks_of_two_kinds_are_refused(fingerprint):
    with pytest.raises(BadInput, match="only 0 and 1 while others reach 255"):
        fingerprint(BITS * np.uint8([1, 255] * 15).reshape(-1, 1, 1, 1))


def test_a_substitute_states_its_own_white(tmp_path, data_dir):
    def first_task(path):
        return prepare(load_sequence("celeba-chairs"), data_dir, {"celeba": path, "chairs": path})[0]

    np.savez(tmp_path / "plain.npz", images=IMAGES[..., 0])
    np.savez(tmp_path / "deep.npz", images=TWELVE_BITS[..., 0])
    folder = write_images(tmp_path / "deep", TWELVE_BITS[..., 0])
    for path, advice in ((tmp_path / "deep.npz", "with a number named pixel_max"), (folder, "with pixel_max.txt")):
        with pytest.raises(BadInput, match=advice):
            first_task(path)
    np.savez(tmp_path / "deep.npz", images=TWELVE_BITS[..., 0], pixel_max=4095)
    (folder / "pixel_max.txt").write_text("4095\n")
    assert len({first_task(tmp_path / name).fingerprint for name in ("plain.npz", "deep.npz", "deep")}) == 1


def test_an_added_dataset_takes_the_tasks_key(tmp_path, bench_data, one_task, fingerprint):
    np.savez(tmp_path / "deep.npz", images=TWELVE_BITS)
    assert bench_data("add", "deep", tmp_path / "deep.npz")[0] == 0
    assert one_task("deep", task={"pixel_max": 4095}).fingerprint == fingerprint(IMAGES)
