"""Checks that an exported model computes what JAX does, and raises a `UserError` if not.

A trained model detects nothing in a synthetic image. So resizing, the network and detection are
each compared alone, on input that exercises them, before the whole model is.
"""

from collections.abc import Callable, Mapping
from typing import Any

import jax
import numpy as np

from ssd_jax.core.errors import UserError
from ssd_jax.data import read_image
from ssd_jax.inference.detector import Detector
from ssd_jax.models import Blueprint, Preprocess

Outputs = Mapping[str, np.ndarray]
Runner = Callable[..., Outputs]

TOLERANCE = 2e-4
FLIPPED_SHARE = 0.02  # rounding can decide between near-equal scores, or at a threshold


def resize(run: Runner, detector: Detector) -> None:
    """Raises `UserError` unless the stage resizes as `Preprocess` does, within one level of 255."""
    preprocess = detector.blueprint.preprocess
    height, width = preprocess.size
    for size in (2 * height + 7, 3 * width // 2), (height // 3, width // 2 + 1):
        image = _test_image(preprocess, *size)
        expected = preprocess.apply(read_image(image, tones=preprocess.tones))
        _require_close("resized pixels", run(image)["pixels"], expected[None], 1)


def network(run: Runner, detector: Detector) -> None:
    """Raises `UserError` unless the exported network's outputs equal JAX's for every prior."""
    pixels = _test_pixels(*detector.blueprint.preprocess.size)[None].astype(np.float32)
    expected = jax.device_get(jax.jit(detector.network.apply)(detector.weights, pixels))
    found = run(pixels)
    for name in detector.blueprint.output_shapes:
        values = expected[name]
        if not np.isfinite(values).all():
            raise UserError(f"The model's {name} are not finite in JAX, so nothing was exported.")
        _require_close(name, found[name], values, TOLERANCE * max(1, np.abs(values).max()))


def detection(run: Runner, blueprint: Blueprint) -> None:
    """Raises `UserError` unless the stage finds JAX's detections in random network outputs."""
    rng, detect = np.random.default_rng(0), jax.jit(blueprint.detect)
    size = np.array([640, 480, 640, 480], np.float32)
    for doubt in 0, 4, 8, 30:
        shapes = blueprint.output_shapes.items()
        outputs = {name: rng.standard_normal(shape, np.float32) for name, shape in shapes}
        outputs["logits"][:, 1:] -= doubt
        _require_same(run(*(x[None] for x in outputs.values()), size), detect(outputs), size)


def whole(run: Runner, run_resize: Runner, run_network: Runner, blueprint: Blueprint) -> None:
    """Raises `UserError` unless the joined model finds what JAX does in its network's outputs."""
    image = _test_image(blueprint.preprocess, 401, 533)
    outputs = _finite(run_network(run_resize(image)["pixels"]))
    expected = jax.jit(blueprint.detect)(first_image(outputs))
    _require_same(run(image), expected, np.array([533, 401, 533, 401]))


def fixed(run: Runner, run_network: Runner, blueprint: Blueprint) -> None:
    """Raises `UserError` unless a `--fixed` model's boxes and scores equal JAX's decoding."""
    pixels = _test_pixels(*blueprint.preprocess.size)[None].astype(np.float32)
    outputs = first_image(_finite(run_network(pixels)))
    boxes, scores = jax.device_get(jax.jit(blueprint.decode)(outputs))
    boxes = boxes.clip(0, 1) if blueprint.detection.clip_first else boxes
    found = first_image(run(pixels.transpose(0, 3, 1, 2)))
    _require_close("boxes", found["boxes"], boxes, TOLERANCE * max(1, np.abs(boxes).max()))
    _require_close("scores", found["scores"], scores, TOLERANCE)


def in_a_batch(run: Runner, batch: int, takes_image: bool) -> Runner:
    """Returns a function that runs a batched stage on one image, so that it can be checked.

    The image comes last in a batch of different ones, which shows if a stage mixes up its images.
    """

    def single(*inputs: np.ndarray) -> Outputs:
        ones = (x[None] if takes_image else x for x in inputs)
        filled = ([x[:, ::-1]] * (batch - 1) + [x] if x.ndim > 1 else [x] for x in ones)
        found = run(*map(np.concatenate, filled))
        if "counts" in found:
            return by_image(found)[-1]
        return {name: values[-1:] if values.ndim > 1 else values for name, values in found.items()}

    return single


def by_image(outputs: Outputs) -> list[Outputs]:
    """Returns a batch's outputs for each image, without the padding of its detections."""
    rows = {name: values for name, values in outputs.items() if name != "counts"}
    counts = outputs.get("counts", [None] * len(next(iter(rows.values()))))
    return [{name: v[i, :count] for name, v in rows.items()} for i, count in enumerate(counts)]


def first_image(outputs: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the outputs for the first image of a batch."""
    return {name: batch[0] for name, batch in outputs.items()}


def _finite(outputs: Outputs) -> Outputs:
    if not all(np.isfinite(values).all() for values in outputs.values()):
        raise _differs("its outputs overflow at this precision")
    return outputs


def _test_image(preprocess: Preprocess, height: int, width: int) -> np.ndarray:
    """Returns a synthetic input for a whole exported model.

    For a run with an intensity range, it holds floats that reach past both ends of that range.
    """
    if not preprocess.tones:
        return _test_pixels(height, width)
    low, high = preprocess.tones
    return (low + (_test_pixels(height, width) - 20.0) * (high - low) / 211).astype(np.float32)


def _test_pixels(height: int, width: int) -> np.ndarray:
    """Returns noisy coloured squares, since a flat image would give many priors equal scores."""
    rng = np.random.default_rng(0)
    tiles = rng.integers(0, 192, (5, 6, 3))
    tiles = tiles[np.arange(height) * 5 // height][:, np.arange(width) * 6 // width]
    return (tiles + rng.integers(0, 64, tiles.shape)).astype(np.uint8)


def _require_close(name: str, found: np.ndarray, expected: np.ndarray, limit: float) -> None:
    if found.shape != expected.shape:
        raise _differs(f"its {name} have the shape {found.shape}, not {expected.shape}")
    if not (error := np.abs(found - expected).max()) <= limit:
        raise _differs(f"its {name} are off by up to {error:.3g}")


def _require_same(found: Outputs, expected: Any, size: np.ndarray) -> None:
    """Raises unless nearly all detections agree, in any order, since near-equal scores may swap."""
    ours, theirs = _rows(found, size), _rows(jax.device_get(expected)._asdict(), 1)
    if (np.diff(ours[:, 0]) > 0).any():
        raise _differs("its detections are not sorted by score")
    paired = np.abs(ours[:, None] - theirs).max(axis=2) <= TOLERANCE
    shared = min(paired.any(axis=0).sum(), paired.any(axis=1).sum())
    if shared < (1 - FLIPPED_SHARE) * max(paired.shape):
        raise _differs(f"it shares {shared} of its {len(ours)} detections with JAX's {len(theirs)}")


def _rows(found: Outputs, size: np.ndarray | int) -> np.ndarray:
    """Returns the valid detections as rows of score, label and corners divided by `size`."""
    rows = np.column_stack([found["scores"], found["labels"], found["boxes"] / size])
    return rows[found.get("valid", ...)]


def _differs(how: str) -> UserError:
    return UserError(f"The export differs from JAX, so nothing was written: {how}.")
