"""Progress on stderr: bars on a terminal and in a notebook, plain lines elsewhere."""

import math
import sys
import time
from collections.abc import Sequence
from html import escape
from types import TracebackType
from typing import Any, Self

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskID, TaskProgressColumn, TextColumn, TimeRemainingColumn

from bench.running.execution import duration

LINE_EVERY_SECONDS = 30
REDRAW_EVERY_SECONDS = 0.25


class TimeIsUp(BaseException):
    """Like Ctrl-C, it is no fault of a run, and leaves it to be resumed."""


def announce(lines: Sequence[str]) -> None:
    """A notebook shows stderr as it shows errors."""
    print(*lines, sep="\n", file=sys.stdout if Console().is_jupyter else sys.stderr)


class _InNotebook:
    """One output that is drawn again in place. Unlike a widget, it needs no extension."""

    def __init__(self, runs: int) -> None:
        from IPython.display import display

        self.runs, self._drawn = runs, 0.0
        self.ended: list[str] = []
        self.active: dict[str, tuple[str, float]] = {}
        self._output = display(self._content(), raw=True, display_id=True)

    def draw(self, at_once: bool = False) -> None:
        if at_once or time.monotonic() - self._drawn > REDRAW_EVERY_SECONDS:
            self._drawn = time.monotonic()
            self._output.update(self._content(), raw=True)

    def _content(self) -> dict[str, Any]:
        bars = [(f"{run}: {activity}", share) for run, (activity, share) in self.active.items()]
        done = len(self.ended)
        bars.append((f"{done} of {self.runs} runs", (done + sum(share for _, share in bars)) / max(1, self.runs)))
        html = "".join(f'<div><progress value="{share:.3f}"></progress> {escape(text)}</div>' for text, share in bars)
        ended = "\n".join(self.ended)
        return {
            "text/html": f'<pre style="white-space: pre-wrap">{escape(ended)}</pre>{html}',
            "text/plain": "\n".join([*self.ended, *(f"{text}, {share:.0%}" for text, share in bars)]),
        }


class Display:
    """`share` is the part of a run that is done, from 0 to 1. Progress after `deadline` raises `TimeIsUp`."""

    def __init__(self, runs: int, deadline: float = math.inf) -> None:
        self._deadline = deadline
        self._console = Console(stderr=True, markup=False, highlight=False, soft_wrap=True, emoji=False)
        self._bars = Progress(
            TextColumn("{task.description}", markup=False),
            BarColumn(),
            TaskProgressColumn(),
            TimeRemainingColumn(),
            console=self._console,
            transient=True,
            redirect_stdout=False,
            speed_estimate_period=600,
            disable=not self._console.is_terminal,
        )
        self._notebook = _InNotebook(runs) if self._console.is_jupyter else None
        self._runs, self._finished = runs, 0
        self.outcomes: dict[str, str] = {}
        self._total = self._bars.add_task("all runs", total=runs)
        self._active: dict[str, TaskID] = {}
        self._shares: dict[str, float] = {}
        self._first: dict[str, tuple[float, float]] = {}
        self._printed: dict[str, float] = {}

    def __enter__(self) -> Self:
        if self._console.is_terminal:
            self._bars.start()
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, trace: TracebackType | None) -> None:
        if self._console.is_terminal:
            self._bars.stop()

    def update(self, run: str, activity: str, share: float) -> None:
        if time.monotonic() > self._deadline:
            raise TimeIsUp
        if self._notebook:
            self._notebook.active[run] = activity, share
            return self._notebook.draw()
        now = time.monotonic()
        if run not in self._active:
            self._active[run] = self._bars.add_task(run, total=1, completed=share)  # type: ignore[arg-type]
            self._first[run], self._printed[run] = (now, share), now
        self._shares[run] = share
        self._bars.update(self._active[run], description=f"{run}: {activity}", completed=share)
        self._bars.update(self._total, completed=self._finished + sum(self._shares.values()))
        if not self._console.is_terminal and now - self._printed[run] > LINE_EVERY_SECONDS:
            self._printed[run], (since, first) = now, self._first[run]
            left = f", about {duration((now - since) * (1 - share) / (share - first))} left" if share > first else ""
            self._console.print(f"{run}: {activity}, {share:.0%}{left}")

    def finish(self, run: str, outcome: str) -> None:
        self._finished += 1
        self.outcomes[run] = outcome
        self._shares.pop(run, None)
        if run in self._active:
            self._bars.remove_task(self._active.pop(run))
        line = f"[{self._finished}/{self._runs}] {run}: {outcome}"
        if self._notebook:
            self._notebook.active.pop(run, None)
            self._notebook.ended.append(line)
            return self._notebook.draw(at_once=True)
        self._console.print(line)
