"""Rehearses in other processes. Whatever is cached during a rehearsal may hold zeros, and must reach no run."""

import os
import pickle
import subprocess
import sys
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import redirect_stdout

import torch

from bench.running.estimate.needs import Needs, Size, needs_of
from bench.running.setup import Setup

Job = tuple[Setup, Sequence[Size]]
MOST_PROCESSES = 4


def needs_apart(jobs: Sequence[Job]) -> list[Needs | None]:
    """`needs_of` for each."""
    count = max(1, min(len(jobs), torch.get_num_threads(), MOST_PROCESSES))
    with ThreadPoolExecutor(count) as pool:
        shares = list(pool.map(_ask, (jobs[start::count] for start in range(count)))) if jobs else []
    return [shares[place % count][place // count] for place in range(len(jobs))]


def _ask(jobs: Sequence[Job]) -> list[Needs | None]:
    done = subprocess.run(
        [sys.executable, "-Pc", f"import {__name__} as apart; apart.answer()"],
        input=pickle.dumps([(setup.spec, sizes) for setup, sizes in jobs]),
        capture_output=True,
        env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "CUDA_VISIBLE_DEVICES": "", "OMP_NUM_THREADS": "1"},
    )
    return [None] * len(jobs) if done.returncode else pickle.loads(done.stdout)


def answer() -> None:
    with redirect_stdout(sys.stderr):
        found = [needs_of(Setup.of(spec), sizes) for spec, sizes in pickle.load(sys.stdin.buffer)]
    pickle.dump(found, sys.stdout.buffer)
    sys.stdout.flush()
    os._exit(0)  # Unloading torch takes half a second.
