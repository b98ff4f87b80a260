"""Process-wide settings, which a command may make and a library should not."""

import functools
import logging
import os
import sys
from pathlib import Path

import jax

from ssd_jax.devices import Cluster, keep_scratch_memory
from ssd_jax.devices.mesh import guard_compilation_cache


def start_jax(cluster: Cluster | None = None, *, deterministic: bool = False) -> None:
    """Turns the compilation cache on, joins the other hosts, and lets only the first one log."""
    keep_scratch_memory()
    if deterministic:
        flags = os.environ.get("XLA_FLAGS", "")
        os.environ["XLA_FLAGS"] = f"{flags} --xla_gpu_deterministic_ops=true"
    if jax.config.values["jax_compilation_cache_dir"] is None:
        cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
        jax.config.update("jax_compilation_cache_dir", str(cache / "ssd-jax" / "xla"))
    if cluster:
        cluster.join()
    guard_compilation_cache()
    if jax.process_count() > 1:
        _keep_stdout_for_python()
    if jax.process_index() > 0:
        logging.getLogger("ssd_jax").setLevel(logging.WARNING)


@functools.cache
def _keep_stdout_for_python() -> None:
    """Sends what native libraries print to stderr, because Gloo and NCCL would spoil `--json`."""
    sys.stdout.flush()
    sys.stdout = os.fdopen(os.dup(1), "w", buffering=1, encoding=sys.stdout.encoding)
    os.dup2(2, 1)
