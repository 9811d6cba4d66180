"""`--tensorboard`: each run's losses and scores as curves, in its folder."""

from importlib.util import find_spec
from pathlib import Path

from bench.errors import BadInput
from bench.records import Record
from bench.training.trainer import Observer

FOLDER = "tensorboard"


def require_tensorboard() -> None:
    if find_spec("tensorboard") is None:
        raise BadInput("--tensorboard needs TensorBoard. Install it with: pip install tensorboard")


class Curves(Observer):
    """Losses against the step in their task, and scores against the number of tasks learned."""

    def __init__(self, folder: Path, record: Record) -> None:
        from torch.utils.tensorboard import SummaryWriter

        self._writer, self._record = SummaryWriter(str(folder / FOLDER), flush_secs=10), record
        self._written = {row[:3] for row in record.measurements}

    def progressed(self, task: int, step: int, steps: int, losses: dict[str, float]) -> None:
        for phase, loss in losses.items():
            self._writer.add_scalar(f"{phase} loss/task {task}", loss, step)
        self._write_scores()

    def close(self) -> None:
        self._write_scores()
        self._writer.close()

    def _write_scores(self) -> None:
        for row in self._record.measurements:
            if row[:3] not in self._written and row.task != "all" and row.after_task == int(row.after_task):
                self._written.add(row[:3])
                self._writer.add_scalar(f"{row.metric}/{row.task}", row.value, int(row.after_task))
