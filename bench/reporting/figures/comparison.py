"""The figures of one ranking, for the site and for a paper."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from matplotlib.figure import Figure

from bench.evaluation.catalogue import SCORES, usual_columns
from bench.records.curves import read_curves
from bench.reporting.figures import forgetting, losses, samples, scores
from bench.reporting.figures.canvas import save
from bench.reporting.history import task_scores
from bench.reporting.labels import file_names
from bench.reporting.runs import Ranking


class Drawn(NamedTuple):
    kind: str
    name: str
    """A score or a method. Empty for the figure that has them all."""
    figure: Figure


def comparison_figures(ranking: Ranking, folders: Mapping[str, Path], width: float) -> Iterator[Drawn]:
    """`folders` says where each run's pictures are, and `width` is in inches."""
    measures = ranking.overall(*usual_columns(SCORES))
    for score in measures:
        if figure := scores.score_curves(ranking, score, width):
            is_alone = sum(other.metric == score.metric and bool(other.extractor) for other in measures) < 2
            yield Drawn("curve", score.metric if is_alone else f"{score.metric} ({score.basis})", figure)
    if figure := scores.quality_against_cost(ranking, width):
        yield Drawn("cost", "", figure)
    maps = [found for entry in ranking.entries if (found := task_scores(entry))]
    for each in maps:
        scale = forgetting.shared_scale([other for other in maps if other.metric == each.metric])
        yield Drawn("forgetting", each.entry.label, forgetting.heat_map(ranking, each, scale, width))
    for panel in samples.panels_of(ranking, folders):
        yield Drawn("samples", panel[0].label, samples.samples_after_each_task(ranking, *panel, width))
    for entry in ranking.entries:
        for record in entry.done[:1]:
            if figure := losses.loss_curves(entry, record, read_curves(folders[record.run]), width):
                yield Drawn("losses", entry.label, figure)


def paper_figures(ranking: Ranking, folders: Mapping[str, Path], width: float) -> Iterator[Drawn]:
    """Those, and every method's samples in one figure."""
    yield from comparison_figures(ranking, folders, width)
    if figure := samples.forgetting_in_samples(ranking, samples.panels_of(ranking, folders), width):
        yield Drawn("samples", "", figure)


def write_figures(rankings: Sequence[Ranking], folders: Mapping[str, Path], out: Path, width: float) -> Iterator[Path]:
    """Each figure as `SEQUENCE-BUDGET-KIND-NAME`, in PNG and PDF."""
    for stem, name, figure in named_figures(rankings, folders, width):
        yield from save(figure, out / f"{stem}-{name}")


def named_figures(
    rankings: Sequence[Ranking], folders: Mapping[str, Path], width: float
) -> Iterator[tuple[str, str, Figure]]:
    stems = file_names([(f"{ranking.first.sequence} {ranking.first.budget}", ranking.title) for ranking in rankings])
    for ranking, stem in zip(rankings, stems, strict=True):
        drawn = list(paper_figures(ranking, folders, width))
        names = file_names([(f"{each.kind} {each.name}", each.name) for each in drawn])
        for each, name in zip(drawn, names, strict=True):
            yield stem, name, each.figure
