"""ONNX graphs that decode the network's outputs and suppress overlapping boxes."""

import jax
import jax.numpy as jnp
import numpy as np
from onnx import ModelProto, TensorProto, ValueInfoProto, numpy_helper

from ssd_jax.core.voting import LEAST_WEIGHT, SHARPNESS
from ssd_jax.export.onnx.builder import Builder, declare
from ssd_jax.export.onnx.graphs import chain, convert
from ssd_jax.models import Blueprint

INT64 = TensorProto.INT64


def decoding(blueprint: Blueprint, batch: int | None = None, prefix: str = "") -> ModelProto:
    """Returns the graph from the network's outputs to every prior's `boxes` and class `scores`.

    The boxes are corners in fractions of the image.
    """
    shapes = {name: (batch or 1, *shape) for name, shape in blueprint.output_shapes.items()}

    def decode(*outputs: jax.Array) -> tuple[jax.Array, jax.Array]:
        # A loop, since jax2onnx lacks `vmap` for some of what a user's decoder may call.
        images = (dict(zip(shapes, one, strict=True)) for one in zip(*outputs, strict=True))
        boxes, scores = map(jnp.stack, zip(*map(blueprint.decode, images), strict=True))
        return boxes.clip(0, 1) if blueprint.detection.clip_first else boxes, scores

    return convert(decode, shapes, [f"{prefix}boxes", f"{prefix}scores"])


def detection(blueprint: Blueprint, batch: int | None = None) -> ModelProto:
    """Returns the graph from the network's outputs and the image's `size` to detections in pixels.

    The detections are padded only if there is a `batch`.
    """
    return chain(decoding(blueprint, batch, "all_"), _suppression(blueprint, batch), "decode/")


def _suppression(blueprint: Blueprint, batch: int | None) -> ModelProto:
    """Returns the graph that does the work of `ssd_jax.detect` on decoded boxes and scores.

    It takes each class's best candidates, suppresses within each group and ranks the survivors.
    With voting, it moves them and does that again. A group is one class of one image or, with
    `across_classes`, one image. A candidate's place is its row among those of all images.
    """
    settings, images, classes = blueprint.detection, batch or 1, len(blueprint.classes)
    priors = blueprint.output_shapes["logits"][0]
    per_class = min(settings.max_per_class, priors)
    each = classes * per_class  # candidates in each image
    most = min(settings.max_detections, each)
    group = each if settings.across_classes else per_class  # candidates in each group
    op, image_numbers = Builder(), np.arange(images)[:, None]
    overlap = op.constant([float(settings.nms_threshold)], "overlap")
    least_score = op.constant([float(settings.score_threshold)], "least_score")
    zeros = op.ConstantOfShape([images * each], value=numpy_helper.from_array(np.zeros(1, "f4")))

    def survivors(boxes: str, scores: str) -> tuple[str, str, str]:
        """Returns the boxes, scores and places of each image's best candidates that are kept."""
        grouped = op.Reshape(boxes, [-1, group, 4]), op.Reshape(scores, [-1, 1, group])
        kept = op.NonMaxSuppression(*grouped, [most], overlap, least_score)
        kept_places = op.ReduceSum(op.Mul(kept, [group, 0, 1]), [1], keepdims=0)
        kept_scores = op.ScatterElements(zeros, kept_places, op.Gather(scores, kept_places))
        best_scores, own_places = op.TopK(op.Reshape(kept_scores, [images, each]), [most])
        places = op.Add(own_places, image_numbers * each)
        return op.Gather(boxes, places), best_scores, places

    top_scores, own_priors = op.TopK(op.Transpose("all_scores", perm=[0, 2, 1]), [per_class])
    top_priors = op.Add(own_priors, image_numbers[:, None] * priors)
    top_boxes = op.Reshape(op.Gather(op.Reshape("all_boxes", [-1, 4]), top_priors), [-1, 4])
    boxes, scores, places = survivors(top_boxes, op.Reshape(top_scores, [images * each]))
    if settings.vote:
        groups = op.Div(places, group)
        voters = op.Gather(op.Reshape(top_boxes, [-1, group, 4]), groups)
        voter_scores = op.Gather(op.Reshape(top_scores, [-1, group, 1]), groups)
        moved = op.Clip(_voted(op, boxes, voters, voter_scores, overlap, least_score), 0.0, 1.0)
        back = op.Unsqueeze(places, [2])
        second_round = op.ScatterND(top_boxes, back, moved), op.ScatterND(zeros, back, scores)
        boxes, scores, places = survivors(*second_round)
    labels = op.Add(op.Div(op.Sub(places, image_numbers * each), per_class), 1)
    boxes = op.Mul(op.Clip(boxes, 0.0, 1.0), "size")

    inputs = declare("all_boxes", images, priors, 4), declare("all_scores", images, priors, classes)
    outputs = _outputs(op, boxes, scores, labels, batch, most)
    return op.model([*inputs, declare("size", 4)], outputs)


def _voted(
    op: Builder, boxes: str, voters: str, voter_scores: str, overlap: str, least_score: str
) -> str:
    """Returns the kept boxes after box voting, as `voted_box` does it.

    `boxes` is `[images, kept, 4]`. The voters of each are the candidates of its group, so they and
    the arrays below are `[images, kept, candidates in the group, ...]`.
    """

    def area(low: str, high: str) -> str:
        return op.Mul(*op.Split(op.Relu(op.Sub(high, low)), axis=3, num_outputs=2))

    own = op.Unsqueeze(boxes, [2])
    own_low, own_high = op.Split(own, axis=3, num_outputs=2)
    voter_low, voter_high = op.Split(voters, axis=3, num_outputs=2)
    shared = area(op.Max(own_low, voter_low), op.Min(own_high, voter_high))
    unions = op.Sub(op.Add(area(own_low, own_high), area(voter_low, voter_high)), shared)
    near = op.Greater(shared, op.Mul(unions, overlap))
    votes = op.And(near, op.Greater(voter_scores, least_score))

    weights = op.Where(votes, op.Pow(voter_scores, float(SHARPNESS)), 0.0)
    shifts = op.Where(votes, op.Sub(voters, own), 0.0)
    pull = op.ReduceSum(op.Mul(weights, shifts), [2], keepdims=0)
    weight = op.Max(op.ReduceSum(weights, [2], keepdims=0), LEAST_WEIGHT)
    return op.Add(boxes, op.Div(pull, weight))


def _outputs(
    op: Builder, boxes: str, scores: str, labels: str, batch: int | None, most: int
) -> list[ValueInfoProto]:
    """Adds the graph's outputs for `[images, most, ...]` detections, and returns their types.

    Rows with a score of 0 are padding. A batch has zeros there, and one image leaves them out.
    """
    valid = op.Greater(scores, 0.0)
    ones = op.Cast(valid, to=INT64)
    counts = op.ReduceSum(ones, [1], keepdims=0, name="counts")
    if batch:
        op.Where(op.Unsqueeze(valid, [2]), boxes, 0.0, name="boxes")
        op.Identity(scores, name="scores")
        op.Mul(labels, ones, name="labels")
    else:
        for name, padded in {"boxes": boxes, "scores": scores, "labels": labels}.items():
            op.Slice(op.Squeeze(padded, [0]), [0], counts, name=name)
    rows = (batch, most) if batch else ("count",)
    outputs = [declare("boxes", *rows, 4), declare("scores", *rows)]
    outputs.append(declare("labels", *rows, kind=INT64))
    return [*outputs, declare(counts, batch, kind=INT64)] if batch else outputs
