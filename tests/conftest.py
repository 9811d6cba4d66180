import os
import sys
from typing import NamedTuple

import pytest

from bench.cli import main

# The tests' networks are tiny, and test workers that each take every core slow each other down.
os.environ.setdefault("OMP_NUM_THREADS", "1")
# Tables fold to this width, and readline exports it to the test workers.
os.environ.pop("COLUMNS", None)


class Outcome(NamedTuple):
    exit_code: int
    stdout: str
    stderr: str


@pytest.fixture(scope="session", autouse=True)
def private_data_folder(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("BENCH_DATA_DIR", str(tmp_path_factory.mktemp("data")))
        yield


@pytest.fixture
def cli(monkeypatch, capsys):
    """Runs `bench WORD...` in this process."""

    def call(*words):
        monkeypatch.setattr(sys, "argv", ["bench", *map(str, words)])
        capsys.readouterr()
        with pytest.raises(SystemExit) as ended:
            main()
        return Outcome(ended.value.code, *capsys.readouterr())

    return call
