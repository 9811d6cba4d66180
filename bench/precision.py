"""Devices, and the arithmetic that each does fast."""

import os
import platform
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import torch

from bench.errors import BadInput, unknown


def find_device(name: str) -> torch.device:
    # CUDA reads this as it starts. With its default of 8, the streams of runs that share a GPU queue behind each other.
    os.environ.setdefault("CUDA_DEVICE_MAX_CONNECTIONS", "32")
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    kind, _, index = name.partition(":")
    if name != "cpu" and (kind != "cuda" or not (index or "0").isdecimal()):
        raise BadInput(unknown("device", name, ["auto", "cpu", "cuda"]))
    if kind == "cpu":
        return torch.device("cpu")
    if int(index or 0) >= torch.cuda.device_count():
        raise BadInput(f"PyTorch finds no GPU for --device {name}. Use --device cpu, or install a CUDA build of torch.")
    return torch.device("cuda", int(index or torch.cuda.current_device()))


def describe(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    return f"{torch.cpu.get_capabilities().get('cpu_name') or platform.machine()}, {torch.get_num_threads()} threads"


@cache
def has_fast_bfloat16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device)[0] >= 8
    return any(torch.cpu.get_capabilities().get(flag) for flag in ("amx_bf16", "avx512_bf16"))


def evaluation_precision(asked: str, device: torch.device) -> str:
    """Of the products in a likelihood. Sums are always in float32."""
    if asked != "auto":
        return asked
    return "bfloat16" if has_fast_bfloat16(device) else "float32"


def training_precision(asked: str, device: torch.device, convolutional: bool) -> str:
    """The dense networks are too small to repay the casts to bfloat16."""
    if asked != "auto" or convolutional:
        return evaluation_precision(asked, device)
    return "tf32" if device.type == "cuda" and has_fast_bfloat16(device) else "float32"


def autocast(precision: str, device: torch.device) -> torch.autocast:
    # Cached casts would go stale inside a captured graph.
    return torch.autocast(device.type, torch.bfloat16, enabled=precision == "bfloat16", cache_enabled=False)


@contextmanager
def cuda_math(precision: str) -> Iterator[None]:
    """Lets cuDNN pick its fastest algorithms, and float32 products use TF32 unless true float32 was asked for."""
    matmul, cudnn = torch.backends.cuda.matmul, torch.backends.cudnn
    before = matmul.allow_tf32, cudnn.allow_tf32, cudnn.benchmark
    matmul.allow_tf32 = cudnn.allow_tf32 = precision != "float32"
    cudnn.benchmark = True
    try:
        yield
    finally:
        matmul.allow_tf32, cudnn.allow_tf32, cudnn.benchmark = before
