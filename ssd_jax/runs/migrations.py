"""Records of earlier formats, brought up to date in memory."""

import re
from typing import Any

_PUBLIC_NAMES = {
    r"ssd_jax\.(adaptive|boxes|detection|focal|giou|losses|matching|priors)\.": "ssd_jax.",
    r"ssd_jax\.augment\.pipeline\.": "ssd_jax.",
    r"ssd_jax\.models\.\w+\.": "ssd_jax.models.",
}


def from_format_1(record: dict[str, Any]) -> dict[str, Any]:
    """Format 1 stored a part by the path of its file."""
    return _renamed(record) | {"format": 2}


def _renamed(value: Any) -> Any:
    if isinstance(value, list):
        return [_renamed(item) for item in value]
    if not isinstance(value, dict):
        return value
    value = {key: _renamed(item) for key, item in value.items()}
    for old, new in _PUBLIC_NAMES.items() if isinstance(value.get("call"), str) else ():
        value["call"] = re.sub(f"^{old}", new, value["call"])
    return value
