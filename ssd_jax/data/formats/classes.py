"""Decides which spellings of a name are one class, and in what order the classes stand."""

import unicodedata
from collections import Counter
from collections.abc import Sequence

from ssd_jax.data.example import Problem
from ssd_jax.data.formats.records import Reading
from ssd_jax.data.options import ReadOptions, setting
from ssd_jax.data.sizes import group_by
from ssd_jax.data.text import count

_INVISIBLE = str.maketrans("", "", "\0\ufeff\u200b")


def tidy(name: str) -> str:
    """Returns a class name without invisible characters or extra spaces, and with composed accents.

    >>> tidy(" traffic  light ")
    'traffic light'
    """
    visible = unicodedata.normalize("NFC", name).translate(_INVISIBLE)
    return " ".join(visible.split())


def settle_classes(
    reading: Reading, options: ReadOptions, problems: list[Problem]
) -> tuple[tuple[str, ...], dict[str, int]]:
    """Returns the classes, as declared or else sorted, and the label of each name as written."""
    written = Counter(name for record in reading.records for name in record.names)
    spelling = {name: tidy(name) for name in (*(reading.classes or ()), *written)}
    uses: Counter[str] = Counter()
    for name, tidied in spelling.items():
        uses[tidied] += written[name]
    for variants in case_variants(list(uses)):
        if options.class_case == "merge":
            commonest = max(variants, key=lambda name: (uses[name], name))
            spelling = {k: commonest if v in variants else v for k, v in spelling.items()}
        elif options.class_case == "refuse" and reading.classes is None:
            rarest = min(variants, key=uses.__getitem__)
            file = next(r.file for r in reading.records if rarest in map(tidy, r.names))
            problems.append(case_problem(file, variants, uses))
    distinct = dict.fromkeys(spelling.values())
    classes = tuple(sorted(distinct) if reading.classes is None else distinct)
    labels = {name: label for label, name in enumerate(classes, start=1)}
    return classes, {name: labels[tidied] for name, tidied in spelling.items()}


def case_variants(names: Sequence[str]) -> list[list[str]]:
    """Returns the groups of names that differ only in letter case, width or a final period."""
    groups = group_by(names, lambda n: unicodedata.normalize("NFKC", n).casefold().rstrip(".") or n)
    return [sorted(group) for group in groups.values() if len(group) > 1]


def case_problem(file: str, variants: list[str], uses: Counter[str]) -> Problem:
    """Returns the fatal problem that asks whether these variants of a name are one class."""
    listing = " and ".join(f"{name!r} ({count(uses[name], 'object')})" for name in variants)
    return Problem(
        file,
        f"{listing} differ only in letter case, width or a final period. For one class pass "
        f"{setting('class_case=merge')}; for separate classes, class_case=keep",
        fatal=True,
    )
