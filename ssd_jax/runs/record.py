"""Reads and writes `run.json`, the record of a run's detector and of how it was trained."""

import contextlib
import importlib.metadata
import json
import logging
import os
import platform
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Required, TypedDict, get_type_hints

import msgspec
from etils import epath

from ssd_jax.core.errors import UserError
from ssd_jax.data import ReadOptions
from ssd_jax.models import Blueprint, Normalization
from ssd_jax.runs.differences import differences
from ssd_jax.runs.folders import is_remote, run_folder
from ssd_jax.runs.migrations import MIGRATIONS
from ssd_jax.runs.model_files import Run, is_model_file, read_header
from ssd_jax.runs.parts import describe, resolve
from ssd_jax.runs.privacy import HIDDEN, with_paths, without_paths

FORMAT = 6
RECORD = "run.json"
PATHS = ".paths.json"
SCORES = "scores.json"
TRAINED_ON = "trained_on.txt"
_LIBRARIES = {"ssd-jax", "jax", "jaxlib", "flax", "optax", "orbax-checkpoint", "numpy", "pillow"}

log = logging.getLogger(__name__)

Record = dict[str, Any]
Parts = Mapping[str, Callable[..., Any] | None]  # a model's backbone, neck, head, scores, decoder


class _Split(TypedDict):
    split: str
    images: int
    fingerprint: str


class _Data(TypedDict):
    classes: list[str]
    train: _Split
    test: _Split


class _Fork(TypedDict):
    run: str
    step: int


class _Training(TypedDict, total=False):
    """What a trained run's record has beside its model, and an imported one's lacks."""

    config: Required[dict[str, Any]]  # complete, as the plan returned it
    reasons: Required[dict[str, str]]  # for each setting that the plan chose, by its dotted name
    steps: Required[int]  # where the run ends, which is early if a callback has stopped it
    data: Required[_Data]
    category_ids: Required[dict[str, int]]
    source: Required[str | list[str] | None]  # a list if several data sets are joined
    reading: Required[ReadOptions]
    operation: dict[str, int | float | None]  # the settings that may change on the way
    callbacks: list[str]  # their names
    init: str | None
    fork: _Fork | None


def make_record(blueprint: Blueprint, **history: Any) -> Record:
    """Returns the record of a new run. `history` holds all but the model, such as its config."""
    installed = {
        found.name: found.version
        for name in sorted(_LIBRARIES)
        for found in importlib.metadata.distributions(name=name)
    }
    versions = {"python": platform.python_version(), **installed}
    return describe({"format": FORMAT, "model": blueprint, **history, "versions": versions})


def write_record(run: epath.Path, record: Record) -> None:
    """Stores a record. Its absolute paths go to a hidden file, so that `run.json` can be shared."""
    shared, paths = without_paths(record)
    if paths:
        write_json(run / PATHS, paths)
    write_json(run / RECORD, shared)


def write_whole(path: epath.Path, content: str | bytes) -> None:
    """Writes a file of a run whole or not at all, on a disk or in a bucket.

    A user's files go through `draft_for` instead. That can undo several files together, but it does
    not work in a bucket, and a kill may leave a file moved aside.
    """
    data = content.encode() if isinstance(content, str) else content
    if is_remote(path):  # where an object appears only once it is whole
        path.write_bytes(data)
        return
    partial = path.with_name(f".{path.name}.partial")
    try:
        partial.write_bytes(data)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_json(path: epath.Path, value: Any) -> None:
    """Writes a value as JSON, whole or not at all."""
    write_whole(path, json.dumps(value, indent=1))


def is_run(folder: Run) -> bool:
    """Returns whether a folder has a `run.json`."""
    return (run_folder(folder) / RECORD).exists()


def read_record(run: Run) -> Record:
    """Returns the record of a run or of a model file, migrated to the current format."""
    with blaming_the_record(run):
        record, paths = (read_header(run).record, {}) if is_model_file(run) else _stored(run)
        if record["format"] > FORMAT:
            raise UserError(
                f"{run} has format {record['format']}, from a newer ssd-jax. Upgrade to open it."
            )
        record = with_paths(record, paths)  # by their places in the format that was stored
        while record["format"] < FORMAT:
            MIGRATIONS[record["format"]](record)
            record["format"] += 1
        if record.keys() & _Training.__required_keys__:
            msgspec.convert(record, _Training)
            ReadOptions(**record["reading"])
        sources = source if isinstance(source := record.get("source"), list) else [source]
        lost = any(str(each).startswith(HIDDEN) for each in sources)
        return record | {"source": None} if lost else record


def _stored(run: Run) -> tuple[Record, dict[str, str]]:
    """Returns the content of a run's `run.json`, and the paths that were left out of it."""
    if not is_run(run):
        missing = os.fspath(run).endswith(".safetensors")
        raise UserError(
            f"There is no file {run}." if missing else f"{run} is not a run: it has no {RECORD}."
        )
    folder = run_folder(run)
    paths = json.loads((folder / PATHS).read_bytes()) if (folder / PATHS).exists() else {}
    return json.loads((folder / RECORD).read_bytes()), paths


@contextlib.contextmanager
def blaming_the_record(run: Run) -> Iterator[None]:
    """Turns the errors that a damaged or edited record causes into a message that names it."""
    try:
        yield
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        file = run if is_model_file(run) else f"{run}/{RECORD}"
        raise UserError(f"{file} is damaged: {cause}") from None


def read_blueprint(run: Run, given: Parts | None = None) -> Blueprint:
    """Returns a run's blueprint. `given` supplies those of its parts that are not the package's."""
    record, fields = read_record(run), {}
    with blaming_the_record(run):
        for name, kind in get_type_hints(Blueprint).items():
            stored = record["model"][name]
            if kind is Normalization:  # msgspec reads a named tuple only from a list
                stored = [stored[field] for field in Normalization._fields]
            if not is_part(kind):
                fields[name] = from_json(name, stored, kind)
            elif stored or name != "decoder":
                fields[name] = resolve(stored) or _given_part(run, name, stored, given)
        return Blueprint(**fields)


def is_part(kind: Any) -> bool:
    """Returns whether a setting of this type is a callable, and not a plain value."""
    return "Callable" in str(kind)


def from_json(name: str, stored: Any, kind: Any) -> Any:
    """Returns a stored setting as a value of type `kind`, or raises a `ValueError` naming it."""
    try:
        value = msgspec.convert(stored, kind)
    except msgspec.ValidationError as error:
        raise ValueError(f"{name}: {error}") from None
    if isinstance(stored, dict) and (unknown := stored.keys() - describe(value).keys()):
        raise ValueError(f"{name} has no setting {min(unknown)}")
    return value


def needs_config(run: Run, part: str, role: str) -> UserError:
    """Returns the error for a run with a part of the user's own, whose code is not at hand."""
    return UserError(
        f"{run} has {part} as its {role}, and a run never brings code of its own."
        " Give the config that defines it: --config=FILE, or config=... in Python."
    )


def _given_part(run: Run, role: str, stored: Mapping[str, Any], given: Parts | None) -> Any:
    """Returns the user's own part for a role, and warns if it differs from the stored one."""
    if not (given and given[role]):
        raise needs_config(run, stored["call"], role)
    for difference in differences(stored, describe(given[role]), role):
        log.warning(
            "The config differs from the one that %s was trained with: %s.", run, difference
        )
    return given[role]
