"""The `bench` command. Each command imports what it needs when it is called, so that help starts at once."""

import sys

import typer

from bench.cli import data, results, runs, status
from bench.cli.bounds import bounds
from bench.cli.check import check
from bench.cli.kernels import kernels
from bench.cli.reproduce import reproduce
from bench.cli.score import score
from bench.cli.study import study
from bench.errors import BadInput

app = typer.Typer(
    help="Train, score and compare lifelong generative models.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
app.command()(runs.run)
app.command("list")(runs.list_names)
app.command()(status.status)
app.command("eval")(runs.evaluate)
app.command()(score)
app.command()(check)
app.command()(bounds)
app.command()(results.table)
app.command()(results.figures)
app.command()(results.export)
app.command()(reproduce)
app.command()(results.report)
app.command()(study)
app.command()(kernels)
app.add_typer(data.app, name="data")


def main() -> None:
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(encoding="utf-8", errors="backslashreplace")  # type: ignore[union-attr]
    try:
        app()
    except BadInput as error:
        for problem in error.problems:
            print(f"error: {problem}", file=sys.stderr)
        sys.exit(2)
    except OSError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(1)
