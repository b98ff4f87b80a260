"""What `ssd_jax.train` and the `train` command add to a run: its folder, its log and a picture."""

import contextlib
import logging
import os
import re
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import jax

from ssd_jax import training
from ssd_jax.core import UserError
from ssd_jax.data import load_pixels, open_dataset
from ssd_jax.data.reading import locations
from ssd_jax.drawing.boxes import contact_sheet, draw_prediction
from ssd_jax.ports import fetched
from ssd_jax.runs import checkpoints
from ssd_jax.runs.differences import differences
from ssd_jax.runs.folders import run_folder
from ssd_jax.runs.parts import describe
from ssd_jax.runs.record import is_run, read_record
from ssd_jax.training import Config, Result, load_config
from ssd_jax.training.config_files import config_or_stored
from ssd_jax.training.overrides import override, require_model_of
from ssd_jax.training.scale import has_large_objects
from ssd_jax.training.settings import MODEL
from ssd_jax.training.workdir import has_begun

DETECTIONS = "detections.png"
LONG_RUN = 30  # minutes
_OF_THE_MODEL = (*MODEL, "picture_size", "frozen_stages", "optimizer")

log = logging.getLogger(__name__)


def train(
    data: Any,
    config: Config | str | os.PathLike[str] | None,
    workdir: str | os.PathLike[str] | None,
    settings: dict[str, Any],
) -> Result:
    """Does the work of `ssd_jax.train`, which describes the arguments."""
    origin = {name: settings.pop(name, None) for name in ("init", "fork", "step")}
    with _log_shown():
        if is_default := config is None:
            # A stored config cannot be rebuilt if its run was given code, as this call is.
            resumed = None if _has_code(settings) else workdir
            config = default_config(data, resumed, origin["fork"])
        name = "config" if isinstance(config, Config) else os.fspath(config)
        base = config if isinstance(config, Config) else config_or_stored(name)
        request = Request(data, workdir, origin, settings, named=settings)
        _, chosen, folder = request.prepare(name, base, is_default)
        return train_and_draw(chosen, data, workdir=folder, **origin)


def train_and_draw(config: Config, data: Any, **options: Any) -> Result:
    """Trains a prepared config, and draws the first held-out images into the run's folder.

    The `options` are those of `training.train`.
    """
    result = training.train(config, data, **options)
    if result.scores and jax.process_index() == 0:
        preprocess, shown = result.detector.blueprint.preprocess, result.held_out[:6]
        size = max(preprocess.size[0], 400), max(preprocess.size[1], 400)
        images = [load_pixels(example, at_least=size, tones=preprocess.tones) for example in shown]
        detector = result.detector.with_scale("whole")  # they are decoded at less than their size
        drawn = [draw_prediction(pixels, detector(pixels)) for pixels in images]
        with (result.workdir / DETECTIONS).open("wb") as file:
            contact_sheet(drawn).save(file, "PNG")
    return result


def default_config(data: Any, workdir: str | os.PathLike[str] | None, fork: Any) -> str:
    """Returns the config for a user who names none: the resumed or forked run's, else finetune."""
    # A command that failed before its first step is being corrected, so its settings are dropped.
    is_corrected = data is not None or fork
    if workdir and (has_begun(run_folder(workdir)) or (is_run(workdir) and not is_corrected)):
        return str(run_folder(workdir))
    if fork:
        read_record(fork)  # which refuses a folder that is no run
        checkpoints.saved_steps(fork)  # which refuses a model file
    return str(run_folder(fork)) if fork else "finetune"


class Request(NamedTuple):
    """What a user asks of `train`, beside a config."""

    data: Any
    workdir: str | os.PathLike[str] | None
    origin: Mapping[str, Any]  # `init`, `fork` and `step`
    settings: Mapping[str, Any]
    named: Collection[str]  # all the settings that the user gave, changed or not

    def prepare(self, name: str, config: Config, is_default: bool) -> tuple[str, Config, str]:
        """Returns the name of the config to train, the config with the settings, and its folder."""
        if is_default and name == "finetune" and self._suits_accurate(config):
            name, config = "accurate", load_config("accurate")
        config, fork = override(config, self.settings, self.named), self.origin["fork"]
        if parent := self.origin["init"] or fork:
            require_model_of(parent, config, self.named)
        if fork and not self.workdir:
            step = self.origin["step"] or max(checkpoints.saved_steps(fork), default=0)
            return name, config, f"{os.fspath(fork).rstrip('/')}-from{step}"
        return name, config, self._folder(name, config)

    def _folder(self, name: str, config: Config) -> str:
        return os.fspath(self.workdir or "runs/" + run_name(name, self.data, config.seed))

    def _suits_accurate(self, finetune: Config) -> bool:
        """Returns whether `accurate` replaces `finetune` as the default config, and logs why if so.

        It never does if the user chose something of the model. A run that this one resumes or
        starts from decides next, and else it takes a long run on large objects. Small ones want
        faster steps.
        """
        if any(name.partition(".")[0] in _OF_THE_MODEL for name in self.named):
            return False
        if self.origin["init"]:
            return _is_accurate(fetched(self.origin["init"]))
        if self.data is None or (minutes := self.settings.get("minutes") or 0) < LONG_RUN:
            return False
        config = override(finetune, self.settings, self.named)
        for run in (run_folder(self._folder(name, config)) for name in ("finetune", "accurate")):
            if has_begun(run) and read_record(run).get("config", {}).get("minutes") == minutes:
                return _is_accurate(run)
        splits = [config.train_split] if config.train_split else ["trainval", "train"]
        try:
            examples = open_dataset(self.data, config.reading, images=False, only=splits).examples
        except UserError:  # which training reports, when it opens the data
            return False
        if is_large := has_large_objects(examples):
            log.info(
                f"Chose config=accurate: large objects and {minutes:g} minutes repay a larger"
                " backbone. The config finetune gives a detector that is much smaller and faster."
            )
        return is_large


def _is_accurate(run: str | os.PathLike[str]) -> bool:
    """Returns whether a run has the backbone and the neck of `accurate`, with their sizes."""
    model, parts = read_record(run)["model"], describe(load_config("accurate").parts)
    return not any(differences(model[role], parts[role]) for role in ("backbone", "neck"))


def run_name(config: str, data: Any, seed: int, *more: str) -> str:
    """Returns a folder name for a run, such as finetune-pets-seed0."""
    sets = [place if place.startswith("tfds:") else Path(place).name for place in locations(data)]
    return re.sub(r"[^\w.-]+", "-", "-".join([Path(config).stem, *sets, *more, f"seed{seed}"]))


def _has_code(settings: Mapping[str, Any]) -> bool:
    """Returns whether the settings hold parts or callbacks. A run does not record its logger."""
    given = jax.tree.leaves([value for name, value in settings.items() if name != "logger"])
    return any(map(callable, given))


@contextlib.contextmanager
def _log_shown() -> Iterator[None]:
    """Prints the run's messages as the command does, unless the user has set the logger's level."""
    from tqdm.contrib.logging import logging_redirect_tqdm

    logger = logging.getLogger("ssd_jax")
    if logger.level:
        yield
        return
    with contextlib.ExitStack() as stack:
        stack.callback(logger.setLevel, logging.NOTSET)
        stack.callback(setattr, logger, "propagate", logger.propagate)
        stack.callback(logger.removeHandler, handler := logging.StreamHandler())
        logger.addHandler(handler)
        logger.setLevel(logging.INFO)
        logger.propagate = False
        stack.enter_context(logging_redirect_tqdm([logger]))
        yield
