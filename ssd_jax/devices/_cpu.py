"""How XLA is set up to compute on a CPU. docs/performance.md has what each setting gains."""

import ctypes
import os
from platform import libc_ver
from typing import Any

import jax

_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3  # from glibc's malloc.h


def keep_scratch_memory() -> None:
    """Makes the process reuse freed memory. It gains nothing once JAX has found its devices.

    XLA allocates a step's scratch memory at every call. glibc maps so large a block afresh, and its
    page faults then take a third of the time. Only the main thread's heap can hold such a block,
    so programs are started from the thread that calls them.

    With several CPU devices, it also gives XLA spare threads. A device that waits for the others
    blocks a thread, and with too few they wait for ever.
    """
    if (devices := jax.config.values["jax_num_cpu_devices"]) > 1:
        os.environ.setdefault("PJRT_NPROC", str(max(os.cpu_count() or 1, 4 * devices)))
    if libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_MMAP_THRESHOLD, 2**31 - 1)
        libc.mallopt(_TRIM_THRESHOLD, -1)
        jax.config.update("jax_cpu_enable_async_dispatch", False)


def compiler_options(platform: str | None = None) -> dict[str, Any]:
    """Returns XLA's options for `jax.jit` of a function that runs a network.

    Args:
        platform: That of the devices which the function is compiled for, such as "cpu" or "gpu".
            By default it is JAX's default backend.
    """
    if (platform or jax.default_backend()) != "cpu":
        return {}
    # That pass drops `optimization_barrier` before fusion, which then repeats work for every tap.
    options: dict[str, Any] = {"xla_disable_hlo_passes": "cse_barrier_expander"}
    if jax.__version_info__ < (0, 11):  # the older code generator needs half the memory
        options["xla_cpu_use_fusion_emitters"] = False
    return options
