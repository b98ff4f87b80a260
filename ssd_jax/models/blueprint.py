"""Everything about a detector but its weights."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

import jax

from ssd_jax.core.boxes import MAX_LOG_SCALE, VARIANCES, decode
from ssd_jax.core.detection import keep_best, softmax_scores
from ssd_jax.core.parts import call_part, require_pair, require_shape
from ssd_jax.core.priors import VOC300, PriorSpec, Size, make_priors
from ssd_jax.core.structs import Auto, Detections, Outputs
from ssd_jax.models.backbones.vgg import VGG16
from ssd_jax.models.heads import ConvHead
from ssd_jax.models.necks import ExtraLayers
from ssd_jax.models.preprocess import Preprocess
from ssd_jax.models.ssd import IMAGENET, MakeModule, Normalization, fit_priors, output_widths

# From one image's outputs and the priors, to [P, 4] corners and [P, C] scores.
Decoder = Callable[[Outputs, jax.Array], tuple[jax.Array, jax.Array]]


USUAL_CAPS = {"max_per_class": 400, "max_detections": 200}  # the paper's


@dataclasses.dataclass(frozen=True)
class DetectionSettings:
    """The keywords of `ssd_jax.detect` that a run stores."""

    score_threshold: float = 0.01
    """Only scores above this count."""
    nms_threshold: float = 0.45
    """A box is dropped if its IoU with a better one exceeds this."""
    max_per_class: int | Auto = "auto"
    """The candidates of each class that enter suppression. auto is 400, or more for crowds."""
    max_detections: int | Auto = "auto"
    """The most detections of an image. auto is 200, or more for crowds."""
    across_classes: bool = False
    """Whether a box also suppresses those of other classes."""
    clip_first: bool = False
    """Clip boxes before suppression, as torchvision does."""
    max_log_scale: float = MAX_LOG_SCALE
    """Caps a box's growth over its prior."""
    fixed_caps: bool = False
    """Keep automatic caps at 400 and 200 even for crowded images, as published results do."""
    one_class_each: bool | Auto = False
    """Show only the best of the classes that are found in one place. AP still counts them all.
    With auto, training does so unless the labels of different classes share boxes."""
    vote: bool = False
    """Whether each kept box becomes a weighted mean of those that it would drop."""

    def __post_init__(self) -> None:
        if any(cap != "auto" and cap < 1 for cap in (self.max_per_class, self.max_detections)):
            raise ValueError("max_per_class and max_detections must be at least 1.")
        if not (0 <= self.score_threshold <= 1 and 0 <= self.nms_threshold <= 1):
            raise ValueError("score_threshold and nms_threshold must lie between 0 and 1.")

    def caps_for(self, most_objects: int) -> dict[str, int]:
        """Returns the automatic caps for images of this many objects, which each fire some priors.

        >>> DetectionSettings().caps_for(60)
        {'max_per_class': 480, 'max_detections': 200}
        """
        objects = 0 if self.fixed_caps else most_objects
        needed = {"max_per_class": 8 * objects, "max_detections": 2 * objects}
        return {name: max(cap, needed[name]) for name, cap in USUAL_CAPS.items()}

    def given(self) -> dict[str, Any]:
        """Returns the settings that are not automatic, by name."""
        return {name: value for name, value in vars(self).items() if value != "auto"}


@dataclasses.dataclass(frozen=True)
class Blueprint:
    """The description of a detector: a config builds it, and a run stores it."""

    classes: tuple[str, ...]
    preprocess: Preprocess = dataclasses.field(default_factory=Preprocess)
    normalization: Normalization = IMAGENET
    backbone: MakeModule = VGG16
    neck: MakeModule = ExtraLayers
    head: MakeModule = ConvHead
    outputs: Mapping[str, int] = dataclasses.field(default_factory=dict)
    priors: PriorSpec = VOC300
    variances: tuple[float, float] = VARIANCES
    scores: Callable[[jax.Array], jax.Array] = softmax_scores
    decoder: Decoder | None = None
    detection: DetectionSettings = dataclasses.field(default_factory=DetectionSettings)
    threshold: float = 0.5  # the score from which detections are shown

    def __post_init__(self) -> None:
        # A blueprint that no plan has made gets the usual values.
        usual: dict[str, Any] = {**USUAL_CAPS, "one_class_each": False}
        object.__setattr__(self, "detection", DetectionSettings(**usual | self.detection.given()))
        if not 0 <= self.threshold <= 1:
            raise ValueError(f"threshold must lie between 0 and 1, not {self.threshold}.")
        if self.preprocess.size != self.priors.image_size:
            raise ValueError(f"The priors are not for an input of {self.preprocess.size}.")

    @property
    def output_shapes(self) -> dict[str, tuple[int, int]]:
        """The shape of each output for one image."""
        count = sum(level.count for level in self.priors.levels)
        widths = output_widths(len(self.classes), self.outputs)
        return {name: (count, width) for name, width in widths.items()}

    def at_size(self, size: Size, window: Size | None) -> "Blueprint":
        """Returns the blueprint of the same weights for another input size and training window."""
        priors = fit_priors(self.priors, self.backbone, self.neck, size)
        preprocess = dataclasses.replace(self.preprocess, size=size, window=window)
        return dataclasses.replace(self, priors=priors, preprocess=preprocess)

    def for_training(self) -> "Blueprint":
        """Returns the blueprint of the same weights at the size of a training window."""
        return self.at_size(self.preprocess.window, window=None) if self.preprocess.window else self

    def with_detection(self, **changes: float) -> "Blueprint":
        """Returns this blueprint with other thresholds or caps."""
        return dataclasses.replace(self, detection=dataclasses.replace(self.detection, **changes))  # type: ignore[arg-type]

    def decode(self, outputs: Outputs) -> tuple[jax.Array, jax.Array]:
        """Returns one image's outputs as `[P, 4]` corners and `[P, C]` scores."""
        priors = make_priors(self.priors)
        if self.decoder:
            decoded = call_part(self.decoder, outputs, priors)
            boxes, scores = require_pair(self.decoder, "boxes and scores", decoded)
        else:
            growth = self.detection.max_log_scale
            boxes = decode(
                outputs["offsets"], priors, variances=self.variances, max_log_scale=growth
            )
            scores = self.scores(outputs["logits"])
        part = self.decoder or self.scores
        require_shape(part, "the boxes", boxes, priors.shape)
        require_shape(part, "the scores", scores, (len(priors), len(self.classes)))
        return boxes, scores

    def detect(self, outputs: Outputs) -> Detections:
        """Returns one image's detections, as `ssd_jax.detect` does, with these settings."""
        settings = dataclasses.asdict(self.detection)
        del settings["fixed_caps"], settings["max_log_scale"], settings["one_class_each"]
        return keep_best(*self.decode(outputs), **settings)
