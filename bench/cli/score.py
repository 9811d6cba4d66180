"""`bench score`."""

import sys
from pathlib import Path
from typing import Annotated

from typer import Option

from bench.cli import options


def score(
    sequence: Annotated[str, Option(metavar="NAME|FILE.toml", help="See `bench list`.")],
    name: Annotated[str, Option("--name", metavar="NAME", help="Of their row in tables.")],
    samples: Annotated[Path, Option(metavar="FOLDER|FILE.npz", help="Images of the sequence's size.")],
    after_task: Annotated[
        int | None, Option(metavar="N", help="Tasks that the model had learned. All unless given.")
    ] = None,
    seed: Annotated[int, Option(metavar="N", help="The model's. It also chooses among spare samples.")] = 0,
    budget: Annotated[str | None, Option(metavar="paper|small|quick|smoke", help="That of the table to join.")] = None,
    out: Annotated[Path, Option(help="The record gets a folder in here.")] = Path("runs"),
    settings: Annotated[list[str] | None, Option("--set", metavar="KEY=VALUE", help="`fid_images=2000`.")] = None,
    substitute: Annotated[list[str] | None, Option(metavar="DATASET=PATH", help="As in `bench run`.")] = None,
    ignore_labels: Annotated[
        bool, Option("--ignore-labels", help="Score labelled samples as an unconditional model's.")
    ] = False,
    data_dir: options.DataDir = None,
    device: options.Device = "auto",
) -> None:
    """Score samples that were made elsewhere, for the same table as `bench run`."""
    from bench.reporting.table import render
    from bench.running import outside
    from bench.running.folders import outside_note

    record = outside.score(
        sequence, name, samples, after_task, seed, budget, out, settings, substitute, ignore_labels, data_dir, device
    )
    if any(scoring.after_task == len(record.tasks) for scoring in record.scorings):
        print(render([record], departures=False))
    print(f"{record.run}: {outside_note(record)}.", file=sys.stderr)
