"""The input boundary of the metrics, and their walk over blocks of images."""

from collections.abc import Callable

import torch
from torch import Tensor

from bench.errors import BadInput


def image_problems(name: str, images: object) -> list[str]:
    if not isinstance(images, Tensor):
        return [f"{name} must be a tensor, not {type(images).__name__}. Convert it with torch.as_tensor."]
    problems = []
    if images.ndim != 4 or 0 in images.shape[1:]:
        problems.append(f"{name} must have shape N x C x H x W, not {tuple(images.shape)}.")
    if not images.is_floating_point():
        problems.append(f"{name} must hold floating-point pixels, not {images.dtype}. Divide bytes by 255.")
    return problems


def check_pair(x: Tensor, y: Tensor) -> None:
    if problems := image_problems("x", x) + image_problems("y", y):
        raise BadInput(*problems)
    if x.shape != y.shape:
        raise BadInput(f"x and y must have the same shape, not {tuple(x.shape)} and {tuple(y.shape)}.")
    if x.device != y.device:
        raise BadInput(f"x and y must be on the same device, not {x.device} and {y.device}.")


def working_dtype(x: Tensor, y: Tensor) -> torch.dtype:
    return torch.float64 if torch.float64 in (x.dtype, y.dtype) else torch.float32


def range_per_image(data_range: float | Tensor, x: Tensor, y: Tensor) -> Tensor:
    ranges = torch.as_tensor(data_range, dtype=working_dtype(x, y)).detach()
    if ranges.shape not in ((), (len(x),)):
        raise BadInput(f"data_range must be one number or one an image ({len(x)}), not shape {tuple(ranges.shape)}.")
    if not ((ranges > 0) & ranges.isfinite()).all():
        raise BadInput("data_range must be positive and finite: 1 for pixels in [0, 1], 2 for [-1, 1].")
    return ranges.to(x.device).expand(len(x))


@torch.no_grad()
def score_in_blocks(score: Callable[..., Tensor], x: Tensor, y: Tensor, *per_image: Tensor) -> Tensor:
    """Applies `score` to blocks that fit a processor's cache, or that are large enough to keep a GPU busy."""
    dtype = working_dtype(x, y)
    pixels = 2**17 * torch.get_num_threads() if x.device.type == "cpu" else 2**24
    size = max(1, pixels // x.shape[1:].numel())
    scores = x.new_empty(len(x), dtype=dtype)
    with torch.autocast(x.device.type, enabled=False):
        for start in range(0, len(x), size):
            rows = slice(start, start + size)
            scores[rows] = score(*(tensor[rows].to(dtype) for tensor in (x, y, *per_image)))
    if not scores.isfinite().all():
        first = int((~scores.isfinite()).nonzero()[0])
        raise BadInput(f"Image {first} of x or y has a pixel that is NaN, infinite or too large to square.")
    return scores


def check_features(**sets: Tensor) -> None:
    """Each set is n x d, and all share d and a device. The keywords name the sets in messages."""
    problems = []
    for name, features in sets.items():
        if not isinstance(features, Tensor) or not features.is_floating_point():
            problems.append(f"{name} must be a floating-point tensor. Convert it with torch.as_tensor({name}).float().")
        elif features.ndim != 2 or len(features) < 2 or not features.shape[1]:
            problems.append(f"{name} must be n x d features with n at least 2, not shape {tuple(features.shape)}.")
    if problems:
        raise BadInput(*problems)
    (a, first), *others = sets.items()
    for b, other in others:
        if first.shape[1] != other.shape[1]:
            raise BadInput(
                f"{a} has {first.shape[1]} features a sample and {b} has {other.shape[1]}. Use one extractor for both."
            )
        if first.device != other.device:
            raise BadInput(f"{a} and {b} must be on the same device, not {first.device} and {other.device}.")
    for name, features in sets.items():
        if not (features.amin().isfinite() and features.amax().isfinite()):
            raise BadInput(f"{name} holds a feature that is NaN or infinite.")
