"""A run after its first command: going on from its record, forking, ending early."""

import dataclasses
import functools
import json
import shutil
import types

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from etils import epath

import ssd_jax
from ssd_jax import UserError
from ssd_jax.data.formats.shapes import shapes_dataset
from ssd_jax.inference import Detector
from ssd_jax.runs import checkpoints
from ssd_jax.runs.journal import read_journal
from ssd_jax.runs.parts import describe
from ssd_jax.runs.record import read_record, write_record
from ssd_jax.training import run, stored_config, train
from ssd_jax.training.inputs import read_inputs
from ssd_jax.training.loop import run_steps
from ssd_jax.training.pace import Pace
from ssd_jax.training.plan import plan
from ssd_jax.training.review import review
from ssd_jax.training.settings import learned_settings
from tests import tiny
from tests.cli.test_commands import write_coco
from tests.training.test_run import assert_same_run, contents

pytestmark = pytest.mark.slow

DATA = shapes_dataset(train=13, test=7)


def test_a_run_goes_on_from_its_stored_settings_alone(tiny_run, tmp_path):
    run = shutil.copytree(tiny_run, tmp_path / "run")
    shutil.rmtree(run / "checkpoints/6")
    train(stored_config(run), DATA, workdir=run)
    assert_same_run(run, tiny_run)


def test_a_fork_with_the_same_settings_is_the_same_run(tiny_run, tmp_path):
    train(tiny.get_config(), workdir=tmp_path, fork=tiny_run, step=2)
    assert_same_run(tmp_path, tiny_run)


def test_a_finished_run_is_trained_for_longer_and_loses_nothing(tiny_run, tmp_path):
    before = contents(tiny_run)
    with pytest.raises(UserError, match=r"(?s)steps was 6 and is now 8.*fork=.*step=6"):
        train(tiny.get_config(steps=8), workdir=tiny_run)
    with pytest.raises(UserError, match="at step 6, so a fork needs"):
        train(tiny.get_config(), workdir=tmp_path, fork=tiny_run)
    with pytest.raises(UserError, match=r"(?s)data.train.images was 13.*--init"):
        train(tiny.get_config(steps=8), shapes_dataset(12, 7), workdir=tmp_path, fork=tiny_run)
    with pytest.raises(UserError, match=r"further outputs .*--init"):
        train(tiny.get_config(steps=8, outputs={"more": 1}), workdir=tmp_path, fork=tiny_run)
    train(tiny.get_config(steps=8), workdir=tmp_path, fork=tiny_run)
    assert read_journal(tmp_path)[:6] == read_journal(tiny_run)
    assert checkpoints.saved_steps(tmp_path) == [8]
    assert contents(tiny_run) == before


def explodes_in_step_3(rate, steps):
    return lambda step: jnp.where((step == 2) & (rate > 0.005), 3e37, rate)


def test_a_run_that_met_a_nan_goes_on_from_before_it_at_a_lower_rate(tmp_path):
    config = tiny.get_config(schedule=explodes_in_step_3)
    with pytest.raises(UserError, match=r"(?s)Step 4 .* shapes_00.*fork=\S+ step=2, .*=0.0033"):
        train(config, workdir=tmp_path / "a")
    lower = dataclasses.replace(config, learning_rate=0.0033)
    train(lower, workdir=tmp_path / "b", fork=tmp_path / "a", step=2)
    rates = [entry["learning_rate"] for entry in read_journal(tmp_path / "b")]
    assert rates == pytest.approx([0.01] * 2 + [0.0033] * 4)


def test_a_chosen_checkpoint_loads(tiny_run):
    weights = jax.device_get(ssd_jax.load(tiny_run, step=4).weights)
    jax.tree.map(np.testing.assert_array_equal, weights, checkpoints.restore(tiny_run, 4).weights)
    newest = ssd_jax.load(tiny_run).weights
    assert (newest["box_heads.0.conv.bias"] != weights["box_heads.0.conv.bias"]).any()


def test_a_callback_ends_a_run_for_good_and_its_reviews_compile_once(tmp_path):
    seen = []

    def watch(step, detector: Detector, scores):
        seen.append(detector._detect)
        return {"doubled": 2 * scores.map_area, "stop": step == 4}

    config = tiny.get_config(callbacks=[watch], evaluate_every=2)
    assert train(config, workdir=tmp_path).scores
    reviews = [entry for entry in read_journal(tmp_path) if "doubled" in entry]
    assert [(e["step"], e["doubled"]) for e in reviews] == [
        (step, 2 * entry["map_area"]) for step, entry in zip((2, 4), reviews, strict=True)
    ]
    assert seen[0] is seen[1]
    with pytest.raises(UserError, match="watch as its callback"):
        stored_config(tmp_path)
    train(tiny.get_config(), workdir=tmp_path)
    assert checkpoints.saved_steps(tmp_path) == [2, 4]


@pytest.mark.parametrize(
    ("result", "message"),
    [(True, "numbers by name"), ({"all": [1, 2]}, "numbers by name"), ({"step": 1}, "is taken")],
)
def test_a_callbacks_wrong_result_is_named(result, message):
    config = tiny.get_config(callbacks=[lambda *_: result])
    trainer = types.SimpleNamespace(config=config, detector=lambda _: None)
    with pytest.raises(UserError, match=f"<lambda> .*{message}"):
        review(trainer, 2, [], {}, None)


@pytest.mark.parametrize("option", ["init", "fork"])
def test_a_run_killed_before_its_first_step_still_starts_from_its_parent(
    option, tiny_run, tmp_path, monkeypatch
):
    config = tiny.get_config(steps=8)
    started = []

    def killed(trainer, *_):
        started.append(jax.device_get(trainer.state.weights))
        raise SystemExit

    def killed_run(config, **origin):
        with pytest.raises(SystemExit):
            train(config, DATA, workdir=tmp_path, **origin)

    monkeypatch.setattr("ssd_jax.training.run.run_steps", killed)
    killed_run(config, **{option: tiny_run})
    killed_run(stored_config(tmp_path))
    jax.tree.map(np.testing.assert_array_equal, started[1], checkpoints.restore(tiny_run).weights)
    # With the option left out of the first command, it is being corrected.
    killed_run(config)
    assert read_record(tmp_path)[option] is None


def test_nothing_changes_the_config_after_the_plan(tmp_path, monkeypatch):
    plans, used = [], []
    monkeypatch.setattr(Pace, "steps_in", lambda *_: 6)
    monkeypatch.setattr(run, "fit_threshold", lambda *_: 0.03)
    monkeypatch.setattr(run, "plan", lambda *a, **k: plans.append(plan(*a, **k)) or plans[-1])
    monkeypatch.setattr(
        run, "run_steps", lambda *a: used.append(a[0].train_step.config) or run_steps(*a)
    )
    automatic = dict.fromkeys(["picture_size", "threshold", "epochs", "precision"], "auto")
    config = tiny.get_config(
        steps=None,
        minutes=0.1,
        callbacks=[lambda step, _: {"stop": step == 4}],
        evaluate_every=2,
        **automatic,
    )
    for _ in range(2):  # the second call resumes
        train(config, workdir=tmp_path)
        stored = json.loads((tmp_path / "run.json").read_text())
        assert stored["config"] == describe(learned_settings(plans[0].config))
    assert len(plans) == 1 and used == [plans[0].config] * 2
    assert "auto" not in json.dumps(stored["config"])
    assert (stored["config"]["steps"], stored["config"]["threshold"]) == (6, None)
    assert (stored["steps"], stored["model"]["threshold"]) == (4, 0.03)
    assert automatic.keys() <= stored["reasons"].keys()


def test_a_config_without_data_goes_on_with_the_runs(tiny_run, tmp_path):
    data = write_coco(tmp_path / "data", **DATA.splits)
    run = shutil.copytree(tiny_run, tmp_path / "run")
    write_record(run, read_record(run) | {"source": str(data)})
    assert len(read_inputs(tiny.get_config(data=None), None, run).splits.train) == 13


def test_init_records_the_model_that_it_uses_and_no_path(tiny_run, tmp_path):
    wider = functools.partial(ssd_jax.models.TinyNet, width=3)
    config = tiny.get_config(image_size=64, backbone=wider)
    train(config, workdir=tmp_path, init=tiny_run)
    text = (tmp_path / "run.json").read_text()
    settings = json.loads(text)["config"]
    assert (settings["image_size"], settings["backbone"]["keywords"]) == ([32, 32], {"width": 2})
    assert str(tiny_run.parent) not in text
    assert read_record(tmp_path)["init"] == str(tiny_run.resolve())
    train(stored_config(tmp_path), DATA, workdir=tmp_path)


def test_init_refuses_weights_that_no_longer_fit_their_own_model(tiny_run, tmp_path):
    parent = epath.Path(shutil.copytree(tiny_run, tmp_path / "parent"))
    record = read_record(parent)
    record["model"]["backbone"]["keywords"]["width"] = 3
    write_record(parent, record)
    with pytest.raises(UserError, match="The weights do not fit the model"):
        train(tiny.get_config(), workdir=tmp_path / "child", init=parent)


def test_a_run_on_windows_looks_at_whole_pictures_and_keeps_its_threshold(tmp_path, monkeypatch):
    monkeypatch.setattr("ssd_jax.training.run.fit_threshold", lambda *_: 0.03)
    priors = ssd_jax.PriorSpec.points(32, steps=(8, 16))
    config = tiny.get_config(
        priors=priors, picture_size=(64, 96), threshold="auto", object_prior=0.2, evaluate_every=3
    )
    result = train(config, workdir=tmp_path)
    detector, picture = ssd_jax.load(tmp_path), DATA.examples[0].image()
    assert detector.blueprint.priors.levels[0].cells == (8, 12)
    assert detector.blueprint.priors.levels[0].min_size == priors.levels[0].min_size
    threshold, scores = detector.blueprint.threshold, detector(picture, 0).scores
    assert threshold == result.detector.blueprint.threshold == 0.03
    np.testing.assert_array_equal(detector(picture).scores, scores[scores >= threshold])
    assert stored_config(tmp_path).preprocess.window == detector.blueprint.preprocess.window
    assert detector.blueprint.preprocess.pictures.usual == picture.shape[:2]
