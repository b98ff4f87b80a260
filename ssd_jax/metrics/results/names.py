"""Turns users' class names into file names that cannot steer a path or collide."""

import collections
import hashlib
import re
import unicodedata
from collections.abc import Sequence

_UNSAFE = re.compile(r'[%/\\:*?"<>|\x00-\x1f\x7f-\x9f\ud800-\udfff]')
_UNSAFE_ALONE = re.compile(r"(?i)^\.|[. ]$|^(?=(con|prn|aux|nul|com\d|lpt\d)(\.|$)).")
_LONGEST_STEM = 200  # file systems allow 255 bytes


def file_stems(names: Sequence[str]) -> dict[str, str]:
    """A percent-encoded stem for each name, distinct even on a file system that ignores case.

    >>> list(file_stems(["traffic light", "../x", "A", "a"]).values())
    ['traffic light', '..%2Fx', '%41', 'a']
    """
    counts = collections.Counter(map(_folded, names))
    return {name: _stem(name, has_twin=counts[_folded(name)] > 1) for name in names}


def folder_names(names: Sequence[str]) -> dict[str, str]:
    """As `file_stems`, for names that stand alone in a path.

    >>> list(folder_names(["dog", "..", "nul", "etc."]).values())
    ['dog', '%2E%2E', '%6Eul', 'etc%2E']
    """
    stems = file_stems(names)
    return {name: _UNSAFE_ALONE.sub(_percent_encoded, stem) for name, stem in stems.items()}


def _stem(name: str, has_twin: bool) -> str:
    spelt_out = re.sub("[^a-z0-9]", _percent_encoded, name)
    stem = spelt_out if has_twin else _UNSAFE.sub(_percent_encoded, name)
    if len(stem.encode()) <= _LONGEST_STEM:
        return stem
    return f"{spelt_out[:60]}%~{hashlib.sha256(spelt_out.encode()).hexdigest()[:16]}"


def _percent_encoded(found: re.Match[str]) -> str:
    return "".join(f"%{byte:02X}" for byte in found[0].encode(errors="surrogatepass"))


def _folded(name: str) -> str:
    return unicodedata.normalize("NFD", name).casefold()
