"""Opens the data of a run and chooses its splits, before its first step."""

import dataclasses
import logging
from typing import Any, NamedTuple

from ssd_jax.core.errors import UserError
from ssd_jax.data import Dataset, ReadOptions, Splits, choose_splits, require_usable
from ssd_jax.data.discovery.splits import describe_split
from ssd_jax.data.reading import Source, locations
from ssd_jax.data.text import count, printable, some
from ssd_jax.inference.scoring import open_on_all_hosts
from ssd_jax.runs.model_files import Run
from ssd_jax.runs.record import read_record
from ssd_jax.runs.trained_on import find_splits, stem_and_digest
from ssd_jax.training.config import Config

Location = str | list[str] | None  # a list for joined data sets, and None for data in memory

log = logging.getLogger(__name__)


class Inputs(NamedTuple):
    """The data and splits of a run, with where the data lies and how it was read."""

    source: Location
    dataset: Dataset
    splits: Splits
    reading: ReadOptions

    @property
    def classes(self) -> tuple[str, ...]:
        return self.dataset.classes

    def identity(self) -> dict[str, Any]:
        """Returns the classes and splits, which must stay the same for a run to resume."""
        return {
            "classes": self.classes,
            "train": describe_split(self.splits.train_name, self.splits.train),
            "test": describe_split(self.splits.test_name, self.splits.test),
        }


def read_inputs(config: Config, data: Source | None, run: Run | None = None) -> Inputs:
    """Opens `data`, or else the config's own, and refuses what cannot be trained on.

    A `run` that is resumed or forked keeps its data and its splits, unless others are asked for.
    """
    record = read_record(run) if run else {}
    # Without these two options the data would read differently, and no message would ask for them.
    stored = ReadOptions(**record.get("reading", {}))
    kept = ReadOptions(repeats=stored.repeats, rotation=stored.rotation)
    config = dataclasses.replace(config, reading=config.reading.over(kept))
    is_unnamed = data is None and config.data is None
    source, dataset = open_data(config, record.get("source") if is_unnamed else data)
    asked = {"train_split": config.train_split, "test_split": config.test_split}
    same_splits = asked.items() <= record.get("config", {}).items()
    if run and same_splits and (splits := find_splits(run, dataset)):
        return Inputs(source, dataset, splits, config.reading)
    return choose_inputs(config, source, dataset)


def report_unused(config: Config, inputs: Inputs) -> list[str]:
    """Warns of the images that a new run would use and this one does not, and returns their names.

    A run that is resumed or forked keeps its splits, even if the data has grown since it began.
    """
    members = [*inputs.splits.train, *inputs.splits.test]
    if len(members) == len(inputs.dataset.examples):
        return []
    try:
        today = choose_splits(inputs.dataset, config.train_split, config.test_split)
    except UserError:  # a split that the run names may no longer be one
        return []
    in_no_split = [problem for problem in today.problems if problem.file == "."]
    require_usable(dataclasses.replace(inputs.dataset, problems=in_no_split))
    scored = today.test if today.test_name == inputs.splits.test_name else ()
    used = set(map(stem_and_digest, members))
    unused = [e.name for e in (*today.train, *scored) if stem_and_digest(e) not in used]
    if unused:
        log.warning(
            "The run keeps the images that it began with, so it leaves %s unused: %s. A new run,"
            " which can start from this one with init, would use them.",
            count(len(unused), "labelled image"),
            printable(some(unused)),
        )
    return unused


def open_data(config: Config, data: Source | None) -> tuple[Location, Dataset]:
    """Returns the data's location, or None if it is in memory, and the checked data set."""
    if data is None:
        data = config.data() if callable(config.data) else config.data
    if data is None:
        raise UserError("There is no data to train on. Give a folder with --data=DIR.")
    dataset = open_on_all_hosts(data, config.reading)
    require_usable(dataset)
    places = locations(data)
    return places[0] if len(places) == 1 else places or None, dataset


def choose_inputs(config: Config, source: Location, dataset: Dataset) -> Inputs:
    """Returns the inputs with the splits that the config names, or else the default ones."""
    splits = choose_splits(dataset, config.train_split, config.test_split)
    require_usable(dataclasses.replace(dataset, problems=splits.problems))
    return Inputs(source, dataset, splits, config.reading)
