"""A backbone's pretrained weights, from Hugging Face or a file, without PyTorch."""

import logging
import re
from pathlib import Path
from typing import Literal

from ssd_jax.core.errors import UserError
from ssd_jax.models.backbones.vgg import VGG16, is_reduced
from ssd_jax.models.network import Network, Weights
from ssd_jax.models.ssd import CAFFE, IMAGENET, Normalization
from ssd_jax.weights.tensor_files import Tensors, bgr_to_rgb, read_tensors, to_weight

log = logging.getLogger(__name__)

_FILE_SUFFIXES = (".safetensors", ".pth", ".pt", ".bin", ".ckpt", ".tar")
_TORCH_NAMES = {
    "kernel": "weight",
    "scale": "weight",
    "mean": "running_mean",
    "var": "running_var",
}


def load_backbone(
    network: Network, source: str, channels: Literal["rgb", "bgr"] = "rgb"
) -> tuple[Weights, Normalization]:
    """Every weight of the network's backbone, and the RGB input that those weights expect.

    A tensor has the name of its path in the backbone. A backbone whose names differ from its
    checkpoint's has a method `adapt` that renames them.

    Args:
        network: The model to fill.
        source: A model's name on Hugging Face, such as `timm/resnet18.a1_in1k`, or a file.
        channels: The order that the stored weights read their input in.
    """
    stored = read_tensors(_locate(source))
    try:
        adapted = getattr(network.backbone, "adapt", dict)(stored)
    except KeyError as error:
        raise UserError(f"{source} does not fit the model: it lacks {error.args[0]}.") from None
    except ValueError as error:
        raise UserError(f"{source} does not fit the model: {error}") from None
    names = {name: _torch_name(name) for name in network.shapes if name.startswith("backbone.")}
    _refuse_deeper(adapted, set(names.values()), source)

    # Messages use the file's own names, where a tensor has passed through `adapt` unchanged.
    own_names = {id(tensor): name for name, tensor in stored.items()}
    weights = {}
    for name, wanted in names.items():
        tensor = adapted.get(wanted)
        shown = own_names.get(id(tensor), wanted)
        weights[name] = to_weight(tensor, shown, network.shapes[name], source)

    from_caffe = isinstance(network.backbone, VGG16) and is_reduced(stored)
    if from_caffe:
        log.info(
            "  taken to read %s from 0 to 255, less the mean (see --config.weights_channels)",
            channels.upper(),
        )
    return bgr_to_rgb(weights) if channels == "bgr" else weights, CAFFE if from_caffe else IMAGENET


def _torch_name(name: str) -> str:
    path, _, leaf = name.removeprefix("backbone.").rpartition(".")
    return f"{path}.{_TORCH_NAMES.get(leaf, leaf)}"


def _refuse_deeper(tensors: Tensors, used: set[str], source: str) -> None:
    """A deeper network's checkpoint has every tensor of a shallower one, so it would load."""
    stages = {name.partition(".")[0] for name in used}
    for name in sorted(tensors.keys() - used):
        if name.endswith(".weight") and name.partition(".")[0] in stages:
            raise UserError(f"{source} does not fit the model, which has no place for {name}.")


def _locate(source: str) -> Path:
    path = Path(source).expanduser()
    if path.is_file():
        return path
    if not re.fullmatch(r"\w[\w.-]*/[\w.-]+", source) or path.suffix in _FILE_SUFFIXES:
        raise UserError(f"The weights file {source} does not exist.")
    import huggingface_hub

    try:
        return Path(huggingface_hub.hf_hub_download(source, "model.safetensors"))
    except Exception as error:  # the hub's client raises its own, its HTTP library's and the OS's
        raise UserError(
            f"Could not fetch {source} from Hugging Face: {str(error).splitlines()[0]}\n"
            "Offline, download its model.safetensors elsewhere and pass --config.weights=FILE."
        ) from None
