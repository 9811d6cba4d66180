"""ImageNet's downsampled releases, by Chrabaszcz et al.: ten .npz batches, which are read inside their zips."""

import math
import re
import zlib
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial, reduce
from io import BytesIO
from itertools import chain
from pathlib import Path
from zipfile import BadZipFile, ZipFile

import numpy as np
from numpy.lib import format as npy

from bench.data.folders import nearby, visible
from bench.data.sources import BLOCK, Block, Joined, Part, Source, Store, listed
from bench.errors import BadInput

_NUMBERS = range(1, 11)
_BATCH = re.compile(r"(?:.*/)?train_data_batch_(\d+)\.npz")
_ZIP = re.compile(r"imagenet\d+_train.*npz.*\.zip", re.IGNORECASE)
_CHUNK = 1 << 18


@contextmanager
def _explaining_damage(path: Path) -> Iterator[None]:
    try:
        yield
    except (BadZipFile, zlib.error, EOFError, RuntimeError, ValueError) as error:
        raise BadInput(
            f"{path} is damaged or incomplete ({str(error) or type(error).__name__}). "
            "Download it again, then run `bench data add imagenet PATH`."
        ) from None


@contextmanager
def _array(path: Path, member: str) -> Iterator[tuple[tuple[int, ...], Iterator[bytes]]]:
    """The shape of a batch's images, and their bytes."""
    # zipfile seeks, and each seek in a zip inside a zip would inflate it from the start.
    from stream_unzip import stream_unzip

    with _explaining_damage(path), ExitStack() as stack:
        file = stack.enter_context(stack.enter_context(ZipFile(path)).open(member) if member else path.open("rb"))
        for name, _, chunks in stream_unzip(iter(partial(file.read, _CHUNK), b""), chunk_size=_CHUNK):
            if name == b"data.npy":
                start = BytesIO(next(chunks, b""))
                npy.read_magic(start)
                shape, is_fortran, dtype = npy.read_array_header_1_0(start)
                if is_fortran or dtype != np.uint8 or len(shape) != 2:
                    raise ValueError("its `data` is not rows of bytes")
                yield shape, chain([start.read()], chunks)
                return
            for _ in chunks:
                pass
        raise ValueError("a batch has no `data`")


@dataclass(frozen=True)
class Batch:
    path: Path
    member: str
    """Its name in the zip at `path`. Empty where `path` is the batch itself."""
    number: int
    shape: tuple[int, ...]

    @property
    def side(self) -> int:
        return math.isqrt(self.shape[1] // 3)

    def __len__(self) -> int:
        return self.shape[0]

    def blocks(self, rows: np.ndarray) -> Iterator[Block]:
        if not len(rows):
            return
        images = np.empty((len(rows), self.shape[1]), np.uint8)
        with _array(self.path, self.member) as (_, chunks):
            rest, done = b"", 0
            # To the end whatever the rows, since that is where the checksum is tested.
            for chunk in chunks:
                stored = rest + chunk
                count = len(stored) // self.shape[1]
                low, high = np.searchsorted(rows, [done, done + count])
                whole = np.frombuffer(stored, np.uint8, count * self.shape[1]).reshape(count, self.shape[1])
                images[low:high] = whole[rows[low:high] - done]
                rest, done = stored[whole.size :], done + count
            if done != len(self):
                raise EOFError(f"batch {self.number} is cut short")
        for start in range(0, len(rows), BLOCK):
            yield images[start : start + BLOCK].reshape(-1, 3, self.side, self.side).transpose(0, 2, 3, 1)


def _batches(files: Iterable[Path]) -> Iterator[Batch]:
    for path in files:
        members = [""]
        if path.suffix.lower() == ".zip":
            with _explaining_damage(path), ZipFile(path) as archive:
                members = archive.namelist()
        for member in members:
            if match := _BATCH.fullmatch(member or path.name):
                with _array(path, member) as (shape, _):
                    yield Batch(path, member, int(match[1]), shape)


def find_batches(path: Path) -> list[Batch]:
    """Those in a folder, or those in a file and, if it does not hold them all, the rest of its release beside it."""

    def within(folder: Path, depth: int) -> Iterator[Batch]:
        named = (entry for entry in nearby(folder, depth) if _ZIP.fullmatch(entry.name) or _BATCH.fullmatch(entry.name))
        return _batches(Path(entry.path) for entry in named if entry.is_file())

    if path.is_dir():
        return list(within(path, 2))
    given = list(_batches([path]))
    if not given and re.match(r"imagenet\d+_(train|val)", path.name, re.IGNORECASE):
        raise BadInput(
            f"{path} holds no training batch. Get the training set in the npz format, as in *_train_npz.zip."
        )
    if not given or len(given) >= len(_NUMBERS):
        return given
    return given + [batch for batch in within(path.parent, 1) if batch.side == given[0].side]


@dataclass(frozen=True)
class Downsampled:
    """Known by the number and the size of its images. It lies in a subfolder, so releases can stand side by side."""

    side: int
    zips: str
    """Their names on the download page."""
    count: int = 1_281_167

    def folder(self, root: Path) -> Path:
        return root / f"{self.side}x{self.side}"

    def release(self, root: Path) -> str:
        return f"{self.side}x{self.side} .npz"

    def files(self, root: Path) -> list[Path]:
        return sorted(Path(entry.path) for entry in visible(self.folder(root)) if entry.is_file())

    def present(self, root: Path) -> bool:
        return self.folder(root).is_dir() and bool(self.files(root))

    def complete(self, found: Iterable[Batch]) -> list[Batch]:
        """This release's batches, in order."""
        numbered: dict[int, Batch] = {}
        for batch in found:
            if batch.side == self.side:
                numbered.setdefault(batch.number, batch)
        if absent := [number for number in _NUMBERS if number not in numbered]:
            raise ValueError(
                f"of the ten {self.side}x{self.side} batches, it lacks {listed(absent)} "
                "(all the parts of a release must lie in one folder)"
            )
        batches = [numbered[number] for number in _NUMBERS]
        if (count := sum(map(len, batches))) != self.count:
            raise ValueError(f"its batches hold {count:,} images, and the official release {self.count:,}")
        return batches

    def check(self, root: Path) -> None:
        self.read(root)

    def read(self, root: Path) -> Source:
        stores: list[Store] = [*self.complete(_batches(self.files(root)))]
        return Source(Part.whole(reduce(Joined, stores)), notes=(f"the {self.release(root)} release",))
