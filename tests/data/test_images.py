import base64
import io
import struct
import zlib

import numpy as np
import pytest
from PIL import Image, ImageOps

from ssd_jax.core.errors import UserError
from ssd_jax.data import find_images, load_pixels, read_image
from tests.data.exports import (
    clean,
    picture,
    voc,
    write,
)

# 64x32 of (200, 100, 50), its top left quarter black, to be shown a quarter turn clockwise.
HEIC = """
AAAAHGZ0eXBoZWljAAAAAG1pZjFoZWljbWlhZgAAAchtZXRhAAAAAAAAACFoZGxyAAAAAAAAAABwaWN0AAAAAAAAAAAAAAAA
AAAAADRpbG9jAAAAAERAAAIAAQAAAAAB7AABAAAAAAAAAG8AAgAAAAACWwABAAAAAAAAACQAAAA4aWluZgAAAAAAAgAAABVp
bmZlAgAAAAABAABodmMxAAAAABVpbmZlAgAAAQACAABFeGlmAAAAAA5waXRtAAAAAAABAAABB2lwcnAAAADmaXBjbwAAAHZo
dmNDAQNwAAAAkAAAAAAAHvAA/P34+AAADwNgAAEAGEABDAH//wNwAAADAJAAAAMAAAMAHroCQGEAAQAqQgEBA3AAAAMAkAAA
AwAAAwAeoCCBBZbq5Ka5uAhoMCAAAAMDIAAAAwAhYgABAAZEAcFzwIkAAAATY29scm5jbHgAAQANAAaAAAAAFGlzcGUAAAAA
AAAAQAAAAEAAAAAoY2xhcAAAAEAAAAABAAAAIAAAAAEAAAAAAAAAAv///+AAAAACAAAAEHBpeGkAAAAAAwgICAAAAAlpcm90
AwAAABlpcG1hAAAAAAAAAAEAAQaBAgMFhIYAAAAaaXJlZgAAAAAAAAAOY2RzYwACAAEAAQAAAJttZGF0AAAAaygBrwngxxeA
dKX//uh0lBkQ4/wJef/9pSaH6RfIc2V0WODJ8O4EgCE6m3UwFtRP5c0GhsJbM1nx/QE9Ftq4ZgiU9BGN8e9QfBRFld8OkTsl
NKS/6Bh/ct6j/mUF3884r3Oz1g46zH9ljwOYAAAABkV4aWYAAE1NACoAAAAIAAEBEgADAAAAAQAGAAAAAAAA
"""


def palette():
    image = Image.new("P", (8, 6), 1)
    image.putpalette([0, 0, 0, 200, 100, 50])
    return image


@pytest.mark.parametrize(
    ("image", "kind", "shown"),
    [
        (Image.new("L", (8, 6), 90), "JPEG", (90, 90, 90)),
        (Image.new("1", (8, 6), 1), "PNG", (255, 255, 255)),
        (palette(), "PNG", (200, 100, 50)),
        (Image.new("RGBA", (8, 6), (200, 100, 50, 255)), "PNG", (200, 100, 50)),
        (Image.new("RGBA", (8, 6), (0, 0, 0, 0)), "PNG", (255, 255, 255)),
        (Image.new("LA", (8, 6), (0, 128)), "PNG", (127, 127, 127)),
        (Image.new("CMYK", (8, 6), (0, 255, 255, 0)), "JPEG", (255, 0, 0)),
        (Image.new("RGB", (8, 6), (200, 100, 50)), "JPEG2000", (200, 100, 50)),
        (Image.new("I;16", (8, 6), 0x8000), "PNG", (128, 128, 128)),
        (Image.new("I;16", (8, 6), 0x8000), "TIFF", (128, 128, 128)),
    ],
)
def test_every_mode_becomes_the_rgb_that_a_viewer_shows(tmp_path, image, kind, shown):
    image.save(tmp_path / "a.jpg", kind)
    pixels = read_image(tmp_path / "a.jpg")
    assert pixels.dtype == np.uint8
    np.testing.assert_allclose(pixels, np.broadcast_to(shown, (6, 8, 3)), atol=1)


def test_a_phones_heic_is_found_and_turned_once(tmp_path):
    write(tmp_path / "a.HEIC", base64.b64decode(HEIC))
    pixels = read_image(*find_images(tmp_path))
    assert pixels.shape == (64, 32, 3)
    np.testing.assert_allclose([pixels[8, 24], pixels[8, 8]], [(0, 0, 0), (200, 100, 50)], atol=6)


def test_a_cameras_mpo_gives_its_first_picture(tmp_path):
    first, second = Image.new("RGB", (8, 6), "white"), Image.new("RGB", (4, 4), "black")
    first.save(tmp_path / "a.jpg", "MPO", save_all=True, append_images=[second])
    np.testing.assert_array_equal(read_image(tmp_path / "a.jpg"), np.full((6, 8, 3), 255))


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("suffix", ["jpg", "png", "tif"])
def test_exif_orientations_equal_pillows(tmp_path, orientation, suffix):
    path = picture(tmp_path / f"a.{suffix}", orientation=orientation)
    expected = np.asarray(ImageOps.exif_transpose(Image.open(io.BytesIO(path.read_bytes()))))
    for source in (path, str(path), path.read_bytes, Image.open(path)):
        np.testing.assert_array_equal(read_image(source), expected)


def test_reduced_decoding_keeps_at_least_the_size_asked_for(tmp_path):
    voc(tmp_path, size=None)
    picture(tmp_path / "a.jpg", (512, 128), orientation=8)
    (example,) = clean(tmp_path).examples
    assert load_pixels(example, at_least=(100, 16)).shape == (128, 32, 3)


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("side", [10_000, 60_000])
def test_a_huge_image_is_refused_by_its_header(tmp_path, side):
    data = picture(tmp_path / "a.png").read_bytes()
    header = b"IHDR" + struct.pack(">II", side, side) + data[24:29]
    write(
        tmp_path / "a.png", data[:12] + header + struct.pack(">I", zlib.crc32(header)) + data[33:]
    )
    with pytest.raises(UserError, match=r"a\.png is past the limit of 89,000,000 pixels"):
        read_image(tmp_path / "a.png")


@pytest.mark.parametrize(
    "content", [None, b"", b"%!PS-Adobe-3.0 EPSF-3.0\n%%BoundingBox: 0 0 5 5\n"]
)
def test_an_unreadable_file_is_named(tmp_path, content):
    if content is not None:
        write(tmp_path / "a.jpg", content)
    with pytest.raises(
        UserError, match=r"a\.jpg cannot be read: (No such file|it is not an image)"
    ):
        read_image(tmp_path / "a.jpg")


@pytest.mark.parametrize("array", [np.zeros((6, 8, 3)), np.zeros((3, 6, 8), np.uint8)])
def test_floats_and_channels_first_are_refused(array):
    with pytest.raises(UserError, match=r"uint8 \[h, w, 3\]"):
        read_image(array)


def test_find_images_follows_links_but_not_loops(tmp_path):
    root = tmp_path / "root"
    for name in ("root/b.PNG", "root/a/z.jpg", "root/._b.jpg", "root/__MACOSX/c.jpg", "far/d.jpg"):
        write(tmp_path / name, "")
    (root / "link").symlink_to(tmp_path / "far")
    (root / "a/loop").symlink_to(root)
    (root / "up").symlink_to(tmp_path)
    assert find_images(root) == [root / "a/z.jpg", root / "b.PNG", root / "link/d.jpg"]


def test_strips_change_no_pixel_of_a_large_picture(monkeypatch):
    pixels = np.random.default_rng(0).integers(0, 256, (50, 40, 3), np.uint8)
    monkeypatch.setattr("ssd_jax.data.images._STRIP_PIXELS", 7 * 40)
    np.testing.assert_array_equal(read_image(Image.fromarray(pixels)), pixels)
