"""Keeps the C library from handing memory back between steps."""

import torch


def settle_allocator() -> None:
    """Frees one large block. Until that happens, glibc returns freed memory to the system (mallopt(3)).

    Each step then pays to fault it in again, which is a fifth of a small run's time.
    """
    torch.empty(31 * 2**20, dtype=torch.uint8, device="cpu")
