"""The hardware that kernels are timed on, and its limit."""

from functools import cache

import torch

from bench.kernels.timing import seconds_a_call
from bench.precision import describe, fast_products


def hardware_name(device: torch.device) -> str:
    """With a processor's vector instructions, since a virtual machine gives several generations one name."""
    return describe(device) + (f", {torch.backends.cpu.get_cpu_capability()}" if device.type == "cpu" else "")


@cache
def product_rate(device: torch.device, precision: str, threads: int) -> float:
    """Floating-point operations a second in a large matrix product: the best of a few. `threads` keys the cache."""
    side = 8192 if device.type == "cuda" else 1536
    matrix = torch.randn(side, side, device=device).to(torch.bfloat16 if precision == "bfloat16" else torch.float32)
    with fast_products(precision, device):
        return 2 * side**3 / min(seconds_a_call(lambda: matrix @ matrix, device) for _ in range(5))
