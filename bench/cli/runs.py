"""`bench run`, `eval` and `list`."""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from bench.cli import options
from bench.cli.status import standings
from bench.evaluation.catalogue import SCORES
from bench.spec.request import Request

if TYPE_CHECKING:
    from bench.records import Record


@options.with_request
def run(request: Request) -> None:
    """Train and score methods on a sequence. The same command again resumes."""
    from bench import api

    records = api.carry_out(request)
    if request.slurm and records:
        print(standings([(Path(request.out).expanduser() / record.run, record) for record in records]))
    elif records:
        conclude(records)


def evaluate(
    folder: Annotated[Path, typer.Argument(metavar="DIR")],
    metrics: Annotated[
        str | None,
        typer.Option(metavar="A,B", help=f"Add scores: samples, {', '.join(score.name for score in SCORES)}."),
    ] = None,
    fid_extractor: Annotated[str | None, typer.Option(metavar="NAME")] = None,
    fid_images: int | None = None,
    device: options.Device = "auto",
    data_dir: options.DataDir = None,
) -> None:
    """Score finished runs again from their saved models."""
    from bench import api

    asked = {"metrics": metrics, "fid_extractor": fid_extractor, "fid_images": fid_images}
    conclude(
        *api.evaluate(folder, device, data_dir, **{key: value for key, value in asked.items() if value is not None})
    )


def conclude(records: "list[Record]", errors: Sequence[str] = ()) -> None:
    from bench.reporting.table import render

    print(render(records, departures=False))
    for error in errors:
        print(f"error: {error}", file=sys.stderr)
    if errors or any(record.status != "done" or record.error for record in records):
        raise typer.Exit(1)


def list_names() -> None:
    """Show the sequences, methods and settings."""
    from tabulate import tabulate

    from bench.running import registry
    from bench.spec import budgets
    from bench.spec.sequence import load_sequence, sequence_names

    sequences = [
        [s.name, f"{s.size}x{s.size}x{s.channels}{' binary' * s.binary}", " ".join(task.name for task in s.tasks)]
        for s in map(load_sequence, sequence_names())
    ]
    methods = [
        [
            entry.name,
            " ".join(f"{key}={value}" for key, value in entry.preset.items())
            if entry.name != entry.kind.name
            else " ".join(entry.kind.Settings.model_fields),
            entry.kind.name if entry.name != entry.kind.name else "",
        ]
        for entry in registry.built_in().values()
    ]
    methods += [[name, "(from an installed package)", ""] for name in registry.installed_names()]
    print(tabulate(sequences, ["sequence", "images", "tasks"]), end="\n\n")
    print(tabulate(methods, ["method", "settings", "preset of"], maxcolwidths=[None, 70, None]), end="\n\n")
    print(f"budgets: {', '.join(budgets.BUDGETS)}\nsettings: {', '.join(budgets.HarnessSettings.model_fields)}")
    print(f"metrics: {', '.join(score.name for score in SCORES)}")
