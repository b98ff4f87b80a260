"""Whether the accelerator started, and what it computes fastest in."""

import importlib.metadata
import importlib.util
from typing import Any, Literal

import jax

from ssd_jax.core.errors import UserError


def fast_dtype() -> Literal["bfloat16", "float32"]:
    """Returns "bfloat16" if every device has it in hardware, and else "float32"."""
    return "bfloat16" if all(map(_has_bfloat16, jax.devices())) else "float32"


def _has_bfloat16(device: Any) -> bool:
    if device.platform != "gpu":
        return device.platform == "tpu"
    # NVIDIA has it from 8.0, Ampere. AMD's cards give a name here, such as gfx942.
    major = device.compute_capability.partition(".")[0]
    return not major.isdecimal() or int(major) >= 8


def tpu_installed() -> bool:
    """Returns whether JAX will look for a TPU."""
    return not _cpu_chosen() and importlib.util.find_spec("libtpu") is not None


def require_accelerator() -> None:
    """Raises `UserError` if an accelerator's plugin is installed, but JAX runs on the CPU.

    JAX falls back to the CPU when a plugin fails, which would turn hours into weeks.
    """
    advice = (
        'Check the driver, and install the extra that fits it, such as pip install ".[cuda]".'
        " Or set JAX_PLATFORMS=cpu to use the CPU on purpose."
    )
    try:
        on_cpu = jax.default_backend() == "cpu"
    except RuntimeError as error:
        raise UserError(f"The accelerator did not start: {error}\n{advice}") from None
    plugins = [plugin.name for plugin in importlib.metadata.entry_points(group="jax_plugins")]
    plugins += ["libtpu"] * tpu_installed()
    if on_cpu and plugins and not _cpu_chosen():
        raise UserError(f"The plugin {plugins[0]} is installed but found no accelerator. {advice}")


def _cpu_chosen() -> bool:
    return jax.config.values["jax_platforms"] == "cpu"
