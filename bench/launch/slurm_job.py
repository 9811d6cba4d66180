"""What a SLURM job does: one run, and on a signal a checkpoint and a place back in the queue.

It replaces submitit's handlers, which ignore SIGTERM, leave in the middle of a step and give up after three time-outs.
"""

import os
import signal
import sys
import time
from pathlib import Path
from threading import Lock, Thread

from bench.errors import BadInput
from bench.launch.tickets import ask_slurm, places, read_ticket, write_ticket
from bench.running.folders import mark_failed

PATIENCE_SECONDS = 60
"""For a checkpoint after the signal. A long hook or a compilation can put it off past the time limit."""
MOST_STALLS = 3


def main(order: str, device_name: str, threads: int, tensorboard: bool) -> None:
    signalled: list[int] = []
    # Before torch's import, which is slow enough to be signalled in.
    for number in (signal.SIGUSR2, signal.SIGTERM):
        signal.signal(number, lambda number, frame: signalled.append(number))

    import torch

    from bench.launch.progress import Display
    from bench.precision import find_device
    from bench.running.execution import execute
    from bench.running.run import Run
    from bench.spec.run_spec import RunSpec
    from bench.training.sharing import run_together
    from bench.training.stopping import checkpoints, until_asked

    torch.set_num_threads(threads)
    spec = RunSpec.model_validate_json(order)
    assert spec.folder
    folder, leaving = spec.folder, Lock()
    at_start = checkpoints(folder)

    def leave() -> None:
        with leaving:
            _requeue(folder, saved=bool(checkpoints(folder) - at_start))
            os._exit(0)

    def leave_in_time() -> None:
        while not signalled:
            time.sleep(1)
        time.sleep(PATIENCE_SECONDS)
        leave()

    Thread(target=leave_in_time, daemon=True).start()
    try:
        run, device = Run.rebuild(spec), find_device(device_name)
    except BadInput as error:
        mark_failed(folder, str(error))
        sys.exit(f"{folder.name}: FAILED. {error}")
    with Display(1) as display:
        work = execute(run, device, display, tensorboard=tensorboard)
        run_together([until_asked(work, folder, lambda: bool(signalled))], device)
    if display.outcomes.get(run.name, "").startswith("FAILED"):
        sys.exit(1)
    if signalled and not run.is_complete():
        print(f"{run.name}: saved a checkpoint on a signal", file=sys.stderr)
        leave()


def _requeue(folder: Path, saved: bool) -> None:
    """Unless SLURM is already ending the job: it has then been cancelled, or pre-empted and put back by SLURM."""
    array = os.environ.get("SLURM_ARRAY_JOB_ID")
    job = f"{array}_{os.environ['SLURM_ARRAY_TASK_ID']}" if array else os.environ["SLURM_JOB_ID"]
    place = places([job]).get(job)
    if place is None or not (place.state == "RUNNING" or place.reason == "TimeLimit"):
        return
    if ticket := read_ticket(folder):
        ticket.stalls = 0 if saved else ticket.stalls + 1
        write_ticket(folder, ticket)
        if ticket.stalls >= MOST_STALLS:
            mark_failed(folder, f"It was stopped {MOST_STALLS} times before it reached a checkpoint. Raise --time.")
            return
    print(f"Requeueing job {job}", file=sys.stderr)
    ask_slurm("scontrol", "requeue", job)
