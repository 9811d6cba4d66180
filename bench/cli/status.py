"""`bench status`."""

from pathlib import Path
from typing import Annotated

import typer


def status(folder: Annotated[Path, typer.Argument(metavar="DIR")] = Path("runs")) -> None:
    """Show where each run stands."""
    from tabulate import tabulate

    from bench.records import read_records
    from bench.running.folders import state

    rows = [
        [
            record.run,
            state(path, record),
            f"{max(record.matrix.rows) if record.matrix else 0}/{len(record.tasks)}",
            record.error,
        ]
        for path, record in read_records(folder)
    ]
    print(tabulate(rows, ["run", "state", "tasks", "note"]) if rows else f"{folder} holds no runs.")
