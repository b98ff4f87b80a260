"""Loads a backbone's pretrained weights from Hugging Face or a file, without PyTorch."""

import functools
import json
import logging
import re
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
from flax import nnx

from ssd_jax.core.errors import UserError
from ssd_jax.models.backbones.vgg import VGG16, is_reduced
from ssd_jax.models.network import Network, Weights
from ssd_jax.models.ssd import CAFFE, IMAGENET, Normalization
from ssd_jax.weights.tensor_files import Tensors, bgr_to_rgb, read_tensors, to_weight

log = logging.getLogger(__name__)

_WEIGHTS = "model.safetensors"
# Where timm and transformers state the input's mean and deviation, for pixels from 0 to 1.
_CONFIGS = {"config.json": ("mean", "std"), "preprocessor_config.json": ("image_mean", "image_std")}
_FILE_SUFFIXES = (".safetensors", ".pth", ".pt", ".bin", ".ckpt", ".tar")
_TORCH_NAMES = {"kernel": "weight", "scale": "weight", "mean": "running_mean", "var": "running_var"}


class Pretrained(NamedTuple):
    """A backbone's weights, and the normalisation of RGB input that they expect."""

    weights: Weights
    normalization: Normalization
    revision: str | None  # the commit on Hugging Face, or None for a file


def load_backbone(
    network: Network, source: str, channels: Literal["rgb", "bgr"] = "rgb"
) -> Pretrained:
    """Returns the pretrained value of every weight in the network's backbone.

    A weight is read from the tensor that is named after its path in the backbone. A backbone whose
    names differ from its checkpoint's has a method `adapt` that renames the tensors.

    Args:
        network: The model whose backbone the weights are for.
        source: A model's name on Hugging Face, such as `timm/resnet18.a1_in1k`, which may end in
            `@REVISION`, or the path of a file.
        channels: The order of colour channels that the stored weights were trained on.
    """
    path, revision = locate(source)
    stored = read_tensors(path)
    try:
        adapted = getattr(network.backbone, "adapt", dict)(stored)
    except KeyError as error:
        raise UserError(f"{source} does not fit the model: it lacks {error.args[0]}.") from None
    except ValueError as error:
        raise UserError(f"{source} does not fit the model: {error}") from None
    names = {name: torch_name(name) for name in network.shapes if name.startswith("backbone.")}
    _refuse_deeper(adapted, set(names.values()), source)

    # Messages use the file's own names, where a tensor has passed through `adapt` unchanged.
    own_names = {id(tensor): name for name, tensor in stored.items()}
    mirrored = _mirrored_kernels(network.backbone)
    weights = {}
    for name, wanted in names.items():
        tensor, shape = adapted.get(wanted), network.shapes[name]
        shown = own_names.get(id(tensor), wanted)
        if name in mirrored:
            weight = to_weight(tensor, shown, (*shape[:-2], shape[-1], shape[-2]), source, True)
            weights[name] = np.flip(weight.swapaxes(-1, -2), tuple(range(len(shape) - 2))).copy()
        else:
            weights[name] = to_weight(tensor, shown, shape, source, name.endswith(".kernel"))

    if stated := stated_normalization(path):
        order = -1 if channels == "bgr" else 1
        normalization = Normalization._make(values[::order] for values in stated)
    elif isinstance(network.backbone, VGG16) and is_reduced(stored):
        normalization = CAFFE
        log.info(
            "  taken to read %s from 0 to 255, less the mean (see --config.weights_channels)",
            channels.upper(),
        )
    else:
        normalization = IMAGENET
        log.info("  taken to expect ImageNet's mean and deviation, since no config states them")
    weights = bgr_to_rgb(weights) if channels == "bgr" else weights
    return Pretrained(weights, normalization, revision)


def _mirrored_kernels(backbone: nnx.Module) -> set[str]:
    """Returns the names of the kernels that must be mirrored and transposed when they are loaded.

    By default, Flax's transposed convolution mirrors PyTorch's kernel and swaps its channel axes.
    """
    return {
        ".".join(map(str, ("backbone", *path, "kernel")))
        for path, module in nnx.iter_modules(backbone)
        if isinstance(module, nnx.ConvTranspose) and not module.transpose_kernel
    }


def torch_name(name: str) -> str:
    """Returns the name that a backbone's weight has in a PyTorch checkpoint."""
    path, _, leaf = name.removeprefix("backbone.").rpartition(".")
    return f"{path}.{_TORCH_NAMES.get(leaf, leaf)}"


def _refuse_deeper(tensors: Tensors, used: set[str], source: str) -> None:
    """Raises `UserError` if the checkpoint has unused layers inside the backbone's stages.

    A deeper network's checkpoint has every tensor of a shallower one, so it would otherwise load.
    """
    stages = {name.partition(".")[0] for name in used}
    for name in sorted(tensors.keys() - used):
        if name.endswith(".weight") and name.partition(".")[0] in stages:
            raise UserError(f"{source} does not fit the model, which has no place for {name}.")


def locate(source: str) -> tuple[Path, str | None]:
    """Returns the weights file for a path or a Hugging Face name, and the name's commit or None.

    A name has the form `OWNER/MODEL[@REVISION]`, and its files are downloaded unless they are
    cached.
    """
    path = Path(source).expanduser()
    if path.is_file():
        return path, None
    name, _, revision = source.partition("@")
    if not re.fullmatch(r"\w[\w.-]*/[\w.-]+", name) or path.suffix in _FILE_SUFFIXES:
        raise UserError(f"The weights file {source} does not exist.")
    try:
        snapshot = _snapshot(name, revision or None)
    except Exception as error:  # the hub's client raises its own, its HTTP library's and the OS's
        cause = str(error).partition("\n")[0] or type(error).__name__
        raise UserError(
            f"Could not fetch {source} from Hugging Face: {cause}\n"
            f"Offline, download its {_WEIGHTS} and config.json elsewhere, into one folder, and"
            f" pass --config.weights=FOLDER/{_WEIGHTS}, with the same config named in --config."
        ) from None
    return snapshot / _WEIGHTS, snapshot.name


@functools.cache  # so that the backbone is chosen and loaded from one commit, with one request
def _snapshot(name: str, revision: str | None) -> Path:
    """Returns the folder with the weights and the configs of a model on Hugging Face."""
    import huggingface_hub

    files = [_WEIGHTS, *_CONFIGS]
    return Path(huggingface_hub.snapshot_download(name, revision=revision, allow_patterns=files))


def stated_normalization(weights: Path) -> Normalization | None:
    """Returns the normalisation in the config beside a `model.safetensors`, or None without one.

    Its channels are in the order that the weights read, which may be BGR.
    """
    for name, keys in _CONFIGS.items():
        path = weights.with_name(name)
        if weights.name != _WEIGHTS or not path.is_file():
            continue
        try:
            config = json.loads(path.read_bytes())
            config = config.get("pretrained_cfg", config)
            if config.keys() >= set(keys):
                return _to_pixels(*(config[key] for key in keys))
        except (ValueError, TypeError, AttributeError) as error:
            raise UserError(f"Cannot read the input's normalisation in {path}: {error}") from None
    return None


def _to_pixels(mean: list[float], std: list[float]) -> Normalization:
    """Converts a mean and a standard deviation for pixels from 0 to 1 to those for 0 to 255."""
    values = np.round(255 * np.array([mean, std], float), 6)
    if values.shape != (2, 3) or not np.isfinite(values).all() or values[1].min() <= 0:
        raise ValueError("it needs three means and three positive deviations")
    return Normalization(*map(tuple, values.tolist()))
