"""Our stages. Each has a namesake in `peer`."""

import dataclasses
import functools
import math
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import ssd_jax
from benchmarks.speed.cases import (
    CLASSES,
    LEARNING_RATE,
    Case,
    Measurement,
    Outputs,
    Photo,
    background_shift,
)
from benchmarks.speed.processes import peak_host_bytes
from benchmarks.speed.timing import Budget, elapsed, median_seconds, product_side
from ssd_jax import Objects, PriorSpec, models
from ssd_jax.cli.runtime import start_jax
from ssd_jax.data import Example, read_image
from ssd_jax.data.batches import BATCHES_AHEAD, Batch
from ssd_jax.devices import Cluster, compiler_options, fast_dtype
from ssd_jax.inference.detector import Detector
from ssd_jax.runs import checkpoints, record
from ssd_jax.runs.claim import claim
from ssd_jax.runs.folders import run_folder
from ssd_jax.training import Config, load_config, optimizers
from ssd_jax.training.feed import make_batches, send_ahead
from ssd_jax.training.plan import without_data
from ssd_jax.training.settings import with_settings
from ssd_jax.training.state import to_checkpoint
from ssd_jax.training.step import TrainStep, augment_batch
from ssd_jax.training.trainer import compile_step

STEPS = 120_000  # more than any measurement takes
LOADER_CALLS = BATCHES_AHEAD + 3  # more than the loader and the transfer together read ahead

Bound = functools.partial  # a jitted function with all of its arguments


def measure(stage: str, case: Case) -> Measurement:
    """Runs one stage, under the process-wide settings that the commands make."""
    start_jax()
    stages = (loss, detection, loading, training, prediction)
    return {function.__name__: function for function in stages}[stage](case)


def describe(budget: Budget) -> dict[str, Any]:
    """The device, and its rate of matrix products in the precision that training uses."""
    start_jax(Cluster())  # which refuses a broken GPU plugin, and does not fall back to the CPU
    gpu, precision = jax.default_backend() == "gpu", fast_dtype()
    side = product_side(gpu)
    matrix = jnp.asarray(np.random.default_rng(0).random((side, side), np.float32), precision)
    call = Bound(jax.jit(jnp.matmul), matrix, matrix)
    seconds = median_seconds(call, jax.block_until_ready, budget, calls=4)
    name = jax.devices()[0].device_kind
    return {"gpu": gpu, "device": name, "precision": precision, "rate": 2 * side**3 / seconds}


def loss(case: Case) -> Measurement:
    call = loss_call(case.outputs())
    return _measure(case, call, call, case.calls)


def detection(case: Case) -> Measurement:
    call = detection_call(case.outputs())
    return _measure(case, call, call, case.calls)


def loading(case: Case) -> Measurement:
    train_step = make_train_step(case)
    batches = load_batches(case, train_step)
    augment = compile_as_commands(functools.partial(augment_next, train_step))
    key = jax.random.key(0)
    program = Bound(augment, key, next(batches))

    def call() -> jax.Array:
        nonlocal key
        key, images, _ = augment(key, next(batches))
        return images

    return _measure(case, call, program, max(case.calls, LOADER_CALLS))


def training(case: Case) -> Measurement:
    train_step = make_train_step(case)
    config, network = train_step.config, train_step.network
    devices, compiled = train_step.devices, compile_step(train_step)
    state = devices.replicate(jax.jit(train_step.init)(network.init(jax.random.key(0))))
    batches = load_batches(case, train_step)
    resident, stop = next(batches), devices.shard(np.zeros(case.batch, bool))
    rates, unread = train_step.rate_table(), dict[str, jax.Array]()

    def step(batch: Batch) -> dict[str, jax.Array]:
        nonlocal state, unread
        state, scalars = compiled(state, batch, stop, rates)
        # As in the training loop, the host reads each step's scalars one step late.
        if not all(map(math.isfinite, jax.device_get(unread).values())):
            raise FloatingPointError("The loss is not finite, so the time would mean nothing.")
        unread = scalars
        return scalars

    # A step uses up its state, so compile for the state's shapes.
    shapes = jax.tree.map(
        lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=x.sharding), state
    )
    return _measure(
        case,
        lambda: step(next(batches)),
        Bound(compiled, shapes, resident, stop, rates),
        case.calls,
        resident=lambda: step(resident),
        precision=config.precision,
        trained_weights=sum(math.prod(network.shapes[name]) for name in network.trainable),
    )


def prediction(case: Case) -> Measurement:
    detector, path = make_detector(case), case.photos[0].path
    images = detector.blueprint.preprocess.apply(read_image(path))[None]
    program = Bound(compile_as_commands(detector.detect), detector.weights, images)
    precision = str(detector.network.dtype)
    return _measure(case, lambda: detector(path, threshold=0), program, 1, precision=precision)


def write_run(case: Case, run: Path) -> None:
    """Stores `make_detector`'s detector, with an optimizer's state as a trained run has."""
    start_jax()
    detector, folder = make_detector(case), run_folder(run)
    state = jax.jit(make_train_step(case).init)(detector.weights)
    with claim(folder):
        checkpoints.save(folder, to_checkpoint(state, {}))
        record.write_record(folder, record.make_record(detector.blueprint))


def compile_as_commands(function: Callable[..., Any]) -> Any:
    """`jax.jit` with the options that the commands give a step or a network."""
    return jax.jit(function, compiler_options=compiler_options())


def loss_call(outputs: Outputs, spec: PriorSpec = ssd_jax.VOC300) -> Bound:
    """A call that gives the batch's loss, and its gradients by offsets and logits."""
    boxes, labels, offsets, logits = jax.device_put(outputs)
    function = jax.jit(functools.partial(loss_and_gradient, spec))
    return Bound(function, offsets, logits, Objects(boxes, labels, labels > 0))


def loss_and_gradient(
    spec: PriorSpec, offsets: jax.Array, logits: jax.Array, objects: Objects
) -> tuple[jax.Array, tuple[jax.Array, jax.Array]]:
    losses = jax.vmap(functools.partial(ssd_jax.multibox_loss, priors=ssd_jax.make_priors(spec)))
    mean = jax.value_and_grad(lambda both: ssd_jax.mean_loss(losses(*both, objects)))
    return mean((offsets, logits))


def detection_call(outputs: Outputs, spec: PriorSpec = ssd_jax.VOC300) -> Bound:
    """A call that gives the batch's detections. It clips first, so that they equal the peer's."""
    detect = functools.partial(ssd_jax.detect, priors=ssd_jax.make_priors(spec), clip_first=True)
    return Bound(jax.jit(jax.vmap(detect)), *jax.device_put((outputs.offsets, outputs.logits)))


def augment_next(
    train_step: TrainStep, key: jax.Array, batch: Batch
) -> tuple[jax.Array, jax.Array, Objects]:
    """The next key, and the batch's augmented images and objects."""
    keys = jax.random.split(key, len(batch.images) + 1)
    return keys[0], *augment_batch(train_step.config, keys[1:], batch)


def make_config(case: Case) -> Config:
    """`finetune`, or the paper's recipe with the case's network."""
    paper = "voc" if case.size == 300 else "voc512"
    config = without_data(load_config("finetune" if case.model == "finetune" else paper))
    config = dataclasses.replace(
        config, batch_size=case.batch, learning_rate=LEARNING_RATE, steps=STEPS
    )
    config = with_settings(config, {"mosaic.share": 0.0, "mosaic.start": 1.0})  # as the peer
    if case.model != "resnet18":
        return config
    return dataclasses.replace(
        config,
        backbone=functools.partial(models.ResNet, depth=18),
        neck=functools.partial(models.ExtraLayers, extras=models.RESNET_EXTRAS),
        optimizer=optimizers.adamw,
        frozen_stages=3 if case.frozen else 0,
        frozen_batch_norm=case.frozen,
    )


def make_train_step(case: Case) -> TrainStep:
    config = make_config(case)
    network = models.Network(
        config.blueprint(_class_names()),
        config.precision,
        frozen_stages=config.frozen_stages,
        frozen_batch_norm=config.frozen_batch_norm,
    )
    return TrainStep(config, network, config.steps)


def load_batches(case: Case, train_step: TrainStep) -> Iterator[Batch]:
    """Batches on the device, as training gets them. Like the peer, it decodes each picture anew."""
    config = dataclasses.replace(train_step.config, cache_gib=0)
    batches = make_batches(config, list(map(_as_example, case.photos)))
    return send_ahead(batches, range(train_step.steps), range(case.batch), train_step.devices)


def make_detector(case: Case) -> Detector:
    """Returns the case's network with `random_detector`'s weights."""
    return random_detector(make_config(case), case.photos[0].path)


def random_detector(config: Config, photo: Path) -> Detector:
    """Returns random weights, biased to find as many candidates in the photo as trained ones do."""
    blueprint = config.blueprint(_class_names())
    plain = Detector(blueprint, models.Network(blueprint).init(jax.random.key(0)))
    images = plain.blueprint.preprocess.apply(read_image(photo))[None]
    logits = compile_as_commands(plain.network.apply)(plain.weights, images)["logits"]
    is_sigmoid = blueprint.scores is ssd_jax.sigmoid_scores
    shift = background_shift(np.asarray(logits[0]), sigmoid=is_sigmoid)
    biases = {
        name: plain.weights[name].at[:: CLASSES + 1].add(shift)
        for name in plain.network.class_weights
        if name.endswith(".bias")
    }
    return Detector(blueprint, plain.weights | biases)


def _measure(
    case: Case,
    call: Callable[[], Any],
    program: Bound,
    calls: int,
    resident: Callable[[], Any] | None = None,
    **facts: Any,
) -> Measurement:
    """Times `call`, and the tracing and compiling of the `program` that it runs."""

    def compile_afresh() -> float:
        jax.clear_caches()  # of this process only: the folder of compiled programs stays
        return elapsed(lambda: program.func.lower(*program.args).compile())

    def finish_call() -> None:
        jax.block_until_ready(call())

    if case.meeting:
        finish_call()  # which compiles
        case.meeting.reach("compiled", finish_call)
        seconds = median_seconds(call, jax.block_until_ready, case.budget, calls)
        case.meeting.reach("timed", finish_call)
        return Measurement(seconds=seconds, host_bytes=peak_host_bytes(), **facts)

    cold = compile_afresh()
    seconds = median_seconds(call, jax.block_until_ready, case.budget, calls)
    if resident and case.gpu:
        facts["resident_seconds"] = median_seconds(
            resident, jax.block_until_ready, case.budget, calls
        )
    return Measurement(
        seconds=seconds,
        host_bytes=peak_host_bytes(),
        device_bytes=(jax.devices()[0].memory_stats() or {}).get("peak_bytes_in_use"),
        compile_cold=cold,
        compile_cached=compile_afresh(),
        **facts,
    )


def _as_example(photo: Photo) -> Example:
    path, width, height, boxes, labels = photo
    no = np.zeros(len(labels), bool)
    return Example(path.stem, path, height, width, boxes, labels.astype(np.int32), no, no)


def _class_names() -> tuple[str, ...]:
    return tuple(f"class {label}" for label in range(1, CLASSES + 1))
