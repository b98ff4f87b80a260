import base64
import io
import subprocess
import sys

import numpy as np
import pytest
import tifffile
from PIL import Image

from ssd_jax.core.errors import UserError
from ssd_jax.data import ReadOptions, images, open_dataset, read_image, scan_images
from ssd_jax.inference.sources import read_frames
from tests.data.exports import fatal, names, voc, write
from tests.data.test_images import HEIC

NOISE = np.random.default_rng(0).integers(0, 256, (128, 96, 3), np.uint8)


def encode(kind, pixels=NOISE, mode="RGB", **options):
    file = io.BytesIO()
    Image.fromarray(pixels).convert(mode).save(file, kind, **options)
    return file.getvalue()


def tiff(pixels=NOISE, **options):
    file = io.BytesIO()
    tifffile.imwrite(file, pixels, **options)
    return file.getvalue()


JPEGS = {
    "baseline": lambda: encode("JPEG"),
    "grey": lambda: encode("JPEG", mode="L", optimize=True),
    "cmyk": lambda: encode("JPEG", mode="CMYK"),
    "restarts": lambda: encode("JPEG", restart_marker_rows=1),
    "thumbnail": lambda: encode("JPEG", comment=encode("JPEG", NOISE[:8, :8])),
    "progressive": lambda: encode("JPEG", progressive=True),
    "mpo": lambda: encode("MPO", save_all=True, append_images=[Image.new("RGB", (8, 8))]),
}
FILES = JPEGS | {
    "png": lambda: encode("PNG"),
    "gif": lambda: encode("GIF", mode="L"),
    "webp": lambda: encode("WEBP"),
    "lossless webp": lambda: encode("WEBP", lossless=True),
    "jpeg 2000": lambda: encode("JPEG2000"),
    "deflated tiff": lambda: tiff(compression="zlib"),
    "16-bit tiff": lambda: tiff(NOISE * np.uint16(257), compression="zlib"),
}


@pytest.mark.parametrize("zeros", [False, True])
@pytest.mark.parametrize("kind", FILES)
def test_a_file_cut_to_a_third_is_refused_by_name(tmp_path, kind, zeros):
    whole = FILES[kind]()
    path = write(tmp_path / "a.jpg", whole[: len(whole) // 3].ljust(len(whole) * zeros, b"\0"))
    with pytest.raises(UserError, match=r"a\.jpg cannot be read"):
        read_image(path)
    assert scan_images([path])[0].error


@pytest.mark.parametrize("kind", ["baseline", "grey", "cmyk", "restarts"])
def test_an_end_marker_does_not_make_a_cut_jpeg_whole(kind):
    whole = JPEGS[kind]()
    with pytest.raises(UserError, match="cut short"):
        read_image(lambda: whole[: len(whole) // 2] + b"\xff\xd9")


@pytest.mark.parametrize("lost", [1, 2, 3, 40])
@pytest.mark.parametrize("kind", JPEGS)
def test_a_jpeg_without_its_last_bytes_keeps_all_but_its_last_rows(kind, lost):
    whole = JPEGS[kind]()
    expected = np.asarray(Image.open(io.BytesIO(whole)).convert("RGB"))
    np.testing.assert_array_equal(read_image(lambda: whole[:-lost])[:-17], expected[:-17])


@pytest.mark.parametrize("kind", [*FILES, "heic"])
def test_zeros_after_a_whole_file_change_nothing(kind):
    whole = base64.b64decode(HEIC) if kind == "heic" else FILES[kind]()
    np.testing.assert_array_equal(read_image(lambda: whole + bytes(999)), read_image(lambda: whole))


@pytest.mark.parametrize("level", [0, 128])
@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("JPEG", {}),
        ("JPEG", {"optimize": True}),
        ("JPEG", {"progressive": True}),
        ("BMP", {}),
        ("TIFF", {}),
        ("WEBP", {"exif": Image.Exif().tobytes() + bytes(999)}),
    ],
)
def test_a_flat_lower_half_is_no_damage(kind, options, level):
    pixels = np.concatenate([NOISE, np.full_like(NOISE, level)])
    read = read_image(lambda: encode(kind, pixels, **options))
    np.testing.assert_allclose(read[-100:], level, atol=2)


def test_a_cut_jpeg_is_a_broken_file_of_a_data_set(tmp_path):
    for name in "ab":
        voc(tmp_path, name, size=None)
    write(tmp_path / "a.jpg", encode("JPEG")[:3000])
    assert fatal(open_dataset(tmp_path)).startswith("a.jpg: cannot be read: it is cut short")
    assert names(open_dataset(tmp_path, ReadOptions(skip_broken=True)).examples) == ["b"]


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("kept", [1, 2])
def test_a_tiffs_lost_pages_are_reported_after_the_others(tmp_path, kept):
    whole = tiff(np.stack([NOISE] * 3), photometric="rgb", compression="zlib")
    end = tifffile.TiffFile(io.BytesIO(whole)).pages[kept].offset
    errors = []
    frames = list(read_frames([write(tmp_path / "a.tif", whole[:end])], on_error=errors.append))
    assert len(frames) == kept and "a.tif cannot be read: it is cut short" in str(errors[0])


SHORT_OF_MEMORY = """
import resource, sys
from pathlib import Path
from ssd_jax.core.errors import UserError
from ssd_jax.data import ReadOptions, open_dataset, read_image

used = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (used + 40 * 2**20, resource.RLIM_INFINITY))
for path in map(Path, sys.argv[1:]):
    for read in (lambda: open_dataset(path.parent, ReadOptions(skip_broken=True)),
                 lambda: read_image(path)):
        try:
            print(read())
        except UserError as error:
            print(error)
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="limits the address space as Linux does")
def test_running_out_of_memory_does_not_pass_for_damage(tmp_path):
    kinds = {"JPEG": {"progressive": True, "subsampling": 0}, "WEBP": {"method": 0}}
    paths = [voc(tmp_path / kind, size=None).with_suffix(".jpg") for kind in kinds]
    for path, (kind, options) in zip(paths, kinds.items(), strict=True):
        Image.new("RGB", (3000, 3000)).save(path, kind, **options)
    command = [sys.executable, "-c", SHORT_OF_MEMORY, *paths]
    said = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert said.count("a.jpg was not read, because memory ran out") == 4


def test_an_image_that_failed_beside_others_is_tried_alone(monkeypatch):
    decode, failures = images._decode, [OSError("broken data stream")]

    def short_of_memory_once(*arguments, **keywords):
        if failures:
            raise failures.pop()
        return decode(*arguments, **keywords)

    monkeypatch.setattr(images, "_decode", short_of_memory_once)
    assert [(facts.height, facts.error) for facts in scan_images([NOISE])] == [(128, "")]
