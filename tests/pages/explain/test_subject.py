import numpy as np
import pytest
from PIL import Image

from ssd_jax import UserError
from ssd_jax.data import Dataset, Example, ReadOptions
from ssd_jax.pages.explain import from_dataset, from_file


@pytest.fixture
def picture(tmp_path):
    """Stored 100 wide and 200 high, and shown 200 wide and 100 high."""
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.new("RGB", (100, 200)).save(tmp_path / "turned.jpg", exif=exif)
    return tmp_path / "turned.jpg"


def example(name, count, crowd=False, image=None, size=(20, 40)):
    image = np.zeros((*size, 3), np.uint8) if image is None else image
    boxes, flags = np.tile([10.0, 5, 20, 10], (count, 1)), np.zeros(count, bool)
    return Example(name, image, *size, boxes, np.ones(count, np.int32), flags, flags | crowd)


def test_boxes_are_in_the_pixels_that_a_viewer_shows(picture):
    subject = from_file(picture, ["50, 25, 100.0, 50, cat, tabby ", "-10,50,250,100,7"])
    assert subject.boxes.tolist() == [[0.25, 0.25, 0.5, 0.5], [0, 0.5, 1, 1]]
    assert subject.names == ("cat, tabby", "7")


@pytest.mark.parametrize(
    ("boxes", "message"),
    [
        ([], "Give each object"),
        (["1,2,30,40"], "is not x0,y0,x1,y1,NAME"),
        (["1,2,30,40,"], "is not x0,y0,x1,y1,NAME"),
        (["cat,1,2,30,40"], "is not x0,y0,x1,y1,NAME"),
        (["1,2,nan,40,cat"], "is not x0,y0,x1,y1,NAME"),
        (["50,50,20,20,cat"], "a corner, not a size"),
        (["0.1,0.1,0.5,0.5,cat"], "fractions"),
        (["10,120,50,180,cat"], "outside the 200x100 image"),
    ],
)
def test_a_wrong_box_gets_its_cause(picture, boxes, message):
    with pytest.raises(UserError, match=message):
        from_file(picture, boxes)


def test_the_default_is_a_held_out_image_of_about_three_objects():
    examples = [example("a", 3), example("b", 3, crowd=True), example("c", 9), example("d", 2)]
    dataset = Dataset(("cat",), examples, {"train": examples[:1], "test": examples[1:]})
    subject = from_dataset(dataset, None, ReadOptions())
    assert (subject.name, subject.boxes.tolist()) == ("d", [[0.25, 0.25, 0.5, 0.5]] * 2)
    assert from_dataset(dataset, "images/c.jpg", ReadOptions()).name == "c"
    with pytest.raises(UserError, match="b has no objects"):
        from_dataset(dataset, "b", ReadOptions())
    with pytest.raises(UserError, match=r"no image 'cc'\. The nearest: c"):
        from_dataset(dataset, "cc", ReadOptions())


def test_an_image_labelled_unrotated_stays_so(picture):
    dataset = Dataset(("cat",), [example("a", 1, image=picture, size=(200, 100))], {})
    assert from_dataset(dataset, None, ReadOptions()).pixels.shape == (200, 100, 3)
