import contextlib
import copy
import functools
import json
from dataclasses import replace

import optax
import pytest

import ssd_jax
from ssd_jax import UserError
from ssd_jax.runs import record
from ssd_jax.runs.comparison import compare
from ssd_jax.runs.parts import describe
from ssd_jax.runs.privacy import with_paths, without_paths
from ssd_jax.training import Config, load_config, stored_config
from ssd_jax.training.config_files import shipped_configs
from ssd_jax.training.settings import learned_settings

SPLIT = {"split": "all", "images": 1, "fingerprint": "f"}


def record_of(config, blueprint):
    data = {"classes": blueprint.classes, "train": SPLIT, "test": SPLIT}
    rest = {
        "reasons": {},
        "steps": 5,
        "category_ids": {},
        "source": None,
        "reading": config.reading,
    }
    return record.make_record(blueprint, config=learned_settings(config), data=data, **rest)


@pytest.fixture(scope="module")
def shapes():
    return load_config("shapes").blueprint(["a"])


@pytest.mark.parametrize("name", list(shipped_configs()))
def test_a_shipped_config_comes_back_from_its_record(name, shapes, tmp_path):
    config = load_config(name)
    record.write_record(tmp_path, record_of(config, shapes))
    back = stored_config(tmp_path)
    assert describe(learned_settings(back)) == describe(learned_settings(config))
    assert (back.priors, back.augment, back.size) == (config.priors, config.augment, config.size)


def places(value, place=()):
    items = value.items() if isinstance(value, dict) else enumerate(value[:1])
    for key, item in items:
        yield (*place, key)
        if isinstance(item, dict | list):
            yield from places(item, (*place, key))


@pytest.mark.slow
@pytest.mark.parametrize("edit", ["deleted", "text", None, [{}]])
def test_any_edit_by_hand_gives_a_message_or_does_no_harm(edit, shapes, tmp_path):
    whole, refused = record_of(load_config("shapes"), shapes), 0
    for *parents, key in places(whole):
        edited = inner = copy.deepcopy(whole)
        for parent in parents:
            inner = inner[parent]
        inner.pop(key) if edit == "deleted" else inner.__setitem__(key, edit)
        (tmp_path / "run.json").write_text(json.dumps(edited))
        with contextlib.suppress(UserError):
            compare([tmp_path])
        try:
            (record.read_blueprint if parents[:1] == ["model"] else stored_config)(tmp_path)
        except UserError as error:
            assert str(tmp_path) in str(error)
            refused += 1
    assert refused > 80


@pytest.mark.parametrize("path", ["/home/ann/pets", "C:\\Users\\ann\\pets", "//server/ann/pets"])
def test_paths_are_left_out_and_come_back(path):
    private = {"source": path, "parts": [{"file": path}], "classes": ["/m/01"], "hub": "timm/vgg"}
    shared, paths = without_paths(private)
    assert "ann" not in json.dumps(shared)
    assert (shared["classes"], shared["hub"]) == (["/m/01"], "timm/vgg")
    assert with_paths(shared, paths) == private


def test_compare_takes_no_other_difference_for_a_seed(shapes, tmp_path):
    config = load_config("shapes")
    plain = record_of(config, shapes)
    records = [
        plain,
        plain | {"callbacks": ["stop_early"]},
        *(plain | {"init": f"/{folder}/run"} for folder in "ab"),
        record_of(replace(config, priors=replace(config.priors, clip="all")), shapes),
        *(record_of(replace(config, schedule=functools.partial(max, n)), shapes) for n in (1, 2)),
    ]
    for number, one in enumerate(records):
        (tmp_path / str(number)).mkdir()
        record.write_record(tmp_path / str(number), one)
    assert len(compare(list(tmp_path.iterdir()))) == len(records)


@pytest.mark.parametrize(
    "mistake",
    [
        {"class_loss": ssd_jax.confidence_loss},
        {"optimizer": optax.adam(1e-3)},
        {"matcher": "atss"},
        {"callbacks": print},
    ],
)
def test_a_part_of_the_wrong_kind_is_named(mistake):
    with pytest.raises(ValueError, match=f"{min(mistake)} must be"):
        Config(**mistake)
