import os
import subprocess
import sys

import pytest


@pytest.mark.slow
def test_several_cpu_devices_use_no_cache_even_if_it_was_used_before(tmp_path):
    program = f"""
import os, jax
from ssd_jax.devices import Devices
count = lambda: len(os.listdir({str(tmp_path)!r}))
jax.jit(lambda x: x + 1)(1)
before = count()
Devices()
jax.jit(lambda x: x * 2)(1)
assert count() == before > 0
"""
    variables = {
        "JAX_PLATFORMS": "cpu",
        "JAX_NUM_CPU_DEVICES": "2",
        "JAX_COMPILATION_CACHE_DIR": str(tmp_path),
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
    }
    subprocess.run([sys.executable, "-c", program], env=os.environ | variables, check=True)
