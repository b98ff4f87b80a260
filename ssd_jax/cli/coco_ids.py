"""The ids that a user's COCO annotations give images and classes, for `predict`'s result files."""

import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ssd_jax.cli.run_data import reading_for
from ssd_jax.data import Example, ReadOptions, open_dataset, require_usable

log = logging.getLogger(__name__)


def coco_ids(
    record: dict[str, Any], data: str | None, names: Mapping[Path, str]
) -> tuple[dict[Path, Example], Mapping[str, int]]:
    """The images that `data`, or else the run's own, has numbered, and its category ids."""
    source, category_ids = record.get("source"), record.get("category_ids", {})
    if data:
        reading = reading_for(record, data, ReadOptions(format="coco"))
        dataset = open_dataset(data, reading, images=False)
        require_usable(dataset)
    elif category_ids and source and Path(source).exists():
        dataset = open_dataset(source, ReadOptions(**record["reading"]), images=False)
    else:
        return {}, category_ids
    by_path = {e.image.resolve(): e for e in dataset.examples if isinstance(e.image, Path)}
    # A new photograph may share a name with an old one, so names pair only on request.
    by_name = {example.name: example for example in dataset.examples} if data else {}
    pairs = ((p, by_path.get(p.resolve()) or by_name.get(name)) for p, name in names.items())
    known = {path: example for path, example in pairs if example}
    ids = {e.name: e.image_id for e in known.values() if e.image_id is not None}
    if len(set(ids.values())) < len(ids):
        log.warning(
            "Images of different splits share ids, so pycocotools would mix their detections. "
            "For it, predict one split at a time."
        )
    return known, dataset.category_ids_for(list(known.values()))
