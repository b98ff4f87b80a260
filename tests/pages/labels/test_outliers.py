import dataclasses

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ssd_jax.data.sizes import Labelled
from ssd_jax.pages.labels import looks, outliers, page
from tests.data.scenes import scenery, shot

CLASSES = "snow", "coal"
COLOURS = {1: "white", 2: "black"}
BACKGROUND = scenery(0)


def example(name, label, looks_like=None, box=None):
    x = 20 + 7 * (sum(name.encode()) % 30)
    box = box or (x, 60, x + 40, 100)
    return shot(name, BACKGROUND, [box], label, COLOURS[looks_like or label])


def rank(examples):
    """The suspects' names and reasons, and by label those of the outliers and the usual objects."""
    objects = Labelled.of(examples)
    likeness = looks.compare(examples, objects, looks.draw_sample(objects, [1, 2]), None)
    suspects = outliers.look_like_others(objects, likeness, CLASSES)

    def named(picks):
        return [(examples[objects.owners[row]].name, reason) for row, reason in picks]

    rankings = outliers.rank_classes(objects, likeness, suspects, most=12)
    return named(suspects), {label: [*map(named, both)] for label, both in rankings.items()}


@pytest.fixture(scope="module")
def sound():
    return [example(f"{label}-{index}", label) for label in (1, 2) for index in range(16)]


def test_sound_labels_have_no_outliers(sound):
    suspects, rankings = rank(sound)
    assert suspects == [] and [len(usual) for _, usual in rankings.values()] == [3, 3]
    assert not any("Unusually" in reason for odd, _ in rankings.values() for _, reason in odd)


def test_a_wrong_class_size_and_shape_come_first(sound):
    planted = [
        example("thin", 1, box=(100, 20, 110, 180)),
        example("speck", 1, box=(100, 100, 106, 106)),
        example("black", 1, looks_like=2),
    ]
    suspects, rankings = rank([*sound, *planted])
    assert suspects == [("black", "Looks like coal")]
    odd, usual = rankings[1]
    assert odd[:3] == [suspects[0], ("speck", "Unusually small"), ("thin", "Unusually tall")]
    assert all(name.startswith("1-") for name, _ in usual)


def test_versions_of_a_photograph_neither_vouch_for_each_other_nor_fill_the_page(sound):
    wrong = example("a", 1, looks_like=2)
    versions = [dataclasses.replace(wrong, name=f"a_jpg.rf.{index}") for index in range(7)]
    assert [reason for _, reason in rank([*sound, *versions])[0]] == ["Looks like coal"]


def test_an_object_that_the_edge_cuts_may_be_narrower(sound):
    cut, whole = (
        example(name, 1, box=(x, 60, x + 24, 100)) for name, x in [("cut", 0), ("in", 90)]
    )
    odd = rank([*sound, cut, whole])[1][1][0]
    assert [name for name, reason in odd if reason == "Unusually tall"] == ["in"]


@settings(max_examples=30, deadline=None)
@given(st.lists(st.lists(st.integers(1, 4), max_size=6), max_size=30))
def test_a_sample_keeps_its_limits_and_has_every_class(pictures):
    owners = np.repeat(np.arange(len(pictures)), [len(labels) for labels in pictures])
    labels = np.array([label for labels in pictures for label in labels], int)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(looks, "MOST_IMAGES", 3)
        patch.setattr(looks, "MOST_OBJECTS", 8)
        sample = looks.draw_sample(Labelled(owners, None, labels, None, None), [1, 2, 3])
    assert len(set(owners[sample])) <= 3 and len(set(sample)) == len(sample) <= 8
    assert set(labels[sample]) == set(labels) - {4}


def test_heat_maps_put_a_box_where_it_is():
    top_right = page.centre_map(np.array([[0.96, 0.0, 1.0, 0.04]]))
    assert top_right.paths() == ["", "", "", "", "M19 1h1v-1h-1z"]
    wide = page.size_map(np.array([[1024, 32], [1024, 32], [0.1, 0.1]]), longest=1024)
    assert (wide.counts[19, 10], wide.counts[0, 0]) == (2, 1)
    assert wide.ticks[:2] == [(0, "1"), (0.2, "4")]
