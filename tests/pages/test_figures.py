import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from ssd_jax import UserError
from ssd_jax.pages.figures import (
    BLUE,
    RED,
    Axis,
    Chart,
    Control,
    Figure,
    Line,
    Mark,
    Panel,
    at,
    window_around,
)
from ssd_jax.pages.png import draw_figure
from ssd_jax.pages.rendering import save


def extent(picture, colour):
    rows, columns = np.nonzero((np.asarray(picture) == colour).all(axis=-1))
    return [columns.min(), rows.min(), columns.max(), rows.max()] if len(rows) else None


def test_a_box_lands_on_its_object_through_a_window():
    picture = Image.new("RGB", (400, 200))
    picture.paste((0, 255, 0), (100, 50, 200, 150))
    box = np.array([0.25, 0.25, 0.5, 0.75])
    marks = [Mark(box, RED, when=at(step=1)), Mark(box + 0.1, BLUE, when=at(step=0))]
    panel = Panel(picture, marks, window=(-0.1, 0.1, 0.7, 0.9), veil=0)
    drawing = draw_figure(Figure([panel], 2, []), [Control("step", "", ["a", "b"], start=1)])
    np.testing.assert_allclose(extent(drawing, RED), extent(drawing, (0, 255, 0)), atol=4)
    assert extent(drawing, BLUE) is None


@given(st.lists(st.floats(-0.5, 1.5), min_size=4, max_size=4), st.floats(0.3, 3))
def test_a_window_holds_its_box_and_keeps_its_shape(numbers, aspect):
    low, high = np.sort(np.reshape(numbers, (2, 2)), axis=0)
    start, end = np.reshape(window_around([[*low, *high]], aspect=aspect), (2, 2))
    assert (start <= low + 1e-9).all() and (high <= end + 1e-9).all()
    assert (end - start)[0] == pytest.approx(aspect * (end - start)[1])


def test_a_long_line_is_thinned_but_keeps_its_ends():
    x = np.linspace(0, 1, 100_000)
    points = Chart(Axis("x"), Axis("y"), []).path(Line(x, x**2)).split()
    assert (points[0], points[-1]) == ("0,100", "100,0")
    assert len(points) < 500


def test_only_our_own_figure_is_overwritten(tmp_path):
    save(ours := tmp_path / "new" / "a.png", Image.new("RGB", (1, 1)))
    save(ours, Image.new("RGB", (2, 2)))
    with Image.open(ours) as saved:
        assert saved.size == (2, 2)
    Image.new("RGB", (1, 1)).save(theirs := tmp_path / "b.png")
    for path in (theirs, theirs / "below.png", tmp_path):
        with pytest.raises(UserError):
            save(path, Image.new("RGB", (2, 2)))
