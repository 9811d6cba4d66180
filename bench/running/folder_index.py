"""Finds a run's folder by what the records say, whichever release named it."""

from collections import defaultdict
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from bench.records import RECORD_FILE, Record, read_record
from bench.records.identity import Identity, digest


class FolderIndex:
    def __init__(self, out: Path) -> None:
        self.out, self.taken = out, set[Path]()
        self.new: dict[Path, Identity] = {}
        self.siblings: dict[str, list[Path]] = defaultdict(list)
        for path in sorted(out.glob(f"*/{RECORD_FILE}")):
            self.siblings[path.parent.name.rpartition("_")[0]].append(path.parent)
        self.record = cache(read_record)
        self.identity = cache(lambda folder: Identity(self.record(folder)))

    def of(self, wanted: Record) -> Path:
        identity, usual = Identity(wanted), self.out / wanted.run
        siblings = self.siblings[wanted.run.rpartition("_")[0]]
        for folder in [usual] * (usual in siblings) + siblings:
            if not self.identity(folder).differences(identity) and self.record(folder).seed == wanted.seed:
                self.taken.add(folder)
                return folder
        # The hash leaves a method's defaults out, and one of them has changed.
        folder = usual.with_name(f"{usual.name}-{digest(wanted.method_settings)[:4]}") if usual in siblings else usual
        self.new[folder] = identity
        return folder

    def restarts(self) -> Iterator[str]:
        for folder, identity in self.new.items():
            left = [other for other in self.siblings[folder.name.rpartition("_")[0]] if other not in self.taken]
            begun = [
                other for other in left if self.record(other).status != "done" and any(other.glob("*.safetensors"))
            ]
            if changes := {other.name: self.identity(other).differences(identity) for other in begun}:
                name = min(changes, key=lambda name: len(changes[name]))
                yield f"{folder.name} starts afresh. The unfinished {name} differs in: {', '.join(changes[name])}."
