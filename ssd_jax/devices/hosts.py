"""What the hosts tell one another outside the step."""

import json
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import numpy as np
from jax.experimental import multihost_utils

from ssd_jax.core.errors import UserError

T = TypeVar("T")


def from_every_host(value: Any) -> list[Any]:
    """Returns each host's value, in the hosts' order. JSON must be able to hold it."""
    if jax.process_count() == 1:
        return [value]
    text = json.dumps(value).encode()
    longest = multihost_utils.process_allgather(np.int32(len(text))).max()
    texts = multihost_utils.process_allgather(np.frombuffer(text.ljust(longest), np.uint8))
    return [json.loads(row.tobytes()) for row in texts]


def on_first_host(work: Callable[[], T]) -> T | None:
    """Runs `work` on host 0 alone. If it refuses, all hosts do, so that none is left waiting."""
    result, refusal = None, None
    if jax.process_index() == 0:
        try:
            result = work()
        except (UserError, OSError) as error:
            refusal = str(error)
    if refusal := from_every_host(refusal)[0]:
        raise UserError(refusal)
    return result
