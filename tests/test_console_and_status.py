import errno
import io
import os
import sys

import pytest

import bench
from bench.cli import main
from bench.records import read_records, write_record
from bench.running.folders import lock


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    out = tmp_path_factory.mktemp("runs")
    bench.run("demo", "finetune", seeds=[0, 1, 2], budget="smoke", out=out, device="cpu", jobs=1)
    return out


@pytest.mark.parametrize("encoding", ["cp1252", "ascii"])
def test_output_survives_a_narrow_encoding(runs, monkeypatch, encoding):
    def written(stream, *words):
        monkeypatch.setattr(sys, stream, console := io.TextIOWrapper(io.BytesIO(), encoding))
        monkeypatch.setattr(sys, "argv", ["bench", *map(str, words)])
        with pytest.raises(SystemExit) as ended:
            main()
        console.flush()
        return ended.value.code, console.buffer.getvalue().decode("utf-8")

    status, text = written("stdout", "table", runs)
    assert status == 0 and "ll ↑" in text
    status, text = written("stderr", "run", "--sequence", "猫")
    assert status == 2 and "猫" in text


def test_status_reads_a_folder_that_it_cannot_write(runs, cli, monkeypatch, tmp_path):
    for folder, record in read_records(runs):
        write_record(tmp_path / folder.name, record.model_copy(update={"status": "running"}))
    held, left, _ = sorted(tmp_path.iterdir())
    (left / "run.lock").touch()
    usual = os.open

    # Root may write to any folder, so permissions would show nothing.
    def read_only(path, flags, *rest, **options):
        if flags & (os.O_RDWR | os.O_WRONLY | os.O_CREAT):
            raise OSError(errno.EROFS, "Read-only file system", str(path))
        return usual(path, flags, *rest, **options)

    with lock(held), monkeypatch.context() as patch:
        patch.setattr(os, "open", read_only)
        status, out, _ = cli("status", tmp_path)
    assert status == 0 and "1 running, 2 interrupted" in out
