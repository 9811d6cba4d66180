import os
import subprocess
import sys
from types import SimpleNamespace

import psutil
import pytest
import torch
from cluster_helpers import results, serial, wait_for

import bench
from bench import api
from bench.errors import Problems
from bench.launch import workers
from bench.launch.workers import usual_jobs, worker_devices
from bench.records import read_records
from bench.running.estimate.needs import Needs
from bench.running.folders import is_locked
from bench.running.planning import Planner
from bench.spec.request import Request

CRASHING = """
import os, signal
from bench.method import OneVae

class Crashing(OneVae):
    name = "crashing"

    def end_task(self, train):
        print("this is no message for the parent")
        os.kill(os.getpid(), signal.SIGKILL)
"""


def test_workers_give_the_serial_numbers_and_a_crash_fails_one_run(tmp_path, cli, monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda threads=torch.get_num_threads: min(2, threads()))
    monkeypatch.setattr(os, "sched_getaffinity", lambda process: {0, 1}, raising=False)
    (tmp_path / "crashing.py").write_text(CRASHING)
    out, methods = tmp_path / "runs", f"{tmp_path / 'crashing.py'},degm,elbo-gr,finetune"
    done = cli(*"run --sequence demo --budget smoke --device cpu --jobs 2".split(), "--methods", methods, "--out", out)  # noqa: SIM905
    assert done.exit_code == 1
    assert "[4/4]" in done.stderr

    ((folder, crashed),) = (pair for pair in read_records(out) if pair[1].status != "done")
    assert (crashed.method, crashed.status) == ("crashing", "failed")
    assert "signal 9" in crashed.error
    shown = cli("status", out).stdout
    assert str(folder / "error.log") in shown and "1 failed, 3 done" in shown

    folder.rename(tmp_path / "crashed")
    assert {record.execution["threads"] for _, record in read_records(out)} == {1}
    assert results(out) == serial(tmp_path / "serial", sequence="demo", budget="smoke", methods="degm,elbo-gr,finetune")


def test_a_script_needs_no_main_guard_and_its_workers_die_with_it(tmp_path, paced, cli):
    (tmp_path / "script.py").write_text("import bench\nbench.run('demo', 'paced.py', 0, 'smoke', 'cpu', jobs=2)\n")
    with subprocess.Popen([sys.executable, "script.py"], cwd=tmp_path) as parent:
        try:
            wait_for(lambda: list(tmp_path.glob("reached-*")) or parent.poll() is not None)
            ((folder, _),) = read_records(tmp_path / "runs")
            assert "1 running" in cli("status", folder).stdout
        finally:
            parent.kill()
    wait_for(lambda: not is_locked(folder))
    assert "1 interrupted" in cli("status", folder).stdout


def test_workers_take_the_gpus_in_turn_and_never_outnumber_the_cores(monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    assert [each.index for each in worker_devices("auto", torch.device("cuda", 0), 3)] == [0, 1, 0]
    assert [each.index for each in worker_devices("cuda:1", torch.device("cuda", 1), 2)] == [1, 1]
    assert len(worker_devices("cpu", torch.device("cpu"), 10_000)) <= os.cpu_count()


def test_tensorboard_holds_the_recorded_scores_and_changes_none(tmp_path):
    events = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    options = {"sequence": "demo", "budget": "smoke", "methods": "finetune"}
    watched = serial(tmp_path / "watched", **options, tensorboard=True)
    assert watched == serial(tmp_path / "plain", **options)
    ((folder, record),) = read_records(tmp_path / "watched")
    curves = events.EventAccumulator(str(folder / "tensorboard")).Reload()
    assert [point.step for point in curves.Scalars("ll/mean")] == [1, 2, 3]
    assert curves.Scalars("ll/mean")[-1].value == pytest.approx(record.final("ll"))
    assert curves.Scalars("vae loss/task 3")


def test_tensorboard_that_is_not_installed_is_named_before_training(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorboard", None)
    with pytest.raises(bench.BadInput, match="pip install tensorboard"):
        bench.run("demo", "finetune", budget="smoke", out=tmp_path, tensorboard=True)


def test_several_runs_get_a_worker_a_core_unless_told_otherwise(tmp_path, monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: 2)
    monkeypatch.setattr(os, "sched_getaffinity", lambda process: {0, 1}, raising=False)
    calls = []
    monkeypatch.setattr(api, "run_here", lambda *_, **__: calls.append("here"))
    monkeypatch.setattr(api, "run_in_workers", lambda runs, devices, *_: calls.append(len(devices)))
    for options in ({"seeds": range(3)}, {}, {"seeds": range(3), "jobs": 1}):
        bench.run("demo", "finetune", budget="smoke", device="cpu", out=tmp_path, **options)
    assert calls == [2, "here", "here"]
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 4)
    assert [usual_jobs(name, torch.device("cuda"), 3) for name in ("auto", "cuda:1")] == [3, 1]


def test_the_longest_runs_go_first_and_workers_fit_in_memory(tmp_path, monkeypatch, capsys):
    runs = Planner(Request("demo", "finetune", range(3), "smoke", out=tmp_path), Problems()).runs()
    needs = {run.name: Needs(saving_seconds=seconds, memory=4e9) for run, seconds in zip(runs, (2, 1, 3), strict=True)}
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=9e9))
    monkeypatch.setattr(torch, "get_num_threads", lambda: 6)
    pools = []
    monkeypatch.setattr(workers._Pool, "drain", lambda pool: pools.append(pool))
    workers.run_in_workers(runs, [torch.device("cpu")] * 3, None, False, needs)
    (pool,) = pools
    assert ([batch[0].seed for batch in pool.waiting], len(pool.devices), pool.threads) == ([2, 0, 1], 2, 2)
    assert "only 2 of 3 workers" in capsys.readouterr().err
