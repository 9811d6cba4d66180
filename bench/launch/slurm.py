"""`--slurm`: one array element for each run that is neither done nor under way."""

import math
import os
import re
import shutil
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from filelock import FileLock

from bench.errors import BadInput, Problems, unknown
from bench.launch import slurm_job
from bench.launch.tickets import Ticket, ask_slurm, live_runs, write_ticket
from bench.records import write_record
from bench.running.estimate import needs_of_runs
from bench.running.folders import is_locked
from bench.running.run import Run
from bench.spec.settings import unset

LOG_FOLDER = "slurm"
ARRAY_SIZE = 1000
"""SLURM's default limit is 1001."""
WARNING_SECONDS = 120
OWN_OPTIONS = {"partition": "--partition", "time": "--time", "gpus": "--gpus", "cpus-per-task": "--cpus"}
RESERVED = ("array", "error", "no-requeue", "nodes", "ntasks", "ntasks-per-node", "output", "signal", "wrap")
MEMORY_OPTIONS = ("mem", "mem_per_cpu", "mem_per_gpu")
MEMORY_MARGIN, UNKNOWN_BYTES = 1.5, 8e9
SPARE_BYTES = {"cpu": 1e9, "cuda": 4e9}
"""For the compiler, and for CUDA's libraries."""
OF_THE_USER = ("SBATCH_", "SLURM_CONF", "SLURM_CLUSTERS", "SLURM_JWT")
"""Variables that choose the cluster and her defaults on it. They say nothing of the allocation that she is in."""


@dataclass(frozen=True)
class Cluster:
    """What each job asks for."""

    partition: str | None = None
    time: str | int | None = None
    gpus: str | int | None = None
    cpus: int | None = None
    sbatch: Mapping[str, Any] = field(default_factory=dict)

    def parameters(self, device: str, out: Path) -> dict[str, Any]:
        """As submitit takes them."""
        problems = Problems()
        if not all(map(shutil.which, ("sbatch", "squeue", "srun"))):
            problems.add("--slurm needs SLURM's commands. Give it on a login node, or use --jobs N on this machine.")
        if "%" in str(out.absolute()):
            problems.add(f"SLURM reads the % in {out.absolute()} as a pattern. Give --out another folder.")
        if device not in ("auto", "cpu", "cuda"):
            problems.add(unknown("device for --slurm", device, ["auto", "cpu", "cuda"]))
        if (cpus := 2 if self.cpus is None else self.cpus) < 1:
            problems.add("--cpus must be 1 or more.")
        with problems.gather():
            minutes = _minutes("4:00:00" if self.time is None else str(self.time))
        with problems.gather():
            gres = self._gres(device)
        with problems.gather():
            extra = self._extra()
        problems.report()
        if self.gpus is None and device == "auto" and not self._has_gpus():
            gres = None
        return {
            "job_name": "bench",
            "partition": self.partition,
            "time": minutes,
            "gres": None if any(key.startswith("gpus_") for key in extra) else gres,
            "cpus_per_task": cpus,
            # SLURM 22.05's srun does not inherit it.
            "srun_args": [f"--cpus-per-task={cpus}"],
            "signal_delay_s": min(WARNING_SECONDS, 20 * minutes),
            "stderr_to_stdout": True,
            "wckey": None,
            "additional_parameters": {"requeue": True, **extra},
        }

    def _gres(self, device: str) -> str | None:
        gpus = str(int(device != "cpu") if self.gpus is None else self.gpus)
        if not re.fullmatch(r"0|([\w.-]+:)?1", gpus):
            raise BadInput(f"A run uses one GPU or none: write --gpus 0, 1 or TYPE:1, not {gpus!r}.")
        if device == ("cuda" if gpus == "0" else "cpu"):
            raise BadInput(f"--gpus {gpus} and --device {device} contradict each other. Leave one out.")
        return None if gpus == "0" else f"gpu:{gpus}"

    def _has_gpus(self) -> bool:
        rows = (line.split("|") for line in ask_slurm("sinfo", "--noheader", "--format=%P|%G").splitlines())
        wanted = self.partition.split(",") if self.partition else None
        return any("gpu" in gres for name, gres in rows if (name.rstrip("*") in wanted if wanted else "*" in name))

    def _extra(self) -> dict[str, Any]:
        problems = Problems()
        options = {key.lstrip("-").replace("_", "-"): value for key, value in self.sbatch.items()}
        for key, value in options.items():
            if key in OWN_OPTIONS:
                problems.add(f"Write {OWN_OPTIONS[key]} {value} in place of --sbatch {key}={value}.")
            elif key in RESERVED:
                problems.add(f"--sbatch cannot set {key}: bench sets it.")
            elif not re.fullmatch(r"[a-z][a-z-]+", key):
                problems.add(f"--sbatch takes the long name of an sbatch option, as in mem=32G, not {key!r}.")
        if not all(str(value).isprintable() for value in [self.partition, *options.values()]):
            problems.add("A SLURM option must be one line of text.")
        problems.report()
        return {key.replace("-", "_"): value for key, value in options.items()}


def _minutes(time: str) -> int:
    """sbatch's forms: M, M:S, H:M:S, D-H, D-H:M and D-H:M:S."""
    if re.fullmatch(r"(\d{1,4}-)?\d{1,7}(:\d{1,2}){0,2}", time):
        days, _, clock = time.rpartition("-")
        units = (3600, 60, 1) if days or clock.count(":") == 2 else (60, 1)
        seconds = sum(int(part) * unit for part, unit in zip(clock.split(":"), units, strict=False))
        if minutes := 24 * 60 * int(days or 0) + math.ceil(seconds / 60):
            return minutes
    raise BadInput(f"Write --time as minutes, HH:MM:SS or D-HH, and above 0, not {time!r}.")


def submit(runs: Sequence[Run], parameters: dict[str, Any], device: str, at_once: int | None, curves: bool) -> None:
    import submitit

    logs = runs[0].folder.parent.absolute() / LOG_FOLDER
    logs.mkdir(parents=True, exist_ok=True)
    executor = submitit.SlurmExecutor(logs)
    # A job that was given a GPU must not fall back to the CPU in silence.
    options = "cuda" if parameters["gres"] else device, parameters["cpus_per_task"], curves
    with FileLock(logs / "submit.lock"):
        unfinished = [run for run in runs if not run.is_complete()]
        live = live_runs(run.folder for run in unfinished)
        missing = [run for run in unfinished if run.folder not in live]
        missing = [run for run in missing if not is_locked(run.folder)]
        extra = _with_memory(parameters["additional_parameters"], missing, options[0])
        executor.update_parameters(
            **parameters | {"additional_parameters": extra}, array_parallelism=at_once or ARRAY_SIZE
        )
        for start in range(0, len(missing), ARRAY_SIZE):
            _submit_array(executor, missing[start : start + ARRAY_SIZE], options)
    memory = "".join(f", {key.replace('_', '-')}={extra[key]}" for key in MEMORY_OPTIONS if key in extra)
    gpus, cpus, minutes = (parameters[key] for key in ("gres", "cpus_per_task", "time"))
    each = f"{gpus or 'no GPU'}, {cpus} CPUs{memory} and {minutes} minutes"
    print(
        f"Submitted {len(missing)} of {len(runs)} runs{f', each with {each}' if missing else ''}; "
        f"{len(unfinished) - len(missing)} under way, {len(runs) - len(unfinished)} done.",
        file=sys.stderr,
    )


def _with_memory(extra: Mapping[str, Any], runs: Sequence[Run], device: str) -> dict[str, Any]:
    """Enough for the largest run, unless the user has said how much. `mem=none` asks for nothing."""
    if any(key in extra for key in MEMORY_OPTIONS) or any(name.startswith("SBATCH_MEM_PER_") for name in os.environ):
        return {key: value for key, value in extra.items() if key not in MEMORY_OPTIONS or unset(value) is not None}
    most = max((needs.memory if needs else UNKNOWN_BYTES for needs in needs_of_runs(runs)), default=0)
    on_gpu = device == "cuda" or any(key.startswith(("gpus_", "gres")) for key in extra)
    return {**extra, "mem": f"{math.ceil((MEMORY_MARGIN * most + SPARE_BYTES['cuda' if on_gpu else 'cpu']) / 2**30)}G"}


@contextmanager
def _outside_any_allocation() -> Iterator[None]:
    """A job inherits the environment, and its srun would read another job's SLURM_* as its own."""
    from submitit.helpers import clean_env

    kept = {name: value for name, value in os.environ.items() if name.startswith(OF_THE_USER)}
    with clean_env():
        os.environ.update(kept)
        yield


def _submit_array(executor: Any, runs: Sequence[Run], options: tuple[str, int, bool]) -> None:
    """Records are written first, since a job may start at once, and put back if SLURM refuses."""
    from submitit.core.utils import FailedJobError

    before = {run.folder: record for run in runs if (record := run.stored_record())}
    new = [run.folder for run in runs if not run.folder.exists()]
    for run in runs:
        if (record := run.record()).status != "done":
            write_record(run.folder, record.model_copy(update={"status": "queued", "error": None}))
    try:
        with _outside_any_allocation(), executor.batch():
            jobs = [executor.submit(slurm_job.main, run.spec.model_dump_json(), *options) for run in runs]
    except FailedJobError as error:
        for folder, record in before.items():
            write_record(folder, record)
        for folder in new:
            shutil.rmtree(folder)
        raise BadInput(
            f"SLURM refused the jobs: {error}\nSee --partition, --time, --gpus and --cpus. "
            "--sbatch mem=16G sets the memory, and --sbatch mem=none leaves it to the cluster."
        ) from error
    for run, job in zip(runs, jobs, strict=True):
        write_ticket(run.folder, Ticket(job=job.job_id, log=job.paths.stdout))
