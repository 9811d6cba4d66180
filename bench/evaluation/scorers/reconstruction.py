"""The error of a reconstruction and the rate that it costs, in the usual conventions and in the papers'."""

import torch
from torch import Tensor

from bench.data import TaskData
from bench.errors import BadInput
from bench.evaluation.rate_bound import rate_problem
from bench.evaluation.remembering import RememberingEstimator
from bench.evaluation.subject import Rows, Subject
from bench.metrics import mse, psnr, ssim
from bench.training.sharing import Work

METRICS = ("mse", "psnr", "ssim", "rate", "paper_mse", "paper_psnr", "paper_psnr_target", "paper_ssim")


def score(subject: Subject, only_mse: bool = False) -> Rows:
    model, unit = subject.model, subject.model.pixels.to_unit
    if subject.record.method_hash and (problem := rate_problem(model)):
        raise BadInput(f"{problem} Or rank its samples, with --set headline=fid and without reconstruction metrics.")

    chooser = subject.recall_into(RememberingEstimator())

    def on_task(task: TaskData) -> Work[dict[str, float]]:
        low, high = task.paper_range

        def measure(x: Tensor, span: slice) -> Tensor:
            chosen = chooser.choose(model, x, (task.name, span.start, span.stop))
            target, mean = unit(x), unit(model.reconstruct(x, chosen=chosen))
            if only_mse:
                return mse(mean, target)[:, None]
            columns = [mse(mean, target), psnr(mean, target), ssim(mean, target), model.rate(x, chosen)]
            drawn = low + (high - low) * unit(model.reconstruct(x, sampled=True, chosen=chosen))
            target = low + (high - low) * target
            columns += [mse(drawn, target) * x[0].numel(), *(psnr(drawn, target, _peak(y)) for y in (drawn, target))]
            return torch.stack([*columns, ssim(drawn, target, data_range=2.0)], 1)

        table = yield from subject.each_image(f"error{only_mse}{low},{high}", task, measure, stream="reconstruction")
        return dict(zip(METRICS, table.mean(0).tolist(), strict=False))

    return subject.each_test(on_task)


def _peak(images: Tensor) -> Tensor:
    """Each image's maximum less its minimum; a flat image counts as one grey level."""
    return (images.amax((1, 2, 3)) - images.amin((1, 2, 3))).clamp_min(1 / 255)
