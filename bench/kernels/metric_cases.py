"""SSIM with PSNR beside scikit-image, and the sample scores beside torch-fidelity and plain torch."""

from functools import partial

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from bench.kernels.case import Case, Contest, Side, relative_difference
from bench.metrics import Comparison, Reference, copied, frechet_distance, psnr, ssim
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


def _feature_sets(count: int, width: int) -> tuple[Tensor, ...]:
    """Like a network's features: not negative, correlated, and with a falling spectrum."""
    generator = torch.Generator().manual_seed(0)
    mixing = torch.randn(width, width, generator=generator) / torch.arange(1, width + 1).sqrt()
    return tuple((torch.randn(count, width, generator=generator) @ mixing.T + shift).relu() for shift in (0, 0.5))


def _fidelity_fid(a: Tensor, b: Tensor) -> float:
    from torch_fidelity.metric_fid import KEY_METRIC_FID, fid_features_to_statistics, fid_statistics_to_metric

    moments = fid_features_to_statistics(a), fid_features_to_statistics(b)
    return fid_statistics_to_metric(*moments, verbose=False)[KEY_METRIC_FID]


def frechet(count: int, width: int, engine: Engine) -> Contest:
    a, b = _feature_sets(count, width)
    return Contest(
        work=f"{count:,} x {width:,} features a side",
        reference=Side(partial(_fidelity_fid, a, b), uses_numpy=True),
        fast={"float64": Side(partial(frechet_distance, a.to(engine.device), b.to(engine.device)), tolerance=1e-4)},
        difference=relative_difference,
    )


def kid_and_neighbours(count: int, width: int, engine: Engine) -> Contest:
    """Density and coverage, which torch-fidelity lacks, come out of our pass and are timed on our side only."""
    from torch_fidelity.metric_kid import kernel_mmd
    from torch_fidelity.metric_prc import calculate_precision_recall_full

    real, fake = _feature_sets(count, width)
    on_device = real.to(engine.device), fake.to(engine.device)

    def reference() -> list[float]:
        return [float(kernel_mmd(real.numpy(), fake.numpy())), *calculate_precision_recall_full(fake, real)]

    def fast() -> list[float]:
        comparison = Comparison(Reference(on_device[0]), on_device[1])
        return [comparison.kid, comparison.precision, comparison.recall]

    return Contest(
        work=f"{count:,} x {width:,} features a side",
        reference=Side(reference, uses_numpy=True),
        # Rounding may move one row across the edge of a ball.
        fast={"float32" if engine.device.type == "cpu" else "float64": Side(fast, tolerance=1.5 / count)},
    )


def copies(count: int, training_count: int, side: int, engine: Engine) -> Contest:
    generator = torch.Generator().manual_seed(0)
    images = torch.randint(256, (training_count + count // 2, 3, side, side), generator=generator, dtype=torch.uint8)
    samples, training = images[-count:], images[:training_count]
    on_device = samples.to(engine.device)

    def reference() -> Tensor:
        distances = torch.cdist(on_device.flatten(1).float(), training.to(engine.device).flatten(1).float())
        first, second = distances.topk(2, largest=False).values.T
        return 3 * first < second

    return Contest(
        work=f"{count:,} samples and {training_count:,} training images of 3 x {side} x {side}",
        reference=Side(reference),
        fast={
            "float32" if engine.device.type == "cpu" else "float64": Side(
                partial(copied, on_device, [training.numpy()])
            )
        },
    )


CASES = [
    Case("ssim-psnr", "small", "scikit-image", partial(image_scores, 100)),
    Case("ssim-psnr", "large", "scikit-image", partial(image_scores, 10_000)),
    Case("frechet", "small", "torch-fidelity", partial(frechet, 64, 192)),
    Case("frechet", "large", "torch-fidelity", partial(frechet, 1000, 2048)),
    Case("frechet-tall", "small", "torch-fidelity", partial(frechet, 1000, 192)),
    Case("frechet-tall", "large", "torch-fidelity", partial(frechet, 5000, 2048)),
    Case("kid-neighbours", "small", "torch-fidelity", partial(kid_and_neighbours, 500, 192)),
    Case("kid-neighbours", "large", "torch-fidelity", partial(kid_and_neighbours, 3000, 2048)),
    Case("copies", "small", "torch.cdist", partial(copies, 200, 500, 16)),
    Case("copies", "large", "torch.cdist", partial(copies, 1000, 10_000, 32)),
]
