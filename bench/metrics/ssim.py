"""The structural similarity index (Wang et al., 2004), with scikit-image's default settings."""

import torch
from torch import Tensor

from bench.errors import BadInput
from bench.metrics.inputs import check_pair, range_per_image, score_in_blocks

WINDOW = 7
AREA = WINDOW**2
K1, K2 = 0.01, 0.03


def ssim(x: Tensor, y: Tensor, data_range: float | Tensor = 1.0) -> Tensor:
    """Each image's mean SSIM over its channels and uniform 7 x 7 windows. `data_range` is a number or N of them."""
    check_pair(x, y)
    height, width = x.shape[2:]
    if min(height, width) < WINDOW:
        raise BadInput(f"SSIM needs images of at least {WINDOW} x {WINDOW} pixels, not {height} x {width}.")
    return score_in_blocks(_ssim_block, x, y, range_per_image(data_range, x, y))


def _ssim_block(x: Tensor, y: Tensor, data_range: Tensor) -> Tensor:
    """Works on s = x + y and d = x - y, which need four window sums where x and y need five.

    Both factors of SSIM then read (S - D + 2C) / (S + D + 2C), with S and D the squared means of s and d in the
    first, and their variances in the second. Rounding in S, the large term, all but cancels.
    """
    pair = x.new_empty(2, *x.shape)
    torch.add(x, y, out=pair[0])
    torch.sub(x, y, out=pair[1])
    squared_means = _window_sums(pair).square_()  # times AREA^2
    variances = _window_sums(pair.square_()).sub_(squared_means, alpha=1 / AREA)  # times AREA - 1
    squared_range = data_range.square().view(-1, 1, 1, 1)
    luminance = _factor(squared_means, squared_range * (2 * K1**2 * AREA**2))
    structure = _factor(variances, squared_range * (2 * K2**2 * (AREA - 1)))
    return luminance.mul_(structure)[..., : x.shape[3] - WINDOW + 1].mean((1, 2, 3))


def _factor(terms: Tensor, constant: Tensor) -> Tensor:
    of_sum, of_difference = terms[0].add_(constant), terms[1]
    return (of_sum - of_difference).div_(of_sum.add_(of_difference))


def _window_sums(planes: Tensor) -> Tensor:
    """Sums over the window whose top left corner is at each pixel. The last six columns hold no meaning.

    They wrap into the next row, which keeps every addition one long contiguous run. Additions, unlike a convolution
    or a matrix product, keep full precision under any TF32 setting.
    """
    *batch, height, width = planes.shape
    columns = _sum_of_seven(planes, -2, planes.new_empty(*batch, height - WINDOW + 1, width))
    windows = torch.empty_like(columns)
    _sum_of_seven(columns.view(-1), 0, windows.view(-1)[: 1 - WINDOW])
    windows.view(-1)[1 - WINDOW :] = 0
    return windows


def _sum_of_seven(values: Tensor, dim: int, out: Tensor) -> Tensor:
    """Sliding sums along `dim` in four additions: three pairs and a single."""
    length = out.shape[dim]
    pairs = values.narrow(dim, 0, length + 4) + values.narrow(dim, 1, length + 4)
    torch.add(pairs.narrow(dim, 0, length), pairs.narrow(dim, 2, length), out=out)
    return out.add_(pairs.narrow(dim, 4, length)).add_(values.narrow(dim, 6, length))
