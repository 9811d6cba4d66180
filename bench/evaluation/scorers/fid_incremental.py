"""The mean of `fid` after each task: CLoG's average incremental quality."""

from statistics import fmean

from bench.evaluation.subject import Rows, Subject


def score(subject: Subject) -> Rows:
    yield None
    rows = [after["mean"] for after in subject.history("fid").values()]
    return [rows[-1]._replace(metric="fid_incremental", value=fmean(row.value for row in rows))] if rows else []
