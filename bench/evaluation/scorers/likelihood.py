"""`ll`, of the whole mixture, and `ll_task`, of the component that is best on a test set."""

import math

import torch
from torch import Tensor

from bench.data import TaskData
from bench.evaluation.remembering import RememberingEstimator
from bench.evaluation.subject import Rows, Subject
from bench.training.seeds import derive
from bench.training.sharing import Work

WINNER_MARGIN = 3.0
"""A component this close to the best on a test set's first pass is scored in full too."""


def score(subject: Subject, cheaply: int = 0) -> Rows:
    """`cheaply` gives `ll` alone, with that many samples."""
    model, settings, samples = subject.model, subject.settings, cheaply or subject.settings.eval_samples
    components, shares, device = model.components(), model.log_shares(), model.device
    draws = samples * sum(len(task.test) for task in subject.tests)
    estimator = subject.recall_into(RememberingEstimator.for_job(device, draws, settings.precision, settings.compile))
    rows = 250 * 5000 // samples // (200 if model.world.convolutional else 1)
    rows = min(2000, max(1, rows)) if device.type == "cpu" else 2000

    def on_task(task: TaskData) -> Work[dict[str, float]]:
        estimator.seed, keys = derive(subject.record.seed, task.name), torch.arange(len(task.test), device=device)

        def both_passes(x: Tensor, span: slice) -> Tensor:
            return estimator.mixture(components, shares, x, keys[span], samples).transpose(0, 1)

        first, full = (yield from subject.each_image(f"ll{samples}", task, both_passes, rows)).unbind(1)
        whole, alone = {"ll": (full + shares.cpu()).logsumexp(1).mean().item()}, []
        if cheaply:
            return whole
        for index in (first.mean(0) >= first.mean(0).max() - WINNER_MARGIN).nonzero()[:, 0].tolist():

            def remainder(x: Tensor, span: slice, index: int = index) -> Tensor:
                known = full[span, index].to(x)
                return estimator.complete(components[index], x, keys[span], samples, known, known.isneginf())

            alone.append((yield from subject.each_image(f"ll{samples}-{index}", task, remainder, rows)).mean().item())
        return whole | {"ll_task": max(alone, default=math.nan)}

    found = yield from subject.each_test(on_task, samples)
    if not cheaply:
        subject.record.execution["likelihood"] = {"precision": estimator.precision, "compiled": estimator.compile}
    return found
