"""The size, held-out AP and speed of a run's ONNX forms, in onnxruntime, OpenVINO and OpenCV.

python benchmarks/exported.py RUN --out=DIR
"""

import dataclasses
import functools
import json
import os
import runpy
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, Literal

# Both report their use by default, OpenVINO as soon as it is imported.
os.environ["OPENVINO_TELEMETRY_OPTOUT"] = os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import cv2
import numpy as np
import onnxruntime
import openvino
import tyro

import ssd_jax
from ssd_jax.core.structs import Prediction
from ssd_jax.data import Example, ReadOptions, open_dataset
from ssd_jax.export import export
from ssd_jax.export.files import ExportOptions
from ssd_jax.export.scoring import predictions, splits_of
from ssd_jax.inference.inputs import pixels_of
from ssd_jax.inference.scoring import predict_and_score, score_predictions
from ssd_jax.metrics import Scores
from ssd_jax.models import Blueprint
from ssd_jax.runs.record import read_record

EXAMPLE = Path(__file__).parents[1] / "examples" / "opencv_inference.py"
FORMS = {
    "default": ExportOptions(),
    "float16": ExportOptions(precision="float16"),
    "int8": ExportOptions(precision="int8"),
    "fixed": ExportOptions(fixed=True),
}
Runtime = Literal["onnxruntime", "OpenVINO", "OpenCV"]


@dataclasses.dataclass
class Timed:
    """A function that notes how long its calls take."""

    function: Callable[..., Any]
    seconds: list[float] = dataclasses.field(default_factory=list)

    def __call__(self, *arguments: Any) -> Any:
        start = time.thread_time()  # each runtime is held to the calling thread
        result = self.function(*arguments)
        self.seconds.append(time.thread_time() - start)
        return result


def in_onnxruntime(path: Path) -> Callable[[np.ndarray], Any]:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(path, options)
    source, names = session.get_inputs()[0].name, [one.name for one in session.get_outputs()]
    return lambda x: dict(zip(names, session.run(names, {source: x}), strict=True))


def in_openvino(path: Path) -> Callable[[np.ndarray], Any]:
    settings = {"INFERENCE_NUM_THREADS": 1, "INFERENCE_PRECISION_HINT": "f32"}
    model = openvino.Core().compile_model(path, "CPU", settings)
    return lambda x: dict(zip(("boxes", "scores", "labels"), model(x).to_tuple(), strict=False))


def in_opencv(
    path: Path, blueprint: Blueprint, examples: Sequence[Example], interpolation: int | None
) -> tuple[Iterable[Prediction], Timed]:
    """The example's own code, which may be given pictures that `cv2.resize` has resized."""
    cv2.setNumThreads(1)
    settings = json.loads(path.with_suffix(".settings.json").read_bytes())
    detect = runpy.run_path(str(EXAMPLE))["detect"]
    run = Timed(functools.partial(detect, cv2.dnn.readNet(str(path)), settings))

    def find(example: Example) -> Prediction:
        bgr = pixels_of(example, blueprint.preprocess.tones)[..., ::-1]
        if interpolation is not None:
            bgr = cv2.resize(bgr, settings["image_size"][::-1], interpolation=interpolation)
        boxes, labels, scores = run(bgr)
        scale = np.divide([example.width, example.height] * 2, bgr.shape[1::-1] * 2)
        return Prediction(boxes * scale, labels, scores, blueprint.classes)

    return map(find, examples), run


def show(form: str, runtime: str, scores: Scores, size: str = "", speed: str = "") -> None:
    figures = (f"{100 * scores.to_json()[name]:.1f}" for name in ("map_area", "coco_ap"))
    print("", form, runtime, size, *figures, speed, "", sep=" | ", flush=True)


def main(
    run: tyro.conf.Positional[str],
    out: Path,
    config: str | None = None,
    forms: tuple[str, ...] = tuple(FORMS),
    runtimes: tuple[Runtime, ...] = ("onnxruntime", "OpenVINO", "OpenCV"),
    reuse: bool = False,
) -> None:
    """Prints a table. OpenCV runs the fixed form, and the other two runtimes the rest.

    `reuse` scores the files that `out` holds already, for instance under another OpenCV.
    """
    detector, record = ssd_jax.load(run, config, precision="float32"), read_record(run)
    dataset = open_dataset(record["source"], ReadOptions(**record["reading"]))
    splits, blueprint = splits_of(run, dataset), detector.blueprint
    print(" | ExportOptions | Runtime | MB | VOC area AP | COCO AP | ms on one core |")
    show("the run", "JAX", predict_and_score(detector, splits.test, dataset.classes)[1])
    for name in forms:
        form, path = FORMS[name], out / f"{name}.onnx"
        if not reuse:
            export(detector, path, run=run, calibration=splits.train, **vars(form))
        trials: dict[str, tuple[Iterable[Prediction], Timed]] = {}
        for runtime, load in {"onnxruntime": in_onnxruntime, "OpenVINO": in_openvino}.items():
            if runtime in runtimes and not form.fixed:
                timed = Timed(load(path))
                found = predictions(timed, form, blueprint, splits.test, resized=False)
                trials[runtime] = found, timed
        if "OpenCV" in runtimes and form.fixed:
            for how in ("", "INTER_AREA", "INTER_LINEAR"):
                trial = in_opencv(path, blueprint, splits.test, getattr(cv2, how, None))
                trials[f"OpenCV {cv2.__version__} {how}"] = trial
        for runtime, (found, timed) in trials.items():
            scores = score_predictions(list(found), blueprint, splits.test, dataset.classes)
            size, speed = path.stat().st_size / 1e6, 1000 * np.median(timed.seconds)
            show(name, runtime, scores, f"{size:.1f}", f"{speed:.0f}")


if __name__ == "__main__":
    tyro.cli(main)
