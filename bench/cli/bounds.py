"""`bench bounds`."""

import sys
from functools import wraps
from pathlib import Path
from typing import Any

import typer

from bench.cli import runs
from bench.cli.status import standings
from bench.errors import BadInput

POINTS = 10


@wraps(runs.run, assigned=["__annotations__"])
def bounds(out: Path, settings: list[str] | None, **given: Any) -> None:
    """Train as `run` does, measuring the papers' risk and likelihood bounds along the way."""
    from bench import api
    from bench.evaluation.bounds import summary

    if any("".join(setting.split()) == "bound_points=0" for setting in settings or ()):
        raise BadInput("bound_points=0 measures nothing. Give 1 or more, or use `bench run`.")
    given = {name: value for name, value in given.items() if value is not None}
    records = api.run(out=out, set=[f"bound_points={POINTS}", *(settings or ())], **given)
    if given["dry_run"]:
        return
    if tables := summary.render(records):
        print(tables)
    for path in summary.draw(records, out.expanduser()):
        print(f"wrote {path}", file=sys.stderr)
    if any(record.status != "done" for record in records):
        print(standings([(out.expanduser() / record.run, record) for record in records]))
        raise typer.Exit(0 if given["slurm"] else 1)
