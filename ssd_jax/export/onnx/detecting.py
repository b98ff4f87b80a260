"""ONNX graphs that decode the network's outputs and suppress overlapping boxes."""

import jax
import jax.numpy as jnp
from onnx import ModelProto, TensorProto

from ssd_jax.core.voting import LEAST_WEIGHT, SHARPNESS
from ssd_jax.export.onnx.graphs import chain, convert, parse
from ssd_jax.models import Blueprint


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
    `across_classes`, one image.
    """
    settings, images, classes = blueprint.detection, batch or 1, len(blueprint.classes)
    priors = blueprint.output_shapes["logits"][0]
    per_class = min(settings.max_per_class, priors)
    each = classes * per_class
    most = min(settings.max_detections, each)
    group = each if settings.across_classes else per_class  # candidates in each group
    last = "second" if settings.vote else "first"
    rows = f"{batch}, {most}" if batch else "count"

    def starts(stride: int) -> str:
        return ", ".join(str(image * stride) for image in range(images))

    return parse(f"""
        suppression (float[{images}, {priors}, 4] all_boxes,
                     float[{images}, {priors}, {classes}] all_scores, float[4] size)
            => (float[{rows}, 4] boxes, float[{rows}] scores, int64[{rows}] labels
                {f", int64[{batch}] counts" if batch else ""})
        <int64[1] most = {{{most}}}, int64[1] per_class = {{{per_class}}},
         float[1] overlap = {{{settings.nms_threshold:.9e}}},
         float[1] least_score = {{{settings.score_threshold:.9e}}},
         int64[{images}, 1, 1] first_priors = {{{starts(priors)}}},
         int64[{images}, 1] image_places = {{{starts(each)}}},
         int64[3] box_groups = {{-1, {group}, 4}}, int64[3] score_groups = {{-1, 1, {group}}},
         int64[3] strides = {{{group}, 0, 1}}, int64[2] by_image = {{{images}, {each}}},
         int64[1] flat = {{{images * each}}}, int64[2] box_rows = {{-1, 4}},
         {"" if batch else "int64[1] zero = {0},"}
         {f"int64[1] group_size = {{{group}}}," if settings.vote else ""}
         {"int64[1] two = {2}," if batch or settings.vote else ""}
         int64[1] one = {{1}}, float low = {{0}}, float high = {{1}}>
        {{
            by_class = Transpose<perm = [0, 2, 1]>(all_scores)
            candidate_scores, own_priors = TopK(by_class, per_class)
            candidate_priors = Add(own_priors, first_priors)
            prior_boxes = Reshape(all_boxes, box_rows)
            candidate_boxes = Gather(prior_boxes, candidate_priors)
            first_boxes = Reshape(candidate_boxes, box_rows)
            first_scores = Reshape(candidate_scores, flat)
            nothing = ConstantOfShape<value = float[1] {{0}}>(flat)
            {_one_round("first")}
            {_VOTING + _one_round("second") if settings.vote else ""}

            best_scores = Identity({last}_best_scores)
            class_indices = Div({last}_own_places, per_class)
            best_labels = Add(class_indices, one)
            fractions = Clip({last}_best_boxes, low, high)
            best_boxes = Mul(fractions, size)
            valid = Greater(best_scores, low)
            ones = Cast<to = {TensorProto.INT64}>(valid)
            counts = ReduceSum<keepdims = 0>(ones, one)
            {_PADDED if batch else _UNPADDED}
        }}
    """)


def _one_round(name: str) -> str:
    """Returns nodes that suppress among `NAME_boxes` and `NAME_scores`, and rank the survivors.

    Those inputs have a row for each candidate of each image. A candidate's row is its place.
    """
    return f"""
        {name}_grouped_boxes = Reshape({name}_boxes, box_groups)
        {name}_grouped_scores = Reshape({name}_scores, score_groups)
        {name}_kept = NonMaxSuppression(
            {name}_grouped_boxes, {name}_grouped_scores, most, overlap, least_score)
        {name}_kept_steps = Mul({name}_kept, strides)
        {name}_kept_places = ReduceSum<keepdims = 0>({name}_kept_steps, one)
        {name}_kept_scores = Gather({name}_scores, {name}_kept_places)
        {name}_flat_survivors = ScatterElements(nothing, {name}_kept_places, {name}_kept_scores)
        {name}_survivors = Reshape({name}_flat_survivors, by_image)
        {name}_best_scores, {name}_own_places = TopK({name}_survivors, most)
        {name}_best_places = Add({name}_own_places, image_places)
        {name}_best_boxes = Gather({name}_boxes, {name}_best_places)
    """


def _areas(name: str) -> str:
    """Returns nodes for the areas of boxes whose corners are `NAME_low` and `NAME_high`."""
    return f"""
        {name}_spans = Sub({name}_high, {name}_low)
        {name}_sides = Relu({name}_spans)
        {name}_widths, {name}_heights = Split<axis = 3, num_outputs = 2>({name}_sides)
        {name}_areas = Mul({name}_widths, {name}_heights)
    """


# Box voting, as `voted_box` does it, for all kept boxes. Its arrays are
# `[images, kept, candidates in the group, ...]`. The moved boxes go back to their places.
_VOTING = f"""
    sharpness = Constant<value = float {{{SHARPNESS}}}>()
    least_weight = Constant<value = float {{{LEAST_WEIGHT}}}>()
    groups = Div(first_best_places, group_size)
    voters = Gather(first_grouped_boxes, groups)
    score_columns = Transpose<perm = [0, 2, 1]>(first_grouped_scores)
    voter_scores = Gather(score_columns, groups)
    own_boxes = Unsqueeze(first_best_boxes, two)

    own_low, own_high = Split<axis = 3, num_outputs = 2>(own_boxes)
    voter_low, voter_high = Split<axis = 3, num_outputs = 2>(voters)
    shared_low = Max(own_low, voter_low)
    shared_high = Min(own_high, voter_high)
    {"".join(map(_areas, ("own", "voter", "shared")))}
    both_areas = Add(own_areas, voter_areas)
    unions = Sub(both_areas, shared_areas)
    least_shared = Mul(unions, overlap)
    near = Greater(shared_areas, least_shared)
    counted = Greater(voter_scores, least_score)
    votes = And(near, counted)

    sharpened = Pow(voter_scores, sharpness)
    weights = Where(votes, sharpened, low)
    all_shifts = Sub(voters, own_boxes)
    shifts = Where(votes, all_shifts, low)
    pulls = Mul(weights, shifts)
    pull = ReduceSum<keepdims = 0>(pulls, two)
    weight = ReduceSum<keepdims = 0>(weights, two)
    divisor = Max(weight, least_weight)
    shift = Div(pull, divisor)
    voted_boxes = Add(first_best_boxes, shift)

    clipped_boxes = Clip(voted_boxes, low, high)
    moved_places = Unsqueeze(first_best_places, two)
    second_boxes = ScatterND(first_boxes, moved_places, clipped_boxes)
    second_scores = ScatterND(nothing, moved_places, first_best_scores)
"""
_PADDED = """
    valid_boxes = Unsqueeze(valid, two)
    boxes = Where(valid_boxes, best_boxes, low)
    scores = Identity(best_scores)
    labels = Mul(best_labels, ones)
"""
_UNPADDED = "".join(
    f"""
    padded_{name} = Squeeze(best_{name}, zero)
    {name} = Slice(padded_{name}, zero, counts)
    """
    for name in ("boxes", "scores", "labels")
)
