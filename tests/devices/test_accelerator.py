import importlib.metadata
import tomllib
import types
from pathlib import Path

import jax
import pytest
from packaging.requirements import Requirement

from ssd_jax import UserError
from ssd_jax.devices import Cluster, accelerator
from ssd_jax.training import Config
from ssd_jax.training.plan import without_data

CARDS = {"V100": "7.0", "T4": "7.5", "A100": "8.0", "B200": "10.0", "MI300": "gfx942"}


def device(name):
    if name in CARDS:
        return types.SimpleNamespace(platform="gpu", compute_capability=CARDS[name])
    return types.SimpleNamespace(platform=name)


@pytest.mark.parametrize(
    ("names", "dtype"),
    [
        *((names, "float32") for names in ("cpu", "V100", "T4", "A100 T4")),
        *((names, "bfloat16") for names in ("tpu", "A100", "B200 B200", "MI300")),
    ],
)
def test_the_automatic_precision_follows_the_cards(names, dtype, monkeypatch):
    monkeypatch.setattr(jax, "devices", lambda: [device(name) for name in names.split()])
    assert without_data(Config()).precision == dtype


def test_a_plugin_that_fails_is_an_error_and_not_a_run_on_the_cpu(monkeypatch):
    plugins = [types.SimpleNamespace(name="xla_cuda12")]
    monkeypatch.setattr(importlib.metadata, "entry_points", lambda group: plugins)
    monkeypatch.setattr(jax, "default_backend", lambda: "cpu")
    monkeypatch.setattr(accelerator, "_cpu_chosen", lambda: False)
    monkeypatch.setenv("TPU_SKIP_MDS_QUERY", "1")
    with pytest.raises(UserError, match=r"xla_cuda12.*JAX_PLATFORMS=cpu"):
        Cluster().join()


def test_no_extra_can_move_jax_away_from_an_accelerators_plugin():
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    bounds = {
        extra: requirement.specifier
        for extra, lines in project["optional-dependencies"].items()
        for requirement in map(Requirement, lines)
        if requirement.name == "jax"
    }
    assert bounds.keys() >= {"cuda", "cuda13", "tpu"}
    assert len(set(bounds.values())) == 1
