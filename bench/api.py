"""`bench.run`."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch

from bench import data
from bench.errors import Problems
from bench.launch.slurm import Cluster, sbatch_options, submit
from bench.launch.workers import run_in_workers, worker_devices
from bench.precision import find_device
from bench.records import Record
from bench.running import planning
from bench.running.estimate import describe_plan
from bench.running.execution import current_record, execute
from bench.running.progress import Display
from bench.running.run import Run
from bench.running.tensorboard import require_tensorboard
from bench.training.seeds import random_state_kept
from bench.training.sharing import MOST_LANES, run_together


def run(
    sequence: str | Path,
    methods: str | Path | Iterable[str | Path] = "all",
    seeds: int | str | Iterable[int] = 0,
    budget: str | None = None,
    device: str = "auto",
    data_dir: str | Path | None = None,
    out: str | Path = "runs",
    set: Mapping[str, Any] | Iterable[str] = (),
    substitute: Mapping[str, str | Path] | Iterable[str] = (),
    sweep: Mapping[str, Sequence[Any]] | Iterable[str] = (),
    dry_run: bool = False,
    jobs: int | None = None,
    tensorboard: bool = False,
    slurm: bool = False,
    partition: str | None = None,
    time: str | int | None = None,
    gpus: str | int | None = None,
    cpus: int | None = None,
    sbatch: Mapping[str, Any] | Iterable[str] = (),
) -> list[Record]:
    """Trains and scores whatever is not yet done, and returns every run's record, failed ones included.

    The options are those of `bench run`. The budget is `paper` unless given, but `quick` for `demo`. `dry_run` prints
    the plan and returns no records; `slurm` returns once the runs are queued. Raises `BadInput`, before any training,
    with all that is wrong.
    """
    problems = Problems()
    request = planning.Request(
        str(sequence),
        _listed(methods),
        _seeds(seeds, problems),
        budget,
        Path(data_dir).expanduser() if data_dir else data.default_data_dir(),
        _pairs(set, "--set KEY=VALUE", problems),
        {
            name: Path(path).expanduser()
            for name, path in _pairs(substitute, "--substitute DATASET=PATH", problems).items()
        },
        {key: _listed(v) if isinstance(v, str) else v for key, v in _pairs(sweep, "--sweep KEY=A,B", problems).items()},
    )
    target = torch.device("cpu")
    cluster = Cluster(partition, time, gpus, cpus, sbatch_options(sbatch))
    with problems.gather():
        if slurm:
            parameters = cluster.parameters(str(device), Path(out).expanduser())
        else:
            target = find_device(str(device))
    if cluster != Cluster() and not slurm:
        problems.add("--partition, --time, --gpus, --cpus and --sbatch describe SLURM jobs. Add --slurm.")
    if jobs is not None and jobs < 1:
        problems.add("--jobs must be 1 or more.")
    if tensorboard:
        with problems.gather():
            require_tensorboard()
    if dry_run:
        print(describe_plan(request, Path(out).expanduser(), target, problems))
        return []
    runs = planning.plan(request, Path(out).expanduser(), target, problems)
    for each in runs:
        with problems.gather():
            current_record(each)
    problems.report()
    if slurm:
        submit(runs, parameters, str(device), jobs, tensorboard)
    elif jobs and jobs > 1:
        run_in_workers(runs, worker_devices(str(device), target, jobs), tensorboard)
    else:
        run_here(runs, target, tensorboard=tensorboard)
    return [current_record(each) for each in runs]


def run_here(runs: Sequence[Run], device: torch.device, rescore: bool = False, tensorboard: bool = False) -> None:
    """In this process, leaving the caller's random state as it was."""
    lanes = min(len(runs), lanes_for(runs, device))
    with Display(len(runs)) as display, random_state_kept(device):
        run_together([execute(each, device, display, lanes - 1, rescore, tensorboard) for each in runs], device, lanes)


def lanes_for(runs: Sequence[Run], device: torch.device) -> int:
    """How many runs share a GPU: as many as fit in half of its free memory."""
    if device.type != "cuda":
        return 1

    def need(each: Run) -> float:
        world, sizes = each.setup.world, [task.train.pixels.nbytes for task in each.tasks]
        networks = world.width * (world.size / 32) ** 2 * world.batch_size / 64 if world.convolutional else 0
        return 1.5e9 + 3e9 * networks + 2 * max(sum(sizes), 3 * max(sizes))

    return max(1, min(MOST_LANES, int(torch.cuda.mem_get_info(device)[0] / 2 / max(map(need, runs), default=1))))


def _listed(given: str | Path | Iterable[Any]) -> list[str]:
    parts = given.split(",") if isinstance(given, str) else [given] if isinstance(given, Path) else given
    return list(dict.fromkeys(text for part in parts if (text := str(part).strip())))


def _seeds(given: int | str | Iterable[int], problems: Problems) -> list[int]:
    try:
        return list(dict.fromkeys(int(seed) for seed in _listed([given] if isinstance(given, int) else given)))
    except ValueError:
        problems.add(f"Seeds are whole numbers, as in --seeds 0,1,2, not {given!r}.")
        return [0]


def _pairs(given: Mapping[str, Any] | Iterable[str], form: str, problems: Problems) -> dict[str, Any]:
    if isinstance(given, Mapping):
        return dict(given)
    pairs = {}
    for text in [given] if isinstance(given, str) else given:
        key, equals, value = (part.strip() for part in text.partition("="))
        if key and equals:
            pairs[key] = value
        else:
            problems.add(f"Write {form}, not {text!r}.")
    return pairs
