"""What `ssd_jax.train` and the `train` command add to a run: its folder, its log and a picture."""

import contextlib
import logging
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax

from ssd_jax import training
from ssd_jax.data import load_pixels
from ssd_jax.drawing.boxes import contact_sheet, draw_prediction
from ssd_jax.runs import checkpoints
from ssd_jax.runs.folders import run_folder
from ssd_jax.training import Config, Result
from ssd_jax.training.config_files import config_or_stored
from ssd_jax.training.overrides import override, require_model_of

DETECTIONS = "detections.png"


def train(
    data: Any,
    config: Config | str | os.PathLike[str] | None,
    workdir: str | os.PathLike[str] | None,
    settings: dict[str, Any],
) -> Result:
    """Does the work of `ssd_jax.train`, which describes the arguments."""
    origin = {name: settings.pop(name) for name in ("init", "fork", "step") if name in settings}
    with _log_shown():
        if config is None:
            config = str(run_folder(origin["fork"])) if origin.get("fork") else "finetune"
        name = "config" if isinstance(config, Config) else os.fspath(config)
        chosen = override(
            config if isinstance(config, Config) else config_or_stored(name), settings
        )
        if parent := origin.get("init") or origin.get("fork"):
            require_model_of(parent, chosen, settings)
        workdir = workdir or default_workdir(
            name, data, chosen.seed, origin.get("fork"), origin.get("step")
        )
        result = training.train(chosen, data, workdir=workdir, **origin)
    draw_detections(result)
    return result


def default_workdir(config: str, data: Any, seed: int, fork: Any, step: int | None) -> str:
    """Returns the folder of a run whose user names none."""
    if fork:
        step = step or max(checkpoints.saved_steps(fork), default=0)
        return f"{os.fspath(fork).rstrip('/')}-from{step}"
    source = os.fspath(data) if isinstance(data, str | os.PathLike) else None
    return "runs/" + run_name(config, source, seed)


def run_name(config: str, data: str | None, seed: int, *more: str) -> str:
    """Returns a folder name for a run, such as finetune-pets-seed0."""
    names = [Path(config).stem]
    if data:
        names.append(data if data.startswith("tfds:") else Path(data).resolve().name)
    return re.sub(r"[^\w.-]+", "-", "-".join([*names, *more, f"seed{seed}"]))


def draw_detections(result: Result) -> None:
    """Writes the first held-out images, with their detections, into the run's folder."""
    if not result.scores or jax.process_index() > 0:
        return
    preprocess = result.detector.blueprint.preprocess
    size = max(preprocess.size[0], 400), max(preprocess.size[1], 400)
    images = [load_pixels(e, at_least=size, tones=preprocess.tones) for e in result.held_out[:6]]
    detector = result.detector.with_scale("whole")  # they are decoded at less than their size
    drawn = [draw_prediction(pixels, detector(pixels)) for pixels in images]
    with (result.workdir / DETECTIONS).open("wb") as file:
        contact_sheet(drawn).save(file, "PNG")


@contextlib.contextmanager
def _log_shown() -> Iterator[None]:
    """Prints the run's messages as the command does, unless the user has set the logger's level."""
    from tqdm.contrib.logging import logging_redirect_tqdm

    log = logging.getLogger("ssd_jax")
    if log.level:
        yield
        return
    with contextlib.ExitStack() as stack:
        stack.callback(log.setLevel, logging.NOTSET)
        stack.callback(setattr, log, "propagate", log.propagate)
        stack.callback(log.removeHandler, handler := logging.StreamHandler())
        log.addHandler(handler)
        log.setLevel(logging.INFO)
        log.propagate = False
        stack.enter_context(logging_redirect_tqdm([log]))
        yield
