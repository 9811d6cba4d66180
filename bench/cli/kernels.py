"""`bench kernels`."""

import os
import sys
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from bench.errors import BadInput, Problems


class Size(StrEnum):
    small = "small"
    large = "large"


class Compile(StrEnum):
    auto = "auto"
    on = "on"
    off = "off"


def kernels(
    names: Annotated[
        list[str] | None, typer.Argument(help="Only these: frechet, step, step-k5/large and so on.")
    ] = None,
    size: Annotated[Size | None, typer.Option(case_sensitive=False, help="Only this size.")] = None,
    device: Annotated[str, typer.Option(help="auto, cpu or cuda.")] = "auto",
    compile: Annotated[
        Compile,
        typer.Option(help="auto compiles the large cases where a paper-budget run would; on adds the likelihoods."),
    ] = Compile.auto,
    seconds: Annotated[
        float | None,
        typer.Option(min=0, help="Time a case for up to this long, and for 3 rounds at least: 4 s, or 1 s on a GPU."),
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print a JSON list, one line a case.")] = False,
    save: Annotated[
        str | None, typer.Option(metavar="NAME", help="Keep the ratios as this hardware's baseline.")
    ] = None,
    compare: Annotated[
        str | None, typer.Option(metavar="NAME", help="Exit with 1 if a ratio has fallen below this baseline's.")
    ] = None,
    baselines: Annotated[Path | None, typer.Option(help="Their folder. By default, in the user's data folder.")] = None,
    list_cases: Annotated[bool, typer.Option("--list", help="Name the cases and their references.")] = False,
) -> None:
    """Check and time each hot path beside its reference."""
    os.environ.setdefault("TORCH_CPP_LOG_LEVEL", "ERROR")  # The memory profiler warns of blocks older than itself.
    from platformdirs import user_data_path

    from bench.kernels.baseline import add_to_baseline, baseline_path, read_baseline
    from bench.kernels.hardware import hardware_name
    from bench.kernels.results import describe
    from bench.kernels.suite import run_cases, select
    from bench.precision import find_device
    from bench.training.stepper import Engine

    target = find_device(device)
    hardware = hardware_name(target)
    folder = baselines or user_data_path("lifelong-bench") / "kernels"
    problems, baseline, destination = Problems(), None, None
    with problems.gather():
        cases = select(names or [], size, target)
    with problems.gather():
        if compare is not None:
            baseline = read_baseline(baseline_path(folder, hardware, compare))
    with problems.gather():
        if save is not None:
            destination = baseline_path(folder, hardware, save)
            if destination.exists():
                read_baseline(destination)
    problems.report()
    if list_cases:
        print("\n".join(f"{case.name:<28}{case.reference}" for case in cases))
        return
    if baseline is not None and not any(case.name in baseline for case in cases):
        raise BadInput(f"The baseline {compare!r} has none of these cases. Add them with --save {compare}.")
    on_gpu = target.type == "cuda"
    engine = Engine(target, compile=str(compile))
    if seconds is None:
        seconds = 1 if on_gpu else 4

    print(f"Timing {len(cases)} cases on {hardware}", file=sys.stderr)
    failed = []
    for number, result in enumerate(run_cases(cases, engine, seconds, baseline), start=1):
        opening, ending = "[" if number == 1 else " ", "]" if number == len(cases) else ","
        print(opening + result.model_dump_json() + ending if as_json else describe(result), flush=True)
        if not result.sound or result.regressed:
            failed.append(result.case)
        elif destination:
            add_to_baseline(destination, result)
    if destination and len(failed) < len(cases):
        print(f"Saved {len(cases) - len(failed)} cases in {destination}", file=sys.stderr)
    if failed:
        print(f"Failed, disagreed or regressed: {', '.join(failed)}", file=sys.stderr)
        raise typer.Exit(1)
