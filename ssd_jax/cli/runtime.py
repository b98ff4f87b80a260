"""Process-wide settings, which a command may make and a library should not."""

import logging
import os
from pathlib import Path

import jax

from ssd_jax.devices import Cluster


def start_jax(cluster: Cluster | None = None, *, deterministic: bool = False) -> None:
    """Turns the compilation cache on, joins the other hosts, and lets only the first one log."""
    if deterministic:
        os.environ["XLA_FLAGS"] = (
            f"{os.environ.get('XLA_FLAGS', '')} --xla_gpu_deterministic_ops=true"
        )
    if jax.config.values["jax_compilation_cache_dir"] is None:
        cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
        jax.config.update("jax_compilation_cache_dir", str(cache / "ssd-jax" / "xla"))
    if cluster:
        cluster.join()
    if jax.default_backend() == "cpu" and jax.device_count() > 1:
        # A step that was loaded from the cache can deadlock in the CPU's collectives.
        jax.config.update("jax_enable_compilation_cache", False)
    if jax.process_index() > 0:
        logging.getLogger("ssd_jax").setLevel(logging.WARNING)
