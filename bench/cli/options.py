"""Options that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Option

SequenceName = Annotated[str, Option(metavar="NAME|FILE.toml", help="See `bench list`.")]
Methods = Annotated[str, Option(metavar="all|A,B|FILE.py", help="Names and files, separated by commas.")]
Seeds = Annotated[str, Option(metavar="0,1,2")]
Budget = Annotated[str | None, Option(metavar="paper|quick|smoke", help="`paper` unless given; `quick` for `demo`.")]
Device = Annotated[str, Option(metavar="auto|cpu|cuda", help="`auto` takes a GPU when there is one.")]
DataDir = Annotated[Path | None, Option(help="BENCH_DATA_DIR, or else your cache folder.")]
Out = Annotated[Path, Option(help="Each run gets a folder in here.")]
Set = Annotated[list[str] | None, Option("--set", metavar="KEY=VALUE", help="`epochs=5`, or `degm.threshold=50`.")]
Substitute = Annotated[list[str] | None, Option(metavar="DATASET=PATH", help="Other images in a dataset's place.")]
Sweep = Annotated[list[str] | None, Option(metavar="KEY=A,B", help="One run for each value of a setting.")]
DryRun = Annotated[bool, Option("--dry-run", help="Print the runs, missing data and an estimate of the time.")]
Jobs = Annotated[int | None, Option(metavar="N", help="Worker processes; with --slurm, the most jobs at a time.")]
TensorBoard = Annotated[bool, Option("--tensorboard", help="Write curves into each run's folder.")]

_SLURM = "SLURM"
Slurm = Annotated[bool, Option("--slurm", help="Submit what is missing as a job array.", rich_help_panel=_SLURM)]
Partition = Annotated[str | None, Option(metavar="NAME", rich_help_panel=_SLURM)]
Time = Annotated[
    str | None, Option(metavar="HH:MM:SS", help="4 hours unless given; then a job requeues.", rich_help_panel=_SLURM)
]
Gpus = Annotated[
    str | None, Option(metavar="0|1|TYPE:1", help="A job's. 1 where the partition has GPUs.", rich_help_panel=_SLURM)
]
Cpus = Annotated[int | None, Option(metavar="N", help="A job's. 2 unless given.", rich_help_panel=_SLURM)]
Sbatch = Annotated[
    list[str] | None, Option(metavar="KEY=VALUE", help="Any other option: `mem=32G`.", rich_help_panel=_SLURM)
]
