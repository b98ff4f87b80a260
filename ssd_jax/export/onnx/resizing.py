"""An ONNX graph that resizes an image as `Preprocess` does.

Only onnxruntime antialiases in `Resize`: OpenVINO ignores the request, and TensorRT refuses it. So
each output pixel gathers the pixels near it and takes their weighted mean, as in Pillow.
"""

from onnx import ModelProto, TensorProto

from ssd_jax.export.onnx.graphs import parse
from ssd_jax.models import Blueprint

FLOAT = TensorProto.FLOAT


def resize(blueprint: Blueprint, batch: int | None = None) -> ModelProto:
    """Returns the graph from an image of any size, or a batch of them, to the network's `pixels`.

    Its second output, `size`, is the image's (width, height, width, height), which scales boxes.
    """
    preprocess, count = blueprint.preprocess, batch or 1
    height, width = preprocess.size
    name, sides = ("images", f"{batch}, height, width") if batch else ("image", "height, width")
    kind, levels = "uint8", f"levels = Cast<to = {FLOAT}>({name})"
    if preprocess.tones:
        kind, levels = "float", _levels(name, *preprocess.tones)
    return parse(f"""
        resize ({kind}[{sides}, 3] {name})
            => (float[{count}, {height}, {width}, 3] pixels, float[4] size)
        <int64[1] zero = {{0}}, int64[1] one = {{1}}, int64[1] two = {{2}},
         int64 start = {{0}}, int64 step = {{1}}, int64[4] corner_axes = {{2, 1, 2, 1}},
         int64[4] narrow_shape = {{{width}, {count}, -1, 3}},
         int64[4] final_shape = {{{height}, {count}, {width}, 3}}>
        {{
            {levels}
            source = {"Identity(levels)" if batch else "Unsqueeze(levels, zero)"}
            columns = Transpose<perm = [2, 0, 1, 3]>(source)
            {_resampled("columns", width, preprocess.antialias)}
            narrow = Reshape(columns_resampled, narrow_shape)
            rows = Transpose<perm = [2, 1, 0, 3]>(narrow)
            {_resampled("rows", height, preprocess.antialias)}
            resized = Reshape(rows_resampled, final_shape)
            pixels = Transpose<perm = [1, 0, 2, 3]>(resized)
            shape = Shape(source)
            sides = Gather(shape, corner_axes)
            size = Cast<to = {FLOAT}>(sides)
        }}
    """)


def _resampled(x: str, new: int, antialias: bool) -> str:
    """Returns nodes that resample the first axis of `x` bilinearly to the length `new`.

    Positions count in 1 / (2 * new) of a pixel. They are then whole numbers, and stay exact in a
    runtime that computes in half precision.
    """
    odd = ", ".join(str(2 * index + 1) for index in range(new))
    return f"""
        {x}_new = Constant<value = int64[1] {{{new}}}>()
        {x}_odd = Constant<value = int64[{new}, 1, 1] {{{odd}}}>()
        {x}_shape = Shape({x})
        {x}_old = Gather({x}_shape, zero)
        {x}_pixel = Mul({x}_new, two)
        {x}_half_reach = {f"Max({x}_old, {x}_new)" if antialias else f"Identity({x}_new)"}
        {x}_reach = Mul({x}_half_reach, two)
        {x}_centres = Mul({x}_odd, {x}_old)

        {x}_from_first = Sub({x}_centres, {x}_new)
        {x}_edges = Sub({x}_from_first, {x}_reach)
        {x}_past_edges = Add({x}_edges, {x}_pixel)
        {x}_on_picture = Max({x}_past_edges, zero)
        {x}_firsts = Div({x}_on_picture, {x}_pixel)
        {x}_whole_taps = Div({x}_reach, {x}_new)
        {x}_taps = Add({x}_whole_taps, one)
        {x}_tap_count = Squeeze({x}_taps, zero)
        {x}_steps = Range(start, {x}_tap_count, step)
        {x}_near = Add({x}_firsts, {x}_steps)

        {x}_places = Mul({x}_near, {x}_pixel)
        {x}_apart = Sub({x}_places, {x}_from_first)
        {x}_distance = Abs({x}_apart)
        {x}_closeness = Sub({x}_reach, {x}_distance)
        {x}_triangle = Max({x}_closeness, zero)
        {x}_inside = Less({x}_near, {x}_old)
        {x}_shares = Where({x}_inside, {x}_triangle, zero)
        {x}_totals = ReduceSum({x}_shares, two)
        {x}_float_shares = Cast<to = {FLOAT}>({x}_shares)
        {x}_float_totals = Cast<to = {FLOAT}>({x}_totals)
        {x}_weights = Div({x}_float_shares, {x}_float_totals)

        {x}_safe = Where({x}_inside, {x}_near, zero)
        {x}_indices = Squeeze({x}_safe, one)
        {x}_lines = Flatten({x})
        {x}_gathered = Gather({x}_lines, {x}_indices)
        {x}_means = MatMul({x}_weights, {x}_gathered)
        {_rounded(f"{x}_means", f"{x}_resampled", antialias)}
    """


def _rounded(x: str, result: str, as_pillow: bool) -> str:
    """Returns nodes that round to whole levels as Pillow does after each axis, if `as_pillow`."""
    if not as_pillow:
        return f"{result} = Identity({x})"
    return f"""
        {x}_half = Constant<value_float = 0.5>()
        {x}_raised = Add({x}, {x}_half)
        {result} = Floor({x}_raised)
    """


def _levels(image: str, low: float, high: float) -> str:
    """Returns nodes that map a float image's intensity range to `levels` from 0 to 255."""
    return f"""
        low = Constant<value_float = {low:.9e}>()
        high = Constant<value_float = {high:.9e}>()
        gain = Constant<value_float = {255 / (high - low):.9e}>()
        gaps = IsNaN({image})
        known = Where(gaps, low, {image})
        clipped = Clip(known, low, high)
        lifted = Sub(clipped, low)
        spread = Mul(lifted, gain)
        levels = Round(spread)
    """
