"""Choosing the format, and writing only what has passed the check."""

import dataclasses
import importlib
import json
import logging
import os
import tempfile
from pathlib import Path
from types import ModuleType

import jax

from ssd_jax.core.errors import UserError
from ssd_jax.core.priors import make_priors
from ssd_jax.export import check
from ssd_jax.inference.detector import Detector
from ssd_jax.models import Blueprint
from ssd_jax.runs.parts import describe

log = logging.getLogger(__name__)


def export(detector: Detector, out: str | os.PathLike[str], *, raw: bool = False) -> list[Path]:
    """Writes a detector as ONNX or StableHLO, once the result agrees with JAX.

    Args:
        detector: From `ssd_jax.load`.
        out: A file whose name ends in `.onnx` or `.stablehlo`.
        raw: Write the fixed-size float network alone, and `NAME.priors.json` beside it.

    Returns:
        The files written.
    """
    out = Path(out).expanduser()
    form = format_of(out)
    # An accelerator's convolutions round too coarsely to judge an export by.
    with jax.default_device(jax.devices("cpu")[0]):
        detector = Detector(detector.blueprint, jax.device_get(detector.weights))
        log.info("Converting the model, and checking it against JAX")
        model = _checked_model(form, detector, raw)
    beside = {out.with_suffix(".priors.json"): _decoding(detector.blueprint)} if raw else {}
    contents = {out: model} | beside
    _write_whole(out.parent, contents)
    return list(contents)


def format_of(out: Path) -> ModuleType:
    """The module that converts to a file's format, and runs the result."""
    suffix = out.suffix.lower()
    if suffix not in (".onnx", ".stablehlo"):
        raise UserError(f"The name of {out} must end in .onnx or .stablehlo.")
    if out.is_dir():
        raise UserError(f"{out} is a folder. Name a file to write.")
    try:
        return importlib.import_module(f"ssd_jax.export{suffix}")
    except ModuleNotFoundError as error:
        raise UserError(
            f"Export needs {error.name}. Install ssd-jax with its export extra:"
            ' pip install ".[export]" in its checkout.'
        ) from error


def _checked_model(form: ModuleType, detector: Detector, raw: bool) -> bytes:
    blueprint = detector.blueprint
    network = form.network(detector)
    network_bytes = form.serialize(network, blueprint)
    check.network(form.load(network_bytes), detector)
    if raw:
        return network_bytes
    resize, detection = form.resize(blueprint), form.detection(blueprint)
    run_resize = form.load(form.serialize(resize, blueprint))
    check.resize(run_resize, detector)
    check.detection(form.load(form.serialize(detection, blueprint)), blueprint)
    model = form.serialize(form.join(resize, network, detection, blueprint), blueprint)
    check.whole(form.load(model), run_resize, detector)
    return model


def _decoding(blueprint: Blueprint) -> bytes:
    """All that a program needs around the raw network."""
    settings = dataclasses.asdict(blueprint.detection)
    del settings["fixed_caps"]
    facts = {
        "classes": blueprint.classes,
        "image_size": blueprint.preprocess.size,
        "antialias": blueprint.preprocess.antialias,
        "tones": blueprint.preprocess.tones,
        "threshold": blueprint.threshold,
        "scores": describe(blueprint.decoder or blueprint.scores)["call"],
        "variances": blueprint.variances,
        **settings,
        "priors": make_priors(blueprint.priors).tolist(),
    }
    return json.dumps(facts).encode()


def _write_whole(folder: Path, contents: dict[Path, bytes]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".export-", dir=folder) as partial:
        for path, content in contents.items():
            Path(partial, path.name).write_bytes(content)
        for path in reversed(contents):  # the model last, so that it never stands alone
            Path(partial, path.name).replace(path)
