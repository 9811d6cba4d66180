"""A static site that opens from disk: no server, no network."""

import shutil
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from jinja2 import Environment, PackageLoader, StrictUndefined
from matplotlib.figure import Figure

from bench.errors import BadInput
from bench.records import Record
from bench.records.identity import digest
from bench.reporting import figures, glossary
from bench.reporting.claims import all_claims, claims_table
from bench.reporting.figures.comparison import comparison_figures
from bench.reporting.figures.decisions import expansion_scores, node_graph
from bench.reporting.figures.published import published_against_ours
from bench.reporting.figures.samples import final_grid
from bench.reporting.figures.scores import sweep_curves
from bench.reporting.labels import assignments, brief_heading, file_names
from bench.reporting.published import LAYOUTS, all_cells, errata
from bench.reporting.reproduce import anchor, coverage, panels
from bench.reporting.runs import Entry, Ranking, group, rankings, unequal_times, view_key
from bench.reporting.sweep import all_sweeps, side_by_side
from bench.reporting.table import leaderboard
from bench.reporting.verdicts import Comparison, compare
from bench.spec.sequence import load_sequence, sequence_names

MANIFEST = ".bench-report"
"""Lists the files of the last report, which the next one may replace or delete. It touches no others."""
FIGURE_INCHES, PIXELS_AN_INCH = 3.7, 105


class Picture(NamedTuple):
    caption: str
    png: str
    pdf: str | None = None
    width: int = round(FIGURE_INCHES * PIXELS_AN_INCH)


class Gallery(NamedTuple):
    heading: str
    remark: str
    pictures: list[Picture]


def build_site(
    runs: Sequence[tuple[Path, Record]], out: Path, progress: Callable[[str], object] = lambda _: None
) -> Path:
    """Writes the site and returns its first page."""
    site = _Site(out, {record.run: folder for folder, record in runs})
    records = [record for _, record in runs]
    ranked = rankings(records)
    for number, ranking in enumerate(ranked, 1):
        progress(f"Drawing {number} of {len(ranked)}: {ranking.title}")
        site.ranking_page(ranking)
    comparisons = compare(all_cells(), records)
    site.published_page(comparisons, ranked)
    sweeps = [
        (sweep, side_by_side(sweep), site.draw(sweep.title, sweep_curves(sweep))) for sweep in all_sweeps(records)
    ]
    site.page(
        "index.html",
        "index.html",
        title="Results",
        boards=[(ranking, _page_of(ranking), leaderboard(ranking, departures=False)) for ranking in ranked],
        sweeps=sweeps,
        coverage=coverage(comparisons),
        terms=glossary.terms_of(ranked),
    )
    site.delete_leftovers()
    return out / "index.html"


def _slug(text: str) -> str:
    [readable] = file_names([(text, "")])
    return f"{readable}-{digest(text)}"


def _page_of(ranking: Ranking) -> str:
    return f"{_slug(ranking.title)}.html"


def _held(entry: Entry) -> str:
    checks = [row for row in entry.done[0].measurements if row.task == "all" and row.metric.endswith("_held")]
    counts = [
        f"{metric.removesuffix('_held')} held at {sum(row.value for row in rows):.0f} of {len(rows)} points"
        for metric, rows in group(checks, lambda row: row.metric).items()
    ]
    return "; ".join([entry.label, *counts])


class _Site:
    def __init__(self, out: Path, folders: dict[str, Path]) -> None:
        self.out, self.folders, self.manifest = out, folders, out / MANIFEST
        if out.exists() and not self.manifest.is_file() and (not out.is_dir() or any(out.iterdir())):
            raise BadInput(f"{out} exists and is not an earlier report. Give `--out` a new or empty folder.")
        (out / "figures").mkdir(parents=True, exist_ok=True)
        self.manifest.touch()
        self.written: set[str] = set()
        self.pages: dict[Hashable, str] = {}
        """A record's `view_key` -> the page that lists it."""
        self.templates = Environment(
            loader=PackageLoader("bench.reporting"),
            autoescape=True,
            undefined=StrictUndefined,
            trim_blocks=True,
            lstrip_blocks=True,
        )
        self.templates.filters |= {"assignments": assignments, "brief": brief_heading, "slug": _slug}
        self.templates.filters["described"] = glossary.sequence_meaning

    def page(self, name: str, template: str, **content: Any) -> None:
        (self.out / name).write_text(self.templates.get_template(template).render(content), encoding="utf-8")
        self.written.add(name)

    def draw(self, caption: str, figure: Figure | None, within: str = "") -> list[Picture]:
        if figure is None:
            return []
        paths = figures.save(figure, self.out / "figures" / _slug(f"{caption} {within}"))
        png, pdf = (f"figures/{path.name}" for path in paths)
        self.written |= {png, pdf}
        return [Picture(caption, png, pdf, round(figure.get_figwidth() * PIXELS_AN_INCH))]

    def pictures_of(self, entry: Entry) -> Iterator[tuple[str, Picture]]:
        """Those in the folder of its lowest finished seed, each with its gallery."""
        record = entry.done[0]
        for source in sorted(self.folders[record.run].glob("*.png")):
            kind = source.stem if source.stem in ("samples", "reconstructions") else "others"
            if figure := final_grid(entry, record, source, FIGURE_INCHES):
                yield kind, self.draw(entry.label, figure, f"{kind} {record.run} {digest(record.data)}")[0]
            elif not (source.stem.startswith("bounds") and figures.bound_terms(record)):  # those are drawn afresh
                name = f"figures/{_slug(f'{source.stem} {record.run}')}.png"
                shutil.copyfile(source, self.out / name)
                self.written.add(name)
                yield kind, Picture(f"{entry.label}, seed {record.seed}: {source.stem}", name)

    def galleries(self, ranking: Ranking) -> list[Gallery]:
        drawn: dict[str, list[Picture]] = defaultdict(list)
        for kind, caption, figure in comparison_figures(ranking, self.folders, FIGURE_INCHES):
            drawn["strips" if kind == "samples" else kind] += self.draw(caption, figure, f"{kind} {ranking.title}")
        unshown = []
        for entry in (entry for entry in ranking.entries if entry.done):
            record = entry.done[0]
            drawn["expansion"] += self.draw(entry.label, expansion_scores(record), f"expansion {ranking.title}")
            drawn["graph"] += self.draw(entry.label, node_graph(record), f"graph {ranking.title}")
            drawn["bounds"] += self.draw(_held(entry), figures.bound_curves(record), f"bounds {ranking.title}")
            for kind, picture in (own := list(self.pictures_of(entry))):
                drawn[kind].append(picture)
            unshown += [entry.label] * ("reconstructions" not in dict(own))
        times = unequal_times(ranking.entries)
        absent = (
            f"None {'for ' + ', '.join(unshown) if drawn['reconstructions'] else 'here'}: a run writes "
            "reconstructions.png only if its model can reconstruct, and the results kept with the source code leave "
            "that file out to stay small. Repeat a run's command to draw it."
        )
        found = [
            Gallery(
                "Scores after each task",
                "Over the tasks learned so far, for the methods that were scored then.",
                drawn["curve"],
            ),
            Gallery("Samples after each task", "A row is labelled with the task just learned.", drawn["strips"]),
            Gallery("Quality against cost", times and f"Time is left out: these runs {times}.", drawn["cost"]),
            Gallery("Forgetting", "Every task's score after every task. Darker is worse.", drawn["forgetting"]),
            Gallery(
                "Training losses",
                "Means over windows of steps. Each method has its own loss, so they do not compare.",
                drawn["losses"],
            ),
            Gallery(
                "Expansion scores",
                "Each component's score on a new task, and any threshold for growing.",
                drawn["expansion"],
            ),
            Gallery("Graph of nodes", "A specific node reuses the basic nodes, with these weights.", drawn["graph"]),
            Gallery("Bounds", "Estimates, so an inequality can fail.", drawn["bounds"]),
            Gallery("Final samples", "", drawn["samples"]),
            Gallery("Reconstructions", absent * bool(unshown), drawn["reconstructions"]),
            Gallery("Other pictures", "", drawn["others"]),
        ]
        is_missed = bool(ranking.overall("mse"))
        return [each for each in found if each.pictures or (each.heading == "Reconstructions" and is_missed)]

    def ranking_page(self, ranking: Ranking) -> None:
        name, headline = _page_of(ranking), ranking.headline
        self.pages |= {view_key(record): name for entry in ranking.entries for record in entry.copies}
        self.page(
            name,
            "ranking.html",
            title=brief_heading(ranking.first),
            ranking=ranking,
            board=leaderboard(ranking),
            by_task={
                metric: leaderboard(ranking, metric, departures=False)
                for metric in dict.fromkeys([headline.metric if headline else "", "coverage"])
                if any(score.metric == metric and score.task != "mean" for score in ranking.scores)
            },
            galleries=self.galleries(ranking),
            terms=glossary.terms_of([ranking]),
        )

    def published_page(self, comparisons: Sequence[Comparison], ranked: Sequence[Ranking]) -> None:
        tables = [
            {
                "name": name,
                "title": LAYOUTS[name].title,
                "progress": max(2 if each.gap is not None else bool(each.values) for each in part),
                "panels": panels(part),
                "pictures": self.draw(LAYOUTS[name].title, published_against_ours(part)),
                "differences": list(self.differences(part)),
            }
            for name, part in group(comparisons, lambda comparison: comparison.cell.table).items()
        ]
        named = sorted({cell.sequence for cell in all_cells()} & {*sequence_names()})
        terms = {
            "Sequences of tasks": {name: f"{load_sequence(name).description}." for name in named},
            "Scores": glossary.score_terms([cell.our_metric for cell in all_cells()]),
        }
        content = {"tables": tables, "terms": terms, "claims": claims_table(all_claims(all_cells(), ranked))}
        self.page("published.html", "published.html", title="Published against reproduced", **content)

    def differences(self, comparisons: Sequence[Comparison]) -> Iterator[dict[str, Any]]:
        """The cells that differ, with what is known that could explain it, and their runs."""
        for name, same in group((c for c in comparisons if c.verdict == "differs"), lambda c: anchor(c.cell)).items():
            runs = {view_key(run): run for each in same if each.entry for run in each.entry.done}
            departures = [f"Our departure: {text}" for run in runs.values() for text in run.departures]
            remarks = [remark for each in same for remark in each.remarks]
            yield {
                "anchor": name,
                "cells": same,
                "reasons": list(dict.fromkeys([*errata([each.cell for each in same]), *departures, *remarks])),
                "runs": [(run, self.pages[key]) for key, run in runs.items()],
            }

    def delete_leftovers(self) -> None:
        stale = set(self.manifest.read_text(encoding="utf-8").splitlines()) - self.written
        for path in [*self.out.iterdir(), *(self.out / "figures").iterdir()]:
            if path.relative_to(self.out).as_posix() in stale:
                path.unlink()
        self.manifest.write_text("\n".join(sorted(self.written)), encoding="utf-8")
