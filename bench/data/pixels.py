"""Turns stored images of any size and depth into uint8 arrays of a sequence's shape."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Literal

import numpy as np
from PIL import Image
from xxhash import xxh3_64_intdigest

from bench.data.decoders import Samples, decode, of_pillow
from bench.errors import BadInput
from bench.spec.settings import Enlargement

DIM = 0.25
"""An image is dim if no value in it exceeds this share of white."""
FACTS = np.dtype([("hash", "<u8"), ("peak", "<f4"), ("white", "<f4")])
"""Of one image: a hash of its prepared pixels, its highest stored value, and the value that was taken for white.

The peak is NaN where a value is negative or NaN. For an 8-bit image that is not dim it need not be exact.
"""


@dataclass(frozen=True)
class Conversion:
    size: int
    channels: int
    crop: int | Literal["square"] | None = None
    invert: bool = False
    mirror: bool = False
    pixel_max: float | None = None
    enlarge: Enlargement = "bilinear"

    def __call__(self, block: np.ndarray | Sequence[str | np.ndarray | Image.Image]) -> tuple[np.ndarray, np.ndarray]:
        """The images, N x C x H x W, and their FACTS. Names every file of the block that cannot be read."""
        facts, shape = np.zeros(len(block), FACTS), (self.size, self.size, self.channels)
        is_whole = self.pixel_max is None and self.crop in (None, "square")
        if isinstance(block, np.ndarray) and is_whole and (block.shape[1:], block.dtype) == (shape, np.uint8):
            pixels, facts["peak"], facts["white"] = block.transpose(0, 3, 1, 2), block.max((1, 2, 3)), 255
        else:
            pixels = np.empty((len(block), self.channels, self.size, self.size), np.uint8)
            broken: list[str] = []
            for row, stored in enumerate(block):
                try:
                    fitted, peak, white = self._one(stored)
                except BadInput as error:
                    broken += error.problems
                else:
                    pixels[row], facts[row] = fitted.transpose(2, 0, 1), (0, peak, white)
            if broken:
                raise BadInput(*broken)
        pixels = 255 - pixels if self.invert else pixels
        pixels = np.ascontiguousarray(pixels[..., ::-1] if self.mirror else pixels)
        facts["hash"] = [xxh3_64_intdigest(image.data) for image in pixels]
        return pixels, facts

    def _one(self, stored: str | np.ndarray | Image.Image) -> tuple[np.ndarray, float, float]:
        # Four times the size still leaves plenty to average over.
        at_least = None if isinstance(self.crop, int) else 4 * self.size
        if isinstance(stored, str):
            image, turn = decode(stored, at_least)
        else:
            image, turn = of_pillow(stored) if isinstance(stored, Image.Image) else (Samples.of(stored), None)
        if isinstance(image, Image.Image):
            if self.pixel_max is None and (peak := (fitted := self._fit(image, turn)).max()) > DIM * 255:
                return fitted, peak, 255
            image = Samples.of_image(image)
        values, white = image.values, self.pixel_max or image.white
        if values.dtype.name in ("bool", "uint8", "uint16"):
            white = min(white, image.white)
        colours = 1 if values.shape[2] < 3 else 3
        peak = _peak(values, colours)
        if values.dtype == np.uint8 and not self.pixel_max and peak > 1 and (values[..., colours:] == 0).any():
            peak = 255  # Dark ink on a clear ground is not dim.
        if isinstance(stored, str) and white == 65535 and values.dtype == np.uint16 and values.shape[2] > 1:
            values = (values >> 8).astype(np.uint8)  # As Pillow reads such a file.
        elif white != 255 or values.dtype != np.uint8:
            scales = np.full(values.shape[2], 255 / white, np.float32)
            scales[colours:] = 255 / (image.white if white < image.white and values[..., -1].max() > white else white)
            values = np.fmin(np.fmax(np.rint(values.astype(np.float32) * scales), 0), 255).astype(np.uint8)
        return self._fit(Image.fromarray(values[..., 0] if values.shape[2] == 1 else values), turn), peak, white

    def _fit(self, image: Image.Image, turn: Image.Transpose | None) -> np.ndarray:
        image = image if turn is None else image.transpose(turn)
        if self.crop:
            side = self.crop if isinstance(self.crop, int) else min(image.size)
            width, height = min(side, image.width), min(side, image.height)
            left, top = (image.width - width) // 2, (image.height - height) // 2
            image = image.crop((left, top, left + width, top + height))
        if image.has_transparency_data:
            image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
        mode = "L" if self.channels == 1 or image.mode in ("1", "L") else "RGB"
        image = image if image.mode == mode else image.convert(mode)
        if self.enlarge == "area" and max(image.size) < self.size:
            down, across = _overlaps(image.height, self.size), _overlaps(image.width, self.size)
            planes = np.atleast_3d(np.asarray(image)).transpose(2, 0, 1)
            return np.rint(down @ planes @ across.T).astype(np.uint8).transpose(1, 2, 0)
        resized = image.resize((self.size, self.size), Image.Resampling.BILINEAR)
        return np.frombuffer(resized.tobytes(), np.uint8).reshape(self.size, self.size, -1)


@cache
def _overlaps(old: int, new: int) -> np.ndarray:
    """The share of each new pixel (rows) that each old one covers. Pillow's BOX takes the nearest when it enlarges."""
    return np.eye(old).repeat(new, 0).reshape(new, old, old).mean(1)


def _peak(values: np.ndarray, colours: int) -> float:
    """Of the pixels that are not wholly transparent."""
    if values.dtype.kind in "if" and not values.min() >= 0:
        return np.nan
    return (values if values.shape[2] == colours else values[values[..., -1] > 0, :colours]).max(initial=0)
