"""Every measurement as one row."""

from collections.abc import Iterable
from itertools import groupby
from operator import itemgetter
from os import PathLike

import pandas as pd

from bench.records import Record, Scoring
from bench.reporting.formats import to_csv
from bench.reporting.labels import assignments
from bench.reporting.runs import load_records, views

COLUMNS = ["run", "sequence", "method", "seed", "budget", "settings", "substituted"]
COLUMNS += ["eval_samples", "after_task", "task", "metric", "value"]


def load_results(*dirs: str | PathLike[str]) -> pd.DataFrame:
    """The measurements of every run at or below the folders (`runs` by default), as `bench export` prints them."""
    return measurements(load_records(*dirs or ["runs"]))


def measurements(records: Iterable[Record]) -> pd.DataFrame:
    rows = []
    for r in views(records):
        stand_ins = assignments(r.substituted, ";")
        for scoring, pairs in groupby(r.every_measurement(), itemgetter(1)):
            run = r.run, r.sequence, r.method, r.seed, r.budget, _settings(r, scoring), stand_ins
            rows += [(*run, row.eval_samples, *row[:4]) for row, _ in pairs]
    return pd.DataFrame(rows, columns=COLUMNS).astype({"eval_samples": "Int64", "value": float})


def _settings(record: Record, scoring: Scoring | None) -> str:
    """With whatever tells these rows from those of the same metric on another basis."""
    basis = scoring.basis.items() if scoring else ()
    own = {k: v for k, v in basis if k in ("fid_extractor", "weights") or record.protocol.get(k, v) != v}
    return assignments(record.settings | own, ";")


def export_csv(records: Iterable[Record]) -> str:
    frame = measurements(records)
    # A whole `after_task` reads `2`, not `2.0`, even beside the fractions of a bound's curve.
    spelt = {point: str(point).removesuffix(".0") for point in frame["after_task"].unique()}
    return to_csv(frame.assign(after_task=frame["after_task"].map(spelt)))
