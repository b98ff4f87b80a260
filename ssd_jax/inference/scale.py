"""Whether a picture is seen whole or in tiles, and at what scale.

A large picture may show more objects, or the same ones in more detail. Neither its size nor the
network's scores tell which, so the default is the likelier for the run, and a note says so.
"""

import math

import numpy as np

from ssd_jax.core.errors import UserError
from ssd_jax.core.priors import Size
from ssd_jax.inference.tiles import Layout
from ssd_jax.models import Blueprint, Preprocess
from ssd_jax.models.preprocess import PictureSizes

# As multiples of the pixels of the largest training picture, or of the smallest.
LARGER, SMALLER = 1.5, 1 / 3
FAR_LARGER = 6  # 4K video and 12 megapixels, beside 1080p, still count as one scene
PANORAMA = 4  # times the usual aspect
MOST_AT_ONCE = 1600 * 1600  # pixels of a windowed run's input, which take about 1 GiB
MOST_IN_TILES = 500_000_000  # pixels of a picture as the network sees it


def lay_out(picture: Size, blueprint: Blueprint) -> tuple[Layout, str]:
    """How to look at a picture of this (height, width), and a note if that is a guess."""
    preprocess = blueprint.preprocess
    scale, note = (
        _guess(picture, preprocess) if preprocess.scale == "auto" else (preprocess.scale, "")
    )
    size = preprocess.input_for(picture)
    zoom = whole = np.divide(size, picture)
    if not isinstance(scale, str):
        zoom = scale * np.divide(preprocess.size, _sizes(preprocess).usual)
        if not (note or preprocess.pictures):
            note = (
                f"is resized by {scale:g}, as this run does not know how large its training"
                " pictures were. For their scale, pass the factor that brought them to"
                f" {preprocess.size[1]}×{preprocess.size[0]}."
            )
    fits = not preprocess.window or math.prod(size) <= MOST_AT_ONCE
    if fits and abs(zoom / whole - 1).max() <= 0.05:
        return Layout.whole(picture, size), note
    if (seen := math.prod(zoom * picture)) > MOST_IN_TILES or zoom.max() > 64:
        raise UserError(
            f"would be enlarged {zoom.max():.3g} times, to {seen:,.0f} pixels. The limits are 64"
            f" and {MOST_IN_TILES:,}: take a lower --scale."
        )
    return Layout.tiled(picture, zoom.tolist(), blueprint), note


def _guess(picture: Size, preprocess: Preprocess) -> tuple[float | str, str]:
    sizes, pixels = _sizes(preprocess), math.prod(picture)
    # Small windows of pictures of one size: the run knows its objects by their size in pixels.
    at_a_scale = not preprocess.sees_scenes and sizes.most <= 2 * sizes.least
    shares = np.divide(picture, sizes.usual)
    is_panorama = shares.max() > PANORAMA * shares.min() and max(picture) > 2 * sizes.longest

    usual = f"{sizes.usual[1]}×{sizes.usual[0]}"
    against = "the training pictures have about" if preprocess.pictures else "the network takes"
    facts = f"has {picture[1]}×{picture[0]} pixels, and {against} {usual}."
    if is_panorama or (at_a_scale and pixels > FAR_LARGER * sizes.most):
        scale = 1 if at_a_scale else float(f"{min(1 / shares.min(), 1):.2g}")
        return scale, (
            f"{facts} It is searched in tiles, as with --scale={scale:g}. For larger objects, take"
            " a lower --scale, or --scale=whole."
        )
    if pixels > LARGER * sizes.most or (at_a_scale and pixels < SMALLER * sizes.least):
        advice = (
            "If its objects have as many pixels as in training, as in a mosaic or a crop, pass"
            " --scale=1."
            if preprocess.pictures
            else "If that makes its objects too small, pass a factor to resize it by: --scale=0.5."
        )
        return "whole", f"{facts} It is resized as one scene, as with --scale=whole. {advice}"
    return "whole", ""


def _sizes(preprocess: Preprocess) -> PictureSizes:
    """Where they are unknown, a range so wide that the run's own pictures stay whole."""
    most = math.prod(preprocess.size) * (5 if preprocess.window else 24)
    return preprocess.pictures or PictureSizes(preprocess.size, least=1, most=most, longest=8192)
