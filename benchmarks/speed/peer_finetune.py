"""`finetune`'s training and prediction in PyTorch. Each has a namesake in `ours`."""

import collections
import math
from collections.abc import Sequence

import torch
from torch import Tensor
from torchvision.ops import batched_nms, box_iou
from torchvision.transforms import v2

from benchmarks.speed import peer, peer_training
from benchmarks.speed.cases import CLASSES, LEARNING_RATE, Case, Measurement, background_shift
from benchmarks.speed.peer_finetune_loss import decode, match, mean_loss
from benchmarks.speed.peer_finetune_model import SIDE, Network, NormedConv, freeze, make_priors
from benchmarks.speed.peer_training import Batch, Photos

# Neither side makes mosaics here. As on ours, colours change after resizing, on fewer pixels.
PRESET = (
    v2.RandomZoomOut((123, 117, 104), side_range=(1.0, 1.25)),
    v2.RandomIoUCrop(min_scale=0.8, min_aspect_ratio=1 / 1.2, max_aspect_ratio=1.2),
    v2.Resize((SIDE, SIDE)),
    v2.RandomHorizontalFlip(),
    v2.RandomApply([v2.ColorJitter(brightness=0.125)]),
    v2.RandomApply([v2.ColorJitter(contrast=0.3)]),
    v2.RandomApply([v2.ColorJitter(saturation=0.2)]),
)


def measure(stage: str, case: Case) -> Measurement:
    """Runs one stage."""
    device = peer_training.start_torch(case.gpu, case.precision)
    if case.compiled:
        from torch._inductor import config  # only here, to keep it out of the eager form's memory

        # Where no gradient is taken, this packs the kernels once and fuses their activations.
        config.freezing = True
    model = peer_training.place(Network(CLASSES), device)
    return {"training": training, "prediction": prediction}[stage](case, model, device)


def training(case: Case, model: Network, device: torch.device) -> Measurement:
    priors, loss = make_priors(device), mean_loss
    if case.compiled:
        model.early.compile()
        model.late.compile()
        loss = torch.compile(mean_loss)
    weights = peer_training.trained_weights(model)
    normed = [module[0].weight for module in model.modules() if isinstance(module, NormedConv)]
    rest = [weight for weight in weights if not any(weight is kernel for kernel in normed)]
    optimizers = Muon(normed), torch.optim.Adam(rest, LEARNING_RATE, (0.9, 0.99), fused=True)

    def step(batch: Batch) -> None:
        with peer_training.autocast(device, case.precision):
            outputs = model(batch.images)
        loss(*outputs, priors, *match(batch.targets, priors)).backward()
        for optimizer in optimizers:
            optimizer.step()
        model.zero_grad()

    photos = Photos(case.photos, PRESET, SIDE)
    batches = peer_training.load_batches(photos, case.batch, case.workers, device)
    return peer.measure_training(case, step, batches.__next__, weights)


def prediction(case: Case, model: Network, device: torch.device) -> Measurement:
    priors, path = make_priors(device), case.photos[0].path
    freeze(model.eval())

    def read() -> tuple[Tensor, Tensor]:
        pixels = peer_training.read_pixels(path)
        images = v2.functional.resize(pixels, [SIDE, SIDE])[None].to(device)
        size = torch.tensor([pixels.shape[2], pixels.shape[1]] * 2, device=device)
        return images.contiguous(memory_format=torch.channels_last) / 255, size

    def call() -> list[Tensor]:
        images, size = read()
        with peer_training.autocast(device, case.precision):
            (offsets,), (logits,) = model(images)
        scores, places = (logits[:, 1:] - logits[:, :1]).sigmoid().T.topk(400, sorted=False)
        labels, ranks = (scores > 0.01).nonzero(as_tuple=True)
        scores, places = scores[labels, ranks], places[labels, ranks]
        boxes = decode(offsets[places], priors[places])
        kept = batched_nms(boxes, scores, labels, 0.5)[:200]
        votes = (box_iou(boxes[kept], boxes) > 0.5) & (labels[kept, None] == labels)
        weights = votes * scores**4
        voted = weights @ boxes / weights.sum(dim=1, keepdim=True)
        found = (voted / SIDE).clamp(0, 1) * size, labels[kept] + 1, scores[kept]
        return [part.cpu() for part in found]

    with torch.no_grad():
        logits = model(read()[0])[1][0].cpu().numpy()
        model.late.class_head.bias[0] += background_shift(logits, sigmoid=True)
    if case.compiled:
        model.compile()
    with torch.no_grad() if case.compiled else torch.inference_mode():
        return peer.measure_call(case, call, 1)


class Muon:
    """Kernels of one shape go together.

    `torch.optim.Muon` takes no convolution's kernel, and its bfloat16 is slow on most CPUs.
    """

    def __init__(self, kernels: Sequence[Tensor]) -> None:
        by_shape = collections.defaultdict(list)
        for kernel in kernels:
            by_shape[kernel.shape].append(kernel)
        self.groups = [(same, torch.zeros_like(_matrices(same))) for same in by_shape.values()]

    @torch.no_grad()
    def step(self) -> None:
        for kernels, momentum in self.groups:
            gradients = _matrices([kernel.grad for kernel in kernels])
            x = gradients.lerp_(momentum.lerp_(gradients, 0.1), 0.9)
            x /= x.norm(dim=(1, 2), keepdim=True) + 1e-8
            for _ in range(5):  # Newton and Schulz's iteration
                gram = x @ x.mT
                x = x.baddbmm(gram.baddbmm(gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445)
            rate = LEARNING_RATE * 0.2 * math.sqrt(x.shape[2])
            for kernel, update in zip(kernels, x, strict=True):
                weights = kernel.permute(0, 2, 3, 1).mul_(1 - 0.05 * LEARNING_RATE)
                weights.sub_(update.view(weights.shape), alpha=rate)


def _matrices(kernels: Sequence[Tensor]) -> Tensor:
    return torch.stack([kernel.permute(0, 2, 3, 1).flatten(1) for kernel in kernels])
