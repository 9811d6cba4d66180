"""D-TS Table 3."""

from bench.evaluation.studies.interpolation import measure_interpolation
from bench.evaluation.subject import Rows, Subject


def score(subject: Subject) -> Rows:
    yield None
    return measure_interpolation(subject.model, subject.tests, subject.record) if len(subject.tests) > 1 else []
