"""VGG-16 as the SSD paper adapts it: the classifier's first two layers become convolutions."""

import itertools
import math
from collections.abc import Mapping

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax.typing import DTypeLike

from ssd_jax.models.layers import conv, halve, max_pool, relu

# The channels of each block's input, and then of each of its convolutions.
_BLOCKS = (3, 64, 64), (64, 128, 128), (128, 256, 256, 256), (256, 512, 512, 512), (512,) * 4
# Where each block's convolutions stand in the `features` list of a classifier's checkpoint.
_POSITIONS = ((0, 2), (5, 7), (10, 12, 14), (17, 19, 21), (24, 26, 28))


class VGG16(nnx.Module):
    """A VGG-16 backbone, which returns the maps of `conv4_3` (stride 8) and `fc7` (stride 16)."""

    stages = ("blocks.0",), ("blocks.1",), ("blocks.2",), ("blocks.3",), ("blocks.4", "fc6", "fc7")

    def __init__(self, *, rngs: nnx.Rngs, dtype: DTypeLike = jnp.float32) -> None:
        self.blocks = nnx.List[nnx.List[nnx.Conv]]()
        for pairs in map(itertools.pairwise, _BLOCKS):
            self.blocks.append(nnx.List([conv(a, b, 3, rngs=rngs, dtype=dtype) for a, b in pairs]))
        self.fc6 = conv(512, 1024, 3, dilation=6, rngs=rngs, dtype=dtype)
        self.fc7 = conv(1024, 1024, 1, rngs=rngs, dtype=dtype)

    def __call__(self, images: jax.Array) -> list[jax.Array]:
        # Pooling before the ReLU gives the same result, with a quarter of the values to rectify.
        x = relu(halve(self._block(0, images)))
        x = relu(halve(self._block(1, x)))
        x = relu(halve(self._block(2, x), round_up=True))  # 75 cells become 38
        conv4_3 = relu(self._block(3, x))
        x = relu(max_pool(self._block(4, halve(conv4_3)), stride=1))
        return [conv4_3, relu(self.fc7(relu(self.fc6(x))))]

    def _block(self, index: int, x: jax.Array) -> jax.Array:
        """Applies a block's convolutions, with a ReLU after each but the last."""
        *inner, last = self.blocks[index]
        for layer in inner:
            x = relu(layer(x))
        return last(x)

    @staticmethod
    def adapt(tensors: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        """Returns a checkpoint's tensors under this class's names.

        The checkpoint is a classifier of timm or torchvision, or `vgg16_reducedfc.pth`.
        """
        prefix = "" if is_reduced(tensors) else "features."
        layers = {
            f"blocks.{block}.{layer}": f"{prefix}{position}"
            for block, positions in enumerate(_POSITIONS)
            for layer, position in enumerate(positions)
        }
        if is_reduced(tensors):
            layers |= {"fc6": "31", "fc7": "33"}
        renamed = {
            f"{layer}.{kind}": tensors[f"{stored}.{kind}"]
            for layer, stored in layers.items()
            for kind in ("weight", "bias")
        }
        return renamed if is_reduced(tensors) else renamed | _reduce_classifier(tensors)


def is_reduced(tensors: Mapping[str, np.ndarray]) -> bool:
    """Returns whether the tensors are named as in the paper's `vgg16_reducedfc.pth`."""
    return "0.weight" in tensors or "31.weight" in tensors


def _reduce_classifier(tensors: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Returns the convolutions `fc6` and `fc7`, subsampled from a classifier's dense layers.

    They keep every fourth unit, and rows and columns 0, 3 and 6 of the first layer's 7×7 kernel.
    """

    def shaped(name: str, *shape: int) -> np.ndarray:
        tensor = tensors[name]
        if tensor.shape not in (shape, (shape[0], math.prod(shape[1:]))):
            raise ValueError(f"{name} is {tensor.shape}, and {shape} is needed.")
        # torchvision's `vgg16_features` file fills its classifier with NaN.
        if not np.isfinite(tensor[0]).all():
            raise ValueError(f"{name} does not hold finite floats.")
        return tensor.reshape(shape)

    timm = any(name.startswith("pre_logits.") for name in tensors)
    fc6, fc7 = ("pre_logits.fc1", "pre_logits.fc2") if timm else ("classifier.0", "classifier.3")
    return {
        "fc6.weight": shaped(f"{fc6}.weight", 4096, 512, 7, 7)[::4, :, ::3, ::3],
        "fc6.bias": shaped(f"{fc6}.bias", 4096)[::4],
        "fc7.weight": shaped(f"{fc7}.weight", 4096, 4096, 1, 1)[::4, ::4],
        "fc7.bias": shaped(f"{fc7}.bias", 4096)[::4],
    }
