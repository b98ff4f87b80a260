"""Comparisons with PyTorch's implementations. Each module skips itself without them."""

import dataclasses

import numpy as np
import pytest

import ssd_jax
from ssd_jax.data import open_dataset
from tests.reference.plain import overlaps_with

# Searched for doctests, it would skip halfway and stay imported, without the names that tests need.
collect_ignore = ["peers.py"]


def has_one_matching(example, priors):
    """Whether no two objects share a best prior, and rounding cannot change a match.

    torchvision gives a shared prior to one object alone, where the reference finds another.
    """
    overlaps = overlaps_with(example.boxes / ((example.width, example.height) * 2), priors)
    second, best = np.sort(overlaps)[:, -2:].T
    distinct = len(set(overlaps.argmax(axis=1))) == len(overlaps)
    return distinct and min((best - second).min(), np.abs(overlaps - 0.5).min()) > 1e-6


@pytest.fixture(scope="session")
def photographs(real_data):
    """Three VOC photographs with several objects each."""
    examples = open_dataset(real_data / "voc100" / "voc", images=False).examples
    spec = dataclasses.replace(ssd_jax.COCO300, clip="sizes")
    priors = np.asarray(ssd_jax.to_corners(ssd_jax.make_priors(spec)), float)
    usable = (each for each in examples if len(each.labels) > 1 and has_one_matching(each, priors))
    return [next(usable) for _ in range(3)]


@pytest.fixture
def agree(request):
    """Asserts that two arrays differ by at most `limit` of the largest expected value.

    With `-s`, each test prints the largest difference that it met under each name.
    """
    largest = {}

    def check(name, ours, theirs, limit):
        ours, theirs = np.asarray(ours), np.asarray(theirs)
        assert ours.shape == theirs.shape, name
        difference = np.abs(ours - theirs).max() / np.abs(theirs).max()
        assert difference <= limit, name
        group = name.partition(":")[0]
        largest[group] = max(largest.get(group, 0), difference)

    yield check
    print(f"\n{request.node.name}:", ", ".join(f"{k} {v:.1e}" for k, v in largest.items()))


@pytest.fixture(scope="module", autouse=True)
def _as_users_compile(optimized):
    pass
