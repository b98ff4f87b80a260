import io
import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from PIL import Image

import ssd_jax
from ssd_jax import UserError
from ssd_jax.drawing.boxes import draw_prediction
from ssd_jax.inference.overlaps import cross_class_pairs
from tests.inference.finder import BLUE, RED, Finder, scene
from tests.strategies import rngs

BOXES = [[2, 2, 20, 20], [30, 4, 50, 30], [8, 40, 28, 60]]
PIXELS = scene((64, 64), BOXES, (RED, (0, 0, 204), (153, 0, 0)))  # scores of 1, 0.8 and 0.6


@pytest.fixture(scope="module")
def found():
    return Finder()(PIXELS)


def test_it_is_indexed_filtered_and_counted(found):
    assert isinstance(found, ssd_jax.Prediction)
    assert (found.size, found.frame, found.counts()) == ((64, 64), None, {"red": 2, "blue": 1})
    assert found[-1].boxes.tolist() == found[2:].boxes.tolist() == [BOXES[2]]
    assert [each.names for each in found] == [["red"], ["blue"], ["red"]]
    assert found[found.boxes[:, 0] > 5].names == found[[1, 2]].names == ["blue", "red"]
    assert found.filter("red", threshold=0.7).boxes.tolist() == [BOXES[0]]
    assert found.filter([]).counts() == {"red": 0, "blue": 0}
    assert pickle.loads(pickle.dumps(found)).names == found.names


@pytest.mark.parametrize("wrong", [{"classes": "Red"}, {"classes": [1]}, {"threshold": 50}])
def test_a_filter_that_could_match_nothing_is_refused(found, wrong):
    with pytest.raises(UserError, match=r"red, blue|between 0 and 1"):
        found.filter(**wrong)


def test_it_draws_on_its_own_picture_however_that_came(found, tmp_path):
    Image.fromarray(PIXELS).save(tmp_path / "a.png")
    finder, expected = Finder(), draw_prediction(PIXELS, found)
    for image in tmp_path / "a.png", Image.fromarray(PIXELS), PIXELS:
        assert finder(image).draw() == expected
    with_alpha = np.dstack([PIXELS[..., ::-1], np.full((64, 64), 255, np.uint8)])
    for array in PIXELS[..., ::-1], with_alpha:
        assert finder(array, bgr=True).draw() == expected
    assert finder(tmp_path / "a.png", bgr=True).names == found.names


def test_a_streams_results_hold_no_pixels_and_draw_on_those_given(found):
    ((array, streamed),) = Finder().stream(iter([PIXELS[..., ::-1]]), bgr=True)
    assert streamed.source is streamed._repr_jpeg_() is None
    assert streamed.draw(array) == found.draw()
    with pytest.raises(UserError, match="Pass the frame"):
        streamed.draw()
    with pytest.raises(UserError, match=r"\(64, 64\), not \(32, 64\)"):
        streamed.draw(array[:32])


def test_a_notebook_shows_a_large_picture_smaller():
    found = Finder().with_scale("whole")(scene((1280, 2560), [[1280, 640, 2560, 1280]], [BLUE]))
    shown = np.asarray(Image.open(io.BytesIO(found._repr_jpeg_())))
    assert shown.shape == (640, 1280, 3)
    assert shown[500, 641, 1] > 60 > shown[500, 700, 1]  # the box's line, and the patch


@pytest.mark.slow
def test_supervision_takes_it(found):
    supervision = pytest.importorskip("supervision")
    detections = found.to_supervision()
    assert detections.xyxy.tolist() == BOXES
    assert detections.class_id.tolist() == [0, 1, 0]
    np.testing.assert_allclose(detections.confidence, [1, 0.8, 0.6])
    assert detections["class_name"].tolist() == found.names
    zone = supervision.PolygonZone(np.array([[0, 0], [63, 0], [63, 35], [0, 35]]))
    assert zone.trigger(detections).tolist() == [True, True, False]
    assert len(supervision.Detections.merge([found[:0].to_supervision(), detections])) == 3


def test_one_class_is_shown_for_an_object_while_scoring_gets_both():
    pixels = scene((64, 64), BOXES[:2], ((204, 0, 255), RED))
    assert Finder()(pixels).counts() == {"red": 2, "blue": 1}
    finder = Finder(one_class_each=True)
    assert finder(pixels).counts() == {"red": 1, "blue": 1}
    everything = finder(pixels, threshold=0.01)
    assert len(everything) == 3
    assert everything.filter("red", threshold=0.5).boxes.tolist() == [BOXES[1]]


@pytest.mark.slow
@settings(max_examples=6)
@given(rngs)
def test_rivals_are_those_that_a_comparison_of_all_pairs_finds(rng):
    corners = rng.uniform(0, rng.permutation([50, 400]), (600, 2))
    boxes, labels = (
        np.hstack([corners, corners + rng.uniform(5, 40, (600, 2))]),
        rng.integers(1, 3, 600),
    )
    meet = (np.asarray(ssd_jax.iou(boxes, boxes)) > 0.5) & (labels[:, None] != labels)
    np.testing.assert_array_equal(cross_class_pairs(boxes, labels, 0.5), np.argwhere(np.triu(meet)))
