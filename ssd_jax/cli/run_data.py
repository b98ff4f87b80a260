"""Recognizes a run's own data, so that other commands read it as training did."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ssd_jax.data import ReadOptions


def is_own_data(record: Mapping[str, Any], source: str) -> bool:
    """Returns whether the run of this record was trained on `source`."""
    return record.get("source") in (source, str(Path(source).resolve()))


def reading_for(record: Mapping[str, Any], source: str, given: ReadOptions) -> ReadOptions:
    """Returns the options for reading `source`: the given ones, over the run's if it is its data.

    >>> record = {"source": "/pets", "reading": {"class_case": "merge"}}
    >>> reading_for(record, "/pets", ReadOptions(skip_broken=True))
    ReadOptions(format='auto', class_case='merge', ..., skip_broken=True)
    >>> reading_for(record, "/other", ReadOptions()).class_case
    'refuse'
    """
    return given.over(ReadOptions(**record["reading"])) if is_own_data(record, source) else given
