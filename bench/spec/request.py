"""What `bench run` and `bench.run` are asked for. The command's options are made from these fields."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, NamedTuple

from bench.errors import BadInput
from bench.spec.settings import listed

MOST_RUNS = 10_000

Pairs = Mapping[str, Any] | Iterable[str] | None
GivenSequence = str | Path | Mapping[str, Any] | Sequence[Any]


class Option(NamedTuple):
    """A field's form on the command line."""

    type: Any
    metavar: str | None = None
    help: str | None = None
    panel: str | None = None


@dataclass(frozen=True)
class Request:
    sequence: Annotated[GivenSequence, Option(str, "NAME|FILE.toml", "See `bench list`.")]
    methods: Annotated[
        str | Path | type | Iterable[str | Path | type],
        Option(str, "all|A,B|FILE.py", "Names and files, separated by commas."),
    ] = "all"
    seeds: Annotated[int | str | Iterable[int], Option(str, "0,1,2|0-4")] = "0"
    budget: Annotated[
        str | None, Option(str, "paper|small|quick|smoke", "`paper` unless given; `quick` for `demo`.")
    ] = None
    device: Annotated[str, Option(str, "auto|cpu|cuda", "`auto` takes a GPU when there is one.")] = "auto"
    data_dir: Annotated[str | Path | None, Option(Path, None, "BENCH_DATA_DIR, or else your cache folder.")] = None
    out: Annotated[str | Path, Option(Path, None, "Each run gets a folder in here.")] = "runs"
    set: Annotated[Pairs, Option(list[str], "KEY=VALUE", "`epochs=5`, or `degm.threshold=50`.")] = None
    substitute: Annotated[Pairs, Option(list[str], "DATASET=PATH", "Other images in a dataset's place.")] = None
    sweep: Annotated[
        Mapping[str, Sequence[Any]] | Pairs, Option(list[str], "KEY=A,B", "One run for each value of a setting.")
    ] = None
    dry_run: Annotated[bool, Option(bool, None, "Print the runs, missing data and an estimate of the time.")] = False
    jobs: Annotated[
        int | None, Option(int, "N", "Workers. Default: one a core or GPU. With --slurm, jobs at once.")
    ] = None
    tensorboard: Annotated[bool, Option(bool, None, "Write curves into each run's folder.")] = False
    slurm: Annotated[bool, Option(bool, None, "Submit what is missing as a job array.", "SLURM")] = False
    partition: Annotated[str | None, Option(str, "NAME", None, "SLURM")] = None
    time: Annotated[str | int | None, Option(str, "HH:MM:SS", "4 hours unless given; then it requeues.", "SLURM")] = (
        None
    )
    gpus: Annotated[str | int | None, Option(str, "0|1|TYPE:1", "A job's. 1 where there are GPUs.", "SLURM")] = None
    cpus: Annotated[int | None, Option(int, "N", "A job's. 2 unless given.", "SLURM")] = None
    sbatch: Annotated[Pairs, Option(list[str], "KEY=VALUE", "Any other option: `mem=32G`.", "SLURM")] = None


def seeds_of(given: int | str | Iterable[int]) -> list[int]:
    """A range such as 0-4 includes both ends."""
    matches = [re.fullmatch(r"(\d+)(?:\s*-\s*(\d+))?", text) for text in listed(given)]
    spans = [range(int(match[1]), int(match[2] or match[1]) + 1) if match else range(0) for match in matches]
    if not (spans and all(spans)):
        raise BadInput(f"Seeds are one or more whole numbers from 0, as in --seeds 0,1,2 or 0-4, not {given!r}.")
    if sum(span.stop - span.start for span in spans) > MOST_RUNS:
        raise BadInput(f"One command makes from 1 to {MOST_RUNS:,} runs. Give fewer seeds.")
    return list(dict.fromkeys(seed for span in spans for seed in span))
