import gzip
import io
import shutil
import tarfile
import threading
import zipfile
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace

import numpy as np
import official_trees
import pytest

from bench.data.catalogue import DATASETS


@pytest.fixture
def site(tmp_path, monkeypatch):
    """A loopback server that offers a made-up dataset under its official file names."""
    state = SimpleNamespace(folder=None, spoil=None, requests=0)

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            state.requests += 1
            body = (state.folder / self.path[1:]).read_bytes()
            status, length, body = state.spoil(body) if state.spoil else (200, len(body), body)
            self.send_response(status)
            if length:
                self.send_header("Content-Length", str(length))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_):
            pass

    def offer(name, md5=None):
        state.folder = official_trees.build(name, tmp_path / "site", monkeypatch, train=10, test=10)
        downloads = []
        for wanted in DATASETS[name].downloads:
            if not (state.folder / wanted.name).exists():
                pack(state.folder, wanted.name)
            downloads.append(replace(wanted, url=f"http://127.0.0.1:{server.server_port}/{wanted.name}", md5=md5))
        monkeypatch.setitem(DATASETS, name, replace(DATASETS[name], downloads=tuple(downloads)))

    state.offer = offer
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield state
        server.shutdown()


def pack(folder, name):
    tops = [path.name for path in folder.iterdir() if path.is_dir()]
    top = tops[0] if len(tops) == 1 else name.partition(".")[0]
    form = "zip" if name.endswith(".zip") else "tar" if name.endswith(".tar") else "gztar"
    return shutil.move(shutil.make_archive(folder / "packed", form, folder, top), folder / name)


def kept(data_dir):
    return [path for path in data_dir.rglob("*") if path.suffix != ".lock"]


@pytest.mark.parametrize("name", ["mnist", "cifar10", "omniglot", "omniglot-105", "celeba", "cub"])
def test_fetch_downloads_once(name, site, bench_data, one_task):
    site.offer(name)
    for _ in range(2):
        assert bench_data("fetch", name)[0] == 0
    assert site.requests == len(DATASETS[name].downloads)
    task = one_task(name, *((28, 1) if name == "omniglot" else ()))
    assert len(task.train) + len(task.test) == 20


@pytest.mark.parametrize("name", ["mnist", "cacd"])
@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda body: (200, None, b"\n<!DOCTYPE html><p>Quota exceeded"), "web page"),
        (lambda body: (200, len(body), body[: len(body) // 2]), "stopped after"),
        (lambda body: (200, None, body[: len(body) // 2]), "checksum|cannot be unpacked"),
        (lambda body: (404, None, b""), "404"),
    ],
)
def test_a_bad_answer_is_never_kept(name, spoil, message, site, bench_data, data_dir):
    site.offer(name)
    site.spoil = spoil
    status, _, errors = bench_data("fetch", name)
    assert status == 2
    assert any(words in errors for words in message.split("|"))
    assert f"bench data add {name} PATH" in errors
    assert kept(data_dir) == []


def test_an_archive_with_another_checksum_is_refused(site, bench_data):
    site.offer("cub", md5="0" * 32)
    assert "without the official checksum" in bench_data("fetch", "cub")[2]


def test_fetch_takes_a_sequence_and_mends_damage(site, bench_data, data_dir):
    site.offer("mnist")
    bench_data("fetch", "s-m")
    (data_dir / "mnist/t10k-labels-idx1-ubyte.gz").write_bytes(b"")
    assert "damaged" in bench_data("status", "mnist")[1]
    bench_data("fetch", "s-m")
    assert "ready" in bench_data("status", "mnist")[1]


def test_fetch_explains_what_it_cannot_get(bench_data):
    status, _, errors = bench_data("fetch", "imagenet", "cars")
    assert status == 2
    assert "bench data add imagenet PATH" in errors
    assert "bench data add cars PATH" in errors
    assert "Did you mean 'mnist'" in bench_data("fetch", "minst")[2]
    assert bench_data("fetch")[0] == 2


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
    for path in (pack(built, "birds.zip"), built):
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
