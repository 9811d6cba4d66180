"""Kills `bench.run` at random moments, and compares what it ends with to an unbroken run.

python tests/launch/kill_runs.py [KILLS [METHOD,METHOD]]
"""

import os
import random
import signal
import sys
import time
import traceback
from collections import Counter
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
from cluster_helpers import results

import bench
from bench import api
from bench.records import RECORD_FILE, read_records
from bench.running import registry
from bench.training.checkpoint import MODEL_FILE

METHODS = ("degm", "d-ts-kfd", "elbo-gr", "cn-dpm", "lgm", "lts", "be-stu", "limix", "joint")
LONGEST_LIFE = 0.5
"""CPU seconds, so that a busy machine moves the kills no earlier."""


def start(methods, out, life=None):
    """In a fork, which need not import torch again. Says whether it was killed."""
    if child := os.fork():
        while life is not None and not os.waitid(os.P_PID, child, os.WEXITED | os.WNOHANG | os.WNOWAIT):
            if int(Path(f"/proc/{child}/schedstat").read_text().split()[0]) > life * 1e9:
                os.kill(child, signal.SIGKILL)
                break
            time.sleep(0.002)
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        assert status in (0, -signal.SIGKILL), (out.parent / "log").read_text()
        return status != 0
    try:
        os.dup2(os.open(out.parent / "log", os.O_WRONLY | os.O_CREAT | os.O_TRUNC), 2)
        bench.run("demo", methods, budget="smoke", device="cpu", data_dir=out.parent / "data", out=out)
        os._exit(0)
    except BaseException:
        traceback.print_exc()
        os._exit(1)


def finished(out):
    done = [folder for folder, record in read_records(out) if record.status == "done"]
    return {folder: [(folder / name).read_bytes() for name in (RECORD_FILE, MODEL_FILE)] for folder in done}


def main(wanted=100, methods=METHODS):
    torch.set_num_threads(1)
    assert api and registry.built_in()
    import torch._dynamo as _  # noqa: F401  Adam imports it, which would take a short life's whole time.

    os.environ["BENCH_CHECKPOINT_SECONDS"] = "0.02"
    chance, kills, runs = random.Random(0), Counter(), 0
    with TemporaryDirectory() as name:
        start(methods, Path(name) / "unbroken")
        expected = results(Path(name) / "unbroken")
        while kills.total() < wanted:
            out, kept = Path(name) / f"killed-{runs}", {}
            out.mkdir()
            while start(methods, out, chance.uniform(0, LONGEST_LIFE) if kills.total() < wanted else None):
                running = [(folder, record) for folder, record in read_records(out) if record.status == "running"]
                kills[running[0][1].method if running else "between runs"] += 1
                assert kept.items() <= (kept := finished(out)).items(), "a finished run was lost or changed"
            assert kept.items() <= finished(out).items(), "a finished run was lost or changed"
            assert results(out) == expected, "a result differs from the unbroken run's"
            runs += len(expected)
    print(f"{kills.total()} kills, {runs} runs: none lost, none changed. Kills by method: {dict(kills)}")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:2]), *(tuple(text.split(",")) for text in sys.argv[2:3]))
