"""`bench reproduce --run --hours`."""

import itertools
from types import SimpleNamespace

import official_trees

from bench.launch import progress
from bench.records import read_records
from bench.running.estimate.rationing import Offer, batches


def test_cheap_cells_come_first_and_second_seeds_last():
    costs = {"dear": (2, 90), "broad": (10, 50), "cheap": (1, 10), "slow": (1, 60)}
    offers = [Offer(0, name, seed, *cost) for name, cost in costs.items() for seed in (0, 1)]
    order = [[(offer.method, offer.seed) for offer in batch] for batch in batches(offers, 135)]
    assert order[:3] == [[("broad", 0), ("cheap", 0), ("slow", 0)], [("dear", 0)], [("broad", 1)]]
    assert sum(map(len, order)) == len(offers)


def test_it_stops_when_the_time_is_up_and_goes_on_next_time(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    official_trees.install(tmp_path / "data", monkeypatch, ["mnist", "fashion"], train=64, test=10)
    words = [
        "reproduce",
        "degm-fig-s1",
        "--run",
        "--budget",
        "smoke",
        "--hours",
        "1",
        "--data-dir",
        "data",
        "--device",
        "cpu",
    ]
    with monkeypatch.context() as patch:
        readings, now = itertools.count(), progress.time.monotonic()
        patch.setattr(progress, "time", SimpleNamespace(monotonic=lambda: now + 4000 * (next(readings) > 30)))
        status, _, errors = cli(*words)
    assert status == 0 and "The time is up" in errors
    started = {record.run: record for _, record in read_records(tmp_path / "runs")}
    assert "running" in [record.status for record in started.values()]

    status, out, errors = cli(*words)
    finished = {record.run: record.status for _, record in read_records(tmp_path / "runs")}
    assert status == 0 and "The time is up" not in errors and ".png" in out
    assert started.keys() <= finished.keys() and list(finished.values()) == ["done", "done"]
