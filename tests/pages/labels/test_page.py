import dataclasses
import io
import json
import re
import shlex

import numpy as np
import pytest
from PIL import Image

from ssd_jax.cli.main import main
from ssd_jax.data import Mosaic, from_arrays, images, open_dataset
from ssd_jax.data.report import make_report
from ssd_jax.pages.labels import looks, page, write_labels_page
from ssd_jax.pages.labels.panels import training_views
from ssd_jax.training import Config
from tests.data.exports import coco_document, voc, voc_xml, write, write_json
from tests.data.scenes import scenery, shot
from tests.pages.browser import WIDTHS, assert_legible, assert_usable, table

MARKUP = '</style><img src=x onerror="alert(1)">' + "W" * 300


def check(*arguments):
    with pytest.raises(SystemExit) as stop:
        main(["check", *map(str, arguments)])
    return stop.value.code


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    """The page of a folder with one wrong class, and a pair of each kind."""
    root = tmp_path_factory.mktemp("<b>data")
    box, files = (60, 60, 120, 120), {"train": {}, "test": {}}

    def add(split, name, background, label="snow", colour="white", box=box, **save):
        write(root / split / f"{name}.jpg", shot("", background, [box], 1, colour, **save).image())
        files[split][f"{name}.jpg"] = [(label, box)]

    for index in range(8):
        add("train", f"snow{index}", scenery(index))
        add("train", f"coal{index}", scenery(10 + index), MARKUP, "black")
    add("train", "<i>wrong", scenery(20), "snow", "black")
    add("test", "scored", scenery(21))
    add("train", "copy", scenery(21), quality=50)
    add("test", "next-frame", scenery(0), box=(68, 60, 128, 120))
    add("train", "again", scenery(1))
    files["train"]["again.jpg"] = [("snow", (60, 60, 125, 125))]
    for split, objects in files.items():
        document = coco_document(objects, {"snow": 1, MARKUP: 2}, (320, 240))
        write_json(root / split / "_annotations.coco.json", document)
    assert check(root, f"--report={root / 'labels.html'}") == 0
    return root / "labels.html"


def captions(tab, selector):
    return [text.splitlines() for text in tab.locator(f"{selector} figcaption").all_inner_texts()]


@pytest.mark.slow
def test_the_page_shows_the_wrong_class_the_pairs_and_the_plan(report, visit, capsys):
    tab = visit(report)
    reason, *notes = captions(tab, "#suspects")[0]
    assert reason.startswith("Looks like </style><img")
    assert notes == ["Labelled snow", "60×60 at 60, 60", "<i>wrong"]
    assert "12 of the 18 training images" in tab.inner_text("#views")
    assert re.search(r"\d+ of 13$", tab.locator("#classes summary").first.inner_text())
    assert captions(tab, "#classes")[0][-1] == "<i>wrong"
    assert captions(tab, "#left_out") == [["Held out", "scored"], ["Left out of training", "copy"]]
    assert captions(tab, "#alike") == [["Scored", "next-frame"], ["Trained on", "snow0"]]
    assert captions(tab, "#repeated") == [["Trained on", "snow1"], ["Other labels", "again"]]
    assert tab.locator("main img, main i:not(.key *), main b").count() == 0

    capsys.readouterr()
    assert check(report.parent, "--json", f"--report={report}") == 0
    figures = json.loads(capsys.readouterr().out)
    assert (
        [int(row[1]) for row in table(tab, "#sizes")] == [*figures["classes"].values()] == [13, 8]
    )
    names = [text.partition("=")[0] for text in tab.locator("#plan dt").all_inner_texts()]
    assert names == list(figures["plan"]) != []


@pytest.mark.slow
@pytest.mark.parametrize("width", [*WIDTHS.values(), 390])
def test_the_page_fits_the_window_and_works_by_keyboard(report, visit, width):
    tab = visit(report, width)
    assert_usable(tab)
    tab.locator("#classes summary").first.press("Enter")
    assert not tab.locator("#classes .panel").first.is_visible()
    assert "up to 21 in a cell" in tab.locator("#sizes .pair:visible").inner_text()
    tab.locator("#sizes select").press("End")
    assert "up to 8 in a cell" in tab.locator("#sizes .pair:visible").inner_text()


@pytest.mark.slow
def test_many_classes_with_long_names_and_many_copies_stay_legible(tmp_path, visit):
    names = [f"a rather long name for the class number {number}" for number in range(24)]
    boxes = [(x, y, x + 9, y + 9) for x in range(20, 300, 50) for y in range(20, 220, 50)]
    objects, ids = [*zip(names, boxes, strict=True)], {name: i for i, name in enumerate(names, 1)}
    for split, count in {"train": 9, "test": 6}.items():
        files = {f"{split}_{'of_a_long_video_' * 5}{index}.jpg": objects for index in range(count)}
        for index, name in enumerate(files):
            (tmp_path / split).mkdir(exist_ok=True)
            picture = Image.open(io.BytesIO(shot("", scenery(index), boxes, 1, "white").image()))
            picture.resize((960, 720)).save(tmp_path / split / name)
        document = coco_document(files, ids, (960, 720))
        write_json(tmp_path / split / "_annotations.coco.json", document)
    assert check(tmp_path, f"--report={tmp_path / 'a.html'}") == 0
    tab = visit(tmp_path / "a.html", 320)
    assert_legible(tab)
    assert tab.inner_text("#left_out h3").endswith(": 6")
    assert "the first 4" in tab.inner_text("#left_out")
    assert "12 random windows" in tab.inner_text("#views")
    # Each choice is one word to a shell, as it must be after `--config.`.
    settings = dict(
        word.split("=", 1)
        for word in shlex.split(" ".join(tab.locator("#plan dt").all_inner_texts()))
    )
    assert settings["picture_size"].startswith("(")


def test_views_are_windows_at_the_scale_of_training_with_each_box_on_its_object():
    pixels = np.zeros((400, 800, 3), np.uint8)
    pixels[100:120, 500:540] = 255
    dataset = from_arrays([(pixels, [[500, 100, 540, 120]], ["ball"])])
    config = dataclasses.replace(
        Config(priors=dataclasses.replace(Config.priors, in_pixels=True)),
        image_size=100,
        picture_size=(200, 400),
        batch_size=5,
    )
    panels = training_views(config, dataset.examples, dataset.classes).panels
    marked = [panel for panel in panels if panel.marks]
    assert len(panels) == 12 and len(marked) > 6
    for panel in marked:
        box = panel.marks[0].boxes[0] * 100
        bright = panel.image.convert("L").point(lambda grey: 255 * (grey > 127))
        np.testing.assert_allclose(bright.getbbox(), box, atol=1)
    assert max(np.ptp(panel.marks[0].boxes[0, ::2]) for panel in marked) == pytest.approx(0.2)


def test_views_are_whole_and_have_every_box_whatever_the_mosaic():
    rows, columns = np.mgrid[:100, :200]
    pixels = np.dstack([rows, columns, rows]).astype(np.uint8)
    boxes = np.array([[0, 0, 8, 8], [190, 90, 200, 100], [90, 40, 110, 60]])
    dataset = from_arrays([(pixels, boxes, ["ball"] * 3)] * 4)
    config = Config(mosaic=Mosaic(share=0.6, zoom=2.0, stretch=1.5, start=0.5))
    panels = training_views(config, dataset.examples, dataset.classes).panels
    assert len(panels) == 4
    for panel in panels:
        np.testing.assert_allclose(panel.marks[0].boxes * (200, 100, 200, 100), boxes, atol=1e-3)
        assert panel.image.size == (300, 300)
        np.testing.assert_allclose(np.int32(panel.image.resize((200, 100))), pixels, atol=2)


def test_an_object_that_a_window_cuts_keeps_its_box():
    pixels = np.zeros((400, 800, 3), np.uint8)
    boxes = [[x, y, x + 90, y + 90] for x in range(10, 700, 130) for y in range(10, 300, 130)]
    for left, top, right, bottom in boxes:
        pixels[top:bottom, left:right] = 255
    dataset = from_arrays([(pixels, boxes, ["tile"] * len(boxes))])
    priors = dataclasses.replace(Config.priors, in_pixels=True)
    config = Config(priors=priors, image_size=100, picture_size=(200, 400))
    for panel in training_views(config, dataset.examples, dataset.classes).panels:
        bright = np.asarray(panel.image)[..., 0] > 127
        for left, top, right, bottom in (100 * panel.marks[0].boxes).round().astype(int):
            bright[top:bottom, left:right] = False
        assert not bright.any()


def test_decoding_and_size_are_bounded_and_the_page_says_so(tmp_path, monkeypatch):
    for module, limits in {
        looks: {"MOST_IMAGES": 10},
        page: {"MOST_CLASSES": 3, "MOST_CLOSE_UPS": 12, "MOST_SUSPECTS": 2},
    }.items():
        for name, value in limits.items():
            monkeypatch.setattr(module, name, value)
    noise = np.random.default_rng(0).integers(256, size=(300, 16, 16, 3), dtype=np.uint8)
    items = [(each, [[2, 2, 9, 9]], [f"class {i % 5}"]) for i, each in enumerate(noise)]
    report, decoded, decode = make_report(open_dataset(from_arrays(items))), [], images._decode
    monkeypatch.setattr(images, "_decode", lambda *a, **k: decoded.append(1) or decode(*a, **k))
    write_labels_page(tmp_path / "a.html", "", dataclasses.replace(report, chosen=None), Config())
    text = (tmp_path / "a.html").read_text()
    assert 10 < len(decoded) <= 10 + 12 + 2 and 0 < text.count("data:image/jpeg") <= 12 + 2
    assert "a sample: 10 of 300 objects, in 10 images" in text
    assert "Of the 5 classes, the 3 with the most objects" in text


@pytest.mark.parametrize("objects", [[], [("dog", (0, 0, 0.01, 1))], [("dog", (-9, -9, 2000, 9))]])
def test_odd_or_unusable_data_still_gets_its_page(tmp_path, objects):
    for name, size in {"strip": (900, 1), "pole": (1, 900)}.items():
        write(tmp_path / f"{name}.xml", voc_xml(objects, size))
        Image.new("I;16", size, 1000).save(tmp_path / f"{name}.png")
    write(tmp_path / "broken.xml", "<annotation>")
    assert check(tmp_path, f"--report={tmp_path / 'a.html'}") == 1
    text = (tmp_path / "a.html").read_text()
    assert re.search(r'<li class="caution"><code>broken.xml', text)
    assert ('id="views"' in text) == bool(objects)


def test_another_file_is_refused_before_any_work_and_a_failure_keeps_the_old_page(
    tmp_path, monkeypatch
):
    notes = write(tmp_path / "notes.html", "<p>mine")
    assert "is no page" in check(tmp_path / "nowhere", f"--report={notes}")
    assert notes.read_text() == "<p>mine"
    voc(tmp_path / "data")
    assert check(tmp_path / "data", f"--report={tmp_path / 'a.html'}") == 0
    before = {path: path.read_bytes() for path in tmp_path.rglob("*.*")}

    def half(path, text, *_):
        path.write_bytes(text[:99].encode())
        raise KeyboardInterrupt

    monkeypatch.setattr(type(notes), "write_text", half)
    assert check(tmp_path / "data", f"--report={tmp_path / 'a.html'}") == 130
    assert {path: path.read_bytes() for path in tmp_path.rglob("*.*")} == before
