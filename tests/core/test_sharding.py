import inspect
import os
import subprocess
import sys

import pytest

from ssd_jax import augment, core
from tests.core import on_two_devices
from tests.core.on_two_devices import OF_A_BATCH, ON_THE_HOST, TABLE


def test_the_table_has_every_public_function():
    public = {name: getattr(part, name) for part in (core, augment) for name in part.__all__}
    functions = {
        name
        for name, value in public.items()
        if inspect.isfunction(value.__call__ if inspect.isclass(value) else value)
    }
    assert {name.split()[0] for name in TABLE} | ON_THE_HOST | OF_A_BATCH == functions


@pytest.mark.slow
def test_the_table_on_two_devices():
    # On several CPU devices, a program that is loaded from the cache can deadlock.
    variables = {"JAX_NUM_CPU_DEVICES": "2", "JAX_ENABLE_COMPILATION_CACHE": "false"}
    command = [sys.executable, "-m", "pytest", "-q", on_two_devices.__file__]
    subprocess.run(command, env=os.environ | variables | {"JAX_PLATFORMS": "cpu"}, check=True)
