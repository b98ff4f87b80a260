"""A config as named settings: changing them, storing them, and the way back from a run."""

import dataclasses
import functools
import inspect
import os
from collections.abc import Callable, Mapping
from typing import Any, TypeVar, get_type_hints

from ssd_jax.core import ClassLoss, UserError
from ssd_jax.runs.parts import keyword_values, resolve, tuples
from ssd_jax.runs.record import blaming_the_record, from_json, is_part, needs_config, read_record
from ssd_jax.training import optimizers
from ssd_jax.training.config import Config

# These change how a run is carried out and not what it learns, so it may resume with others.
OPERATION = (
    "accumulate",
    "cache_gib",
    "checkpoint_every",
    "keep_checkpoints",
    "evaluate_every",
    "log_every",
)
_NOT_LEARNED = (*OPERATION, "data", "published", "reading", "logger", "callbacks")
# Trained weights work only with the values of these that they were trained with.
MODEL = ("backbone", "neck", "head", "priors", "image_size", "antialias", "variances", "weights")

Value = TypeVar("Value")


def settings_of(value: Any) -> Mapping[str, Any]:
    """Returns the fields of a config or of one of its values, or a callable's keywords."""
    if is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if hasattr(value, "_asdict"):
        return value._asdict()
    return keyword_values(value) if callable(value) else {}


def setting(owner: Any, name: str, default: Any = None) -> Any:
    """Returns a setting by its dotted name, from a config or from its stored form.

    >>> setting(Config(), "matcher.threshold"), setting({"a": {"keywords": {"b": [1]}}}, "a.b")
    (0.5, (1,))
    """
    for key in name.split("."):
        settings = owner.get("keywords", owner) if isinstance(owner, dict) else settings_of(owner)
        if key not in settings:
            return default
        owner = settings[key]
    return tuples(owner)


def open_value(name: str) -> str | None:
    """Returns the value with which a config leaves this setting to the plan."""
    return None if name in ("steps", "tones") else "auto"


def with_settings(value: Value, changes: Mapping[str, Any]) -> Value:
    """Returns a copy with these settings changed. A dotted name reaches into a part.

    >>> with_settings(Config(), {"matcher.threshold": 0.4}).matcher.keywords
    {'threshold': 0.4}
    """
    if not changes:
        return value
    own, inner = {}, dict[str, dict[str, Any]]()
    for name, new in changes.items():
        first, _, rest = name.partition(".")
        if rest:
            inner.setdefault(first, {})[rest] = new
        else:
            own[name] = new
    own |= {name: with_settings({**settings_of(value), **own}[name], inner[name]) for name in inner}
    if hasattr(value, "_replace"):
        return value._replace(**own)
    copy: Any = dataclasses.replace if is_dataclass(value) else functools.partial
    try:
        return copy(value, **own)
    except (TypeError, ValueError) as error:
        raise UserError(str(error)) from None


def learned_settings(config: Config) -> dict[str, Any]:
    """Returns the settings that decide what a run learns, which must not change on resuming."""
    return {name: value for name, value in vars(config).items() if name not in _NOT_LEARNED}


def stored_config(run: str | os.PathLike[str]) -> Config:
    """Returns the config that a run was begun with, if all of its parts are the package's.

    The settings that its plan chose are automatic again. `run.json` has their values.
    """
    record, hints = read_record(run), get_type_hints(Config)
    if "config" not in record:
        raise UserError(f"{run} was imported, and has no settings. Start from it with --init.")

    if callbacks := record.get("callbacks"):  # without them, it might not end where it should
        raise needs_config(run, callbacks[0], "callback")

    def rebuilt(name: str, stored: Any) -> Any:
        if name not in hints:
            raise ValueError(f"there is no setting {name}")
        if name == "class_loss":
            return ClassLoss(*(_part(run, name, stored[role]) for role in ClassLoss._fields))
        if not is_part(hints[name]):
            return from_json(name, stored, hints[name])
        return None if stored is getattr(Config, name, ...) is None else _part(run, name, stored)

    with blaming_the_record(run):
        stored = record["config"] | record.get("operation", {}) | {"reading": record["reading"]}
        if missing := learned_settings(Config()).keys() - stored.keys():
            raise KeyError(min(missing))
        values = {name: rebuilt(name, stored[name]) for name in stored}
        complete = Config(data=record["source"], **values)
        return with_settings(complete, {name: open_value(name) for name in record["reasons"]})


def stored_part(description: Mapping[str, Any]) -> Callable[..., Any] | None:
    """Returns the part that a record describes, or None if it is not the package's."""
    public = inspect.getmembers(optimizers, inspect.isfunction)
    return resolve(description, [part for name, part in public if not name.startswith("_")])


def is_dataclass(value: Any) -> bool:
    """Returns whether the value is an instance of a dataclass, and not such a class."""
    return dataclasses.is_dataclass(value) and not isinstance(value, type)


def _part(run: str | os.PathLike[str], name: str, description: Mapping[str, Any]) -> Any:
    if part := stored_part(description):
        return part
    raise needs_config(run, description["call"], name)
