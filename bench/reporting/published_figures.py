"""The papers' figures, and the runs that each takes."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from bench.records import Record
from bench.reporting.formats import Cell, Table
from bench.reporting.labels import assignments, overrides
from bench.reporting.missing import MissingRuns, Target
from bench.reporting.runs import Entry, entries, group

_NEVER = 1e9
"""A threshold that no score reaches."""
_REDUCED_SAMPLES = 50


class Line(NamedTuple):
    """One configuration that a figure shows."""

    sequence: str
    method: str
    settings: Mapping[str, Any] = {}
    label: str = ""

    def settings_at(self, budget: str) -> dict[str, Any]:
        fewer = budget != "paper" and "bound_samples" in self.settings
        return {**self.settings, **({"bound_samples": _REDUCED_SAMPLES} if fewer else {})}

    def matches(self, record: Record) -> bool:
        is_named = (record.sequence, record.method, record.method_hash) == (self.sequence, self.method, None)
        return is_named and _telling(record.settings) == _telling(self.settings_at(record.budget))


def _telling(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Those that tell a figure's lines from other runs of their methods."""
    return {k: value for k, value in settings.items() if "." in k or k in ("order", "bound_points", "bound_samples")}


class PublishedFigure(NamedTuple):
    title: str
    shows: str
    drawing: str
    """A key of `figures.reproduced.DRAWINGS`, or a kind of `bench study`, which needs the saved model."""
    lines: Sequence[Line]


def _lines(sequences: str, methods: str, settings: Mapping[str, Any] = {}) -> list[Line]:
    return [Line(sequence, method, settings) for sequence in sequences.split() for method in methods.split()]


def _swept(sequence: str, setting: str, *values: int) -> list[Line]:
    return [Line(sequence, "d-ts-kfd", {f"d-ts-kfd.{setting}": value}) for value in values]


def _ordered(sequence: str, methods: str, **orders: str) -> list[Line]:
    return [
        Line(sequence, method, {"order": order} if order else {}, f"{method}, {name}")
        for method in methods.split()
        for name, order in orders.items()
    ]


_BOUNDS = {"bound_points": 10}
_D_TS = "d-ts-kfd d-ts-nll"
_FIGURES = {
    "d-ts-fig-3": (
        "Latent projections, with and without the conditional prior",
        "projection",
        [Line("msfir", method, {f"{method}.threshold": 220}) for method in ("d-ts-kfd", "d-ts-kfd-noprior")],
    ),
    "d-ts-fig-4": ("Expansion scores and decisions", "expansion", _lines("msfir", _D_TS)),
    "d-ts-fig-5": (
        "Latent traversals",
        "traversal",
        _lines("celeba-chairs", "d-ts-kfd", {"d-ts-kfd.disentangle": True}),
    ),
    "d-ts-fig-6": ("Interpolations", "interpolation", _lines("ccco", "d-ts-kfd")),
    "d-ts-fig-7": ("Samples and reconstructions under KFD", "grids", _lines("cccssm", "d-ts-kfd")),
    "d-ts-fig-8": ("Samples and reconstructions under NLL", "grids", _lines("cccssm", "d-ts-nll")),
    "d-ts-fig-9": ("Expansion scores and decisions", "expansion", _lines("cccssm", _D_TS)),
    "d-ts-fig-10a": (
        "Source and target risk, against a single teacher",
        "risks",
        [
            Line("msfi", "d-ts-kfd", _BOUNDS),
            Line("msfi", "d-ts-kfd", _BOUNDS | {"d-ts-kfd.threshold": _NEVER}, "d-ts-kfd that never expands"),
        ],
    ),
    "d-ts-fig-10b": ("Experts and error by threshold", "sweep", _swept("msfir", "threshold", 50, 150, 250, 300)),
    "d-ts-fig-11": ("Time, with fewer epochs on a reused expert", "sweep", _swept("cccssm", "reuse_epochs", 5, 20)),
    "d-ts-fig-12": (
        "Samples of one WGAN with replay",
        "grids",
        _lines("celeba-chairs celeba-cacd", "gan-replay", {"headline": "fid"}),
    ),
    "d-ts-fig-13": ("Each expert's samples", "samples", _lines("ccco", "d-ts-kfd")),
    "d-ts-fig-14": ("The student's reconstructions", "reconstructions", _lines("ccco", "d-ts-kfd")),
    "degm-fig-2a": (
        "Target risk under the ELBO and IWELBO",
        "likelihood under replay",
        _lines("cf", "elbo-gr iwelbo-gr-5 iwelbo-gr-50", _BOUNDS | {"bound_samples": 5000}),
    ),
    "degm-fig-2b": ("Risks, discrepancy and KL gap", "bounds", _lines("mfi", "elbo-gr", _BOUNDS)),
    "degm-fig-s1": ("Replay against the real past data", "likelihood", _lines("mfi", "elbo-gr elbo-real", _BOUNDS)),
    "degm-fig-s3": (
        "Edge weights as a matrix (also Fig. 4)",
        "edges",
        [Line("cofmi", "degm-elbo"), *_lines("msfirc cccosczc", "degm")],
    ),
    "degm-fig-s8": (
        "Accumulated error, and that on MNIST",
        "first task",
        [
            *_ordered("msfi-unlabelled", "elbo-gr", MSFI="", SFMI="2-3-1-4"),
            *_ordered("msfi-unlabelled", "degm", MSFI=""),
        ],
    ),
    "degm-fig-s9": (
        "Accumulated error in three orders",
        "accumulated",
        _ordered("fsmcii", "degm elbo-gr cn-dpm-star", FSMCII="", CIFMSI="4-5-1-3-2-6", IICFSM="6-5-4-1-2-3"),
    ),
}


def _title(name: str) -> str:
    paper, number = name.split("-fig-")
    return f"{paper.upper()}{' supplement' * number.startswith('s')} Fig. {number.removeprefix('s')}"


FIGURES = {name: PublishedFigure(_title(name), *fields) for name, fields in _FIGURES.items()}
Sheet = dict[str, Entry]
"""The lines of a figure that were trained alike, by label."""


def _shared_changes(record: Record) -> dict[str, Any]:
    return {key: value for key, value in overrides(record).items() if key not in _telling(overrides(record))}


def sheets(figure: PublishedFigure, records: Iterable[Record]) -> Iterator[Sheet]:
    """One for each sequence, budget and data that has runs. A line shows its method's newest version."""
    shown = (r for r in records if r.status == "done" and any(line.matches(r) for line in figure.lines))
    alike = group(shown, lambda r: (r.sequence, r.budget, frozenset(r.data.items()), assignments(_shared_changes(r))))
    for runs in alike.values():
        sheet = {}
        for line in figure.lines:
            if found := entries(filter(line.matches, runs)):
                entry = max(found, key=lambda entry: (entry.first.method_version, len(entry.done)))
                sheet[line.label or entry.label] = entry
        yield sheet


def runs_lacking(figure: PublishedFigure, records: Sequence[Record], target: Target) -> list[MissingRuns]:
    standard = [record for record in records if not _shared_changes(record)]
    return [
        MissingRuns(line.sequence, [line.method], list(seeds), line.settings_at(target.budget))
        for line in figure.lines
        if (seeds := target.lacking(standard, line.matches))
    ]


def figures_table(records: Sequence[Record]) -> Table:
    data = []
    for name, figure in FIGURES.items():
        found = [entry.first for sheet in sheets(figure, records) for entry in sheet.values()]
        by_kind = group(found, lambda r: r.budget + ", stand-ins" * bool(r.substituted))
        have = {kind: sum(any(map(line.matches, runs)) for line in figure.lines) for kind, runs in by_kind.items()}
        data.append(
            {
                "figure": figure.title,
                "shows": figure.shows,
                "command": f"bench reproduce {name} --run",
                "runs": "; ".join(f"{count} of {len(figure.lines)} ({kind})" for kind, count in have.items())
                or "not run",
            }
        )
    notes = ["A command trains what its figure lacks and draws it. Without --run it draws from the runs at hand."]
    rows = [[*map(Cell, row.values())] for row in data]
    return Table("Published figures", list(data[0]), rows, notes, data, text_columns=4)
