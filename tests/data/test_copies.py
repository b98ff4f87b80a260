import numpy as np
import pytest
from PIL import Image, ImageEnhance, ImageOps

from ssd_jax.data import choose_splits
from ssd_jax.data.discovery import neighbours
from tests.data.exports import names, notes
from tests.data.scenes import SIZE, read, scenery, shot, video

PLAIN = Image.new("RGB", SIZE, (128, 128, 128))
BOXES = np.array([(40, 30, 100, 90), (200, 140, 250, 200)])


def left_out(train, test):
    chosen = choose_splits(read(train=[shot("other", scenery(99)), *train], test=test))
    return set(names(train)) - set(names(chosen.train))


@pytest.mark.parametrize("background", [scenery(0), PLAIN], ids=["scenery", "plain"])
@pytest.mark.parametrize(
    ("scale", "save"),
    [
        ((1, 1), {"format": "PNG"}),
        ((1, 1), {"quality": 25}),
        ((1, 1), {"format": "WEBP", "quality": 60}),
        ((0.5, 0.5), {}),
        ((0.3, 0.3), {"quality": 60}),
        ((1.3, 1.7), {}),
    ],
)
def test_a_picture_that_was_saved_again_is_not_trained_on(background, scale, save):
    original = shot("original", background, BOXES)
    pixels = Image.open(original.image.__self__).resize(
        np.multiply(SIZE, scale).astype(int).tolist()
    )
    copy = shot("copy", pixels, BOXES * (scale * 2), colour=None, **save)
    assert left_out([copy], [original]) == {"copy"}


def turned(example, name, how):
    """Saves an example again in one of Pillow's flips and turns, which also moves its boxes."""
    masks = [Image.new("1", (example.width, example.height)) for _ in example.boxes]
    for mask, box in zip(masks, example.boxes.astype(int).tolist(), strict=True):
        mask.paste(1, box)
    boxes = [mask.transpose(how).getbbox() for mask in masks]
    return shot(name, Image.open(example.image.__self__).transpose(how), boxes, colour=None)


@pytest.mark.parametrize("background", [scenery(0), PLAIN], ids=["scenery", "plain"])
@pytest.mark.parametrize("boxes", [BOXES, [(50, 70, 53, 74)]], ids=["large", "tiny"])
def test_flips_and_quarter_turns_are_copies_under_any_name(background, boxes):
    original = shot("original", background, boxes)
    copies = [turned(original, how.name, how) for how in Image.Transpose]
    assert left_out(copies, [original]) == set(names(copies))


def test_a_flip_is_a_copy_where_it_moves_the_blocks_of_a_sharp_jpeg():
    squares = np.random.default_rng(0).integers(0, 2, (30, 40), np.uint8) * 255
    sharp = Image.fromarray(squares).resize((375, 333), Image.NEAREST).convert("RGB")
    original = shot("original", Image.blend(sharp, scenery(0, sharp.size), 0.4), BOXES)
    copies = [turned(original, how.name, how) for how in Image.Transpose]
    assert left_out(copies, [original]) == set(names(copies))


@pytest.mark.parametrize("window", [2, 128], ids=["hashed", "all pairs"])
@pytest.mark.parametrize("turns", [1, 7])
def test_the_fifth_takes_all_turns_of_an_image_or_none(monkeypatch, window, turns):
    monkeypatch.setattr(neighbours, "_WINDOW", window * turns)
    photos = [shot(f"{seed}-original", scenery(seed), BOXES) for seed in range(20)]
    hows = list(Image.Transpose)[:turns]
    copies = [turned(p, f"{i}-{how.name}", how) for i, p in enumerate(photos) for how in hows]
    chosen = choose_splits(read(*photos, *copies))
    train, test = ({name.split("-")[0] for name in names(s)} for s in (chosen.train, chosen.test))
    assert test and not train & test
    assert len(chosen.train) + len(chosen.test) == len(photos + copies)


def test_a_copy_with_other_labels_is_a_copy():
    original = shot("original", scenery(0), BOXES, colour=None)
    assert left_out([shot("copy", scenery(0), BOXES[:1], colour=None, quality=50)], [original])


@pytest.mark.parametrize("background", [scenery(0), PLAIN], ids=["scenery", "plain"])
@pytest.mark.parametrize(("side", "step"), [(1, 3), (4, 5), (12, 4), (60, 3)])
def test_a_fixed_cameras_pictures_are_not_copies(background, side, step):
    boxes = [(x, 50, x + side, 50 + side) for x in range(20, 20 + 8 * step, step)]
    pictures = [shot(f"p{index}", background, [box]) for index, box in enumerate(boxes)]
    assert not left_out(pictures[::2], pictures[1::2])


def test_colour_alone_tells_pictures_apart():
    red, green = (
        shot(str(c), PLAIN, [(50, 50, 70, 70)], colour=c) for c in [(255, 0, 0), (0, 130, 0)]
    )
    assert not left_out([red], [green])


def test_16_bit_pictures_that_differ_only_in_their_low_bytes_are_not_copies():
    first, second = (
        shot(
            str(seed),
            Image.fromarray(np.uint16(scenery(seed))[..., 0] + 256),
            colour=None,
            format="PNG",
        )
        for seed in (0, 1)
    )
    assert not left_out([first], [second])


def test_roboflows_versions_are_copies_but_their_namesakes_are_not():
    photo = Image.open(shot("", scenery(0), BOXES).image.__self__)
    mirrored = np.abs(BOXES[:, [2, 1, 0, 3]] - (320, 0, 320, 0))
    versions = [
        (ImageOps.mirror(photo), mirrored),
        (photo.transpose(Image.ROTATE_90), np.abs(BOXES[:, [1, 2, 3, 0]] - (0, 320, 0, 320))),
        (ImageEnhance.Brightness(photo).enhance(0.7).convert("L"), BOXES),
        (photo.crop((30, 10, 300, 215)), BOXES - (30, 10, 30, 10)),
        (photo.rotate(10), BOXES + np.array([[-9], [9]]) * (1, -1.5, 1, -1.5)),
    ]
    copies = [shot(f"a_jpg.rf.{i}", *version, colour=None) for i, version in enumerate(versions)]
    namesakes = [shot(f"a_jpg.rf.x{seed}", scenery(seed), BOXES, colour=None) for seed in (1, 2, 3)]
    namesakes.append(shot("a_jpg.rf.later", scenery(0), [(130, 100, 160, 130)]))  # the same camera
    test = [shot("a_jpg.rf.f", photo, BOXES, colour=None)]
    assert left_out(copies + namesakes, test) == set(names(copies))


@pytest.mark.parametrize("fixed_camera", [False, True])
def test_the_hash_finds_copies_among_too_many_to_compare_with_all(monkeypatch, fixed_camera):
    monkeypatch.setattr(neighbours, "_WINDOW", 2)
    rng = np.random.default_rng(0)
    scenes = [
        (scenery(0 if fixed_camera else seed), [(*corner, *corner + 6)])
        for seed, corner in enumerate(rng.integers(0, 230, (60, 2)))
    ]
    test = [shot(f"t{index}", *scene) for index, scene in enumerate(scenes[:40])]
    train = [shot(f"c{index}", *scene, quality=50) for index, scene in enumerate(scenes[20:])]
    assert left_out(train, test) == set(names(train[:20]))


def test_splits_that_share_a_video_are_kept_and_said_to_be_close():
    frames = [shot(f"f{i}", *frame) for i, frame in enumerate(video(0, 40))][:4]
    others = [shot(f"o{seed}", scenery(seed)) for seed in range(1, 8)]
    chosen = choose_splits(read(train=frames[:2] + others[1:], test=frames[2:] + others[:1]))
    assert len(chosen.train) == 8
    assert notes(chosen).startswith("test: 2 of its 3 images look much like a training image")


def test_a_perceptual_hash_marks_the_frequencies_that_a_picture_is_made_of():
    wave = np.cos(np.pi * np.arange(8)[:, None] * (np.arange(32) + 0.5) / 32)
    grey = 128 + 2000 * np.outer(wave[1], wave[2]) + 1000 * np.outer(wave[7], wave[0])
    hashes = neighbours.perceptual_hashes(np.float32([grey, np.full((32, 32), 200)]))
    marked = [np.argwhere(bits).tolist() for bits in np.unpackbits(hashes).reshape(2, 8, 8)]
    assert marked == [[[0, 0], [1, 2], [7, 0]], [[0, 0]]]
