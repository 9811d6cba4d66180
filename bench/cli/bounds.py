"""`bench bounds`."""

import sys
from dataclasses import replace
from pathlib import Path

import typer

from bench.cli import options
from bench.cli.status import standings
from bench.errors import BadInput, Problems
from bench.spec.request import Request
from bench.spec.settings import pairs

POINTS = 10


@options.with_request
def bounds(request: Request) -> None:
    """Train as `run` does, measuring the papers' risk and likelihood bounds along the way."""
    from bench import api
    from bench.reporting import bounds as summary

    problems, out = Problems(), Path(request.out).expanduser()
    settings = {"bound_points": POINTS} | pairs(request.set, "--set KEY=VALUE", problems)
    problems.report()
    if settings["bound_points"] == "0":
        raise BadInput("bound_points=0 measures nothing. Give 1 or more, or use `bench run`.")
    records = api.carry_out(replace(request, set=settings))
    if tables := summary.render(records):
        print(tables)
    for path in summary.draw(records, out):
        print(f"wrote {path}", file=sys.stderr)
    if any(record.status != "done" or record.error for record in records):
        print(standings([(out / record.run, record) for record in records]))
        raise typer.Exit(0 if request.slurm else 1)
