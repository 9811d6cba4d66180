"""What the papers print: their numbers, the layout of each table, the errata, and how close counts as agreeing."""

import csv
from functools import cache
from pathlib import Path
from typing import Literal, NamedTuple

from bench.errors import BadInput, unknown

Axis = Literal["task", "method", "sequence"]
LIKELIHOOD_SAMPLES = 5000
BATCH_SIZE = 64


class Printed(NamedTuple):
    """One cell of one table. The numbers stay text, to be shown as they were printed."""

    table: str
    sequence: str
    method: str
    task: str
    metric: str
    value: str
    sd: str

    @property
    def target(self) -> float:
        """What ours is held against. Printed counts of parameters are mostly ten times too large."""
        return float(self.value) / (10 if "parameters" in self.metric else 1)

    @property
    def our_metric(self) -> str:
        """The two papers take the peak of PSNR from different images."""
        return "paper_psnr_target" if self.metric == "paper_psnr" and self.table.startswith("degm") else self.metric


class Layout(NamedTuple):
    title: str
    rows: Axis = "task"
    columns: Axis = "method"


LAYOUTS = {
    "d-ts-1": Layout("D-TS Table 1"),
    "d-ts-2": Layout("D-TS Table 2"),
    "d-ts-3": Layout("D-TS Table 3"),
    "d-ts-4": Layout("D-TS Table 4"),
    "d-ts-5": Layout("D-TS Table 5"),
    "d-ts-6": Layout("D-TS Table 6", rows="sequence"),
    "d-ts-7": Layout("D-TS Table 7"),
    "d-ts-8": Layout("D-TS Table 8"),
    "degm-1": Layout("DEGM Table 1", rows="method", columns="sequence"),
    "degm-2": Layout("DEGM Table 2"),
    "degm-s1": Layout("DEGM supplement Table 1", rows="method", columns="task"),
    "degm-s6": Layout("DEGM supplement Table 6"),
    "degm-s7": Layout("DEGM supplement Table 7"),
    "degm-s8": Layout("DEGM supplement Table 8"),
    "degm-s9": Layout("DEGM supplement Table 9", rows="sequence"),
    "degm-s10": Layout("DEGM supplement Table 10", rows="sequence"),
}


class Tolerance(NamedTuple):
    """The largest of the three applies. Our own spread never widens it, or noisy runs would agree more easily."""

    absolute: float = 0
    relative: float = 0
    printed_sds: float = 0
    unit: str = ""

    def width(self, cell: Printed) -> float:
        return max(self.absolute, self.relative * abs(cell.target), self.printed_sds * float(cell.sd or 0))

    def __str__(self) -> str:
        text = f"{self.relative:.0%} of the published value" if self.relative else f"{self.absolute:g} {self.unit}"
        return text.strip() + (f", or {self.printed_sds:g} published sd where that is more" if self.printed_sds else "")


TOLERANCES = {
    "ll_task": Tolerance(absolute=1, printed_sds=2, unit="nat"),
    "paper_mse": Tolerance(relative=0.1),
    "interpolation_mse": Tolerance(relative=0.1),
    "paper_psnr": Tolerance(absolute=0.5, unit="dB"),
    "paper_ssim": Tolerance(absolute=0.03),
    "accuracy": Tolerance(absolute=2, unit="points"),
    "parameters": Tolerance(relative=0.1),
    "student_parameters": Tolerance(relative=0.1),
}

# Each erratum with the cells that it concerns: a field's allowed values, separated by spaces.
_ERRATA: list[tuple[dict[str, str], str]] = [
    (
        {"metric": "ll_task", "method": "degm-elbo degm-iwelbo-5 degm-iwelbo-50"},
        "DEGM's released score for specific nodes is not a lower bound, so its printed rows may be off either way. "
        "Ours uses the exact density of the summed latent. The scripts also leave such a node's encoder half unused, "
        "which at a reduced budget costs 2 to 3 nats of the mean.",
    ),
    (
        {"metric": "ll_task"},
        "The table tells mixtures which task a test image is from (ll_task), and single models gain nothing from that. "
        "Compare methods by ll.",
    ),
    (
        {"table": "degm-1", "sequence": "s-m", "method": "degm-elbo"},
        "For degm-elbo on s-m the paper prints its fifth run, -93.51; the mean of its five runs is -92.25.",
    ),
    (
        {"sequence": "cofmi", "method": "degm-elbo", "task": "mean"},
        "For degm-elbo on cofmi the paper prints -168.91 and its supplement -168.81.",
    ),
    (
        {"metric": "parameters student_parameters"},
        "Printed counts are mostly ten times the sum of the released layers: the D-TS student has 8.0e6, not 8.0e7. "
        "So the gap, the tolerance and the verdict take a tenth of the printed count as the published value.",
    ),
    ({"metric": "paper_mse"}, "The papers' MSE is a sum over the image, not a mean."),
    ({"table": "d-ts-1", "metric": "paper_mse"}, "The printed mean of lts is 44.83; its rows average 44.43."),
    ({"table": "degm-s6", "metric": "paper_psnr"}, "The printed mean of be is 18.1; its rows average 17.38."),
    ({"table": "degm-s7", "metric": "paper_ssim"}, "The printed mean of be is 0.60; its rows average 0.56."),
    ({"table": "degm-s8"}, "The printed mean of degm-4 is 135.58; its rows average 135.75."),
    (
        {"sequence": "msfirc", "task": "cifar10"},
        "The cifar10 row appears to be measured on z-scored pixels, so it and the means cannot be compared.",
    ),
]


def errata(cells: list[Printed]) -> list[str]:
    return [
        f"Erratum: {text}"
        for concerns, text in _ERRATA
        if any(all(getattr(cell, key) in allowed.split() for key, allowed in concerns.items()) for cell in cells)
    ]


def z_scored(cell: Printed) -> bool:
    return cell.sequence == "msfirc" and cell.task in ("cifar10", "mean")


@cache
def all_cells() -> list[Printed]:
    with Path(__file__).with_name("published.csv").open(encoding="utf-8", newline="") as file:
        cells = [Printed(**row) for row in csv.DictReader(file)]
    return sorted(cells, key=lambda cell: list(LAYOUTS).index(cell.table))


def cells_of(table: str) -> list[Printed]:
    """The cells of one table, or of `all`."""
    table = table.lower()
    if table != "all" and table not in LAYOUTS:
        raise BadInput(unknown("table", table, [*LAYOUTS, "all"]))
    return [cell for cell in all_cells() if table in ("all", cell.table)]


@cache
def averaged_tasks(sequence: str, metric: str) -> frozenset[str]:
    """What a printed mean is taken over. Empty where no table lists its terms."""
    cells = [cell for cell in all_cells() if (cell.sequence, cell.metric) == (sequence, metric)]
    return frozenset(cell.task for cell in cells) - {"mean", "all"}
