"""Converting a detector stage by stage, and joining the stages that have passed their checks."""

import logging
from collections.abc import Sequence
from types import ModuleType
from typing import Any

from ssd_jax.export import check
from ssd_jax.export.form import Form
from ssd_jax.export.inputs import in_batches, read_pixels, spread
from ssd_jax.inference.detector import AnyImage, Detector

log = logging.getLogger(__name__)

CALIBRATION_PICTURES = 64


def checked_model(
    writer: ModuleType, detector: Detector, form: Form, calibration: Sequence[AnyImage]
) -> Any:
    """The model in the format of `writer`, which is `export.onnx` or `export.stablehlo`."""
    blueprint, batch = detector.blueprint, {"batch": form.batch} if form.batch else {}

    def runnable(stage: Any, *, takes_image: bool = False) -> check.Run:
        run = writer.load(writer.serialize(stage, blueprint))
        return check.in_a_batch(run, form.batch, takes_image) if form.batch else run

    network = writer.network(detector, **batch)
    check.network(runnable(network), detector)
    if form.precision == "float16":
        network = writer.halved(network)
    elif form.precision == "int8":
        pictures, preprocess = spread(calibration, CALIBRATION_PICTURES), blueprint.preprocess
        log.info("Calibrating int8 on %d pictures", len(pictures))
        inputs = (preprocess.apply(read_pixels(one, preprocess)).astype("f4") for one in pictures)
        network = writer.quantized(network, in_batches(inputs, form.batch or 1))
    if form.raw:
        return network
    if form.fixed:
        model = writer.join_fixed(network, writer.decoding(blueprint, **batch))
        check.fixed(runnable(model), runnable(network), blueprint)
        return model
    resize, detection = writer.resize(blueprint, **batch), writer.detection(blueprint, **batch)
    run_resize = runnable(resize, takes_image=True)
    check.resize(run_resize, detector)
    check.detection(runnable(detection), blueprint)
    model = writer.join(resize, network, detection, blueprint)
    check.whole(runnable(model, takes_image=True), run_resize, runnable(network), blueprint)
    return model
