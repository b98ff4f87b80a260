import jax
import numpy as np
import pytest
from hypothesis import given

from ssd_jax.core.selection import _cut, first_max, largest
from tests.strategies import rngs

VALUES = np.array([-np.inf, -7.5, -1e-20, 0, 1e-20, 1, 1 + 2**-23, 3e38, np.inf], np.float32)


@given(rngs)
def test_largest_equals_a_stable_sort(rng):
    values, count = rng.choice(VALUES, 40), int(rng.integers(0, 45))
    expected = np.isin(np.arange(40), np.argsort(-values, kind="stable")[:count])
    np.testing.assert_array_equal(jax.jit(largest)(values, count), expected)


@given(rngs)
def test_first_max_equals_argmax(rng):
    values = rng.choice(VALUES, (6, 9))
    for axis in (0, 1):
        np.testing.assert_array_equal(
            first_max(values, axis), (values.max(axis), values.argmax(axis))
        )


@pytest.mark.parametrize("digit_bits", [1, 4])
@given(rngs)
def test_the_cut_is_that_of_a_sort_on_every_device(digit_bits, rng):
    keys = rng.choice(np.uint32([0, 2**32 - 1, *rng.integers(0, 2**32, 20)]), 40)
    count = int(rng.integers(1, 41))
    assert jax.jit(_cut, static_argnums=2)(keys, count, digit_bits) == np.sort(keys)[-count]
