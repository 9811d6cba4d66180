"""A static site that opens from disk: no server, no network."""

import hashlib
import re
import shutil
from collections.abc import Callable, Iterable, Sequence
from operator import attrgetter
from pathlib import Path
from typing import Any, NamedTuple

from jinja2 import Environment, PackageLoader, StrictUndefined
from matplotlib.figure import Figure

from bench.errors import BadInput
from bench.records import Record
from bench.reporting import figures
from bench.reporting.figures import decisions
from bench.reporting.figures.comparison import comparison_figures
from bench.reporting.figures.published import published_against_ours
from bench.reporting.figures.scores import sweep_curves
from bench.reporting.published import LAYOUTS, all_cells
from bench.reporting.reproduce import coverage, panels
from bench.reporting.runs import Entry, Ranking, assignments, group, rankings
from bench.reporting.sweep import all_sweeps, side_by_side
from bench.reporting.table import leaderboard
from bench.reporting.verdicts import compare

MANIFEST = ".bench-report"
"""Lists the files of the last report, which the next one may replace or delete. It touches no others."""


class Picture(NamedTuple):
    caption: str
    png: str
    pdf: str | None = None


def build_site(
    runs: Sequence[tuple[Path, Record]], out: Path, progress: Callable[[str], object] = lambda _: None
) -> Path:
    """Writes the site and returns its first page."""
    site = _Site(out, {record.run: folder for folder, record in runs})
    records = [record for _, record in runs]
    ranked = rankings(records)
    comparisons = compare(all_cells(), records)
    pages = [f"{_slug(ranking.title)}.html" for ranking in ranked]

    for number, (ranking, page) in enumerate(zip(ranked, pages, strict=True), 1):
        progress(f"Drawing {number} of {len(ranked)}: {ranking.title}")
        site.ranking_page(page, ranking)

    published = [
        (name, LAYOUTS[name].title, panels(part), site.draw(name, published_against_ours(part)))
        for name, part in group(comparisons, lambda comparison: comparison.cell.table).items()
    ]
    site.page("published.html", "published.html", title="Published against reproduced", tables=published)
    sweeps = [(side_by_side(s), site.draw(s.title, sweep_curves(s))) for s in all_sweeps(records)]
    boards = [(page, leaderboard(ranking, departures=False)) for page, ranking in zip(pages, ranked, strict=True)]
    site.page("index.html", "index.html", title="Results", boards=boards, sweeps=sweeps, coverage=coverage(comparisons))
    site.delete_leftovers()
    return out / "index.html"


def _slug(text: str) -> str:
    readable = re.sub(r"[^a-z0-9]+", "-", text.lower())[:70].strip("-")
    return f"{readable}-{hashlib.sha256(text.encode()).hexdigest()[:8]}".lstrip("-")


def _held(entry: Entry) -> str:
    checks = [row for row in entry.done[0].measurements if row.task == "all" and row.metric.endswith("_held")]
    counts = [
        f"{metric.removesuffix('_held')} held at {sum(row.value for row in rows):.0f} of {len(rows)} points"
        for metric, rows in group(checks, attrgetter("metric")).items()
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
        self.templates = Environment(
            loader=PackageLoader("bench.reporting"),
            autoescape=True,
            undefined=StrictUndefined,
            trim_blocks=True,
            lstrip_blocks=True,
        )
        self.templates.filters["assignments"] = assignments

    def page(self, name: str, template: str, **content: Any) -> None:
        (self.out / name).write_text(self.templates.get_template(template).render(content), encoding="utf-8")
        self.written.add(name)

    def draw(self, caption: str, figure: Figure | None, within: str = "") -> list[Picture]:
        if figure is None:
            return []
        paths = figures.save(figure, self.out / "figures" / _slug(f"{caption} {within}"))
        png, pdf = (f"figures/{path.name}" for path in paths)
        self.written |= {png, pdf}
        return [Picture(caption, png, pdf)]

    def copy_pictures(self, entry: Entry) -> Iterable[Picture]:
        for record in entry.done[:1]:
            for source in sorted(self.folders[record.run].glob("*.png")):
                if source.stem.startswith("bounds") and figures.bound_terms(record):
                    continue  # drawn afresh from the record
                name = f"figures/{_slug(f'{source.stem} {record.run}')}.png"
                shutil.copyfile(source, self.out / name)
                self.written.add(name)
                yield Picture(f"{entry.label}, seed {record.seed}: {source.stem}", name)

    def ranking_page(self, name: str, ranking: Ranking) -> None:
        def for_each(kind: str, draw: Callable[[Entry], Figure | None]) -> list[Picture]:
            caption = _held if kind == "bounds" else attrgetter("label")
            return [
                picture
                for entry in ranking.entries
                if entry.done
                for picture in self.draw(caption(entry), draw(entry), f"{kind} {ranking.title}")
            ]

        drawn: dict[str, list[Picture]] = {kind: [] for kind in ("curve", "cost", "forgetting", "samples")}
        for kind, caption, figure in comparison_figures(ranking, self.folders, 4.4):
            drawn[kind] += self.draw(caption or "All methods", figure, f"{kind} {ranking.title}")
        galleries = {
            "Scores after each task": drawn["curve"],
            "Samples after each task": drawn["samples"],
            "Quality against cost": drawn["cost"],
            "Forgetting": drawn["forgetting"],
            "Expansion scores": for_each("expansion", lambda entry: decisions.expansion_scores(entry.done[0])),
            "Graph of nodes": for_each("graph", lambda entry: decisions.node_graph(entry.done[0])),
            "Bounds": for_each("bounds", lambda entry: figures.bound_curves(entry.done[0])),
            "Samples and reconstructions": [p for entry in ranking.entries for p in self.copy_pictures(entry)],
        }
        headline = ranking.headline
        self.page(
            name,
            "ranking.html",
            title=ranking.title,
            board=leaderboard(ranking),
            by_task=leaderboard(ranking, headline.metric, departures=False) if headline else None,
            galleries=galleries,
            entries=ranking.entries,
        )

    def delete_leftovers(self) -> None:
        stale = set(self.manifest.read_text(encoding="utf-8").splitlines()) - self.written
        for path in [*self.out.iterdir(), *(self.out / "figures").iterdir()]:
            if path.relative_to(self.out).as_posix() in stale:
                path.unlink()
        self.manifest.write_text("\n".join(sorted(self.written)), encoding="utf-8")
