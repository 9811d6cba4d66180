"""What all figures share. Series differ in shape as well as colour, so each reads in grey and to colour-blind eyes."""

import textwrap
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from matplotlib import rc_context
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from bench.records import Record
from bench.reporting.formats import one_line
from bench.reporting.labels import brief_heading, method_label
from bench.reporting.runs import Ranking

_STYLE: dict[Any, Any] = {
    "font.size": 8,
    "axes.titlesize": 8,
    "figure.titlesize": 8.5,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "legend.fontsize": 7.5,
    "pdf.fonttype": 42,  # publishers refuse the default, Type 3
    "text.parse_math": False,  # a $ in a name stays text
}
_OKABE_ITO = ("#0072B2", "#D55E00", "#009E73", "#000000", "#CC79A7", "#E69F00", "#56B4E9")
_MARKERS = "os^DvPX<>ph*"
_DASHES = ("-", "--", "-.", ":")
_LETTERS_AN_INCH = 15

styled = rc_context(_STYLE)


@styled
def save(figure: Figure, stem: Path) -> list[Path]:
    """Writes `stem`.png and `stem`.pdf, with no date in them, so that an unchanged figure is an unchanged file."""
    png, pdf = (stem.with_name(f"{stem.name}.{suffix}") for suffix in ("png", "pdf"))
    stem.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(png, dpi=200)
    figure.set_layout_engine(None)
    figure.savefig(pdf, metadata={"CreationDate": None})
    return [png, pdf]


def wrapped(text: str, inches: float) -> str:
    return textwrap.fill(one_line(text), max(8, int(inches * _LETTERS_AN_INCH)), break_on_hyphens=False)


def canvas(title: str, width: float, height: float) -> Figure:
    """In inches. The title's height is added."""
    title = wrapped(title, width)
    figure = Figure(figsize=(width, height + 0.15 * len(title.splitlines())), layout="constrained")
    figure.suptitle(title)
    return figure


def legend_below(figure: Figure, handles: Mapping[str, Artist]) -> None:
    """In as many columns as fit. The figure grows by its height."""
    width, height = figure.get_size_inches()
    labels = [wrapped(label, width / 2 - 0.3 if len(handles) > 4 else width - 0.5) for label in handles]
    longest = max(len(line) for label in labels for line in label.splitlines())
    columns = max(1, min(len(labels), int(width / (0.42 + longest * 0.056))))
    legend = figure.legend(
        list(handles.values()), labels, loc="outside lower center", ncols=columns, columnspacing=1, handletextpad=0.5
    )
    figure.set_size_inches(width, height + legend.get_window_extent().height / figure.dpi)


def just_learned(ranking: Ranking, record: Record, after_task: int) -> str:
    return "all at once" if record.ceiling else ranking.name(record.tasks[after_task - 1])


def run_title(record: Record) -> str:
    return f"{method_label(record)}, seed {record.seed}; {brief_heading(record)}"


def look(index: int, line: bool = False) -> dict[str, Any]:
    colour = _OKABE_ITO[index % len(_OKABE_ITO)]
    hollow = index // len(_MARKERS) % 2
    return {
        "color": colour,
        "marker": _MARKERS[index % len(_MARKERS)],
        "markerfacecolor": "white" if hollow else colour,
        "linestyle": _DASHES[index % len(_DASHES)] if line else "none",
    }


def name_ticks(axes: Axes, names: Sequence[str], start: int = 0) -> None:
    labels = [wrapped(name, 1.5) for name in names]
    axes.set_xticks(range(start, start + len(names)), labels, rotation=30, ha="right", rotation_mode="anchor")
