"""The report as a reader meets it, on a scene small enough to score on paper."""

import json
import re
import shlex
from pathlib import Path

import numpy as np
import pytest
import tyro
from PIL import Image

from ssd_jax import UserError
from ssd_jax.cli import evaluate as command
from ssd_jax.metrics import score
from ssd_jax.pages.report import Evaluation, write_report
from ssd_jax.runs.record import read_record, write_record
from tests.metrics.scenes import example, prediction, with_label_errors
from tests.pages.browser import WIDTHS, assert_legible, assert_usable, number, slide, table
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
    assert tally(page) == ["0.533", "0.400", "0.800", "4", "1", "6"]
    slide(page, "score", "1.0")
    assert tally(page) == ["0.000", "–", "0.000", "0", "5", "0"]
    assert page.locator("#training").count() == 0


def test_what_does_not_follow_the_slider_states_its_threshold(visit, scene):
    page = visit(scene)
    fixed = ["help", "causes", "misses", "alarms", "confusion", "classes", "sizes"]
    before = [page.inner_text(f"#{section}") for section in fixed]
    slide(page, "score", "0.8")
    assert [page.inner_text(f"#{section}") for section in fixed] == before
    assert all("at a threshold of 0.62" in text for text in before)
    assert "Only the six figures under the slider" in page.inner_text("#threshold")


def test_curves_sizes_and_confusion(visit, scene):
    page = visit(scene)
    # (1 + 2/4) / 2 and (1 + 2/6) / 3.
    assert [row[:6] for row in table(page, "#classes")] == [
        ["<b>x</b>", "2", "2", "0", "2", "0.750"],
        ["猫", "3", "1", "2", "0", "0.444"],
    ]
    corners = page.locator("#classes polyline").first.get_attribute("points").split()
    assert list(dict.fromkeys(corners)) == ["0,0", "50,0", "50,50", "100,50", "100,100"]
    assert [row[1:4] + row[-1:] for row in table(page, "#sizes")] == [
        ["1", "0", "1", "1.000"],
        ["1", "1", "0", "1.000"],
        ["3", "2", "1", "0.500"],
    ]
    assert page.locator("#worst strong").inner_text() == "猫"
    assert "VOC AP, area" in page.inner_text("#worst")
    assert table(page, "#confusion") == [
        ["<b>x</b>", "2", "", ""],
        ["猫", "1", "1", "1"],
        ["nothing", "1", "", ""],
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
    assert_usable(page)


def test_annotations_alone_are_enough(visit, tmp_path):
    page = visit(report(tmp_path, *write_scene(tmp_path, pictures=False)))
    assert captions(page, "misses") == [["猫", "Taken for <b>x</b>", "2 (no picture)"]]


def test_a_detector_that_finds_nothing(visit, tmp_path):
    page = visit(report(tmp_path, *write_scene(tmp_path, detections=[])))
    assert "No detection is right" in page.locator("#threshold").inner_text()
    assert [caption[1] for caption in captions(page, "misses")] == ["Never found"] * 3


def test_a_run_brings_its_threshold_and_its_curves(visit, tmp_path, capsys):
    run = make_run(tmp_path / "run")
    record = read_record(run)
    write_record(Path(run), record | {"model": record["model"] | {"threshold": 0.37}})
    entries = [{"step": s, "loss": 4 - s / 50, "confidence": 1.0} for s in (0, 50, 100)]
    (tmp_path / "run" / "metrics.jsonl").write_text("\n".join(map(json.dumps, entries)))
    page = visit(report(tmp_path, run, write_scene(tmp_path)[0], "--json"))
    corners = page.locator("#training polyline").first.get_attribute("points").split()
    assert list(dict.fromkeys(corners)) == ["0,0", "50,25", "100,50"]
    assert page.locator("#trend strong").inner_text() == "Cannot tell"
    printed = json.loads(capsys.readouterr().out)
    assert printed["counts"]["threshold"] == 0.37
    assert_one_count(page, printed)


def test_tiles_leave_the_size_of_objects_in_the_input_unknown(tmp_path, monkeypatch):
    sizes, run, data = [], make_run(tmp_path / "run"), write_scene(tmp_path)[0]
    monkeypatch.setattr(command, "write_report", lambda *given: sizes.append(given[2].input_size))
    report(tmp_path, run, data, "--scale=0.5")
    assert sizes == [None]


def numbers(page, selector):
    return [number(each) for each in re.findall(r"\b\d(?:[\d,.]*\d)?", page.inner_text(selector))]


def assert_one_count(page, printed):
    """Every section has the figures that `--json` printed."""
    counts, coco = printed["counts"], printed["coco"]
    found, missed, alarms = counts["found"], counts["missed"], counts["false_alarms"]
    threshold = pytest.approx(counts["threshold"], abs=5e-4)
    headline = [number(text) for text in page.locator("#headline strong").all_inner_texts()]
    assert headline == pytest.approx([printed["map_area"], coco["ap_50"], coco["ap"]], abs=5e-4)
    assert numbers(page, "#in-use")[:4] == [threshold, found, missed, alarms]
    assert [number(text) for text in tally(page)[3:]] == [found, missed, alarms]
    assert numbers(page, "#causes tfoot") == [missed, alarms]
    assert numbers(page, "#classes tfoot")[:4] == [found + missed, found, missed, alarms]
    assert (numbers(page, "#misses p")[1], numbers(page, "#alarms p")[1]) == (missed, alarms)
    for section, first, keys in [
        ("classes", 2, ("found", "missed", "false_alarms")),
        ("sizes", 2, ("found", "missed")),
        ("causes", 1, ("missed", "false_alarms")),
    ]:
        cells = [[*map(number, row[first:][: len(keys)])] for row in table(page, f"#{section}")]
        expected = [[each[key] for key in keys] for each in counts[section].values()]
        assert [*filter(any, cells)] == [*filter(any, expected)]
        assert np.sum(cells, axis=0).tolist() == [counts[key] for key in keys]
    matrix = np.array([[number(n or "0") for n in row[1:]] for row in table(page, "#confusion")])
    sums = matrix[:-1].sum(), matrix[:, :-1].sum()
    assert (matrix.trace(), *sums) == (found, found + missed, found + alarms)


def test_twenty_real_classes_have_one_count_and_fit_phones(visit, real_data, tmp_path, capsys):
    data, found = real_data / "voc100/coco", real_data / "voc100/detections.json"
    path = report(tmp_path, f"--data={data}", f"--detections={found}", "--json")
    printed = json.loads(capsys.readouterr().out)
    assert printed["counts"]["found"] + printed["counts"]["missed"] == 273
    for width in (*WIDTHS.values(), 390):
        page = visit(path, width)
        assert_one_count(page, printed)
        shown = numbers(page, "#headline .card")[-2:]
        assert shown == pytest.approx(printed["map_area_interval"], abs=5e-4)
        assert page.locator("#misses figure, #alarms figure").count() == 16
        assert f"8 of {printed['counts']['missed']} misses" in page.inner_text("#misses")
        assert f"8 of {printed['counts']['false_alarms']} false" in page.inner_text("#alarms")
        assert_usable(page)


def page_of(folder, examples, predictions, journal=(), threshold=0.5, **more):
    scores = score(examples, predictions[0].classes, predictions, threshold=threshold)
    write_report(folder / "page.html", "run", Evaluation("val", examples, scores, **more), journal)
    return folder / "page.html"


@pytest.mark.parametrize("width", WIDTHS.values(), ids=WIDTHS)
def test_the_labels_errors_are_not_the_detectors_worst(visit, tmp_path, width):
    path = page_of(tmp_path, *with_label_errors(CLASSES), training_split="Ann's $set")
    page = visit(path, width)
    assert sorted(captions(page, "suspects")) == [
        ["Another class", "Labelled 猫, detected as <b>x</b> 0.90", "renamed (no picture)"],
        ["Labelled twice", "<b>x</b>", "doubled (no picture)"],
        ["Not labelled", "Detected as <b>x</b> 0.90", "removed (no picture)"],
    ]
    assert captions(page, "misses") == captions(page, "alarms") == []
    assert page.locator("#help li strong").all_inner_texts() == ["Check the labels"]
    assert shlex.split(page.locator("#suspects code").last.inner_text()) == ["--split=Ann's $set"]
    assert "show 3 of 3" in page.inner_text("#suspects")
    page.locator("summary").press("Enter")
    assert ["removed", "not labelled", "", "<b>x</b> 0.90", "100, 100, 200, 200"] in table(
        page, "#suspects"
    )
    assert page.locator("b").count() == 0
    assert_usable(page)


@pytest.mark.parametrize("width", [1280, 390, 320])
def test_a_steady_drag_never_moves_the_slider_back(visit, tmp_path, width):
    boxes = [[0, 0, 99, 99], [200, 200, 299, 299]]
    found = prediction(boxes, scores=[0.477785, 0.477775], classes=CLASSES)
    page = visit(page_of(tmp_path, [example(boxes[:1])], [found], threshold=0.47), width)
    assert page.inner_text("#best") == "≈0.478"
    assert "0.4777" not in page.text_content("main")
    slider = page.locator("input[type=range]")
    slider.scroll_into_view_if_needed()
    track, row = slider.bounding_box(), page.locator(".slider").bounding_box()
    assert (track["width"] == row["width"]) == (width < 1280)
    page.mouse.move(track["x"] + 0.4 * track["width"], middle := track["y"] + track["height"] / 2)
    page.mouse.down()
    seen = []
    for share in np.linspace(0.4, 0.6, 10):
        page.mouse.move(track["x"] + share * track["width"], middle)
        seen.append(slider.evaluate("(slider) => [+slider.value, slider.offsetWidth]"))
    page.mouse.up()
    positions, lengths = zip(*seen, strict=True)
    assert list(positions) == sorted(positions) and {10, 11, 12} <= set(positions)
    assert len(set(lengths)) == 1


def test_one_box_for_two_shows_both_labels(visit, tmp_path):
    first, second, apart = [100, 100, 200, 200], [130, 100, 230, 200], [240, 100, 280, 140]
    found = prediction([[112, 100, 212, 200], apart], scores=[0.9, 0.8], classes=CLASSES)
    page = visit(page_of(tmp_path, [example([first, second, apart])], [found]))
    assert [caption[1] for caption in captions(page, "misses")] == ["One box for two"]
    # Each path starts with its box's left, top and right.
    taken, missed = (
        [*map(int, re.findall(r"\d+", path.get_attribute("d")))]
        for path in page.locator("#misses path.bold").all()
    )
    assert (missed[0] - taken[0]) / (taken[2] - taken[0]) == pytest.approx(0.3, abs=0.01)
    assert "its detection went to" in page.inner_text("#misses .key")


def test_many_classes_with_long_names_and_large_counts_stay_legible(visit, tmp_path):
    names = ["W" * 120, "a long name of many ordinary words " * 3, "Thrombocytes"]
    names += [f"refrigerator {number}" for number in range(82)]
    box, moved = [100, 100, 200, 200], [104, 97, 206, 195]
    examples, found = [], []
    for label in range(1, 86):
        name = f"BloodImage_{label:05}" + "_of_a_long_video" * 8 * (label == 1)
        examples.append(
            example([box, moved][: 1 + (label < 4)], [label] * (1 + (label < 4)), name=name)
        )
        found.append(prediction([box], [label + (label % 2 == 0)], [0.9], classes=names))
    page = visit(page_of(tmp_path, examples, found))
    page.locator("summary").press("Enter")
    assert "the 80 classes with the most mistakes; 5 others" in page.inner_text("#confusion")
    # Counts such as a large data set has.
    page.locator("#classes td:nth-child(-n+5), .tally strong[class]").evaluate_all(
        "(cells) => cells.forEach((cell) => (cell.textContent = '1,234,567'))"
    )
    for width in (1280, 700, 390, 320):
        page.set_viewport_size({"width": width, "height": 800})
        page.evaluate("layOut()")
        assert_legible(page)


def test_copies_of_training_images_are_admitted_and_each_is_counted(visit, tmp_path):
    examples = [example([[0, 0, 99, 99]], name=f"frame ({number})") for number in range(11)]
    page = visit(page_of(tmp_path, examples, [prediction(classes=CLASSES)] * 11, trained_on=9), 320)
    assert "trained on 9 of these images" in page.inner_text("header .caution")
    assert "8 of 11 misses" in page.inner_text("#misses")
    assert_legible(page)


def test_a_rare_class_outweighs_a_common_one_and_tiny_misses_ask_for_pixels(visit, tmp_path):
    box, tiny, far = [0, 0, 99, 99], [200, 200, 210, 210], [300, 300, 399, 399]
    examples = [example([box], name=str(i)) for i in range(20)] + [example([tiny], [CAT])]
    found = [prediction([box, far], scores=[0.9, s], classes=CLASSES) for s in [0.6, 0, 0, 0] * 5]
    path = page_of(tmp_path, examples, [*found, prediction(classes=CLASSES)], input_size=(200, 200))
    first, second = visit(path).locator("#help li").all_inner_texts()
    assert "missed 猫 at only 5 pixels" in first and "cost 0.500 of F1" in first
    assert "5 false alarms (background) cost 0.056 of F1" in second  # (1 - 40 / 45) / 2


@pytest.mark.parametrize(
    ("gain", "verdict"),
    [((0.01, 0.2), "Yes"), ((-0.1, 0.2), "No clear"), ((-0.2, -0.1), "No, it"), ((), "Cannot")],
)
def test_only_a_gain_beyond_chance_is_called_one(visit, tmp_path, gain, verdict):
    journal = [{"step": s, "sample_map_area": s / 10, "sample_images": 9} for s in (2, 4, 6, 8)]
    journal[-1] |= dict(zip(("sample_gain_low", "sample_gain_high"), gain, strict=False))
    page = visit(page_of(tmp_path, [example()], [prediction(classes=CLASSES)], journal))
    assert page.inner_text("#trend strong").startswith(verdict)
    assert numbers(page, "#trend") == [4, 8, 0.4, 0.8]


def test_only_an_earlier_report_is_overwritten(tmp_path):
    arguments = write_scene(tmp_path)
    path = report(tmp_path, *arguments)
    first = path.read_bytes()
    assert report(tmp_path, *arguments).read_bytes() == first
    path.write_text("<p>Mine</p>")
    with pytest.raises(UserError, match=r"report\.html exists"):
        report(tmp_path, *arguments)
    assert path.read_text() == "<p>Mine</p>"
