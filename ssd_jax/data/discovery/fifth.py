"""The fifth that is held out where the data has no split to score."""

import hashlib
from collections import Counter
from collections.abc import Sequence

from ssd_jax.data.discovery.copies import source_name
from ssd_jax.data.discovery.groups import MOST_OF_A_CLASS, class_counts, groupings, largest_share
from ssd_jax.data.example import Example


def choose_fifth(examples: Sequence[Example]) -> list[Example]:
    """Hold out whole groups, by the safest grouping that can spare a tenth to a half."""
    pictures = class_counts(examples)
    held: list[int] = []
    for groups in groupings(examples):
        held = _hold(groups, examples, pictures)
        if len(held) >= 0.1 * len(examples):
            break
    # With a class to each picture, no choice spares them all.
    return [examples[index] for index in sorted(held or _hold(groups, examples, None))]


def draw(name: str) -> float:
    """A number from 0 to 1 for a name, so that new images do not move it to the other side."""
    return int.from_bytes(hashlib.sha256(name.encode(errors="replace")).digest()[:6]) / 2**48


def _hold(
    groups: Sequence[list[int]], examples: Sequence[Example], pictures: Counter[int] | None
) -> list[int]:
    """Take the groups that draw under a fifth, and fewer or more if that is far from a fifth.

    A class that would go unscored gets a group too.
    """
    names = [source_name(example.name) or example.name for example in examples]
    draws = [draw(min(names[index] for index in group)) for group in groups]
    held: list[int] = []
    taken: Counter[int] = Counter()
    for number, group in sorted(zip(draws, groups, strict=True)):
        added = class_counts(examples[index] for index in group)
        wanted = number < 0.2 or any(label not in taken for label in added)
        most = 0.5 if len(held) < 0.1 * len(examples) else 0.3 if wanted else 0.15
        if len(held) + len(group) > most * len(examples):
            continue
        after = Counter({label: taken[label] + added[label] for label in added})
        if pictures is None or largest_share(after, pictures) <= MOST_OF_A_CLASS:
            held += group
            taken.update(added)
    return held
