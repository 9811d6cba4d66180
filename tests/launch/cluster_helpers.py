"""What the tests of workers, SLURM and kills share."""

import time

import torch

from bench.records import read_records
from bench.training.checkpoint import MODEL_FILE, load_tensors

# In its second task it leaves a mark beside itself and, while `hold` lies there, slows down.
PACED = """
import os, time
from pathlib import Path
from bench.method import Lesson, OneVae, Phase

HERE = Path(__file__).parent

class Paced(OneVae):
    name = "paced"

    def begin_task(self, train):
        return Lesson(self.vae.sample, len(train), epochs=12) if self.tasks_done == 1 else super().begin_task(train)

    def phases(self):
        return [Phase("vae", self.vae.parameters(), self.loss, after_step=self.dawdle)]

    def dawdle(self, batch):
        if self.tasks_done == 1 and batch.step > 2 and (HERE / "hold").exists():
            (HERE / f"reached-{os.getpid()}").touch()
            time.sleep(1)
"""


def results(out):
    """Everything that two runs of one command must share, by run."""
    found = {}
    for folder, record in read_records(out):
        assert record.status == "done", (record.run, record.status, record.error)
        numbers = sorted(row[:4] for row in record.measurements if not row.metric.endswith("_seconds"))
        tensors = load_tensors(folder / MODEL_FILE)[0]
        weights = {name: hash(value.numpy().tobytes()) for name, value in tensors.items()}
        found[record.run] = numbers, record.decisions, record.matrix, weights
    return found


def wait_for(condition, seconds=240):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.1)
    return found


def serial(out, **options):
    import bench

    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        bench.run(**options, out=out, device="cpu")
    finally:
        torch.set_num_threads(threads)
    return results(out)
