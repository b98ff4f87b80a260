"""The examples. The one that runs an exported model is tested beside the export command."""

import functools
import runpy
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np

import ssd_jax
from ssd_jax.training import load_config

EXAMPLES = Path(__file__).parents[1] / "examples"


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
