"""Finished runs, opened again."""

from contextlib import suppress
from pathlib import Path

from bench.errors import BadInput
from bench.method import Method, World
from bench.precision import find_device
from bench.records import Record, read_records
from bench.running import registry
from bench.running.execution import open_model
from bench.running.folders import SOURCE_FOLDER
from bench.running.from_python import files
from bench.running.run import Run
from bench.running.sources import Source
from bench.spec.run_spec import SPEC_FILE, RunSpec
from bench.spec.sequence import load_sequence
from bench.spec.settings import TRAINING, HarnessSettings, checked, tagged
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
    folder, record = find_run(Path(dir).expanduser(), sequence=sequence, method=method, seed=seed, run=run)
    _require_a_model(record)
    if record.status != "done":
        raise BadInput(f"{folder} is not finished. The command that started it resumes it.")
    engine = Engine(find_device(device))
    with random_state_kept(engine.device):
        kind = _method_of(folder, record, Path(file) if file else None).kind
        settings, world = checked(kind.Settings, record.method_settings, "setting"), World(**record.world)
        return open_model(
            folder, record, lambda _: Trainer(lambda: kind(settings, world), record.seed, engine, folder), MODEL_FILE
        ).method


def find_run(root: Path, **wanted: object) -> tuple[Path, Record]:
    records = read_records(root)
    asked = {key: value for key, value in wanted.items() if value is not None}
    for key in asked.keys() & {"sequence", "method"}:
        if all(getattr(record, key) != asked[key] for _, record in records):
            asked[key] = str(asked[key]).lower()
    found = [pair for pair in records if all(getattr(pair[1], key) == value for key, value in asked.items())]
    if len(found) != 1:
        names = ", ".join(record.run for _, record in (found or records)[:20]) or "none"
        raise BadInput(f"{len(found)} runs in {root} match {asked}. Choose one with run= (--run), from: {names}.")
    return found[0]


def reopen(folder: Path, record: Record, data_dir: Path | None = None, **overrides: object) -> Run:
    """The run in a folder, with its data. `overrides` may only change what is measured."""
    _require_a_model(record)
    if not (folder / MODEL_FILE).exists():
        raise BadInput(f"It has no {MODEL_FILE}. Train it again, with: {record.command} --out ANOTHER_FOLDER")
    spec = _read_spec(folder)
    if (file := Path(spec.sequence)).parent.parent.name == files.FOLDER and not (
        file.is_file() and all(task.path.exists() for task in load_sequence(file).tasks if task.path)
    ):
        raise BadInput(
            f"Its sequence was given in Python, and the copy in {file.parents[1]} is gone. "
            "Call bench.run with it again, which restores the copy and trains nothing."
        )
    # The sequence or the budget may since have got other settings than the run had.
    defaults = {key: field.default for key, field in HarnessSettings.model_fields.items() if not field.is_required()}
    overrides = spec.overrides | tagged(defaults | record.protocol, TRAINING) | overrides
    spec = spec.model_copy(update={"overrides": overrides, "data_dir": data_dir or spec.data_dir})
    run = Run.rebuild(spec, _method_of(folder, record), to_score=True)
    run.evaluator.require_enough_images(record.ceiling)
    return run


def _require_a_model(record: Record) -> None:
    if record.outside:
        raise BadInput(f"{record.run} has scores of outside samples, and no model. `bench score` scores them again.")


def _read_spec(folder: Path) -> RunSpec:
    try:
        return RunSpec.model_validate_json((folder / SPEC_FILE).read_bytes()).found_in(folder.absolute())
    except (OSError, ValueError) as error:
        raise BadInput(
            f"{folder} has no readable {SPEC_FILE}. Give its `bench run` command again to restore it."
        ) from error


def _method_of(folder: Path, record: Record, given: Path | None = None) -> registry.NamedMethod:
    """From the user's own file while that holds the same code, and else from the folder's copy."""
    if not record.method_hash:
        return registry.find(record.method)

    def is_the_same(source: Source | None) -> bool:
        return source is not None and (source.file_hash == record.method_hash or source.code_hash == record.code_hash)

    copy = folder / SOURCE_FOLDER / (record.method_file or "")
    # Declared files may have changed beside an unchanged source.
    if given or not (record.files and copy.is_file()):
        with suppress(BadInput, OSError, SyntaxError):
            file = given or (_read_spec(folder).method_file if (folder / SPEC_FILE).exists() else None)
            if is_the_same(Source(file, file.parent) if file else registry.find(record.method).source):
                return registry.one_of(record.method, file)
    if not given and copy.is_file() and is_the_same(Source(copy, folder / SOURCE_FOLDER)):
        return registry.one_of(record.method, copy, folder / SOURCE_FOLDER)
    raise BadInput(
        f"{record.method}'s source has changed since {record.run}. Put it back, or give load_model its old file=."
    )
