"""Finding a run's splits again: by their stored names, or as an earlier release chose them."""

import dataclasses
import json
from pathlib import Path

import pytest
from etils import epath

from ssd_jax import UserError
from ssd_jax.data import Splits, open_dataset
from ssd_jax.data.discovery.splits import describe_split
from ssd_jax.runs.migrations import from_format_1, from_format_2, from_format_3
from ssd_jax.runs.trained_on import MEMBERS, find_held_out, find_splits, write_members
from ssd_jax.training import Config
from ssd_jax.training.inputs import read_inputs
from tests.data.exports import names, picture, voc, voc_xml, write

FIFTH = ("im0", "im4", "im5", "im13")


@pytest.fixture
def run(tmp_path_factory):
    return epath.Path(tmp_path_factory.mktemp("run"))


def with_fifth(split, trained, held_out):
    return Splits(trained, held_out, f"rest-of-{split}", f"fifth-of-{split}")


def store(run, splits, trained=None, version=4):
    """Writes the record of a released format with these splits, and no names."""
    record = json.loads((Path(__file__).parent / f"format_{version}/run.json").read_text())
    record["data"]["train"] = describe_split(splits.train_name, splits.train)
    record["data"]["test"] = describe_split(splits.test_name, splits.test)
    record["settings"]["test_split"] = None
    write(run / "run.json", json.dumps(record))
    write(run / "trained_on.txt", "\n".join(e.digest for e in trained or splits.train))


@pytest.mark.parametrize("inherited", [False, True])
@pytest.mark.parametrize(
    ("folders", "split", "pool"),
    [(["trainset", "testset"], "all", range(16)), (["bus", "train"], "train", range(8, 16))],
)
def test_splits_are_found_where_folders_now_mean_something_else(
    tmp_path, run, folders, split, pool, inherited
):
    for number in range(16):
        voc(tmp_path / folders[number // 8], f"im{number}")
    dataset = open_dataset(tmp_path)
    pool = [example for example in dataset.examples if int(example.name[2:]) in pool]
    held_out = [example for example in pool if example.name in FIFTH]
    trained = [example for example in pool if example not in held_out]
    store(run, with_fifth(split, trained, held_out), dataset.examples if inherited else trained)
    found = find_splits(run, dataset)
    assert (found.train, found.test) == (trained, held_out)
    assert find_held_out(run, dataset) == held_out


@pytest.mark.parametrize(
    ("folders", "train", "test"),
    [
        (["train", "test", "valid"], "train", "test"),
        (["train", "crash-test", "spare"], "train", "test"),
        (["photos", "eval_board"], "all", "val"),
        (["photos", "valid", "test"], "all", "val"),
    ],
)
def test_a_run_keeps_the_folder_that_it_scored(tmp_path, run, folders, train, test):
    for folder in folders:
        for number in range(3):
            voc(tmp_path / folder, f"{folder}{number}")
    dataset = open_dataset(tmp_path)
    trained, held_out = (
        [example for example in dataset.examples if example.name.startswith(folder)]
        for folder in folders[:2]
    )
    store(run, Splits(trained, held_out, train, test))
    found = find_splits(run, dataset)
    assert (found.train, found.test) == (trained, held_out)
    write(tmp_path / folders[1] / f"{folders[1]}0.xml", voc_xml([("dog", (1, 1, 9, 9))]))
    assert names(find_held_out(run, open_dataset(tmp_path))) == names(held_out)


@pytest.mark.parametrize("resumed_as_format_4", [False, True])
def test_a_run_of_format_1_keeps_its_images_turned_as_they_were(tmp_path, run, resumed_as_format_4):
    for name, size, orientation in ("a", (64, 32), 6), ("b", (64, 32), 3), ("c", (64, 32), 1):
        picture(tmp_path / f"{name}.jpg", size, orientation)
        write(tmp_path / f"{name}.xml", voc_xml())
    a, b, c = open_dataset(tmp_path).examples
    store(run, with_fifth("all", [a, dataclasses.replace(b, unrotated=False)], [c]), version=1)
    if resumed_as_format_4:
        record = json.loads((run / "run.json").read_text())
        for migrate in from_format_1, from_format_2, from_format_3:
            migrate(record)
        write(run / "run.json", json.dumps(record | {"format": 4}))
    inputs = read_inputs(Config(), tmp_path, run)
    assert b.unrotated and [example.unrotated for example in inputs.splits.train] == [True, False]
    assert (inputs.reading.rotation, inputs.reading.repeats) == ("stated", "keep")


@pytest.mark.parametrize("has_names", [False, True])
def test_after_a_label_is_corrected_it_cannot_resume_but_scores_the_same_images(
    tmp_path, run, has_names
):
    for name in "abcdefgh":
        voc(tmp_path, name)
    before = open_dataset(tmp_path).examples
    store(run, splits := with_fifth("all", before[2:], before[:2]))
    if has_names:
        write_members(run, splits)
    write(tmp_path / "a.xml", voc_xml([("dog", (1, 1, 9, 9))]))
    assert find_splits(run, open_dataset(tmp_path)) is None
    assert names(find_held_out(run, open_dataset(tmp_path))) == ["a", "b"]


def test_stored_names_find_the_splits_among_added_images_and_namesakes(tmp_path, run):
    for name in "abcdef":
        voc(tmp_path / "monday", name)
    before = open_dataset(tmp_path).examples
    store(run, splits := with_fifth("all", before[2:], before[:2]))
    write_members(run, splits)
    for name in "acxyz":
        voc(tmp_path / "tuesday", name)
    found = find_splits(run, grown := open_dataset(tmp_path))
    assert [e.image for e in (*found.test, *found.train)] == [e.image for e in before]
    assert [e.image for e in find_held_out(run, grown)] == [e.image for e in before[:2]]
    write(run / MEMBERS, '{"test": 7}')
    with pytest.raises(UserError, match=r"splits\.json is damaged"):
        find_splits(run, grown)
