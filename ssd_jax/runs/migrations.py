"""Records of earlier formats, brought up to date as they are read. No other file knows of them."""

import re
from typing import Any

from ssd_jax.runs.privacy import HIDDEN

_PUBLIC_NAMES = {
    r"ssd_jax\.(adaptive|boxes|detection|focal|giou|losses|matching|priors)\.": "ssd_jax.",
    r"ssd_jax\.augment\.\w+\.": "ssd_jax.",
    r"ssd_jax\.models\.\w+\.": "ssd_jax.models.",
}
_NEW_IN_2 = {
    "tones": None,
    "picture_size": None,
    "threshold": 0.5,
    "outputs": {},
    "decoder": None,
    "objective": {"call": "ssd_jax.multibox_loss", "keywords": {}},
    "scored_weights": None,
}
_NEW_IN_3: dict[str, Any] = {
    "minutes": None,
    "grow": [],
    "mosaic": {"share": 0.0, "until": 0.8, "zoom": 1.0, "stretch": 1.0},
}

# By setting, the value that left it to the plan, and what it was if the plan made no choice.
_AUTOMATIC_IN_4: dict[str, tuple[Any, Any]] = {
    "precision": ("auto", "float32"),
    "detection.max_per_class": (400, 400),
    "detection.max_detections": (200, 200),
    "tones": (None, None),
    "picture_size": ("auto", None),
    "augment.flip": ("auto", True),
    "mosaic.share": ("auto", 0.6),
    "mosaic.start": ("auto", 1.0),
    "detection.one_class_each": ("auto", False),
    "threshold": ("auto", None),
    "epochs": ("auto", 10.0),
    "steps": (None, None),
}


def from_format_1(old: dict[str, Any]) -> dict[str, Any]:
    """Format 1 stored a part by the path of its file, and had no plan and no `Preprocess`."""
    record = _renamed(old) | {"format": 2}
    model = record["model"]
    size, antialias = model["priors"]["image_size"], model.pop("antialias")
    model |= {"preprocess": {"size": size, "antialias": antialias}, "outputs": {}, "decoder": None}
    model["threshold"] = 0.5
    if "settings" not in record:  # an imported run
        return record
    settings = record["settings"] = record["settings"] | _NEW_IN_2
    record["reading"]["repeats"] = "keep"  # as they were trained on
    if record["init"]:  # it stored the config's model, which it did not use
        record["init"] = HIDDEN + record["init"]  # and of that run's path, only the last name
        kept = ("backbone", "neck", "head", "priors", "variances")
        settings |= {name: model[name] for name in kept}
        settings |= {"image_size": size, "antialias": antialias, "weights": None}
    chosen = {"steps": record["steps"]}
    if settings["matcher"]["call"] == "ssd_jax.match_adaptive":
        chosen["matcher.force_best"] = False
    plan = {name: {"value": value, "reason": "as the run began"} for name, value in chosen.items()}
    return record | {"plan": plan}


def from_format_2(old: dict[str, Any]) -> dict[str, Any]:
    """Format 2 had fewer settings."""
    record: dict[str, Any] = old | {"format": 3}
    if "settings" in record:
        record["settings"] = _NEW_IN_3 | record["settings"]
    return record


def from_format_3(old: dict[str, Any]) -> dict[str, Any]:
    """Format 3 had no box voting, one scale throughout a run, and the paper's ATSS threshold."""
    record: dict[str, Any] = old | {"format": 4}
    for section in record.keys() & {"model", "settings"}:
        record[section]["detection"].setdefault("vote", False)
    if settings := record.get("settings"):
        settings["mosaic"] = {"start": 1.0} | settings["mosaic"]
        if settings["matcher"]["call"] == "ssd_jax.match_adaptive":
            settings["matcher"]["keywords"].setdefault("deviations", 1.0)
    return record


def from_format_4(old: dict[str, Any]) -> dict[str, Any]:
    """Format 4 stored the settings as they were asked for, and the plan's choices beside them."""
    record: dict[str, Any] = old | {"format": 5}
    model = record["model"]
    # A run that stored no image sizes learned from images that were stretched to one shape.
    model["preprocess"]["stretched_steps"] = 0 if model["preprocess"].get("pictures") else 2
    model["detection"]["one_class_each"] = model["detection"].get("one_class_each") is True
    if "settings" not in record:  # an imported run
        return record
    config, choices = record.pop("settings"), record.pop("plan")
    del config["grow"]
    record |= {"config": config, "reasons": {}}
    for name in _AUTOMATIC_IN_4 | choices:
        owner, _, field = name.rpartition(".")
        place = config[owner].get("keywords", config[owner]) if owner else config
        left_open, usual = _AUTOMATIC_IN_4.get(name, ("auto", None))
        if place.get(field, ...) == left_open:
            place[field] = usual
            record["reasons"][name] = choices.get(name, {}).get("reason", "the usual value")
        if name in choices:
            place[field] = choices[name]["value"]
    return record


MIGRATIONS = {1: from_format_1, 2: from_format_2, 3: from_format_3, 4: from_format_4}


def _renamed(value: Any) -> Any:
    if isinstance(value, list):
        return [_renamed(item) for item in value]
    if not isinstance(value, dict):
        return value
    value = {key: _renamed(item) for key, item in value.items()}
    if isinstance(value.get("call"), str) and "source" in value:  # a user's own
        value["call"] = value["call"].rpartition(".")[2]
    elif isinstance(value.get("call"), str):
        for old, new in _PUBLIC_NAMES.items():
            value["call"] = re.sub(f"^{old}", new, value["call"])
    return value
