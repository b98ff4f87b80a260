"""torchvision's training at its best: uint8 through the loader, channels-last, priors made once."""

import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset, RandomSampler, default_collate
from torchvision import tv_tensors
from torchvision.io import decode_image
from torchvision.models.detection.image_list import ImageList
from torchvision.models.detection.ssd import SSD
from torchvision.ops import box_iou
from torchvision.transforms import v2

from benchmarks.speed.cases import Photo

Target = dict[str, Tensor]  # "boxes" in pixels, and "labels"

# The two presets of torchvision's reference training script.
SSDLITE_PRESET = (v2.RandomIoUCrop(), v2.RandomHorizontalFlip())
SSD_PRESET = (v2.RandomPhotometricDistort(), v2.RandomZoomOut((123, 117, 104)), *SSDLITE_PRESET)


class Batch(NamedTuple):
    images: Tensor  # [B, 3, side, side] floats from 0 to 1, channels-last
    targets: list[Target]


def start_torch(gpu: bool, precision: str, seed: int = 0) -> torch.device:
    """Makes the process-wide settings, and gives the device."""
    torch.manual_seed(seed)
    warnings.filterwarnings("ignore", "This DataLoader will create")  # many are tried on purpose
    torch.backends.cudnn.benchmark = True
    # Our float32 keeps all of its bits, so the peer's must too.
    torch.backends.cudnn.allow_tf32 = precision != "float32"
    return torch.device("cuda" if gpu else "cpu")


def autocast(device: torch.device, precision: str) -> torch.autocast:
    return torch.autocast(device.type, torch.bfloat16, enabled=precision == "bfloat16")


def place(model: SSD, device: torch.device) -> SSD:
    return model.to(device, memory_format=torch.channels_last)


def compile_network(model: SSD) -> None:
    """Not the matching, loss or decoding, whose shapes change with every image."""
    model.backbone.compile()
    model.head.compile()


def read_pixels(path: Path) -> Tensor:
    return decode_image(str(path), mode="RGB", apply_exif_orientation=True)


class Photos(Dataset):
    """Decodes, augments and resizes, all in uint8."""

    def __init__(self, photos: Sequence[Photo], preset: Sequence[v2.Transform], side: int) -> None:
        self.photos = photos
        self.transform = v2.Compose([*preset, v2.Resize((side, side)), v2.SanitizeBoundingBoxes()])

    def __len__(self) -> int:
        return len(self.photos)

    def __getitem__(self, index: int) -> tuple[Tensor, Target]:
        photo = self.photos[index]
        size = photo.height, photo.width
        boxes = tv_tensors.BoundingBoxes(
            photo.boxes, format="XYXY", canvas_size=size, dtype=torch.float32
        )
        target = {"boxes": boxes, "labels": torch.tensor(photo.labels, dtype=torch.int64)}
        return self.transform(tv_tensors.Image(read_pixels(photo.path)), target)


def load_batches(photos: Photos, batch: int, workers: int, device: torch.device) -> Iterator[Batch]:
    """Batches on the device, with no pause between epochs."""
    loader = DataLoader(
        photos,
        batch,
        sampler=RandomSampler(photos, num_samples=10**9),
        num_workers=workers,
        collate_fn=_collate,
        pin_memory=device.type == "cuda",
    )
    for *tensors, counts in loader:
        images, boxes, labels = (tensor.to(device, non_blocking=True) for tensor in tensors)
        pairs = zip(boxes.split(counts), labels.split(counts), strict=True)
        targets = [{"boxes": boxes, "labels": labels} for boxes, labels in pairs]
        yield Batch(images.permute(0, 3, 1, 2).float().div_(255), targets)


def _collate(examples: Sequence[tuple[Tensor, Target]]) -> tuple[Tensor, Tensor, Tensor, list[int]]:
    """Three tensors in all, since each one that leaves a worker needs its own shared memory."""
    images = default_collate([image.permute(1, 2, 0) for image, _ in examples])
    boxes, labels = ([target[key] for _, target in examples] for key in ("boxes", "labels"))
    return images, torch.cat(boxes), torch.cat(labels), [len(each) for each in labels]


def make_priors(model: SSD, maps: Sequence[int], device: torch.device) -> Tensor:
    """`[P, 4]` corners in pixels, for maps of these sides."""
    size = model.transform.fixed_size
    features = [torch.empty(0, side, side, device=device) for side in maps]
    return model.anchor_generator(ImageList(torch.empty(0, *size), [size]), features)[0]


def compute_loss(
    model: SSD, outputs: dict[str, Tensor], targets: list[Target], priors: Tensor
) -> Tensor:
    """The matching and loss of `SSD.forward`."""
    matches = [
        model.proposal_matcher(box_iou(target["boxes"], priors))
        if len(target["boxes"])
        else torch.full((len(priors),), -1, device=priors.device)
        for target in targets
    ]
    return sum(model.compute_loss(targets, outputs, [priors] * len(targets), matches).values())


class Trainer:
    """One step of training. `SSD.forward` would resize and copy each image again, one by one."""

    def __init__(self, model: SSD, optimizer: torch.optim.Optimizer, precision: str) -> None:
        self.model, self.optimizer, self.precision = model.train(), optimizer, precision
        self.device = next(model.parameters()).device
        self.mean, self.std = (
            torch.tensor(values, device=self.device)[:, None, None]
            for values in (model.transform.image_mean, model.transform.image_std)
        )
        self.priors: Tensor | None = None

    def __call__(self, batch: Batch) -> Tensor:
        with autocast(self.device, self.precision):
            maps = list(self.model.backbone((batch.images - self.mean) / self.std).values())
            outputs = {name: value.float() for name, value in self.model.head(maps).items()}
        if self.priors is None:
            self.priors = make_priors(self.model, [x.shape[-1] for x in maps], self.device)
        loss = compute_loss(self.model, outputs, batch.targets, self.priors)
        loss.backward()
        self.optimizer.step()
        self.optimizer.zero_grad()
        return loss.detach()


def trained_weights(model: SSD) -> list[Tensor]:
    return [weight for weight in model.parameters() if weight.requires_grad]


def predict(model: SSD, path: Path) -> dict[str, Tensor]:
    """An image file's boxes, labels and scores, on the host."""
    image = read_pixels(path).to(next(model.parameters()).device) / 255
    return {name: value.cpu() for name, value in model([image])[0].items()}
