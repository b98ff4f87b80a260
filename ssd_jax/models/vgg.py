"""VGG-16 as the reference adapts it: the classifier's first two layers become convolutions."""

from collections.abc import Mapping

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax.typing import DTypeLike

from ssd_jax.models.layers import conv, halve

_BLOCKS = ((64, 64), (128, 128), (256, 256, 256), (512, 512, 512), (512, 512, 512))
# Where each block's convolutions stand in the `features` list of a classifier's checkpoint.
_POSITIONS = ((0, 2), (5, 7), (10, 12, 14), (17, 19, 21), (24, 26, 28))


class VGG16(nnx.Module):
    """Gives the maps of `conv4_3` (stride 8) and `fc7` (stride 16)."""

    stages = (
        ("blocks.0",),
        ("blocks.1",),
        ("blocks.2",),
        ("blocks.3",),
        ("blocks.4", "fc6", "fc7"),
    )

    def __init__(self, *, rngs: nnx.Rngs, dtype: DTypeLike = jnp.float32) -> None:
        self.blocks = nnx.List()
        inputs = 3
        for widths in _BLOCKS:
            pairs = zip((inputs, *widths), widths, strict=False)
            self.blocks.append(nnx.List([conv(a, b, 3, rngs=rngs, dtype=dtype) for a, b in pairs]))
            inputs = widths[-1]
        self.fc6 = conv(512, 1024, 3, dilation=6, rngs=rngs, dtype=dtype)
        self.fc7 = conv(1024, 1024, 1, rngs=rngs, dtype=dtype)

    def __call__(self, images: jax.Array) -> list[jax.Array]:
        x = halve(self._block(0, images))
        x = halve(self._block(1, x))
        x = halve(self._block(2, x), round_up=True)  # 75 cells become 38
        conv4_3 = self._block(3, x)
        x = self._block(4, halve(conv4_3))
        x = nnx.max_pool(x, window_shape=(3, 3), strides=(1, 1), padding=((1, 1), (1, 1)))
        return [conv4_3, nnx.relu(self.fc7(nnx.relu(self.fc6(x))))]

    def _block(self, index: int, x: jax.Array) -> jax.Array:
        for layer in self.blocks[index]:
            x = nnx.relu(layer(x))
        return x

    @staticmethod
    def adapt(tensors: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        """Renames timm's classifier to this module's names, and subsamples `fc6` and `fc7`."""
        adapted = {}
        for kind in ("weight", "bias"):
            for block, positions in enumerate(_POSITIONS):
                for layer, position in enumerate(positions):
                    adapted[f"blocks.{block}.{layer}.{kind}"] = tensors[
                        f"features.{position}.{kind}"
                    ]
        return adapted | {
            "fc6.weight": tensors["pre_logits.fc1.weight"][::4, :, ::3, ::3],
            "fc6.bias": tensors["pre_logits.fc1.bias"][::4],
            "fc7.weight": tensors["pre_logits.fc2.weight"][::4, ::4],
            "fc7.bias": tensors["pre_logits.fc2.bias"][::4],
        }
