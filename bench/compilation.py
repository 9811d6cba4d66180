"""torch.compile as the harness uses it."""

from collections.abc import Callable
from typing import Any, TypeVar

import torch

F = TypeVar("F", bound=Callable[..., Any])

# One function meets many networks: each task of each run may bring new shapes.
VARIANTS = 1024


def compiled(function: F) -> F:
    """Static shapes. Inductor keeps what it builds on disk, so later processes start faster."""
    import torch._dynamo

    config = torch._dynamo.config
    config.recompile_limit = max(config.recompile_limit, VARIANTS)
    config.accumulated_recompile_limit = max(config.accumulated_recompile_limit, VARIANTS)
    # tanh through exp is twice as fast on a CPU, and off by 1e-7 at most.
    return torch.compile(function, dynamic=False, options={"cpp.use_decompose_tanh": True})  # type: ignore[return-value]


def failure(error: Exception) -> str | None:
    """What went wrong, if the compiler was at fault: no C++ compiler, say. The same code then runs uncompiled."""
    if isinstance(error, torch._dynamo.exc.TorchDynamoException):
        return str(error).strip().splitlines()[0]
    return None
