"""Precision and recall (Kynkaanniemi et al., 2019), and density and coverage (Naeem et al., 2020)."""

from bench.evaluation.samples import drawn
from bench.evaluation.subject import Rows, Subject


def score(subject: Subject) -> Rows:
    samples = yield from drawn(subject)
    covered = samples.whole.covered.double().chunk(len(subject.learned))
    rows = [
        samples.row("coverage", part.mean().item(), task.name)
        for task, part in zip(subject.learned, covered, strict=True)
    ]
    return rows + [
        samples.row(name, getattr(samples.whole, name)) for name in ("precision", "recall", "density", "coverage")
    ]
