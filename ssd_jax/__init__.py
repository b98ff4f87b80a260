"""The SSD object detector as pure JAX functions. Each takes one image; `jax.vmap` batches it."""

import importlib
import os
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ssd_jax.augment import Augmentation  # noqa: F401
    from ssd_jax.core import *  # noqa: F403
    from ssd_jax.inference.detector import Detector, Precision
    from ssd_jax.models.preprocess import Scale
    from ssd_jax.training import Config, Result

__version__ = "0.1.0"


def __getattr__(name: str) -> Any:
    """Imports JAX at the first use of a name, so that the command can set up Ctrl-C before it."""
    if name == "__all__" or not name.startswith("_"):
        core, augment = (importlib.import_module(f"ssd_jax.{part}") for part in ("core", "augment"))
        public = {name: getattr(core, name) for name in core.__all__}
        public["Augmentation"] = augment.Augmentation
        globals().update(public, __all__=[*public, "load", "train"])
    if name not in globals():
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return globals()[name]


def __dir__() -> list[str]:
    return [*__getattr__("__all__"), "__version__"]


class _Default(str):
    """A default that can be told from the same name when a caller gives it."""


_FINETUNE = _Default("finetune")


def train(
    data: Any,
    config: "Config | str | os.PathLike[str]" = _FINETUNE,
    workdir: str | os.PathLike[str] | None = None,
    **settings: Any,
) -> "Result":
    """Trains a detector as the `train` command does, or resumes the same run, and scores it.

    Args:
        data: A folder of labelled images, `tfds:NAME`, or data that is already in Python. A list
            of these is joined.
        config: A config, its file, or the name of a shipped one. The default for a fork, or for a
            `workdir` that has begun, is that run's. A long run on large objects gets `accurate`.
        workdir: The run's folder. By default it is `runs/CONFIG-DATA-seedN`.
        **settings: Any of the config's fields, such as `minutes=10` or `steps=300`, and `init`,
            `fork` and `step`. A dotted name reaches into a part: `**{"augment.flip": False}`.
    """
    given = None if config is _FINETUNE else config
    return importlib.import_module("ssd_jax.one_call").train(data, given, workdir, settings)


def load(
    run: str | os.PathLike[str],
    config: "Config | str | os.PathLike[str] | None" = None,
    *,
    step: int | None = None,
    precision: "Precision" = "auto",
    scale: "Scale | None" = None,
    **detection: float,
) -> "Detector":
    """Opens a run as a detector to call on images.

    Args:
        run: A run's folder, an exported `.safetensors` file, `hf:OWNER/NAME` for such a file on
            Hugging Face, `builtin:voc` for the package's own, or `torchvision/ssd300_vgg16`.
        config: The run's config or its file, needed only if the model has parts of your own. Where
            its detection settings have changed since training, they apply.
        step: The checkpoint to take. By default, the newest.
        precision: What the layers compute in. `auto` is bfloat16 on a card that has it.
        scale: With 1, objects have as many pixels as in the training pictures, and a large picture
            is searched in tiles. 0.5 suits objects of twice that size. `whole` takes each picture
            for one scene, and `auto`, the default, does so unless it is far too large or long.
        **detection: Other `DetectionSettings` than the run's, such as `nms_threshold=0.6`.
    """
    from ssd_jax.inference.loading import open_detector
    from ssd_jax.ports import fetched

    if isinstance(config, str | os.PathLike):
        from ssd_jax.training import load_config

        config = load_config(config)
    found = open_detector(fetched(run), config, step=step, precision=precision, detection=detection)
    return found if scale is None else found.with_scale(scale)
