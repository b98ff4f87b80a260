"""Finding a run's splits again, as version 0.1.0 chose them for these folders."""

import dataclasses

import pytest

from ssd_jax.data import open_dataset
from ssd_jax.data.discovery.stored import describe_split, find_held_out, find_splits
from tests.data.exports import names, picture, voc, voc_xml, write

FIFTH = ("im0", "im4", "im5", "im13")


def stored(split, trained, held_out):
    both = {"train": (f"rest-of-{split}", trained), "test": (f"fifth-of-{split}", held_out)}
    return {role: describe_split(*parts) for role, parts in both.items()}


@pytest.mark.parametrize("inherited", [False, True])
@pytest.mark.parametrize(
    ("folders", "split", "pool"),
    [(["trainset", "testset"], "all", range(16)), (["bus", "train"], "train", range(8, 16))],
)
def test_splits_are_found_where_folders_now_mean_something_else(
    tmp_path, folders, split, pool, inherited
):
    for number in range(16):
        voc(tmp_path / folders[number // 8], f"im{number}")
    dataset = open_dataset(tmp_path)
    pool = [example for example in dataset.examples if int(example.name[2:]) in pool]
    held_out = [example for example in pool if example.name in FIFTH]
    trained = [example for example in pool if example not in held_out]
    digests = {example.digest for example in (dataset.examples if inherited else trained)}
    record = stored(split, trained, held_out)
    found = find_splits(dataset, record, digests)
    assert (found.train, found.test) == (trained, held_out)
    assert find_held_out(dataset, record["test"], digests) == held_out


@pytest.mark.parametrize(
    ("folders", "train", "test"),
    [
        (["train", "test", "valid"], "train", "test"),
        (["train", "crash-test", "spare"], "train", "test"),
        (["photos", "eval_board"], "all", "val"),
        (["photos", "valid", "test"], "all", "val"),
    ],
)
def test_a_run_keeps_the_folder_that_it_scored(tmp_path, folders, train, test):
    for folder in folders:
        for number in range(3):
            voc(tmp_path / folder, f"{folder}{number}")
    dataset = open_dataset(tmp_path)
    trained, held_out = (
        [example for example in dataset.examples if example.name.startswith(folder)]
        for folder in folders[:2]
    )
    record = {"train": describe_split(train, trained), "test": describe_split(test, held_out)}
    digests = {example.digest for example in trained}
    found = find_splits(dataset, record, digests)
    assert (found.train, found.test) == (trained, held_out)
    write(tmp_path / folders[1] / f"{folders[1]}0.xml", voc_xml([("dog", (1, 1, 9, 9))]))
    assert names(find_held_out(open_dataset(tmp_path), record["test"], digests)) == names(held_out)


def test_a_picture_stays_turned_as_the_run_had_it(tmp_path):
    for name, size, orientation in ("a", (64, 32), 6), ("b", (64, 32), 3), ("c", (64, 32), 1):
        picture(tmp_path / f"{name}.jpg", size, orientation)
        write(tmp_path / f"{name}.xml", voc_xml())
    a, b, c = (dataset := open_dataset(tmp_path)).examples
    record = stored("all", [a, dataclasses.replace(b, unrotated=False)], [c])
    found = find_splits(dataset, record, {a.digest, b.digest})
    assert b.unrotated and [example.unrotated for example in found.train] == [True, False]


def test_after_a_label_is_corrected_it_cannot_resume_but_scores_the_same_pictures(tmp_path):
    for name in "abcdefgh":
        voc(tmp_path, name)
    before = open_dataset(tmp_path).examples
    record, digests = stored("all", before[2:], before[:2]), {e.digest for e in before[2:]}
    write(tmp_path / "a.xml", voc_xml([("dog", (1, 1, 9, 9))]))
    assert find_splits(open_dataset(tmp_path), record, digests) is None
    assert names(find_held_out(open_dataset(tmp_path), record["test"], digests)) == ["a", "b"]
