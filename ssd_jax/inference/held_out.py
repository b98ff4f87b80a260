"""Finds the images that a run was trained on, so that they are not scored as held out."""

import contextlib
import logging
import os
from collections.abc import Iterator, Sequence

from ssd_jax.core.errors import UserError
from ssd_jax.data import Dataset, Example, ReadOptions
from ssd_jax.inference.scoring import open_on_all_hosts
from ssd_jax.runs.record import TRAINED_ON, Record, is_run, read_record
from ssd_jax.runs.trained_on import TrainedOn, find_splits, read_trained_on

log = logging.getLogger(__name__)


def held_out(examples: Sequence[Example], trained_on: TrainedOn) -> list[Example]:
    """Returns the examples that are neither training images of a run nor copies of them."""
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
    """Returns the fingerprints of the images that a run was trained on.

    They come from the run's files. If those lack them, they are computed from the run's data.

    Args:
        run: A run's folder, or a model file.
        dataset: The data at hand, which may be the run's own.
        own_split: Whether the run's own held-out split is to be scored. Copies were taken out of
            that split when the run began, so the stored digests are enough.
    """
    record, stored = read_record(run), read_trained_on(run)
    if "data" not in record or (stored is not None and (stored.pictures or own_split)):
        # An imported run's images are unknown.
        return (stored or TrainedOn()).sharpened(dataset.examples if dataset else ())
    digests = stored.digests if stored else frozenset()
    for data in _own_data(record, dataset):
        if splits := find_splits(run, data):
            parent = record.get("init") or (record.get("fork") or {}).get("run")
            if stored or not parent:
                return TrainedOn(digests).plus(splits.train)
            if is_run(parent):
                return recall(parent, dataset).plus(splits.train)
    if stored is None:
        raise UserError(
            f"{run} has lost {TRAINED_ON}, and the data that it learned from has changed or is not"
            " at hand, so a score might count its training images. Put that file back or, if"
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
    """Yields the data sets that may be the run's own: the one at hand, then the recorded one."""
    if dataset:
        yield dataset
    if record["source"]:
        with contextlib.suppress(UserError):
            yield open_on_all_hosts(record["source"], ReadOptions(**record["reading"]))
