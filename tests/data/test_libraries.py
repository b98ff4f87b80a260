"""Hugging Face data sets and Grain sources, all made from local files."""

import io
import json
import os
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from PIL import Image

import ssd_jax
from ssd_jax.core.errors import UserError
from ssd_jax.data import ReadOptions, from_arrays, images, load_pixels, open_dataset
from ssd_jax.training import load_config
from ssd_jax.training.inputs import read_inputs
from tests import tiny
from tests.data.exports import contents, fatal, names, notes
from tests.test_docs import run_example

os.environ["HF_HUB_OFFLINE"] = os.environ["HF_DATASETS_OFFLINE"] = "1"  # read on import

# In a 64x48 image, these two boxes fit only in the layout that they are written in.
CORNERS = [[0, 2, 20, 12], [44, 30, 62, 46]]
LAYOUTS = {
    "corners": CORNERS,
    "corner-size": [[0, 2, 20, 10], [44, 30, 18, 16]],
    "centre-size": [[10, 7, 20, 10], [53, 38, 18, 16]],
}
SIZED = LAYOUTS["corner-size"]
PETS = [("dog", (0, 2, 20, 12)), ("cat", (44, 30, 62, 46))]
AMBIGUOUS = [[10, 10, 16, 14]]


def pixels(seed=0):
    return (
        np.random.default_rng(seed).integers(0, 256, (6, 8, 3), np.uint8).repeat(8, 0).repeat(8, 1)
    )


def encoded(seed=0):
    Image.fromarray(pixels(seed)).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def row(seed=0, boxes=SIZED, labels=("dog", "cat"), **more):
    return {"image": encoded(seed), "objects": {"bbox": boxes, "category": labels, **more}}


@pytest.fixture
def datasets(tmp_path, monkeypatch):
    module = pytest.importorskip("datasets")
    monkeypatch.setattr(module.config, "HF_DATASETS_CACHE", tmp_path / "cache")
    monkeypatch.setattr(module.config, "DOWNLOADED_DATASETS_PATH", tmp_path / "cache/downloads")
    return module


@pytest.fixture
def grain():
    return pytest.importorskip("grain")


def hub_set(datasets, seeds, *, listed=False, key="category", classes=("cat", "dog", "emu")):
    """Has the features of CPPE-5, whose objects are a dictionary of lists, or else `listed`."""
    fields = {"bbox": datasets.List(datasets.Value("float32"), 4)}
    fields[key] = datasets.ClassLabel(names=list(classes))
    labels = [classes.index("dog"), classes.index("cat")]
    objects = [{"bbox": box, key: label} for box, label in zip(SIZED, labels, strict=True)]
    features = {
        "image": datasets.Image(),
        "objects": datasets.List(fields) if listed else datasets.Sequence(fields),
    }
    objects = objects if listed else {"bbox": SIZED, key: labels}
    rows = [{"image": encoded(seed), "objects": objects} for seed in seeds]
    return datasets.Dataset.from_list(rows, datasets.Features(features))


@pytest.mark.slow
@pytest.mark.parametrize("key", ["category", "label", "categories"])
@pytest.mark.parametrize("listed", [False, True])
def test_a_hugging_face_set_gives_its_objects_and_class_names(datasets, listed, key):
    data = hub_set(datasets, [3], listed=listed, key=key)
    for dataset in (open_dataset(data), open_dataset(data.with_format("numpy")), from_arrays(data)):
        assert contents(dataset) == {"train-000000": PETS}
        assert dataset.classes == ("cat", "dog", "emu")
        np.testing.assert_array_equal(load_pixels(dataset.examples[0]), pixels(3))


@pytest.mark.slow
def test_training_scores_the_validation_split_and_decodes_each_image_once(datasets, monkeypatch):
    data = datasets.DatasetDict(
        train=hub_set(datasets, [0, 1, 2]),
        validation=hub_set(datasets, [3], classes=("dog", "cat")),
        test=hub_set(datasets, [4]).remove_columns("objects"),
    )
    monkeypatch.setattr(datasets.Image, "decode_example", None)
    monkeypatch.setattr(images, "_decode", decode := mock.Mock(wraps=images._decode))
    inputs = read_inputs(load_config("finetune"), data)
    assert (len(inputs.splits.train), inputs.splits.test_name, inputs.source) == (3, "val", None)
    assert contents(inputs.dataset)["validation-000000"] == PETS
    assert decode.call_count == 4 and all(callable(e.image) for e in inputs.dataset.examples)
    assert "left out 1 item" in notes(inputs.dataset)


@pytest.mark.slow
def test_a_transform_of_the_users_own_is_kept(datasets):
    def invert(batch):
        return batch | {"image": [255 - np.asarray(image) for image in batch["image"]]}

    (example,) = open_dataset(hub_set(datasets, [0]).with_transform(invert)).examples
    np.testing.assert_array_equal(load_pixels(example), 255 - pixels())


@pytest.mark.slow
@pytest.mark.parametrize("image", [pixels(), Image.fromarray(pixels()), encoded()], ids=type)
def test_a_grain_source_holds_tuples_or_dictionaries(grain, image):
    tuples = grain.MapDataset.source([(image, CORNERS, ["dog", "cat"]), (image, [], [])])
    rows = tuples.map(lambda item: dict(zip(("image", "boxes", "labels"), item, strict=True)))
    rows = rows.filter(lambda item: item["boxes"])
    for dataset in (open_dataset({"train": tuples, "val": rows}), from_arrays(tuples, val=rows)):
        assert contents(dataset) == {"train-000000": PETS, "train-000001": [], "val-000000": PETS}
        assert names(dataset.splits["val"]) == ["val-000000"]
        np.testing.assert_array_equal(load_pixels(dataset.examples[2]), pixels())


@pytest.mark.slow
def test_streams_and_endless_sources_are_refused(datasets, grain):
    stream, source = hub_set(datasets, [0]).to_iterable_dataset(), grain.MapDataset.source([row()])
    for data in (stream, datasets.IterableDatasetDict(train=stream), source.to_iter_dataset()):
        with pytest.raises(UserError, match="without streaming=True"):
            open_dataset(data)
    with pytest.raises(UserError, match="Leave out `repeat"):
        open_dataset(source.repeat())


@pytest.mark.parametrize(
    "data",
    [3, object(), {1}, b"a", ["a", "b"], [3], {}, {"train": 3}, row(), np.zeros((2, 3)), [{}]],
    ids=lambda data: type(data).__name__,
)
def test_anything_else_is_a_users_mistake(data):
    with pytest.raises(UserError):
        read_inputs(load_config("finetune"), data)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_only_layout_that_fits_is_taken_and_reported(layout):
    dataset = open_dataset([row(boxes=LAYOUTS[layout])])
    assert contents(dataset) == {"train-000000": PETS}
    assert "the only layout in which they fit" in notes(dataset)


@pytest.mark.parametrize("boxes", [AMBIGUOUS, [[90, 90, 80, 80]]], ids=["several", "none"])
def test_a_layout_is_never_guessed(boxes):
    rows, tuples = [row(boxes=boxes, labels=["dog"])], [(pixels(), boxes, ["dog"])]
    for read, data in ((open_dataset, rows), (open_dataset, tuples), (from_arrays, rows)):
        with pytest.raises(UserError, match=r'\*\*\{"reading.box_layout": "corners"\}'):
            read(data)


def test_a_stated_layout_decides():
    rows = [row(boxes=AMBIGUOUS, labels=[7])]
    dataset = open_dataset(rows, ReadOptions(box_layout="corner-size"))
    assert contents(dataset) == {"train-000000": [("7", (10, 10, 26, 24))]}
    with pytest.raises(UserError, match="not 'xywh'"):
        open_dataset(rows, ReadOptions(box_layout="xywh"))


def test_a_small_split_in_another_layout_is_noticed():
    val = [row(boxes=[[40 + shift, 30, 10, 10]], labels=["dog"]) for shift in range(4)]
    train = [row(boxes=CORNERS * 50, labels=["dog"] * 100)] * 2
    assert "fit as a corner and a size" in fatal(open_dataset({"train": train, "val": val}))


@pytest.mark.parametrize(
    ("item", "cause"),
    [
        (row(boxes=[[0.1, 0.2, 0.5, 0.6]], labels=["dog"]), "look like fractions"),
        (
            row() | {"width": 128, "height": 96, "objects": row(boxes=[], labels=[])["objects"]},
            "128x96",
        ),
        (row() | {"image": b"text"}, "not an image"),
        ({"image": encoded(), "faces": {"bbox": SIZED}}, "with no `bbox`"),
    ],
)
def test_items_meet_the_rules_of_a_folder(item, cause):
    assert cause in fatal(open_dataset([item]))


def test_boxes_need_labels():
    with pytest.raises(UserError, match=r"train-000000.*no category or categories"):
        open_dataset([row(labels=None)])


def test_crowds_and_difficult_objects_keep_their_flags():
    (example,) = open_dataset([row(iscrowd=[0, 1], difficult=[True, False])]).examples
    assert (example.crowd.tolist(), example.difficult.tolist()) == ([False, True], [True, False])


SEEDS = {"train": range(8), "validation": range(8, 10)}


def train_as_in_the_manual(number, monkeypatch):
    """Runs a snippet with a tiny config, and returns the objects that its run was scored on."""
    results, train = [], ssd_jax.train

    def briefly(data, **settings):
        results.append(train(data, tiny.get_config(), steps=2, **settings))

    monkeypatch.setattr(ssd_jax, "train", briefly)
    run_example("docs/your-data.md", number)
    assert results[0].scores and results[0].detector.classes == ("cat", "dog")
    return {example.name: example.boxes.tolist() for example in results[0].held_out}


@pytest.mark.slow
def test_the_manual_trains_on_an_image_folder(datasets, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    objects = {"bbox": SIZED, "categories": ["dog", "cat"]}
    for split, seeds in SEEDS.items():
        (folder := Path("photos", split)).mkdir(parents=True)
        for seed in seeds:
            (folder / f"{seed}.png").write_bytes(encoded(seed))
        lines = (json.dumps({"file_name": f"{seed}.png", "objects": objects}) for seed in seeds)
        (folder / "metadata.jsonl").write_text("\n".join(lines))
    scored = train_as_in_the_manual(1, monkeypatch)
    assert scored == {"validation-000000": CORNERS, "validation-000001": CORNERS}


@pytest.mark.slow
def test_the_manual_trains_on_array_records(grain, tmp_path, monkeypatch):
    import msgpack
    from array_record.python.array_record_module import ArrayRecordWriter

    monkeypatch.chdir(tmp_path)
    for split, seeds in SEEDS.items():
        writer = ArrayRecordWriter(f"{split}.array_record", "group_size:1")
        for seed in seeds:
            item = {"image": encoded(seed), "boxes": CORNERS, "labels": ["dog", "cat"]}
            writer.write(msgpack.packb(item))
        writer.close()
    scored = train_as_in_the_manual(2, monkeypatch)
    assert scored == {"validation-000000": CORNERS, "validation-000001": CORNERS}
