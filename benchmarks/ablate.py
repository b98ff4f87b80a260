"""Trains variants of a config over seeds and data sets, and prints their validation scores.

    python -m benchmarks.ablate finetune classic smooth-l1 --data BCCD RACCOON --seeds 0 1 2

A variant is a name from benchmarks/variants.py, or a config. `NAME:STEPS` gives one a length of
its own, to make times equal. The same command goes on where it stopped.
"""

import dataclasses
import hashlib
import json
import statistics
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import jax
import tyro

from benchmarks.variants import VARIANTS
from ssd_jax.cli.runtime import start_jax
from ssd_jax.data import Dataset, choose_splits, fingerprint, open_dataset
from ssd_jax.runs.journal import read_journal
from ssd_jax.runs.parts import describe
from ssd_jax.training import Config, load_config, train


class Outcome(NamedTuple):
    """One run's validation scores, and the time of its steps at their median rate."""

    coco_ap: float
    map_area: float
    seconds: float


def on_validation(config: Config, dataset: Dataset) -> Config:
    """Scores `val`, or else a fifth of the training images. A test split is never scored."""
    pool = choose_splits(dataset).train_name.removeprefix("rest-of-")
    if {"train", "val"} <= dataset.splits.keys():
        return dataclasses.replace(config, train_split="train", test_split="val")
    return dataclasses.replace(config, train_split=pool, test_split=f"fifth-of-{pool}")


def make_config(variant: str, dataset: Dataset, steps: int | None, seed: int) -> Config:
    """The config of `NAME` or `NAME:STEPS`."""
    name, _, length = variant.partition(":")
    config = VARIANTS[name] if name in VARIANTS else load_config(name)
    if callable(config):  # it depends on the training images
        splits = on_validation(Config(), dataset)
        config = config(choose_splits(dataset, splits.train_split, splits.test_split).train)
    steps = int(length) if length else steps or config.steps
    return dataclasses.replace(on_validation(config, dataset), steps=steps, seed=seed)


def run(config: Config, dataset: Dataset, out: Path) -> Outcome:
    """Trains, unless that is done. The folder is named by content, so an edit makes a new run."""
    identity = json.dumps([describe(vars(config)), fingerprint(dataset.examples)])
    workdir = out / hashlib.sha256(identity.encode()).hexdigest()[:12]
    if not (workdir / "scores.json").exists():
        train(config, dataset, workdir=workdir)
        jax.clear_caches()
    scores, journal = json.loads((workdir / "scores.json").read_text()), read_journal(workdir)
    rate = statistics.median(e["images_per_second"] for e in journal if "images_per_second" in e)
    seconds = journal[-1]["step"] * config.batch_size / rate
    return Outcome(scores["coco_ap"], scores["map_area"], seconds)


def cells(outcomes: Sequence[Outcome]) -> list[str]:
    """Each score in points, as mean ± standard deviation over the seeds, and the mean time."""
    *scores, seconds = zip(*outcomes, strict=True)
    texts = [f"{100 * statistics.mean(values):.1f}" for values in scores]
    if len(outcomes) > 1:
        texts = [
            f"{t} ± {100 * statistics.stdev(v):.1f}" for t, v in zip(texts, scores, strict=True)
        ]
    return [*texts, f"{statistics.mean(seconds):.0f} s"]


def main(
    variants: tyro.conf.Positional[list[str]],
    data: list[Path],
    seeds: tuple[int, ...] = (0,),
    steps: int | None = None,
    out: Path = Path("runs/ablation"),
) -> None:
    """Prints a Markdown table, a row as soon as its runs are done.

    Args:
        variants: Names from benchmarks/variants.py, or configs.
        data: The folders of the data sets.
        seeds: A run for each.
        steps: The length of every run, in place of its config's.
        out: Where the runs are kept.
    """
    start_jax()
    datasets = [open_dataset(str(folder)) for folder in data]
    titles = [f"{d.name} {title}" for d in data for title in ("COCO AP", "area mAP", "time")]
    print(f"| Variant | {' | '.join(titles)} |\n|{' --- |' * (len(titles) + 1)}")
    for variant in variants:
        row = [variant]
        for dataset in datasets:
            configs = [make_config(variant, dataset, steps, seed) for seed in seeds]
            row += cells([run(config, dataset, out) for config in configs])
        print(f"| {' | '.join(row)} |")
        sys.stdout.flush()


if __name__ == "__main__":
    tyro.cli(main, description=__doc__)
