"""The data of a run, checked before its first step."""

import dataclasses
import logging
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ssd_jax.core.errors import UserError
from ssd_jax.data import Dataset, Splits, choose_splits, require_usable
from ssd_jax.data.discovery.stored import describe_split, find_splits
from ssd_jax.data.text import count, printable, some
from ssd_jax.inference.scoring import open_on_all_hosts
from ssd_jax.runs.record import read_record
from ssd_jax.runs.trained_on import TrainedOn, read_trained_on
from ssd_jax.training.config import Config

log = logging.getLogger(__name__)

Source = str | os.PathLike[str] | Dataset


@dataclasses.dataclass(frozen=True)
class Inputs:
    """A run's classes and splits, and where `evaluate` can find them again."""

    source: str | None
    dataset: Dataset
    splits: Splits

    @property
    def classes(self) -> tuple[str, ...]:
        return self.dataset.classes

    @property
    def category_ids(self) -> Mapping[str, int]:
        return self.dataset.category_ids_for(self.splits.test)

    def identity(self) -> dict[str, Any]:
        """What must stay the same for a run to resume. The data may move."""
        return {
            "classes": self.classes,
            "train": describe_split(self.splits.train_name, self.splits.train),
            "test": describe_split(self.splits.test_name, self.splits.test),
        }


def with_repeats_of(run: str | os.PathLike[str] | None, config: Config) -> Config:
    """A run that counted repeated objects goes on counting them, without being told again."""
    if run and read_record(run).get("reading", {}).get("repeats") == "keep":
        reading = dataclasses.replace(config.reading, repeats="keep")
        return dataclasses.replace(config, reading=reading)
    return config


def read_inputs(
    config: Config, data: Source | None, run: str | os.PathLike[str] | None = None
) -> Inputs:
    """Opens `data`, or else the config's own, and refuses what cannot be trained on.

    A `run` that is to go on keeps its data and splits, unless others are asked for.
    """
    record = read_record(run) if run else {}
    source, dataset = open_data(
        config, record.get("source") if data is config.data is None else data
    )
    asked = {"train_split": config.train_split, "test_split": config.test_split}
    if run and asked.items() <= record.get("config", {}).items():
        digests = (read_trained_on(run) or TrainedOn()).digests
        if splits := find_splits(dataset, record["data"], digests):
            return Inputs(source, dataset, splits)
    return choose_inputs(config, source, dataset)


def report_unused(config: Config, inputs: Inputs) -> list[str]:
    """Warns of the images that a new run would use and this one does not, and returns their names.

    A run that is resumed or forked keeps its splits, even if the data has grown since it began.
    """
    used = {example.name for example in (*inputs.splits.train, *inputs.splits.test)}
    if len(used) == len(inputs.dataset.examples):
        return []
    try:
        today = choose_splits(inputs.dataset, config.train_split, config.test_split)
    except UserError:  # a split that the run names may no longer be one
        return []
    in_no_split = [problem for problem in today.problems if problem.file == "."]
    require_usable(dataclasses.replace(inputs.dataset, problems=in_no_split))
    scored = today.test if today.test_name == inputs.splits.test_name else ()
    unused = [example.name for example in (*today.train, *scored) if example.name not in used]
    if unused:
        log.warning(
            "The run keeps the images that it began with, so it leaves %s unused: %s. A new run,"
            " which can start from this one with init, would use them.",
            count(len(unused), "labelled image"),
            printable(some(unused)),
        )
    return unused


def open_data(config: Config, data: Source | None) -> tuple[str | None, Dataset]:
    """Where the data lies, if it is not in memory, and the data."""
    if data is None:
        data = config.data() if callable(config.data) else config.data
    if data is None:
        raise UserError("There is no data to train on. Give a folder with --data=DIR.")
    dataset = open_on_all_hosts(
        data if isinstance(data, Dataset) else os.fspath(data), config.reading
    )
    require_usable(dataset)
    return _source(data), dataset


def choose_inputs(config: Config, source: str | None, dataset: Dataset) -> Inputs:
    """The config's splits of the data."""
    splits = choose_splits(dataset, config.train_split, config.test_split)
    require_usable(dataclasses.replace(dataset, problems=splits.problems))
    return Inputs(source, dataset, splits)


def _source(data: Source) -> str | None:
    if isinstance(data, Dataset):
        return None
    path = Path(data).expanduser()
    return str(path.resolve() if path.exists() else data)
