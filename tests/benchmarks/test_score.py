"""Packing VOC into pieces, and training on those that arrive over several calls."""

import dataclasses
import functools
import json
import shutil

import numpy as np
import pytest
from etils import epath
from PIL import Image
from safetensors.numpy import load_file

from benchmarks.accelerator import pack
from benchmarks.accelerator.inputs import write_backbone
from benchmarks.accelerator.job import Job
from benchmarks.accelerator.score import train_and_score
from ssd_jax import UserError
from ssd_jax.data import ReadOptions, load_pixels, open_dataset
from ssd_jax.models import Network
from ssd_jax.runs.journal import read_journal
from ssd_jax.training import load_config
from ssd_jax.training.workdir import update_record
from ssd_jax.weights.pretrained import load_backbone
from tests import tiny

BOXES = {"dog": (20, 30, 100, 90), "cat": (120, 10, 180, 70)}  # the cat is marked difficult
PIECE = 24_000  # bytes


@pytest.fixture(scope="module")
def voc(tmp_path_factory):
    """Twelve images of 200×100 in each split, which are white inside the boxes and else dark."""
    root, rng = tmp_path_factory.mktemp("voc"), np.random.default_rng(0)
    for folder in ("Annotations", "JPEGImages", "ImageSets/Main"):
        (root / folder).mkdir(parents=True)
    for split, start in {"trainval": 0, "test": 12}.items():
        names = [f"{number:06}" for number in range(start, start + 12)]
        (root / f"ImageSets/Main/{split}.txt").write_text("\n".join(names))
        for name in names:
            pixels = rng.integers(0, 90, (5, 10, 3), np.uint8).repeat(20, 0).repeat(20, 1)
            xml = "<size><width>200</width><height>100</height></size>"
            for label, (x0, y0, x1, y1) in BOXES.items():
                pixels[y0:y1, x0:x1] = 255
                box = f"<xmin>{x0}</xmin><ymin>{y0}</ymin><xmax>{x1}</xmax><ymax>{y1}</ymax>"
                flag = f"<difficult>{int(label == 'cat')}</difficult>"
                xml += f"<object><name>{label}</name>{flag}<bndbox>{box}</bndbox></object>"
            Image.fromarray(pixels).save(root / f"JPEGImages/{name}.jpg")
            (root / f"Annotations/{name}.xml").write_text(f"<annotation>{xml}</annotation>")
    return root


def small_pack(voc, out, config="shapes", **changes):
    options = pack.Options(voc, str(config), out, mib=PIECE / 2**20, side=80)
    return pack.pack(dataclasses.replace(options, **changes))


def test_shrunken_images_keep_their_boxes_and_difficult_flags(voc, tmp_path):
    paths = small_pack(voc, tmp_path / "pieces")
    assert len(paths) > 1 and all(path.stat().st_size <= PIECE for path in paths)
    pack.unpack(tmp_path / "pieces", tmp_path)
    dataset = open_dataset(tmp_path / pack.IMAGES, ReadOptions(size_mismatch="scale"))
    for split in pack.SPLITS:
        listed = (voc / f"ImageSets/Main/{split}.txt").read_text().split()
        assert sorted(example.name for example in dataset.splits[split]) == listed
    inside = np.zeros((40, 80), bool)
    inside[12:36, 8:40] = inside[4:28, 48:72] = True
    for example in dataset.examples:
        np.testing.assert_allclose(example.boxes, [[8, 12, 40, 36], [48, 4, 72, 28]])
        assert [dataset.classes[label - 1] for label in example.labels] == ["dog", "cat"]
        assert example.difficult.tolist() == [False, True]
        np.testing.assert_array_equal(load_pixels(example).mean(-1) > 150, inside)


def test_all_of_trainval_arrives_with_a_quarter_of_test(voc, tmp_path):
    small_pack(voc, tmp_path / "pieces", images=12 + 3)
    pack.unpack(tmp_path / "pieces", tmp_path)
    counts = [len(list(tmp_path.glob(f"{pack.IMAGES}/{split}/*.jpg"))) for split in pack.SPLITS]
    assert counts == [12, 3]


def test_damaged_foreign_and_too_small_pieces_are_named(voc, tmp_path):
    first, second, *_ = small_pack(voc, tmp_path / "pieces")
    shutil.copy(small_pack(voc, tmp_path / "other", side=60)[0], second)
    with pytest.raises(UserError, match=r"piece-02\.zip belongs to another pack"):
        pack.unpack(tmp_path / "pieces", tmp_path)
    first.write_bytes(first.read_bytes()[:-100])
    with pytest.raises(UserError, match=r"piece-01\.zip is damaged"):
        pack.unpack(tmp_path / "pieces", tmp_path)
    with pytest.raises(UserError, match="is not empty"):
        small_pack(voc, tmp_path / "pieces")
    with pytest.raises(UserError, match="needs --mib=1"):
        small_pack(voc, tmp_path / "small", mib=0.001)


@pytest.mark.slow
def test_vggs_packed_weights_load_as_the_originals_do(voc, tmp_path, monkeypatch):
    # Without a config.json, this layout would be taken to expect Caffe's pixels.
    config = dataclasses.replace(load_config("voc07"), weights=str(tmp_path / "model.safetensors"))
    write_backbone(tmp_path / "model.safetensors", config)
    (tmp_path / "config.json").write_text('{"mean": [0.2, 0.4, 0.6], "std": [0.5, 0.3, 0.1]}')
    monkeypatch.setattr(pack, "load_config", lambda _: config)
    small_pack(voc, tmp_path / "pieces", mib=40, images=1)
    pack.unpack(tmp_path / "pieces", tmp_path)

    network = Network(config.blueprint(["dog"]))
    packed = load_backbone(network, str(tmp_path / pack.WEIGHTS))
    assert packed.normalization == ((51, 102, 153), (127.5, 76.5, 25.5))
    for name, weight in load_backbone(network, config.weights).weights.items():
        np.testing.assert_array_equal(packed.weights[name], weight)
    assert load_file(tmp_path / pack.WEIGHTS)["31.weight"].dtype == np.float16


def tiny_pieces(voc, folder, steps):
    """Packs a tiny pretrained model, whose original weights then vanish with the last piece."""
    write_backbone(weights := folder / "weights.safetensors", tiny.get_config())
    (file := folder / "config.py").write_text(
        "from tests import tiny\n"
        "def get_config():\n"
        f"    return tiny.get_config(weights={str(weights)!r}, steps={steps}, checkpoint_every=999)"
    )
    paths = small_pack(voc, folder / "pieces", file)
    weights.unlink()
    paths[-1].unlink()
    return folder / "pieces"


def call(pieces):
    job = Job(pieces.parent / "out", pieces.parent, 600)
    assert job.attempt(functools.partial(train_and_score, pieces, 1.0)), job.result
    return job.result


@pytest.mark.slow
def test_a_run_pauses_goes_on_and_says_what_did_not_fit(voc, tmp_path, monkeypatch):
    pieces = tiny_pieces(voc, tmp_path, steps=900_000)
    with monkeypatch.context() as patch:  # the time is up as soon as a step is logged
        patch.setattr(Job, "_seconds_left", lambda _: 0 if read_journal(pieces / "run") else 600)
        first = call(pieces)
    assert first["status"].startswith("paused") and 0 < first["step"] < first["steps"] < 900_000
    assert f"fitted to {first['steps']:,} steps, in place of 900,000" in first["differences"][-1]

    last = first["step"] + 2  # to keep the test short
    update_record(epath.Path(pieces / "run"), steps=last)
    second = call(pieces)
    assert (second["status"], second["step"]) == ("passed", last)
    assert [e["step"] for e in read_journal(pieces / "run") if "loss" in e] == [*range(1, last + 1)]
    scores = json.loads((tmp_path / "out/scores.json").read_text())
    assert second["map_11_point"] == scores["map_11_point"] >= 0
    assert any("of the 12 images of test" in note for note in second["differences"])


@pytest.mark.slow
def test_spare_time_does_not_lengthen_the_schedule(voc, tmp_path):
    result = call(tiny_pieces(voc, tmp_path, steps=3))
    assert (result["status"], result["step"], result["steps"]) == ("passed", 3, 3)
    assert not any("schedule" in note for note in result["differences"])
