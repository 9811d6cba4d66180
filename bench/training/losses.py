"""Every step's losses, noted on the device so that no step waits for it."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from bench.errors import BadInput
from bench.method import Loss, Phase, summed

MOST_TERMS = 32


class Diverged(ArithmeticError):
    pass


class Stretch(NamedTuple):
    """Of a phase's loss, or of one term of it."""

    phase: str
    term: str | None
    steps: np.ndarray
    """Counted from 1."""
    values: np.ndarray


class LossHistory:
    def __init__(self, phases: Sequence[Phase], steps: int, device: torch.device) -> None:
        names = [phase.name for phase in phases]
        self._names = [f"{name} {n + 1}" if (n := names[:i].count(name)) else name for i, name in enumerate(names)]
        self._every = [phase.every for phase in phases]
        self.totals = torch.zeros(len(phases), steps, device=device)
        self._terms: list[dict[str, Tensor]] = [{} for _ in phases]
        """NaN where a step did not return the term."""

    def total(self, phase: int, loss: Loss) -> Tensor:
        """What to minimise."""
        terms = loss if isinstance(loss, Mapping) else {"": loss}
        for term, value in terms.items():
            if getattr(value, "ndim", 0):
                name = f"{self._names[phase]} loss" + (f"'s term {term}" if term else "")
                raise ValueError(f"The {name} has shape {tuple(value.shape)}; return its mean.")
        if not terms or not isinstance(total := summed(loss), Tensor):
            raise BadInput(f"The {self._names[phase]} loss must be a tensor, or a dict of them, and is {loss!r}.")
        return total

    def note(self, phase: int, step: Tensor, total: Tensor, loss: Loss) -> None:
        self.totals[phase].index_copy_(0, step.view(1), total.float().view(1))
        if isinstance(loss, Mapping):
            rows = self._terms[phase]
            for term, value in loss.items():
                if term not in rows:
                    if len(rows) == MOST_TERMS:
                        raise BadInput(f"The {self._names[phase]} loss has over {MOST_TERMS} terms. Add some up.")
                    rows[term] = torch.full_like(self.totals[phase], torch.nan)
                scalar = value.float() if isinstance(value, Tensor) else rows[term].new_full((), value)
                rows[term].index_copy_(0, step.view(1), scalar.view(1))

    def forget_from(self, step: int) -> None:
        self.totals[:, step:] = 0
        for rows in self._terms:
            for row in rows.values():
                row[step:] = torch.nan

    def between(self, start: int, end: int) -> list[Stretch]:
        """Raises `Diverged` at the first loss that is not finite."""
        steps, totals, stretches = np.arange(start, end) + 1, self.totals[:, start:end].cpu().numpy(), []
        if len(faults := np.argwhere(~np.isfinite(totals.T))):
            step, phase = faults[0]
            raise Diverged(f"the {self._names[phase]} loss is {totals[phase, step]} at step {steps[step]}")
        for name, every, total, terms in zip(self._names, self._every, totals, self._terms, strict=True):
            rows = [(None, total), *((str(term), row[start:end].cpu().numpy()) for term, row in terms.items())]
            for term, values in rows:
                if (taken := ((steps - 1) % every == 0) & ~np.isnan(values)).any():
                    stretches.append(Stretch(name, term, steps[taken], values[taken]))
        return stretches


def means(stretches: Sequence[Stretch]) -> dict[str, float]:
    """By `phase`, and by `phase/term`."""
    return {phase + (f"/{term}" if term else ""): float(values.mean()) for phase, term, _, values in stretches}
