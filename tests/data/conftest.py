import threading
from dataclasses import replace
from functools import partial
from importlib import import_module

import official_trees
import pytest
from loopback import Host

from bench.data import prepare
from bench.data.catalogue import DATASETS
from bench.spec.sequence import TaskSequence


@pytest.fixture(autouse=True)
def no_real_addresses(monkeypatch, tmp_path):
    monkeypatch.setenv("BENCH_DATA_DIR", str(tmp_path / "data"))
    monkeypatch.setenv("no_proxy", "*")
    for name, dataset in DATASETS.items():
        downloads = tuple(official_trees.disarmed(wanted) for wanted in dataset.downloads)
        monkeypatch.setitem(DATASETS, name, replace(dataset, downloads=downloads))


@pytest.fixture
def pauses(monkeypatch):
    """The seconds that downloads would have waited."""
    seconds = []
    monkeypatch.setattr("bench.data.download.sleep", seconds.append)
    return seconds


@pytest.fixture
def host(tmp_path, monkeypatch, pauses):
    # gdown writes whole chunks, and its own are larger than these files.
    monkeypatch.setattr(import_module("gdown.download"), "CHUNK_SIZE", 16)
    with Host(tmp_path / "host", monkeypatch) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


@pytest.fixture
def data_dir(tmp_path):
    return tmp_path / "data"


@pytest.fixture
def some_tasks(data_dir):
    """Prepares a sequence of tasks named a, b and so on, each given as a path or as its keys."""

    def prepared(*tasks, size=32, channels=3, classes=None, substitutes=None, **selection):
        keys = [task if isinstance(task, dict) else {"path": task} for task in tasks]
        named = [{"name": name} | task for name, task in zip("abcdefgh", keys, strict=False)]
        sequence = TaskSequence(name="trial", size=size, channels=channels, classes=classes, tasks=named)
        return prepare(sequence, data_dir, substitutes or {}, **selection)

    return prepared


@pytest.fixture
def one_task(some_tasks):
    """Prepares a sequence of one task: a path, or the name of a dataset."""

    def prepared(where, size=32, channels=3, task=None, **options):
        origin = {"dataset": where} if isinstance(where, str) else {"path": where}
        return some_tasks({"name": "only"} | origin | (task or {}), size=size, channels=channels, **options)[0]

    return prepared


@pytest.fixture
def bench_data(cli):
    return partial(cli, "data")
