import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image

from ssd_jax import UserError
from ssd_jax.data import choose_tones, from_arrays, load_pixels, open_dataset, read_image
from tests.data.exports import BOX, HEIGHT, WIDTH, clean, voc_xml, write


def scene(seed=0, channels=()):
    """8-bit blocks that reach both 0 and 255."""
    blocks = np.random.default_rng(seed).integers(1, 255, (HEIGHT // 4, WIDTH // 4, *channels))
    blocks[0, 0], blocks[0, 1] = 0, 255
    return blocks.repeat(4, 0).repeat(4, 1)


def colour_png(path, values):
    return write(path, imagecodecs.png_encode(values.astype(np.uint16)))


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
    ],
)
def test_16_bit_colour_keeps_its_low_bits(tmp_path, save):
    original = scene(channels=(3,))
    path = save(tmp_path / "a.png", original * 16 + 7)
    write(tmp_path / "a.xml", voc_xml())
    tones = choose_tones(clean(tmp_path).examples)
    np.testing.assert_array_equal(read_image(path, tones=tones), original)
    np.testing.assert_array_equal(read_image(path), np.asarray(Image.open(path).convert("RGB")))


@pytest.mark.parametrize("dtype", ["u2", ">u2", ">i2", "i4", "f2", "f4", ">f4", "f8"])
@pytest.mark.parametrize("compression", [None, "lzw"])
@pytest.mark.parametrize("bands", ["grey", "contig", "separate", "infrared"])
def test_deep_tiffs_of_every_kind(tmp_path, dtype, compression, bands):
    original = scene(channels=(3,))
    values, options = original * 4 + 1, {"photometric": "rgb"}
    if bands == "grey":
        original, values, options = original[..., [0, 0, 0]], values[..., 0], {}
    elif bands == "separate":
        values, options["planarconfig"] = np.moveaxis(values, 2, 0), bands
    elif bands == "infrared":
        values, options["extrasamples"] = np.dstack([values, values[..., 0]]), ["unspecified"]
    tifffile.imwrite(tmp_path / "a.tif", values.astype(dtype), compression=compression, **options)
    write(tmp_path / "a.xml", voc_xml())
    (example,) = clean(tmp_path).examples
    np.testing.assert_array_equal(load_pixels(example, tones=example.tones), original)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_deep_tiff_is_turned_as_an_8_bit_one(tmp_path, orientation):
    tags = [(274, "H", 1, orientation)]
    for dtype in ("u1", "f8"):
        tifffile.imwrite(tmp_path / f"{dtype}.tif", scene().astype(dtype), extratags=tags)
    deep = read_image(tmp_path / "f8.tif", tones=(0, 255))
    np.testing.assert_array_equal(deep, read_image(tmp_path / "u1.tif"))


def test_a_tiff_of_many_bands_is_refused(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", np.ones((8, 8, 13), "u2"), planarconfig="contig")
    with pytest.raises(UserError, match=r"a\.tif cannot be read: it has 13 bands"):
        read_image(tmp_path / "a.tif")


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
