"""The parts of training that a page shows, and where each came from."""

import dataclasses
from collections.abc import Mapping
from typing import Any, NamedTuple

from ssd_jax.core import ClassLoss, UserError
from ssd_jax.core.parts import name_of
from ssd_jax.data import Mosaic
from ssd_jax.inference.detector import Detector
from ssd_jax.inference.loading import open_detector
from ssd_jax.models.preprocess import Scale
from ssd_jax.runs.differences import differences
from ssd_jax.runs.parts import describe, resolve, tuples
from ssd_jax.runs.record import Record, blaming_the_record, from_json, read_record
from ssd_jax.training import Config
from ssd_jax.training.plan import stored_plan, without_data
from ssd_jax.training.settings import stored_part, with_settings
from ssd_jax.training.start import with_model_of

RUNS, CONFIGS, PAPERS = "the run's", "the config's", "the paper's"
OBJECTIVE = ("objective", "matcher", "box_loss", "class_loss")
_ROLES = (*OBJECTIVE, "augment")


class Source(NamedTuple):
    """What a part is called, and whose it is."""

    name: str
    origin: str
    missing: bool = False  # a user's own, which a run only names


@dataclasses.dataclass(frozen=True)
class Method:
    """All that a page explains but the picture."""

    config: Config
    sources: Mapping[str, Source]  # by role, and of `box_weight`
    detector: Detector | None = None

    def has(self, *roles: str) -> bool:
        """Whether the config holds these parts, and no defaults in their place."""
        return not any(self.sources[role].missing for role in roles)


def choose_method(
    run: str | None = None, config: Config | None = None, scale: Scale | None = None
) -> Method:
    """The run's method, else the config's, else the paper's.

    Beside a run, a config gives the code that the run only names. If the run needs none, the
    config's parts are shown in place of the run's. `scale` is that of `ssd_jax.load`.
    """
    given, origin = config or Config(), CONFIGS if config else PAPERS
    sources = {role: Source(name_of(part), origin) for role, part in _parts(given).items()}
    sources["box_weight"] = Source(f"{given.box_weight:g}", origin)
    if not run:
        if scale is not None:
            raise UserError("--scale says how a trained run detects, and so needs --run.")
        return Method(without_data(given), sources)
    detector, record = open_detector(run, config), read_record(run)
    detector = detector if scale is None else detector.with_scale(scale)
    if "config" in record:  # an imported run does not say how it was trained
        with blaming_the_record(run):
            given, sources = _of_run(record, config)
    model = detector.blueprint
    if config and dict(config.outputs) != dict(model.outputs):
        raise UserError(
            f"The config's network has the outputs {dict(config.outputs)}, and that of {run} has"
            f" {dict(model.outputs)}. Give the run's own config, or none."
        )
    whole = {"picture_size": model.preprocess.window and model.preprocess.size}
    fitted = with_model_of(with_settings(without_data(given), {"picture_size": None}), model)
    return Method(with_settings(fitted, whole), sources, detector)


def _of_run(record: Record, config: Config | None) -> tuple[Config, dict[str, Source]]:
    settings = record["config"]
    config = config and stored_plan(config, record).config
    stored = {role: settings[role] for role in _ROLES}
    stored["class_loss"] = stored["class_loss"]["loss"]
    own = {role: stored_part(stored[role]) for role in _ROLES}
    model = [part for role in Config().parts if (part := record["model"][role])]
    replacing = config if all(own.values()) and all(map(resolve, model)) else None
    parts, sources = {}, {}
    for role, part in own.items():
        if replacing:
            part = _parts(replacing)[role]
        elif config and not part:
            part = _as_trained(_parts(config)[role], stored[role])
        if part is None:
            sources[role] = Source(stored[role]["call"].rpartition(".")[2], RUNS, missing=True)
        elif any(differences(stored[role], describe(part), role)):
            parts[role], sources[role] = part, Source(name_of(part), CONFIGS)
        else:
            parts[role], sources[role] = part, Source(name_of(part), RUNS)
    if "class_loss" in parts:
        parts["class_loss"] = ClassLoss(parts["class_loss"])
    numbers = {name: value for name, value in settings.items() if isinstance(value, int | float)}
    chosen = dataclasses.replace(replacing or Config(**numbers), **parts)  # type: ignore[arg-type]
    origin = RUNS if chosen.box_weight == settings["box_weight"] else CONFIGS
    if not replacing:
        mosaic = from_json("mosaic", settings["mosaic"], Mosaic)
        chosen = dataclasses.replace(chosen, mosaic=mosaic)
    return chosen, sources | {"box_weight": Source(f"{chosen.box_weight:g}", origin)}


def _parts(config: Config) -> dict[str, Any]:
    return {role: getattr(config, role) for role in _ROLES} | {"class_loss": config.class_loss.loss}


def _as_trained(part: Any, stored: Mapping[str, Any]) -> Any:
    """A user's part, with the keywords that the command line gave it in training."""
    now = describe(part)
    if now["call"] != stored["call"]:
        return part
    changed = {
        name: tuples(value)
        for name, value in stored["keywords"].items()
        if now["keywords"].get(name, value) != value and not isinstance(value, dict)
    }
    return with_settings(part, changed)
