"""Every public function on a sharded batch, against one device.

`test_sharding.py` runs this file in a process with two CPU devices. It needs only jax, chex, pytest
and hypothesis, so that it can also run with a JAX that the other dependencies do not support.
"""

import contextlib
import functools
import re
from types import SimpleNamespace
from unittest import mock

import chex
import jax
import numpy as np
import pytest
from jax.sharding import AxisType, NamedSharding

import ssd_jax as ssd
from ssd_jax import augment

SPEC = ssd.PriorSpec.points(64, steps=(16, 32), cells_wide=1.5)
LEVELS = ssd.prior_levels(SPEC)
MODERN = {
    "matcher": ssd.match_adaptive,
    "box_loss": ssd.giou_loss,
    "class_loss": functools.partial(ssd.quality_focal_loss, contrast=0.5),
    "levels": LEVELS,
}


def with_gradient(function, *names):
    """Also returns the gradient of the sum of the float results, by the named arrays."""

    def total(arrays, x):
        result = function(SimpleNamespace(**vars(x) | arrays))
        return sum(y.sum() for y in jax.tree.leaves(result) if y.dtype == "float32"), result

    return lambda x: jax.grad(total, has_aux=True)({name: vars(x)[name] for name in names}, x)


def loss(x, **parts):
    return ssd.multibox_loss(x.offsets, x.logits, x.objects, x.priors, **parts)


# Each public function, called on the arrays of one image. A word after the name marks a variant.
TABLE = {
    "make_priors": lambda x: ssd.make_priors(SPEC) + x.offsets,
    "to_corners": lambda x: ssd.to_corners(x.boxes),
    "to_centers": lambda x: ssd.to_centers(x.boxes),
    "iou": lambda x: ssd.iou(x.boxes, ssd.to_corners(x.priors)),
    "encode": lambda x: ssd.encode(x.boxes, x.priors),
    "decode": lambda x: ssd.decode(x.offsets, x.priors),
    "match": lambda x: ssd.match(x.objects, x.priors),
    "match_adaptive": lambda x: ssd.match_adaptive(x.objects, x.priors, LEVELS),
    "targets": lambda x: ssd.targets(x.objects, x.priors, x.matches),
    "smooth_l1": lambda x: ssd.smooth_l1(x.offsets, x.boxes),
    "localization_loss": lambda x: ssd.localization_loss(x.offsets, x.boxes, x.labels > 0),
    "giou_loss": lambda x: ssd.giou_loss(None, None, x.labels > 0, x.boxes, x.boxes + 0.1),
    "hard_negatives": lambda x: ssd.hard_negatives(x.scores, x.labels),
    "confidence_loss": lambda x: ssd.confidence_loss(x.logits, x.labels),
    "quality_focal_loss": lambda x: ssd.quality_focal_loss(x.logits, x.labels, x.boxes, x.boxes),
    "multibox_loss": loss,
    "multibox_loss modern": functools.partial(loss, **MODERN),
    "softmax_scores": lambda x: ssd.softmax_scores(x.logits),
    "sigmoid_scores": lambda x: ssd.sigmoid_scores(x.logits),
    "nms": lambda x: ssd.nms(x.boxes, x.scores, max_out=5),
    "voted_box": lambda x: ssd.voted_box(x.boxes[0], x.boxes, x.scores, 0.2),
    "detect": lambda x: ssd.detect(x.offsets, x.logits, x.priors, max_detections=5, vote=True),
    "sample_zoom_out": lambda x: augment.sample_zoom_out(x.key),
    "sample_crop": lambda x: augment.sample_crop(x.key, x.objects),
    "crop_objects": lambda x: augment.crop_objects(x.objects, x.boxes[0]),
    "resample": lambda x: augment.resample(x.image, x.boxes[0], (3, 5)),
    "distort_colors": lambda x: augment.distort_colors(x.key, x.image),
    "Augmentation": lambda x: ssd.Augmentation()(x.key, x.image, x.objects, (3, 5), x.extent),
}
DIFFERENTIATED = {
    "boxes": "to_corners, to_centers, iou, encode, giou_loss, voted_box",
    "offsets": "decode, smooth_l1, localization_loss",
    "logits": "confidence_loss, quality_focal_loss, softmax_scores, sigmoid_scores",
    "offsets logits": "multibox_loss, multibox_loss modern, detect",
}
for arrays, names in DIFFERENTIATED.items():
    TABLE |= {name: with_gradient(TABLE[name], *arrays.split()) for name in names.split(", ")}
ON_THE_HOST = {"pad_objects", "prior_levels"}  # these take no JAX arrays
OF_A_BATCH = {"mean_loss"}  # this has a test of its own

WAY = "how", "axis_type", "set_mesh", "plain"
COMMUNICATION = r"\b(all-gather|all-reduce|all-to-all|collective-\w+|reduce-scatter)(?:-start)?\("


def make_batch(size=4):
    rng = np.random.default_rng(0)

    def boxes(count):
        corner = rng.uniform(0, 0.5, (size, count, 2))
        return np.float32(np.dstack([corner, corner + rng.uniform(0.1, 0.5, corner.shape)]))

    valid = np.arange(3) < np.arange(size)[:, None]  # each image has another number of objects
    index, scores = rng.integers(0, 3, (size, 20)), rng.random((size, 20), np.float32)
    return {
        "key": jax.random.split(jax.random.key(0), size),
        "image": rng.integers(0, 256, (size, 6, 7, 3), np.uint8),
        "extent": rng.integers(4, 7, (size, 2)),
        "objects": ssd.Objects(boxes(3), rng.integers(1, 3, (size, 3)), valid),
        "matches": ssd.Matches(index, scores, scores > 0.5),
        "offsets": rng.standard_normal((size, 20, 4), np.float32),
        "logits": rng.standard_normal((size, 20, 3), np.float32),
        "labels": rng.choice([0, 0, 0, 0, 0, 0, 0, 1, 2], (size, 20)),
        "boxes": boxes(20),
        "scores": scores,
    }


def whole_table():
    """One program for all functions compiles far faster than one for each. It is traced afresh."""
    priors = ssd.make_priors(SPEC)

    def one_image(arrays):
        x = SimpleNamespace(**arrays, priors=priors)
        return {name: function(x) for name, function in TABLE.items()}

    return jax.vmap(one_image)


@functools.cache
def on_one_device():
    return jax.device_get(jax.jit(whole_table())(make_batch()))


def forms(plain):
    """Makes the CPU run the plain forms, as an accelerator does, or leaves it its own."""
    if not plain:
        return contextlib.nullcontext()
    return mock.patch.object(jax.lax, "platform_dependent", lambda *x, default, **_: default(*x))


@contextlib.contextmanager
def sharded_batch(axis_type, set_mesh, devices=2):
    mesh = jax.make_mesh((devices,), ("d",), (AxisType[axis_type],))
    with jax.set_mesh(mesh) if set_mesh else contextlib.nullcontext():
        yield mesh, jax.device_put(make_batch(), NamedSharding(mesh, jax.P("d")))


def assert_close(found, expected):
    chex.assert_trees_all_close(jax.device_get(found), expected, rtol=1e-4, atol=1e-4)


def lowered(how, mesh, batch):
    """Returns the table as a program, and the batch in the form that the program takes."""
    table, split = whole_table(), jax.P("d")
    if how == "pmap":
        halves = jax.tree.map(lambda x: x.reshape(2, 2, *x.shape[1:]), make_batch())
        return jax.pmap(table).lower(halves), halves
    if how == "shard_map":
        table = jax.shard_map(table, mesh=mesh, in_specs=split, out_specs=split)
    return jax.jit(table).lower(batch), batch


@pytest.mark.parametrize(
    WAY,
    [
        ("jit", "Explicit", False, False),
        ("jit", "Auto", False, True),
        ("shard_map", "Explicit", True, False),
        ("pmap", "Auto", False, True),
    ],
)
def test_results_are_one_devices_and_need_no_communication(how, axis_type, set_mesh, plain):
    expected = on_one_device()
    with forms(plain), sharded_batch(axis_type, set_mesh) as (mesh, batch):
        program, batch = lowered(how, mesh, batch)
        compiled = program.compile()
        found = jax.device_get(compiled(batch))
    assert re.findall(COMMUNICATION, compiled.as_text()) == []
    if how == "pmap":
        found = jax.tree.map(np.concatenate, found)
    assert_close(found, expected)


@pytest.mark.parametrize(
    WAY,
    [
        ("jit", "Explicit", True, True),
        ("jit", "Auto", True, False),
        ("shard_map", "Explicit", False, True),
        ("pmap", "Auto", False, False),
    ],
)
def test_the_other_ways_give_a_program(how, axis_type, set_mesh, plain):
    """JAX refuses a sharding before it compiles, and compiling takes most of the time."""
    with forms(plain), sharded_batch(axis_type, set_mesh) as (mesh, batch):
        assert "mhlo.num_partitions = 2" in lowered(how, mesh, batch)[0].as_text()


@pytest.mark.parametrize("name", ["match", "match_adaptive"])
@pytest.mark.parametrize("plain", [False, True])
def test_only_a_cpu_loops_on_the_data_and_does_so_on_a_mesh_of_one_device(name, plain):
    def matches(objects):
        return TABLE[name](SimpleNamespace(objects=objects, priors=ssd.make_priors(SPEC)))

    with forms(plain), sharded_batch("Explicit", False, devices=1) as (_, batch):
        program = jax.make_jaxpr(jax.vmap(matches))(batch["objects"])
    assert ("= while[" in str(program)) != plain  # a loop of fixed length is a `scan`


@pytest.mark.parametrize("set_mesh", [False, True])
def test_the_mean_loss_and_its_gradient_are_one_devices(set_mesh):
    def step(batch):
        priors, weights = ssd.make_priors(SPEC), jax.numpy.array([1.0, 2, 3])

        def class_loss(logits, labels):  # a user's part, which closes over an array
            return ssd.confidence_loss(logits * weights, labels)

        def mean(outputs):
            each = functools.partial(ssd.multibox_loss, priors=priors, class_loss=class_loss)
            return ssd.mean_loss(jax.vmap(each)(*outputs, batch["objects"]))

        return jax.value_and_grad(mean)((batch["offsets"], batch["logits"]))

    expected = jax.device_get(jax.jit(step)(make_batch()))
    with sharded_batch("Explicit", set_mesh) as (_, batch):
        compiled = jax.jit(step).lower(batch).compile()
        assert set(re.findall(COMMUNICATION, compiled.as_text())) == {"all-reduce"}
        assert_close(compiled(batch), expected)


def test_a_function_for_scores_may_close_over_an_array_on_the_mesh():
    with sharded_batch("Explicit", True) as (_, batch):
        priors, second = ssd.make_priors(SPEC), jax.numpy.array([0.0, 1])

        def labels(offsets, logits):
            found = ssd.detect(
                offsets, logits, priors, max_detections=1, scores=lambda x: second + 0 * x[:, 1:]
            )
            return found.labels

        found = jax.jit(jax.vmap(labels))(batch["offsets"], batch["logits"])
    assert found.tolist() == [[2]] * 4


def test_sharded_arrays_also_work_outside_jit():
    expected = on_one_device()["decode"][1]
    with sharded_batch("Explicit", False) as (_, batch):
        found = jax.vmap(ssd.decode, (0, None))(batch["offsets"], ssd.make_priors(SPEC))
    assert_close(found, expected)
