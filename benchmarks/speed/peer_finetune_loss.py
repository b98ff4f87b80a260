"""`finetune`'s matching and losses in PyTorch, for a whole batch at once. Boxes are in pixels."""

import math

import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence

from benchmarks.speed.peer_finetune_model import SIDE, STEPS
from benchmarks.speed.peer_training import Target

NEAREST, DEVIATIONS, VARIANCE, BOX_WEIGHT, CONTRAST = 9, 0.5, 0.5, 3.0, 0.5
MAX_LOG_SCALE = math.log(1e6)


def match(targets: list[Target], priors: Tensor) -> tuple[Tensor, Tensor]:
    """ATSS as `match_adaptive` has it: each prior's box, and its label or 0."""
    boxes, labels = (
        pad_sequence([target[key] for target in targets], batch_first=True)
        for key in ("boxes", "labels")
    )
    if not labels.numel():
        boxes, labels = boxes.new_zeros(len(targets), 1, 4), labels.new_zeros(len(targets), 1)
    corners, valid = _corners(priors[:, :2], priors[:, 2:]), labels > 0
    low, high = boxes[:, :, None].chunk(2, -1)
    centers = (low + high) / 2
    distances = (priors[:, :2] - centers).square().sum(-1)
    found, start = [], 0
    for level in distances.split([(SIDE // step) ** 2 for step in STEPS], -1):
        found.append(start + level.topk(NEAREST, largest=False).indices)
        start += level.shape[-1]
    candidates = torch.cat(found, -1)  # [B, n, K]
    overlaps, _ = _iou(boxes[:, :, None], corners[candidates])
    inside = ((priors[candidates, :2] - centers).abs() < (high - low) / 2).all(-1)
    inside[..., 0] = True
    eligible = overlaps.where(inside & valid[..., None], -1)
    threshold = overlaps.mean(-1) + DEVIATIONS * overlaps.std(-1, correction=0)
    threshold = threshold.minimum(eligible.amax(-1))
    claims = eligible.where(eligible >= threshold[..., None], -1)
    overlap, index = torch.full_like(distances, -1).scatter_(2, candidates, claims).max(1)
    index = index.where(overlap >= 0, -1)
    _serve_losers(boxes, valid, corners, overlap, index)
    images = torch.arange(len(boxes), device=boxes.device)[:, None]
    return boxes[images, index], labels[images, index] * (index >= 0)


def _serve_losers(
    boxes: Tensor, valid: Tensor, corners: Tensor, overlap: Tensor, index: Tensor
) -> None:
    """Changes `index`, so that an object without a prior gets the nearest that is spare."""
    won = index[:, None] == torch.arange(boxes.shape[1], device=boxes.device)[:, None]
    served = won.any(-1)
    lost = valid & ~served
    for image in lost.any(1).nonzero()[:, 0].tolist():
        taken = overlap[image].where(won[image, served[image]], -1).argmax(1).tolist()
        for row in lost[image].nonzero()[:, 0].tolist():
            distances = (corners - boxes[image, row]).square().sum(1)
            distances[taken] = math.inf
            taken.append(int(distances.argmin()))
            index[image, taken[-1]] = row


def mean_loss(
    offsets: Tensor, logits: Tensor, priors: Tensor, wanted: Tensor, labels: Tensor
) -> Tensor:
    """GIoU and the quality focal loss, over the number of positives. No shape follows the data."""
    boxes, positive = decode(offsets, priors), labels > 0
    overlap, union = _iou(boxes, wanted)
    enclosing = _area(boxes.minimum(wanted)[..., :2], boxes.maximum(wanted)[..., 2:])
    giou = (2 - overlap - union / enclosing).where(positive, 0).sum()
    odds = logits[..., 1:] - logits[..., :1]
    own = labels[..., None] == torch.arange(1, logits.shape[-1], device=labels.device)
    quality = own * overlap.detach()[..., None]
    entropy = functional.binary_cross_entropy_with_logits(odds, quality, reduction="none")
    focal = ((odds.sigmoid() - quality).square() * entropy).sum()
    focal = focal - CONTRAST * (quality * odds.log_softmax(-1)).sum()
    return (BOX_WEIGHT * giou + focal) / positive.sum().clamp(min=1)


def decode(offsets: Tensor, priors: Tensor) -> Tensor:
    shifts, growth = (VARIANCE * offsets).chunk(2, -1)
    sizes = priors[:, 2:] * growth.clamp(max=MAX_LOG_SCALE).exp()
    return _corners(priors[:, :2] + shifts * priors[:, 2:], sizes)


def _corners(centers: Tensor, sizes: Tensor) -> Tensor:
    return torch.cat([centers - sizes / 2, centers + sizes / 2], -1)


def _area(low: Tensor, high: Tensor) -> Tensor:
    width, height = (high - low).clamp(min=0).unbind(-1)
    return width * height


def _iou(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    """Of paired boxes, with their union."""
    shared = _area(a[..., :2].maximum(b[..., :2]), a[..., 2:].minimum(b[..., 2:]))
    union = _area(*a.chunk(2, -1)) + _area(*b.chunk(2, -1)) - shared
    return shared / union, union
