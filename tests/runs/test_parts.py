import dataclasses
import functools
import importlib
import json
import sys
import types

import jax
import optax
import pytest

from ssd_jax import models
from ssd_jax.runs import code
from ssd_jax.runs.differences import differences
from ssd_jax.runs.parts import describe, resolve
from ssd_jax.training import load_config

CONFIG = """
import ssd_jax
from ssd_jax.training import Config

THRESHOLD = 0.5

def scaled(value):
    return value * 1

def make_matcher(force_best):
    def matcher(objects, priors):
        return ssd_jax.match(objects, priors, scaled(THRESHOLD) + 0, force_best=force_best)
    return matcher

def get_config():
    return Config(matcher=make_matcher(True), seed=0)
"""


def matcher_of(folder, text):
    folder.mkdir(exist_ok=True)
    (folder / "mine.py").write_text(text)
    return describe(load_config(folder / "mine.py").matcher)


@pytest.mark.parametrize(
    ("old", "new"), [("+ 0", "+ 0.1"), ("= 0.5", "= 0.45"), ("* 1", "* 1.5"), ("(True)", "(False)")]
)
def test_an_edit_to_a_users_matcher_or_to_what_it_uses_is_noticed(old, new, tmp_path):
    assert differences(matcher_of(tmp_path, CONFIG), matcher_of(tmp_path, CONFIG.replace(old, new)))


def test_moving_the_file_or_editing_elsewhere_is_not(tmp_path):
    edited = "# a comment\n" + CONFIG.replace("seed=0", "seed=12")
    assert matcher_of(tmp_path / "a", CONFIG) == matcher_of(tmp_path / "b", edited)


@pytest.mark.parametrize(
    "part", [optax.adam, jax.nn.relu, jax.jit(jax.nn.sigmoid), jax.numpy.add, abs]
)
def test_a_librarys_callable_is_described_without_addresses(part):
    assert "0x" not in json.dumps(describe(part))


def test_the_packages_parts_come_back_with_their_defaults_fixed():
    stored = json.loads(json.dumps(describe(functools.partial(models.ExtraLayers, scale=5.0))))
    part = resolve(stored)
    assert part.func is models.ExtraLayers
    assert (part.keywords["scale"], part.keywords["extras"]) == (5.0, models.SSD300_EXTRAS)


@pytest.mark.parametrize(
    "name", ["os.system", "ssd_jax.training.config_files.load_config", "mine.Net", "ssd_jax.load"]
)
def test_nothing_else_resolves(name):
    assert resolve({"call": name, "keywords": {}}) is None


def test_a_config_may_share_a_shipped_name_and_import_the_file_beside_it(tmp_path):
    (tmp_path / "my_matchers.py").write_text("from ssd_jax import match")
    text = CONFIG.replace("import ssd_jax\n", "import my_matchers as ssd_jax\n")
    (tmp_path / "voc.py").write_text(
        text + "from ssd_jax.training import load_config\nload_config('voc')"
    )
    matcher = load_config(tmp_path / "voc.py").matcher
    assert sys.modules[matcher.__module__].__file__ == str(tmp_path / "voc.py")


def test_added_keywords_and_settings_objects_count():
    def loss(**options):
        return options

    plain, low, high = (
        loss,
        *(functools.partial(loss, by=types.SimpleNamespace(t=t)) for t in (1, 2)),
    )
    assert differences(describe(plain), describe(low))
    assert differences(describe(low), describe(high)) == ["by.t was 1 and is now 2"]


@pytest.mark.parametrize(
    "edit",
    [
        (
            "return value * 1",
            '"""Said anew."""\n    return (\n        value  # why\n        * 1\n    )',
        ),
        ("THRESHOLD = 0.5", "THRESHOLD = 0.5\nmatch = 'a global that only shares a name'"),
    ],
)
def test_comments_layout_and_the_files_name_are_no_edit(edit, tmp_path):
    (tmp_path / "renamed.py").write_text(CONFIG.replace(*edit))
    assert describe(load_config(tmp_path / "renamed.py").matcher) == matcher_of(tmp_path, CONFIG)


@pytest.mark.parametrize(
    "use",
    [
        "import helper\ndef part(x):\n    return helper.scale(x)",
        "def part(x):\n    from helper import scale\n    return scale(x)",
        "import helper\nclass part(helper.Base):\n    pass",
        "import helper, ssd_jax\npart = helper.decorate(ssd_jax.iou)",
    ],
)
def test_an_edit_to_a_helper_module_is_noticed_where_it_is_used(use, tmp_path, monkeypatch):
    helper = """
import functools
FACTOR, UNUSED = 2, 3
def scale(x):
    return FACTOR * x
class Base:
    @staticmethod
    def run(x):
        return scale(x)
def decorate(function):
    return functools.wraps(function)(lambda *a: scale(function(*a)))
"""

    def described(text):
        folder = tmp_path / str(len(list(tmp_path.iterdir())))
        folder.mkdir()
        (folder / "helper.py").write_text(text)
        (folder / "user.py").write_text(use)
        monkeypatch.syspath_prepend(folder)
        try:
            return describe(importlib.import_module("user").part)
        finally:
            for name in ("helper", "user"):
                sys.modules.pop(name, None)

    before = described(helper)
    assert differences(before, described(helper.replace("2, 3", "5, 3")), "part") == [
        "the code of part was edited"
    ]
    assert before == described(helper.replace("2, 3", "2, 5"))


def test_a_keyword_that_our_part_has_gained_since_had_its_default():
    stored = {"call": "ssd_jax.models.MobileNetV3", "keywords": {}}
    assert differences(stored, describe(models.MobileNetV3), "backbone") == []
    assert differences(stored, describe(load_config("finetune").backbone), "backbone") == [
        "backbone.skip_borders was False and is now True"
    ]


def test_a_hash_from_another_python_is_not_taken_for_an_edit(tmp_path, caplog):
    now = matcher_of(tmp_path, CONFIG)
    assert differences(now | {"source": "py3.0:0123"}, now, "matcher") == []
    assert "An edit to matcher would go unnoticed" in caplog.text


def test_a_dataclass_with_slots_is_described_by_its_fields():
    options = dataclasses.make_dataclass("Options", ["count"], slots=True)
    assert describe(options(3)) == {"count": 3}


def test_a_library_outside_the_environment_is_not_the_users_code(monkeypatch):
    for file, is_own in ("/usr/lib/python3/dist-packages/lib.py", False), ("/home/lib.py", True):
        module = types.ModuleType("lib")
        module.__file__ = file
        monkeypatch.setitem(sys.modules, "lib", module)
        assert code.is_users(module) == is_own


def test_a_keyword_that_a_users_part_inherits_from_a_later_release_is_no_difference():
    stored = {"call": "Neck", "keywords": {"width": 8}, "source": "py3.11:abc"}
    current = {"call": "Neck", "keywords": {"width": 8, "norm": "group"}, "source": "py3.11-2:abd"}
    assert differences(stored, current) == []
