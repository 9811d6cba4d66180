"""`bench reproduce`."""

import math
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from bench.cli.results import RUNS, Format, Standalone, checked_format, say, show
from bench.cli.study import Study, study
from bench.errors import BadInput, Problems, unknown
from bench.spec.budgets import BUDGETS
from bench.spec.request import Request, seeds_of
from bench.spec.sequence import load_sequence
from bench.spec.settings import pairs

if TYPE_CHECKING:
    from bench.records import Record
    from bench.reporting.formats import Table

RESULTS = Path("results")
LISTS = ("claims", "figures")


def reproduce(
    name: Annotated[
        str | None,
        typer.Argument(
            help="A table such as degm-1, or all; a figure such as degm-fig-2a; claims; or figures. "
            "Without it: how much of the papers is covered."
        ),
    ] = None,
    results: Annotated[
        list[Path] | None, typer.Option(help="A folder of runs; may be repeated. Default: runs, then results.")
    ] = None,
    format: Format = "terminal",
    standalone: Standalone = False,
    figures: Annotated[Path, typer.Option(help="The folder that a figure is written to.")] = Path("figures"),
    run: Annotated[bool, typer.Option("--run", help="First train what the table or figure lacks.")] = False,
    hours: Annotated[
        float | None, typer.Option(help="With --run: train what fills most cells in this time, and then stop.")
    ] = None,
    seeds: Annotated[str, typer.Option(help="With --run: the seeds that each cell should have.")] = "0",
    budget: Annotated[str, typer.Option(help="With --run: paper, small, quick or smoke.")] = "paper",
    substitute: Annotated[
        list[str] | None, typer.Option(metavar="DATASET=PATH", help="With --run: other images in a dataset's place.")
    ] = None,
    device: Annotated[str, typer.Option(help="With --run: auto, cpu or cuda.")] = "auto",
    data_dir: Annotated[Path | None, typer.Option(help="With --run: the data folder.")] = None,
    out: Annotated[
        Path | None, typer.Option(help="With --run: where new runs go. Default: the first --results, else runs.")
    ] = None,
) -> None:
    """Hold the papers' tables and claims against our runs, and draw their figures."""
    from bench.reporting.formats import write
    from bench.reporting.missing import Target, missing
    from bench.reporting.published import LAYOUTS, cells_of
    from bench.reporting.published_figures import FIGURES, runs_lacking
    from bench.reporting.runs import find_runs

    name, budget, out = (name or "").lower(), budget.lower(), out or (results[0] if results else RUNS)

    def read() -> list[tuple[Path, "Record"]]:
        given = [folder for folder in results or [] if not run or folder != out]
        present = [folder for folder in ([out] if results else [out, RUNS, RESULTS]) if folder.is_dir()]
        return find_runs(*dict.fromkeys(given + present), allow_none=True)

    problems, failed = Problems(), False
    with problems.gather():
        format = checked_format(format, standalone)
    with problems.gather():
        runs = read()
    if name and name not in (known := [*LAYOUTS, "all", *FIGURES, *LISTS]):
        problems.add(unknown("table or figure", name, known))
    if run and name in ("", *LISTS):
        problems.add("Name the table or figure to train for, such as `bench reproduce degm-1 --run`, or `all`.")
    if budget not in BUDGETS:
        problems.add(unknown("budget", budget, BUDGETS))
    if not run and (budget != "paper" or substitute or hours is not None):
        problems.add("--budget, --hours and --substitute say how to train. Add --run.")
    if hours is not None and not hours > 0:
        problems.add("--hours must be above 0.")
    with problems.gather():
        wanted = seeds_of(seeds)
    stand_ins = pairs(substitute, "--substitute DATASET=PATH", problems)
    problems.report()

    if run:
        target = Target(wanted, budget, {dataset: Path(path).name for dataset, path in stand_ins.items()})
        records, figure = [record for _, record in runs], FIGURES.get(name)
        cells = Counter((each.sequence, each.method) for each in (figure.lines if figure else cells_of(name)))
        datasets = {sequence: [task.dataset for task in load_sequence(sequence).tasks] for sequence, _ in cells}
        if unused := stand_ins.keys() - (used := {dataset for own in datasets.values() for dataset in own}):
            raise BadInput(*(f"--substitute: {unknown(f'dataset of {name}', each, sorted(used))}" for each in unused))
        batches = runs_lacking(figure, records, target) if figure else missing(cells_of(name), records, target)
        say(f"{sum(len(batch.methods) * len(batch.seeds) for batch in batches)} runs are missing.")
        requests = [
            Request(
                *batch[:3],
                budget,
                device,
                data_dir,
                out,
                set=batch.settings,
                substitute={
                    dataset: path for dataset, path in stand_ins.items() if dataset in datasets[batch.sequence]
                },
            )
            for batch in batches
        ]
        failed = _train(requests, cells, hours, problems)
        runs = read()
    elif not runs:
        say("No runs found. Name their folder with --results.")

    if name in FIGURES:
        with problems.gather():
            if not _draw(name, runs, figures, device, data_dir) and not run:
                raise BadInput(f"There is no run to draw {name} from. Add --run to train what it takes.")
    else:
        show(write(_tables(name, [record for _, record in runs], format), format), standalone)
    problems.report()
    if failed:
        raise typer.Exit(1)


def _train(
    requests: Sequence[Request], cells: Mapping[tuple[str, str], int], hours: float | None, problems: Problems
) -> bool:
    """Says whether a run failed."""
    deadline, failed = time.monotonic() + 3600 * (hours or math.inf), False
    from bench import api
    from bench.launch.progress import TimeIsUp
    from bench.running.estimate.rationing import rationed

    try:
        for request in rationed(requests, cells, 3600 * hours, problems) if hours else requests:
            # A sequence whose data are absent is refused before it trains, and does not hold up the others.
            with problems.gather():
                failed |= any(record.status != "done" for record in api.carry_out(request, deadline))
    except TimeIsUp:
        say("The time is up. The same command goes on from here.")
    return failed


def _tables(name: str, records: Sequence["Record"], format: str) -> list["Table"]:
    """CSV and LaTeX get one kind of table, since a program or a paper reads them."""
    from bench.reporting.claims import all_claims, claims_table, order_claims
    from bench.reporting.published import all_cells, cells_of
    from bench.reporting.published_figures import figures_table
    from bench.reporting.reproduce import coverage, panels
    from bench.reporting.runs import rankings
    from bench.reporting.verdicts import compare

    if name == "figures":
        return [figures_table(records)]
    if name == "claims":
        return [claims_table(all_claims(all_cells(), rankings(records)), in_full=True)]
    comparisons = compare(cells := cells_of(name or "all"), records)
    tables = panels(comparisons) if name else [coverage(comparisons)]
    if format in ("csv", "latex"):
        return tables
    judge = all_claims if name in ("", "all") else order_claims
    claims = claims_table(list(judge(cells, rankings(records))))
    return [*tables, *[claims] * bool(claims.rows), *([] if name else [figures_table(records)])]


def _draw(name: str, runs: Sequence[tuple[Path, "Record"]], out: Path, device: str, data_dir: Path | None) -> bool:
    """Prints the files' paths, and says whether there were any."""
    from bench.reporting.figures.reproduced import DRAWINGS, draw
    from bench.reporting.published_figures import FIGURES, sheets

    figure, folders = FIGURES[name], {record.run: folder for folder, record in runs}
    if figure.drawing in DRAWINGS:
        for path in (paths := draw(name, runs, out)):
            print(path)
        return bool(paths)
    shown = [entry.done[0] for sheet in sheets(figure, (record for _, record in runs)) for entry in sheet.values()]
    for record in shown:
        study(Study(figure.drawing), folders[record.run], out=out, device=device, data_dir=data_dir)
    return bool(shown)
