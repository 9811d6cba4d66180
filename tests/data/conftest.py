from dataclasses import replace
from functools import partial

import pytest

from bench.data import prepare
from bench.data.catalogue import DATASETS
from bench.spec.sequence import TaskSequence


@pytest.fixture(autouse=True)
def no_real_addresses(monkeypatch, tmp_path):
    monkeypatch.setenv("BENCH_DATA_DIR", str(tmp_path / "data"))
    monkeypatch.setenv("no_proxy", "*")
    for name, dataset in DATASETS.items():
        downloads = tuple(replace(wanted, url=(tmp_path / "absent").as_uri()) for wanted in dataset.downloads)
        monkeypatch.setitem(DATASETS, name, replace(dataset, downloads=downloads))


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
