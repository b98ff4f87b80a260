import functools

import jax
import numpy as np
import pytest

import ssd_jax
from ssd_jax.pages.explain.watching import watch
from ssd_jax.training import Config
from tests.pages.explain.untrained import CLASSES, SETTINGS


def objective(offsets, logits, objects, priors, matcher, box_loss):
    """Matches within a `jit` of its own, takes the box loss twice, and has no class loss."""
    positive = jax.jit(matcher)(objects, priors).positive
    twice = sum(box_loss(offsets, 0 * offsets + target, positive) for target in (0.5, 2))
    return {"localization": twice, "positives": positive.sum()}


@pytest.mark.slow
def test_only_a_part_that_ran_once_is_noted():
    matcher = functools.partial(ssd_jax.match, threshold=0.3, force_best=False)
    config = Config(**SETTINGS | {"matcher": matcher}, objective=objective, box_weight=3.0)
    blueprint = config.blueprint(CLASSES)
    outputs = {name: np.zeros(shape, np.float32) for name, shape in blueprint.output_shapes.items()}
    objects = ssd_jax.pad_objects([[0.1, 0.1, 0.5, 0.6]], [1], 4)
    watched = watch(config, blueprint, outputs, objects, np.zeros((64, 96, 3), np.float32))

    assert watched.calls.keys() == {"matcher"}
    call = watched.calls["matcher"]
    assert (call.function, call.settings) == (ssd_jax.match, matcher.keywords)
    np.testing.assert_array_equal(watched.gradients["offsets"].any(axis=1), call.result.positive)
    assert watched.loss == pytest.approx(3 * 4 * (0.125 + 1.5))
