"""The example page, in Chromium, against the detections of `predict`."""

import base64
import functools
import http.server
import io
import re
import threading
from pathlib import Path

import numpy as np
import onnx
import pytest
from PIL import ExifTags, Image, PngImagePlugin

import ssd_jax
from ssd_jax import models
from ssd_jax.export import export
from tests.export.detectors import CLASSES, detector, noise, save_run
from tests.pages.browser import WIDTHS, assert_usable, tab, table  # noqa: F401

EXAMPLE = Path(__file__).parents[2] / "examples/browser"
PHOTO = Image.fromarray(noise(128, 192))
THRESHOLD = 0.43

pytestmark = pytest.mark.skipif(
    not (EXAMPLE / "node_modules").exists(), reason="needs `npm install` in examples/browser"
)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    detection = models.DetectionSettings(one_class_each=True, vote=True)
    made = detector(detection=detection, threshold=THRESHOLD)
    return ssd_jax.load(save_run(made, tmp_path_factory.mktemp("run")))


@pytest.fixture(scope="module")
def exported(model, tmp_path_factory):
    return export(model, tmp_path_factory.mktemp("exported") / "detector.onnx")[0]


@pytest.fixture(scope="module")
def page(tab):  # noqa: F811
    """The page, served as the manual says. It must ask no other server, and throw no error."""
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=EXAMPLE)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        address, faults = f"http://127.0.0.1:{server.server_port}/", []

        def refuse(route):
            faults.append(route.request.url)
            route.abort()

        try:
            page = tab.context.browser.new_page()  # `tab` itself is offline
            page.route(lambda url: not url.startswith(address), refuse)
            page.on("pageerror", lambda error: faults.append(error))
            page.goto(address)
            yield page
        finally:
            server.shutdown()
    assert faults == []


def choose(page, model_file, image_file):
    """Chooses both files, and returns the page's message once it is done."""
    page.set_input_files("#image", [])
    page.set_input_files("#model", model_file)
    page.get_by_text("Choose an ONNX file").wait_for()
    page.set_input_files("#image", image_file)
    return page.get_by_text(re.compile("Objects in|cannot be used")).inner_text()


def with_metadata(exported, path, **changes):
    """Saves a copy of an ONNX file with other metadata, and returns its path."""
    copy = onnx.load(exported)
    metadata = {entry.key: entry.value for entry in copy.metadata_props} | changes
    onnx.helper.set_model_props(copy, {key: value for key, value in metadata.items() if value})
    onnx.save(copy, path)
    return path


def assert_listed(page, expected):
    """The table holds these detections. Near-equal scores may swap."""
    rows = table(page, "#result")
    names, numbers = np.array([row[0] for row in rows]), np.array([row[1:] for row in rows], float)
    assert len(rows) == len(expected) >= 5
    np.testing.assert_allclose(numbers[:, 0], expected.scores, atol=2e-3)
    for name, box in zip(expected.names, expected.boxes, strict=True):
        assert np.abs(numbers[names == name, 1:] - box).max(axis=1).min() < 0.2


def test_it_lists_what_predict_shows_with_names_as_text(page, model, exported, tmp_path):
    PHOTO.save(photo := tmp_path / "<i>photo&amp;.png")
    expected, every = model(photo), model(photo, threshold=0)
    assert len(expected) < (every.scores >= THRESHOLD).sum() < len(every)  # both rules drop some
    assert CLASSES[0] in expected.names
    assert choose(page, exported, photo) == f"Objects in <i>photo&amp;.png: {len(expected)}"
    assert_listed(page, expected)
    for width in WIDTHS.values():
        page.set_viewport_size({"width": width, "height": 800})
        assert_usable(page)


def test_it_draws_each_box_on_the_image(page, model, exported, tmp_path):
    Image.new("RGB", (960, 640), (128, 128, 128)).save(photo := tmp_path / "grey.png")
    choose(page, with_metadata(exported, tmp_path / "few.onnx", threshold="0.5"), photo)
    url = page.evaluate("document.querySelector('canvas').toDataURL()")
    drawn = np.asarray(Image.open(io.BytesIO(base64.b64decode(url.partition(",")[2]))))
    painted = (drawn != (128, 128, 128, 255)).any(axis=2)
    assert painted.shape == (640, 960) and 0 < painted.mean() < 0.5
    boxes = model(photo, threshold=0.5).boxes
    assert len(boxes) >= 3
    for xmin, ymin, xmax, ymax in boxes.clip(0, [959, 639] * 2).astype(int):
        assert painted[[ymin, ymax], xmin:xmax].all() and painted[ymin:ymax, [xmin, xmax]].all()


@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_photograph_is_turned_upright(page, model, exported, tmp_path, orientation):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    PHOTO.save(photo := tmp_path / "photo.jpg", exif=exif)
    choose(page, exported, photo)
    assert_listed(page, model(photo))


def test_transparency_is_white_and_colours_are_not_converted(page, model, exported, tmp_path):
    image, linear_gamma = PHOTO.convert("RGBA"), PngImagePlugin.PngInfo()
    image.paste((0, 0, 0, 0), (0, 0, 64, 64))
    linear_gamma.add(b"gAMA", (100_000).to_bytes(4))
    image.save(photo := tmp_path / "photo.png", pnginfo=linear_gamma)
    choose(page, exported, photo)
    assert_listed(page, model(photo))


@pytest.mark.parametrize("precision", ["float16", "int8"])
def test_a_smaller_file_finds_the_best_object(page, model, tmp_path, precision):
    PHOTO.save(photo := tmp_path / "photo.png")
    (small,) = export(model, tmp_path / "small.onnx", precision=precision, calibration=[photo])
    assert choose(page, small, photo).startswith("Objects in")
    (name, score, *box), expected = table(page, "#result")[0], model(photo)
    assert name == expected.names[0]
    assert float(score) == pytest.approx(expected.scores[0], abs=0.03)
    np.testing.assert_allclose(np.array(box, float), expected.boxes[0], atol=2)


def test_another_file_brings_its_own_settings(page, model, exported, tmp_path):
    PHOTO.save(photo := tmp_path / "photo.png")
    choose(page, with_metadata(exported, tmp_path / "all.onnx", same_object=None), photo)
    every = model(photo, threshold=0)
    assert_listed(page, every[every.scores >= THRESHOLD])
    strict = with_metadata(exported, tmp_path / "strict.onnx", threshold="1")
    assert choose(page, strict, photo) == "Objects in photo.png: 0"
    assert table(page, "#result") == []


def test_a_file_that_cannot_be_used_is_named_and_leaves_no_boxes(page, model, exported, tmp_path):
    PHOTO.save(photo := tmp_path / "photo.png")
    (text := tmp_path / "<b>notes.txt").write_text("Neither a model nor an image")
    deep = with_metadata(exported, tmp_path / "deep.onnx", tones="[0, 4095]")
    foreign = with_metadata(exported, tmp_path / "foreign.onnx", classes=None)
    (raw, _) = export(model, tmp_path / "raw.onnx", raw=True)
    for model_file, image_file, message in [
        (exported, text, "<b>notes.txt cannot be used. .*decoded"),
        (text, photo, "<b>notes.txt cannot be used. .*protobuf"),
        (deep, photo, "deep.onnx cannot be used. .*more than 8 bits"),
        (foreign, photo, "foreign.onnx cannot be used. .*from ssd-jax export"),
        (raw, photo, "raw.onnx cannot be used. .*without --fixed, --raw"),
    ]:
        assert re.match(message, choose(page, model_file, image_file))
        assert page.locator("#result").is_hidden()
        choose(page, exported, photo)
        assert_listed(page, model(photo))
