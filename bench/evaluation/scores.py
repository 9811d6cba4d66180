"""Per-image scores of a model on a test set, in chunks that survive a restart."""

import math
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import torch
from torch import Tensor

from bench.data import Images, TaskData
from bench.method import Method, draw_in_blocks
from bench.metrics import frechet_distance, load_extractor, mse, psnr, ssim
from bench.metrics.likelihood import Estimator
from bench.training import checkpoint
from bench.training.feed import on_device
from bench.training.seeds import derive, reseed
from bench.training.sharing import Work

SCORES_FILE = "scores.safetensors"
WINNER_MARGIN = 3.0
"""A component this close to the best on a test set's first pass is scored in full too."""
RECONSTRUCTION = ("mse", "psnr", "ssim", "rate", "paper_mse", "paper_psnr", "paper_psnr_target", "paper_ssim")


class Scorer:
    """Each method is a `Work`, and returns means over the test set. Chunks have their own seeds."""

    def __init__(self, model: Method, seed: int, folder: Path | None = None) -> None:
        self.model, self.seed, self.device = model, seed, model.device
        self._file = folder / SCORES_FILE if folder else None
        self._kept = checkpoint.load_tensors(self._file)[0] if self._file and self._file.exists() else {}
        self._timer = checkpoint.Timer()
        self.on_chunk: Callable[[float], None] = lambda share: None

    def forget(self) -> None:
        self._kept = {}
        if self._file:
            self._file.unlink(missing_ok=True)

    def likelihood(self, task: TaskData, samples: int, estimator: Estimator) -> Work[dict[str, float]]:
        components, shares = self.model.components(), self.model.log_shares()
        keys = torch.arange(len(task.test), device=self.device)
        rows = 250 * 5000 // samples if self.device.type == "cpu" else 2000
        rows = min(2000, max(1, rows // 200 if self.model.world.convolutional and self.device.type == "cpu" else rows))

        def both_passes(x: Tensor, span: slice) -> Tensor:
            return estimator.mixture(components, shares, x, keys[span], samples).transpose(0, 1)

        first, full = (yield from self._chunks(f"ll{samples}", task, rows, both_passes)).unbind(1)
        on_task = []
        for index in (first.mean(0) >= first.mean(0).max() - WINNER_MARGIN).nonzero()[:, 0].tolist():

            def remainder(x: Tensor, span: slice, index: int = index) -> Tensor:
                known = full[span, index].to(x)
                return estimator.complete(components[index], x, keys[span], samples, known, known.isneginf())

            on_task.append((yield from self._chunks(f"ll{samples}-{index}", task, rows, remainder)).mean().item())
        return {"ll": (full + shares.cpu()).logsumexp(1).mean().item(), "ll_task": max(on_task, default=math.nan)}

    def reconstruction(self, task: TaskData, headline_only: bool = False) -> Work[dict[str, float]]:
        model, (low, high) = self.model, task.paper_range

        def measure(x: Tensor, _: slice) -> Tensor:
            chosen = model.choose(x)
            target, mean = model.pixels.to_unit(x), model.pixels.to_unit(model.reconstruct(x, chosen=chosen))
            if headline_only:
                return mse(mean, target)[:, None]
            columns = [mse(mean, target), psnr(mean, target), ssim(mean, target), model.rate(x, chosen)]
            drawn = model.pixels.to_unit(model.reconstruct(x, sampled=True, chosen=chosen))
            drawn, target = low + (high - low) * drawn, low + (high - low) * target
            columns += [mse(drawn, target) * x[0].numel(), *(psnr(drawn, target, _peak(y)) for y in (drawn, target))]
            return torch.stack([*columns, ssim(drawn, target, data_range=2.0)], 1)

        table = yield from self._chunks(
            f"reconstruction{int(headline_only)}", task, self._rows, measure, "reconstruction"
        )
        return dict(zip(RECONSTRUCTION, table.mean(0).tolist(), strict=False))

    def accuracy(self, task: TaskData) -> Work[dict[str, float]]:
        assert task.test.labels is not None
        guesses = yield from self._chunks("class", task, self._rows, lambda x, _: self.model.classify(x).argmax(1))
        return {"accuracy": 100 * float((guesses.numpy() == task.test.labels).mean())}

    def fid(self, tasks: list[TaskData], extractor: str, images: int) -> Work[tuple[float, int]]:
        """Between the model's samples and equal shares of the test sets; and the number of images a side."""
        extract, unit = load_extractor(extractor, self.device), self.model.pixels.to_unit
        each = max(2, min(images // len(tasks), *(len(task.test) for task in tasks)))
        real, fake = [], []
        for task in tasks:
            order = torch.randperm(len(task.test), generator=torch.Generator().manual_seed(0))[:each].sort().values
            part = replace(task, test=Images(task.test.pixels[order.numpy()]))
            real.append((yield from self._chunks(f"real-{extractor}{each}", part, 100, lambda x, _: extract(unit(x)))))
            fake.append(
                (
                    yield from self._chunks(
                        f"fake-{extractor}{each}",
                        part,
                        100,
                        lambda x, _: extract(unit(draw_in_blocks(self.model.sample, len(x)))),
                    )
                )
            )
        return frechet_distance(torch.cat(real), torch.cat(fake)), sum(map(len, real))

    @property
    def _rows(self) -> int:
        return max(8, (500 if self.device.type == "cuda" else 100) * 32**2 // self.model.world.size**2)

    def _chunks(
        self, what: str, task: TaskData, rows: int, score: Callable[[Tensor, slice], Tensor], stream: str = ""
    ) -> Work[Tensor]:
        parts = []
        for start in range(0, len(task.test), rows):
            span, key = slice(start, start + rows), f"{self.model.tasks_done}/{task.name}/{what}/{start}+{rows}"
            if key not in self._kept:
                reseed(derive(self.seed, "score", self.model.tasks_done, task.name, stream or what, start), self.device)
                x = self.model.pixels.from_bytes(on_device(task.test.pixels[span], self.device))
                self._kept[key] = self._within_memory(score, x, span)
                if self._file and self._timer.due():
                    checkpoint.save_tensors(self._file, self._kept)
                self.on_chunk(min(1, span.stop / len(task.test)))
                yield None
            parts.append(self._kept[key])
        return torch.cat(parts).double()

    @torch.no_grad()
    def _within_memory(self, score: Callable[[Tensor, slice], Tensor], x: Tensor, span: slice) -> Tensor:
        try:
            return score(x, span).cpu()
        except torch.OutOfMemoryError:
            if len(x) == 1:
                raise
        half = len(x) // 2
        first = self._within_memory(score, x[:half], slice(span.start, span.start + half))
        return torch.cat([first, self._within_memory(score, x[half:], slice(span.start + half, span.start + len(x)))])


def _peak(images: Tensor) -> Tensor:
    """Each image's maximum less its minimum; a flat image counts as one grey level."""
    return (images.amax((1, 2, 3)) - images.amin((1, 2, 3))).clamp_min(1 / 255)
