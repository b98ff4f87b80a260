"""Describes a user's function or class, for a hash that changes only if its behaviour may have.

The description is made from bytecode, so comments, docstrings, layout and the file's name do not
count.
"""

import bisect
import contextlib
import dis
import importlib
import inspect
import sys
import types
from collections.abc import Iterator
from pathlib import Path
from typing import Any

# Bytecode can only be compared within one version of Python. The last number rises when one of our
# parts gains a keyword, because a description holds the defaults of the parts that the code reads.
VERSION = f"py{sys.version_info.major}.{sys.version_info.minor}-2"

# The folders' names, and not this environment's paths: it may use the system's packages too.
_INSTALLED = {"site-packages", "dist-packages"}


def is_users(value: Any) -> bool:
    """Returns whether a function, class or module is the user's own, and not a library's."""
    if inspect.isfunction(value):  # `functools.wraps` gives a wrapper another's `__module__`
        name = value.__globals__.get("__name__") or "builtins"
    else:
        name = value.__name__ if inspect.ismodule(value) else getattr(value, "__module__", None)
    name = name or "builtins"
    file = getattr(sys.modules.get(name), "__file__", None) or ""
    known = name.split(".")[0] in ("ssd_jax", *sys.stdlib_module_names)
    return not known and _INSTALLED.isdisjoint(Path(file).parts)


def behaviour(part: Any) -> dict[str, Any]:
    """Returns a function's instructions and the values that they read, or a class's attributes."""
    if inspect.isclass(part):
        return {
            f"{depth}.{name}": getattr(member, "fget", getattr(member, "__func__", member))
            for depth, base in enumerate(filter(is_users, part.__mro__))
            for name, member in vars(base).items()
            if not name.startswith("_") or inspect.isroutine(member)
        }
    steps = list(_instructions(part.__code__))
    names = {value for _, value in steps if isinstance(value, str)}
    read = {
        name: part.__globals__[name]
        for action, name in steps
        if action == "LOAD_GLOBAL" and name in part.__globals__
    }
    read |= inspect.getclosurevars(part).nonlocals
    for name in (name for action, name in steps if action == "IMPORT_NAME"):
        with contextlib.suppress(ImportError, ValueError):
            read[name] = importlib.import_module(name)
    return {"steps": steps, "reads": {name: _used(read[name], names) for name in read}}


def _instructions(code: types.CodeType) -> Iterator[tuple[str, Any]]:
    """Yields the (operation, argument) of each instruction, including those of nested functions."""
    # Line breaks leave NOPs behind, which shift every jump.
    kept = [one for one in dis.get_instructions(code) if one.opname not in ("NOP", "EXTENDED_ARG")]
    offsets = [one.offset for one in kept]
    for one in kept:
        value = code.co_consts[one.arg or 0] if one.opcode in dis.hasconst else one.argval
        if isinstance(value, types.CodeType):
            yield from _instructions(value)
        else:
            is_jump = one.opcode in dis.hasjrel
            yield one.opname, bisect.bisect_left(offsets, value) if is_jump else value


def _used(value: Any, names: set[str]) -> Any:
    """Returns a value as it is, or for a module of the user's the members with these names.

    Any other module is described by its name alone.
    """
    if not inspect.ismodule(value):
        return value
    reached = sorted(names & vars(value).keys()) if is_users(value) else ()
    return {name: _used(vars(value)[name], names - {name}) for name in reached} or value.__name__
