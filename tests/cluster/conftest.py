import pytest
from cluster_helpers import PACED
from typer.testing import CliRunner

from bench.cli import app


@pytest.fixture(autouse=True)
def private_data(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("BENCH_DATA_DIR", str(tmp_path_factory.getbasetemp() / "cluster-data"))


@pytest.fixture
def paced(tmp_path):
    (tmp_path / "paced.py").write_text(PACED)
    (tmp_path / "hold").touch()
    return tmp_path / "paced.py"


@pytest.fixture
def cli():
    return lambda *words: CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False)
