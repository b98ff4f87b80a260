"""Settings that a user gives beside a config, on the command line or to `ssd_jax.train`."""

import difflib
import functools
import json
import logging
from collections.abc import Collection, Mapping
from typing import Any

from ssd_jax import models
from ssd_jax.core import UserError
from ssd_jax.ports import fetched
from ssd_jax.runs.model_files import BUILTIN
from ssd_jax.runs.parts import describe
from ssd_jax.runs.record import read_blueprint
from ssd_jax.training.config import Config
from ssd_jax.training.settings import MODEL, setting, settings_of, with_settings
from ssd_jax.training.start import with_model_of
from ssd_jax.weights.pretrained import locate

# The shipped backbones, by the `architecture` in timm's config.json.
BACKBONES: Mapping[str, Any] = {
    "convnext_tiny": models.ConvNeXt,
    "mobilenetv2_100": models.MobileNetV2,
    "mobilenetv3_large_100": models.MobileNetV3,
    **{f"resnet{depth}": functools.partial(models.ResNet, depth=depth) for depth in (18, 34, 50)},
    "vgg16": models.VGG16,
}
_EXTRAS_BY_COUNT = {len(extras): extras for extras in (models.RESNET_EXTRAS, models.SSD300_EXTRAS)}

log = logging.getLogger(__name__)


def override(config: Config, given: Mapping[str, Any], named: Collection[str] = ()) -> Config:
    """Returns the config with the settings that the user gave, by their dotted names.

    Args:
        config: The config to start from.
        given: The new values.
        named: Further settings that the user gave, with the values that they had anyway.
    """
    if unknown := sorted({name.partition(".")[0] for name in given} - settings_of(config).keys()):
        nearest = difflib.get_close_matches(unknown[0], settings_of(config), n=1, cutoff=0)[0]
        raise UserError(f"There is no setting {unknown[0]}. The nearest is {nearest}.")
    lengths = [name for name in ("minutes", "steps", "epochs") if given.get(name)]
    if "minutes" in lengths and len(lengths) > 1:
        raise UserError(f"Give the length either as --minutes or as --config.{lengths[1]}.")
    # A given length replaces one that the config has in the other way.
    cleared = {"steps" if "minutes" in lengths else "minutes": None} if lengths else {}
    changed = with_settings(config, {**cleared, **given})
    if changed.steps and given.keys() & {"epochs", "min_steps"}:
        raise UserError("epochs and min_steps apply only with --config.steps=None.")
    chose_backbone = any(name.startswith("backbone") for name in (*given, *named))
    if given.get("weights") and not chose_backbone:
        return _with_backbone_of_weights(changed)
    return changed


def require_model_of(run: str, config: Config, named: Collection[str]) -> None:
    """Refuses a named setting that the model of `run`, the new run's parent, would overrule."""

    def value(config: Config, name: str) -> Any:
        return config.size if name == "image_size" else describe(setting(config, name))

    for name in named:
        if name.partition(".")[0] in MODEL and name != "weights":
            kept = value(with_model_of(config, read_blueprint(fetched(run), config.parts)), name)
            if kept != value(config, name):
                raise UserError(
                    f"The model stays that of {run}, whose {name} is {kept}, so"
                    f" --config.{name} cannot apply."
                )


def _with_backbone_of_weights(config: Config) -> Config:
    """Returns the config with the shipped backbone that its weights' own config names."""
    own = config.backbone
    if getattr(own, "func", None) is models.MobileNetV3:  # whose options all take the same weights
        own = models.MobileNetV3
    is_shipped = describe(own) in map(describe, BACKBONES.values())
    if not (is_shipped and (architecture := _architecture(str(config.weights)))):
        return config
    if architecture not in BACKBONES:
        raise UserError(
            f"{config.weights} is a {architecture!r:.80}, which ssd-jax lacks. It has"
            f" {', '.join(BACKBONES)}. For another, give a config with a backbone of your own."
        )
    backbone = BACKBONES[architecture]
    if describe(backbone) == describe(own):
        return config
    log.info("Chose backbone=%s: it is the architecture of %s", architecture, config.weights)
    changes: dict[str, Any] = {"backbone": backbone}
    # The neck adds maps until each level of the priors has one, and VGG-16 gives one map fewer.
    needed = len(config.priors.levels) - (2 if backbone is models.VGG16 else 3)
    if isinstance(extras := setting(config, "neck.extras"), int):
        changes["neck.extras"] = needed
    elif extras is not None and len(extras) != needed and needed in _EXTRAS_BY_COUNT:
        changes["neck.extras"] = _EXTRAS_BY_COUNT[needed]
    return with_settings(config, changes)


def _architecture(weights: str) -> str | None:
    """Returns the architecture that timm's config beside the weights names, if there is one."""
    if weights == BUILTIN:
        return "mobilenetv3_large_100"
    try:
        path = locate(weights)[0]
        stated = json.loads(path.with_name("config.json").read_bytes())["architecture"]
    except (UserError, OSError, ValueError, LookupError, TypeError):
        return None  # a new run reports any fault when it loads them, and a resumed one needs none
    return str(stated) if path.name == "model.safetensors" else None
