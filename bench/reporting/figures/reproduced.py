"""Draws the papers' figures from our runs."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path

from matplotlib.figure import Figure

from bench.records import Record
from bench.reporting.figures.bounds import bound_curves, bound_terms
from bench.reporting.figures.canvas import save
from bench.reporting.figures.decisions import expansion_scores
from bench.reporting.figures.edges import edge_matrix
from bench.reporting.figures.samples import final_grid
from bench.reporting.figures.scores import sweep_curves
from bench.reporting.figures.training import Curve, accumulated_error, error_on, training_curves
from bench.reporting.labels import brief_heading, file_names
from bench.reporting.published_figures import FIGURES, Sheet, sheets
from bench.reporting.sweep import sweeps

GRID_INCHES = 4.4
Folders = Mapping[str, Path]
Drawn = Iterator[tuple[str, Figure | None]]
"""Each with what its file's name ends in."""


def _each(draw: Callable[[Record], Figure | None], sheet: Sheet, _: Folders) -> Drawn:
    return ((label, draw(entry.done[0])) for label, entry in sheet.items())


def _grids(kinds: Sequence[str], sheet: Sheet, folders: Folders) -> Drawn:
    for entry in sheet.values():
        for path in (folders[entry.done[0].run] / f"{kind}.png" for kind in kinds):
            yield path.stem, final_grid(entry, entry.done[0], path, GRID_INCHES) if path.is_file() else None


def _sweep(sheet: Sheet, _: Folders) -> Drawn:
    records = [record for entry in sheet.values() for record in entry.done]
    [setting] = [key for key in records[0].settings if "." in key]
    return (("", sweep_curves(sweep)) for sweep in sweeps(records, setting))


def _curves(panels: Mapping[str, Curve], sheet: Sheet, _: Folders) -> Drawn:
    first = next(iter(sheet.values())).first
    counts = sorted({len(entry.done) for entry in sheet.values()})
    seeds = "one seed" if counts == [1] else f"mean of {' or '.join(map(str, counts))} seeds"
    yield "", training_curves(f"{brief_heading(first, ['order'])}; {seeds}", sheet, panels)


def _term(name: str, after: int = 0) -> Curve:
    return lambda record: [point for point in bound_terms(record).get(name, []) if point[0] > after]


def _likelihood(after: int, sheet: Sheet, folders: Folders) -> Drawn:
    samples = next(iter(sheet.values())).first.settings.get("bound_samples")
    bound = f"IWELBO, {samples:,} samples," if samples else "ELBO"
    return _curves({f"negative {bound} on the test sets so far (nats)": _term("target_nelbo", after)}, sheet, folders)


_ACCUMULATED = {"squared error an image, summed over the tasks so far": accumulated_error}
DRAWINGS: dict[str, Callable[[Sheet, Folders], Drawn]] = {
    "expansion": partial(_each, expansion_scores),
    "bounds": partial(_each, bound_curves),
    "edges": partial(_each, edge_matrix),
    "grids": partial(_grids, ["samples", "reconstructions"]),
    "samples": partial(_grids, ["samples"]),
    "reconstructions": partial(_grids, ["reconstructions"]),
    "sweep": _sweep,
    "likelihood": partial(_likelihood, 0),
    "likelihood under replay": partial(_likelihood, 1),
    "risks": partial(_curves, {f"{side} risk (error rate)": _term(f"{side}_risk") for side in ("source", "target")}),
    "accumulated": partial(_curves, _ACCUMULATED),
    "first task": partial(_curves, _ACCUMULATED | {"squared error an image on mnist": error_on("mnist")}),
}


def draw(name: str, runs: Sequence[tuple[Path, Record]], out: Path) -> list[Path]:
    """As `NAME-SEQUENCE-BUDGET`, in PNG and PDF."""
    folders, drawn = {record.run: folder for folder, record in runs}, []
    for sheet in sheets(FIGURES[name], (record for _, record in runs)):
        first = next(iter(sheet.values())).first
        for end, figure in DRAWINGS[FIGURES[name].drawing](sheet, folders):
            drawn += [((f"{name} {first.sequence} {first.budget} {end}", first.run), figure)] if figure else []
    stems = file_names([naming for naming, _ in drawn])
    return [path for stem, (_, figure) in zip(stems, drawn, strict=True) for path in save(figure, out / stem)]
