"""The pictures in runs' folders, with their rows labelled."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from PIL import Image

from bench.records import Record
from bench.reporting.figures.canvas import canvas, just_learned, styled, wrapped
from bench.reporting.labels import brief_heading
from bench.reporting.measures import is_conditional
from bench.reporting.runs import Entry, Ranking

PADDING = 2
"""Pixels around each image of a saved grid."""
_IMAGE_INCHES, _LABEL_INCHES = 0.2, 1.2
_FEWEST_A_PANEL = 5

Strips = dict[int, np.ndarray]
"""Tasks learned -> images, N x H x W x 3."""
Panel = tuple[Entry, Record, Strips]


def read_grid(path: Path, size: int | None = None) -> np.ndarray:
    """Rows x columns x H x W x 3. Without a size it is one row."""
    with Image.open(path) as picture:
        pixels = np.asarray(picture.convert("RGB"))
    step = size + PADDING if size else len(pixels) - PADDING
    # Folders of format 1 have half the padding at the edges.
    edge = PADDING if len(pixels) % step else PADDING // 2
    pixels = np.pad(pixels[edge:, edge:], ((0, PADDING - edge), (0, PADDING - edge), (0, 0)))
    rows, columns = (length // step for length in pixels.shape[:2])
    tiles = pixels[: rows * step, : columns * step].reshape(rows, step, columns, step, 3).swapaxes(1, 2)
    return tiles[:, :, :-PADDING, :-PADDING]


def read_strips(folder: Path, record: Record) -> Strips:
    paths = {after: folder / "samples" / f"after-{after}.png" for after in range(1, len(record.tasks) + 1)}
    return {after: read_grid(path)[0] for after, path in paths.items() if path.is_file()}


def _room(width: float, labels: Sequence[str]) -> float:
    """Inches left for the images."""
    return width - 0.2 - min(0.06 * max(map(len, labels)), _LABEL_INCHES)


def _show(axes: Axes, rows: Sequence[np.ndarray | None], count: int, labels: Sequence[str]) -> None:
    """`count` images of each row, evenly spaced, since a conditional model's come in the order of their tasks."""
    size = next(row for row in rows if row is not None).shape[1]
    step = size + PADDING
    sheet = np.full((len(rows) * step - PADDING, count * step - PADDING, 3), 255, np.uint8)
    for y, row in enumerate(rows):
        for x, image in enumerate(() if row is None else row[(2 * np.arange(count) + 1) * len(row) // (2 * count)]):
            sheet[y * step : y * step + size, x * step : x * step + size] = image
    axes.imshow(sheet, interpolation="none")
    axes.set_yticks(
        [y * step + size / 2 for y in range(len(labels))], [wrapped(text, _LABEL_INCHES) for text in labels], size=7
    )
    axes.set_xticks([])
    axes.tick_params(length=0, pad=2)
    axes.spines[:].set_visible(False)


@styled
def labelled_grid(title: str, rows: Sequence[np.ndarray], labels: Sequence[str], meaning: str, width: float) -> Figure:
    count = max(1, min(*map(len, rows), int(_room(width, labels) / _IMAGE_INCHES)))
    figure = canvas(title, width, 0.35 + len(rows) * _room(width, labels) / count)
    axes = figure.subplots()
    _show(axes, rows, count, labels)
    axes.set_xlabel(meaning, size=7)
    return figure


def _title(entry: Entry, record: Record) -> str:
    return f"{entry.label}, seed {record.seed}; {brief_heading(record)}"


def samples_after_each_task(ranking: Ranking, entry: Entry, record: Record, strips: Strips, width: float) -> Figure:
    labels = [just_learned(ranking, record, after) for after in strips]
    return labelled_grid(
        _title(entry, record), list(strips.values()), labels, "samples after learning each task", width
    )


@styled
def forgetting_in_samples(ranking: Ranking, panels: Sequence[Panel], width: float) -> Figure | None:
    """A panel for each method, and in each a row for each task just learned."""
    if len(panels) < 2:
        return None
    record, tasks = panels[0][1], [ranking.name(task) for task in ranking.first.tasks]
    room = _room(width, tasks)
    lines = math.ceil(len(panels) / max(1, int(room / (_FEWEST_A_PANEL * _IMAGE_INCHES + 0.1))))
    abreast = math.ceil(len(panels) / lines)
    inches = room / abreast - 0.08
    count = max(1, min(int(inches / _IMAGE_INCHES), *(len(row) for *_, strips in panels for row in strips.values())))
    names = [wrapped(entry.label, inches) for entry, *_ in panels]
    each = len(record.tasks) * inches / count + 0.12 + 0.13 * max(len(name.splitlines()) for name in names)
    shown = sorted({record.seed for _, record, _ in panels})
    title = f"Samples after learning each task. {brief_heading(record)}; seed {', '.join(map(str, shown))}"
    figure = canvas(title, width, 0.1 + lines * each)
    for place, ((_, run, strips), name) in enumerate(zip(panels, names, strict=True)):
        axes = figure.add_subplot(lines, abreast, place + 1)
        rows = [strips.get(after) for after in range(1, len(record.tasks) + 1)]
        _show(axes, rows, count, () if place % abreast else tasks)
        axes.set_title(name, pad=3)
        if run.ceiling and len(rows) > 2:
            remark = wrapped("trained on all tasks at once", inches)
            axes.text(0.5, 0.6, remark, transform=axes.transAxes, ha="center", va="center", size=7, color="0.35")
    return figure


def panels_of(ranking: Ranking, folders: Mapping[str, Path]) -> list[Panel]:
    """Of each method, the lowest finished seed that kept any strips."""
    found = (((e, run, read_strips(folders[run.run], run)) for run in e.done) for e in ranking.entries)
    return [panel for seeds in found if (panel := next((each for each in seeds if each[2]), None))]


def final_grid(entry: Entry, record: Record, path: Path, width: float) -> Figure | None:
    """`samples.png` or `reconstructions.png`. None for any other picture."""
    if path.stem not in ("samples", "reconstructions") or "size" not in record.world:
        return None
    grid = read_grid(path, record.world["size"])
    count, classes = len(grid), record.world.get("classes")
    if not grid.size:
        return None
    if path.stem == "reconstructions":
        labels = [label for task in dict.fromkeys(record.tasks) for label in (task, "its copies")]
        meaning = "test images, each above the final model's copy"
    elif classes and (is_conditional(record) or count != record.final("components", "all")):
        labels, meaning = [f"class {label}" for label in range(classes)], "the final model's samples of each class"
    elif count > 1:
        labels, meaning = [f"expert {n + 1}" for n in range(count)], "final samples: a row is an expert, not a task"
    else:
        labels, meaning = ["the model"], "samples after the last task"
    labels = labels if len(labels) == count else [f"row {n + 1}" for n in range(count)]
    return labelled_grid(_title(entry, record), list(grid), labels, meaning, width)
