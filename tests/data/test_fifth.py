import dataclasses
import functools
import hashlib
import zlib

import numpy as np
import pytest
from PIL import Image

from ssd_jax.data import choose_splits, open_dataset
from ssd_jax.data.discovery.groups import groupings
from tests.data.exports import BOX, DOG, clean, coco, devkit, names, split_names, voc, yolo
from tests.data.scenes import SIZE, read, scenery, shot, video

FRAMES = 12
NAMES = {
    "by video": lambda v, f: f"take{v}_{f:03}",
    "number first": lambda v, f: f"{f}_cam{v}",
    "numbered through": lambda v, f: f"img{v * FRAMES + f}",
    "as frames": lambda v, f: f"frame_{v * FRAMES + f:05}",
    "by Roboflow": lambda v, f: f"take{v}_mp4-{f}_jpg.rf.{v}a{f}",
    "by VoTT": lambda v, f: f"take{v}.mp4#t={f / 4:g}",
    "by Label Studio": lambda v, f: f"{zlib.crc32(bytes([v, f])):08x}-take{v}_{f}",
    "by the clock": lambda v, f: f"2024050{v}-12-{f // 4:02}-{f % 4 * 15:02}",
    "in two ways": lambda v, f: f"{f}_cam{v}" if v % 2 else f"take{v}_{f}",
    "at random": lambda v, f: hashlib.md5(f"{v} {f}".encode()).hexdigest(),
}
CAMERAS = {
    "still": lambda seed: video(seed, FRAMES),
    "panning": lambda seed: video(seed, FRAMES, pan=6),
    "racing": lambda seed: video(seed, FRAMES, pan=20),
    "shared": lambda seed: video(seed, FRAMES, background=scenery(0)),
    "studio": lambda seed: video(seed, FRAMES, background=Image.new("RGB", SIZE, "grey")),
}


@functools.cache
def filmed(camera, seed):
    return [shot("", *frame) for frame in CAMERAS[camera](seed)]


def frames(camera, naming, videos):
    return {
        dataclasses.replace(frame, name=NAMES[naming](v, f)): v
        for v in range(videos)
        for f, frame in enumerate(filmed(camera, v))
    }


@pytest.mark.slow
@pytest.mark.parametrize("videos", [2, 6])
@pytest.mark.parametrize(
    ("camera", "naming"),
    [
        *((camera, naming) for camera in ("still", "panning") for naming in NAMES),
        *(("racing", naming) for naming in NAMES if naming != "at random"),
        *((c, n) for c in ("shared", "studio") for n in ("by video", "by Roboflow")),
    ],
)
def test_no_video_is_on_both_sides(camera, naming, videos):
    examples = frames(camera, naming, videos)
    source = {example.name: v for example, v in examples.items()}
    chosen = choose_splits(read(*examples))
    train, test = ({source[name] for name in names(side)} for side in (chosen.train, chosen.test))
    assert len(test) == 1 and not train & test
    assert len(chosen.train) + len(chosen.test) == len(examples)


def test_a_fast_camera_among_slower_ones_is_a_video_too():
    slow = frames("panning", "by video", 4)
    fast = [shot(f"take9_{f}", *frame) for f, frame in enumerate(video(9, FRAMES, pan=45))]
    examples = read(*slow, *fast).examples
    assert sorted(map(len, next(groupings(examples)))) == [FRAMES] * 5


def test_one_video_gives_up_its_end():
    examples = [shot(f"f{i}", *frame) for i, frame in enumerate(video(0, 30, pan=3))]
    assert names(choose_splits(read(*examples)).test) == names(examples[24:])


def test_a_video_of_each_class_leaves_every_class_on_both_sides():
    examples = [
        shot(f"take{label}_{i}", *frame, label=label)
        for label in (1, 2, 3)
        for i, frame in enumerate(video(label, 10))
    ]
    chosen = choose_splits(read(*examples))
    for side in (chosen.train, chosen.test):
        assert {example.labels[0] for example in side} == {1, 2, 3}


def test_numbered_photographs_are_drawn_one_by_one_and_stay():
    photos = [shot(f"IMG_{seed}", scenery(seed, (80, 80))) for seed in range(200)]
    before, after = (names(choose_splits(read(*photos[:size])).test) for size in (100, 200))
    numbers = [int(name[4:]) for name in after]
    assert 30 <= len(after) <= 60 and np.diff(numbers).max() < 30
    assert before == [name for name in after if int(name[4:]) < 100]


def test_namesakes_in_many_folders_fall_on_both_sides(tmp_path):
    for car in range(20):
        for side in ("front", "back"):
            voc(tmp_path / f"car{car}", side)
    chosen = choose_splits(clean(tmp_path))
    assert 4 <= len(chosen.test) <= 12
    assert {name.split("/")[1] for name in names(chosen.train)} == {"front", "back"}


@pytest.mark.parametrize("layout", ["beside", "apart", "coco"])
def test_many_namesakes_find_their_own_pictures(tmp_path, layout):
    places = [f"day{day}/cam{camera}" for day in range(4) for camera in range(4)]
    if layout == "coco":
        coco(tmp_path / "a.json", {f"images/{place}/front.jpg": DOG for place in places})
    for place in places if layout != "coco" else ():
        yolo(
            tmp_path,
            "front",
            None,
            f"images/{place}",
            f"{'images' if layout == 'beside' else 'labels'}/{place}",
        )
    found = {e.name: e.image for e in open_dataset(tmp_path).examples if len(e.boxes)}
    assert found == {f"{place}/front": tmp_path / f"images/{place}/front.jpg" for place in places}


@pytest.mark.parametrize(
    ("folders", "splits"),
    [
        ("trainset testset", {"train": ["0"], "test": ["1"]}),
        ("TrainData validationset", {"train": ["0"], "val": ["1"]}),
        ("bus car train", {}),
        ("photos crash-test TestStrips eval_board 碰撞test", {}),
        ("train crash-test val", {"train": ["0"], "val": ["2"]}),
        ("test/eval_board train/crash-test", {"test": ["0"], "train": ["1"]}),
        ("photos Test_Images val2017", {"test": ["1"], "val": ["2"]}),
        ("pets-train pets-val crash-test", {"train": ["0"], "val": ["1"]}),
        ("train/bus train/train test/bus test/train", {"train": ["0", "1"], "test": ["2", "3"]}),
        ("train train train spare", {"train": ["0", "1", "2"]}),
        ("train val spare other", {"train": ["0"], "val": ["1"]}),
    ],
)
def test_which_folders_are_splits(tmp_path, folders, splits):
    for index, folder in enumerate(folders.split()):
        voc(tmp_path / folder, str(index))
    assert split_names(clean(tmp_path)) == splits


@pytest.mark.parametrize(
    ("folders", "splits"),
    [
        ("beaker:beaker test_tubes:Test-tube", {}),
        ("bus:bus train:train train:train train:train", {}),
        ("park:dog street:dog train_station:dog", {}),
        ("train:train test:train", {"train": ["0"], "test": ["1"]}),
        ("train/test_kit:test_kit val/test_kit:test_kit", {"train": ["0"], "val": ["1"]}),
    ],
)
def test_folders_that_only_sound_like_splits(tmp_path, folders, splits):
    for index, (folder, name) in enumerate(each.split(":") for each in folders.split()):
        voc(tmp_path / folder, str(index), [(name, BOX)])
    assert split_names(clean(tmp_path)) == splits


def test_a_coco_file_takes_no_split_from_a_folder_that_only_mentions_one(tmp_path):
    for folder in ("photos", "crash-test"):
        coco(tmp_path / folder / "_annotations.coco.json", {f"{folder}.jpg": DOG})
    assert split_names(clean(tmp_path)) == {}


def test_a_list_that_only_mentions_a_split_keeps_its_own_name(tmp_path):
    devkit(tmp_path, "abc", train="ab", crash_test="c")
    assert split_names(clean(tmp_path)) == {"train": ["a", "b"], "crash_test": ["c"]}


@pytest.mark.parametrize(
    ("files", "splits"),
    [
        ("photos crash-test", {}),
        ("pets_train pets_val", {"train": ["0"], "val": ["1"]}),
        ("photos instances_test2017", {"test": ["1"]}),
    ],
)
def test_which_annotation_files_are_splits(tmp_path, files, splits):
    for index, file in enumerate(files.split()):
        coco(tmp_path / f"{file}.json", {f"{index}.jpg": DOG})
    assert split_names(clean(tmp_path)) == splits
