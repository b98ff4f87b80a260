"""A backbone's pretrained weights, from Hugging Face or a file, without PyTorch."""

import re
from pathlib import Path

import numpy as np

from ssd_jax.errors import UserError
from ssd_jax.models.network import Network, Weights
from ssd_jax.models.ssd import IMAGENET, Normalization

_TORCH_NAMES = {
    "kernel": "weight",
    "scale": "weight",
    "mean": "running_mean",
    "var": "running_var",
}


def load_backbone(network: Network, source: str) -> tuple[Weights, Normalization]:
    """Every weight of the network's backbone, and the input that those weights expect.

    A tensor has the name of its path in the backbone. A backbone whose names differ from its
    checkpoint's has a method `adapt` that renames them.

    Args:
        network: The model to fill.
        source: A model's name on Hugging Face, such as `timm/resnet18.a1_in1k`, or a file.
    """
    tensors = read_tensors(_locate(source))
    weights, unused = {}, set()
    try:
        tensors = getattr(network.backbone, "adapt", dict)(tensors)
        unused = set(tensors)
        for name, shape in network.shapes.items():
            if name.startswith("backbone."):
                path, _, leaf = name.removeprefix("backbone.").rpartition(".")
                stored = f"{path}.{_TORCH_NAMES.get(leaf, leaf)}"
                weights[name] = from_torch_layout(tensors[stored])
                unused.remove(stored)
                if weights[name].shape != shape:
                    raise UserError(
                        f"{source} does not fit the backbone: {stored} gives"
                        f" {weights[name].shape}, and {shape} is needed."
                    )
    except KeyError as error:
        raise UserError(f"{source} does not fit the backbone: it lacks {error}.") from None
    # A deeper network's checkpoint has every tensor of a shallower one, and would load in silence.
    for name in sorted(unused):
        if name.endswith(".weight") and any(_under_same_layer(name, used) for used in weights):
            raise UserError(f"{source} does not fit the backbone, which has no place for {name}.")
    return weights, IMAGENET


def _under_same_layer(stored: str, name: str) -> bool:
    return name.startswith(f"backbone.{stored.split('.')[0]}.")


def from_torch_layout(tensor: np.ndarray) -> np.ndarray:
    """Float32, with a kernel turned from (out, in, rows, columns) to (rows, columns, in, out)."""
    return np.ascontiguousarray(
        tensor.transpose(2, 3, 1, 0) if tensor.ndim == 4 else tensor, np.float32
    )


def read_tensors(path: Path) -> dict[str, np.ndarray]:
    """The arrays of a safetensors file."""
    import safetensors.numpy

    try:
        return safetensors.numpy.load_file(path)
    except (safetensors.SafetensorError, OSError) as error:
        raise UserError(f"{path} is not a readable safetensors file: {error}") from None


def _locate(source: str) -> Path:
    path = Path(source).expanduser()
    if path.is_file():
        return path
    if not re.fullmatch(r"\w[\w.-]*/[\w.-]+", source) or path.suffix in {
        ".safetensors",
        ".pth",
        ".pt",
    }:
        raise UserError(f"The weights file {source} does not exist.")
    import huggingface_hub

    try:
        return Path(huggingface_hub.hf_hub_download(source, "model.safetensors"))
    except Exception as error:  # the hub's client raises its own, its HTTP library's and the OS's
        raise UserError(
            f"Could not fetch {source} from Hugging Face: {str(error).splitlines()[0]}\n"
            "Offline, download its model.safetensors elsewhere and pass --config.weights=FILE."
        ) from None
