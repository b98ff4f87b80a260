"""An untrained run whose every setting differs from the defaults."""

import functools

import numpy as np
from etils import epath

import ssd_jax
from ssd_jax import models
from ssd_jax.runs import checkpoints, record
from ssd_jax.training import Config
from ssd_jax.training.plan import without_data
from ssd_jax.training.settings import learned_settings

CLASSES = ("<b>x</b>", "猫")
VARIANCES = (0.2, 0.3)
SETTINGS = {
    "backbone": functools.partial(models.TinyNet, width=4),
    "neck": functools.partial(models.ExtraLayers, extras=((8, 8, 3, 2, 1),), normalized=0),
    "priors": ssd_jax.PriorSpec.square(96, (12, 6, 3), (8, 16, 32), (16, 28, 46, 72), (4, 6, 4)),
    "image_size": (64, 96),
    "variances": VARIANCES,
    "matcher": functools.partial(ssd_jax.match, threshold=0.42),
    "class_loss": ssd_jax.ClassLoss(functools.partial(ssd_jax.confidence_loss, ratio=2.0)),
    "augment": ssd_jax.Augmentation(flip=False, hue=0.0),
}


def make_run(folder, config=None, reasons=None, **changes):
    config = without_data(config or Config(**SETTINGS | changes))
    blueprint = config.blueprint(CLASSES)
    rng = np.random.default_rng(0)
    weights = {
        name: (rng.normal(0, 0.2, shape) if len(shape) > 1 else np.ones(shape)).astype(np.float32)
        for name, shape in models.Network(blueprint).shapes.items()
    }
    checkpoints.save(folder, checkpoints.Checkpoint(1, weights, {}))
    split = {"split": "none", "images": 0, "fingerprint": ""}
    history = {
        "config": learned_settings(config),
        "reasons": reasons or {},
        "steps": 1,
        "category_ids": {},
        "source": None,
        "reading": config.reading,
    }
    data = {"classes": CLASSES, "train": split, "test": split}
    stored = record.make_record(blueprint, data=data, **history)
    record.write_json(epath.Path(folder) / record.RECORD, stored)
    (epath.Path(folder) / "trained_on.txt").write_text("")
    return str(folder)
