"""How often a classifier of the training images gives a conditional sample the label that was asked for."""

from collections import deque
from statistics import fmean

import torch
from torch import nn

from bench.evaluation.bounds.fitting import fit
from bench.evaluation.bounds.losses import ZeroOne
from bench.evaluation.bounds.samples import join, take
from bench.evaluation.features import shared_tensors
from bench.evaluation.samples import drawn
from bench.evaluation.subject import Rows, Subject
from bench.method import World
from bench.training.seeds import reseed
from bench.training.stepper import Engine

IMAGES, EPOCHS, FEWEST_STEPS = 60_000, 3, 60


def score(subject: Subject) -> Rows:
    samples, model, judge = (yield from drawn(subject)), subject.model, _judge(subject)
    shares = {}
    for task, images, labels in zip(subject.learned, samples.images, samples.labels, strict=True):
        with torch.no_grad():
            blocks = (model.pixels.from_bytes(block.to(model.device)) for block in images.split(subject.block))
            guesses = torch.cat([judge(x).argmax(1) for x in blocks])
        assert labels is not None
        shares[task.name] = 100 * guesses.eq(labels).double().mean().item()
    return [
        samples.row("label_accuracy", value, task)
        for task, value in (shares | {"mean": fmean(shares.values())}).items()
    ]


def _judge(subject: Subject) -> nn.Module:
    """Trained once, on every task, whatever the method, the seed and the budget's networks."""
    form = subject.model.world.model_dump(include={"size", "channels", "binary", "pixel_range", "classes"})
    loss, device = ZeroOne(World(**form, width=0.5, learning_rate=2e-3)), subject.model.device
    reseed(0, device)
    judge = loss.networks.classifier().to(device)
    with shared_tensors(
        subject.cache, "judge", form, sorted(task.train_fingerprint for task in subject.tests)
    ) as weights:
        if not weights:
            pool = join([take(task.train, IMAGES // len(subject.tests), 0, device) for task in subject.tests])
            steps = max(FEWEST_STEPS, EPOCHS * pool.size // loss.world.batch_size)
            deque(fit(loss, [(judge, pool)], steps, 0, Engine(device, "float32")), maxlen=0)
            weights |= judge.state_dict()
    judge.load_state_dict(weights)
    return judge.eval()
