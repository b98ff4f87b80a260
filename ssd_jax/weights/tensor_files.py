"""Reads named tensors from a safetensors or PyTorch file, and converts them to Flax's layout."""

import re
from pathlib import Path

import numpy as np

from ssd_jax.core.errors import UserError
from ssd_jax.weights import torch_files

Tensors = dict[str, np.ndarray]

# The prefixes that DataParallel, torch.compile and Lightning add to the names of tensors.
_PREFIX = re.compile(r"^((module|_orig_mod|model)\.)+")


def read_tensors(path: Path) -> Tensors:
    """Returns a file's tensors by name, without wrappers' prefixes. No code in the file is run."""
    if not path.is_file():
        raise UserError(f"There is no file {path}.")
    with path.open("rb") as file:
        start = file.read(32)
    try:
        tensors = _read(path, start)
    except Exception as error:  # a damaged pickle can raise nearly any type
        cause = str(error) if type(error) is ValueError else f"{type(error).__name__}: {error}"
        raise UserError(f"Cannot read the weights in {path}: {cause!a:.300}") from None
    return {_PREFIX.sub("", name): tensor for name, tensor in tensors.items()}


def _read(path: Path, start: bytes) -> Tensors:
    """Returns a file's tensors, in the format that its first bytes, `start`, indicate."""
    if start.startswith(b"PK\x03\x04"):
        return torch_files.read_zip(path)
    if torch_files.LEGACY_MAGIC in start:
        return torch_files.read_legacy(path)
    if start[4:9] == b"\0\0\0\0{":
        import safetensors.numpy

        return safetensors.numpy.load_file(path)
    raise ValueError("it is neither safetensors nor the work of torch.save since 2017")


def to_weight(
    tensor: np.ndarray | None, name: str, shape: tuple[int, ...], source: str | Path, kernel: bool
) -> np.ndarray:
    """Returns a tensor as a float32 weight of this shape, or raises a `UserError` with its `name`.

    If `kernel` is true, the tensor belongs to a linear layer or a convolution, and is transposed
    from PyTorch's (out, in, *window) to (*window, in, out). The caller has to say so, because a
    square kernel has the right shape either way.
    """
    if tensor is None:
        raise UserError(f"{source} does not fit the model: it lacks {name}.")
    needed = (shape[-1], shape[-2], *shape[:-2]) if kernel else shape
    if tensor.shape != needed:
        raise UserError(
            f"{source} does not fit the model: {name} is {tensor.shape}, and {needed} is needed."
        )
    transposed = np.moveaxis(tensor, (0, 1), (-1, -2)) if kernel else tensor
    weight = np.array(transposed, np.float32, order="C")
    if tensor.dtype.kind in "biu" or not np.isfinite(weight).all():
        raise UserError(f"{source} is not usable: {name} does not hold finite floats.")
    return weight


def bgr_to_rgb(weights: Tensors) -> Tensors:
    """Converts weights that were trained on BGR images to weights for RGB images.

    This reverses the input channels of the first convolution, which is the one that has three.
    """
    return {
        name: value[:, :, ::-1].copy() if value.ndim == 4 and value.shape[2] == 3 else value
        for name, value in weights.items()
    }
