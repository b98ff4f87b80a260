"""Each mistake gives a right result or an error that names its cause."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import ssd_jax
from ssd_jax import Objects, PriorSpec, UserError, augment
from ssd_jax.core.parts import call_part

SPEC = PriorSpec.points(64, steps=(16, 32), cells_wide=1.5)
PRIORS, LEVELS = ssd_jax.make_priors(SPEC), ssd_jax.prior_levels(SPEC)
OBJECTS = ssd_jax.pad_objects([[0.1, 0.1, 0.5, 0.6]], [1], size=2)
IN_PIXELS = OBJECTS._replace(boxes=64 * OBJECTS.boxes)
OFFSETS, LOGITS = jnp.ones((20, 4)), jnp.zeros((20, 3))
CORNERS, PROBABILITIES = ssd_jax.to_corners(PRIORS), np.tile([0.7, 0.2, 0.1], (20, 1))
LABEL_3 = ssd_jax.pad_objects([[0.1, 0.1, 0.5, 0.6]], [3], size=2)
KEY = jax.random.key(0)


def with_box(*box):
    return OBJECTS._replace(boxes=np.array([box, box]))


def confidence_with_label_3(logits):
    return ssd_jax.multibox_loss(OFFSETS, logits, LABEL_3, PRIORS).confidence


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
        (lambda: ssd_jax.nms(CORNERS, LOGITS[:, 0], 45), "between 0 and 1, and is 45"),
        (lambda: ssd_jax.detect(OFFSETS, LOGITS, PRIORS, nms_threshold=45), "nms_threshold"),
        (lambda: ssd_jax.multibox_loss(OFFSETS, LOGITS, LABEL_3, PRIORS), "label 3,.* 2 classes"),
        (lambda: jax.jit(jax.grad(confidence_with_label_3))(LOGITS), "label 3,.* 2 classes"),
        (lambda: ssd_jax.confidence_loss(LOGITS, np.full(20, 3)), "label 3,.* 2 classes"),
        (lambda: ssd_jax.confidence_loss(LOGITS, np.full(20, -100)), "label -100"),
        (lambda: jax.jit(ssd_jax.confidence_loss)(LOGITS, np.ones(20)), "must be integers"),
        (lambda: ssd_jax.quality_focal_loss(LOGITS, np.full(20, 3), CORNERS, CORNERS), "label 3"),
        (lambda: ssd_jax.confidence_loss(PROBABILITIES, np.ones(20, int)), "probabilities"),
        (lambda: ssd_jax.detect(OFFSETS, PROBABILITIES, PRIORS), "probabilities"),
        (lambda: ssd_jax.detect(LOGITS, OFFSETS, PRIORS), r"not \[20, 3\] and \[20, 4\]"),
        (lambda: ssd_jax.detect(OFFSETS, LOGITS, PRIORS, max_per_class=0), "at least 1"),
        (lambda: loss(priors=PRIORS[:16]), r"16 priors need offsets \[16, 4\]"),
        (lambda: ssd_jax.detect(OFFSETS[None], LOGITS[None], PRIORS), "jax.vmap"),
        (lambda: ssd_jax.nms(CORNERS[None], LOGITS[None, :, 0]), "jax.vmap"),
        (lambda: loss(objects=jax.tree.map(lambda x: x[None], OBJECTS)), "jax.vmap"),
        (lambda: ssd_jax.Augmentation()(KEY, np.ones((2, 8, 8, 3)), OBJECTS), "jax.vmap"),
        (lambda: ssd_jax.match(PRIORS, OBJECTS), "must be ssd_jax.Objects"),
        (lambda: ssd_jax.match(OBJECTS, CORNERS), "to_centers"),
        (lambda: ssd_jax.iou(OBJECTS.boxes, PRIORS), "to_corners"),
        (lambda: ssd_jax.nms(PRIORS, LOGITS[:, 0]), "to_corners"),
        (lambda: ssd_jax.match(with_box(0.5, 0.5, 0.2, 0.2), PRIORS), "not in the order"),
        (lambda: ssd_jax.match(with_box(0, 0, np.nan, 1), PRIORS), "not finite"),
        (lambda: jax.jit(ssd_jax.match_adaptive)(OBJECTS, PRIORS, LEVELS), "must not be traced"),
        (lambda: ssd_jax.match_adaptive(OBJECTS, PRIORS, LEVELS[:16]), "16 levels for 20 priors"),
        (lambda: ssd_jax.smooth_l1(OFFSETS, OFFSETS, beta=0), "above 0"),
        (lambda: ssd_jax.voted_box(CORNERS[0], CORNERS, LOGITS[:, 0], 45), "and is 45"),
        (lambda: ssd_jax.Augmentation()(KEY, np.ones((3, 8, 8)), OBJECTS), r"not \[3, 8, 8\]"),
        (lambda: ssd_jax.Augmentation()(KEY, np.eye(3)[None] * 4 - 2, OBJECTS), "normalised"),
        (lambda: augment.distort_colors(KEY, np.full((8, 8, 3), 0.5)), "by 255"),
        (lambda: augment.sample_crop(KEY, IN_PIXELS), "look like pixels"),
        (lambda: augment.sample_zoom_out(KEY, probability=50), "and is 50"),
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


@pytest.mark.slow
def test_under_jit_a_label_past_the_classes_gives_no_finite_loss():
    assert np.isnan(loss(objects=LABEL_3).confidence)


@pytest.mark.slow
def test_what_only_resembles_a_mistake_is_accepted():
    padding = np.array([[0.1, 0.1, 0.5, 0.6], [99, np.nan, 0, 0]]), np.array([2, 99])
    objects = Objects(*padding, OBJECTS.valid)
    wide = ssd_jax.make_priors(PriorSpec.points(64, steps=(16, 32), cells_wide=5))
    uniform = jnp.full((20, 3), 1 / 3)
    total = jax.jit(lambda x: ssd_jax.multibox_loss(x, uniform, objects, wide))(OFFSETS)
    assert np.isfinite(total.confidence)
    closed_over = functools.partial(augment.distort_colors, image=jnp.full((2, 2, 3), 9.0))
    assert jax.eval_shape(closed_over, KEY).shape == (2, 2, 3)
    dark = np.uint8(np.indices((8, 8, 3)).sum(axis=0) % 2)
    assert ssd_jax.Augmentation()(KEY, dark, OBJECTS, (5, 5))[0].shape == (5, 5, 3)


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
