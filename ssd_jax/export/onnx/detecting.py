"""ONNX graphs that decode the network's outputs and suppress overlapping boxes."""

import jax
import jax.numpy as jnp
from onnx import ModelProto, TensorProto

from ssd_jax.core.detection import DUPLICATE_PASSES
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

    It takes each class's best candidates, suppresses within each group, ranks the survivors, votes
    and clips, and then drops the boxes that have come to overlap. A group is one class of one image
    or, with `across_classes`, one image.
    """
    settings, images, classes = blueprint.detection, batch or 1, len(blueprint.classes)
    priors = blueprint.output_shapes["logits"][0]
    per_class = min(settings.max_per_class, priors)
    each = classes * per_class
    most = min(settings.max_detections, each)
    group = each if settings.across_classes else per_class  # candidates in each group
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
         int64[{images}, 1] first_places = {{{starts(each)}}},
         int64[3] box_groups = {{-1, {group}, 4}}, int64[3] score_groups = {{-1, 1, {group}}},
         int64[3] strides = {{{group}, 0, 1}}, int64[2] by_image = {{{images}, {each}}},
         int64[1] flat = {{{images * each}}}, int64[2] box_rows = {{-1, 4}},
         {"" if batch else "int64[1] zero = {0},"}
         int64[{images}, 1] first_rows = {{{starts(most)}}}, int64[1] all_rows = {{-1}},
         int64[1] group_size = {{{group}}}, int64[1] two = {{2}}, int64[2] last_axes = {{2, 3}},
         int64[1] one = {{1}}, float low = {{0}}, float high = {{1}}>
        {{
            by_class = Transpose<perm = [0, 2, 1]>(all_scores)
            candidate_scores, own_priors = TopK(by_class, per_class)
            candidate_priors = Add(own_priors, first_priors)
            prior_boxes = Reshape(all_boxes, box_rows)
            candidate_boxes = Gather(prior_boxes, candidate_priors)

            grouped_boxes = Reshape(candidate_boxes, box_groups)
            grouped_scores = Reshape(candidate_scores, score_groups)
            kept = NonMaxSuppression(grouped_boxes, grouped_scores, most, overlap, least_score)
            kept_steps = Mul(kept, strides)
            kept_places = ReduceSum<keepdims = 0>(kept_steps, one)
            flat_scores = Reshape(candidate_scores, flat)
            kept_scores = Gather(flat_scores, kept_places)
            nothing = ConstantOfShape<value = float[1] {{0}}>(flat)
            flat_survivors = ScatterElements(nothing, kept_places, kept_scores)
            survivors = Reshape(flat_survivors, by_image)

            ranked_scores, own_places = TopK(survivors, most)
            class_indices = Div(own_places, per_class)
            ranked_labels = Add(class_indices, one)
            places = Add(own_places, first_places)
            groups = Div(places, group_size)
            flat_boxes = Reshape(candidate_boxes, box_rows)
            kept_boxes = Gather(flat_boxes, places)
            {_VOTING if settings.vote else ""}
            fractions = Clip({"voted_boxes" if settings.vote else "kept_boxes"}, low, high)
            ranked_boxes = Mul(fractions, size)
            {_duplicates(most)}

            distinct_scores = Where(duplicates, low, ranked_scores)
            best_scores, own_rows = TopK(distinct_scores, most)
            rows = Add(own_rows, first_rows)
            flat_labels = Reshape(ranked_labels, all_rows)
            best_labels = Gather(flat_labels, rows)
            flat_ranked_boxes = Reshape(ranked_boxes, box_rows)
            best_boxes = Gather(flat_ranked_boxes, rows)
            valid = Greater(best_scores, low)
            ones = Cast<to = {TensorProto.INT64}>(valid)
            counts = ReduceSum<keepdims = 0>(ones, one)
            {_PADDED if batch else _UNPADDED}
        }}
    """)


def _overlapping(result: str, first: str, second: str) -> str:
    """Returns nodes that tell whether the IoU of two boxes exceeds `overlap`.

    The boxes are `[images, n, 1, 4]` and `[images, 1 or n, m, 4]`, and `result` is
    `[images, n, m, 1]`.
    """

    def area(name: str) -> str:
        return f"""
            {name}_spans = Sub({name}_high, {name}_low)
            {name}_sides = Relu({name}_spans)
            {name}_widths, {name}_heights = Split<axis = 3, num_outputs = 2>({name}_sides)
            {name}_areas = Mul({name}_widths, {name}_heights)
        """

    shared = f"{result}_shared"
    return f"""
        {first}_low, {first}_high = Split<axis = 3, num_outputs = 2>({first})
        {second}_low, {second}_high = Split<axis = 3, num_outputs = 2>({second})
        {shared}_low = Max({first}_low, {second}_low)
        {shared}_high = Min({first}_high, {second}_high)
        {"".join(map(area, (first, second, shared)))}
        {result}_sums = Add({first}_areas, {second}_areas)
        {result}_unions = Sub({result}_sums, {shared}_areas)
        {result}_limits = Mul({result}_unions, overlap)
        {result} = Greater({shared}_areas, {result}_limits)
    """


def _duplicates(most: int) -> str:
    """Returns nodes that mark each final box that overlaps a better box of its group."""
    ranks = ", ".join(map(str, range(most)))
    later_passes = "".join(
        f"""
        unmarked_{n} = Less(counts_{n}, high)
        unmarked_rows_{n} = Unsqueeze(unmarked_{n}, outer_axes)
        defeats_{n} = Where(unmarked_rows_{n}, defeats, low)
        counts_{n + 1} = ReduceSum<keepdims = 0>(defeats_{n}, last_axes)
        """
        for n in range(1, DUPLICATE_PASSES)
    )
    return f"""
        own_ranks = Constant<value = float[1, {most}, 1, 1] {{{ranks}}}>()
        other_ranks = Transpose<perm = [0, 2, 1, 3]>(own_ranks)
        better = Less(other_ranks, own_ranks)
        group_numbers = Cast<to = {TensorProto.FLOAT}>(groups)
        own_groups = Unsqueeze(group_numbers, last_axes)
        other_groups = Transpose<perm = [0, 2, 1, 3]>(own_groups)
        group_steps = Sub(own_groups, other_groups)
        group_distances = Abs(group_steps)
        same_group = Less(group_distances, high)

        final_boxes = Unsqueeze(fractions, two)
        other_boxes = Unsqueeze(fractions, one)
        {_overlapping("together", "final_boxes", "other_boxes")}
        competing = And(better, same_group)
        beaten = And(together, competing)
        defeats = Cast<to = {TensorProto.FLOAT}>(beaten)
        counts_1 = ReduceSum<keepdims = 0>(defeats, last_axes)
        outer_axes = Constant<value = int64[2] {{1, 3}}>()
        {later_passes}
        duplicates = Greater(counts_{DUPLICATE_PASSES}, low)
    """


# Box voting, as `voted_box` does it, for all kept boxes. Its arrays are
# `[images, kept, candidates in the group, ...]`.
_VOTING = f"""
    sharpness = Constant<value = float {{{SHARPNESS}}}>()
    least_weight = Constant<value = float {{{LEAST_WEIGHT}}}>()
    voters = Gather(grouped_boxes, groups)
    score_columns = Transpose<perm = [0, 2, 1]>(grouped_scores)
    voter_scores = Gather(score_columns, groups)
    own_boxes = Unsqueeze(kept_boxes, two)
    {_overlapping("near", "own_boxes", "voters")}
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
    voted_boxes = Add(kept_boxes, shift)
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
