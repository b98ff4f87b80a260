"""Many runs on one data set, to compare configs over seeds."""

import dataclasses
import hashlib
import json
import logging
from collections.abc import Mapping

import jax
from etils import epath

from ssd_jax.core.errors import UserError
from ssd_jax.data import Dataset
from ssd_jax.data.discovery.splits import validation_splits
from ssd_jax.runs.folders import run_folder
from ssd_jax.runs.parts import describe
from ssd_jax.runs.record import SCORES
from ssd_jax.training.config import Config
from ssd_jax.training.inputs import choose_inputs, open_data
from ssd_jax.training.run import train
from ssd_jax.training.settings import learned_settings

log = logging.getLogger(__name__)


def sweep(
    configs: Mapping[str, Config], data: str | None, out: str
) -> tuple[list[epath.Path], int]:
    """Trains each named config in a folder of its own below `out`, unless that is done.

    Returns:
        The runs' folders, and how many runs failed. A failure does not stop the others.
    """
    runs, failures, opened = [], 0, {}
    for name, config in configs.items():  # every folder is named before any code can be edited
        key = json.dumps(describe([data or config.data, config.reading]))
        if key not in opened:
            opened[key] = open_data(config, data)
        config = on_validation(config, opened[key][1])
        identity = [learned_settings(config), choose_inputs(config, *opened[key]).identity()]
        # An edit to a config or to the data makes new runs, beside the old ones.
        digest = hashlib.sha256(json.dumps(describe(identity)).encode()).hexdigest()[:6]
        runs.append((epath.Path(out) / f"{name}-{digest}", config))
    for number, (run, config) in enumerate(runs, 1):
        log.info("Run %d of %d: %s", number, len(runs), run)
        try:
            if not (run_folder(run) / SCORES).exists():
                train(config, data, workdir=run)
        except Exception as error:  # such as a batch too large for the device
            log.error("%s failed: %s", run, error, exc_info=not isinstance(error, UserError))
            failures += 1
        jax.clear_caches()
    return [run for run, _ in runs], failures


def on_validation(config: Config, dataset: Dataset) -> Config:
    """Returns the config with a validation split to score, as a sweep must not choose on test."""
    if config.test_split:
        return config
    train_split, test_split = validation_splits(dataset, config.train_split)
    return dataclasses.replace(config, train_split=train_split, test_split=test_split)
