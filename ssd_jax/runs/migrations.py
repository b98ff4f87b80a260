"""Brings the runs of earlier formats up to date as they are read. No other file knows of them."""

import contextlib
import os
import re
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Any

from ssd_jax.core.errors import UserError
from ssd_jax.data import Dataset, Example, choose_splits, fingerprint, select_split
from ssd_jax.data.discovery.copies import source_name
from ssd_jax.data.discovery.folder import split_named
from ssd_jax.data.discovery.groups import draw
from ssd_jax.data.discovery.splits import FIFTH, REST
from ssd_jax.runs.privacy import HIDDEN

_PUBLIC_NAMES = {
    r"ssd_jax\.(adaptive|boxes|detection|focal|giou|losses|matching|priors)\.": "ssd_jax.",
    r"ssd_jax\.augment\.\w+\.": "ssd_jax.",
    r"ssd_jax\.models\.\w+\.": "ssd_jax.models.",
}
_BEGAN_IN_1 = "as the run began"  # the reason for each choice of a run of format 1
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
    "mosaic": {"share": 0.0, "until": 0.8, "zoom": 1.0, "stretch": 1.0},
}

# By setting, the value that left it to the plan, and what it was if the plan made no choice.
_AUTOMATIC_IN_4: dict[str, tuple[Any, Any]] = {
    "precision": ("auto", "float32"),
    "batch_size": (4, 4),  # which `finetune` left to `grow`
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


def from_format_1(record: dict[str, Any]) -> None:
    """Changes a record of format 1 into format 2.

    Format 1 stored a part by the path of its file, and had no plan and no `Preprocess`.
    """
    record |= _renamed(record)
    model = record["model"]
    size, antialias = model["priors"]["image_size"], model.pop("antialias")
    model |= {"preprocess": {"size": size, "antialias": antialias}, "outputs": {}, "decoder": None}
    model["threshold"] = 0.5
    if "settings" not in record:  # an imported run
        return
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
    record["plan"] = {name: {"value": chosen[name], "reason": _BEGAN_IN_1} for name in chosen}


def from_format_2(record: dict[str, Any]) -> None:
    """Changes a record of format 2 into format 3, with defaults for the settings that it lacked."""
    if "settings" in record:
        record["settings"] = _NEW_IN_3 | record["settings"]


def from_format_3(record: dict[str, Any]) -> None:
    """Changes a record of format 3 into format 4.

    Format 3 had no box voting, one scale throughout a run, and the paper's ATSS threshold.
    """
    for section in record.keys() & {"model", "settings"}:
        record[section]["detection"].setdefault("vote", False)
    if settings := record.get("settings"):
        settings["mosaic"] = {"start": 1.0} | settings["mosaic"]
        if settings["matcher"]["call"] == "ssd_jax.match_adaptive":
            settings["matcher"]["keywords"].setdefault("deviations", 1.0)


def from_format_4(record: dict[str, Any]) -> None:
    """Changes a record of format 4 into format 5, with its config complete.

    Format 4 stored the settings as they were asked for, and the plan's choices beside them.
    """
    model = record["model"]
    # A run that stored no image sizes learned from images that were stretched to one shape.
    model["preprocess"]["stretched_steps"] = 0 if model["preprocess"].get("pictures") else 2
    model["detection"]["one_class_each"] = model["detection"].get("one_class_each") is True
    if "settings" not in record:  # an imported run
        return
    config, choices = record.pop("settings"), record.pop("plan")
    config.pop("grow", None)
    if choices.get("steps", {}).get("reason") == _BEGAN_IN_1:  # it may have been resumed since
        record["reading"]["rotation"] = "stated"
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


def from_format_5(record: dict[str, Any]) -> None:
    """Changes a record of format 5 into format 6.

    Format 5 had only group norm and one `source`.
    """
    for section in record.keys() & {"model", "config"}:
        for part in record[section]["neck"], record[section]["head"]:
            if part["call"] in ("ssd_jax.models.FeaturePyramid", "ssd_jax.models.SharedHead"):
                part["keywords"]["norm"] = "group"


# By the format that each one reads. Whoever applies it also raises the record's `format` by 1.
_IN_ORDER = from_format_1, from_format_2, from_format_3, from_format_4, from_format_5
MIGRATIONS = dict(enumerate(_IN_ORDER, start=1))


def _renamed(value: Any) -> Any:
    """Returns a stored value with each part's name from format 1 replaced by its public name."""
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


def infer_members(
    dataset: Dataset, splits: dict[str, Any], role: str, trained: Collection[str]
) -> Sequence[Example]:
    """Returns the examples of the "train" or "test" split of a run that has not stored their names.

    Runs before format 5 did not, and model files never do. Each release chose its splits in its own
    way, so several lists are tried until one has the stored fingerprint. If none has, the data has
    changed, and the list of images not trained on that is nearest in size is returned.

    Args:
        dataset: The run's data.
        splits: The `data` of its record, with each split's name, size and fingerprint.
        role: Which split to return.
        trained: The digests of the images that the run and its ancestors were trained on.
    """
    size, unseen = splits[role]["images"], []
    candidates = _possible_tests if role == "test" else _possible_trains
    for found in candidates(dataset, splits, trained):
        if len(found) == size and fingerprint(found) == splits[role]["fingerprint"]:
            return found
        unseen.append([example for example in found if example.digest not in trained])
    return min(unseen, key=lambda found: abs(len(found) - size))


def _possible_tests(
    dataset: Dataset, splits: dict[str, Any], trained: Collection[str]
) -> Iterator[Sequence[Example]]:
    """Yields the lists of examples that a run may have held out, with today's choice first."""
    with contextlib.suppress(UserError):
        yield select_split(dataset, splits["test"]["split"])
    for pool in _pools(dataset, splits["test"]["split"]):
        yield [example for example in pool if example.digest not in trained]
        # That list has the copies that were left out too, and lacks what an ancestor trained on.
        # So also try the first release's rule, which drew each image by its name.
        drawn = sorted(pool, key=lambda e: draw(source_name(e.name) or e.name.rpartition("/")[2]))
        first = set(drawn[: splits["test"]["images"]])
        yield [example for example in pool if example in first]


def _possible_trains(
    dataset: Dataset, splits: dict[str, Any], trained: Collection[str]
) -> Iterator[Sequence[Example]]:
    """Yields the lists of examples that a run may have trained on, with today's choice first."""
    with contextlib.suppress(UserError):
        yield choose_splits(dataset, splits["train"]["split"], splits["test"]["split"]).train
    held_out = infer_members(dataset, splits, "test", trained)
    for pool in _pools(dataset, splits["train"]["split"]):
        # The digests include an ancestor's, which may have trained on what this run holds out.
        for unseen in (held_out, [*held_out, *dataset.splits.get("test", ())]):
            apart = {example.digest for example in unseen}
            yield [e for e in pool if e.digest in trained and e.digest not in apart]
            yield [e for e in pool if e.digest not in apart]  # in case the digests are lost


def _pools(dataset: Dataset, split: str) -> Iterator[Sequence[Example]]:
    """Yields what a split may have been drawn from: the split or folders of its name, or all."""
    name = re.sub(f"^({FIFTH}|{REST})+", "", split)
    with contextlib.suppress(UserError):
        yield select_split(dataset, name)
    if paths := {e: e.image.absolute() for e in dataset.examples if isinstance(e.image, Path)}:
        root = os.path.commonpath([path.parent for path in paths.values()])
        yield [e for e, path in paths.items() if _split_mentioned(path.relative_to(root)) == name]
    yield dataset.examples


def _split_mentioned(path: Path) -> str | None:
    """Returns the split that a file's innermost folder with a split's word in its name mentions."""
    return next(filter(None, map(split_named, reversed(path.parts[:-1]))), None)
