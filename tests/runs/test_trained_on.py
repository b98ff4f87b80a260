import numpy as np
import pytest
from etils import epath
from PIL import Image, ImageOps

from ssd_jax.runs.trained_on import SKETCHES, TrainedOn, read_trained_on, write_trained_on
from tests.data.exports import names
from tests.data.scenes import SIZE, read, scenery, shot

MIDDLE = [(80, 60, 240, 180)]


def stored(folder, examples):
    write_trained_on(epath.Path(folder), TrainedOn().plus(examples))
    return read_trained_on(folder)


def test_a_run_holds_neither_pictures_nor_their_names(tmp_path):
    stored(tmp_path, read(*(shot(f"jane{i}_jpg.rf.a", scenery(i)) for i in range(10))).examples)
    content = (tmp_path / SKETCHES).read_bytes()
    assert b"jane" not in content
    assert len(content) < 10 * 16 * 16  # all told, less than a grey picture of 16x16 for each


def test_copies_are_known_by_what_is_stored(tmp_path):
    photos = [shot(f"p{i}_jpg.rf.a", scenery(i), MIDDLE, colour=None) for i in range(4)]
    half = scenery(1).resize((160, 120))
    later = read(
        shot("compressed", scenery(0), MIDDLE, colour=None, quality=30),
        shot("relabelled", scenery(0), [(9, 9, 70, 70)], colour=None, quality=50),
        shot("smaller", half, np.divide(MIDDLE, 2), colour=None, format="PNG"),
        shot("p2_jpg.rf.flipped", ImageOps.mirror(scenery(2)), MIDDLE, colour=None),
        shot("p3_jpg.rf.namesake", scenery(9), MIDDLE, colour=None),
    )
    inherited = stored(tmp_path, read(*photos).examples)
    write_trained_on(epath.Path(tmp_path), inherited)  # as a run begun with --init does
    assert names(read_trained_on(tmp_path).unseen(later.examples)) == ["p3_jpg.rf.namesake"]


@pytest.mark.parametrize("quality", [30, 50, 75])
def test_every_copy_that_was_saved_again_and_relabelled_is_known(tmp_path, quality):
    photos = [shot(f"p{i}", scenery(i), MIDDLE, colour=None) for i in range(60)]
    copies = [
        shot(f"c{i}", scenery(i), [(9, 9, 70, 70)], colour=None, quality=quality) for i in range(60)
    ]
    assert not stored(tmp_path, read(*photos).examples).unseen(read(*copies).examples)


@pytest.mark.parametrize("background", [scenery(0), Image.new("RGB", SIZE, "grey")])
@pytest.mark.parametrize("side", [6, 30])
def test_a_fixed_cameras_other_pictures_are_unseen(tmp_path, background, side):
    rng = np.random.default_rng(side)
    corners = [(x, y) for x in range(10, 280, 45) for y in range(10, 200, 45)]
    colours = map(tuple, rng.integers(0, 256, (len(corners), 3)).tolist())
    pictures = [
        shot(f"{x}-{y}", background, [(x, y, x + side, y + side)], colour=colour)
        for (x, y), colour in zip(corners, colours, strict=True)
    ]
    examples = read(*pictures).examples
    assert stored(tmp_path, examples[::2]).unseen(examples[1::2]) == examples[1::2]


def test_pictures_at_hand_tell_apart_what_sketches_cannot(tmp_path):
    boxes = [[(x, 32, x + 12, 44)] for x in (50, 53)]
    first, second = read(*(shot(str(box), scenery(0), box) for box in boxes)).examples
    trained_on = stored(tmp_path, [first])
    assert trained_on.unseen([second]) == []
    assert trained_on.sharpened([first, second]).unseen([first, second]) == [second]
