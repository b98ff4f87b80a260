"""`--config.NAME=VALUE`: a config's plain values, and those of its callables, as arguments.

tyro parses dataclasses, so the config is mirrored as one that also has a callable's keywords.
"""

import argparse
import dataclasses
import functools
import inspect
import re
from collections.abc import Iterable, Sequence
from typing import Annotated, Any, get_type_hints

import docstring_parser
import tyro

from ssd_jax.core import PriorSpec
from ssd_jax.runs.record import is_part
from ssd_jax.training.settings import is_dataclass, settings_of

_SYNTAX = tyro.conf.FlagConversionOff, tyro.conf.UsePythonSyntaxForLiteralCollections


def mirror(value: Any) -> Any:
    """Returns a dataclass instance with a field for each setting of `value` that can be typed."""
    fields, defaults = [], {}
    for name, setting in settings_of(value).items():
        if name in ("data", "published", "logger") or isinstance(setting, PriorSpec):
            continue
        if not _is_plain(setting):
            setting = mirror(setting)
            if not vars(setting):
                continue
        annotation = _annotation(value, name, setting)
        if not is_part(annotation):
            fields.append((name, Annotated[annotation, *_SYNTAX]))
            defaults[name] = setting
    return dataclasses.make_dataclass("Settings", fields, frozen=True)(**defaults)


def changes(value: Any, parsed: Any) -> dict[str, Any]:
    """Returns the settings in which `parsed` differs from `value`, by their dotted names."""
    settings, found = settings_of(value), dict[str, Any]()
    for name, new in vars(parsed).items():
        if not _is_plain(old := settings[name]):
            found |= {f"{name}.{inner}": to for inner, to in changes(old, new).items()}
        elif new != old:
            found[name] = new
    return found


def take_out(arguments: Sequence[str], names: Iterable[str]) -> tuple[dict[str, Any], list[str]]:
    """Returns the last value of each named option, or None, and all the other arguments.

    >>> take_out(["--a", "1", "--c=2"], ["a", "b"])
    ({'a': '1', 'b': None}, ['--c=2'])
    """
    parser = argparse.ArgumentParser("ssd-jax", add_help=False, allow_abbrev=False)
    for name in dict.fromkeys(names):
        parser.add_argument(f"--{name}", dest=name)
    taken, others = parser.parse_known_args(arguments)
    return vars(taken), others


def typed_names(arguments: Sequence[str]) -> list[str]:
    """Returns the settings that a command line names, even if it gives them their old values."""
    typed = (re.match(r"--config\.([^=]+)", argument) for argument in arguments)
    return [one[1].replace("-", "_") for one in typed if one]


def _annotation(owner: Any, name: str, setting: Any) -> Any:
    if not _is_plain(setting):
        return type(setting)
    if is_dataclass(owner):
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
