"""Reads a task's images: their FACTS, which are cached, and their pixels, which are decoded once."""

import hashlib
import os
import sys
import tempfile
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import astuple, dataclass, field, replace
from functools import cached_property
from itertools import pairwise
from typing import IO

import numpy as np
from rich.console import Console
from rich.progress import Progress

from bench.data.cache import Cache, key_of
from bench.data.origins import Origin
from bench.data.pixels import FACTS, Conversion
from bench.data.sources import BLOCK, Block, Part
from bench.errors import BadInput

VERSION = 3
"""Of what is cached. Raise it with any change to how images are read or chosen."""
FEW_IMAGES = 5_000
_BROKEN_FILES_NAMED = 20
_THREADS = min(8, os.cpu_count() or 1)

Converted = tuple[np.ndarray, np.ndarray]


@dataclass
class _Known:
    """What is known so far of the rows of one store."""

    conversion: Conversion
    facts: np.ndarray
    """Zero, with a white of 0, for a row that has not been seen."""
    wanted: np.ndarray
    places: dict[int, int] = field(default_factory=dict)
    """Where a row's pixels start in the scratch file."""


class Reader:
    def __init__(self, name: str, origin: Origin, conversion: Conversion, cache: Cache) -> None:
        self.name, self.origin, self.cache = name, origin, cache
        self.shape = (conversion.channels, conversion.size, conversion.size)
        self._stores = {
            id(part.store): _Known(conversion, np.zeros(len(part.store), FACTS), np.zeros(len(part.store), bool))
            for part in origin.source.parts
        }
        self._contents: dict[str, str] = {}

    @cached_property
    def _scratch(self) -> IO[bytes]:
        self.cache.root.mkdir(parents=True, exist_ok=True)
        return tempfile.TemporaryFile(dir=self.cache.root)

    def close(self) -> None:
        if "_scratch" in vars(self):
            self._scratch.close()

    def expect(self, part: Part) -> None:
        """Keeps the pixels of these rows when `facts` decodes them."""
        self._stores[id(part.store)].wanted[part.rows] = True

    def read_as_masks(self, part: Part) -> None:
        """From now on 1 is white, in all of the part's store."""
        store = self._stores[id(part.store)]
        store.conversion, store.places = replace(store.conversion, pixel_max=1), {}
        store.facts[:] = 0

    def key(self, part: Part) -> str:
        """Stands for the part's prepared pixels."""
        rows = key_of(list(self._stores).index(id(part.store)), hashlib.sha256(part.rows.tobytes()).hexdigest())
        if rows not in self._contents:
            files = self.origin.files
            self._contents[rows] = self.cache.digest(files or part.paths()).hex() + (rows if files else "")
        return key_of(VERSION, self.origin.form, self._contents[rows], astuple(self._stores[id(part.store)].conversion))

    def facts(self, part: Part) -> np.ndarray:
        store = self._stores[id(part.store)]
        if len(unseen := part.where(store.facts["white"][part.rows] == 0)):
            if known := self.cache.recall(key := self.key(part)):
                store.facts[part.rows] = np.frombuffer(known, FACTS)
            else:
                self._take_in(unseen)
                self.cache.remember(key, store.facts[part.rows].tobytes())
        return store.facts[part.rows]

    def pixels(self, part: Part) -> Iterator[np.ndarray]:
        places = self._stores[id(part.store)].places
        absent = part.where(np.array([row not in places for row in part.rows.tolist()]))
        if len(absent) == len(part):
            yield from (pixels for pixels, _ in self._convert(part))
            return
        self.expect(absent)
        self._take_in(absent)
        for start in range(0, len(part), BLOCK):
            rows = part.rows[start : start + BLOCK].tolist()
            block = np.empty((len(rows), *self.shape), np.uint8)
            starts = np.array([places[row] for row in rows])
            # One read for each run of images that lie one after another.
            edges = [0, *np.flatnonzero(np.diff(starts) != block[0].nbytes) + 1, len(rows)]
            for first, last in pairwise(edges):
                self._scratch.seek(starts[first])
                self._scratch.readinto(block[first:last])  # type: ignore[attr-defined]
            yield block

    def _take_in(self, part: Part) -> None:
        store, done = self._stores[id(part.store)], 0
        for pixels, facts in self._convert(part):
            rows = part.rows[done : done + len(facts)]
            done += len(facts)
            store.facts[rows] = facts
            if (wanted := store.wanted[rows]).any():
                end, step = self._scratch.seek(0, os.SEEK_END), pixels[0].nbytes
                self._scratch.write((pixels if wanted.all() else pixels[wanted]).data)
                store.places |= {row: end + place * step for place, row in enumerate(rows[wanted].tolist())}

    def _convert(self, part: Part) -> Iterator[Converted]:
        """Yields nothing after a file that cannot be read, but goes on to name others."""
        if not len(part):
            return
        console = Console(stderr=True)
        if len(part) > FEW_IMAGES and not self.origin.files and not console.is_terminal:
            print(f"Preparing {self.name}: {len(part):,} images, once", file=sys.stderr)
        broken: list[str] = []
        with Progress(console=console, transient=True, disable=not console.is_terminal) as progress:
            bar = progress.add_task("Preparing images", total=len(part))
            for future in _in_parallel(self._stores[id(part.store)].conversion, part.blocks()):
                try:
                    converted = future.result()
                except BadInput as error:
                    broken += error.problems
                if len(broken) > _BROKEN_FILES_NAMED:
                    raise BadInput(*broken[:_BROKEN_FILES_NAMED], f"More files in {self.origin.path} cannot be read.")
                if not broken:
                    progress.advance(bar, len(converted[0]))
                    yield converted
        if broken:
            raise BadInput(*broken)


def _in_parallel(convert: Conversion, blocks: Iterable[Block]) -> Iterator[Future[Converted]]:
    """The decoders release the GIL. Unlike Executor.map, this reads only a few blocks ahead."""
    with ThreadPoolExecutor(_THREADS) as pool:
        ahead: deque[Future[Converted]] = deque()
        for block in blocks:
            ahead.append(pool.submit(convert, block))
            if len(ahead) > _THREADS:
                yield ahead.popleft()
        yield from ahead
