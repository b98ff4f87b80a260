"""Which pictures a run has never seen, and may be scored on."""

import contextlib
import logging
import os
from collections.abc import Iterator, Sequence

from ssd_jax.core.errors import UserError
from ssd_jax.data import Dataset, Example, ReadOptions
from ssd_jax.data.discovery.stored import find_splits
from ssd_jax.inference.scoring import open_on_all_hosts
from ssd_jax.runs.record import TRAINED_ON, Record, is_run, read_record
from ssd_jax.runs.trained_on import TrainedOn, read_trained_on

log = logging.getLogger(__name__)


def held_out(examples: Sequence[Example], trained_on: TrainedOn) -> list[Example]:
    """The examples that a run was not trained on, in any form."""
    kept = trained_on.unseen(examples)
    if len(kept) < len(examples):
        log.warning(
            "%d of the images are not scored: the model was trained on them or on their copies.",
            len(examples) - len(kept),
        )
    return kept


def recall(
    run: str | os.PathLike[str], dataset: Dataset | None = None, *, own_split: bool = False
) -> TrainedOn:
    """What a run was trained on: from its files or, where they lack the pictures, from its data.

    Args:
        run: A run's folder, or a model file.
        dataset: The data at hand, which may be the run's own.
        own_split: Whether it is for the run's own held-out split, which stays as it began.
    """
    record, stored = read_record(run), read_trained_on(run)
    if "data" not in record or (stored is not None and (stored.pictures or own_split)):
        # An imported run's pictures are unknown.
        return (stored or TrainedOn()).sharpened(dataset.examples if dataset else ())
    digests = stored.digests if stored else frozenset()
    for data in _own_data(record, dataset):
        if splits := find_splits(data, record["data"], digests):
            parent = record.get("init") or (record.get("fork") or {}).get("run")
            if stored or not parent:
                return TrainedOn(digests).plus(splits.train)
            if is_run(parent):
                return recall(parent, dataset).plus(splits.train)
    if stored is None:
        raise UserError(
            f"{run} has lost {TRAINED_ON}, and the data that it learned from has changed or is not"
            " at hand, so a score might count its training pictures. Put that file back or, if"
            " none of them is scored here, an empty one."
        )
    if stored.digests:
        log.warning(
            "%s has no sketches of its training images, so it cannot recognize those that were"
            " saved again, resized or flipped.",
            run,
        )
    return stored


def _own_data(record: Record, dataset: Dataset | None) -> Iterator[Dataset]:
    if dataset:
        yield dataset
    if record["source"]:
        with contextlib.suppress(UserError):
            yield open_on_all_hosts(record["source"], ReadOptions(**record["reading"]))
