"""`bench data`: what is in the data folder, and how to get the rest."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from bench.errors import BadInput, Problems, unknown

app = typer.Typer(help="Show, download and add datasets.", no_args_is_help=True)

DataDir = Annotated[
    Path | None, typer.Option(help="The data folder. Default: BENCH_DATA_DIR, else the user's cache folder.")
]
Names = Annotated[list[str] | None, typer.Argument(help="Datasets, or sequences for all of theirs.")]


def _datasets(names: list[str]) -> list[str]:
    from bench.data.catalogue import DATASETS, release
    from bench.spec.sequence import load_sequence, sequence_names

    problems, datasets = Problems(), []
    for name in (name for given in names for name in given.split(",") if name):
        if name.lower() in DATASETS:
            datasets.append(name.lower())
        elif name.lower() in sequence_names() or name.lower().endswith(".toml"):
            with problems.gather():
                sequence = load_sequence(name)
                datasets += [release(task.dataset, sequence.size) for task in sequence.tasks if not task.path]
        else:
            problems.add(unknown("dataset or sequence", name, [*DATASETS, *sequence_names()]))
    problems.report()
    return [name for name in dict.fromkeys(datasets) if name in DATASETS]


@app.command()
def status(names: Names = None, data_dir: DataDir = None) -> None:
    """Check each dataset. For one that is missing, say where to get it, on which terms and where it goes."""
    from bench.data.catalogue import DATASETS, how_to_get
    from bench.data.install import fault
    from bench.data.origins import data_folder, own_datasets

    folder = data_folder(data_dir)
    chosen = _datasets(names) if names else list(DATASETS)
    print(f"Data folder: {folder}")
    for name in chosen:
        dataset, wrong = DATASETS[name], fault(name, folder / name)
        print(f"{name:<13} {wrong or 'ready':<8} {dataset.title}, by {dataset.authors}")
        if wrong:
            for line in (
                f"Terms: {dataset.terms} ({dataset.page})",
                f"{how_to_get(name)}.",
                f"Goes in: {folder / name}",
            ):
                print(" " * 22, line)
    if not names:
        for name, path in own_datasets(folder).items():
            print(f"{name:<13} {'ready':<8} Your own, from {path.resolve()}")


@app.command()
def fetch(names: Names = None, data_dir: DataDir = None) -> None:
    """Download datasets from their official sources, and check them."""
    from bench.data import install

    if not names:
        raise BadInput("Name what to fetch, such as `bench data fetch s-f`. `bench data status` lists the datasets.")
    problems, datasets = Problems(), _datasets(names)
    if not datasets:
        print("Nothing needs downloading.", file=sys.stderr)
    for name in datasets:
        with problems.gather():
            print(f"{name} is ready in {install.fetch(name, data_dir)}")
    problems.report()


@app.command()
def add(
    name: Annotated[str, typer.Argument(help="A dataset of `bench data status`, or a name for your own.")],
    path: Annotated[Path, typer.Argument(help="The official files or archive; for your own, a folder or an .npz.")],
    data_dir: DataDir = None,
) -> None:
    """Add a dataset that you already have. Files are copied, archives unpacked and image folders linked."""
    from bench.data import install
    from bench.data.catalogue import DATASETS

    if name.lower() in DATASETS:
        print(f"{name.lower()} is ready in {install.add(name.lower(), path, data_dir)}")
        return
    try:
        root = install.add(name, path, data_dir)
    except BadInput as error:
        hint = f"It was read as a dataset of your own. {unknown('official dataset', name, DATASETS)}"
        raise BadInput(*error.problems, hint) from None
    print(f'{name} is ready in {root}, as your own. A task reads it with dataset = "{name}".')
