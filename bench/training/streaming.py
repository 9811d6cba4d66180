"""Images that stay on the disk, and come to the device a batch at a time."""

import math
import tempfile
import weakref
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO

import numpy as np
import torch
from torch import Tensor

from bench.files import StorageError

CPU_CAP = 1 << 30
"""Low, since on a CPU the system's file cache serves a batch almost as fast."""


def usual_cap(device: torch.device) -> int:
    return torch.cuda.get_device_properties(device).total_memory // 2 if device.type == "cuda" else CPU_CAP


class _InFile:
    """Read and not mapped: every page that a map has touched counts as the process's memory."""

    def __init__(self, file: IO[bytes], shape: tuple[int, ...]) -> None:
        self.file, self.shape = file, shape
        weakref.finalize(self, file.close)

    def __len__(self) -> int:
        return self.shape[0]

    def read(self, row: int, images: np.ndarray) -> None:
        self.file.seek(row * math.prod(self.shape[1:]))
        if self.file.readinto(images) != images.nbytes:  # type: ignore[attr-defined]
            raise OSError(f"{self.file.name} was cut short during training")


Piece = _InFile | np.ndarray | Tensor


def _opened(piece: Piece) -> Piece:
    """The file itself, in place of a map of all of it."""
    if isinstance(piece, np.memmap) and piece.filename and piece.flags.c_contiguous:
        with suppress(FileNotFoundError):
            if (path := Path(piece.filename)).stat().st_size == piece.nbytes:
                return _InFile(path.open("rb"), piece.shape)
    return piece


class Streamed:
    """Pieces of uint8 images, end to end. Its rows are picked as a tensor's are."""

    def __init__(self, pieces: Sequence[Piece], device: torch.device) -> None:
        self.pieces, self.device = [_opened(piece) for piece in pieces], device
        self._starts = np.cumsum([0, *map(len, pieces)])
        self.shape = (int(self._starts[-1]), *pieces[0].shape[1:])
        self.nbytes = math.prod(self.shape)

    @classmethod
    def extended(cls, first: "Tensor | Streamed", blocks: Iterable[Tensor], folder: Path | None) -> "Streamed":
        """The blocks go into a file without a name, which no crash can leave behind."""
        piece = _InFile(tempfile.TemporaryFile(dir=folder), (0, *first.shape[1:]))  # noqa: SIM115
        for block in blocks:
            try:
                piece.file.write(block.contiguous().cpu().numpy().data)
                piece.file.flush()
            except OSError as error:
                raise StorageError(error.errno, f"Cannot write the replay set in {folder}: {error.strerror}") from error
            piece.shape = (len(piece) + len(block), *piece.shape[1:])
        return cls([*(first.pieces if isinstance(first, Streamed) else [first]), piece], first.device)

    def __len__(self) -> int:
        return self.shape[0]

    def __deepcopy__(self, memo: object) -> "Streamed":
        """A method may hold its task when it copies itself, and an open file cannot be copied."""
        return self

    def whole(self) -> Tensor:
        images = np.empty(self.shape, np.uint8)
        for piece, start in zip(self.pieces, self._starts, strict=False):
            _read(piece, 0, images[start : start + len(piece)])
        return torch.from_numpy(images).to(self.device)

    def index_select(self, dim: int, rows: Tensor) -> Tensor:
        # A compiled loss may draw from the task.
        return (torch.compiler.disable(self._picked) if torch.compiler.is_compiling() else self._picked)(rows)

    def _picked(self, rows: Tensor) -> Tensor:
        images, wanted = np.empty((len(rows), *self.shape[1:]), np.uint8), rows.cpu().numpy()
        for place, (row, piece) in enumerate(zip(wanted, self._starts.searchsorted(wanted, "right") - 1, strict=True)):
            _read(self.pieces[piece], int(row - self._starts[piece]), images[place : place + 1])
        return torch.from_numpy(images).to(self.device)


def _read(piece: Piece, row: int, images: np.ndarray) -> None:
    if isinstance(piece, _InFile):
        piece.read(row, images)
    else:
        rows = piece[row : row + len(images)]
        images[:] = rows.cpu().numpy() if isinstance(rows, Tensor) else rows
