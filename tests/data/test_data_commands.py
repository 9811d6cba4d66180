import gzip
import io
import shutil
import tarfile
import zipfile

import numpy as np
import official_trees
import pytest
from PIL import Image

from bench.data.catalogue import DATASETS
from bench.errors import BadInput


def kept(data_dir):
    return [path for path in data_dir.rglob("*") if path.suffix != ".lock"]


def test_status_says_where_on_which_terms_and_where_to(bench_data, data_dir):
    status, output, _ = bench_data("status")
    assert status == 0
    for name, dataset in DATASETS.items():
        assert all(words in output for words in (dataset.page, dataset.terms, str(data_dir / name)))


def test_add_tells_mnist_from_fashion_however_the_files_are_spelt(tmp_path, monkeypatch, bench_data, one_task):
    fashion = official_trees.build("fashion", tmp_path / "all/FashionMNIST/raw", monkeypatch)
    for path in list(official_trees.build("mnist", tmp_path / "all/MNIST/raw", monkeypatch).iterdir()):
        path.with_name(path.stem.replace("-idx", ".idx")).write_bytes(gzip.decompress(path.read_bytes()))
        path.unlink()
    status, _, errors = bench_data("add", "mnist", fashion)
    assert status == 2
    assert "checksum" in errors
    assert bench_data("add", "MNIST", tmp_path / "all")[0] == 0
    assert np.array_equal(
        one_task("mnist", 28, 1).train.pixels[:, 0], official_trees.pictures("mnisttrain", 80, 28, 1)[..., 0]
    )


def test_a_stand_in_cannot_be_added_as_the_real_thing(tmp_path, bench_data, data_dir):
    np.savez(tmp_path / "few.npz", images=official_trees.pictures("a", 9))
    for name, path in [("cifar10", tmp_path / "few.npz"), ("cub", tmp_path)]:
        status, _, errors = bench_data("add", name, path)
        assert status == 2
        assert f"--substitute {name}=PATH" in errors
    assert kept(data_dir) == []


def test_a_twice_nested_folder_and_one_put_in_place_by_hand(tmp_path, monkeypatch, bench_data, one_task, data_dir):
    built = official_trees.build("celeba", tmp_path / "kaggle/img_align_celeba", monkeypatch, train=9, test=1)
    assert bench_data("add", "celeba", tmp_path / "kaggle")[0] == 0
    linked = one_task("celeba").fingerprint
    shutil.rmtree(data_dir / "celeba")
    (built / "img_align_celeba").rename(data_dir / "celeba")
    assert one_task("celeba").fingerprint == linked
    assert bench_data("add", "celeba", data_dir / "celeba")[0] == 0
    assert len(list((data_dir / "celeba").iterdir())) == 10


@pytest.mark.parametrize(
    ("name", "size", "suffix", "words"),
    [
        ("celeba", lambda i: (409 + i, 687), ".jpg", "like .jpg files of 409x687, and the official release has .jpg"),
        ("celeba", lambda i: (256, 256), ".jpg", "178x218"),
        ("zappos", lambda i: (136, 136), ".jpg", "136x102"),
        ("omniglot-105", lambda i: (28, 28), ".png", "105x105"),
        ("cacd", lambda i: (128, 128), ".jpg", "at least 250 pixels"),
        ("cub", lambda i: (50, 30 + i), ".png", ".jpg files of many sizes"),
        ("imagenet", lambda i: (256 + i, 256), ".JPEG", "not resized"),
        ("imagenet", lambda i: (32, 32), ".png", ".png files of 64x64"),
    ],
)
def test_a_look_alike_is_neither_added_nor_read(
    name, size, suffix, words, tmp_path, monkeypatch, bench_data, one_task, data_dir
):
    built = official_trees.build(name, tmp_path / "built", monkeypatch, train=3, test=1)
    for number, path in enumerate(sorted(built.rglob("*.*[gG]"))):
        path.unlink()
        Image.new("RGB", size(number)).save(path.with_suffix(suffix))
    status, _, errors = bench_data("add", name, built)
    assert status == 2
    assert words in errors
    built.rename(data_dir / name)
    with pytest.raises(BadInput, match=words):
        one_task(name)


@pytest.mark.parametrize(("name", "entry"), [("celeba", "img_align_celeba"), ("faces", "images")])
def test_folders_are_linked_without_symlinks_and_those_of_the_first_release_work(
    name, entry, tmp_path, monkeypatch, bench_data, one_task, data_dir
):
    images = official_trees.build("celeba", tmp_path / "gesichter ü", monkeypatch, 9, 1) / "img_align_celeba"
    (data_dir / name).mkdir(parents=True)
    (data_dir / name / entry).symlink_to(images)
    fingerprint = one_task(name).fingerprint
    moved = shutil.copytree(images, images.with_name("moved"))
    monkeypatch.setattr("os.symlink", lambda *_, **__: pytest.fail("A symlink was made."))
    assert bench_data("add", name, moved).exit_code == 0
    assert len(list(images.iterdir())) == 10
    shutil.rmtree(images)
    assert one_task(name).fingerprint == fingerprint
    assert kept(data_dir / name) == [data_dir / name / f"{entry}.link"]
    shutil.rmtree(moved)
    with pytest.raises(BadInput, match="bench data add"):
        one_task(name)


def test_imagenets_archive_of_archives(tmp_path, monkeypatch, bench_data, one_task):
    built = official_trees.build("imagenet", tmp_path / "built", monkeypatch, train=9, test=1)
    with tarfile.open(tmp_path / "ILSVRC2012_img_train.tar", "w") as outer:
        for folder in (built / "train").iterdir():
            outer.add(shutil.make_archive(tmp_path / folder.name, "tar", folder), f"{folder.name}.tar")
    assert bench_data("add", "imagenet", tmp_path / "ILSVRC2012_img_train.tar")[0] == 0
    unpacked = one_task("imagenet").fingerprint
    assert bench_data("add", "imagenet", built)[0] == 0
    assert one_task("imagenet").fingerprint == unpacked


def test_own_datasets_are_added_by_name_and_replaced_without_loss(
    tmp_path, monkeypatch, bench_data, one_task, data_dir
):
    np.savez(tmp_path / "few.npz", images=official_trees.pictures("a", 20))
    assert bench_data("add", "scans", tmp_path / "few.npz")[0] == 0
    assert len(one_task("scans").train) == 18
    built = official_trees.build("cub", tmp_path / "birds", monkeypatch, train=9, test=1)
    for path in (official_trees.pack(built, "birds.zip"), built):
        assert bench_data("add", "scans", path)[0] == 0
        assert len(one_task("scans").train) == 9
    assert len(list((data_dir / "scans").glob(".replaced*"))) == 2
    assert "scans" in bench_data("status")[1]
    assert bench_data("add", "../scans", built)[0] == 2


@pytest.mark.parametrize("member", ["../../outside.png", "..\\..\\outside.png", "{root}/outside.png"])
def test_an_archive_cannot_write_outside_its_folder(member, tmp_path, bench_data):
    with zipfile.ZipFile(tmp_path / "own.zip", "w") as archive:
        archive.writestr(member.format(root=tmp_path), "x")
    status, _, errors = bench_data("add", "own", tmp_path / "own.zip")
    assert status == 2
    assert "outside its folder" in errors
    assert not list(tmp_path.rglob("*outside*"))


def test_links_in_an_archive_are_not_made(tmp_path, bench_data):
    (tmp_path / "elsewhere").mkdir()
    link = tarfile.TarInfo("door")
    link.type, link.linkname = tarfile.SYMTYPE, str(tmp_path / "elsewhere")
    with tarfile.open(tmp_path / "own.tar", "w") as archive:
        archive.addfile(link)
        archive.addfile(tarfile.TarInfo("door/note.txt"), io.BytesIO())
    assert "holds no images" in bench_data("add", "own", tmp_path / "own.tar")[2]
    assert not list((tmp_path / "elsewhere").iterdir())
