"""`--config.NAME=VALUE`: a config's plain values, and those of its callables, as arguments.

tyro parses dataclasses, so the config is mirrored as one that also has a callable's keywords.
"""

import dataclasses
import functools
import inspect
from collections.abc import Mapping
from typing import Annotated, Any, get_type_hints

import docstring_parser
import tyro

from ssd_jax.core.errors import UserError
from ssd_jax.core.priors import PriorSpec
from ssd_jax.runs.parts import keyword_values


def mirror(value: Any) -> Any:
    """A dataclass instance with a field for each setting of `value` that can be typed."""
    fields, defaults = [], {}
    for name, setting in _settings(value).items():
        if name == "data" or isinstance(setting, PriorSpec):
            continue
        if not _is_plain(setting):
            setting = mirror(setting)
            if not vars(setting):
                continue
        fields.append(
            (name, Annotated[_annotation(value, name, setting), tyro.conf.FlagConversionOff])
        )
        defaults[name] = setting
    return dataclasses.make_dataclass("Settings", fields, frozen=True)(**defaults)


def override(value: Any, parsed: Any) -> Any:
    """`value` with the settings in which `parsed` differs from its mirror."""
    settings, changes = _settings(value), {}
    for name, new in vars(parsed).items():
        old = settings[name]
        new = new if _is_plain(old) else override(old, new)
        if new is not old and new != old:
            changes[name] = new
    if not changes:
        return value
    if hasattr(value, "_replace"):
        return value._replace(**changes)
    if not _is_dataclass(value):
        return functools.partial(value, **changes)
    try:
        return dataclasses.replace(value, **changes)
    except ValueError as error:
        raise UserError(str(error)) from None


def _settings(value: Any) -> Mapping[str, Any]:
    if _is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if hasattr(value, "_asdict"):
        return value._asdict()
    return keyword_values(value) if callable(value) else {}


def _annotation(owner: Any, name: str, setting: Any) -> Any:
    if not _is_plain(setting):
        return type(setting)
    if _is_dataclass(owner):
        text = _field_docstrings(owner.__class__).get(name)
        return Annotated[get_type_hints(type(owner))[name], tyro.conf.arg(help=text)]
    declared = inspect.get_annotations(getattr(owner, "func", owner)).get(name)
    if declared is float or setting is None:
        return float if declared is float else int | float | str | None
    return _type_of(setting)


@functools.cache
def _field_docstrings(owner: Any) -> dict[str, str | None]:
    return {p.arg_name: p.description for p in docstring_parser.parse_from_object(owner).params}


def _type_of(setting: Any) -> Any:
    if isinstance(setting, tuple):
        return tuple[_type_of(setting[0]) if setting else float, ...]  # type: ignore[misc]
    return type(setting)


def _is_plain(value: Any) -> bool:
    if type(value) is tuple:
        return all(map(_is_plain, value))
    return value is None or isinstance(value, bool | int | float | str)


def _is_dataclass(value: Any) -> bool:
    return dataclasses.is_dataclass(value) and not isinstance(value, type)
