"""Which SLURM job has a run, and what SLURM says of it now. Needs neither torch nor job accounting."""

import subprocess
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from pydantic import BaseModel, ValidationError

from bench.files import write_text

TICKET_FILE = "slurm.json"


class Ticket(BaseModel):
    job: str
    log: Path
    stalls: int = 0
    """Attempts in a row that were stopped before they had saved anything."""


class Place(NamedTuple):
    state: str
    reason: str


def read_ticket(folder: Path) -> Ticket | None:
    try:
        return Ticket.model_validate_json((folder / TICKET_FILE).read_bytes())
    except (FileNotFoundError, ValidationError):
        return None


def write_ticket(folder: Path, ticket: Ticket) -> None:
    write_text(folder / TICKET_FILE, ticket.model_dump_json())


def ask_slurm(*command: str) -> str:
    """Raises `OSError` with SLURM's own words."""
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode:
        raise OSError(f"{command[0]} failed: {done.stderr.strip()}")
    return done.stdout


def places(jobs: Iterable[str]) -> dict[str, Place]:
    """Those of the jobs that have not ended."""
    if not (arrays := sorted({job.partition("_")[0] for job in jobs})):
        return {}
    # Given a single id that it has forgotten, squeue fails; given a list, it leaves that id out.
    listed = ",".join(arrays * 2 if len(arrays) == 1 else arrays)
    lines = ask_slurm("squeue", "--noheader", "--all", "--array", f"--jobs={listed}", "--format=%i|%T|%r")
    return {job: Place(*rest) for job, *rest in (line.split("|", 2) for line in lines.splitlines())}


def live_runs(folders: Iterable[Path]) -> dict[Path, Place]:
    """The runs whose job is waiting or running."""
    jobs = {folder: ticket.job for folder in folders if (ticket := read_ticket(folder))}
    found = places(jobs.values())
    return {folder: found[job] for folder, job in jobs.items() if job in found}
