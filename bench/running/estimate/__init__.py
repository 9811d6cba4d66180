"""What a command will take, before it starts: `--dry-run`, the warning of a long run, and a SLURM job's memory."""

from collections.abc import Collection, Mapping, Sequence

import torch
from rich.filesize import decimal
from tabulate import tabulate

from bench import data
from bench.data.catalogue import DATASETS, footprint, release
from bench.precision import describe
from bench.running.estimate.apart import needs_apart
from bench.running.estimate.extraction import EXTRACTORS
from bench.running.estimate.needs import Needs, prepared_bytes, sizes_of
from bench.running.estimate.speeds import H100, Speed, this_processor
from bench.running.planning import Planner
from bench.running.run import Run
from bench.running.setup import Setup
from bench.spec.budgets import BUDGETS
from bench.spec.sequence import TaskSequence

DAY = 86_400
WORTH_COUNTING_FROM = 2e4
"""Images through the paper-size 32x32 networks. Fewer take minutes, to which a rehearsal would add seconds."""
CPU = torch.device("cpu")


def describe_plan(planner: Planner) -> str:
    planner.problems.report()
    assert planner.sequence is not None
    missing = data.missing(planner.sequence, planner.data_dir, planner.substitutes)
    runs = [] if missing else planner.runs()
    planner.problems.report()
    planned = [(run.setup, run.name, run.is_complete()) for run in runs] or [
        (setup, f"{setup.sequence.name}_{setup.method.name}_seed{seed}", False)
        for setup in planner.setups
        for seed in planner.seeds
    ]
    prepared = {id(run.setup): run.prepared for run in runs}
    to_do = _needs([setup for setup, _, is_done in planned if not is_done], prepared)
    speeds, pending = (this_processor(), H100), iter(to_do)
    rows = [
        [name, planner.budget, *(["done"] if is_done else _cells(next(pending), speeds))]
        for _, name, is_done in planned
    ]
    known = [needs for needs in to_do if needs]
    here, on_h100 = (roughly(total_seconds(known, speed)) for speed in speeds)
    lines = [
        *planner.notices,
        tabulate(rows, ["run", "budget", "this CPU", "one H100", "RAM", "GPU memory"], disable_numparse=True),
        "",
        f"About {here} on this CPU ({describe(CPU)}) or {on_h100} on one H100, one run at a time.",
        "These are estimates, from counted operations, a short trial of this CPU and recorded timings of an H100.",
    ]
    if None in to_do:
        lines.append("A run marked unknown is left out: its method failed on made-up images. Try `bench check`.")
    if any(setup.protocol.bound_points for setup in planner.setups):
        lines.append("Measuring the bounds is left out.")
    lines += _storage(planner, planner.sequence, runs, sum(needs.disk for needs in known))
    lines += [f"Stand-in: {path.name} for {dataset}." for dataset, path in planner.substitutes.items()]
    return "\n".join([*lines, *(f"Missing: {problem}" for problem in missing)])


def needs_if_long(runs: Sequence[Run]) -> dict[str, Needs]:
    """Of the unfinished runs, by name. Nothing is counted for a small command."""
    left = [run for run in runs if not run.is_complete()] if sum(map(_rough_work, runs)) >= WORTH_COUNTING_FROM else []
    if sum(map(_rough_work, left)) < WORTH_COUNTING_FROM:
        return {}
    return {run.name: needs for run, needs in zip(left, needs_of_runs(left), strict=True) if needs}


def long_run_warning(known: Collection[Needs], budget: str) -> str | None:
    """For runs that will take a day or more on this CPU."""
    if not known or (seconds := total_seconds(known, this_processor())) < DAY:
        return None
    smaller = [f"--budget {name}" for name in BUDGETS[BUDGETS.index(budget) + 1 :]]
    return (
        f"From the start, these runs take about {roughly(seconds)} on this CPU, one at a time, or "
        f"{roughly(total_seconds(known, H100))} on one H100 (estimates). Ctrl-C stops them."
        + f" Smaller budgets: {', '.join(smaller)}; --dry-run gives the time of each."
        * bool(smaller)
    )


def needs_of_runs(runs: Sequence[Run]) -> list[Needs | None]:
    return _needs([run.setup for run in runs], {id(run.setup): run.prepared for run in runs})


def _needs(setups: Sequence[Setup], prepared: Mapping[int, Sequence[data.TaskData]]) -> list[Needs | None]:
    """Each setup is rehearsed once, for all its seeds."""
    distinct = {id(setup): (setup, sizes_of(setup, prepared.get(id(setup), ()))) for setup in setups}
    found = dict(zip(distinct, needs_apart(list(distinct.values())), strict=True))
    return [found[id(setup)] for setup in setups]


def total_seconds(runs: Collection[Needs], speed: Speed) -> float:
    once = max((needs.shared @ speed.plain for needs in runs), default=0)
    return sum(needs.seconds(speed) for needs in runs) + float(once)


def roughly(seconds: float) -> str:
    unit, name = next((pair for pair in [(DAY, "days"), (3600, "h"), (60, "min")] if seconds >= 2 * pair[0]), (1, "s"))
    return f"{float(f'{seconds / unit:.2g}'):,.15g} {name}"


def _rough_work(run: Run) -> float:
    world, protocol = run.setup.world, run.setup.protocol
    draws = protocol.eval_samples / 10 * any("eval_samples" in score.options for score in run.setup.scores)
    images = sum(len(task.train) * protocol.epochs + len(task.test) * draws for task in run.prepared)
    return images * (max(world.width**2, 0.02) * (world.size / 32) ** 2 if world.convolutional else 0.01)


def _cells(needs: Needs | None, speeds: Sequence[Speed]) -> list[str]:
    if not needs:
        return ["unknown"]
    return [*(roughly(needs.seconds(speed)) for speed in speeds), *map(_bytes, (needs.memory, needs.gpu_memory))]


def _bytes(size: float) -> str:
    return decimal(round(size), precision=int(size >= 1e9))


def _storage(planner: Planner, sequence: TaskSequence, runs: Sequence[Run], run_bytes: float) -> list[str]:
    absent = {
        name: footprint(name, sequence.size)
        for task in sequence.tasks
        if (name := release(task.dataset, sequence.size)) in DATASETS
        and data.missing(sequence.model_copy(update={"tasks": [task]}), planner.data_dir, planner.substitutes)
        and not (task.path or task.dataset in planner.substitutes)
    }
    lines = []
    if absent:
        each = ", ".join(f"{name} {_bytes(size.download)}" for name, size in absent.items())
        lines.append(f"To download: about {_bytes(sum(size.download for size in absent.values()))} ({each}).")
    names = dict.fromkeys(name for setup in planner.setups for name in setup.extractors())
    if weights := [f"{name} {_bytes(size)}" for name in names if (size := EXTRACTORS[name].weight_bytes)]:
        lines.append(f"Feature extractors, downloaded on first use: {', '.join(weights)}.")
    unprepared = [] if runs else [prepared_bytes(setup, sizes_of(setup)) for setup in planner.setups]
    in_data = sum(size.unpacked for size in absent.values()) + max(unprepared, default=0)
    more = f"{_bytes(in_data)} more in {planner.data_dir}, and " * bool(in_data)
    return [*lines, f"Disk: about {more}{_bytes(run_bytes)} in {planner.out}."]
