"""Turns stored images of any size and mode into uint8 arrays of a sequence's shape."""

from dataclasses import dataclass

import numpy as np
from PIL import Image, ImageOps

from bench.data.sources import Block
from bench.errors import BadInput, Problems

MAX_PIXELS = 64_000_000
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "PPM")


def to_bytes(values: np.ndarray) -> np.ndarray:
    """uint8 from 16-bit values, from floats and booleans in [0, 1], or from other integers in [0, 255]."""
    if values.dtype == np.uint8:
        return values
    peak = 1 if values.dtype.kind in "fb" else 65535 if values.dtype.name == "uint16" else 255
    low, high = values.min(), values.max()
    if not 0 <= low <= high <= peak:
        raise ValueError(f"{values.dtype} pixels must lie in [0, {peak}], and these reach from {low} to {high}")
    return np.rint(values.astype(np.float32) * (255 / peak)).astype(np.uint8)


@dataclass(frozen=True)
class Conversion:
    size: int
    channels: int
    crop: int | None = None

    def __call__(self, block: Block) -> np.ndarray:
        """N x C x H x W. Names every file of the block that cannot be read."""
        if isinstance(block, np.ndarray) and block.shape[1:] == (self.size, self.size, self.channels):
            return block.transpose(0, 3, 1, 2)
        converted = np.empty((len(block), self.size, self.size, self.channels), np.uint8)
        problems = Problems()
        for row, stored in enumerate(block):
            with problems.gather():
                if isinstance(stored, str):
                    image = self._read(stored)
                else:
                    image = self._fit(Image.fromarray(stored[..., 0] if stored.shape[-1] == 1 else stored))
                converted[row] = np.atleast_3d(np.asarray(image))
        problems.report()
        return converted.transpose(0, 3, 1, 2)

    def _read(self, path: str) -> Image.Image:
        try:
            with Image.open(path, formats=_FORMATS) as image:
                if image.width * image.height > MAX_PIXELS:
                    raise Image.DecompressionBombError
                if self.crop is None:
                    # JPEG can decode at a half to an eighth of its size, which still leaves plenty to average over.
                    image.draft(None, (4 * self.size, 4 * self.size))
                ImageOps.exif_transpose(image, in_place=True)
                return self._fit(image)
        except (Image.DecompressionBombError, Image.DecompressionBombWarning):
            raise BadInput(f"{path} is over the limit of {MAX_PIXELS:,} pixels an image. Shrink it.") from None
        except Image.UnidentifiedImageError:
            raise BadInput(f"{path} is not an image in {', '.join(_FORMATS)}. Convert or remove it.") from None
        except (OSError, ValueError, SyntaxError, EOFError) as error:
            raise BadInput(f"{path} cannot be read: {error}. Replace or remove it.") from None

    def _fit(self, image: Image.Image) -> Image.Image:
        if image.mode.startswith(("I", "F")):
            # Pillow's own conversion clips these at 255.
            values = np.asarray(image)
            if image.mode == "I" and values.min() >= 0 and values.max() <= 65535:
                values = values.astype(np.uint16)
            image = Image.fromarray(to_bytes(values))
        if self.crop:
            width, height = min(self.crop, image.width), min(self.crop, image.height)
            left, top = (image.width - width) // 2, (image.height - height) // 2
            image = image.crop((left, top, left + width, top + height))
        if image.has_transparency_data:
            image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
        grey = self.channels == 1 or image.mode in ("1", "L")
        return image.convert("L" if grey else "RGB").resize((self.size, self.size), Image.Resampling.BILINEAR)
