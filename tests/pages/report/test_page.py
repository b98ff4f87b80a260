"""The report as a reader meets it, on a scene small enough to score on paper."""

import json

import pytest
import tyro
from PIL import Image

from ssd_jax import UserError
from ssd_jax.cli import evaluate as command
from tests.pages.drawing.browser import OVERFLOWING, WIDTHS, number, slide, table
from tests.pages.explain.untrained import CLASSES, make_run

pytestmark = pytest.mark.slow

TAG, CAT = 1, 2
# (image, class, x, y, width, height), and for a detection its score.
OBJECTS = [
    (1, TAG, 10, 10, 100, 100),
    (1, CAT, 150, 10, 40, 40),
    (2, CAT, 10, 10, 100, 100),
    (2, CAT, 150, 150, 20, 20),
    (3, TAG, 10, 10, 100, 100),
]
DETECTIONS = [
    (1, TAG, 10, 10, 100, 100, 0.95),  # right
    (2, TAG, 10, 10, 100, 100, 0.9),  # wrong class
    (1, CAT, 150, 10, 40, 40, 0.8),  # right
    (1, TAG, 12, 10, 100, 100, 0.7),  # duplicate
    (3, TAG, 10, 10, 100, 100, 0.6251),  # right: the best F1 is 6 / 10
    (3, CAT, 150, 150, 40, 40, 0.4),
    (3, CAT, 150, 10, 40, 40, 0.3),
    (3, CAT, 10, 150, 40, 40, 0.2),
    (3, CAT, 80, 150, 40, 40, 0.2),
    (2, CAT, 150, 150, 20, 20, 0.1),  # right, but F1 is only 8 / 15
]


def rows(boxes):
    return [
        {"id": i, "image_id": row[0], "category_id": row[1], "bbox": row[2:6], "score": row[-1]}
        for i, row in enumerate(boxes, 1)
    ]


def write_scene(folder, pictures=True, detections=DETECTIONS):
    (data := folder / "data").mkdir()
    images = [{"id": i, "file_name": f"{i}.png", "width": 200, "height": 200} for i in (1, 2, 3)]
    for image in images if pictures else ():
        Image.new("RGB", (200, 200), (200, 50 * image["id"], 0)).save(data / image["file_name"])
    categories = [{"id": i, "name": name} for i, name in enumerate(CLASSES, 1)]
    truth = {"images": images, "categories": categories, "annotations": rows(OBJECTS)}
    (data / "truth.json").write_text(json.dumps(truth))
    (folder / "found.json").write_text(json.dumps(rows(detections)))
    return f"--data={data}", f"--detections={folder / 'found.json'}"


def report(folder, *arguments):
    path = folder / "report.html"
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(command, "start_jax", lambda *_: None)
        assert tyro.cli(command.Evaluate, args=[*arguments, f"--report={path}"]).run() == 0
    return path


@pytest.fixture(scope="module")
def scene(tmp_path_factory):
    folder = tmp_path_factory.mktemp("scene")
    return report(folder, *write_scene(folder))


def tally(page):
    return page.locator(".tally:visible strong").all_inner_texts()


def captions(page, section):
    return [text.splitlines() for text in page.locator(f"#{section} figcaption").all_inner_texts()]


def test_the_slider_starts_at_the_best_f1(visit, scene):
    page = visit(scene)
    assert page.locator("#best").inner_text() == "0.62"
    assert tally(page) == ["0.600", "0.600", "0.600", "3", "2", "2"]
    slide(page, "score", "0.1")
    assert tally(page) == ["0.533", "0.400", "0.800", "4", "6", "1"]
    slide(page, "score", "1.0")
    assert tally(page) == ["0.000", "–", "0.000", "0", "0", "5"]
    assert page.locator("#training").count() == 0


def test_curves_sizes_and_confusion(visit, scene):
    page = visit(scene)
    # (1 + 2/4) / 2 and (1 + 2/6) / 3.
    assert [row[:3] for row in table(page, "#classes")] == [
        ["<b>x</b>", "2", "0.750"],
        ["猫", "3", "0.444"],
    ]
    corners = page.locator("#classes polyline").first.get_attribute("points").split()
    assert list(dict.fromkeys(corners)) == ["0,0", "50,0", "50,50", "100,50", "100,100"]
    assert [row[-1] for row in table(page, "#sizes")] == ["1.000", "1.000", "0.500"]
    assert table(page, "#confusion") == [
        ["<b>x</b>", "2", "", ""],
        ["猫", "1", "1", "1"],
        ["false alarm", "1", "", ""],
    ]


@pytest.mark.parametrize("width", WIDTHS.values(), ids=WIDTHS)
def test_the_worst_mistakes_come_with_names_as_written(visit, scene, width):
    page = visit(scene, width)
    assert captions(page, "misses") == [["猫", "Taken for <b>x</b>", "2"]]
    assert captions(page, "alarms") == [
        ["<b>x</b> 0.90", "Wrong class: it is 猫", "2"],
        ["<b>x</b> 0.70", "Duplicate: IoU 0.96", "1"],
    ]
    assert page.locator("b").count() == 0
    assert page.evaluate(OVERFLOWING) == []


def test_annotations_alone_are_enough(visit, tmp_path):
    page = visit(report(tmp_path, *write_scene(tmp_path, pictures=False)))
    assert captions(page, "misses") == [["猫", "Taken for <b>x</b>", "2 (no picture)"]]


def test_a_detector_that_finds_nothing(visit, tmp_path):
    page = visit(report(tmp_path, *write_scene(tmp_path, detections=[])))
    assert "No detection is right" in page.locator("#threshold").inner_text()
    assert [caption[1] for caption in captions(page, "misses")] == ["Never found"] * 3


def test_a_run_adds_its_loss_curves(visit, tmp_path, capsys):
    run = make_run(tmp_path / "run")
    entries = [{"step": s, "loss": 4 - s / 50, "confidence": 1.0} for s in (0, 50, 100)]
    (tmp_path / "run" / "metrics.jsonl").write_text("\n".join(map(json.dumps, entries)))
    page = visit(report(tmp_path, run, write_scene(tmp_path)[0], "--json"))
    corners = page.locator("#training polyline").first.get_attribute("points").split()
    assert list(dict.fromkeys(corners)) == ["0,0", "50,25", "100,50"]
    shown = number(page.locator("#headline strong").first.inner_text())
    assert shown == pytest.approx(json.loads(capsys.readouterr().out)["map_area"], abs=5e-4)


def test_twenty_real_classes_fit_laptops_and_phones(visit, real_data, tmp_path):
    folder = real_data / "voc100"
    path = report(tmp_path, f"--data={folder / 'coco'}", f"--detections={folder}/detections.json")
    for width in WIDTHS.values():
        page = visit(path, width)
        cells = [number(cell or "0") for row in table(page, "#confusion")[:-1] for cell in row[1:]]
        assert sum(cells) == 273
        assert page.locator("figure").count() == 16
        assert page.evaluate(OVERFLOWING) == []


def test_only_an_earlier_report_is_overwritten(tmp_path):
    arguments = write_scene(tmp_path)
    path = report(tmp_path, *arguments)
    first = path.read_bytes()
    assert report(tmp_path, *arguments).read_bytes() == first
    path.write_text("<p>Mine</p>")
    with pytest.raises(UserError, match=r"report\.html exists"):
        report(tmp_path, *arguments)
    assert path.read_text() == "<p>Mine</p>"
