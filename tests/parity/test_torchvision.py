"""torchvision's `ssd300_vgg16` against the run that `ssd-jax import` makes of its weights."""

import copy
import functools

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import ssd_jax
from ssd_jax.core.losses.multibox import mean_loss
from ssd_jax.data import load_pixels
from ssd_jax.data.batches import Batch
from ssd_jax.models import Network
from ssd_jax.ports import import_checkpoint
from ssd_jax.ports.layouts import TORCHVISION
from ssd_jax.ports.published import ADDRESSES
from ssd_jax.training import Config
from ssd_jax.training.optimizers import caffe_sgd
from ssd_jax.training.step import TrainStep
from tests.parity.peers import as_torch, torch, torchvision, torchvision_ssd

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def theirs():
    return torchvision_ssd().eval()


@pytest.fixture(scope="module")
def ours(theirs, tmp_path_factory):
    folder = tmp_path_factory.mktemp("torchvision")
    torch.save(theirs.state_dict(), folder / "ssd300.pth")
    import_checkpoint(folder / "ssd300.pth", folder / "run")
    return ssd_jax.load(folder / "run")


def objects_of(example):
    boxes = example.boxes / ((example.width, example.height) * 2)
    return ssd_jax.pad_objects(boxes, example.labels, size=16)


def stack(trees):
    return jax.tree.map(lambda *leaves: jnp.stack(leaves), *trees)


def test_class_names(ours):
    weights = torchvision.models.detection.SSD300_VGG16_Weights.COCO_V1
    names = ["N/A" if name.startswith("unused") else name for name in ours.classes]
    assert names == weights.meta["categories"][1:]


def test_priors(ours, theirs, agree):
    images, _ = theirs.transform([torch.zeros(3, 300, 300)])
    maps = [torch.zeros(1, 1, side, side) for side in (38, 19, 10, 5, 3, 1)]
    (anchors,) = theirs.anchor_generator(images, maps)
    priors = ssd_jax.make_priors(ours.blueprint.priors)
    agree("priors", ssd_jax.to_corners(priors), anchors / 300, 1e-6)


def test_offsets_logits_and_loss(ours, theirs, photographs, agree):
    images, targets = zip(*map(as_torch, photographs), strict=True)
    heads = {}
    with torch.no_grad(), theirs.head.register_forward_hook(lambda *call: heads.update(call[2])):
        expected = theirs.train()(images, targets)

    inputs = np.stack(
        [ours.blueprint.preprocess.apply(load_pixels(example)) for example in photographs]
    )
    outputs = jax.jit(ours.network.apply)(ours.weights, inputs)
    offsets, logits = outputs["offsets"], outputs["logits"]
    priors = ssd_jax.make_priors(ours.blueprint.priors)
    image_loss = jax.jit(jax.vmap(functools.partial(ssd_jax.multibox_loss, priors=priors)))
    loss = image_loss(offsets, logits, stack(map(objects_of, photographs)))

    agree("offsets", offsets, heads["bbox_regression"], 1e-4)
    agree("logits", logits, heads["cls_logits"], 1e-4)
    positives = loss.positives.sum()
    agree("localization", loss.localization.sum() / positives, expected["bbox_regression"], 1e-4)
    agree("confidence", loss.confidence.sum() / positives, expected["classification"], 1e-4)
    agree("loss", mean_loss(loss), sum(expected.values()), 1e-4)


def test_detections(ours, theirs, photographs, agree):
    for example in photographs:
        with torch.no_grad():
            (expected,) = theirs.eval()([as_torch(example)[0]])
        found = ours(example.image, threshold=0)

        assert len(found.labels) == len(expected["labels"]) == 200
        agree("scores", found.scores, expected["scores"], 1e-4)
        # Scores that differ by a rounding error may come in either order.
        distances = np.abs(found.boxes[:, None] - expected["boxes"].numpy()).max(axis=2)
        distances[found.labels[:, None] != expected["labels"].numpy()] = np.inf
        twins = distances.argmin(axis=1)
        assert sorted(twins) == list(range(200))
        assert found.labels.tolist() == expected["labels"][twins].tolist()
        agree("scores", found.scores, expected["scores"][twins], 1e-4)
        agree("boxes", found.boxes, expected["boxes"][twins], 1e-4)


def test_decoding_of_huge_and_overlapping_boxes(ours, theirs, agree):
    """Reaches what tame weights do not: the cap on size, and clipping before suppression."""
    random = np.random.default_rng(0)
    offsets = random.normal(0, (30, 30, 12, 12), (8732, 4)).astype(np.float32)
    logits = random.normal(0, 1, (8732, 91)).astype(np.float32)
    logits[:, 1] += 2
    offsets[0], logits[0, 2] = (4500, 0, 30, 0), 9  # only the cap keeps it off the picture's left
    anchors = 300 * ssd_jax.to_corners(ssd_jax.make_priors(ours.blueprint.priors))
    heads = {
        "bbox_regression": torch.tensor(offsets)[None],
        "cls_logits": torch.tensor(logits)[None],
    }
    (expected,) = theirs.postprocess_detections(
        heads, [torch.tensor(np.array(anchors))], [(300, 300)]
    )

    found = jax.jit(ours.blueprint.detect)({"offsets": offsets, "logits": logits})

    assert found.labels.tolist() == expected["labels"].tolist()
    agree("boxes", found.boxes * 300, expected["boxes"], 1e-4)


@pytest.fixture
def float64():
    torch.set_default_dtype(torch.float64)
    with jax.enable_x64(True):
        yield
    torch.set_default_dtype(torch.float32)


def keeping_gradients(schedule):
    """The reference's SGD, with the step's gradients left in the first part of its state."""
    keep = optax.GradientTransformation(optax.tree.zeros_like, lambda g, *_: (g, g))
    return optax.chain(keep, caffe_sgd(schedule))


def flax_layout(tensor):
    return (tensor.permute(2, 3, 1, 0) if tensor.ndim == 4 else tensor).detach().numpy()


def test_gradients_and_sgd_steps_in_float64(ours, theirs, photographs, float64, agree):
    """In float32, rounding alone moves the early layers' gradients by 2e-3."""
    model = copy.deepcopy(theirs).double().train()
    generator = model.anchor_generator  # it keeps float32 sizes outside its state
    generator._wh_pairs = generator._generate_wh_pairs(6, torch.float64)
    parameters = dict(model.named_parameters())
    biases = [value for name, value in parameters.items() if name.endswith("bias")]
    others = [value for name, value in parameters.items() if not name.endswith("bias")]
    groups = [{"params": biases, "lr": 2e-3}, {"params": others, "weight_decay": 5e-4}]
    optimizer = torch.optim.SGD(groups, lr=1e-3, momentum=0.9)

    config = Config(
        augment=lambda key, image, objects, size: (image, objects),
        optimizer=keeping_gradients,
        schedule=lambda rate, steps: optax.constant_schedule(rate),
    )
    train_step = TrainStep(config, Network(ours.blueprint, jnp.float64), steps=3)
    start = {name: np.asarray(value, np.float64) for name, value in ours.weights.items()}
    state, step = jax.jit(train_step.init)(start), jax.jit(train_step)
    assert sorted(TORCHVISION.names.values()) == sorted(parameters)

    for example in photographs:
        # Both sides' resizing rounds to float32 somewhere, so both get the same resized example.
        pixels, objects = (
            ours.blueprint.preprocess.apply(load_pixels(example)).astype(float),
            objects_of(example),
        )
        boxes = 300 * torch.tensor(np.array(objects.boxes)[: len(example.labels)])
        target = {"boxes": boxes, "labels": torch.tensor(example.labels).long()}
        optimizer.zero_grad()
        loss = sum(model([torch.tensor(pixels / 255).permute(2, 0, 1)], [target]).values())
        loss.backward()
        optimizer.step()

        state, scalars = step(state, Batch(pixels[None], stack([objects]), np.ones(1, bool)))

        agree("loss", scalars["loss"], loss.item(), 1e-10)
        for name, gradient in state.optimizer[0].items():
            expected = flax_layout(parameters[TORCHVISION.names[name]].grad)
            if expected.any():
                agree(f"gradients: {name}", gradient, expected, 1e-10)
            else:  # a level with no positive prior
                assert not np.any(gradient), name

    for name, weight in state.weights.items():
        expected = flax_layout(parameters[TORCHVISION.names[name]])
        agree(f"weights: {name}", weight, expected, 1e-10)
        if (moved := expected - start[name]).any():
            agree(f"their changes: {name}", weight - start[name], moved, 1e-10)


def test_the_published_weights_are_at_torchvisions_own_address():
    weights = torchvision.models.detection.SSD300_VGG16_Weights.COCO_V1
    assert ADDRESSES["torchvision/ssd300_vgg16"] == weights.url
