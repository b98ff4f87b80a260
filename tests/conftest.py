import logging
import os
from pathlib import Path

import hypothesis
import jax
import pytest

hypothesis.settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=25, database=None
)
hypothesis.settings.load_profile("seeded")

# Both report their use by default, OpenVINO as soon as it is imported.
os.environ["OPENVINO_TELEMETRY_OPTOUT"] = os.environ["ORT_DISABLE_TELEMETRY"] = "1"

# Most tests compile for far longer than they compute. Processes that they start inherit this.
os.environ["JAX_DISABLE_MOST_OPTIMIZATIONS"] = "1"
jax.config.update("jax_disable_most_optimizations", True)


@pytest.fixture(scope="module")
def optimized():
    """Compiles as users do, for the tests that compute much."""
    jax.config.update("jax_disable_most_optimizations", False)
    yield
    jax.config.update("jax_disable_most_optimizations", True)


@pytest.fixture(scope="session")
def real_data():
    """The folder of public photographs and annotations, which is not part of the repository."""
    if "SSD_JAX_TEST_DATA" not in os.environ:
        pytest.skip("needs real data: set SSD_JAX_TEST_DATA (see docs/testing.md)")
    return Path(os.environ["SSD_JAX_TEST_DATA"]).resolve()


@pytest.fixture(scope="session", autouse=True)
def compilation_cache(tmp_path_factory):
    """Many tests, and the processes that they start, compile the same small step."""
    folder = os.environ.get("JAX_COMPILATION_CACHE_DIR") or str(tmp_path_factory.mktemp("compiled"))
    # By default JAX keeps only what took a second to compile, which leaves out most programs here.
    settings = {"compilation_cache_dir": folder, "persistent_cache_min_compile_time_secs": 0}
    for name, value in settings.items():
        jax.config.update(f"jax_{name}", value)
        os.environ[f"JAX_{name.upper()}"] = str(value)


@pytest.fixture(scope="session")
def tiny_run(tmp_path_factory):
    """A finished run of `tests/tiny.py`. Copy it before changing it."""
    from ssd_jax.training import train
    from tests import tiny

    folder = tmp_path_factory.mktemp("tiny") / "run"
    train(tiny.get_config(), workdir=folder)
    return folder


@pytest.fixture(autouse=True)
def package_log():
    """The command takes over the package's logger, which would hide it from later tests."""
    yield
    log = logging.getLogger("ssd_jax")
    log.handlers, log.propagate = [], True


def pytest_itemcollected(item):
    """Slow without a mark: what needs a trained run, real data or a browser."""
    if {"tiny_run", "real_data", "tab"} & set(item.fixturenames):
        item.add_marker(pytest.mark.slow)
