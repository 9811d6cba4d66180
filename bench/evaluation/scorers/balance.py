"""KL(the tasks' shares of the samples || equal shares). A sample goes to the task of its nearest reference image."""

import torch

from bench.evaluation.samples import drawn
from bench.evaluation.subject import Rows, Subject


def score(subject: Subject) -> Rows:
    samples = yield from drawn(subject)
    owners = samples.whole.nearest // len(samples.real[0])
    shares = owners.bincount().double() / len(owners)
    return [samples.row("balance", max(0, torch.xlogy(shares, shares * len(subject.learned)).sum().item()))]
