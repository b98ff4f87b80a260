"""Each recipe's page shows its own method, and the losses of its own training step."""

import dataclasses
import functools
from pathlib import Path

import jax
import numpy as np
import pytest

import ssd_jax
from ssd_jax import models
from ssd_jax.core.structs import IGNORED
from ssd_jax.data.batches import Batch
from ssd_jax.pages.explain import Subject, choose_method, explain
from ssd_jax.pages.explain.subject import training_window
from ssd_jax.training import load_config
from ssd_jax.training.plan import without_data
from ssd_jax.training.step import TrainStep
from tests.pages.browser import WIDTHS, assert_usable, drawn, number, slide, table
from tests.pages.explain.untrained import CLASSES, SETTINGS, make_run

pytestmark = pytest.mark.slow

EXAMPLE = Path(__file__).parents[3] / "examples" / "distribution_focal.py"
# The network's input, with two objects. A windowed run gets the larger image, with a third that
# its window mostly cuts off.
WHOLE = np.random.default_rng(0).integers(0, 256, (128, 192, 3), np.uint8)
PIXELS = WHOLE[:64, :96]
BOXES = np.array([[9, 7, 46, 44], [31, 13, 62, 49]])
FRACTIONS = BOXES / (96, 64, 96, 64)
ALL_BOXES = np.vstack([[70, 50, 150, 110], BOXES])
LARGE = Subject("noise", WHOLE, ALL_BOXES / (192, 128, 192, 128), (CLASSES[1], *CLASSES))
SMALL = {name: SETTINGS[name] for name in ("backbone", "neck", "priors", "image_size")}
POINTS = {
    "backbone": SETTINGS["backbone"],
    "neck": functools.partial(models.FeaturePyramid, width=8),
    "priors": ssd_jax.PriorSpec.points(64, steps=(8, 16, 32)),
    "image_size": (64, 96),
    "picture_size": (128, 192),
    "frozen_stages": 0,
    "detection": models.DetectionSettings(one_class_each=True),
}
RECIPES = {"voc": ("voc", SMALL), "finetune": ("finetune", POINTS), "own": (str(EXAMPLE), SMALL)}


@pytest.fixture(scope="module")
def explained(tmp_path_factory):
    """A recipe's config on a small network, its detector and its page."""

    @functools.cache
    def make(recipe):
        (name, changes), folder = RECIPES[recipe], tmp_path_factory.mktemp(recipe)
        config = without_data(
            dataclasses.replace(load_config(name), **changes, precision="float32")
        )
        given = {"own": {"config": config}, "finetune": {"scale": 3}}.get(recipe, {})
        method = choose_method(make_run(folder, config), **given)
        subject = LARGE if config.picture_size else Subject("noise", PIXELS, FRACTIONS, CLASSES)
        return config, method.detector, explain(subject, method, folder / "out")

    return make


def network_input(config):
    """The pixels and boxes that the page follows. Only a window's place comes from the package."""
    if not config.picture_size:
        return PIXELS, FRACTIONS
    window = training_window(LARGE, (128, 192), (64, 96))[1]
    left, top = (window[:2] * (192, 128)).round().astype(int)
    boxes = ALL_BOXES[[1, 2, 0]] - (left, top, left, top)
    return WHOLE[top : top + 64, left : left + 96], (boxes / (96, 64, 96, 64)).clip(0, 1)


def logged_by_training(config, detector):
    """The scalars of a step whose batch is the input alone, unchanged."""
    config = dataclasses.replace(
        config, batch_size=1, augment=lambda key, image, objects, size: (1.0 * image, objects)
    )
    network = models.Network(detector.blueprint.for_training(), frozen_batch_norm=True)
    step = TrainStep(config, network, 10)
    pixels, boxes = network_input(config)
    labels = np.int32([[1, 2, IGNORED][: len(boxes)]])
    objects = ssd_jax.Objects(np.float32(boxes[None]), labels, labels > 0)
    batch = Batch(pixels[None], objects, np.ones(1, bool))

    def losses(weights):
        scalars = step(step.init(weights), batch)[1]
        return {name: scalars[name] for name in scalars.keys() - {"gradient_norm", "learning_rate"}}

    return jax.tree.map(float, jax.jit(losses)(detector.weights))


@pytest.mark.parametrize("recipe", RECIPES)
def test_each_loss_is_the_training_steps(visit, explained, recipe):
    config, detector, path = explained(recipe)
    expected, page = logged_by_training(config, detector), visit(path)
    del expected["positives"]
    shown = {row[0]: number(row[2]) for row in table(page, "#terms")}
    shown["loss"] = number(page.locator("#loss").inner_text())
    assert shown == pytest.approx(expected, rel=1e-4, abs=6e-4)
    assert min(shown.values()) > 0.01
    weights = {row[0]: number(row[3]) for row in table(page, "#terms")}
    assert weights["localization"] == config.box_weight


@pytest.mark.parametrize("width", WIDTHS.values(), ids=WIDTHS)
@pytest.mark.parametrize("recipe", RECIPES)
def test_a_page_is_usable_and_speaks_only_of_its_own_method(visit, explained, recipe, width):
    page = visit(explained(recipe)[2], width)
    assert_usable(page)
    words = {
        "voc": ["IoU threshold", "smooth L1", "mining"],
        "finetune": ["ATSS", "GIoU", "quality focal", "window", "tile"],
        "own": ["from the gradient", "40 numbers", "distribution"],
    }
    text = page.locator("main").inner_text()
    assert [word for some in words.values() for word in some if word in text] == words[recipe]
    page.locator("#offsets select").press("ArrowDown")
    assert page.locator("#overlaps select").input_value() == "1"


def test_the_chapters_losses_add_up_to_the_terms(visit, explained):
    page = visit(explained("finetune")[2])
    sums = {row[0]: number(row[1]) for row in table(page, "#terms")}
    for term, rows in (("localization", "#fits"), ("confidence", "#negatives")):
        parts = sum(number(row[-1]) for row in table(page, rows))
        assert parts == pytest.approx(sums[term], rel=1e-4, abs=3e-3)


def test_priors_on_an_object_that_the_window_cuts_off_are_no_negatives(visit, explained):
    config, detector, path = explained("finetune")
    low, high = network_input(config)[1][2].reshape(2, 2)
    centres = np.asarray(ssd_jax.make_priors(detector.blueprint.for_training().priors))[:, :2]
    inside = ((low < centres) & (centres < high)).all(axis=1).sum()
    name, priors, loss = table(visit(path), "#negatives")[-1]
    assert (name, number(priors), number(loss)) == ("Neither object nor background", inside, 0)


def test_an_adaptive_threshold_is_the_mean_and_half_a_deviation_of_the_nearest(visit, explained):
    config, detector, path = explained("finetune")
    boxes = network_input(config)[1][:2]
    spec = detector.blueprint.for_training().priors
    priors, levels = np.asarray(ssd_jax.make_priors(spec)), ssd_jax.prior_levels(spec)
    overlaps = np.asarray(ssd_jax.iou(boxes, ssd_jax.to_corners(priors)))
    page = visit(path)
    assert "2 of its 3 objects" in page.locator("#window").inner_text()
    for box, own, row in zip(boxes, overlaps, table(page, "#thresholds"), strict=True):
        order = np.argsort(((priors[:, :2] - (box[:2] + box[2:]) / 2) ** 2).sum(axis=1))
        near = np.concatenate([own[order[levels[order] == level][:9]] for level in range(3)])
        assert number(row[3]) == pytest.approx(near.mean() + near.std() / 2, abs=6e-4)


def test_tiles_are_drawn_with_what_the_detector_finds_in_them(visit, explained):
    _, detector, path = explained("finetune")
    page = visit(path)
    before, after = page.locator("#suppression figure").all()
    slide(page, "score", "0.70")
    assert drawn(before, "thin") > drawn(after, "thin") == len(detector(WHOLE, 0.7).scores) > 0
    # 576 × 384 pixels at this scale, in tiles of 4 × 4 windows.
    assert drawn(after, "faint") == 4
    assert "4 overlapping tiles, and resizes each to 384 × 256" in page.inner_text("#suppression")


def test_the_gradient_shows_the_priors_that_an_own_objective_matched(visit, explained):
    config, detector, path = explained("own")
    example, priors = config.objective.__globals__, ssd_jax.make_priors(detector.blueprint.priors)

    def positive(weights):
        outputs = detector.network.apply(weights, PIXELS[None])
        boxes = example["to_boxes"](outputs["offsets"][0], priors)
        objects = ssd_jax.pad_objects(FRACTIONS, [1, 2], 2)
        return example["match_aligned"](objects, priors, boxes, outputs["logits"][0]).positive

    shown = [
        int(number(text)) for text in visit(path).locator(".positives tbody th").all_text_contents()
    ]
    assert sorted(shown) == np.flatnonzero(jax.jit(positive)(detector.weights)).tolist() != []
