"""Seeded tensors under the names and shapes of amdegroot/ssd.pytorch."""

import functools
import zlib

import numpy as np


@functools.cache
def _kernel(name, inputs, outputs, side):
    random = np.random.default_rng(zlib.crc32(name.encode()))
    spread = (24 / inputs / side**2) ** 0.5 / (128 if inputs == 3 else 1)
    return (random.random((outputs, inputs, side, side), np.float32) - 0.5) * spread


def convolution(name, inputs, outputs, side):
    kernel = _kernel(name, inputs, outputs, side)
    return {f"{name}.weight": kernel, f"{name}.bias": kernel[:, 0, 0, 0].copy()}


def reduced_vgg():
    positions = (0, 2, 5, 7, 10, 12, 14, 17, 19, 21, 24, 26, 28, 31, 33)
    widths = (3, 64, 64, 128, 128, 256, 256, 256, *[512] * 6, 1024, 1024)
    tensors = {}
    for position, inputs, outputs in zip(positions, widths[:-1], widths[1:], strict=True):
        tensors |= convolution(str(position), inputs, outputs, 1 if position == 33 else 3)
    return tensors


def amdegroot(classes=20):
    tensors = {f"vgg.{name}": value for name, value in reduced_vgg().items()}
    tensors["L2Norm.weight"] = np.full(512, 20, np.float32)
    widths = (1024, 256, 512, 128, 256, 128, 256, 128, 256)
    for index in range(8):
        tensors |= convolution(f"extras.{index}", *widths[index : index + 2], 3 if index % 2 else 1)
    levels = zip((512, 1024, 512, 256, 256, 256), (4, 6, 6, 6, 4, 4), strict=True)
    for level, (width, priors) in enumerate(levels):
        tensors |= convolution(f"loc.{level}", width, priors * 4, 3)
        tensors |= convolution(f"conf.{level}", width, priors * (classes + 1), 3)
    return tensors
