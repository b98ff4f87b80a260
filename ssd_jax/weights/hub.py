"""A model's files on Hugging Face, or a copy of them."""

import json
import re
from pathlib import Path

import numpy as np

from ssd_jax.core.errors import UserError
from ssd_jax.models.ssd import Normalization

_WEIGHTS = "model.safetensors"
# Where timm and transformers state the input's mean and deviation, for pixels from 0 to 1.
_CONFIGS = {"config.json": ("mean", "std"), "preprocessor_config.json": ("image_mean", "image_std")}
_FILE_SUFFIXES = (".safetensors", ".pth", ".pt", ".bin", ".ckpt", ".tar")


def locate(source: str) -> tuple[Path, str | None]:
    """The weights file of a path or of `OWNER/MODEL[@REVISION]`, and the latter's commit."""
    path = Path(source).expanduser()
    if path.is_file():
        return path, None
    name, _, revision = source.partition("@")
    if not re.fullmatch(r"\w[\w.-]*/[\w.-]+", name) or path.suffix in _FILE_SUFFIXES:
        raise UserError(f"The weights file {source} does not exist.")
    import huggingface_hub

    try:
        snapshot = huggingface_hub.snapshot_download(
            name, revision=revision or None, allow_patterns=[_WEIGHTS, *_CONFIGS]
        )
    except Exception as error:  # the hub's client raises its own, its HTTP library's and the OS's
        raise UserError(
            f"Could not fetch {source} from Hugging Face: {str(error).splitlines()[0]}\n"
            f"Offline, download its {_WEIGHTS} and config.json elsewhere, into one folder, and"
            f" pass --config.weights=FOLDER/{_WEIGHTS}."
        ) from None
    return Path(snapshot, _WEIGHTS), Path(snapshot).name


def stated_normalization(weights: Path) -> Normalization | None:
    """What the config beside a `model.safetensors` states, in the weights' order of channels."""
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
    values = np.round(255 * np.array([mean, std], float), 6)
    if values.shape != (2, 3) or not np.isfinite(values).all() or values[1].min() <= 0:
        raise ValueError("it needs three means and three positive deviations")
    return Normalization(*map(tuple, values.tolist()))
