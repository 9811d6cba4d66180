"""`bench score`: puts samples that were made elsewhere into a record, beside the runs of the same conditions."""

import shlex
import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from filelock import Timeout
from torch import Tensor

from bench import data, provenance
from bench.data.sources import listed
from bench.errors import BadInput, Problems, unknown
from bench.evaluation import catalogue
from bench.evaluation.evaluator import SCORES_FILE
from bench.evaluation.features import chosen_rows
from bench.evaluation.samples import share_of
from bench.method import Ability, Method, Settings, World
from bench.metrics import load_extractor
from bench.precision import find_device
from bench.records import Record, write_record
from bench.running import registry
from bench.running.folder_index import FolderIndex
from bench.running.folders import lock
from bench.running.from_python.sequence import sequence_file
from bench.running.run import Run
from bench.running.sample_files import SampleFiles
from bench.running.setup import Setup
from bench.spec import budgets
from bench.spec.request import GivenSequence, Pairs
from bench.spec.run_spec import RunSpec
from bench.spec.sequence import TaskSequence, load_sequence
from bench.spec.settings import pairs, unset
from bench.training.seeds import random_state_kept
from bench.training.sharing import run_together

SUMMARIES = {score.scorer for score in catalogue.SCORES if score.builds_on}
OR_WITHOUT_LABELS = "If the model was not asked for classes, add --ignore-labels."


class OutsideSettings(Settings):
    conditional: bool = False


class Outside(Method[OutsideSettings]):
    """Stands in for the model that made the samples."""

    version = 0

    @classmethod
    def abilities(cls, settings: Any, world: World) -> set[Ability]:
        return {Ability.SAMPLE, Ability.SAMPLE_CLASS} if settings.conditional else {Ability.SAMPLE}


def score(
    sequence: GivenSequence,
    name: str,
    samples: str | Path,
    after_task: int | None = None,
    seed: int = 0,
    budget: str | None = None,
    out: str | Path = "runs",
    set: Pairs = None,
    substitute: Pairs = None,
    ignore_labels: bool = False,
    data_dir: str | Path | None = None,
    device: str = "auto",
) -> Record:
    """Scores the samples of a model that had learned `after_task` tasks, or else all, and returns its record.

    The options are those of `bench score`. Raises `BadInput` before anything is written.
    """
    folder = Path(data_dir or data.default_data_dir()).expanduser().resolve()
    sequence = sequence_file(sequence, folder)
    target, tasks, out = find_device(str(device)), load_sequence(sequence), Path(out).expanduser()
    after_task, problems = len(tasks.tasks) if after_task is None else after_task, Problems()
    spec = RunSpec(
        sequence=str(sequence),
        method=name,
        budget=(budget or tasks.budget).lower(),
        overrides={key: unset(value) for key, value in pairs(set, "--set KEY=VALUE", problems).items()},
        data_dir=folder,
        substitutes={
            dataset: Path(path).expanduser().absolute()
            for dataset, path in pairs(substitute, "--substitute DATASET=PATH", problems).items()
        },
    )
    _check_options(spec, tasks, after_task, seed, out, problems)
    with problems.gather():
        files = SampleFiles.open(Path(samples).expanduser())
    problems.report()
    uses_labels = bool(tasks.classes) and not ignore_labels
    if uses_labels and files.label_problem:
        raise BadInput(f"{files.path}: {files.label_problem}. {OR_WITHOUT_LABELS}")
    conditional = uses_labels and files.part.labels is not None
    with random_state_kept(target):
        setup = _setup(spec, tasks, conditional)
        run = Run(setup, seed, setup.prepare_data(), out)
        run.blank_record.outside = True
        run.blank_record.command = _command(run, files, ignore_labels)
        run.folder = FolderIndex(out).of(run.blank_record)
        run.evaluator.require_enough_images(ceiling=False)
        images = files.read(_choose(files, run, after_task, conditional), setup.world)
        load_extractor(setup.protocol.fid_extractor, target)
        kind = "class-conditional" if conditional else "unconditional"
        notice = f"{files.path}: {len(images):,} of {len(files.part):,} samples, as {kind}, after task {after_task}"
        print(notice, *files.notes, sep="; ", file=sys.stderr)
        try:
            with lock(run.folder):
                return _measure(run, after_task, images, files.checksum(), target)
        except Timeout:
            raise BadInput(f"Another process is scoring {run.name}. Give this command again when it ends.") from None


def _check_options(
    spec: RunSpec, sequence: TaskSequence, after_task: int, seed: int, out: Path, problems: Problems
) -> None:
    with problems.gather():
        registry.require_fit_name(spec.method)
    if spec.method.lower() in [*registry.built_in(), *registry.installed_names()]:
        problems.add(f"{spec.method!r} is the name of a method here. Choose another, such as {spec.method}-outside.")
    if spec.budget not in budgets.BUDGETS:
        problems.add(unknown("budget", spec.budget, budgets.BUDGETS))
    if not 1 <= after_task <= len(sequence.tasks):
        problems.add(f"--after-task counts the tasks learned: from 1 to {len(sequence.tasks)}, not {after_task}.")
    if seed < 0:
        problems.add(f"A seed is a whole number from 0, not {seed}.")
    if blocked := next((path for path in (out, *out.parents) if path.is_file()), None):
        problems.add(f"{blocked} is a file. Give --out a folder.")


def _setup(spec: RunSpec, sequence: TaskSequence, conditional: bool) -> Setup:
    """The sequence keeps its headline, so that outside samples never change what orders a table."""
    method = registry.NamedMethod(spec.method, Outside, {"conditional": conditional})
    setup = Setup.of(spec, sequence, method)
    if not any(score.is_of_samples for score in setup.asked):
        more = spec.overrides | {"metrics": catalogue.ALL_OF_SAMPLES}
        setup = Setup.of(spec.model_copy(update={"overrides": more}), sequence, method)
    return replace(setup, asked=[score for score in setup.asked if score.is_of_samples])


def _command(run: Run, files: SampleFiles, ignore_labels: bool) -> str:
    options = {"--methods": "--name", "--seeds": "--seed"}
    words = [options.get(word, word) for word in shlex.split(run.blank_record.command)[2:]]
    return shlex.join(["bench", "score", *words, "--samples", files.path.name, *["--ignore-labels"] * ignore_labels])


def _choose(files: SampleFiles, run: Run, after_task: int, conditional: bool) -> np.ndarray:
    """A random sample for each reference image, and of its class if they are conditional. None is taken twice."""
    learned = list({task.name: task for task in run.tasks[:after_task]}.values())
    each = share_of(run.setup.protocol.fid_images, learned)
    given, asked = np.zeros(len(files.part), np.int64), np.zeros((len(learned), each), np.int64)
    if conditional:
        given = np.asarray(files.part.labels)
        asked = np.stack([np.asarray(task.test.labels)[chosen_rows(task.test, each)] for task in learned])
        _require_learned_classes(files, learned, after_task)
    shuffled = np.random.default_rng([run.seed, after_task]).permutation(len(given))
    rows = np.full(asked.shape, -1)
    for label in np.unique(asked):
        # The first images of every task come first, as they do in a smaller reference.
        places, pool = np.flatnonzero(label == asked.T), shuffled[given[shuffled] == label]
        rows.T.flat[places[: len(pool)]] = pool[: len(places)]
    if (rows >= 0).all():
        return rows.flatten()
    label = asked[rows < 0][0]
    enough = len(learned) * int((rows < 0).any(0).argmax())
    fewest = max(2 * len({task.name for task in run.tasks}), *(score.fewest_images for score in run.setup.scores))
    fewer = f", or add --set fid_images={enough}, as must the runs to compare with" if enough >= fewest else ""
    raise BadInput(
        f"{files.path} has {(given == label).sum():,} samples{f' of class {label}' * conditional}, and the reference "
        f"after task {after_task} needs {(asked == label).sum():,}. Give more{fewer}."
        + f" {OR_WITHOUT_LABELS}"
        * conditional
    )


def _require_learned_classes(files: SampleFiles, learned: Sequence[data.TaskData], after_task: int) -> None:
    """Numbered folders may as well be tasks or batches."""
    known = np.unique(np.concatenate([np.asarray(side.labels) for task in learned for side in (task.train, task.test)]))
    if len(strangers := np.setdiff1d(np.asarray(files.part.labels), known)):
        raise BadInput(
            f"{files.path} has samples of class {listed(strangers)}, and after task {after_task} a model knows only "
            f"{listed(known)}. Remove them, or correct --after-task. {OR_WITHOUT_LABELS}"
        )


def _measure(run: Run, after_task: int, images: Tensor, checksum: str, device: torch.device) -> Record:
    record, model, end = run.record(), run.setup.build().to(device), len(run.tasks)
    for view in [record, *record.other_tests]:
        if any(old.after_task == after_task and old.model != checksum for old in view.scorings):
            for old in [old for old in view.scorings if old.after_task == after_task or old.scorer in SUMMARIES]:
                view.discard(old)

    def draw(places: range, labels: Tensor | None) -> Tensor:
        return images[places.start : places.stop]

    def measure(summaries: bool, place: int, of: str | None) -> None:
        scores = [score for score in run.setup.scores if bool(score.builds_on) == summaries]
        work = replace(run.evaluator, scores=scores).measure(record, model, place, of, again=True, outside=draw)
        run_together([work], device)

    measure(False, after_task, checksum)
    checksums = {scoring.after_task: scoring.model for scoring in record.scorings}
    if len(checksums) == end:
        measure(True, end, checksums[end])
    record.measurements = [row for row in record.measurements if catalogue.declared(row.metric).is_of_samples]
    record.status, record.commit, record.versions = "done", provenance.commit(), provenance.versions()
    write_record(run.folder, record)
    (run.folder / SCORES_FILE).unlink(missing_ok=True)
    return record
