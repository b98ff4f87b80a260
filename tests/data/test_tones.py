import struct
import zlib

import numpy as np
import pytest
from PIL import Image

from ssd_jax.data import choose_tones, from_arrays, load_pixels, open_dataset, read_image
from tests.data.exports import BOX, HEIGHT, WIDTH, clean, voc_xml, write


def scene(seed=0, channels=()):
    """8-bit blocks that reach both 0 and 255."""
    blocks = np.random.default_rng(seed).integers(1, 255, (HEIGHT // 4, WIDTH // 4, *channels))
    blocks[0, 0], blocks[0, 1] = 0, 255
    return blocks.repeat(4, 0).repeat(4, 1)


def colour_png(path, values):
    """Pillow cannot write 16-bit colour."""

    def chunk(kind, data):
        return (
            struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))
        )

    height, width, channels = values.shape
    header = struct.pack(">IIBBBBB", width, height, 16, {3: 2, 4: 6}[channels], 0, 0, 0)
    rows = zlib.compress(b"".join(b"\0" + row.astype(">u2").tobytes() for row in values))
    chunks = chunk(b"IHDR", header) + chunk(b"IDAT", rows) + chunk(b"IEND", b"")
    return write(path, b"\x89PNG\r\n\x1a\n" + chunks)


def colour_tiff(path, values, order, deflate):
    data = values.astype(f"{order}u2").tobytes()
    data = zlib.compress(data) if deflate else data
    height, width, _ = values.shape
    tags = {256: width, 257: height, 258: 16, 259: 8 if deflate else 1, 262: 2, 273: 122}
    tags |= {277: 3, 278: height, 279: len(data)}
    entries = b"".join(struct.pack(f"{order}HHIHH", tag, 3, 1, n, 0) for tag, n in tags.items())
    head = (b"II" if order == "<" else b"MM") + struct.pack(f"{order}HIH", 42, 8, len(tags))
    return write(path, head + entries + bytes(4) + data)


def folder(root, pictures, suffix):
    for index, values in enumerate(pictures):
        write(root / f"{index}.xml", voc_xml())
        Image.fromarray(values).save(root / f"{index}.{suffix}")
    return clean(root).examples


@pytest.mark.parametrize(
    ("dtype", "suffix", "offset", "gain"),
    [
        (np.uint16, "png", 7, 16),  # a 12-bit camera
        (np.uint16, "png", 29_000, 1),  # a thermal one
        (np.uint16, "tif", 1, 4),
        (np.uint16, "jp2", 7, 16),
        (np.int32, "tif", -1000, 8),
        (np.float32, "tif", -20.5, 0.25),
        (np.float32, "tif", 1e-6, 1e-5),
    ],
)
def test_deep_pictures_give_the_8_bit_originals(tmp_path, dtype, suffix, offset, gain):
    originals = [scene(0), scene(1) // 2 + 60]  # the dull one must not be stretched alone
    examples = folder(tmp_path, [(o * gain + offset).astype(dtype) for o in originals], suffix)
    tones = choose_tones(examples)
    for example, original in zip(examples, originals, strict=True):
        np.testing.assert_array_equal(load_pixels(example, tones=tones)[..., 1], original)
        np.testing.assert_array_equal(read_image(example.image, tones=tones)[..., 1], original)


@pytest.mark.parametrize(
    "save",
    [
        colour_png,
        lambda path, values: colour_png(path, np.dstack([values, values[..., 0] * 0 + 65535])),
        *(
            lambda path, values, order=order, deflate=deflate: colour_tiff(
                path, values, order, deflate
            )
            for order in "<>"
            for deflate in (False, True)
        ),
    ],
)
def test_16_bit_colour_keeps_its_low_bits(tmp_path, save):
    original = scene(channels=(3,))
    path = save(tmp_path / "a.png", original * 16 + 7)
    write(tmp_path / "a.xml", voc_xml())
    tones = choose_tones(clean(tmp_path).examples)
    np.testing.assert_array_equal(read_image(path, tones=tones), original)
    np.testing.assert_array_equal(read_image(path), np.asarray(Image.open(path).convert("RGB")))


@pytest.mark.parametrize(
    ("dtype", "fault", "where"),
    [
        (np.uint16, 60_000, np.s_[9, 9]),
        (np.uint16, 3, np.s_[:, 30]),
        (np.uint16, 0, np.s_[-6:]),
        (np.float32, np.nan, np.s_[-6:]),
        (np.float32, -3.4e38, np.s_[-20:]),
    ],
)
def test_bad_pixels_and_gaps_do_not_set_the_range(tmp_path, dtype, fault, where):
    values = (scene() + 29_000).astype(dtype)
    values[where] = fault
    (example,) = folder(tmp_path, [values], "tif")
    assert choose_tones([example]) == (29_000, 29_255)
    assert (load_pixels(example, tones=example.tones)[where] == 255 * (fault > 29_255)).all()


def test_a_well_exposed_camera_keeps_its_whole_range(tmp_path):
    examples = folder(tmp_path, [(scene() * 10 + 900).astype(np.uint16)], "png")
    assert choose_tones(examples) == (0, 4095)


def test_one_glaring_picture_does_not_darken_the_rest():
    pictures = [(scene() + 100).astype(np.uint16)] * 60 + [(scene() * 200 + 100).astype(np.uint16)]
    dataset = open_dataset(from_arrays([(values, [BOX], ["dog"]) for values in pictures]))
    assert choose_tones(dataset.examples) == (100, 355)


def test_8_bit_pictures_have_no_tones_and_ignore_them(tmp_path):
    (example,) = folder(tmp_path, [scene().astype(np.uint8)], "png")
    assert choose_tones([example]) is None
    np.testing.assert_array_equal(load_pixels(example, tones=(0, 4095))[..., 0], scene())
