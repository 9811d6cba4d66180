"""Runs spread over worker processes, which last from one run to the next."""

import json
import os
import signal
import subprocess
import sys
from collections import deque
from collections.abc import Mapping, Sequence
from contextlib import suppress
from queue import SimpleQueue
from threading import Thread
from typing import Any

import psutil
import torch

from bench.launch.progress import Display
from bench.running.estimate.needs import PROCESS_BYTES, Needs
from bench.running.estimate.speeds import this_processor
from bench.running.execution import is_settled
from bench.running.folders import is_locked, mark_failed
from bench.running.run import Run


def usual_jobs(asked: str, device: torch.device, runs: int) -> int:
    """One for each of PyTorch's threads, which are the cores unless the user has said otherwise, or for each GPU."""
    gpus = 1 if ":" in asked else torch.cuda.device_count()
    return max(1, min(runs, torch.get_num_threads() if device.type == "cpu" else gpus))


def worker_devices(asked: str, device: torch.device, jobs: int) -> list[torch.device]:
    """One for each worker: the GPUs in turn unless one was named, or no more workers than cores."""
    if device.type == "cpu":
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
        return [device] * min(jobs, cores)
    gpus = [device] if ":" in asked else [torch.device("cuda", index) for index in range(torch.cuda.device_count())]
    return [gpus[index % len(gpus)] for index in range(jobs)]


def run_in_workers(
    runs: Sequence[Run],
    devices: Sequence[torch.device],
    display: Display,
    tensorboard: bool,
    needs: Mapping[str, Needs],
) -> None:
    """The longest runs go first, as far as `needs` tells, and no more run at once than fit in the free memory."""
    # Not by the runs left or the memory: a resumed run must get the threads, and so the rounding, that it had.
    threads = max(1, torch.get_num_threads() // len(devices))
    missing = []
    for run in runs:
        if is_settled(run):
            display.finish(run.name, "already done")
        else:
            missing.append(run)
    missing.sort(key=lambda run: -needs[run.name].seconds(this_processor()) if run.name in needs else 0)
    largest = max((each.memory for each in needs.values()), default=PROCESS_BYTES)
    fitting = max(1, int(psutil.virtual_memory().available // largest))
    if fitting < min(len(devices), len(missing)):
        print(f"The free memory holds only {fitting} of {len(devices)} workers.", file=sys.stderr)
    devices = devices[:fitting]
    # A GPU worker takes its whole share, to keep several runs on the device at once.
    batches = len(missing) if devices[0].type == "cpu" else min(len(devices), len(missing))
    _Pool([missing[start::batches] for start in range(batches)], devices, threads, display, tensorboard).drain()


class _Worker:
    """A fresh interpreter: multiprocessing would run the caller's script again, and a fork cannot use CUDA."""

    def __init__(self, device: torch.device, threads: int, options: list[object], inbox: SimpleQueue[Any]) -> None:
        self.device = device
        self.batch: list[Run] = []
        self.unfinished: dict[str, Run] = {}
        limits = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), str(threads))
        self.process = subprocess.Popen(
            [sys.executable, "-uPm", "bench.launch.worker", json.dumps([str(device), threads, *options])],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            env=os.environ | limits | {"PYTHONPATH": os.pathsep.join(sys.path)},
        )
        Thread(target=self._relay, args=(inbox,), daemon=True).start()

    def give(self, batch: list[Run]) -> None:
        assert self.process.stdin
        self.batch, self.unfinished = batch, {run.name: run for run in batch}
        with suppress(BrokenPipeError):
            order = json.dumps({run.name: run.spec.model_dump(mode="json") for run in batch})
            print(order, file=self.process.stdin, flush=True)

    def end(self) -> None:
        """Every write is atomic, so there is nothing to wait for."""
        assert self.process.stdin
        self.process.kill()
        self.process.wait()
        with suppress(BrokenPipeError):
            self.process.stdin.close()

    def _relay(self, inbox: SimpleQueue[Any]) -> None:
        assert self.process.stdout
        with self.process.stdout as lines:
            for line in lines:
                if line.endswith("\n"):
                    inbox.put((self, *json.loads(line)))
        inbox.put((self, "died", "", self.process.wait()))


class _Pool:
    def __init__(
        self,
        batches: list[list[Run]],
        devices: Sequence[torch.device],
        threads: int,
        display: Display,
        tensorboard: bool,
    ) -> None:
        self.waiting, self.devices, self.display, self.tensorboard = deque(batches), devices, display, tensorboard
        self.free = deque(devices)
        self.workers: set[_Worker] = set()
        self.inbox: SimpleQueue[Any] = SimpleQueue()
        self.threads = threads

    def drain(self) -> None:
        try:
            while self.waiting or self.workers:
                while self.waiting and self.free:
                    device = self.free.popleft()
                    worker = _Worker(device, self.threads, [self.devices.count(device), self.tensorboard], self.inbox)
                    self.workers.add(worker)
                    worker.give(self.waiting.popleft())
                worker, *message = self.inbox.get()
                if worker in self.workers:
                    self._handle(worker, *message)
        finally:
            for worker in self.workers:
                worker.end()

    def _handle(self, worker: _Worker, kind: str, name: str, *details: Any) -> None:
        if kind == "update":
            self.display.update(name, *details)
        elif kind == "finish":
            del worker.unfinished[name]
            self.display.finish(name, *details)
        elif kind == "refused":
            self._fail(worker.unfinished.pop(name), *details)
        elif kind == "stop":
            raise OSError(*details)
        elif kind == "idle" and self.waiting:
            worker.give(self.waiting.popleft())
        else:
            worker.end()
            self.workers.remove(worker)
            self.free.append(worker.device)
            for run in worker.unfinished.values():
                if len(worker.batch) > 1:
                    self.waiting.append([run])
                else:
                    self._fail(run, f"Its worker {_cause_of_death(*details)}. The same command resumes it.")

    def _fail(self, run: Run, reason: str) -> None:
        if not is_locked(run.folder):
            mark_failed(run.folder, reason, run.record())
        self.display.finish(run.name, f"FAILED. {reason}")


def _cause_of_death(status: int) -> str:
    if status >= 0:
        return f"exited with status {status}"
    hint = ", perhaps for want of memory" if -status == signal.SIGKILL else ""
    return f"was ended by signal {-status} ({signal.strsignal(-status)}){hint}"
