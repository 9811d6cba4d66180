"""Decides where each task's images come from: a substitute, the user's path, or the data folder."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path

from platformdirs import user_cache_path

from bench.data.catalogue import DATASETS, how_to_get, release
from bench.data.folders import read_folder
from bench.data.links import follow
from bench.data.npz import read_npz, read_omniglot_npz
from bench.data.sources import Source
from bench.errors import BadInput, Problems, unknown
from bench.spec.sequence import Task, TaskSequence

SAMPLE = "fashion-sample"
OWN_ENTRIES = ("images.npz", "images")
"""What `bench data add` leaves in the folder of a user's dataset."""


def user_cache() -> Path:
    return user_cache_path("lifelong-bench", appauthor=False)


def default_data_dir() -> Path:
    return Path(os.environ.get("BENCH_DATA_DIR") or user_cache()).expanduser()


def data_folder(given: Path | None) -> Path:
    folder = Path(given or default_data_dir()).expanduser().absolute()
    if folder.is_file():
        raise BadInput(f"The data folder {folder} is a file. Give --data-dir or BENCH_DATA_DIR a folder.")
    return folder


@dataclass(frozen=True)
class Origin:
    path: Path
    form: str
    """How it is read: an official dataset's name, or the kind of a user's data."""
    reader: Callable[[Path], Source]
    files: tuple[str, ...] = ()
    """Every file that is read, or nothing for a folder of images, of which a task reads only its share."""
    is_substitute: bool = False
    release: str = ""
    """Which one it is, where an official dataset has several."""

    @cached_property
    def source(self) -> Source:
        return self.reader(self.path)

    @property
    def is_official(self) -> bool:
        """Such a dataset is read and split as published, whatever copies it holds."""
        return self.form in (*DATASETS, SAMPLE)


def own_origin(path: Path, *, as_omniglot_28: bool = False) -> Origin:
    if path.is_dir():
        return Origin(path, "folder", read_folder)
    if not path.is_file():
        raise BadInput(f"There is no folder or .npz at {path}.")
    if as_omniglot_28:
        return Origin(path, "npz by drawer", read_omniglot_npz, (str(path),))
    return Origin(path, "npz", read_npz, (str(path),))


def own_datasets(data_dir: Path) -> dict[str, Path]:
    folders = (folder for folder in sorted(data_dir.glob("[!.]*/")) if folder.name not in DATASETS)
    found = ((folder.name, follow(folder / entry)) for folder in folders for entry in OWN_ENTRIES)
    return {name: path for name, path in found if os.path.exists(path)}  # noqa: PTH110 - False where access is denied


def read_official(name: str, size: int, read: Callable[[Path], Source], root: Path) -> Source:
    try:
        return read(root)
    except BadInput:
        raise
    except ValueError as error:
        raise BadInput(f"{name} in {root} is damaged or incomplete: {error}. {how_to_get(name, size)}.") from None


def _installed(dataset: str, size: int, data_dir: Path) -> Origin:
    if dataset == SAMPLE:
        return replace(own_origin(Path(__file__).with_name(f"{SAMPLE}.npz")), form=SAMPLE)
    name = release(dataset, size)
    if name not in DATASETS:
        own = own_datasets(data_dir)
        if name in own:
            return own_origin(own[name])
        raise BadInput(
            f"{unknown('dataset', name, [*DATASETS, *own])} "
            "For images of your own, give the task a `path`, or run `bench data add NAME PATH`."
        )
    root, official = data_dir / name, DATASETS[name]
    if (layout := official.installed(root, size)) is None:
        state = f"in {root} is smaller than {size}x{size}" if official.installed(root, 0) else f"is not in {root}"
        raise BadInput(
            f"{official.title} {state}. {how_to_get(name, size)}; "
            f"or use other images with `--substitute {dataset}=PATH`."
        )
    files = tuple(map(str, layout.files(root)))
    return Origin(root, name, partial(read_official, name, size, layout.read), files, release=layout.release(root))


def _origin(task: Task, size: int, data_dir: Path, substitutes: Mapping[str, Path]) -> Origin:
    if task.dataset in substitutes:
        path = Path(substitutes[task.dataset]).expanduser().absolute()
        if not path.exists():
            raise BadInput(f"--substitute {task.dataset}: there is no folder or .npz at {path}.")
        return replace(own_origin(path, as_omniglot_28=task.dataset == "omniglot" and size == 28), is_substitute=True)
    if task.path and not task.path.exists():
        raise BadInput(
            f"Task {task.name!r}: there is no folder or .npz at {task.path}. "
            "Its `path` is relative to the sequence file."
        )
    return own_origin(task.path) if task.path else _installed(task.dataset, size, data_dir)


def locate(
    sequence: TaskSequence, data_dir: Path, substitutes: Mapping[str, Path], problems: Problems
) -> dict[Task, Origin]:
    """The origin of each task that has one. Tasks of one dataset share it, so it is read once."""
    shared: dict[tuple[Path, str, bool], Origin] = {}
    origins = {}
    for task in sequence.tasks:
        with problems.gather():
            origin = _origin(task, sequence.size, data_folder(data_dir), substitutes)
            origins[task] = shared.setdefault((origin.path, origin.form, origin.is_substitute), origin)
    return origins


def missing(sequence: TaskSequence, data_dir: Path, substitutes: Mapping[str, Path]) -> list[str]:
    """One message for each absent dataset, with the command that mends it. Reads no image and downloads nothing."""
    problems = Problems()
    locate(sequence, data_dir, substitutes, problems)
    return list(dict.fromkeys(problems.found))
