"""Calls and checks a part: a function or class that users may swap, such as a matcher or a loss."""

import functools
import inspect
import re
from collections.abc import Callable
from typing import Any

from ssd_jax.core.errors import UserError


def call_part(part: Callable[..., Any], *arguments: Any, **offered: Any) -> Any:
    """Calls `part` with the arguments, and with each `offered` keyword that it has a parameter for.

    Keywords whose value is None are not passed, and those that a `functools.partial` has set are
    not overridden. Under `jit`, an offered value that no part takes is never computed.

    >>> call_part(lambda x, scale: x * scale, 2, scale=3, shift=1)
    6
    """
    signature = inspect.signature(part)
    named = signature.parameters
    takes_any = any(one.kind is one.VAR_KEYWORD for one in named.values())
    taken = list(named)[: len(arguments)]
    taken = [name for name in taken if named[name].kind is not named[name].KEYWORD_ONLY]
    taken += part.keywords if isinstance(part, functools.partial) else ()
    given = {
        name: value
        for name, value in offered.items()
        if value is not None and name not in taken and (takes_any or name in named)
    }
    try:
        signature.bind(*arguments, **given)
    except TypeError as error:
        extras = ", ".join(name for name, value in offered.items() if value is not None)
        raise UserError(
            f"Cannot call {name_of(part)}: {error}. It gets {len(arguments)} arguments by"
            f" position, and may name: {extras or 'nothing more'}."
        ) from None
    while True:
        try:
            return part(*arguments, **given)
        except TypeError as error:
            # A wrapper with **kwargs hides the real signature, so retry without the keyword.
            refused = re.search(r"unexpected keyword argument '(\w+)'", str(error))
            if not (refused and refused[1] in given and refused[1] not in named):
                raise
            del given[refused[1]]


def takes(part: Callable[..., Any], name: str) -> bool:
    """Returns whether a part has a parameter of this name."""
    return name in inspect.signature(part).parameters


def require_shape(part: Callable[..., Any], what: str, value: Any, shape: tuple[int, ...]) -> None:
    """Raises a `UserError` that names the part if its result, called `what`, has another shape."""
    actual = () if isinstance(value, int | float) else getattr(value, "shape", None)
    if actual != shape:
        found = f"is {value!r:.60}" if actual is None else f"has the shape {list(actual)}"
        needed = f"the shape {list(shape)}" if shape else "one number"
        raise UserError(f"From {name_of(part)}, {what} {found}, where {needed} is needed.")


def require_pair(part: Callable[..., Any], what: str, value: Any) -> tuple[Any, Any]:
    """Returns the two values in a part's result, or raises a `UserError` that names the part."""
    if not (isinstance(value, tuple | list) and len(value) == 2):
        raise UserError(f"{name_of(part)} must return {what}.")
    return value[0], value[1]


def name_of(part: Any) -> str:
    """Returns the name by which messages refer to a part, looking through a `functools.partial`."""
    part = getattr(part, "func", part)
    return getattr(part, "__name__", type(part).__name__)
