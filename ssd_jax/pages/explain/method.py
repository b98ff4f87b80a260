"""The priors and the parts of training that a page shows, and where each came from."""

import dataclasses
import functools
import inspect
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from ssd_jax.augment import Augmentation
from ssd_jax.core.boxes import VARIANCES
from ssd_jax.core.losses.confidence import confidence_loss
from ssd_jax.core.losses.focal import quality_focal_loss
from ssd_jax.core.losses.giou import giou_loss
from ssd_jax.core.losses.localization import localization_loss
from ssd_jax.core.matching.adaptive import match_adaptive
from ssd_jax.core.matching.threshold import match
from ssd_jax.core.priors import VOC300, PriorSpec
from ssd_jax.inference.detector import Detector
from ssd_jax.runs.parts import describe, qualified_name, tuples
from ssd_jax.runs.record import read_record
from ssd_jax.training import Config
from ssd_jax.training.start import make_blueprint

_DEFAULT = "the default"
# The package's parts for each role, the paper's first.
_KNOWN: dict[str, tuple[Any, ...]] = {
    "matcher": (match, match_adaptive),
    "augment": (Augmentation,),
    "box_loss": (localization_loss, giou_loss),
    "class_loss": (confidence_loss, quality_focal_loss),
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
        parts = {role: _part(role, given[role], "the config's") for role in _KNOWN}
    else:
        stored = dict(read_record(run).get("settings", {})) if run else {}
        stored["class_loss"] = stored.get("class_loss", {}).get("loss")
        parts = {role: _recorded(role, stored.get(role)) for role in _KNOWN}
    if run:
        detector = Detector.open(run, config.own_parts() if config else None)
        model = detector.blueprint
        return Method(model.priors, model.variances, "the run's", detector=detector, **parts)
    if config:
        model = make_blueprint(config, ("object",))
        return Method(model.priors, model.variances, "the config's", detector=None, **parts)
    return Method(VOC300, VARIANCES, _DEFAULT, detector=None, **parts)


def _part(role: str, call: Callable[..., Any], origin: str, replaces: str = "") -> Part:
    description, papers = describe(call), _KNOWN[role][0]
    is_papers = description["call"] == qualified_name(papers)
    keywords = _keywords(description, papers) if is_papers else {}
    return Part(call, description["call"].rpartition(".")[2], is_papers, keywords, origin, replaces)


def _recorded(role: str, description: Mapping[str, Any] | None) -> Part:
    def bind(part: Any, **keywords: Any) -> Any:
        return part(**keywords) if inspect.isclass(part) else functools.partial(part, **keywords)

    for part in _KNOWN[role]:
        if description and description["call"] == qualified_name(part):
            return _part(role, bind(part, **_keywords(description, part)), "the run's")
    return _part(role, bind(_KNOWN[role][0]), _DEFAULT, description["call"] if description else "")


def _keywords(description: Mapping[str, Any], part: Any) -> dict[str, Any]:
    accepted = inspect.signature(part).parameters
    return {key: tuples(value) for key, value in description["keywords"].items() if key in accepted}
