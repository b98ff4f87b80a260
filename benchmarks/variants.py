"""The variants that benchmarks/ablate.py knows by name: a line for each."""

from dataclasses import replace
from functools import partial

import ssd_jax
from benchmarks import ideas
from examples import atss_focal
from ssd_jax import models
from ssd_jax.training import load_config

classic = load_config("classic")
base = replace(
    classic,
    neck=models.FeaturePyramid,
    head=models.SharedHead,
    priors=ssd_jax.PriorSpec.points(320, steps=(8, 16, 32, 64)),
    image_size=320,
    matcher=ssd_jax.match_aligned,
    box_loss=ssd_jax.giou_loss,
    box_weight=2.0,
    class_loss=ssd_jax.ClassLoss(ssd_jax.varifocal_loss, ssd_jax.sigmoid_scores),
    detection=models.DetectionSettings(nms_threshold=0.55),
    learning_rate=2e-3,
)

VARIANTS = {
    "base": base,
    "fitted-priors": partial(ideas.with_fitted_priors, classic),
    "no-pyramid": replace(
        base, neck=partial(classic.neck, extras=models.RESNET_EXTRAS[:1]), head=classic.head
    ),
    "atss": replace(base, matcher=partial(atss_focal.atss, nearest=9)),
    "smooth-l1": replace(base, box_loss=classic.box_loss, box_weight=0.3),
    "mined-softmax": replace(base, class_loss=classic.class_loss),
    "mosaic": replace(base, augment=partial(ideas.mosaic, base.augment)),
    "average": replace(base, optimizer=partial(ideas.averaged, base.optimizer)),
    "torchvision-weights": replace(base, weights="timm/resnet18.tv_in1k"),
    "mobilenet": replace(base, backbone=models.MobileNetV2, weights="timm/mobilenetv2_100.ra_in1k"),
    "size-256": replace(
        base, image_size=256, priors=ssd_jax.PriorSpec.points(256, steps=(8, 16, 32, 64))
    ),
    "frozen-5": replace(base, frozen_stages=5),
    "frozen-2": replace(base, frozen_stages=2),
    "variances": replace(base, variances=(0.5, 0.5)),
    "trained-norm": replace(base, frozen_batch_norm=False),
    "double-rate": replace(base, learning_rate=4e-3),
}
