"""Where a stored description differs from today's."""

import logging
from typing import Any

from ssd_jax.runs.parts import default_keywords
from ssd_jax.runs.privacy import without_paths

log = logging.getLogger(__name__)


def differences(stored: Any, current: Any, path: str = "") -> list[str]:
    """Returns a line for each stored value that differs from the current one.

    A file that has moved is no difference, and nor is a setting that a later release added. A
    keyword that one of our parts has gained since had its default, which keeps the old behaviour.

    >>> differences({"a": {"b": 1}, "c": "/old/w.pth"}, {"a": {"b": 3}, "c": "/new/w.pth"})
    ['a.b was 1 and is now 3']
    """
    if isinstance(stored, dict) and isinstance(current, dict) and not path.endswith("outputs"):
        if stored.get("call") != current.get("call"):
            return differences(stored.get("call"), current.get("call"), path)
        is_ours = str(stored.get("call", "ssd_jax.")).startswith("ssd_jax.")
        # A user's code is hashed under a version of Python and of our parts, before the colon.
        versions = {str(part.get("source", "")).rpartition(":")[0] for part in (stored, current)}
        if not is_ours and len(versions) == 1:  # in another version, it may inherit new keywords
            stored = stored | {"keywords": dict.fromkeys(current["keywords"]) | stored["keywords"]}
        elif defaults := default_keywords(stored.get("call")):
            stored = stored | {"keywords": defaults | stored["keywords"]}
        found = []
        for key, value in stored.items():
            if key != "source" or "call" not in stored:
                inner = path if key == "keywords" else f"{path}.{key}".lstrip(".")
                found += differences(value, current.get(key), inner)
            elif len(versions) > 1:
                cause = "another version of Python or ssd-jax recorded it"
                log.warning("An edit to %s would go unnoticed: %s.", path, cause)
            elif value != current.get(key, ""):
                found.append(f"the code of {path} was edited")
        return found
    if isinstance(stored, list) and isinstance(current, list) and len(stored) == len(current):
        pairs = zip(stored, current, strict=True)
        if any(isinstance(item, dict) for item in stored):
            return [line for pair in pairs for line in differences(*pair, path)]
    if without_paths(stored)[0] == without_paths(current)[0]:
        return []
    return [f"{path} was {stored!r:.80} and is now {current!r:.80}"]
