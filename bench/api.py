"""`bench.run`, and what `bench eval` does."""

import inspect
import math
import sys
import threading
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import ParamSpec

import torch

from bench.errors import BadInput, Problems
from bench.launch.here import run_here
from bench.launch.progress import Display, announce
from bench.launch.slurm import Cluster, submit
from bench.launch.workers import run_in_workers, usual_jobs, worker_devices
from bench.precision import find_device
from bench.records import Record, read_records
from bench.running import saved
from bench.running.estimate import describe_plan, long_run_warning, needs_if_long
from bench.running.planning import Planner, load_extractors
from bench.running.run import Run
from bench.running.tensorboard import require_tensorboard
from bench.spec.request import Request
from bench.spec.settings import pairs
from bench.training.seeds import random_state_kept

P = ParamSpec("P")


def _taking_the_fields_of(make: Callable[P, Request]) -> Callable[P, list[Record]]:
    def run(*arguments: P.args, **options: P.kwargs) -> list[Record]:
        """Trains and scores whatever is not yet done, and returns every run's record, failed ones included.

        The options are those of `bench run`. `dry_run` prints the plan and returns no records; `slurm` returns once
        the runs are queued. Raises `BadInput`, before any training, with all that is wrong.
        """
        return carry_out(make(*arguments, **options))

    vars(run)["__signature__"] = inspect.signature(make).replace(return_annotation=list[Record])
    return run


run = _taking_the_fields_of(Request)


def carry_out(request: Request, deadline: float = math.inf) -> list[Record]:
    """Raises `TimeIsUp` once `time.monotonic()` has passed the deadline."""
    problems, device, jobs, target = Problems(), str(request.device), request.jobs, torch.device("cpu")
    extra = pairs(request.sbatch, "--sbatch KEY=VALUE", problems, bare=True)
    cluster = Cluster(request.partition, request.time, request.gpus, request.cpus, extra)
    with problems.gather():
        if request.slurm:
            parameters = cluster.parameters(device, Path(request.out).expanduser())
        else:
            target = find_device(device)
    if cluster != Cluster() and not request.slurm:
        problems.add("--partition, --time, --gpus, --cpus and --sbatch describe SLURM jobs. Add --slurm.")
    if jobs is not None and jobs < 1:
        problems.add("--jobs must be 1 or more.")
    if request.tensorboard:
        with problems.gather():
            require_tensorboard()
    with random_state_kept(torch.device("cpu")):
        planner = Planner(request, problems)
        if request.dry_run:
            print(describe_plan(planner))
            return []
        runs = planner.runs()
        load_extractors([run.setup for run in runs], target, problems)
    problems.report()
    announce(planner.notices)
    # A sweep over what is only measured asks one run for several scorings, which take turns.
    turns: list[dict[Path, Run]] = []
    for each in runs:
        if (free := next((turn for turn in turns if each.folder not in turn), None)) is None:
            turns.append(free := {})
        free[each.folder] = each
    if request.slurm:
        if len(turns) > 1:
            raise BadInput("This sweep only changes what is measured. With --slurm, give one value at a time.")
        submit(runs, parameters, device, jobs, request.tensorboard)
        return [each.record() for each in runs]
    needs = needs_if_long(runs) if target.type == "cpu" else {}
    if warning := long_run_warning(needs.values(), planner.budget):
        print(warning, file=sys.stderr)
    devices = worker_devices(device, target, jobs or usual_jobs(device, target, len(runs)))
    with Display(len(runs), deadline) as display:
        for turn in turns:
            # Whatever another thread draws from the global generators would change a run in this process.
            if (jobs or len(devices)) > 1 or threading.current_thread() is not threading.main_thread():
                run_in_workers([*turn.values()], devices, display, request.tensorboard, needs)
            else:
                run_here([*turn.values()], target, display, tensorboard=request.tensorboard)
    return _records(runs, display)


def evaluate(root: Path, device: str, data_dir: Path | None, **overrides: object) -> tuple[list[Record], Sequence[str]]:
    """Scores every finished run in `root` again, from its saved model. Also says which could not be opened."""
    stale, problems, runs, target = Problems(), Problems(), [], find_device(device)
    for folder, record in read_records(root, problems=stale):
        if record.outside:
            print(f"{record.run} is passed over: it has no model. `bench score` scores its samples.", file=sys.stderr)
        elif record.status == "done":
            with stale.gather(f"{folder}: "):
                runs.append(saved.reopen(folder, record, data_dir, **overrides))
    if not runs:
        raise BadInput(*stale.found or [f"{root} holds no finished run. `bench status {root}` shows what is there."])
    load_extractors([run.setup for run in runs], target, problems)
    problems.report()
    with Display(len(runs)) as display:
        run_here(runs, target, display, rescore=True)
    return _records(runs, display), stale.found


def _records(runs: Sequence[Run], display: Display) -> list[Record]:
    """A finished run that could not be given a score comes back with the scores that it has, and with an `error`."""
    records = []
    for run in runs:
        record, outcome = run.record(), display.outcomes.get(run.name, "")
        if record.status == "done" and outcome.startswith(("FAILED", "skipped")):
            record = (run.stored_record() or record).model_copy(update={"error": outcome})
        records.append(record)
    return records
