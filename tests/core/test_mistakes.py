"""Each mistake gives a right result or an error that names its cause."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import ssd_jax
from ssd_jax import Objects, PriorSpec, UserError
from ssd_jax.core.parts import call_part

SPEC = PriorSpec.points(64, steps=(16, 32), cells_wide=1.5)
PRIORS, LEVELS = ssd_jax.make_priors(SPEC), ssd_jax.prior_levels(SPEC)
OBJECTS = ssd_jax.pad_objects([[0.1, 0.1, 0.5, 0.6]], [1], size=2)
IN_PIXELS = OBJECTS._replace(boxes=64 * OBJECTS.boxes)
OFFSETS, LOGITS = jnp.ones((20, 4)), jnp.zeros((20, 3))
KEY = jax.random.key(0)


def loss(objects=OBJECTS, priors=PRIORS, **parts):
    return jax.jit(functools.partial(ssd_jax.multibox_loss, levels=LEVELS, **parts))(
        OFFSETS, LOGITS, objects, priors
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: ssd_jax.match(OBJECTS, 64 * PRIORS), "priors look like pixels"),
        (lambda: ssd_jax.match_adaptive(OBJECTS, 64 * PRIORS, LEVELS), "priors look like pixels"),
        (lambda: ssd_jax.detect(OFFSETS, LOGITS, 64 * PRIORS), "priors look like pixels"),
        (lambda: ssd_jax.match(IN_PIXELS, PRIORS), "objects look like pixels"),
        (lambda: ssd_jax.match(Objects(OBJECTS[0], 0 * OBJECTS[1], OBJECTS[2]), PRIORS), "from 1"),
        (lambda: ssd_jax.Augmentation()(KEY, np.ones((8, 8, 3)), IN_PIXELS), "look like pixels"),
        (lambda: ssd_jax.Augmentation()(KEY, np.full((8, 8, 3), 0.5), OBJECTS), "by 255"),
        (lambda: ssd_jax.nms(PRIORS, LOGITS[:, 0], 45), "between 0 and 1, and is 45"),
        (lambda: ssd_jax.detect(OFFSETS, LOGITS, PRIORS, nms_threshold=45), "nms_threshold"),
        (lambda: loss(matcher=lambda objects: None), "It gets 2 arguments"),
        (lambda: loss(matcher=lambda objects, priors, level: None), "may name: levels"),
        (lambda: loss(matcher=lambda objects, priors: priors), "must return ssd_jax.Matches"),
        (lambda: loss(matcher=lambda o, p: ssd_jax.match(o, p[:5])), r"index has the shape \[5\]"),
        (lambda: loss(class_loss=lambda logits, labels: labels), r"\[20\], where one number"),
        (lambda: loss(matcher=weighted(soft_targets=0.5)), "confidence_loss would ignore"),
    ],
)
def test_it_is_named(mistake, message):
    with pytest.raises(UserError, match=message):
        mistake()


@pytest.mark.slow
def test_under_jit_pixels_give_no_finite_loss():
    assert np.isfinite(loss().localization)
    assert np.isnan(loss(objects=IN_PIXELS).localization)
    assert np.isnan(loss(priors=64 * PRIORS).localization)


def weighted(**values):
    def matcher(objects, priors):
        extras = {name: jnp.full(len(priors), value) for name, value in values.items()}
        return ssd_jax.match(objects, priors)._replace(**extras)

    return matcher


@pytest.mark.slow
@pytest.mark.parametrize("box_loss", [ssd_jax.localization_loss, ssd_jax.giou_loss])
def test_a_matchers_weights_scale_the_box_loss(box_loss):
    light = loss(matcher=weighted(box_weights=0.25), box_loss=box_loss)
    assert light.localization == pytest.approx(0.25 * loss(box_loss=box_loss).localization)


@pytest.mark.slow
def test_a_score_that_equals_its_soft_target_costs_nothing():
    """Every score is a half, which costs each background score a quarter of log 2."""
    found = loss(matcher=weighted(soft_targets=0.5), class_loss=ssd_jax.quality_focal_loss)
    assert found.confidence == pytest.approx((40 - found.positives) * np.log(2) / 4)


def test_a_partial_keeps_its_own_keywords():
    assert call_part(functools.partial(lambda x, levels: levels, levels=1), 0, levels=2) == 1


@pytest.mark.slow
@pytest.mark.parametrize("matcher", [ssd_jax.match, ssd_jax.match_adaptive])
def test_a_wrapper_that_passes_everything_on_changes_nothing(matcher):
    assert loss(matcher=lambda *args, **kwargs: matcher(*args, **kwargs)) == loss(matcher=matcher)


def test_point_priors_keep_their_pixels_at_another_input_size():
    assert SPEC.fit((128, 128), [(8, 8), (4, 4)]) == PriorSpec.points(128, (16, 32), 1.5)
    assert SPEC.fit((100, 100), [(7, 7), (4, 4)]) == PriorSpec.points(100, (16, 32), 1.5)
