"""The part that yields a real score: it trains on a pack's pieces, over as many calls as needed."""

import json
import shutil
from pathlib import Path
from typing import Any

from benchmarks.accelerator.job import Arguments, Failed, Job, Paused, train_command
from benchmarks.accelerator.pack import IMAGES, SPLITS, WEIGHTS, read_manifest, unpack
from ssd_jax.runs.checkpoints import saved_steps
from ssd_jax.runs.journal import read_journal
from ssd_jax.runs.record import SCORES, read_record
from ssd_jax.training import load_config


def train_and_score(pieces: Path, minutes: float, job: Job) -> None:
    """Begins the run or goes on with it, and records its mAP once it has ended."""
    run, folder = pieces / "run", pieces / "unpacked"
    first_step = _saved_step(run)
    try:
        if not first_step:
            _begin(pieces, folder, run, minutes, job)
        elif not (run / SCORES).exists():
            job.run_until(f"from-{first_step}", train_command(run), stop=lambda: False)
    finally:
        journal = read_journal(run)
        (job.out / "metrics.json").write_text(json.dumps(journal))

    step = _saved_step(run)
    if step == first_step and not (run / SCORES).exists():
        raise Failed(f"The run made no progress in {job.seconds:g} s. Raise --seconds.")
    manifest, steps = read_manifest(folder), read_record(run)["steps"]
    job.record(config=manifest["config"], step=step, steps=steps)
    job.record(differences=_differences(manifest, folder, steps))
    if not (run / SCORES).exists():
        # If the machine is lost before the last call, the held-out curve is all that remains.
        job.record(curve=[entry for entry in journal if "sample_map_area" in entry])
        raise Paused(f"saved at step {step:,} of {steps:,}. The same command goes on.")
    scores = json.loads(Path(shutil.copy(run / SCORES, job.out)).read_text())
    job.record(**{name: scores[name] for name in ("map_11_point", "map_area")})


def _begin(pieces: Path, folder: Path, run: Path, minutes: float, job: Job) -> None:
    """Trains for as many steps as fit in `minutes`, but no more than the config's own."""
    if not (pieces / "piece-01.zip").exists():
        raise Failed(f"{pieces} lacks piece-01.zip, which every run needs.")
    for stale in (folder, run):  # of a call that ended before its first checkpoint
        shutil.rmtree(stale, ignore_errors=True)
    unpack(pieces, folder)
    recipe, whole = _recipe(folder), load_config(read_manifest(folder)["config"]).steps

    def whole_schedule_fits() -> bool:
        # By its first logged step, a run has measured its rate and stored its length.
        return bool(whole and read_journal(run)) and read_record(run)["steps"] > whole

    timed = train_command(run, *recipe, f"--minutes={minutes}", "--config.steps=None")
    job.run_until("timed", timed, stop=whole_schedule_fits)
    if whole_schedule_fits():
        shutil.rmtree(run)
        job.run_until("whole", train_command(run, *recipe), stop=lambda: False)


def _recipe(folder: Path) -> Arguments:
    """Returns the arguments of `ssd-jax train` for an unpacked pack."""
    weights = folder / WEIGHTS
    return (
        f"--config={read_manifest(folder)['config']}",
        f"--data={folder / IMAGES}",
        "--config.reading.size_mismatch=scale",
        *([f"--config.weights={weights}"] if weights.exists() else []),
        "--config.weights_channels=rgb",
        "--config.cache_gib=4",  # which holds all of trainval
        f"--config.evaluate_every={10**9}",  # all of test is scored only at the end
    )


def _differences(manifest: dict[str, Any], folder: Path, steps: int) -> list[str]:
    """Returns sentences that say how the run differs from its config on the original data."""
    notes = [
        f"Images are at most {manifest['side']} pixels long, at JPEG quality {manifest['quality']}."
    ]
    if (folder / WEIGHTS).exists():
        notes.append("The pretrained kernels were rounded to float16.")
    for split in SPLITS:
        if (count := len(list((folder / IMAGES / split).glob("*.jpg")))) < manifest[split]:
            notes.append(f"It has {count:,} of the {manifest[split]:,} images of {split}.")
    if steps != (whole := load_config(manifest["config"]).steps):
        own = f"{whole:,}" if whole else "the config's epochs"
        notes.append(f"The rate schedule is fitted to {steps:,} steps, in place of {own}.")
    return notes


def _saved_step(run: Path) -> int:
    return max(saved_steps(run), default=0)
