"""Settings and callables as JSON, and the way back for the package's own parts."""

import contextlib
import dataclasses
import functools
import hashlib
import inspect
import json
import types
import typing
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import msgspec
import numpy as np
from flax import nnx

from ssd_jax import augment, core, models
from ssd_jax.runs import code
from ssd_jax.runs.privacy import without_paths

_PACKAGES = (("ssd_jax", core), ("ssd_jax", augment), ("ssd_jax.models", models))
_PUBLIC = {
    f"{prefix}.{name}": part
    for prefix, package in _PACKAGES
    for name in package.__all__
    if inspect.isfunction(part := getattr(package, name))
    or (inspect.isclass(part) and issubclass(part, nnx.Module | augment.Augmentation))
}
# What training offers an objective from the config and the priors.
OFFERED = ("levels", "variances", "matcher", "box_loss", "class_loss")
# Keywords of our own parts that training or a matcher fills in, and that are therefore no settings.
_FILLED_IN = (*OFFERED, "soft_targets", "box_weights")
_LONGEST_LIST = 4096


def describe(value: Any, _within: tuple[int, ...] = ()) -> Any:
    """Returns a setting in a form for JSON, which changes whenever its behaviour may have.

    A callable is its name and keyword values. One of ours goes by its public name, so that files
    can move. One that a user wrote also has a hash of its code, and of all that this reads.

    >>> import ssd_jax
    >>> describe(functools.partial(ssd_jax.match, threshold=0.4))
    {'call': 'ssd_jax.match', 'keywords': {'threshold': 0.4, 'force_best': True}}
    """
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if id(value) in _within:
        return "itself"
    inner = functools.partial(describe, _within=(*_within, id(value)))
    if isinstance(value, Mapping):
        if value and all(map(_is_array, value.values())) and len(value) > 8:  # a model's weights
            return _hash({str(name): _hash_array(array) for name, array in value.items()})
        return {str(key): inner(item) for key, item in value.items()}
    if isinstance(value, tuple) and hasattr(value, "_asdict"):
        return inner(value._asdict())
    if isinstance(value, tuple | list):
        return [inner(item) for item in value]
    if isinstance(value, set | frozenset):
        return sorted(map(inner, value), key=repr)
    if _is_array(value):
        return np.asarray(value).tolist() if np.size(value) <= _LONGEST_LIST else _hash_array(value)
    if typing.get_origin(value):  # a type hint
        return str(value)
    if callable(value):
        return _describe_call(value, _within)
    if dataclasses.is_dataclass(value):  # whose slots and unset defaults are not in `vars`
        fields = {one.name: getattr(value, one.name, None) for one in dataclasses.fields(value)}
        return inner(fields | getattr(value, "__dict__", {}))
    plain = isinstance(value, types.SimpleNamespace) or code.is_users(type(value))
    if plain and hasattr(value, "__dict__"):
        return inner(vars(value))
    return str(value) if hasattr(value, "__fspath__") else public_name(type(value))


def _describe_call(value: Any, within: tuple[int, ...]) -> dict[str, Any]:
    given = value if isinstance(value, functools.partial) else functools.partial(value)
    part = inspect.unwrap(given.func, stop=lambda f: inspect.isfunction(f) and code.is_users(f))
    arguments, keywords = given.args, keyword_values(given)
    if inspect.ismethod(part):
        arguments, part = (vars(part.__self__), *arguments), part.__func__
    elif not (inspect.isroutine(part) or inspect.isclass(part)):
        state, part = getattr(part, "__dict__", {}), type(part)
        shown = (name for name in state if code.is_users(part) or not name.startswith("_"))
        keywords = {name: state[name] for name in shown} | given.keywords
    inner = functools.partial(describe, _within=(*within, id(value), id(part)))
    description = {"call": public_name(part), "keywords": inner(keywords)}
    if arguments:
        description["arguments"] = inner(arguments)
    if inspect.isfunction(part) and part.__closure__:
        description["closure"] = inner([cell.cell_contents for cell in part.__closure__])
    if code.is_users(part) and (inspect.isfunction(part) or inspect.isclass(part)):
        behaviour = without_paths(inner(code.behaviour(part)))[0]
        description["source"] = f"{code.VERSION}:{_hash(behaviour)}"
    return description


def keyword_values(part: Callable[..., Any]) -> dict[str, Any]:
    """Returns a callable's keywords, with their defaults, which a later release may change."""
    given = part if isinstance(part, functools.partial) else functools.partial(part)
    parameters = list(_parameters(given.func).values())[len(given.args) :]
    hidden = ("dtype",) if code.is_users(given.func) else ("dtype", *_FILLED_IN)
    defaults = {p.name: p.default for p in parameters if p.default is not p.empty}
    return {name: value for name, value in defaults.items() if name not in hidden} | given.keywords


def default_keywords(name: Any) -> dict[str, Any]:
    """Returns the described defaults of our part of this public name, and none for any other."""
    return describe(keyword_values(_PUBLIC[name])) if str(name) in _PUBLIC else {}


def public_name(part: Any) -> str:
    """Returns the name by which a run stores a part, such as `ssd_jax.models.VGG16`.

    A user's part has its bare name, so that its file can move.
    """
    if code.is_users(part):
        return part.__name__
    names = (name for name, public in _PUBLIC.items() if inspect.unwrap(public) is part)
    return next(names, f"{getattr(part, '__module__', 'builtins')}.{part.__qualname__}")


def resolve(
    description: Mapping[str, Any], others: Iterable[Callable[..., Any]] = ()
) -> Callable[..., Any] | None:
    """Returns the part that `describe` described, or None unless it is ours or in `others`.

    Nothing is imported by a stored name, so loading a run cannot run code.

    Raises:
        ValueError: For keywords that the part cannot take.
    """
    part = (_PUBLIC | {public_name(other): other for other in others}).get(description["call"])
    if part is None or description.keys() != {"call", "keywords"}:
        return None
    keywords: dict[str, Any] = {}
    for name, value in description["keywords"].items():
        if name not in _parameters(part):
            raise ValueError(f"{description['call']} has no keyword {name}")
        if isinstance(value, dict):
            keywords[name] = resolve(value, others) if "call" in value else None
            if keywords[name] is None:
                return None
            continue
        with contextlib.suppress(TypeError):  # a type that msgspec does not know
            msgspec.convert(value, _parameters(part)[name].annotation)
        keywords[name] = tuples(value)
    is_value = inspect.isclass(part) and not issubclass(part, nnx.Module)
    return part(**keywords) if is_value else functools.partial(part, **keywords)


def tuples(value: Any) -> Any:
    """Turns JSON's lists back into tuples, at any depth."""
    if isinstance(value, dict):
        return {key: tuples(item) for key, item in value.items()}
    return tuple(map(tuples, value)) if isinstance(value, list) else value


def _parameters(part: Any) -> Mapping[str, inspect.Parameter]:
    try:  # an NNX module's metaclass hides the signature of its class
        return inspect.signature(part.__init__ if inspect.isclass(part) else part).parameters
    except ValueError:  # a builtin
        return {}


def _is_array(value: Any) -> bool:
    return hasattr(value, "__array__") and not isinstance(value, type)


def _hash(description: Any) -> str:
    return hashlib.sha256(json.dumps(description).encode()).hexdigest()[:16]


def _hash_array(array: Any) -> str:
    return hashlib.sha256(np.asarray(array).tobytes()).hexdigest()[:16]
