"""`bench run`, `eval` and `list`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from bench.cli import options
from bench.cli.status import standings

if TYPE_CHECKING:
    from bench.records import Record


def run(
    sequence: options.SequenceName,
    methods: options.Methods = "all",
    seeds: options.Seeds = "0",
    budget: options.Budget = None,
    device: options.Device = "auto",
    data_dir: options.DataDir = None,
    out: options.Out = Path("runs"),
    settings: options.Set = None,
    substitute: options.Substitute = None,
    sweep: options.Sweep = None,
    dry_run: options.DryRun = False,
    jobs: options.Jobs = None,
    tensorboard: options.TensorBoard = False,
    slurm: options.Slurm = False,
    partition: options.Partition = None,
    time: options.Time = None,
    gpus: options.Gpus = None,
    cpus: options.Cpus = None,
    sbatch: options.Sbatch = None,
) -> None:
    """Train and score methods on a sequence. The same command again resumes."""
    from bench import api

    records = api.run(
        sequence,
        methods,
        seeds,
        budget,
        device,
        data_dir,
        out,
        settings or (),
        substitute or (),
        sweep or (),
        dry_run,
        jobs=jobs,
        tensorboard=tensorboard,
        slurm=slurm,
        partition=partition,
        time=time,
        gpus=gpus,
        cpus=cpus,
        sbatch=sbatch or (),
    )
    if slurm and not dry_run:
        print(standings([(out.expanduser() / record.run, record) for record in records]))
    elif not dry_run:
        conclude(records)


def evaluate(
    folder: Annotated[Path, typer.Argument(metavar="DIR")],
    metrics: Annotated[
        str | None, typer.Option(metavar="fid,ll,interpolation_mse", help="Add scores that are given on request.")
    ] = None,
    fid_extractor: Annotated[str | None, typer.Option(metavar="NAME")] = None,
    fid_images: int | None = None,
    device: options.Device = "auto",
    data_dir: options.DataDir = None,
) -> None:
    """Score finished runs again from their saved models."""
    from bench.running import saved

    asked = {"metrics": metrics, "fid_extractor": fid_extractor, "fid_images": fid_images}
    conclude(saved.evaluate(folder, device, data_dir, **{key: value for key, value in asked.items() if value}))


def conclude(records: "list[Record]") -> None:
    from bench.reporting.table import render

    print(render(records, departures=False))
    if any(record.status != "done" for record in records):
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
