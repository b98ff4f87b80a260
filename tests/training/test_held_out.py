"""No run is scored on what it or an ancestor has learned, and each keeps its own splits."""

import dataclasses
import re
import shutil

import jax
import numpy as np
import pytest
from PIL import Image, ImageOps

import ssd_jax
from ssd_jax import UserError
from ssd_jax.cli.evaluate import Evaluate
from ssd_jax.data import ReadOptions, open_dataset
from ssd_jax.data.discovery import splits
from ssd_jax.export import export
from ssd_jax.runs.comparison import compare, table
from ssd_jax.runs.trained_on import SKETCHES
from ssd_jax.training import train
from ssd_jax.training.inputs import read_inputs, report_unused
from tests import tiny
from tests.data.exports import DOG, names, voc, voc_xml, write
from tests.data.scenes import scenery

pytestmark = pytest.mark.slow

CONFIG = tiny.get_config(steps=4)


def save(path, image):
    """Its box is in the middle, where a flip leaves it."""
    box = np.multiply(image.size * 2, (0.25, 0.25, 0.75, 0.75)).tolist()
    write(path.with_suffix(".xml"), voc_xml([("dog", box)], image.size))
    image.save(path)


def scored(run, **options):
    return names(Evaluate(str(run), **options)._score_run(str(run)).examples)


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    root = tmp_path_factory.mktemp("held_out")
    for seed in range(10):
        save(root / f"first/p{seed}_jpg.rf.a{seed}.jpg", scenery(seed))
    result = train(CONFIG, root / "first", workdir=root / "run")
    learned = [
        seed for seed in range(10) if f"p{seed}_jpg.rf.a{seed}" not in names(result.held_out)
    ]
    a, b, c = learned[:3]
    save(root / "second/train/other.jpg", scenery(20))
    save(root / "second/test/new.jpg", scenery(21))
    save(root / "second/test/smaller.png", scenery(a).resize((160, 120), Image.BICUBIC))
    save(root / "second/test/again.jpg", Image.open(next(root.glob(f"first/p{a}_*.jpg"))))
    save(root / "second/test/turned.jpg", scenery(a).transpose(Image.ROTATE_90))
    save(root / f"second/test/p{b}_jpg.rf.flipped.jpg", ImageOps.mirror(scenery(b)))
    save(root / f"second/test/p{c}_jpg.rf.namesake.jpg", scenery(22))
    return root, names(result.held_out), ["new", f"p{c}_jpg.rf.namesake"]


@pytest.mark.parametrize("lost", [(), (SKETCHES,), (SKETCHES, "trained_on.txt")])
def test_copies_in_other_data_are_not_scored(original, lost, tmp_path):
    root, own, unseen = original
    run = shutil.copytree(root / "run", tmp_path / "run", ignore=shutil.ignore_patterns(*lost))
    assert scored(run) == own
    assert scored(run, data=str(root / "second")) == unseen
    assert scored(run, data=str(shutil.copytree(root / "first", tmp_path / "moved"))) == own
    child = train(CONFIG, root / "second", workdir=tmp_path / "child", init=run)
    assert names(child.held_out) == scored(tmp_path / "child") == unseen


@pytest.mark.parametrize("lost", [(), (SKETCHES,)])
def test_a_model_file_recognizes_the_copies_that_its_run_does(original, lost, tmp_path):
    root, _, unseen = original
    run = shutil.copytree(root / "run", tmp_path / "run", ignore=shutil.ignore_patterns(*lost))
    (file,) = export(ssd_jax.load(run), tmp_path / "model.safetensors", run=run)
    assert scored(file, data=str(root / "second")) == unseen
    assert b"_jpg" not in file.read_bytes()


def test_a_run_that_cannot_tell_what_it_learned_is_not_scored(original, tmp_path):
    root, *_ = original
    hidden = shutil.ignore_patterns(".*", "trained_on.txt")  # its data's path too
    run = shutil.copytree(root / "run", tmp_path / "run", ignore=hidden)
    with pytest.raises(UserError, match=r"has lost trained_on\.txt"):
        scored(run, data=str(root / "second"))
    write(run / "trained_on.txt", "")
    assert len(scored(run, data=str(root / "second"))) == 6


def test_a_run_keeps_splits_that_would_no_longer_be_chosen(original, tmp_path, monkeypatch):
    data, run = original[0] / "first", tmp_path / "run"
    examples = open_dataset(data).examples
    own = [name for name in names(examples) if name not in original[1]][:3]
    with monkeypatch.context() as patch:
        patch.setattr(splits, "choose_fifth", lambda pool: [e for e in pool if e.name in own])
        whole = train(CONFIG, data, workdir=run)
    shutil.rmtree(run / "checkpoints/4")
    resumed = train(CONFIG, data, workdir=run)
    jax.tree.map(np.testing.assert_array_equal, resumed.detector.weights, whole.detector.weights)
    assert names(resumed.held_out) == scored(run) == own
    assert names(train(CONFIG, data, workdir=tmp_path / "fork", fork=run, step=2).held_out) == own


def test_a_run_resumes_and_forks_on_its_own_images_after_its_folder_has_grown(tmp_path, caplog):
    data, run = tmp_path / "data", tmp_path / "run"
    for number in range(10):
        voc(data, f"im{number}")
    whole = train(CONFIG, data, workdir=run)
    shutil.rmtree(run / "checkpoints/4")
    for folder, name in (data, "added1"), (data, "added2"), (data / "later", "im3"):
        voc(folder, name)
    resumed = train(CONFIG, data, workdir=run)
    forked = train(CONFIG, data, workdir=tmp_path / "fork", fork=run, step=2)
    for again in resumed, forked:
        jax.tree.map(np.testing.assert_array_equal, again.detector.weights, whole.detector.weights)
        assert names(again.held_out) == names(whole.held_out) == scored(run)
        assert sorted(again.unused) == ["added1", "added2", "later/im3"]
    assert "leaves 3 labelled images unused" in caplog.text
    assert "im3" not in (run / "run.json").read_text()


def test_a_run_that_counted_repeats_resumes_and_is_scored_with_them(tmp_path):
    data, run = tmp_path / "data", tmp_path / "run"
    for number in range(10):
        voc(data, f"im{number}", DOG * 2)
    whole = train(
        dataclasses.replace(CONFIG, reading=ReadOptions(repeats="keep")), data, workdir=run
    )
    shutil.rmtree(run / "checkpoints/4")
    resumed = train(CONFIG, data, workdir=run)
    jax.tree.map(np.testing.assert_array_equal, resumed.detector.weights, whole.detector.weights)
    assert {len(e.labels) for e in Evaluate(str(run))._score_run(str(run)).examples} == {2}


@pytest.fixture(scope="module")
def three_splits(tmp_path_factory):
    root = tmp_path_factory.mktemp("three_splits")
    for number, split in enumerate(["train"] * 8 + ["valid", "test"]):
        voc(root / "data" / split, f"{split}{number}")
    return root, train(CONFIG, root / "data", workdir=root / "run")


def test_everything_scores_val_until_test_is_asked_for(three_splits, tmp_path):
    root, result = three_splits
    run, moved = root / "run", shutil.copytree(root / "data", tmp_path / "moved")
    assert names(result.held_out) == scored(run) == scored(run, data=str(moved)) == ["valid8"]
    assert scored(run, split="test") == ["test9"]
    assert re.search("scored on +val\n", table(compare([run])))
    assert compare([run])[0].summary()["split"] == "val"


def test_compare_notices_a_run_that_left_inherited_images_out(tmp_path):
    for number, split in enumerate(["train"] * 4 + ["valid"] * 2):
        voc(tmp_path / "data" / split, f"{split}{number}")
    older = shutil.copytree(tmp_path / "data", tmp_path / "older")
    for file in list(older.glob("valid/**/valid4.*")):
        file.rename(older / "train" / file.relative_to(older / "valid"))
    train(CONFIG, older, workdir=tmp_path / "parent")
    child, fresh = tmp_path / "child", tmp_path / "fresh"
    assert (
        len(train(CONFIG, tmp_path / "data", workdir=child, init=tmp_path / "parent").held_out) == 1
    )
    train(CONFIG, tmp_path / "data", workdir=fresh)
    assert "do not compare" in table(compare([child, fresh]))
    assert "do not compare" not in table(compare([child]))


def test_added_images_are_counted_as_unused(three_splits, tmp_path, caplog):
    run, data = (
        three_splits[0] / "run",
        shutil.copytree(three_splits[0] / "data", tmp_path / "data"),
    )
    assert report_unused(CONFIG, read_inputs(CONFIG, data, run)) == []
    for folder, name in ("train", "new1"), ("train", "new2"), ("test", "new3"), ("spare", "new4"):
        voc(data / folder, name)
    with caplog.at_level("INFO"):
        assert report_unused(CONFIG, read_inputs(CONFIG, data, run)) == ["new1", "new2"]
    assert "leaves 2 labelled images unused" in caplog.text
    assert "in no split: 1 image, new4" in caplog.text
