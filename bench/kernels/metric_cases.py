"""SSIM with PSNR beside scikit-image, and the Frechet distance beside torch-fidelity."""

from functools import partial

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from bench.kernels.case import Case, Contest, Side, relative_difference
from bench.metrics import frechet_distance, psnr, ssim
from bench.training.stepper import Engine

REFERENCE_IMAGES = 200


def image_scores(count: int, engine: Engine) -> Contest:
    from skimage.metrics import peak_signal_noise_ratio, structural_similarity

    device = engine.device
    generator = torch.Generator(device).manual_seed(0)
    x = F.interpolate(torch.rand(count, 3, 8, 8, generator=generator, device=device), size=32, mode="bilinear")
    y = (x + 0.1 * torch.randn(x.shape, generator=generator, device=device)).clamp(0, 1)
    sampled = slice(None, None, max(1, count // REFERENCE_IMAGES))
    pairs = list(zip(x[sampled].cpu().numpy(), y[sampled].cpu().numpy(), strict=True))

    def reference() -> np.ndarray:
        return np.array(
            [
                (structural_similarity(a, b, data_range=1, channel_axis=0), peak_signal_noise_ratio(a, b, data_range=1))
                for a, b in pairs
            ]
        )

    def fast() -> Tensor:
        return torch.stack([ssim(x, y), psnr(x, y)], dim=1)

    return Contest(
        work=f"{count:,} images of 3 x 32 x 32",
        reference=Side(reference, share=len(pairs) / count, uses_numpy=True),
        fast={"float32": Side(fast, lambda: fast()[sampled], tolerance=1e-4)},
    )


def frechet(count: int, width: int, engine: Engine) -> Contest:
    from torch_fidelity.metric_fid import KEY_METRIC_FID, fid_features_to_statistics, fid_statistics_to_metric

    generator = torch.Generator().manual_seed(0)
    # Like a network's features: not negative, correlated, and with a falling spectrum.
    mixing = torch.randn(width, width, generator=generator) / torch.arange(1, width + 1).sqrt()
    a, b = ((torch.randn(count, width, generator=generator) @ mixing.T + shift).relu() for shift in (0, 0.5))

    def reference() -> float:
        moments = fid_features_to_statistics(a), fid_features_to_statistics(b)
        return fid_statistics_to_metric(*moments, verbose=False)[KEY_METRIC_FID]

    return Contest(
        work=f"{count:,} x {width:,} features a side",
        reference=Side(reference, uses_numpy=True),
        fast={"float64": Side(partial(frechet_distance, a.to(engine.device), b.to(engine.device)), tolerance=1e-4)},
        difference=relative_difference,
    )


CASES = [
    Case("ssim-psnr", "small", "scikit-image", partial(image_scores, 100)),
    Case("ssim-psnr", "large", "scikit-image", partial(image_scores, 10_000)),
    Case("frechet", "small", "torch-fidelity", partial(frechet, 64, 192)),
    Case("frechet", "large", "torch-fidelity", partial(frechet, 1000, 2048)),
]
