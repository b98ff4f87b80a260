"""The priors and the parts of training that a page shows, and where each came from."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from ssd_jax.augment import Augmentation
from ssd_jax.core.boxes import VARIANCES
from ssd_jax.core.losses.confidence import confidence_loss
from ssd_jax.core.losses.localization import localization_loss
from ssd_jax.core.matching.threshold import match
from ssd_jax.core.priors import VOC300, PriorSpec
from ssd_jax.inference.detector import Detector
from ssd_jax.inference.loading import open_detector
from ssd_jax.runs.parts import describe, resolve, tuples
from ssd_jax.runs.record import blaming_the_record, read_record
from ssd_jax.training import Config

_DEFAULT = "the default"
_PAPERS: dict[str, Callable[..., Any]] = {
    "matcher": match,
    "augment": Augmentation(),
    "box_loss": localization_loss,
    "class_loss": confidence_loss,
}


class Part(NamedTuple):
    """A swappable part of training."""

    call: Callable[..., Any]
    name: str
    is_papers: bool  # and so does what the page's prose says
    keywords: Mapping[str, Any]  # if it is the paper's
    origin: str
    replaces: str = ""  # the run's part, where this one stands in for it


@dataclasses.dataclass(frozen=True)
class Method:
    """All that a page explains but the picture."""

    priors: PriorSpec
    variances: tuple[float, float]
    origin: str  # of the priors and the variances
    matcher: Part
    augment: Part
    box_loss: Part
    class_loss: Part
    detector: Detector | None = None


def choose_method(run: str | None = None, config: Config | None = None) -> Method:
    """The run's priors, else the config's. The config's parts, else the run's, else the defaults.

    A run only names the parts that its user wrote, so without the config a default stands in.
    """
    if config:
        given = vars(config) | {"class_loss": config.class_loss.loss}
        parts = {role: _part(role, given[role], "the config's") for role in _PAPERS}
    else:
        record = read_record(run) if run else {}
        stored = dict(record.get("settings", {}))
        with blaming_the_record(run or ""):
            stored["class_loss"] = stored.get("class_loss", {}).get("loss")
            for name, choice in record.get("plan", {}).items():
                role, _, keyword = name.partition(".")
                if role in _PAPERS:
                    stored[role]["keywords"][keyword] = choice["value"]
            parts = {role: _recorded(role, stored.get(role)) for role in _PAPERS}
    if run:
        detector = open_detector(run, config)
        model = detector.blueprint
        return Method(model.priors, model.variances, "the run's", detector=detector, **parts)
    if config:
        model = config.blueprint(["object"])
        return Method(model.priors, model.variances, "the config's", detector=None, **parts)
    return Method(VOC300, VARIANCES, _DEFAULT, detector=None, **parts)


def _part(role: str, call: Callable[..., Any], origin: str, replaces: str = "") -> Part:
    description = tuples(describe(call))
    is_papers = description["call"] == describe(_PAPERS[role])["call"]
    keywords = description["keywords"] if is_papers else {}
    return Part(call, description["call"].rpartition(".")[2], is_papers, keywords, origin, replaces)


def _recorded(role: str, description: Mapping[str, Any] | None) -> Part:
    if description and (part := resolve(description)):
        return _part(role, part, "the run's")
    return _part(role, _PAPERS[role], _DEFAULT, description["call"] if description else "")
