"""Finished runs, opened again."""

from pathlib import Path

from bench.api import run_here
from bench.errors import BadInput, Problems
from bench.method import Method, World
from bench.precision import find_device
from bench.records import Record, read_record, read_records
from bench.running import registry
from bench.running.planning import load_extractors
from bench.running.run import JOB_FILE, Job, Run, checked
from bench.training.checkpoint import MODEL_FILE
from bench.training.seeds import random_state_kept
from bench.training.stepper import Engine
from bench.training.trainer import Trainer


def load_model(
    dir: str | Path,
    sequence: str | None = None,
    method: str | None = None,
    seed: int | None = None,
    run: str | None = None,
    device: str = "cpu",
    file: str | Path | None = None,
) -> Method:
    """The trained model of the one run in `dir` that matches, in eval mode. `file` says where its source is now."""
    folder, record = find_run(Path(dir), sequence=sequence, method=method, seed=seed, run=run)
    if record.status != "done" or not (folder / MODEL_FILE).exists():
        raise BadInput(f"{folder} holds no finished model. Train one with: {record.command}")
    source = Path(file) if file else read_job(folder).method_file if (folder / JOB_FILE).exists() else None
    entries = registry.from_file(source) if source else [registry.find(record.method)]
    entry = next((each for each in entries if each.name == record.method), None)
    if entry is None or entry.source_hash != record.method_hash:
        raise BadInput(f"{record.method}'s source has changed since {record.run}. Pass its old copy as file=.")
    settings, world = checked(entry.kind.Settings, record.method_settings, "setting"), World(**record.world)
    engine = Engine(find_device(device))
    with random_state_kept(engine.device):
        return Trainer(lambda: entry.kind(settings, world), record.seed, engine, folder).method


def find_run(root: Path, **wanted: object) -> tuple[Path, Record]:
    records = read_records(root)
    asked = {key: value for key, value in wanted.items() if value is not None}
    found = [pair for pair in records if all(getattr(pair[1], key) == value for key, value in asked.items())]
    if len(found) != 1:
        names = ", ".join(record.run for _, record in (found or records)[:20]) or "none"
        raise BadInput(f"{len(found)} runs in {root} match {asked}. Choose one with run=, from: {names}.")
    return found[0]


def read_job(folder: Path) -> Job:
    try:
        return Job.model_validate_json((folder / JOB_FILE).read_bytes())
    except (OSError, ValueError) as error:
        raise BadInput(f"{folder} has no readable {JOB_FILE}; give `bench run` the run's options again.") from error


def reopen(folder: Path, data_dir: Path | None = None, **overrides: object) -> Run:
    """The run in a folder, with its data. `overrides` may only change what is measured."""
    job = read_job(folder)
    job = job.model_copy(update={"overrides": job.overrides | overrides, "data_dir": data_dir or job.data_dir})
    run = Run.of(job, folder.resolve().parent)
    if reason := run.setup.refusal():
        raise BadInput(f"{folder} cannot be scored so: {reason}.")
    if run.name != folder.resolve().name:
        raise BadInput(f"{folder} no longer matches its data, method or settings, which now make {run.name}.")
    return run


def evaluate(root: Path, device: str, data_dir: Path | None, **overrides: object) -> list[Record]:
    """Scores every finished run in `root` again, from its saved model."""
    problems, runs = Problems(), []
    target = find_device(device)
    for folder, record in read_records(root):
        if record.status == "done":
            with problems.gather():
                if not (folder / MODEL_FILE).exists():
                    raise BadInput(f"{folder} has no {MODEL_FILE} to score. Train it with: {record.command}")
                runs.append(reopen(folder, data_dir, **overrides))
    if not runs and not problems.found:
        problems.add(f"{root} holds no finished run. `bench status {root}` shows what is there.")
    load_extractors([run.setup for run in runs], target, problems)
    problems.report()
    run_here(runs, target, rescore=True)
    return [read_record(run.folder) for run in runs]
