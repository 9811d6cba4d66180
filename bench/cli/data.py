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


def _datasets(names: list[str]) -> dict[str, int]:
    """Each with the largest size at which a named sequence reads it."""
    from bench.data.catalogue import DATASETS, release
    from bench.spec.sequence import load_sequence, sequence_names

    problems, datasets = Problems(), []
    for name in (name for given in names for name in given.split(",") if name):
        if name.lower() in DATASETS:
            datasets.append((name.lower(), 0))
        elif name.lower() in sequence_names() or name.lower().endswith(".toml"):
            with problems.gather():
                sequence = load_sequence(name)
                size = sequence.size
                datasets += [(release(task.dataset, size), size) for task in sequence.tasks if not task.path]
        else:
            problems.add(unknown("dataset or sequence", name, [*DATASETS, *sequence_names()]))
    problems.report()
    return {name: max(size for each, size in datasets if each == name) for name, _ in datasets if name in DATASETS}


@app.command()
def status(names: Names = None, data_dir: DataDir = None) -> None:
    """Check each dataset. For one that is missing, say where to get it, on which terms and where it goes."""
    from bench.data.catalogue import DATASETS, how_to_get
    from bench.data.install import fault
    from bench.data.origins import data_folder, own_datasets

    folder = data_folder(data_dir)
    chosen = _datasets(names) if names else dict.fromkeys(DATASETS, 0)
    print(f"Data folder: {folder}")
    for name, size in chosen.items():
        dataset, wrong = DATASETS[name], fault(name, folder / name, size)
        layout = dataset.installed(folder / name, size)
        release = f" (the {known} release)" if layout and not wrong and (known := layout.release(folder / name)) else ""
        print(f"{name:<13} {wrong or 'ready':<8} {dataset.title}, by {dataset.authors}{release}")
        if wrong:
            for line in (
                f"Terms: {dataset.terms} ({dataset.page})",
                f"{how_to_get(name, size)}.",
                f"Goes in: {folder / name}",
            ):
                print(" " * 22, line)
    if not names:
        for name, path in own_datasets(folder).items():
            print(f"{name:<13} {'ready':<8} Your own, from {path.resolve()}")


@app.command()
def fetch(names: Names = None, data_dir: DataDir = None) -> None:
    """Download datasets and check them. An interrupted download resumes."""
    from bench.data import fetching
    from bench.data.origins import data_folder

    if not names:
        raise BadInput("Name what to fetch, such as `bench data fetch s-f`. `bench data status` lists the datasets.")
    problems, datasets, folder = Problems(), _datasets(names), data_folder(data_dir)
    if not datasets:
        print("Nothing needs downloading.", file=sys.stderr)
    for name, size in datasets.items():
        try:
            with problems.gather():
                print(f"{name} is ready in {fetching.fetch(name, size, folder)}", flush=True)
        except OSError as error:
            problems.add(f"{name}: {error}. Mend that or give --data-dir, then run `bench data fetch {name}`.")
    if problems.found:
        print(f"\nLeft to do, for {len(problems.found)} of {len(datasets)} datasets:", file=sys.stderr)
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
