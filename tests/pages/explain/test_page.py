"""The page as a reader meets it. Expected numbers come from the paper's formulas, in NumPy."""

import re

import jax
import numpy as np
import pytest
import tyro
from PIL import Image

import ssd_jax
from ssd_jax.cli import explain as command
from ssd_jax.pages.explain import Subject, choose_method, explain
from ssd_jax.training import Config
from tests.pages.browser import WIDTHS, assert_usable, drawn, number, slide, table
from tests.pages.explain.untrained import CLASSES, SETTINGS, VARIANCES, make_run

pytestmark = pytest.mark.slow

PIXELS = np.random.default_rng(0).integers(0, 256, (200, 320, 3), np.uint8)
BOXES = np.array([[31, 43, 171, 157], [93, 51, 227, 183], [281, 11, 290, 18]])
FRACTIONS = BOXES / (320, 200, 320, 200)
NAMES = (*CLASSES, CLASSES[1])


def run_command(*arguments):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(command, "start_jax", lambda: None)
        assert tyro.cli(command.Explain, args=list(map(str, arguments))).run() == 0


def explain_picture(folder, *arguments):
    Image.fromarray(PIXELS).save(folder / "noise.png")
    boxes = [f"--box={a},{b},{c},{d},{n}" for (a, b, c, d), n in zip(BOXES, NAMES, strict=True)]
    run_command(folder / "noise.png", *boxes, f"--out={folder / 'out'}", *arguments)
    return folder / "out" / "index.html"


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    return explain_picture(tmp_path_factory.mktemp("plain"))


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return make_run(tmp_path_factory.mktemp("run"))


@pytest.fixture(scope="module")
def with_run(tmp_path_factory, run):
    return explain_picture(tmp_path_factory.mktemp("with_run"), f"--run={run}")


@pytest.fixture(scope="module")
def network(run):
    """The run's detector, its priors, and its raw outputs for the picture."""
    detector = ssd_jax.load(run)
    outputs = jax.jit(detector.network.apply)(
        detector.weights, detector.blueprint.preprocess.apply(PIXELS)[None]
    )
    priors = ssd_jax.make_priors(detector.blueprint.priors)
    return (
        detector,
        np.asarray(priors, float),
        *(np.asarray(outputs[name], float)[0] for name in ("offsets", "logits")),
    )


def ious(priors):
    low = np.maximum(FRACTIONS[:, None, :2], priors[:, :2] - priors[:, 2:] / 2)
    high = np.minimum(FRACTIONS[:, None, 2:], priors[:, :2] + priors[:, 2:] / 2)
    shared = np.maximum(high - low, 0).prod(axis=-1)
    areas = (FRACTIONS[:, 2:] - FRACTIONS[:, :2]).prod(axis=-1)
    return shared / (areas[:, None] + priors[:, 2:].prod(axis=-1) - shared)


def panel(page, section, title):
    return page.locator(f"#{section} figure:visible", has=page.locator("strong", has_text=title))


def prior_in(page, section):
    text = panel(page, section, re.compile(r"^Prior \d")).locator("strong").inner_text()
    return int(number(text.split()[1]))


def test_the_grids_add_up_to_the_papers_8732(visit, plain):
    page = visit(plain)
    rows = table(page, "#grids")
    assert [row[1] for row in rows] == [f"{n} × {n}" for n in (38, 19, 10, 5, 3, 1)]
    assert [row[-1] for row in rows] == ["5,776", "2,166", "600", "150", "36", "4"]
    assert page.locator("#grids tfoot td").inner_text() == "8,732"
    panels = page.locator("#grids figure").all()
    assert [drawn(each, "bold") for each in panels] == [4, 6, 6, 6, 4, 4]


def test_the_threshold_slider_narrows_the_priors(visit, plain):
    page, overlaps = visit(plain), ious(np.asarray(ssd_jax.make_priors(), float))
    page.locator("#overlaps select").select_option(label="猫 #2")
    assert page.locator("#offsets select").input_value() == "1"
    for threshold in (0.5, 0.3, 0.9):
        slide(page, "threshold", f"{threshold:.2f}")
        above = (overlaps >= threshold).sum(axis=1)
        rows = np.array([list(map(number, row[1:])) for row in table(page, "#reach")])
        expected = np.stack([overlaps.max(axis=1), (overlaps > 0).sum(axis=1), above], axis=1)
        np.testing.assert_allclose(rows, expected, atol=6e-4)
        assert drawn(panel(page, "overlaps", "Above"), "thin") == above[1]
        # An object that no prior reaches still takes its best one.
        positives = (overlaps >= threshold).any(axis=0).sum() + (above == 0).sum()
        assert number(page.locator("#positives").inner_text()) == positives


def test_a_contested_prior_learns_the_object_that_it_overlaps_most(visit, plain):
    page, overlaps = visit(plain), ious(np.asarray(ssd_jax.make_priors(), float))
    wins = np.bincount(overlaps.argmax(axis=0)[overlaps.max(axis=0) >= 0.5])
    assert [number(row[-1]) for row in table(page, "#learners")] == [*wins, 1]
    prior = prior_in(page, "assignment")
    assert overlaps[0, prior] > overlaps[1, prior] > 0.3
    shown = [number(row[-1]) for row in table(page, ".contest")]
    np.testing.assert_allclose(shown, overlaps[:2, prior], atol=6e-4)
    page.locator("#assignment select").select_option(index=2)
    assert "takes a prior of its own" in page.locator(".contest:visible").inner_text()


def test_the_slider_bends_a_prior_onto_its_object(visit, plain):
    page = visit(plain)
    target = panel(page, "offsets", "Its target")
    moving = target.locator("path.wash:visible")
    assert moving.get_attribute("d") == target.locator("path.bold").get_attribute("d")
    slide(page, "bend", "0%")
    assert moving.get_attribute("d") == target.locator("path.dashed").get_attribute("d")


def test_a_box_is_drawn_where_it_was_given(visit, plain):
    page = visit(plain)
    picture = page.locator(".cover .picture").bounding_box()
    outline = page.locator(".cover path").first.evaluate(
        "(p) => { const b = p.getBBox(), m = p.getScreenCTM();"
        " return [m.e + m.a * b.x, m.f + m.d * b.y, m.a * b.width, m.d * b.height]; }"
    )
    box = (np.array(outline) - (picture["x"], picture["y"], 0, 0)) * 320 / picture["width"]
    np.testing.assert_allclose(box, [31, 43, 140, 114], atol=0.5)


def test_without_a_run_the_page_says_what_stands_in(visit, plain):
    page = visit(plain)
    assert "IoU stands in" in page.locator("#negatives").inner_text()
    positives, mined, rest = (number(row[1]) for row in table(page, "#negatives"))
    assert (mined, positives + mined + rest) == (3 * positives, 8732)
    assert "--run" in page.locator("#suppression").inner_text()
    assert page.locator("#augmentation figure").count() == 8
    assert sorted(path.name[0] for path in plain.parent.glob("*.png")) == list("123457")


def test_a_run_brings_its_own_priors_and_settings(visit, with_run):
    page = visit(with_run)
    assert [row[1:3] for row in table(page, "#grids")] == [
        ["8 × 12", "4"],
        ["4 × 6", "6"],
        ["2 × 3", "4"],
    ]
    assert page.locator("#overlaps output").inner_text().strip() == "0.42"
    assert page.locator("#sources").inner_text().count("the run's") == 8
    assert "flip=False" in page.locator("#augmentation").inner_text()
    assert sorted(path.name[0] for path in with_run.parent.glob("*.png")) == list("1234567")


def test_offsets_and_smooth_l1_follow_the_formulas(visit, with_run, network):
    page, (_, priors, offsets, _) = visit(with_run), network
    page.locator("#offsets select").select_option(index=1)
    index = prior_in(page, "offsets")
    prior, (low, high) = priors[index], FRACTIONS[1].reshape(2, 2)
    shift = ((low + high) / 2 - prior[:2]) / (VARIANCES[0] * prior[2:])
    target = np.append(shift, np.log((high - low) / prior[2:]) / VARIANCES[1])
    distance = np.abs(offsets[index] - target)
    terms = np.where(distance < 1, distance**2 / 2, distance - 0.5)
    shown = np.array([list(map(number, row[3:])) for row in table(page, ".numbers")])
    np.testing.assert_allclose(shown.T, [target, offsets[index]], atol=6e-4)
    shown = [number(row[-1]) for row in table(page, "#regression")]
    np.testing.assert_allclose(shown, terms, atol=6e-4)
    total = number(page.locator("#regression tfoot td:visible").inner_text())
    assert total == pytest.approx(terms.sum(), abs=6e-4)


def test_mining_takes_the_hardest_negatives(visit, with_run, network):
    page, (_, priors, _, logits) = visit(with_run), network
    overlaps = ious(priors)
    positive = overlaps.max(axis=0) >= 0.42
    positive[overlaps[2].argmax()] = True
    background = np.log(np.exp(logits).sum(axis=1)) - logits[:, 0]
    mined = np.sort(background[~positive])[-2 * positive.sum() :]
    rows = table(page, "#negatives")
    assert [number(rows[0][1]), number(rows[1][1])] == [positive.sum(), len(mined)]
    assert number(rows[1][2]) == pytest.approx(mined.sum(), abs=0.01)


def test_the_score_slider_shows_what_the_detector_returns(visit, with_run, network):
    page, (detector, _, _, logits) = visit(with_run), network
    scores = (np.exp(logits) / np.exp(logits).sum(axis=1, keepdims=True))[:, 1:]
    counts = set()
    for threshold in (0.3, 0.5):
        slide(page, "score", f"{threshold:.2f}")
        candidates = np.minimum((scores >= threshold).sum(axis=0), 400).sum()
        kept = len(detector(PIXELS, threshold).scores)
        assert drawn(panel(page, "suppression", "Before"), "thin") == candidates
        assert drawn(panel(page, "suppression", "After"), "bold") == kept
        assert panel(page, "suppression", "After").locator(".tag:not([hidden])").count() == kept
        counts |= {candidates, kept}
    assert len(counts) >= 4


@pytest.mark.parametrize("width", WIDTHS.values(), ids=WIDTHS)
def test_names_show_as_written(visit, with_run, width):
    page = visit(with_run, width)
    assert page.locator(".cover .tag").all_inner_texts()[:2] == ["<b>x</b> #1", "猫 #2"]
    assert page.locator("#augmentation .key li").all_inner_texts() == list(CLASSES)
    assert page.locator("b").count() == 0
    assert_usable(page)


def test_a_configs_own_matcher_is_followed_and_named(visit, tmp_path):
    def coarsest_only(objects, priors, levels):
        matches = ssd_jax.match(objects, priors, 0.2, force_best=False)
        return matches._replace(positive=matches.positive & (levels == 2), ignored=levels == 0)

    def unchanged(key, image, objects, size):
        return jax.image.resize(image, (*size, 3), "nearest"), objects

    method = choose_method(
        config=Config(**SETTINGS | {"matcher": coarsest_only, "augment": unchanged})
    )
    (tmp_path / "6-suppression.png").touch()
    page = visit(explain(Subject("noise", PIXELS, FRACTIONS, NAMES), method, tmp_path))
    overlaps = ious(np.asarray(ssd_jax.make_priors(method.config.blueprint(CLASSES).priors), float))
    rows = table(page, "#negatives")
    assert number(rows[0][1]) == (overlaps[:, -24:].max(axis=0) >= 0.2).sum()
    assert rows[3][:2] == ["Neither object nor background", str(8 * 12 * 4)]
    assert "config's coarsest_only decides" in page.locator("#overlaps").inner_text()
    assert "threshold" not in page.locator("main").inner_text()
    assert "unchanged" in page.locator("#augmentation").inner_text()
    page.locator("#offsets select").select_option(index=2)
    assert "no positive prior" in page.locator(".numbers:visible").inner_text()
    assert not (tmp_path / "6-suppression.png").exists()


def test_a_real_crowd_fits_laptops_and_phones(visit, real_data, tmp_path):
    objects = 30
    run_command(f"--data={real_data / 'bccd'}", "--image=BloodImage_00037.jpg", f"--out={tmp_path}")
    for width in WIDTHS.values():
        page = visit(tmp_path / "index.html", width)
        assert page.locator(".cover .tag").count() == objects
        page.locator("#overlaps select").select_option(index=objects - 1)
        slide(page, "threshold", "0.40")
        above = number(table(page, "#reach")[-1][-1])
        assert drawn(panel(page, "overlaps", "Above"), "thin") == above > 0
        assert_usable(page)


def test_a_users_file_stops_the_command_before_it_writes(tmp_path):
    (tmp_path / "out").mkdir()
    Image.fromarray(PIXELS).save(mine := tmp_path / "out" / "4-offsets.png")
    before = mine.read_bytes()
    with pytest.raises(ssd_jax.UserError, match=r"4-offsets\.png exists"):
        explain_picture(tmp_path)
    assert list(mine.parent.iterdir()) == [mine]
    assert mine.read_bytes() == before


def test_a_class_that_the_run_lacks_is_named(run, tmp_path):
    with pytest.raises(ssd_jax.UserError, match="no class 'dog'"):
        explain(Subject("noise", PIXELS, FRACTIONS[:1], ["dog"]), choose_method(run), tmp_path)


@pytest.mark.parametrize(
    "given", [[], ["a.png", "--data=builtin:shapes"], ["--data=builtin:shapes", "--box=1"]]
)
def test_one_source_is_needed(tmp_path, given):
    with pytest.raises(ssd_jax.UserError, match="Give either"):
        run_command(*given, f"--out={tmp_path}")
