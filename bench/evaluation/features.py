"""Real images' features, and whatever else many runs would compute alike, kept in the data folder's cache."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
import torch
from filelock import FileLock
from torch import Tensor

from bench.data import Images
from bench.data.cache import key_of
from bench.errors import BadInput
from bench.training import checkpoint

BLOCK = 250


@contextmanager
def shared_tensors(cache: Path, *key: object) -> Iterator[dict[str, Tensor]]:
    """What earlier runs stored under the key. It is stored again if the block changes it; others wait meanwhile."""
    path = cache / "scoring" / f"{key_of(*key)[:32]}.safetensors"
    path.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(path.with_suffix(".lock")):
        stored: dict[str, Tensor] = {}
        with suppress(FileNotFoundError, BadInput):
            stored = checkpoint.load_tensors(path)[0]
        yield (tensors := dict(stored))
        if any(value is not stored.get(name) for name, value in tensors.items()):
            checkpoint.save_tensors(path, tensors)


def chosen_rows(images: Images, count: int) -> np.ndarray:
    """The same for every run. A smaller count gives the start of a larger one's."""
    return torch.randperm(len(images), generator=torch.Generator().manual_seed(0))[:count].numpy()


def real_features(cache: Path, key: list[str], count: int, extract: Callable[[slice], Tensor]) -> Iterator[Tensor]:
    """Blocks of the first `count` rows. Only those that no run has extracted before are extracted."""
    for start in range(0, count, BLOCK):
        stop = min(start + BLOCK, count)
        with shared_tensors(cache, "features", *key, start) as block:
            if (known := len(block.get("rows", ()))) < stop - start:
                new = extract(slice(start + known, stop)).cpu()
                block["rows"] = torch.cat([block["rows"], new]) if known else new
        yield block["rows"][: stop - start]
