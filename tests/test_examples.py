"""The examples. The one that runs an exported model is tested beside the export command."""

import dataclasses
import functools
import os
import re
import runpy
import shutil
import subprocess
import sys
import types
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import ssd_jax
from ssd_jax.data.formats.shapes import shapes_dataset
from ssd_jax.export import export
from ssd_jax.runs import checkpoints
from ssd_jax.runs.journal import read_journal
from ssd_jax.runs.parts import describe
from ssd_jax.training import load_config, train
from ssd_jax.training.step import image_sums
from tests import tiny

pytestmark = pytest.mark.slow

EXAMPLES = Path(__file__).parents[1] / "examples"
PICTURE = shapes_dataset(1, 0).examples[0].image()


def test_a_model_of_ones_own_learns(capsys):
    runpy.run_path(str(EXAMPLES / "own_model.py"), run_name="__main__")
    assert float(capsys.readouterr().out.split()[-1]) > 0.75


def test_the_swapped_matcher_and_losses_teach_the_objects():
    """Descends on the predictions themselves, which is all that a matcher and a loss can move."""
    config = load_config(EXAMPLES / "swap_parts.py")
    priors = ssd_jax.make_priors(config.priors)
    boxes = [[0.1, 0.15, 0.4, 0.4], [0.5, 0.45, 0.95, 0.9]]
    loss = functools.partial(
        ssd_jax.multibox_loss,
        objects=ssd_jax.pad_objects(boxes, [3, 1], size=4),
        priors=priors,
        levels=ssd_jax.prior_levels(config.priors),
        matcher=config.matcher,
        box_loss=config.box_loss,
        class_loss=config.class_loss.loss,
    )

    def descend(_, outputs):
        return outputs - 0.5 * jax.grad(lambda outputs: sum(loss(*outputs)[:2]))(outputs)

    @jax.jit
    def learn():
        outputs = jax.lax.fori_loop(0, 300, descend, jnp.zeros((2, len(priors), 4)))
        return ssd_jax.detect(*outputs, priors, scores=config.class_loss.scores)

    found = jax.device_get(learn())
    sure = found.scores > 0.5
    order = np.argsort(-found.labels[sure])
    assert found.labels[sure][order].tolist() == [3, 1]
    np.testing.assert_allclose(found.boxes[sure][order], boxes, atol=0.02)


def small(name, **changes):
    """An example's own parts, on the network of `tests/tiny.py`."""
    example, shapes = load_config(EXAMPLES / f"{name}.py"), load_config("shapes")
    same = describe(vars(shapes))
    own = {key: part for key, part in vars(example).items() if describe(part) != same[key]}
    return tiny.get_config(**own | changes)


@pytest.mark.parametrize(
    ("name", "logged", "suffix"),
    [
        ("centerness", {"centerness", "objects"}, ".stablehlo"),
        ("distribution_focal", {"distribution"}, ".onnx"),
    ],
)
def test_a_further_output_trains_predicts_and_exports(name, logged, suffix, tmp_path):
    config = small(name)
    trained = train(config, workdir=tmp_path / "run").detector
    for entry in read_journal(tmp_path / "run"):
        assert all(entry[key] > 0 for key in logged)
        terms = config.box_weight * entry["localization"] + entry["confidence"] + entry[min(logged)]
        assert entry["loss"] == pytest.approx(terms, rel=1e-5)
    with pytest.raises(ssd_jax.UserError, match="as its decoder"):
        ssd_jax.load(tmp_path / "run")
    detector = ssd_jax.load(tmp_path / "run", config)
    np.testing.assert_array_equal(detector(PICTURE, 0).scores, trained(PICTURE, 0).scores)
    (exported,) = export(detector, tmp_path / f"model{suffix}")  # which checks it against JAX
    assert not re.search(rb"\.py\b|" + re.escape(bytes(EXAMPLES.parent)), exported.read_bytes())


def test_a_student_that_equals_its_teacher_has_nothing_to_learn_from_it(tiny_run, tmp_path):
    objective = load_config(EXAMPLES / "distillation.py").objective
    config = tiny.get_config(
        objective=functools.partial(objective, teacher=str(tiny_run)), frozen_batch_norm=True
    )
    train(config, workdir=tmp_path, init=tiny_run)
    first, *later = (entry["distillation"] for entry in read_journal(tmp_path))
    assert abs(first) < 1e-4 < max(later)


def test_a_student_learns_with_its_configs_own_losses(monkeypatch):
    config = load_config(EXAMPLES / "distillation.py")
    config = dataclasses.replace(config, box_loss=lambda *_: 7.0)
    blueprint = config.blueprint(["a"])
    outputs = {name: np.zeros(shape, "f4") for name, shape in blueprint.output_shapes.items()}
    network = types.SimpleNamespace(apply=lambda *_: {"logits": outputs["logits"][None]})
    monkeypatch.setattr(
        ssd_jax, "load", lambda _: types.SimpleNamespace(network=network, weights={})
    )
    sums = jax.jit(functools.partial(image_sums, config, blueprint))
    objects = ssd_jax.pad_objects([[0.1, 0.1, 0.5, 0.5]], [1], size=1)
    assert sums(outputs, objects, PICTURE)["localization"] == 7


def test_the_moving_average_is_what_loads_and_training_goes_on_without_it(tmp_path):
    example = load_config(EXAMPLES / "moving_average.py")
    config = small("moving_average", optimizer=functools.partial(example.optimizer, decay=0.5))
    config = dataclasses.replace(config, checkpoint_every=1)
    scored = train(config, workdir=tmp_path).detector.weights
    name = "box_heads.0.conv.kernel"
    before, last = (checkpoints.restore(tmp_path, step) for step in (5, 6))
    average = (before.weights[name] + last.optimizer[f"trained/{name}"]) / 2
    for weights in scored, ssd_jax.load(tmp_path).weights:
        np.testing.assert_allclose(weights[name], average, atol=1e-7)
    shutil.rmtree(tmp_path / "checkpoints/6")
    train(config, workdir=tmp_path)
    jax.tree.map(np.testing.assert_array_equal, checkpoints.restore(tmp_path), last)


def test_the_callback_logs_its_figure_and_stops(tmp_path):
    (watch,) = load_config(EXAMPLES / "early_stopping.py").callbacks
    callbacks = [functools.partial(watch, enough=1e9)]
    train(tiny.get_config(callbacks=callbacks, evaluate_every=2, log_every=10), workdir=tmp_path)
    last = read_journal(tmp_path)[-1]
    assert last["step"] == 2 and 0 < last["score_on_nothing"] < 1


@pytest.mark.usefixtures("optimized")
def test_a_loop_of_ones_own_learns_on_two_devices():
    command = sys.executable, EXAMPLES / "own_loop.py", "--data=builtin:shapes", "--config=shapes"
    variables = os.environ | {"JAX_NUM_CPU_DEVICES": "2", "JAX_DISABLE_MOST_OPTIMIZATIONS": "0"}
    output = subprocess.check_output([*command, "--steps=100"], env=variables, text=True)
    assert float(output.split()[-1]) > 0.5
