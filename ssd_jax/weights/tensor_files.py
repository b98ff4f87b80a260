"""Named tensors from a safetensors or PyTorch file, and from PyTorch's layout to Flax's."""

import re
from pathlib import Path
from typing import Any

import numpy as np

from ssd_jax.core.errors import UserError
from ssd_jax.weights import torch_files

Tensors = dict[str, np.ndarray]

_WRAPPERS = ("model", "state_dict", "model_state_dict", "net")
# Of DataParallel, torch.compile and Lightning.
_PREFIX = re.compile(r"^((module|_orig_mod|model)\.)+")


def read_tensors(path: Path) -> Tensors:
    """The model's tensors, by the names that the bare model gives them. No stored code runs."""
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
    if start.startswith(b"PK\x03\x04"):
        return _state_dict(torch_files.open_zip(path))
    if torch_files.LEGACY_MAGIC in start:
        return _state_dict(torch_files.open_legacy(path))
    if start[4:9] == b"\0\0\0\0{":
        import safetensors.numpy

        return safetensors.numpy.load_file(path)
    raise ValueError("it is neither safetensors nor the work of torch.save since 2017")


def _state_dict(file: torch_files.TorchFile) -> Tensors:
    saved: Any = file.saved if isinstance(file.saved, dict) else {}
    saved = next((saved[key] for key in _WRAPPERS if isinstance(saved.get(key), dict)), saved)
    tensors = {
        name: file.array(value)
        for name, value in saved.items()
        if isinstance(name, str) and isinstance(value, torch_files.Tensor)
    }
    if not tensors:
        raise ValueError("it holds no state dict, as torch.save(model.state_dict(), FILE) writes")
    return tensors


def to_weight(
    tensor: np.ndarray | None, name: str, shape: tuple[int, ...], source: str | Path, kernel: bool
) -> np.ndarray:
    """The tensor called `name` as a float32 weight of this shape, or an error that names it.

    A `kernel`, of a linear layer or a convolution, turns from PyTorch's (out, in, *window) to
    (*window, in, out). Shapes cannot tell that, since a square one fits either way.
    """
    if tensor is None:
        raise UserError(f"{source} does not fit the model: it lacks {name}.")
    needed = (shape[-1], shape[-2], *shape[:-2]) if kernel else shape
    if tensor.shape != needed:
        raise UserError(
            f"{source} does not fit the model: {name} is {tensor.shape}, and {needed} is needed."
        )
    turned = np.moveaxis(tensor, (0, 1), (-1, -2)) if kernel else tensor
    weight = np.array(turned, np.float32, order="C")
    if tensor.dtype.kind in "biu" or not np.isfinite(weight).all():
        raise UserError(f"{source} is not usable: {name} does not hold finite floats.")
    return weight


def bgr_to_rgb(weights: Tensors) -> Tensors:
    """Weights that read RGB as these read BGR: the kernel that meets the pixels is reversed."""
    return {
        name: value[:, :, ::-1].copy() if value.ndim == 4 and value.shape[2] == 3 else value
        for name, value in weights.items()
    }
