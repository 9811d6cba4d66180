"""The share of the samples that copy a training image."""

import torch

from bench.evaluation.samples import drawn
from bench.evaluation.subject import Rows, Subject
from bench.metrics import copied


def score(subject: Subject) -> Rows:
    samples = yield from drawn(subject)
    images = torch.cat(samples.images).to(subject.model.device)
    return [
        samples.row("copies", copied(images, [task.train.pixels for task in subject.learned]).double().mean().item())
    ]
