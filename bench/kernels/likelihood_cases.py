"""The importance-weighted likelihood of one VAE and of a mixture, beside a plain loop over images."""

from functools import cache, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from bench.data import Images
from bench.kernels import plain
from bench.kernels.case import Case, Contest, Side
from bench.kernels.sample import fashion
from bench.method import Method, World
from bench.metrics.likelihood import Estimator, log_likelihood
from bench.precision import evaluation_precision
from bench.running import registry
from bench.training.seeds import reseed
from bench.training.sharing import run_together
from bench.training.stepper import Engine
from bench.training.trainer import Trainer

PAPER_DRAWS = 10_000 * 5000
CHECKED_IMAGES = 20
SAMPLING_ERROR = 1.2
"""Nats by which two means over the checked images may differ, each with its own samples: three deviations."""
MOST_PRUNING_LOSS = 0.01


@cache
def _trained_mixture(steps: int, device: torch.device) -> Method:
    """One basic DEGM node for each of the sample's five classes, two pairs of which look alike."""
    pixels, labels = fashion("train")
    kind = registry.find("degm").kind
    settings = kind.Settings.model_validate({"always_basic": True, "importance_samples": 1})
    world = World(learning_rate=1e-3, kds_images=2)
    trainer = Trainer(lambda: kind(settings, world), 0, Engine(device, compile="off"))
    for label in np.unique(labels):
        task = np.resize(pixels[labels == label], (steps * world.batch_size, *world.shape))
        run_together([trainer.learn(Images(task))], device)
    return trainer.method


def _test_images(count: int, classes: int, device: torch.device) -> Tensor:
    """Binary, taking the first `classes` classes in turn."""
    pixels, labels = fashion("test")
    each = [np.resize(pixels[labels == label], (count // classes, 1, 28, 28)) for label in np.unique(labels)[:classes]]
    grey = torch.from_numpy(np.stack(each, 1)).flatten(0, 1) / 255
    return torch.bernoulli(grey, generator=torch.Generator().manual_seed(0)).to(device)


@torch.no_grad()
def _pruning(model: Method, x: Tensor, samples: int, estimator: Estimator) -> tuple[float, float]:
    """Components kept an image, and the nats an image that the others would have added."""
    keys = torch.arange(len(x), device=x.device)
    kept = estimator.mixture(model.components(), model.log_shares(), x, keys, samples)[1]
    columns = zip(model.components(), kept.T, strict=True)
    every = torch.stack(
        [estimator.complete(part, x, keys, samples, known, known.isinf()) for part, known in columns], 1
    )
    loss = every.double().logsumexp(1) - kept.double().logsumexp(1)
    return float(kept.isfinite().sum() / len(x)), float(loss.mean())


def likelihood(components: int, lean: bool, large: bool, engine: Engine) -> Contest:
    device, on_gpu = engine.device, engine.device.type == "cuda"
    samples, count = (5000, 2000 if on_gpu else 80) if large else (500, CHECKED_IMAGES)
    timed = CHECKED_IMAGES if on_gpu else 5
    mixture = _trained_mixture(400 if large else 50, device)
    vaes: list[Any] = list(mixture.components()[:components])
    model = mixture if components > 1 else vaes[0]
    x = _test_images(count, components, device)
    estimator = Estimator.for_job(device, PAPER_DRAWS, compile=engine.compile if large else "off")
    compiling = "on" if estimator.compile else "off"

    def plainly(images: int) -> Tensor:
        reseed(0, device)
        return plain.log_likelihood(vaes, x[:images], samples, lean)

    def fast(precision: str) -> Side:
        def run() -> Tensor:
            return log_likelihood(model, x, samples, precision=precision, compile=compiling, seed=estimator.seed)

        return Side(run, lambda: run()[:CHECKED_IMAGES], SAMPLING_ERROR)

    def pruning_notes() -> dict[str, object]:
        kept, loss = _pruning(mixture, x, samples, estimator)
        return {"components kept an image": round(kept, 2), "nats lost to pruning": float(f"{loss:.2g}")}

    decoder_weights = sum(weight.numel() for weight in vaes[0].decoder.parameters() if weight.ndim == 2)
    return Contest(
        work=f"{count:,} images, {samples:,} samples, compile {compiling}",
        reference=Side(partial(plainly, timed), partial(plainly, CHECKED_IMAGES), share=timed / count),
        fast={precision: fast(precision) for precision in (evaluation_precision("auto", device), "float32")},
        difference=lambda found, expected: abs(float((found - expected).mean())),
        flops=lambda: 2 * decoder_weights * samples * count,  # For a mixture too: one component is the least it can do.
        notes=pruning_notes if components > 1 else dict,
        limits={"nats lost to pruning": MOST_PRUNING_LOSS} if components > 1 else {},
    )


CASES = [
    Case(kernel, size, reference, partial(likelihood, components, lean, size == "large"))
    for kernel, components, lean, reference in [
        ("iwelbo", 1, False, "torch.distributions in float32, an image at a time"),
        ("iwelbo-lean", 1, True, "hand-written densities in float32, an image at a time"),
        ("mixture", 5, False, "torch.distributions in float32, an image at a time, all five components"),
    ]
    for size in ("small", "large")
]
