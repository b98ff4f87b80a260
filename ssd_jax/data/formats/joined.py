"""Joins several data sets into one: their classes by name, and their splits by their use."""

import dataclasses
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

import numpy as np

from ssd_jax.data.discovery.groups import choose_fifth
from ssd_jax.data.discovery.names import short_names
from ssd_jax.data.discovery.splits import HELD_OUT, own_splits, select_split
from ssd_jax.data.example import Dataset, Example, Problem
from ssd_jax.data.formats.classes import case_problem, case_variants, settle_classes
from ssd_jax.data.formats.records import ImageRecord, Reading
from ssd_jax.data.options import ReadOptions
from ssd_jax.data.text import count


def join_datasets(sets: Mapping[str, Dataset], options: ReadOptions) -> Dataset:
    """Returns one data set with the examples of all of `sets`, whose keys name them in messages.

    Images of the same name get their set's name before it. COCO category ids are not kept, since
    each set has its own.
    """
    problems: list[Problem] = []  # those of the join come first, as `train` shows only a few
    classes, labels = _join_classes(sets, options, problems)
    names = iter(short_names([f"{key}/{e.name}" for key in sets for e in sets[key].examples]))
    parts = {}
    for key, part in sets.items():
        label_of = np.array([0, *(labels[name] for name in part.classes)], np.int32)
        examples = {
            e: dataclasses.replace(e, name=next(names), labels=label_of[e.labels])
            for e in part.examples
        }
        splits = {split: [examples[e] for e in members] for split, members in part.splits.items()}
        parts[key] = Dataset(classes, list(examples.values()), splits)
    joined_splits = _join_splits(parts, problems)
    for key, part in sets.items():
        problems += [p._replace(file=f"{key}/{p.file}".removesuffix("/.")) for p in part.problems]
    joined_examples = [example for part in parts.values() for example in part.examples]
    return Dataset(classes, joined_examples, joined_splits, problems)


def _join_classes(
    sets: Mapping[str, Dataset], options: ReadOptions, problems: list[Problem]
) -> tuple[tuple[str, ...], dict[str, int]]:
    """Returns the classes and the label of each name, and reports those that a set never labels.

    The classes keep their order if it is the same in every set, and are sorted otherwise.
    """
    orders = {part.classes for part in sets.values()}
    declared = orders.pop() if len(orders) == 1 else sorted(set().union(*orders))
    records = [
        ImageRecord(key, key, names=[part.classes[i - 1] for e in part.examples for i in e.labels])
        for key, part in sets.items()
    ]
    classes, labels = settle_classes(Reading(records, classes=declared), options, problems)
    uses = Counter(name for record in records for name in record.names)
    for variants in case_variants(classes) if options.class_case == "refuse" else ():
        if not any({*variants} <= {*part.classes} for part in sets.values()):
            problems.append(case_problem(".", variants, uses))
    for record in records:
        if absent := {*map(labels.get, uses)} - {*map(labels.get, record.names)}:
            listed = ", ".join(name for label, name in enumerate(classes, 1) if label in absent)
            message = f"labels no {listed}, as another set does: any here count as background"
            problems.append(Problem(record.file, message))
    return classes, labels


def _join_splits(
    parts: Mapping[str, Dataset], problems: list[Problem]
) -> dict[str, Sequence[Example]]:
    """Returns the splits of the joined sets, in which each image keeps the use that its set gives.

    Sets that are split alike are joined split by split. Otherwise `train` gets what each set trains
    on, `val` what each scores, and `test` their test splits. There is no `val` if it would be
    `test`, or if no set has a split to score.
    """
    splits: dict[str, list[Example]] = defaultdict(list)
    for part in parts.values():
        for name, members in part.splits.items():
            splits[name] += members
    uses = {key: own_splits(part) for key, part in parts.items()}
    if len({(uses[key], frozenset(part.splits)) for key, part in parts.items()}) == 1:
        return dict(splits)
    train, val, test, unsplit = (list[Example]() for _ in range(4))
    for key, (trained, held_out) in uses.items():
        own = parts[key].splits
        unseen = {e for name in held_out for e in own[name]}
        train += (pool := [e for e in select_split(parts[key], trained) if e not in unseen])
        val += own[held_out[0]] if held_out else ()
        test += own["test"] if "test" in held_out else ()
        unsplit += pool if trained.startswith("all") and not held_out else ()
    scored = {*val, *(choose_fifth(unsplit) if val and unsplit else ())}
    train = [example for example in train if example not in scored]
    val += [example for example in unsplit if example in scored]
    for key, (_, held_out) in uses.items():
        given = [len({*side} & {*parts[key].examples}) for side in (train, val)]
        message = f"gives {count(given[0], 'image')} to train on, and {given[1]:,} to score"
        problems.append(Problem(key, message + (f": its {held_out[0]}" if held_out else "")))
    others = {name: splits[name] for name in splits if name not in ("trainval", "train", *HELD_OUT)}
    joined = {"train": train, "val": [] if val == test else val, "test": test, **others}
    return {name: members for name, members in joined.items() if members}
