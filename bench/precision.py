"""Devices, and the arithmetic that each does fast."""

import os
import platform
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import cache
from typing import Any

import torch

from bench.errors import BadInput, unknown

WHEELS = "https://download.pytorch.org/whl"


def find_device(name: str) -> torch.device:
    """A GPU that is returned has run a kernel. `auto` gives the CPU only where no GPU is visible."""
    # CUDA reads this as it starts. With its default of 8, the streams of runs that share a GPU queue behind each other.
    os.environ.setdefault("CUDA_DEVICE_MAX_CONNECTIONS", "32")
    if name == "auto":
        name = "cuda" if _visible_gpus() else "cpu"
    kind, _, index = name.partition(":")
    if name != "cpu" and (kind != "cuda" or not (index or "0").isdecimal()):
        raise BadInput(unknown("device", name, ["auto", "cpu", "cuda"]))
    if kind == "cpu":
        return torch.device("cpu")
    if int(index or 0) >= _visible_gpus():
        raise BadInput(f"PyTorch finds no GPU for --device {name}. See what `nvidia-smi` lists, or use --device cpu.")
    if not torch.backends.cuda.is_built():
        raise _unusable("this build has no CUDA", _install("cu126") + ", or cu130 for a Blackwell card")
    try:
        device = torch.device("cuda", int(index or torch.cuda.current_device()))
        torch.ones(1, device=device).item()
    except (RuntimeError, torch.cuda.DeferredCudaCallError) as error:
        reason = str(error).partition("\n")[0].partition(". ")[0]
        raise _unusable(reason, _remedy(reason, int(index or 0))) from None
    return device


def _visible_gpus() -> int:
    """Torch asks the driver's own library, which also counts GPUs that this build cannot use."""
    return torch.cuda.device_count() if torch.backends.cuda.is_built() else max(0, torch.cuda._device_count_nvml())


def _unusable(reason: str, remedy: str) -> BadInput:
    return BadInput(
        f"There is a GPU, but torch {torch.__version__} cannot use it: {reason}. {remedy}. Or use --device cpu."
    )


def _remedy(reason: str, index: int) -> str:
    """The builds are those of torch.cuda.PYTORCH_RELEASES_CODE_CC. CUDA 12 needs driver 525, and CUDA 13 driver 580."""
    if "no kernel image" in reason:
        return _install("cu126" if torch.cuda.get_device_capability(index) < (7, 5) else "cu130")
    if "too old" in reason:
        is_oldest_build = (torch.version.cuda or "").startswith("12.")
        return "Update the driver to 525 or later" if is_oldest_build else _install("cu126")
    return "See what `nvidia-smi` says of it"


def _install(build: str) -> str:
    return f"Run `pip install --force-reinstall torch torchvision --index-url {WHEELS}/{build}`"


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
    flags: list[Any] = [matmul, cudnn.conv, cudnn.rnn]  # type: ignore[attr-defined]

    def put(values: list[str], benchmark: bool) -> None:
        # Torch has two sets of flags. Reading the older `allow_tf32` raises while they disagree, so both are written.
        matmul.allow_tf32, cudnn.allow_tf32, cudnn.benchmark = values[0] == "tf32", values[1] == "tf32", benchmark
        for flag, value in zip(flags, values, strict=True):
            flag.fp32_precision = value

    before = [flag.fp32_precision for flag in flags], cudnn.benchmark
    put(["ieee" if precision == "float32" else "tf32"] * len(flags), True)
    try:
        yield
    finally:
        put(*before)


@contextmanager
def fast_products(precision: str, device: torch.device) -> Iterator[None]:
    """`cuda_math`, and on a CPU oneDNN's float32 products, which with AMD's AVX-512 are twice as fast as MKL's."""
    by_onednn = device.type == "cpu" and _onednn_keeps_float32()
    with cuda_math(precision), _through_onednn() if by_onednn else nullcontext():
        yield


@contextmanager
def _through_onednn() -> Iterator[None]:
    """Torch hands float32 products to oneDNN only where it may round them to bfloat16."""
    matmul = torch.backends.mkldnn.matmul  # type: ignore[attr-defined]
    before = matmul.fp32_precision
    # The older setter keeps both sets of flags in agreement. `cuda_math` restores the others.
    torch.set_float32_matmul_precision("medium")
    try:
        yield
    finally:
        matmul.fp32_precision = before


@cache
def _onednn_keeps_float32() -> bool:
    """On a processor that has bfloat16 but no matrix units, it takes the permission and does not use it."""
    capabilities = torch.cpu.get_capabilities()
    if capabilities.get("amx_bf16") or not capabilities.get("avx512_bf16"):
        return False
    beyond_bfloat16 = 1 + 2**-12
    with cuda_math("float32"), _through_onednn(), torch.device("cpu"):
        return bool((torch.full((256, 256), beyond_bfloat16) @ torch.eye(256) == beyond_bfloat16).all())
