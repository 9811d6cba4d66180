"""Checkpoints: tensors in safetensors, with JSON beside them in the header. Nothing is pickled."""

import os
import time
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from pydantic import BaseModel, ValidationError
from safetensors import SafetensorError, safe_open
from torch import Tensor, nn
from torch.nn.parameter import is_lazy

from bench.errors import BadInput
from bench.files import replacing
from bench.records import Decision
from bench.records.curves import LossCurves

FORMAT = 1
MODEL_FILE = "model.safetensors"
"""The model after its last finished task. Replay sets are drawn from it again on resuming."""
PROGRESS_FILE = "progress.safetensors"
"""The model and optimisers inside the next task."""
SECONDS_VARIABLE = "BENCH_CHECKPOINT_SECONDS"


class Position(BaseModel):
    format: int = FORMAT
    tasks_done: int = 0
    decisions: list[Decision] = []
    step: int = 0
    """Into the task."""
    held: int = 0
    """Steps into the last decision's hold."""
    total_steps: int = 0
    seconds: float = 0
    notes: dict[str, Any] = {}
    curves: LossCurves = LossCurves()
    frozen: list[str] | None = None
    """The parameters that the method froze. The first release did not say."""
    in_eval: list[str] | None = None
    """The modules that it keeps in eval mode."""


class Timer:
    """Says when it is time to save."""

    hurried = False
    """Makes every timer due, when the process has been told to stop."""

    def __init__(self) -> None:
        self._period = float(os.environ.get(SECONDS_VARIABLE, 30))
        self._last = time.monotonic()

    def due(self) -> bool:
        if not Timer.hurried and time.monotonic() - self._last < self._period:
            return False
        self._last = time.monotonic()
        return True


def tensors_of(model: nn.Module) -> dict[str, Tensor]:
    """Unlike `state_dict`, names a shared tensor once. A lazy layer that has not yet run has none."""
    return {name: value for name, value in (*model.named_parameters(), *model.named_buffers()) if not is_lazy(value)}


def kept_model(after_task: int) -> str:
    return f"model-after-{after_task}.safetensors"


def checksum(tensors: Mapping[str, Tensor], header: Mapping[str, str] = {}) -> str:
    total = zlib.crc32(repr(sorted(header.items())).encode())
    for name, value in sorted(tensors.items()):
        total = zlib.crc32(f"{name}{value.dtype}{tuple(value.shape)}".encode(), total)
        total = zlib.crc32(value.detach().reshape(-1).view(torch.uint8).numpy().data, total) if value.numel() else total
    return f"{total:08x}"


def save_tensors(path: Path, tensors: Mapping[str, Tensor], header: Mapping[str, str] = {}) -> None:
    plain = {
        name: value.detach().to("cpu", copy=True, memory_format=torch.contiguous_format)
        for name, value in tensors.items()
    }
    with replacing(path) as scratch:
        # safetensors' own writer ignores the umask.
        scratch.write_bytes(safetensors.torch.save(plain, {**header, "checksum": checksum(plain, header)}))


def load_tensors(path: Path) -> tuple[dict[str, Tensor], dict[str, str]]:
    """Files of the first release have no checksum."""
    try:
        with safe_open(path, "pt") as file:
            tensors, header = {name: file.get_tensor(name).clone() for name in file.keys()}, file.metadata() or {}  # noqa: SIM118
    except SafetensorError as error:
        raise damaged(path, str(error)) from error
    if (stated := header.pop("checksum", None)) and stated != checksum(tensors, header):
        raise damaged(path, "its checksum does not match")
    return tensors, header


def checksum_of(path: Path) -> str | None:
    with safe_open(path, "pt") as file:
        return (file.metadata() or {}).get("checksum")


def damaged(path: Path, reason: str) -> BadInput:
    remedy = "it, and the task starts again" if path.name == PROGRESS_FILE else "its folder, and the run trains again"
    return BadInput(f"{path} is damaged ({reason}). Restore it from a backup, or delete {remedy}.")


def save(path: Path, position: Position, tensors: Mapping[str, Tensor]) -> None:
    save_tensors(path, tensors, {"position": position.model_dump_json()})


def load(path: Path) -> tuple[Position, dict[str, Tensor]]:
    tensors, header = load_tensors(path)
    try:
        position = Position.model_validate_json(header["position"])
    except (KeyError, ValidationError) as error:
        raise damaged(path, "it does not say which task it follows") from error
    if position.format > FORMAT:
        raise BadInput(f"{path} has format {position.format}; this release reads up to {FORMAT}. Upgrade it.")
    return position, tensors


@torch.no_grad()
def restore(model: nn.Module, saved: Mapping[str, Tensor]) -> None:
    """A buffer may have changed its shape or type since `grow` made it, or have been None. A layer may be lazy."""
    for prefix, module in model.named_modules():
        for leaf, own in (module._parameters | module._buffers).items():
            stored = saved.get(f"{prefix}.{leaf}".removeprefix("."))
            if stored is not None and is_lazy(own):
                own.materialize(stored.shape)
            elif stored is not None and own is None and leaf in module._buffers:
                setattr(module, leaf, stored.to(next(model.buffers(), stored).device, copy=True))
    live = tensors_of(model)
    if odd := sorted(live.keys() ^ saved.keys()):
        raise RuntimeError(f"The checkpoint and the model differ in {odd[:3]}: make every structural change in grow().")
    for name, value in live.items():
        if (value.shape, value.dtype) == (saved[name].shape, saved[name].dtype) or isinstance(value, nn.Parameter):
            value.copy_(saved[name])
        else:
            owner, _, leaf = name.rpartition(".")
            setattr(model.get_submodule(owner), leaf, saved[name].to(value.device))
