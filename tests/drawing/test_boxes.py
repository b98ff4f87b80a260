import fontconfig
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ssd_jax.drawing.boxes import class_colour, draw_prediction
from ssd_jax.drawing.tags import TagPlacer, text_and_font
from tests.metrics.scenes import prediction


def drawn(found, height=200, width=300):
    return np.asarray(draw_prediction(np.full((height, width, 3), 128, np.uint8), found))


def ink(picture):
    """Where text is: nothing else is dark in all three channels."""
    return (picture < 60).all(axis=-1)


def test_a_box_is_drawn_on_its_corners_in_its_classs_colour_on_a_copy():
    pixels = np.full((200, 300, 3), 128, np.uint8)
    picture = np.asarray(draw_prediction(pixels, prediction([[50, 60, 250, 160]], [2])))
    for row, column in [(160, 50), (160, 250), (60, 250), (110, 50)]:
        assert tuple(picture[row, column]) == class_colour(2)
    assert (picture[70:150, 60:240] == 128).all()
    assert (picture[165:] == 128).all()
    assert (pixels == 128).all()


def test_no_detections_leave_the_picture_as_it_is():
    assert (drawn(prediction()) == 128).all()


@given(st.integers(-50, 350), st.integers(-50, 250), st.integers(0, 400))
def test_the_whole_tag_stays_inside_the_picture(x, y, side):
    central = ink(drawn(prediction([[100, 100, 150, 150]]))).sum()
    assert ink(drawn(prediction([[x, y, x + side, y + side]]))).sum() == central > 0


def test_tags_of_boxes_with_one_corner_do_not_cover_each_other():
    boxes = [[100, 60, 200, 160], [100, 60, 210, 150], [100, 60, 190, 170]]
    alone = ink(drawn(prediction(boxes[:1], scores=[0.5]))).sum()
    assert ink(drawn(prediction(boxes, scores=[0.5] * 3))).sum() == 3 * alone


@given(st.integers(0, 2**32))
def test_in_a_crowd_no_tag_meets_another_or_hides_a_box(seed):
    random = np.random.default_rng(seed)
    corners = random.integers(0, 170, (60, 2))
    boxes = np.hstack([corners, corners + random.integers(3, 30, (60, 2))])
    placer, painted = TagPlacer((200, 200), boxes), np.zeros((200, 200), int)
    for place in filter(None, (placer.place(box, (40, 12), may_hide=0.3) for box in boxes)):
        tag = np.zeros_like(painted)
        tag[place[1] : place[3] + 1, place[0] : place[2] + 1] = 1
        assert tag.sum() == 40 * 12
        assert max(tag[b : d + 1, a : c + 1].mean() for a, b, c, d in boxes) <= 0.3 + 1e-9
        painted += tag
    assert painted.max() == 1


def test_a_rare_class_in_a_crowd_is_still_named():
    boxes = [[100, 80, 130, 110]] * 40
    cat, cow = (
        drawn(prediction(boxes, [1] * 39 + [2], classes=["dog", name])) for name in ("cat", "cow")
    )
    assert (cat != cow).any()


@pytest.mark.parametrize(("height", "width", "least"), [(96, 96, 6), (3000, 4000, 60)])
def test_text_grows_with_the_picture_and_a_long_name_is_cut_to_fit(height, width, least):
    found = prediction([[20, 40, 80, 90]], classes=["Long name " * 50])
    text = ink(drawn(found, height, width))
    assert text.any(axis=1).sum() >= least
    assert not text[:, [0, -1]].any()


def test_tags_leave_most_of_a_crowded_mosaic_in_view():
    corners = np.mgrid[40:2400:160, 40:1800:130].reshape(2, -1).T
    picture = drawn(prediction(np.hstack([corners, corners + 105])), 1920, 2560)
    assert (picture != 128).any(axis=-1).mean() < 0.15


def test_a_videos_tags_are_set_once(monkeypatch):
    first = drawn(prediction([[50, 60, 250, 160]]))
    monkeypatch.delattr("PIL.ImageDraw.ImageDraw.text")
    assert ink(drawn(prediction([[40, 70, 240, 170]]))).sum() == ink(first).sum() > 0


def test_a_picture_smaller_than_a_tag_keeps_its_size():
    assert drawn(prediction([[0, 0, 2, 2]]), 3, 2).shape == (3, 2, 3)


def test_eighty_classes_have_eighty_colours():
    assert len({class_colour(label) for label in range(1, 81)}) == 80


def test_cyrillic_is_written_in_its_own_letters():
    if not fontconfig.list(":lang=ru:scalable=true"):
        pytest.skip("no Cyrillic font is installed")
    assert text_and_font("кот", 12)[0] == "кот"
    cat, whale = (drawn(prediction([[50, 60, 99, 99]], classes=[name])) for name in ("кот", "кит"))
    assert (cat != whale).any()


def test_letters_that_no_font_has_and_controls_are_shown_as_codes(monkeypatch, caplog):
    monkeypatch.setattr(fontconfig, "match", lambda *_, **__: None)
    assert text_and_font("犬\n", 12)[0] == r"\u72ac\n"
    assert "No font" in caplog.text
