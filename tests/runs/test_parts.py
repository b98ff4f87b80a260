import functools
import json
import sys
import types

import jax
import optax
import pytest

from ssd_jax import models
from ssd_jax.runs.parts import describe, differences, resolve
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
    "name", ["os.system", "ssd_jax.training.config_files.load_config", "mine.Net"]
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
