"""One process of `--jobs`. Reads batches of runs from stdin and reports on stdout, a JSON line each."""

import faulthandler
import json
import os
import signal
import sys
from queue import SimpleQueue
from threading import Thread
from typing import TYPE_CHECKING, Any, TextIO

if TYPE_CHECKING:
    import torch


class _Reporter:
    def __init__(self, channel: TextIO, device: "torch.device") -> None:
        self.channel, self.device = channel, device

    def send(self, *message: object) -> None:
        print(json.dumps(message), file=self.channel, flush=True)

    def update(self, run: str, activity: str, share: float) -> None:
        self.send("update", run, activity, share)

    def finish(self, run: str, outcome: str) -> None:
        if self.device.type == "cuda" and outcome.startswith("FAILED"):
            import torch

            # A device-side assertion fails every run in the process. This then raises, and each is retried alone.
            torch.cuda.synchronize(self.device)
        self.send("finish", run, outcome)


def _listen(orders: TextIO, batches: SimpleQueue[Any]) -> None:
    """The pipe closes however the parent ends, so no worker outlives it."""
    for line in orders:
        if line.endswith("\n"):
            batches.put(json.loads(line))
    os._exit(0)


def main(device_name: str, threads: int, workers_on_device: int, tensorboard: bool) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    faulthandler.enable()
    # What a method prints goes to stderr, and what it reads is empty.
    orders, channel = os.fdopen(os.dup(0)), os.fdopen(os.dup(1), "w")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    batches: SimpleQueue[Any] = SimpleQueue()
    Thread(target=_listen, args=(orders, batches), daemon=True).start()

    import torch

    from bench.errors import BadInput
    from bench.launch.here import run_here
    from bench.running.run import Run
    from bench.spec.run_spec import RunSpec

    torch.set_num_threads(threads)
    device = torch.device(device_name)
    if device.type == "cuda":
        torch.cuda.set_device(device)
    reporter = _Reporter(channel, device)
    while True:
        runs = []
        for name, spec in batches.get().items():
            try:
                runs.append(Run.rebuild(RunSpec.model_validate(spec)))
            except BadInput as error:
                reporter.send("refused", name, str(error))
        try:
            run_here(runs, device, reporter, workers_on_device, tensorboard=tensorboard)
        except OSError as error:
            reporter.send("stop", "", str(error))
        reporter.send("idle", "")


if __name__ == "__main__":
    main(*json.loads(sys.argv[1]))
