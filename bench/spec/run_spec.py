"""One run, as another process or a later command takes it up."""

import os
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel

SPEC_FILE = "job.json"


class RunSpec(BaseModel):
    """Kept in the run's folder. Unlike the record, it holds this machine's paths."""

    sequence: str
    method: str
    method_file: Path | None = None
    seed: int = 0
    budget: str = "paper"
    overrides: dict[str, Any] = {}
    method_overrides: dict[str, Any] = {}
    data_dir: Path
    substitutes: dict[str, Path] = {}
    folder: Path | None = None

    def found_in(self, folder: Path) -> Self:
        """A path that is gone is looked for where it would be had it moved along with the run's folder."""

        def follow(path: Path) -> Path:
            if not self.folder or not path.is_absolute() or path.exists() or path.anchor != self.folder.anchor:
                return path
            moved = Path(os.path.normpath(folder / os.path.relpath(path, self.folder)))
            return moved if moved.exists() else path

        places = {
            "sequence": str(follow(Path(self.sequence))),
            "method_file": self.method_file and follow(self.method_file),
            "data_dir": follow(self.data_dir),
            "substitutes": {name: follow(path) for name, path in self.substitutes.items()},
        }
        return self.model_copy(update=places | {"folder": folder})
