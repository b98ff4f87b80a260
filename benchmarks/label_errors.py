"""How many of the first suspects are errors that were put into real labels on purpose.

    python benchmarks/label_errors.py RUN [RUN ...] [--seeds 20] [--jitter 0.07]

Each run detects once on its held-out split. Then 5% of that split's labels are removed, doubled or
given another class. Errors that the labels had before count against the result, except in
the column of new suspects. The last column is the share of the errors that is listed at all.
"""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import tyro

from ssd_jax.cli.evaluate import Evaluate
from ssd_jax.data import Example
from ssd_jax.data.text import align
from ssd_jax.metrics import Scores, score
from ssd_jax.metrics.suspects import Fault, Suspect
from ssd_jax.metrics.voc import overlaps

SHARE, FIRST = 0.05, 20


class Planted(NamedTuple):
    """An error, at the box of the label as it was."""

    fault: Fault
    example: Example
    box: np.ndarray


def corrupt(
    examples: Sequence[Example], faults: Sequence[Fault], classes: int, seed: int, jitter: float
) -> tuple[list[Example], list[Planted]]:
    """The examples with the faults in equal shares. A double's edges move by `jitter` of a side."""
    rng = np.random.default_rng(seed)
    labels = [(e, row) for e in examples for row in np.flatnonzero(e.counted)]
    drawn = rng.permutation(len(labels))[: round(SHARE * len(labels))]
    chosen = {labels[index]: faults[turn % len(faults)] for turn, index in enumerate(drawn)}
    changed, planted = [], []
    for example in examples:
        rows = []
        for row, (box, label) in enumerate(zip(example.boxes, example.labels, strict=True)):
            fault = chosen.get((example, row))
            if fault == Fault.DOUBLE:
                rows.append(
                    (row, box + rng.normal(0, jitter * np.tile(box[2:] - box[:2], 2)), label)
                )
            if fault == Fault.CLASS:
                label = (label + rng.integers(classes - 1)) % classes + 1
            if fault != Fault.UNLABELLED:
                rows.append((row, box, label))
        changed.append(_with_rows(example, [rows[i] for i in rng.permutation(len(rows))]))
        planted += [
            Planted(chosen[example, row], changed[-1], box)
            for row, box in enumerate(example.boxes)
            if (example, row) in chosen
        ]
    return changed, planted


def _with_rows(example: Example, rows: Sequence[tuple[int, np.ndarray, int]]) -> Example:
    sources = [row for row, _, _ in rows]
    return dataclasses.replace(
        example,
        boxes=np.reshape([box for _, box, _ in rows], (-1, 4)),
        labels=np.array([label for _, _, label in rows], np.int32),
        difficult=example.difficult[sources],
        crowd=example.crowd[sources],
        areas=None,
    )


def hits(suspects: Sequence[Suspect], planted: Sequence[Planted]) -> int:
    """The errors that one of these suspects names, with the right fault. Each suspect names one."""

    def names(suspect: Suspect, error: Planted) -> bool:
        example, found, _ = suspect.image
        if example is not error.example or suspect.fault != error.fault:
            return False
        if suspect.objects:
            return any((example.boxes[row] == error.box).all() for row in suspect.objects)
        return overlaps(found.boxes[[suspect.detection]], error.box[None]).item() >= 0.5

    named = (next((i for i, e in enumerate(planted) if names(s, e)), None) for s in suspects)
    return len(set(named) - {None})


def is_new(suspect: Suspect, earlier: Sequence[Suspect]) -> bool:
    """Whether the labels as they came had no suspect in this place."""
    name = suspect.image.example.name
    boxes = np.reshape([one.box for one in earlier if one.image.example.name == name], (-1, 4))
    return not (overlaps(suspect.box[None], boxes) >= 0.5).any()


def measure(scores: Scores, seeds: int, jitter: float) -> list[list[str]]:
    """A row for the faults together and for each alone."""
    examples, predictions, _ = zip(*scores.images, strict=True)
    classes = tuple(scores.classes)
    possible = [fault for fault in Fault if fault != Fault.CLASS or len(classes) > 1]
    rows = [
        ["errors", "put in", f"of first {FIRST}", "worst seed", f"of first {FIRST} new", "listed"]
    ]
    for name, faults in {"mixed": possible, **{fault: [fault] for fault in possible}}.items():
        counts = []
        for seed in range(seeds):
            changed, planted = corrupt(examples, faults, len(classes), seed, jitter)
            suspects = score(changed, classes, predictions, coco=False).suspects
            new = [suspect for suspect in suspects if is_new(suspect, scores.suspects)]
            counts.append(
                [hits(some, planted) for some in (suspects[:FIRST], new[:FIRST], suspects)]
            )
        first, first_new, listed = np.transpose(counts) / [[FIRST], [FIRST], [len(planted)]]
        shares = first.mean(), first.min(), first_new.mean(), listed.mean()
        rows.append([name, str(len(planted)), *(f"{share:.0%}" for share in shares)])
    return rows


def main(runs: tyro.conf.Positional[list[str]], seeds: int = 20, jitter: float = 0.07) -> None:
    for run in runs:
        scores = Evaluate(run)._score_run(run).scores
        print(f"\n{Path(run).name}: {len(scores.suspects)} suspects before any error is put in")
        print("\n".join(align(measure(scores, seeds, jitter))))


if __name__ == "__main__":
    tyro.cli(main)
