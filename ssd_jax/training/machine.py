"""What the plan makes of the machine."""

from typing import NamedTuple

import jax

from ssd_jax.data.prefetch import usable_cores
from ssd_jax.devices import from_every_host

IMAGES_A_CORE, MOST_CORES = 5_600, 8  # about eight minutes; a small batch uses no more cores well


class Machine(NamedTuple):
    """How long a run is worth making here."""

    name: str
    accelerator: bool
    epochs: int  # after which a small data set gains little more
    images: int  # that train in some minutes


def this_machine() -> Machine:
    """By its kind and not by a timing, so that the same command gives the same run."""
    if jax.default_backend() != "cpu":
        return Machine(jax.devices()[0].device_kind, True, 100, 300_000)
    cores = min(*from_every_host(usable_cores()), MOST_CORES)
    return Machine(f"{cores} CPU core{'s' * (cores > 1)}", False, 30, IMAGES_A_CORE * cores)
