"""Everything about a detector but its weights."""

import dataclasses
import logging
from collections.abc import Callable

import jax

from ssd_jax.core.boxes import MAX_LOG_SCALE, VARIANCES
from ssd_jax.core.detection import detect, softmax_scores
from ssd_jax.core.priors import VOC300, PriorSpec, make_priors
from ssd_jax.core.structs import Detections
from ssd_jax.models.backbones.vgg import VGG16
from ssd_jax.models.heads import ConvHead
from ssd_jax.models.necks import ExtraLayers
from ssd_jax.models.ssd import IMAGENET, MakeModule, Normalization

log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class DetectionSettings:
    """The keywords of `ssd_jax.detect` that a run stores."""

    score_threshold: float = 0.01
    """Only scores above this count."""
    nms_threshold: float = 0.45
    """A box is dropped if its IoU with a better one exceeds this."""
    max_per_class: int = 400
    """The candidates of each class that enter suppression."""
    max_detections: int = 200
    """The most detections of an image."""
    across_classes: bool = False
    """Whether a box also suppresses those of other classes."""
    clip_first: bool = False
    """Clip boxes before suppression, as torchvision does."""
    max_log_scale: float = MAX_LOG_SCALE
    """Caps a box's growth over its prior."""
    fixed_caps: bool = False
    """Keep the caps even for crowded images, as published results do."""

    def __post_init__(self) -> None:
        if min(self.max_per_class, self.max_detections) < 1:
            raise ValueError("max_per_class and max_detections must be at least 1.")
        if not (0 <= self.score_threshold <= 1 and 0 <= self.nms_threshold <= 1):
            raise ValueError("score_threshold and nms_threshold must lie between 0 and 1.")

    def fit(self, most_objects: int) -> "DetectionSettings":
        """Raises the caps for images of this many objects, each of which fires several priors."""
        if self.fixed_caps:
            return self
        return dataclasses.replace(
            self,
            max_per_class=max(self.max_per_class, 8 * most_objects),
            max_detections=max(self.max_detections, 2 * most_objects),
        )


@dataclasses.dataclass(frozen=True)
class Blueprint:
    """A detector's classes, network, priors, preprocessing and decoding."""

    classes: tuple[str, ...]
    backbone: MakeModule = VGG16
    neck: MakeModule = ExtraLayers
    head: MakeModule = ConvHead
    scores: Callable[[jax.Array], jax.Array] = softmax_scores
    priors: PriorSpec = VOC300
    variances: tuple[float, float] = VARIANCES
    normalization: Normalization = IMAGENET
    antialias: bool = True
    detection: DetectionSettings = dataclasses.field(default_factory=DetectionSettings)

    def with_room_for(self, most_objects: int) -> "Blueprint":
        """This detector, with caps on its detections that suit images of this many objects."""
        detection = self.detection.fit(most_objects)
        if detection == self.detection:
            return self
        log.info("Crowded images raise the cap to %d detections.", detection.max_detections)
        return dataclasses.replace(self, detection=detection)

    def detect(self, offsets: jax.Array, logits: jax.Array) -> Detections:
        """`ssd_jax.detect` for one image, with this detector's priors and settings."""
        settings = dataclasses.asdict(self.detection)
        del settings["fixed_caps"]
        priors = make_priors(self.priors)
        return detect(
            offsets, logits, priors, scores=self.scores, variances=self.variances, **settings
        )
