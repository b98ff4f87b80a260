"""torchvision's stages. Each has a namesake in `ours`."""

import dataclasses
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.utils.flop_counter import FlopCounterMode
from torchvision.models.detection.ssd import SSD

from benchmarks.speed import peer_models, peer_training
from benchmarks.speed.cases import (
    CLASSES,
    LEARNING_RATE,
    Case,
    Measurement,
    Outputs,
    background_shift,
)
from benchmarks.speed.peer_training import Batch, Photos, Trainer
from benchmarks.speed.processes import peak_host_bytes
from benchmarks.speed.timing import Budget, median_seconds, product_side

SIDE = 300


def measure(stage: str, case: Case) -> Measurement:
    """Runs one stage."""
    device = peer_training.start_torch(case.gpu, case.precision)
    stages = (loss, detection, loading, training, prediction)
    return {function.__name__: function for function in stages}[stage](case, device)


def product_rate(gpu: bool, precision: str, budget: Budget) -> float:
    """The device's rate of matrix products, in floating-point operations a second."""
    side, device = product_side(gpu), peer_training.start_torch(gpu, precision)
    matrix = torch.rand(side, side, device=device).to(getattr(torch, precision))
    return 2 * side**3 / _seconds(lambda: matrix @ matrix, gpu, budget, calls=4)


def loss(case: Case, device: torch.device) -> Measurement:
    return measure_call(case, loss_call(case.outputs(), device), case.calls)


def detection(case: Case, device: torch.device) -> Measurement:
    # It waits for the device at every class, so there is no queue to keep full.
    return measure_call(case, detection_call(case.outputs(), device), 1)


def loading(case: Case, device: torch.device) -> Measurement:
    return measure_call(case, _batch_call(case, device), _loader_calls(case))


def training(case: Case, device: torch.device) -> Measurement:
    model = peer_training.place(_make_model(case), device)
    if case.compiled:
        peer_training.compile_network(model)
    weights = peer_training.trained_weights(model)
    if case.model == "vgg16":
        optimizer = torch.optim.SGD(weights, LEARNING_RATE, 0.9, weight_decay=5e-4, fused=True)
    else:
        optimizer = torch.optim.AdamW(weights, LEARNING_RATE, fused=True)
    step, next_batch = Trainer(model, optimizer, case.precision), _batch_call(case, device)
    measurement = measure_training(case, step, next_batch, weights)
    return dataclasses.replace(measurement, flops=_count_flops(case))


def measure_training(
    case: Case, step: Callable[[Batch], Any], next_batch: Callable[[], Batch], weights: list[Tensor]
) -> Measurement:
    resident = next_batch()
    measurement = measure_call(
        case,
        lambda: step(next_batch()),
        _loader_calls(case) if case.gpu else 1,  # a CPU's step is far slower than its loader
        resident=lambda: step(resident),
        trained_weights=sum(weight.numel() for weight in weights),
    )
    if not all(weight.isfinite().all() for weight in weights):
        raise FloatingPointError("The weights are not finite, so the time would mean nothing.")
    return measurement


def prediction(case: Case, device: torch.device) -> Measurement:
    model, path = peer_training.place(_make_model(case), device).eval(), case.photos[0].path
    with torch.no_grad():
        images, _ = model.transform([peer_training.read_pixels(path).to(device) / 255])
        logits = model.head(list(model.backbone(images.tensors).values()))["cls_logits"]
        shift = background_shift(logits[0].cpu().numpy())
        for head in model.head.classification_head.module_list:
            head.bias[:: CLASSES + 1] += shift
    if case.compiled:
        peer_training.compile_network(model)
    with torch.inference_mode(), peer_training.autocast(device, case.precision):
        return measure_call(case, lambda: peer_training.predict(model, path), 1)


def loss_call(outputs: Outputs, device: torch.device) -> Callable[[], tuple[Tensor, Any]]:
    """A call that gives the batch's loss, and its gradients by offsets and logits."""
    model, heads, priors = _without_network(outputs, device)
    targets = [
        {
            "boxes": torch.tensor(SIDE * boxes[labels > 0], device=device),
            "labels": torch.tensor(labels[labels > 0], dtype=torch.int64, device=device),
        }
        for boxes, labels in zip(outputs.boxes, outputs.labels, strict=True)
    ]
    leaves = [head.requires_grad_() for head in heads.values()]

    def call() -> tuple[Tensor, Any]:
        value = peer_training.compute_loss(model, heads, targets, priors)
        return value.detach(), torch.autograd.grad(value, leaves)

    return call


def detection_call(outputs: Outputs, device: torch.device) -> Callable[[], list[dict[str, Tensor]]]:
    """A call that gives each image's detections, in pixels."""
    model, heads, priors = _without_network(outputs, device)
    batch = len(outputs.logits)

    @torch.inference_mode()
    def call() -> list[dict[str, Tensor]]:
        return model.postprocess_detections(heads, [priors] * batch, [(SIDE, SIDE)] * batch)

    return call


def _without_network(
    outputs: Outputs, device: torch.device
) -> tuple[SSD, dict[str, Tensor], Tensor]:
    model = peer_models.bare_ssd()
    heads = {
        "bbox_regression": torch.from_numpy(outputs.offsets).to(device),
        "cls_logits": torch.from_numpy(outputs.logits).to(device),
    }
    return model, heads, peer_training.make_priors(model, peer_models.MAPS_300, device)


def _make_model(case: Case) -> SSD:
    if case.model == "vgg16":
        return peer_models.vgg16_ssd(CLASSES)
    return peer_models.resnet18_ssd(CLASSES, frozen=case.frozen)


def _batch_call(case: Case, device: torch.device) -> Callable[[], Batch]:
    photos = Photos(case.photos, peer_training.SSD_PRESET, SIDE)
    return peer_training.load_batches(photos, case.batch, case.workers, device).__next__


def _loader_calls(case: Case) -> int:
    """Workers deliver in bursts and each keeps two batches ready, so a round takes two of each."""
    return 2 * case.workers or 1


def _count_flops(case: Case) -> int:
    """Of the network's forward and backward pass, from shapes alone."""
    model = _make_model(case).to("meta").train()
    with FlopCounterMode(display=False) as counter:
        maps = model.backbone(torch.empty(case.batch, 3, SIDE, SIDE, device="meta"))
        sum(output.sum() for output in model.head(list(maps.values())).values()).backward()
    return counter.get_total_flops()


def _seconds(call: Callable[[], Any], gpu: bool, budget: Budget, calls: int) -> float:
    return median_seconds(call, lambda _: torch.cuda.synchronize() if gpu else None, budget, calls)


def measure_call(
    case: Case,
    call: Callable[[], Any],
    calls: int,
    resident: Callable[[], Any] | None = None,
    **facts: Any,
) -> Measurement:
    seconds = _seconds(call, case.gpu, case.budget, calls)
    if resident and case.gpu:
        facts["resident_seconds"] = _seconds(resident, case.gpu, case.budget, case.calls)
    return Measurement(
        seconds=seconds,
        host_bytes=peak_host_bytes(),
        device_bytes=torch.cuda.max_memory_allocated() if case.gpu else None,
        precision=case.precision,
        **facts,
    )
