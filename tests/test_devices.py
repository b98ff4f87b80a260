import importlib.metadata
import types

import jax
import pytest

from ssd_jax import UserError, devices


@pytest.fixture
def joined(monkeypatch):
    calls = []
    monkeypatch.setattr(jax.distributed, "initialize", lambda *given, **_: calls.append(given))
    monkeypatch.setattr(devices, "_tpu_installed", lambda: False)
    return calls


@pytest.mark.parametrize(
    ("variable", "value", "joins"),
    [
        ("SLURM_STEP_NUM_TASKS", "4", True),
        ("SLURM_STEP_NUM_TASKS", "1", False),
        ("OMPI_COMM_WORLD_SIZE", "2", True),
    ],
)
def test_a_cluster_is_found_from_the_environment(variable, value, joins, joined, monkeypatch):
    monkeypatch.setenv(variable, value)
    devices.Cluster().join()
    assert joined == [(None, None, None)] * joins


def test_a_plugin_that_fails_is_an_error_and_not_a_run_on_the_cpu(joined, monkeypatch):
    plugins = [types.SimpleNamespace(name="xla_cuda12")]
    monkeypatch.setattr(importlib.metadata, "entry_points", lambda group: plugins)
    monkeypatch.setattr(jax, "default_backend", lambda: "cpu")
    monkeypatch.setattr(devices, "_cpu_chosen", lambda: False)
    with pytest.raises(UserError, match=r"xla_cuda12.*JAX_PLATFORMS=cpu"):
        devices.Cluster().join()
