import types

import pytest

from ssd_jax.models import DetectionSettings, Preprocess
from ssd_jax.runs.journal import read_journal
from ssd_jax.training import Config, review, train
from ssd_jax.training.review import HeldOutCurve
from tests import tiny
from tests.metrics.scenes import CLASSES, example, prediction
from tests.training.test_run import assert_same_run

BOX = [0, 0, 50, 50]


def follow(steps, start=0, size=(300, 300)):
    """The entries and the scored images of a run whose detector works only in its second half."""
    entries, scored = {}, []

    def detector():
        def stream(examples, threshold):
            scored.extend(examples)
            return [(one, prediction([BOX] * (2 * step > steps))) for one in examples]

        return types.SimpleNamespace(classes=CLASSES, blueprint=blueprint, stream=stream)

    blueprint = types.SimpleNamespace(
        preprocess=Preprocess(size), detection=DetectionSettings(), threshold=0.5
    )
    trainer = types.SimpleNamespace(
        config=Config(batch_size=4, steps=steps), blueprint=blueprint, detector=detector
    )
    held_out = [example([BOX] * (i % 2), name=str(i)) for i in range(200)]
    held_out_curve = HeldOutCurve(trainer, held_out, types.SimpleNamespace(log=entries.__setitem__))
    for step in range(start + 1, steps + 1):
        held_out_curve(step)
    return entries, scored


def test_four_points_on_one_sample_and_the_gain_of_the_second_half():
    entries, scored = follow(600)
    points = {step: entry["sample_map_area"] for step, entry in entries.items()}
    assert points == {150: 0, 300: 0, 450: 1, 600: 1}
    assert (entries[600]["sample_gain_low"], entries[600]["sample_gain_high"]) == (1, 1)
    assert len(set(scored)) == len(scored) / 4 == entries[600]["sample_images"]
    assert all(len(one.labels) for one in scored)
    resumed, again = follow(600, start=300)
    assert {one.name for one in again} == {one.name for one in scored}
    assert resumed[600].keys() == {"sample_map_area", "sample_images"}


@pytest.mark.parametrize(("steps", "side"), [(6, 300), (600, 300), (1200, 1200)])
def test_the_curve_sees_under_a_tenth_of_the_pixels_that_training_does(steps, side):
    _, scored = follow(steps, size=(side, side))
    assert len(scored) * side**2 <= 0.1 * steps * 4 * 300**2


def test_the_curve_changes_no_weight(tiny_run, tmp_path, monkeypatch):
    monkeypatch.setattr(review, "CURVE_SHARE", 1)
    result = train(tiny.get_config(), workdir=tmp_path)
    points = [entry for entry in read_journal(tmp_path) if "sample_map_area" in entry]
    assert [entry["step"] for entry in points] == [1, 3, 4, 6]
    assert points[-1]["sample_map_area"] == pytest.approx(result.scores.map_area)
    assert not any("sample_map_area" in entry for entry in read_journal(tiny_run))
    assert_same_run(tmp_path, tiny_run)
