"""The kernel distance (Binkowski et al., 2018) between the features of the samples and of the reference."""

from bench.evaluation.samples import drawn
from bench.evaluation.subject import Rows, Subject


def score(subject: Subject) -> Rows:
    return (yield from drawn(subject)).rows("kid")
