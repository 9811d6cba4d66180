import unicodedata
import zipfile

import numpy as np
import pytest
from official_trees import labels, pictures
from PIL import Image

from bench.data import pixels, tasks
from bench.data.pixels import Conversion
from bench.errors import BadInput

ORANGE = (200, 100, 50)


def write_images(folder, images, name="{}.png"):
    folder.mkdir(parents=True, exist_ok=True)
    for number, image in enumerate(images):
        Image.fromarray(image).save(folder / name.format(f"{number:03}"), "PNG")
    return folder


def decoded(path, channels=3):
    return Conversion(32, channels)([str(path)])[0].transpose(1, 2, 0).astype(int)


def palette(**info):
    image = Image.new("P", (40, 40), 1)
    image.putpalette([0, 0, 0, *ORANGE])
    image.info |= info
    return image


@pytest.mark.parametrize(
    ("name", "image", "colour"),
    [
        ("large.JPG", Image.new("RGB", (700, 300), ORANGE), ORANGE),
        ("grey.jpeg", Image.new("L", (9, 50), 90), (90, 90, 90)),
        ("cmyk.jpg", Image.new("CMYK", (40, 40), (55, 155, 205, 0)), ORANGE),
        ("palette.gif", palette(), ORANGE),
        ("clear-palette.png", palette(transparency=1), (255, 255, 255)),
        ("half-clear.png", Image.new("RGBA", (40, 40), (0, 0, 255, 128)), (127, 127, 255)),
        ("clear-grey.png", Image.new("LA", (40, 40), (0, 0)), (255, 255, 255)),
        ("deep.png", Image.new("I;16", (40, 40), 257 * 90), (90, 90, 90)),
        ("deep.pgm", Image.new("I;16", (40, 40), 257 * 90), (90, 90, 90)),
        ("big-endian.tif", Image.fromarray(np.full((40, 40), 23_000, ">u2")), (89, 89, 89)),
        ("float.tif", Image.new("F", (40, 40), 0.2), (51, 51, 51)),
        ("lossy.webp", Image.new("RGB", (40, 40), ORANGE), ORANGE),
    ],
)
def test_every_mode_keeps_its_colour(tmp_path, name, image, colour):
    image.save(tmp_path / name)
    assert np.abs(decoded(tmp_path / name) - colour).max() <= 3
    assert np.abs(decoded(tmp_path / name, 1) - np.dot(colour, [0.299, 0.587, 0.114])).max() <= 2


def test_one_bit_images_are_averaged_not_sampled(tmp_path):
    Image.fromarray(np.indices((128, 128)).sum(0) % 2 == 0).save(tmp_path / "board.png")
    assert np.abs(decoded(tmp_path / "board.png") - 127).max() <= 5


@pytest.mark.parametrize("name", ["photo.jpg", "scan.tif"])
def test_exif_rotation_is_applied(tmp_path, name):
    sideways = np.zeros((300, 600), np.uint8)
    sideways[:, :300] = 255
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(sideways).convert("RGB").save(tmp_path / name, exif=exif)
    upright = decoded(tmp_path / name)
    assert upright[:14].min() > 250
    assert upright[18:].max() < 5


def test_a_cluttered_folder_reads_as_a_clean_one(tmp_path, one_task):
    images = pictures("own", 30)
    clean = one_task(write_images(tmp_path / "clean", images))
    cluttered = write_images(tmp_path / ".my scans", images, "é {}.PNG")
    for path in list(cluttered.iterdir())[::2]:
        path.rename(path.with_name(unicodedata.normalize("NFD", path.name)))
    write_images(cluttered / ".thumbnails", images[:2])
    write_images(cluttered / "__MACOSX", images[:2])
    for stray in ("._é 000.PNG", "Thumbs.db", "notes.txt"):
        (cluttered / stray).write_text("stray")
    (cluttered / "loop").symlink_to(cluttered)
    assert (len(clean.train), len(clean.test)) == (27, 3)
    assert one_task(cluttered).fingerprint == clean.fingerprint
    np.savez(tmp_path / "same.npz", images=images)
    assert one_task(tmp_path / "same.npz").fingerprint == clean.fingerprint


def test_train_and_test_folders_with_classes(tmp_path, one_task):
    for split, names in {"Train": ["cat", "dog"], "TEST": ["dog"]}.items():
        for name in names:
            write_images(tmp_path / "pets" / split / name, pictures(split + name, 2))
    task = one_task(tmp_path / "pets", classes=2)
    assert (task.train.labels.tolist(), task.test.labels.tolist()) == ([0, 0, 1, 1], [1, 1])
    assert np.array_equal(task.test.pixels, pictures("TESTdog", 2).transpose(0, 3, 1, 2))


def test_broken_images_are_all_named_and_mending_them_is_enough(tmp_path, one_task):
    train = write_images(tmp_path / "own/train", pictures("a", 4))
    test = write_images(tmp_path / "own/test", pictures("b", 4))
    broken = [train / "000.png", train / "phone.heic", test / "001.png"]
    for path, content in zip(broken, [b"", b"heic", (test / "001.png").read_bytes()[:70]], strict=True):
        path.write_bytes(content)
    with pytest.raises(BadInput) as error:
        one_task(tmp_path / "own")
    for path, problem in zip(broken, error.value.problems, strict=True):
        assert str(path) in problem
        path.unlink()
    assert len(one_task(tmp_path / "own").train) == 3


def test_a_link_to_nothing_is_named(tmp_path, one_task):
    (write_images(tmp_path / "own", pictures("a", 3)) / "gone.png").symlink_to(tmp_path / "absent")
    with pytest.raises(BadInput, match=r"gone\.png cannot be opened"):
        one_task(tmp_path / "own")


def test_folders_that_cannot_make_a_task(tmp_path, one_task):
    with pytest.raises(BadInput, match="holds no images"):
        one_task(write_images(tmp_path / "empty", []))
    with pytest.raises(BadInput, match="0 training and 1 test"):
        one_task(write_images(tmp_path / "single", pictures("a", 1)))
    with pytest.raises(BadInput, match="needs labels"):
        one_task(write_images(tmp_path / "half/train", pictures("a", 3)), classes=2)
    with pytest.raises(BadInput, match="not both"):
        one_task(tmp_path / "half")
    write_images(tmp_path / "half/test", pictures("a", 3)[::-1], "copy {}.png")
    with pytest.raises(BadInput, match="every test image is also a training image"):
        one_task(tmp_path / "half", train_limit=1, test_limit=1)


def test_limits_are_refused_before_decoding(tmp_path, one_task, monkeypatch):
    folder = write_images(tmp_path / "own", pictures("a", 3))
    monkeypatch.setattr(Conversion, "_fit", lambda *_: pytest.fail("decoded"))
    monkeypatch.setattr(pixels, "MAX_PIXELS", 1000)
    with pytest.raises(BadInput, match="limit of 1,000 pixels"):
        one_task(folder)
    monkeypatch.setattr(tasks, "MAX_TASK_BYTES", 9000)
    with pytest.raises(BadInput, match="GiB a task"):
        one_task(folder)


@pytest.mark.parametrize(
    "stored",
    [
        lambda x: x.transpose(0, 3, 1, 2),
        np.asfortranarray,
        lambda x: x / 255,
        lambda x: x.astype(np.int64),
        lambda x: x.astype(np.uint16) * 257,
        lambda x: np.concatenate([x, np.full_like(x[..., :1], 255)], axis=3),
    ],
    ids=["channels first", "fortran", "float", "int64", "16-bit", "rgba"],
)
def test_arrays_in_other_forms_read_alike(tmp_path, one_task, stored):
    train, test = pictures("a", 300), pictures("b", 5)
    np.savez_compressed(tmp_path / "own.npz", x_train=stored(train), x_test=stored(test), y_train=labels(300))
    task = one_task(tmp_path / "own.npz")
    assert np.array_equal(task.train.pixels, train.transpose(0, 3, 1, 2))
    assert np.array_equal(task.test.pixels, test.transpose(0, 3, 1, 2))


GOOD = pictures("good", 12)


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"arr_0": GOOD}, "It has: arr_0"),
        ({"images": GOOD, "test": GOOD}, "no test_images"),
        ({"images": GOOD.reshape(12, -1)}, r"has shape \(12, 3072\)"),
        ({"images": GOOD[:0]}, "has shape"),
        ({"images": np.array([GOOD, None], object)}, "array of numbers"),
        ({"images": np.full((4, 8, 8), 1.01)}, r"must lie in \[0, 1\]"),
        ({"images": np.full((4, 8, 8), np.nan)}, r"must lie in \[0, 1\]"),
        ({"images": GOOD, "labels": labels(11)}, "for 12 images"),
        ({"train_images": GOOD, "test_images": GOOD}, "also a training image"),
        ({"train_images": GOOD, "test_images": GOOD[3:8]}, "also a training image"),
    ],
)
def test_bad_arrays_are_explained(tmp_path, one_task, arrays, message):
    np.savez(tmp_path / "own.npz", **arrays)
    with pytest.raises(BadInput, match=message):
        one_task(tmp_path / "own.npz")


def test_a_few_drawn_shapes_may_recur_in_both_splits(tmp_path, one_task):
    np.savez(tmp_path / "own.npz", train_images=GOOD.repeat(5, 0), test_images=GOOD.repeat(2, 0))
    assert len(one_task(tmp_path / "own.npz").test) == 24


def test_labels_must_fit_the_classes(tmp_path, one_task):
    np.savez(tmp_path / "own.npz", images=GOOD, labels=labels(12) + 1)
    with pytest.raises(BadInput, match="10 classes, numbered from 0"):
        one_task(tmp_path / "own.npz", classes=10)


def test_damaged_npz_files(tmp_path, one_task):
    path = tmp_path / "own.npz"
    np.savez(path, images=GOOD)
    sound = path.read_bytes()
    for content in (b"", sound[:9000], sound[:9000] + bytes([sound[9000] ^ 1]) + sound[9001:]):
        path.write_bytes(content)
        with pytest.raises(BadInput, match="damaged"):
            one_task(path, train_limit=1, test_limit=1)
    with zipfile.ZipFile(path, "w") as archive, archive.open("images.npy", "w") as file:
        np.lib.format.write_array_header_1_0(file, {"descr": "|u1", "fortran_order": False, "shape": (10**12, 8, 8)})
    with pytest.raises(BadInput, match="over the limit"):
        one_task(path)
