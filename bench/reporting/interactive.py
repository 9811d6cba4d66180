"""`bench.table` and `bench.figures`: what the commands of those names give, as objects that a notebook shows."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from html import escape
from io import BytesIO
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from bench.errors import BadInput
from bench.records import Record
from bench.reporting.formats import Table, write
from bench.reporting.runs import find_runs, rankings
from bench.reporting.selection import Selection, split_names
from bench.reporting.sweep import sweep_tables
from bench.reporting.table import leaderboards

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Names = str | Sequence[str]
_CELL_STYLE = "white-space: nowrap; padding: 0.3em 0.7em"
_MARKS = {"best": "<b>{}</b>", "tied": "<u>{}</u>", "untested": "? {}"}


@dataclass(repr=False)
class Tables:
    """One for each ranking."""

    tables: list[Table]

    def text(self, format: str = "terminal") -> str:
        """`terminal`, `md`, `latex` or `csv`."""
        return write(self.tables, format)

    def __repr__(self) -> str:
        return self.text()

    def _repr_html_(self) -> str:
        # The classes keep a notebook from reading a $ in a name as mathematics.
        return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(map(_html, self.tables))}</div>'


def table(
    *folders: str | PathLike[str],
    only: Iterable[Record] | None = None,
    methods: Names = (),
    columns: Names = (),
    rename: Mapping[str, str] | None = None,
    digits: int | Mapping[str, int] | None = None,
    metric: str | None = None,
    sweep: str | None = None,
    departures: bool = True,
) -> Tables:
    """Of the runs in the folders (`runs` by default), or `only` those that `bench.run` returned."""
    records, metric = [record for _, record in _runs(folders, only)], metric and metric.lower()
    selection = Selection(
        _names(methods), _names(columns), _pairs(rename), [str(digits)] if isinstance(digits, int) else _pairs(digits)
    )
    if sweep:
        return Tables(sweep_tables(records, sweep.lower(), metric, selection))
    return Tables(leaderboards(records, metric, departures, selection))


def figures(
    *folders: str | PathLike[str],
    only: Iterable[Record] | None = None,
    methods: Names = (),
    rename: Mapping[str, str] | None = None,
    width: float = 3.25,
    out: str | PathLike[str] | None = None,
) -> dict[str, "Figure"]:
    """By name, such as `curve-mse`; with several rankings, by their files' names. `out` gets each as PDF and PNG."""
    from bench.reporting.figures.canvas import save
    from bench.reporting.figures.comparison import named_figures

    if not 2.5 <= width <= 20:
        raise BadInput(f"width is in inches, from 2.5 to 20, not {width}.")
    runs, found = _runs(folders, only), {}
    chosen = Selection(_names(methods), renames=_pairs(rename)).apply(rankings(record for _, record in runs))
    for stem, name, figure in named_figures(chosen, {record.run: folder for folder, record in runs}, width):
        # A notebook draws figures by itself only once pyplot has been used.
        vars(figure)["_repr_mimebundle_"] = partial(_shown, figure)
        found[name if len(chosen) == 1 else f"{stem}-{name}"] = figure
        if out is not None:
            save(figure, Path(out).expanduser() / f"{stem}-{name}")
    return found


def _runs(folders: Sequence[str | PathLike[str]], only: Iterable[Record] | None) -> list[tuple[Path, Record]]:
    if not all(isinstance(folder, str | PathLike) for folder in folders):
        raise BadInput('Give folders of runs. To choose among their runs, write ("runs", only=records).')
    runs = find_runs(*folders or ["runs"])
    if only is None:
        return runs
    wanted = {record.run for record in only}
    if absent := wanted - {record.run for _, record in runs}:
        raise BadInput(f"{min(absent)} is not in these folders. Give the one that was bench.run's `out`.")
    return [pair for pair in runs if pair[1].run in wanted]


def _names(given: Names) -> Sequence[str]:
    return split_names(given) if isinstance(given, str) else given


def _pairs(given: Mapping[str, object] | None) -> list[str]:
    return [f"{key}={value}" for key, value in (given or {}).items()]


def _html(table: Table) -> str:
    def row(tag: str, texts: Iterable[str]) -> str:
        cells = zip(texts, table.alignment, strict=True)
        styled = (f'<{tag} style="text-align: {side}; {_CELL_STYLE}">{text}</{tag}>' for text, side in cells)
        return f"<tr>{''.join(styled)}</tr>"

    rows = (row("td", (_MARKS.get(cell.mark, "{}").format(escape(cell.text)) for cell in each)) for each in table.rows)
    notes = "".join(f"<li>{escape(note)}</li>" for note in table.footnotes("Bold", "Underlined"))
    return (
        f'<p><b>{escape(table.title)}</b></p><table style="margin-left: 0">'
        f"<thead>{row('th', map(escape, table.header))}</thead><tbody>{''.join(rows)}</tbody></table>"
        f'<ul style="font-size: smaller">{notes}</ul>'
    )


def _shown(figure: "Figure", **_: object) -> tuple[dict[str, bytes], dict[str, Any]]:
    from bench.reporting.figures.canvas import styled

    styled(figure.savefig)(png := BytesIO(), format="png", dpi=250)
    return {"image/png": png.getvalue()}, {"image/png": {"width": round(125 * figure.get_figwidth())}}
