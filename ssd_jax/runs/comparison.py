"""Runs side by side: what differs in their settings, and their scores over seeds."""

import dataclasses
import json
import os
import statistics
import zlib
from collections.abc import Iterator, Sequence
from typing import Any

from ssd_jax.core.errors import UserError
from ssd_jax.core.priors import PriorSpec
from ssd_jax.data.text import align, printable
from ssd_jax.runs.folders import run_folder
from ssd_jax.runs.journal import read_journal
from ssd_jax.runs.model_files import is_model_file
from ssd_jax.runs.record import SCORES, Record, blaming_the_record, from_json, read_record

_FIGURES = {"map_area": "VOC area AP", "map_11_point": "VOC 11-point AP", "coco_ap": "COCO AP"}


@dataclasses.dataclass
class Group:
    """Runs that differ in their seed alone."""

    settings: dict[str, Any]
    split: str  # the one that they were scored on
    runs: list[str] = dataclasses.field(default_factory=list)
    unscored: list[str] = dataclasses.field(default_factory=list)
    seeds: list[int] = dataclasses.field(default_factory=list)
    figures: dict[str, list[float]] = dataclasses.field(default_factory=dict)

    def summary(self) -> dict[str, Any]:
        """Returns the group for JSON, with each figure's mean, standard deviation and values."""
        figures = {name: _statistics(values) for name, values in self.figures.items()}
        return dataclasses.asdict(self) | {"figures": figures}


def compare(runs: Sequence[str | os.PathLike[str]]) -> list[Group]:
    """Groups the runs that differ only in their seed, with the settings that tell groups apart."""
    groups: dict[str, Group] = {}
    for run in {run_folder(run): run for run in runs}.values():
        record = read_record(run)
        if "config" not in record:
            raise UserError(f"{run} stores no settings to compare. Score it with `evaluate`.")
        with blaming_the_record(run):
            settings = _settings(record)
            seed, batch_size = settings.pop("seed"), settings["batch_size"]
        split = record["data"]["test"]["split"]
        group = groups.setdefault(json.dumps(settings, sort_keys=True), Group(settings, split))
        figures = _figures(run, batch_size)
        (group.runs if figures else group.unscored).append(str(run))
        group.seeds += [seed] if figures else []
        for name, figure in figures.items():
            group.figures.setdefault(name, []).append(figure)
    every = [group.settings for group in groups.values()]
    names = dict.fromkeys(name for settings in every for name in settings)
    varying = [name for name in names if any(s.get(name) != every[0].get(name) for s in every)]
    for group in groups.values():
        group.settings = {name: group.settings.get(name) for name in varying}
    return list(groups.values())


def table(groups: Sequence[Group]) -> str:
    """Returns a table with a column for each group, and scores as mean ± standard deviation."""
    titles = [f"[{number}]" for number in range(1, len(groups) + 1)]
    rows = [["", *titles]]
    rows += [[name, *(_cell(g.settings[name]) for g in groups)] for name in groups[0].settings]
    rows += [["seeds", *(",".join(map(str, group.seeds)) or "-" for group in groups)]]
    rows += [["scored on", *(_cell(group.split) for group in groups)]]
    summaries = [group.summary()["figures"] for group in groups]
    for name, title in _FIGURES.items():
        rows.append([title, *(_spread(one.get(name), 100) for one in summaries)])
    rows.append(["seconds of steps", *(_spread(one.get("seconds"), 1) for one in summaries)])
    lines = [*align(rows), ""]
    for title, group in zip(titles, groups, strict=True):
        lines += [f"{title} {printable(run)}" for run in group.runs]
        lines += [f"{title} {printable(run)} (no score)" for run in group.unscored]
    # A run is not scored on the images that its starting detector was trained on.
    objects = {_objects_scored(run) for group in groups for run in group.runs} - {None}
    if "data.test" in groups[0].settings or len(objects) > 1:
        lines.append("\nThey were scored on different images, so their scores do not compare.")
    return "\n".join(lines)


def _settings(record: Record) -> dict[str, Any]:
    """Returns the run's complete settings by their dotted names, with its splits and origin."""
    settings = record["config"] | {"callbacks": ", ".join(record.get("callbacks", ())) or None}
    priors = from_json("priors", settings["priors"], PriorSpec)
    sizes = "/".join(f"{level.min_size:g}" for level in priors.levels)
    settings["priors"] = f"{sizes} px ({zlib.crc32(repr(priors).encode()):08x})"
    flat = dict(_flatten("", settings))
    for role in ("train", "test"):
        split = record["data"][role]
        flat[f"data.{role}"] = f"{split['split']} ({split['images']}, {split['fingerprint'][:6]})"
    fork = record.get("fork")
    return flat | {"init": record.get("init"), "fork": fork and f"{fork['run']} at {fork['step']}"}


def _flatten(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    if not isinstance(value, dict):
        yield name, value
        return
    if "call" in value:
        yield name, value["call"].rpartition(".")[2]
        rest = {key: value.get(key) for key in ("arguments", "closure")}
        value = value["keywords"] | rest | {"code": value.get("source")}
    for key, item in value.items():
        yield from _flatten(f"{name}.{key}".lstrip("."), item)


def read_scores(run: str | os.PathLike[str]) -> dict[str, float]:
    """Returns the final held-out scores of a run or a model file, if it has any."""
    if is_model_file(run):
        with blaming_the_record(run):
            return from_json("scores", read_record(run).get("scores", {}), dict[str, float])
    if not (path := run_folder(run) / SCORES).exists():
        return {}
    try:
        scores = json.loads(path.read_bytes())
        return {name: float(scores[name]) for name in _FIGURES if scores[name] is not None}
    except (ValueError, KeyError, TypeError) as error:
        raise UserError(f"{path} is damaged: {error!r}") from None


def _objects_scored(run: str) -> int | None:
    """Returns the number of objects in a run's final score, or None if it is not stored."""
    if is_model_file(run):
        return None
    counts = json.loads((run_folder(run) / SCORES).read_bytes()).get("counts")
    return counts["found"] + counts["missed"] if counts else None


def _figures(run: str | os.PathLike[str], batch_size: int) -> dict[str, float]:
    if not (figures := read_scores(run)):
        return {}
    timed = [entry for entry in read_journal(run) if "images_per_second" in entry]
    if timed:  # at the median rate, so that neither compiling nor a pause counts
        rate = statistics.median(entry["images_per_second"] for entry in timed)
        figures["seconds"] = timed[-1]["step"] * batch_size / rate
    return figures


def _cell(value: Any) -> str:
    if value is None:
        return "-"
    text = printable(f"{value:g}" if isinstance(value, float) else str(value))
    return text if len(text) <= 32 else f"{text[:12]}...{text[-17:]}"


def _statistics(values: list[float]) -> dict[str, Any]:
    deviation = statistics.stdev(values) if len(values) > 1 else None
    return {"mean": statistics.fmean(values), "std": deviation, "values": values}


def _spread(figure: dict[str, Any] | None, scale: float) -> str:
    if figure is None:
        return "-"
    spread = "" if figure["std"] is None else f" ± {scale * figure['std']:.1f}"
    return f"{scale * figure['mean']:.1f}{spread}"
