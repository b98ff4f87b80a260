import json

import numpy as np
import pytest
from PIL import Image

from ssd_jax.core.errors import UserError
from ssd_jax.data import (
    ImageFacts,
    ReadOptions,
    load_pixels,
    open_dataset,
    require_usable,
    scan_images,
)
from ssd_jax.data.discovery.files import MAX_ANNOTATION_BYTES
from ssd_jax.data.formats.rules import MAX_OBJECTS
from tests.data.exports import (
    BOX,
    DOG,
    PAIR,
    clean,
    contents,
    fatal,
    notes,
    picture,
    voc,
    voc_xml,
    write,
)


def test_invisible_differences_make_one_class_and_odd_names_are_ordinary(tmp_path):
    typed = ["dog", "dog ", "\u00a0dog", "caf\u00e9", "cafe\u0301", "background", "0", "01"]
    voc(tmp_path, objects=[(name, (n, 4, 40, 28)) for n, name in enumerate(typed)])
    dataset = clean(tmp_path)
    assert dataset.classes == ("0", "01", "background", "caf\u00e9", "dog")
    assert dataset.examples[0].labels.tolist() == [5, 5, 5, 4, 4, 3, 1, 2]


def test_typed_names_that_differ_in_case(tmp_path):
    voc(tmp_path, "a", PAIR)
    voc(tmp_path, "b", [("Dog", BOX)])
    message = fatal(open_dataset(tmp_path))
    assert message.startswith("b.xml: 'Dog' (1 object) and 'dog' (2 objects)")
    assert "--reading.class_case=merge" in message
    assert contents(clean(tmp_path, ReadOptions(class_case="merge"))) == {"a": PAIR, "b": DOG}
    assert clean(tmp_path, ReadOptions(class_case="keep")).classes == ("Dog", "dog")


@pytest.mark.parametrize(
    ("box", "kept", "note"),
    [
        ((40, 28, 8, 4), [BOX], "put the swapped corners of 1 box in order"),
        ((-9, 4, 70, 28), [(-9, 4, 70, 28)], "kept 1 box partly outside the image"),
        ((8, 4, 8, 28), [], "left out 1 box of no size"),
        ((64, 4, 70, 28), [], "left out 1 box wholly outside the 64x32 image"),
    ],
)
def test_boxes_are_mended_or_left_out_and_reported(tmp_path, box, kept, note):
    voc(tmp_path, objects=[("cat", box), *DOG])
    dataset = open_dataset(tmp_path)
    assert contents(dataset) == {"a": [("cat", each) for each in kept] + DOG}
    assert len(dataset.examples[0].difficult) == len(dataset.examples[0].crowd) == len(kept) + 1
    assert notes(dataset) == f"a.xml: {note}"


@pytest.mark.parametrize(("stated", "turns"), [((32, 64), -1), (None, -1), ((64, 32), 0)])
def test_exif_rotation_follows_the_stated_size(tmp_path, stated, turns):
    voc(tmp_path, objects=[("dog", (1, 2, 20, 30))], size=stated)
    stored = np.asarray(Image.open(picture(tmp_path / "a.jpg", orientation=6)))
    (example,) = clean(clean(tmp_path)).examples  # a second opening must change nothing
    np.testing.assert_array_equal(load_pixels(example), np.rot90(stored, turns))
    assert (example.height, example.width) == np.rot90(stored, turns).shape[:2]


def test_a_stated_size_that_the_image_does_not_have(tmp_path):
    voc(tmp_path, size=(128, 128))
    assert "128x128, but the image is 64x32" in fatal(open_dataset(tmp_path))
    scaled = clean(tmp_path, ReadOptions(size_mismatch="scale"))
    assert contents(scaled) == {"a": [("dog", (4, 1, 20, 7))]}
    assert contents(clean(tmp_path, ReadOptions(size_mismatch="keep"))) == {"a": DOG}


@pytest.mark.parametrize("lost", [2, 40])
def test_a_truncated_jpeg_is_read_and_reported(tmp_path, lost):
    voc(tmp_path)
    image = tmp_path / "a.jpg"
    whole = np.asarray(Image.open(image))
    image.write_bytes(image.read_bytes()[:-lost])
    dataset = open_dataset(tmp_path)
    assert notes(dataset).startswith("a.jpg: lacks its last bytes")
    np.testing.assert_array_equal(load_pixels(dataset.examples[0])[:8], whole[:8])


def test_a_missing_end_marker_is_reported_whatever_the_picture(tmp_path):
    files = [picture(tmp_path / f"{number}.jpg").read_bytes() for number in range(100)]
    assert all(facts.truncated for facts in scan_images([lambda f=f: f[:-2] for f in files]))
    assert not scan_images([lambda: files[0] + b"a camera's trailer"])[0].truncated


def test_every_broken_file_is_listed_at_once(tmp_path):
    for name in "abcd":
        voc(tmp_path, name)
    write(tmp_path / "a.jpg", "<html>")
    write(tmp_path / "b.xml", "<")
    (tmp_path / "c.jpg").unlink()
    with pytest.raises(
        UserError, match=r"a\.jpg: cannot be read.*\n.*b\.xml.*\n.*c\.xml: has no image"
    ):
        require_usable(open_dataset(tmp_path))


def test_the_limits_on_objects_and_file_size(tmp_path):
    objects = [("dog", (n / 100, 4, 40, 28)) for n in range(MAX_OBJECTS + 1)]
    voc(tmp_path, "full", objects[1:])
    voc(tmp_path, "over", objects)
    with voc(tmp_path, "huge").open("ab") as file:
        file.truncate(MAX_ANNOTATION_BYTES + 1)
    dataset = open_dataset(tmp_path)
    assert [len(example.boxes) for example in dataset.examples] == [2000]
    assert "huge.xml: is past the limit of 16 MiB" in fatal(dataset)
    assert "over.xml: has 2,001 objects, past the limit of 2,000" in fatal(dataset)


def test_annotations_alone_can_be_scored_but_not_trained_on(tmp_path):
    write(tmp_path / "a.xml", voc_xml())
    write(tmp_path / "b.xml", voc_xml())
    unread = clean(tmp_path, images=False, scan=lambda sources: pytest.fail("opened an image"))
    assert contents(unread) == {"a": DOG, "b": DOG}
    assert fatal(open_dataset(tmp_path)).count("has no image") == 1


def test_facts_survive_a_trip_between_hosts(tmp_path):
    def scan(sources):
        return [ImageFacts(*row) for row in json.loads(json.dumps(scan_images(sources)))]

    voc(tmp_path)
    assert clean(tmp_path, scan=scan).examples[0].digest == clean(tmp_path).examples[0].digest != ""
