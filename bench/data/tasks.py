"""Prepares the tasks of a sequence: checks them all, keeps test images out of training, and fills the cache."""

import json
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import astuple, dataclass, replace
from pathlib import Path
from typing import Literal

from bench.data import classes, copies
from bench.data.cache import Cache, key_of, stamp
from bench.data.draft import Draft
from bench.data.images import TaskData
from bench.data.origins import Origin, data_folder, locate
from bench.data.reader import FEW_IMAGES, VERSION
from bench.data.splits import Selection, choose, for_validation
from bench.errors import BadInput, Problems, unknown
from bench.spec.sequence import Task, TaskSequence
from bench.spec.settings import Enlargement

_ONCE_APART = ", once copies of an image are kept on one side of every split in the sequence"

Entry = tuple[str, int, str]
"""A prepared task's key in the cache, its count of withheld images and its summary."""


def prepare(
    sequence: TaskSequence,
    data_dir: Path,
    substitutes: Mapping[str, Path],
    *,
    split: Literal["test", "validation"] = "test",
    train_limit: int | None = None,
    test_limit: int | None = None,
    enlarge: Enlargement = "bilinear",
) -> list[TaskData]:
    """The images of each task, in order. Raises BadInput with every problem found, and downloads nothing.

    With `split="validation"`, `test` is the user's validation set, or else a seeded tenth of the training set. On a
    binary sequence training pixels stay grey, and test pixels are drawn once as 0 or 255.
    """
    if any(limit is not None and limit < 1 for limit in (train_limit, test_limit)):
        raise BadInput("train_limit and test_limit must be at least 1.")
    problems = Problems()
    problems.add(*_stray_substitutes(sequence, substitutes))
    origins = locate(sequence, data_dir, substitutes, problems)
    selection, cache = Selection(split, train_limit, test_limit, enlarge), Cache(data_folder(data_dir))
    are_official = all(origin.is_official for origin in origins.values())
    groups = [
        _Group(sequence, each, selection, cache, problems)
        for each in ([{task: origin} for task, origin in origins.items()] if are_official else [origins])
    ]
    prepared: dict[Task, TaskData] = {}
    pending = []
    for group in groups:
        with _gathering(problems):
            if found := group.recall():
                prepared |= found
            else:
                pending.append((group, group.drafts()))
    for group, drafts in pending:
        with _gathering(problems), ExitStack() as readers:
            for draft in drafts:
                readers.enter_context(closing(draft.reader))
            prepared |= group.finish(drafts)
    problems.report()
    return [prepared[task] for task in sequence.tasks]


@contextmanager
def _gathering(problems: Problems) -> Iterator[None]:
    with problems.gather():
        try:
            yield
        except (PermissionError, FileNotFoundError) as error:
            raise BadInput(f"{error.filename} cannot be opened: {error.strerror}. Mend or remove it.") from None


def _stray_substitutes(sequence: TaskSequence, substitutes: Iterable[str]) -> Iterator[str]:
    made_from = {task.name: task.dataset for task in sequence.tasks}
    for name in substitutes:
        if name in made_from.values():
            continue
        if name in made_from:
            yield f"--substitute {name}: that task is made from {made_from[name]}, so substitute {made_from[name]}."
        else:
            yield f"--substitute on {sequence.name}: {unknown('dataset', name, set(made_from.values()))}"


@dataclass
class _Group:
    """Tasks that are prepared together. With a user's data that is all of them, since copies and names cross tasks."""

    sequence: TaskSequence
    origins: dict[Task, Origin]
    selection: Selection
    cache: Cache
    problems: Problems
    key: str | None = None
    """Of the memo of its entries, which spares reading the datasets again."""

    def recall(self) -> dict[Task, TaskData] | None:
        # An official folder is too large to look at every file of it.
        if any(origin.is_official and not origin.files for origin in self.origins.values()):
            return None
        contents = {}
        with suppress(BadInput, OSError):  # `drafts` reports these, with those of the other tasks.
            for origin in set(self.origins.values()):
                contents[origin] = self.cache.digest(origin.files).hex() if origin.files else _folder_stamp(origin)
            tasks = [
                (task.model_dump(exclude={"path"}), origin.form, origin.is_substitute, contents[origin])
                for task, origin in self.origins.items()
            ]
            kind = self.sequence.model_dump(include={"name", "size", "channels", "binary", "classes"})
            self.key = key_of(VERSION, tasks, kind, astuple(self.selection))
        memo = self.key and self.cache.recall(self.key)
        return self._load(json.loads(memo)) if memo else None

    def _load(self, entries: list[Entry]) -> dict[Task, TaskData] | None:
        found = {}
        for task, (key, withheld, summary) in zip(self.origins, entries, strict=True):
            if (stored := self.cache.load(key)) is None:
                return None
            images = (task.name, stored.train, stored.test, stored.fingerprint, task.paper_range)
            found[task] = TaskData(*images, stored.train_fingerprint, withheld, summary, self.origins[task].release)
        return found

    def drafts(self) -> list[Draft]:
        sources, drafts = {}, []
        for task, origin in self.origins.items():
            with _gathering(self.problems):
                sources[task] = origin.source
        numbers = classes.numbering(sources, bool(self.sequence.classes))
        for task in sources:
            with _gathering(self.problems):
                drafts.append(Draft(self.sequence, task, self.origins[task], self.selection, numbers, self.cache))
        are_named = not any(source.has_numbers for source in sources.values())
        if self.sequence.classes and are_named and len(numbers) == 1 and not self.problems.found:
            raise BadInput(
                f"Every image of {self.sequence.name} is of the class {next(iter(numbers))!r}. "
                "Give each task the folder that holds the folders of its classes."
            )
        return drafts

    def finish(self, drafts: list[Draft]) -> dict[Task, TaskData]:
        tested = self._separate(drafts)
        if self.selection.split == "validation" and not self.problems.found:
            for draft in drafts:
                draft.split = for_validation(draft.split.train, draft.source, draft.labels)
                draft.require_images(draft.split.train, draft.split.test, _ONCE_APART)
            tested |= self._separate(drafts)
        if self.problems.found:
            return {}
        entries = []
        for draft in drafts:
            with _gathering(self.problems):
                draft.choice = choice = choose(draft.split, self.selection)
                if not draft.origin.is_official:
                    draft.check_range(choice.train, is_sample=False)
                    draft.choice = replace(choice, train=copies.withhold(draft, choice.train, tested))
                key, stored = draft.store()
                entries.append((key, draft.withheld, draft.summary(stored)))
                draft.reader.close()
        if self.problems.found:
            return {}
        if self.key:
            self.cache.remember(self.key, json.dumps(entries).encode())
        if (found := self._load(entries)) is None:
            raise OSError(f"{self.cache.root} changed while it was being written")
        return found

    def _separate(self, drafts: list[Draft]) -> set[int]:
        for draft in _own(drafts):
            # Once the run is refused anyway, only small tasks are worth searching for broken images.
            if not self.problems.found or len(draft.split.test) <= FEW_IMAGES:
                with _gathering(self.problems):
                    draft.settle_range()
        if self.problems.found or not _own(drafts):
            return set()
        tested = copies.separate(drafts)
        for draft in drafts:
            with self.problems.gather():
                draft.require_images(draft.split.train, draft.split.test, _ONCE_APART)
        return tested


def _own(drafts: list[Draft]) -> list[Draft]:
    return [draft for draft in drafts if not draft.origin.is_official]


def _folder_stamp(origin: Origin) -> str:
    source = origin.source
    return key_of([stamp(part.paths()) for part in source.parts], source.notes, source.pixel_max)
