"""Stops a run at a checkpoint, on request."""

from collections.abc import Callable
from pathlib import Path

from bench.training.checkpoint import Timer
from bench.training.sharing import Work


def checkpoints(folder: Path) -> set[tuple[str, int, int]]:
    """Differs after each save."""
    return {(path.name, (stat := path.stat()).st_ino, stat.st_mtime_ns) for path in folder.glob("[!.]*.safetensors")}


def until_asked(work: Work[None], folder: Path, asked: Callable[[], bool]) -> Work[None]:
    """`work`, which saves in `folder`; once `asked`, only as far as its next checkpoint, which is then due at once."""
    before = None
    try:
        for event in work:
            if before is None and asked():
                before, Timer.hurried = checkpoints(folder), True
            elif before is not None and checkpoints(folder) - before:
                return
            yield event
    finally:
        Timer.hurried = False
        work.close()
