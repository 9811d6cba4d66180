"""The commands that read records: `bench table`, `figures`, `export` and `report`."""

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer

from bench.errors import BadInput, Problems

RUNS = Path("runs")

Folders = Annotated[
    list[Path] | None, typer.Argument(help="Folders of runs, searched at any depth and merged. Default: runs.")
]
Format = Annotated[str, typer.Option("--format", help="terminal, md, latex or csv.")]
Standalone = Annotated[bool, typer.Option("--standalone", help="Print a whole LaTeX document, ready for pdflatex.")]
Methods = Annotated[str | None, typer.Option(help="The methods to show, in order: flow-replay,flow-finetune.")]
Rename = Annotated[
    list[str] | None, typer.Option(help="OLD=NEW for a method, score or task: degm=DEGM. May be repeated.")
]


@contextmanager
def _without_collector() -> Iterator[None]:
    """Records hold no cycles, and searching thousands of them for some takes a third of a command's time."""
    gc.disable()
    try:
        yield
    finally:
        gc.enable()


def say(message: str) -> None:
    from bench.reporting.formats import one_line

    print(one_line(message), file=sys.stderr)


def checked_format(name: str, standalone: bool) -> str:
    from bench.reporting.formats import check_format

    name = check_format(name)
    if standalone and name != "latex":
        raise BadInput("--standalone makes a LaTeX document: add `--format latex`.")
    return name


def show(text: str, standalone: bool) -> None:
    from bench.reporting.formats import latex_document

    print(latex_document(text) if standalone else text)


@_without_collector()
def table(
    folders: Folders = None,
    format: Format = "terminal",
    metric: Annotated[str | None, typer.Option(help="Show this metric task by task.")] = None,
    sweep: Annotated[
        str | None, typer.Option(help="Lay the values of one setting side by side, such as degm.threshold or order.")
    ] = None,
    methods: Methods = None,
    columns: Annotated[str | None, typer.Option(help="The columns to show, in order: fid,coverage,parameters.")] = None,
    rename: Rename = None,
    digits: Annotated[
        list[str] | None, typer.Option(help="Decimals: 2 for every score, or fid=1 for one column. May be repeated.")
    ] = None,
    departures: Annotated[bool, typer.Option(help="Footnote where each method departs from its source.")] = True,
    standalone: Standalone = False,
) -> None:
    """Compare methods: means and intervals over seeds, with the best marked, and costs."""
    from bench.reporting.formats import write
    from bench.reporting.runs import load_records
    from bench.reporting.selection import Selection, split_names
    from bench.reporting.sweep import sweep_tables
    from bench.reporting.table import render

    problems = Problems()
    with problems.gather():
        format = checked_format(format, standalone)
    with problems.gather():
        records = load_records(*folders or [RUNS])
    problems.report()
    metric = metric and metric.lower()
    selection = Selection(split_names(methods), split_names(columns), rename or [], digits or [])
    if sweep is None:
        show(render(records, format, metric, departures, selection), standalone)
    else:
        show(write(sweep_tables(records, sweep.lower(), metric, selection), format), standalone)


def figures(
    folders: Folders = None,
    out: Annotated[Path, typer.Option(help="The folder to write to.")] = Path("figures"),
    methods: Methods = None,
    rename: Rename = None,
    width: Annotated[float, typer.Option(min=2.5, max=20, help="In inches. The default is one column of two.")] = 3.25,
) -> None:
    """Write the figures of a comparison as PDF and PNG, at the width of a paper's column."""
    from bench.reporting.figures.comparison import write_figures
    from bench.reporting.runs import find_runs, rankings
    from bench.reporting.selection import Selection, split_names

    runs = find_runs(*folders or [RUNS])
    chosen = Selection(split_names(methods), renames=rename or []).apply(rankings(record for _, record in runs))
    paths = list(write_figures(chosen, {record.run: folder for folder, record in runs}, out, width))
    if not paths:
        raise BadInput("Nothing to draw: that takes two finished methods, or one that was scored after each task.")
    print(*paths, sep="\n")


@_without_collector()
def export(folders: Folders = None) -> None:
    """Print every measurement as one row of CSV."""
    from bench.reporting.export import export_csv
    from bench.reporting.runs import load_records

    records = load_records(*folders or [RUNS])
    sys.stdout.write(export_csv(records))
    for record in records:
        unfinished = [f"{record.run} is {record.status}, so its rows are incomplete."] * (record.status != "done")
        for remark in [*unfinished, *record.remarks]:
            say(f"warning: {remark}")


def report(
    folders: Folders = None,
    out: Annotated[Path, typer.Option(help="The site's folder: new, empty, or an earlier report.")] = Path("site"),
    readme: Annotated[bool, typer.Option("--readme", help="Write the folder's README.md in place of a site.")] = False,
) -> None:
    """Build a static site of leaderboards, figures and settings that opens offline."""
    from bench.reporting.runs import find_runs

    folders = folders or [RUNS]
    if readme:
        from bench.reporting.readme import write_readme

        for folder in folders:
            print(write_readme(folder))
    else:
        from bench.reporting.site import build_site

        print(build_site(find_runs(*folders), out, say))
