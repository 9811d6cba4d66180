"""What a kernel's benchmark found, and how it is printed."""

from typing import Any, Literal

from pydantic import BaseModel, PositiveFloat


class Timing(BaseModel):
    """The product's path in one precision."""

    seconds: float
    ratio: PositiveFloat
    """The reference's time over this one: the median over rounds."""
    noise: float
    """The standard error of the ratio's logarithm, so about a fraction of the ratio."""
    peak_bytes: int
    difference: float | None
    """From the reference's answer. None where it is not finite."""
    tolerance: float
    flops_a_second: float | None = None
    share_of_limit: float | None = None
    """Of the rate of a large matrix product in this precision, measured in the same run."""
    baseline_ratio: float | None = None
    verdict: Literal["ok", "regressed", "too noisy", "not in baseline"] | None = None

    @property
    def agrees(self) -> bool:
        return self.difference is not None and self.difference <= self.tolerance


class Result(BaseModel):
    case: str
    hardware: str
    torch: str
    reference: str
    work: str = ""
    reference_seconds: float = 0
    reference_share: float = 1
    """How much of the work each timed call of the reference did."""
    reference_peak_bytes: int = 0
    rounds: int = 0
    timings: dict[str, Timing] = {}
    notes: dict[str, Any] = {}
    limits: dict[str, float] = {}
    """Notes that must not exceed a value."""
    wall_seconds: float = 0
    """Everything that the case took, with its set-up, compilation and checks."""
    error: str | None = None

    @property
    def sound(self) -> bool:
        return not (self.error or self.exceeded) and all(timing.agrees for timing in self.timings.values())

    @property
    def exceeded(self) -> list[str]:
        return [name for name, limit in self.limits.items() if not self.notes[name] <= limit]

    @property
    def regressed(self) -> bool:
        return any(timing.verdict == "regressed" for timing in self.timings.values())


def describe(result: Result) -> str:
    if result.error:
        return f"{result.case}: FAILED: {result.error}"
    scaled = f", scaled from {result.reference_share:.0%} of the work" if result.reference_share < 1 else ""
    lines = [
        f"{result.case}: {result.work}; {result.rounds} rounds",
        f"{_cost('reference', result.reference_seconds, result.reference_peak_bytes)}  {result.reference}{scaled}",
    ]
    for precision, timing in result.timings.items():
        difference = "not finite" if timing.difference is None else f"{timing.difference:.1g}"
        remarks = [
            f"{timing.ratio:.2f}x +-{timing.noise:.1%}",
            f"{'agrees' if timing.agrees else 'DISAGREES'} ({difference}, allowed {timing.tolerance:g})",
        ]
        if timing.share_of_limit:
            remarks.append(f"{timing.share_of_limit:.1%} of a large product's rate")
        if timing.baseline_ratio:
            remarks.append(f"baseline {timing.baseline_ratio:.2f}x")
        if timing.verdict:
            remarks.append(timing.verdict.upper() if timing.verdict == "regressed" else timing.verdict)
        lines.append(f"{_cost(precision, timing.seconds, timing.peak_bytes)}  {', '.join(remarks)}")
    if result.notes:
        lines.append("  " + "; ".join(f"{name}: {value}" for name, value in result.notes.items()))
    lines += [f"  TOO HIGH: {name}, allowed {result.limits[name]:g}" for name in result.exceeded]
    return "\n".join(lines)


def _cost(side: str, seconds: float, peak_bytes: int) -> str:
    return f"  {side:<10}{1e3 * seconds:>12,.3f} ms{peak_bytes / 1e6:>9,.1f} MB"
