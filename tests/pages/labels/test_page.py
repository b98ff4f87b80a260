import dataclasses
import json
import re

import numpy as np
import pytest
from PIL import Image

from ssd_jax.cli.main import main
from ssd_jax.data import from_arrays, images, open_dataset
from ssd_jax.data.report import make_report
from ssd_jax.pages.labels import looks, page, pictures, write_labels_page
from ssd_jax.training import Config
from tests.data.exports import coco_document, voc, voc_xml, write, write_json
from tests.data.scenes import scenery, shot
from tests.pages.drawing.browser import WIDTHS, assert_usable, table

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
@pytest.mark.parametrize("width", WIDTHS.values())
def test_the_page_fits_the_window_and_works_by_keyboard(report, visit, width):
    tab = visit(report, width)
    assert_usable(tab)
    tab.locator("#classes summary").first.press("Enter")
    assert not tab.locator("#classes .panel").first.is_visible()
    assert "up to 21 in a cell" in tab.locator("#sizes .pair:visible").inner_text()
    tab.locator("#sizes select").press("End")
    assert "up to 8 in a cell" in tab.locator("#sizes .pair:visible").inner_text()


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
    panels = pictures.training_views(config, dataset.examples, dataset.classes).panels
    marked = [panel for panel in panels if panel.marks]
    assert len(panels) == 12 and len(marked) > 6
    for panel in marked:
        box = panel.marks[0].boxes[0] * 100
        bright = panel.picture.convert("L").point(lambda grey: 255 * (grey > 127))
        np.testing.assert_allclose(bright.getbbox(), box, atol=1)
    assert max(np.ptp(panel.marks[0].boxes[0, ::2]) for panel in marked) == pytest.approx(0.2)


def test_decoding_and_size_are_bounded_and_the_page_says_so(tmp_path, monkeypatch):
    for module, limits in {
        looks: {"MOST_PICTURES": 10},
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
