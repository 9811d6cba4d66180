from itertools import repeat

import pytest
from gdown.parse_url import parse_url

from bench.data.catalogue import DATASETS

CATALOGUE = dict(DATASETS)


def kept(folder):
    return sorted(path.name for path in folder.rglob("*") if path.is_file())


def is_ready(name, bench_data):
    return " ready " in bench_data("status", name).stdout


@pytest.mark.parametrize("name", ["mnist", "cifar10", "omniglot", "omniglot-105", "celeba", "cub"])
def test_fetch_downloads_once(name, host, bench_data, one_task, data_dir):
    paths = host.offer(name)
    for _ in range(2):
        assert bench_data("fetch", name).exit_code == 0
    assert host.requests == [(path, 0) for path in paths]
    assert not (data_dir / name / "downloads").exists()
    task = one_task(name, *((28, 1) if name == "omniglot" else ()))
    assert len(task.train) + len(task.test) == 20


def test_pauses_grow_and_follow_retry_after(host, bench_data, pauses):
    (path,) = host.offer("cacd")
    host.answers[path] = iter([503, 429, "page", "hang up"])
    assert bench_data("fetch", "cacd").exit_code == 0
    assert pauses == [2, 7, 8, 16]


def test_a_download_resumes_for_as_long_as_bytes_come(host, bench_data, pauses):
    (path,) = host.offer("celeba")
    host.answers[path] = repeat("a tenth")
    assert bench_data("fetch", "celeba").exit_code == 0
    starts = [start for _, start in host.requests if start]
    assert len(starts) >= 9
    assert starts == sorted(set(starts))
    assert pauses == []


def test_a_host_that_cannot_resume_is_asked_for_the_whole_file(host, bench_data):
    (path,) = host.offer("celeba")
    host.answers[path] = iter(["a tenth", *["whole, whatever the range"] * 20])
    assert bench_data("fetch", "celeba").exit_code == 0


def test_the_next_command_keeps_finished_files_and_resumes_the_rest(host, bench_data, data_dir):
    first, second = host.offer("omniglot-105")
    host.answers[second] = iter(["a tenth", *[503] * 5, "page"])
    status, _, errors = bench_data("fetch", "omniglot-105")
    assert status == 2
    assert "bytes of it are kept" in errors
    assert errors.endswith(f":\n  {host.address}{second}  as  {data_dir}/omniglot-105/downloads{second}\n")
    host.requests.clear()
    host.answers.clear()
    assert bench_data("fetch", "omniglot-105").exit_code == 0
    assert first not in dict(host.requests)
    assert host.requests[-1][1] > 0


@pytest.mark.parametrize("answer", [403, 503, "page", "hang up", "other bytes", "a tenth"])
def test_a_copy_takes_over(answer, host, bench_data, pauses):
    (path,) = host.offer("cifar10")
    host.answers[path] = repeat(answer)
    assert bench_data("fetch", "cifar10").exit_code == 0
    assert host.requests[-1][0] == f"/copy{path}"
    assert pauses == []
    assert is_ready("cifar10", bench_data)


@pytest.mark.parametrize("name", ["svhn", "cub"])
def test_a_copy_is_held_to_the_official_checksum(name, host, bench_data, data_dir):
    path = host.offer(name)[0]
    host.answers = {path: repeat(404), f"/copy{path}": repeat("other bytes")}
    status, _, errors = bench_data("fetch", name)
    assert status == 2
    assert "answered 404 Not Found; " in errors
    assert "without the official checksum)" in errors
    assert len(host.requests) == 4
    assert kept(data_dir / name) == []


@pytest.mark.parametrize(("answer", "words"), [("page", "web page"), ("half, of no stated length", "arrived damaged")])
def test_a_bad_file_without_a_checksum_is_not_kept_and_the_advice_works(answer, words, host, bench_data, data_dir):
    (path,) = host.offer("cacd")
    host.answers[path] = repeat(answer)
    errors = bench_data("fetch", "cacd").stderr
    assert words in errors
    assert kept(data_dir / "cacd") == []
    with open(errors.rpartition("  as  ")[2].strip(), "wb") as file:  # noqa: PTH123
        file.write(host.files[path[1:]])
    assert bench_data("fetch", "cacd").exit_code == 0
    assert is_ready("cacd", bench_data)


def test_a_download_that_cannot_be_unpacked_for_want_of_room_is_kept(host, bench_data, data_dir, monkeypatch):
    host.offer("cacd")
    with monkeypatch.context() as patch:
        patch.setattr("shutil.disk_usage", lambda _: type("Usage", (), {"free": 10}))
        assert "more than the disk has free" in bench_data("fetch", "cacd").stderr
    assert bench_data("fetch", "cacd").exit_code == 0
    assert len(host.requests) == 1


def test_the_proxy_of_the_environment_is_used(host, bench_data, monkeypatch):
    (path,) = host.offer("caltech", [host.lost_address])
    monkeypatch.setenv("no_proxy", "example.invalid")
    monkeypatch.setenv("http_proxy", host.lost_address)
    assert "through the proxy" in bench_data("fetch", "caltech").stderr
    monkeypatch.setenv("http_proxy", host.address)
    assert bench_data("fetch", "caltech").exit_code == 0
    assert host.requests == [(host.lost_address + path, 0)]


def test_failures_do_not_stop_the_others_and_are_listed_last(host, bench_data, data_dir):
    host.offer("caltech", [host.lost_address])
    host.offer("cub")
    host.offer("mnist")
    data_dir.mkdir()
    (data_dir / "cub").touch()
    status, output, errors = bench_data("fetch", "caltech", "cars", "cub", "mnist")
    assert status == 2
    assert "mnist is ready" in output
    left = errors.partition("Left to do, for 3 of 4 datasets:\n")[2].split("error: ")[1:]
    for problem, command in zip(left, ["fetch caltech", "add cars PATH", "fetch cub"], strict=True):
        assert f"`bench data {command}`" in problem


def test_fetch_takes_a_sequence_and_mends_damage(host, bench_data, data_dir):
    host.offer("mnist")
    bench_data("fetch", "s-m")
    (data_dir / "mnist/t10k-labels-idx1-ubyte.gz").write_bytes(b"")
    assert "damaged" in bench_data("status", "mnist").stdout
    bench_data("fetch", "s-m")
    assert is_ready("mnist", bench_data)


def test_fetch_needs_a_known_name(bench_data):
    assert "Did you mean 'mnist'" in bench_data("fetch", "minst").stderr
    assert bench_data("fetch").exit_code == 2


def test_copies_have_a_checksum_and_gdown_knows_the_drive_addresses():
    for dataset in CATALOGUE.values():
        for wanted in dataset.downloads:
            assert len(wanted.urls) == 1 or wanted.md5 or wanted.name in dataset.layout.checksums
    for name in ("celeba", "cacd"):
        (url,) = CATALOGUE[name].downloads[0].urls
        assert parse_url(url) == (url.partition("=")[2], True)
