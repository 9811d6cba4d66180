"""A run's losses, thinned to means over windows of steps. The windows double in width as the run grows."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np
from pydantic import BaseModel, ValidationError

from bench.errors import BadInput

CURVES_FILE = "curves.json"
MOST_WINDOWS = 512


class Curve(BaseModel):
    task: int
    phase: str
    term: str | None = None
    """None for the phase's whole loss."""
    steps: list[int] = []
    """The last step in each window at which it was computed, counted from 1 over the whole run."""
    counts: list[int] = []
    sums: list[float] = []

    @property
    def means(self) -> list[float]:
        return [total / count for total, count in zip(self.sums, self.counts, strict=True)]

    def extend(self, steps: np.ndarray, values: np.ndarray, width: int) -> None:
        """Adds one value at a time, so that no bit depends on how the steps were split between calls."""
        cuts = np.flatnonzero(np.diff((steps - 1) // width)) + 1
        for at, part in zip(np.split(steps, cuts), np.split(values, cuts), strict=True):
            if len(at):
                self._open(int(at[-1]), width)
                self.counts[-1] += len(part)
                self.sums[-1] = float(np.concatenate([self.sums[-1:], part]).cumsum()[-1])

    def widen(self, width: int) -> None:
        points, self.steps, self.counts, self.sums = zip(self.steps, self.counts, self.sums, strict=True), [], [], []
        for step, count, total in points:
            self._open(step, width)
            self.counts[-1] += count
            self.sums[-1] += total

    def _open(self, step: int, width: int) -> None:
        if self.steps and (self.steps[-1] - 1) // width == (step - 1) // width:
            self.steps[-1] = step
        else:
            self.steps.append(step)
            self.counts.append(0)
            self.sums.append(0.0)


class LossCurves(BaseModel):
    width: int = 1
    """Of a window, in steps."""
    curves: list[Curve] = []

    def add(self, task: int, before: int, stretches: Iterable[tuple[str, str | None, np.ndarray, np.ndarray]]) -> None:
        """Each stretch is a phase, a term, steps and values. The run took `before` steps before their step 1."""
        left = [(phase, term, steps + before, values) for phase, term, steps, values in stretches]
        known = {(curve.phase, curve.term): curve for curve in self.curves if curve.task == task}
        for phase, term, _, _ in sorted(left, key=lambda stretch: stretch[2][0]):
            if (phase, term) not in known:
                self.curves.append(known.setdefault((phase, term), Curve(task=task, phase=phase, term=term)))
        while True:
            end = self.width * MOST_WINDOWS
            for phase, term, steps, values in left:
                known[phase, term].extend(steps[steps <= end], values[steps <= end], self.width)
            left = [(phase, term, at[at > end], values[at > end]) for phase, term, at, values in left if at[-1] > end]
            if not left:
                return
            self.width *= 2
            for curve in self.curves:
                curve.widen(self.width)


def read_curves(folder: Path) -> list[Curve]:
    """Empty for a run that took no steps here, or that the first release made."""
    if not (path := folder / CURVES_FILE).exists():
        return []
    try:
        return LossCurves.model_validate_json(path.read_bytes()).curves
    except ValidationError as error:
        raise BadInput(f"{path} is damaged. Restore it from a backup, or delete it.") from error
