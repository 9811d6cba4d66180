"""One task on its way from a dataset to the cache: its split so far, the checks on it, and its summary."""

import hashlib
import math
import shutil
from collections.abc import Iterable, Iterator, Mapping

import numpy as np

from bench.data import classes, ranges
from bench.data.cache import Cache, Stored, key_of, nearest_existing
from bench.data.folders import PIXEL_MAX_FILE
from bench.data.origins import Origin
from bench.data.pixels import Conversion
from bench.data.reader import Reader
from bench.data.sources import Part, listed
from bench.data.splits import Choice, Selection, choose, for_testing, for_validation, limited
from bench.errors import BadInput, Problems
from bench.spec.sequence import Task, TaskSequence, sequence_names

_SAMPLE = 1_000


class Draft:
    """Making one checks all that can be checked without decoding an image."""

    def __init__(
        self,
        sequence: TaskSequence,
        task: Task,
        origin: Origin,
        selection: Selection,
        numbers: Mapping[str, int],
        cache: Cache,
    ) -> None:
        self.sequence, self.task, self.origin, self.selection, self.numbers = sequence, task, origin, selection, numbers
        self.source = source = origin.source
        self.withheld = self.unscored = self.clipped = 0
        self.has_masks = False
        # A task's key describes its own dataset, not a substitute.
        self.pixel_max = source.pixel_max if origin.is_substitute else task.pixel_max or source.pixel_max
        invert, mirror = source.invert != (task.transform == "invert"), task.transform == "mirror"
        crop = source.crop if origin.is_substitute and task.crop != "square" else task.crop or source.crop
        conversion = Conversion(
            sequence.size, sequence.channels, crop, invert, mirror, self.pixel_max, selection.enlarge
        )
        self.reader = Reader(task.name, origin, conversion, cache)

        self.labels = classes.kept(task, source, numbers)
        counts_may_fall_short = origin.is_substitute or sequence.name in sequence_names()
        self.split = for_testing(source, task, self.labels, at_most_a_tenth=counts_may_fall_short)
        self.shortfalls = self._shortfalls()
        if self.shortfalls and not counts_may_fall_short:
            raise BadInput(*(f"Task {task.name!r}: {each} in {origin.path}. Lower it." for each in self.shortfalls))
        planned = self.split if selection.split == "test" else for_validation(self.split.train, source, self.labels)
        self._check_labels(planned.train, planned.test)
        self.require_images(self.split.train, self.split.test)
        self.require_images(planned.train, planned.test)
        self.choice = choose(planned, selection)
        needed = (len(self.choice.train) + len(self.choice.test)) * math.prod(self.reader.shape)
        # Its size and not what is free, since the task may be in the cache already.
        if needed > (disk := shutil.disk_usage(nearest_existing(cache.root)).total):
            raise BadInput(
                f"Task {task.name!r} would take {needed / 2**30:.1f} GiB, and the disk of {cache.root} holds "
                f"{disk / 2**30:.1f} GiB. Use another --data-dir, a smaller size, or `--set train_limit=N`."
            )
        self.reader.expect(self.choice.train)
        self.reader.expect(self.choice.test)

    def _shortfalls(self) -> list[str]:
        counts = {"train_count": (self.task.train_count, self.split.train)}
        counts["test_count"] = self.task.test_count, self.split.test
        return [
            f"{key} is {asked:,}, and there are only {len(part):,}"
            for key, (asked, part) in counts.items()
            if asked and asked > len(part)
        ]

    def _check_labels(self, *parts: Part) -> None:
        limit, name, path = self.sequence.classes, self.task.name, self.origin.path
        if (self.task.labels or self.task.split_by_class or limit) and any(part.labels is None for part in parts):
            raise BadInput(
                f"Task {name!r} needs labels, and {path} has none"
                + "".join(f" ({note})" for note in self.source.notes)
                + ". An .npz holds them as whole numbers, names or one-hot rows in train_labels and test_labels; "
                "a folder keeps each image in a subfolder for its class."
            )
        found = classes.present(*map(self.numbered, parts))
        if limit and found and not 0 <= found[0] <= found[-1] < limit:
            named = (
                " A class that has only a name takes a number that no other class of the sequence has. "
                "Raise `classes`, or name the classes by their numbers."
            )
            raise BadInput(
                f"Task {name!r}: {path} has labels from {found[0]} to {found[-1]}, and the sequence has {limit} "
                f"classes, numbered from 0.{'' if self.source.has_numbers else named}"
            )

    def require_images(self, train: Part, test: Part, when: str = "") -> None:
        if not len(train) or not len(test):
            among = f" of the classes {list(self.task.labels or self.labels)}" if self.labels else ""
            raise BadInput(
                f"Task {self.task.name!r} has {len(train)} training and {len(test)} {self.selection.split} "
                f"images{among}{when}. It needs at least one of each."
            )

    def numbered(self, part: Part) -> Part:
        return classes.renumbered(part, self.source, self.numbers)

    def hashes(self, part: Part) -> list[int]:
        return self.reader.facts(part)["hash"].tolist()

    def sample_size(self, share: float = 0) -> int:
        return max(_SAMPLE, math.ceil(share * len(self.split.train)))

    def settle_range(self) -> None:
        """Judged on the held-out images and on a sample of the training images that no limit changes."""
        parts, problems = (limited(self.split.train, self.sample_size()), self.split.test), Problems()
        for part in parts:
            with problems.gather():
                self.reader.facts(part)
        problems.report()
        for together in [parts] if self.split.is_seeded else [parts[:1], parts[1:]]:
            if not self.pixel_max and ranges.are_masks(np.concatenate([self.reader.facts(part) for part in together])):
                self.reader.read_as_masks(together[0])
                self.has_masks = True
            self.check_range(*together)

    def check_range(self, *parts: Part, is_sample: bool = True) -> None:
        """Images that a limit chose are checked only for values that cannot be right."""
        facts = np.concatenate([self.reader.facts(part) for part in parts])
        if np.isnan(facts["peak"]).any():
            paths = [path for part in parts for path in part.paths()]
            where = paths[int(np.isnan(facts["peak"]).argmax())] if paths else self.origin.path
            raise BadInput(f"{where} has negative or missing (NaN) values. Save the images with black at 0.")
        if not is_sample:
            facts = facts[facts["peak"] > facts["white"]]
            if self.pixel_max:
                self.clipped = len(facts)
                return
        if doubt := ranges.doubt(facts, is_stated=bool(self.pixel_max)):
            inside = "a number named pixel_max in the .npz" if self.origin.files else f"{PIXEL_MAX_FILE} in that folder"
            how = inside if self.origin.is_substitute else f"the task's key `pixel_max`, or with {inside}"
            raise BadInput(
                f"Task {self.task.name!r}: in {self.origin.path}, {doubt}. State the stored value that means white "
                f"(4095 for 12 bits, say) with {how}."
            )

    def store(self) -> tuple[str, Stored]:
        """The chosen images, and their key in the cache."""
        parts = {"train": self.choice.train, "test": self.choice.test}
        files: dict[str, Iterable[np.ndarray]] = {
            f"{name}.pixels": self.reader.pixels(part) for name, part in parts.items()
        }
        content = hashlib.sha256()
        if self.sequence.binary:
            files["test.pixels"] = self._binarise(files["test.pixels"], self.choice)
            content.update(self.choice.test_positions.tobytes())
        for name, part in parts.items():
            if self.sequence.classes and (labels := self.numbered(part).labels) is not None:
                files[f"{name}.labels"] = [labels.astype("<i8")]
                content.update(labels.tobytes())
        key = key_of([self.reader.key(part) for part in parts.values()], list(files), content.hexdigest())
        cache = self.reader.cache
        return key, cache.load(key) or cache.fill(key, list(self.reader.shape), lambda: files)

    def _binarise(self, blocks: Iterable[np.ndarray], choice: Choice) -> Iterator[np.ndarray]:
        thresholds = choice.binary_thresholds(math.prod(self.reader.shape)).reshape(-1, *self.reader.shape)
        for block in blocks:
            yield (block > thresholds[: len(block)]) * np.uint8(255)
            thresholds = thresholds[len(block) :]

    def summary(self, stored: Stored) -> str:
        train, test = (
            f"{len(chosen):,}" + (f" of {len(whole):,}" if len(chosen) < len(whole) else "")
            for chosen, whole in ((self.choice.train, self.split.train), (self.choice.test, self.split.test))
        )
        split = "a seeded" if self.split.is_seeded else "the official" if self.origin.is_official else "its own"
        names = {label: name for name, label in self.source.class_names.items()}
        found = [names.get(label, label) for label in classes.present(self.split.train, self.split.test)]
        shown = listed(found, 50 if self.task.part else 5)
        white = (
            f" (stored white is {self.pixel_max:g})" if self.pixel_max else " (from masks of 0 and 1)" * self.has_masks
        )
        facts = [
            f"{train} training and {test} {self.selection.split} images, by {split} split",
            found and f"{len(found):,} {'class' if len(found) == 1 else 'classes'} ({shown})",
            f"pixels {stored.extremes[0]} to {stored.extremes[1]}{white}",
            self.clipped and f"{self.clipped:,} training images clipped at pixel_max",
            *self.shortfalls,
            self.withheld and f"{self.withheld:,} copies of test images withheld from training",
            self.unscored and f"{self.unscored:,} test images left out, since an official dataset trains on them",
            self.source.validation and self.selection.split == "test" and "its validation images are not used",
            *self.source.notes,
        ]
        return " ".join(f"{self.task.name}: {'; '.join(str(fact) for fact in facts if fact)}".splitlines())
