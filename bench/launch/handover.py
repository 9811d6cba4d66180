"""A run on its way to another process."""

from pathlib import Path

from pydantic import BaseModel

from bench.errors import BadInput
from bench.running.run import Job, Run


class Handover(BaseModel):
    job: Job
    folder: Path

    @classmethod
    def of(cls, run: Run) -> "Handover":
        return cls(job=run.setup.job, folder=run.folder.absolute())

    def rebuild(self) -> Run:
        run = Run.of(self.job, self.folder.parent)
        if run.name != self.folder.name:
            raise BadInput(
                "Its method's source, its sequence or its data changed after the command was given, and now make "
                f"{run.name}. Give the command again."
            )
        return run
