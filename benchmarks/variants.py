"""The variants that benchmarks/ablate.py knows by name: `frozen`, with one thing changed."""

from dataclasses import replace
from functools import partial

import ssd_jax
from benchmarks import ideas
from ssd_jax.training import load_config, optimizers

# A frozen backbone halves the time of a step, so that an idea is screened in under a minute.
base = replace(load_config("finetune"), frozen_stages=5)
classic = load_config("classic")


def sized(side: int) -> dict[str, object]:
    return {"image_size": side, "priors": ssd_jax.PriorSpec.points(side, steps=(8, 16, 32, 64))}


VARIANTS = {
    "frozen": base,
    "adamw": replace(base, optimizer=optimizers.adamw, learning_rate=3e-3),
    "no-pyramid": replace(base, neck=ideas.SeparateLevels),
    "iou-matching": replace(base, matcher=classic.matcher),
    "smooth-l1": replace(base, box_loss=classic.box_loss, box_weight=0.5),
    "mined-softmax": replace(base, class_loss=classic.class_loss),
    "fitted-priors": partial(ideas.with_fitted_priors, base),
    "mosaic": replace(base, augment=partial(ideas.mosaic, base.augment)),
    "average": replace(base, optimizer=partial(ideas.averaged, base.optimizer)),
    "resnet18": replace(base, backbone=classic.backbone, weights=classic.weights),
    "depthwise-heads": replace(base, head=load_config("mobile").head),
    "size-256": replace(base, **sized(256)),
    "size-384": replace(base, **sized(384)),
}
