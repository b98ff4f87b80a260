"""Chooses the method that a page explains, from a run, a config or the paper."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from ssd_jax.core import UserError
from ssd_jax.core.parts import name_of
from ssd_jax.data import Mosaic
from ssd_jax.inference.detector import Detector
from ssd_jax.inference.loading import open_detector
from ssd_jax.models.preprocess import Scale
from ssd_jax.runs.differences import differences
from ssd_jax.runs.model_files import BUILTIN
from ssd_jax.runs.parts import describe, resolve, tuples
from ssd_jax.runs.record import Record, blaming_the_record, from_json, read_record
from ssd_jax.training import Config, load_config
from ssd_jax.training.plan import stored_plan, without_data
from ssd_jax.training.settings import setting, stored_part, with_settings
from ssd_jax.training.start import with_model_of

RUNS, CONFIGS, PAPERS = "the run's", "the config's", "the paper's"
OBJECTIVE = ("objective", "matcher", "box_loss", "class_loss")  # the parts that give the loss
# The role of each part that a page explains, and the setting that holds it.
_PARTS = {role: role for role in (*OBJECTIVE, "augment")} | {"class_loss": "class_loss.loss"}


class Attribution(NamedTuple):
    """The name that the page gives a part of the method, and whose part it is."""

    name: str
    origin: str  # `RUNS`, `CONFIGS` or `PAPERS`
    missing: bool = False  # whether it is the user's own code, which no config has supplied


class Method(NamedTuple):
    """The complete config that a page explains, and the trained detector if there is one."""

    config: Config
    sources: Mapping[str, Attribution]  # for each role of a part, and for `box_weight`
    detector: Detector | None = None
    chooses_scale: bool = False  # whether training would take `picture_size` from the data

    def has(self, *roles: str) -> bool:
        """Returns whether the code of all these parts is at hand, so that they can be explained."""
        return not any(self.sources[role].missing for role in roles)


def choose_method(
    run: str | None = None, config: Config | None = None, scale: Scale | None = None
) -> Method:
    """Returns the run's method, or else the config's, or else the paper's.

    A run stores only the names of a user's own parts, so a config beside it supplies their code.
    If the run has no such parts, the config's parts are shown in place of the run's. `scale` is as
    for `ssd_jax.load`.
    """
    shown = without_data(config or Config())
    sources = _attributions(shown, CONFIGS if config else PAPERS)
    if run == BUILTIN and not config:  # it learned by finetune's losses, with other colour changes
        shown = without_data(load_config("finetune"))
        sources = _attributions(shown, RUNS)
        sources["augment"] = sources["augment"]._replace(origin=CONFIGS)
    if not run:
        if scale is not None:
            raise UserError("--scale says how a trained run detects, and so needs --run.")
        return Method(shown, sources, chooses_scale=setting(config, "picture_size") == "auto")
    detector, record = open_detector(run, config), read_record(run)
    detector = detector if scale is None else detector.with_scale(scale)
    if "config" in record:  # an imported run does not say how it was trained
        with blaming_the_record(run):
            shown, sources = _from_record(record, config and stored_plan(config, record).config)
    model = detector.blueprint
    if config and dict(config.outputs) != dict(model.outputs):
        raise UserError(
            f"The config's network has the outputs {dict(config.outputs)}, and that of {run} has"
            f" {dict(model.outputs)}. Give the run's own config, or none."
        )
    # `picture_size` must suit the priors and the input size, so it changes last.
    shown = with_model_of(with_settings(without_data(shown), {"picture_size": None}), model)
    picture_size = model.preprocess.window and model.preprocess.size
    return Method(with_settings(shown, {"picture_size": picture_size}), sources, detector)


def _attributions(config: Config, origin: str) -> dict[str, Attribution]:
    """Returns the name of each part of a config and of its box weight, all with one origin."""
    names = {role: name_of(setting(config, name)) for role, name in _PARTS.items()}
    names["box_weight"] = f"{config.box_weight:g}"
    return {role: Attribution(name, origin) for role, name in names.items()}


def _from_record(record: Record, config: Config | None) -> tuple[Config, dict[str, Attribution]]:
    """Returns the config to show for a trained run, and whose each of its parts is."""
    stored = record["config"] | {"class_loss": record["config"]["class_loss"]["loss"]}
    parts = {role: stored_part(stored[role]) for role in _PARTS}
    users_own = [role for role, part in parts.items() if part is None]
    model = [part for role in Config().parts if (part := record["model"][role])]
    if config and not users_own and all(map(resolve, model)):
        shown = config
    else:
        for role in users_own if config else ():
            parts[role] = _with_stored_keywords(setting(config, _PARTS[role]), stored[role])
        numbers = {name: value for name, value in stored.items() if isinstance(value, int | float)}
        found = {_PARTS[role]: part for role, part in parts.items() if part}
        mosaic = from_json("mosaic", stored["mosaic"], Mosaic)
        shown = with_settings(Config(mosaic=mosaic), numbers | found)
    sources = _attributions(shown, RUNS)
    for role in sources:
        if role in users_own and not config:
            sources[role] = Attribution(stored[role]["call"].rpartition(".")[2], RUNS, missing=True)
        elif differences(stored[role], describe(setting(shown, _PARTS.get(role, role))), role):
            sources[role] = sources[role]._replace(origin=CONFIGS)
    return shown, sources


def _with_stored_keywords(part: Any, stored: Mapping[str, Any]) -> Any:
    """Returns a user's part with the run's keyword values, which flags may have set in training."""
    now = describe(part)
    if now["call"] != stored["call"]:
        return part
    changed = {
        name: tuples(value)
        for name, value in stored["keywords"].items()
        if now["keywords"].get(name, value) != value and not isinstance(value, dict)
    }
    return with_settings(part, changed)
