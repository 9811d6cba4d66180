"""Decodes an image file: PNG by libpng, TIFF by tifffile, and the other formats by Pillow, HEIC with libheif."""

import struct
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, BinaryIO

import numpy as np
from PIL import ExifTags, Image

from bench.errors import BadInput

MAX_PIXELS = 64_000_000
FORMAT_NAMES = "JPEG, PNG, BMP, GIF, TIFF, WebP, PPM, JPEG 2000, AVIF or HEIC"
_PILLOW_FORMATS = ("JPEG", "BMP", "GIF", "WEBP", "PPM", "JPEG2000", "AVIF", "HEIF")
_PNG_START = b"\x89PNG\r\n\x1a\n"
_TIFF_STARTS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
"""What makes an image of each EXIF orientation upright."""


@dataclass(frozen=True)
class Samples:
    values: np.ndarray
    """H x W x C as stored: grey or RGB, and then alpha if there is any."""
    white: float
    """The value that means white in this type of file or array."""

    @classmethod
    def of(cls, values: np.ndarray) -> "Samples":
        white = 1 if values.dtype.kind in "fb" else 65535 if values.dtype.name == "uint16" else 255
        return cls(np.atleast_3d(values), white)

    @classmethod
    def of_image(cls, image: Image.Image) -> "Samples":
        mode = "RGBA" if image.has_transparency_data else "L" if image.mode in ("1", "L") else "RGB"
        return cls.of(np.asarray(image.convert(mode)))


def decode(path: str, at_least: int | None = None) -> tuple[Image.Image | Samples, Image.Transpose | None]:
    """The image, and the turn that makes it upright. A Pillow image has 8 bits a sample.

    A JPEG may come at a half to an eighth of its size, down to `at_least`.
    """
    try:
        with open(path, "rb") as file:  # noqa: PTH123 - spares a Path for each of a task's files
            start = file.peek(8)[:8]
            image: Image.Image | Samples
            if start == _PNG_START:
                image, orientation = _png(file.read())
            elif start[:4] in _TIFF_STARTS:
                image, orientation = _tiff(file)
            else:
                return of_pillow(_other(file, at_least))
        return image, _TURNS.get(orientation)
    except (Image.DecompressionBombError, Image.DecompressionBombWarning):
        raise BadInput(f"{path} is over the limit of {MAX_PIXELS:,} pixels an image. Shrink it.") from None
    except Image.UnidentifiedImageError:
        raise BadInput(f"{path} is not an image in {FORMAT_NAMES}. Convert or remove it.") from None
    except BadInput as error:
        raise BadInput(f"{path} {error}") from None
    except Exception as error:  # Three libraries answer a damaged file with errors of every type.
        raise BadInput(f"{path} cannot be read: {error}. Replace or remove it.") from None


def _admit(width: int, height: int, frames: int) -> None:
    if width * height > MAX_PIXELS:
        raise Image.DecompressionBombError
    if frames > 1:
        raise BadInput(f"holds {frames:,} frames. Save the ones to use as files of their own, and remove it.")


def _png(content: bytes) -> tuple[Samples, Any]:
    from imagecodecs import png_decode

    chunks, at = {}, len(_PNG_START)
    while at + 8 <= len(content) and b"IEND" not in chunks:
        length, kind = struct.unpack_from(">L4s", content, at)
        chunks[kind] = memoryview(content)[at + 8 : at + 8 + length]
        at += length + 12
    width, height = struct.unpack_from(">LL", chunks[b"IHDR"])
    _admit(width, height, frames=int.from_bytes(chunks.get(b"acTL", b"")[:4]))
    exif = Image.Exif()
    exif.load(bytes(chunks.get(b"eXIf", b"")))
    return Samples.of(png_decode(content)), exif.get(ExifTags.Base.Orientation)


def _tiff(file: BinaryIO) -> tuple[Samples, Any]:
    from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC, TiffFile

    with TiffFile(file) as tiff:
        pages = [each.aspage() for each in tiff.pages]
        page, *others = [each for each in pages if not each.is_reduced and not each.is_mask] or pages[:1]
        frames = max(page.imagedepth + len(others), (tiff.imagej_metadata or {}).get("images", 1))
        _admit(page.imagewidth, page.imagelength, frames)
        planes = page.asarray(squeeze=False, maxworkers=1)[:, 0]
        values = np.moveaxis(planes, 0, 2).reshape(page.imagelength, page.imagewidth, -1)
        orientation, palette = page.tags.valueof("Orientation"), page.colormap
    kind, extras = page.photometric, page.extrasamples
    if values.dtype == np.int8:
        values = values.view(np.uint8) ^ np.uint8(128)
    samples = Samples.of(values)
    if values.dtype.kind in "iu" and isinstance(page.bitspersample, int):
        samples = Samples(values, min(2**page.bitspersample - 1, np.iinfo(values.dtype).max, 65535))
    if kind == PHOTOMETRIC.YCBCR and page.compression in (COMPRESSION.JPEG, COMPRESSION.OJPEG):
        kind = PHOTOMETRIC.RGB
    mode = {PHOTOMETRIC.SEPARATED: "CMYK", PHOTOMETRIC.YCBCR: "YCbCr"}.get(PHOTOMETRIC(kind))
    if kind == PHOTOMETRIC.RGB and extras == (EXTRASAMPLE.ASSOCALPHA,):
        mode = "RGBa"
    bands, is_grey = values.shape[2], kind in (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.MINISWHITE)
    if mode and bands == Image.getmodebands(mode) and values.dtype.name in ("uint8", "uint16"):
        stored = (values >> max(0, page.bitspersample - 8)).astype(np.uint8).tobytes()
        image = Image.frombytes(mode, (page.imagewidth, page.imagelength), stored)
        samples = Samples.of_image(image.convert("RGBA") if mode == "RGBa" else image)
    elif kind == PHOTOMETRIC.PALETTE and palette is not None and bands == 1:
        samples = Samples.of((palette.T >> 8).astype(np.uint8)[values[..., 0].astype(np.intp)])
    elif kind == PHOTOMETRIC.RGB and bands in (3, 4):
        samples = replace(samples, values=values[..., :3] if extras == (EXTRASAMPLE.UNSPECIFIED,) else values)
    elif not is_grey or (bands > 1 and extras != (EXTRASAMPLE.UNASSALPHA,)):
        raise BadInput(f"has {bands} bands that are not marked as grey, RGB or CMYK. Save it as grey or RGB.")
    elif kind == PHOTOMETRIC.MINISWHITE:
        values[..., 0] = samples.white - values[..., 0]
    return samples, orientation


@cache
def _add_heif_to_pillow() -> None:
    from pillow_heif import register_heif_opener

    register_heif_opener()


def _other(file: BinaryIO, at_least: int | None) -> Image.Image:
    _add_heif_to_pillow()
    image = Image.open(file, formats=_PILLOW_FORMATS)
    # A camera's JPEG may carry a preview or a depth map as a further frame.
    _admit(*image.size, frames=1 if image.format == "MPO" else getattr(image, "n_frames", 1))
    if at_least and min(image.size) >= 2 * at_least:
        image.draft(None, (at_least, at_least))
    return image


def of_pillow(image: Image.Image) -> tuple[Image.Image | Samples, Image.Transpose | None]:
    """As `decode` gives it."""
    image.load()
    orientation = image.getexif().get(ExifTags.Base.Orientation) if image.info.keys() & {"exif", "xmp"} else None
    turn = _TURNS.get(orientation or 1)
    if image.mode.startswith(("I", "F")):
        return Samples.of(np.asarray(image, np.float32 if image.mode == "F" else np.uint16)), turn
    return image, turn
