"""Export to serialized StableHLO, through `jax.export`."""

import dataclasses
import functools
import json
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.export import Exported

from ssd_jax.export.check import Runner, first_image
from ssd_jax.inference.detector import Detector
from ssd_jax.inference.overlaps import same_object
from ssd_jax.models import Blueprint

PLATFORMS = ("cpu", "cuda", "tpu")

Arrays = dict[str, jax.Array]


def resize(blueprint: Blueprint) -> Exported:
    """Returns the stage from an image of any size to `pixels`, and the `size` that scales boxes."""

    def stage(image: jax.Array) -> Arrays:
        height, width = blueprint.preprocess.size
        pixels = image.astype(jnp.float32)
        if blueprint.preprocess.tones:
            low, high = blueprint.preprocess.tones
            pixels = jnp.nan_to_num(pixels, nan=low).clip(low, high)
            pixels = jnp.round((pixels - low) * (255 / (high - low)))
        for shape in (image.shape[0], width, 3), (height, width, 3):
            antialias = blueprint.preprocess.antialias
            pixels = jax.image.resize(pixels, shape, "bilinear", antialias=antialias)
            if antialias:  # Pillow rounds after each axis
                pixels = jnp.floor(pixels + 0.5)
        size = jnp.stack([jnp.asarray(side) for side in image.shape[1::-1] * 2])
        return {"pixels": pixels[None], "size": size.astype(jnp.float32)}

    return _export(stage, _any_image(blueprint))


def network(detector: Detector) -> Exported:
    """Returns the stage from `pixels` to `offsets`, `logits` and any further outputs."""
    stage = functools.partial(detector.network.apply, detector.weights)
    return _export(stage, _floats(1, *detector.blueprint.preprocess.size, 3))


def detection(blueprint: Blueprint) -> Exported:
    """Returns the stage from the network's outputs and `size` to padded detections in pixels."""
    # The format has no metadata, so the names and the thresholds are further outputs.
    classes = np.frombuffer(json.dumps(blueprint.classes).encode(), np.uint8)
    limits = {"threshold": blueprint.threshold, "same_object": same_object(blueprint.detection)}
    shapes = blueprint.output_shapes

    def stage(*inputs: jax.Array) -> Arrays:
        *outputs, size = inputs
        found = blueprint.detect(first_image(dict(zip(shapes, outputs, strict=True))))
        return found._asdict() | {
            "boxes": found.boxes * size,
            "classes": jnp.asarray(classes),
            **{name: jnp.float32(limit) for name, limit in limits.items() if limit is not None},
        }

    return _export(stage, *(_floats(1, *shape) for shape in shapes.values()), _floats(4))


def join(
    resize: Exported, network: Exported, detection: Exported, blueprint: Blueprint
) -> Exported:
    """Returns the three stages joined into one model."""

    def detect(image: jax.Array) -> Arrays:
        resized = resize.call(image)
        outputs = network.call(resized["pixels"])
        return detection.call(*(outputs[name] for name in blueprint.output_shapes), resized["size"])

    return _export(detect, _any_image(blueprint))


def serialize(model: Exported, blueprint: Blueprint, stamp: str = "") -> bytes:
    """Returns a model's bytes, with the stamp as the name of its function."""
    return bytes(dataclasses.replace(model, fun_name=stamp).serialize())


def load(content: bytes) -> Runner:
    """Returns a function that runs a serialized model."""
    call = jax.export.deserialize(bytearray(content)).call
    return lambda *inputs: jax.device_get(call(*inputs))


def _export(function: Callable[..., Arrays], *inputs: Any) -> Exported:
    """Returns a function exported for every platform, without the paths of the user's files."""
    # By default each operation carries its Python traceback, with the paths of the user's files.
    limit = jax.config.values["jax_traceback_in_locations_limit"]
    jax.config.update("jax_traceback_in_locations_limit", 0)
    try:
        return jax.export.export(jax.jit(function), platforms=PLATFORMS)(*inputs)
    finally:
        jax.config.update("jax_traceback_in_locations_limit", limit)


def _any_image(blueprint: Blueprint) -> jax.ShapeDtypeStruct:
    dtype = jnp.float32 if blueprint.preprocess.tones else jnp.uint8
    return jax.ShapeDtypeStruct(jax.export.symbolic_shape("height, width, 3"), dtype)


def _floats(*shape: int) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct(shape, jnp.float32)
