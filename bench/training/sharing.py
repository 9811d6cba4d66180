"""Several runs on one GPU. Each is a generator that queues work on its own stream and yields instead of waiting."""

import time
from collections import deque
from collections.abc import Generator, Iterable
from typing import TypeVar

import torch

T = TypeVar("T")
Work = Generator[torch.cuda.Event | None, None, T]
"""Yields an event that must have happened before it is resumed, or None just to let others go."""

MOST_LANES = 16
"""PyTorch hands out 32 streams before it repeats one."""


def queued(device: torch.device) -> torch.cuda.Event | None:
    """Marks the end of the work queued so far."""
    return torch.cuda.current_stream(device).record_event() if device.type == "cuda" else None


def run_together(works: Iterable[Work[object]], device: torch.device, lanes: int = 1) -> None:
    """Runs up to `lanes` works at a time; on a CPU, one."""
    waiting = deque(works)
    if device.type != "cuda":
        for work in waiting:
            try:
                deque(work, maxlen=0)
            finally:
                work.close()
        return
    torch.cuda.synchronize(device)
    free = [torch.cuda.Stream(device) for _ in range(min(lanes, MOST_LANES))]
    busy: dict[Work[object], tuple[torch.cuda.Stream, torch.cuda.Event | None]] = {}
    try:
        while waiting or busy:
            while waiting and free:
                busy[waiting.popleft()] = free.pop(), None
            ready = [(work, stream) for work, (stream, event) in busy.items() if event is None or event.query()]
            for work, stream in ready:
                with torch.cuda.device(device), torch.cuda.stream(stream):
                    try:
                        busy[work] = stream, next(work)
                    except StopIteration:
                        free.append(busy.pop(work)[0])
            if not ready:
                time.sleep(5e-5)
    finally:
        for work in busy:
            work.close()
    torch.cuda.synchronize(device)
