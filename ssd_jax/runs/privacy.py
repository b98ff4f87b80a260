"""Removes absolute paths from a record that may be shared, since they name the user's folders."""

from collections.abc import Callable, Mapping
from pathlib import PureWindowsPath
from typing import Any

HIDDEN = ".../"
_NAMES = ("classes", "category_ids")  # a class may have any name, such as /m/01g317


def without_paths(description: Any) -> tuple[Any, dict[str, str]]:
    """Returns a description with each absolute path cut to its last part, and the full paths.

    The full paths are keyed by their dotted place in the description.

    >>> without_paths({"reading": {"image_dir": "/home/me/pets"}})
    ({'reading': {'image_dir': '.../pets'}}, {'reading.image_dir': '/home/me/pets'})
    """
    paths = {}

    def hide(place: str, text: str) -> str:
        path = PureWindowsPath(text)  # which takes either kind of slash
        if not (path.root and len(path.parts) > 1):
            return text
        paths[place] = text
        return HIDDEN + path.name

    return _map_texts(hide, description), paths


def with_paths(description: Any, paths: Mapping[str, str]) -> Any:
    """Returns a description with the paths that `without_paths` removed put back."""
    return _map_texts(
        lambda place, text: paths.get(place, text) if text.startswith(HIDDEN) else text, description
    )


def _map_texts(change: Callable[[str, str], str], value: Any, place: tuple[Any, ...] = ()) -> Any:
    """Returns nested JSON with `change(place, text)` applied to every string but class names."""
    if isinstance(value, dict):
        return {
            key: item if key in _NAMES else _map_texts(change, item, (*place, key))
            for key, item in value.items()
        }
    if isinstance(value, list):
        return [_map_texts(change, item, (*place, index)) for index, item in enumerate(value)]
    return change(".".join(map(str, place)), value) if isinstance(value, str) else value
