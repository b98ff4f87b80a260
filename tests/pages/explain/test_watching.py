import functools
import types

import jax
import numpy as np
import pytest

import ssd_jax
from ssd_jax.pages.explain import watching
from ssd_jax.pages.explain.watching import watch
from ssd_jax.training import Config
from tests.pages.explain.untrained import CLASSES, SETTINGS


def objective(offsets, logits, objects, priors, matcher, box_loss):
    """Matches within a `jit` of its own, takes the box loss twice, and has no class loss."""
    positive = jax.jit(matcher)(objects, priors).positive
    twice = sum(box_loss(offsets, 0 * offsets + target, positive) for target in (0.5, 2))
    return {"localization": twice, "positives": positive.sum()}


def mapped(offsets, logits, objects, priors, matcher, box_loss):
    """Takes the box loss within a `vmap` of its own."""
    positive = matcher(objects, priors).positive
    losses = jax.vmap(lambda target: box_loss(offsets, 0 * offsets + target, positive))
    return {"localization": losses(np.array([0.5, 2])).sum(), "positives": positive.sum()}


def watch_one_object(config):
    blueprint = config.blueprint(CLASSES)
    outputs = {name: np.zeros(shape, np.float32) for name, shape in blueprint.output_shapes.items()}
    objects = ssd_jax.pad_objects([[0.1, 0.1, 0.5, 0.6]], [1], 4)
    return watch(config, blueprint, outputs, objects, np.zeros((64, 96, 3), np.float32))


@pytest.mark.slow
@pytest.mark.parametrize("own", [objective, mapped])
def test_only_a_part_that_ran_once_is_noted(own):
    matcher = functools.partial(ssd_jax.match, threshold=0.3, force_best=False)
    config = Config(**SETTINGS | {"matcher": matcher}, objective=own, box_weight=3.0)
    watched = watch_one_object(config)

    assert watched.calls.keys() == {"matcher"}
    call = watched.calls["matcher"]
    assert (call.function, call.settings) == (ssd_jax.match, matcher.keywords)
    np.testing.assert_array_equal(watched.gradients["offsets"].any(axis=1), call.result.positive)
    assert watched.loss == pytest.approx(3 * 4 * (0.125 + 1.5))


@pytest.mark.slow
def test_the_compiled_objective_never_calls_the_host(monkeypatch):
    """On one core, a host callback and the main thread can wait for each other for ever."""
    programs = []

    def jit(function):
        def run(*arguments):
            lowered = jax.jit(function).lower(*arguments)
            programs.append(lowered.as_text())
            assert "callback" not in programs[-1]
            return lowered.compile()(*arguments)

        return run

    monkeypatch.setattr(watching, "jax", types.SimpleNamespace(**vars(jax) | {"jit": jit}))
    watched = watch_one_object(Config(**SETTINGS))
    assert len(programs) == 1
    assert watched.calls.keys() == {"matcher", "box_loss", "class_loss"}
