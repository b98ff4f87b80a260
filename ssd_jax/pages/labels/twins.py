"""Pictures that occur twice, or on both sides of the split."""

from collections.abc import Sequence
from typing import NamedTuple

from ssd_jax.data import Dataset, Example, Splits, select_split
from ssd_jax.data.discovery.copies import find_copies
from ssd_jax.data.discovery.groups import near_identical
from ssd_jax.data.discovery.neighbours import Picture
from ssd_jax.data.discovery.splits import REST

Pairs = list[tuple[Example, Example]]


class Twins(NamedTuple):
    """Pairs of pictures, of three kinds."""

    left_out: Pairs  # a scored picture, and its copy that is not trained on
    alike: Pairs  # a scored picture, and a nearly identical one that is trained on
    repeated: Pairs  # the same pixels twice in training; those with other labels come first


def find_twins(dataset: Dataset, splits: Splits) -> Twins:
    by_name = {example.name: example for example in dataset.examples}
    used = {*splits.train, *splits.test}
    pool = select_split(dataset, splits.train_name.removeprefix(REST))
    dropped = [example for example in pool if example not in used]
    unseen = {*splits.test, *dataset.splits.get("test", ())} if dropped else ()
    known = [Picture.of(example) for example in dataset.examples if example in unseen]
    dropped = [example for example in dropped if example not in unseen]
    copies = find_copies([*map(Picture.of, dropped)], known)
    alike = near_identical(splits.test, splits.train)
    return Twins(
        [(by_name[twin.name], dropped[index]) for index, twin in copies.items()],
        [(by_name[scored], by_name[trained]) for scored, trained in alike.items()],
        sorted(_repeated(splits.train), key=lambda pair: same_labels(*pair)),
    )


def same_labels(first: Example, second: Example) -> bool:
    one, other = (
        sorted(zip(example.labels.tolist(), example.boxes.round().tolist(), strict=True))
        for example in (first, second)
    )
    return one == other


def _repeated(examples: Sequence[Example]) -> Pairs:
    first: dict[tuple[str, bytes], Example] = {}
    pairs = [(first.setdefault((e.digest, e.thumbnail), e), e) for e in examples if e.digest]
    return [(original, repeat) for original, repeat in pairs if original is not repeat]
