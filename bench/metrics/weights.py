"""Where the extractors' weights come from, and what identifies them."""

import hashlib
import os
import pickle
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import torch
from safetensors.torch import load_file
from torch import Tensor

from bench.errors import BadInput

HUB_FILE = "model.safetensors"
DIGEST_LENGTH = 8


@dataclass(frozen=True)
class Weights:
    """An extractor's pinned file, for which an environment variable can name a local one."""

    extractor: str
    pinned_digest: str
    """The start of the file's SHA-256."""
    source: str
    """A repository on the Hugging Face hub, or without a revision the file's address."""
    revision: str | None = None

    @property
    def variable(self) -> str:
        return f"BENCH_{self.extractor.upper().replace('-', '_')}_WEIGHTS"

    @property
    def url(self) -> str:
        return (
            f"https://huggingface.co/{self.source}/resolve/{self.revision}/{HUB_FILE}" if self.revision else self.source
        )

    def digest(self) -> str:
        """Needs no download."""
        if not (path := self._local()):
            return self.pinned_digest
        with self.explaining_failure():
            return _digest(path)

    def read(self) -> dict[str, Tensor]:
        if path := self._local():
            return _read(path)
        if not self.revision:
            return torch.hub.load_state_dict_from_url(self.url, map_location="cpu", check_hash=True, weights_only=True)
        from huggingface_hub import hf_hub_download, try_to_load_from_cache

        cached = try_to_load_from_cache(self.source, HUB_FILE, revision=self.revision)
        path = Path(
            cached if isinstance(cached, str) else hf_hub_download(self.source, HUB_FILE, revision=self.revision)
        )
        if _digest(path) != self.pinned_digest:
            raise ValueError(f"{path} does not have the pinned checksum")
        return _read(path)

    @contextmanager
    def explaining_failure(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # The hub's HTTP client and the readers of weights share no base class.
            cause = str(error).partition("\n")[0].rstrip(".:")
            raise BadInput(
                f"The feature extractor {self.extractor!r} cannot be loaded: {cause}. "
                f"Download {self.url} and run `export {self.variable}=PATH`, or choose the extractor 'pixels', "
                "which needs no download and has a scale of its own."
            ) from error

    def _local(self) -> Path | None:
        file = os.environ.get(self.variable)
        return Path(file).expanduser() if file else None


def _digest(path: Path) -> str:
    status = path.stat()
    return _hash(path, (status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns))


@cache
def _hash(path: Path, version: tuple[int, ...]) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:DIGEST_LENGTH]


def _read(path: Path) -> dict[str, Tensor]:
    if path.suffix.lower() == ".safetensors":
        return load_file(path)
    try:
        return dict(torch.load(path, map_location="cpu", weights_only=True))
    except (pickle.UnpicklingError, EOFError) as error:
        raise ValueError(f"{path} is not a file of plain tensors") from error
