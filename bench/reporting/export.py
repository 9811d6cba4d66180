"""Every measurement as one row."""

from collections.abc import Iterable
from os import PathLike

import pandas as pd

from bench.records import Measurement, Record
from bench.reporting.formats import to_csv
from bench.reporting.runs import assignments, load_records

RUN_COLUMNS = ["run", "sequence", "method", "seed", "budget", "settings", "substituted"]
COLUMNS = [*RUN_COLUMNS, "eval_samples", "after_task", "task", "metric", "value"]


def load_results(*dirs: str | PathLike[str]) -> pd.DataFrame:
    """The measurements of every run at or below the folders (`runs` by default), as `bench export` prints them."""
    return measurements(load_records(*dirs or ["runs"]))


def measurements(records: Iterable[Record]) -> pd.DataFrame:
    records = list(records)
    runs = pd.DataFrame(
        [
            (
                r.run,
                r.sequence,
                r.method,
                r.seed,
                r.budget,
                assignments(r.settings, ";"),
                assignments(r.substituted, ";"),
            )
            for r in records
        ],
        columns=RUN_COLUMNS,
    )
    repeated = runs.loc[runs.index.repeat([len(record.measurements) for record in records])].reset_index(drop=True)
    rows = pd.DataFrame([row for record in records for row in record.measurements], columns=Measurement._fields)
    return repeated.join(rows)[COLUMNS].astype({"eval_samples": "Int64", "value": float})


def export_csv(records: Iterable[Record]) -> str:
    frame = measurements(records)
    # A whole `after_task` reads `2`, not `2.0`, even beside the fractions of a bound's curve.
    spelt = {point: str(point).removesuffix(".0") for point in frame["after_task"].unique()}
    return to_csv(frame.assign(after_task=frame["after_task"].map(spelt)))
