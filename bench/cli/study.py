"""`bench study`."""

import sys
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from bench.cli import options
from bench.errors import BadInput


class Study(StrEnum):
    interpolation = "interpolation"
    traversal = "traversal"
    projection = "projection"


def study(
    kind: Annotated[Study, typer.Argument(case_sensitive=False)],
    root: Annotated[Path, typer.Argument(metavar="DIR", help="A run's folder, or a folder of runs.")],
    sequence: Annotated[str | None, typer.Option(metavar="NAME", help="Pick the run by its sequence.")] = None,
    method: Annotated[str | None, typer.Option(metavar="NAME", help="Pick the run by its method.")] = None,
    seed: Annotated[int | None, typer.Option(help="Pick the run by its seed.")] = None,
    run: Annotated[str | None, typer.Option(metavar="NAME", help="Pick the run by its folder's name.")] = None,
    out: Annotated[Path | None, typer.Option(help="Where the figure goes. Default: the run's folder.")] = None,
    device: options.Device = "auto",
    data_dir: options.DataDir = None,
) -> None:
    """Draw a finished run's latent space. `interpolation` also records D-TS Table 3's error."""
    from filelock import Timeout
    from tabulate import tabulate

    from bench.evaluation.evaluator import scoring
    from bench.evaluation.studies import figures
    from bench.evaluation.studies.interpolation import measure_interpolation
    from bench.records import read_record, write_record
    from bench.reporting.figures import save
    from bench.reporting.formats import one_line
    from bench.reporting.labels import heading, method_label
    from bench.running import saved
    from bench.running.folders import lock

    folder, record = saved.find_run(root, sequence=sequence, method=method, seed=seed, run=run)
    model = saved.load_model(folder, run=record.run, device=device)
    tasks = list({task.name: task for task in saved.reopen(folder, record, data_dir).tasks}.values())
    title = one_line(f"{method_label(record)}, seed {record.seed}; {heading(record)}")
    draw = {"interpolation": figures.strips, "traversal": figures.traversals, "projection": figures.projection}[kind]
    try:
        with lock(folder):
            if kind == Study.interpolation:
                record = read_record(folder)
                rows = measure_interpolation(model, tasks, record)
                record.store(scoring("interpolation", len(record.tasks), {}, model, record.model), rows)
                write_record(folder, record)
                errors = [(one_line(row.task), row.value) for row in rows]
                print(title, tabulate(errors, ["source>target", "interpolation_mse"], floatfmt=".2f"), sep="\n\n")
            paths = save(draw(model, tasks, title), out / f"{record.run}_{kind}" if out else folder / kind)
    except Timeout:
        raise BadInput(f"Another process is writing {folder}. Try again when it has finished.") from None
    print(*paths, sep="\n", file=sys.stderr if kind == Study.interpolation else sys.stdout)
