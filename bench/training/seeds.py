"""Random streams. Each hook, epoch and step starts from a seed of its own, so there is no random state to save,
and nothing that happens in between (evaluation, another run, a restart) can change what follows."""

import hashlib
import random
from collections.abc import Iterator
from contextlib import contextmanager
from threading import RLock

import numpy as np
import torch

_TURN = RLock()


def derive(*purpose: object) -> int:
    return int.from_bytes(hashlib.sha256(repr(purpose).encode()).digest()[:6])


def reseed(seed: int, device: torch.device) -> None:
    random.seed(seed)
    np.random.seed(seed % 2**32)
    torch.default_generator.manual_seed(seed)
    if device.type == "cuda":
        torch.cuda.default_generators[device.index or 0].manual_seed(seed)


@contextmanager
def random_state_kept(device: torch.device) -> Iterator[None]:
    """For calls from a user's program, whose own random numbers must go on as they would have.

    The generators are global, so threads take turns.
    """
    with _TURN, torch.random.fork_rng([device] if device.type == "cuda" else []):
        python, numpy = random.getstate(), np.random.get_state()
        try:
            yield
        finally:
            random.setstate(python)
            np.random.set_state(numpy)
