import io
import struct
import sys
from pathlib import Path

import numpy as np
import pytest
import tensorflow_datasets as tfds
from PIL import Image
from tensorboardX.record_writer import masked_crc32c
from tensorflow_datasets.core import file_adapters
from tensorflow_datasets.core.features.bounding_boxes_utils import BBoxFormat

from ssd_jax.core.errors import UserError
from ssd_jax.data import choose_splits, load_pixels, open_dataset
from ssd_jax.data.formats.tfds import read_tfds
from tests.data.offline import tfds_home  # noqa: F401
from tests.metrics.scenes import CLASSES, example

FORMATS = ["tfrecord", "array_record"]
PIXELS = np.random.default_rng(0).integers(0, 255, (30, 70, 3), np.uint8)


def png():
    file = io.BytesIO()
    Image.fromarray(PIXELS).save(file, "PNG")
    return io.BytesIO(file.getvalue())


def write_tfrecord(path, iterator):
    """Stands in for the one call that TFDS needs TensorFlow for."""
    with Path(path).open("wb") as file:
        for _, record in iterator:
            for part in (struct.pack("<Q", len(record)), record):
                file.write(part + struct.pack("<I", masked_crc32c(part)))


def voc_record(each):
    size = (each.width, each.height)
    boxes = [tfds.features.BBox(*(box.reshape(2, 2) / size)[:, ::-1].ravel()) for box in each.boxes]
    return {
        "image": each.image,
        "image/filename": f"{each.name}.jpg",
        "objects": {"bbox": boxes, "label": each.labels - 1, "is_difficult": each.difficult},
    }


@pytest.fixture
def prepare(tfds_home, monkeypatch):  # noqa: F811
    """Has TFDS prepare records, with VOC's features unless others are given."""
    if sys.platform != "linux":
        pytest.skip("TFDS installs ArrayRecord on Linux only")
    monkeypatch.setattr(file_adapters.TfRecordFileAdapter, "write_examples", write_tfrecord)

    def run(splits, classes=CLASSES, name="mine", file_format="tfrecord", top=None, **objects):
        objects = {
            "bbox": tfds.features.BBoxFeature(),
            "label": tfds.features.ClassLabel(names=classes),
            **(objects or {"is_difficult": np.bool_}),
        }
        features = {"image": tfds.features.Image(), "objects": tfds.features.Sequence(objects)}
        features |= {"image/filename": tfds.features.Text()} if top is None else top

        class Builder(tfds.core.GeneratorBasedBuilder, skip_registration=True):
            VERSION = tfds.core.Version("1.0.0")
            url_infos = None

            def _info(self):
                return tfds.core.DatasetInfo(
                    builder=self, features=tfds.features.FeaturesDict(features)
                )

            def _split_generators(self, _):
                return {split: self._generate_examples(each) for split, each in splits.items()}

            def _generate_examples(self, records):
                yield from enumerate(records)

        Builder.name = name
        config = tfds.download.DownloadConfig(try_download_gcs=False, max_shard_size=2**21)
        Builder(data_dir=tfds_home, file_format=file_format).download_and_prepare(
            download_config=config
        )

    return run


def small(name, boxes=((7, 3, 41, 29),)):
    return voc_record(example(boxes, name=name, image=png(), height=30, width=70))


@pytest.mark.slow
@pytest.mark.parametrize("file_format", FORMATS)
def test_voc100_prepared_by_tfds_equals_the_folder(prepare, real_data, file_format):
    folder = open_dataset(real_data / "voc100/voc", images=False)
    records = [voc_record(each) for each in folder.examples]
    splits = {"train": records[:50], "validation": records[50:80], "test": records[80:]}
    prepare(splits, folder.classes, file_format=file_format)

    dataset = open_dataset("tfds:mine", images=False)
    assert dataset.classes == folder.classes
    assert list(dataset.splits["trainval"]) == list(dataset.examples[:80])
    for ours, theirs in zip(dataset.examples, folder.examples, strict=True):
        for field in ("name", "height", "width", "boxes", "labels", "difficult", "crowd"):
            np.testing.assert_array_equal(getattr(ours, field), getattr(theirs, field))
        assert ours.image() == theirs.image.read_bytes()


def test_an_unlabelled_test_split_is_not_held_out(prepare):
    train = [small("a"), small("background", [])]
    prepare({"train": train, "validation": [small("b")], "test": [small("c", [])]})
    dataset = read_tfds("mine:1.0.0")
    assert [each.name for each in dataset.examples] == ["a", "b", "background"]
    assert [problem.file for problem in dataset.problems] == ["test"]
    splits = choose_splits(dataset)
    assert (splits.train_name, splits.test_name) == ("train", "val")


def test_cocos_features_give_ids_crowds_and_areas(prepare):
    objects = {
        "bbox": [tfds.features.BBox(0.1, 0.1, 0.5, 1.0)] * 2,
        "label": [0, 79],
        "area": [11, 500],
        "is_crowd": [False, True],
    }
    splits = {
        split: [{"image": png(), "image/id": number, "objects": objects}]
        for number, split in enumerate(["train", "validation"])
    }
    classes = [f"c{number}" for number in range(80)]
    prepare(splits, classes, "coco", top={"image/id": np.int64}, area=np.int64, is_crowd=np.bool_)

    dataset = read_tfds("coco:1.0.0")
    first, second = dataset.examples
    assert set(dataset.splits) == {"train", "val"}
    assert (first.name, first.image_id, second.image_id) == ("train-0", 0, 1)
    assert first.boxes.tolist() == [[7, 3, 70, 15]] * 2
    assert (first.labels.tolist(), first.areas.tolist()) == ([1, 80], [11, 500])
    assert (first.crowd.tolist(), first.difficult.tolist()) == ([False, True], [False, False])
    assert [dataset.category_ids["val"][name] for name in ("c0", "c11", "c79")] == [1, 13, 90]
    np.testing.assert_array_equal(load_pixels(first), PIXELS)


def test_namesakes_in_two_splits_stay_apart(prepare):
    prepare({"train": [small("1")], "test": [small("1")]})
    assert len({each.name for each in open_dataset("tfds:mine").examples}) == 2


@pytest.mark.parametrize("file_format", FORMATS)
def test_a_shard_that_was_cut_short_is_named(prepare, tmp_path, file_format):
    prepare({"train": [small("a"), small("b")]}, file_format=file_format)
    (shard,) = tmp_path.rglob("mine-train.*")
    shard.write_bytes(shard.read_bytes()[:8000])
    with pytest.raises(UserError, match=shard.name):
        read_tfds("mine")


def test_boxes_in_another_order_are_refused(prepare):
    bbox = tfds.features.BBoxFeature(bbox_format=BBoxFormat.REL_XYXY)
    prepare({"train": [small("a")]}, bbox=bbox, is_difficult=np.bool_)
    with pytest.raises(UserError, match="REL_XYXY"):
        read_tfds("mine")


def test_a_set_without_boxes_is_refused(prepare):
    record = {"image": png(), "objects": 3}
    prepare({"train": [record]}, top={"objects": tfds.features.ClassLabel(num_classes=5)})
    with pytest.raises(UserError, match="needs an `image`, and `objects`"):
        read_tfds("mine")


@pytest.mark.parametrize("name", ["voc/2007", "voc", "misspelt", "not a name", ""])
def test_a_set_that_is_not_prepared_names_the_folder(tfds_home, name):  # noqa: F811
    with pytest.raises(UserError) as error:
        read_tfds(name)
    assert str(tfds_home) in str(error.value)
