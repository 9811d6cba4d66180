"""The hardware that kernels are timed on, and its limit."""

import platform
from functools import cache

import torch

from bench.kernels.timing import seconds_a_call


def hardware_name(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    threads = torch.get_num_threads()
    processor = torch.cpu.get_capabilities().get("cpu_name") or platform.machine()
    return f"{processor}, {torch.backends.cpu.get_cpu_capability()}, {threads} thread{'s' * (threads > 1)}"


@cache
def product_rate(device: torch.device, precision: str) -> float:
    """Floating-point operations a second in a large matrix product: the best of a few."""
    side = 8192 if device.type == "cuda" else 1536
    matrix = torch.randn(side, side, device=device).to(getattr(torch, precision))
    return 2 * side**3 / min(seconds_a_call(lambda: matrix @ matrix, device) for _ in range(5))
