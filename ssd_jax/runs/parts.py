"""Settings and callables as JSON, and the way back for the package's own model parts."""

import dataclasses
import functools
import hashlib
import inspect
import sys
import sysconfig
import types
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
from flax import nnx

from ssd_jax import augment, core, models

_INSTALLED = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))


def describe(value: Any, _within: tuple[int, ...] = ()) -> Any:
    """A JSON form of a setting that changes when its behaviour may have.

    A callable is its qualified name and keyword values. One that a user wrote also has a hash of
    its source, and of the constants and functions that it uses.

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
        return {str(key): inner(item) for key, item in value.items()}
    if isinstance(value, tuple) and hasattr(value, "_asdict"):
        return inner(value._asdict())
    if isinstance(value, tuple | list):
        return [inner(item) for item in value]
    if isinstance(value, set | frozenset):
        return sorted(map(inner, value), key=repr)
    if hasattr(value, "__array__") and not isinstance(value, type):
        return np.asarray(value).tolist()
    if callable(value):
        return _describe_call(value, inner)
    plain = dataclasses.is_dataclass(value) or isinstance(value, types.SimpleNamespace)
    if hasattr(value, "__dict__") and (plain or _is_users(type(value))):
        return inner(vars(value))
    return str(value) if hasattr(value, "__fspath__") else qualified_name(type(value))


def _describe_call(part: Any, inner: Callable[[Any], Any]) -> dict[str, Any]:
    given = part if isinstance(part, functools.partial) else functools.partial(part)
    part, arguments, keywords = inspect.unwrap(given.func), given.args, keyword_values(given)
    if inspect.ismethod(part):
        arguments = (vars(part.__self__), *arguments)
    elif not (inspect.isroutine(part) or inspect.isclass(part)):
        keywords, part = getattr(part, "__dict__", {}) | given.keywords, type(part)
    description = {"call": qualified_name(part), "keywords": inner(keywords)}
    if arguments:
        description["arguments"] = inner(arguments)
    if inspect.isfunction(part) and part.__closure__:
        description["closure"] = inner([cell.cell_contents for cell in part.__closure__])
    if _is_users(part):
        text = repr((_source(part), inner(dict(_used_globals(part)))))
        description["source"] = hashlib.sha256(text.encode()).hexdigest()[:16]
    return description


def keyword_values(part: Callable[..., Any]) -> dict[str, Any]:
    """A callable's keywords. Defaults count, so that a later release cannot change a stored run."""
    given = part if isinstance(part, functools.partial) else functools.partial(part)
    # An NNX module's metaclass hides the signature of its class.
    function = given.func.__init__ if inspect.isclass(given.func) else given.func
    try:
        parameters = list(inspect.signature(function).parameters.values())[len(given.args) :]
    except ValueError:  # a builtin
        parameters = []
    defaults = {p.name: p.default for p in parameters if p.default is not p.empty}
    defaults.pop("dtype", None)  # the run's precision sets it
    return defaults | given.keywords


def qualified_name(part: Any) -> str:
    """A part of ours goes by its public name, such as `ssd_jax.models.VGG16`, so files can move."""
    for prefix, package in (("ssd_jax", core), ("ssd_jax", augment), ("ssd_jax.models", models)):
        if (part.__name__, part) in vars(package).items():
            return f"{prefix}.{part.__name__}"
    return f"{part.__module__}.{part.__qualname__}"


def _is_users(part: Any) -> bool:
    module = part.__module__ or "builtins"
    file = getattr(sys.modules.get(module), "__file__", None) or ""
    known = module.split(".")[0] in ("ssd_jax", *sys.stdlib_module_names)
    return not known and not file.startswith(_INSTALLED)


def _functions(part: Any) -> list[types.FunctionType]:
    members = vars(part).values() if inspect.isclass(part) else [part]
    return [member for member in members if inspect.isfunction(member)]


def _codes(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _codes(constant)


def _source(part: Any) -> Any:
    try:
        return inspect.getsource(part)
    except (OSError, TypeError):  # typed at a prompt
        codes = [code for function in _functions(part) for code in _codes(function.__code__)]
        return [(code.co_code, code.co_names, describe(code.co_consts)) for code in codes]


def _used_globals(part: Any) -> Iterator[tuple[str, Any]]:
    for function in _functions(part):
        for name in (name for code in _codes(function.__code__) for name in code.co_names):
            if name in function.__globals__ and not inspect.ismodule(function.__globals__[name]):
                yield name, function.__globals__[name]


def resolve(description: Mapping[str, Any]) -> Callable[..., Any] | None:
    """The model part that `describe` described, or None unless it is wholly the package's own.

    Nothing is imported by a stored name, so loading a run cannot run code.
    """
    exported = (getattr(models, name) for name in models.__all__)
    modules = [part for part in exported if inspect.isclass(part) and issubclass(part, nnx.Module)]
    parts: list[Any] = [core.softmax_scores, core.sigmoid_scores, *modules]
    part = {qualified_name(part): part for part in parts}.get(description["call"])
    keywords = description["keywords"]
    if (
        part is None
        or "arguments" in description
        or any(isinstance(v, dict) for v in keywords.values())
    ):
        return None
    return functools.partial(part, **{name: tuples(value) for name, value in keywords.items()})


def tuples(value: Any) -> Any:
    """Turns JSON's lists back into tuples, at any depth."""
    if isinstance(value, dict):
        return {key: tuples(item) for key, item in value.items()}
    return tuple(map(tuples, value)) if isinstance(value, list) else value


def differences(stored: Any, current: Any, path: str = "") -> list[str]:
    """Where two descriptions differ. A later release may add settings of its own.

    >>> differences({"a": {"b": 1}, "c": 2}, {"a": {"b": 3}, "c": 2})
    ['a.b was 1 and is now 3']
    """
    if isinstance(stored, dict) and isinstance(current, dict):
        if stored.get("call") != current.get("call"):
            return differences(stored.get("call"), current.get("call"), path)
        if not stored.get("call", "ssd_jax.").startswith("ssd_jax."):
            stored = stored | {"keywords": dict.fromkeys(current["keywords"]) | stored["keywords"]}
        found = []
        for key, value in stored.items():
            inner = path if key == "keywords" else f"{path}.{key}".lstrip(".")
            found += differences(value, current.get(key), inner)
        return found
    if stored == current:
        return []
    if path.endswith(".source"):
        return [f"the code of {path.removesuffix('.source')} was edited"]
    return [f"{path} was {stored!r:.80} and is now {current!r:.80}"]
