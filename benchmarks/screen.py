"""Screens ideas for the recipe in short runs on VOC 2007's `train`, scored on a sample of `val`.

    python benchmarks/screen.py --data=VOC2007 --ideas "" seed=1 neck.width=96 idea.py

An idea is a config file, or changes to `finetune` as `NAME=VALUE`, joined by spaces. A finished run
is not repeated, and an interrupted one goes on. docs/recipes.md has the results.
"""

import ast
import dataclasses
import json
from pathlib import Path

import numpy as np
import tyro

from ssd_jax.cli.runtime import start_jax
from ssd_jax.data import open_dataset
from ssd_jax.one_call import run_name
from ssd_jax.runs.model_files import BUILTIN
from ssd_jax.training import load_config, train
from ssd_jax.training.settings import with_settings
from ssd_jax.training.workdir import IMAGENET_WEIGHTS


def main(
    data: str, ideas: list[str], steps: int = 1200, scored: int = 1200, out: Path = Path("runs")
) -> None:
    start_jax()
    dataset = open_dataset(data)
    trained, val = dataset.splits["train"], dataset.splits["val"]
    sample = [val[index] for index in np.random.default_rng(0).permutation(len(val))[:scored]]
    splits = {"train": trained, "val": sample}
    dataset = dataclasses.replace(dataset, examples=[*trained, *sample], splits=splits)
    print("| Idea | Area mAP | COCO AP |")
    for idea in ideas:
        is_file = idea.endswith(".py")
        pairs = (word.split("=") for word in ([] if is_file else idea.split()))
        changes = {"steps": steps} | {name: ast.literal_eval(value) for name, value in pairs}
        config = with_settings(load_config(idea if is_file else "finetune"), changes)
        if config.weights == BUILTIN:  # which was trained on `val`
            config = dataclasses.replace(config, weights=IMAGENET_WEIGHTS)
        run = out / run_name("screen", data, config.seed, idea, str(steps))
        if not (run / "scores.json").exists():
            train(config, dataset, workdir=run)
        scores = json.loads((run / "scores.json").read_text())
        print(f"| {idea} | {100 * scores['map_area']:.1f} | {100 * scores['coco_ap']:.1f} |")


if __name__ == "__main__":
    tyro.cli(main)
