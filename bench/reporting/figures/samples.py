"""The pictures in runs' folders, with their rows labelled."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from PIL import Image

from bench.records import Record
from bench.reporting.figures.canvas import canvas, styled, wrapped
from bench.reporting.runs import Entry, brief_heading

PADDING = 2
"""Pixels around each image of a saved grid."""
_IMAGE_INCHES, _LABEL_INCHES = 0.2, 0.85
_FEWEST_A_PANEL = 5

Strips = dict[int, np.ndarray]
"""Tasks learned -> images, N x H x W x 3."""


def read_grid(path: Path, size: int | None = None) -> np.ndarray:
    """Rows x columns x H x W x 3. Without a size it is one row."""
    with Image.open(path) as picture:
        pixels = np.asarray(picture.convert("RGB"))[PADDING:, PADDING:]
    step = min(*pixels.shape[:2], size + PADDING if size else len(pixels))
    rows, columns = (length // step for length in pixels.shape[:2])
    tiles = pixels[: rows * step, : columns * step].reshape(rows, step, columns, step, 3).swapaxes(1, 2)
    return tiles[:, :, :-PADDING, :-PADDING]


def read_strips(folder: Path, record: Record) -> Strips:
    paths = {after: folder / "samples" / f"after-{after}.png" for after in range(1, len(record.tasks) + 1)}
    return {after: read_grid(path)[0] for after, path in paths.items() if path.is_file()}


def _show(axes: Axes, rows: Sequence[np.ndarray | None], count: int, labels: Sequence[str]) -> None:
    """`count` images of each row, evenly spaced, since a conditional model's come in the order of their tasks."""
    size = next(row for row in rows if row is not None).shape[1]
    step = size + PADDING
    sheet = np.full((len(rows) * step - PADDING, count * step - PADDING, 3), 255, np.uint8)
    for y, row in enumerate(rows):
        for x, image in enumerate(() if row is None else row[(2 * np.arange(count) + 1) * len(row) // (2 * count)]):
            sheet[y * step : y * step + size, x * step : x * step + size] = image
    axes.imshow(sheet, interpolation="none")
    axes.set_yticks([y * step + size / 2 for y in range(len(labels))], [wrapped(text, 1.2) for text in labels], size=7)
    axes.set_xticks([])
    axes.tick_params(length=0, pad=2)
    axes.spines[:].set_visible(False)


@styled
def labelled_grid(title: str, rows: Sequence[np.ndarray], labels: Sequence[str], meaning: str, width: float) -> Figure:
    count = max(1, min(*map(len, rows), int((width - _LABEL_INCHES) / _IMAGE_INCHES)))
    figure = canvas(title, width, 0.35 + len(rows) * (width - _LABEL_INCHES) / count)
    axes = figure.subplots()
    _show(axes, rows, count, labels)
    axes.set_xlabel(meaning, size=7)
    return figure


def _title(entry: Entry, record: Record) -> str:
    return f"{entry.label}, seed {record.seed}; {brief_heading(record)}"


def samples_after_each_task(entry: Entry, record: Record, strips: Strips, width: float) -> Figure:
    labels = ["all at once" if record.ceiling else record.tasks[after - 1] for after in strips]
    return labelled_grid(
        _title(entry, record), list(strips.values()), labels, "samples after learning each task", width
    )


@styled
def forgetting_in_samples(panels: Sequence[tuple[Entry, Record, Strips]], width: float) -> Figure | None:
    """A panel for each method, and in each a row for each task just learned."""
    if len(panels) < 2:
        return None
    record, room = panels[0][1], width - _LABEL_INCHES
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
        _show(axes, rows, count, () if place % abreast else record.tasks)
        axes.set_title(name, pad=3)
        if run.ceiling and len(rows) > 2:
            remark = wrapped("trained on all tasks at once", inches)
            axes.text(0.5, 0.6, remark, transform=axes.transAxes, ha="center", va="center", size=7, color="0.35")
    return figure


def first_with_strips(entry: Entry, folders: Mapping[str, Path]) -> tuple[Entry, Record, Strips] | None:
    """The lowest finished seed that kept any."""
    found = (
        (entry, record, read_strips(folders[record.run], record)) for record in entry.done if record.run in folders
    )
    return next((panel for panel in found if panel[2]), None)
