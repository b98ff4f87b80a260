"""The settings of a run: plain values, and callables to swap.

`plan.py` replaces each "auto" before training starts.
"""

import dataclasses
import math
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, NamedTuple

import jax
import optax

from ssd_jax.augment import Augmentation
from ssd_jax.core import ClassLoss, UserError, localization_loss, match, multibox_loss
from ssd_jax.core.boxes import VARIANCES
from ssd_jax.core.losses.multibox import Sums
from ssd_jax.core.priors import VOC300, PriorSpec, Size
from ssd_jax.core.structs import Auto, Matches, Objects, Open
from ssd_jax.data import Mosaic, ReadOptions
from ssd_jax.models import VGG16, Blueprint, ConvHead, DetectionSettings, ExtraLayers, Preprocess
from ssd_jax.models.blueprint import Decoder
from ssd_jax.models.network import Weights
from ssd_jax.models.ssd import MakeModule, fit_priors
from ssd_jax.runs.parts import OFFERED
from ssd_jax.runs.record import Parts
from ssd_jax.training.optimizers import caffe_sgd, step_decay

# What an objective gets or may name beside the model's outputs, so no output can be called so.
_RESERVED = ("logits", "objects", "priors", "image", *OFFERED)
_PARTS = "backbone neck head augment objective matcher box_loss optimizer schedule".split()  # noqa: SIM905
_POSITIVE = """steps min_steps batch_size accumulate checkpoint_every keep_checkpoints log_every
evaluate_every learning_rate minutes epochs canvas_scale object_prior box_weight""".split()  # noqa: SIM905

USUAL_INPUT, LONGEST_INPUT = 320, 4096  # pixels of a side


class Published(NamedTuple):
    """A recipe's published score, and the training data that it holds for."""

    score: str
    data: str
    images: int


@dataclasses.dataclass(frozen=True, kw_only=True)
class Config:
    """One experiment. Where the paper has a value, that is the default."""

    data: str | list[str] | Callable[[], Any] | None = None
    """What to train on when no data is given, or a function that fetches it."""
    published: Published | None = None
    """The recipe's published score. A run on other data says that it does not apply."""
    reading: ReadOptions = dataclasses.field(default_factory=ReadOptions)
    train_split: str | None = None
    """By default trainval, else train."""
    test_split: str | None = None
    """By default val, unless that is trained on; else test; else a stable fifth of the images."""

    backbone: MakeModule = VGG16
    neck: MakeModule = ExtraLayers
    head: MakeModule = ConvHead
    outputs: Mapping[str, int] = dataclasses.field(default_factory=dict)
    """Further outputs, as the numbers for each prior by name. Each gets heads of its own."""
    priors: PriorSpec = VOC300
    image_size: int | tuple[int, int] | Auto = 300
    """The network's input: a side, or (height,width). The priors follow it. auto is the side from
    320 to 640 that holds the large objects, at the scale that shows the small ones."""
    picture_size: int | tuple[int, int] | Auto | None = None
    """A larger size for whole images, of which training then sees windows of image_size."""
    antialias: bool = True
    """Whether images are resized with antialiasing. The published recipes do without."""
    tones: tuple[float, float] | None = None
    """The values of 16-bit or float images that become black and white. By default the data's."""
    variances: tuple[float, float] = VARIANCES
    decoder: Decoder | None = None
    """From outputs to boxes and scores. By default `decode`, and the class loss's scores."""
    detection: DetectionSettings = dataclasses.field(default_factory=DetectionSettings)
    threshold: float | Auto | None = 0.5
    """The score from which detections are shown. With auto or None, it is fitted after
    training."""

    weights: str | None = "timm/vgg16.tv_in1k"
    """The first weights: a backbone's name on Hugging Face or its file, builtin:voc for that
    detector's backbone, neck and heads, or None for random ones."""
    weights_channels: Literal["rgb", "bgr"] = "rgb"
    """The order of colours that those weights were trained on. The run itself reads RGB."""
    object_prior: float | None = None
    """The odds against background that each class starts with. None leaves them even."""
    frozen_stages: int = 0
    """How many of the backbone's stages do not learn."""
    frozen_batch_norm: bool = False
    """Whether the backbone's batch norm stays as pretrained, which suits small batches."""

    augment: Callable[..., tuple[jax.Array, Objects]] = dataclasses.field(
        default_factory=Augmentation
    )
    mosaic: Mosaic = dataclasses.field(default_factory=Mosaic)
    """Puts each image together on the host, before `augment` sees it."""
    canvas_scale: float = 512 / 300
    """Images reach the device at this multiple of the input's size, to keep detail for crops."""
    objective: Callable[..., Sums] = multibox_loss
    """From one image's outputs and objects to the sums that training lowers."""
    matcher: Callable[..., Matches] = match
    box_loss: Callable[..., jax.Array] = localization_loss
    class_loss: ClassLoss = dataclasses.field(default_factory=ClassLoss)
    box_weight: float = 1.0
    """The weight of the box loss beside the class loss."""

    optimizer: Callable[[optax.Schedule], optax.GradientTransformation] = caffe_sgd
    schedule: Callable[[float, int], optax.Schedule] = step_decay
    learning_rate: float = 1e-3
    steps: int | Open = 120_000
    """The run's length, which the schedule follows. None takes it from epochs and min_steps."""
    minutes: float | None = None
    """The time for the whole run, where steps is None. The length follows the measured rate."""
    epochs: float | Auto = 10.0
    """Passes over the data, where neither is set. auto follows the data and the machine."""
    min_steps: int = 1
    """The shortest run, where steps is None."""
    batch_size: int | Auto = 32
    """Images in a step, over all devices. auto is 4 on a CPU and 16 on a GPU or TPU, and fewer
    of a size above 320×320."""
    accumulate: int = 1
    """Split each batch into this many passes, to fit a small memory."""
    precision: Literal["auto", "float32", "bfloat16"] = "auto"
    """What the layers compute in. auto is bfloat16 on a TPU or a GPU that has it, else float32."""
    scored_weights: Callable[[Any, Weights], Weights] | None = None
    """From the optimizer's state and the weights, to the weights that are scored and stored."""
    seed: int = 0

    cache_gib: float = 2.0
    """The memory in which each host keeps decoded images, from one epoch to the next."""
    checkpoint_every: int = 1000
    """Steps between checkpoints."""
    keep_checkpoints: int = 3
    """How many of the newest checkpoints stay."""
    evaluate_every: int | Open = 5000
    """Steps between reports of held-out AP, which choose nothing. With None, there are reports
    only for callbacks, every 3,000 steps."""
    log_every: int = 10
    """Steps between logged means."""
    logger: Callable[[int, dict[str, float]], Any] | None = None
    """Called on the first host with the step and the scalars, whenever some are logged."""
    callbacks: Sequence[Callable[..., Mapping[str, float] | None]] = ()
    """Called with each report of held-out AP, to log figures of their own or to end the run."""

    def __post_init__(self) -> None:
        for name in _POSITIVE:
            value = getattr(self, name)
            self._require(name, value in (None, "auto") or 0 < value < math.inf, "be above 0")
        self._require("seed", 0 <= self.seed < 2**31, "be from 0 to 2**31 - 1")
        self._require("frozen_stages", self.frozen_stages >= 0, "be 0 or more")
        self._require("cache_gib", 0 <= self.cache_gib < math.inf, "be 0 or more")
        self._require("variances", min(self.variances) > 0, "be above 0")
        fits = self.threshold in ("auto", None) or 0 <= self.threshold <= 1
        self._require("threshold", fits, "lie between 0 and 1")
        fits = not self.tones or -math.inf < self.tones[0] < self.tones[1] < math.inf
        self._require("tones", fits, "be a lower and a higher value")
        fits = self.precision in ("auto", "float32", "bfloat16")
        self._require("precision", fits, "be auto, float32 or bfloat16")
        if self.batch_size != "auto" and self.accumulate > self.batch_size:
            raise ValueError(f"accumulate cannot exceed batch_size, {self.batch_size}.")
        self._check_parts()
        fits = min(self.size) >= 32 and max(self.size) <= LONGEST_INPUT
        self._require("image_size", fits, f"lie between 32 and {LONGEST_INPUT}")
        whole = self.preprocess.size
        fits = all(map(operator.le, self.size, whole)) and max(whole) <= LONGEST_INPUT
        self._require("picture_size", fits, f"lie between image_size and {LONGEST_INPUT}")
        if whole != self.size and not self.priors.in_pixels:
            raise ValueError("picture_size needs priors that keep their pixels: PriorSpec.points.")

    def _require(self, name: str, holds: bool, rule: str) -> None:
        if not holds:
            raise ValueError(f"{name} must {rule}, not {getattr(self, name)}.")

    def _check_parts(self) -> None:
        if not isinstance(self.class_loss, ClassLoss):
            raise ValueError("class_loss must be an ssd_jax.ClassLoss(loss, scores).")
        if not (isinstance(self.callbacks, Sequence) and all(map(callable, self.callbacks))):
            raise ValueError("callbacks must be a list of functions.")
        for name in (*_PARTS, *["logger"] * (self.logger is not None)):
            if not callable(part := getattr(self, name)):
                kind = type(part).__name__
                raise ValueError(f"{name} must be a function or class, not a {kind}.")
        for name, width in self.outputs.items():
            if not name.isidentifier() or name in _RESERVED or width < 1:
                raise ValueError(f"An output needs a name of its own and a width: {name}={width}.")
        if self.outputs.get("offsets", 4) != 4 and not self.decoder:
            raise ValueError("Offsets of another width than 4 need a decoder.")

    @property
    def size(self) -> Size:
        """The (height, width) of the input in training."""
        return _pair(USUAL_INPUT if self.image_size == "auto" else self.image_size)

    @property
    def steps_between_reports(self) -> float:
        """The steps between reports of held-out AP, which are infinite if there are none."""
        return self.evaluate_every or (3000 if self.callbacks else math.inf)

    @property
    def preprocess(self) -> Preprocess:
        """How an image becomes the network's input."""
        if self.picture_size is None or self.picture_size == "auto":
            return Preprocess(self.size, self.antialias, self.tones)
        return Preprocess(_pair(self.picture_size), self.antialias, self.tones, window=self.size)

    @property
    def parts(self) -> Parts:
        """The callables that a trained detector needs."""
        named = {role: getattr(self, role) for role in ("backbone", "neck", "head", "decoder")}
        return named | {"scores": self.class_loss.scores}

    def blueprint(self, classes: Sequence[str]) -> Blueprint:
        """Returns the description of this config's detector, with priors fitted to its maps."""
        try:
            priors = fit_priors(self.priors, self.backbone, self.neck, self.preprocess.size)
        except (TypeError, ValueError) as error:
            raise UserError(f"The config's model cannot be built: {error}") from error
        return Blueprint(
            classes=tuple(classes),
            preprocess=self.preprocess,
            outputs=dict(self.outputs),
            priors=priors,
            variances=self.variances,
            detection=self.detection,
            threshold=Blueprint.threshold if self.threshold in ("auto", None) else self.threshold,
            **self.parts,  # type: ignore[arg-type]
        )


def _pair(size: int | tuple[int, int]) -> Size:
    return (size, size) if isinstance(size, int) else (size[0], size[1])
