"""Saved ratios, kept by hardware, and the test for a regression."""

import math
import re
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from bench.errors import BadInput, explain
from bench.files import write_text
from bench.kernels.results import Result, Timing

DRIFT = math.log(1.15)
"""What a ratio may lose however quiet the run: processes differ in ways that the rounds of one cannot show."""
STANDARD_ERRORS = 3
DETECTABLE = math.log(1.3)

_RESULTS = TypeAdapter(dict[str, Result])


def baseline_path(folder: Path, hardware: str, name: str) -> Path:
    if not re.fullmatch(r"\w[\w.-]{0,99}", name):
        raise BadInput(f"A baseline's name is up to 100 letters, digits, dots and dashes, such as main, not {name!r}.")
    return folder / re.sub(r"\W+", "-", hardware.lower()).strip("-") / f"{name}.json"


def read_baseline(path: Path) -> dict[str, Result]:
    remedy = f"`bench kernels --save {path.stem}`"
    if not path.is_file():
        saved = ", ".join(sorted(other.stem for other in path.parent.glob("*.json"))) or "none"
        raise BadInput(f"This hardware has no baseline {path} (saved: {saved}). Make it with {remedy}.")
    try:
        return _RESULTS.validate_json(path.read_text(encoding="utf-8-sig", errors="replace"))
    except ValidationError as error:
        raise BadInput(f"{explain(error, f'{path} is damaged')[0]}. Delete it and run {remedy}.") from error


def add_to_baseline(path: Path, result: Result) -> None:
    """Keeps the other cases, so that a filtered or interrupted run loses none."""
    results = (read_baseline(path) if path.exists() else {}) | {result.case: result}
    judgements = {"__all__": {"timings": {"__all__": {"verdict", "baseline_ratio"}}}}
    write_text(path, _RESULTS.dump_json(results, indent=1, exclude=judgements).decode() + "\n")


def judge(result: Result, baseline: dict[str, Result]) -> None:
    """Gives each of the result's timings its verdict."""
    saved = baseline.get(result.case)
    for precision, timing in result.timings.items():
        if saved and saved.work == result.work and precision in saved.timings:
            _judge_timing(timing, saved.timings[precision])
        else:
            timing.verdict = "not in baseline"


def _judge_timing(now: Timing, before: Timing) -> None:
    loss = math.log(before.ratio / now.ratio)
    margin = STANDARD_ERRORS * math.hypot(now.noise, before.noise)
    now.baseline_ratio = before.ratio
    if loss > max(DRIFT, margin):
        now.verdict = "regressed"
    elif loss > DRIFT or loss + margin > DETECTABLE:
        now.verdict = "too noisy"
    else:
        now.verdict = "ok"
