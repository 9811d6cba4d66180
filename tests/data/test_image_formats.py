import struct
import zlib

import imagecodecs
import numpy as np
import pytest
import tifffile
from official_trees import pictures
from PIL import Image, ImageOps

from bench.data.pixels import Conversion
from bench.errors import BadInput

ORANGE = (200, 100, 50)
COLOUR = pictures("formats", 1)[0]
GREY = COLOUR[..., 0]


def decoded(path, channels=3):
    return Conversion(32, channels)([str(path)])[0][0].transpose(1, 2, 0).astype(int)


def palette(**info):
    image = Image.new("P", (40, 40), 1)
    image.putpalette([0, 0, 0, *ORANGE])
    image.info |= info
    return image


@pytest.mark.parametrize(
    ("name", "image", "colour"),
    [
        ("large.JPG", Image.new("RGB", (700, 300), ORANGE), ORANGE),
        ("grey.jpeg", Image.new("L", (9, 50), 90), (90, 90, 90)),
        ("cmyk.jpg", Image.new("CMYK", (40, 40), (55, 155, 205, 0)), ORANGE),
        ("palette.gif", palette(), ORANGE),
        ("clear-palette.png", palette(transparency=1), (255, 255, 255)),
        ("half-clear.png", Image.new("RGBA", (40, 40), (0, 0, 255, 128)), (127, 127, 255)),
        ("clear-grey.png", Image.new("LA", (40, 40), (0, 0)), (255, 255, 255)),
        ("deep.png", Image.new("I;16", (40, 40), 257 * 90), (90, 90, 90)),
        ("deep.pgm", Image.new("I;16", (40, 40), 257 * 90), (90, 90, 90)),
        ("big-endian.tif", Image.fromarray(np.full((40, 40), 23_000, ">u2")), (89, 89, 89)),
        ("float.tif", Image.new("F", (40, 40), 0.2), (51, 51, 51)),
        ("wavelet.jp2", Image.new("RGB", (40, 40), ORANGE), ORANGE),
        ("deep.jp2", Image.new("I;16", (40, 40), 257 * 90), (90, 90, 90)),
        ("video.avif", Image.new("RGB", (40, 40), ORANGE), ORANGE),
        ("cmyk.tif", Image.new("CMYK", (40, 40), (55, 155, 205, 0)), ORANGE),
        ("palette.tif", palette(), ORANGE),
        ("ycbcr.tif", Image.new("RGB", (40, 40), ORANGE).convert("YCbCr"), ORANGE),
        ("clear-grey.tif", Image.new("LA", (40, 40), (0, 0)), (255, 255, 255)),
        ("lossy.webp", Image.new("RGB", (40, 40), ORANGE), ORANGE),
    ],
)
def test_every_mode_keeps_its_colour(tmp_path, name, image, colour):
    image.save(tmp_path / name)
    assert np.abs(decoded(tmp_path / name) - colour).max() <= 3
    assert np.abs(decoded(tmp_path / name, 1) - np.dot(colour, [0.299, 0.587, 0.114])).max() <= 2


def test_one_bit_images_are_averaged_not_sampled(tmp_path):
    Image.fromarray(np.indices((128, 128)).sum(0) % 2 == 0).save(tmp_path / "board.png")
    assert np.abs(decoded(tmp_path / "board.png") - 127).max() <= 5


@pytest.mark.parametrize("name", ["photo.jpg", "scan.tif"])
def test_exif_rotation_is_applied(tmp_path, name):
    sideways = np.zeros((300, 600), np.uint8)
    sideways[:, :300] = 255
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(sideways).convert("RGB").save(tmp_path / name, exif=exif)
    upright = decoded(tmp_path / name)
    assert upright[:14].min() > 250
    assert upright[18:].max() < 5


@pytest.mark.parametrize("suffix", ["png", "tif", "webp"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_every_orientation_agrees_with_pillow(tmp_path, suffix, orientation):
    image = Image.fromarray(COLOUR)
    image.getexif()[0x0112] = orientation
    image.save(tmp_path / f"a.{suffix}", exif=image.getexif(), lossless=True)
    assert np.array_equal(decoded(tmp_path / f"a.{suffix}"), ImageOps.exif_transpose(image))


def test_a_mistyped_exif_tag_does_not_stop_the_rotation(tmp_path):
    tags = struct.pack("<HHLHH", 274, 3, 1, 3, 0) + struct.pack("<HHL4s", 283, 2, 4, b"300\0")
    exif = b"Exif\0\0II*\0" + struct.pack("<LH", 8, 2) + tags + bytes(4)
    Image.fromarray(GREY).save(tmp_path / "a.jpg", exif=exif, quality=100)
    assert np.abs(decoded(tmp_path / "a.jpg", 1)[..., 0] - GREY[::-1, ::-1]).max() <= 1


@pytest.mark.parametrize(
    ("stored", "options", "seen"),
    [
        (COLOUR.transpose(2, 0, 1) / 255, {"photometric": "rgb", "planarconfig": "separate"}, COLOUR),
        (COLOUR.astype(">u2") * 257, {"compression": "lzw", "predictor": True, "tile": (16, 16)}, COLOUR),
        (255 - GREY, {"photometric": "miniswhite", "bigtiff": True, "compression": "zstd"}, GREY),
        (GREY < 128, {"photometric": "miniswhite"}, (GREY >= 128) * 255),
        ((GREY.astype(int) - 128).astype("i1"), {}, GREY),
        (np.rint(GREY / 255 * 32767).astype("i2"), {}, GREY),
        (COLOUR, {"compression": "jpeg", "compressionargs": {"level": 100}, "subsampling": (1, 1)}, COLOUR),
        (np.dstack([COLOUR // 5, np.full_like(GREY, 51)]), {"extrasamples": ["assocalpha"]}, COLOUR // 5 + 204),
    ],
    ids=["planar float", "tiled", "white is 0", "bilevel", "signed 8", "signed 16", "jpeg", "premultiplied"],
)
def test_tiff_variants_read_as_they_look(tmp_path, stored, options, seen):
    tifffile.imwrite(tmp_path / "a.tif", stored, **options)
    assert np.abs(decoded(tmp_path / "a.tif") - np.atleast_3d(seen)).max() <= 2


def test_a_ten_bit_tiff_fills_its_range(tmp_path):
    bits = np.rint(GREY / 255 * 1023).astype(int).reshape(-1, 1) >> np.arange(10)[::-1] & 1
    body = np.packbits(bits).tobytes()
    tags = {256: 32, 257: 32, 258: 10, 259: 1, 262: 1, 273: 8, 277: 1, 278: 32, 279: len(body)}
    entries = b"".join(struct.pack(">HHLL", tag, 4, 1, value) for tag, value in tags.items())
    header = b"MM\0*" + struct.pack(">L", 8 + len(body))
    (tmp_path / "a.tif").write_bytes(header + body + struct.pack(">H", len(tags)) + entries + bytes(4))
    assert np.array_equal(decoded(tmp_path / "a.tif", 1)[..., 0], GREY)


def with_chunk(png, kind, content):
    after_header = 33
    chunk = struct.pack(">L", len(content)) + kind + content + struct.pack(">L", zlib.crc32(kind + content))
    return png[:after_header] + chunk + png[after_header:]


def test_a_colour_key_matches_all_sixteen_bits(tmp_path):
    values = np.full((32, 32, 3), 0x4000, np.uint16)
    values[:, 16:, 2] += 1
    png = with_chunk(bytes(imagecodecs.png_encode(values)), b"tRNS", struct.pack(">3H", 0x4000, 0x4000, 0x4001))
    (tmp_path / "a.png").write_bytes(png)
    assert decoded(tmp_path / "a.png")[0, :, 0].tolist() == [0x40] * 16 + [255] * 16


@pytest.mark.parametrize(
    ("kind", "content"),
    [(b"zTXt", b"Comment\0\0" + zlib.compress(b"a" * 3_000_000)), (b"gAMA", struct.pack(">L", 100_000))],
    ids=["long text", "gamma"],
)
def test_png_metadata_changes_nothing(tmp_path, kind, content):
    (tmp_path / "a.png").write_bytes(with_chunk(bytes(imagecodecs.png_encode(COLOUR)), kind, content))
    assert np.array_equal(decoded(tmp_path / "a.png"), COLOUR)


@pytest.mark.parametrize("suffix", ["png", "tif", "gif", "webp"])
def test_several_frames_are_refused(tmp_path, suffix):
    first, *others = map(Image.fromarray, pictures("frames", 3))
    first.save(tmp_path / f"a.{suffix}", save_all=True, append_images=others)
    with pytest.raises(BadInput, match=f"a.{suffix} holds 3 frames"):
        decoded(tmp_path / f"a.{suffix}")


def test_a_tiffs_thumbnail_is_no_frame_and_unmarked_bands_are_refused(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", COLOUR[::8, ::8], subfiletype=1, metadata=None)
    tifffile.imwrite(tmp_path / "a.tif", COLOUR, append=True, metadata=None)
    assert np.array_equal(decoded(tmp_path / "a.tif"), COLOUR)
    tifffile.imwrite(tmp_path / "b.tif", COLOUR[..., :2], photometric="minisblack", planarconfig="contig")
    with pytest.raises(BadInput, match="has 2 bands"):
        decoded(tmp_path / "b.tif")


@pytest.mark.parametrize("suffix", ["png", "tif", "jpg", "jp2"])
def test_a_file_cut_short_is_named(tmp_path, suffix):
    path = tmp_path / f"a.{suffix}"
    Image.fromarray(np.random.default_rng(0).integers(0, 256, (32, 32, 3), np.uint8)).save(path)
    path.write_bytes(path.read_bytes()[:-300])
    with pytest.raises(BadInput, match=f"a.{suffix} cannot be read"):
        decoded(path)


def test_a_png_with_a_flipped_bit_is_named(tmp_path):
    png = bytearray(imagecodecs.png_encode(COLOUR, level=0))
    png[1000] ^= 1
    (tmp_path / "a.png").write_bytes(png)
    with pytest.raises(BadInput, match="cannot be read"):
        decoded(tmp_path / "a.png")
