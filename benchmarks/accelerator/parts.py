"""The checks. Each drives a public command, and reads what that leaves behind."""

import collections
import dataclasses
import functools
import json
import math
import shutil
import statistics
from collections.abc import Callable, Sequence
from pathlib import Path

import jax

from benchmarks.accelerator.inputs import write_backbone
from benchmarks.accelerator.job import Arguments, Failed, Job, train_command
from benchmarks.accelerator.score import train_and_score
from benchmarks.speed.cases import LEARNING_RATE
from benchmarks.speed.processes import ROOT
from ssd_jax.runs.journal import read_journal
from ssd_jax.runs.record import SCORES
from ssd_jax.training import load_config

WINDOWS = 12  # of logged steps in a timed run. The first two hold the warming up.
TINY = (
    *("--config=shapes", "--config.backbone.width=2", "--config.image_size=32"),
    *("--config.batch_size=4", "--config.detection.max_detections=20"),
)
TESTS = ("core", "augment", "models", "inference", "training/test_step.py")


@dataclasses.dataclass(frozen=True)
class Setting:
    """What all parts share."""

    data: Path
    weights: str | None  # pretrained ones for `finetune`
    peer_python: Path
    gpu: bool
    small: bool
    pieces: Path | None = None
    minutes: float | None = None

    @property
    def steps(self) -> int:
        """The length of a timed run."""
        return WINDOWS * (2 if self.small else 50)

    def recipe(self, name: str, job: Job) -> Arguments:
        """The arguments of `ssd-jax train` for a short run of a config, from random weights."""
        if self.small:
            model: Arguments = TINY
        elif (config := load_config(name)).frozen_stages:
            write_backbone(file := job.scratch / "random.safetensors", config)
            model = f"--config={name}", f"--config.weights={file}"
        else:
            model = f"--config={name}", "--config.weights=None"
        return (
            *model,
            f"--data={self.data}",
            f"--config.steps={self.steps}",
            f"--config.log_every={self.steps // WINDOWS}",
            f"--config.learning_rate={LEARNING_RATE}",
        )


def throughput(name: str, setting: Setting, job: Job, *more: str) -> None:
    """Images a second, and the share of time that the device waits for them."""
    run = job.scratch / "run"
    # Most of VOC does not fit in the cache of decoded pictures, where these few would.
    uncached = ["--config.cache_gib=0"] * (name == "voc")
    try:
        job.run({"train": train_command(run, *setting.recipe(name, job), *uncached, *more)})
    finally:  # a run that fails late, or runs out of time, has still been timed
        journal = read_journal(run)
        (job.out / "metrics.json").write_text(json.dumps(journal, indent=2))
        if timed := [entry for entry in journal if "images_per_second" in entry][2:]:
            figures = ("images_per_second", "waiting")
            job.record(**{key: statistics.median(one[key] for one in timed) for key in figures})


def profile(setting: Setting, job: Job) -> None:
    """A trace of `voc`, from a run of its own, so that a broken profiler costs no other figure."""
    try:
        throughput("voc", setting, job, "--profile")
    finally:
        for trace in job.scratch.glob("run/**/*.xplane.pb"):
            kept = job.out / trace.relative_to(job.scratch / "run")  # where XProf looks for it
            kept.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(trace, kept)
            (job.out / "longest.json").write_text(json.dumps(longest_events(kept), indent=2))
            job.record(trace=str(kept))
    if "trace" not in job.result:
        raise Failed("The run left no trace.")


def longest_events(trace: Path) -> dict[str, dict[str, float]]:
    """For each device and the host, the kernels or calls that took the most milliseconds in all."""
    longest = {}
    for plane in jax.profiler.ProfileData.from_file(str(trace)).planes:
        totals = collections.Counter[str]()
        for event in (event for line in plane.lines for event in line.events):
            totals[event.name] += event.duration_ns / 1e6
        longest[plane.name] = dict(totals.most_common(60))
    return longest


def against_torchvision(stages: Sequence[str], setting: Setting, job: Job) -> None:
    """How many times as fast as torchvision's best form these stages of `benchmarks.speed` are."""
    if not (setting.gpu or setting.small):
        raise Failed("torchvision needs a GPU.")
    file = job.out / "speed.json"
    file.unlink(missing_ok=True)
    options = [f"--json={file}", f"--peer-python={setting.peer_python}", f"--data={setting.data}"]
    if setting.small:
        stages, options = ["loss"], [*options, "--batch=2", "--seconds=0", "--rounds=1"]
    # A slow torch.compile must not take the eager peer's figure with it.
    options.append(f"--compile-seconds={job.seconds / 2}")
    try:
        job.run({"speed": ("-m", "benchmarks.speed", *options, "--stages", *stages)})
    finally:
        for stage, row in (json.loads(file.read_text()) if file.exists() else {}).items():
            if stage in stages:
                best = row["peers"][0]
                ratio = best["seconds"] / row["ours"]["seconds"]
                facts = {"peer": best["variant"], "target": row["target"], "note": row["note"]}
                job.record(**{stage: {"ratio": ratio, **facts}})


def resume(setting: Setting, job: Job) -> None:
    """`voc` is killed, once during a save, and ends bit for bit as an unbroken run does."""
    saves = f"--config.checkpoint_every={setting.steps // WINDOWS}"
    arguments = *setting.recipe("voc", job), saves, "--deterministic"
    kills = 1 if setting.small else 2
    job.run({"stress": ("-m", "benchmarks.stress", f"--kills={kills}", *arguments)})


def precision(setting: Setting, job: Job) -> None:
    """COCO AP over three seeds, in bfloat16 and in float32. The runs must really learn."""
    if setting.small:
        recipe = setting.recipe("shapes", job)
    elif setting.weights:
        recipe = (
            "--config=finetune",
            f"--data={setting.data}",
            f"--config.weights={setting.weights}",
            "--config.steps=600",
        )
    else:
        recipe = ("--config=shapes",)
    seeds, kinds = range(1 if setting.small else 3), ("bfloat16", "float32")
    runs = {(kind, seed): job.scratch / f"{kind}-{seed}" for seed in seeds for kind in kinds}
    commands = {
        run.name: train_command(run, *recipe, f"--config.precision={kind}", f"--config.seed={seed}")
        for (kind, seed), run in runs.items()
    }
    scores: dict[str, list[float]] = {kind: [] for kind in kinds}
    try:
        # Nothing is timed here, and most of the time is compiling, so they can share a GPU.
        for names in [commands] if setting.gpu else [[name] for name in commands]:
            job.run({name: commands[name] for name in names}, shared=True)
    finally:
        for (kind, _), run in runs.items():
            if (file := run / SCORES).exists():
                scores[kind].append(json.loads(file.read_text())["coco_ap"])
        job.record(coco_ap=scores)
    if len(seeds) > 1 and is_worse(scores["bfloat16"], scores["float32"]):
        raise Failed("bfloat16 scores below float32, by more than the seeds differ.")


def is_worse(scores: Sequence[float], others: Sequence[float]) -> bool:
    """Whether the mean is lower by over three standard errors."""
    error = math.sqrt(sum(statistics.variance(one) / len(one) for one in (scores, others)))
    return statistics.mean(others) - statistics.mean(scores) > 3 * error


def tests(setting: Setting, job: Job) -> None:
    """The tests of what has forms for an accelerator, against the same expected values."""
    paths = ["core/test_structs.py"] if setting.small else TESTS
    workers = 4 if setting.gpu else 0  # a TPU serves one process
    arguments = "-m", "pytest", "-v", f"-n={workers}", *(ROOT / "tests" / path for path in paths)
    job.run({"pytest": arguments}, shared=True)


PARTS: dict[str, Callable[[Setting, Job], None]] = {
    "score": lambda setting, job: train_and_score(setting.pieces, setting.minutes, job),
    "voc": functools.partial(throughput, "voc"),
    "profile": profile,
    "vgg": functools.partial(against_torchvision, ["vgg"]),
    "finetune": functools.partial(throughput, "finetune"),
    "large": functools.partial(throughput, "large"),
    "resume": resume,
    "precision": precision,
    "tests": tests,
    "stages": functools.partial(against_torchvision, ["loss", "detect21", "detect81", "loading"]),
    "predict": functools.partial(against_torchvision, ["predict"]),
    "resnet": functools.partial(against_torchvision, ["resnet"]),
    "frozen": functools.partial(against_torchvision, ["frozen"]),
}
