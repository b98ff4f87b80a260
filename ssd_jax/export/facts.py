"""What a program needs to know to use an ONNX or StableHLO file, beside the model itself."""

import dataclasses
import json
from typing import Any

from ssd_jax.core.priors import make_priors
from ssd_jax.inference.overlaps import same_object
from ssd_jax.models import Blueprint
from ssd_jax.runs.parts import describe


def metadata(blueprint: Blueprint) -> dict[str, Any]:
    """Returns the class names, the intensity range and the thresholds. Some may be None."""
    return {
        "classes": blueprint.classes,
        "tones": blueprint.preprocess.tones,
        "threshold": blueprint.threshold,
        "same_object": same_object(blueprint.detection),
    }


def settings_file(blueprint: Blueprint, stamp: str, *, raw: bool) -> bytes:
    """Returns the JSON that a program needs to resize and suppress, and with `raw` to decode."""
    facts = {"stamp": stamp} | metadata(blueprint) | dataclasses.asdict(blueprint.detection)
    del facts["fixed_caps"], facts["one_class_each"]
    facts |= {"image_size": blueprint.preprocess.size, "antialias": blueprint.preprocess.antialias}
    if raw:
        facts["scores"] = describe(blueprint.decoder or blueprint.scores)["call"]
        facts["variances"] = blueprint.variances
        facts["priors"] = make_priors(blueprint.priors).tolist()
    return json.dumps(facts).encode()
